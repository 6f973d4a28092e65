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
from linlens.records.certificate import Certificate, Status
from linlens.records.progress import report_progress
from linlens.rows import Block, Gather, PerRow
from linlens.rows.arrays import Array, namespace, to_numpy
from linlens.rows.storage.local import matrix_of
from linlens.solve.design import Design, pull_of, scores_of
from linlens.solve.losses import Logistic, own_class, probabilities
from linlens.solve.methods.logistic import logistic_objective, prior_theta
from linlens.solve.newton.descent import model_at
from linlens.solve.newton.line_search import search_line
from linlens.solve.newton.objective import Objective, Point, dot
from linlens.solve.problem import Request, Solution, Task

# A step that moves no margin by more than this is the last: the next would be at rounding level.
_LAST_STEP = 1e-5
# A direction lowers no margin if the most it lowers one is this share of the most it raises one.
_LEVEL = 1e-10
# By now a diverging row's curvature is lost in the rounding of the others'.
_MOST_STEPS = 60
_MOST_CONJUGATE_STEPS = 500
_MOST_PROGRAMME_VALUES = 2e7


def solve_unpenalised(design: Design, task: Task, request: Request) -> Solution:
    objective = replace(logistic_objective(design.exact(), task, 1.0, request.work), penalty=0.0)
    point = objective.at(prior_theta(design, task))
    status: Status = "stalled"
    for _ in range(_MOST_STEPS):
        direction, solved = _newton_step(objective, point)
        change = objective.score_change(direction)
        lowest, highest = _margin_range(objective, change)
        if highest > 0.5 and lowest >= -_LEVEL * highest:
            _refuse(everywhere=lowest > _LEVEL * highest)
        request.work.steps += 1
        report_progress("Fitting", request.work.steps)
        if solved and max(-lowest, highest) <= _LAST_STEP:
            point, status = objective.step(point, direction), "stationary"
            break
        point, _ = search_line(objective, point, direction, accuracy=0.5)
        point = objective.at(point.theta)
        if _margin_range(objective, point.scores)[0] > 0:
            _refuse(everywhere=True)
        if request.exhausted:
            status = "max_iter"
            break
    # Rows whose probability has rounded to 0 or 1 no longer show in Newton's step.
    doubtful = status == "stalled" or (
        status == "stationary" and _margin_range(objective, point.scores)[1] > 25
    )
    if doubtful and _has_rising_direction(design, task):
        _refuse(everywhere=False)
    coef, intercept = design.weights_of(point.theta)
    primal = objective.at(design.theta_of(coef, intercept)).value
    return Solution(coef, intercept, Certificate(status, primal, None, None), request.work, C=math.inf)


def _refuse(everywhere: bool) -> NoReturn:
    how = "separates the classes" if everywhere else "separates some rows perfectly and misplaces no others"
    raise NoFiniteOptimumError(
        f"C=inf asks for logistic regression with no penalty, but a linear rule {how}, so the loss keeps "
        "falling as the weights grow and has no minimum. Use a finite C, or LinearSVM(C=inf) for the "
        "widest margin."
    )


def _newton_step(objective: Objective, point: Point) -> tuple[Array, bool]:
    """By preconditioned conjugate gradients; and whether they converged."""
    model = model_at(objective, point, spent=1.0)
    step, remainder = namespace(point.theta).zeros_like(point.theta), -point.gradient
    search = model.solve(remainder)
    size = first = float(dot(remainder, search))
    for _ in range(_MOST_CONJUGATE_STEPS):
        if size <= max(1e-16 * first, 1e-19 * point.value):
            return step, True
        (bent,) = objective.rows.scan(_hessian_times, search, point.scores, *objective.data)
        if not objective.design.fit_intercept:
            bent[:, -1] = 0
        curvature = float(dot(search, bent))
        if not curvature > 0:
            break
        step, remainder = step + size / curvature * search, remainder - size / curvature * bent
        solved = model.solve(remainder)
        size, before = float(dot(remainder, solved)), size
        search = solved + size / before * search
    return step, False


def _hessian_times(block: Block, vector: Array, scores: Array, target: Array, cost: Array) -> tuple[Array]:
    change = scores_of(block, vector)
    if scores.ndim == 1:
        return (pull_of(block, Logistic().curvature(scores, target, cost) * change, "float64"),)
    p, change = probabilities(scores), change - change[own_class(target)][:, None]
    return (pull_of(block, cost[:, None] * p * (change - (p * change).sum(1)[:, None]), "float64"),)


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


def _has_rising_direction(design: Design, task: Task) -> bool:
    """Settle it by a linear programme, where that fits: maximise the margins' sum, each in [0, 1]."""
    from scipy.optimize import LinearConstraint, milp

    kept = np.flatnonzero(task.weights > 0)
    if 2 * len(kept) * (design.rows.values_per_row + 1) * (task.n_classes - 1) > _MOST_PROGRAMME_VALUES:
        return False
    matrix = matrix_of(design.rows.select(kept))
    X = sparse.csr_array(matrix if sparse.issparse(matrix) else to_numpy(matrix).astype(np.float64))
    X = X @ sparse.diags_array(1 / np.maximum(abs(X).max(axis=0).toarray().ravel(), 1e-300))
    X = sparse.hstack([X, np.full((len(kept), 1), float(design.fit_intercept))], format="csr")
    row, other = np.nonzero(task.labels[kept, None] != np.arange(task.n_classes))
    own = task.labels[kept][row]
    signs = [(own == k) * 1.0 - (other == k) for k in range(1, task.n_classes)]
    margins = sparse.hstack([sparse.diags_array(sign) @ X[row] for sign in signs], format="csr")
    result = milp(-margins.sum(axis=0), constraints=LinearConstraint(margins, 0, 1), bounds=(-np.inf, np.inf))
    return bool(result.success and -result.fun > 0.5)
