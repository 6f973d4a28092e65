"""L-BFGS around a preconditioner. Subclasses say how that is built, and when it is built again.

With a fresh, complete preconditioner and no history it is Newton's method. With a stale or sampled one, the
history corrects it as conjugate gradients would.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod

from linlens.rows.arrays import Array, namespace
from linlens.solve.minimize import Iterate
from linlens.solve.newton.curvature import Curvature
from linlens.solve.newton.objective import Objective, Point

_MOST_PAIRS = 12


class _History:
    """The last moves s, their changes y of the gradient, and those preconditioned, so a step needs one solve.

    The usual two loops are two products with the inverse of the triangle `R[i, j] = s_i . y_j`, for i up to j
    (Byrd, Nocedal and Schnabel). Each array's first axis has the separate problems.
    """

    def __init__(self, theta: Array, separate: bool) -> None:
        problems, xp = len(theta) if separate else 1, namespace(theta)
        where = {"dtype": theta.dtype, "device": theta.device}
        self.vectors = xp.empty((problems, 3, _MOST_PAIRS, math.prod(theta.shape) // problems), **where)
        self.inverse = xp.zeros((problems, _MOST_PAIRS, _MOST_PAIRS + 1), **where)  # and then R's diagonal
        self.count = 0

    def add(self, *vectors: Array) -> None:
        place, self.count = self.count % _MOST_PAIRS, self.count + 1  # the oldest pair's
        held = min(self.count, _MOST_PAIRS)
        for kind, vector in enumerate(vectors):
            self.vectors[:, kind, place] = vector.reshape(len(self.vectors), -1)
        products = self.vectors[:, 0, :held] @ self.vectors[:, 1, place, :, None]
        own, inverse = products[:, place], self.inverse[:, :held, :held]
        # A pair that shows no curvature changes nothing.
        reciprocal = 1 / namespace(own).where(own > 0, own, math.inf)
        self.inverse[:, place] = self.inverse[:, :, place] = 0
        inverse[:, :, place] = (inverse @ products)[..., 0] * -reciprocal
        inverse[:, place, place], self.inverse[:, place, -1] = reciprocal[:, 0], own[:, 0]

    def corrected(self, gradient: Array, solved: Array) -> Array:
        held, last = min(self.count, _MOST_PAIRS), (self.count - 1) % _MOST_PAIRS
        moves, changes, solved_changes = self.vectors[:, :, :held].swapaxes(0, 1)
        inverse, diagonal = self.inverse[:, :held, :held], self.inverse[:, :held, -1:]
        scale = diagonal[:, last, None] / (changes[:, last, None] @ solved_changes[:, last, :, None])
        shares = inverse @ (moves @ gradient.reshape(len(moves), -1, 1))
        result = solved.reshape(len(moves), 1, -1) - shares.mT @ solved_changes
        result *= namespace(scale).where((scale > 0) & (scale < math.inf), scale, 1.0)
        result += (diagonal * shares - changes @ result.mT).mT @ inverse @ moves
        return result.reshape(gradient.shape)


class Lbfgs(ABC):
    """Separate problems each get their own corrections. Nothing here reads a value from a device."""

    def __init__(self, objective: Objective, curvature: Curvature | None = None) -> None:
        self.objective, self.steps, self._curvature = objective, 0, curvature
        self._history: _History | None = None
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
        if self._is_outdated(iterate) if self._last else self._curvature is None:
            self._history, self._last = None, ()
            self._curvature = self._build(iterate.point)
        solved = self.curvature.solve(gradient)
        if self._last:
            self._history = self._history or _History(theta, self.objective.separate)
            self._history.add(theta - self._last[0], gradient - self._last[1], solved - self._last[2])
        self._last, self.steps = (theta, gradient, solved), self.steps + 1
        return -(self._history.corrected(gradient, solved) if self._history else solved)

    def keep(self, problems: list[int], objective: Objective) -> None:
        """Go on with only these of the separate problems, whose objective that is."""
        self.objective, self._curvature = objective, self.curvature.among(problems)
        self._last = tuple(values[problems] for values in self._last)
        if history := self._history:
            history.vectors, history.inverse = history.vectors[problems], history.inverse[problems]
