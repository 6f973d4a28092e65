"""The hard margin: `min 0.5 ||w||^2` subject to `sign * score >= 1`, or a witness that none exists.

The method of multipliers runs with no cap. On separable rows it converges. On others the multipliers
grow without bound while the weights do not, so the two classes' weighted means are driven together.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from linlens.errors import NotSeparableError
from linlens.records.progress import report_progress
from linlens.rows import Gather, PerRow
from linlens.rows.arrays import Array, namespace, to_numpy
from linlens.rows.views.affine import moments, weighted_sum
from linlens.solve.bounds import Bounds, binary_bounds
from linlens.solve.design import Design
from linlens.solve.methods.lagrangian import Margins, State, first_round
from linlens.solve.methods.svm import first_sigma
from linlens.solve.methods.ties import basic_multipliers
from linlens.solve.methods.working_set import all_rounds
from linlens.solve.problem import Request

# The class means count as one point when no feature tells them apart by this share of its deviation.
_COINCIDENT = 1e-11
# "Exact" support vectors and multipliers: the gap is taken this far, whatever `tol` is.
_EXACT_GAP = 1e-12
_PATIENCE = 5
# Enough rounds for sigma to cross 60 orders of magnitude.
_MOST_ROUNDS = 200


def solve_hard_margin(design: Design, sign: np.ndarray, weights: np.ndarray, request: Request) -> Bounds:
    design, cost = design.exact(), (weights > 0).astype(np.float64)
    rows, goal = design.rows, min(0.5 * request.tol, _EXACT_GAP)
    problem = Margins(design, "hard", rows.attach(sign), rows.attach(cost), request.work, request.max_steps)
    columns = moments(rows, cost)
    scale = columns.deviation if design.fit_intercept else np.hypot(columns.mean, columns.deviation)
    allowed = _COINCIDENT * scale + 1e-14 * np.abs(columns.mean)
    sigma = first_sigma(design, cost) / 10
    first = first_round(problem, design.zeros(1), rows.attach(np.zeros(len(sign))), sigma, goal / 10)
    best, best_gap, idle, finished = None, math.inf, 0, 0
    for state in all_rounds(problem, first, goal / 10):
        report_progress("Fitting", request.work.steps)
        least = min(rows.each(_least_margin, state.point.scores, problem.sign, problem.cost)[0])
        gap = state.gap + 2 * abs(1 - least) if least > 0 else math.inf
        if least <= 0:
            _refuse_if_witnessed(design, state, sign, allowed)
        finished += state.finished
        idle = 0 if gap < 0.7 * best_gap else idle + (state.finished and best_gap < 1e-3)
        if gap <= best_gap:
            best, best_gap = state, gap
        if gap <= goal or request.exhausted or idle >= _PATIENCE or finished >= _MOST_ROUNDS:
            break
    assert best is not None
    slopes = best.point.slopes
    if request.polish:
        slopes = basic_multipliers(design, slopes, sign, np.where(cost > 0, np.inf, 0))
    return _canonical(problem, best.point.theta, slopes)


def _canonical(problem: Margins, theta: Array, slopes: PerRow) -> Bounds:
    """Scale the weights until the nearest row has margin 1. Only feasible weights bound the optimum."""
    guard = 2.0**-52
    for attempt in range(12):
        (bounds,) = binary_bounds(problem.design, "hard", theta, slopes, problem.sign, problem.cost)
        if bounds.least_margin <= 0:
            break
        if bounds.least_margin >= 1 and (attempt or bounds.least_margin < 1 + 1e-14):
            return bounds
        theta, guard = theta * ((1 + guard) / bounds.least_margin), guard * 8
    return replace(bounds, primal=math.inf)


def _refuse_if_witnessed(design: Design, state: State, sign: np.ndarray, allowed: np.ndarray) -> None:
    rows = design.rows
    (mass,) = rows.each(_mass, state.point.slopes)
    if not np.all(np.abs(to_numpy(state.point.pull)[0, :-1]) <= 1e3 * allowed * float(mass)):
        return
    witness = np.abs(rows.collect(state.point.slopes))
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


def _mass(slopes: Array) -> tuple[Array]:
    return (abs(slopes).sum(),)
