"""All that the checks know of the data, gathered in one pass. Two summaries add up to that of both."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from linlens.checks.axis_layout import AxisLayout, Vectors
from linlens.checks.duplicates import Fingerprints, fingerprints_of, row_norms
from linlens.checks.findings.wrong_axis import normalized_axes
from linlens.checks.point_cloud import Cloud
from linlens.checks.sketches import RowSample, RunningMoments, draw, moments_of, precision
from linlens.data.target import class_target
from linlens.errors import InputError
from linlens.rows import Block, Gather
from linlens.rows.arrays import Array, to_numpy
from linlens.rows.reductions import column_counts, group_sums, mixed, rows_where, squared_norms
from linlens.rows.views.rescaled import float64_matrix, in_small_blocks

SAMPLE_ROWS = 1024
_FEWEST_SAMPLE_ROWS = 32
# A dense sample is cut to this many values (64 MB), and the class means are kept up to half as many.
_SAMPLE_VALUES = 1 << 23
_MOST_CLASS_VALUES = 1 << 22
_LONGEST_ROWS = 16
# Squares of larger values, summed over any number of rows, would overflow float64.
LARGEST_NORM = 1e140


@dataclass(frozen=True, eq=False)
class RowFacts:
    """What is kept of every row. The norm of a row that is not finite is NaN.

    `steps` are the distances from the token before, NaN where a sequence starts.
    """

    numbers: np.ndarray
    norms: np.ndarray
    digests: np.ndarray
    projections: np.ndarray
    codes: np.ndarray | None
    positions: np.ndarray | None
    steps: np.ndarray | None

    def __len__(self) -> int:
        return len(self.norms)


@dataclass(frozen=True, eq=False)
class Summary:
    """`moments` and `class_sums` are of the finite rows. `bad_values` counts NaN and infinity by column.

    `runs` hold consecutive stretches of rows, which `per_row` joins when they are needed.
    """

    layout: AxisLayout
    width: int
    dtype: str
    moments: RunningMoments
    bad_values: np.ndarray
    sample: RowSample
    longest: RowSample
    runs: tuple[RowFacts, ...]
    normalized_axes: frozenset[int]
    classes: tuple[Any, ...] | None
    class_sums: np.ndarray | None
    labels_per_item: bool

    @property
    def rows(self) -> int:
        return sum(map(len, self.runs))

    @cached_property
    def per_row(self) -> RowFacts:
        return _joined(self.runs)

    @property
    def norms(self) -> np.ndarray:
        return self.per_row.norms

    @cached_property
    def finite(self) -> np.ndarray:
        return ~np.isnan(self.norms)

    def numbers(self, chosen: np.ndarray) -> np.ndarray:
        """The numbers that the user knows these rows by, ascending."""
        return np.sort(self.per_row.numbers[chosen])

    def cloud(self) -> Cloud | None:
        """Of the finite rows, if there are any."""
        if not self.moments.count:
            return None
        return Cloud(self.moments, self.norms[self.norms > 0], self.sample.matrix, precision(self.dtype))

    @property
    def fingerprints(self) -> Fingerprints:
        return Fingerprints(self.per_row.digests, self.per_row.projections, self.finite, self.moments)

    def __add__(self, other: Summary) -> Summary:
        layout = self.layout + other.layout
        if self.width != other.width:
            raise InputError(
                f"A batch has vectors of {other.width:,} coordinates; expected {self.width:,}, as before. "
                "Use one Accumulator for each layer."
            )
        if (self.classes is None) != (other.classes is None):
            raise InputError(
                "Some batches have labels and some do not; expected y with every batch or with none."
            )
        classes, class_sums, recoded = _joined_classes(self, other)
        runs = list(self.runs)
        for run in other.runs:
            codes = None if run.codes is None else recoded[run.codes]
            runs.append(replace(run, numbers=run.numbers + self.layout.total, codes=codes))
            # Joining parts of like size copies each row O(log n) times, however small the batches are.
            while len(runs) > 1 and 2 * len(runs[-1]) > len(runs[-2]):
                runs[-2:] = [_joined(tuple(runs[-2:]))]
        return Summary(
            layout=layout,
            width=self.width,
            dtype=max(self.dtype, other.dtype, key=precision),
            moments=self.moments + other.moments,
            bad_values=self.bad_values + other.bad_values,
            sample=self.sample.joined(other.sample, self.rows),
            longest=self.longest.joined(other.longest, self.rows),
            runs=tuple(runs),
            normalized_axes=self.normalized_axes & other.normalized_axes,
            classes=classes,
            class_sums=class_sums,
            labels_per_item=self.labels_per_item or other.labels_per_item,
        )


def summarize(vectors: Vectors, seed: int, *, covariance: bool = True) -> Summary:
    rows, labels = in_small_blocks(vectors.rows), vectors.labels
    codes, class_count = None, 0
    if labels is not None and labels.n_classes * rows.n_features <= _MOST_CLASS_VALUES:
        codes, class_count = rows.attach(labels.values), labels.n_classes
    tokens = vectors.layout.has_tokens and not rows.is_sparse
    moments, bad_values, class_sums, parts = rows.scan(
        _summarize_block, codes, class_count, covariance, tokens
    )
    norms, digests, projections = (np.concatenate([part[i] for part in parts]) for i in range(3))
    steps = _sequence_steps([part[3] for part in parts], vectors.items) if tokens else None
    row_codes = None if labels is None else labels.values.astype(np.int32)
    per_row = RowFacts(vectors.numbers, norms, digests, projections, row_codes, vectors.positions, steps)
    usable = np.flatnonzero(norms > 0)
    fitting = SAMPLE_ROWS if rows.is_sparse else _SAMPLE_VALUES // rows.n_features
    capacity = min(max(fitting, _FEWEST_SAMPLE_ROWS), SAMPLE_ROWS)
    return Summary(
        layout=vectors.layout,
        width=rows.n_features,
        dtype=rows.dtype,
        moments=moments,
        bad_values=bad_values,
        sample=draw(rows, usable, mixed(digests[usable] ^ mixed(np.array([seed]))), capacity),
        longest=draw(rows, usable, -norms[usable], _LONGEST_ROWS),
        runs=(per_row,),
        normalized_axes=normalized_axes(vectors, moments),
        classes=None if labels is None else labels.names,
        class_sums=class_sums if class_count else None,
        labels_per_item=vectors.labels_per_item,
    )


def _summarize_block(
    block: Block, codes: Array | None, class_count: int, covariance: bool, tokens: bool
) -> tuple[RunningMoments, np.ndarray, Any, Gather]:
    X = float64_matrix(block)
    with np.errstate(all="ignore"):
        digests, projections = fingerprints_of(X)
        norms = row_norms(X, digests)
        finite = norms <= LARGEST_NORM
        norms[~finite] = np.nan
        steps = _steps(X) if tokens else None
    bad_values = np.zeros((2, X.shape[1]), np.int64)
    if not finite.all():
        bad = rows_where(X, ~finite)
        bad_values += [column_counts(bad, np.isnan), column_counts(bad, np.isinf)]
    X = rows_where(X, finite)
    class_sums = 0 if codes is None else group_sums(X, to_numpy(codes)[finite], class_count)
    moments = moments_of(X, covariance=covariance)
    return moments, bad_values, class_sums, Gather((norms, digests, projections, steps))


def _steps(X: Array) -> tuple[np.ndarray, np.ndarray]:
    """The distances between neighbouring rows, and the first and last row, to bridge the blocks."""
    return np.sqrt(squared_norms(X[1:] - X[:-1])), to_numpy(X[[0, -1]])


def _sequence_steps(parts: list[tuple[np.ndarray, np.ndarray]], items: Any) -> np.ndarray:
    pieces: list[Any] = []
    last = parts[0][1][0]
    with np.errstate(all="ignore"):
        for inner, (first, following_last) in parts:
            pieces += [[np.linalg.norm(first - last)], inner]
            last = following_last
    steps = np.concatenate(pieces)
    steps[np.isnan(steps)] = np.inf
    steps[np.diff(items, prepend=-1) != 0] = np.nan
    return steps


def _joined(runs: tuple[RowFacts, ...]) -> RowFacts:
    if len(runs) == 1:
        return runs[0]
    columns = [[getattr(run, field.name) for run in runs] for field in fields(RowFacts)]
    joined: list[Any] = [None if parts[0] is None else np.concatenate(parts) for parts in columns]
    return RowFacts(*joined)


def _joined_classes(first: Summary, second: Summary) -> tuple[Any, np.ndarray | None, np.ndarray]:
    """The classes of both, their sums, and the new code of each of the second's classes."""
    if first.classes is None or second.classes is None:
        return None, None, np.empty(0, np.int32)
    both = [*first.classes, *second.classes]
    class_target(both, len(both))  # batches obey the rule for one y
    code = {label: position for position, label in enumerate(first.classes)}
    recoded = np.array([code.setdefault(label, len(code)) for label in second.classes], np.int32)
    if first.class_sums is None or second.class_sums is None or len(code) * first.width > _MOST_CLASS_VALUES:
        return tuple(code), None, recoded
    sums = np.zeros((len(code), first.width))
    sums[: len(first.classes)] = first.class_sums
    sums[recoded] += second.class_sums
    return tuple(code), sums, recoded
