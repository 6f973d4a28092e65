"""A block of rows and its products: all that a solver may ask of the data.

A product runs in the precision of its operand, so float32 operands are the fast path and float64 ones
the exact path, whatever the block stores.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, reduce
from operator import add
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from linlens.rows.arrays import Array, Precision, cast, is_tensor, like, namespace, precision_of, product
from linlens.rows.sparse_gram import centred_gram

# Stored values are converted this many at a time, so that the copy stays in cache.
_CONVERTED_VALUES = 1 << 18
_CONVERTED_VALUES_ON_DEVICE = 1 << 26
# BLAS copies the operands of a larger product than this into its own order, which with a few outputs takes
# several times as long as the arithmetic.
_UNPACKED_PRODUCTS, _TALLEST_SLAB = 10**6, 256
_FEWEST_ROWS_PER_OUTPUT = 3  # in a slab, or adding up the slabs' results costs more than is saved
# Between these, a sum of squares has neither overflowed nor lost digits to underflow.
_SAFE_SQUARES = {"float32": (1e-30, 1e30), "float64": (1e-280, 1e280)}
_FLOAT32_EPSILON = 2.0**-23
_WIDEST_FLOAT32_SUM = 1 << 20
# A small sparse block's Gram matrix is quickest with the zeros filled in, at this price for each value.
_FEW_FLOPS, _FILLING_FLOPS = 1 << 26, 100


class Block(Protocol):
    """`m` rows of `d` features, written X below."""

    def times(self, W: Array) -> Array:
        """`X @ W` for W of shape (d,) or (d, k). The caller may overwrite the result."""

    def transpose_times(self, R: Array) -> Array:
        """`X.T @ R` for R of shape (m,) or (m, k)."""

    def gram(self, weights: Array, center: Array) -> Array:
        """`(X - center).T @ diag(weights) @ (X - center)`, for weights >= 0."""

    def squares(self, weights: Array, center: Array) -> Array:
        """The diagonal of `gram`."""

    def magnitudes(self) -> Array:
        """For each row, in float64, at least the length of the vector of terms that a product adds up.

        That is the row's own length, unless a view multiplies larger values and subtracts afterwards.
        """

    def dense(self, precision: Precision) -> Array:
        """X as a dense array, which may be the caller's own: never write to it."""

    def matrix(self) -> Any:
        """X in its cheapest exact form: an array, a tensor or a CSR matrix."""


class DenseBlock:
    """A NumPy array or a torch tensor of any real dtype."""

    def __init__(self, values: Array) -> None:
        self._values = values

    def times(self, W: Array) -> Array:
        if W.dtype == self._values.dtype and (W.ndim == 1 or W.shape[1] > len(self._values)):
            return product(self._values, W)  # with more classes than rows, a row's scores lie together
        return _joined([_scores(part, W) for _, part in self._parts(W)])

    def transpose_times(self, R: Array) -> Array:
        if R.ndim == 1 and isinstance(R, np.ndarray) and self._values.size > _CONVERTED_VALUES:
            # An SVM's multipliers are mostly zero, and rows that do not count need not be read.
            counted = R != 0
            if np.count_nonzero(counted) < len(R) // 4:
                return product(R[counted], cast(self._values[counted], precision_of(R)))
        if R.dtype == self._values.dtype:
            return _sums(self._values, R)
        return reduce(add, (_sums(part, R[span]) for span, part in self._parts(R)))

    def gram(self, weights: Array, center: Array) -> Array:
        scaled = self._centred(center, precision_of(weights))
        scaled *= namespace(weights).sqrt(weights)[:, None]
        return scaled.T @ scaled

    def squares(self, weights: Array, center: Array) -> Array:
        center = like(center, weights)
        parts = self._parts(weights, split=True)
        return sum(product(weights[span], (part - center) ** 2) for span, part in parts)

    def magnitudes(self) -> Array:
        narrow = self._values.itemsize < 8 and self._values.shape[1] < _WIDEST_FLOAT32_SUM
        lengths = cast(lengths_of(self._values, "float32" if narrow else "float64"), "float64")
        return lengths * (1 + narrow * (self._values.shape[1] + 4) * _FLOAT32_EPSILON)

    def dense(self, precision: Precision) -> Array:
        return cast(self._values, precision)

    def matrix(self) -> Array:
        return self._values

    def _centred(self, center: Array, precision: Precision) -> Array:
        # Subtract before narrowing, or an offset takes the low digits with it.
        wide = self.dense("float64" if self._values.itemsize == 8 else precision)
        return cast(wide - like(center, wide), precision)

    def _parts(self, operand: Array, split: bool = False) -> Iterator[tuple[slice, Array]]:
        values = self._values
        if values.dtype == operand.dtype and not split:
            yield slice(None), values
            return
        on_device = is_tensor(values) and values.device.type != "cpu"
        budget = _CONVERTED_VALUES_ON_DEVICE if on_device else _CONVERTED_VALUES
        step = max(budget // values.shape[1], 1)
        for start in range(0, max(len(values), 1), step):
            span = slice(start, start + step)
            yield span, cast(values[span], precision_of(operand))


class SparseBlock:
    """A float64 CSR matrix. Its products always run in float64."""

    def __init__(self, values: sparse.csr_array) -> None:
        self._values = values

    @cached_property
    def _transposed(self) -> sparse.csc_array:
        return self._values.T

    def times(self, W: Array) -> Array:
        return like(self._values @ W, W)

    def transpose_times(self, R: Array) -> Array:
        return like(self._transposed @ R, R)

    def gram(self, weights: Array, center: Array) -> Array:
        count, width = self._values.shape
        if count * width * (width + _FILLING_FLOPS) <= _FEW_FLOPS:
            return like(DenseBlock(self.dense("float64")).gram(cast(weights, "float64"), center), weights)
        return like(centred_gram(self._values, cast(weights, "float64"), cast(center, "float64")), weights)

    def squares(self, weights: Array, center: Array) -> Array:
        X, width = self._values, self._values.shape[1]
        entry_weights = np.repeat(weights, np.diff(X.indptr))
        stored = np.bincount(X.indices, entry_weights * (X.data - center[X.indices]) ** 2, width)
        weight_on_zeros = np.maximum(weights.sum() - np.bincount(X.indices, entry_weights, width), 0)
        # Rounding must not leave a full column some weight on zeros: its centre may be huge.
        counted = np.bincount(X.indices, entry_weights > 0, width)
        weight_on_zeros[counted == np.count_nonzero(weights)] = 0
        return like(stored + weight_on_zeros * center**2, weights)

    def magnitudes(self) -> Array:
        return _reduced_rows(np.add, self._values)  # sums of magnitudes, which cannot underflow

    def dense(self, precision: Precision) -> Array:
        return cast(self._values.toarray(), precision)

    def matrix(self) -> sparse.csr_array:
        return self._values


def both_products(block: Block, w: Array, r: Array) -> tuple[Array, Array]:
    """`X @ w` and `X.T @ r`. Stored values that need converting are converted only once."""
    if not isinstance(block, DenseBlock) or (w.ndim == 2 and w.shape[1] > len(r)):
        return block.times(w), block.transpose_times(r)
    scores, total = [], 0
    for span, part in block._parts(w):
        scores.append(_scores(part, w))
        total += _sums(part, r[span])
    return _joined(scores), total


def _scores(X: Array, W: Array) -> Array:
    """`(X @ W).T`. Column-major scores make the reductions over classes run along memory."""
    if W.ndim == 1:
        return product(X, W)
    if not (height := _slab_height(X, W.shape[1])):
        return product(W.T, X.T)
    W, whole = np.ascontiguousarray(W), len(X) - len(X) % height
    slabs, scores = X[:whole].reshape(-1, height, len(W)) @ W, np.empty((W.shape[1], len(X)), W.dtype)
    scores[:, :whole], scores[:, whole:] = slabs.reshape(whole, -1).T, (X[whole:] @ W).T
    return scores


def _sums(X: Array, R: Array) -> Array:
    """`X.T @ R`."""
    if R.ndim == 1:
        return product(R, X)
    if not (height := _slab_height(X, R.shape[1])):
        return product(R.T, X).T
    R, whole = np.ascontiguousarray(R.T), len(X) - len(X) % height
    slabs, by_slab = X[:whole].reshape(-1, height, X.shape[1]), R[:, :whole].reshape(len(R), -1, height)
    return ((by_slab.swapaxes(0, 1) @ slabs).sum(0) + R[:, whole:] @ X[whole:]).T


def _slab_height(X: Array, outputs: int) -> int:
    """The rows that one call of BLAS should multiply by a few vectors, or 0 for all of them."""
    height = min(_UNPACKED_PRODUCTS // (outputs * X.shape[1]), _TALLEST_SLAB)
    pays = _FEWEST_ROWS_PER_OUTPUT * outputs <= height < len(X)
    return height if pays and isinstance(X, np.ndarray) and X.flags.c_contiguous else 0


def _joined(scores: list[Array]) -> Array:
    whole = scores[0] if len(scores) == 1 else namespace(scores[0]).concatenate(scores, axis=-1)
    return whole if whole.ndim == 1 else whole.T


def block_of(matrix: Any) -> Block:
    return SparseBlock(matrix) if sparse.issparse(matrix) else DenseBlock(matrix)


def lengths_of(X: Any, precision: Precision) -> Array:
    """Of the rows of an array, a tensor or a CSR matrix, without overflow or underflow."""
    if sparse.issparse(X):
        return _reduced_rows(np.hypot, X)
    xp, values = namespace(X), cast(X, precision)
    with np.errstate(over="ignore", under="ignore"):
        squares = np.vecdot(values, values) if xp is np else xp.einsum("ij,ij->i", values, values)
    lengths = xp.sqrt(squares)
    low, high = _SAFE_SQUARES[precision]
    unsafe = (squares < low) | (squares > high)
    if unsafe.any():
        rest = cast(X[unsafe], "float64")
        largest = xp.amax(abs(rest), 1)
        rest = rest / (largest + (largest == 0))[:, None]
        lengths = cast(lengths, "float64")
        lengths[unsafe] = largest * xp.sqrt((rest * rest).sum(1))
    return lengths


def _reduced_rows(reduction: np.ufunc, X: sparse.csr_array) -> np.ndarray:
    magnitudes = np.zeros(len(X.data) + 1)  # the last zero gives trailing empty rows a place to start
    np.abs(X.data, out=magnitudes[:-1])
    return np.where(np.diff(X.indptr) > 0, reduction.reduceat(magnitudes, X.indptr[:-1]), 0)
