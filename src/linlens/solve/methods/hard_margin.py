"""The hard margin: `min 0.5 ||w||^2` subject to `sign * score >= 1`, or a witness that none exists.

The method of multipliers runs with no cap. On separable rows it converges. On others the multipliers
grow without bound while the weights do not, so the two classes' weighted means are driven together.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from linlens.errors import NotSeparableError
from linlens.rows import Gather, PerRow
from linlens.rows.arrays import Array, namespace, to_numpy
from linlens.rows.views.affine import moments, weighted_sum
from linlens.solve.design import Design
from linlens.solve.methods.lagrangian import State, SvmProblem, first_round
from linlens.solve.methods.svm import first_sigma
from linlens.solve.methods.ties import basic_multipliers
from linlens.solve.methods.working_set import all_rounds
from linlens.solve.problem import Attached, Problem, Request
from linlens.solve.proof import prove, rescaled
from linlens.solve.verifier import Bounds

# The class means count as one point when no feature tells them apart by this share of its deviation, or by
# that share of its mean, which is rounding.
_COINCIDENT, _MEAN_ROUNDING = 1e-11, 1e-14
# The witness is checked only once the solver's own running sum is within this factor of that.
_WORTH_CHECKING = 1e3
# "Exact" support vectors and multipliers: the gap is taken this far, whatever `tol` is.
_EXACT_GAP = 1e-12
# Once the gap is this small, so many rounds that fail to shrink it by that factor end the fit.
_NEARLY_SOLVED, _PATIENCE, _PROGRESS = 1e-3, 5, 0.7
# Sigma starts this many times lower than for a soft margin, and each round aims that much below the goal.
_CAUTION = 10
# Enough rounds for sigma to cross 60 orders of magnitude.
_MOST_ROUNDS = 200
# The nearest margin is brought this close to 1 from above, with a guard against rounding that grows each try.
_CANONICAL, _FIRST_GUARD, _GUARD_GROWTH, _MOST_SCALINGS = 1e-14, 2.0**-52, 8, 12


def solve_hard_margin(stated: Problem, request: Request) -> Bounds:
    design, cost, sign = stated.design.exact(), stated.cost, stated.loss.row_target(stated.target)
    rows, goal, attached = design.rows, min(0.5 * request.tol, _EXACT_GAP), stated.attached()
    problem = replace(SvmProblem.of(attached, request), design=design)
    columns = moments(rows, cost)
    scale = columns.deviation if design.fit_intercept else np.hypot(columns.mean, columns.deviation)
    allowed = _COINCIDENT * scale + _MEAN_ROUNDING * np.abs(columns.mean)
    sigma = first_sigma(design, cost) / _CAUTION
    first = first_round(problem, design.zeros(1), rows.attach(np.zeros(len(sign))), sigma, goal / _CAUTION)
    best, best_gap, idle, finished = None, math.inf, 0, 0
    for state in all_rounds(problem, first, goal / _CAUTION):
        least = min(rows.each(_least_margin, state.point.scores, problem.sign, problem.cost)[0])
        gap = state.gap + 2 * abs(1 - least) if least > 0 else math.inf
        if least <= 0:
            _refuse_if_witnessed(design, state, sign, allowed)
        finished += state.finished
        idle = 0 if gap < _PROGRESS * best_gap else idle + (state.finished and best_gap < _NEARLY_SOLVED)
        if gap <= best_gap:
            best, best_gap = state, gap
        if gap <= goal or request.exhausted or idle >= _PATIENCE or finished >= _MOST_ROUNDS:
            break
    assert best is not None
    duals = best.point.duals
    if request.polish:
        duals = basic_multipliers(design, duals, sign, np.where(cost > 0, np.inf, 0))
    bounds = _canonical(attached, best.point.theta, duals, request.tol)
    return bounds if bounds.gap <= request.tol else rescaled(attached, bounds)


def _canonical(problem: Attached, theta: Array, duals: PerRow, tol: float) -> Bounds:
    """Scale the weights until the nearest row has margin 1. Only feasible weights bound the optimum."""
    for attempt in range(_MOST_SCALINGS):
        (bounds,) = prove(problem, *problem.design.weights_of(theta), duals, tol)
        # A second scaling helps where the first was made without accurate products.
        least, done = bounds.least_margin, attempt > (bounds.gap > tol)
        if not least > 0 or (math.isfinite(bounds.primal) and (done or least < 1 + _CANONICAL)):
            break
        theta = theta * ((1 + _FIRST_GUARD * _GUARD_GROWTH**attempt) / least)
    return bounds


def _refuse_if_witnessed(design: Design, state: State, sign: np.ndarray, allowed: np.ndarray) -> None:
    rows = design.rows
    (mass,) = rows.each(_mass, state.point.duals)
    if not np.all(
        np.abs(to_numpy(state.point.loss_gradient)[0, :-1]) <= _WORTH_CHECKING * allowed * float(mass)
    ):
        return
    witness = np.abs(rows.collect(state.point.duals))
    for side in (sign < 0, sign > 0) if design.fit_intercept else (sign != 0,):
        if not witness[side].sum() > 0:
            return
        witness[side] /= witness[side].sum()
    (difference,) = rows.scan(weighted_sum, rows.attach(sign * witness))
    if np.all(np.abs(to_numpy(difference)) <= allowed):
        meaning = (
            "a weighted average of one class's rows equals a weighted average of the other's"
            if design.fit_intercept
            else "a weighted average of the rows, each times its class's sign, is zero"
        )
        raise NotSeparableError(
            f"C=inf asks for a hard margin, but no hyperplane separates the classes: {meaning} (the error's "
            f"`witness` has the weights, on {np.count_nonzero(witness):,} rows). Use a finite C, "
            "or add features.",
            witness,
        )


def _least_margin(scores: Array, sign: Array, cost: Array) -> tuple[Gather]:
    return (Gather(float(namespace(scores).where(cost > 0, sign * scores, math.inf).min())),)


def _mass(duals: Array) -> tuple[Array]:
    return (abs(duals).sum(),)
