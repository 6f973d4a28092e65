"""The linear SVM and logistic regression, at one value of C."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from linlens.estimators.linear import LinearClassifier
from linlens.fitting.options import require_choice
from linlens.solve.problem import DEFAULT_MAX_ITER, DEFAULT_TOL


class SvmClassifier(LinearClassifier):
    loss: str

    def _loss_name(self) -> str:
        require_choice("loss", self.loss, ("hinge", "squared_hinge"))
        return self.loss


class LogisticClassifier(LinearClassifier):
    def predict_proba(self, X: Any) -> np.ndarray:
        """One column for each of `classes_`, or with many targets for the second class of each."""
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        return self._head().log_probabilities(self.decision_function(X))

    def _loss_name(self) -> str:
        return "logistic"


@dataclass(eq=False, repr=False)
class _AtOneC(LinearClassifier):
    C: float = 1.0
    _: KW_ONLY
    reduction: str = "sum"
    fit_intercept: bool = True
    class_weight: Any = None
    tol: float = DEFAULT_TOL
    max_iter: int = DEFAULT_MAX_ITER
    warm_start: bool = False
    device: Any = None
    l1_ratio: float = 0.0

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Find the optimum to within `tol`, and prove it in `certificate_`.

        A y of two or more columns is one two-class problem a column, each with a row of `coef_` and
        `classes_` and an entry in `certificates_`. NaN leaves a row out for that column alone.
        """
        return self._fit_at_one_c(X, y, sample_weight)


class LogisticRegression(LogisticClassifier, _AtOneC):
    """Minimise `0.5 ||w||^2 + C * sum(weight * log loss)`; multinomial with more than two classes.

    The intercept is free, and the data is never rescaled. `reduction="mean"` multiplies C by the weighted
    mean loss instead of the sum. `tol` bounds the relative duality gap in `certificate_`. `C=inf` drops the
    penalty, and raises `NoFiniteOptimumError` on separable data.

    With `l1_ratio` the penalty is `l1_ratio * ||w||_1 + (1 - l1_ratio) / 2 * ||w||^2`, and the weights that
    it removes are exactly zero.
    """


@dataclass(eq=False, repr=False)
class LinearSVM(SvmClassifier, _AtOneC):
    """Minimise `0.5 ||w||^2 + C * sum(weight * loss)`; one class against the rest with more than two.

    `loss` is "hinge" or "squared_hinge", and the other options are those of `LogisticRegression`. `C=inf`
    is the hard margin, and raises `NotSeparableError` where there is none. With two classes, `support_`
    lists the support vectors' rows and `dual_coef_` holds their `y * alpha`. `l1_ratio` needs the squared
    hinge.
    """

    _: KW_ONLY
    loss: str = "hinge"
