"""Moments that add up, so that blocks, batches and workers can be combined in any order.

With `delta = mean_b - mean_a`:  scatter = scatter_a + scatter_b + (n_a n_b / n) delta delta'.
Each part is centred on its own mean first, so a large offset costs no digits.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from linlens.rows.arrays import like, to_numpy
from linlens.rows.blocks import block_of
from linlens.rows.reductions import column_range

# Beyond this width, the d x d scatter matrix (32 MB here) and its eigenvalues cost more than they tell.
WIDEST_EXACT_SPECTRUM = 2048


@dataclass(frozen=True, eq=False)
class Moments:
    """`scatter` is `sum (x - mean)(x - mean)'`, or only its diagonal."""

    count: int
    mean: np.ndarray
    scatter: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray

    @property
    def variance(self) -> np.ndarray:
        return np.maximum(self.scatter if self.scatter.ndim == 1 else self.scatter.diagonal(), 0) / self.count

    @property
    def covariance(self) -> np.ndarray | None:
        return self.scatter / self.count if self.scatter.ndim == 2 else None

    def diagonal(self) -> Moments:
        """Without the covariances."""
        return replace(self, scatter=self.variance * self.count)

    def __add__(self, other: Moments) -> Moments:
        if not self.count or not other.count:
            return self if self.count else other
        count = self.count + other.count
        delta = other.mean - self.mean
        shift = delta * np.sqrt(self.count * other.count / count)
        scatter = np.outer(shift, shift) if self.scatter.ndim == 2 else shift**2
        scatter += self.scatter
        scatter += other.scatter
        return Moments(
            count,
            self.mean + delta * (other.count / count),
            scatter,
            np.minimum(self.lowest, other.lowest),
            np.maximum(self.highest, other.highest),
        )


def moments_of(X: Any, *, covariance: bool = True) -> Moments:
    """Of a finite float64 matrix: an array, a tensor or CSR."""
    count, width = X.shape
    if count == 0:
        return Moments(0, *[np.empty(0)] * 4)
    lowest, highest = column_range(X)
    # The sum of equal values is rounded; clipping keeps a constant column's variance exactly zero.
    mean = np.clip(to_numpy(X.sum(0)) / count, lowest, highest)
    whole = covariance and width <= WIDEST_EXACT_SPECTRUM
    if sparse.issparse(X):
        block = block_of(X)
        scatter = (block.gram if whole else block.squares)(np.ones(count), mean)
    else:
        centred = X - like(mean, X)
        scatter = centred.T @ centred if whole else (centred * centred).sum(0)
    return Moments(count, mean, to_numpy(scatter), lowest, highest)


def precision(dtype: str) -> float:
    """The largest relative gap between neighbouring values of a stored type; 0 for integers."""
    if dtype == "bfloat16":
        return 2.0**-7
    return float(np.finfo(dtype).eps) if dtype in ("float16", "float32", "float64") else 0.0
