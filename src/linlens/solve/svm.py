"""A binary soft-margin SVM: run the method of multipliers until the gap can be proved."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from linlens.records.progress import report_progress
from linlens.rows import Block, Keep
from linlens.rows.arrays import Array
from linlens.solve.bounds import BinaryLoss, Bounds, binary_bounds
from linlens.solve.design import Design, scores_of
from linlens.solve.lagrangian import Margins, Round, rounds, smoothed
from linlens.solve.objective import Objective, Point
from linlens.solve.problem import Request
from linlens.solve.working_set import on_working_set

_HEADROOM = 0.9
_POLISHED_GAP = 1e-15
# The first round gives a typical row this much curvature at most, so that a huge C is approached gently.
_FIRST_CURVATURE = 100.0
# Rounds without a smaller gap, after which rounding is taken to be in control.
_PATIENCE = 6
_MOST_FAILED_PROOFS = 5


def first_sigma(design: Design, cost: np.ndarray) -> float:
    return _FIRST_CURVATURE / max(float(cost[cost > 0].mean()) * design.spread, 1e-100)


def solve_svm(
    design: Design, loss: BinaryLoss, sign: np.ndarray, cost: np.ndarray, request: Request
) -> Bounds:
    rows = design.rows
    problem = Margins(design, loss, rows.attach(sign), rows.attach(cost), request.work)
    objective, point, sigma = _start(problem, sign, cost, request)
    goal = min(_HEADROOM * request.tol, _POLISHED_GAP if request.polish else 1.0)
    best: Bounds | None = None
    for failures in range(_MOST_FAILED_PROOFS):
        state = _run(problem, objective, point, sigma, goal, request)
        bounds = _prove(problem, state, request, sign, cost)
        best = bounds if best is None or bounds.gap < best.gap else best
        if best.gap <= request.tol or request.exhausted:
            break
        # The estimate was too hopeful, or the stored scores have drifted from the weights.
        goal *= 0.3
        if failures >= 1:
            problem = replace(problem, design=design.exact())
        objective, sigma = replace(state.objective, design=problem.design), state.sigma
        point = objective.at(state.point.theta, exact=True)
    assert best is not None
    return best


def _start(
    problem: Margins, sign: np.ndarray, cost: np.ndarray, request: Request
) -> tuple[Objective, Point, float]:
    design, sigma = problem.design, first_sigma(problem.design, cost)
    if problem.loss == "hinge":
        sigma = min(sigma, 0.5 if request.multipliers is None else 2.0)
    elif sigma > 0.1:
        sigma = math.inf  # the squared hinge itself
    multipliers = np.zeros(len(sign)) if request.multipliers is None else request.multipliers
    objective = smoothed(problem, design.rows.attach(multipliers), sigma)
    return objective, objective.at(design.zeros(1) if request.theta is None else request.theta), sigma


def _run(
    problem: Margins, objective: Objective, point: Point, sigma: float, goal: float, request: Request
) -> Round:
    """The first state within `goal`; failing that, the best one."""
    best, idle, model = None, 0, None
    while True:
        for state in rounds(problem, objective, point, sigma, goal, model):
            report_progress("Fitting", request.work.steps)
            if state.gap <= goal:
                return state
            if state.finished:
                rising = state.sigma < 1 and state.gap > 1e-9  # a gentle start makes no headway yet
                idle = 0 if best is None or state.gap < 0.7 * best.gap or rising else idle + 1
            if best is None or state.gap < best.gap:
                best = state
            if request.exhausted or idle >= _PATIENCE:
                return best
            narrowed = on_working_set(problem, state, goal, request) if state.finished else None
            if narrowed is not None:
                objective, point, sigma, model = (
                    narrowed.objective,
                    narrowed.point,
                    narrowed.sigma,
                    narrowed.model,
                )
                if narrowed.gap <= goal:
                    return narrowed
                break


def _prove(problem: Margins, state: Round, request: Request, sign: np.ndarray, cost: np.ndarray) -> Bounds:
    design, theta = problem.design, state.point.theta
    if request.polish and problem.loss == "hinge" and design.fit_intercept:
        theta = _with_central_intercept(design, theta, sign, cost)

    def bounds_at(stretch: float) -> Bounds:
        state.objective.count_products(2, theta)
        return binary_bounds(
            design, problem.loss, stretch * theta, state.point.slopes, problem.sign, problem.cost
        )

    bounds = bounds_at(1.0)
    shortfall = 1 - bounds.least_margin
    if bounds.gap > min(request.tol, 1e-12) and 0 < shortfall < 0.25 * bounds.gap:
        # A huge C magnifies margins that miss 1 by a rounding error. Stretching the weights is cheaper.
        return min(bounds, bounds_at(1 + 4 * shortfall + 1e-15), key=lambda candidate: candidate.gap)
    return bounds


def _with_central_intercept(design: Design, theta: Array, sign: np.ndarray, cost: np.ndarray) -> Array:
    """With no row strictly on the margin, a range of intercepts is optimal. Take its middle."""
    scores = design.rows.collect(design.rows.scan(_scores, theta)[0])
    kinks = (sign - scores)[cost > 0]
    order = np.argsort(kinks)
    slopes = np.cumsum(cost[cost > 0][order]) - cost[sign > 0].sum()
    flat = np.flatnonzero(np.abs(slopes[:-1]) <= 1e-13 * cost.sum())
    if not len(flat):
        return theta
    centred = theta * 1
    centred[0, -1] += (kinks[order[flat[0]]] + kinks[order[flat[-1] + 1]]) / 2
    return centred


def _scores(block: Block, theta: Array) -> tuple[Keep]:
    return (Keep(scores_of(block, theta)),)
