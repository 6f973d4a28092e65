"""A smooth objective over rows, and a point on it that remembers its scores.

    f(theta) = penalty(w) + linear . theta + sum_i loss_i(x_i . w + b)

A move updates the scores and the gradient by their *changes*. The error of a float32 product is then
relative to the step, which shrinks, so after one float64 pass float32 steps reach float64 accuracy.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Protocol

import numpy as np

from linlens.rows import Block, Keep, PerRow, Rows
from linlens.rows.arrays import Array, Precision, cast, like, namespace, precision_of
from linlens.solve.design import Design, block_scores, transpose_product
from linlens.solve.penalties import Penalty
from linlens.solve.problem import Work


class SmoothLoss(Protocol):
    """Each method takes the scores, and then the loss's own per-row data."""

    coupled: ClassVar[bool]

    @property
    def value_and_duals(self) -> Callable[..., tuple[Array, Array]]:
        """Each row's loss, and its derivatives by the scores, which are the dual variables."""

    @property
    def curvature(self) -> Callable[..., Array]:
        """The second derivatives. Between classes, only the diagonal."""

    @property
    def along(self) -> Callable[..., tuple[Array, Array]]:
        """Given a change of the scores too: the total's first and second derivatives along it."""


@dataclass(frozen=True)
class Point:
    theta: Array
    scores: PerRow
    duals: PerRow
    loss_gradient: Array  # [X' duals, sum of duals]
    gradient: Array
    value: Any  # a float, or an array for separate problems

    @cached_property
    def has_weights(self) -> bool:
        return bool(self.theta[:, :-1].any())


@dataclass(frozen=True)
class Objective:
    design: Design
    loss: SmoothLoss
    data: tuple[PerRow, ...]  # the target, the cost, and whatever else the loss takes
    penalty: Penalty
    work: Work
    linear: Array | None = None
    piecewise: bool = False  # whether the curvature jumps, so that a full step is seldom right
    separate: bool = False  # whether each output is a problem with a value of its own

    @property
    def rows(self) -> Rows:
        return self.design.rows

    @property
    def ridge(self) -> float:
        """The penalty's curvature."""
        return self.penalty.strength

    def at(self, theta: Array, *, exact: bool = False) -> Point:
        """Evaluate afresh, in one pass."""
        precision: Precision = "float64" if exact else self.design.precision
        self.count_products(2, theta)
        return self.point(theta, *self.rows.scan(evaluated, self.loss, cast(theta, precision), *self.data))

    def refreshed(self, point: Point) -> Point:
        """The same weights and duals, with both products taken afresh in float64."""
        self.count_products(2, point.theta)
        scores, loss_gradient = self.rows.scan(fresh_products, point.theta, point.duals)
        return self.point(point.theta, 0 * point.theta[0, :1], loss_gradient, scores, point.duals)

    def with_gradient(self, point: Point, loss_gradient: np.ndarray) -> Point:
        """Steps from a more accurate gradient are iterative refinement, which a timestamp's column needs."""
        moved = self.rows.place(loss_gradient)
        return replace(point, loss_gradient=moved, gradient=self.penalised(point.theta, moved))

    def hessian_times(self, point: Point, direction: Array) -> Array:
        """For a loss that has `dual_change`, and no linear term."""
        (product,) = self.rows.scan(_hessian_times, self.loss, direction, point.scores, *self.data)
        return self.penalised(direction, product)

    def predicted_duals(self, point: Point, direction: Array) -> PerRow:
        """Those at `theta + direction` to first order, which follow a step too small to change a score."""
        return self.rows.scan(_predicted, self.loss, direction, point.duals, point.scores, *self.data)[0]

    def step(self, point: Point, direction: Array) -> Point:
        """The point at `theta + direction`, in one pass."""
        self.count_products(2, direction)
        narrow = cast(direction, self.design.precision)
        total, change, *kept = self.rows.scan(
            stepped, self.loss, narrow, point.scores, point.duals, *self.data
        )
        return self.point(point.theta + like(narrow, direction), total, point.loss_gradient + change, *kept)

    def score_change(self, direction: Array) -> PerRow:
        self.count_products(1, direction)
        return self.rows.scan(_scores, cast(direction, self.design.precision))[0]

    def with_scores(self, point: Point, theta: Array, scores: PerRow) -> Point:
        """The point at `theta`, whose scores are known. `point` may come from another loss on these rows."""
        self.count_products(1, theta)
        total, duals = self.rows.each(_duals, self.loss, scores, *self.data)
        loss_gradient = point.loss_gradient + self.gradient_between(point.duals, duals)
        return self.point(theta, total, loss_gradient, scores, duals)

    def gradient_between(self, before: PerRow, after: PerRow) -> Array:
        return self.rows.scan(gradient_change, before, after, self.design.precision)[0]

    def point(self, theta: Array, losses: Any, loss_gradient: Array, scores: PerRow, duals: PerRow) -> Point:
        penalties = self.penalty.terms(theta[:, :-1]).sum(1)
        value = losses + penalties if self.separate else losses.sum() + penalties.sum()
        if self.linear is not None:
            value = value + dot(self.linear, theta)
        gradient = self.penalised(theta, loss_gradient)
        return Point(theta, scores, duals, loss_gradient, gradient, value if self.separate else float(value))

    def penalised(self, theta: Array, of_the_losses: Array) -> Array:
        """The whole gradient."""
        of_the_rest = of_the_losses if self.linear is None else of_the_losses + self.linear
        gradient = of_the_rest + self.penalty.gradient(theta)
        gradient[:, -1] = of_the_rest[:, -1] * self.design.fit_intercept
        return gradient

    def count_products(self, count: int, theta: Array) -> None:
        self.work.product_flops += count * self.rows.product_flops * len(theta)


def dot(a: Array, b: Array) -> Array:
    return a.ravel() @ b.ravel()


def row_dots(a: Array, b: Array) -> Array:
    return namespace(a).einsum("ij,ij->i", a, b)


def column_dots(a: Array, b: Array) -> Array:
    return a @ b if a.ndim == 1 else (a * b).sum(0)


def moved_scores(scores: Array, change: Array, length: Any) -> tuple[Keep]:
    length = length if isinstance(length, float) else like(length, scores)
    return (Keep(scores + length * like(change, scores)),)


def evaluated(block: Block, loss: SmoothLoss, theta: Array, *data: Any) -> tuple[Any, ...]:
    if isinstance(theta, np.ndarray) and not theta[:, :-1].any():  # as at the start of a fit
        scores = np.repeat(theta[:, -1:], len(data[0]), axis=1).T.squeeze(1 if len(theta) == 1 else ())
    else:
        scores = block_scores(block, theta)
    if not loss.coupled:  # the many scores of a softmax stay narrow, and others follow their costs
        scores = like(scores, data[1])
    losses, duals = loss.value_and_duals(scores, *data)
    return _totals(losses), transpose_product(block, duals, precision_of(theta)), Keep(scores), Keep(duals)


def fresh_products(block: Block, theta: Array, duals: Array) -> tuple[Keep, Array]:
    return Keep(block_scores(block, theta)), transpose_product(block, duals, "float64")


def stepped(
    block: Block, loss: SmoothLoss, direction: Array, scores: Array, duals: Array | None, *data: Any
) -> tuple[Any, ...]:
    """The gradient's change; or without the last `duals`, the gradient itself."""
    moved = like(block_scores(block, direction), scores)
    moved += scores
    losses, new_duals = loss.value_and_duals(moved, *data)
    change = new_duals if duals is None else new_duals - duals
    return (
        _totals(losses),
        transpose_product(block, change, precision_of(direction)),
        Keep(moved),
        Keep(new_duals),
    )


def _hessian_times(block: Block, loss: Any, direction: Array, scores: Array, *data: Any) -> tuple[Array]:
    change = loss.dual_change(scores, block_scores(block, direction), *data)
    return (transpose_product(block, change, "float64"),)


def _predicted(
    block: Block, loss: Any, direction: Array, duals: Array, scores: Array, *data: Any
) -> tuple[Keep]:
    return (Keep(duals + loss.dual_change(scores, block_scores(block, direction), *data)),)


def _scores(block: Block, theta: Array) -> tuple[Keep]:
    change = block_scores(block, theta)
    return (Keep(cast(change, "float64") if change.ndim == 1 else change),)


def _duals(loss: SmoothLoss, scores: Array, *data: Any) -> tuple[Array, Keep]:
    losses, duals = loss.value_and_duals(scores, *data)
    return _totals(losses), Keep(duals)


def _totals(losses: Array) -> Array:
    return cast(losses.sum(0), "float64")


def gradient_change(block: Block, before: Array, after: Array, precision: Precision) -> tuple[Array]:
    return (transpose_product(block, after - before, precision),)


def difference(after: Array, before: Array) -> tuple[Keep]:
    return (Keep(after - before),)
