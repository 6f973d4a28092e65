"""Choose C by cross-validation, walking up a grid with warm starts.

A fold is the whole matrix with zero weights on its held-out rows, so nothing is copied, and at each C
the folds share one preconditioner.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from linlens.geometry.scores import scores_of
from linlens.records.progress import listening, report_progress
from linlens.rows import Block
from linlens.rows.arrays import Array, cast, like, namespace, to_numpy
from linlens.rows.threads import own_threads
from linlens.rows.views.affine import moments
from linlens.solve.design import block_scores
from linlens.solve.losses import Logistic, Loss
from linlens.solve.methods.least_squares import LeastSquares, ridge_grid
from linlens.solve.problem import DEFAULT_MAX_ITER, Problem, Solution
from linlens.solve.solver import solve

Fold = tuple[np.ndarray, np.ndarray]

# Held-out accuracy stops changing long before the objective does.
SELECTION_TOL = 1e-3
# The grid spans these powers of ten of C * rows * variance of a typical feature.
_GRID_SPAN = (-1.0, 5.0)
_MOST_EXTENSIONS = 12
# Weighted accuracies this close are the same count of rows.
_TIE = 1e-12
_LOSS_TIE = 1e-3
# The grid grows while its last step lowered the held-out loss by this share, in steps of at most that ratio.
_STILL_FALLING, _WIDEST_STEP = 3e-4, 10.0
# A variance below this share of the squared mean is rounding.
_CONSTANT_FEATURE = 1e-24
_STAGE = "Choosing C"


@dataclass(frozen=True)
class Path:
    """Arrays are (folds, Cs). A score is accuracy or R^2, and `loss` is the held-out rows' weighted mean."""

    Cs: np.ndarray
    score: np.ndarray
    loss: np.ndarray
    train_score: np.ndarray
    best: int
    fold_coefs: list[np.ndarray]  # at the best C
    start: Solution | None = None  # the folds' average there, which is close to the fit on all rows
    unconverged: int = 0  # fits that missed their tolerance
    weights: np.ndarray | None = None  # on request: (folds, Cs, outputs, d + 1), the intercept last

    @property
    def C(self) -> float:
        return float(self.Cs[self.best])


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


def select_c(
    problem: Problem,
    folds: Sequence[Fold],
    Cs: int | Sequence[float] | np.ndarray = 10,
    *,
    mean: bool = False,
    tol: float = SELECTION_TOL,
    max_iter: int = DEFAULT_MAX_ITER,
    keep_weights: bool = False,
    patience: int | None = None,
) -> Path:
    """The problem's own C is ignored. A count makes a grid that grows while its best C is at an edge.

    With `mean`, C multiplies a mean loss. With `patience`, the walk ends once that many values in a row
    are past the best and have each raised the held-out loss.
    """
    given = None if isinstance(Cs, int | np.integer) else np.unique(np.asarray(Cs, dtype=np.float64))
    with own_threads():
        if problem.loss.numeric:
            return _ridge_path(
                problem, folds, ridge_grid(problem.design, problem.weights) if given is None else given
            )
        walk = _Walk(problem, folds, mean, keep_weights, (tol, max_iter))
        if given is not None:
            walk.visit_all(given, patience)
        else:
            grid = _scaled_grid(problem, int(np.asarray(Cs))) * (problem.weights.sum() if mean else 1)
            walk.visit_all(grid, patience)
            if len(grid) > 1:
                walk.extend(min(grid[1] / grid[0], _WIDEST_STEP))
    report_progress(_STAGE, 1, 1)
    return walk.path()


def _scaled_grid(problem: Problem, count: int) -> np.ndarray:
    """`count` values of C that move with the square of the features' scale, for the sum convention."""
    design, columns = problem.design, moments(problem.design.rows, problem.weights)
    variances = columns.deviation**2 + (0 if design.fit_intercept else columns.mean**2)
    live = variances[variances > _CONSTANT_FEATURE * columns.mean**2]
    # The median ignores rogue and dead features. In sparse data, where most are rare, it says nothing.
    typical = float(np.mean(live) if design.rows.is_sparse else np.median(live)) if len(live) else 1.0
    unit = round(-math.log10(typical * problem.weights.sum()))
    powers = np.linspace(*_GRID_SPAN, count) if count > 1 else np.mean(_GRID_SPAN, keepdims=True)
    return np.array([float(f"{10 ** (unit + power):.3g}") for power in powers])


def _ridge_path(problem: Problem, folds: Sequence[Fold], Cs: np.ndarray) -> Path:
    """One factorisation a fold gives every C."""
    rows, y, thetas, errors = problem.design.rows, problem.target.values, [], []
    for fold in folds:
        train = problem.weights * np.bincount(fold[0], minlength=len(y))
        thetas.append(LeastSquares(problem.design, train).path(y, Cs))
        squares = (scores_of(rows, thetas[-1][:, :-1], thetas[-1][:, -1]) - y[:, None]) ** 2
        errors.append([np.average(squares[side], axis=0, weights=problem.weights[side]) for side in fold])
    trained, held_out = np.swapaxes(errors, 0, 1)
    # One variance serves all folds, since a small fold's own is too noisy to divide by.
    variance, best = y.var() or 1.0, int(held_out.mean(0).argmin())
    coefs = [theta[[best], :-1] for theta in thetas]
    return Path(Cs, 1 - held_out / variance, held_out, 1 - trained / variance, best, coefs)


class _Walk:
    def __init__(
        self,
        problem: Problem,
        folds: Sequence[Fold],
        mean: bool,
        keep_weights: bool,
        limits: tuple[float, int],
    ) -> None:
        self._problem, self._keep_weights, self._limits = problem, keep_weights, limits
        rows, target = problem.design.rows, problem.target
        trained, held_out = (
            np.stack([problem.weights * np.bincount(part, minlength=len(target)) for part in side]).T
            for side in zip(*folds, strict=True)
        )
        self._fold_weights = trained / trained.sum(0) if mean else trained
        shares = (weights / weights.sum(0) for weights in (held_out, trained))
        per_row = (target.values.astype(np.int64), problem.loss.row_target(target), *shares)
        self._per_row = [rows.attach(values) for values in per_row]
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
        coefs, intercepts = [each.coef for each in solutions], [each.intercept for each in solutions]
        start = replace(solutions[-1], coef=np.mean(coefs, axis=0), intercept=np.mean(intercepts, axis=0))
        return Path(
            np.array(Cs), accuracy, loss, train_accuracy, Cs.index(best.C), coefs, start, unconverged, weights
        )

    def _visit(self, C: float, starts: list[Solution]) -> list[Solution]:
        report_progress(_STAGE, len(self._stops), self._planned)
        problem = replace(self._problem, C=C, weights=self._fold_weights)
        shares_passes = isinstance(problem.loss, Logistic) and problem.weights.shape[1] > 1
        solutions = (self._together if shares_passes else self._one_by_one)(problem, starts)
        weights = [np.column_stack([each.coef, each.intercept]) for each in solutions if self._keep_weights]
        unconverged = sum(not each.certificate.converged for each in solutions)
        stop = _Stop(C, self._scores(solutions), unconverged, weights)
        self._stops.append(stop)
        if self._best is None or stop.beats(self._best[0]):
            self._best = stop, solutions
        return solutions

    def _together(self, problem: Problem, starts: list[Solution]) -> list[Solution]:
        start = None
        if starts:
            coef, intercept = zip(*((each.coef, each.intercept) for each in starts), strict=True)
            start = replace(starts[0], coef=np.concatenate(coef), intercept=np.concatenate(intercept))
        solution = self._solve(problem, start)
        return [solution.part(fold) for fold in range(len(solution.coef))]

    def _one_by_one(self, problem: Problem, starts: list[Solution]) -> list[Solution]:
        solutions: list[Solution] = []
        curvature, count = None, problem.weights.shape[1]
        for fold, weights in enumerate(problem.weights.T):
            report_progress(_STAGE, len(self._stops) + fold / count, self._planned)
            start = starts[fold] if starts else None
            if solutions and solutions[-1].multipliers is None:
                start = _following(start, starts[:fold], solutions) if start else solutions[-1]
                start = replace(start, C=problem.C, curvature=curvature)
            solution = self._solve(replace(problem, weights=weights), start)
            solutions.append(replace(solution, curvature=None))
            curvature = solution.curvature
        return solutions

    def _solve(self, problem: Problem, start: Solution | None) -> Solution:
        with listening(None):
            return solve(problem, tol=self._limits[0], max_iter=self._limits[1], start=start, polish=False)

    def _scores(self, solutions: list[Solution]) -> np.ndarray:
        design = self._problem.design
        thetas = [cast(design.theta_of(each.coef, each.intercept), design.precision) for each in solutions]
        return to_numpy(design.rows.scan(_fold_scores, self._problem.loss, thetas, *self._per_row)[0])


def _fold_scores(
    block: Block, loss: Loss, thetas: list[Array], labels: Array, target: Array, held_out: Array, train: Array
) -> tuple[Array]:
    """For each fold, from one product: held-out accuracy, held-out loss and training accuracy."""
    xp, outputs, figures = namespace(labels), len(thetas[0]), []
    all_scores = block_scores(block, xp.concatenate(thetas)).reshape(len(labels), -1)
    for fold in range(len(thetas)):
        scores, shares = all_scores[:, fold * outputs : (fold + 1) * outputs], held_out[:, fold]
        right = like(
            scores.argmax(1) == labels if outputs > 1 else (scores[:, 0] > 0) == (labels > 0), shares
        )
        if loss.coupled:
            losses = loss.value(scores, target, shares)
        else:
            losses = loss.value(like(scores, shares), target.reshape(len(labels), -1), shares[:, None])
        figures.append(xp.stack([shares @ right, losses.sum(), train[:, fold] @ right]))
    return (xp.stack(figures),)


def _extrapolated(latest: list[Solution], before: list[Solution]) -> list[Solution]:
    """Logistic weights change smoothly with log C."""
    if not before or latest[0].multipliers is not None:
        return latest
    return [
        replace(new, coef=2 * new.coef - old.coef, intercept=2 * new.intercept - old.intercept)
        for new, old in zip(latest, before, strict=True)
    ]


def _following(start: Solution, starts: list[Solution], solutions: list[Solution]) -> Solution:
    """Correct a fold's start by the mean error of the earlier folds' starts."""
    pairs = list(zip(starts, solutions, strict=True))
    coef = np.mean([after.coef - before.coef for before, after in pairs], axis=0)
    intercept = np.mean([after.intercept - before.intercept for before, after in pairs], axis=0)
    return replace(start, coef=start.coef + coef, intercept=start.intercept + intercept)
