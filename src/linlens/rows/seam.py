"""The seam: run a pure function on each block of rows, and add up the results.

    def pass_(block, y, w):
        scores = block.times(w)
        return block.transpose_times(scores - y), Keep(scores)

    gradient, scores = rows.scan(pass_, rows.attach(y), w)

The function returns a tuple. Plain entries are summed over the blocks. A `Keep` entry has one value per
row, stays where the rows are, and comes back as a `PerRow` handle. A `Gather` entry comes back as a list,
in row order. `PerRow` arguments reach the function cut to its block; the others reach it unchanged.
The function may run in any thread or process, more than once, so it must not write to its arguments.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from linlens.rows.arrays import Array, Precision, namespace, to_numpy
from linlens.rows.blocks import Block

Transform = Callable[[Block], Block]
RowFunction = Callable[..., tuple[Any, ...]]


@dataclass(frozen=True, slots=True)
class Keep:
    values: Array


@dataclass(frozen=True, slots=True)
class Gather:
    value: Any


@dataclass(frozen=True, slots=True)
class PerRow:
    """One value (or one row of values) for each row. Only the storage that made it looks inside."""

    held: Any


@dataclass
class Meter:
    """Rows read from a storage, by all views of it."""

    rows_read: int = 0


class Rows(ABC):
    """A matrix, wherever it is stored."""

    n_rows: int
    n_features: int
    dtype: str  # the name of the stored type, such as "bfloat16"
    is_sparse: bool
    values_per_row: float  # what one row costs in `times`, in multiplications
    in_memory: bool  # whether the stored rows already sit in this process's memory, or its device's
    is_remote = False  # whether rows that this process wants to hold must cross a network
    on_device = False  # whether the products run in a queue, which reading any value has to wait for
    meter: Meter

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_rows, self.n_features

    @property
    def values_per_copy(self) -> float:
        """What a row holds once loaded. A lazy expansion multiplies with far fewer values than it has."""
        return self.values_per_row if self.is_sparse else self.n_features

    @property
    def product_flops(self) -> float:
        """Of one product with a vector. A view's copies add to `values_per_row`, but are no arithmetic."""
        return 2 * self.n_rows * min(self.values_per_row, self.n_features)

    def __len__(self) -> int:
        return self.n_rows

    @abstractmethod
    def place(self, values: np.ndarray) -> Array:
        """A small array, on the device where the products run."""

    @abstractmethod
    def attach(self, values: np.ndarray) -> PerRow:
        """Put per-row values beside the rows."""

    @abstractmethod
    def collect(self, values: PerRow) -> np.ndarray:
        """Bring per-row values to this process."""

    @abstractmethod
    def scan(self, function: RowFunction, *arguments: Any) -> tuple[Any, ...]:
        """One pass over the data: `function(block, *arguments)` on every block."""

    @abstractmethod
    def each(self, function: RowFunction, *arguments: Any) -> tuple[Any, ...]:
        """Like `scan` without the block, for work on per-row values alone. No data is read."""

    @abstractmethod
    def select(self, indices: np.ndarray) -> Rows:
        """A view of these rows, which must be in ascending order. Nothing is copied."""

    @abstractmethod
    def transformed(
        self, transform: Transform, n_features: int, *, is_sparse: bool, values_per_row: float
    ) -> Rows:
        """A view whose blocks pass through `transform`, which must pickle. Nothing is copied."""

    @abstractmethod
    def load(self) -> Rows:
        """These rows, copied into the memory of this process or its device."""

    def take(self, positions: Array, precision: Precision) -> Array:
        """A dense copy of these rows, which may come in any order and more than once."""
        wanted, order = np.unique(to_numpy(positions), return_inverse=True)
        return self.select(wanted).dense(precision)[self.place(order)]

    def dense(self, precision: Precision) -> Array:
        """All the rows, which may be the caller's own."""
        (parts,) = self.scan(_dense, precision)
        return parts[0] if len(parts) == 1 else namespace(parts[0]).concatenate(parts)

    def for_scores(self, outputs: int) -> Rows:
        """A view for work on this many values a row, of which a block's temporaries stay a small share."""
        return self

    def for_vectors(self, only: bool = True) -> Rows:
        """A view for passes that multiply by one vector, which gain nothing from threads on few values."""
        return self

    def isolated(self) -> AbstractContextManager[None]:
        """Within it, the caller's settings do not reach the arithmetic on this storage's arrays."""
        return nullcontext()


def _dense(block: Block, precision: Precision) -> tuple[Gather]:
    return (Gather(block.dense(precision)),)


def added(results: Iterable[tuple[Any, ...]]) -> tuple[Any, ...]:
    """The sums of consecutive blocks' results. What is gathered is a list by now, so it is joined."""
    return reduce(lambda first, second: tuple(map(add, first, second)), results)
