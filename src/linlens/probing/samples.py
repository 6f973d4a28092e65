"""Rows together with what is known about each of them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from linlens.data.target import Target
from linlens.rows import Rows

# Selected rows are gathered anew in every pass. Up to this many values, one copy in memory is cheaper.
_MOST_COPIED_VALUES = 1 << 26


@dataclass(frozen=True, eq=False)
class Sample:
    """`numbers` says which of the user's rows these are. `groups` and word `types` are codes."""

    rows: Rows
    target: Target
    numbers: np.ndarray
    groups: np.ndarray | None = None
    types: np.ndarray | None = None

    def __len__(self) -> int:
        return self.rows.n_rows

    @property
    def values(self) -> np.ndarray:
        return self.target.values

    def take(self, positions: np.ndarray) -> Sample:
        """These rows, in ascending order."""
        rows = self.rows.select(positions)
        if rows.in_memory and rows.n_rows * rows.values_per_row <= _MOST_COPIED_VALUES:
            rows = rows.load()
            rows.meter = self.rows.meter
        return Sample(
            rows,
            self.target.holding(self.values[positions]),
            self.numbers[positions],
            None if self.groups is None else self.groups[positions],
            None if self.types is None else self.types[positions],
        )
