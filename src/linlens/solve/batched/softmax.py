"""L-BFGS for a softmax, with one pass and one read from the device a step.

It keeps no per-row values but the scores: two sets of them while a step is on trial.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

from linlens.records.progress import report_progress
from linlens.rows import Block, Keep, PerRow
from linlens.rows.arrays import Array, cast, like, namespace, precision_of, stacked, to_numpy
from linlens.rows.threads import stop_if_abandoned
from linlens.solve.batched.factors import SAMPLE_VALUES, batched_model
from linlens.solve.design import block_scores, transpose_product
from linlens.solve.losses.log_loss import own_class
from linlens.solve.newton.curvature import INFLUENTIAL, Curvature, reduced_gradient
from linlens.solve.newton.descent import Stall
from linlens.solve.newton.history import JointHistory
from linlens.solve.newton.line_search import gains_enough
from linlens.solve.newton.objective import Objective, SmoothLoss, dot
from linlens.solve.problem import Request

# Early on the classes' curvatures change too fast to be worth a factor each. Later models serve for at least
# this many steps, and for that share of the steps so far.
_SHARED_STEPS, _SHORTEST_LIFE, _LIFE_PER_STEP = 4, 8, 0.6
_SMALLEST_SAMPLE, _OWN_ROWS_PER_FEATURE, _SHARED_ROWS_PER_FEATURE, _FEWEST_SHARED_ROWS = 64, 3, 6, 512
_CARRIED_PAIRS = 2
_CAUTION = 0.1  # of a misplaced row's cost
# A step that fails is cut to between these shares of its length, down to that length.
_CUTS, _SHORTEST = (0.1, 0.7), 1e-12


@dataclass(frozen=True)
class _Point:
    theta: Array
    scores: PerRow
    gradient: Array
    value: Array


def descend_softmax(
    objective: Objective, theta: Array, goal: float, request: Request
) -> tuple[Array, PerRow]:
    """Weights and duals at which the estimated gap is `goal`, or progress has ended."""
    cold, history, stall = request.theta is None, JointHistory(), Stall()
    point = _moved(objective, None, theta - theta.mean(0))
    model = request.curvature or _model(objective, point.scores, len(theta), shared=cold)
    solved, value = model.solve(point.gradient), float(point.value)
    direction, length, taken, due = -solved, 1.0, 0, _SHARED_STEPS if cold else _SHORTEST_LIFE
    while not request.exhausted and length >= _SHORTEST:
        stop_if_abandoned()
        trial = _moved(objective, point, length * direction)
        objective.work.steps += 1
        report_progress("Fitting", objective.work.steps)
        reached, residual, start, slope = _figures(point, trial, direction, model)
        if not start < 0:
            break
        if not (slope <= 0 or gains_enough(value, reached, -length * start, slope / start)):
            secant = start / (start - slope) if math.isfinite(slope) else 0.0
            length, trial = length * min(max(secant, _CUTS[0]), _CUTS[1]), point
            continue
        move, change, before = trial.theta - point.theta, trial.gradient - point.gradient, solved
        point, value, taken = trial, reached, taken + 1
        if residual <= goal * value or stall.after(value, residual):
            break
        solved = model.solve(point.gradient)
        history.add(move, change, solved - before)
        if taken >= due:
            model = _model(objective, point.scores, len(theta), shared=False)
            solved, due = (
                model.solve(point.gradient),
                taken + int(max(_SHORTEST_LIFE, _LIFE_PER_STEP * taken)),
            )
            history.rebase(model, _CARRIED_PAIRS)
        direction, length = history.direction(point.gradient, solved), 1.0
    request.curvature = model
    return point.theta, objective.rows.each(_duals, objective.loss, point.scores, *objective.data)[0]


def _figures(point: _Point, trial: _Point, direction: Array, model: Curvature) -> list[float]:
    """The trial's value and its share of the gap, and the derivatives along the direction at both ends."""
    reduced, imbalance = reduced_gradient(trial.gradient, model.centers), trial.gradient[:, -1]
    residual = 0.5 * dot(reduced, reduced) + imbalance @ imbalance / trial.value
    slopes = (dot(end.gradient, direction) for end in (point, trial))
    return to_numpy(stacked([trial.value, residual, *slopes])).tolist()


def _moved(objective: Objective, point: _Point | None, move: Array) -> _Point:
    """Scores move by their changes, so that float32's error shrinks with the steps."""
    objective.count_products(2, move)
    narrow = cast(move, objective.design.precision)
    before, theta = (None, like(narrow, move)) if point is None else (point.scores, point.theta + narrow)
    total, pull, scores = objective.rows.scan(_step, objective.loss, narrow, before, *objective.data)
    value = total + objective.penalty.terms(theta[:, :-1]).sum()
    return _Point(theta, scores, objective.penalised(theta, pull), value)


def _model(objective: Objective, scores: PerRow, classes: int, *, shared: bool) -> Curvature:
    rows, per_row = objective.rows, (scores, *objective.data)
    (sums,) = rows.each(_sums, objective.loss, objective.design.spread / INFLUENTIAL, *per_row)
    total, influential = to_numpy(sums).max(1).tolist()
    width = rows.n_features
    size = min(rows.n_rows, max(min(influential, _OWN_ROWS_PER_FEATURE * width), _SMALLEST_SAMPLE))
    if shared or not classes * size * width <= SAMPLE_VALUES:
        size = min(max(_SHARED_ROWS_PER_FEATURE * width, _FEWEST_SHARED_ROWS), SAMPLE_VALUES // width)
        return batched_model(objective, partial(_mean_curvature, objective.loss), per_row, size, total)
    return batched_model(objective, partial(_cautious_curvature, objective.loss), per_row, int(size), total)


def _step(block: Block, loss: SmoothLoss, move: Array, before: Array | None, *data: Array) -> tuple[Any, ...]:
    scores = block_scores(block, move)
    if before is not None:
        scores += before
    total, duals = loss.evaluate(scores, *data)
    return total, transpose_product(block, duals, precision_of(move)), Keep(scores)


def _duals(loss: SmoothLoss, scores: Array, *data: Array) -> tuple[Keep]:
    return (Keep(loss.evaluate(scores, *data)[1]),)


def _sums(loss: SmoothLoss, rate: float, scores: Array, *data: Array) -> tuple[Array]:
    """For each class, its curvature and the number of rows that matter to it."""
    curvature = loss.curvature(scores, *data)
    return (stacked([curvature.sum(0), (rate * curvature).clip(None, 1).sum(0)]),)


def _cautious_curvature(loss: SmoothLoss, scores: Array, labels: Array, cost: Array) -> Array:
    """A class that has lost its own rows has next to no curvature, and its step would overshoot wildly."""
    xp, curvature, own = namespace(scores), loss.curvature(scores, labels, cost), own_class(labels)
    is_lost = scores[own] < xp.amax(scores, axis=1)
    curvature[own] = xp.maximum(curvature[own], like(_CAUTION * cost, curvature) * is_lost)
    return curvature


def _mean_curvature(loss: SmoothLoss, scores: Array, *data: Array) -> Array:
    return loss.curvature(scores, *data).mean(1)[:, None]
