"""Rows that this process can read: arrays, memory maps, sparse matrices and files read on demand."""

from __future__ import annotations

import math
import mmap
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any, Protocol, Self

import numpy as np
from scipy import sparse

from linlens.rows.arrays import Array, dtype_name, namespace, to_numpy
from linlens.rows.blocks import Block, block_of
from linlens.rows.seam import Gather, Keep, Meter, PerRow, RowFunction, Rows, Transform, added
from linlens.rows.storage.kept import KeptInPlace
from linlens.rows.threads import parallel_map, stop_if_abandoned, thread_count

# A block is read twice in a pass (scores, then gradient), and should still be in cache the second time.
_BLOCK_VALUES = 1 << 21
# Below this much work, waking a second thread costs more than it saves.
_PARALLEL_VALUES = 1 << 19
_CACHED_VALUES = 1 << 22  # an array of so many is multiplied by a vector before another thread has woken
_PARALLEL_SCORES = 1 << 18
_FEWEST_PARALLEL_ROWS = 1024
# An indexed read costs about as much as this many streamed ones.
_SPARSE_COST = 4
# A proof holds some 14 times a block's scores, so rows with many scores come in this many blocks.
_SCORE_BLOCKS, _FEWEST_SCORED_ROWS, _FEWEST_SCORES = 32, 64, 1 << 17
# NumPy converts a smaller matrix a hundred times in the second that Numba takes to load.
_FEWEST_VALUES_FOR_KERNELS = 1 << 21
_NOT_INHERITED = ("_spans", "_sparse_blocks", "_one_block")  # by a view


class Source(Protocol):
    """Anything that gives rows as a matrix, by a slice or by ascending indices, from any thread."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> Any: ...

    def __getitem__(self, rows: Any, /) -> Any: ...


class LocalRows(Rows):
    _fewest_blocks, _one_block = 1, False

    def __init__(self, source: Source, meter: Meter | None = None) -> None:
        self._source: Any = source
        self._index: np.ndarray | None = None
        self._transforms: tuple[Transform, ...] = ()
        self.n_rows, self.n_features = source.shape
        self.dtype = dtype_name(source)
        self.is_sparse = sparse.issparse(source)
        stored = getattr(source, "nnz", 0)
        self.values_per_row = stored / max(self.n_rows, 1) if self.is_sparse else self.n_features
        self.in_memory = self.is_sparse or (isinstance(source, np.ndarray) and not _is_mapped(source))
        self.meter = meter or Meter()

    def place(self, values: np.ndarray) -> Array:
        return values

    def attach(self, values: np.ndarray) -> PerRow:
        return PerRow(self.place(values))

    def collect(self, values: PerRow) -> np.ndarray:
        return to_numpy(values.held)

    def scan(self, function: RowFunction, *arguments: Any) -> tuple[Any, ...]:
        self.meter.rows_read += self.n_rows
        spans = self._spans
        if len(spans) == 1:
            return _alone(function(self._block(0), *_whole(arguments)))
        return self._over(spans, lambda i: function(self._block(i), *_cut(arguments, spans[i])))

    def each(self, function: RowFunction, *arguments: Any) -> tuple[Any, ...]:
        if self._fewest_blocks > 1:
            spans = self._split(self._fewest_blocks)
            return self._over(spans, lambda i: function(*_cut(arguments, spans[i])))
        if self.n_rows < _FEWEST_PARALLEL_ROWS:
            return _alone(function(*_whole(arguments)))
        size = max((math.prod(item.held.shape) for item in arguments if isinstance(item, PerRow)), default=0)
        if size < _PARALLEL_SCORES or self._threads() == 1:
            return _alone(function(*_whole(arguments)))
        spans = self._split(self._threads() * -(-size // (_PARALLEL_SCORES * self._threads())))
        return self._over(spans, lambda i: function(*_cut(arguments, spans[i])))

    def _over(self, spans: list[slice], visit: Callable[[int], tuple[Any, ...]]) -> tuple[Any, ...]:
        count, whole = len(spans), KeptInPlace(self.n_rows) if self._fewest_blocks > 1 else None
        kept: set[int] = set()

        def result(position: int) -> tuple[Any, ...]:
            stop_if_abandoned()
            found = visit(position) if whole is None else whole.written(spans[position], visit(position))
            kept.update(place for place, entry in enumerate(found) if type(entry) is Keep)
            return tuple([entry.held] if type(entry) is PerRow else entry for entry in _alone(found))

        # Each thread sums a fixed run of blocks, so the result does not depend on their timing.
        shares = min(self._threads(), count)
        runs = [range(count * i // shares, count * (i + 1) // shares) for i in range(shares)]
        sums = added(parallel_map(lambda run: added(map(result, run)), runs))
        totals = tuple(PerRow(stack(each)) if place in kept else each for place, each in enumerate(sums))
        return totals if whole is None else whole.joined(totals)

    def for_scores(self, outputs: int) -> Self:
        view = self._view()
        view._fewest_blocks = max(min(_SCORE_BLOCKS, self.n_rows // self._fewest_scored_rows(outputs)), 1)
        return view

    def for_vectors(self, only: bool = True) -> Self:
        cached = (
            isinstance(resident_matrix(self), np.ndarray) and self.n_rows * self.n_features <= _CACHED_VALUES
        )
        if self._one_block == (only and cached):
            return self
        view = self._view()
        view._one_block = only
        return view

    def _fewest_scored_rows(self, outputs: int) -> int:
        return max(_FEWEST_SCORED_ROWS, _FEWEST_SCORES // outputs)

    def select(self, indices: np.ndarray) -> Self:
        view = self._view()
        view._index = indices if self._index is None else self._index[indices]
        view.n_rows, view._fewest_blocks = len(indices), 1
        return view

    def transformed(
        self, transform: Transform, n_features: int, *, is_sparse: bool, values_per_row: float
    ) -> Self:
        view = self._view()
        view._transforms = (*self._transforms, transform)
        view.n_features, view.is_sparse, view.values_per_row = n_features, is_sparse, values_per_row
        return view

    def load(self) -> Rows:
        if self._transforms:
            (parts,) = self.scan(_matrix)
        else:
            self.meter.rows_read += self.n_rows
            parts = [self._read(slice(0, self.n_rows))]
        return self._holding(stack(parts))

    def _holding(self, matrix: Any) -> Rows:
        """Rows over a matrix that `_read` or a transform produced."""
        return LocalRows(
            np.array(matrix) if isinstance(matrix, np.ndarray) and _is_mapped(matrix) else matrix
        )

    def _threads(self) -> int:
        return thread_count()

    def _block_values(self) -> int:
        # A matrix that stays in cache whole gains nothing from small blocks, and pays for each.
        cached = resident_matrix(self) is not None and self.n_rows * self.n_features <= 4 * _BLOCK_VALUES
        return 2 * _BLOCK_VALUES if cached and self.dtype == "float32" else _BLOCK_VALUES

    def _read(self, span: slice) -> Any:
        if self.is_sparse and self._index is None and span.indices(self.n_rows) == (0, self.n_rows, 1):
            return self._source  # SciPy would copy it
        return self._source[span if self._index is None else self._index[span]]

    def _view(self) -> Self:
        view = object.__new__(type(self))
        view.__dict__ = {name: value for name, value in vars(self).items() if name not in _NOT_INHERITED}
        return view

    @cached_property
    def _spans(self) -> list[slice]:
        work = int(self.n_rows * self.values_per_row * (_SPARSE_COST if self.is_sparse else 1))
        if self.is_sparse:  # each block costs a dense vector of results
            work = max(work - _SPARSE_COST**2 * self.n_features, 0)
        count = max(
            -(-work // max(self._block_values(), 8 * self.n_features * self.is_sparse)), self._fewest_blocks
        )
        if work >= _PARALLEL_VALUES and not self._one_block:
            threads = min(self._threads(), 2 * work // _PARALLEL_VALUES)
            count = -(-count // threads) * threads
        return self._split(count)

    def _split(self, count: int) -> list[slice]:
        count = min(count, max(self.n_rows, 1))
        return [slice(*ends) for ends in pairwise(self.n_rows * i // count for i in range(count + 1))]

    @cached_property
    def _sparse_blocks(self) -> dict[int, Block]:
        """Slicing a CSR matrix costs more than a product with it, so its blocks are kept."""
        return {}

    def _block(self, position: int) -> Block:
        block = self._sparse_blocks.get(position)
        if block is None:
            matrix = self._read(self._spans[position])
            block = block_of(matrix)
            if sparse.issparse(matrix):
                self._sparse_blocks[position] = block
        for transform in self._transforms:
            block = transform(block)
        return block


class HalfRows(LocalRows):
    """float16 or bfloat16, widened to float32 once a block instead of once a product."""

    def _read(self, span: slice) -> Any:
        halves = super()._read(span)
        is_large = math.prod(self._source.shape) >= _FEWEST_VALUES_FOR_KERNELS
        return widen(halves) if is_large else halves.astype(np.float32)


def widen(halves: np.ndarray) -> np.ndarray:
    """`halves.astype(np.float32)`, several times sooner."""
    from linlens.rows.storage.half_precision_numba import widen_bfloat16, widen_float16

    bits = np.require(halves, requirements=["C", "A"]).view(np.uint16).reshape(-1)
    bits.flags.writeable = False  # one compiled signature serves arrays and read-only maps
    singles = np.empty(halves.shape, np.float32)
    kernel = widen_float16 if halves.dtype == np.float16 else widen_bfloat16
    kernel(bits, singles.view(np.uint32).reshape(-1))
    return singles


def local_rows(source: Source) -> LocalRows:
    """Rows over anything that this process can read."""
    is_half = dtype_name(source) in ("float16", "bfloat16")
    return HalfRows(source) if is_half else LocalRows(source)


def stack(parts: list[Any]) -> Any:
    """Matrices of one kind, one above the other."""
    if len(parts) == 1:
        return parts[0]
    if sparse.issparse(parts[0]):
        return sparse.vstack(parts, format="csr")
    return namespace(parts[0]).concatenate(parts)


def resident_matrix(rows: Rows) -> Any:
    """The NumPy array or CSR matrix that these rows are, if they are exactly one in memory; else None."""
    plain = type(rows) is LocalRows and rows.in_memory and not rows._transforms and rows._index is None
    return rows._source if plain and isinstance(rows, LocalRows) else None


def matrix_of(rows: Rows) -> Any:
    """All of `rows` as one array, tensor or CSR matrix. For rows that came from `load`, it is no copy."""
    if isinstance(rows, LocalRows) and rows.in_memory and not rows._transforms:
        return rows._read(slice(None))
    return stack(rows.scan(_matrix)[0])


def _matrix(block: Block) -> tuple[Gather]:
    return (Gather(block.matrix()),)


def _whole(arguments: tuple[Any, ...]) -> list[Any]:
    return [item.held if type(item) is PerRow else item for item in arguments]


def _cut(arguments: tuple[Any, ...], span: slice) -> list[Any]:
    return [item.held[span] if type(item) is PerRow else item for item in arguments]


def _alone(result: tuple[Any, ...]) -> tuple[Any, ...]:
    """One block's result as a scan returns it."""
    return tuple(
        [
            PerRow(item.values) if type(item) is Keep else [item.value] if type(item) is Gather else item
            for item in result
        ]
    )


def _is_mapped(array: Any) -> bool:
    while array is not None and not isinstance(array, mmap.mmap):
        array = array.obj if isinstance(array, memoryview) else getattr(array, "base", None)
    return array is not None
