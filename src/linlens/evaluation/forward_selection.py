"""Choose coordinates one by one, each time that which the score test finds most lacking.

With a logistic model on the chosen coordinates, residuals R and curvatures W, coordinate j has the statistic

    sum_c (x_j' R_c)^2 / share_c  /  (x_j' W x_j)

where x_j is what the chosen coordinates and the intercept leave of it under W, and `share_c` is class c's
share of the curvature. No unit or offset changes it. For a number, this is least-squares forward selection.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from linlens.evaluation.learners import CONTROL_TOL, Learner
from linlens.evaluation.samples import Sample
from linlens.evaluation.settings import Settings
from linlens.geometry.scores import log_probabilities
from linlens.rows import Block, Rows, as_rows
from linlens.rows.arrays import Array, to_numpy
from linlens.rows.views.affine import moments, standardized, weighted_squares, weighted_sum
from linlens.rows.views.columns import gathered_columns

# A spread this small against the mean is the rounding of the mean itself.
_CONSTANT = 2.0**-40
# A coordinate with less than this share of its variance left is a combination of the chosen ones.
_DEPENDENT = 1e-9
# The model is fitted again once the set has grown by this factor; until then its curvatures stand.
_GROWTH = 1.25
# On standardised coordinates this penalty only keeps the weights finite where the classes separate.
_C = 1.0
# Statistics this close are those of equivalent coordinates, and the first wins whatever the rounding.
_TIE = 1e-9


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The scaling of some rows' coordinates. `live` lists those that vary."""

    mean: np.ndarray
    deviation: np.ndarray
    live: np.ndarray

    @classmethod
    def of(cls, rows: Rows) -> Coordinates:
        found = moments(rows)
        varies = found.deviation > np.abs(found.mean) * _CONSTANT
        scale = np.where(varies, found.deviation, np.maximum(np.abs(found.mean), 1))
        return cls(found.mean, scale, np.flatnonzero(varies))

    def standard(self, rows: Rows, columns: np.ndarray) -> np.ndarray:
        return (gathered_columns(rows, columns) - self.mean[columns]) / self.deviation[columns]


def choose_coordinates(
    sample: Sample, count: int, coordinates: Coordinates, settings: Settings
) -> np.ndarray:
    """In the order of their choice, which does not depend on `count`. Fewer, if the rest add no direction."""
    rows = sample.rows
    view, chosen = standardized(rows, coordinates.mean, coordinates.deviation), np.zeros(0, np.intp)
    while len(chosen) < count:
        known = coordinates.standard(rows, chosen) if len(chosen) else np.zeros((rows.n_rows, 0))
        search = _Search(view, *_misfit(known, sample, settings), coordinates.live)
        for column, products in zip(chosen.tolist(), search.products(known).T, strict=True):
            search.eliminate(column, products)
        for _ in range(min(math.floor(len(chosen) * _GROWTH) + 1, count) - len(chosen)):
            if (best := search.most_lacking()) is None:
                return chosen
            chosen = np.append(chosen, best)
            search.eliminate(best, search.products(coordinates.standard(rows, chosen[-1:]))[:, 0])
    return chosen


def _misfit(known: np.ndarray, sample: Sample, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """Each row's residuals, over the root of their class's share, and its curvature."""
    codes = sample.values
    if settings.numeric:
        return (codes - codes.mean())[:, None], np.ones(len(codes))
    logistic = replace(settings, loss="logistic", l1_ratio=0.0)
    learner = Learner.of(as_rows(known if known.size else np.zeros((len(codes), 1))), sample.target, logistic)
    weights = learner.problem(codes).weights
    probabilities = np.tile(np.bincount(codes, weights) / weights.sum(), (len(codes), 1))
    if known.size:
        probabilities = np.exp(log_probabilities(learner.fit(codes, _C, CONTROL_TOL).scores(known)))
    residuals = -probabilities
    residuals[np.arange(len(codes)), codes] += 1
    # With the model's variance alone, a sparse feature on one badly predicted row would beat any signal.
    variances = weights[:, None] * (probabilities * (1 - probabilities) + residuals**2) / 2
    variances = np.maximum(variances, np.finfo(float).tiny ** 0.5)
    return weights[:, None] * residuals / np.sqrt(variances.sum(0) / variances.sum()), variances.sum(1)


class _Search:
    """A pivoted Cholesky factor of the weighted, centred Gram matrix, which is never formed."""

    def __init__(self, view: Rows, residuals: np.ndarray, curvatures: np.ndarray, live: np.ndarray) -> None:
        self._view, self._shares = view, curvatures / curvatures.sum()
        shares = view.attach(self._shares)
        (mean,) = view.scan(weighted_sum, shares)
        self._whole = to_numpy(view.scan(weighted_squares, shares, mean)[0])
        self._left = np.zeros_like(self._whole)
        self._left[live] = self._whole[live]
        self._gradient = self._transpose_times(residuals - np.outer(self._shares, residuals.sum(0)))
        self._factor = np.zeros((view.n_features, 0))

    def products(self, columns: np.ndarray) -> np.ndarray:
        """The Gram matrix's columns for these values."""
        if not columns.shape[1]:
            return np.zeros((self._view.n_features, 0))
        return self._transpose_times(self._shares[:, None] * (columns - self._shares @ columns))

    def most_lacking(self) -> int | None:
        free = np.flatnonzero(self._left > _DEPENDENT * self._whole)
        if not len(free):
            return None
        statistics = np.sum(self._gradient[free] ** 2, axis=1) / self._left[free]
        return int(free[np.argmax(statistics >= statistics.max() * (1 - _TIE))])

    def eliminate(self, column: int, products: np.ndarray) -> None:
        if self._left[column] > _DEPENDENT * self._whole[column]:
            length = math.sqrt(self._left[column])
            step = (products - self._factor @ self._factor[column]) / length
            self._gradient = self._gradient - np.outer(step, self._gradient[column] / length)
            self._left = self._left - step**2
            self._factor = np.column_stack([self._factor, step])
        self._left[column] = 0

    def _transpose_times(self, values: np.ndarray) -> np.ndarray:
        return to_numpy(self._view.scan(_pulled, self._view.attach(values))[0])


def _pulled(block: Block, values: Array) -> tuple[Array]:
    return (block.transpose_times(values),)
