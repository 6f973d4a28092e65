"""Models of one target each, as one model of many targets."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from linlens.data.feature_map import FeatureMap
from linlens.fitting.fitted_model import FittedModel
from linlens.solve.solver import overall

ONE_MODEL_RULE = (
    "one model holds several labels only if each has two classes or each is a number, with no threshold, "
    "no abstention and degree 1"
)


def joined(models: Mapping[str, FittedModel]) -> FittedModel | None:
    """None unless all have one score, the same loss, no threshold, and no expansion.

    Each keeps its scores, its certificate and its C, in `C_`. Scalings that differ become one of them.
    """
    parts = list(models.values())
    maps = [part.feature_map or FeatureMap(part.n_features) for part in parts]
    if len(parts) == 1:
        return parts[0]
    if any(len(part.coef) > 1 or part.threshold is not None or part.scope for part in parts):
        return None
    if len({part.estimator for part in parts}) > 1 or any(one.degree > 1 for one in maps):
        return None
    common = next((one for one in maps if one.scale == "standard"), maps[0])
    center, spread = _scaling(common)
    coef = np.vstack([part.coef for part in parts])
    intercept = np.concatenate([part.intercept for part in parts])
    for place, own in enumerate(maps):
        own_center, own_spread = _scaling(own)
        intercept[place] += coef[place] @ ((center - own_center) / own_spread)
        coef[place] *= spread / own_spread
    first, classes = parts[0], None
    if first.classes is not None:
        pairs = [np.asarray(part.classes) for part in parts]
        alike = len({pair.dtype.kind for pair in pairs}) == 1
        classes = np.array(pairs) if alike else np.array([pair.tolist() for pair in pairs], dtype=object)
    Cs = np.array([part.parameters["C"] for part in parts])
    certificates = tuple(part.certificate for part in parts)
    offsets = (part.offset for part in parts if part.offset is not None and common.scale != "standard")
    return replace(
        first,
        parameters={**first.parameters, "C": float(np.quantile(Cs, 0.5, method="lower"))},
        coef=coef,
        intercept=intercept,
        classes=classes,
        certificate=overall(certificates, first.parameters["tol"]),
        steps=max(part.steps for part in parts),
        positive=None,
        details={"C_": Cs},
        feature_map=common,
        offset=next(offsets, None),
        certificates=certificates,
        target_names=tuple(models),
    )


def _scaling(feature_map: FeatureMap) -> tuple[np.ndarray, np.ndarray]:
    if feature_map.center is None or feature_map.spread is None:
        return np.zeros(feature_map.n_features), np.ones(feature_map.n_features)
    return feature_map.center, feature_map.spread
