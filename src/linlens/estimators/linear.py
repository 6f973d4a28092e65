"""What the estimators share. Each fits a `FittedModel`, and shows it as scikit-learn's attributes.

Their parameters are dataclass fields. So a pickle of an earlier release, which lacks the later ones, finds
their defaults on the class, and those must do what that release did.
"""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning, DataConversionWarning
from sklearn.utils.validation import check_is_fitted

from linlens.data.columns import require_same_index
from linlens.data.many_targets import label_matrix, likely_outputs, one_hot_note
from linlens.estimators.frames import as_trained
from linlens.estimators.hyperplane import Hyperplane
from linlens.fitting.fitted_model import DETAILS, OPTIONAL_ATTRIBUTES, FittedModel
from linlens.fitting.options import FitOptions
from linlens.fitting.training import checked_problem, model_of, shortfall_of
from linlens.records.margins import Margins
from linlens.rows import as_rows, column_names
from linlens.solve import Problem, Solution, solve
from linlens.solve.losses import LOSSES

_PREDICTING = ("coef_", "intercept_", "classes_", "certificate_", *OPTIONAL_ATTRIBUTES)


class LinearEstimator(BaseEstimator):
    device: Any
    coef_: np.ndarray
    intercept_: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _loss_name(self) -> str:
        raise NotImplementedError

    def _fit_at_one_c(self, X: Any, y: Any, sample_weight: Any) -> Self:
        options = FitOptions.of(self._loss_name(), self)
        problem = self._problem(X, y, sample_weight, options)
        solution = solve(problem, tol=options.tol, max_iter=options.max_iter, start=self._warm_start(problem))
        return self._keep(X, problem, solution, options)

    def _problem(self, X: Any, y: Any, sample_weight: Any, options: FitOptions) -> Problem:
        planned = 1 if self.device is None else likely_outputs(y, numeric=LOSSES[options.loss].numeric)
        rows = as_rows(X, device=self.device, outputs=planned)
        require_same_index(X, y=y, sample_weight=sample_weight)
        if y is not None and label_matrix(y).shape[1:] == (1,):
            message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel()."
            warnings.warn(message, DataConversionWarning, stacklevel=4)
        problem = checked_problem(rows, y, sample_weight, options, column_names(X), constants=True)
        if note := one_hot_note(problem.target):
            warnings.warn(note, stacklevel=4)
        return problem

    def _warm_start(self, problem: Problem) -> Solution | None:
        """The last fit, if that was asked for and it had the same features and classes."""
        if not (getattr(self, "warm_start", False) and hasattr(self, "coef_")):
            return None
        last, (multipliers, C) = self._head(), getattr(self, "_warm", (None, None))
        same_classes = tuple(np.asarray(last.classes).tolist()) == problem.target.names
        if last.n_features != problem.design.rows.n_features or not same_classes:
            return None
        return Solution(last.coef, last.intercept, last.certificate, multipliers=multipliers, C=C)

    def _keep(self, X: Any, problem: Problem, solution: Solution, options: FitOptions, **choice: Any) -> Self:
        model = model_of(solution, problem.target, options, problem.design.source)
        self._set_fitted(replace(model, details={**model.details, **choice}, feature_names=column_names(X)))
        self._warm = (solution.multipliers if options.warm_start else None, solution.C)
        if not model.certificate.converged:
            from_fit = 3 if choice else 4  # `_fit_at_one_c` is one call deeper
            warnings.warn(
                shortfall_of(model, problem.target, options), ConvergenceWarning, stacklevel=from_fit
            )
        return self

    def _set_fitted(self, model: FittedModel) -> Self:
        for stale in (*DETAILS, *OPTIONAL_ATTRIBUTES):
            self.__dict__.pop(stale, None)
        self.__dict__.update(model.attributes())
        return self

    def _head(self) -> FittedModel:
        """From the attributes, which users may set and which pickles hold."""
        check_is_fitted(self, "coef_")
        found = {name: getattr(self, name, None) for name in _PREDICTING}
        return FittedModel.from_attributes(type(self).__name__, {}, found | {"n_iter_": 0})


class LinearClassifier(ClassifierMixin, LinearEstimator):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def decision_function(self, X: Any) -> np.ndarray:
        """The scores `w . x + b`: shape (n,) for two classes, else (n, classes) or (n, targets)."""
        scores = self._head().scores(as_trained(self, X), device=self.device)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> np.ndarray:
        """None for a row that the model refuses, if a probe gave it an abstention."""
        head, X = self._head(), as_trained(self, X)
        return head.predict(X, device=self.device) if head.scope else head.decide(self.decision_function(X))

    def abstains(self, X: Any) -> np.ndarray:
        """True for each row that `predict` refuses."""
        return self._head().abstains(as_trained(self, X), device=self.device)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that are predicted rightly: with many targets, in every label that they have."""
        require_same_index(X, y=y, sample_weight=sample_weight)
        return self._head().accuracy(self.decision_function(X), y, sample_weight, ~self.abstains(X))

    def signed_distance(self, X: Any) -> np.ndarray:
        """Distances from the boundary, in the units of X: the scores, less any threshold, over `||w||`."""
        # Unlike a hyperplane, an estimator refuses tokens that were not pooled.
        rows = self._head().view(as_trained(self, X))
        return self._hyperplane().signed_distance(rows)

    def margins(self, X: Any, y: Any) -> Margins:
        """How the rows lie: on the wrong side, inside the margin or beyond it."""
        require_same_index(X, y=y)
        return self._hyperplane().margins(as_trained(self, X), y)

    def _hyperplane(self) -> Hyperplane:
        check_is_fitted(self, "coef_")
        return Hyperplane.from_model(self)
