"""The geometry of a set of rows: coordinate scales, cosines and the spectrum.

participation ratio = (sum l)^2 / sum l^2      over the covariance's eigenvalues l
IsoScore            = (participation ratio - 1) / (d - 1)
RankMe              = exp(entropy(s / sum s))  over the singular values s of X, uncentred
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from linlens.checks.sketches import RunningMoments
from linlens.records.inspection import Spectrum
from linlens.rows.reductions import squared_norms
from linlens.rows.threads import parallel_map

# 130,816 pairs. The mean cosine's sampling error is then about 0.005.
COSINE_ROWS = 512
# A coordinate whose whole range is this many roundings of its stored type holds nothing but rounding.
_ROUNDINGS = 2
# A range under this share of the typical coordinate's is dead: MiniLM has three, from 1e-8 down.
_DEAD = 1e-6


@dataclass(frozen=True, eq=False)
class Cloud:
    """`moments` and `norms` are of all its rows; `sample` holds distinct ones that are not zero."""

    moments: RunningMoments
    norms: np.ndarray
    sample: Any
    precision: float

    @property
    def width(self) -> int:
        return len(self.moments.mean)

    @cached_property
    def deviation(self) -> np.ndarray:
        return np.sqrt(self.moments.variance)

    @cached_property
    def extent(self) -> np.ndarray:
        return self.moments.highest - self.moments.lowest

    @cached_property
    def varies(self) -> np.ndarray:
        size = np.maximum(np.abs(self.moments.lowest), np.abs(self.moments.highest))
        moving = (self.extent > _ROUNDINGS * self.precision * size) & (self.deviation > 0)
        return moving & (self.extent > _DEAD * lower_median(self.extent[moving]))

    @cached_property
    def median_deviation(self) -> float:
        return lower_median(self.deviation[self.varies])

    @property
    def scale_ratio(self) -> float | None:
        return float(self.deviation[self.varies].max() / self.median_deviation) if self.varies.any() else None

    @cached_property
    def unit_scale(self) -> np.ndarray:
        """Multipliers that standardise. A constant coordinate gets 0, and is not blown up."""
        return self.varies / np.where(self.varies, self.deviation, 1)

    @cached_property
    def cosines(self) -> np.ndarray:
        return self.cosines_after()

    @cached_property
    def centred_cosines(self) -> np.ndarray:
        return self.cosines_after(self.moments.mean, self.varies)

    def cosines_after(self, center: np.ndarray | None = None, scale: np.ndarray | None = None) -> np.ndarray:
        """Between pairs of sampled rows, after `(x - center) * scale`. A row that becomes zero has none."""
        gram = row_gram(self.sample[:COSINE_ROWS], center, scale)
        present = gram.diagonal() > 0
        gram = gram if present.all() else gram[np.ix_(present, present)]
        lengths = np.sqrt(gram.diagonal())
        return np.clip((gram / lengths / lengths[:, None])[np.tri(len(gram), k=-1, dtype=bool)], -1, 1)

    @cached_property
    def spectrum(self) -> Spectrum | None:
        if not self.varies.any():
            return None
        covariance, mean = self.moments.covariance, self.moments.mean
        if covariance is None:
            centred, raw = row_gram(self.sample, mean), row_gram(self.sample)
        else:
            centred, raw = covariance, covariance + np.outer(mean, mean)
        eigenvalues, squares = parallel_map(eigenvalues_of, [centred, raw])
        if not eigenvalues[0] > 0:
            return None
        rows = self.moments.count if covariance is not None else len(centred)
        shares, singular = eigenvalues / eigenvalues.sum(), np.sqrt(squares[squares > 0])
        ratio = 1 / (shares @ shares if covariance is not None else self._sum_of_squared_shares(centred))
        singular /= singular.sum()
        return Spectrum(
            method="exact" if rows == self.moments.count else "sketched",
            rows=rows,
            eigenvalues=(eigenvalues if covariance is not None else eigenvalues / rows)[:rows],
            top_share=float(shares[0]),
            participation_ratio=float(ratio),
            isoscore=float((ratio - 1) / (self.width - 1)) if self.width > 1 else None,
            rankme=float(np.exp(-singular @ np.log(singular))),
        )

    @cached_property
    def standardized_eigenvalues(self) -> np.ndarray:
        covariance, scale = self.moments.covariance, self.unit_scale
        if covariance is None:
            return eigenvalues_of(row_gram(self.sample, self.moments.mean, scale))
        return eigenvalues_of(covariance * scale * scale[:, None])

    @cached_property
    def directions(self) -> Any:
        """The sampled rows at unit length."""
        lengths = np.sqrt(squared_norms(self.sample))
        return sparse.diags_array(1 / np.where(lengths > 0, lengths, 1)) @ self.sample

    def _sum_of_squared_shares(self, gram: np.ndarray) -> float:
        """`trace(C^2) / trace(C)^2` for all n rows. A row pairs with itself once in n, not once in m."""
        gram = gram / gram.diagonal().mean()
        m, n = len(gram), self.moments.count
        own = float(np.mean(gram.diagonal() ** 2))
        others = (float(np.sum(gram**2)) - m * own) / max(m * (m - 1), 1)
        return min(max(own / n + others * (1 - 1 / n), 1 / self.width), 1)


def lower_median(values: np.ndarray) -> float:
    """One of the values, so that of two columns the wide one is judged against the narrow one."""
    return float(np.quantile(values, 0.5, method="lower")) if len(values) else 0.0


def mean_of(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else np.nan


def eigenvalues_of(symmetric: np.ndarray) -> np.ndarray:
    """Largest first. Those within rounding of zero (d * eps of the largest) are zero."""
    values = np.linalg.eigvalsh(symmetric)[::-1]
    return np.where(values > len(values) * np.finfo(float).eps * values[0], values, 0)


def row_gram(X: Any, center: np.ndarray | None = None, scale: np.ndarray | None = None) -> np.ndarray:
    """`Z @ Z.T` for `Z = (X - center) * scale`. Sparse rows stay sparse."""
    if not sparse.issparse(X):
        Z = X if center is None else X - center
        Z = Z if scale is None else Z * scale
        return Z @ Z.T
    # A column that these rows never use adds the same to every product, and wide rows have millions.
    used, places = np.unique(X.indices, return_inverse=True)
    unused = np.zeros(0) if center is None else np.delete(center if scale is None else center * scale, used)
    X = sparse.csr_array((X.data, places, X.indptr), (X.shape[0], len(used)))
    center = np.zeros(len(used)) if center is None else center[used]
    scale = np.ones(len(used)) if scale is None else scale[used]
    # Only a column that is mostly filled can carry an offset that would cancel, so those are centred first.
    full = np.bincount(X.indices, minlength=X.shape[1]) > X.shape[0] / 2
    rest_scale = np.where(full, 0.0, scale)
    rest, shift = X @ sparse.diags_array(rest_scale), center * rest_scale
    along = rest @ shift
    gram = (rest @ rest.T).toarray() - along - along[:, None] + (shift @ shift + unused @ unused)
    return gram + row_gram(X[:, np.flatnonzero(full)].toarray(), center[full], scale[full])
