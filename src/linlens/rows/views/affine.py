"""Lazy centring and scaling, `(x - center) / scale`, and the moments that it is usually given."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from linlens.rows.arrays import Array, Precision, cast, dtype_name, like, precision_of, stacked, to_numpy
from linlens.rows.blocks import Block, DenseBlock, SparseBlock, block_of, lengths_of
from linlens.rows.seam import Gather, Rows
from linlens.rows.storage.local import LocalRows, resident_matrix

# Folding the centre into the operand is free, but loses log2(|center| / spread) bits of each score.
LARGEST_FOLDED_OFFSET = 64.0


@dataclass(frozen=True)
class Moments:
    """Each feature's weighted mean and standard deviation, in float64."""

    mean: np.ndarray
    deviation: np.ndarray


def moments(rows: Rows, weights: np.ndarray | None = None) -> Moments:
    """Two passes, so that an offset costs no digits."""
    share = rows.attach(np.full(rows.n_rows, 1 / rows.n_rows) if weights is None else weights / weights.sum())
    (mean,) = rows.scan(weighted_sum, share)
    (variance,) = rows.scan(weighted_squares, share, mean)
    return Moments(to_numpy(mean), np.sqrt(to_numpy(variance)))


def gram_about_mean(rows: Rows, weights: np.ndarray, centred: bool) -> tuple[Array, Array]:
    """The Gram matrix in the weights' precision, about the weighted mean or zero; and that centre.

    It takes one pass: each block is centred on its own mean, and the scatter of those means is added.
    """
    gram, blocks = rows.scan(_block_gram, rows.attach(weights), centred)
    if len(blocks) == 1:
        return gram, blocks[0][1]
    totals, centers = (stacked(list(part)) for part in zip(*blocks, strict=True))
    center = totals @ centers / totals.sum()
    scatter = like((centers - center) * totals[:, None] ** 0.5, gram)
    gram += scatter.T @ (scatter * 1)  # with a copy, NumPy does not compute one triangle and mirror it
    return gram, center


def _block_gram(block: Block, weights: Array, centred: bool) -> tuple[Array, Gather]:
    total = cast(weights.sum(), "float64")
    center = cast(block.transpose_times(weights), "float64") * (centred / (total + (total == 0)))
    return block.gram(weights, center), Gather((total, center))


def weighted_sum(block: Block, weights: Array) -> tuple[Array]:
    return (block.transpose_times(weights),)


def weighted_gram(block: Block, weights: Array, center: Array) -> tuple[Array]:
    return (block.gram(weights, center),)


def weighted_squares(block: Block, weights: Array, center: Array) -> tuple[Array]:
    return (block.squares(weights, center),)


def standardized(rows: Rows, center: np.ndarray, scale: np.ndarray) -> Rows:
    """A view of `(x - center) / scale`, for scale > 0. Sparse rows are never filled in by a product."""
    subtract_first = not rows.is_sparse and bool(np.any(np.abs(center) > LARGEST_FOLDED_OFFSET * scale))
    return _affine(rows, center, scale, subtract_first)


def shifted(rows: Rows, center: np.ndarray) -> Rows:
    """A view of `x - center` that subtracts before it multiplies."""
    return _affine(rows, center, np.ones(rows.n_features), subtract_first=True)


def exactly_shifted(rows: Rows, center: np.ndarray) -> Rows | None:
    """A float32 copy of `x - center`, if the rows are a float32 array and the subtraction rounds nothing.

    It rounds nothing where a column stays within a factor of two of its centre (Sterbenz).
    """
    X, moved = resident_matrix(rows), np.flatnonzero(center)
    if not isinstance(X, np.ndarray) or X.dtype != np.float32:
        return None
    copy = X - center.astype(np.float32)
    return (
        LocalRows(copy, rows.meter) if np.array_equal(copy[:, moved], X[:, moved] - center[moved]) else None
    )


def sparsely_shifted(rows: Rows, center: np.ndarray) -> Rows:
    """`shifted` for sparse rows and a centre that is mostly zero. Only its other columns are filled in."""
    transform, values = partial(_sparsely_shifted, center), rows.values_per_row + np.count_nonzero(center)
    return rows.transformed(transform, rows.n_features, is_sparse=True, values_per_row=values)


def _sparsely_shifted(center: np.ndarray, block: Block) -> Block:
    X = block.matrix()
    return SparseBlock(X - repeated_row(center, X))


def repeated_row(row: np.ndarray, X: Array) -> Array:
    """`row` in a form that can be subtracted from every row of X, and is sparse if X is."""
    if not sparse.issparse(X):
        return row
    return sparse.csr_array(np.ones((X.shape[0], 1))) @ sparse.csr_array(row[None])


def _affine(rows: Rows, center: np.ndarray, scale: np.ndarray, subtract_first: bool) -> Rows:
    transform = partial(AffineBlock, rows.place(center), rows.place(scale), subtract_first)
    cost = rows.values_per_row * (3 if subtract_first else 1)  # a float64 copy must fit the cache too
    return rows.transformed(transform, rows.n_features, is_sparse=rows.is_sparse, values_per_row=cost)


class AffineBlock:
    def __init__(self, center: Array, scale: Array, subtract_first: bool, inner: Block) -> None:
        self._center, self._scale, self._subtract_first, self._inner = center, scale, subtract_first, inner
        self._centred: dict[Precision, Block] = {}

    def times(self, W: Array) -> Array:
        unscaled = like(W / self._by_row(self._scale, W), W)
        if self._subtract_first:
            return self._centred_block(precision_of(W)).times(unscaled)
        return self._inner.times(unscaled) - like(self._center, W) @ unscaled

    def transpose_times(self, R: Array) -> Array:
        if self._subtract_first:
            product = self._centred_block(precision_of(R)).transpose_times(R)
        else:
            product = self._inner.transpose_times(R) - self._by_row(self._center, R) * R.sum(0)
        return like(product / self._by_row(self._scale, R), R)

    def gram(self, weights: Array, center: Array) -> Array:
        gram = self._inner.gram(weights, self._center + center * self._scale)
        scale = like(self._scale, gram)
        return gram / scale / scale[:, None]

    def squares(self, weights: Array, center: Array) -> Array:
        return like(
            self._inner.squares(weights, self._center + center * self._scale) / self._scale**2, weights
        )

    def magnitudes(self) -> Array:
        if self._subtract_first:
            return DenseBlock(self.matrix()).magnitudes()
        X, offset = self._inner.matrix(), lengths_of((self._center / self._scale)[None], "float64")
        scaled = X.multiply(1 / self._scale).tocsr() if sparse.issparse(X) else X / self._scale
        return block_of(scaled).magnitudes() + offset

    def dense(self, precision: Precision) -> Array:
        return cast((self._inner.dense("float64") - self._center) / self._scale, precision)

    def matrix(self) -> Array:
        return self.dense("float64")

    def _centred_block(self, precision: Precision) -> Block:
        if precision not in self._centred:
            values, center = self._inner.matrix(), self._center
            if sparse.issparse(values):
                values = self._inner.dense("float64")
            elif precision == "float32" == dtype_name(values) and bool(
                (cast(center, precision) == center).all()
            ):
                center = cast(center, precision)  # the difference is rounded once either way
            self._centred[precision] = DenseBlock(cast(values - center, precision))
        return self._centred[precision]

    @staticmethod
    def _by_row(values: Array, operand: Array) -> Array:
        return values if operand.ndim == 1 else values[:, None]
