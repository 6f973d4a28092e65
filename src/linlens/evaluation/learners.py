"""A matrix made ready once, and then fitted to any labels: the real ones, halves of them, shuffled ones."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from linlens.data.row_weights import weighted_classes
from linlens.data.target import Target, class_target
from linlens.errors import InputError
from linlens.evaluation.scorer import Scorer
from linlens.evaluation.settings import Settings
from linlens.evaluation.splits import Split
from linlens.fitting.fitted_model import FittedModel
from linlens.fitting.options import RIDGE_MAX_ITER, FitOptions
from linlens.fitting.training import model_of
from linlens.records.probe import Curve
from linlens.rows import Rows
from linlens.solve import Criterion, Problem, Solution, prepare, select_c, solve, state_problem
from linlens.solve.losses import LOSSES
from linlens.solve.verifier import certificate_of

# A control's score moves by far less than its interval once the objective is this near its optimum.
CONTROL_TOL = 1e-3
_GRID_SIZE = 10
# The largest values of C cost the most, so the path ends once this many in a row have only got worse.
_PATIENCE = 2


@dataclass(frozen=True, eq=False)
class Choice:
    """The path over C, each fold's weights at the best C, and a solution to start the refit from.

    `merit` is the validation score there, with the sign that makes higher better; `loss` is the fit's own.
    """

    curve: Curve
    fold_coefs: list[np.ndarray]
    start: Solution | None
    merit: float
    loss: float

    @property
    def C(self) -> float:
        return float(self.curve.Cs[self.curve.best])

    @property
    def train(self) -> float:
        return float(self.curve.train[self.curve.best])

    @property
    def validation(self) -> float:
        return float(self.curve.validation[self.curve.best])


class Learner:
    """Its models act on these rows as they are, and their classes are the codes that occur."""

    def __init__(self, rows: Rows, loss: str, class_weight: Any = None, l1_ratio: float = 0.0) -> None:
        """`class_weight` is "balanced", or a weight for every code."""
        self.rows, self._design, self._numeric = rows, prepare(rows), LOSSES[loss].numeric
        self._options = FitOptions(loss, max_iter=RIDGE_MAX_ITER) if self._numeric else FitOptions(loss)
        self._options = replace(self._options, class_weight=class_weight, l1_ratio=l1_ratio)
        self.latest: Solution | None = None

    @classmethod
    def of(cls, rows: Rows, target: Target, settings: Settings) -> Learner:
        """With the settings' loss, penalty and class weights, which name the labels of `target`."""
        return cls(rows, settings.loss, _by_code(settings.class_weight, target), settings.l1_ratio)

    def fit(
        self,
        values: np.ndarray,
        C: float,
        tol: float,
        *,
        among: np.ndarray | None = None,
        start: Solution | None = None,
        rough: bool = False,
    ) -> FittedModel:
        """`among` selects rows. A `rough` model is for one figure, and need not be proved."""
        problem, options = self.problem(values, C, among), replace(self._options, C=C, tol=tol)
        if problem.target.n_classes == 1:  # no finite intercept is optimal, and any model answers rightly
            unproved = certificate_of(math.inf, 0, tol, False)
            solution = Solution(np.zeros((1, self.rows.n_features)), np.zeros(1), unproved)
            return model_of(solution, problem.target, options)
        # Ridge takes only the Gram matrix from its start, which serves any target.
        start = self.latest if self._numeric else start
        self.latest = solve(
            problem, tol=tol, max_iter=options.max_iter, start=start, polish=tol < CONTROL_TOL, rough=rough
        )
        return model_of(self.latest, problem.target, options, None if rough else self.rows)

    def on_rows(self, kept: np.ndarray) -> Learner:
        options = self._options
        return Learner(self.rows.select(np.sort(kept)), options.loss, options.class_weight, options.l1_ratio)

    def choose(
        self, values: np.ndarray, folds: list[Split], settings: Settings, criterion: Criterion | None = None
    ) -> Choice:
        """`criterion` is from `criterion_of`, and accuracy by default."""
        Cs, patience = (settings.Cs, None) if settings.Cs else (_GRID_SIZE, _PATIENCE)
        path = select_c(self.problem(values), folds, Cs, patience=patience, criterion=criterion)
        metric = "r2" if self._numeric else "accuracy" if criterion is None else criterion.scoring
        # A fold that holds out one class has no area under a curve.
        scored = path.score[np.isfinite(path.score).all(axis=1)]
        merit, sign = scored.mean(axis=0), Scorer(metric).sign
        spread = scored.std(axis=0, ddof=1) if len(scored) > 1 else None
        curve = Curve(path.Cs, sign * path.train_score.mean(axis=0), sign * merit, spread, path.best, metric)
        loss = float(path.loss[:, path.best].mean())
        return Choice(curve, path.fold_coefs, path.start, float(merit[path.best]), loss)

    def problem(self, values: np.ndarray, C: float = 1.0, among: np.ndarray | None = None) -> Problem:
        target = Target("numeric", values) if self._numeric else class_target(values, len(values))
        weights = np.ones(len(values)) if among is None else np.bincount(among, minlength=len(values)) * 1.0
        if self._options.class_weight is not None and target.n_classes > 1:
            target, weights = weighted_classes(target, weights, self._options.class_weight)
        return state_problem(self._design, target, self._options.loss, C, weights, self._options.l1_ratio)


def _by_code(class_weight: Any, target: Target) -> Any:
    if not isinstance(class_weight, Mapping):
        return class_weight
    factors = weighted_classes(target.holding(np.arange(target.n_classes)), None, class_weight)[1]
    if not factors.all():
        raise InputError(
            f"class_weight gives {target.names[factors.argmin()]!r} no weight; expected weights above 0. To "
            "leave a class out of a probe, drop its rows."
        )
    return dict(enumerate(factors.tolist()))


def criterion_of(target: Target, settings: Settings) -> Criterion:
    """Class weights act on the fit, and never on the score. A preset takes its best score, however close."""
    scorer = Scorer.of(target, settings)
    return Criterion(
        scorer.metric,
        scorer.positive,
        None if settings.class_weight is None else np.ones(len(target)),
        near_ties=settings.preset is None,
    )
