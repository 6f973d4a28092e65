"""Penalised logistic regression, two-class and multinomial: descend until the gap can be proved."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import cast

from linlens.solve.newton.descent import SampledLbfgs, descend, newton_step
from linlens.solve.newton.objective import Objective, SmoothLoss
from linlens.solve.null_model import null_theta
from linlens.solve.problem import Attached, Problem, Request, Work
from linlens.solve.proof import accurate_products, prove, unproved
from linlens.solve.verifier import Bounds

# A proof costs several steps, so it is tried only once the estimated gap has this much room.
_HEADROOM = 0.7
# The decrement is a squared error, so the step that follows this one leaves ten digits or more.
POLISHED_DECREMENT = 1e-19
# After a step, the decrement is at most about this many times half the squared gradient.
_DECREMENT_BOUND = 1e4
# A failed proof lowers the goal by at most this factor.
_MOST_TIGHTENING = 0.01
# An estimate this far below the proved gap is limited by rounding, and so counts as a stall.
_BLIND_ESTIMATE = 1e-3
_MOST_STALLS = 3
# A proof that misses by this factor suggests that the stored scores have drifted from the weights.
_DRIFTED = 4


def smooth_objective(problem: Attached, work: Work) -> Objective:
    data = (problem.target, problem.cost)
    return Objective(problem.design, cast(SmoothLoss, problem.loss), data, problem.penalty, work)


def solve_logistic(problem: Problem, request: Request) -> list[Bounds]:
    attached = problem.attached()
    theta = problem.design.rows.place(null_theta(attached)) if request.theta is None else request.theta
    objective = smooth_objective(attached, request.work)
    point = objective.at(theta - theta.mean(0) if problem.loss.coupled else theta)
    goal, stalls = _HEADROOM * request.tol, 0
    while True:
        reached, estimate, model = False, math.inf, SampledLbfgs(objective, goal, request.curvature)
        for iterate in descend(model, point, request.max_steps):
            point, estimate, request.curvature = iterate.point, iterate.gap, model.curvature
            decrement = min(model.decrement / point.value, _DECREMENT_BOUND * estimate)
            if reached := estimate <= goal and not (request.polish and decrement > POLISHED_DECREMENT):
                break
        weights = problem.design.weights_of(point.theta)
        if request.rough and reached:
            return unproved(attached, *weights)
        objective.count_products(2, point.theta)
        bounds = prove(attached, *weights, point.duals, request.tol)
        gap = _widest(bounds)
        stalls += not reached or estimate < _BLIND_ESTIMATE * gap
        if stalls and bounds[0].accurate and gap > request.tol and not request.exhausted:
            # A column like a timestamp needs duals that are stationary to their last place.
            refined = objective.with_gradient(point, accurate_products(attached, *weights, point.duals)[1])
            duals = objective.predicted_duals(refined, newton_step(objective, refined)[0])
            bounds = min(bounds, prove(attached, *weights, duals, request.tol), key=_widest)
        if _widest(bounds) <= request.tol or request.exhausted or stalls >= _MOST_STALLS:
            return bounds
        goal = min(goal, estimate) * max(_HEADROOM * request.tol / gap, _MOST_TIGHTENING)
        if stalls >= 2:
            objective = replace(objective, design=objective.design.exact())
        if stalls or gap > _DRIFTED * request.tol:
            point = objective.at(point.theta, exact=True)


def _widest(bounds: list[Bounds]) -> float:
    return max(each.gap for each in bounds)
