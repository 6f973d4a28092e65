"""Views that compute each block's values from the block below: dense, rescaled, or of unit length."""

from __future__ import annotations

from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from linlens.rows.arrays import Array, Precision, cast, like, precision_of
from linlens.rows.blocks import Block, DenseBlock, SparseBlock, block_of, lengths_of
from linlens.rows.reductions import host_matrix
from linlens.rows.seam import Keep, Rows
from linlens.rows.storage.local import matrix_of

# Beyond this factor from 1, dividing a product by the lengths could underflow where the unit rows would not.
_ORDINARY_LENGTH = 1e15


def float64_matrix(block: Block) -> Any:
    """The block's values in float64, sparse if they are."""
    matrix = block.matrix()
    return matrix if sparse.issparse(matrix) else cast(matrix, "float64")


def whole_matrix(rows: Rows) -> Any:
    """All the rows, as one NumPy array or CSR matrix."""
    return host_matrix(matrix_of(rows))


def densified(rows: Rows) -> Rows:
    """A dense view, whose blocks are sized for all of its columns."""
    return rows.transformed(_dense, rows.n_features, is_sparse=False, values_per_row=rows.n_features)


def in_small_blocks(rows: Rows) -> Rows:
    """The same rows, in blocks small enough to ask each for its `matrix()`."""
    return rows if rows.is_sparse or rows.values_per_row >= rows.n_features else densified(rows)


def _dense(block: Block) -> Block:
    return DenseBlock(block.dense("float64"))


def rescaled_sparse(rows: Rows, scale: np.ndarray) -> Rows:
    """A view of `x / scale` whose `matrix()` is as sparse as the rows."""
    return _same_shape(rows, partial(_rescaled, scale))


def _rescaled(scale: np.ndarray, block: Block) -> Block:
    X = block.matrix()
    if not sparse.issparse(X):
        return DenseBlock(block.dense("float64") / scale)
    return SparseBlock(_with_values(X, X.data / scale[X.indices]))


def unit_length(rows: Rows, lengths: np.ndarray) -> Rows:
    """A view of `x / ||x||`, in which a zero row stays zero. `lengths` are those of `row_lengths`."""
    ordinary = np.all((lengths == 0) | ((lengths > 1 / _ORDINARY_LENGTH) & (lengths < _ORDINARY_LENGTH)))
    return _same_shape(rows, UnitBlock if ordinary else _divided)


def _divided(block: Block) -> Block:
    return block_of(UnitBlock(block).matrix())


def row_lengths(rows: Rows) -> np.ndarray:
    with np.errstate(all="ignore"):
        return rows.collect(rows.scan(_keep_lengths)[0])


def _keep_lengths(block: Block) -> tuple[Keep]:
    return (Keep(lengths_of(block.matrix(), "float64")),)


def _same_shape(rows: Rows, transform: Any) -> Rows:
    return rows.transformed(
        transform, rows.n_features, is_sparse=rows.is_sparse, values_per_row=rows.values_per_row
    )


class UnitBlock:
    """The two common products divide by the lengths afterwards, and so never copy the block."""

    def __init__(self, inner: Block) -> None:
        self._inner = inner
        self._lengths: dict[Precision, Array] = {}

    def times(self, W: Array) -> Array:
        product = self._inner.times(W)
        return like(product / self._divisor(product), W)

    def transpose_times(self, R: Array) -> Array:
        return self._inner.transpose_times(like(R / self._divisor(R), R))

    def gram(self, weights: Array, center: Array) -> Array:
        return self._built.gram(weights, center)

    def squares(self, weights: Array, center: Array) -> Array:
        return self._built.squares(weights, center)

    def magnitudes(self) -> Array:
        return self._inner.magnitudes() / self._nonzero_lengths("float64")

    def dense(self, precision: Precision) -> Array:
        return self._built.dense(precision)

    def matrix(self) -> Any:
        return self._built.matrix()

    @cached_property
    def _built(self) -> Block:
        X, lengths = float64_matrix(self._inner), self._nonzero_lengths("float64")
        if sparse.issparse(X):
            return block_of(_with_values(X, X.data / np.repeat(lengths, np.diff(X.indptr))))
        return block_of(X / lengths[:, None])

    def _divisor(self, operand: Array) -> Array:
        lengths = self._nonzero_lengths(precision_of(operand))
        return lengths if operand.ndim == 1 else lengths[:, None]

    def _nonzero_lengths(self, precision: Precision) -> Array:
        if precision not in self._lengths:
            lengths = lengths_of(self._inner.matrix(), precision)
            self._lengths[precision] = lengths + (lengths == 0)
        return self._lengths[precision]


def _with_values(X: sparse.csr_array, values: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((values, X.indices, X.indptr), shape=X.shape)
