"""What a solver is given, and what it returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from linlens.records.certificate import Certificate
from linlens.rows.arrays import Array

LossName = Literal["logistic", "hinge", "squared_hinge"]

DEFAULT_TOL = 1e-6
DEFAULT_MAX_ITER = 10_000


@dataclass(frozen=True)
class Task:
    """Class codes in `range(n_classes)` and a weight for each row. A zero weight leaves its row out."""

    labels: np.ndarray
    n_classes: int
    weights: np.ndarray
    loss: LossName


@dataclass
class Work:
    """What a solve has cost so far. The operation counts give a benchmark its floor."""

    steps: int = 0
    passes: float = 0.0
    product_flops: float = 0.0
    gram_flops: float = 0.0


@dataclass(frozen=True)
class Solution:
    coef: np.ndarray  # (1, d) for two classes, else (K, d)
    intercept: np.ndarray
    certificate: Certificate
    work: Work = field(default_factory=Work)
    multipliers: np.ndarray | None = None  # an SVM's alpha >= 0, one row for each row of `coef`
    C: float | None = None
    curvature: Any = field(default=None, repr=False, compare=False)  # a preconditioner worth passing on

    @property
    def steps(self) -> int:
        return self.work.steps

    @property
    def passes(self) -> float:
        return self.work.passes


@dataclass(frozen=True)
class Request:
    """How far to take one solve, and where to begin. `theta` is [w, b] in the design's coordinates."""

    tol: float
    max_steps: int
    work: Work
    theta: Array | None = None
    multipliers: np.ndarray | None = None
    curvature: Any = None
    polish: bool = False  # go on to rounding level, whatever `tol` is

    @property
    def exhausted(self) -> bool:
        return self.work.steps >= self.max_steps
