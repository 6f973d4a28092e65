"""The vectors of an array with any number of axes, as the rows of a matrix."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from linlens.errors import InputError
from linlens.rows.arrays import is_tensor
from linlens.rows.conversion import as_rows, require_matrix_shape
from linlens.rows.seam import Rows
from linlens.rows.storage.local import LocalRows
from linlens.rows.storage.shards import Shards


def array_of(X: Any, name: str) -> Any:
    """X, or nested lists as an array: something that has a shape."""
    if hasattr(X, "shape"):
        return X
    try:
        return np.asarray(X)
    except ValueError as error:
        raise InputError(
            f"{name} is not rectangular ({error}); expected vectors of equal length. Pad them and pass "
            "a mask."
        ) from error


def vector_rows(X: Any, order: tuple[int, ...], name: str, device: Any = None) -> Rows:
    """X with its axes in `order`, and all but the last flattened. A file is not read to do so."""
    in_order = order == tuple(range(len(order)))
    if len(order) <= 2 and in_order:
        return as_rows(X, device=device, name=name)
    if isinstance(X, Rows):
        raise InputError(
            f"{name} is stored as rows; expected its coordinates on the last axis. Transpose it."
        )
    lengths = [int(X.shape[axis]) for axis in order]
    shape = math.prod(lengths[:-1]), lengths[-1]
    require_matrix_shape(shape, name)
    needs_copy = isinstance(X, np.memmap) and not (in_order and X.flags.c_contiguous)
    if (isinstance(X, Shards) or needs_copy) and order[0] == 0 and X.dtype.kind in "fV" and device is None:
        return LocalRows(_Unrolled(X, order, shape))
    X = np.asarray(X) if not hasattr(X, "reshape") else X
    arranged = X.permute(order) if is_tensor(X) else X.transpose(order)
    return as_rows(arranged.reshape(shape), device=device, name=name)


class _Unrolled:
    """Reads the batch items that hold the rows asked for, and flattens only those."""

    def __init__(self, items: Any, order: tuple[int, ...], shape: tuple[int, int]) -> None:
        self._items, self._order, self.shape, self.dtype = items, order, shape, items.dtype

    def __getitem__(self, rows: Any) -> np.ndarray:
        index = np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        inner = [self._items.shape[axis] for axis in self._order[1:-1]]
        item, place = np.divmod(index, math.prod(inner))
        taken = np.empty((len(index), self.shape[1]), self.dtype)
        for one in np.unique(item).tolist():
            vectors = self._items[one : one + 1].transpose(self._order)[0]
            taken[item == one] = vectors[np.unravel_index(place[item == one], inner)]
        return taken
