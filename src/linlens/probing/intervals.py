"""Intervals that respect groups, with no resampling.

A statistic comes with each row's influence u_i on it, so that its error is about `sum u_i`. Groups are
independent and rows are not, so `variance = G / (G - 1) * sum_g (sum_{i in g} u_i)^2`. Two statistics of the
same rows are compared by subtracting their influences, which makes the comparison paired.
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


@dataclass(frozen=True, eq=False)
class Statistic:
    """`most_rows` is set for a statistic in [0, 1]: the most independent trials that it may count as."""

    value: float
    influence: np.ndarray
    most_rows: float | None = None


@dataclass(frozen=True, eq=False)
class Sampling:
    """How the scored rows depend on each other."""

    groups: np.ndarray | None = None
    inflation: float = 1.0

    def subset(self, rows: np.ndarray) -> Sampling:
        return Sampling(None if self.groups is None else self.groups[rows], self.inflation)

    def count_groups(self) -> int | None:
        return None if self.groups is None else int(np.count_nonzero(np.bincount(self.groups)))

    def interval(self, statistic: Statistic, tail: float = TAIL) -> Interval:
        """Wilson's interval on the effective number of rows within [0, 1], and Student's elsewhere."""
        variance, units = self._variance(statistic.influence)
        value = statistic.value
        if units < 2:
            return (-math.inf, math.inf) if statistic.most_rows is None else (0.0, 1.0)
        student = float(-special.stdtrit(units - 1, tail))
        if statistic.most_rows is None:
            return value - student * math.sqrt(variance), value + student * math.sqrt(variance)
        # Where no unit differs from the rest, nothing shows that a group is worth more than one row.
        rows = value * (1 - value) / variance if variance * units > _NO_VARIANCE else units / self.inflation
        quantile = float(-special.ndtri(tail)) if self.groups is None else student
        return _wilson(value, min(rows, statistic.most_rows / self.inflation), quantile)

    def estimate(self, statistic: Statistic) -> Estimate:
        return Estimate(statistic.value, self.interval(statistic))

    def difference(self, first: Statistic, second: Statistic) -> Estimate:
        """`first - second`, paired."""
        value = first.value - second.value
        variance, units = self._variance(first.influence - second.influence)
        if units < 2:
            return Estimate(value, (-math.inf, math.inf) if first.most_rows is None else (-1.0, 1.0))
        largest = math.inf
        if first.most_rows is not None:
            # Half a row won by each side (Agresti and Min), so that agreeing on few rows proves little.
            variance, largest = variance + 1 / len(first.influence) ** 2, 1.0
        half = float(-special.stdtrit(units - 1, TAIL)) * math.sqrt(variance)
        return Estimate(value, (max(value - half, -largest), min(value + half, largest)))

    def _variance(self, influence: np.ndarray) -> tuple[float, int]:
        totals = influence if self.groups is None else np.bincount(self.groups, influence)
        units = self.count_groups() or len(influence)
        # Wilson's interval assumes the plain binomial variance, so single rows get no correction.
        correction = 1.0 if self.groups is None else units / max(units - 1, 1)
        return self.inflation * correction * float(totals @ totals), units


def mean_of(values: np.ndarray) -> Statistic:
    """The mean; of a Boolean array, the proportion."""
    mean = float(values.mean())
    return Statistic(mean, (values - mean) / len(values), len(values) if values.dtype == bool else None)


def proportion(correct: np.ndarray, groups: np.ndarray | None = None) -> Estimate:
    return Sampling(groups).estimate(mean_of(correct))


def paired(first: np.ndarray, second: np.ndarray, groups: np.ndarray | None = None) -> Estimate:
    """The difference of two proportions of the same rows."""
    return Sampling(groups).difference(mean_of(first), mean_of(second))


def _wilson(share: float, rows: float, quantile: float) -> Interval:
    pseudo = quantile**2 / rows
    center = (share + pseudo / 2) / (1 + pseudo)
    half = math.sqrt(pseudo * max(share * (1 - share), 0) + pseudo**2 / 4) / (1 + pseudo)
    # Rounding must not push an end past the estimate, or out of [0, 1].
    return max(min(center - half, share), 0.0), min(max(center + half, share), 1.0)
