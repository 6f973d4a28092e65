"""The classifiers with C chosen by cross-validation, then refitted on all rows."""

from __future__ import annotations

import warnings
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from linlens.errors import InputError
from linlens.estimators.classifiers import LogisticClassifier, SvmClassifier
from linlens.estimators.folds import checked_folds
from linlens.estimators.linear import LinearClassifier
from linlens.fitting.options import FitOptions
from linlens.solve import select_c, solve
from linlens.solve.problem import DEFAULT_MAX_ITER, DEFAULT_TOL

# The folds only rank the values of C, which a tighter gap than this does not change.
_FOLD_TOL = 1e-4


class _CrossValidated(LinearClassifier):
    def __init__(
        self,
        Cs: Any = 10,
        *,
        cv: Any = 5,
        reduction: str = "sum",
        fit_intercept: bool = True,
        class_weight: Any = None,
        tol: float = DEFAULT_TOL,
        max_iter: int = DEFAULT_MAX_ITER,
        warm_start: bool = False,
        device: Any = None,
    ) -> None:
        self.Cs = Cs
        self.cv = cv
        self.reduction = reduction
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.device = device

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Rows of one group stay on one side of every fold."""
        Cs = _checked_grid(self.Cs)
        options = FitOptions.of(self._loss_name(), self)
        problem = self._problem(X, y, sample_weight, replace(options, reduction="sum"))
        folds = checked_folds(self.cv, problem.target, problem.weights, groups)
        mean = self.reduction == "mean"
        limits: dict[str, Any] = {"tol": max(self.tol, _FOLD_TOL), "max_iter": self.max_iter}
        path = select_c(problem, folds, Cs, mean=mean, keep_weights=True, **limits)
        if path.unconverged:
            message = (
                f"{path.unconverged} of the folds' {path.score.size} fits were not certified, so the choice "
                "of C may be off. Raise max_iter."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        start = self._warm_start(problem) if getattr(self, "C_", None) == path.C else None
        problem = replace(problem.averaged() if mean else problem, C=path.C)
        solution = solve(problem, tol=self.tol, max_iter=self.max_iter, start=start or path.start)
        choice = {"C_": path.C, "Cs_": path.Cs, "scores_": path.score, "coefs_paths_": path.weights}
        return self._keep(X, problem, solution, options, **choice)


class LogisticRegressionCV(LogisticClassifier, _CrossValidated):
    """`LogisticRegression` at the C with the best held-out accuracy, with ties going to the lower loss.

    `Cs` is a list of values, or the size of a grid that follows the data's scale and grows while the best
    value is at its edge. `cv` is a number of stratified folds, a scikit-learn splitter, or a list of
    (train, validation) indices. After `fit`, `C_` is the choice and `Cs_` the grid. `scores_` holds the
    accuracies as (folds, Cs), and `coefs_paths_` the weights as (folds, Cs, outputs, features + 1).
    """


class LinearSVMCV(SvmClassifier, _CrossValidated):
    """`LinearSVM` with C chosen as `LogisticRegressionCV` chooses it."""

    def __init__(
        self,
        Cs: Any = 10,
        *,
        cv: Any = 5,
        loss: str = "hinge",
        reduction: str = "sum",
        fit_intercept: bool = True,
        class_weight: Any = None,
        tol: float = DEFAULT_TOL,
        max_iter: int = DEFAULT_MAX_ITER,
        warm_start: bool = False,
        device: Any = None,
    ) -> None:
        super().__init__(
            Cs,
            cv=cv,
            reduction=reduction,
            fit_intercept=fit_intercept,
            class_weight=class_weight,
            tol=tol,
            max_iter=max_iter,
            warm_start=warm_start,
            device=device,
        )
        self.loss = loss


def _checked_grid(Cs: Any) -> int | np.ndarray:
    if isinstance(Cs, Integral) and int(Cs) >= 1:
        return int(Cs)
    advice = f"Cs is {Cs!r}; expected how many values to try, or a list of positive, finite values."
    try:
        values = np.asarray(Cs, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(advice) from error
    if values.ndim != 1 or not len(values) or not np.all(np.isfinite(values) & (values > 0)):
        raise InputError(advice)
    return values
