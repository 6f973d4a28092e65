"""The estimators' options, checked when `fit` is called."""

from __future__ import annotations

from numbers import Integral, Real
from typing import Any

import numpy as np

from linlens.errors import InputError


def require_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if not isinstance(value, str | bool | np.bool_) or value not in choices:
        raise InputError(f"{name} is {value!r}; expected {' or '.join(map(repr, choices))}.")


def require_limits(tol: Any, max_iter: Any) -> None:
    if not (isinstance(tol, Real) and 0 < float(tol) < 1):
        raise InputError(f"tol is {tol!r}; expected a relative gap between 0 and 1, such as 1e-6.")
    if not (isinstance(max_iter, Integral) and int(max_iter) >= 1):
        raise InputError(f"max_iter is {max_iter!r}; expected a whole number of steps, at least 1.")


def require_c(C: Any) -> None:
    if not (isinstance(C, Real) and float(C) > 0):
        raise InputError(f"C is {C!r}; expected a positive number, or inf for no penalty. Try C=1.")
