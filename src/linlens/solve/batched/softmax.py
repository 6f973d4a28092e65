"""A softmax whose steps take one pass and one read from the device each.

It keeps no per-row values but the scores: two sets of them while a step is on trial.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any

from linlens.records.progress import report_progress
from linlens.rows import Block, Keep, PerRow
from linlens.rows.arrays import Array, cast, like, precision_of, stacked, to_numpy
from linlens.solve.batched.factors import BatchedLbfgs
from linlens.solve.design import block_scores, transpose_product
from linlens.solve.minimize import Batch, Iterate, minimum
from linlens.solve.newton.line_search import gains_enough
from linlens.solve.newton.objective import Objective, Point, SmoothLoss, dot
from linlens.solve.problem import Request

# A step that fails is cut to between these shares of its length, down to that length.
_CUTS, _SHORTEST = (0.1, 0.7), 1e-12


def descend_softmax(
    objective: Objective, theta: Array, goal: float, request: Request
) -> tuple[Array, PerRow]:
    """Weights and duals at which the estimated gap is `goal`, or progress has ended."""
    model = BatchedLbfgs(objective, request.curvature, cold=request.theta is None)
    step = partial(_backtrack, model, request)
    point = minimum(_start(objective, theta), model, step, Batch(goal), request)
    request.curvature = model.curvature if model.steps else request.curvature
    return point.theta, objective.rows.each(_duals, objective.loss, point.scores, *objective.data)[0]


def _start(objective: Objective, theta: Array) -> Iterate[Point]:
    point = _moved(objective, None, theta - theta.mean(0))
    return Iterate(point, float(point.value))


def _backtrack(
    model: BatchedLbfgs, request: Request, iterate: Iterate[Point], direction: Array
) -> Iterate[Point]:
    """Each trial reads the data, and so counts as a step."""
    point, length = iterate.point, 1.0
    while True:
        trial = _moved(model.objective, point, length * direction)
        slopes = (dot(end.gradient, direction) for end in (point, trial))
        figures = stacked([trial.value, model.curvature.residual(trial), *slopes])
        value, residual, start, slope = to_numpy(figures).tolist()
        if start < 0 and (slope <= 0 or gains_enough(iterate.value, value, -length * start, slope / start)):
            return Iterate(trial, value, residual / value, length)
        if not start < 0 or length < _SHORTEST or request.work.steps + 1 >= request.max_steps:
            return replace(iterate, gap=math.nan)
        del trial  # the next one needs its room
        secant = start / (start - slope) if math.isfinite(slope) else 0.0
        length, request.work.steps = length * min(max(secant, _CUTS[0]), _CUTS[1]), request.work.steps + 1
        report_progress("Fitting", request.work.steps)


def _moved(objective: Objective, point: Point | None, move: Array) -> Point:
    """Scores move by their changes, so that float32's error shrinks with the steps."""
    objective.count_products(2, move)
    narrow = cast(move, objective.design.precision)
    before, theta = (None, like(narrow, move)) if point is None else (point.scores, point.theta + narrow)
    total, pull, scores = objective.rows.scan(_step, objective.loss, narrow, before, *objective.data)
    value = total + objective.penalty.terms(theta[:, :-1]).sum()
    return Point(theta, scores, PerRow(None), pull, objective.penalised(theta, pull), value)


def _step(block: Block, loss: SmoothLoss, move: Array, before: Array | None, *data: Array) -> tuple[Any, ...]:
    scores = block_scores(block, move)
    if before is not None:
        scores += before
    losses, duals = loss.value_and_duals(scores, *data)
    return losses.sum(), transpose_product(block, duals, precision_of(move)), Keep(scores)


def _duals(loss: SmoothLoss, scores: Array, *data: Array) -> tuple[Keep]:
    return (Keep(loss.value_and_duals(scores, *data)[1]),)
