"""What `linlens fit` found."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from linlens.records.certificate import Certificate
from linlens.records.result import Result


@dataclass(frozen=True)
class TargetFit:
    """One of many targets. `rows` have its label, and `training_score` is the accuracy or R^2 on them."""

    name: str
    rows: int
    certificate: Certificate
    training_score: float


@dataclass(frozen=True, eq=False)
class FitResult(Result):
    """`coef` and `feature_names` are of the scaled and expanded features; `features` counts the input's.

    With many `targets`, each has a row of `coef` and of `classes`. `certificate` is then for the sum of their
    objectives, a row counts as right if all its labels are, and `training_r2` is their mean.
    """

    top_level = True
    main_table = "weights"

    rows: int
    features: int
    classes: np.ndarray | None
    loss: str
    C: float
    reduction: str
    scale: str
    degree: int
    pool: str | int | None
    coef: np.ndarray
    intercept: np.ndarray
    certificate: Certificate
    steps: int
    training_accuracy: float | None
    support_vectors: int | None
    feature_names: list[str] | None
    notes: tuple[str, ...]
    l1_ratio: float = 0.0
    training_r2: float | None = None
    targets: tuple[TargetFit, ...] = ()

    def _tables(self) -> dict[str, Any]:
        """A weight's `output` is the target, or the class, whose score it adds to."""
        classes = [None] if self.classes is None else self.classes[-len(self.coef) :]
        outputs = [one.name for one in self.targets] or classes
        names = [*(self.feature_names or (f"x{j}" for j in range(self.coef.shape[1]))), "(intercept)"]
        rows = (
            {"output": output, "feature": name, "weight": weight}
            for output, weights in zip(outputs, np.c_[self.coef, self.intercept], strict=True)
            for name, weight in zip(names, weights, strict=True)
        )
        return {"weights": rows}
