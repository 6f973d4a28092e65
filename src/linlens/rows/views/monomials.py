"""The monomials of degree 1 to p in d variables: their order, number, names and values.

They come by degree, then in dictionary order: x0, x1, x0^2, x0*x1, x1^2. In that order, those of degree k
that begin with x_i are x_i times a *tail* of those of degree k - 1. Everything here follows from that.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, combinations_with_replacement
from typing import Any

import numpy as np
from scipy import sparse

from linlens.rows.arrays import Array, namespace

# Monomials are built for about this many values at a time, so that the temporaries stay small.
_BUILT_VALUES = 1 << 20


@dataclass(frozen=True)
class Level:
    """Degree k: x_i times the monomials of degree k - 1 from `tails[i]` on fills `starts[i]:starts[i+1]`."""

    starts: list[int]
    tails: list[int]

    @property
    def size(self) -> int:
        return self.starts[-1]


@dataclass(frozen=True)
class Monomials:
    variables: int
    degree: int
    interaction_only: bool = False

    @property
    def width(self) -> int:
        """`C(d + p, p) - 1`, without powers `C(d, 1) + ... + C(d, p)`. Nothing is allocated."""
        if self.interaction_only:
            return sum(math.comb(self.variables, k) for k in range(1, self.degree + 1))
        return math.comb(self.variables + self.degree, self.degree) - 1

    @cached_property
    def levels(self) -> list[Level]:
        d = self.variables
        levels = [Level(list(range(d + 1)), [0] * d)]
        for _ in range(1, self.degree):
            below = levels[-1]
            tails = below.starts[1:] if self.interaction_only else below.starts[:-1]
            levels.append(Level([0, *np.cumsum(below.size - np.array(tails)).tolist()], tails))
        return levels

    def names(self, inputs: Sequence[str]) -> Iterator[str]:
        choose: Any = combinations if self.interaction_only else combinations_with_replacement
        for k in range(1, self.degree + 1):
            for factors in choose(range(self.variables), k):
                powers = Counter(factors).items()
                yield "*".join(inputs[i] + (f"^{power}" if power > 1 else "") for i, power in powers)

    def stored_values(self, X: sparse.csr_array) -> int:
        """How many values the expansion of X has."""
        counts, rows = np.unique(np.diff(X.indptr), return_counts=True)
        return sum(self._of(c).width * n for c, n in zip(counts.tolist(), rows.tolist(), strict=True))

    def transposed(self, XT: Array) -> Array:
        """[width, m] from XT [d, m]. In this layout each step writes one contiguous run."""
        xp = namespace(XT)
        out = xp.empty((self.width, XT.shape[1]), dtype=XT.dtype, device=XT.device)
        out[: self.variables] = XT
        below, done = out[: self.variables], self.variables
        for level in self.levels[1:]:
            current = out[done : done + level.size]
            for i, tail in enumerate(level.tails):
                xp.multiply(below[tail:], out[i], out=current[level.starts[i] : level.starts[i + 1]])
            below, done = current, done + level.size
        return out

    def write_dense(self, X: np.ndarray, out: np.ndarray) -> None:
        """Fill `out` [m, width] in float64."""
        step = max(_BUILT_VALUES // max(self.width, 1), 16)
        for start in range(0, len(X), step):
            span = slice(start, start + step)
            out[span] = self.transposed(X[span].T.astype(np.float64)).T

    def of_sparse(self, X: sparse.csr_array) -> sparse.csr_array:
        """Rows with equally many stored values are expanded together, as a small dense matrix."""
        counts = np.diff(X.indptr)
        distinct, position = np.unique(counts, return_inverse=True)
        widths = np.array([self._of(count).width for count in distinct.tolist()])
        indptr = np.concatenate([[0], np.cumsum(widths[position])])
        index_type = np.int32 if max(self.width, indptr[-1]) < 2**31 else np.int64
        values, indices = np.empty(indptr[-1]), np.empty(indptr[-1], index_type)
        for count, width in zip(distinct.tolist(), widths.tolist(), strict=True):
            alike = np.flatnonzero(counts == count)
            step = max(_BUILT_VALUES // max(width, 1), 1)
            for start in range(0, len(alike) if count else 0, step):
                rows = alike[start : start + step]
                source = X.indptr[rows, None] + np.arange(count)
                target = indptr[rows, None] + np.arange(width)
                values[target], indices[target] = self._of_entries(X.data[source], X.indices[source])
        return sparse.csr_array((values, indices, indptr.astype(index_type)), shape=(X.shape[0], self.width))

    def _of_entries(self, values: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values and columns of the monomials of rows [r, count], whose columns ascend."""
        count = values.shape[1]
        products, places, offsets = [values], [columns.astype(np.int64)], [0]
        for k, local in enumerate(self._of(count).levels[1:], 1):
            first = np.repeat(np.arange(count), np.diff(local.starts))
            rest = np.arange(local.size) + np.subtract(local.tails, local.starts[:-1])[first]
            products.append(values[:, first] * products[-1][:, rest])
            places.append(self._shifts[k][columns][:, first] + places[-1][:, rest])
            offsets.append(offsets[-1] + self.levels[k - 1].size)
        return np.hstack(products), np.hstack([p + o for p, o in zip(places, offsets, strict=True)])

    @cached_property
    def _shifts(self) -> list[np.ndarray]:
        """What multiplying by x_i adds to a monomial's place within its degree."""
        return [np.subtract(level.starts[:-1], level.tails) for level in self.levels]

    def _of(self, variables: int) -> Monomials:
        return Monomials(variables, self.degree, self.interaction_only)
