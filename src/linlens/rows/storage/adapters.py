"""Other `Rows`, and Dask arrays that have no cluster, as sources that this process can read."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from linlens.rows.seam import Rows
from linlens.rows.storage.local import matrix_of
from linlens.rows.storage.shards import Shards


class RowsSource:
    """Reads through any view, so that its rows can go on to another storage."""

    def __init__(self, rows: Rows) -> None:
        self._rows, self.shape = rows, rows.shape
        self.dtype = self[:1].dtype

    def __getitem__(self, rows: Any) -> Any:
        indices = np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        return matrix_of(self._rows.select(indices))


@dataclass(frozen=True)
class _Chunk:
    array: Any
    shape: tuple[int, ...]
    dtype: np.dtype
    name: str

    def batches(self) -> Iterator[np.ndarray]:
        chunk = self.array.compute()
        yield chunk.toarray() if sparse.issparse(chunk) else chunk  # Dask does not always know that it is

    def split(self, most_rows: int) -> list[_Chunk]:
        return [self]


def computed_locally(array: Any) -> Any:
    """A Dask array whose chunks are whole rows. Each is computed once, since a fit reads it many times."""
    if sparse.issparse(array._meta):
        return sparse.vstack([chunk.compute() for chunk in array.to_delayed().ravel()], format="csr")
    if np.isnan(array.shape[0]):
        array = array.copy().compute_chunk_sizes()
    chunks = zip(array.to_delayed().ravel(), array.chunks[0], strict=True)
    return Shards([_Chunk(chunk, (rows, array.shape[1]), array.dtype, array.name) for chunk, rows in chunks])
