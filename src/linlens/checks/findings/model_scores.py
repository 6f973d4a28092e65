"""A linear model on the inspected rows: whether it fits them at all, its scores, and its margins."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from linlens.checks.axis_layout import AxisLayout, Vectors
from linlens.checks.findings.outcomes import Names, Outcome, Skipped, found, naming, percent
from linlens.checks.sketches import fetch
from linlens.checks.statistics import distribution
from linlens.data.target import model_target
from linlens.fitting.head import Head, head_of
from linlens.geometry.scores import predicted_codes, scores_of
from linlens.geometry.vectors import lengths
from linlens.geometry.weights import unwrapped, weights_of
from linlens.records.finding import MOST_LISTED, Finding, Remedy, figure
from linlens.records.inspection import ModelStatistics
from linlens.rows import as_rows

# Scores, or the input of a foreign pipeline, are held up to this many values; then rows are drawn.
_MOST_VALUES = 1 << 23
_FEWEST_ROWS = 10
# The share of the predictions, and of the labels, from which they count as all of one class.
_ONE_SIDED = 0.995
_ONE_CLASS = 0.99


@dataclass(frozen=True)
class Scoring:
    """The outcomes of `dimension_mismatch` and `one_sided_scores`."""

    fits: Outcome
    sides: Outcome
    statistics: ModelStatistics | None = None


def score_model(
    model: Any, X: Any, mask: Any, vectors: Vectors, finite: np.ndarray, names: Names, seed: int
) -> Scoring:
    linear, preprocess = unwrapped(model)
    head, (W, b, classes) = head_of(linear), weights_of(linear)
    width = W.shape[1] if preprocess is None else getattr(model, "n_features_in_", vectors.rows.n_features)
    columns, ours = getattr(model, "feature_names_in_", None), isinstance(model, Head)
    if ours:
        width, columns = model.n_features, model.feature_names
    mismatch = dimension_mismatch(vectors.layout, vectors.rows.n_features, width, "The model")
    mismatch = mismatch or renamed_columns(names, columns, "The model")
    if mismatch is not None:
        return Scoring(mismatch, Skipped("the model does not fit these rows"))
    pools = getattr(model, "pool", None) is not None and len(vectors.layout.inner_axes) == 1
    if not (finite.all() if pools else finite.any()):
        return Scoring(None, Skipped("the rows are not finite"))
    if pools and vectors.items is not None:
        if vectors.layout.order != (0, 1, 2) or (vectors.labels is not None and not vectors.labels_per_item):
            return Scoring(
                None, Skipped("the model pools [batch, token, feature], with a label for each item")
            )
        rows, chosen = model.view(X, mask), np.unique(vectors.items, return_index=True)[1]
    else:
        foreign = preprocess is not None and not hasattr(model, "view")
        most = _MOST_VALUES // max(len(W), int(vectors.rows.values_per_row) if foreign else 1)
        chosen = np.flatnonzero(finite)
        if len(chosen) > most:
            chosen = np.sort(np.random.default_rng(seed).choice(chosen, max(most, 1), replace=False))
        rows = vectors.rows if len(chosen) == len(finite) else vectors.rows.select(chosen)
        if preprocess is not None:
            rows = as_rows(preprocess(_as_given(X, vectors, chosen) if foreign else rows))
    scores = scores_of(rows, W, b)
    if head.classes is None or head.many_targets:
        why = "the model is a regressor" if classes is None else "the model has many targets"
        return Scoring(None, Skipped(why), _statistics(head, scores, None))
    codes = None
    if vectors.labels is not None:
        target = model_target(vectors.labels, len(vectors.labels), classes, len(W))
        classes, codes = target.classes, target.values[chosen]
    positive = np.asarray(classes).tolist()[1] if classes is not None and len(W) == 1 else None
    statistics = replace(_statistics(head, scores, codes), positive=positive)
    return Scoring(None, one_sided_scores(head, scores, classes, codes), statistics)


def dimension_mismatch(layout: AxisLayout, width: int, expected: int, who: str) -> Finding | None:
    if width == expected:
        return None
    fitting = [axis for axis in layout.order[:-1] if layout.shape[axis] == expected]
    times, remainder = divmod(max(width, expected), min(width, expected))
    fix = "Check that both come from the same layer, pooling and columns."
    if fitting:
        axis = layout.title(fitting[-1])
        fix = f"The length of {axis} is {expected:,}: transpose the data, or name it 'feature'."
    elif not remainder:
        fix = f"One is {times:,} times the other: were tokens flattened, not pooled?"
    return found(
        "dimension_mismatch",
        "error",
        f"{who} has {expected:,} coordinates, and these vectors have {width:,}.",
        fix=fix,
        evidence={"expected": expected, "found": width, "threshold": 0},
    )


def renamed_columns(names: Names, expected: Names, who: str) -> Finding | None:
    if names is None or expected is None or list(names) == list(expected):
        return None
    different = [i for i, (ours, theirs) in enumerate(zip(names, expected, strict=True)) if ours != theirs]
    return found(
        "dimension_mismatch",
        "error",
        f"{who} has other columns at {naming('coordinate', different, names)}: the first is "
        f"{str(expected[different[0]])!r} there.",
        fix="Select the same columns, in the same order.",
        evidence={"expected": [expected[i] for i in different[:MOST_LISTED]], "threshold": 0},
        features=different,
    )


def one_sided_scores(head: Head, scores: np.ndarray, classes: Any, codes: np.ndarray | None) -> Outcome:
    if len(scores) < _FEWEST_ROWS:
        return Skipped(f"there are fewer than {_FEWEST_ROWS} rows")
    predicted = head.codes(scores)
    counts = np.bincount(predicted)
    side, share = int(counts.argmax()), float(counts.max() / len(scores))
    # Where nearly all rows do belong to that class, the model is at fault only if it misses all the others.
    deserved = 0.0 if codes is None else float(np.mean(codes == side))
    if share < _ONE_SIDED or deserved == 1 or (deserved >= _ONE_CLASS and share < 1):
        return None
    centred = predicted_codes(scores - scores.mean(axis=0))
    action, after = "centre the scores", np.bincount(centred).max() / len(scores)
    remedies = [Remedy(action, "share of the commonest prediction", share, after)]
    if codes is not None:
        remedies.append(Remedy(action, "accuracy", np.mean(predicted == codes), np.mean(centred == codes)))
    label = side if classes is None else np.asarray(classes).tolist()[side]
    top = _of_predicted(scores)
    return found(
        "one_sided_scores",
        "warning",
        f"The model puts {percent(share)} of the rows in class {label!r}; their scores run from "
        f"{figure(top.min())} to {figure(top.max())}.",
        fix="The intercept outweighs the features: check that they are centred and scaled as in training."
        if head.coef.any()
        else "Its weights are all zero: train it, or raise C.",
        evidence={"share": share, "class": label, "threshold": _ONE_SIDED},
        remedies=remedies,
    )


def _as_given(X: Any, vectors: Vectors, chosen: np.ndarray) -> Any:
    """These rows for another library's transformer, which may pick a data frame's columns by name."""
    if hasattr(X, "columns"):
        return getattr(X, "iloc", X)[vectors.numbers[chosen]]
    return fetch(vectors.rows, chosen)


def _of_predicted(values: np.ndarray, scores: np.ndarray | None = None) -> np.ndarray:
    """Each row's value for the class with the highest score."""
    return values[np.arange(len(values)), (values if scores is None else scores).argmax(axis=1)]


def _statistics(head: Head, scores: np.ndarray, codes: np.ndarray | None) -> ModelStatistics:
    distances = _of_predicted(head.distances(scores), scores)
    regions = {}
    if codes is not None:
        placed = head.margins(scores, codes)
        regions = {
            "accuracy": float(np.mean(head.codes(scores) == codes)),
            "wrong_side": placed.wrong_side,
            "inside_margin": placed.inside,
            "beyond_margin": placed.beyond,
        }
    return ModelStatistics(
        rows=len(scores),
        weight_norm=tuple(lengths(head.coef).tolist()),
        intercept=tuple(head.intercept.tolist()),
        scores=distribution(_of_predicted(scores)),
        distances=distribution(distances) if np.isfinite(distances).all() else None,
        **regions,
    )
