"""The linear systems `(I + c G) x = rhs` for one positive semidefinite G and many c, one to a column.

Conjugate gradients solve them all in the same passes over the data. Where G is small enough to hold, it is
its own preconditioner and one step is enough; otherwise its diagonal serves.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import linalg

from linlens.solve.newton.cholesky import factor
from linlens.solve.newton.objective import column_dots

Operator = Callable[[np.ndarray], np.ndarray]


class ShiftedSystems:
    def __init__(self, apply: Operator, matrix: np.ndarray | None, diagonal: np.ndarray) -> None:
        self._apply, self._matrix, self._diagonal = apply, matrix, diagonal

    def approximate(self, rhs: np.ndarray, c: np.ndarray, reduction: float, max_steps: int) -> np.ndarray:
        """Like `solve`, but trusts the matrix where there is one, and then reads no data."""
        if self._matrix is None:
            return self.solve(rhs, c, reduction, max_steps)[0]
        return self._inverse(c)(rhs)

    def solve(
        self, rhs: np.ndarray, c: np.ndarray, reduction: float, max_steps: int
    ) -> tuple[np.ndarray, int]:
        """x, once each residual's norm has fallen by `reduction`, and the steps taken. One c may do."""
        inverse, c = self._inverse(c), np.broadcast_to(c, rhs.shape[1])
        x, residual = np.zeros_like(rhs), rhs.copy()
        enough = reduction**2 * column_dots(rhs, rhs)
        direction, energy = np.zeros_like(rhs), np.ones(len(c))
        for step in range(max_steps):
            preconditioned = inverse(residual)
            earlier, energy = energy, column_dots(residual, preconditioned)
            live = np.flatnonzero((column_dots(residual, residual) > enough) & (energy > 0))
            if not len(live):
                return x, step
            moving = preconditioned[:, live] + direction[:, live] * (energy[live] / earlier[live])
            image = moving + c[live] * self._apply(moving)
            length = energy[live] / column_dots(moving, image)
            direction[:, live] = moving
            x[:, live] += length * moving
            residual[:, live] -= length * image
        return x, max_steps

    def _inverse(self, c: np.ndarray) -> Operator:
        if self._matrix is None:
            diagonals = 1 + np.outer(self._diagonal, c)
            return lambda residual: residual / diagonals
        middle = float(np.median(c))
        cholesky = factor(middle * self._matrix, 1.0)
        assert cholesky is not None  # float64 always factors
        lower = np.tril(cholesky.lower)
        if len(c) == 1:
            return lambda residual: linalg.cho_solve((lower, True), residual, check_finite=False)
        # G's own eigenvalues would lose a small feature beside a huge one; a Cholesky factor does not. With
        # I + middle G = LL' and inv(L) inv(L)' = Q diag(s) Q': I + cG = LQ diag(s + (1 - s) c / middle) Q'L'.
        whitening = linalg.lapack.dtrtri(lower, lower=True, overwrite_c=True)[0]
        shares, rotation = linalg.eigh(whitening @ whitening.T, overwrite_a=True, check_finite=False)
        shares = shares.clip(0, 1)[:, None]
        values = shares + (1 - shares) * (c / middle)
        return lambda residual: whitening.T @ (rotation @ (rotation.T @ (whitening @ residual) / values))
