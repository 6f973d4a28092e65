"""Mergeable sketches of many rows, so that blocks, batches and workers can be combined in any order.

Moments: with `delta = mean_b - mean_a`,  scatter = scatter_a + scatter_b + (n_a n_b / n) delta delta'.
Each part is centred on its own mean first, so a large offset costs no digits.

A bottom-k sample keeps the rows with the lowest keys. With a seeded hash of the values for a key, it does
not depend on the order of the rows, the batches or the storage, and holds a repeated row at most once.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from linlens.rows import Rows
from linlens.rows.arrays import like, to_numpy
from linlens.rows.blocks import block_of
from linlens.rows.reductions import column_range
from linlens.rows.views.rescaled import whole_matrix

# Beyond this width, the d x d scatter matrix (32 MB here) and its eigenvalues cost more than they tell.
WIDEST_EXACT_SPECTRUM = 2048


@dataclass(frozen=True, eq=False)
class RunningMoments:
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

    def diagonal(self) -> RunningMoments:
        """Without the covariances."""
        return replace(self, scatter=self.variance * self.count)

    def __add__(self, other: RunningMoments) -> RunningMoments:
        if not self.count or not other.count:
            return self if self.count else other
        count = self.count + other.count
        delta = other.mean - self.mean
        shift = delta * np.sqrt(self.count * other.count / count)
        scatter = np.outer(shift, shift) if self.scatter.ndim == 2 else shift**2
        scatter += self.scatter
        scatter += other.scatter
        return RunningMoments(
            count,
            self.mean + delta * (other.count / count),
            scatter,
            np.minimum(self.lowest, other.lowest),
            np.maximum(self.highest, other.highest),
        )


def moments_of(X: Any, *, covariance: bool = True) -> RunningMoments:
    """Of a finite float64 matrix: an array, a tensor or CSR."""
    count, width = X.shape
    if count == 0:
        return RunningMoments(0, *[np.empty(0)] * 4)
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
    return RunningMoments(count, mean, to_numpy(scatter), lowest, highest)


def precision(dtype: str) -> float:
    """The largest relative gap between neighbouring values of a stored type; 0 for integers."""
    if dtype == "bfloat16":
        return 2.0**-7
    return float(np.finfo(dtype).eps) if dtype in ("float16", "float32", "float64") else 0.0


@dataclass(frozen=True, eq=False)
class RowSample:
    """The distinct rows with the lowest keys, in that order. `index` counts among all the rows seen."""

    matrix: Any
    index: np.ndarray
    keys: np.ndarray
    capacity: int

    def joined(self, other: RowSample, offset: int) -> RowSample:
        keys = np.concatenate([self.keys, other.keys])
        chosen = _lowest(keys, self.capacity)
        if (chosen < len(self.keys)).all():
            return self
        parts, index = [self.matrix, other.matrix], np.concatenate([self.index, other.index + offset])
        if any(map(sparse.issparse, parts)):
            stacked = sparse.vstack([sparse.csr_array(part) for part in parts], format="csr")
        else:
            stacked = np.concatenate(parts)
        return RowSample(stacked[chosen], index[chosen], keys[chosen], self.capacity)


def _lowest(keys: np.ndarray, count: int) -> np.ndarray:
    """Where each of the `count` lowest distinct keys first occurs."""
    near = np.arange(len(keys))
    if len(keys) > 2 * count:
        near = np.flatnonzero(keys <= np.partition(keys, 2 * count)[2 * count])
    first = near[np.unique(keys[near], return_index=True)[1]]
    if len(first) < count and len(near) < len(keys):
        first = np.unique(keys, return_index=True)[1]
    return first[:count]


def draw(rows: Rows, candidates: np.ndarray, keys: np.ndarray, capacity: int) -> RowSample:
    chosen = _lowest(keys, capacity)
    index = candidates[chosen]
    matrix = fetch(rows, np.sort(index)) if len(index) else np.empty((0, rows.n_features))
    return RowSample(matrix[np.argsort(np.argsort(index))], index, keys[chosen], capacity)


def fetch(rows: Rows, index: np.ndarray) -> Any:
    """These rows, in ascending order, as a float64 array or CSR matrix in this process."""
    return whole_matrix(rows.select(index)).astype(np.float64, copy=False)
