"""A smooth objective over rows, and a point on it that remembers its scores.

    f(theta) = 0.5 * ||w||^2 + linear . theta + sum_i loss_i(x_i . w + b)

A move updates the scores and the gradient by their *changes*. The error of a float32 product is then
relative to the step, which shrinks, so after one float64 pass float32 steps reach float64 accuracy.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from linlens.rows import Block, Keep, PerRow, Rows
from linlens.rows.arrays import Array, Precision, cast, like, precision_of
from linlens.solve.design import Design, pull_of, scores_of
from linlens.solve.losses import Loss, Softmax
from linlens.solve.problem import Work


@dataclass(frozen=True)
class Point:
    theta: Array
    scores: PerRow
    slopes: PerRow
    pull: Array  # [X' slopes, sum of slopes]
    gradient: Array
    value: float

    @property
    def has_weights(self) -> bool:
        return bool(self.theta[:, :-1].any())


@dataclass(frozen=True)
class Objective:
    design: Design
    loss: Loss
    data: tuple[PerRow, ...]
    work: Work
    linear: Array | None = None
    penalty: float = 1.0

    @property
    def rows(self) -> Rows:
        return self.design.rows

    @property
    def coupled(self) -> bool:
        """Whether the outputs are classes of one problem, rather than problems of their own."""
        return isinstance(self.loss, Softmax)

    def at(self, theta: Array, *, exact: bool = False) -> Point:
        """Evaluate afresh, in one pass."""
        precision: Precision = "float64" if exact else self.design.precision
        self.count_products(2, theta)
        return self.point(theta, *self.rows.scan(_evaluate, self.loss, cast(theta, precision), *self.data))

    def refreshed(self, point: Point) -> Point:
        """The same weights and slopes, with the scores and the pull recomputed in float64."""
        self.count_products(2, point.theta)
        scores, pull = self.rows.scan(_refresh, point.theta, point.slopes)
        return self.point(point.theta, 0.0, pull, scores, point.slopes)

    def step(self, point: Point, direction: Array) -> Point:
        """The point at `theta + direction`, in one pass."""
        self.count_products(2, direction)
        narrow = cast(direction, self.design.precision)
        total, pull, scores, slopes = self.rows.scan(
            _step, self.loss, narrow, point.scores, point.slopes, *self.data
        )
        return self.point(point.theta + like(narrow, direction), total, point.pull + pull, scores, slopes)

    def score_change(self, direction: Array) -> PerRow:
        self.count_products(1, direction)
        return self.rows.scan(_scores, cast(direction, self.design.precision))[0]

    def with_scores(self, point: Point, theta: Array, scores: PerRow) -> Point:
        """The point at `theta`, whose scores are known. `point` may come from another loss on these rows."""
        self.count_products(1, theta)
        total, slopes = self.rows.each(_slopes, self.loss, scores, *self.data)
        return self.point(theta, total, point.pull + self.pull_between(point.slopes, slopes), scores, slopes)

    def pull_between(self, before: PerRow, after: PerRow) -> Array:
        return self.rows.scan(_pull_between, before, after, self.design.precision)[0]

    def point(self, theta: Array, total: Array, pull: Array, scores: PerRow, slopes: PerRow) -> Point:
        gradient = pull + self.penalty * theta
        gradient[:, -1] = pull[:, -1]
        value = total + 0.5 * self.penalty * weight_dot(theta, theta)
        if self.linear is not None:
            gradient += self.linear
            value = value + dot(self.linear, theta)
        if not self.design.fit_intercept:
            gradient[:, -1] = 0
        return Point(theta, scores, slopes, pull, gradient, float(value))

    def count_products(self, count: int, theta: Array) -> None:
        self.work.product_flops += 2 * count * self.rows.n_rows * self.rows.values_per_row * len(theta)


def dot(a: Array, b: Array) -> Array:
    return a.ravel() @ b.ravel()


def weight_dot(a: Array, b: Array) -> Array:
    """The dot product without the intercepts."""
    return a[0, :-1] @ b[0, :-1] if len(a) == 1 else (a[:, :-1] * b[:, :-1]).sum()


def moved_scores(scores: Array, change: Array, length: float) -> tuple[Keep]:
    return (Keep(scores + length * like(change, scores)),)


def _evaluate(block: Block, loss: Loss, theta: Array, *data: Any) -> tuple[Any, ...]:
    scores = scores_of(block, theta)
    if not isinstance(loss, Softmax):  # only the many scores of a softmax are worth keeping narrow
        scores = cast(scores, "float64")
    total, slopes = loss.evaluate(scores, *data)
    return total, pull_of(block, slopes, precision_of(theta)), Keep(scores), Keep(slopes)


def _refresh(block: Block, theta: Array, slopes: Array) -> tuple[Keep, Array]:
    return Keep(scores_of(block, theta)), pull_of(block, slopes, "float64")


def _step(
    block: Block, loss: Loss, direction: Array, scores: Array, slopes: Array, *data: Any
) -> tuple[Any, ...]:
    moved = like(scores_of(block, direction), scores)
    moved += scores
    total, new_slopes = loss.evaluate(moved, *data)
    pull = pull_of(block, new_slopes - slopes, precision_of(direction))
    return total, pull, Keep(moved), Keep(new_slopes)


def _scores(block: Block, theta: Array) -> tuple[Keep]:
    change = scores_of(block, theta)
    return (Keep(cast(change, "float64") if change.ndim == 1 else change),)


def _slopes(loss: Loss, scores: Array, *data: Any) -> tuple[Array, Keep]:
    total, slopes = loss.evaluate(scores, *data)
    return total, Keep(slopes)


def _pull_between(block: Block, before: Array, after: Array, precision: Precision) -> tuple[Array]:
    return (pull_of(block, after - before, precision),)
