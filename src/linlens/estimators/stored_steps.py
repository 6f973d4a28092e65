"""Estimators as plain data, and back. Only the classes and attributes named here are ever built or set."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

from linlens.data.feature_map import FeatureMap
from linlens.errors import InputError
from linlens.estimators.basis import PolynomialBasis, RadialBasis
from linlens.estimators.classifiers import LinearSVM, LogisticRegression
from linlens.estimators.cross_validated import LinearSVMCV, LogisticRegressionCV
from linlens.estimators.model import LinearModel
from linlens.estimators.ridge import Ridge
from linlens.records.certificate import Certificate

Tensors = dict[str, np.ndarray]


@dataclass(frozen=True)
class _Kind:
    cls: type
    required: tuple[str, ...]  # fitted attributes that every such estimator has
    optional: tuple[str, ...] = ()


_WEIGHTS = ("coef_", "intercept_", "certificate_", "n_iter_")
_CLASSIFIER = (*_WEIGHTS, "classes_")
_CROSS_VALIDATED = (*_CLASSIFIER, "C_", "Cs_", "scores_")
_MULTIPLIERS = ("support_", "dual_coef_")
# These names are in stored files: they stay, even if a class is renamed.
_PREDICTORS = {
    "LinearSVM": _Kind(LinearSVM, _CLASSIFIER, _MULTIPLIERS),
    "LogisticRegression": _Kind(LogisticRegression, _CLASSIFIER),
    "LinearSVMCV": _Kind(LinearSVMCV, _CROSS_VALIDATED, _MULTIPLIERS),
    "LogisticRegressionCV": _Kind(LogisticRegressionCV, _CROSS_VALIDATED),
    "Ridge": _Kind(Ridge, _WEIGHTS),
}
_TRANSFORMERS = {
    "StandardScaler": _Kind(StandardScaler, ("mean_", "var_", "scale_", "n_samples_seen_")),
    "Normalizer": _Kind(Normalizer, ()),
    "PolynomialBasis": _Kind(PolynomialBasis, ("n_output_features_",)),
    "RadialBasis": _Kind(RadialBasis, ("n_output_features_",)),
}


def describe(model: Any, tensors: Tensors) -> dict[str, Any]:
    """Strict JSON. Numeric arrays go into `tensors`, and the predictor's get plain names, like "coef"."""
    if type(model) is Pipeline:
        *steps, (last_name, last) = model.steps
        described = [
            [
                name,
                None
                if step is None or step == "passthrough"
                else _step(step, _TRANSFORMERS, f"steps.{position}.", tensors),
            ]
            for position, (name, step) in enumerate(steps)
        ]
        return {"kind": "Pipeline", "steps": [*described, [last_name, describe(last, tensors)]]}
    if type(model) is not LinearModel:
        return _step(model, _PREDICTORS, "", tensors)
    _require_fitted(model, ("estimator_",))
    settings, arrays = model.feature_map_.state()
    tensors.update(arrays)
    return {
        "kind": "LinearModel",
        "feature_map": {name: _encode(value, name, tensors) for name, value in settings.items()},
        "feature_names": _encode(getattr(model, "feature_names_in_", None), "feature_names", tensors),
        "estimator": _step(model.estimator_, _PREDICTORS, "", tensors),
    }


def rebuild(node: Mapping[str, Any], tensors: Tensors) -> Any:
    if node["kind"] == "Pipeline":
        *steps, (last_name, last) = node["steps"]
        built = [
            (name, _built(step, _TRANSFORMERS, tensors) if step else "passthrough") for name, step in steps
        ]
        return Pipeline([*built, (last_name, rebuild(last, tensors))])
    if node["kind"] != "LinearModel":
        return _built(node, _PREDICTORS, tensors)
    feature_map = FeatureMap.from_state(node["feature_map"], tensors)
    estimator = _built(node["estimator"], _PREDICTORS, tensors)
    if feature_map.width != estimator.n_features_in_:
        raise ValueError("the weights do not fit the expanded features")
    return LinearModel._from_fitted(estimator, feature_map, _decode(node["feature_names"], tensors))


def _step(step: Any, kinds: Mapping[str, _Kind], prefix: str, tensors: Tensors) -> dict[str, Any]:
    # A subclass may behave differently, and its code cannot be stored.
    name = next((name for name, kind in kinds.items() if type(step) is kind.cls), None)
    if name is None:
        advice = (
            "Save its best_estimator_." if hasattr(step, "best_estimator_") else "A model file holds no code."
        )
        raise InputError(
            f"Cannot save a {type(step).__module__}.{type(step).__name__}; expected linlens's "
            f"{', '.join(_PREDICTORS)} or LinearModel, alone or in a Pipeline after "
            f"{', '.join(_TRANSFORMERS)}. {advice}"
        )
    kind = kinds[name]
    _require_fitted(step, (*kind.required, "n_features_in_"))
    params = step.get_params(deep=False)
    params.pop("device", None)  # it belongs to this machine
    if "cv" in params and not isinstance(params["cv"], int | np.integer):
        params["cv"] = len(step.scores_)  # a splitter is code, and only matters to another fit
    fitted = {one: getattr(step, one) for one in _attributes(kind) if hasattr(step, one)}
    return {
        "kind": name,
        "params": {key: _encode(value, f"{prefix}params.{key}", tensors) for key, value in params.items()},
        "fitted": {key: _encode(value, prefix + key.rstrip("_"), tensors) for key, value in fitted.items()},
    }


def _built(node: Mapping[str, Any], kinds: Mapping[str, _Kind], tensors: Tensors) -> Any:
    kind = kinds[node["kind"]]
    step = kind.cls(**{key: _decode(value, tensors) for key, value in node["params"].items()})
    for name in _attributes(kind):
        if name in node["fitted"] or name in kind.required:
            setattr(step, name, _decode(node["fitted"][name], tensors))
    if kinds is _PREDICTORS:
        n_classes = len(getattr(step, "classes_", ()))
        outputs = () if not n_classes else (1,) if n_classes == 2 else (n_classes,)
        if step.coef_.shape != (*outputs, step.n_features_in_) or np.shape(step.intercept_) != outputs:
            raise ValueError("the weights do not fit the classes and features")
    return step


def _attributes(kind: _Kind) -> tuple[str, ...]:
    return (*kind.required, *kind.optional, "n_features_in_", "feature_names_in_")


def _require_fitted(step: Any, attributes: tuple[str, ...]) -> None:
    if not all(hasattr(step, name) for name in attributes):
        raise InputError(
            f"This {type(step).__name__} is not fitted; expected a fitted model. Call fit first."
        )


def _encode(value: Any, name: str, tensors: Tensors) -> Any:
    """What JSON has no word for becomes an object with one telling key."""
    if isinstance(value, Certificate):
        return {"certificate": {key: _encode(item, name, tensors) for key, item in value.to_dict().items()}}
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "fi" and value.itemsize <= 8 and not name.endswith("classes"):
            tensors[name] = value
            return {"tensor": name}
        items = (
            value.astype(str)
            if value.dtype.kind == "M"
            else value.astype(np.int64)
            if value.dtype.kind == "m"
            else value
        )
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
