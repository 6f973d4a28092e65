"""Penalised logistic regression, binary and multinomial: descend until the gap can be proved."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from linlens.records.progress import report_progress
from linlens.rows.arrays import Array, to_numpy
from linlens.solve.bounds import Bounds, binary_bounds, softmax_bounds
from linlens.solve.design import Design
from linlens.solve.losses import Logistic, Softmax
from linlens.solve.newton.curvature import Curvature
from linlens.solve.newton.descent import descend
from linlens.solve.newton.objective import Objective, Point
from linlens.solve.problem import Request, Task, Work

Outcome = tuple[list[Bounds], Curvature | None]

# A proof costs several steps, so it is tried only once the estimated gap has this much room.
_HEADROOM = 0.7
# The decrement is a squared error, so the step that follows this one leaves ten digits or more.
_POLISHED_DECREMENT = 1e-19
_MOST_STALLS = 3


def logistic_objective(design: Design, task: Task, C: float, work: Work) -> Objective:
    cost = design.rows.attach(C * task.weights)
    if task.n_classes == 2:
        return Objective(design, Logistic(), (design.rows.attach(2.0 * task.labels - 1), cost), work)
    return Objective(design, Softmax(), (design.rows.attach(task.labels.astype(np.int64)), cost), work)


def prior_theta(design: Design, task: Task) -> Array:
    """The optimum without features."""
    theta = np.zeros((1 if task.n_classes == 2 else task.n_classes, design.rows.n_features + 1))
    if design.fit_intercept:
        odds = np.log(np.bincount(task.labels, task.weights, task.n_classes))
        theta[:, -1] = odds[1] - odds[0] if task.n_classes == 2 else odds - odds.mean()
    return design.rows.place(theta)


def solve_logistic(design: Design, task: Task, C: float, request: Request) -> Outcome:
    theta = request.theta if request.theta is not None else prior_theta(design, task)
    theta = theta - theta.mean(0) if len(theta) > 1 else theta
    return _minimise(logistic_objective(design, task, C, request.work), theta, request)


def solve_together(design: Design, tasks: Sequence[Task], Cs: Sequence[float], request: Request) -> Outcome:
    """Two-class problems that differ only in their weights, as the columns of one matrix product."""
    rows = design.rows
    cost = np.stack([C * task.weights for task, C in zip(tasks, Cs, strict=True)]).T
    data = (rows.attach(2.0 * tasks[0].labels[:, None] - 1), rows.attach(cost))
    theta = request.theta
    if theta is None:
        theta = rows.place(np.concatenate([to_numpy(prior_theta(design, task)) for task in tasks]))
    return _minimise(Objective(design, Logistic(), data, request.work), theta, request)


def _minimise(objective: Objective, theta: Array, request: Request) -> Outcome:
    point, model, goal, stalls = objective.at(theta), request.curvature, _HEADROOM * request.tol, 0
    while True:
        reached, estimate = False, math.inf
        for iterate in descend(objective, point, goal, model):
            point, model, estimate = iterate.point, iterate.model, iterate.residual / iterate.point.value
            report_progress("Fitting", request.work.steps)
            rough = (
                request.polish
                and min(iterate.decrement, 1e4 * iterate.residual) > _POLISHED_DECREMENT * point.value
            )
            reached = estimate <= goal and not rough
            if reached or request.exhausted:
                break
        bounds = _bounds(objective, point)
        gap = max(each.gap for each in bounds)
        stalls += not reached or estimate < 1e-3 * gap
        if gap <= request.tol or request.exhausted or stalls >= _MOST_STALLS:
            return bounds, model
        # The estimate was too hopeful, or the stored scores have drifted from the weights.
        goal = min(goal, estimate) * max(_HEADROOM * request.tol / gap, 0.01)
        if stalls >= 2:
            objective = replace(objective, design=objective.design.exact())
        if stalls or gap > 4 * request.tol:
            point = objective.at(point.theta, exact=True)


def _bounds(objective: Objective, point: Point) -> list[Bounds]:
    objective.count_products(2, point.theta)
    if objective.coupled:
        return [softmax_bounds(objective.design, point.theta, point.slopes, *objective.data)]
    return binary_bounds(objective.design, "logistic", point.theta, point.slopes, *objective.data)
