"""A bounded sample of distinct rows, which can be joined to that of another batch.

Each row has a key, and those with the lowest are kept. With a seeded hash of the values for a key, the sample
does not depend on the order of the rows, the batches or the storage, and holds a repeated row at most once.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from linlens.rows import Rows
from linlens.rows.views.rescaled import whole_matrix


@dataclass(frozen=True, eq=False)
class Sample:
    """The distinct rows with the lowest keys, in that order. `index` places them in the ledger."""

    matrix: Any
    index: np.ndarray
    keys: np.ndarray
    capacity: int

    def joined(self, other: Sample, offset: int) -> Sample:
        keys = np.concatenate([self.keys, other.keys])
        chosen = _lowest(keys, self.capacity)
        if (chosen < len(self.keys)).all():
            return self
        index = np.concatenate([self.index, other.index + offset])
        return Sample(
            _stacked([self.matrix, other.matrix])[chosen], index[chosen], keys[chosen], self.capacity
        )


def _lowest(keys: np.ndarray, count: int) -> np.ndarray:
    """Where each of the `count` lowest distinct keys first occurs."""
    near = np.arange(len(keys))
    if len(keys) > 2 * count:
        near = np.flatnonzero(keys <= np.partition(keys, 2 * count)[2 * count])
    first = near[np.unique(keys[near], return_index=True)[1]]
    if len(first) < count and len(near) < len(keys):
        first = np.unique(keys, return_index=True)[1]
    return first[:count]


def draw(rows: Rows, candidates: np.ndarray, keys: np.ndarray, capacity: int) -> Sample:
    chosen = _lowest(keys, capacity)
    index = candidates[chosen]
    if not len(index):
        return Sample(np.empty((0, rows.n_features)), index, keys[chosen], capacity)
    return Sample(fetch(rows, np.sort(index))[np.argsort(np.argsort(index))], index, keys[chosen], capacity)


def fetch(rows: Rows, index: np.ndarray) -> Any:
    """These rows, in ascending order, as a float64 array or CSR matrix in this process."""
    return whole_matrix(rows.select(index)).astype(np.float64, copy=False)


def _stacked(parts: list[Any]) -> Any:
    if any(sparse.issparse(part) for part in parts):
        return sparse.vstack([sparse.csr_array(part) for part in parts], format="csr")
    return np.concatenate(parts)
