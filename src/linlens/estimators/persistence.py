"""`save` and `load`: a model, with the reader's choices, in one safetensors file without any pickle."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any

from sklearn.pipeline import Pipeline

from linlens._version import __version__
from linlens.data.columns import remember_columns
from linlens.data.feature_map import FeatureMap
from linlens.errors import InputError
from linlens.estimators.model import LinearModel
from linlens.estimators.stored_steps import Tensors, describe, rebuild
from linlens.files.content import naming, refusing_damage
from linlens.files.model_file import read_model_file, write_model_file
from linlens.files.writing import PathLike, require_writable
from linlens.geometry.weights import unwrapped
from linlens.records.dataset import Choices, Dataset

_OBJECTIVES = {
    "sum": "0.5 * ||w||^2 + C * sum(weight * loss); the intercept is free",
    "mean": "0.5 * ||w||^2 + C * weighted mean(loss); the intercept is free",
}


def save(model: Any, path: PathLike, *, dataset: Dataset | None = None) -> None:
    """Write a fitted model. The file at `path` is replaced whole or not at all.

    `model` is one of linlens's estimators, a `LinearModel`, or a scikit-learn `Pipeline` that ends in one
    after `StandardScaler`, `Normalizer`, `PolynomialBasis` or `RadialBasis` steps. `dataset` is what `read`
    gave for the training file: its choices are stored, so that `linlens predict` reads raw files alike.
    """
    tensors: Tensors = {}
    described = describe(model, tensors)
    predictor = unwrapped(model)[0]
    # A model that was loaded and then fitted again has nothing to do with its old file.
    is_as_loaded = getattr(model, "_loaded_coef", None) is predictor.coef_
    choices = model.choices_ if is_as_loaded else None
    if dataset is not None:
        choices = _choices_for(model, dataset)
        require_writable([path], dataset.paths)
        described = describe(_with_pooling(model, choices.pool), tensors)
    description = {
        "written_by": f"linlens {__version__}",
        "objective": _OBJECTIVES[getattr(predictor, "reduction", "sum")],
        "model": described,
        "reader": None if choices is None else choices.to_dict(),
    }
    write_model_file(path, description, tensors)


def load(path: PathLike) -> Any:
    """The model that `save`, `fit -o` or `probe -o` wrote. `read(file, like=model)` repeats its reading."""
    with naming(str(path)):
        description, tensors = read_model_file(path)
        with refusing_damage("model"):
            model = rebuild(description["model"], tensors)
            stored = description["reader"]
            model.choices_ = Choices.of_model(model) if stored is None else Choices.from_dict(stored)
    model._loaded_coef = unwrapped(model)[0].coef_
    names = [name for column in model.choices_.columns for name in column.feature_names]
    if names and model.choices_.named and not isinstance(model, Pipeline):
        remember_columns(model, names)
    return model


def _choices_for(model: Any, dataset: Dataset) -> Choices:
    if not isinstance(dataset, Dataset):
        raise InputError(f"dataset is a {type(dataset).__name__}; expected what linlens.read returned.")
    width = Choices.of_model(model).n_features
    if dataset.choices.n_features not in (None, width):
        raise InputError(
            f"The dataset has {dataset.choices.n_features:,} features, but the model takes {width:,}; "
            "expected the dataset that the model was fitted on. Pick columns with read(features=...), not "
            "afterwards."
        )
    # "keep" is for looking at gaps. No model can be applied to them.
    missing = dataset.choices.missing
    return replace(dataset.choices, n_features=width, missing="refuse" if missing == "keep" else missing)


def _with_pooling(model: Any, pool: str | int | None) -> Any:
    """The command pools before it fits, so the model itself does not know how."""
    if pool is None or isinstance(model, Pipeline):
        return model
    if not isinstance(model, LinearModel):
        return LinearModel._from_fitted(model, FeatureMap(model.n_features_in_, pool=pool))
    pooling = copy.copy(model)
    pooling.feature_map_ = replace(model.feature_map_, pool=pool)
    return pooling
