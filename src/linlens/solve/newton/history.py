"""The last few steps and the gradient's changes over them, from which L-BFGS corrects a preconditioner."""

from __future__ import annotations

from dataclasses import dataclass, replace

from linlens.rows.arrays import Array
from linlens.solve.newton.curvature import Curvature
from linlens.solve.newton.objective import dot

_MOST_PAIRS = 12


@dataclass(frozen=True)
class _Pair:
    move: Array
    change: Array  # of the gradient
    solved_change: Array  # the preconditioned change, so that a step needs only one solve
    product: Array


class History:
    def __init__(self) -> None:
        self._pairs: list[_Pair] = []

    def __len__(self) -> int:
        return len(self._pairs)

    def add(self, move: Array, change: Array, solved_change: Array | None) -> None:
        """Without `solved_change`, `rebase` must follow."""
        product = dot(move, change)
        if product > 0:
            self._pairs = [*self._pairs[1 - _MOST_PAIRS :], _Pair(move, change, solved_change, product)]

    def rebase(self, model: Curvature, keep: int) -> None:
        """Carry the last `keep` pairs over to a new model."""
        kept = self._pairs[-keep:] if keep else []
        self._pairs = [replace(pair, solved_change=model.solve(pair.change)) for pair in kept]

    def direction(self, gradient: Array, solved: Array) -> Array:
        """The two-loop recursion. `solved` is the preconditioned `gradient`."""
        pairs, shares = self._pairs, []
        for pair in reversed(pairs):
            shares.append(dot(pair.move, gradient) / pair.product)
            gradient = gradient - shares[-1] * pair.change
            solved = solved - shares[-1] * pair.solved_change
        if pairs:
            solved = solved * (pairs[-1].product / dot(pairs[-1].change, pairs[-1].solved_change))
        for pair, share in zip(pairs, reversed(shares), strict=True):
            solved += (share - dot(pair.change, solved) / pair.product) * pair.move
        return -solved
