"""Newton's subproblem on an explicit matrix G, solved again and again for other g, w and thresholds:

    minimise over z   g . (z - w) + (z - w)' G (z - w) / 2 + sum_j threshold_j |z_j|

Coordinate descent guesses the signs, and an active-set step then solves for them exactly, so correlated
columns cost little more than independent ones. The Cholesky factor of the non-zero coordinates is kept from
one solve to the next, and updated as they come and go.
"""

from __future__ import annotations

import sys
from types import ModuleType

import numpy as np

from linlens.solve.newton.cholesky import factor
from linlens.solve.sparse import lasso_loops

_MOST_ROUNDS, _MOST_SWEEPS = 50, 20
# LAPACK factors afresh in the time of this many updates, if there are at least that many coordinates.
_UPDATES_PER_FACTOR, _FEWEST_FOR_LAPACK = 24, 128
# The interpreter gets through matrices with this many entries in about the time that Numba takes to load.
_INTERPRETED_ENTRIES = 500_000
_CALL_ENTRIES = 100  # what the smallest matrix costs


class _Kernels:
    """Compiled once this process has had enough work to pay for it. The results are the same to the bit."""

    entries = 0

    def for_size(self, size: int) -> ModuleType:
        self.entries += size**2 + _CALL_ENTRIES
        if self.entries <= _INTERPRETED_ENTRIES and not _uses_numba():
            return lasso_loops
        from linlens.solve.sparse import lasso_numba

        return lasso_numba


def _uses_numba() -> bool:
    """Rows that are not small have had their kernels compiled, so the price has been paid."""
    return any(f"linlens.{name}_numba" in sys.modules for name in ("rows.dense", "solve.sparse.point"))


_kernels = _Kernels()


class Lasso:
    def __init__(self, gram: np.ndarray, start: np.ndarray) -> None:
        """`gram` is positive definite, in float64."""
        self.gram, self._z, self._kernels = (
            np.ascontiguousarray(gram),
            start.copy(),
            _kernels.for_size(len(gram)),
        )
        self._upper, self._order, self._count = np.empty(gram.shape), np.empty(len(gram), np.int64), 0

    def minimiser(
        self, gradient: np.ndarray, weights: np.ndarray, thresholds: np.ndarray, tolerance: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """z, and `G (z - w)`. A zero may stay if its gradient is within `tolerance` of its threshold."""
        gram, z, kernels = self.gram, self._z, self._kernels
        at_z = kernels.gradient_at(gram, gradient, weights, z)
        for _ in range(_MOST_ROUNDS):
            changes = kernels.sweep(gram, self._order, self._count, thresholds, z, at_z, _MOST_SWEEPS)
            if changes > _UPDATES_PER_FACTOR and np.count_nonzero(z) >= _FEWEST_FOR_LAPACK:
                self._factor(np.flatnonzero((z != 0) | (thresholds == 0)))
            self._count = kernels.pivot(
                gram, self._upper, self._order, self._count, thresholds, tolerance, z, at_z
            )
            at_z = kernels.gradient_at(gram, gradient, weights, z)
            if not kernels.has_violator(thresholds, tolerance, z, at_z):
                break
        return z.copy(), at_z - gradient

    def inverse_form(self, vectors: np.ndarray) -> np.ndarray:
        """`U inv(G) U'` on the last minimiser's non-zero coordinates, for the rows U of `vectors`."""
        sides = vectors.take(self._order[: self._count], axis=1)
        self._kernels.solve_lower(self._upper, sides)
        return sides @ sides.T

    def _factor(self, order: np.ndarray) -> None:
        fresh, count = factor(self.gram.take(order, axis=0).take(order, axis=1), 0.0), len(order)
        assert fresh is not None
        self._upper[:count, :count], self._order[:count], self._count = fresh.lower.T, order, count
