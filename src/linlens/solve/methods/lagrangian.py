"""The method of multipliers for an SVM: a sequence of smooth problems whose limit is the kinked one.

A multiplier over its cost is a *share* a. A round minimises the augmented Lagrangian, the `Ramp` loss
with shares `clip(a + sigma * (1 - sign * score), 0, cap)`. It then adopts those shares, and raises sigma.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from linlens.rows import Keep, PerRow
from linlens.rows.arrays import Array, namespace, stacked
from linlens.solve.design import Design
from linlens.solve.losses import HardMargin, MarginLoss
from linlens.solve.newton.curvature import Curvature
from linlens.solve.newton.descent import SampledLbfgs, descend, model_at
from linlens.solve.newton.line_search import search_line
from linlens.solve.newton.objective import Objective, Point, column_dots, dot
from linlens.solve.penalties import Penalty
from linlens.solve.problem import Attached, Request, Work

_TINY = 1e-300
_SUM_NOISE = 1e-14  # the relative rounding error of a sum over the rows
# Violations that add up to less than this are removed by scaling the weights up, at a price that is this
# many times their total times that of the multipliers, whatever C is.
_STRETCHED, _STRETCH_PRICE = 1e-7, 4
# A round ends when Newton's decrement is this share of the multipliers' move (Rockafellar's criterion).
INNER_ACCURACY = 0.2
# Once complementary slackness takes no more than this share of the goal, the round is the last.
LAST_ROUND = 0.7
# How sigma grows after a round of at most so many steps: slowly while the support is still changing.
GROWTH = ((1, 10.0), (2, 4.0), (6, 2.5), (math.inf, 2.0))
_SAMPLED_GROWTH = 2.2  # with a sampled Hessian, the number of steps is no guide
# Without a factor a larger sigma means more steps, so it stays while the moves shrink this fast.
_GOOD_ROUND = 0.3
# Rounding errors in the multipliers grow with sigma. It is cut if they stall a round at less than this slack.
_RETREAT, _RETREAT_SLACK = 0.1, 1e-6
# Beyond this, one rounding error in a score would move a share across much of its range.
STEEPEST_HINGE = 1e9


@dataclass(frozen=True)
class Ramp:
    """The loss whose multiplier over its cost is `clip(anchor - rate * sign * score, 0, cap)`.

    It is the squared hinge for `anchor = rate = 2` with no cap, and every augmented Lagrangian of an SVM.
    """

    rate: Any  # one, or one for each column
    cap: float | None
    coupled: ClassVar[bool] = False

    def unclipped(self, scores: Array, sign: Array, anchor: Array) -> Array:
        return anchor - self.rate * sign * scores

    def value_and_duals(self, scores: Array, sign: Array, cost: Array, anchor: Array) -> tuple[Array, Array]:
        raw = self.unclipped(scores, sign, anchor)
        share = raw.clip(0, self.cap)
        multipliers = cost * share
        return multipliers * (raw - 0.5 * share) / self.rate, -sign * multipliers

    def curvature(self, scores: Array, sign: Array, cost: Array, anchor: Array) -> Array:
        raw = self.unclipped(scores, sign, anchor)
        return self.rate * cost * (raw == raw.clip(0, self.cap))

    def along(
        self, scores: Array, change: Array, sign: Array, cost: Array, anchor: Array
    ) -> tuple[Array, Array]:
        raw = self.unclipped(scores, sign, anchor)
        share, weighted = raw.clip(0, self.cap), cost * change
        first, second = column_dots(weighted * sign, share), column_dots(weighted, change * (raw == share))
        return -first, self.rate * second


@dataclass(frozen=True)
class SvmProblem:
    """One binary problem. `linear` and `constant` stand for rows that are held at their bound."""

    design: Design
    loss: MarginLoss
    penalty: Penalty
    sign: PerRow
    cost: PerRow
    work: Work
    max_steps: int
    linear: Array | None = None
    constant: float = 0.0

    @classmethod
    def of(cls, problem: Attached, request: Request) -> SvmProblem:
        assert isinstance(problem.loss, MarginLoss)
        parts = (problem.loss, problem.penalty, problem.target, problem.cost)
        return cls(problem.design, *parts, request.work, request.max_steps)


@dataclass(frozen=True)
class State:
    """Where the method stands, and its estimate of the duality gap in two parts."""

    point: Point  # the multipliers are `-sign * point.duals`
    model: Curvature
    sigma: float  # for the round that follows
    primal: float
    slack: float  # what complementary slackness misses by
    residual: float  # what stationarity misses by: half the squared gradient
    moved: float = math.inf  # how far this round has taken the multipliers
    finished: bool = False  # the last step of its round

    @property
    def gap(self) -> float:
        return (self.slack + self.residual) / max(self.primal, _TINY)


def smoothed(problem: SvmProblem, multipliers: PerRow, sigma: float) -> Objective:
    """The round that starts from these multipliers (their signs are ignored)."""
    # The squared hinge's dual has a quadratic term, which damps the old shares.
    kept = 1 / (1 + sigma * softness) if (softness := problem.loss.softness) else 1.0
    rate = sigma * kept if math.isfinite(sigma) else 1 / softness
    (anchor,) = problem.design.rows.each(anchor_of, multipliers, problem.cost, kept, rate)
    ramp, data = Ramp(rate, problem.loss.cap), (problem.sign, problem.cost, anchor)
    return Objective(
        problem.design, ramp, data, problem.penalty, problem.work, problem.linear, piecewise=True
    )


def first_round(
    problem: SvmProblem, theta: Array, multipliers: PerRow, sigma: float, goal: float
) -> Iterator[State]:
    """Yield after each step; the last state is `finished`. `goal` is the gap that the caller is after."""
    objective = smoothed(problem, multipliers, sigma)
    return _round(problem, objective, objective.at(theta), sigma, goal, None, None)


def next_round(problem: SvmProblem, state: State, goal: float) -> Iterator[State]:
    """Adopt the multipliers, and begin with the step that would be exact if the same rows stayed free.

    A row is *free* if its multiplier is strictly between its bounds. A larger sigma pushes most of them to a
    bound, only for Newton's method to free them again a few at a time. This predictor step halves the steps.
    """
    objective, model = smoothed(problem, state.point.duals, state.sigma), state.model
    point = objective.with_scores(state.point, state.point.theta, state.point.scores)
    if model.diagonal:  # too rough to predict with
        return _round(problem, objective, point, state.sigma, goal, state, model)
    per_row = (state.point.duals, point.scores, point.duals, *objective.data)
    curvature, unclipped = objective.rows.each(_as_if_free, objective.loss, *per_row)
    gradient = point.gradient + objective.gradient_between(point.duals, unclipped)
    model = model_at(objective, point, precise=model.precision == "float64", curvature=curvature)
    direction = -model.solve(gradient)
    if float(dot(direction, point.gradient)) < 0:
        point, _ = search_line(objective, point, direction)
    return _round(problem, objective, point, state.sigma, goal, state, model)


def assess(problem: SvmProblem, point: Point, model: Curvature, sigma: float) -> State:
    per_row = (point.scores, point.duals, problem.sign, problem.cost)
    (terms,) = problem.design.rows.each(_gap_terms, problem.loss, *per_row)
    loss, slack, beyond, violation, mass = terms.tolist()
    primal = loss + float(problem.penalty.terms(point.theta[:, :-1]).sum()) + problem.constant
    if problem.linear is not None:
        primal += float(dot(problem.linear, point.theta))
    residual = float(model.residual(point))
    if problem.loss.cap:
        # Balancing the two classes' multipliers lowers the hinge's dual in first order.
        residual += max(abs(float(point.gradient[0, -1])) - _SUM_NOISE * primal, 0.0)
        if violation < _STRETCHED and problem.linear is None:
            slack = min(slack, _STRETCH_PRICE * violation * mass)
    return State(point, model, sigma, primal, slack + beyond, residual)


def _round(
    problem: SvmProblem,
    objective: Objective,
    point: Point,
    sigma: float,
    goal: float,
    last: State | None,
    model: Curvature | None,
) -> Iterator[State]:
    state, steps, stalled = None, 0, True
    # A whole Hessian is out of date after the predictor step, but tells which precision the next one needs.
    hessian = SampledLbfgs(objective, goal, None if model is None or model.complete else model)
    hessian.precise = model is not None and model.precision == "float64"
    for iterate in descend(hessian, point):
        state, steps = assess(problem, iterate.point, hessian.curvature, sigma), steps + 1
        if state.slack > LAST_ROUND * goal * state.primal:
            (moved,) = objective.rows.each(_moved, objective.loss, iterate.point.duals, *objective.data[1:])
            state = replace(state, moved=state.slack if problem.loss.softness else float(moved))
            # A diagonal's decrement is no guide, but the residual bounds the true one.
            decrement = state.residual if state.model.diagonal else hessian.decrement
            if decrement <= INNER_ACCURACY * state.moved:
                stalled = False
                break
        yield state
    if state is None:
        problem.work.steps += 1
        state = assess(problem, point, model or model_at(objective, point), sigma)
    if math.isfinite(sigma):
        sigma *= _growth(state, last, steps, stalled)
    yield replace(state, sigma=min(sigma, STEEPEST_HINGE) if problem.loss.cap else sigma, finished=True)


def _growth(state: State, last: State | None, steps: int, stalled: bool) -> float:
    noisy = stalled and state.residual > max(state.slack, _SUM_NOISE * state.primal)
    if noisy and state.slack < _RETREAT_SLACK * state.primal:
        return _RETREAT
    if state.model.complete:
        return next(growth for most, growth in GROWTH if steps <= most)
    if state.model.diagonal and (last is None or state.moved < _GOOD_ROUND * last.moved):
        return 1.0
    return _SAMPLED_GROWTH


def anchor_of(multipliers: Array, cost: Array, kept: float, rate: float) -> tuple[Keep]:
    return (Keep(kept * abs(multipliers) / cost.clip(_TINY, None) + rate),)


def _as_if_free(
    ramp: Ramp, before: Array, scores: Array, duals: Array, sign: Array, cost: Array, anchor: Array
) -> tuple[Keep, Keep]:
    free = (before != 0) if ramp.cap is None else (before != 0) & (abs(before) < cost)
    unclipped = -sign * cost * ramp.unclipped(scores, sign, anchor)
    return Keep(ramp.rate * cost * free), Keep(namespace(scores).where(free, unclipped, duals))


def _moved(ramp: Ramp, duals: Array, cost: Array, anchor: Array) -> tuple[Array]:
    """In units of the objective."""
    return (cost @ (abs(duals) / cost.clip(_TINY, None) - anchor + ramp.rate) ** 2 / ramp.rate,)


def _gap_terms(loss: MarginLoss, scores: Array, duals: Array, sign: Array, cost: Array) -> tuple[Array]:
    """The loss; the gap due to rows short of the margin, and beyond it; all violations; all multipliers."""
    shortfall, multipliers = 1 - sign * scores, abs(duals)
    violation = shortfall.clip(0, None)
    # The hard margin's violations are in its gap alone, since their loss is infinite.
    total = loss.of_violation(violation * (not isinstance(loss, HardMargin)), cost).sum()
    gaps = loss.violation_gap(violation, multipliers, cost), multipliers @ (violation - shortfall)
    return (stacked([total, *gaps, (violation * (cost > 0)).sum(), multipliers.sum()]),)
