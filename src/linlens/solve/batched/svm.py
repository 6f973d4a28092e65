"""The method of multipliers of `lagrangian.py`, for many SVMs at once on a device.

Every step is semismooth Newton's. Masks take the place of ifs, so a step reads back only one small table.
"""

from __future__ import annotations

import math
import operator
from dataclasses import replace
from typing import Any

from linlens.rows import Block, Keep, PerRow
from linlens.rows.arrays import Array, Precision, cast, like, namespace, stacked, to_numpy
from linlens.solve.batched.factors import batched_model, largest_sample
from linlens.solve.batched.two_class import FLOAT32_NOISE, MOST_TRIALS, joined, search_lines
from linlens.solve.design import transpose_product
from linlens.solve.losses import Loss, MarginLoss
from linlens.solve.methods import lagrangian
from linlens.solve.methods.lagrangian import Ramp, anchor_of
from linlens.solve.minimize import Batch, Iterate, minimum
from linlens.solve.newton.curvature import reduced_gradient
from linlens.solve.newton.objective import Objective, Point, row_dots
from linlens.solve.problem import Request

_PATIENCE = 40  # a gap may rest for a whole round


class Rounds:
    """Where each SVM's round stands. A fresh one has just begun, and takes the predictor step next."""

    def __init__(self, loss: MarginLoss, sigma: Array, multipliers: PerRow) -> None:
        self._loss, self._sigma, self._multipliers = loss, sigma, multipliers
        self._steps, self._fresh = 0 * sigma, sigma < 0

    def descend(
        self, objective: Objective, theta: Array, goal: float, request: Request
    ) -> tuple[Array, PerRow]:
        """Weights and duals at which each estimated gap is `goal`. A second call begins new rounds there."""
        rows, data = objective.rows, objective.rows.each(_as_columns, *objective.data)
        self._objective, self._goal, self._centers = replace(objective, data=data), goal, 0 * theta[:, :-1]
        self._anchor, self._free = rows.each(_first, self._multipliers, data[1], *self._kept_and_rate())
        start = self._evaluate(None, theta, *rows.each(_as_columns, objective.score_change(theta)))
        point = minimum(start, self, self._step, Batch(goal, _PATIENCE, FLOAT32_NOISE), request)
        self._multipliers = point.duals
        return point.theta, rows.each(joined, slice(None), point.duals)[0]

    def direction(self, iterate: Iterate[Point]) -> Array | None:
        curved, total = self._sizes
        if not math.isfinite(total):
            return None
        size = int(min(max(curved, 1), largest_sample(self._objective, len(self._sigma))))
        model = batched_model(self._objective, operator.pos, (self._curvature,), size, total)
        self._centers = model.centers
        return -model.solve(self._predicted_gradient)

    def _step(self, iterate: Iterate[Point], direction: Array) -> Iterate[Point]:
        """An SVM whose round has then settled adopts its multipliers."""
        rows, xp, data = self._objective.rows, namespace(direction), (*self._objective.data, self._anchor)
        smoothed, cap = replace(self._objective, loss=self._ramp(), data=data), self._loss.cap
        point, unfinished = iterate.point, self._running
        theta, scores, decrement = search_lines(smoothed, point, direction, unfinished, MOST_TRIALS)
        (slack, moved), duals = rows.each(_progress, self._loss, smoothed.loss, scores, *data)
        settled = decrement <= lagrangian.INNER_ACCURACY * (slack if self._loss.softness else moved)
        settled &= unfinished & ~self._fresh & (slack > lagrangian.LAST_ROUND * self._goal * point.value)
        steps, grown = self._steps + ~self._fresh, self._sigma
        for most, growth in reversed(lagrangian.GROWTH):
            grown = xp.where(steps <= most, self._sigma * growth, grown)
        grown = grown.clip(None, lagrangian.STEEPEST_HINGE if cap else math.inf)
        self._sigma = xp.where(settled, grown, self._sigma)
        self._steps, self._fresh = steps * ~settled, settled
        self._anchor, self._free = rows.each(_adopted, settled, cap, *self._kept_and_rate(), duals, *data[1:])
        return self._evaluate(point, theta, scores)

    def _evaluate(self, before: Point | None, theta: Array, scores: PerRow) -> Iterate[Point]:
        objective, count = self._objective, len(theta)
        objective.count_products(2, theta)
        operands = (self._loss, self._ramp(), self._fresh, objective.design.precision)
        per_row = (before and before.duals, scores, *objective.data, self._anchor, self._free)
        pulls, sums, duals, self._curvature = objective.rows.scan(_evaluated, *operands, *per_row)
        (losses, slack, *sizes), pull = sums, pulls[:count] + (0 if before is None else before.loss_gradient)
        gradient = objective.penalised(theta, pull)
        self._predicted_gradient = objective.penalised(theta, pull + pulls[count:])
        values = losses + objective.penalty.terms(theta[:, :-1]).sum(1)
        reduced, imbalance = reduced_gradient(gradient, self._centers), abs(gradient[:, -1])
        gaps = slack + 0.5 * row_dots(reduced, reduced) + imbalance**2 / values
        if self._loss.cap:  # balancing the classes lowers this dual in first order
            gaps = gaps + imbalance
        self._running = gaps > self._goal * values
        table = to_numpy(stacked([values, gaps / values, *(each * self._running for each in sizes)]))
        self._sizes = table[2:].max(1).tolist()
        return Iterate(Point(theta, scores, duals, pull, gradient, values), table[0], table[1])

    def _kept_and_rate(self) -> tuple[Array, Array]:
        kept = 1 / (1 + self._sigma * self._loss.softness)
        return kept, self._sigma * kept

    def _ramp(self) -> Ramp:
        return Ramp(self._kept_and_rate()[1], self._loss.cap)


def _losses_and_slack(loss: Loss, scores: Array, duals: Array, *data: Array) -> tuple[Array, Array]:
    """The slack is what Fenchel's inequality leaves of the loss: the gap less the gradient's part."""
    losses = loss.value(scores, *data)
    return losses.sum(0), (losses - duals * scores + loss.conjugate(duals, *data)).sum(0)


def _evaluated(
    block: Block, loss: Loss, ramp: Ramp, fresh: Array, precision: Precision, *per_row: Any
) -> tuple[Any, ...]:
    """The change in `[X' r, sum r]`, and below it what the predictor step adds to it."""
    before, scores, sign, cost, anchor, free = per_row
    xp, raw = namespace(scores), ramp.unclipped(scores, sign, anchor)
    duals = -sign * cost * raw.clip(0, ramp.cap)
    curvature = xp.where(fresh, ramp.rate * cost * free, ramp.curvature(scores, sign, cost, anchor))
    changes = [duals if before is None else duals - before, (-sign * cost * raw - duals) * free]
    sizes = like((curvature > 0).sum(0), scores), curvature.sum(0)
    sums = stacked([*_losses_and_slack(loss, scores, duals, sign, cost), *sizes])
    pulls = transpose_product(block, xp.concatenate(changes, axis=1), precision)
    return pulls, sums, Keep(duals), Keep(curvature)


def _progress(
    loss: Loss, ramp: Ramp, scores: Array, sign: Array, cost: Array, anchor: Array
) -> tuple[Array, Keep]:
    share = ramp.unclipped(scores, sign, anchor).clip(0, ramp.cap)
    duals, moved = -sign * cost * share, (cost * (share - anchor + ramp.rate) ** 2).sum(0) / ramp.rate
    return stacked([_losses_and_slack(loss, scores, duals, sign, cost)[1], moved]), Keep(duals)


def _first(multipliers: Array, cost: Array, kept: Array, rate: Array) -> tuple[Keep, Keep]:
    (anchor,) = anchor_of(multipliers, cost, kept, rate)
    return anchor, Keep(anchor.values < 0)


def _adopted(
    settled: Array, cap: float | None, kept: Array, rate: Array, duals: Array, cost: Array, anchor: Array
) -> tuple[Keep, Keep]:
    free = (duals != 0) if cap is None else (duals != 0) & (abs(duals) < cost)
    adopted = anchor_of(duals, cost, kept, rate)[0].values
    return Keep(namespace(anchor).where(settled, adopted, anchor)), Keep(free & settled)


def _as_columns(*per_row: Array) -> tuple[Keep, ...]:
    return tuple(Keep(cast(values, "float64").reshape(len(values), -1)) for values in per_row)
