"""The last few steps and the gradient's answers to them, from which L-BFGS corrects a model."""

from __future__ import annotations

from dataclasses import dataclass, replace

from linlens.rows.arrays import Array
from linlens.solve.newton.curvature import Curvature
from linlens.solve.newton.objective import dot

_LENGTH = 12


@dataclass(frozen=True)
class _Pair:
    move: Array
    turn: Array  # the gradient's change
    solved_turn: Array  # the model's solve of that, so that a step needs only one solve
    product: Array


class History:
    def __init__(self) -> None:
        self._pairs: list[_Pair] = []

    def __len__(self) -> int:
        return len(self._pairs)

    def add(self, move: Array, turn: Array, solved_turn: Array | None) -> None:
        """Without `solved_turn`, `rebase` must follow."""
        product = dot(move, turn)
        if product > 0:
            self._pairs = [*self._pairs[1 - _LENGTH :], _Pair(move, turn, solved_turn, product)]

    def rebase(self, model: Curvature, keep: int) -> None:
        """Carry the last `keep` pairs over to a new model."""
        kept = self._pairs[-keep:] if keep else []
        self._pairs = [replace(pair, solved_turn=model.solve(pair.turn)) for pair in kept]

    def direction(self, gradient: Array, solved: Array) -> Array:
        """The two-loop recursion. `solved` is the model's solve of `gradient`."""
        pairs, shares = self._pairs, []
        for pair in reversed(pairs):
            shares.append(dot(pair.move, gradient) / pair.product)
            gradient = gradient - shares[-1] * pair.turn
            solved = solved - shares[-1] * pair.solved_turn
        if pairs:
            solved = solved * (pairs[-1].product / dot(pairs[-1].turn, pairs[-1].solved_turn))
        for pair, share in zip(pairs, reversed(shares), strict=True):
            solved += (share - dot(pair.turn, solved) / pair.product) * pair.move
        return -solved
