"""The best length along a direction, from stored scores alone: no trial reads the data."""

from __future__ import annotations

import math
from typing import Any

from linlens.rows import Keep, PerRow
from linlens.rows.arrays import Array, like
from linlens.solve.losses import Loss
from linlens.solve.objective import Objective, Point, dot, moved_scores, weight_dot

# Enough halvings or doublings to cross the range of float64's precision twice.
_MOST_TRIALS = 110
# A smaller relative change in the value may be float32's noise.
_MEASURABLE = 1e-5


def search_line(
    objective: Objective,
    point: Point,
    direction: Array,
    change: PerRow,
    accuracy: float = 0.01,
    guess: float = 1.0,
) -> tuple[Point, float]:
    """Move to where the derivative has fallen to `accuracy` times its size at `point`.

    Only derivatives are compared, since they stay accurate long after values stop changing.
    """
    length = _best_length(objective, point, direction, change, accuracy, guess)
    (scores,) = objective.rows.each(moved_scores, point.scores, change, length)
    return objective.with_scores(point, point.theta + length * direction, scores), length


def full_step_if_good(
    objective: Objective, point: Point, direction: Array, decrement: float
) -> tuple[Point, float]:
    """A full step takes one pass and a searched one takes two, so search only if it fails Wolfe's tests."""
    moved = objective.step(point, direction)
    slope = -float(dot(moved.gradient, direction)) / decrement  # 1 where it began, 0 at the best length
    measurable = decrement > _MEASURABLE * abs(point.value)
    gained = point.value - moved.value > 0.1 * decrement if measurable else slope > -0.8
    if slope <= 0.9 and (slope >= 0 or gained):
        return moved, 1.0
    (change,) = objective.rows.each(_difference, moved.scores, point.scores)
    return search_line(objective, point, direction, change, 0.2, 1 / (1 - slope) if slope < 0.99 else 100)


def _difference(after: Array, before: Array) -> tuple[Keep]:
    return (Keep(after - before),)


def _best_length(
    objective: Objective, point: Point, direction: Array, change: PerRow, accuracy: float, length: float
) -> float:
    """Newton's method on the derivative, kept inside a bracket."""
    start = float(dot(point.gradient, direction))
    bend = objective.penalty * float(weight_dot(direction, direction))
    lean = objective.penalty * float(weight_dot(point.theta, direction))
    if objective.linear is not None:
        lean += float(dot(objective.linear, direction))
    low, low_slope, high, high_slope = 0.0, start, math.inf, math.inf
    for trial in range(_MOST_TRIALS):
        first, second = objective.rows.each(
            _along, objective.loss, length, point.scores, change, *objective.data
        )
        slope, curvature = float(first) + lean + length * bend, float(second) + bend
        if abs(slope) <= -accuracy * start:
            return length
        if slope < 0:
            low, low_slope = length, slope
        else:
            high, high_slope = length, slope
        if high - low <= 1e-12 * low:
            break
        length = length - slope / curvature if curvature > 0 else math.inf
        if math.isinf(high):
            length = min(length, 10 * low)
        elif not low < length < high or trial > 8:
            secant = low + (high - low) * low_slope / (low_slope - high_slope)
            length = secant if trial < 3 and low < secant < high else (low + high) / 2 if low else high / 8
    return low


def _along(loss: Loss, length: float, scores: Array, change: Array, *data: Any) -> tuple[Array, Array]:
    change = like(change, scores)
    return loss.along(scores + length * change, change, *data)
