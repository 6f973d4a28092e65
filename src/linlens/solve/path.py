"""Choose C by cross-validation, for one target or for each of many."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from linlens.geometry.scores import scores_of
from linlens.records.progress import report_progress
from linlens.rows.threads import own_threads
from linlens.solve.criterion import Criterion, Fold
from linlens.solve.folds import ManyTargetsSearch, OneTargetSearch, usable_folds
from linlens.solve.grid_search import STAGE, Path, SearchSettings
from linlens.solve.grids import scaled_grid
from linlens.solve.methods.least_squares import LeastSquares, ridge_grid
from linlens.solve.problem import DEFAULT_MAX_ITER, Problem, Solution
from linlens.solve.unused_columns import UsedColumns

__all__ = ["SELECTION_TOL", "Fold", "Path", "joined_start", "select_c", "select_each"]

# Held-out accuracy candidates changing long before the objective does.
SELECTION_TOL = 1e-3
# The grid grows in steps of at most this ratio.
_WIDEST_STEP = 10.0
# Ridge's targets take turns, so that their scores at every C are at most this many values.
_MOST_SCORES = 1 << 24

Values = int | Sequence[float] | np.ndarray


def select_c(problem: Problem, folds: Sequence[Fold], Cs: Values = 10, **options: Any) -> Path:
    """`select_each` for one target."""
    (path,) = select_each(problem, folds, Cs, **options)
    return path


def select_each(
    problem: Problem,
    folds: Sequence[Fold],
    Cs: Values = 10,
    *,
    mean: bool = False,
    tol: float = SELECTION_TOL,
    max_iter: int = DEFAULT_MAX_ITER,
    keep_weights: bool = False,
    patience: int | None = None,
    least_gain: float = 0.0,
    criterion: Criterion | None = None,
) -> list[Path]:
    """A path for each target, on one grid. A count makes a grid that grows while a best C is at an edge.

    The problem's own C is ignored. With `mean`, C multiplies a mean loss. With `patience`, the search ends
    once that many values in a row are past the best and have each raised the held-out loss, or the last by a
    tenth. Given values also end once one lowers that loss by less than the share `least_gain`.
    `criterion` is for classes. With many targets, a fold that cannot serve one has NaN in its path.
    """
    given = None if isinstance(Cs, int | np.integer) else np.unique(np.asarray(Cs, dtype=np.float64))
    settings = SearchSettings(folds, criterion or Criterion(), mean, tol, max_iter, keep_weights)
    problem = used.problem if (used := UsedColumns.of(problem)) else problem
    with own_threads():
        if problem.loss.numeric:
            Cs = ridge_grid(problem.design, problem.row_weights) if given is None else given
            return [_widened(path, used) for path in _ridge_paths(problem, folds, Cs)]
        search = (ManyTargetsSearch if problem.target.many else OneTargetSearch)(problem, settings)
        if given is not None:
            search.fit_all(given, patience, least_gain)
        else:
            factor = problem.row_weights.sum() if mean else 1
            grid, beyond = (factor * part for part in scaled_grid(problem, int(np.asarray(Cs))))
            search.fit_all(grid, patience)
            if len(grid) > 1:
                search.try_larger(beyond)
                search.extend(min(grid[1] / grid[0], _WIDEST_STEP))
    report_progress(STAGE, 1, 1)
    return [_widened(path, used) for path in search.paths()]


def _widened(path: Path, used: UsedColumns | None) -> Path:
    if used is None:
        return path
    return replace(
        path,
        fold_coefs=list(map(used.spread, path.fold_coefs)),
        start=path.start and used.widened(path.start),
        weights=None if path.weights is None else used.spread(path.weights),
    )


def joined_start(paths: Sequence[Path]) -> Solution | None:
    """Where to begin the fit of many targets on all rows, each at its own C."""
    return Solution.stacked([path.start for path in paths if path.start is not None])


def _ridge_paths(problem: Problem, folds: Sequence[Fold], Cs: np.ndarray) -> list[Path]:
    """One factorisation a fold gives every C, for all targets with the same weights."""
    if not problem.target.many:
        problem = replace(problem, target=problem.target.holding(problem.target.values[:, None]))
    usable, paths = usable_folds(problem, folds), dict[int, Path]()
    together = max(_MOST_SCORES // (max(problem.design.rows.shape) * len(Cs)), 1)
    for group in problem.sharing_weights():
        own = [fold if is_usable else None for fold, is_usable in zip(folds, usable[group[0]], strict=True)]
        for turn in np.array_split(group, -(-len(group) // together)):
            found = _ridge_turn(problem.against_rest(group[0]), problem.target.values[:, turn], own, Cs)
            paths |= dict(zip(turn.tolist(), found, strict=True))
    return [paths[output] for output in range(len(paths))]


def _ridge_turn(problem: Problem, Y: np.ndarray, folds: list[Fold | None], Cs: np.ndarray) -> list[Path]:
    """For targets that have this problem's weights."""
    rows, weights, thetas, shape = problem.design.rows, problem.weights, [], (Y.shape[1], len(Cs))
    errors = np.full((len(folds), 2, *shape), np.nan)
    for number, fold in enumerate(folds):
        if fold is not None:
            theta = LeastSquares(problem.design, weights * np.bincount(fold[0], minlength=len(Y))).path(Y, Cs)
            squares = (scores_of(rows, theta[:, :-1], theta[:, -1]).reshape(-1, *shape) - Y[..., None]) ** 2
            errors[number] = [np.average(squares[side], axis=0, weights=weights[side]) for side in fold]
            thetas.append(theta.reshape(*shape, -1))
    paths = []
    for output, (trained, held_out) in enumerate(errors.transpose(2, 1, 0, 3)):
        # One variance serves all folds, since a small fold's own is too noisy to divide by.
        variance, best = Y[weights > 0, output].var() or 1.0, int(np.nanmean(held_out, axis=0).argmin())
        coefs, intercepts = ([theta[output, [best], part] for theta in thetas] for part in (slice(-1), -1))
        paths.append(
            Path(Cs, 1 - held_out / variance, held_out, 1 - trained / variance, best, coefs, intercepts)
        )
    return paths
