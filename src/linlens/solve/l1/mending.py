"""Duals that prove a two-class L1 fit a step or two sooner than its own would.

The gap of an iterate's own duals r is of the first order in the gradient's error: an objective that is right
to 1e-7 may show 1e-3. A Gram matrix is exactly `X' diag(h) X`, for the weights h of the rows that it drew. So
for its own step d, the duals `r + h * (X d)` meet the optimality conditions on its columns, however poor a
Hessian it is, and their gap is of the second order.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from linlens.rows import Block, Keep
from linlens.rows.arrays import Array, cast, precision_of
from linlens.solve.design import block_scores, transpose_product
from linlens.solve.l1.objective import L1Objective, L1Point
from linlens.solve.l1.quasi_newton import QuasiNewton
from linlens.solve.losses import Loss

# A few duals leave their range and are cut. Mending again takes up what that spoilt, while the gap falls so.
_MOST_MENDINGS, _WORTHWHILE_FALL = 3, 0.2
# A fit with a goal below this goes on while another step would change which weights are zero.
_TIGHT_GOAL = 1e-6
_FORCING = 1e-4  # the step must be all but exact


def forecast(before: L1Point, point: L1Point, model: QuasiNewton, n_rows: int) -> float:
    """Of the mended gap after a whole step: the objective's excess, magnified by the sampling."""
    violation, gram = point.violation[0, :-1], model.grams[0]
    if np.count_nonzero(violation) > np.count_nonzero(violation[model.patches[0].columns]):
        return np.inf
    gain = np.vdot(point.theta - before.theta, point.gradient - before.gradient) / 2
    excess = gain * (violation @ violation) / np.sum(before.violation[0, :-1] ** 2)
    return float(n_rows / len(gram.picks) * excess / point.values[0])


def mended(objective: L1Objective, point: L1Point, model: QuasiNewton, goal: float) -> L1Point | None:
    """The same weights with duals whose estimated gap is within `goal`, or None. For rows in memory."""
    problem, rows, picks = objective.problem, objective.problem.design.rows, model.grams[0].picks
    part = rows if len(picks) == rows.n_rows else rows.select(picks).load().for_vectors()
    per_row = (point.duals, point.scores, problem.target, problem.cost)
    duals, *fixed = (part.attach(rows.collect(each)[picks]) for each in per_row)
    weights, ahead, last = part.attach(model.grams[0].weights), point, np.inf
    for _ in range(_MOST_MENDINGS):
        step = model.step(ahead.theta, ahead.gradient, objective.thresholds, _FORCING)
        if goal < _TIGHT_GOAL and ((ahead.theta + step == 0) != (point.theta == 0)).any():
            break
        of_rows, change, duals = part.scan(
            _mended, problem.loss, cast(step, objective.precision), duals, weights, *fixed
        )
        rest = (point.losses, ahead.loss_gradient + change, point.scores, point.duals)
        ahead, found = objective.point(ahead.theta + step, *rest), objective.point(point.theta, *rest)
        gap, room = objective.estimate(found)[0][0], goal - of_rows / point.values[0]
        if gap <= room:
            whole = rows.collect(point.duals).copy()
            whole[picks] = part.collect(duals)
            return replace(found, duals=rows.attach(whole))
        if not (room > 0 and gap <= _WORTHWHILE_FALL * last):
            break
        last = gap
    return None


def _mended(block: Block, loss: Loss, step: Array, before: Array, *per_row: Array) -> tuple[Any, ...]:
    """The first result is these rows' part of the gap, by Fenchel and Young."""
    weights, scores, sign, cost = per_row
    duals = before + weights * block_scores(block, step)
    duals = loss.feasible((sign * duals).clip(None, 0), np.ones(2), sign, cost)
    gaps = loss.value(scores, sign, cost) + loss.conjugate(duals, sign, cost) - duals * scores
    return gaps.sum(), transpose_product(block, duals - before, precision_of(step)), Keep(duals)
