"""Each row's scores from a model that never saw its block: its group, and every copy of it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from linlens.data.row_weights import weighted_classes
from linlens.evaluation.splits import make_folds
from linlens.experiments.review.newton_step import CentredRows, coupled_moves, per_class_moves
from linlens.geometry.scores import log_probabilities, scores_of
from linlens.records.progress import listening, report_progress
from linlens.records.review import LeftOutMethod
from linlens.solve import Problem, Solution, solve, state_problem

# The side of the largest Hessian that is factored, which then takes 134 MB.
LARGEST_SIDE = 4096
# Rows times the side squared, up to which the classes share one Hessian: some seconds on one core.
_COUPLED_WORK = 5e10
# Each row's curvature then has a value for each pair of classes.
_MOST_CURVATURE_VALUES = 1 << 24
# Without a block of more than this share of the rows, the model is more than one Newton step away.
_REFITTED_SHARE = 0.05
_FOLDS = 5
# A class that a refit never saw scores this far below the others.
_UNSEEN_CLASS = 50.0
_STAGE = "Leaving rows out"


@dataclass(frozen=True, eq=False)
class LeftOut:
    """`scores` have the shape of the `fitted` ones: a column for each class, or one for two classes."""

    fitted: np.ndarray
    scores: np.ndarray
    method: LeftOutMethod
    refits: int


def left_out(problem: Problem, solution: Solution, blocks: np.ndarray, rng: np.random.Generator) -> LeftOut:
    rows, sizes = problem.design.source, np.bincount(blocks)
    fitted = scores_of(rows, solution.coef, solution.intercept)
    is_large = sizes > _REFITTED_SHARE * len(blocks)
    parts = [np.flatnonzero(blocks == block) for block in np.flatnonzero(is_large)]
    method: LeftOutMethod
    report_progress(_STAGE, 0)
    if is_large.all():
        scores, method = fitted.copy(), "refits"
    elif min(rows.shape) > LARGEST_SIDE:
        parts = [held for _, held in make_folds(problem.target.values, blocks, _FOLDS, rng)]
        # The folds keep back a block of each class that they would otherwise take whole.
        kept_back = np.setdiff1d(np.arange(len(blocks)), np.concatenate([[], *parts]))
        parts += [kept_back] if len(kept_back) else []
        scores, method = fitted.copy(), "folds"
    else:
        # The rows of a large block are stepped one by one, which is cheap, and then replaced.
        small = np.where(is_large[blocks], len(sizes) + np.arange(len(blocks)), blocks)
        scores, method = stepped(CentredRows(rows), fitted, problem, small)
    for done, held in enumerate(parts):
        report_progress(_STAGE, done, len(parts))
        scores[held] = _refitted(problem, solution, held)
    report_progress(_STAGE, 1, 1)
    return LeftOut(fitted, scores, method, len(parts))


def can_couple(A: CentredRows, n_classes: int, work: float = _COUPLED_WORK) -> bool:
    """Whether the classes can share one Hessian, for at most that `work`."""
    contrasts = n_classes - 1
    side = contrasts * A.width
    return contrasts == 1 or (
        side <= LARGEST_SIDE
        and max(A.n_rows, side) * side**2 <= work
        and A.n_rows * contrasts**2 <= _MOST_CURVATURE_VALUES
    )


def stepped(
    A: CentredRows, fitted: np.ndarray, problem: Problem, blocks: np.ndarray
) -> tuple[np.ndarray, LeftOutMethod]:
    """The scores after one Newton step."""
    is_coupled = can_couple(A, problem.target.n_classes)
    moves = (coupled_moves if is_coupled else per_class_moves)(
        A, np.exp(log_probabilities(fitted)), problem.target.values, problem.C, blocks
    )
    moves += fitted
    return moves, "step" if is_coupled else "step_per_class"


def _refitted(problem: Problem, solution: Solution, held: np.ndarray) -> np.ndarray:
    """The scores of the rows `held`, from a fit on the others."""
    target, weights = problem.target, np.ones(len(problem.target))
    weights[held] = 0
    seen, rows = np.unique(target.values[weights > 0]), problem.design.source.select(held)
    with listening(None):
        if len(seen) == target.n_classes:
            refit = solve(replace(problem, weights=weights), start=solution)
            return scores_of(rows, refit.coef, refit.intercept)
        found = np.zeros((len(held), 1))
        if len(seen) > 1:
            fewer = weighted_classes(target, weights, None)[0]
            refit = solve(state_problem(problem.design, fewer, "logistic", problem.C, weights))
            found = log_probabilities(scores_of(rows, refit.coef, refit.intercept))
    scores = np.repeat(found.min(axis=1, keepdims=True) - _UNSEEN_CLASS, target.n_classes, axis=1)
    scores[:, seen] = found
    return np.diff(scores) if target.n_classes == 2 else scores
