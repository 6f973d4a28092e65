"""Which format version a model's description needs.

Version 1 is a closed vocabulary, listed here as its readers know it. They would fail on anything else or,
worse, skip it: a model that loses its threshold still predicts. So whatever is not listed makes version 2,
and an abstention or a step of the encoder's recipe, which version 2's readers would skip, makes version 3.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from linlens.records.dataset import Choices, Column
from linlens.records.extraction import CONDITIONAL_STEPS, Recipe

_PARTS = {"written_by", "objective", "model", "reader"}
_PREDICTORS = {"LinearSVM", "LogisticRegression", "LinearSVMCV", "LogisticRegressionCV", "Ridge"}
_TRANSFORMERS = {"StandardScaler", "Normalizer", "PolynomialBasis", "RadialBasis"}
_PARAMETERS = {
    *("C", "Cs", "cv", "loss", "reduction", "fit_intercept", "class_weight", "tol", "max_iter", "warm_start")
}
_ATTRIBUTES = {
    *("coef_", "intercept_", "certificate_", "n_iter_", "classes_", "C_", "Cs_", "scores_", "support_"),
    *("dual_coef_", "n_features_in_", "feature_names_in_"),
}
_FEATURE_MAP = {"n_features", "scale", "degree", "pool"}
_CHOICES = {
    *("n_features", "columns", "header", "named", "key", "label", "groups", "text", "missing", "fill"),
    *("separator", "decimal", "encoding", "index_base", "pool", "text_labels", "spellings"),
}
_COLUMN = {"name", "kind", "width", "categories"}
_COLUMN_KINDS = {"number", "vector", "category"}
# Later parameters, at the values under which an estimator does what it did before it had them.
_NEUTRAL_PARAMETERS = {"l1_ratio": 0.0, "scoring": None, "positive": None}


def in_lowest_version(description: Mapping[str, Any]) -> tuple[int, dict[str, Any]]:
    """The version, and the description without the later settings that are at their defaults."""
    model, reader = _trimmed_model(description["model"]), description["reader"]
    if reader is not None:
        columns = [_trimmed_fields(column, Column, _COLUMN) for column in reader["columns"]]
        reader = _trimmed_fields(reader, Choices, _CHOICES) | {"columns": columns}
    is_old = description.keys() <= _PARTS and _is_old_model(model) and (not reader or _is_old_reader(reader))
    recipe = description.get("encoder", {})
    has_later_steps = any(recipe.get(name) != getattr(Recipe, name) for name in CONDITIONAL_STEPS if recipe)
    version = 3 if has_later_steps or _abstains(model) else 1 if is_old else 2
    return version, {**description, "model": model, "reader": reader}


def _abstains(node: Any) -> bool:
    if node["kind"] == "Pipeline":
        return _abstains(node["steps"][-1][1])
    return "abstain_" in node.get("estimator", node)["fitted"]


def _trimmed_model(node: Any) -> Any:
    match node:
        case {"kind": "Pipeline", "steps": steps}:
            return node | {"steps": [[name, _trimmed_model(step)] for name, step in steps]}
        case {"kind": "LinearModel", "estimator": estimator}:
            return node | {"estimator": _trimmed_model(estimator)}
        case {"params": parameters}:
            neutral = _NEUTRAL_PARAMETERS.items()
            return node | {"params": dict(pair for pair in parameters.items() if pair not in neutral)}
    return node


def _trimmed_fields(values: Mapping[str, Any], record: type, known: set[str]) -> dict[str, Any]:
    later = {field.name: field.default for field in fields(record) if field.name not in known}
    return {name: value for name, value in values.items() if name not in later or value != later[name]}


def _is_old_model(node: Any) -> bool:
    match node:
        case {"kind": "Pipeline", "steps": steps}:
            return all(step is None or _is_old_model(step) for _, step in steps)
        case {"kind": "LinearModel", "feature_map": settings, "estimator": estimator}:
            return settings.keys() <= _FEATURE_MAP and _is_old_model(estimator)
        case {"kind": kind, "params": parameters, "fitted": fitted} if kind in _PREDICTORS:
            return parameters.keys() <= _PARAMETERS and fitted.keys() <= _ATTRIBUTES
    return node["kind"] in _TRANSFORMERS


def _is_old_reader(reader: Mapping[str, Any]) -> bool:
    return reader.keys() <= _CHOICES and all(
        column.keys() <= _COLUMN and column["kind"] in _COLUMN_KINDS for column in reader["columns"]
    )
