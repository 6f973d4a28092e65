"""Ridge regression under scikit-learn's contract: the model of a probe for a numeric target."""

from __future__ import annotations

import math
import warnings
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from linlens.data.columns import remember_columns, rows_like_training
from linlens.data.target import label_array, row_weights
from linlens.errors import InputError
from linlens.estimators.options import require_choice, require_limits
from linlens.geometry.scores import scores_of
from linlens.rows import as_rows, column_names
from linlens.solve.methods.least_squares import MAX_ITER, RidgeProblem, RidgeSolution


class Ridge(RegressorMixin, BaseEstimator):
    """Minimise `0.5 ||w||^2 + C * sum(weight * (y - w . x - b)^2)`, and prove it in `certificate_`.

    The intercept is not penalised. scikit-learn's `alpha` is `1 / (2 C)`.
    """

    def __init__(
        self,
        C: float = 1.0,
        *,
        fit_intercept: bool = True,
        tol: float = 1e-6,
        max_iter: int = MAX_ITER,
        device: Any = None,
    ) -> None:
        self.C = C
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.device = device

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        require_choice("fit_intercept", self.fit_intercept, (True, False))
        require_limits(self.tol, self.max_iter)
        if not (isinstance(self.C, Real) and 0 < float(self.C) < math.inf):
            raise InputError(f"C is {self.C!r}; expected a finite number above 0. Try C=1.")
        rows = as_rows(X, device=self.device)
        target = numeric_target(label_array(y, rows.n_rows), "y")
        problem = RidgeProblem(
            rows, row_weights(sample_weight, rows.n_rows), fit_intercept=self.fit_intercept
        )
        self._adopt(problem.solve(target, float(self.C), tol=self.tol, max_iter=self.max_iter))
        remember_columns(self, column_names(X))
        if not self.certificate_.converged:
            warnings.warn(
                f"The fit is not certified: it ended as {self.certificate_.status!r} at a gap of "
                f"{self.certificate_.gap:.2g}. Raise max_iter, lower C, or standardise the features.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        rows = rows_like_training(self, X)
        return scores_of(rows, self.coef_[None], np.array([self.intercept_]))[:, 0]

    def _adopt(self, solution: RidgeSolution) -> Self:
        """Become fitted with a solution that was found elsewhere in linlens. Not a public method."""
        self.coef_, self.intercept_ = solution.coef[0], float(solution.intercept[0])
        self.certificate_, self.n_iter_, self.n_features_in_ = (
            solution.certificate,
            solution.steps,
            len(self.coef_),
        )
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def numeric_target(values: np.ndarray, name: str) -> np.ndarray:
    """Finite float64 numbers. Dates and durations count in their own unit."""
    if values.dtype.kind == "c":
        raise InputError(f"Complex data not supported: {name} is complex; expected real numbers.")
    try:
        numbers = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} is not numeric ({error}); the squared loss expects a number for each row. For classes, "
            "use the logistic or hinge loss."
        ) from error
    missing = ~np.isfinite(values if values.dtype.kind in "Mm" else numbers)
    if missing.any():
        row = int(missing.argmax())
        raise InputError(f"{name} holds {values[row]} at row {row}; expected finite numbers. Drop that row.")
    return numbers
