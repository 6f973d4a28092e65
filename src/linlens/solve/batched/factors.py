"""A model of the Hessian with all outputs' samples, Gram matrices, factors and solves in one call each.

Priority sampling (Duffield, Lund and Thorup, 2007) gives every output the same number of rows, so no shape
depends on a value, and nothing has to come back from a device. It takes all curved rows where they fit.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from linlens.rows import Block, PerRow
from linlens.rows.arrays import (
    Array,
    Precision,
    cast,
    is_tensor,
    like,
    namespace,
    precision_of,
    stacked,
    to_numpy,
)
from linlens.solve.losses.log_loss import own_class
from linlens.solve.minimize import Iterate
from linlens.solve.newton import costs
from linlens.solve.newton.curvature import INFLUENTIAL, Curvature, uniforms, with_intercepts
from linlens.solve.newton.lbfgs import Lbfgs
from linlens.solve.newton.objective import Objective, Point, SmoothLoss

# All outputs' samples together hold at most this many values: 512 MB in float32.
SAMPLE_VALUES = 1 << 27
# Up to this trace, float32's error in a Gram matrix is small beside the penalty's curvature of 1.
_FLOAT32_TRACE = 5e5
_JITTER = 1e-14
# Up to this width, the products of all pairs of features cost less than choosing rows does on a CPU.
_WIDEST_PAIRED = 32
_LARGE_ROWS_PER_FEATURE, _FEWEST_LARGE_ROWS = 8, 1024
# The first factors serve for this many steps. Later ones serve for at least that many, and for a share of
# the steps so far.
_FIRST_LIFE, _SHORTEST_LIFE, _LIFE_PER_STEP = 4, 8, 0.6
_CAUTION = 0.1  # of a misplaced row's cost


class BatchedLbfgs(Lbfgs):
    """Its factors are rebuilt on a fixed schedule. The classes of a `cold` softmax share the first one."""

    def __init__(self, objective: Objective, curvature: Curvature | None = None, cold: bool = False) -> None:
        super().__init__(objective, curvature)
        self._cold, self._due = cold, _FIRST_LIFE if cold or objective.separate else _SHORTEST_LIFE

    def _is_outdated(self, iterate: Iterate[Point]) -> bool:
        if self.steps < self._due:
            return False
        self._due += int(max(_SHORTEST_LIFE, _LIFE_PER_STEP * self.steps))
        return True

    def _build(self, point: Point) -> Curvature:
        objective, per_row = self.objective, (point.scores, *self.objective.data)
        rows, loss, outputs = objective.rows, objective.loss, len(point.theta)
        (sums,) = rows.each(_sums, loss, objective.design.spread / INFLUENTIAL, *per_row)
        total, influential = to_numpy(sums).reshape(2, -1).max(1).tolist()
        size = max(int(min(costs.ROWS_PER_FEATURE * rows.n_features, influential)), costs.SMALLEST_SAMPLE)
        curvature, size = _cautious_curvature, min(rows.n_rows, size)
        if not loss.coupled:
            curvature, size = _curvatures, largest_sample(objective, outputs)
        elif (self._cold and not self.steps) or outputs * size * rows.n_features > SAMPLE_VALUES:
            curvature, size = _mean_curvature, largest_sample(objective, 1)
        return batched_model(objective, partial(curvature, loss), per_row, size, total)


def largest_sample(objective: Objective, count: int) -> int:
    """For each of `count` factors."""
    width = objective.rows.n_features
    return min(max(_LARGE_ROWS_PER_FEATURE * width, _FEWEST_LARGE_ROWS), SAMPLE_VALUES // (count * width))


@dataclass(frozen=True)
class _Leaders:
    """For each output, the `size` rows of highest priority so far. Arrays are (outputs, rows)."""

    size: int
    priority: Array
    curvature: Array
    positions: Array

    def __add__(self, other: _Leaders) -> _Leaders:
        joined = namespace(self.priority).concatenate
        pairs = zip(self._arrays, other._arrays, strict=True)
        return _Leaders(self.size, *(joined(pair, axis=1) for pair in pairs)).cut()

    def cut(self) -> _Leaders:
        if self.priority.shape[1] <= self.size:
            return self
        if is_tensor(self.priority):
            best = self.priority.topk(self.size, dim=1, sorted=False).indices
            return _Leaders(self.size, *(values.gather(1, best) for values in self._arrays))
        best = np.argpartition(self.priority, -self.size, axis=1)[:, -self.size :]
        return _Leaders(self.size, *(np.take_along_axis(values, best, 1) for values in self._arrays))

    @property
    def _arrays(self) -> tuple[Array, Array, Array]:
        return self.priority, self.curvature, self.positions


def batched_model(
    objective: Objective,
    curvature: Callable[..., Array],
    per_row: tuple[PerRow, ...],
    size: int,
    largest_total: float,
) -> Curvature:
    """From `size` rows for each column of `curvature(*per_row)`. A single column serves all outputs.

    Narrow rows are all taken. `largest_total` is the most that a column adds up to.
    """
    design, rows = objective.design, objective.rows
    precision: Precision = design.precision if largest_total * design.spread <= _FLOAT32_TRACE else "float64"
    if rows.n_features <= _WIDEST_PAIRED and not rows.on_device:
        return _from_every_row(objective, curvature, per_row, precision)
    (leaders,) = rows.each(_leaders, curvature, size + 1, design.positions, *per_row)
    xp, weights = namespace(leaders.priority), cast(leaders.curvature, "float64")
    if rows.n_rows > size:  # the first row that is left out sets the weight of the others
        threshold = xp.amin(leaders.priority, axis=1, keepdims=True)
        weights = xp.maximum(weights, like(threshold, weights)) * (leaders.priority > threshold)
    (count, size), width = weights.shape, rows.n_features
    sample = rows.take(leaders.positions.reshape(-1), precision).reshape(count, size, width)
    totals = weights.sum(1)
    shares = like(weights / (totals + (totals == 0))[:, None] * design.fit_intercept, sample)
    centers = shares[:, None] @ sample
    sample -= centers
    sample *= like(xp.sqrt(weights), sample)[..., None]
    through_rows = size < width
    objective.work.gram_flops += count * (size * width * min(size, width) + min(size, width) ** 3 / 3)
    grams = sample @ sample.mT if through_rows else sample.mT @ sample
    return _model(objective, grams, centers[:, 0], totals, sample if through_rows else None)


def _from_every_row(
    objective: Objective, curvature: Callable[..., Array], per_row: tuple[PerRow, ...], precision: Precision
) -> Curvature:
    """All outputs' Gram matrices are one product, of the curvatures with the rows' products of pairs."""
    design, rows, width = objective.design, objective.rows, objective.rows.n_features
    # About one of the rows, an offset costs no digits.
    origin = rows.take(np.zeros(1, int), "float64")[0] * design.fit_intercept
    (sums,) = rows.scan(_pair_sums, curvature, origin, precision, *per_row)
    sums = cast(sums, "float64").reshape(-1, width + 1, width + 1)
    objective.work.gram_flops += len(sums) * (2 * rows.n_rows * (width + 1) ** 2 + width**3 / 3)
    totals = sums[:, -1, -1]
    centers = sums[:, -1, :-1] / (totals + (totals == 0))[:, None] * design.fit_intercept
    grams = sums[:, :-1, :-1] - centers[:, :, None] * sums[:, -1:, :-1]
    return _model(objective, grams, centers + origin, totals, None)


def _pair_sums(
    block: Block, curvature: Callable[..., Array], origin: Array, precision: Precision, *per_row: Any
) -> tuple[Array]:
    X = cast(block.dense("float64") - origin, precision)
    xp = namespace(X)
    X = xp.concatenate([X, xp.ones_like(X[:, :1])], axis=1)
    return (cast(curvature(*per_row), precision).T @ (X[:, :, None] * X[:, None]).reshape(len(X), -1),)


def _model(
    objective: Objective, grams: Array, centers: Array, totals: Array, sample: Array | None
) -> Curvature:
    """With a `sample`, the Gram matrices are those of its rows."""
    design, (count, side, _), precision = objective.design, grams.shape, precision_of(grams)
    # An intercept with no curvature gets little, so that it moves until some row has some.
    totals = namespace(totals).where(totals > 0, totals, 1 / design.spread) if design.fit_intercept else None
    centers = cast(centers, "float64")
    weights_solve = partial(_solve, _inverse_of_identity_plus(grams), sample, count, precision)
    solve = partial(with_intercepts, weights_solve, centers, totals, objective.loss.coupled)
    return Curvature(solve, centers, count * side**2, 0.0, precision, complete=False)


def _leaders(curvature: Callable[..., Array], size: int, positions: Array, *per_row: Any) -> tuple[_Leaders]:
    values = curvature(*per_row).T
    everywhere = namespace(values).broadcast_to(positions, values.shape)
    return (_Leaders(size, values / like(uniforms(positions), values), values, everywhere).cut(),)


def _inverse_of_identity_plus(grams: Array) -> Callable[[Array], Array]:
    """A factor that fails gives steps that gain nothing, which the caller sees without asking here."""
    xp = namespace(grams)
    diagonals = xp.einsum("kii->ki", grams)
    diagonals += 1 + _JITTER * diagonals
    if is_tensor(grams):
        lower, solve = xp.linalg.cholesky_ex(grams).L, xp.linalg.solve_triangular
        return lambda sides: solve(lower.mT, solve(lower, sides, upper=False), upper=True)
    try:
        root = np.linalg.inv(np.linalg.cholesky(grams))  # NumPy has no triangular solve for a batch
    except np.linalg.LinAlgError:
        root = np.full_like(grams, np.nan)
    return lambda sides: root.mT @ (root @ sides)


def _solve(
    inverse: Callable[[Array], Array], sample: Array | None, count: int, precision: Precision, reduced: Array
) -> Array:
    sides = cast(reduced, precision).reshape(count, -1, reduced.shape[1]).mT
    solved = inverse(sides) if sample is None else sides - sample.mT @ inverse(sample @ sides)  # Woodbury
    return like(solved.mT.reshape(reduced.shape), reduced)


def _sums(loss: SmoothLoss, rate: float, scores: Array, *data: Array) -> tuple[Array]:
    """For each output, its curvature and the number of rows that matter to it."""
    curvature = loss.curvature(scores, *data)
    return (stacked([curvature.sum(0), (rate * curvature).clip(None, 1).sum(0)]),)


def _curvatures(loss: SmoothLoss, scores: Array, *data: Array) -> Array:
    return loss.curvature(scores, *data).reshape(len(scores), -1)


def _mean_curvature(loss: SmoothLoss, scores: Array, *data: Array) -> Array:
    return loss.curvature(scores, *data).mean(1)[:, None]


def _cautious_curvature(loss: SmoothLoss, scores: Array, *data: Array) -> Array:
    """A class that has lost its own rows has next to no curvature, and its step would overshoot wildly."""
    xp, curvature, own = namespace(scores), loss.curvature(scores, *data), own_class(data[0])
    is_lost = scores[own] < xp.amax(scores, axis=1)
    curvature[own] = xp.maximum(curvature[own], like(_CAUTION * data[1], curvature) * is_lost)
    return curvature
