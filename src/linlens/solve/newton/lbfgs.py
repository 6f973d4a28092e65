"""L-BFGS around a preconditioner. Subclasses say how that is built, and when it is built again.

With a fresh, complete preconditioner and no history it is Newton's method. With a stale or sampled one, the
history corrects it as conjugate gradients would.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

from linlens.rows.arrays import Array, namespace
from linlens.solve.minimize import Iterate
from linlens.solve.newton.curvature import Curvature
from linlens.solve.newton.objective import Objective, Point, dot, row_dots

_MOST_PAIRS, _CARRIED_PAIRS = 12, 2  # the latter outlive their preconditioner


class _Pair(NamedTuple):
    move: Array
    change: Array  # of the gradient
    solved_change: Array  # the preconditioned change, so that a step needs only one solve
    product: Array


class Lbfgs(ABC):
    """Separate problems each get their own corrections. Nothing here reads a value from a device."""

    def __init__(self, objective: Objective, curvature: Curvature | None = None) -> None:
        self.objective, self.steps, self._curvature = objective, 0, curvature
        self._pairs: list[_Pair] = []
        self._last: tuple[Array, ...] = ()  # theta, the gradient, and the preconditioned gradient

    @property
    def curvature(self) -> Curvature:
        assert self._curvature is not None
        return self._curvature

    @abstractmethod
    def _is_outdated(self, iterate: Iterate[Point]) -> bool:
        """Asked once after each step."""

    @abstractmethod
    def _build(self, point: Point) -> Curvature: ...

    def direction(self, iterate: Iterate[Point]) -> Array | None:
        theta, gradient = iterate.point.theta, iterate.point.gradient
        rebuild = self._is_outdated(iterate) if self._last else self._curvature is None
        if rebuild:
            self._curvature = self._build(iterate.point)
        solved = self.curvature.solve(gradient)
        if self._last:
            self._remember(theta - self._last[0], gradient - self._last[1], solved - self._last[2])
        if rebuild:
            kept = [] if self.curvature.complete else self._pairs[-_CARRIED_PAIRS:]
            self._pairs = [pair._replace(solved_change=self.curvature.solve(pair.change)) for pair in kept]
        self._last, self.steps = (theta, gradient, solved), self.steps + 1
        return -self._two_loops(gradient, solved)

    def keep(self, problems: list[int], objective: Objective) -> None:
        """Go on with only these of the separate problems, whose objective that is."""
        self.objective, self._curvature = objective, self.curvature.among(problems)
        self._pairs = [_Pair(*(values[problems] for values in pair)) for pair in self._pairs]
        self._last = tuple(values[problems] for values in self._last)

    def _dot(self, a: Array, b: Array) -> Array:
        return row_dots(a, b)[:, None] if self.objective.separate else dot(a, b)

    def _remember(self, move: Array, change: Array, solved_change: Array) -> None:
        product = self._dot(move, change)
        # A pair that shows no curvature gets an infinite product, and then changes nothing.
        product = namespace(product).where(product > 0, product, math.inf)[()]
        self._pairs = [*self._pairs[1 - _MOST_PAIRS :], _Pair(move, change, solved_change, product)]

    def _two_loops(self, gradient: Array, solved: Array) -> Array:
        pairs, shares = self._pairs, []
        for pair in reversed(pairs):
            shares.append(self._dot(pair.move, gradient) / pair.product)
            gradient = gradient - shares[-1] * pair.change
            solved = solved - shares[-1] * pair.solved_change
        if pairs:
            scale = pairs[-1].product / self._dot(pairs[-1].change, pairs[-1].solved_change)
            solved = solved * namespace(scale).where((scale > 0) & (scale < math.inf), scale, 1.0)
        for pair, share in zip(pairs, reversed(shares), strict=True):
            solved += (share - self._dot(pair.change, solved) / pair.product) * pair.move
        return solved
