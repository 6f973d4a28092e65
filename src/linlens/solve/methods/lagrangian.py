"""The method of multipliers for an SVM: a sequence of smooth problems whose limit is the kinked one.

With shortfall `r = 1 - sign * score` and shares `a = alpha / cost`, a round minimises the `Ramp` loss
whose shares are `clip(a + sigma * r, 0, cap)`, adopts those shares, and raises sigma.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from linlens.rows import Keep, PerRow
from linlens.rows.arrays import Array, namespace
from linlens.solve.bounds import BinaryLoss
from linlens.solve.design import Design
from linlens.solve.losses import Ramp
from linlens.solve.newton.curvature import Curvature
from linlens.solve.newton.descent import descend, model_at, residual_at
from linlens.solve.newton.line_search import search_line
from linlens.solve.newton.objective import Objective, Point, dot, weight_dot
from linlens.solve.problem import Work

_TINY = 1e-300
_SUM_NOISE = 1e-14
# Margins that together miss 1 by less than this are mended by stretching the weights, whatever C is.
_STRETCHED = 1e-7
# A round ends when its last decrement is this share of how far it has moved the multipliers.
_INNER_ACCURACY = 0.2
# How sigma grows after a round of at most so many steps: slowly while the support is still changing.
_GROWTH = ((1, 10.0), (2, 4.0), (6, 2.5), (math.inf, 2.0))
_SAMPLED_GROWTH = 2.2  # while the model is a sample, a short round says little
# Without a factor a steeper ramp means more steps, so sigma stays while the moves shrink this fast.
_GOOD_ROUND = 0.3
# Beyond this, one rounding error in a score would move a share across much of its range.
_STEEPEST_HINGE = 1e9


@dataclass(frozen=True)
class Margins:
    """One binary problem. `linear` and `constant` stand for rows that are held at their bound."""

    design: Design
    loss: BinaryLoss
    sign: PerRow
    cost: PerRow
    work: Work
    max_steps: int
    linear: Array | None = None
    constant: float = 0.0


@dataclass(frozen=True)
class State:
    """Where the method stands, and its estimate of the duality gap in two parts."""

    point: Point  # its slopes are the multipliers, times -sign
    model: Curvature
    sigma: float  # for the round that follows
    primal: float
    slack: float  # from multipliers that disagree with the margins
    residual: float  # from weights that disagree with the multipliers
    moved: float = math.inf  # how far this round has taken the multipliers
    finished: bool = False  # the last step of its round

    @property
    def gap(self) -> float:
        return (self.slack + self.residual) / max(self.primal, _TINY)


def smoothed(problem: Margins, multipliers: PerRow, sigma: float) -> Objective:
    """The round that starts from these multipliers (or slopes: the sign is ignored)."""
    # The squared hinge's dual has a quadratic term, which damps the old shares.
    kept = 1 / (1 + sigma / 2) if problem.loss == "squared_hinge" else 1.0
    rate = sigma * kept if math.isfinite(sigma) else 2.0
    (anchor,) = problem.design.rows.each(_anchor, multipliers, problem.cost, kept, rate)
    ramp = Ramp(rate, 1.0 if problem.loss == "hinge" else None)
    return Objective(problem.design, ramp, (problem.sign, problem.cost, anchor), problem.work, problem.linear)


def first_round(
    problem: Margins, theta: Array, multipliers: PerRow, sigma: float, goal: float
) -> Iterator[State]:
    """Yield after each step; the last state is `finished`. `goal` is the gap that the caller is after."""
    objective = smoothed(problem, multipliers, sigma)
    return _round(problem, objective, objective.at(theta), sigma, goal, None, None)


def next_round(problem: Margins, state: State, goal: float) -> Iterator[State]:
    """Adopt the multipliers, and begin with the step that would be exact if the same rows stayed free.

    A steeper ramp throws most free rows off it, only for Newton's method to bring them back a few at a
    time. Predicting with the old set halves the steps.
    """
    objective, model = smoothed(problem, state.point.slopes, state.sigma), state.model
    point = objective.with_scores(state.point, state.point.theta, state.point.scores)
    if model.diagonal:  # too rough to predict with
        return _round(problem, objective, point, state.sigma, goal, state, model)
    curvature, unclipped = objective.rows.each(
        _as_if_free, objective.loss, state.point.slopes, point.scores, point.slopes, *objective.data
    )
    gradient = point.gradient + objective.pull_between(point.slopes, unclipped)
    model = model_at(objective, point, precise=model.precision == "float64", curvature=curvature)
    direction = -model.solve(gradient)
    if float(dot(direction, point.gradient)) < 0:
        point, _ = search_line(objective, point, direction)
    return _round(problem, objective, point, state.sigma, goal, state, model)


def assess(problem: Margins, point: Point, model: Curvature, sigma: float) -> State:
    per_row = (point.scores, point.slopes, problem.sign, problem.cost)
    loss, slack, needless, violation, mass = map(
        float, problem.design.rows.each(_gap_terms, problem.loss, *per_row)
    )
    primal = loss + float(0.5 * weight_dot(point.theta, point.theta)) + problem.constant
    if problem.linear is not None:
        primal += float(dot(problem.linear, point.theta))
    residual = residual_at(point, model)
    if problem.loss == "hinge":
        # Evening out the classes' multipliers costs this bound in first order.
        residual += max(abs(float(point.gradient[0, -1])) - _SUM_NOISE * primal, 0.0)
        if violation < _STRETCHED and problem.linear is None:
            slack = min(slack, 4 * violation * mass)
    return State(point, model, sigma, primal, slack + needless, residual)


def _round(
    problem: Margins,
    objective: Objective,
    point: Point,
    sigma: float,
    goal: float,
    last: State | None,
    model: Curvature | None,
) -> Iterator[State]:
    state, steps, stalled = None, 0, True
    for iterate in descend(objective, point, goal, model, stale=model is not None and model.complete):
        state, steps = assess(problem, iterate.point, iterate.model, sigma), steps + 1
        if state.slack > 0.7 * goal * state.primal:
            (moved,) = objective.rows.each(_moved, objective.loss, iterate.point.slopes, *objective.data[1:])
            state = replace(state, moved=state.slack if problem.loss == "squared_hinge" else float(moved))
            if _is_settled(state, iterate.decrement):
                stalled = False
                break
        yield state
    if state is None:
        problem.work.steps += 1
        state = assess(problem, point, model or model_at(objective, point), sigma)
    if math.isfinite(sigma):
        sigma *= _growth(state, last, steps, stalled)
    yield replace(
        state, sigma=min(sigma, _STEEPEST_HINGE) if problem.loss == "hinge" else sigma, finished=True
    )


def _is_settled(state: State, decrement: float) -> bool:
    if state.model.diagonal:  # its decrement is no guide, but the residual bounds the true one
        return state.residual <= _INNER_ACCURACY * state.moved
    return decrement <= _INNER_ACCURACY * state.moved or state.residual <= 0.01 * state.slack


def _growth(state: State, last: State | None, steps: int, stalled: bool) -> float:
    if (
        stalled
        and max(state.slack, _SUM_NOISE * state.primal) < state.residual
        and state.slack < 1e-6 * state.primal
    ):
        return 0.1  # rounding errors in the multipliers grow with sigma
    if state.model.complete:
        return next(growth for most, growth in _GROWTH if steps <= most)
    if state.model.diagonal and (last is None or state.moved < _GOOD_ROUND * last.moved):
        return 1.0
    return _SAMPLED_GROWTH


def _anchor(multipliers: Array, cost: Array, kept: float, rate: float) -> tuple[Keep]:
    return (Keep(kept * abs(multipliers) / cost.clip(_TINY, None) + rate),)


def _as_if_free(
    ramp: Ramp, before: Array, scores: Array, slopes: Array, sign: Array, cost: Array, anchor: Array
) -> tuple[Keep, Keep]:
    free = (before != 0) if ramp.cap is None else (before != 0) & (abs(before) < cost)
    unclipped = -sign * cost * ramp.unclipped(scores, sign, anchor)
    return Keep(ramp.rate * cost * free), Keep(namespace(scores).where(free, unclipped, slopes))


def _moved(ramp: Ramp, slopes: Array, cost: Array, anchor: Array) -> tuple[Array]:
    """In units of the objective."""
    return (cost @ (abs(slopes) / cost.clip(_TINY, None) - anchor + ramp.rate) ** 2 / ramp.rate,)


def _gap_terms(loss: BinaryLoss, scores: Array, slopes: Array, sign: Array, cost: Array) -> tuple[Any, ...]:
    """The true loss; its Fenchel gap from rows short of the margin, and from rows beyond it; two sums."""
    shortfall, multipliers = 1 - sign * scores, abs(slopes)
    violation = shortfall.clip(0, None)
    needless = multipliers @ (violation - shortfall)
    if loss == "hinge":
        return (
            cost @ violation,
            (cost - multipliers) @ violation,
            needless,
            (violation * (cost > 0)).sum(),
            multipliers.sum(),
        )
    if loss == "hard":
        return 0.0, multipliers @ violation, needless, 0.0, 0.0
    return (
        cost @ violation**2,
        cost @ (violation - multipliers / (2 * cost).clip(_TINY, None)) ** 2,
        needless,
        0.0,
        0.0,
    )
