"""Rows together with what is known about each of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from linlens.data.target import Target
from linlens.rows import Rows

Refill = Callable[[np.ndarray], Rows]

# Selected rows are gathered anew in every pass. Up to this many values, one copy in memory is cheaper.
_MOST_COPIED_VALUES = 1 << 26

_PER_ROW = ("numbers", "groups", "types", "given_groups", "vectors", "in_training_group")


@dataclass(frozen=True, eq=False)
class Sample:
    """`numbers` says which of the user's rows these are. `groups` and word `types` are codes.

    Equal rows have one code in `vectors`. If they are `copied`, and no coincidence, `groups` joins them too;
    `given_groups` are the user's own names. `refill` gives all the user's rows, with their missing values
    filled in from the rows of the given numbers alone.
    """

    rows: Rows
    target: Target
    numbers: np.ndarray
    groups: np.ndarray | None = None
    types: np.ndarray | None = None
    given_groups: np.ndarray | None = None
    vectors: np.ndarray | None = None
    copied: bool = False
    only_repeats: bool = False  # whether `groups` holds nothing but the copies
    in_training_group: np.ndarray | None = None  # of a test set
    refill: Refill | None = None

    def __len__(self) -> int:
        return self.rows.n_rows

    @property
    def values(self) -> np.ndarray:
        return self.target.values

    @property
    def grouped(self) -> bool:
        return self.groups is not None and not self.only_repeats

    @property
    def unit(self) -> str:
        """What a split keeps whole, in words."""
        return "group" if self.grouped else "distinct row" if self.only_repeats else "row"

    def divided(self, kept: np.ndarray, held: np.ndarray) -> tuple[Sample, Sample]:
        """Training and held-out rows. Only the first have a say in what fills a missing value."""
        sample = self
        if self.refill is not None:
            rows = self.refill(self.numbers[kept])
            rows.meter = self.rows.meter
            sample = replace(self, rows=rows if len(rows) == len(self) else rows.select(self.numbers))
        return sample.take(kept), sample.take(held)

    def take(self, positions: np.ndarray) -> Sample:
        """These rows, in ascending order."""
        rows = self.rows.select(positions)
        if rows.in_memory and rows.n_rows * rows.values_per_row <= _MOST_COPIED_VALUES:
            rows = rows.load()
            rows.meter = self.rows.meter
        per_row = {
            name: values[positions] for name in _PER_ROW if (values := getattr(self, name)) is not None
        }
        return replace(self, rows=rows, target=self.target.holding(self.values[positions]), **per_row)
