"""`save` and `load`: estimators to and from a `FittedModel`, which one safetensors file holds."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

from linlens.data.feature_map import FeatureMap
from linlens.errors import InputError
from linlens.estimators.basis import PolynomialBasis, RadialBasis
from linlens.estimators.classifiers import LinearSVM, LogisticRegression
from linlens.estimators.cross_validated import LinearSVMCV, LogisticRegressionCV
from linlens.estimators.model import LinearModel
from linlens.estimators.ridge import Ridge
from linlens.files import model_description as stored
from linlens.files.content import naming, refusing_damage
from linlens.files.model_file import read_model_file
from linlens.files.writing import PathLike
from linlens.fitting.fitted_model import FittedModel
from linlens.geometry.weights import unwrapped
from linlens.records.dataset import Choices, Dataset

_PREDICTORS = (LinearSVM, LogisticRegression, LinearSVMCV, LogisticRegressionCV, Ridge)
_CLASSES = {
    cls.__name__: cls for cls in (*_PREDICTORS, StandardScaler, Normalizer, PolynomialBasis, RadialBasis)
}


def save(model: Any, path: PathLike, *, dataset: Dataset | None = None) -> None:
    """Write a fitted model. The file at `path` is replaced whole or not at all.

    `model` is one of linlens's estimators, a `LinearModel`, or a scikit-learn `Pipeline` that ends in one
    after `StandardScaler`, `Normalizer`, `PolynomialBasis` or `RadialBasis` steps. `dataset` is what `read`
    gave for the training file: its choices are stored, so that `linlens predict` reads raw files alike.
    """
    tensors: stored.Tensors = {}
    node, last = _describe(model, tensors)
    # A model that was loaded and then fitted again has nothing to do with its old file.
    choices = model.choices_ if getattr(model, "_loaded_coef", None) is unwrapped(model)[0].coef_ else None
    if dataset is not None:
        choices = stored.training_choices(dataset, Choices.of_model(model).n_features or 0, path)
        if choices.pool is not None and type(model) is not Pipeline:  # the dataset was read like a pooled one
            pooling = replace(last.feature_map or FeatureMap(last.n_features), pool=choices.pool)
            node = stored.describe_model(replace(last, feature_map=pooling), tensors)
    stored.write_described(path, node, tensors, last, choices)


def load(path: PathLike) -> Any:
    """The model that `save`, `fit -o` or `probe -o` wrote. `read(file, like=model)` repeats its reading."""
    record = stored.read_model(path)
    with naming(str(path)), refusing_damage("model"):
        if record is not None:
            model = as_estimator(record)
            model.choices_ = record.choices
        else:
            description, tensors = read_model_file(path)
            model, reader = _rebuilt(description["model"], tensors), description["reader"]
            model.choices_ = Choices.of_model(model) if reader is None else Choices.from_dict(reader)
    model._loaded_coef = unwrapped(model)[0].coef_
    return model


def as_estimator(model: FittedModel) -> Any:
    estimator, feature_map = _CLASSES[model.estimator](**model.parameters)._show(model), model.feature_map
    if feature_map is None:
        return estimator
    wrapper = LinearModel(
        clone(estimator), scale=feature_map.scale, degree=feature_map.degree, pool=feature_map.pool
    )
    return wrapper._adopt(estimator, feature_map, model.feature_names)


def as_record(model: Any) -> FittedModel:
    if type(model) is not LinearModel:
        return FittedModel.from_attributes(*_parts(model, stored.PREDICTORS))
    _require_fitted(model, ("estimator_",))
    names = getattr(model, "feature_names_in_", None)
    return replace(as_record(model.estimator_), feature_map=model.feature_map_, feature_names=names)


def _describe(model: Any, tensors: stored.Tensors) -> tuple[stored.Node, FittedModel]:
    """Also the last step, which predicts."""
    if type(model) is not Pipeline:
        record = as_record(model)
        return stored.describe_model(record, tensors), record
    *steps, (last_name, last) = model.steps
    described: list[list[Any]] = [[name, None] for name, _ in steps]
    for position, (_, step) in enumerate(steps):
        if step is not None and step != "passthrough":
            described[position][1] = stored.describe_step(
                *_parts(step, stored.TRANSFORMERS), f"steps.{position}.", tensors
            )
    node, record = _describe(last, tensors)
    return {"kind": "Pipeline", "steps": [*described, [last_name, node]]}, record


def _rebuilt(node: stored.Node, tensors: stored.Tensors) -> Any:
    if node["kind"] != "Pipeline":
        return as_estimator(stored.described_model(node, tensors))
    *steps, (last_name, last) = node["steps"]
    built = [(name, _transformer(step, tensors) if step else "passthrough") for name, step in steps]
    return Pipeline([*built, (last_name, _rebuilt(last, tensors))])


def _transformer(node: stored.Node, tensors: stored.Tensors) -> Any:
    parameters, fitted = stored.described_step(node, stored.TRANSFORMERS, tensors)
    step = _CLASSES[node["kind"]](**parameters)
    step.__dict__.update(fitted)
    return step


def _parts(step: Any, kinds: stored.Node) -> tuple[str, stored.Node, stored.Node]:
    """Its kind, its parameters and its attributes."""
    kind = type(step).__name__
    # A subclass may behave differently, and its code cannot be stored.
    if kind not in kinds or type(step) is not _CLASSES[kind]:
        advice = (
            "Save its best_estimator_." if hasattr(step, "best_estimator_") else "A model file holds no code."
        )
        raise InputError(
            f"Cannot save a {type(step).__module__}.{kind}; expected linlens's "
            f"{', '.join(stored.PREDICTORS)} or LinearModel, alone or in a Pipeline after "
            f"{', '.join(stored.TRANSFORMERS)}. {advice}"
        )
    _require_fitted(step, (*kinds[kind], "n_features_in_"))
    parameters = step.get_params(deep=False)
    parameters.pop("device", None)  # it belongs to this machine
    if "cv" in parameters and not isinstance(parameters["cv"], int | np.integer):
        parameters["cv"] = len(step.scores_)  # a splitter is code, and only matters to another fit
    return kind, parameters, vars(step)


def _require_fitted(step: Any, attributes: tuple[str, ...]) -> None:
    if not all(hasattr(step, name) for name in attributes):
        raise InputError(
            f"This {type(step).__name__} is not fitted; expected a fitted model. Call fit first."
        )
