"""Putting a matrix on a Dask cluster. Imported on first use, with Dask."""

from __future__ import annotations

import math
import pkgutil
from typing import Any

import numpy as np
from distributed import Client, futures_of

from linlens._version import __version__
from linlens.errors import InputError
from linlens.rows.base import Rows
from linlens.rows.matrices import canonical_csr
from linlens.rows.storage.cluster import ClusterRows, upload
from linlens.rows.storage.local import LocalRows
from linlens.rows.storage.memory_maps import piece_behind
from linlens.rows.storage.shards import Shards

# A pass over a block this large takes far longer than scheduling it.
_BLOCK_BYTES = 1 << 28
_WAIT_FOR_WORKERS_SECONDS = 30


def connect(address: str) -> Client:
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address!r} ({error}); expected one like tcp://HOST:8786. "
            "Start one with `dask scheduler`, and workers with `dask worker ADDRESS`."
        ) from error


def current_client() -> Client | None:
    try:
        return Client.current()
    except ValueError:
        return None


def distribute_array(client: Client, array: Any) -> Rows:
    """A Dask array whose chunks are whole rows, computed once and held by the workers."""
    _require_workers(client)
    blocks = sorted(futures_of(client.persist(array)), key=lambda future: future.key[1])
    rows = ClusterRows(client, blocks)
    return ClusterRows(client, client.map(canonical_csr, blocks, pure=False)) if rows.is_sparse else rows


def distribute(client: Client, matrix: Any) -> Rows:
    """Shards and memory maps are read by the workers; any other matrix is sent to them."""
    threads = _require_workers(client)
    if piece := piece_behind(matrix):
        matrix = Shards([piece])
    n_rows, row_bytes = matrix.shape[0], LocalRows(matrix).values_per_row * matrix.dtype.itemsize
    # The same number of equal blocks for every thread, so that none waits for another.
    turns = math.ceil(max(n_rows * row_bytes, 1) / (threads * _BLOCK_BYTES))
    most_rows = math.ceil(n_rows / (threads * turns))
    if isinstance(matrix, Shards):
        return ClusterRows(
            client, client.map(np.asarray, matrix.split(most_rows), dtype=matrix.dtype, pure=False)
        )
    parts = [matrix[start : start + most_rows] for start in range(0, n_rows, most_rows)]
    return ClusterRows(client, upload(client, parts))


def _require_workers(client: Client) -> int:
    """The number of worker threads, once there are some and they run this version of linlens."""
    address = client.scheduler.address
    try:
        client.wait_for_workers(1, timeout=_WAIT_FOR_WORKERS_SECONDS)
    except TimeoutError as error:
        raise InputError(
            f"The scheduler at {address} has no workers; expected at least one. Run `dask worker {address}`."
        ) from error
    try:
        versions = client.run(pkgutil.resolve_name, "linlens:__version__")
        versions[address] = client.run_on_scheduler(pkgutil.resolve_name, "linlens:__version__")
    except ImportError as error:
        raise InputError(
            f"The cluster at {address} cannot import linlens ({error}); expected it on the scheduler and on "
            "every worker. Install it there, with the 'dask' extra."
        ) from error
    for process, version in versions.items():
        if version != __version__:
            raise InputError(
                f"{process} runs linlens {version}; expected {__version__}, as here. Install that."
            )
    return max(sum(client.nthreads().values()), 1)
