"""Penalised logistic regression, binary and multinomial: descend until the gap can be proved."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from linlens.records.progress import report_progress
from linlens.solve.bounds import Bounds, binary_bounds, softmax_bounds
from linlens.solve.curvature import Curvature
from linlens.solve.descent import descend
from linlens.solve.design import Design
from linlens.solve.losses import Logistic, Softmax
from linlens.solve.objective import Objective, Point
from linlens.solve.problem import Request, Task, Work

# A proof costs several steps, so it is tried only once the estimated gap has this much room.
_HEADROOM = 0.7
# Newton's method squares its error, so the step after a decrement this small ends at rounding level.
_POLISHED_DECREMENT = 1e-14
_MOST_STALLS = 3


def logistic_objective(design: Design, task: Task, C: float, work: Work) -> Objective:
    cost = design.rows.attach(C * task.weights)
    if task.n_classes == 2:
        return Objective(design, Logistic(), (design.rows.attach(2.0 * task.labels - 1), cost), work)
    return Objective(design, Softmax(), (design.rows.attach(task.labels.astype(np.int64)), cost), work)


def prior_theta(design: Design, task: Task) -> np.ndarray:
    """The optimum without features."""
    theta = np.zeros((1 if task.n_classes == 2 else task.n_classes, design.rows.n_features + 1))
    if design.fit_intercept:
        odds = np.log(np.bincount(task.labels, task.weights, task.n_classes))
        theta[:, -1] = odds[1] - odds[0] if task.n_classes == 2 else odds - odds.mean()
    return design.rows.place(theta)


def solve_logistic(design: Design, task: Task, C: float, request: Request) -> tuple[Bounds, Curvature | None]:
    objective = logistic_objective(design, task, C, request.work)
    theta = request.theta if request.theta is not None else prior_theta(design, task)
    point = objective.at(theta - theta.mean(0) if len(theta) > 1 else theta)
    model, goal, stalls = request.curvature, _HEADROOM * request.tol, 0
    while True:
        reached, estimate = False, math.inf
        for iterate in descend(objective, point, goal, model):
            point, model, estimate = iterate.point, iterate.model, iterate.residual / iterate.point.value
            report_progress("Fitting", request.work.steps)
            rough = request.polish and iterate.decrement > _POLISHED_DECREMENT * point.value
            reached = estimate <= goal and not rough
            if reached or request.exhausted:
                break
        bounds = _bounds(objective, point)
        stalls += not reached or estimate < 1e-3 * bounds.gap
        if bounds.gap <= request.tol or request.exhausted or stalls >= _MOST_STALLS:
            return bounds, model
        # The estimate was too hopeful, or the stored scores have drifted from the weights.
        goal = min(goal, estimate) * max(_HEADROOM * request.tol / bounds.gap, 0.01)
        if stalls >= 2:
            objective = replace(objective, design=design.exact())
        if stalls or bounds.gap > 4 * request.tol:
            point = objective.at(point.theta, exact=True)


def _bounds(objective: Objective, point: Point) -> Bounds:
    objective.count_products(2, point.theta)
    if len(point.theta) == 1:
        return binary_bounds(objective.design, "logistic", point.theta, point.slopes, *objective.data)
    return softmax_bounds(objective.design, point.theta, point.slopes, *objective.data)
