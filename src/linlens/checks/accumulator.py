"""The inspector for data that arrives in batches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from linlens.checks.axis_layout import arrange
from linlens.checks.inspector import Axes, checked_names, checked_seed, inspection_of, summary_of_other
from linlens.checks.summary import Summary, summarize
from linlens.errors import InputError
from linlens.records.inspection import Inspection
from linlens.rows import column_names


class Accumulator:
    """Takes batches, merges with others, and gives the result of `inspect` on all their rows together.

    It keeps a covariance matrix, about 1,000 sampled rows and 36 to 52 bytes for each row seen, and no
    reference to a batch or its gradient. It pickles, to travel between the processes of one run. Give each
    thread its own, and merge them. `axes`, `feature_names` and `seed` are those of `inspect`.
    """

    def __init__(
        self, *, axes: Axes = None, feature_names: Sequence[str] | None = None, seed: int = 0
    ) -> None:
        self._axes, self._names, self._seed = axes, feature_names, checked_seed(seed)
        self._summary: Summary | None = None
        self._columns: list[str] | None = None

    @property
    def rows(self) -> int:
        """How many vectors it has seen, without the masked ones."""
        return 0 if self._summary is None else self._summary.rows

    def update(self, X: Any, y: Any = None, *, mask: Any = None) -> Self:
        """Add a batch. Its number of tokens may vary. A refused batch changes nothing."""
        vectors = arrange(X, y, self._axes, mask)
        checked_names(self._names, vectors.rows.n_features)
        return self._add(summarize(vectors, self._seed), column_names(X) if self._axes is None else None)

    def merge(self, other: Accumulator) -> Self:
        """Add what `other` has seen, as if its batches came after ours. `other` stays as it is."""
        if not isinstance(other, Accumulator):
            raise InputError(
                f"Cannot merge a {type(other).__name__}; expected an Accumulator. Use update for a batch."
            )
        if other._seed != self._seed:
            raise InputError(
                f"The other Accumulator has seed {other._seed}; expected {self._seed}, so that both draw the "
                "same sample. Create them with one seed."
            )
        return self if other._summary is None else self._add(other._summary, other._columns)

    def result(self, *, against: Any = None, against_mask: Any = None) -> Inspection:
        """The inspection so far. `against` is a second set of rows, or another Accumulator."""
        summary = self._summarized()
        other = summary_of_other(against, against_mask, summary, self._seed)
        names = checked_names(self._names, summary.width) or self._columns
        return inspection_of(summary, self._seed, names, other)

    def __repr__(self) -> str:
        return f"<Accumulator of {self.rows:,} vectors>"

    def _add(self, summary: Summary, columns: list[str] | None) -> Self:
        if columns and self._columns and columns != self._columns:
            raise InputError(
                "A batch's columns differ from those before; expected the same names in the same order. "
                "Select them by name first."
            )
        self._summary = summary if self._summary is None else self._summary + summary
        self._columns = self._columns or columns
        return self

    def _summarized(self) -> Summary:
        if self._summary is None:
            raise InputError("The Accumulator has seen no rows; expected at least one. Call update first.")
        return self._summary
