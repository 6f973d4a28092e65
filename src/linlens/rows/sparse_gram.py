"""The weighted, centred Gram matrix of a CSR block. Imported on first use, since Numba is slow to load."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from linlens.rows.compiling import compiled


def centred_gram(X: sparse.csr_array, weights: np.ndarray, center: np.ndarray) -> np.ndarray:
    """`(X - center).T @ diag(weights) @ (X - center)` without filling in the zeros."""
    # A column with no zeros may carry a large offset, and can be centred in place before it cancels.
    full = np.bincount(X.indices, minlength=X.shape[1]) == X.shape[0]
    values = X.data - np.where(full, center, 0)[X.indices] if full.any() else X.data
    rest = np.where(full, 0, center)
    lower, sums = np.zeros((X.shape[1], X.shape[1])), np.zeros(X.shape[1])
    _accumulate(X.indptr, X.indices, values, np.ascontiguousarray(weights), lower, sums)
    cross = np.outer(sums - 0.5 * weights.sum() * rest, rest)
    return lower + np.tril(lower, -1).T - cross - cross.T


@compiled
def _accumulate(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    lower: np.ndarray,
    sums: np.ndarray,
) -> None:
    for row in range(len(weights)):
        if weights[row] == 0:
            continue
        for a in range(indptr[row], indptr[row + 1]):
            weighted = weights[row] * values[a]
            sums[indices[a]] += weighted
            target = lower[indices[a]]
            for b in range(indptr[row], a + 1):
                target[np.uint64(indices[b])] += weighted * values[b]
