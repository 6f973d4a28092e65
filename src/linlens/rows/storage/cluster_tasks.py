"""What the workers of a cluster run. Every function here is pure."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np

from linlens.rows.seam import Gather, Keep, PerRow, RowFunction, Rows, Transform, added
from linlens.rows.storage.local import local_rows

TransformStep = tuple[Transform, int, bool, float]  # the arguments of `Rows.transformed`


@dataclass(frozen=True)
class Slot:
    """Stands for a per-row argument: entry `position` of the next tuple that the task is given."""

    position: int


class Kept:
    """Stands for a per-row result that stayed on the worker."""

    def __add__(self, other: Kept) -> Kept:
        return self


@dataclass(frozen=True)
class Order:
    """What one round asks of every block."""

    function: RowFunction
    arguments: list[Any]
    transforms: tuple[TransformStep, ...]

    def filled(self, tuples: tuple[tuple[Any, ...], ...]) -> list[Any]:
        remaining = iter(tuples)
        return [
            PerRow(entry(next(remaining), item.position)) if isinstance(item, Slot) else item
            for item in self.arguments
        ]


@dataclass(frozen=True)
class Outline:
    n_rows: int
    n_features: int
    dtype: str
    is_sparse: bool
    values: float


def outline(matrix: Any) -> Outline:
    rows = local_rows(matrix)
    return Outline(
        rows.n_rows, rows.n_features, rows.dtype, rows.is_sparse, rows.n_rows * rows.values_per_row
    )


def scan_block(frozen_order: bytes, matrix: Any, pick: np.ndarray | None, *tuples: Any) -> tuple[Any, ...]:
    order: Order = cloudpickle.loads(frozen_order)
    rows: Rows = local_rows(matrix)
    if pick is not None:
        rows = rows.select(pick)
    for transform, n_features, is_sparse, values_per_row in order.transforms:
        rows = rows.transformed(transform, n_features, is_sparse=is_sparse, values_per_row=values_per_row)
    results = rows.scan(order.function, *order.filled(tuples))
    return tuple(Keep(result.held) if isinstance(result, PerRow) else result for result in results)


def each_block(frozen_order: bytes, *tuples: Any) -> tuple[Any, ...]:
    order: Order = cloudpickle.loads(frozen_order)
    results = order.function(
        *(item.held if isinstance(item, PerRow) else item for item in order.filled(tuples))
    )
    return tuple([result.value] if isinstance(result, Gather) else result for result in results)


def entry(results: tuple[Any, ...], position: int) -> Any:
    found = results[position]
    return found.values if isinstance(found, Keep) else found


def summary(results: tuple[Any, ...]) -> bytes:
    """The part of a block's results that travels."""
    return cloudpickle.dumps(tuple(Kept() if isinstance(result, Keep) else result for result in results))


def summarised(task: Callable[..., tuple[Any, ...]], *arguments: Any) -> bytes:
    return summary(task(*arguments))


def total(summaries: list[bytes]) -> tuple[Any, ...]:
    return added(map(cloudpickle.loads, summaries))


def merged(summaries: list[bytes]) -> bytes:
    return cloudpickle.dumps(total(summaries))
