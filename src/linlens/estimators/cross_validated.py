"""The classifiers with C chosen by cross-validation, then refitted on all rows."""

from __future__ import annotations

import warnings
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from linlens.data.columns import require_same_index
from linlens.data.row_weights import row_weights
from linlens.errors import InputError
from linlens.estimators.classifiers import LogisticClassifier, SvmClassifier
from linlens.estimators.folds import checked_folds
from linlens.estimators.linear import LinearClassifier
from linlens.fitting.options import FitOptions, require_choice
from linlens.geometry.point_metrics import DECISION_SCORINGS, SCORINGS
from linlens.records.text import first_few
from linlens.solve import Criterion, Problem, select_each, solve
from linlens.solve.path import joined_start
from linlens.solve.problem import DEFAULT_MAX_ITER, DEFAULT_TOL

# The folds only rank the values of C, which a tighter gap than this does not change.
_FOLD_TOL = 1e-4


@dataclass(eq=False, repr=False)
class _CrossValidated(LinearClassifier):
    Cs: Any = 10
    _: KW_ONLY
    cv: Any = 5
    reduction: str = "sum"
    fit_intercept: bool = True
    class_weight: Any = None
    tol: float = DEFAULT_TOL
    max_iter: int = DEFAULT_MAX_ITER
    warm_start: bool = False
    device: Any = None
    l1_ratio: float = 0.0
    scoring: str | None = None
    positive: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Rows of one group stay on one side of every fold."""
        Cs = _checked_grid(self.Cs)
        options = FitOptions.of(self._loss_name(), self)
        problem = self._problem(X, y, sample_weight, replace(options, reduction="sum"))
        require_same_index(X, groups=groups)
        folds = checked_folds(self.cv, problem.target, problem.weights, groups)
        mean, criterion = self.reduction == "mean", self._criterion(problem, sample_weight)
        limits: dict[str, Any] = {"tol": max(self.tol, _FOLD_TOL), "max_iter": self.max_iter}
        paths = select_each(problem, folds, Cs, mean=mean, keep_weights=True, criterion=criterion, **limits)
        if unconverged := sum(path.unconverged for path in paths):
            message = (
                f"{unconverged} of the folds' {len(paths) * paths[0].score.size} fits were not certified, so "
                "the choice of C may be off. Raise max_iter."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        chosen: dict[str, list[Any]] = {
            "C_": [path.C for path in paths],
            "scores_": [path.score for path in paths],
            "coefs_paths_": [path.weights for path in paths],
        }
        choice = {name: np.array(each) if problem.target.many else each[0] for name, each in chosen.items()}
        start = self._warm_start(problem) if np.array_equal(getattr(self, "C_", 0), choice["C_"]) else None
        problem = (problem.averaged() if mean else problem).with_each_c([path.C for path in paths])
        solution = solve(problem, tol=self.tol, max_iter=self.max_iter, start=start or joined_start(paths))
        for column, _ in problem.target.constants:  # these figures were its stand-in's
            choice["scores_"][column] = choice["coefs_paths_"][column] = np.nan
        return self._keep(X, problem, solution, options, Cs_=paths[0].Cs, **choice)

    def _criterion(self, problem: Problem, sample_weight: Any) -> Criterion:
        target, positive = problem.target, None
        if self.positive is not None:
            pairs = set(map(tuple, target.names)) if target.many else {target.names}
            if len(pairs) > 1 or self.positive not in (classes := pairs.pop()):
                raise InputError(
                    f"positive is {self.positive!r}; expected one of the classes, "
                    f"{first_few(target.names, 8, repr)}. Check its type and spelling."
                )
            positive = classes.index(self.positive)
        if self.scoring is None:
            return Criterion()
        require_choice("scoring", self.scoring, SCORINGS)
        if self.scoring == "log_loss" and not problem.loss.probabilistic:
            raise InputError(
                "scoring is 'log_loss', but an SVM gives no probabilities. Use 'auroc' in its place."
            )
        weights = None if self.class_weight is None else row_weights(sample_weight, len(target))
        return Criterion(self.scoring, positive, weights, near_ties=self.scoring in DECISION_SCORINGS)


class LogisticRegressionCV(LogisticClassifier, _CrossValidated):
    """`LogisticRegression` at the C with the best held-out score.

    `Cs` is a list of values, or the size of a grid that follows the data's scale and grows while the best
    value is at its edge. `cv` is a number of stratified folds, a scikit-learn splitter, or a list of
    (train, validation) indices. After `fit`, `C_` is the choice and `Cs_` the grid. `scores_` holds the
    scores as (folds, Cs), and `coefs_paths_` the weights as (folds, Cs, outputs, features + 1). With
    `l1_ratio`, the grid starts at the smallest C that gives any weight. Many targets share the folds and the
    grid, and each chooses its own C: `C_`, `scores_` and `coefs_paths_` then have a first axis for them.

    `scoring` is "accuracy", "balanced_accuracy", "macro_f1", "auroc", "average_precision" or "log_loss",
    negated in `scores_`. Rows count by `sample_weight`; the default is accuracy with `class_weight` too.
    The two areas are those of the class `positive`: by default the second of two, or the mean over more. The
    first three cannot see a signal that changes no prediction, so within one standard error of their best
    value, a clearly lower held-out loss wins.
    """


@dataclass(eq=False, repr=False)
class LinearSVMCV(SvmClassifier, _CrossValidated):
    """`LinearSVM` with C chosen as `LogisticRegressionCV` chooses it."""

    _: KW_ONLY
    loss: str = "hinge"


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
