"""The boundary: whatever a user calls a matrix becomes `Rows` here, or is refused."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from linlens.errors import InputError
from linlens.rows.arrays import Array, is_tensor, to_numpy
from linlens.rows.base import Gather, Rows
from linlens.rows.blocks import Block
from linlens.rows.local import LocalRows


def as_rows(X: Any, *, device: Any = None, name: str = "X") -> Rows:
    """X as row blocks, without copying an array. The values are not read: see `require_finite`."""
    if isinstance(X, Rows):
        return X
    matrix = _as_csr(X, name) if sparse.issparse(X) else _as_array(X, name)
    return LocalRows(matrix)


def column_names(X: Any) -> list[str] | None:
    """A data frame's column names, where all are text."""
    names = list(getattr(X, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def require_matrix_shape(shape: tuple[int, ...], name: str) -> None:
    if len(shape) > 2:
        raise InputError(
            f"{name} has {len(shape)} axes, shape {shape}; expected [rows, features]. If these are "
            "[batch, token, feature] activations, pool them first: linlens.pool(X, 'mean', mask=mask)."
        )
    if len(shape) < 2:
        raise InputError(
            f"{name} has shape {shape}; expected [rows, features]. Reshape your data with "
            "X.reshape(-1, 1) if it is one feature, or X.reshape(1, -1) if it is one row."
        )
    if shape[0] == 0:
        raise InputError(
            f"{name} has no rows (shape={shape}); expected at least one. Check how it was filtered."
        )
    if shape[1] == 0:
        raise InputError(
            f"{name} has 0 feature(s) (shape={shape}) while a minimum of 1 is required. "
            "Check which columns were selected."
        )


def require_finite(rows: Rows, *, name: str = "X", columns: Sequence[str] | None = None) -> None:
    """Refuse NaN and infinity, naming the first. It costs a pass: call it once a cheap sum is not finite."""
    count, found = rows.scan(_first_non_finite)
    offset = 0
    for block_rows, place in found:
        if place is not None:
            row, column, value = place
            title = f" ({columns[column]!r})" if columns is not None else ""
            raise InputError(
                f"{name} contains {'NaN' if np.isnan(value) else 'infinity'} at row {offset + row}, column "
                f"{column}{title} ({count:,} non-finite in all); expected finite numbers. Drop those rows "
                "or fill in the values; linlens.inspect lists them."
            )
        offset += block_rows


def _first_non_finite(block: Block) -> tuple[int, Gather]:
    matrix = block.matrix()
    if sparse.issparse(matrix):
        entries = matrix.tocoo()
        bad = ~np.isfinite(entries.data)
        rows, columns = entries.row[bad], entries.col[bad]
    else:
        matrix = to_numpy(matrix)
        rows, columns = np.nonzero(~np.isfinite(matrix))
    first = (int(rows[0]), int(columns[0]), float(matrix[rows[0], columns[0]])) if len(rows) else None
    return len(rows), Gather((matrix.shape[0], first))


def _as_csr(X: Any, name: str) -> sparse.csr_array:
    require_matrix_shape(X.shape, name)
    _require_real(X.dtype, name)
    matrix = sparse.csr_array(X, dtype=np.float64)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def _as_array(X: Any, name: str) -> Array:
    if np.ma.is_masked(X):
        raise InputError(
            f"{name} has masked entries; expected a value in every cell. Fill them or drop the rows."
        )
    try:
        array = to_numpy(X) if is_tensor(X) else np.asarray(X)
    except ValueError as error:
        raise InputError(
            f"{name} is not rectangular ({error}); expected rows of equal length. Pool or pad them first."
        ) from error
    require_matrix_shape(array.shape, name)
    if array.dtype.kind in "OUS":
        array = _parse_objects(X, array, name)
    _require_real(array.dtype, name)
    if array.dtype.itemsize > 8:
        return array.astype(np.float64)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


class _CellTypeError(InputError, TypeError):
    """scikit-learn's contract asks for a TypeError when a cell is neither text nor a number."""


def _parse_objects(X: Any, array: np.ndarray, name: str) -> np.ndarray:
    numbers = np.empty(array.shape)
    columns = column_names(X)
    for column in range(array.shape[1]):
        try:
            numbers[:, column] = array[:, column]
        except (TypeError, ValueError):
            for row, cell in enumerate(array[:, column].tolist()):
                try:
                    numbers[row, column] = np.nan if cell is None else float(cell)
                except (TypeError, ValueError) as error:
                    title = f" ({columns[column]!r})" if columns else ""
                    raise _CellTypeError(
                        f"{name} holds {cell!r} at row {row}, column {column}{title}; expected a number "
                        f"({error}). Drop the column, fill in the value or encode it as numbers."
                    ) from error
    return numbers


def _require_real(dtype: np.dtype, name: str) -> None:
    if dtype.kind == "c":
        raise InputError(f"Complex data not supported: {name} has dtype {dtype}. Pass real features.")
    if dtype.kind not in "fiub" and dtype.name != "bfloat16":
        raise InputError(f"{name} has dtype {dtype}; expected real numbers. Convert it with astype(float).")
