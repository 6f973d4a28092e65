"""Cholesky factors that survive rounding, on NumPy arrays and torch tensors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from linlens.rows.arrays import Array, is_tensor, like, namespace
from linlens.solve.newton.lapack import factor_in_place, solve_factored

# A float32 pivot this far below its diagonal entry has lost most of its seven digits.
_WEAKEST_FLOAT32_PIVOT = 3e-5
# Shares of the diagonal, added in turn until a float64 matrix factors.
_JITTERS = (2e-15, 1e-13, 1e-11, 1e-8, 1e-4, 1.0, 1e4)


@dataclass(frozen=True)
class Cholesky:
    lower: Array

    def solve(self, vector: Array) -> Array:
        lower = self.lower
        if is_tensor(lower):
            return like(namespace(lower).cholesky_solve(like(vector, lower)[:, None], lower)[:, 0], vector)
        return like(solve_factored(lower, vector), vector)


def factor(gram: Array, ridge: Any, *, penalised: bool = True) -> Cholesky | None:
    """Factor `gram + diag(ridge)`, overwriting `gram`. None says that float32 was not enough.

    With no penalty, repeated features make it singular, and a firmer jitter keeps noise out of their weights.
    """
    diagonal = gram.diagonal() + ridge
    if gram.itemsize == 4:
        lower = _cholesky(gram, diagonal, overwrite=True)
        if lower is None or not float((lower.diagonal() ** 2 / diagonal).min()) > _WEAKEST_FLOAT32_PIVOT:
            return None
        return Cholesky(lower)
    # A feature that never varies, with no penalty, has nothing to solve for.
    diagonal = namespace(gram).where(diagonal > 0, diagonal, 1.0)
    for jitter in _JITTERS if penalised else _JITTERS[2:]:
        lower = _cholesky(gram, diagonal * (1 + jitter), overwrite=False)
        if lower is not None:
            return Cholesky(lower)
    raise FloatingPointError("the curvature is not finite")


def _cholesky(gram: Array, diagonal: Array, overwrite: bool) -> Array | None:
    if is_tensor(gram):
        gram.diagonal().copy_(diagonal)
        lower, failed = namespace(gram).linalg.cholesky_ex(gram)
        return None if failed else lower
    np.fill_diagonal(gram, diagonal)
    # It is symmetric, so its transpose is the same matrix in the order that LAPACK wants.
    lower = np.array(gram.T, order="F", copy=None if overwrite else True)
    return lower if factor_in_place(lower) else None
