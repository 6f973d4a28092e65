"""A `FittedModel` as plain data in a model file, and back. Only the attributes named here are ever set."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from linlens._version import __version__
from linlens.data.feature_map import FeatureMap
from linlens.errors import InputError
from linlens.files.content import naming, refusing_damage
from linlens.files.feature_file import read_recipe
from linlens.files.model_file import read_model_file, write_model_file
from linlens.files.model_versions import in_lowest_version
from linlens.files.writing import PathLike, require_writable
from linlens.fitting.fitted_model import OPTIONAL_ATTRIBUTES, FittedModel
from linlens.records.certificate import Certificate
from linlens.records.dataset import Choices, Dataset
from linlens.records.extraction import Recipe

Tensors = dict[str, np.ndarray]
Node = Mapping[str, Any]

_WEIGHTS = ("coef_", "intercept_", "certificate_", "n_iter_")
_CLASSIFIER = (*_WEIGHTS, "classes_")
_CROSS_VALIDATED = (*_CLASSIFIER, "C_", "Cs_", "scores_")
# Each kind of step, and the attributes that it must have. These names are in stored files, so they stay.
PREDICTORS = {
    "LinearSVM": _CLASSIFIER,
    "LogisticRegression": _CLASSIFIER,
    "LinearSVMCV": _CROSS_VALIDATED,
    "LogisticRegressionCV": _CROSS_VALIDATED,
    "Ridge": _WEIGHTS,
}
TRANSFORMERS = {
    "StandardScaler": ("mean_", "var_", "scale_", "n_samples_seen_"),
    "Normalizer": (),
    "PolynomialBasis": ("n_output_features_",),
    "RadialBasis": ("n_output_features_",),
    "Eraser": ("mean_", "patterns_", "filters_", "shrinkage_", "residual_"),
}
REQUIRED = PREDICTORS | TRANSFORMERS
_OPTIONAL = ("support_", "dual_coef_", "n_features_in_", *OPTIONAL_ATTRIBUTES)
_LOSS_TERMS = {"sum": "sum(weight * loss)", "mean": "weighted mean(loss)"}


@dataclass(frozen=True, eq=False)
class StoredModel:
    """All that a file holds. Inputs pass the `encoder`, then a pipeline's `steps`, then `last`.

    `last.choices` say how the training file was read. Each step is its kind, parameters and attributes.
    `node` and `tensors` are the description from which `linlens.load` builds a pipeline.
    """

    encoder: Recipe | None
    steps: tuple[tuple[str, Node, Node], ...]
    last: FittedModel
    node: Node
    tensors: Tensors

    @property
    def choices(self) -> Choices:
        assert self.last.choices is not None
        return self.last.choices

    @property
    def target_names(self) -> list[str]:
        """Of a model of many targets. They are numbered if they have no names."""
        return list(map(str, self.last.target_names or self.choices.targets or range(len(self.last.coef))))

    @property
    def n_features(self) -> int:
        return self.steps[0][2]["n_features_in_"] if self.steps else self.last.n_features


def write_model(model: FittedModel, path: PathLike, dataset: Dataset, encoder: Recipe | None = None) -> None:
    """With the choices by which `dataset`, its training file, was read, and the encoder that made it."""
    tensors: Tensors = {}
    choices = training_choices(dataset, model.n_features, path)
    write_described(
        path, describe_model(model, tensors), tensors, model, choices, encoder or recipe_of(dataset)
    )


def write_described(
    path: PathLike,
    node: Node,
    tensors: Tensors,
    last: FittedModel | None,
    choices: Choices | None,
    encoder: Recipe | None,
) -> None:
    description = {
        "written_by": f"linlens {__version__}",
        "objective": None if last is None else _objective(last.parameters),
        "model": node,
        "reader": None if choices is None else choices.to_dict(),
        **({} if encoder is None else {"encoder": encoder.to_dict()}),
    }
    version, description = in_lowest_version(description)
    write_model_file(path, description, tensors, version)


def _objective(parameters: Node) -> str:
    penalty = "0.5 * ||w||^2"
    if parameters.get("l1_ratio"):
        penalty = "l1_ratio * ||w||_1 + (1 - l1_ratio) / 2 * ||w||^2"
    return f"{penalty} + C * {_LOSS_TERMS[parameters.get('reduction', 'sum')]}; the intercept is free"


def training_choices(dataset: Dataset, width: int, path: PathLike) -> Choices:
    if not isinstance(dataset, Dataset):
        raise InputError(f"dataset is a {type(dataset).__name__}; expected what linlens.read returned.")
    if dataset.choices.n_features not in (None, width):
        raise InputError(
            f"The dataset has {dataset.choices.n_features:,} features, but the model takes {width:,}; "
            "expected the dataset that the model was fitted on. Pick columns with read(features=...), not "
            "afterwards."
        )
    require_writable([path], dataset.paths)
    if dataset.X is None:  # of a file of texts, only the way that it spells its labels applies to features
        return Choices(width, text_labels=dataset.choices.text_labels, spellings=dataset.choices.spellings)
    # "keep" is for looking at gaps. No model can be applied to them.
    missing = dataset.choices.missing
    return replace(dataset.choices, n_features=width, missing="refuse" if missing == "keep" else missing)


def recipe_of(dataset: Dataset) -> Recipe | None:
    """What made its features, if `linlens embed` wrote all its files, and in one way."""
    if dataset.X is None or dataset.choices.key not in (None, "X"):
        return None
    recipes = [recipe for recipe in map(read_recipe, dataset.paths) if recipe is not None]
    if not recipes or any(map(recipes[0].differences, recipes)):
        return None
    # A step such as a cut may have changed the inputs of a later shard only.
    return replace(recipes[0], applied=tuple(dict.fromkeys(step for one in recipes for step in one.applied)))


def cut_inputs(*datasets: Dataset) -> int | None:
    """0, or None if some inputs were cut when these were embedded: a feature file does not count them."""
    return None if any(recipe and recipe.has_cut for recipe in map(recipe_of, datasets)) else 0


def read_stored(path: PathLike) -> StoredModel:
    with naming(str(path)):
        description, tensors = read_model_file(path)
        with refusing_damage("model"):
            return stored_model(description, tensors)


def stored_model(description: Node, tensors: Tensors) -> StoredModel:
    node, steps = description["model"], []
    if node["kind"] in TRANSFORMERS:
        raise InputError(
            f"The file holds only an {node['kind']}; expected a model that predicts. Open it with "
            "linlens.load, or save it as a step of a Pipeline."
        )
    while node["kind"] == "Pipeline":
        *front, (_, node) = node["steps"]
        steps += [(step["kind"], *described_step(step, TRANSFORMERS, tensors)) for _, step in front if step]
    last = described_model(node, tensors)
    if description["reader"] is not None:
        choices = Choices.from_dict(description["reader"])
        names = [name for column in choices.columns for name in column.feature_names]
        if names and choices.named and description["model"]["kind"] != "Pipeline":
            last = replace(last, feature_names=names)
    elif steps:
        first = steps[0][2]
        choices = Choices.of_columns(first["n_features_in_"], first.get("feature_names_in_"))
    else:
        choices = Choices.of_columns(last.n_features, last.feature_names)
    encoder = Recipe.from_dict(description["encoder"]) if "encoder" in description else None
    return StoredModel(encoder, tuple(steps), replace(last, choices=choices), description["model"], tensors)


def describe_model(model: FittedModel, tensors: Tensors) -> Node:
    """Strict JSON. Numeric arrays go into `tensors`, under plain names like "coef"."""
    step = describe_step(model.estimator, model.parameters, model.attributes(), "", tensors)
    if model.feature_map is None:
        return step
    settings, arrays = model.feature_map.state()
    tensors.update(arrays)
    names = None if model.feature_names is None else np.array(model.feature_names, dtype=object)
    return {
        "kind": "LinearModel",
        "feature_map": {name: _encode(value, name, tensors) for name, value in settings.items()},
        "feature_names": _encode(names, "feature_names", tensors),
        "estimator": step,
    }


def described_model(node: Node, tensors: Tensors) -> FittedModel:
    if node["kind"] == "LinearModel":
        model = described_model(node["estimator"], tensors)
        feature_map = FeatureMap.from_state(node["feature_map"], tensors)
        if feature_map.width != model.n_features:
            raise ValueError("the weights do not fit the expanded features")
        return replace(model, feature_map=feature_map, feature_names=_decode(node["feature_names"], tensors))
    parameters, fitted = described_step(node, PREDICTORS, tensors)
    n_classes = len(fitted.get("classes_", ()))
    outputs = () if not n_classes else (1,) if n_classes == 2 else (n_classes,)
    if "certificates_" in fitted:
        outputs = (len(fitted["certificates_"]),)
        if n_classes and fitted["classes_"].shape != (*outputs, 2):
            raise ValueError("the classes do not fit the targets")
    shapes = fitted["coef_"].shape, np.shape(fitted["intercept_"])
    if shapes != ((*outputs, fitted["n_features_in_"]), outputs):
        raise ValueError("the weights do not fit the classes and features")
    if "abstain_" in fitted:
        balls = fitted["scope_centers_"].shape, fitted["scope_limits_"].shape
        if balls != ((n_classes, fitted["n_features_in_"]), (n_classes,)):
            raise ValueError("the abstention does not fit the classes and features")
    return FittedModel.from_attributes(node["kind"], parameters, fitted)


def describe_step(kind: str, parameters: Node, attributes: Node, prefix: str, tensors: Tensors) -> Node:
    fitted = {name: attributes[name] for name in (*REQUIRED[kind], *_OPTIONAL) if name in attributes}
    return {
        "kind": kind,
        "params": {
            key: _encode(value, f"{prefix}params.{key}", tensors) for key, value in parameters.items()
        },
        "fitted": {key: _encode(value, prefix + key.rstrip("_"), tensors) for key, value in fitted.items()},
    }


def described_step(node: Node, kinds: Node, tensors: Tensors) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its parameters and its fitted attributes."""
    names = (*kinds[node["kind"]], *(name for name in _OPTIONAL if name in node["fitted"]))
    parameters = {key: _decode(value, tensors) for key, value in node["params"].items()}
    return parameters, {name: _decode(node["fitted"][name], tensors) for name in names}


def _encode(value: Any, name: str, tensors: Tensors) -> Any:
    """What JSON has no word for becomes an object whose one key names its type."""
    if isinstance(value, Certificate):
        return {"certificate": {key: _encode(item, name, tensors) for key, item in value.to_dict().items()}}
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "fi" and value.itemsize <= 8 and not name.endswith("classes"):
            tensors[name] = value
            return {"tensor": name}
        items = value.astype({"M": str, "m": np.int64}.get(value.dtype.kind, value.dtype))
        dtype = "object" if value.dtype.kind == "T" else value.dtype.str
        return {"array": _encode(items.tolist(), name, tensors), "dtype": dtype}
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Mapping):
        return {"pairs": _encode(list(value.items()), name, tensors)}
    if isinstance(value, list | tuple | range):
        return [_encode(item, f"{name}.{position}", tensors) for position, item in enumerate(value)]
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or type(value) in (str, bool, int, float):
        return value
    raise InputError(
        f"Cannot save the {type(value).__name__} {value!r} in {name.partition('.')[0]}; expected numbers, "
        "text or booleans, since a model file holds no pickle. Convert the labels to one of those, and fit "
        "again."
    )


def _decode(value: Any, tensors: Tensors) -> Any:
    match value:
        case list():
            return [_decode(item, tensors) for item in value]
        case {"tensor": name}:
            return tensors[name]
        case {"array": items, "dtype": dtype}:
            return np.array(_decode(items, tensors), dtype)
        case {"pairs": pairs}:
            return dict(_decode(pairs, tensors))
        case {"bytes": digits}:
            return bytes.fromhex(digits)
        case {"float": word}:
            return float(word)
        case {"certificate": fields}:
            return Certificate(**{key: _decode(item, tensors) for key, item in fields.items()})
    return value
