"""Rows held by the workers of a Dask cluster, and how they get there. Imported on first use, with Dask.

A round is one task for each block, which runs the same local scan as a single machine does. What it keeps
per row stays on its worker; the rest is added up in a tree, and only its top comes back. Everything on a
worker is the result of a task, never scattered or changed in place, so Dask can recompute what is lost.
"""

from __future__ import annotations

import copy
import math
import pkgutil
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, Self

import cloudpickle
import numpy as np
from distributed import Client, Future, KilledWorker, futures_of

from linlens._version import __version__
from linlens.errors import InputError, LinlensError
from linlens.rows.arrays import Array
from linlens.rows.matrices import canonical_csr
from linlens.rows.seam import Meter, PerRow, RowFunction, Rows, Transform
from linlens.rows.storage import cluster_tasks as tasks
from linlens.rows.storage.local import LocalRows, local_rows, matrix_of
from linlens.rows.storage.memory_maps import piece_behind
from linlens.rows.storage.shards import Shards

# How many results one task adds up, and how many come back at most.
_FAN_IN = 8
_LARGEST_INLINE_BYTES = 1 << 17
# A pass over a block this large takes far longer than scheduling it.
_BLOCK_BYTES = 1 << 28
_WAIT_FOR_WORKERS_SECONDS = 30


@dataclass
class ClusterMeter(Meter):
    """The traffic between this process and the cluster. Dask's own messages are not counted."""

    rounds: int = 0
    bytes_sent: int = 0  # what every block needs, such as the weights, counted once a round
    bytes_received: int = 0  # the sums over the blocks, and rows that were loaded
    per_row_bytes: int = 0  # labels, weights and selections sent, and per-row results collected


@dataclass(frozen=True)
class _Held:
    """Entry `position` of each block's tuple."""

    futures: list[Future]
    position: int


class ClusterRows(Rows):
    meter: ClusterMeter
    is_remote = True

    def __init__(self, client: Client, blocks: Sequence[Future]) -> None:
        """Each future gives a matrix of consecutive rows. This waits until the workers hold them all."""
        self._client, self.meter = client, ClusterMeter()
        outlines = self._gather(self._map(tasks.outline, blocks))
        self._stored = [block for block, outline in zip(blocks, outlines, strict=True) if outline.n_rows]
        self._stored_bounds = np.cumsum([0, *(outline.n_rows for outline in outlines if outline.n_rows)])
        self._blocks, self._bounds = self._stored, self._stored_bounds
        self._index: np.ndarray | None = None
        self._picks: list[Any] = [None] * len(self._blocks)
        self._transforms: tuple[tasks.TransformStep, ...] = ()
        self._kept: dict[Any, set[bool]] = {}
        self.n_rows, self.n_features = int(self._bounds[-1]), outlines[0].n_features
        self.dtype, self.is_sparse, self.in_memory = outlines[0].dtype, outlines[0].is_sparse, False
        self.values_per_row = sum(outline.values for outline in outlines) / max(self.n_rows, 1)

    def place(self, values: np.ndarray) -> Array:
        return values

    def attach(self, values: np.ndarray) -> PerRow:
        self.meter.per_row_bytes += values.nbytes
        parts = [(values[start:stop],) for start, stop in pairwise(self._bounds)]
        return PerRow(_Held(_upload(self._client, parts), 0))

    def collect(self, values: PerRow) -> np.ndarray:
        held = values.held
        parts = self._gather(self._map(tasks.entry, held.futures, position=held.position))
        self.meter.per_row_bytes += sum(part.nbytes for part in parts)
        return np.concatenate(parts)

    def scan(self, function: RowFunction, *arguments: Any) -> tuple[Any, ...]:
        self.meter.rows_read += self.n_rows
        return self._round(tasks.scan_block, [self._blocks, self._picks], function, arguments)

    def each(self, function: RowFunction, *arguments: Any) -> tuple[Any, ...]:
        return self._round(tasks.each_block, [], function, arguments)

    def select(self, indices: np.ndarray) -> Self:
        view = copy.copy(self)
        view._index = index = np.asarray(indices) if self._index is None else self._index[indices]
        cuts = np.searchsorted(index, self._stored_bounds)
        # An empty selection keeps one block, so that a scan still has a result.
        touched = np.flatnonzero(np.diff(cuts)).tolist() or [0]
        picks = [index[cuts[i] : cuts[i + 1]] - self._stored_bounds[i] for i in touched]
        view._blocks, view._picks = [self._stored[i] for i in touched], self._beside(picks, index.nbytes)
        view._bounds, view.n_rows = np.cumsum([0, *map(len, picks)]), len(index)
        self.meter.per_row_bytes += index.nbytes
        return view

    def transformed(
        self, transform: Transform, n_features: int, *, is_sparse: bool, values_per_row: float
    ) -> Self:
        view = copy.copy(self)
        view._transforms = (*self._transforms, (transform, n_features, is_sparse, values_per_row))
        view.n_features, view.is_sparse, view.values_per_row = n_features, is_sparse, values_per_row
        return view

    def load(self) -> Rows:
        return local_rows(matrix_of(self))

    def _round(
        self, task: Callable[..., Any], columns: list[Any], function: RowFunction, arguments: tuple[Any, ...]
    ) -> tuple[Any, ...]:
        per_row = [item.held.futures for item in arguments if isinstance(item, PerRow)]
        slots = [tasks.Slot(item.held.position) if isinstance(item, PerRow) else item for item in arguments]
        # Pickled now: a task that is recomputed later must see the arguments as they are today.
        order = cloudpickle.dumps(tasks.Order(function, slots, self._transforms))
        self.meter.bytes_sent += len(order)
        columns = [self._beside([order], len(order)) * len(self._blocks), *columns, *per_row]
        # Scheduling costs more than most of our tasks take. A function that last gave only sums, or only
        # per-row results, is assumed to do so again, which saves a task a block. A wrong guess is redone.
        code = getattr(function, "__code__", None)
        expected = self._kept.get(code)
        if expected == {False}:
            totals = self._total(self._map(partial(tasks.summarised, task), *columns))
            if _kept(totals) == expected:
                return totals
        results = self._map(task, *columns)
        totals = self._total(self._map(tasks.summary, results[:1])) if expected == {True} else ()
        if _kept(totals) != {True}:
            totals = self._total(self._map(tasks.summary, results))
        self._kept[code] = _kept(totals)
        return tuple(
            PerRow(_Held(results, position)) if isinstance(total, tasks.Kept) else total
            for position, total in enumerate(totals)
        )

    def _total(self, summaries: list[Future]) -> tuple[Any, ...]:
        while len(summaries) > _FAN_IN:
            groups = [summaries[start : start + _FAN_IN] for start in range(0, len(summaries), _FAN_IN)]
            summaries = self._map(tasks.merged, groups)
        received = self._gather(summaries)
        self.meter.bytes_received += sum(map(len, received))
        return tasks.total(received)

    def _beside(self, values: list[Any], size: int) -> list[Any]:
        """Small values are sent inside each task. Large ones pass through the scheduler once."""
        return values if size <= _LARGEST_INLINE_BYTES else _upload(self._client, values)

    def _map(self, task: Callable[..., Any], *columns: Any, **shared: Any) -> list[Future]:
        return self._client.map(task, *columns, pure=False, **shared)

    def _gather(self, futures: list[Future]) -> list[Any]:
        self.meter.rounds += 1
        try:
            return self._client.gather(futures)
        except KilledWorker as error:
            raise LinlensError(
                f"Workers keep dying on one block, most likely for lack of memory ({error}). "
                "Give them more memory or use smaller blocks."
            ) from error


def _kept(totals: tuple[Any, ...]) -> set[bool]:
    return {isinstance(total, tasks.Kept) for total in totals}


def _upload(client: Client, values: list[Any]) -> list[Future]:
    """Send values as tasks. The scheduler then keeps them, whereas scattered ones die with their worker."""
    frozen = [cloudpickle.dumps(value) for value in values]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.map(cloudpickle.loads, frozen, pure=False)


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
        blocks = client.map(np.asarray, matrix.split(most_rows), dtype=matrix.dtype, pure=False)
    else:
        blocks = _upload(client, [matrix[start : start + most_rows] for start in range(0, n_rows, most_rows)])
    return ClusterRows(client, blocks)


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
