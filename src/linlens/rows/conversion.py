"""The boundary: whatever a user calls a matrix becomes `Rows` here, in the storage that suits it."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
from scipy import sparse

from linlens.errors import InputError, MissingExtraError
from linlens.rows.arrays import is_tensor, to_numpy
from linlens.rows.blocks import Block
from linlens.rows.matrices import as_matrix, column_names, require_matrix_shape, require_real
from linlens.rows.seam import Gather, Rows
from linlens.rows.storage.adapters import RowsSource, computed_locally
from linlens.rows.storage.local import local_rows

__all__ = ["as_rows", "column_names", "on_cluster", "require_finite", "require_matrix_shape"]


def as_rows(X: Any, *, device: Any = None, name: str = "X", outputs: int = 1) -> Rows:
    """X as row blocks, without copying an array. The values are not read: see `require_finite`.

    A tensor stays on its device and a Dask array on its cluster. `device` moves anything else, or streams
    it if it would leave no room for a fit of that many `outputs`.
    """
    if isinstance(X, Rows):
        return X if device is None else _moved_rows(X, device, outputs)
    if _is_dask_array(X):
        return _dask_rows(X, device, name)
    matrix = as_matrix(X, name)
    if is_tensor(matrix):
        device = matrix.device if device is None else device
    elif device is None or str(device) == "cpu":
        return local_rows(matrix)
    tensors = _needing("torch", "tensors", f"device='{device}'")
    return tensors.rows_on(tensors.usable_device(device), matrix, outputs)


@contextmanager
def on_cluster(X: Any, address: str | None, *, name: str = "X") -> Iterator[Rows]:
    """X on the workers of the Dask scheduler at `address` until the block ends, or here if that is None."""
    if address is None:
        yield as_rows(X, name=name)
        return
    with _cluster().connect(address) as client:
        if _is_dask_array(X):
            yield _held_by(client, X, name)
        else:
            matrix = RowsSource(X)[:] if isinstance(X, Rows) else as_matrix(X, name)
            yield _cluster().distribute(client, to_numpy(matrix) if is_tensor(matrix) else matrix)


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


def _needing(extra: str, module: str, purpose: str) -> ModuleType:
    try:
        return import_module(f"linlens.rows.storage.{module}")
    except ModuleNotFoundError as error:
        raise MissingExtraError.naming(extra, purpose) from error


def _cluster() -> ModuleType:
    return _needing("dask", "cluster", "A cluster")


def _moved_rows(rows: Rows, device: Any, outputs: int) -> Rows:
    current = getattr(rows.place(np.zeros(0)), "device", "cpu")
    if str(device) == str(current):
        return rows
    tensors = _needing("torch", "tensors", f"device='{device}'")
    target = tensors.usable_device(device)
    if target == current:
        return rows
    source = RowsSource(rows)
    return tensors.rows_on(target, source[:] if sparse.issparse(source[:1]) else source, outputs)


def _is_dask_array(X: Any) -> bool:
    """Dask counts only if the caller has imported it."""
    module = sys.modules.get("dask.array")
    return module is not None and isinstance(X, module.Array)


def _dask_rows(X: Any, device: Any, name: str) -> Rows:
    client = _cluster().current_client() if "distributed" in sys.modules else None
    if client is None:
        return as_rows(computed_locally(_checked_dask_array(X, name)), device=device, name=name)
    if device is not None and str(device) != "cpu":
        raise InputError(
            f"{name} is on a Dask cluster, whose workers use their CPUs; expected no device, got '{device}'. "
            "Leave the device out, or close the client to stream the array to the GPU."
        )
    return _held_by(client, X, name)


def _held_by(client: Any, X: Any, name: str) -> Rows:
    rows = _cluster().distribute_array(client, _checked_dask_array(X, name))
    require_matrix_shape(rows.shape, name)  # the length of a filtered array is known only now
    return rows


def _checked_dask_array(X: Any, name: str) -> Any:
    require_matrix_shape(X.shape, name)
    require_real(X.dtype, name)
    return X.rechunk({1: -1})
