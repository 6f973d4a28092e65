"""What all four classifiers share: checking their input, keeping a solution, and predicting from it."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from linlens.data.columns import remember_columns, rows_like_training
from linlens.data.target import label_array, row_weights, weighted_classes
from linlens.errors import InputError
from linlens.estimators.hyperplane import Hyperplane
from linlens.estimators.options import require_choice, require_limits
from linlens.geometry.scores import predicted_codes, scores_of
from linlens.records.certificate import Certificate
from linlens.records.margins import Margins
from linlens.rows import as_rows, column_names
from linlens.solve import Design, Solution, Task, prepare
from linlens.solve.problem import LossName


@dataclass(frozen=True)
class Training:
    """A call of `fit`, checked."""

    design: Design
    task: Task
    classes: np.ndarray
    columns: list[str] | None


class LinearClassifier(ClassifierMixin, BaseEstimator):
    reduction: str
    fit_intercept: bool
    class_weight: Any
    tol: float
    max_iter: int
    warm_start: bool
    device: Any

    def decision_function(self, X: Any) -> np.ndarray:
        """The scores `w . x + b`: shape (n,) for two classes, else (n, classes)."""
        self._require_fitted()
        scores = scores_of(rows_like_training(self, X), self.coef_, self.intercept_)
        return scores[:, 0] if len(self.coef_) == 1 else scores

    def predict(self, X: Any) -> np.ndarray:
        scores = self.decision_function(X)
        return self.classes_[predicted_codes(scores)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that are predicted rightly."""
        predicted = self.predict(X)
        labels = label_array(y, len(predicted))
        if isinstance(labels[0], str) != isinstance(predicted[0], str):
            raise InputError(
                f"y holds labels like {labels[:1].tolist()[0]!r}; expected labels like "
                f"{predicted[:1].tolist()[0]!r}, as in fit. Convert them to the same type."
            )
        return float(np.average(predicted == labels, weights=row_weights(sample_weight, len(labels))))

    def signed_distance(self, X: Any) -> np.ndarray:
        """The scores over `||w||`: distances from the boundary, in the units of X."""
        self._require_fitted()
        return Hyperplane.from_model(self).signed_distance(X)

    def margins(self, X: Any, y: Any) -> Margins:
        """How the rows lie: on the wrong side, inside the margin or beyond it."""
        self._require_fitted()
        return Hyperplane.from_model(self).margins(X, y)

    def _adopt(self, classes: np.ndarray, solution: Solution, codes: np.ndarray | None = None) -> Self:
        """Become fitted with a solution that was found elsewhere in linlens."""
        self.classes_ = classes
        self.coef_, self.intercept_ = solution.coef, solution.intercept
        self.n_features_in_ = solution.coef.shape[1]
        self.certificate_, self.work_ = solution.certificate, solution.work
        # scikit-learn gives an SVM a number, and logistic regression an array.
        self.n_iter_ = np.array([solution.steps]) if self._loss_name() == "logistic" else solution.steps
        for stale in ("support_", "dual_coef_"):
            self.__dict__.pop(stale, None)
        if codes is not None and solution.multipliers is not None and len(classes) == 2:
            self.support_ = np.flatnonzero(solution.multipliers[0] > 0)
            self.dual_coef_ = solution.multipliers[:, self.support_] * (2 * codes[self.support_] - 1)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _loss_name(self) -> LossName:
        raise NotImplementedError

    def _require_fitted(self) -> None:
        if not hasattr(self, "coef_"):
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call fit first.")

    def _training(self, X: Any, y: Any, sample_weight: Any) -> Training:
        loss = self._loss_name()
        require_choice("reduction", self.reduction, ("sum", "mean"))
        require_choice("fit_intercept", self.fit_intercept, (True, False))
        require_choice("warm_start", self.warm_start, (True, False))
        require_limits(self.tol, self.max_iter)
        rows, columns = as_rows(X, device=self.device), column_names(X)
        classes, codes, weights = weighted_classes(y, sample_weight, self.class_weight, rows.n_rows)
        design = prepare(rows, bool(self.fit_intercept), columns=columns)
        return Training(design, Task(codes, len(classes), weights, loss), classes, columns)

    def _sum_convention(self, C: float, task: Task) -> float:
        return float(C / task.weights.sum() if self.reduction == "mean" else C)

    def _earlier(self, training: Training) -> Solution | None:
        """The last fit, if a warm start was asked for and it was of the same kind of problem."""
        if not (self.warm_start and hasattr(self, "coef_")):
            return None
        if self.coef_.shape[1] != training.design.rows.n_features or list(self.classes_) != list(
            training.classes
        ):
            return None
        multipliers, C = getattr(self, "_warm", (None, None))
        return Solution(self.coef_, self.intercept_, self.certificate_, multipliers=multipliers, C=C)

    def _keep(self, training: Training, solution: Solution) -> Self:
        self._adopt(training.classes, solution, training.task.labels)
        remember_columns(self, training.columns)
        self._warm = (solution.multipliers if self.warm_start else None, solution.C)
        if not solution.certificate.converged:
            message = _shortfall(solution.certificate, self.tol, self.max_iter)
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return self


def _shortfall(certificate: Certificate, tol: float, max_iter: int) -> str:
    if certificate.gap is None:
        reached = "Newton's method had not converged"
    elif math.isinf(certificate.primal):
        reached = "no separating hyperplane had been found, nor a proof that there is none"
    else:
        reached = f"the objective is proved within {certificate.gap:.2g} of the optimum, not tol={tol:g}"
    if certificate.status == "max_iter":
        return f"The fit is not certified: after max_iter={max_iter} steps, {reached}. Raise max_iter."
    return (
        f"The fit is not certified: when rounding stopped its progress, {reached}. Raise tol, lower C, or "
        "bring the features to a common scale."
    )
