"""Choose C by cross-validation, walking up a grid with warm starts.

A fold is the whole matrix with zero weights on its held-out rows, so nothing is copied, and at each C
the folds share one preconditioner.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from linlens.records.progress import listening, report_progress
from linlens.rows.arrays import cast
from linlens.rows.threads import own_threads
from linlens.rows.views.affine import moments
from linlens.solve.design import Design
from linlens.solve.fit import solve, solve_folds
from linlens.solve.fold_scores import fold_scores
from linlens.solve.problem import DEFAULT_MAX_ITER, Solution, Task

Fold = tuple[np.ndarray, np.ndarray]

# Held-out accuracy stops changing long before the objective does.
SELECTION_TOL = 1e-3
# The grid spans these powers of ten of C * rows * variance of a typical feature.
_GRID_SPAN = (-1.0, 5.0)
_MOST_EXTENSIONS = 12
# Weighted accuracies this close are the same count of rows.
_TIE = 1e-12
_LOSS_TIE = 1e-3
_STILL_FALLING = 3e-4
_STAGE = "Choosing C"


@dataclass(frozen=True)
class Path:
    """Arrays are (folds, Cs). `loss` is the held-out rows' weighted mean."""

    Cs: np.ndarray
    accuracy: np.ndarray
    loss: np.ndarray
    train_accuracy: np.ndarray
    best: int
    solutions: list[Solution]  # each fold's, at the best C
    unconverged: int  # fits that missed their tolerance
    weights: np.ndarray | None  # on request: (folds, Cs, outputs, d + 1), the intercept last

    @property
    def C(self) -> float:
        return float(self.Cs[self.best])

    def start(self) -> Solution:
        """The folds' average, which is close to the fit on all rows."""
        coef = np.mean([solution.coef for solution in self.solutions], axis=0)
        intercept = np.mean([solution.intercept for solution in self.solutions], axis=0)
        return replace(self.solutions[-1], coef=coef, intercept=intercept)


@dataclass(frozen=True)
class _Stop:
    """All folds at one C. Each row of `scores` is accuracy, loss and training accuracy."""

    C: float
    scores: np.ndarray
    unconverged: int
    weights: list[np.ndarray]

    def beats(self, other: _Stop) -> bool:
        """By held-out accuracy, then by held-out loss."""
        lead = self.scores.mean(0) - other.scores.mean(0)
        return bool(lead[0] > _TIE or (lead[0] >= -_TIE and lead[1] < -_LOSS_TIE * other.scores[:, 1].mean()))


def scaled_grid(design: Design, task: Task, count: int) -> np.ndarray:
    """`count` values of C that move with the square of the features' scale, for the sum convention."""
    columns = moments(design.rows, task.weights)
    variances = columns.deviation**2 + (0 if design.fit_intercept else columns.mean**2)
    live = variances[variances > 1e-24 * columns.mean**2]
    # The median ignores rogue and dead features. In sparse data, where most are rare, it says nothing.
    typical = float(np.mean(live) if design.rows.is_sparse else np.median(live)) if len(live) else 1.0
    unit = round(-math.log10(typical * task.weights.sum()))
    powers = np.linspace(*_GRID_SPAN, count) if count > 1 else np.mean(_GRID_SPAN, keepdims=True)
    return np.array([float(f"{10 ** (unit + power):.3g}") for power in powers])


def select_c(
    design: Design,
    task: Task,
    folds: Sequence[Fold],
    Cs: int | Sequence[float] | np.ndarray = 10,
    *,
    mean: bool = False,
    tol: float = SELECTION_TOL,
    max_iter: int = DEFAULT_MAX_ITER,
    keep_weights: bool = False,
    patience: int | None = None,
) -> Path:
    """A count makes a grid that grows while its best C is at an edge.

    With `mean`, C multiplies a mean loss. With `patience`, the walk ends once that many values in a row
    are past the best and have each raised the held-out loss.
    """
    with own_threads():
        walk = _Walk(design, task, folds, mean, keep_weights, (tol, max_iter))
        if not isinstance(Cs, int | np.integer):
            walk.visit_all(np.unique(np.asarray(Cs, dtype=np.float64)), patience)
        else:
            grid = scaled_grid(design, task, int(Cs)) * (task.weights.sum() if mean else 1)
            walk.visit_all(grid, patience)
            if len(grid) > 1:
                walk.extend(min(grid[1] / grid[0], 10.0))
    report_progress(_STAGE, 1, 1)
    return walk.path()


class _Walk:
    def __init__(
        self,
        design: Design,
        task: Task,
        folds: Sequence[Fold],
        mean: bool,
        keep_weights: bool,
        limits: tuple[float, int],
    ) -> None:
        self._design, self._mean, self._keep_weights, self._limits = design, mean, keep_weights, limits
        self._labels = design.rows.attach(task.labels.astype(np.int64))
        counts = [[np.bincount(part, minlength=len(task.labels)) for part in fold] for fold in folds]
        self._tasks = [replace(task, weights=task.weights * train) for train, _ in counts]
        sides = (np.stack([task.weights * fold[side] for fold in counts]).T for side in (1, 0))
        self._shares = [design.rows.attach(weights / weights.sum(0)) for weights in sides]
        self._stops: list[_Stop] = []
        self._best: tuple[_Stop, list[Solution]] | None = None
        self._planned = 0

    def visit_all(self, Cs: np.ndarray, patience: int | None) -> None:
        self._planned = len(Cs)
        solutions: list[Solution] = []
        before = solutions
        for C in Cs.tolist():
            solutions, before = self._visit(C, _extrapolated(solutions, before)), solutions
            if patience and self._is_past_the_best(patience):
                return

    def _is_past_the_best(self, patience: int) -> bool:
        assert self._best is not None
        recent = self._stops[-patience - 1 :]
        losses = [stop.scores[:, 1].mean() for stop in recent]
        return len(recent) > patience and recent[1].C > self._best[0].C and bool(np.all(np.diff(losses) > 0))

    def extend(self, ratio: float) -> None:
        for _ in range(_MOST_EXTENSIONS):
            assert self._best is not None
            (best, solutions), stops = self._best, sorted(self._stops, key=lambda stop: stop.C)
            losses = [stop.scores[:, 1].mean() for stop in stops]
            # A feature on a tiny scale shows in the held-out loss well before it changes a prediction.
            if best is stops[-1] or losses[-1] < (1 - _STILL_FALLING) * losses[-2]:
                C = stops[-1].C * ratio
            elif best is stops[0]:
                C = best.C / ratio
            else:
                return
            self._planned += 1
            self._visit(float(f"{C:.3g}"), solutions)
            if best.scores[:, 0].mean() >= 1 - _TIE:  # nothing is left to gain but confidence
                return

    def path(self) -> Path:
        assert self._best is not None
        stops = sorted(self._stops, key=lambda stop: stop.C)
        Cs = [stop.C for stop in stops]
        accuracy, loss, train_accuracy = np.stack([stop.scores.T for stop in stops], axis=2)
        unconverged = sum(stop.unconverged for stop in stops)
        weights = np.stack([stop.weights for stop in stops], axis=1) if self._keep_weights else None
        best, solutions = self._best
        return Path(
            np.array(Cs), accuracy, loss, train_accuracy, Cs.index(best.C), solutions, unconverged, weights
        )

    def _visit(self, C: float, starts: list[Solution]) -> list[Solution]:
        report_progress(_STAGE, len(self._stops), self._planned)
        Cs = [C / task.weights.sum() if self._mean else C for task in self._tasks]
        if self._tasks[0].loss == "logistic" and self._tasks[0].n_classes == 2 and len(Cs) > 1:
            with listening(None):
                solutions = solve_folds(self._design, self._tasks, Cs, starts, *self._limits)
        else:
            solutions = self._one_by_one(Cs, starts)
        weights = [np.column_stack([each.coef, each.intercept]) for each in solutions if self._keep_weights]
        stop = _Stop(
            C, self._scores(solutions), sum(not each.certificate.converged for each in solutions), weights
        )
        self._stops.append(stop)
        if self._best is None or stop.beats(self._best[0]):
            self._best = stop, solutions
        return solutions

    def _one_by_one(self, Cs: list[float], starts: list[Solution]) -> list[Solution]:
        solutions: list[Solution] = []
        (tol, max_iter), curvature = self._limits, None
        for fold, (task, C) in enumerate(zip(self._tasks, Cs, strict=True)):
            report_progress(_STAGE, len(self._stops) + fold / len(Cs), self._planned)
            start = starts[fold] if starts else None
            if solutions and task.loss == "logistic":
                start = _following(start, starts[:fold], solutions) if start else solutions[-1]
                start = replace(start, C=C, curvature=curvature)
            with listening(None):
                solution = solve(self._design, task, C, tol=tol, max_iter=max_iter, start=start, polish=False)
            solutions.append(replace(solution, curvature=None))
            curvature = solution.curvature
        return solutions

    def _scores(self, solutions: list[Solution]) -> np.ndarray:
        design = self._design
        thetas = [cast(design.theta_of(each.coef, each.intercept), design.precision) for each in solutions]
        (scores,) = design.rows.scan(fold_scores, self._tasks[0].loss, thetas, self._labels, *self._shares)
        return scores


def _extrapolated(latest: list[Solution], before: list[Solution]) -> list[Solution]:
    """Logistic weights change smoothly with log C."""
    if not before or latest[0].multipliers is not None:
        return latest
    return [
        replace(new, coef=2 * new.coef - old.coef, intercept=2 * new.intercept - old.intercept)
        for new, old in zip(latest, before, strict=True)
    ]


def _following(start: Solution, starts: list[Solution], solutions: list[Solution]) -> Solution:
    """A fold's solution is off its start about as the other folds' were off theirs."""
    pairs = list(zip(starts, solutions, strict=True))
    coef = np.mean([after.coef - before.coef for before, after in pairs], axis=0)
    intercept = np.mean([after.intercept - before.intercept for before, after in pairs], axis=0)
    return replace(start, coef=start.coef + coef, intercept=start.intercept + intercept)
