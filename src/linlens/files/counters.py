"""Columns of numbers that only count or date the rows. Sorted data would leak its labels through them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from scipy import sparse

from linlens.errors import InputError
from linlens.files.request import ReadRequest, listed

# Fewer rows than this may rise, or be all different, by chance.
_FEWEST_ROWS = 10
SCREENED_ROWS, EXAMINED_ROWS = 32, 20_000
_MOST_VALUES_READ = 1 << 22
# A count may start again in each shard. One that does so sooner than this is an hour or a visit's number.
_SHORTEST_RUN = 64
# n draws from a span of s all differ with probability about exp(-n^2 / 2s), here under one in a thousand.
_COLLISION_EXPONENT = 7
# Ids with gaps keep this near to a straight line, as a share of their span. A sorted measurement bends.
_STRAIGHT = 0.1
# Seconds since 1970, from 1998 to 2039. A finer unit may count them too.
_UNIX_TIMES = (9e8, 2.2e9)
# Times of a few years differ by less than this share of their size. Revenues and byte counts spread further.
_NARROW_SPAN = 0.1
# A spreadsheet's count of days, from 1980 to 2040. Salaries lie there too, so only sorted ones are dates.
_SERIAL_DATES = (29_221, 51_136)


def may_count(head: np.ndarray) -> np.ndarray:
    """A quick test of each column's first rows: large enough for a date, or whole and mostly different."""
    with np.errstate(all="ignore"):
        differ = 2 * (np.diff(np.sort(head, axis=0), axis=0) == 0).sum(axis=0) < len(head)
        return ~(head < _SERIAL_DATES[0]).any(axis=0) | (differ & ~(np.floor(head) < head).any(axis=0))


def counter_kind(values: np.ndarray) -> Literal["date", "row index", "sorted", "large"] | None:
    """Of finite values. "sorted" may be ids with gaps, and "large" Unix times. Either may be a feature."""
    if len(values) < _FEWEST_ROWS or not np.ptp(values):
        return None
    if _are_dates(values):
        return "date"
    low, high = _UNIX_TIMES
    if any(low * unit <= values.min() and values.max() <= high * unit for unit in (1, 1e3, 1e6, 1e9)):
        return "date" if np.ptp(values) < _NARROW_SPAN * values.max() else "large"
    if (values != np.floor(values)).any():
        return None
    steps, distinct, span = np.diff(values), len(np.unique(values)), np.ptp(values) + 1
    if distinct == len(values) and len(values) ** 2 > 2 * _COLLISION_EXPONENT * span:
        return "row index"  # perhaps shuffled
    if max((steps > 0).mean(), (steps < 0).mean()) < 0.9 or distinct < min(0.9 * len(values), _SHORTEST_RUN):
        return None
    if np.median(abs(steps)) <= 2 or not np.ptp(steps):
        return "row index"
    line = np.linspace(values[0], values[-1], len(values))
    return "sorted" if abs(values - line).max() < _STRAIGHT * span else None


def _are_dates(values: np.ndarray) -> bool:
    """As 20240131, or as a spreadsheet's 45322."""
    if _SERIAL_DATES[0] <= values[0] and values[-1] <= _SERIAL_DATES[1] and (np.diff(values) >= 0).all():
        return True
    years, months, days = values // 10_000, values // 100 % 100, values % 100
    are_days = np.isin(months, range(1, 13)) & np.isin(days, range(1, 32))
    return bool(((years >= 1900) & (years <= 2100) & are_days).all())


def check_counters(X: Any, names: Sequence[str] | None, request: ReadRequest) -> None:
    """A matrix keeps its width, so its counters are named. A command that would fit on one stops."""
    if request.like is not None or X.ndim != 2 or X.dtype.kind not in "fiu":
        return
    is_sparse = sparse.issparse(X)
    features = _filled_features(X[:SCREENED_ROWS]) if is_sparse else np.arange(X.shape[1])
    features = features[may_count(_corner(X, SCREENED_ROWS, features))]
    if not len(features):
        return
    rows = min(_MOST_VALUES_READ // (len(features) if is_sparse else X.shape[1]), EXAMINED_ROWS)
    columns = _corner(X, max(rows, SCREENED_ROWS), features).T
    found = [
        at for at, one in zip(features.tolist(), columns, strict=True) if counter_kind(one[np.isfinite(one)])
    ]
    if not found:
        return
    said = f"column {listed(names[at] if names else at for at in found)} counts the rows or dates them"
    if request.need_labels and not is_sparse and len(found) < X.shape[1]:
        numbers = ",".join(map(str, found))
        raise InputError(
            f"The array's {said}, so it may give the labels away. Leave it out with --drop {numbers}, or use "
            f"it with --include {numbers}."
        )
    request.note(f"{said}, and is used as a feature")


def _filled_features(head: sparse.csr_array) -> np.ndarray:
    """Those with a value in most rows. Not in all, since a count may begin at 0."""
    features, counts = np.unique(head.indices, return_counts=True)
    return features[4 * counts >= 3 * head.shape[0]]


def _corner(X: Any, n_rows: int, features: np.ndarray) -> np.ndarray:
    part = X[:n_rows]
    if sparse.issparse(part):  # indexing by column would allocate for the whole width
        entries, corner = part.tocoo(), np.zeros((part.shape[0], len(features)))
        wanted = np.isin(entries.col, features)
        corner[entries.row[wanted], np.searchsorted(features, entries.col[wanted])] = entries.data[wanted]
        return corner
    return np.asarray(part if len(features) == X.shape[1] else part[:, features], np.float64)
