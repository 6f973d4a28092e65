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
from linlens.solve.curvature import Curvature, curvature_at
from linlens.solve.descent import Iterate, descend, model_at
from linlens.solve.design import Design
from linlens.solve.line_search import search_line
from linlens.solve.losses import Ramp
from linlens.solve.objective import Objective, Point, dot, weight_dot
from linlens.solve.problem import Work

_TINY = 1e-300
# A round ends when its last decrement is this share of how far it has moved the multipliers.
_INNER_ACCURACY = 0.3
# How sigma grows after a round of at most so many steps: slowly while the support is still changing.
_GROWTH = ((1, 10.0), (2, 4.0), (6, 2.5), (math.inf, 2.0))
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
    linear: Array | None = None
    constant: float = 0.0


@dataclass(frozen=True)
class Round:
    """Where the method stands, and its estimate of the duality gap in two parts."""

    objective: Objective
    point: Point
    model: Curvature | None
    sigma: float
    primal: float
    slack: float  # from multipliers that disagree with the margins
    residual: float  # from weights that disagree with the multipliers
    finished: bool  # the last step of its round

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


def rounds(
    problem: Margins, objective: Objective, point: Point, sigma: float, goal: float, model: Curvature | None
) -> Iterator[Round]:
    """Yield after every step, for as long as the caller wants more. `goal` is the gap it is after."""
    while True:
        state, steps = None, 0
        for steps, iterate in enumerate(descend(objective, point, goal, model, stale=True), 1):
            state = _assess(problem, objective, iterate, sigma, goal)
            yield state
            if state.finished:
                break
        if state is None or not state.finished:
            if model is None or state is not None:
                model = model_at(objective, point) if state is None else state.model
            assert model is not None
            problem.work.steps += state is None
            last = Iterate(point if state is None else state.point, model, 0.0, 0.0)
            state = replace(_assess(problem, objective, last, sigma, goal), finished=True)
            yield state
        sigma *= next(growth for most, growth in _GROWTH if steps <= most)
        if problem.loss == "hinge":
            sigma = min(sigma, _STEEPEST_HINGE)
        objective, point, model = next_round(problem, objective, state.point, sigma, state.model)


def next_round(
    problem: Margins, objective: Objective, point: Point, sigma: float, model: Curvature | None
) -> tuple[Objective, Point, Curvature | None]:
    """Adopt the multipliers, and take the step that would be exact if the same rows stayed free.

    A steeper ramp throws most free rows off it, only for Newton's method to bring them back a few at a
    time. Predicting with the old set halves the steps.
    """
    rows, following = objective.rows, smoothed(problem, point.slopes, sigma)
    before = curvature_at(objective, point)
    point = following.with_scores(point, point.theta, point.scores)
    curvature, unclipped = rows.each(
        _as_if_free, following.loss, before, point.scores, point.slopes, *following.data
    )
    gradient = point.gradient + following.pull_between(point.slopes, unclipped)
    model = model_at(following, point, precision=model and model.precision, curvature=curvature)
    direction = -model.solve(gradient)
    if float(dot(direction, point.gradient)) < 0:
        point, _ = search_line(following, point, direction, following.score_change(direction), 0.01)
    return following, point, model


def _assess(problem: Margins, objective: Objective, iterate: Iterate, sigma: float, goal: float) -> Round:
    point, residual = iterate.point, iterate.residual
    parts = objective.rows.each(
        _gap_terms, problem.loss, objective.loss, point.scores, point.slopes, *objective.data
    )
    total, slack, moved = (float(part) for part in parts)
    primal = total + problem.constant + 0.5 * float(weight_dot(point.theta, point.theta))
    if problem.linear is not None:
        primal += float(dot(problem.linear, point.theta))
    settled = iterate.decrement <= _INNER_ACCURACY * moved or residual <= 0.01 * slack
    finished = settled and slack > 0.7 * goal * primal
    return Round(objective, point, iterate.model, sigma, primal, slack, residual, finished)


def _anchor(multipliers: Array, cost: Array, kept: float, rate: float) -> tuple[Keep]:
    return (Keep(kept * abs(multipliers) / cost.clip(_TINY, None) + rate),)


def _as_if_free(
    ramp: Ramp, before: Array, scores: Array, slopes: Array, sign: Array, cost: Array, anchor: Array
) -> tuple[Keep, Keep]:
    free = before > 0
    unclipped = -sign * cost * ramp.unclipped(scores, sign, anchor)
    return Keep(ramp.rate * cost * free), Keep(namespace(scores).where(free, unclipped, slopes))


def _gap_terms(
    loss: BinaryLoss, ramp: Ramp, scores: Array, slopes: Array, sign: Array, cost: Array, anchor: Array
) -> tuple[Any, ...]:
    """The true loss, its Fenchel gap with the multipliers, and how far this round has moved them."""
    shortfall, multipliers, safe_cost = 1 - sign * scores, abs(slopes), cost.clip(_TINY, None)
    shares, violation = multipliers / safe_cost, shortfall.clip(0, None)
    if loss == "squared_hinge":
        slack = cost @ (violation - shares / 2) ** 2 + multipliers @ (violation - shortfall)
        return cost @ violation**2, slack, slack
    moved = cost @ (shares - (anchor - ramp.rate)) ** 2 / ramp.rate
    if loss == "hard":
        return 0.0, multipliers @ abs(shortfall), moved
    return cost @ violation, (cost - multipliers) @ violation + multipliers @ (violation - shortfall), moved
