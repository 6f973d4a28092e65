"""A few rows, centred and weighted, as one matrix `S = diag(sqrt(weights)) (X - center)`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from linlens.rows.arrays import Array, Precision, cast, like, namespace, product
from linlens.rows.seam import Rows
from linlens.rows.storage.local import matrix_of
from linlens.rows.threads import parallel_map, thread_count

# Above this many multiplications, `S S'` is shared between threads.
_PARALLEL_PRODUCTS = 1 << 27


@dataclass(frozen=True)
class DenseScaled:
    values: Array
    center: Array

    def times(self, vector: Array) -> Array:
        return product(self.values, vector)

    def transpose_times(self, vector: Array) -> Array:
        return product(vector, self.values)

    def trace(self) -> float:
        return float(self.values.ravel() @ self.values.ravel())

    def kernel(self) -> Array:
        """`S S'`."""
        count, width = self.values.shape
        shares = min(thread_count(), 4) if count * count * width > _PARALLEL_PRODUCTS else 1
        if shares == 1 or not isinstance(self.values, np.ndarray):
            return self.values @ self.values.T
        kernel, *rest = parallel_map(lambda part: part @ part.T, np.array_split(self.values, shares, axis=1))
        for part in rest:
            kernel += part
        return kernel


@dataclass(frozen=True)
class SparseScaled:
    """The centre is applied to each product, so the zeros stay zeros."""

    values: Any
    roots: np.ndarray
    center: np.ndarray

    def times(self, vector: Array) -> Array:
        return self.roots * (self.values @ vector - self.center @ vector)

    def transpose_times(self, vector: Array) -> Array:
        return self.values.T @ (self.roots * vector) - self.center * (self.roots @ vector)

    def trace(self) -> float:
        return float(self.roots**2 @ self.values.power(2).sum(axis=1))

    def kernel(self) -> Array:
        reach = self.values @ self.center - 0.5 * (self.center @ self.center)
        kernel = (self.values @ self.values.T).toarray() - reach - reach[:, None]
        return kernel * self.roots * self.roots[:, None]


ScaledRows = DenseScaled | SparseScaled


def scaled_rows(rows: Rows, weights: np.ndarray, precision: Precision, *, centred: bool) -> ScaledRows:
    """`rows` must be loaded. The centre is their weighted mean, or zero."""
    matrix = matrix_of(rows)
    shares = weights / weights.sum() * centred
    if sparse.issparse(matrix):
        return SparseScaled(matrix, np.sqrt(weights), matrix.T @ shares)
    wide = cast(matrix, "float64" if matrix.itemsize == 8 else precision)
    center = like(shares, wide) @ wide
    values = cast(wide - center, precision)
    values *= namespace(values).sqrt(like(weights, values))[:, None]
    return DenseScaled(values, cast(center, "float64"))
