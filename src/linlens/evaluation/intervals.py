"""Intervals that respect groups, with no resampling.

A statistic comes with each row's influence u_i on it, so that its error is about `sum u_i`. Groups are
independent and rows are not, so `variance = sum_g (sum_{i in g} u_i)^2 / (1 - 2 h_g + sum h^2)`, where h_g is
group g's share of the rows. The divisor restores what a large group hides by pulling the estimate towards
itself; for G equal groups it is `(G - 1) / G`. Two statistics of the same rows are compared by subtracting
their influences, which makes the comparison paired.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from linlens.records.scores import Estimate, Interval

TAIL = 0.025  # on each side of a 95% interval

# In cross-validation row i helps to predict row j, and row j helps to predict row i. Where labels are noise
# those pairs are all there is, and each counts twice: the variance doubles. With a clear signal it does not,
# and the interval errs on the wide side.
CROSS_VALIDATION_INFLATION = 2.0

# Influences that cancel within every group leave only rounding, far below this.
_NO_VARIANCE = 1e-20
_FEW_HITS = 3
# Groups are uneven where they count for fewer than this many equal ones, and than this share of their number.
UNEVEN_GROUPS, _UNEVEN_SHARE = 20, 0.5


@dataclass(frozen=True, eq=False)
class Statistic:
    """`most_rows` is set for a statistic in [0, 1]: the most independent trials that it may count as.

    Such a statistic may be too high on average, by about `bias`. Its interval reaches that much lower.
    """

    value: float
    influence: np.ndarray
    most_rows: float | None = None
    bias: float = 0.0


@dataclass(frozen=True, eq=False)
class Sampling:
    """How the scored rows depend on each other."""

    groups: np.ndarray | None = None
    inflation: float = 1.0

    def subset(self, rows: np.ndarray) -> Sampling:
        return Sampling(None if self.groups is None else self.groups[rows], self.inflation)

    def count_groups(self) -> int | None:
        return None if self.groups is None else int(np.count_nonzero(np.bincount(self.groups)))

    def effective_groups(self) -> float:
        """How many equal groups would show the variance as surely as these do.

        Kish's `1 / sum h^2` is too many where a group's rows succeed or fail together, and Satterthwaite's
        `(sum h^2)^2 / sum h^4` far too few where they do not. Their geometric mean covers both in simulation.
        """
        shares = self._shares()
        return math.sqrt(np.sum(shares**2) / np.sum(shares**4))

    def is_uneven(self) -> bool:
        count = self.count_groups()
        return bool(count and self.effective_groups() < min(UNEVEN_GROUPS, _UNEVEN_SHARE * count))

    def interval(self, statistic: Statistic, tail: float = TAIL) -> Interval:
        """Wilson's interval on the effective number of rows within [0, 1], and Student's elsewhere."""
        variance, units = self._variance(statistic.influence)
        value = statistic.value
        if units < 2:
            return (-math.inf, math.inf) if statistic.most_rows is None else (0.0, 1.0)
        student = float(-special.stdtrit(self._freedom(units), tail))
        if statistic.most_rows is None:
            return value - student * math.sqrt(variance), value + student * math.sqrt(variance)
        # Where no unit differs from the rest, nothing shows that a group is worth more than one row.
        rows = (units if self.groups is None else 1 / np.sum(self._shares() ** 2)) / self.inflation
        if variance * units > _NO_VARIANCE:
            rows = value * (1 - value) / variance
        quantile = float(-special.ndtri(tail)) if self.groups is None else student
        rows = float(min(rows, statistic.most_rows / self.inflation))
        if self.groups is not None and variance * units > _NO_VARIANCE and rows > units:
            # A variance that a few groups make up hardly shows that a group is worth more than one row.
            squares = self._totals(statistic.influence) ** 2
            doubt = float(squares @ squares / squares.sum() ** 2)
            rows = 1 / (doubt / units + (1 - doubt) / rows)
        return _wilson(value - max(statistic.bias, 0.0), rows, quantile)[0], _wilson(value, rows, quantile)[1]

    def skewed_interval(self, statistic: Statistic, tail: float = TAIL) -> Interval:
        """For an unbounded statistic that a few units may dominate, such as a mean of squared errors.

        The variance is then itself rough, so Student's degrees of freedom follow the influences' kurtosis.
        A sample that missed the long tail looks both better and surer than it is, so that side is longer
        by the first term of the Cornish-Fisher expansion (Johnson, 1978).
        """
        (variance, units), totals = self._variance(statistic.influence), self._totals(statistic.influence)
        if units < 2 or not variance:
            return self.interval(statistic, tail)
        totals = totals / np.linalg.norm(totals)
        freedom = min(self._freedom(units), 2 / max(float(np.sum(totals**4)) - 1 / units, 1 / units))
        student, normal = float(-special.stdtrit(freedom, tail)), float(special.ndtri(tail))
        lean, error = float(np.sum(totals**3)) * (2 * normal**2 + 1) / 6, math.sqrt(variance)
        below, above = student + max(-lean, 0.0), student + max(lean, 0.0)
        return statistic.value - below * error, statistic.value + above * error

    def rare_proportion(self, marked: np.ndarray) -> Estimate:
        """Wilson's interval is too short beside a count of 1 to 3, so that end is Poisson's bound.

        The modification is Brown, Cai and DasGupta's (2001).
        """
        share, hits = mean_of(marked), int(marked.sum())
        low, high = self.interval(share)
        if 0 < hits <= _FEW_HITS:
            low = min(low, float(special.gammaincinv(hits, 2 * TAIL)) / len(marked))
        if 0 < (misses := len(marked) - hits) <= _FEW_HITS:
            high = max(high, 1 - float(special.gammaincinv(misses, 2 * TAIL)) / len(marked))
        return Estimate(share.value, (low, high))

    def estimate(self, statistic: Statistic) -> Estimate:
        return Estimate(statistic.value, self.interval(statistic))

    def difference(self, first: Statistic, second: Statistic, tail: float = TAIL) -> Estimate:
        """`first - second`, paired."""
        value = first.value - second.value
        variance, units = self._variance(first.influence - second.influence)
        if units < 2:
            return Estimate(value, (-math.inf, math.inf) if first.most_rows is None else (-1.0, 1.0))
        largest = math.inf
        if first.most_rows is not None:
            # Half a row won by each side (Agresti and Min), so that agreeing on few rows proves little.
            variance, largest = variance + 1 / len(first.influence) ** 2, 1.0
        half = float(-special.stdtrit(self._freedom(units), tail)) * math.sqrt(variance)
        return Estimate(value, (max(value - half, -largest), min(value + half, largest)))

    def _totals(self, influence: np.ndarray) -> np.ndarray:
        return influence if self.groups is None else np.bincount(self.groups, influence)

    def _shares(self) -> np.ndarray:
        assert self.groups is not None
        return np.bincount(self.groups) / len(self.groups)

    def _freedom(self, units: int) -> float:
        return units - 1 if self.groups is None else max(self.effective_groups() - 1, 1.0)

    def _variance(self, influence: np.ndarray) -> tuple[float, int]:
        totals, units = self._totals(influence), self.count_groups() or len(influence)
        # Wilson's interval assumes the plain binomial variance, so single rows get no correction.
        if self.groups is not None and units > 1:
            shares = self._shares()
            totals = totals / np.sqrt(1 - 2 * shares + shares @ shares)
        return self.inflation * float(totals @ totals), units


def mean_of(values: np.ndarray) -> Statistic:
    """The mean; of a Boolean array, the proportion."""
    mean = float(values.mean())
    return Statistic(mean, (values - mean) / len(values), len(values) if values.dtype == bool else None)


def _wilson(share: float, rows: float, quantile: float) -> Interval:
    pseudo = quantile**2 / rows
    center = (share + pseudo / 2) / (1 + pseudo)
    half = math.sqrt(pseudo * max(share * (1 - share), 0) + pseudo**2 / 4) / (1 + pseudo)
    # Rounding must not push an end past the estimate, or out of [0, 1].
    return max(min(center - half, share), 0.0), min(max(center + half, share), 1.0)
