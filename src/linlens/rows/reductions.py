"""Reductions of one float64 matrix (an array, a tensor or CSR) that are not products.

They run where the matrix is, and return NumPy arrays with one entry for each row or column.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from linlens.rows.arrays import is_tensor, namespace, to_numpy

# Hashing makes six passes over each part, which should stay in cache. A device wants few large ones.
_HASHED_VALUES = 1 << 17
_HASHED_VALUES_ON_DEVICE = 1 << 26


def host_matrix(X: Any) -> Any:
    """An array or a CSR matrix in this process's memory."""
    return X if sparse.issparse(X) else to_numpy(X)


def filled(X: Any) -> np.ndarray:
    """A small matrix as an array, zeros included."""
    return X.toarray() if sparse.issparse(X) else to_numpy(X)


def rows_where(X: Any, chosen: np.ndarray) -> Any:
    return X if chosen.all() else X[np.flatnonzero(chosen)]


def columns_of(X: Any, columns: Any) -> Any:
    """Columns in ascending order. All of them are no copy."""
    if len(columns) == X.shape[1]:
        return X
    # Wrapping skips the check of each index, which is half the time.
    return X.take(columns, axis=1, mode="wrap") if isinstance(X, np.ndarray) else X[:, columns]


def dense_columns(X: Any, fewest: float) -> tuple[np.ndarray, np.ndarray]:
    """Columns of a host matrix, and their values. Sparse ones with under `fewest` non-zeros are left out."""
    if not sparse.issparse(X):
        return np.arange(X.shape[1]), X
    columns = np.flatnonzero((X != 0).sum(axis=0) >= fewest)
    return columns, X[:, columns].toarray()


def squared_norms(X: Any) -> np.ndarray:
    if sparse.issparse(X):
        return X.multiply(X).sum(axis=1)
    return to_numpy(namespace(X).einsum("ij,ij->i", X, X))


def column_range(X: Any) -> tuple[np.ndarray, np.ndarray]:
    if sparse.issparse(X):
        columns = X.tocsc()
        return columns.min(axis=0).toarray().ravel(), columns.max(axis=0).toarray().ravel()
    return to_numpy(namespace(X).amin(X, 0)), to_numpy(namespace(X).amax(X, 0))


def column_counts(X: Any, test: Any) -> np.ndarray:
    """How many values of each column pass `test`, which takes an array and is false of zero."""
    if sparse.issparse(X):
        return np.bincount(X.indices[test(X.data)], minlength=X.shape[1])
    return test(to_numpy(X)).sum(axis=0)


def group_sums(X: Any, groups: np.ndarray, count: int) -> np.ndarray:
    """`[count, d]`: the sum of the rows in each group."""
    if is_tensor(X):
        index = namespace(X).tensor(groups, dtype=namespace(X).int64, device=X.device)
        return to_numpy(X.new_zeros((count, X.shape[1])).index_add_(0, index, X))
    rows = np.arange(len(groups) + 1)
    return filled(sparse.csc_array((np.ones(len(groups)), groups, rows), shape=(count, len(groups))) @ X)


def row_digests(X: Any) -> np.ndarray:
    """A 64-bit hash of each row's values, the same for every storage. A row of zeros has hash 0."""
    if sparse.issparse(X):
        running = np.concatenate([[0], np.cumsum(_scrambled(X.data, _column_keys(X.indices)))])
        return np.diff(running[X.indptr])
    xp = namespace(X)
    keys = xp.asarray(_column_keys(np.arange(X.shape[1])), device=X.device)
    budget = _HASHED_VALUES if str(X.device) == "cpu" else _HASHED_VALUES_ON_DEVICE
    step = max(budget // X.shape[1], 1)
    parts = [_scrambled(X[start : start + step], keys).sum(1) for start in range(0, len(X), step)]
    return to_numpy(xp.concatenate(parts))


def mixed(values: np.ndarray) -> np.ndarray:
    """Integers spread evenly over 64 bits, one to one (the finaliser of SplitMix64)."""
    bits = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return (bits ^ (bits >> 31)).view(np.int64)


def _column_keys(columns: np.ndarray) -> np.ndarray:
    return mixed(columns) | 1


def _scrambled(values: Any, keys: Any) -> Any:
    # Adding zero makes a copy in which -0.0 is 0.0. The shifts bring the sign and the exponent down: a
    # product only carries upwards, so without them rows that differ in two signs would collide.
    bits = (values + 0.0).view(namespace(values).int64)
    bits ^= bits >> 32
    bits *= keys
    bits ^= bits >> 29
    return bits
