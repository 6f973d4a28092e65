"""A guess at the gap that the verifier would find, and duals that make it smaller.

With L1 the gap of an iterate's own duals r is of the first order in the gradient's error: an objective that
is right to 1e-7 may show 1e-3. A Gram matrix is exactly `X' diag(h) X`, for the weights h of the rows that it
drew. So for its own step d, the *mended* duals `r + h * (X d)` meet the optimality conditions on its columns,
however poor a Hessian it is, and their gap is of the second order.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from linlens.rows import Block, Keep, PerRow
from linlens.rows.arrays import Array, cast, precision_of, to_numpy, true_positions
from linlens.rows.blocks import block_of
from linlens.rows.views.rescaled import in_small_blocks
from linlens.solve.design import block_scores, transpose_product
from linlens.solve.losses.loss import TwoClassLoss
from linlens.solve.sparse.point import Composite, SparsePoint

# A few mended duals leave their range and are cut. Mending again takes up what that spoilt.
_MOST_MENDINGS, _WORTHWHILE_FALL = 4, 0.2


@dataclass(frozen=True)
class GapEstimate:
    """For each problem: roughly its relative gap with these duals, times `scale`."""

    gap: np.ndarray
    scale: np.ndarray
    duals: PerRow


def estimate(objective: Composite, point: SparsePoint) -> GapEstimate:
    penalty, imbalance = objective.penalty, point.gradient[:, -1:] * objective.problem.design.fit_intercept
    W, V = point.theta[:, :-1], objective.balanced(point.gradient)[:, :-1]
    size, along = objective.by_problem(penalty.terms(W)), objective.by_problem(V * W)
    values, scale = point.losses + size, penalty.dual_scale(V)
    scale = scale.min(keepdims=True) if objective.problem.loss.coupled else scale
    gap = abs(size + scale * along) / values + (1 - scale) ** 2
    if penalty.strength:
        conjugate = objective.by_problem((abs(V) - penalty.l1_ratio).clip(0) ** 2) / (2 * penalty.strength)
        unscaled = abs(size + along + conjugate) / values
        gap, scale = np.minimum(gap, unscaled), np.where(unscaled < gap, 1.0, scale)
    return GapEstimate(gap + objective.by_problem(abs(imbalance)) / values, scale, point.duals)


def mended(
    objective: Composite,
    point: SparsePoint,
    step_from: Callable[[SparsePoint], np.ndarray],
    weights: PerRow,
    goals: np.ndarray,
) -> GapEstimate:
    """For two-class losses, in a pass or a few. `step_from` gives d, and `weights` are h."""
    problem, rows = objective.problem, in_small_blocks(objective.problem.design.rows)
    ahead, last = point, np.full(len(goals), np.inf)
    for _ in range(_MOST_MENDINGS):
        step = step_from(ahead)
        operands = rows.place(cast(step, objective.precision)), rows.place(np.ones((2, len(step))))
        per_row = ahead.duals, weights, point.scores, problem.target, problem.cost
        gaps, change, duals = rows.scan(_mended, problem.loss, *operands, *per_row)
        gradient = ahead.gradient + to_numpy(change)
        ahead = replace(ahead, theta=ahead.theta + step, duals=duals, gradient=gradient)
        found = estimate(objective, replace(ahead, theta=point.theta))
        of_rows = to_numpy(gaps) / objective.values(point)
        missed = found.gap + of_rows > goals
        if not missed.any() or (missed & ((of_rows > goals) | (found.gap > _WORTHWHILE_FALL * last))).any():
            break
        last = found.gap
    return replace(found, gap=found.gap + of_rows)


def _mended(block: Block, loss: TwoClassLoss, step: Array, ones: Array, *per_row: Array) -> tuple[Any, ...]:
    """Only rows that were drawn change. The first result is their part of the gap, by Fenchel and Young."""
    all_duals, shape = per_row[0], (len(per_row[0]), -1)
    drawn = true_positions(per_row[1].any(1))
    if 2 * len(drawn) > len(all_duals):  # copying so many costs more than reading the rest
        drawn = slice(None)
    before, weights, scores, sign, cost = (values.reshape(shape)[drawn] for values in per_row)
    part = block_of(block.matrix()[drawn])
    duals = before + weights * block_scores(part, step).reshape(before.shape)
    duals = loss.feasible((sign * duals).clip(None, 0), ones, sign, cost)
    gaps = loss.value(scores, sign, cost) + loss.conjugate(duals, sign, cost) - duals * scores
    result = all_duals + 0
    result[drawn] = duals if result.ndim == 2 else duals[:, 0]
    return gaps.sum(0), transpose_product(part, duals - before, precision_of(step)), Keep(result)
