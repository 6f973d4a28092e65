"""Logistic regression with no penalty: find the finite optimum, or show that there is none.

There is none exactly when some direction raises a margin and lowers none. Along it Newton's step never
shrinks below one unit of margin, so a shorter step shows that a finite optimum exists.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
from scipy import sparse

from linlens.errors import NoFiniteOptimumError
from linlens.records.certificate import Status
from linlens.records.progress import report_progress
from linlens.rows import Gather, PerRow
from linlens.rows.arrays import Array, namespace, to_numpy
from linlens.rows.storage.local import matrix_of
from linlens.solve.losses.log_loss import own_class
from linlens.solve.methods.logistic import POLISHED_DECREMENT, smooth_objective
from linlens.solve.newton.descent import newton_step
from linlens.solve.newton.line_search import search_line
from linlens.solve.newton.objective import Objective
from linlens.solve.null_model import null_theta
from linlens.solve.problem import Problem, Request
from linlens.solve.proof import prove
from linlens.solve.verifier import Bounds

# A step that moves no margin by more than this is the last: the next would be at rounding level.
_LAST_STEP = 1e-5
# A direction lowers no margin if the most it lowers one is this share of the most it raises one.
_LEVEL = 1e-10
# By now a diverging row's curvature is lost in the rounding of the others'.
_MOST_STEPS = 60
_DIVERGING_STEP = 0.5  # half the least that such a step raises a margin by
# Beyond this margin a probability has all but rounded to 1, and its row no longer shows in Newton's step.
_SATURATED_MARGIN = 25
_SEARCH_ACCURACY = 0.5
_MOST_PROGRAMME_VALUES = 2e7


def solve_unpenalised(problem: Problem, request: Request) -> tuple[Bounds, Status]:
    design, attached = problem.design, problem.attached()
    objective = replace(smooth_objective(attached, request.work), design=design.exact())
    point = objective.at(design.rows.place(null_theta(attached)))
    status: Status = "stalled"
    for _ in range(_MOST_STEPS):
        direction, solved = newton_step(objective, point, POLISHED_DECREMENT * point.value)
        change = objective.score_change(direction)
        lowest, highest = _margin_range(objective, change)
        if highest > _DIVERGING_STEP and lowest >= -_LEVEL * highest:
            _refuse(everywhere=lowest > _LEVEL * highest)
        request.work.steps += 1
        report_progress("Fitting", request.work.steps)
        if solved and max(-lowest, highest) <= _LAST_STEP:
            point, status = objective.step(point, direction), "stationary"
            break
        point, _ = search_line(objective, point, direction, accuracy=_SEARCH_ACCURACY)
        point = objective.at(point.theta)
        if _margin_range(objective, point.scores)[0] > 0:
            _refuse(everywhere=True)
        if request.exhausted:
            status = "max_iter"
            break
    saturated = status == "stationary" and _margin_range(objective, point.scores)[1] > _SATURATED_MARGIN
    if (status == "stalled" or saturated) and _has_rising_direction(problem):
        _refuse(everywhere=False)
    coef, intercept = design.weights_of(point.theta)
    return prove(attached, coef, intercept, point.duals, request.tol)[0], status


def _refuse(everywhere: bool) -> NoReturn:
    how = "separates the classes" if everywhere else "separates some rows perfectly and misplaces no others"
    raise NoFiniteOptimumError(
        f"C=inf asks for logistic regression with no penalty, but a linear rule {how}, so the loss keeps "
        "falling as the weights grow and has no minimum. Use a finite C, or LinearSVM(C=inf) for the "
        "widest margin."
    )


def _margin_range(objective: Objective, scores: PerRow) -> tuple[float, float]:
    (ranges,) = objective.rows.each(_margin_extremes, scores, *objective.data)
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _margin_extremes(scores: Array, target: Array, cost: Array) -> tuple[Any, ...]:
    """A margin is the lead of a row's own class over one other."""
    xp = namespace(scores)
    if scores.ndim == 1:
        margins, counted = target * scores, cost > 0
    else:
        margins = scores[own_class(target)][:, None] - scores
        counted = (cost > 0)[:, None] & (xp.arange(scores.shape[1], device=target.device) != target[:, None])
    lowest, highest = xp.where(counted, margins, math.inf).min(), xp.where(counted, margins, -math.inf).max()
    return (Gather((float(lowest), float(highest))),)


def _has_rising_direction(problem: Problem) -> bool:
    """Settle it by a linear programme, where that fits: maximise the margins' sum, each in [0, 1]."""
    from scipy.optimize import LinearConstraint, milp

    design, target, kept = problem.design, problem.target, np.flatnonzero(problem.weights > 0)
    if 2 * len(kept) * (design.rows.values_per_row + 1) * (target.n_classes - 1) > _MOST_PROGRAMME_VALUES:
        return False
    matrix = matrix_of(design.rows.select(kept))
    X = sparse.csr_array(matrix if sparse.issparse(matrix) else to_numpy(matrix).astype(np.float64))
    X = X @ sparse.diags_array(1 / np.maximum(abs(X).max(axis=0).toarray().ravel(), 1e-300))
    X = sparse.hstack([X, np.full((len(kept), 1), float(design.fit_intercept))], format="csr")
    row, other = np.nonzero(target.values[kept, None] != np.arange(target.n_classes))
    own = target.values[kept][row]
    signs = [(own == k) * 1.0 - (other == k) for k in range(1, target.n_classes)]
    margins = sparse.hstack([sparse.diags_array(sign) @ X[row] for sign in signs], format="csr")
    result = milp(-margins.sum(axis=0), constraints=LinearConstraint(margins, 0, 1), bounds=(-np.inf, np.inf))
    return bool(result.success and -result.fun > 0.5)
