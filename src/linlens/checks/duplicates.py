"""Which rows are the same vector, within a matrix or across several.

Equal rows have equal digests. The same text embedded in two batches differs in its last digits, so each row
is also projected on three fixed random directions. Rows whose projections all but coincide count as equal.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from operator import add
from typing import Any

import numpy as np
from scipy import sparse

from linlens.checks.sketches import RunningMoments, moments_of
from linlens.geometry.vectors import lengths
from linlens.rows import Block, Gather, Rows
from linlens.rows.arrays import like, to_numpy
from linlens.rows.reductions import filled, row_digests, rows_where, squared_norms
from linlens.rows.views.rescaled import float64_matrix, in_small_blocks

_PROJECTIONS = 3
# With fewer coordinates, different rows do come this close.
_FEWEST_PROJECTED = 32
# As a share of the projections' spread. Batching moves float32 transformer outputs by about 1e-6 of it, and
# two unrelated rows agree this well in three projections once in 1e14 pairs.
_SAME_PROJECTION = 2e-5
# Projections are compared only if they resolve this many deviations of a coordinate at this variance rank.
_VISIBLE_CHANGE = 0.05
_NARROW_QUANTILE = 0.1
# Neighbours are sought in cells this many tolerances wide, so about 1 pair in 5,000 straddles two cells.
_CELL = 500
# A smaller sum of squares has lost digits to underflow.
_SMALLEST_SQUARE = 1e-280


@dataclass(frozen=True)
class Fingerprints:
    digests: np.ndarray
    projections: np.ndarray
    finite: np.ndarray
    moments: RunningMoments


def duplicate_groups(*matrices: Rows) -> list[np.ndarray]:
    """An id for each row of each matrix. Rows with one id are the same vector, up to rounding."""
    sets = []
    for rows in matrices:
        moments, parts = in_small_blocks(rows).scan(_fingerprint_block)
        digests, projections, finite = map(np.concatenate, zip(*parts, strict=True))
        sets.append(Fingerprints(digests, projections, finite, moments))
    return groups_of(sets)


def groups_of(sets: Sequence[Fingerprints]) -> list[np.ndarray]:
    """As `duplicate_groups`. A row that is not finite equals no other."""
    finite = np.concatenate([one.finite for one in sets])
    digests = np.concatenate([one.digests for one in sets])[finite]
    projections = np.concatenate([one.projections for one in sets])[finite]
    _, first, exact = np.unique(digests, return_index=True, return_inverse=True)
    groups = np.arange(len(finite)) + len(first)
    if len(first):
        diagonals = [one.moments.diagonal() for one in sets if one.moments.count]
        groups[finite] = _near_groups(projections[first], reduce(add, diagonals).variance)[exact]
    return np.split(groups, np.cumsum([len(one.finite) for one in sets])[:-1])


def fingerprints_of(X: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each row's digest and projections. Sparse and narrow rows are not projected, and get NaN."""
    if sparse.issparse(X) or X.shape[1] < _FEWEST_PROJECTED:
        return row_digests(X), np.full((X.shape[0], _PROJECTIONS), np.nan, np.float32)
    return row_digests(X), to_numpy(like(_directions(X.shape[1]).T, X) @ X.T).T.astype(np.float32)


def row_norms(X: Any, digests: np.ndarray) -> np.ndarray:
    """Zero only for a row of zeros, however small the others are."""
    squares = squared_norms(X)
    norms, tiny = np.sqrt(squares), (squares < _SMALLEST_SQUARE) & (digests != 0)
    if tiny.any():
        norms[tiny] = lengths(filled(rows_where(X, tiny)))
    return norms


def _fingerprint_block(block: Block) -> tuple[RunningMoments, Gather]:
    X = float64_matrix(block)
    with np.errstate(all="ignore"):
        finite = np.isfinite(squared_norms(X))
        return moments_of(rows_where(X, finite), covariance=False), Gather((*fingerprints_of(X), finite))


@lru_cache(maxsize=4)
def _directions(width: int) -> np.ndarray:
    # The legacy generator's stream is frozen, so workers with other NumPy versions project alike.
    return np.random.RandomState(0).standard_normal((width, _PROJECTIONS))


def _near_groups(projections: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """An id for each of these distinct rows."""
    groups = np.arange(len(projections))
    if not np.isfinite(projections).all() or not variance.any():
        return groups
    low, high = np.quantile(projections, [0.25, 0.75], axis=0)
    tolerance = _SAME_PROJECTION * float(np.min(high - low))
    rounding = np.finfo(np.float32).eps * float(np.abs([low, high]).max())
    narrow = np.sqrt(np.quantile(variance[variance > 0], _NARROW_QUANTILE))
    if not rounding < tolerance < _VISIBLE_CHANGE * narrow:
        return groups
    cells = np.floor(projections[:, :2] / np.float64(_CELL * tolerance))
    order = np.lexsort((projections[:, 2], *cells.T))
    apart = np.abs(np.diff(projections[order], axis=0)).max(axis=1) > tolerance
    groups[order] = np.concatenate([[0], np.cumsum(apart)])
    return groups
