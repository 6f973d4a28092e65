"""Ridge regression under scikit-learn's contract: the model of a probe for a numeric target."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from linlens.data.columns import require_same_index
from linlens.estimators.frames import as_trained
from linlens.estimators.linear import LinearEstimator
from linlens.fitting.options import RIDGE_MAX_ITER


@dataclass(eq=False, repr=False)
class Ridge(RegressorMixin, LinearEstimator):
    """Minimise `0.5 ||w||^2 + C * sum(weight * (y - w . x - b)^2)`, and prove it in `certificate_`.

    The intercept is not penalised. scikit-learn's `alpha` is `1 / (2 C)`. A y of two or more columns is one
    problem a column, each with a row of `coef_` and an entry in `certificates_`. NaN leaves a row out for
    that column alone.
    """

    C: float = 1.0
    _: KW_ONLY
    fit_intercept: bool = True
    tol: float = 1e-6
    max_iter: int = RIDGE_MAX_ITER
    device: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._fit_at_one_c(X, y, sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        return self._head().predict(as_trained(self, X), device=self.device)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R^2. With many targets, the mean of theirs, each over the rows that have it."""
        require_same_index(X, y=y, sample_weight=sample_weight)
        if not (model := self._head()).many_targets:
            return super().score(X, y, sample_weight)
        return float(np.nanmean(model.target_scores(self.predict(X), y, sample_weight)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _loss_name(self) -> str:
        return "squared"
