"""A polynomial expansion as a view: each block's monomials exist only while the block is in use.

Dense rows do not build even those. With `Z` the monomials of degree p - 1, the top degree scores

    sum_i x_i * (Z @ A_i),        A_i: the weights of the monomials that begin with x_i,

which is one matrix product over d times fewer columns than it stands for.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

from scipy import sparse

from linlens.rows.arrays import Array, Precision, cast, like, namespace, precision_of
from linlens.rows.blocks import Block, DenseBlock, SparseBlock, lengths_of
from linlens.rows.seam import Rows, Transform
from linlens.rows.views.monomials import Level, Monomials
from linlens.rows.views.rescaled import float64_matrix

# Blocks are sized by the values in a row. Charging a wide row about this many gives blocks of some hundred
# rows, enough to pay for laying out the weights, which each block does once.
_CHARGED_VALUES = 4096
# One product takes this many rows of weights: fewer starve BLAS, and more multiply too many padding zeros.
_BAND = 32


def expanded(rows: Rows, degree: int) -> Rows:
    """A view of the monomials of degree 1 to `degree` (at least 2). Sparse rows stay sparse."""
    monomials = Monomials(rows.n_features, degree)
    width = monomials.width
    transform: Transform
    if rows.is_sparse:
        (stored,) = rows.scan(_stored_values, monomials)
        transform, values = partial(_built, monomials), stored / rows.n_rows
    else:
        built = Monomials(rows.n_features, degree - 1).width
        transform, values = partial(ContractedBlock, monomials), min(width, max(built / 4, _CHARGED_VALUES))
    return rows.transformed(transform, width, is_sparse=rows.is_sparse, values_per_row=values)


def _stored_values(block: Block, monomials: Monomials) -> tuple[int]:
    X = block.matrix()
    return (monomials.stored_values(X) if sparse.issparse(X) else len(X) * monomials.width,)


def _built(monomials: Monomials, block: Block) -> Block:
    X = float64_matrix(block)
    return (
        SparseBlock(monomials.of_sparse(X)) if sparse.issparse(X) else DenseBlock(monomials.transposed(X.T).T)
    )


class ContractedBlock:
    """The monomials of a dense block. Only `gram`, `dense` and `matrix` build them."""

    def __init__(self, monomials: Monomials, inner: Block) -> None:
        self._monomials, self._inner = monomials, inner
        self._lower_monomials = Monomials(monomials.variables, monomials.degree - 1)
        self._lower: dict[Precision, Array] = {}

    def times(self, W: Array) -> Array:
        xp, Z = namespace(W), self._lower_in(precision_of(W))
        WT = W.reshape(len(W), -1).T
        scores, top, level = WT[:, : len(Z)] @ Z, WT[:, len(Z) :], self._monomials.levels[-1]
        for band, tail in self._bands(Z, len(WT)):
            A = xp.zeros((len(band), len(WT), len(tail)), dtype=W.dtype, device=W.device)
            for padded, (run, used) in zip(A, _runs(level, band), strict=True):
                padded[:, used] = top[:, run]
            products = (A.reshape(-1, len(tail)) @ tail).reshape(len(band), len(WT), -1)
            products *= Z[band.start : band.stop, None]
            scores += products.sum(0)
        return scores[0] if W.ndim == 1 else scores.T

    def transpose_times(self, R: Array) -> Array:
        return self._transposed_product(self._lower_in(precision_of(R)), R)

    def gram(self, weights: Array, center: Array) -> Array:
        return self._columns.gram(weights, center)

    def squares(self, weights: Array, center: Array) -> Array:
        # Expanding the square cancels where a column is far from zero, so this alone is always float64.
        Z, w, c = self._lower_in("float64"), cast(weights, "float64"), cast(center, "float64")
        about_zero = self._transposed_product(Z * Z, w)
        return like((about_zero - c * (2 * self._transposed_product(Z, w) - c * w.sum())).clip(0), weights)

    def magnitudes(self) -> Array:
        # The monomials of degree k are among the entries of x's k-th tensor power, whose length is |x|^k.
        squares = lengths_of(self._inner.dense("float64"), "float64") ** 2
        return sum(squares**degree for degree in range(1, self._monomials.degree + 1)) ** 0.5

    def dense(self, precision: Precision) -> Array:
        return self._monomials.transposed(self._inner.dense(precision).T).T

    def matrix(self) -> Any:
        return self._columns.matrix()

    @cached_property
    def _columns(self) -> Block:
        return DenseBlock(self.dense("float64"))

    def _lower_in(self, precision: Precision) -> Array:
        """The monomials below the top degree, [count, m]. The first d of them are x itself."""
        if precision not in self._lower:
            self._lower[precision] = self._lower_monomials.transposed(self._inner.dense(precision).T)
        return self._lower[precision]

    def _transposed_product(self, Z: Array, R: Array) -> Array:
        xp, RT = namespace(R), R.reshape(len(R), -1).T
        out = xp.empty((len(RT), self._monomials.width), dtype=R.dtype, device=R.device)
        out[:, : len(Z)] = RT @ Z.T
        top, level = out[:, len(Z) :], self._monomials.levels[-1]
        for band, tail in self._bands(Z, len(RT)):
            weighted = (Z[band.start : band.stop, None] * RT).reshape(-1, len(R))
            products = (weighted @ tail.T).reshape(len(band), len(RT), -1)
            for padded, (run, used) in zip(products, _runs(level, band), strict=True):
                top[:, run] = padded[:, used]
        return out[0] if R.ndim == 1 else out.T

    def _bands(self, Z: Array, operands: int) -> Iterator[tuple[range, Array]]:
        """Runs of variables, each with the monomials of degree p - 1 that its first one multiplies."""
        below, top = self._monomials.levels[-2:]
        d, step = self._monomials.variables, max(_BAND // operands, 1)
        for start in range(0, d, step):
            yield range(start, min(start + step, d)), Z[len(Z) - below.size + top.tails[start] :]


def _runs(level: Level, band: range) -> Iterator[tuple[slice, slice]]:
    """For each variable of the band: its monomials, and the part of the band's tail that they use."""
    for i in band:
        yield (
            slice(level.starts[i], level.starts[i + 1]),
            slice(level.tails[i] - level.tails[band.start], None),
        )
