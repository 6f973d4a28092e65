"""Minimise one smooth objective by L-BFGS, whose preconditioner is rebuilt when that should save time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from linlens.rows import PerRow
from linlens.rows.arrays import Array, Precision
from linlens.solve.minimize import Batch, Iterate, minimize
from linlens.solve.newton import costs
from linlens.solve.newton.curvature import Curvature, build, curvature_at
from linlens.solve.newton.joint_curvature import joint_curvature, joint_seconds
from linlens.solve.newton.lbfgs import Lbfgs
from linlens.solve.newton.line_search import full_step_if_good, search_line
from linlens.solve.newton.objective import Objective, Point, dot

# A model may take as long to build as this many steps, or this share of the time spent so far.
_BUDGET_STEPS = 2
_BUDGET_SHARE = 0.25
# A step with a fresh model usually shrinks the squared gradient by about this factor.
_FRESH_RATE = 0.3
# The rate of convergence is judged over this many steps.
_RATE_WINDOW = 4
# A rebuild loses the history, which a long fit needs most. So a model serves for this share of the steps.
_LIFE_PER_STEP = 0.15
# An exact Hessian is rebuilt at once if it costs this many steps; after a blocked step, this many for each
# step that it has served.
_CHEAP_HESSIAN, _BLOCKED_HESSIAN = 1.5, 40
_MOST_CONJUGATE_STEPS, _CONJUGATE_REDUCTION = 500, 1e-16
# Early on the outputs' curvatures change too fast to be worth a factor each.
# Their own factors come from fewer rows, and each costs about that share of the shared one.
_SHARED_STEPS, _OWN_SHARE = 6, 0.1
_TINY = 1e-300
# A step shorter than this was cut short by rows that entered or left the curved part of the loss.
_BLOCKED_LENGTH = 0.8


class SampledLbfgs(Lbfgs):
    """`goal` is the gap that the caller is after, and only times the rebuilds."""

    def __init__(self, objective: Objective, goal: float, curvature: Curvature | None = None) -> None:
        super().__init__(objective, curvature)
        self._goal, self._spent, self._shared, self._is_fresh = goal, 0.0, False, False
        self._gaps: list[float] = []  # since the last build
        self.unscaled = curvature is None  # whether a whole first step would be a wasted trial
        self.precise = curvature is not None and curvature.precision == "float64"
        self.decrement = math.inf  # twice the predicted distance to the minimum, before the last step

    def direction(self, iterate: Iterate[Point]) -> Array | None:
        self._is_fresh = False
        direction = super().direction(iterate)
        self.decrement = -float(dot(iterate.point.gradient, direction))
        if 0 < self.decrement < math.inf:
            return direction
        if self._is_fresh:
            return None
        self._curvature, self._history, self._last = None, None, ()
        return self.direction(iterate)

    def _build(self, point: Point) -> Curvature:
        many = self.objective.loss.coupled or self.objective.separate
        self._shared = many and (not point.has_weights or (self._shared and self.steps < _SHARED_STEPS))
        precise = self.precise or self.steps >= costs.FLOAT32_STEPS
        model = model_at(self.objective, point, self._spent, precise=precise, shared=self._shared)
        self.precise, self._is_fresh = model.precision == "float64", True
        self._gaps, self._spent = self._gaps[-1:], self._spent + model.seconds
        return model

    def _is_outdated(self, iterate: Iterate[Point]) -> bool:
        objective, model, outputs, gaps = self.objective, self.curvature, len(iterate.point.theta), self._gaps
        step_cost = costs.step_seconds(objective.rows, outputs, model.values)
        gaps.append(float(np.median(iterate.gap)) if objective.separate else iterate.gap)
        self._spent, price = self._spent + step_cost, model.seconds / step_cost
        blocked = objective.piecewise and iterate.length < _BLOCKED_LENGTH
        if model.complete and price <= (_BLOCKED_HESSIAN * len(gaps) if blocked else _CHEAP_HESSIAN):
            return True
        life = max(_RATE_WINDOW, price, _LIFE_PER_STEP * self.steps)
        ripe = self.steps >= _SHARED_STEPS if self._shared else len(gaps) >= life
        price *= outputs * _OWN_SHARE if self._shared else 1
        return ripe and _worth_rebuilding(gaps, self._goal, price)


def descend(model: SampledLbfgs, point: Point, max_steps: float = math.inf) -> Iterator[Iterate[Point]]:
    """Yield after each step, until rounding stops all progress."""
    start = Iterate(point, point.value)
    return minimize(start, model, partial(_step, model), Batch(), model.objective.work, max_steps)


def _step(model: SampledLbfgs, iterate: Iterate[Point], direction: Array) -> Iterate[Point]:
    objective, point = model.objective, iterate.point
    if objective.piecewise:
        point, length = search_line(objective, point, direction)
    elif model.unscaled and iterate.length is None:
        point, length = search_line(objective, point, direction, guess=float(point.has_weights))
    else:
        point, length = full_step_if_good(objective, point, direction, model.decrement)
    gap = float(model.curvature.residual(point)) / (abs(point.value) + _TINY)
    return Iterate(point, point.value, gap, length)


def model_at(
    objective: Objective,
    point: Point,
    spent: float = 0.0,
    *,
    precise: bool = False,
    curvature: PerRow | None = None,
    shared: bool = False,
) -> Curvature:
    """A model worth building after `spent` seconds of steps."""
    outputs = len(point.theta)
    seconds = max(_BUDGET_STEPS * costs.step_seconds(objective.rows, outputs), spent * _BUDGET_SHARE)
    seconds /= outputs if shared and objective.separate else 1
    if objective.loss.coupled and joint_seconds(objective.rows, outputs) <= seconds:
        return joint_curvature(objective, point)
    if curvature is None:
        curvature = curvature_at(objective, point)
    precision: Precision = "float64" if precise else objective.design.precision
    shared = shared or not (objective.loss.coupled or objective.separate)
    return build(objective, point, curvature, seconds, precision, shared)


def newton_step(objective: Objective, point: Point, enough: float = 0.0) -> tuple[Array, bool]:
    """By preconditioned conjugate gradients, down to a decrement of `enough`; and whether they converged."""
    model = model_at(objective, point, spent=1.0)
    step, remainder = 0 * point.theta, -point.gradient
    search = model.solve(remainder)
    size = first = float(dot(remainder, search))
    for _ in range(_MOST_CONJUGATE_STEPS):
        if size <= max(_CONJUGATE_REDUCTION * first, enough):
            return step, True
        product = objective.hessian_times(point, search)
        curvature = float(dot(search, product))
        if not curvature > 0:
            break
        step, remainder = step + size / curvature * search, remainder - size / curvature * product
        solved = model.solve(remainder)
        size, before = float(dot(remainder, solved)), size
        search = solved + size / before * search
    return step, False


def _worth_rebuilding(gaps: list[float], goal: float, price: float) -> bool:
    """Compare the steps that remain at the recent rate with a rebuild's `price` and the steps after it."""
    window = min(len(gaps) - 1, _RATE_WINDOW)
    rate = (gaps[-1] / max(gaps[-1 - window], _TINY)) ** (1 / window)
    if not 0 < rate < 1:
        return True
    distance = math.log(max(goal, _TINY)) - math.log(gaps[-1])
    return distance / math.log(rate) > price + distance / math.log(_FRESH_RATE)
