"""Very wide sparse rows without the columns that none of them uses."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from linlens.rows import Rows, as_rows
from linlens.rows.views.rescaled import whole_matrix

# Up to this width, a few dozen vectors as wide as a row are no burden.
_NARROW = 1 << 16


def used_columns(rows: Rows, also: Any = (0,)) -> tuple[Rows, np.ndarray] | None:
    """Those columns and `also` these, with their numbers. None unless there are more columns than values."""
    is_wide = rows.n_features > max(_NARROW, rows.n_rows * rows.values_per_row + 1)
    if not (is_wide and rows.is_sparse and rows.in_memory and sparse.issparse(X := whole_matrix(rows))):
        return None
    columns = np.union1d(X.indices, also)
    if len(columns) == rows.n_features:
        return None
    used = sparse.csr_array((X.data, columns.searchsorted(X.indices), X.indptr), (X.shape[0], len(columns)))
    return as_rows(used), columns


def widened(values: np.ndarray, columns: np.ndarray, width: int, fill: float = 0.0) -> np.ndarray:
    """Values for these columns, with `fill` for all the others."""
    shape = (*values.shape[:-1], width)
    whole = np.full(shape, fill) if fill else np.zeros(shape)  # zeros take no memory until they are written
    whole[..., columns] = values
    return whole
