"""What scikit-learn's arguments mean to a solver that proves its optimum."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from linlens.errors import InputError
from linlens.records.certificate import Certificate
from linlens.solve.problem import DEFAULT_TOL
from linlens.solve.verifier import joint_certificate

# These choose how an optimum is reached, and never which.
_ALGORITHMIC = ("copy_X", "dual", "max_iter", "n_jobs", "random_state", "solver", "tol", "verbose")
# The verifier's own rounding is not far below this gap.
_TIGHTEST_GAP = 1e-11


def require_honoured(estimator: Any, *honoured: str) -> None:
    """Any other argument must be at its default, even one that a later scikit-learn adds."""
    estimator._validate_params()
    for name, default in _defaults(estimator).items():
        value = getattr(estimator, name)
        if name not in (*_ALGORITHMIC, *honoured) and not np.array_equal(value, default):
            raise InputError(
                f"{name}={value!r} asks for a problem that linlens does not solve; expected {default!r}. "
                "Leave it out, or use scikit-learn's own class."
            )


def setting(estimator: Any, name: str, otherwise: Any = None) -> Any:
    """An argument's value, or `otherwise` if this scikit-learn lacks it or it is left at "deprecated"."""
    value = getattr(estimator, name, "deprecated")
    return otherwise if isinstance(value, str) and value == "deprecated" else value


def limits(estimator: Any) -> dict[str, Any]:
    """`tol` and `max_iter` for linlens's estimator.

    Their `tol` bounds a gradient, whose square bounds a gap. Their default `max_iter` is sized for other
    steps than ours, so only a lower one is taken as a wish to stop early.
    """
    found = {"tol": min(max(estimator.tol**2, _TIGHTEST_GAP), DEFAULT_TOL)}
    usual = _defaults(estimator)["max_iter"]
    if estimator.max_iter is not None and (usual is None or estimator.max_iter < usual):
        found["max_iter"] = estimator.max_iter
    return found


def checked_classes(estimator: Any, X: Any, y: Any) -> tuple[Any, np.ndarray]:
    X, y = validate_data(estimator, X, y, accept_sparse="csr", dtype=[np.float64, np.float32])
    check_classification_targets(y)
    return X, y


def with_constant(X: Any, value: float) -> Any:
    """LIBLINEAR's intercept is the weight of one more column, and so is penalised."""
    column = np.full((X.shape[0], 1), float(value))
    if sparse.issparse(X):
        return sparse.hstack([X, column], format="csr")
    return np.hstack([X, column.astype(X.dtype) if X.dtype.type(value) == column[0, 0] else column])


def certificate_of_all(fits: list[Any]) -> Certificate:
    """For the sum of these estimators' independent problems."""
    parts = [fit.certificate_ for fit in fits]
    if len(parts) == 1:
        return parts[0]
    return joint_certificate(parts, fits[0].tol, any(part.status == "max_iter" for part in parts))


def _defaults(estimator: Any) -> dict[str, Any]:
    """Of scikit-learn's class: a user's subclass may add arguments of its own."""
    theirs = next(kind for kind in type(estimator).__mro__ if kind.__module__.startswith("sklearn."))
    return {name: parameter.default for name, parameter in inspect.signature(theirs).parameters.items()}
