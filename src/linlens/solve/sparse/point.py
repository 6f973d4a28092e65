"""An iterate that remembers its scores, and the move from one to the next, in one pass as a rule.

Independent problems move together, each by a length of its own. As in `newton/objective.py`, scores and
gradients are updated by their changes, so that the error of a float32 product shrinks with the step.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from linlens.rows import Block, Keep, PerRow
from linlens.rows.arrays import Array, Precision, cast, like, namespace, precision_of, to_numpy
from linlens.rows.blocks import CompiledBlock, compiled_block
from linlens.rows.views.rescaled import whole_matrix
from linlens.solve.design import block_scores, transpose_product
from linlens.solve.losses import Smooth
from linlens.solve.penalties import ElasticNet
from linlens.solve.problem import Attached, Work

# Wolfe's conditions: the share of the predicted decrease that a step must gain, and of the slope that a
# shortened step may leave.
_SUFFICIENT_DECREASE, _CURVATURE = 0.01, 0.3
# A smaller relative change of the objective is read from its slopes, since the values are mostly rounding.
_MEASURABLE = {"float32": 1e-6, "float64": 1e-11}
# Float32 products leave about this share of the first gradient in all later ones.
_FLOAT32_ERROR = 4e-6
_MOST_TRIALS = 60
# A trial lies between these shares of its bracket.
_SAFEGUARDS = (0.1, 0.6)
_NARROWEST_BRACKET = 1e-6


@dataclass(frozen=True)
class SparsePoint:
    """`theta` and `gradient` are on the host, with a row for each output and the intercept last."""

    theta: np.ndarray
    scores: PerRow
    duals: PerRow
    losses: np.ndarray  # for each independent problem
    gradient: np.ndarray  # of the losses alone
    error: float = 0.0  # roughly, what float32 products have left in the gradient


@dataclass(frozen=True)
class Composite:
    """The smooth losses and the penalty of a problem."""

    problem: Attached
    penalty: ElasticNet
    thresholds: np.ndarray  # shaped like theta: what multiplies each `|weight|`
    center: np.ndarray  # the columns' means, or zero without an intercept
    precision: Precision
    work: Work

    @cached_property
    def by_columns(self) -> sparse.csc_array:
        """A copy of sparse rows, made when it is first asked for."""
        return sparse.csc_array(whole_matrix(self.problem.design.rows))

    def by_problem(self, terms: np.ndarray) -> np.ndarray:
        """The sum of terms that are shaped like theta."""
        return terms.sum(keepdims=True)[0] if self.problem.loss.coupled else terms.sum(1)

    def values(self, point: SparsePoint) -> np.ndarray:
        return point.losses + self.by_problem(self.penalty.terms(point.theta[:, :-1]))

    def smooth_gradient(self, point: SparsePoint) -> np.ndarray:
        """Of all but the L1 term."""
        gradient = point.gradient + self.penalty.gradient(point.theta)
        gradient[:, -1] = point.gradient[:, -1] * self.problem.design.fit_intercept
        return gradient

    def balanced(self, gradient: np.ndarray) -> np.ndarray:
        """About what it would be at the best intercept. A column's offset magnifies the intercept's error."""
        return gradient - np.append(self.center, 0) * gradient[:, -1:]

    def at(self, theta: np.ndarray) -> SparsePoint:
        losses, gradient, scores, duals = self._scan(_evaluated, theta)
        gradient = to_numpy(gradient)
        error = _FLOAT32_ERROR * abs(self.balanced(gradient)[:, :-1]).max() * (self.precision == "float32")
        return SparsePoint(theta, scores, duals, _vector(losses), gradient, error)

    def move(self, point: SparsePoint, step: np.ndarray) -> tuple[SparsePoint, np.ndarray]:
        """Along `step`, and how far for each problem: 1 unless that gains too little."""
        losses, change, scores, duals = self._scan(_stepped, step, point.scores, point.duals)
        line, whole = _Line(self, point, step), np.ones(len(point.losses))
        losses, change = _vector(losses), to_numpy(change)
        rise = self.by_problem(change * step)
        good = line.gains(whole, losses, rise)
        if good.all():
            return SparsePoint(
                point.theta + step, scores, duals, losses, point.gradient + change, point.error
            ), whole
        rows = self.problem.design.rows
        (direction,) = rows.each(_difference, scores, point.scores)
        lengths = line.search(direction, good, line.slope(whole, rise))
        losses, _, scores, duals = line.trial(direction, lengths)
        theta = point.theta + lengths[:, None] * step
        return SparsePoint(theta, scores, duals, losses, self.gradient_at(duals, point), point.error), lengths

    def gradient_at(self, duals: PerRow, known: SparsePoint) -> np.ndarray:
        rows = self.problem.design.rows
        self.work.product_flops += rows.product_flops * len(known.theta)
        return known.gradient + to_numpy(rows.scan(_gradient_change, known.duals, duals, self.precision)[0])

    def _scan(self, function: Any, theta: np.ndarray, *per_row: PerRow) -> tuple[Any, ...]:
        problem, rows = self.problem, self.problem.design.rows
        self.work.product_flops += 2 * rows.product_flops * len(theta)
        operand = rows.place(cast(theta, self.precision))
        return rows.scan(function, problem.loss, operand, *per_row, problem.target, problem.cost)


class _Line:
    """Each problem's objective along a step. Slopes are measured from the gradient's own, by their `rise`."""

    def __init__(self, objective: Composite, point: SparsePoint, step: np.ndarray) -> None:
        self._objective, self._point, self._step = objective, point, step
        self._start = objective.by_problem(objective.smooth_gradient(point) * step)
        self._ridge = objective.penalty.strength * objective.by_problem(step[:, :-1] ** 2)
        self._ridge_start = objective.by_problem(
            objective.penalty.gradient(point.theta[:, :-1]) * step[:, :-1]
        )
        self._predicted = self._start + self._l1_change(np.ones(1))

    def _l1_change(self, lengths: np.ndarray) -> np.ndarray:
        theta, step = self._point.theta, lengths[:, None] * self._step
        # Where a sign stays, the change is exact, though it may be far below the weight's last place.
        change = np.where(theta * (theta + step) > 0, np.sign(theta) * step, abs(theta + step) - abs(theta))
        return self._objective.by_problem(self._objective.thresholds * change)

    def gains(self, lengths: np.ndarray, losses: np.ndarray, rise: np.ndarray) -> np.ndarray:
        before = self._point.losses
        by_values = losses - before + lengths * self._ridge_start
        by_slopes = lengths * (self._start + rise / 2)
        change = np.where(
            lengths * abs(rise) > _MEASURABLE[self._objective.precision] * before, by_values, by_slopes
        )
        change += self._l1_change(lengths) + lengths**2 * self._ridge / 2
        return change <= _SUFFICIENT_DECREASE * lengths * self._predicted

    def slope(self, lengths: np.ndarray, rise: np.ndarray) -> np.ndarray:
        signs = np.sign(self._point.theta + lengths[:, None] * self._step)
        l1_slope = self._objective.by_problem(self._objective.thresholds * signs * self._step)
        return self._start + rise + lengths * self._ridge + l1_slope

    def trial(self, direction: PerRow, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray, PerRow, PerRow]:
        problem, point, rows = self._objective.problem, self._point, self._objective.problem.design.rows
        per_row = (point.scores, point.duals, direction, problem.target, problem.cost)
        losses, rise, scores, duals = rows.each(_tried, problem.loss, rows.place(lengths), *per_row)
        return _vector(losses), _vector(rise), scores, duals

    def search(self, direction: PerRow, done: np.ndarray, high_slope: np.ndarray) -> np.ndarray:
        """The secant method on the slope, for the problems that are not `done` with a whole step."""
        low, high, low_slope = done * 1.0, np.ones(len(done)), self._predicted
        for _ in range(_MOST_TRIALS):
            share = np.fmin(np.fmax(low_slope / (low_slope - high_slope), _SAFEGUARDS[0]), _SAFEGUARDS[1])
            lengths = np.where(done, low, low + share * (high - low))
            losses, rise, _, _ = self.trial(direction, lengths)
            slope, gains = self.slope(lengths, rise), self.gains(lengths, losses, rise)
            low, low_slope = np.where(gains, lengths, low), np.where(gains, slope, low_slope)
            high, high_slope = np.where(gains, high, lengths), np.where(gains, high_slope, slope)
            done = done | (gains & (slope >= _CURVATURE * self._predicted))
            done |= high - low <= _NARROWEST_BRACKET * low
            if done.all():
                break
        return low


def curvature_of(
    loss: Smooth, caution: float, scores: Array, duals: Array, target: Array, cost: Array
) -> Array:
    """At least `caution` times the slope. A row that is confidently wrong has no curvature to stop a step."""
    curvature = loss.curvature(scores, target, cost)
    if not (caution and loss.probabilistic):
        return curvature
    return namespace(curvature).maximum(curvature, caution * abs(like(duals, curvature)))


def _vector(totals: Array) -> np.ndarray:
    return to_numpy(totals).reshape(-1)


def _evaluated(block: Block, loss: Smooth, theta: Array, target: Array, cost: Array) -> tuple[Any, ...]:
    if len(theta) == 1:
        zeros = namespace(cost).zeros_like(cost).reshape(-1)
        return _stepped(block, loss, theta, zeros, zeros, target, cost)
    scores = block_scores(block, theta)
    if not loss.coupled:  # only the many scores of a softmax are worth keeping narrow
        scores = cast(scores, "float64")
    losses, duals = loss.value_and_duals(scores, target, cost)
    return losses.sum(0), transpose_product(block, duals, precision_of(theta)), Keep(scores), Keep(duals)


def _stepped(
    block: Block, loss: Smooth, step: Array, scores: Array, before: Array, target: Array, cost: Array
) -> tuple[Any, ...]:
    if len(step) == 1 and isinstance(compiled := compiled_block(block), CompiledBlock):
        from linlens.solve.sparse.point_numba import stepped

        total, change, scores, duals = stepped(
            compiled.matrix(), step[0], loss.probabilistic, scores, before, target, cost
        )
        return total, change, Keep(scores), Keep(duals)
    scores = scores + block_scores(block, step)
    losses, duals = loss.value_and_duals(scores, target, cost)
    change = transpose_product(block, duals - before, precision_of(step))
    return losses.sum(0), change, Keep(scores), Keep(duals)


def _difference(after: Array, before: Array) -> tuple[Keep]:
    return (Keep(after - before),)


def _tried(
    loss: Smooth, lengths: Array, scores: Array, before: Array, direction: Array, target: Array, cost: Array
) -> tuple[Any, ...]:
    scores = scores + like(lengths, scores) * direction
    losses, duals = loss.value_and_duals(scores, target, cost)
    rise = (duals - before) * direction
    return losses.sum(0), rise.sum() if loss.coupled else rise.sum(0), Keep(scores), Keep(duals)


def _gradient_change(block: Block, before: Array, after: Array, precision: Precision) -> tuple[Array]:
    return (transpose_product(block, after - before, precision),)
