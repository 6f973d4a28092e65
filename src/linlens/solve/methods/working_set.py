"""Run rounds on the rows near the margin alone, and check the rest between them.

The other rows keep their multipliers, and so become a linear term. Any that should not have are nearest
the margin next time. This saves most passes over the data, and the certificate still covers every row.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from linlens.rows import Block, Gather, Keep
from linlens.rows.arrays import Array, like, namespace, to_numpy, true_positions
from linlens.solve.design import Design, transpose_product
from linlens.solve.losses import MarginLoss
from linlens.solve.methods.lagrangian import State, SvmProblem, assess, next_round, smoothed
from linlens.solve.newton import costs
from linlens.solve.newton.factors import MOST_COPIED_VALUES
from linlens.solve.newton.objective import moved_scores

# A working set pays once the weights have nearly settled, if a pass costs more than the bookkeeping.
_LARGEST_SLACK = 0.05
_CHEAPEST_STEP_SECONDS = 1e-3
_ROWS_PER_FREE_ROW = 3
_FEWEST_FREE_ROWS, _MOST_ASSUMED_FREE_ROWS = 64, 256  # the set leaves room for half as many as features
_LARGEST_SHARE = 0.4
_MOST_REMOTE_ROWS_PER_FEATURE = 64
# A copy that is wider than the stored rows holds at most this share of them, or so many a feature.
_WIDENED_SHARE, _WIDENED_PER_FEATURE = 0.08, 4
_HEADROOM = 0.9
# The other rows are checked each time that the set's own gap has shrunk by this factor.
_PROGRESS = 0.03
_MOST_STEPS = 60
# Distances from the margin at which the rows are counted.
_DEPTHS = np.concatenate([[0], np.geomspace(1e-4, 4, 48)])


def all_rounds(problem: SvmProblem, first: Iterator[State], goal: float) -> Iterator[State]:
    """States of the whole problem, for as long as the caller wants more."""
    states, room = first, _ROWS_PER_FREE_ROW
    while True:
        for state in states:
            yield state
        while (picks := _nearest_rows(problem, state, room)) is not None:
            before, state = state, _on_rows(problem, state, picks, goal)
            yield state
            if not state.gap < 0.5 * before.gap:
                room *= 2
        states = next_round(problem, state, goal)


def _nearest_rows(problem: SvmProblem, state: State, room: int) -> list[np.ndarray] | None:
    """Their positions, scores, duals, signs and costs; or None if a working set would not pay."""
    rows, point = problem.design.rows, state.point
    settled = state.slack <= _LARGEST_SLACK * state.primal and math.isfinite(state.sigma)
    if not settled or costs.step_seconds(rows, 1) < _CHEAPEST_STEP_SECONDS:
        return None
    per_row = (point.scores, point.duals, problem.sign, problem.cost)
    counts = to_numpy(rows.each(_counts, problem.loss, rows.place(_DEPTHS), *per_row)[0])
    wanted = room * max(counts[0], min(rows.n_features // 2, _MOST_ASSUMED_FREE_ROWS), _FEWEST_FREE_ROWS)
    depth = min(int(np.searchsorted(counts, wanted)), len(_DEPTHS) - 1)
    most = _LARGEST_SHARE * rows.n_rows
    most = min(most, _MOST_REMOTE_ROWS_PER_FEATURE * rows.n_features) if rows.is_remote else most
    if not 0 < counts[depth] <= most:
        return None
    (parts,) = rows.each(_within, problem.loss, float(_DEPTHS[depth]), problem.design.positions, *per_row)
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def _on_rows(problem: SvmProblem, state: State, picked: list[np.ndarray], goal: float) -> State:
    rows, whole, picks = problem.design.rows, state.point, picked[0]
    near = rows.select(picks)
    near = near.load() if _may_copy(problem.design, len(picks)) else near
    scores, duals, sign, cost = (near.attach(column) for column in picked[1:])
    (loss_gradient,) = near.scan(_loss_gradient, duals)
    design, linear = replace(problem.design, rows=near), whole.loss_gradient - loss_gradient
    part = replace(problem, design=design, sign=sign, cost=cost, linear=linear)
    point = replace(whole, scores=scores, duals=duals, loss_gradient=loss_gradient)
    inner = assess(part, point, state.model, state.sigma)
    part = replace(part, constant=state.primal - inner.primal)
    inner = _improve(part, replace(inner, primal=state.primal), goal)

    objective, theta = smoothed(problem, whole.duals, state.sigma), inner.point.theta
    (scores,) = rows.each(moved_scores, whole.scores, objective.score_change(theta - whole.theta), 1.0)
    new_duals = rows.place(near.collect(inner.point.duals))
    (duals,) = rows.each(_scattered, whole.duals, problem.design.positions, rows.place(picks), new_duals)
    point = replace(inner.point, scores=scores, duals=duals, loss_gradient=inner.point.loss_gradient + linear)
    return replace(assess(problem, point, inner.model, inner.sigma), finished=True)


def _may_copy(design: Design, count: int) -> bool:
    """A copy stays under half the data's size. That of shifted or narrow rows is wider than they are."""
    rows, width = design.rows, design.rows.n_features
    widened = design.shift is not None or rows.dtype not in ("float32", "float64")
    affordable = not widened or count <= max(_WIDENED_SHARE * rows.n_rows, _WIDENED_PER_FEATURE * width)
    return affordable and count * rows.values_per_copy <= MOST_COPIED_VALUES // 2


def _improve(part: SvmProblem, state: State, goal: float) -> State:
    enough, last_step = _PROGRESS * state.slack, min(part.work.steps + _MOST_STEPS, part.max_steps)
    while True:
        for state in next_round(part, state, goal):  # noqa: B020
            if state.gap <= _HEADROOM * goal or part.work.steps >= last_step:
                return state
        if state.slack <= enough:
            return state


def _depths(loss: MarginLoss, scores: Array, duals: Array, sign: Array, cost: Array) -> Array:
    """How far each score can move before the row's multiplier has to."""
    xp, excess = namespace(scores), sign * scores - 1
    depths = xp.where(duals == 0, excess, 0.0)
    if loss.cap:
        depths = xp.where(abs(duals) >= cost, -excess, depths)
    return xp.where(cost > 0, depths, math.inf)


def _counts(loss: MarginLoss, limits: Array, *per_row: Array) -> tuple[Array]:
    xp, depths = namespace(limits), _depths(loss, *per_row)
    bins = xp.searchsorted(limits, depths[depths <= limits[-1]])
    return (xp.bincount(bins, minlength=len(limits)).cumsum(0),)


def _within(loss: MarginLoss, limit: float, positions: Array, *per_row: Array) -> tuple[Gather]:
    near = true_positions(_depths(loss, *per_row) <= limit)
    return (Gather([to_numpy(column[near]) for column in (positions, *per_row)]),)


def _loss_gradient(block: Block, duals: Array) -> tuple[Array]:
    return (transpose_product(block, duals, "float64"),)


def _scattered(duals: Array, positions: Array, picks: Array, values: Array) -> tuple[Any]:
    here, duals = (picks >= positions[0]) & (picks <= positions[-1]), duals * 1
    duals[picks[here] - positions[0]] = like(values[here], duals)
    return (Keep(duals),)
