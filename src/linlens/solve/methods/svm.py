"""A two-class soft-margin SVM: run the method of multipliers until the gap can be proved."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from linlens.solve.design import Design
from linlens.solve.losses import Hinge, MarginLoss
from linlens.solve.methods.interior_point import interior_start
from linlens.solve.methods.lagrangian import State, SvmProblem, assess, first_round, smoothed
from linlens.solve.methods.ties import basic_multipliers, central_intercept
from linlens.solve.methods.working_set import all_rounds
from linlens.solve.newton import costs
from linlens.solve.problem import Attached, Problem, Request, Solution
from linlens.solve.proof import accurate_products, prove, rescaled
from linlens.solve.verifier import Bounds

# The rounds aim at this share of `tol`, and after a failed proof at that share of their last aim.
_HEADROOM, _TIGHTENING = 0.9, 0.3
_POLISHED_GAP = 1e-15
# The first round gives a typical row this much curvature at most, so that a huge C is approached gently.
# Without a factor, that curvature is also the condition number.
_FIRST_CURVATURE = {True: 100.0, False: 10.0}
_SIGMAS = {"cold": 1.0, "warm": 2.0, "nearly solved": 30.0}
_INTERIOR_BOOST = 1e4  # of the first sigma, after an interior-point start
_DIRECT_SIGMA = 0.1  # if the first sigma may be this large, the squared hinge is minimised as it is
# After this many rounds that fail to shrink the slack by that factor, only rounding noise is left.
_PATIENCE, _PROGRESS = 6, 0.7
# The gradient's part of the gap is noisy, so it counts as progress only at this weight, and up to that size.
_RESIDUAL_WEIGHT, _RESIDUAL_CAP = 1e-3, 1e-7
_LARGE_SLACK = 0.1
_MOST_FAILED_PROOFS = 5
_USEFUL_GAP = 0.01
# Weights are scaled up by this many times the worst violation, where that is a smaller price than the gap.
_STRETCH, _EXACT_GAP = 4, 1e-12
_AT_BOUND = 0.999


def first_sigma(design: Design, cost: np.ndarray) -> float:
    factored = costs.sample_size(design.rows, int(np.count_nonzero(cost)), 1, 0.0) is not None
    return _FIRST_CURVATURE[factored] / max(float(cost[cost > 0].mean()) * design.spread, 1e-100)


def solve_svm(stated: Problem, request: Request) -> Bounds:
    attached, sign = stated.attached(), stated.loss.row_target(stated.target)
    problem = SvmProblem.of(attached, request)
    goal = min(_HEADROOM * request.tol, _POLISHED_GAP if request.polish else 1.0)
    states, attempts = _start(problem, stated, sign, goal, request), []
    while True:
        state = _run(all_rounds(problem, states, goal), goal, request)
        attempts.append(_prove(attached, state, request, sign, stated.cost))
        if attempts[-1].gap <= request.tol:
            return attempts[-1]
        if request.exhausted or len(attempts) >= _MOST_FAILED_PROOFS:
            return rescaled(attached, min(attempts, key=_merit))
        # The estimate was too hopeful, or the stored scores have drifted from the weights.
        goal *= _TIGHTENING
        if len(attempts) >= 2:
            problem = replace(problem, design=problem.design.exact())
        objective = smoothed(problem, state.point.duals, state.sigma)
        point = objective.refreshed(state.point)
        if attempts[-1].accurate:
            weights = attempts[-1].coef, attempts[-1].intercept
            point = objective.with_gradient(point, accurate_products(attached, *weights, point.duals)[1])
        states = iter([replace(assess(problem, point, state.model, state.sigma), finished=True)])


def _start(
    problem: SvmProblem, stated: Problem, sign: np.ndarray, goal: float, request: Request
) -> Iterator[State]:
    design, cost, theta = problem.design, stated.cost, request.theta
    warm = warm_multipliers(stated, request.start)
    multipliers = None if warm is None else warm[0]
    sigma = starting_sigma(design, problem.loss, cost, warm is not None)
    if not problem.loss.softness and (found := interior_start(design, sign, cost, request)) is not None:
        theta, multipliers = found
        sigma = min(_INTERIOR_BOOST * first_sigma(design, cost), _SIGMAS["nearly solved"])
    attached = design.rows.attach(np.zeros(len(cost)) if multipliers is None else multipliers)
    return first_round(problem, design.zeros(1) if theta is None else theta, attached, sigma, goal)


def starting_sigma(design: Design, loss: MarginLoss, cost: np.ndarray, warm: bool) -> float:
    gentle = first_sigma(design, cost)
    if loss.softness:
        return math.inf if gentle > _DIRECT_SIGMA else gentle
    return min(gentle, _SIGMAS["warm" if warm else "cold"])


def warm_multipliers(problem: Problem, start: Solution | None) -> np.ndarray | None:
    """A row an output. Those at their bound follow it with C. Where none is, they hardly depend on C."""
    loss, cost = cast(MarginLoss, problem.loss), problem.cost.T
    if start is None or start.multipliers is None or not start.C:
        return None
    if start.multipliers.shape != (problem.target.outputs, len(problem.target)):
        return None
    bounded = np.any(start.multipliers >= _AT_BOUND * start.C * problem.weights.max(), axis=1, keepdims=True)
    follows = (bounded | bool(loss.softness)) & math.isfinite(start.C)
    scaled = start.multipliers * np.where(follows, problem.C / start.C, 1)
    return np.minimum(scaled, cost) if loss.cap else scaled * (cost > 0)


def _run(states: Iterator[State], goal: float, request: Request) -> State:
    """The first state within `goal`; failing that, the best one."""
    best, idle, record, last_sigma = next(states), 0, math.inf, 0.0
    while not (best.gap <= goal or request.exhausted or idle >= _PATIENCE):
        state = next(states)
        best = state if state.gap <= goal else min(best, state, key=_merit)
        if state.finished:
            slack = state.slack / state.primal
            # At a huge C the slack stays near 1 for as long as sigma is still climbing towards 1.
            climbing = slack > _LARGE_SLACK and last_sigma <= state.sigma < 1
            distance, last_sigma = slack + min(_RESIDUAL_WEIGHT * state.gap, _RESIDUAL_CAP), state.sigma
            idle, record = (0, distance) if distance < _PROGRESS * record or climbing else (idle + 1, record)
    return best


def _merit(result: State | Bounds) -> tuple[float, float]:
    """The smaller gap; but among gaps that prove little, the better objective."""
    return min(result.gap, _USEFUL_GAP), result.primal


def _prove(problem: Attached, state: State, request: Request, sign: np.ndarray, cost: np.ndarray) -> Bounds:
    design, theta, duals = problem.design, state.point.theta, state.point.duals
    if request.polish and isinstance(problem.loss, Hinge) and not request.exhausted:
        duals = basic_multipliers(design, duals, sign, cost)
        if design.fit_intercept:
            theta = central_intercept(theta, design.rows.collect(state.point.scores), sign, cost)

    def bounds_at(stretch: float) -> Bounds:
        request.work.product_flops += 2 * design.rows.product_flops
        return prove(problem, *design.weights_of(stretch * theta), duals, request.tol)[0]

    bounds = bounds_at(1.0)
    stretch = _STRETCH * (1 - bounds.least_margin)
    if bounds.gap > min(request.tol, _EXACT_GAP) and 0 < stretch < bounds.gap:
        # A huge C magnifies margins that miss 1 by a rounding error. Scaling the weights up is cheaper.
        return min(bounds, bounds_at(1 + stretch + _POLISHED_GAP), key=lambda candidate: candidate.gap)
    return bounds
