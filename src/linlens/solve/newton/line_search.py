"""The best length along a direction, from stored scores alone: no trial reads the data."""

from __future__ import annotations

import math
from typing import Any

from linlens.rows import PerRow
from linlens.rows.arrays import Array, like
from linlens.solve.newton.objective import Objective, Point, SmoothLoss, difference, dot, moved_scores

# Enough halvings or doublings to cross the range of float64's precision twice.
_MOST_TRIALS = 110
# A smaller relative change in the value may be float32's noise.
_MEASURABLE = 1e-5
# Wolfe's conditions: the share of the predicted decrease that a step must gain, and of the directional
# derivative that it may leave. Where values are noise, Hager and Zhang's bound on the derivative stands in.
_SUFFICIENT_DECREASE, _CURVATURE, _APPROXIMATE_DECREASE = 0.1, 0.9, -0.8
_BACKTRACKING_ACCURACY = 0.2
# Without an upper end the length grows by at most this factor, and without a lower end it shrinks by that.
_EXPANSION, _CONTRACTION = 10, 8
# Newton's method and the secant may cycle on a piecewise derivative. After so many trials, bisect.
_NEWTON_TRIALS, _SECANT_TRIALS = 9, 3
_NARROWEST_BRACKET = 1e-12


def search_line(
    objective: Objective, point: Point, direction: Array, accuracy: float = 0.01, guess: float = 1.0
) -> tuple[Point, float]:
    """Move until the derivative along `direction` is `accuracy` times what it was, and say how far."""
    return _search(objective, point, direction, objective.score_change(direction), accuracy, guess, math.inf)


def full_step_if_good(
    objective: Objective, point: Point, direction: Array, decrement: float
) -> tuple[Point, float]:
    """A full step takes one pass and a searched one takes two, so search only if it fails Wolfe's tests."""
    moved = objective.step(point, direction)
    slope = -float(dot(moved.gradient, direction)) / decrement  # 1 where it began, 0 at the best length
    if slope <= _CURVATURE and (slope >= 0 or gains_enough(point.value, moved.value, decrement, slope)):
        return moved, 1.0
    if slope > 0:
        return search_line(objective, point, direction)
    # Only a shorter step may reuse the scores' difference: a longer one would magnify its rounding errors.
    (change,) = objective.rows.each(difference, moved.scores, point.scores)
    return _search(objective, point, direction, change, _BACKTRACKING_ACCURACY, 1 / (1 - slope), 1.0)


def gains_enough(before: float, after: float, decrement: float, slope: float) -> bool:
    """Of a step that went past the best length. `slope` is the derivative there, over that at its start."""
    if decrement > _MEASURABLE * abs(before):
        return before - after > _SUFFICIENT_DECREASE * decrement
    return slope > _APPROXIMATE_DECREASE


def _search(
    objective: Objective,
    point: Point,
    direction: Array,
    change: PerRow,
    accuracy: float,
    length: float,
    high: float,
) -> tuple[Point, float]:
    """Newton's method on the derivative, from `length`, kept inside a bracket that ends at `high`.

    Derivatives stay accurate long after values stop changing. They are measured from the gradient's own,
    since a float32 product would otherwise make the two disagree about which way is down.
    """
    rows, start = objective.rows, float(dot(point.gradient, direction))
    penalty_curvature = objective.ridge * float(dot(direction[:, :-1], direction[:, :-1]))
    low, low_slope, high_slope = 0.0, start, math.inf
    per_row = (point.scores, point.duals, change, *objective.data)
    for trial in range(_MOST_TRIALS):
        first, second = rows.each(_along, objective.loss, length, *per_row)
        slope = start + float(first) + length * penalty_curvature
        curvature = float(second) + penalty_curvature
        if abs(slope) <= -accuracy * start:
            break
        if slope < 0:
            low, low_slope = length, slope
        else:
            high, high_slope = length, slope
        if high - low <= _NARROWEST_BRACKET * low:
            break
        length = length - slope / curvature if curvature > 0 else math.inf
        if math.isinf(high):
            length = min(length, _EXPANSION * low if low else 1.0)
        elif not low < length < high or trial >= _NEWTON_TRIALS:
            length = low + (high - low) * low_slope / (low_slope - high_slope)
            if not (trial < _SECANT_TRIALS and low < length < high):
                length = (low + high) / 2 if low else high / _CONTRACTION
    else:
        length = low
    (scores,) = rows.each(moved_scores, point.scores, change, float(length))
    return objective.with_scores(point, point.theta + length * direction, scores), length


def _along(
    loss: SmoothLoss, length: float, scores: Array, duals: Array, change: Array, *data: Any
) -> tuple[Array, Array]:
    change = like(change, scores)
    first, second = loss.along(scores + length * change, change, *data)
    if scores.ndim == 1:
        return first - duals @ change, second
    return first.sum() - (duals * change).sum(), second.sum()
