"""The values of C that cross-validation tries when it is given only their number."""

from __future__ import annotations

import math
from statistics import NormalDist

import numpy as np

from linlens.data.feature_map import dead_share
from linlens.rows.arrays import to_numpy
from linlens.rows.views.affine import moments, weighted_sum
from linlens.solve.losses import Logistic
from linlens.solve.null_model import smallest_useful_c
from linlens.solve.penalties import ElasticNet
from linlens.solve.problem import Problem

# The grid spans these powers of ten of C * rows * variance of a typical feature.
_GRID_SPAN = (-1.0, 5.0)
# With L1 it spans these from the smallest C that gives a weight, which rounding must not step over.
_SPARSE_SPAN, _JUST_UNDER = (0.0, 3.0), 0.995
_WEAK_CORRELATION = 0.1
# A variance below this share of the squared mean is rounding.
_CONSTANT_FEATURE = 1e-24
# A feature with less than this share of the typical variance may be shrunk away all along the grid.
_SMALL_VARIANCE = 1e-2
# The penalty lets go of a feature over these powers of ten of C * rows * its own variance.
_RELEASE = (1, 2)
# The chance that noise alone makes any small feature look related to the label.
_FALSE_ALARM = 0.05
_MOST_BEYOND = 8


def scaled_grid(problem: Problem, count: int) -> tuple[np.ndarray, np.ndarray]:
    """`count` values of C that move with the square of the features' scale, for the sum convention.

    Also larger ones, at which features on a small scale that bear on the label come in.
    """
    design = problem.design
    columns = moments(problem.design.rows, problem.row_weights)
    total = problem.row_weights.sum()
    variances = columns.deviation**2 + (0 if design.fit_intercept else columns.mean**2)
    live = variances > _CONSTANT_FEATURE * columns.mean**2
    # The median ignores rogue and dead features. In sparse data, where most are rare, it says nothing.
    typical = float((np.mean if design.rows.is_sparse else np.median)(variances[live])) if live.any() else 1.0
    live &= variances > dead_share(design.rows) ** 2 * typical
    small = np.flatnonzero(live & (variances < _SMALL_VARIANCE * typical) & (count > 1))
    related = variances[small[_are_related(problem, small, variances[small])] if len(small) else small]
    if isinstance(problem.penalty, ElasticNet) and math.isfinite(first := smallest_useful_c(problem).min()):
        Cs = _JUST_UNDER * first * 10 ** _spaced(_SPARSE_SPAN, count)
        # The L1 term holds a weight at zero until C * rows * deviation is large enough.
        related = np.concatenate([related, _WEAK_CORRELATION * np.sqrt(related)])
    else:
        Cs = 10 ** (round(-math.log10(typical * total)) + _spaced(_GRID_SPAN, count))
    beyond = np.unique(np.round(-np.log10(related * total))[:, None] + _RELEASE)
    return np.array([rounded(C) for C in Cs]), 10 ** beyond[-_MOST_BEYOND:]


def _spaced(span: tuple[float, float], count: int) -> np.ndarray:
    return np.linspace(*span, count) if count > 1 else np.mean(span, keepdims=True)


def rounded(C: float) -> float:
    return float(f"{C:.3g}")


def _are_related(problem: Problem, columns: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Whether each column's mean differs between the classes by more than chance, in any units."""
    rows, target = problem.design.rows, problem.target
    weights = problem.weights.reshape(len(problem.target), -1)
    own = Logistic().row_target(target).reshape(len(target), -1)
    residuals = weights * (own - (weights * own).sum(0) / weights.sum(0))
    products = to_numpy(rows.scan(weighted_sum, rows.attach(residuals))[0])[columns]
    deviates = abs(products) / np.sqrt(np.outer(variances, (residuals**2).sum(0)))
    return deviates.max(1) > -NormalDist().inv_cdf(_FALSE_ALARM / (2 * deviates.size))
