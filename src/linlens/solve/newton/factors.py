"""Inverses of `penalty * I + Xc' D Xc` for one output, where Xc is centred on its D-weighted mean.

Centring eliminates the intercept. With fewer rows than features the inverse goes through the rows'
own Gram matrix (Woodbury), and where neither Gram matrix is affordable only the diagonal is kept.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from linlens.rows import PerRow, Rows
from linlens.rows.arrays import Array, Precision, cast, like
from linlens.rows.scaled_sample import ScaledRows, scaled_rows
from linlens.rows.views.affine import gram_about_mean, weighted_squares, weighted_sum
from linlens.solve.newton.cholesky import Cholesky, factor
from linlens.solve.newton.objective import Objective

# The widest Gram matrix that is ever built: 512 MB in float64.
WIDEST_GRAM = 8192
# A sample of up to this many values is copied, and a larger one is read in place.
MOST_COPIED_VALUES = 1 << 26
# Woodbury's formula subtracts, and so loses as many digits as the trace has.
_WOODBURY_TRACE = {"float32": 3e6, "float64": 1e13}


@dataclass(frozen=True)
class Factor:
    center: Array
    total: float  # the sum of D, which is the intercept's curvature
    solve: Callable[[Array], Array]
    values: int  # read by one `solve`
    precision: Precision  # that its successor should try first


def sample_factor(
    objective: Objective, precision: Precision, reused: bool, sample: Sequence[Array]
) -> Factor:
    """From the positions of some rows, and their curvatures. Woodbury is quicker to build than to reuse."""
    (picks, curvature), width = sample, objective.rows.n_features
    rows, total = objective.rows.select(picks), float(curvature.sum())
    if not total > 0:  # only the penalty has curvature
        return Factor(objective.design.zeros(1)[0, :-1], 0.0, partial(_divide, 1.0), width, precision)
    if len(picks) < (width // 2 if reused and width <= WIDEST_GRAM // 4 else width) and objective.ridge:
        woodbury = _through_rows(objective, rows, curvature, precision)
        if woodbury is not None:
            return woodbury
    if len(picks) == objective.rows.n_rows:
        rows = objective.rows.for_vectors(False)
    for attempt in (precision, "float64"):
        gram, center = gram_about_mean(rows, cast(curvature, attempt), objective.design.fit_intercept)
        objective.work.gram_flops += len(picks) * rows.values_per_copy**2 + width**3 / 3
        cholesky = factor(gram, objective.ridge, penalised=objective.ridge > 0)
        if cholesky is not None:
            return Factor(center, total, cholesky.solve, width * width, attempt)
    raise AssertionError("a float64 factor always exists")


def diagonal_factor(objective: Objective, curvature: PerRow, total: float, curved: int) -> Factor:
    center = objective.design.zeros(1)[0, :-1]
    if objective.design.fit_intercept and total:
        center = cast(objective.rows.scan(weighted_sum, curvature)[0], "float64") / total
    (squares,) = objective.rows.scan(weighted_squares, curvature, center)
    diagonal = cast(squares, "float64") + objective.ridge
    if curved < len(diagonal) and objective.ridge:
        # With fewer rows than features most eigenvalues are exactly 1, and rescaling would scatter them.
        # Only a column that outweighs a whole typical row is worth damping.
        diagonal = (diagonal / (1 + float(squares.sum()) / max(curved, 1))).clip(1, None)
    diagonal[diagonal <= 0] = 1
    return Factor(center, total, partial(_divide, diagonal), len(diagonal), objective.design.precision)


def _through_rows(
    objective: Objective, rows: Rows, curvature: np.ndarray, precision: Precision
) -> Factor | None:
    held, count, width = rows.load(), rows.n_rows, rows.n_features
    for attempt in (precision, "float64"):
        scaled = scaled_rows(held, curvature, attempt, centred=objective.design.fit_intercept)
        trace = scaled.trace()
        if not trace <= _WOODBURY_TRACE[attempt] and (attempt == "float32" or width <= WIDEST_GRAM // 4):
            continue
        objective.work.gram_flops += count**2 * rows.values_per_copy + count**3 / 3
        cholesky = factor(scaled.kernel(), 1.0)
        if cholesky is not None:
            values = int(count * (2 * rows.values_per_copy + count))
            solve = partial(_woodbury, scaled, cholesky)
            return Factor(scaled.center, float(curvature.sum()), solve, values, precision)
    return None


def _woodbury(scaled: ScaledRows, cholesky: Cholesky, vector: Array) -> Array:
    narrow = like(vector, cholesky.lower)
    return like(narrow - scaled.transpose_times(cholesky.solve(scaled.times(narrow))), vector)


def _divide(diagonal: Array, vector: Array) -> Array:
    return vector / diagonal
