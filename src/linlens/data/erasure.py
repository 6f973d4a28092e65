"""Linear concept erasure, fitted in one pass and held as two thin factors.

With `B = Cov(X, Z)`, Z the concept (one-hot or numeric) and M a metric,

    r(x) = x - B (B' M^-1 B)^+ B' M^-1 (x - mean)

leaves `Cov(r(X), Z) = 0` on the fitting rows whatever M is, so that no linear model with a convex loss beats
a constant there. `M = Cov(X)` is LEACE (Belrose et al., 2023), the smallest such edit; `M = I` is mean
projection. Shrinking the covariance moves between the two, and does not touch the guarantee.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np

from linlens.data.concept import JointMoments, joint_moments
from linlens.data.target import Target
from linlens.errors import InputError
from linlens.records.text import size_in_words
from linlens.rows import Block, Rows
from linlens.rows.arrays import Array, like, namespace
from linlens.rows.blocks import DenseBlock
from linlens.rows.memory import memory_limit

METHODS = ("leace", "mean_projection")

# Eigenvalues of a correlation matrix below this share of the largest are rounding.
_LEAST_EIGENVALUE = 1e-10
# So is a correlation below this. Both cuts are free of the features' units.
_LEAST_CORRELATION = 1e-12
# Where the concept takes up all the variance, this much of other labels' is left by float32 states.
_DECOY_ROUNDING = 1e-4
# What is left of a feature that was the concept itself, as a share of what was taken out.
_CRUMBS = 1e-11
# The covariance, its eigenvectors, and LAPACK's workspace.
_SQUARE_COPIES = 5


@dataclass(frozen=True, eq=False)
class Erasure:
    """`r(x) = x - (x - mean) @ filters.T @ patterns`. Both are [rank, d], and `filters @ patterns.T = I`.

    The filters read the concept's coordinates, and the patterns are the directions that it moves x along.
    """

    mean: np.ndarray
    patterns: np.ndarray
    filters: np.ndarray

    @property
    def rank(self) -> int:
        return len(self.patterns)

    def component(self, differences: Array) -> Array:
        """The concept's part of these vectors [..., d], in their own type."""
        return differences @ like(self.filters, differences).T @ like(self.patterns, differences)

    def view(self, rows: Rows) -> Rows:
        """The erased rows, in float64. Nothing is copied."""
        transform = partial(_erased_block, *map(rows.place, (self.mean, self.patterns, self.filters)))
        width = rows.n_features
        return rows.transformed(transform, width, is_sparse=False, values_per_row=3 * width)


def _erased_block(mean: Array, patterns: Array, filters: Array, block: Block) -> Block:
    centred = block.dense("float64") - mean
    centred -= centred @ filters.T @ patterns
    # Standardising would blow such crumbs up into the concept again.
    centred[abs(centred) < _CRUMBS * namespace(patterns).sqrt((patterns**2).sum(0))] = 0
    return DenseBlock(centred + mean)


def fit_erasure(
    rows: Rows, concept: Sequence[Target], method: str = "leace", shrinkage: bool | float = True
) -> Erasure:
    """Erase all of these targets at once."""
    return erasure_fit(rows, concept, method, shrinkage).erasure


def erasure_fit(rows: Rows, concept: Sequence[Target], method: str, shrinkage: Any) -> ErasureFit:
    require_erasure_options(method, shrinkage)
    size = _SQUARE_COPIES * 8 * rows.n_features**2
    if method == "leace" and size > memory_limit():
        raise InputError(
            f"LEACE on {rows.n_features:,} features needs {size_in_words(size)} for their covariance; "
            f"expected at most {size_in_words(memory_limit())}. Use method='mean_projection'."
        )
    return ErasureFit(joint_moments(rows, concept, covariance=method == "leace"), method, shrinkage)


def require_erasure_options(method: Any, shrinkage: Any) -> None:
    if not isinstance(method, str) or method not in METHODS:
        raise InputError(f"method is {method!r}; expected {' or '.join(map(repr, METHODS))}.")
    if not (isinstance(shrinkage, np.bool_) or (isinstance(shrinkage, Real) and 0 <= float(shrinkage) <= 1)):
        raise InputError(f"shrinkage is {shrinkage!r}; expected True, False or a share from 0 to 1.")


@dataclass(frozen=True, eq=False)
class ErasureFit:
    """All that follows from the moments. It may hold [d, d] matrices; its `erasure` does not."""

    moments: JointMoments
    method: str
    asked_shrinkage: bool | float
    direction: np.ndarray | None = None  # to project out, in place of the concept's

    @cached_property
    def erasure(self) -> Erasure:
        if self.direction is not None:
            unit = self.direction[None] / np.linalg.norm(self.direction)
            return Erasure(self.moments.mean, unit, unit)
        return self._erasure_of(self._cross, _LEAST_CORRELATION)

    def decoy(self, cross: np.ndarray) -> Erasure:
        """The erasure of other labels from the erased rows, given their covariance [d, k] with the rows.

        It lies where the data varies, leaves the concept's coordinates as they are, and has at most its rank.
        """
        cross = cross * self.moments.varies[:, None]
        least = _DECOY_ROUNDING * np.linalg.norm(cross / self._units[:, None])
        return self._erasure_of(cross - self.erasure.component(cross.T).T, float(least), self.erasure.rank)

    def _erasure_of(self, cross: np.ndarray, least: float, most: int | None = None) -> Erasure:
        """The patterns span `cross`, and each is a mix of its columns."""
        _, strengths, mixes = np.linalg.svd(cross / self._units[:, None], full_matrices=False)
        kept = strengths > max(least, _LEAST_CORRELATION * strengths.max(initial=0))
        patterns = mixes[kept][:most] @ cross.T
        if self.method == "leace":
            filters = np.linalg.pinv(patterns @ self._whitening).T @ self._whitening.T
        else:
            filters = np.linalg.pinv(patterns).T
        # The guarantee rests on `filters @ patterns.T = I` alone, so rounding in the metric is divided out.
        return Erasure(self.moments.mean, patterns, np.linalg.pinv(filters @ patterns.T) @ filters)

    @cached_property
    def shrinkage(self) -> float:
        """The weight of the identity in M. True asks for the oracle approximation of Chen et al. (2010)."""
        if self.method != "leace":
            return 1.0
        if not (isinstance(self.asked_shrinkage, bool | np.bool_) and self.asked_shrinkage):
            return float(self.asked_shrinkage)
        total, width = self.moments.variances.sum(), len(self.moments.mean)
        squares = np.sum((self.moments.covariance / (total or 1)) ** 2)
        spread = (self.moments.count + 1) * (squares - 1 / width)
        return float(min((squares + 1) / spread, 1)) if spread > 0 else 1.0

    @property
    def residual(self) -> float:
        """The largest covariance that is left with the concept, over the feature's deviation before."""
        left = self._cross.T - self.erasure.component(self._cross.T)
        return float(np.abs(left / self._units).max(initial=0))

    @cached_property
    def _units(self) -> np.ndarray:
        return np.where(self.moments.varies, np.sqrt(self.moments.variances), 1)

    @cached_property
    def _cross(self) -> np.ndarray:
        """B for uncorrelated concepts of variance 1, of which a one-hot matrix has one fewer than columns."""
        covariance = self.moments.concept_covariance
        whitening, _ = _inverse_root(covariance, np.diag(covariance) > 0)
        return (self.moments.cross * self.moments.varies[:, None]) @ whitening

    @cached_property
    def _whitening(self) -> np.ndarray:
        """W with `W W' = M^+`."""
        moments, share = self.moments, self.shrinkage
        metric = (1 - share) * moments.covariance
        metric[np.diag_indices_from(metric)] += share * moments.variances.mean()
        whitening, null = _inverse_root(metric, moments.varies)
        # As the pseudo-inverse does, ignore whatever a new row has outside the span of the fitting rows.
        null = np.linalg.qr(null).Q
        return whitening - null @ (null.T @ whitening)


def _inverse_root(covariance: np.ndarray, varies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A whitening matrix and the null space. Through correlations, or one large column would hide others."""
    scale = np.sqrt(np.diag(covariance)[varies])
    values, vectors = np.linalg.eigh(covariance[np.ix_(varies, varies)] / scale / scale[:, None])
    directions = np.zeros((len(covariance), len(values)))
    directions[varies] = vectors / scale[:, None]
    kept = values > _LEAST_EIGENVALUE * values.max(initial=0)
    return directions[:, kept] / np.sqrt(values[kept]), directions[:, ~kept]
