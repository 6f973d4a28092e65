"""A data frame for a loaded model, read as `linlens predict` reads a file."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import available_if

from linlens.geometry.weights import unwrapped
from linlens.rows import column_names


def as_trained(model: Any, X: Any) -> Any:
    """The features of a frame with the training table's columns: categories coded, and gaps filled."""
    choices, given = vars(model).get("choices_"), column_names(X)
    if not (given and choices and choices.columns and choices.named):
        return X
    if model._loaded_coef is not unwrapped(model)[0].coef_:  # it was fitted again
        return X
    features = [name for column in choices.columns for name in column.feature_names]
    fills = choices.missing in ("mean", "indicator")
    needs_reading = fills and features == [column.name for column in choices.columns]
    if sorted(given) == sorted(features) and not needs_reading:  # they are the features already
        return X
    from linlens.files.reading import read
    from linlens.files.request import plain_name

    wanted = {plain_name(column.name) for column in choices.columns}
    frame = X[[name for name in given if plain_name(name) in wanted] or given]
    # A dropped row would leave the answers out of line with the frame.
    like = replace(choices, label=None, missing=choices.missing if fills else "refuse")
    return read(frame, like=like, groups=False).X


def _on_frames(name: str) -> Any:
    def method(self: Pipeline, X: Any, *arguments: Any, **keywords: Any) -> Any:
        return getattr(Pipeline, name)(self, as_trained(self, X), *arguments, **keywords)

    method.__name__ = name
    return available_if(lambda self: hasattr(self[-1], name))(method)


class TablePipeline(Pipeline):
    """A loaded pipeline that also takes a frame with its training table's columns."""

    predict, predict_proba, predict_log_proba, decision_function, score = map(
        _on_frames, ("predict", "predict_proba", "predict_log_proba", "decision_function", "score")
    )
