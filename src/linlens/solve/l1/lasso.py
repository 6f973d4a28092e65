"""Newton's subproblem on an explicit matrix G, solved again and again for other g, w and thresholds:

    minimise over z   g . (z - w) + (z - w)' G (z - w) / 2 + sum_j threshold_j |z_j|

It is an active-set method. Each round guesses the signs, factors G on the coordinates that have one, and
takes projected Newton steps until no sign would change. So correlated columns cost little more than others.
"""

from __future__ import annotations

import numpy as np

from linlens.rows.arrays import like
from linlens.rows.blocks import DenseBlock
from linlens.rows.reductions import columns_of
from linlens.solve.newton.cholesky import factor

# It is solved to this share of its first violation, with each coordinate in units of its own curvature.
FORCING = 0.1
_MOST_ROUNDS, _MOST_PROJECTIONS = 30, 100
# A projected step tries these lengths, and those multiples of the one at which a first coordinate is zero.
_LENGTHS, _MULTIPLES = np.array([[1], [0.4], [0.1]]), np.array([[1], [2], [8]])
# Sweeps may read this many values of G, in about the time of a small round, and are at least that many.
_SWEPT_VALUES, _FEWEST_SWEEPS = 1e6, 20
_FEWEST_NARROWED = 128


class Lasso:
    def __init__(self, gram: np.ndarray, start: np.ndarray, narrow: bool, sweeps: bool) -> None:
        """`gram` is positive definite, in float64. If it is `narrow`, float32 may do for its factors.

        With `sweeps`, compiled coordinate descent guesses the signs.
        """
        self.gram, self._z, self._sweeps, self._units = gram, start.copy(), sweeps, np.sqrt(gram.diagonal())
        self._factored = gram.astype(np.float32) if narrow and len(gram) > _FEWEST_NARROWED else gram
        # The factor's coordinates, the places of those that are held at zero, and the inverse's rows there.
        self._order, self._held, self._inverse_rows = np.empty(0, int), np.empty(0, int), np.empty((0, 0))

    def minimiser(
        self, gradient: np.ndarray, weights: np.ndarray, thresholds: np.ndarray, forcing: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """z, and `G (z - w)`."""
        z, at_z = self._z, gradient + self.gram @ (self._z - weights)
        tolerance = forcing * (violations(weights, gradient, thresholds) / self._units).max() * self._units
        self._unpenalised, limits, settled = thresholds == 0, thresholds + tolerance, True
        for _ in range(_MOST_ROUNDS):
            if self._sweeps and settled:
                from linlens.solve.l1.sweeps_numba import sweep_gram

                most = max(int(_SWEPT_VALUES / self.gram.size), _FEWEST_SWEEPS)
                if sweep_gram(self._factored, thresholds, z, at_z, FORCING * tolerance, most):
                    break
            signs = np.sign(np.where(z != 0, z, -at_z)) * ~self._unpenalised
            self._free((z != 0) | self._unpenalised | (settled & (abs(at_z) > limits)))
            settled = self._project(z, signs, at_z + thresholds * signs)
            at_z = gradient + self.gram @ (z - weights)
            if settled and not ((z == 0) & (abs(at_z) > limits)).any():
                break
        return z.copy(), at_z - gradient

    def inverse_form(self, vectors: np.ndarray) -> np.ndarray:
        """`U inv(G) U'` on the last minimiser's non-zero coordinates, for the rows U of `vectors`."""
        self._free((self._z != 0) | self._unpenalised)
        sides = vectors.take(self._order, axis=1)
        return sides @ self._holding(self._cholesky.solve(sides), 0.0).T

    def _free(self, free: np.ndarray) -> None:
        """Let these coordinates move. The last factor serves if it has them all, and knows of the others."""
        held = self._held[still := ~free[self._order[self._held]]]
        if len(self._order) - len(held) == free[self._order].sum() == free.sum():
            self._held, self._inverse_rows = held, self._inverse_rows[still]
            return
        order = self._order = np.flatnonzero(free)
        self._held, self._inverse_rows = held[:0], np.empty((0, len(order)))
        while (cholesky := factor(columns_of(self._factored.take(order, axis=0), order), 0.0)) is None:
            self._factored = self.gram
        self._cholesky = cholesky

    def _holding(self, steps: np.ndarray, values: np.ndarray | float) -> np.ndarray:
        """Newton steps, corrected so that the held coordinates move by `values`. That takes no new factor."""
        if not len(self._held):
            return steps
        schur = factor(self._inverse_rows.take(self._held, axis=1), 0.0)
        assert schur is not None  # float64 always factors
        return steps + schur.solve(values - steps[..., self._held]) @ self._inverse_rows

    def _project(self, z: np.ndarray, signs: np.ndarray, slope: np.ndarray) -> bool:
        """In place, and True if it gets to the end. A coordinate that reaches zero is held there."""
        order, target = self._order, np.zeros(len(z))
        start, newton = z[order], self._cholesky.solve(-slope[order])
        for _ in range(_MOST_PROJECTIONS):
            target[order] = start + self._holding(newton, -start[self._held])
            target[order[self._held]] = 0
            crossing = target * signs < 0
            if not crossing.any():
                z[:] = target
                return True
            reach = np.where(crossing, z / (z - target), np.inf)
            lengths = np.concatenate([_LENGTHS, np.minimum(_MULTIPLES * reach.min(), 1)])
            moves = np.where(reach <= lengths, -z, lengths * (target - z))
            products = DenseBlock(self._factored).transpose_times(like(moves.T, self._factored)).T
            best = np.vecdot(moves, slope + products / 2).argmin()
            z += moves[best]
            slope, new = slope + products[best], np.flatnonzero(reach[order] <= lengths[best])
            rows = self._cholesky.solve((new[:, None] == np.arange(len(order))).astype(np.float64))
            self._held, self._inverse_rows = np.append(self._held, new), np.vstack([self._inverse_rows, rows])
        return False


def violations(weights: np.ndarray, gradient: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """The size of the least subgradient, which is zero at the optimum."""
    return np.maximum(abs(gradient + thresholds * np.sign(weights)) - thresholds * (weights == 0), 0)
