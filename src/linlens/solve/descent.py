"""The one loop that minimises every smooth objective: L-BFGS around a model of the Hessian.

With a fresh, complete model and no history it is Newton's method. With a stale or sampled one, the
history corrects the model as conjugate gradients would. The model is rebuilt when that is predicted to
be quicker than going on without.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from linlens.rows import PerRow
from linlens.rows.arrays import Array, Precision
from linlens.rows.threads import stop_if_abandoned
from linlens.solve import costs
from linlens.solve.curvature import Curvature, build, curvature_at, reduced_gradient
from linlens.solve.joint_curvature import joint_curvature, joint_seconds
from linlens.solve.line_search import score_difference, search_line
from linlens.solve.losses import Ramp
from linlens.solve.objective import Objective, Point, dot

_HISTORY = 12
# A full step stands if the derivative along it ends between these multiples of where it began.
_ACCEPTED_SLOPES = (-0.4, 0.6)
# A step with a fresh model usually shrinks the squared gradient by about this factor.
_FRESH_RATE = 0.2
# Steps without a better value or gradient, after which rounding is taken to be in control.
_PATIENCE = 12
_VALUE_NOISE = 1e-15
# After this many steps, float32's own error may be what holds the solve back.
_FLOAT32_STEPS = 100


@dataclass(frozen=True)
class Iterate:
    point: Point
    model: Curvature
    decrement: float  # twice the predicted distance to the minimum, before the step that led here
    length: float

    @property
    def residual(self) -> float:
        """Half the squared gradient: its share of the duality gap."""
        reduced = reduced_gradient(self.point.gradient, self.model.centers)
        return 0.5 * float(dot(reduced, reduced))


@dataclass(frozen=True)
class _Pair:
    move: Array
    turn: Array  # the gradient's change
    solved_turn: Array  # the model's solve of that, so that a step needs only one solve
    product: Array


def model_at(
    objective: Objective,
    point: Point,
    spent: float = 0.0,
    precision: Precision | None = None,
    curvature: PerRow | None = None,
) -> Curvature:
    """A model worth building after `spent` seconds of steps."""
    outputs = len(point.theta)
    seconds = max(2 * costs.step_seconds(objective.rows, outputs), spent / 4)
    if outputs > 1 and joint_seconds(objective.rows, outputs) <= 4 * seconds:
        return joint_curvature(objective, point)
    if curvature is None:
        curvature = curvature_at(objective, point)
    at_origin = outputs > 1 and not bool(point.theta[:, :-1].any())
    return build(objective, curvature, outputs, seconds, precision or objective.design.precision, at_origin)


def descend(
    objective: Objective, point: Point, goal: float, model: Curvature | None = None, *, stale: bool = False
) -> Iterator[Iterate]:
    """Yield after each step, and end only when rounding stops all progress.

    `goal` is the residual that the caller is after, as a share of the value. It only times the rebuilds.
    A `stale` model is not used, but tells which precision its successor needs.
    """
    kinked = isinstance(objective.loss, Ramp)
    history: deque[_Pair] = deque(maxlen=_HISTORY)
    residuals: list[float] = []
    spent, idle, best_value, best_residual = 0.0, 0, math.inf, math.inf
    fresh, length = False, 0.0 if model is None else 1.0
    solved = None if model is None or stale else model.solve(point.gradient)
    for count in range(1 << 62):
        stop_if_abandoned()
        if model is None or solved is None:
            precise = count >= _FLOAT32_STEPS or (model is not None and model.precision == "float64")
            model = model_at(objective, point, spent, "float64" if precise else None)
            solved, fresh, residuals = model.solve(point.gradient), True, residuals[-1:]
            history.clear()
            spent += model.seconds
        direction = _direction(point.gradient, solved, history)
        decrement = -float(dot(point.gradient, direction))
        if not 0 < decrement < math.inf:
            if fresh:
                return
            solved = None
            continue
        moved, length = _advance(objective, point, direction, decrement, kinked, 0.7 < length < 1.5)
        objective.work.steps += 1
        iterate = Iterate(moved, model, decrement, length)
        yield iterate

        residuals.append(iterate.residual)
        better = (
            moved.value < best_value - _VALUE_NOISE * abs(moved.value) or residuals[-1] < best_residual / 2
        )
        idle = 0 if better else idle + 1
        if idle >= _PATIENCE:
            return
        if better:
            best_value, best_residual = min(best_value, moved.value), min(best_residual, residuals[-1])
        step_cost = costs.step_seconds(objective.rows, len(point.theta), model.values)
        spent += step_cost
        price = model.seconds / step_cost
        if _worth_rebuilding(residuals, goal * abs(moved.value), price, kinked and length < 0.8):
            solved = None
        else:
            before, solved = solved, model.solve(moved.gradient)
            move, turn = moved.theta - point.theta, moved.gradient - point.gradient
            product = dot(move, turn)
            if product > 0:
                history.append(_Pair(move, turn, solved - before, product))
        point, fresh = moved, False


def _direction(gradient: Array, solved: Array, history: deque[_Pair]) -> Array:
    """The two-loop recursion, with the model as its first guess."""
    shares = []
    for pair in reversed(history):
        shares.append(dot(pair.move, gradient) / pair.product)
        gradient = gradient - shares[-1] * pair.turn
        solved = solved - shares[-1] * pair.solved_turn
    if history:
        solved = solved * (history[-1].product / dot(history[-1].turn, history[-1].solved_turn))
    for pair, share in zip(history, reversed(shares), strict=True):
        solved += (share - dot(pair.turn, solved) / pair.product) * pair.move
    return -solved


def _advance(
    objective: Objective, point: Point, direction: Array, decrement: float, kinked: bool, hopeful: bool
) -> tuple[Point, float]:
    """A full step takes one pass and a searched one takes two, so try the full one when it may stand."""
    if kinked or not hopeful:
        change = objective.score_change(direction)
        return search_line(objective, point, direction, change, 0.01 if kinked else 0.1)
    moved = objective.step(point, direction)
    slope = -float(dot(moved.gradient, direction)) / decrement
    if _ACCEPTED_SLOPES[0] <= slope <= _ACCEPTED_SLOPES[1] and (
        slope >= 0 or moved.value <= point.value * (1 + 1e-6)
    ):
        return moved, 1.0
    (change,) = objective.rows.each(score_difference, moved.scores, point.scores)
    return search_line(objective, point, direction, change, 0.1)


def _worth_rebuilding(residuals: list[float], goal: float, price: float, blocked: bool) -> bool:
    """`price` is in steps. `blocked` says that rows which the model does not know cut the last step short."""
    steps = len(residuals)
    if price <= 1.5 or (blocked and price <= 40 * steps):
        return True
    if steps < max(3, price / 2):
        return False
    window = min(steps - 1, 4)
    rate = (residuals[-1] / max(residuals[-1 - window], 1e-300)) ** (1 / window)
    if not 0 < rate < 1:
        return True
    distance = math.log(max(goal, 1e-300)) - math.log(residuals[-1])
    return distance / math.log(rate) > price + distance / math.log(_FRESH_RATE)
