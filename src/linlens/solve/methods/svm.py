"""A binary soft-margin SVM: run the method of multipliers until the gap can be proved."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from linlens.records.progress import report_progress
from linlens.solve.bounds import BinaryLoss, Bounds, binary_bounds
from linlens.solve.design import Design
from linlens.solve.methods.interior_point import interior_start
from linlens.solve.methods.lagrangian import Margins, State, assess, first_round, smoothed
from linlens.solve.methods.ties import basic_multipliers, central_intercept
from linlens.solve.methods.working_set import all_rounds
from linlens.solve.newton import costs
from linlens.solve.problem import Request

_HEADROOM = 0.9
_POLISHED_GAP = 1e-15
# The first round gives a typical row this much curvature at most, so that a huge C is approached gently.
# Without a factor, that curvature is also the condition number.
_FIRST_CURVATURE = {True: 100.0, False: 10.0}
_SIGMAS = {"cold": 1.0, "warm": 2.0, "nearly solved": 30.0}
# Rounds without a smaller gap, after which rounding is taken to be in control.
_PATIENCE = 6
_MOST_FAILED_PROOFS = 5
_USEFUL_GAP = 0.01


def first_sigma(design: Design, cost: np.ndarray) -> float:
    factored = costs.sample_size(design.rows, int(np.count_nonzero(cost)), 1, 0.0) is not None
    return _FIRST_CURVATURE[factored] / max(float(cost[cost > 0].mean()) * design.spread, 1e-100)


def solve_svm(
    design: Design, loss: BinaryLoss, sign: np.ndarray, cost: np.ndarray, request: Request
) -> Bounds:
    rows = design.rows
    problem = Margins(design, loss, rows.attach(sign), rows.attach(cost), request.work, request.max_steps)
    goal = min(_HEADROOM * request.tol, _POLISHED_GAP if request.polish else 1.0)
    states, attempts = _start(problem, sign, cost, goal, request), []
    while True:
        state = _run(all_rounds(problem, states, goal), goal, request)
        attempts.append(_prove(problem, state, request, sign, cost))
        if attempts[-1].gap <= request.tol or request.exhausted or len(attempts) >= _MOST_FAILED_PROOFS:
            return min(attempts, key=lambda bounds: (bounds.gap > request.tol, _merit(bounds)))
        # The estimate was too hopeful, or the stored scores have drifted from the weights.
        goal *= 0.3
        if len(attempts) >= 2:
            problem = replace(problem, design=design.exact())
        point = smoothed(problem, state.point.slopes, state.sigma).refreshed(state.point)
        states = iter([replace(assess(problem, point, state.model, state.sigma), finished=True)])


def _start(
    problem: Margins, sign: np.ndarray, cost: np.ndarray, goal: float, request: Request
) -> Iterator[State]:
    design, gentle = problem.design, first_sigma(problem.design, cost)
    theta, multipliers = request.theta, request.multipliers
    if problem.loss == "squared_hinge":
        sigma = math.inf if gentle > 0.1 else gentle  # infinity is the squared hinge itself
    elif (found := interior_start(design, sign, cost, request)) is not None:
        (theta, multipliers), sigma = found, min(1e4 * gentle, _SIGMAS["nearly solved"])
    else:
        sigma = min(gentle, _SIGMAS["cold" if multipliers is None else "warm"])
    attached = design.rows.attach(np.zeros(len(cost)) if multipliers is None else multipliers)
    return first_round(problem, design.zeros(1) if theta is None else theta, attached, sigma, goal)


def _run(states: Iterator[State], goal: float, request: Request) -> State:
    """The first state within `goal`; failing that, the best one."""
    best, idle, mark, last_sigma = next(states), 0, math.inf, 0.0
    while not (best.gap <= goal or request.exhausted or idle >= _PATIENCE):
        report_progress("Fitting", request.work.steps)
        state = next(states)
        best = state if state.gap <= goal else min(best, state, key=_merit)
        if state.finished:
            slack = state.slack / state.primal
            # At a huge C the slack stays near 1 for as long as sigma climbs or the moves shrink.
            rising = slack > 0.1 and last_sigma <= state.sigma < 1
            progress, last_sigma = slack + min(1e-3 * state.gap, 1e-7), state.sigma
            idle, mark = (0, progress) if progress < 0.7 * mark or rising else (idle + 1, mark)
    return best


def _merit(result: State | Bounds) -> tuple[float, float]:
    """The smaller gap; but among gaps that prove little, the better objective."""
    return min(result.gap, _USEFUL_GAP), result.primal


def _prove(problem: Margins, state: State, request: Request, sign: np.ndarray, cost: np.ndarray) -> Bounds:
    design, theta, slopes = problem.design, state.point.theta, state.point.slopes
    if request.polish and problem.loss == "hinge" and not request.exhausted:
        slopes = basic_multipliers(design, slopes, sign, cost)
        if design.fit_intercept:
            theta = central_intercept(theta, design.rows.collect(state.point.scores), sign, cost)

    def bounds_at(stretch: float) -> Bounds:
        request.work.product_flops += 4 * design.rows.n_rows * design.rows.values_per_row
        return binary_bounds(design, problem.loss, stretch * theta, slopes, problem.sign, problem.cost)[0]

    bounds = bounds_at(1.0)
    shortfall = 1 - bounds.least_margin
    if bounds.gap > min(request.tol, 1e-12) and 0 < shortfall < 0.25 * bounds.gap:
        # A huge C magnifies margins that miss 1 by a rounding error. Stretching the weights is cheaper.
        return min(bounds, bounds_at(1 + 4 * shortfall + 1e-15), key=lambda candidate: candidate.gap)
    return bounds
