"""Which rows are the same vector, within a matrix or across several.

Equal rows have equal digests. The same text embedded in two batches differs in its last digits, so each row
also leaves a shadow, three fixed random projections, and rows whose shadows all but coincide count as equal.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from operator import add
from typing import Any

import numpy as np
from scipy import sparse

from linlens.checks.moments import Moments, moments_of
from linlens.geometry.vectors import lengths
from linlens.rows import Block, Gather, Rows
from linlens.rows.reductions import filled, product, row_digests, rows_where, squared_norms
from linlens.rows.views.rescaled import float64_matrix, in_small_blocks

_PROJECTIONS = 3
# With fewer coordinates, different rows do come this close.
_FEWEST_SHADOWED = 32
# As a share of the shadows' spread. Batching moves float32 transformer outputs by about 1e-6 of it, and two
# unrelated rows agree this well in three projections once in 1e14 pairs.
_SAME_SHADOW = 2e-5
# Shadows are compared only if a change of this many deviations in a narrow coordinate would show in them.
_VISIBLE_CHANGE = 0.05
# Neighbours are sought in cells this many tolerances wide, so about 1 pair in 5,000 straddles a wall.
_CELL = 500
# A smaller sum of squares has lost digits to underflow.
_SMALLEST_SQUARE = 1e-280


@dataclass(frozen=True)
class Identity:
    digests: np.ndarray
    shadows: np.ndarray
    finite: np.ndarray
    moments: Moments


def duplicate_groups(*matrices: Rows) -> list[np.ndarray]:
    """An id for each row of each matrix. Rows with one id are the same vector, up to rounding."""
    identities = []
    for rows in matrices:
        moments, parts = in_small_blocks(rows).scan(_identify_block)
        digests, shadows, finite = map(np.concatenate, zip(*parts, strict=True))
        identities.append(Identity(digests, shadows, finite, moments))
    return groups_of(identities)


def groups_of(identities: Sequence[Identity]) -> list[np.ndarray]:
    """As `duplicate_groups`. A row that is not finite equals no other."""
    finite = np.concatenate([identity.finite for identity in identities])
    digests = np.concatenate([identity.digests for identity in identities])[finite]
    shadows = np.concatenate([identity.shadows for identity in identities])[finite]
    _, first, exact = np.unique(digests, return_index=True, return_inverse=True)
    groups = np.arange(len(finite)) + len(first)
    if len(first):
        diagonals = [identity.moments.diagonal() for identity in identities if identity.moments.count]
        groups[finite] = _near_groups(shadows[first], reduce(add, diagonals).variance)[exact]
    return np.split(groups, np.cumsum([len(identity.finite) for identity in identities])[:-1])


def identity_of(X: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each row's digest and shadow. Sparse and narrow rows cast no shadow: theirs is NaN."""
    if sparse.issparse(X) or X.shape[1] < _FEWEST_SHADOWED:
        return row_digests(X), np.full((X.shape[0], _PROJECTIONS), np.nan, np.float32)
    return row_digests(X), product(X, _directions(X.shape[1])).astype(np.float32)


def row_norms(X: Any, digests: np.ndarray) -> np.ndarray:
    """Zero only for a row of zeros, however small the others are."""
    squares = squared_norms(X)
    norms, tiny = np.sqrt(squares), (squares < _SMALLEST_SQUARE) & (digests != 0)
    if tiny.any():
        norms[tiny] = lengths(filled(rows_where(X, tiny)))
    return norms


def _identify_block(block: Block) -> tuple[Moments, Gather]:
    X = float64_matrix(block)
    with np.errstate(all="ignore"):
        finite = np.isfinite(squared_norms(X))
        return moments_of(rows_where(X, finite), covariance=False), Gather((*identity_of(X), finite))


@lru_cache(maxsize=4)
def _directions(width: int) -> np.ndarray:
    # The legacy generator's stream is frozen, so workers with other NumPy versions cast the same shadows.
    return np.random.RandomState(0).standard_normal((width, _PROJECTIONS))


def _near_groups(shadows: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """An id for each of these distinct rows."""
    groups = np.arange(len(shadows))
    if not np.isfinite(shadows).all() or not variance.any():
        return groups
    low, high = np.quantile(shadows, [0.25, 0.75], axis=0)
    tolerance = _SAME_SHADOW * float(np.min(high - low))
    rounding = np.finfo(np.float32).eps * float(np.abs([low, high]).max())
    narrow = np.sqrt(np.quantile(variance[variance > 0], 0.1))
    if not rounding < tolerance < _VISIBLE_CHANGE * narrow:
        return groups
    cells = np.floor(shadows[:, :2] / np.float64(_CELL * tolerance))
    order = np.lexsort((shadows[:, 2], *cells.T))
    apart = np.abs(np.diff(shadows[order], axis=0)).max(axis=1) > tolerance
    groups[order] = np.concatenate([[0], np.cumsum(apart)])
    return groups
