"""Penalties on the weights. Each row of `W` is one output's weights; an intercept is never among them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from linlens.rows.arrays import Array
from linlens.solve.rounding import UNIT


@dataclass(frozen=True)
class L2Penalty:
    """`0.5 * strength * ||w||^2`. Its curvature is `strength` in every direction."""

    strength: float = 1.0

    def terms(self, W: Array) -> Array:
        """Each weight's share of the value."""
        return 0.5 * self.strength * W * W

    def gradient(self, W: Array) -> Array:
        return self.strength * W

    def fenchel_gap(self, W: np.ndarray, V: np.ndarray, error: np.ndarray) -> np.ndarray:
        """How far `penalty(w) + v . w` can fall from `W`, for any v within `error` of `V` in length.

        That is `penalty(w) + v . w + conjugate(-v)`, which here is half a squared gradient.
        """
        if not self.strength:
            return np.full(len(W), math.inf)
        gradient = self.gradient(W) + V
        length = np.sqrt(np.vecdot(gradient, gradient)) * (1 + (W.shape[1] + 4) * UNIT)
        return 0.5 * (length + error) ** 2 / self.strength


Penalty = L2Penalty
NO_PENALTY = L2Penalty(0.0)
