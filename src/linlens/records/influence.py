"""How much each feature counts in a linear decision."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from linlens.records.result import NOT_IN_JSON, Result


@dataclass(frozen=True)
class FeatureInfluence:
    """One feature's figures, on the hyperplane of the class `label`, where it counts most."""

    feature: int
    name: str
    label: Any
    weight: float
    standardized_weight: float
    contribution: float
    pattern: float
    correlation: float


@dataclass(frozen=True, eq=False)
class Influence(Result):
    """The arrays have the shape of the weights, [hyperplanes, features].

    `standardized_weights` are `w_j * std(x_j)` and `contributions` are `mean |x_j * w_j|`. `patterns` are
    the activation patterns `Cov(X) W Cov(s)^-1`, in the units of X, and `correlations` are their unit-free
    counterpart, `corr(x_j, s)`. `top` lists the largest standardised weights and `top_patterns` the largest
    correlations. `warnings` says where a ranking by weight would mislead.
    """

    main_table = "top"

    rows: int
    features: int
    top: tuple[FeatureInfluence, ...]
    top_patterns: tuple[FeatureInfluence, ...]
    warnings: tuple[str, ...]
    weights: np.ndarray = field(metadata=NOT_IN_JSON)
    standardized_weights: np.ndarray = field(metadata=NOT_IN_JSON)
    contributions: np.ndarray = field(metadata=NOT_IN_JSON)
    patterns: np.ndarray = field(metadata=NOT_IN_JSON)
    correlations: np.ndarray = field(metadata=NOT_IN_JSON)
