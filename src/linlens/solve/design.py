"""A matrix made ready for solving: checked, and centred where an offset would cost digits.

Solvers work on `theta = [w, b']` over the rows `x - shift`. The caller's intercept is `b = b' - w.shift`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from linlens.errors import InputError
from linlens.rows import Block, PerRow, Rows, require_finite
from linlens.rows.arrays import Array, Precision, cast, like, namespace, to_numpy
from linlens.rows.storage.local import LocalRows, matrix_of
from linlens.rows.threads import own_threads
from linlens.rows.views.affine import Moments, moments, shifted
from linlens.rows.views.rescaled import in_small_blocks
from linlens.solve.problem import DEFAULT_TOL

# A small problem is solved to rounding level unless `tol` was loosened, and a tiny one even then.
_SMALL_VALUES = 1 << 15
_TINY_VALUES = 1 << 11
# Up to this many, float64 is as quick as float32 and one float64 copy is no burden.
_LIGHT_VALUES = 1 << 17
_SURVEYED_ROWS = 64
# Centre explicitly once an offset would cost this factor of each precision's accuracy.
_TOLERATED_OFFSET = {"float32": 64.0, "float64": 4096.0}
# Squares and sums of values outside this range leave float32's.
_FLOAT32_RANGE = (1e-12, 1e12)
_LARGEST_VALUE = 1e140


@dataclass(frozen=True)
class Design:
    rows: Rows
    fit_intercept: bool
    precision: Precision  # of the products that drive the steps; certificates always use float64
    spread: float  # roughly, the squared length of a centred row
    shift: np.ndarray | None = None

    def is_polished(self, tol: float) -> bool:
        return self.rows.n_rows * self.rows.n_features <= (
            _SMALL_VALUES if tol <= DEFAULT_TOL else _TINY_VALUES
        )

    @cached_property
    def positions(self) -> PerRow:
        return self.rows.attach(np.arange(self.rows.n_rows))

    def exact(self) -> Design:
        return replace(self, precision="float64")

    def zeros(self, outputs: int) -> Array:
        return self.rows.place(np.zeros((outputs, self.rows.n_features + 1)))

    def theta_of(self, coef: np.ndarray, intercept: np.ndarray) -> Array:
        intercept = self._moved(coef, intercept, 1) if self.fit_intercept else np.zeros(len(coef))
        return self.rows.place(np.column_stack([coef, intercept]))

    def weights_of(self, theta: Array) -> tuple[np.ndarray, np.ndarray]:
        values = to_numpy(theta)
        return values[:, :-1].copy(), self._moved(values[:, :-1], values[:, -1], -1)

    def _moved(self, coef: np.ndarray, intercept: np.ndarray, direction: int) -> np.ndarray:
        """`intercept + direction * coef @ shift`, rounded once, since the two terms nearly cancel."""
        if self.shift is None:
            return intercept.copy()
        high = direction * coef * self.shift
        low = _product_error(direction * coef, self.shift, high)
        return np.array(
            [math.fsum([b, *h, *e]) for b, h, e in zip(intercept, high.tolist(), low.tolist(), strict=True)]
        )


def prepare(rows: Rows, fit_intercept: bool = True, *, columns: Sequence[str] | None = None) -> Design:
    """Refuse non-finite values, and choose a precision and a centre from a few rows."""
    with own_threads(), np.errstate(all="ignore"):
        (total,) = rows.scan(_row_sums, rows.place(np.ones(rows.n_features, _stored_precision(rows))))
        overflows = not math.isfinite(float(total))
        if overflows:
            require_finite(in_small_blocks(rows), columns=columns)
        picks = np.arange(0, rows.n_rows, -(-rows.n_rows // _SURVEYED_ROWS))
        survey = _survey(matrix_of(rows.select(picks)))
    size = np.hypot(survey.mean, survey.deviation)
    if not size.max() < _LARGEST_VALUE:
        raise InputError(
            f"X holds values whose squares are beyond the range of float64; expected magnitudes below "
            f"{_LARGEST_VALUE:g}. Rescale the features."
        )
    spread = float(np.sum((survey.deviation if fit_intercept else size) ** 2)) or 1.0
    light = rows.n_rows * rows.n_features <= _LIGHT_VALUES
    in_range = not overflows and _FLOAT32_RANGE[0] < size.max() < _FLOAT32_RANGE[1]
    precision = _stored_precision(rows) if in_range and not light else "float64"
    if rows.is_sparse:
        return Design(rows, fit_intercept, precision, spread)
    typical = np.maximum(survey.deviation, np.sort(survey.deviation)[rows.n_features // 2])
    offset = bool(np.any(np.abs(survey.mean) > _TOLERATED_OFFSET[precision] * typical))
    if not fit_intercept:
        return Design(rows, False, "float64" if offset else precision, spread)
    if offset or (light and rows.in_memory):
        shift = survey.mean.astype(precision).astype(np.float64)
        centred = shifted(in_small_blocks(rows), shift)
        return Design(centred.load() if light and rows.in_memory else centred, True, precision, spread, shift)
    return Design(rows, True, precision, spread)


def scores_of(block: Block, theta: Array) -> Array:
    """`X w + b`, in theta's precision: (m,) for one output, else (m, k)."""
    if len(theta) == 1:
        return block.times(theta[0, :-1]) + theta[0, -1]
    scores = block.times(theta[:, :-1].T)
    scores += theta[:, -1]
    return scores


def pull_of(block: Block, slopes: Array, precision: Precision) -> Array:
    """`[X' r, sum r]`, shaped like theta, in float64."""
    xp = namespace(slopes)
    product = cast(block.transpose_times(cast(slopes, precision)), "float64")
    if slopes.ndim == 1:
        return xp.concatenate([product, like(slopes.sum(0), product)[None]])[None]
    return xp.concatenate([product.T, like(slopes.sum(0), product)[:, None]], axis=1)


def _stored_precision(rows: Rows) -> Precision:
    narrow = rows.dtype in ("float32", "float16", "bfloat16", "bool", "int8", "uint8", "int16", "uint16")
    return "float32" if narrow and not rows.is_sparse else "float64"


def _survey(sample: Any) -> Moments:
    """Of a sparse sample, only the columns that it uses."""
    if sparse.issparse(sample):
        columns, indices = np.unique(sample.indices, return_inverse=True)
        shape = (sample.shape[0], max(len(columns), 1))
        return moments(LocalRows(sparse.csr_array((sample.data, indices, sample.indptr), shape)))
    values = to_numpy(sample).astype(np.float64)
    mean = values.mean(0)
    values -= mean
    return Moments(mean, np.sqrt(np.einsum("ij,ij->j", values, values) / len(values)))


def _row_sums(block: Block, ones: Array) -> tuple[Array]:
    return (block.times(ones).sum(),)


def _product_error(a: np.ndarray, b: np.ndarray, product: np.ndarray) -> np.ndarray:
    """`a * b - product`, exactly, by splitting each factor into halves of 26 bits (Dekker)."""
    a_high, b_high = (x * (2**27 + 1) - (x * (2**27 + 1) - x) for x in (a, b))
    a_low, b_low = a - a_high, b - b_high
    return a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
