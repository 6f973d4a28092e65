"""Two-class problems on the same rows, side by side, so that all share each pass over the data.

Each has its own L-BFGS history, step length and stopping test. A step reads one small table from a device.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from linlens.rows import Block, Keep, PerRow
from linlens.rows.arrays import Array, Precision, cast, like, namespace, stacked, to_numpy
from linlens.solve.batched.factors import BatchedLbfgs
from linlens.solve.design import block_scores
from linlens.solve.minimize import Batch, Iterate, minimize
from linlens.solve.newton.descent import SampledLbfgs
from linlens.solve.newton.lbfgs import Lbfgs
from linlens.solve.newton.objective import Objective, Point, SmoothLoss, column_dots, moved_scores, row_dots
from linlens.solve.problem import Request

# A length is good enough once the derivative along the step is this share of what it was.
_SEARCH_ACCURACY, _EXPANSION = 0.25, 10.0
# On a device a line search cannot ask whether it is done, so it takes a fixed number of trials.
MOST_TRIALS, _DEVICE_TRIALS = 8, 3
FLOAT32_NOISE = 1e-6  # of a value
# On a CPU, those that are done drop out once they are this share of all.
_DONE_SHARE = 0.15


def descend_together(
    objective: Objective, theta: Array, goal: float, request: Request
) -> tuple[Array, PerRow]:
    """Weights and duals at which each estimated gap is `goal`, or progress has ended."""
    rows, numbers, finished = objective.rows, np.arange(len(theta)), []
    data = rows.each(_narrowed, objective.design.precision, *objective.data)
    objective = replace(objective, data=data, separate=True)
    model = BatchedLbfgs(objective) if rows.on_device else SampledLbfgs(objective, goal)
    iterate, batch = Iterate(objective.at(theta), None), Batch(goal, noise=FLOAT32_NOISE)
    step, point = partial(_step, model, goal), iterate.point
    while True:
        for reached in minimize(iterate, model, step, batch, request.work, request.max_steps):
            iterate, point = reached, reached.point
            if not rows.on_device and 0 < batch.running.mean() <= 1 - _DONE_SHARE:
                break
        else:
            break
        running, done = (np.flatnonzero(mask).tolist() for mask in (batch.running, ~batch.running))
        finished.append((numbers[done], point.theta[done], *rows.each(_columns, done, point.duals)))
        point = _among(point, running, objective)
        iterate, numbers = replace(iterate, point=point), numbers[running]
        model.keep(running, replace(objective, data=rows.each(_columns, running, *model.objective.data)))
        batch.keep(running)
    positions, thetas, duals = zip(*finished, (numbers, point.theta, point.duals), strict=True)
    order = np.argsort(np.concatenate(positions)).tolist() if finished else slice(None)
    return namespace(theta).concatenate(thetas)[order], rows.each(joined, order, *duals)[0]


def search_lines(
    objective: Objective, point: Point, direction: Array, running: Array, trials: int
) -> tuple[Array, PerRow, Array]:
    """Newton's method on each problem's derivative, inside a bracket.

    It gives the new theta, the new scores, and the decrease that each direction promised.
    """
    rows, xp, narrow = objective.rows, namespace(direction), cast(direction, objective.design.precision)
    objective.count_products(1, direction)
    change, base = rows.scan(_score_changes, narrow, point.duals)
    direction, start = like(narrow, direction), row_dots(point.gradient, direction)
    bend, running = objective.ridge * row_dots(direction[:, :-1], direction[:, :-1]), running & (start < 0)
    length, low, high = (xp.full_like(start, value) for value in (1.0, 0.0, math.inf))
    for _ in range(trials):
        first, second = rows.each(_along, objective.loss, length, point.scores, change, *objective.data)
        slope = start - base + first + length * bend
        low, high = xp.where(slope < 0, length, low), xp.where(slope < 0, high, length)
        ceiling = xp.minimum(high, _EXPANSION * length)
        newton = xp.minimum(length - slope / (second + bend), _EXPANSION * length)
        between = xp.where(low > 0, (low + ceiling) / 2, ceiling / _EXPANSION)
        length = xp.where((low <= newton) & (newton <= high) & (newton > 0), newton, between)
        if not rows.on_device and (abs(slope) <= -_SEARCH_ACCURACY * start)[running].all():
            break
    length = like(like(xp.where(running, length, 0.0), narrow), start)
    (scores,) = rows.each(moved_scores, point.scores, change, length)
    return point.theta + length[:, None] * direction, scores, -start


def _step(model: Lbfgs, goal: float, iterate: Iterate[Point], direction: Array) -> Iterate[Point]:
    objective, point = model.objective, iterate.point
    running = model.curvature.residual(point, separate=True) > goal * point.value
    trials = _DEVICE_TRIALS if objective.rows.on_device else MOST_TRIALS
    point = objective.with_scores(point, *search_lines(objective, point, direction, running, trials)[:2])
    value, residual = to_numpy(stacked([point.value, model.curvature.residual(point, separate=True)]))
    return Iterate(point, value, residual / value)


def _among(point: Point, kept: list[int], objective: Objective) -> Point:
    scores, duals = objective.rows.each(_columns, kept, point.scores, point.duals)
    theta, loss_gradient, gradient = point.theta[kept], point.loss_gradient[kept], point.gradient[kept]
    return Point(theta, scores, duals, loss_gradient, gradient, point.value[kept])


def _narrowed(precision: Precision, *per_row: Array) -> tuple[Keep, ...]:
    """With each column along memory, as scores are."""
    narrow = (cast(values, precision) for values in per_row)
    return tuple(Keep(np.asfortranarray(each) if isinstance(each, np.ndarray) else each) for each in narrow)


def _columns(columns: list[int], *per_row: Array) -> tuple[Keep, ...]:
    """A single column may stand for all. One problem's values are a vector."""
    picked = (values if values.shape[1] == 1 else values.T[columns].T for values in per_row)
    return tuple(Keep(values if len(columns) > 1 else values[:, 0]) for values in picked)


def joined(order: Any, *parts: Array) -> tuple[Keep]:
    """Duals as the verifier takes them."""
    duals = namespace(parts[0]).concatenate([part.reshape(len(part), -1).T for part in parts])[order].T
    return (Keep(cast(duals if duals.shape[1] > 1 else duals[:, 0], "float64")),)


def _score_changes(block: Block, direction: Array, duals: Array) -> tuple[Keep, Array]:
    change = like(block_scores(block, direction), duals).reshape(duals.shape)
    return Keep(change), cast(column_dots(change, duals), "float64")


def _along(
    loss: SmoothLoss, lengths: Array, scores: Array, change: Array, *data: Array
) -> tuple[Array, Array]:
    first, second = loss.along(scores + like(lengths, change) * change, change, *data)
    return cast(first, "float64"), cast(second, "float64")
