"""How a logistic model's scores move when rows are left out, by one Newton step from the fit on all rows.

With `A = [X, 1]`, each row's gradient `g` and curvature `W` in its scores, the Hessian `H = A'WA + I/C` and
`Q = A_B H^-1 A_B'` for the rows B of a block, their scores move by `Q (I - W_B Q)^-1 g_B`.

Many classes have `H` of side `(classes - 1) * (features + 1)`. Where that is too large, each class takes its
own diagonal block of it.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import linalg, sparse

from linlens.rows import Rows
from linlens.rows.arrays import to_numpy
from linlens.rows.reductions import filled
from linlens.rows.storage.local import LocalRows
from linlens.rows.threads import parallel_map
from linlens.rows.views.affine import moments, weighted_gram
from linlens.rows.views.rescaled import whole_matrix

# Rows are whitened this many values at a time.
_CHUNK_VALUES = 1 << 20
# A class's score is left as it is where a bound on its move is below this.
_NEGLIGIBLE_MOVE = 0.05
# Added to a diagonal, as a share of it, so that rounding cannot make the matrix indefinite.
_JITTER = 1e-11


class CentredRows:
    """The rows of A, centred. Wide rows are rotated into their own span, which changes no score."""

    def __init__(self, rows: Rows) -> None:
        self._rows = _in_their_span(rows) if rows.n_features > rows.n_rows else rows
        self._mean = moments(self._rows).mean
        self.n_rows, self.width = rows.n_rows, self._rows.n_features + 1
        share = self._rows.attach(np.full(self.n_rows, 1 / self.n_rows))
        (covariance,) = self._rows.scan(weighted_gram, share, self._rows.place(self._mean))
        self.mean_square = linalg.block_diag(to_numpy(covariance), 1.0)

    def take(self, positions: np.ndarray) -> np.ndarray:
        """Of shape `(*positions.shape, width)`."""
        wanted = positions.ravel()
        order, taken = np.argsort(wanted), np.ones((len(wanted), self.width))
        taken[order, :-1] = filled(whole_matrix(self._rows.select(wanted[order])))
        taken[:, :-1] -= self._mean
        return taken.reshape(*positions.shape, -1)


def coupled_moves(
    A: CentredRows, probabilities: np.ndarray, codes: np.ndarray, C: float, blocks: np.ndarray
) -> np.ndarray:
    """From the whole Hessian: one column for two classes, and otherwise one for each class."""
    classes = probabilities.shape[1]
    # The weights of many classes sum to zero, so an orthonormal basis of contrasts keeps the penalty.
    basis = np.array([[0.0], [1.0]]) if classes == 2 else linalg.helmert(classes).T
    means = probabilities @ basis
    spread = basis - means[:, None, :]
    curvature = (spread * probabilities[:, :, None]).swapaxes(1, 2) @ spread
    everything = np.arange(A.n_rows)
    hessian = _hessian(A, everything, curvature)
    moves = _moves(A, everything, _whitener(hessian, A.width, C), means - basis[codes], curvature, blocks)
    return moves if classes == 2 else moves @ basis.T


def per_class_moves(
    A: CentredRows, probabilities: np.ndarray, codes: np.ndarray, C: float, blocks: np.ndarray
) -> np.ndarray:
    """From one Hessian a class. Rows that barely touch a class enter it only by their total curvature."""
    curvature = probabilities * (1 - probabilities) * _coupling(probabilities)
    typical = _typical_leverage(A, C, curvature.sum(axis=0))
    moves = np.zeros_like(probabilities)

    def move_class(code: int) -> None:
        gradient, weights = probabilities[:, code] - (codes == code), curvature[:, code]
        counts = (np.bincount(blocks, abs(gradient)) * typical[code] > _NEGLIGIBLE_MOVE)[blocks]
        kept = np.flatnonzero(counts)
        own = weights[kept, None, None]
        hessian = _hessian(A, kept, own) + weights[~counts].sum() * A.mean_square
        whitener = _whitener(hessian, A.width, C)
        moves[kept, code] = _moves(A, kept, whitener, gradient[kept, None], own, blocks[kept])[:, 0]

    parallel_map(move_class, range(probabilities.shape[1]))
    return moves


def _coupling(probabilities: np.ndarray) -> np.ndarray:
    """A class gains what its rivals lose, which stiffens it: twice with one rival, 1 + 1/r with r alike."""
    shared = probabilities.T @ probabilities
    np.fill_diagonal(shared, 0)
    shares = shared / np.maximum(shared.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    return 1 + (shares**2).sum(axis=1)


def _typical_leverage(A: CentredRows, C: float, totals: np.ndarray) -> np.ndarray:
    """For each class, the mean of `a' H^-1 a` if its curvature were spread evenly over the rows."""
    variances = linalg.eigvalsh(A.mean_square[:-1, :-1]).clip(0)
    totals = np.maximum(totals, np.finfo(float).tiny ** 0.5)
    return (variances / (totals[:, None] * variances + 1 / C)).sum(axis=1) + 1 / totals


def _hessian(A: CentredRows, rows: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """The lower triangle of `A'WA`, for `curvature` of shape (rows, outputs, outputs)."""
    outputs, step = curvature.shape[1], _CHUNK_VALUES // A.width + 1
    hessian = np.zeros((outputs, A.width, outputs, A.width))
    for start in range(0, len(rows), step):
        part, weights = A.take(rows[start : start + step]), curvature[start : start + step]
        for first in range(outputs):
            scaled = part * np.sqrt(weights[:, first, first, None])
            hessian[first, :, first] += scaled.T @ scaled
            for second in range(first):
                hessian[first, :, second] += part.T @ (part * weights[:, first, second, None])
    return hessian.reshape(outputs * A.width, -1)


def _whitener(hessian: np.ndarray, width: int, C: float) -> np.ndarray:
    """`L^-1`, where `LL'` is the Hessian with its penalty. `hessian` is overwritten."""
    is_weight = np.arange(len(hessian)) % width < width - 1
    diagonal = np.einsum("ii->i", hessian)
    diagonal += _JITTER * (diagonal + ~is_weight) + is_weight / C
    # The transpose is in LAPACK's order, so nothing is copied.
    upper = linalg.cholesky(hessian.T, overwrite_a=True, check_finite=False)
    return linalg.lapack.dtrtri(upper, overwrite_c=True)[0].T


def _moves(
    A: CentredRows,
    rows: np.ndarray,
    whitener: np.ndarray,
    gradient: np.ndarray,
    curvature: np.ndarray,
    blocks: np.ndarray,
) -> np.ndarray:
    """Of the shape of `gradient`, (rows, outputs). The other arrays too have an entry for each of `rows`."""
    side, moves = len(whitener), np.zeros_like(gradient)
    for members in _alike_in_size(blocks, _CHUNK_VALUES // (side * gradient.shape[1])):
        count, size = members.shape
        part = A.take(rows[members.ravel()])
        V = np.zeros((count * size, gradient.shape[1], side))
        for output, start in enumerate(range(0, side, A.width)):
            np.matmul(part, whitener[start:, start : start + A.width].T, out=V[:, output, start:])
        weigh = partial(_weighted, curvature[members])
        V, pull = V.reshape(count, -1, side), gradient[members].reshape(count, -1, 1)
        Vt = V.swapaxes(1, 2)
        if V.shape[1] <= side:
            Q = V @ Vt
            moved = Q @ np.linalg.solve(np.eye(V.shape[1]) - weigh(Q), pull)
        else:  # the same by Woodbury's identity, in a smaller system
            moved = V @ np.linalg.solve(np.eye(side) - Vt @ weigh(V), Vt @ pull)
        moves[members] = moved.reshape(count, size, -1)
    return moves


def _weighted(curvature: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """`W_B @ matrix` for each block, where `W_B` has its rows' curvatures along the diagonal."""
    return (curvature @ matrices.reshape(*curvature.shape[:3], -1)).reshape(matrices.shape)


def _alike_in_size(blocks: np.ndarray, most_rows: int) -> Iterator[np.ndarray]:
    """Every block's positions, in batches of shape (blocks, size)."""
    sizes = np.bincount(blocks)[blocks]
    order = np.lexsort((blocks, sizes))
    for size in np.unique(sizes).tolist():
        members, step = order[sizes[order] == size].reshape(-1, size), max(most_rows // size, 1)
        yield from (members[start : start + step] for start in range(0, len(members), step))


def _in_their_span(rows: Rows) -> Rows:
    """A square matrix whose rows have the same inner products, about their mean."""
    X = whole_matrix(rows)
    if sparse.issparse(X):
        products = filled(X @ X.T)
        size = np.trace(products)
        products -= products.mean(axis=0)
        products -= products.mean(axis=1, keepdims=True)
    else:
        products, step = np.zeros((len(X), len(X))), max(_CHUNK_VALUES // len(X), 1)
        for start in range(0, X.shape[1], step):
            part = X[:, start : start + step].astype(np.float64)
            part -= part.mean(axis=0)
            products += part @ part.T
        size = np.trace(products)
    products[np.diag_indices(len(products))] += _JITTER * (size or 1.0)
    return LocalRows(np.ascontiguousarray(linalg.cholesky(products, lower=True, overwrite_a=True)))
