"""The options of a fit, checked once."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

import numpy as np

from linlens.errors import InputError
from linlens.solve.losses import LOSSES
from linlens.solve.problem import DEFAULT_MAX_ITER, DEFAULT_TOL

RIDGE_MAX_ITER = 5000


@dataclass(frozen=True)
class FitOptions:
    loss: str
    C: float = 1.0
    reduction: str = "sum"
    fit_intercept: bool = True
    class_weight: Any = None
    tol: float = DEFAULT_TOL
    max_iter: int = DEFAULT_MAX_ITER
    warm_start: bool = False
    l1_ratio: float = 0.0

    def __post_init__(self) -> None:
        is_number = isinstance(self.C, Real) and float(self.C) > 0
        if LOSSES[self.loss].numeric and not (is_number and math.isfinite(self.C)):
            raise InputError(f"C is {self.C!r}; expected a finite number above 0. Try C=1.")
        if not is_number:
            raise InputError(f"C is {self.C!r}; expected a positive number, or inf for no penalty. Try C=1.")
        require_choice("reduction", self.reduction, ("sum", "mean"))
        require_choice("fit_intercept", self.fit_intercept, (True, False))
        require_choice("warm_start", self.warm_start, (True, False))
        if not (isinstance(self.tol, Real) and 0 < float(self.tol) < 1):
            raise InputError(f"tol is {self.tol!r}; expected a relative gap between 0 and 1, such as 1e-6.")
        if not (isinstance(self.max_iter, Integral) and int(self.max_iter) >= 1):
            raise InputError(f"max_iter is {self.max_iter!r}; expected a whole number of steps, at least 1.")
        if not (isinstance(self.l1_ratio, Real) and 0 <= float(self.l1_ratio) <= 1):
            raise InputError(f"l1_ratio is {self.l1_ratio!r}; expected a number from 0 (L2) to 1 (L1).")
        if self.l1_ratio:
            self._require_room_for_l1()

    def _require_room_for_l1(self) -> None:
        given = f"l1_ratio={self.l1_ratio:g}"
        if self.loss == "hinge":
            raise InputError(
                f"{given} is not available with the plain hinge; expected a smooth loss. Pass "
                "loss='squared_hinge' (--loss squared-hinge), or use logistic regression."
            )
        if LOSSES[self.loss].numeric:
            raise InputError(
                f"{given} is for classifiers; a numeric target takes the L2 penalty only. Leave l1_ratio at "
                "0, or choose a few features with probe(k=...)."
            )
        if math.isinf(self.C):
            raise InputError(f"{given} needs a finite C, but C is inf. Try C=1, or leave l1_ratio at 0.")

    @classmethod
    def of(cls, loss: str, holder: Any) -> FitOptions:
        """From an estimator's attributes. It may lack some, as Ridge lacks `class_weight`."""
        given = [field.name for field in fields(cls)[1:] if hasattr(holder, field.name)]
        return cls(loss, **{name: getattr(holder, name) for name in given})

    def as_estimator(self) -> tuple[str, dict[str, Any]]:
        """The name and the parameters of the estimator that fits with these options."""
        if LOSSES[self.loss].numeric:
            return "Ridge", {name: getattr(self, name) for name in ("C", "fit_intercept", "tol", "max_iter")}
        if LOSSES[self.loss].probabilistic:
            return "LogisticRegression", {name: value for name, value in vars(self).items() if name != "loss"}
        return "LinearSVM", dict(vars(self))


def require_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if not isinstance(value, str | bool | np.bool_) or value not in choices:
        raise InputError(f"{name} is {value!r}; expected {' or '.join(map(repr, choices))}.")
