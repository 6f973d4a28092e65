"""`save` and `load`: estimators to and from a `FittedModel`, which one safetensors file holds."""

from __future__ import annotations

import os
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
from linlens.estimators.encoded import EncodedModel, RecordedEncoder
from linlens.estimators.encoder import Encoder
from linlens.estimators.eraser import Eraser
from linlens.estimators.frames import TablePipeline
from linlens.estimators.model import LinearModel
from linlens.estimators.ridge import Ridge
from linlens.files import model_description as stored
from linlens.files.content import naming, refusing_damage
from linlens.files.model_file import read_model_file
from linlens.files.writing import PathLike, require_writable
from linlens.fitting.fitted_model import FittedModel
from linlens.geometry.weights import unwrapped
from linlens.records.dataset import Choices, Dataset
from linlens.records.extraction import Recipe

_PREDICTORS = (LinearSVM, LogisticRegression, LinearSVMCV, LogisticRegressionCV, Ridge)
_TRANSFORMERS = (StandardScaler, Normalizer, PolynomialBasis, RadialBasis, Eraser)
_PIPELINES = (Pipeline, TablePipeline)
_CLASSES = {cls.__name__: cls for cls in (*_PREDICTORS, *_TRANSFORMERS)}


def save(model: Any, path: PathLike, *, dataset: Dataset | None = None) -> None:
    """Write a fitted model. The file at `path` is replaced whole or not at all.

    `model` is one of linlens's estimators, a `LinearModel`, a sweep's `model`, or a scikit-learn `Pipeline`
    that ends in one after `StandardScaler`, `Normalizer`, `PolynomialBasis`, `RadialBasis` or `Eraser` steps,
    perhaps behind an `Encoder`. An `Eraser` may also be saved alone.

    `dataset` is what `read` gave for the training file: its choices are stored, so that
    `linlens predict` reads raw files alike, and so is its encoder if `linlens embed` wrote it.
    """
    tensors: stored.Tensors = {}
    if type(model) is Eraser:
        require_writable([path], getattr(dataset, "paths", ()))
        node = stored.describe_step(*_parts(model, stored.TRANSFORMERS), "", tensors)
        return stored.write_described(path, node, tensors, None, None, None)
    given, (recipe, model) = model, _without_encoder(model)
    node, last = _describe(model, tensors)
    # A model that was loaded and then fitted again has nothing to do with its old file.
    choices = given.choices_ if getattr(given, "_loaded_coef", None) is unwrapped(model)[0].coef_ else None
    if dataset is not None:
        choices = stored.training_choices(dataset, Choices.of_model(model).n_features or 0, path)
        recipe = recipe or stored.recipe_of(dataset)
        if (
            choices.pool is not None and type(model) not in _PIPELINES
        ):  # the dataset was read like a pooled one
            pooling = replace(last.feature_map or FeatureMap(last.n_features), pool=choices.pool)
            node = stored.describe_model(replace(last, feature_map=pooling), tensors)
    return stored.write_described(path, node, tensors, last, choices, recipe)


def load(path: PathLike, *, encoder: Any = None, device: Any = None, trust_remote_code: bool = False) -> Any:
    """The model that `save`, `fit -o`, `probe -o` or `sweep -o` wrote.

    `read(file, like=model)` repeats its reading. If the file names its encoder, the model takes raw inputs as
    well as features, and loads that encoder on `device` when it first gets some. `encoder` is the folder to
    which it has moved. Code from its repository runs only with `trust_remote_code`, whatever the file says.
    """
    if not isinstance(encoder, str | os.PathLike | None):
        raise InputError(
            f"encoder is a {type(encoder).__name__}; expected a folder, whose files show that it is the same "
            "encoder. With a model in memory, embed the inputs yourself and pass their features."
        )
    with naming(str(path)):
        description, tensors = read_model_file(path)
        with refusing_damage("model"):
            if description["model"]["kind"] == "Eraser":
                return _transformer(description["model"], tensors)
            content = stored.stored_model(description, tensors)
    model = estimator_of(content, path)
    if content.encoder is not None:
        options = {"model": encoder, "device": device, "trust_remote_code": trust_remote_code}
        model = behind_encoder(RecordedEncoder(content.encoder, content.n_features, **options), model)
    elif encoder is not None:
        raise InputError(
            f"encoder= was given, but {path} names none, and so no layer or pooling. Put an Encoder before "
            "the model in a Pipeline."
        )
    elif type(model) is Pipeline and content.choices.columns and content.choices != Choices.of_model(model):
        model = TablePipeline(model.steps)
    model.choices_, model._loaded_coef = content.choices, unwrapped(model)[0].coef_
    return model


def estimator_of(content: stored.StoredModel, path: PathLike) -> Any:
    """Everything after the encoder."""
    with naming(str(path)), refusing_damage("model"):
        is_pipeline = content.node["kind"] == "Pipeline"
        return _rebuilt(content.node, content.tensors) if is_pipeline else as_estimator(content.last)


def behind_encoder(encoder: RecordedEncoder, model: Any) -> Any:
    if type(model) is Pipeline:
        name = "encoder" if "encoder" not in model.named_steps else "recorded-encoder"
        return Pipeline([(name, encoder), *model.steps])
    record = as_record(model)
    encoded = _wrapped(EncodedModel, getattr(model, "estimator_", model), record, encoder)
    encoded.encoder_ = encoder
    return encoded


def _wrapped(wrapper: type[LinearModel], estimator: Any, record: FittedModel, *encoder: Any) -> Any:
    """A fitted estimator behind the record's feature map."""
    feature_map = record.feature_map or FeatureMap(record.n_features)
    settings = {name: getattr(feature_map, name) for name in ("scale", "degree", "pool")}
    return wrapper(clone(estimator), *encoder, **settings)._adopt(
        estimator, feature_map, record.feature_names
    )


def _without_encoder(model: Any) -> tuple[Recipe | None, Any]:
    """The recipe of the model's encoder, if it has one, and the rest of the model."""
    if type(model) is EncodedModel:
        _require_fitted(model, ("encoder_",))
        encoder = model.encoder_
    elif type(model) in _PIPELINES and model.steps[1:] and type(model[0]) in (Encoder, RecordedEncoder):
        encoder, model = model[0], model[1:] if model.steps[2:] else model[-1]
    else:
        return None, model
    recipe = encoder._recipe()
    if not isinstance(encoder.model, str | os.PathLike | None) or encoder.processor is not None:
        raise InputError(
            "The encoder or its processor was given already loaded, so a file cannot name it; expected a "
            "name or a folder. Write both with save_pretrained and use that folder, or save only what "
            "follows the encoder, such as a sweep's probe.model."
        )
    return recipe, model


def as_estimator(model: FittedModel) -> Any:
    estimator = _CLASSES[model.estimator](**model.parameters)._set_fitted(model)
    return estimator if model.feature_map is None else _wrapped(LinearModel, estimator, model)


def as_record(model: Any) -> FittedModel:
    if type(model) not in (LinearModel, EncodedModel):
        return FittedModel.from_attributes(*_parts(model, stored.PREDICTORS))
    _require_fitted(model, ("estimator_",))
    names = getattr(model, "feature_names_in_", None)
    return replace(as_record(model.estimator_), feature_map=model.feature_map_, feature_names=names)


def _describe(model: Any, tensors: stored.Tensors) -> tuple[stored.Node, FittedModel]:
    """Also the last step, which predicts."""
    if type(model) not in _PIPELINES:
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
