"""Examples together with their features."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from linlens.data.erasure import Erasure
from linlens.evaluation.examples import Examples
from linlens.rows import Rows, as_rows

Refill = Callable[[np.ndarray], Rows]

# Selected rows are gathered anew in every pass. Up to this many values, one copy in memory is cheaper.
_MOST_COPIED_VALUES = 1 << 26


@dataclass(frozen=True, eq=False, kw_only=True)
class Sample(Examples):
    """`refill` gives the whole set's features, with missing values filled in from those positions alone."""

    rows: Rows
    refill: Refill | None = None

    @classmethod
    def of(cls, examples: Examples, features: Any) -> Sample:
        """`features` has a row for each of these examples, or for each of their whole set."""
        rows = as_rows(features)
        if rows.n_rows != len(examples):
            rows = _selected(rows, examples.positions)
        return cls(rows=rows, **{one.name: getattr(examples, one.name) for one in fields(Examples)})

    def divided(self, kept: np.ndarray, held: np.ndarray) -> tuple[Sample, Sample]:
        """Training and held-out rows. Only the first have a say in what fills a missing value."""
        sample = self
        if self.refill is not None:
            rows = self.refill(self.positions[kept])
            rows.meter = self.rows.meter
            sample = replace(self, rows=rows if len(rows) == len(self) else rows.select(self.positions))
        return sample.take(kept), sample.take(held)

    def erased(self, erasure: Erasure) -> Sample:
        """`take` copies rows that are few, which a probe then need not erase in every pass."""
        return replace(self, rows=erasure.view(self.rows), refill=None).take(np.arange(len(self)))

    def take(self, rows: np.ndarray) -> Sample:
        return replace(super().take(rows), rows=_selected(self.rows, rows))


def _selected(whole: Rows, positions: np.ndarray) -> Rows:
    rows = whole.select(positions)
    if rows.in_memory and rows.n_rows * rows.values_per_row <= _MOST_COPIED_VALUES:
        rows = rows.load()
        rows.meter = whole.meter
    return rows
