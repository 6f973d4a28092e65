"""Ridge regression under scikit-learn's contract: the model of a probe for a numeric target."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from linlens.estimators.linear import LinearEstimator
from linlens.fitting.options import RIDGE_MAX_ITER


class Ridge(RegressorMixin, LinearEstimator):
    """Minimise `0.5 ||w||^2 + C * sum(weight * (y - w . x - b)^2)`, and prove it in `certificate_`.

    The intercept is not penalised. scikit-learn's `alpha` is `1 / (2 C)`.
    """

    def __init__(
        self,
        C: float = 1.0,
        *,
        fit_intercept: bool = True,
        tol: float = 1e-6,
        max_iter: int = RIDGE_MAX_ITER,
        device: Any = None,
    ) -> None:
        self.C = C
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.device = device

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._fit_at_one_c(X, y, sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        return self._model().predict(X, device=self.device)

    def _loss_name(self) -> str:
        return "squared"
