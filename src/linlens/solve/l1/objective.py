"""A smooth loss with an L1 term, a point on it, and the step from one point to the next.

Independent problems step together, each by its own length. As in `newton/objective.py`, scores and gradients
are updated by their changes, so that the error of a float32 product shrinks with the step.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from linlens.rows import Keep, PerRow
from linlens.rows.arrays import Array, Precision, cast, like, namespace, to_numpy
from linlens.rows.views.rescaled import whole_matrix
from linlens.solve.l1.lasso import violations
from linlens.solve.losses import Smooth
from linlens.solve.newton.objective import difference, evaluated, gradient_change, stepped
from linlens.solve.penalties import ElasticNet
from linlens.solve.problem import Attached, Work

# Every row gets this share of the usual curvature, or a column on flat rows would send its weight anywhere.
_LEAST_CURVATURE = 1e-9
# Wolfe's conditions: a step must gain this share of the decrease that it promised, and one that is cut must
# still take that share off the slope. So it ends past the rows that block it, and the next model sees them.
_SUFFICIENT_DECREASE, _CURVATURE, _MOST_TRIALS = 0.1, 0.5, 80
# A smaller relative change of the objective is read from its slopes, since the values are mostly rounding.
_MEASURABLE = {"float32": 1e-6, "float64": 1e-11}


@dataclass(frozen=True)
class L1Point:
    """Arrays are on the host. The two-dimensional ones have a row for each output, and the intercept last."""

    theta: np.ndarray
    scores: PerRow
    duals: PerRow
    losses: np.ndarray  # for each independent problem
    values: np.ndarray  # the same with the penalty
    loss_gradient: np.ndarray
    gradient: np.ndarray  # of all but the L1 term
    balanced: np.ndarray  # about what that would be at the best intercept
    violation: np.ndarray  # the size of the least subgradient, which is zero at the optimum


@dataclass(frozen=True)
class L1Objective:
    problem: Attached
    penalty: ElasticNet
    thresholds: np.ndarray  # shaped like theta: what multiplies each `|weight|`
    center: np.ndarray  # the columns' means if there is an intercept, and then a zero for it
    precision: Precision
    work: Work

    @cached_property
    def by_columns(self) -> sparse.csc_array:
        """A copy of sparse rows, made when it is first asked for."""
        return sparse.csc_array(whole_matrix(self.problem.design.rows))

    def by_problem(self, terms: np.ndarray) -> np.ndarray:
        """The sum of terms that are shaped like theta."""
        return terms.sum(keepdims=True)[0] if self.problem.loss.coupled else terms.sum(1)

    def point(
        self, theta: np.ndarray, losses: np.ndarray, loss_gradient: np.ndarray, scores: PerRow, duals: PerRow
    ) -> L1Point:
        gradient = loss_gradient + self.penalty.gradient(theta)
        gradient[:, -1] = loss_gradient[:, -1] * self.problem.design.fit_intercept
        balanced = gradient - self.center * gradient[:, -1:]
        violation = violations(theta, balanced, self.thresholds)
        values = losses + self.by_problem(self.penalty.terms(theta[:, :-1]))
        return L1Point(theta, scores, duals, losses, values, loss_gradient, gradient, balanced, violation)

    def at(self, theta: np.ndarray) -> L1Point:
        return self.point(theta, *self._scan(evaluated, theta))

    def estimate(self, point: L1Point) -> tuple[np.ndarray, np.ndarray]:
        """For each problem, roughly the gap that the verifier would find, and the duals' scale for it."""
        penalty, W = self.penalty, point.theta[:, :-1]
        V = point.balanced[:, :-1] - penalty.gradient(W)
        size, along, scale = self.by_problem(penalty.terms(W)), self.by_problem(V * W), penalty.dual_scale(V)
        scale = scale.min(keepdims=True) if self.problem.loss.coupled else scale
        gap = abs(size + scale * along) / point.values + (1 - scale) ** 2
        if penalty.strength:
            conjugate = self.by_problem((abs(V) - penalty.l1_ratio).clip(0) ** 2) / (2 * penalty.strength)
            unscaled = abs(size + along + conjugate) / point.values
            gap, scale = np.minimum(gap, unscaled), np.where(unscaled < gap, 1.0, scale)
        return gap + self.by_problem(abs(point.gradient[:, -1:])) / point.values, scale

    def move(self, point: L1Point, step: np.ndarray) -> tuple[L1Point, np.ndarray]:
        """Along `step`, and how far for each problem. Shorter trials reuse the scores."""
        rows, lengths = self.problem.design.rows, np.ones(len(point.losses))
        # Far from the optimum the gradient's changes are larger than it will be, and so are their errors.
        before = None if point.violation[:, :-1].max() > self.penalty.l1_ratio else point.duals
        losses, gradient, scores, duals = self._scan(stepped, step, point.scores, before)
        change = gradient if before else gradient - point.loss_gradient
        done = self._wolfe(point, step, losses, self.by_problem(change * step))[0]
        if done.all():
            gradient = point.loss_gradient + change
            return self.point(point.theta + step, losses, gradient, scores, duals), lengths
        per_row = (point.scores, point.duals, *rows.each(difference, scores, point.scores), *self._data)
        low, high = done * 1.0, lengths
        for trial in range(_MOST_TRIALS + 1):
            lengths = np.where(done | (trial == _MOST_TRIALS), low, (low + high) / 2)
            totals, rise, *kept = rows.each(_tried, self.problem.loss, rows.place(lengths), *per_row)
            losses, shorter = to_numpy(totals).reshape(-1), lengths[:, None] * step
            gains, bends = self._wolfe(point, shorter, losses, lengths * to_numpy(rise))
            low, high = np.where(gains, lengths, low), np.where(gains, high, lengths)
            if (done := done | (gains & bends)).all():
                break
        return self.point(point.theta + shorter, losses, self.gradient_at(kept[1], point), *kept), lengths

    def gradient_at(self, duals: PerRow, known: L1Point) -> np.ndarray:
        self.work.product_flops += self.problem.design.rows.product_flops * len(known.theta)
        (change,) = self.problem.design.rows.scan(gradient_change, known.duals, duals, self.precision)
        return known.loss_gradient + to_numpy(change)

    def curvature(self, point: L1Point, caution: float) -> PerRow:
        """With a column for each output, and at least `caution` times the slope."""
        per_row = (point.scores, point.duals, *self._data)
        return self.problem.design.rows.each(_curvature, self.problem.loss, caution, *per_row)[0]

    @property
    def _data(self) -> tuple[PerRow, PerRow]:
        return self.problem.target, self.problem.cost

    def _wolfe(self, point: L1Point, step: np.ndarray, losses: np.ndarray, rise: np.ndarray) -> np.ndarray:
        """Both conditions. `rise` is how much the losses' derivative along the step grows over its length."""
        theta, after, weights = point.theta, point.theta + step, step[:, :-1]
        # Where a sign stays, the change is exact, though it may be far below the weight's last place.
        growth = np.where(theta * after > 0, np.sign(theta) * step, abs(after) - abs(theta))
        l1, slope = self.by_problem(self.thresholds * growth), self.by_problem(point.gradient * step)
        by_values = losses - point.losses + self.by_problem(self.penalty.gradient(theta[:, :-1]) * weights)
        change = np.where(abs(rise) < _MEASURABLE[self.precision] * point.losses, slope + rise / 2, by_values)
        change += l1 + self.penalty.strength * self.by_problem(weights**2) / 2
        promised = np.maximum(-slope - l1, 0)
        return np.array([change <= -_SUFFICIENT_DECREASE * promised, rise >= _CURVATURE * promised])

    def _scan(self, function: Any, theta: np.ndarray, *per_row: PerRow | None) -> tuple[Any, ...]:
        rows, operand = self.problem.design.rows, self.problem.design.rows.place(cast(theta, self.precision))
        self.work.product_flops += 2 * rows.product_flops * len(theta)
        losses, gradient, *kept = rows.scan(function, self.problem.loss, operand, *per_row, *self._data)
        return to_numpy(losses).reshape(-1), to_numpy(gradient), *kept


def _curvature(loss: Smooth, caution: float, scores: Array, duals: Array, *data: Array) -> tuple[Keep]:
    xp, cost = namespace(scores), data[1].reshape(len(scores), -1)
    curvature = loss.curvature(cast(scores, "float64"), *data)
    curvature = xp.maximum(curvature, caution * loss.probabilistic * abs(duals)).reshape(len(scores), -1)
    typical = curvature.sum(0) / cost.sum(0)
    return (Keep(curvature + _LEAST_CURVATURE * cost * xp.where(typical > 0, typical, 1.0)),)


def _tried(
    loss: Smooth, lengths: Array, scores: Array, before: Array, change: Array, *data: Array
) -> tuple[Any, ...]:
    scores = scores + like(lengths, scores) * change
    losses, duals = loss.value_and_duals(scores, *data)
    rise = (duals - before) * change
    return losses.sum(0), rise.sum() if loss.coupled else rise.sum(0), Keep(scores), Keep(duals)
