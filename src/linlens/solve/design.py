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
from linlens.rows import Block, Gather, Keep, PerRow, Rows, require_finite
from linlens.rows.arrays import Array, Precision, cast, like, namespace, to_numpy
from linlens.rows.storage.local import LocalRows, matrix_of
from linlens.rows.threads import own_threads
from linlens.rows.views.affine import Moments, exactly_shifted, moments, shifted, sparsely_shifted
from linlens.rows.views.rescaled import in_small_blocks, whole_matrix
from linlens.solve.rounding import UNIT, Enclosure, two_product

# Up to this many values, float64 is as quick as float32 and one float64 copy is no burden.
_LIGHT_VALUES = 1 << 17
# Up to this many, float32 rows with an offset are centred once in a copy, and not again in every pass.
_COPIED_VALUES = 1 << 23
_MANY_OUTPUTS = 32
_SURVEYED_ROWS = 64
# Centre explicitly once an offset would cost this factor of each precision's accuracy.
_TOLERATED_OFFSET = {"float32": 64.0, "float64": 4096.0}
# The penalty does not follow a column's units, so one as large as a timestamp is centred whatever its spread.
_LARGEST_OFFSET = 1e7
# Squares and sums of values outside this range leave float32's.
_FLOAT32_RANGE = (1e-12, 1e12)
_LONGEST_FLOAT32_ROW = 1e18
_LARGEST_VALUE = 1e140
# A column this many deviations from zero makes the intercept so large that its last place matters.
_COARSE_OFFSET = 2.0**20
# Its weight may then move by this many units in the last place, to where the intercept rounds best.
_NUDGES = 1 << 15


@dataclass(frozen=True)
class Design:
    source: Rows  # as the caller gave them
    rows: Rows  # less `shift`
    magnitudes: PerRow  # of those, for the verifier's bound on its rounding
    fit_intercept: bool
    precision: Precision  # of the products that drive the steps; certificates always use float64
    spread: float  # roughly, the squared length of a centred row
    shift: np.ndarray | None = None
    coarse_columns: Sequence[int] = ()
    suits_float32: bool = False  # whether the values would survive it, however they are stored

    @cached_property
    def positions(self) -> PerRow:
        return self.rows.attach(np.arange(self.rows.n_rows))

    def exact(self) -> Design:
        return replace(self, precision="float64")

    def for_outputs(self, outputs: int) -> Design:
        """Many outputs repay the narrowing of float64 rows in every pass."""
        repaid = outputs >= _MANY_OUTPUTS and outputs * self.rows.n_rows > _LIGHT_VALUES
        return replace(self, precision="float32") if repaid and self.suits_float32 else self

    def on_host(self) -> Design:
        """A copy of rows that are on a device."""
        return prepare(LocalRows(whole_matrix(self.source)), self.fit_intercept)

    def zeros(self, outputs: int) -> Array:
        return self.rows.place(np.zeros((outputs, self.rows.n_features + 1)))

    def theta_of(self, coef: np.ndarray, intercept: np.ndarray) -> Array:
        intercept = self.centred_intercept(coef, intercept).high * self.fit_intercept
        return self.rows.place(np.column_stack([coef, intercept]))

    def weights_of(self, theta: Array) -> tuple[np.ndarray, np.ndarray]:
        values = to_numpy(theta)
        return self.caller_weights(values[:, :-1].copy(), values[:, -1])

    def centred_intercept(self, coef: np.ndarray, *intercept: np.ndarray) -> Enclosure:
        """`sum(intercept) + coef @ shift` to twice float64's precision, since the terms nearly cancel."""
        if self.shift is None and len(intercept) == 1:
            return Enclosure(intercept[0].copy(), np.zeros(len(coef)))
        terms = [part[:, None] for part in intercept]
        if self.shift is not None:
            moved = np.flatnonzero(self.shift) if self.rows.is_sparse else slice(None)
            terms += two_product(coef[:, moved], self.shift[moved])
        table = np.concatenate(terms, axis=1)
        rows = (table + 0 * table).tolist()  # infinity becomes NaN, since fsum refuses inf - inf
        high = [math.fsum(row) for row in rows]
        low = np.array([math.fsum([*row, -total]) for row, total in zip(rows, high, strict=True)])
        return Enclosure(np.array(high), low, UNIT * abs(low))

    def caller_weights(self, coef: np.ndarray, *centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The floats nearest to the model whose intercept about the shift is `sum(centred)`."""
        intercept = self.centred_intercept(-coef, *centred)
        if self.shift is None or not len(self.coarse_columns):
            return coef, intercept.high
        coef, steps = coef.copy(), np.arange(-_NUDGES, _NUDGES)
        for weights, high, low in zip(coef, intercept.high, intercept.low, strict=True):
            column = self.coarse_columns[int(abs(weights * self.shift)[self.coarse_columns].argmax())]
            tried = weights[column] + steps * np.spacing(weights[column])
            lost = (low - (tried - weights[column]) * self.shift[column]) / np.spacing(high)
            # Each step costs a little too, so that an intercept that is exact already stays.
            weights[column] = tried[np.argmin(abs(lost - np.round(lost)) + abs(steps) / _NUDGES**2)]
        return coef, self.centred_intercept(-coef, *centred).high


def prepare(rows: Rows, fit_intercept: bool = True, *, columns: Sequence[str] | None = None) -> Design:
    """Refuse non-finite values, and choose a precision and a centre from a few rows."""
    with own_threads(), rows.isolated(), np.errstate(all="ignore"):
        picks = np.arange(0, rows.n_rows, -(-rows.n_rows // _SURVEYED_ROWS))
        surveyed, survey = _survey(matrix_of(rows.select(picks)))
        size, light = np.hypot(survey.mean, survey.deviation), math.prod(rows.shape) <= _LIGHT_VALUES
        in_range = _FLOAT32_RANGE[0] < size.max() < _FLOAT32_RANGE[1]
        precision = _stored_precision(rows) if in_range and not light else "float64"
        offset, centred, shift = _has_offset(survey, precision), rows, None
        if fit_intercept and rows.is_sparse and offset.any():
            shift = np.zeros(rows.n_features)
            shift[surveyed[offset]] = survey.mean[offset]
            centred = sparsely_shifted(rows, shift)
        elif fit_intercept and not rows.is_sparse and (offset.any() or (light and rows.in_memory)):
            shift = survey.mean.astype(precision).astype(np.float64)
            small = precision == "float32" and math.prod(rows.shape) <= _COPIED_VALUES
            copy = exactly_shifted(rows, shift * offset) if small else None
            shift = shift if copy is None else shift * offset
            centred = copy or shifted(in_small_blocks(rows), shift)
        if shift is not None and rows.in_memory and (light or rows.is_sparse):
            centred = centred.load()
        magnitudes, lengths = centred.for_vectors().scan(_magnitudes)
    longest = float(np.max(lengths))
    if not max(longest, size.max()) < _LARGEST_VALUE:
        require_finite(in_small_blocks(rows), columns=columns)
        raise InputError(
            f"X holds values whose squares are beyond the range of float64; expected magnitudes below "
            f"{_LARGEST_VALUE:g}. Rescale the features."
        )
    if longest > _LONGEST_FLOAT32_ROW or (offset.any() and not fit_intercept):
        precision = "float64"
    with np.errstate(under="ignore"):
        spread = float(np.sum((survey.deviation if fit_intercept else size) ** 2)) or 1.0
    # A column that is constant in the survey may vary elsewhere, as a rare feature does.
    deviation = np.where(survey.deviation > 0, survey.deviation, _typical(survey))
    coarse = surveyed[np.abs(survey.mean) > _COARSE_OFFSET * deviation].tolist()
    near_zero = shift is not None or not _has_offset(survey, "float32").any()
    suits_float32 = bool(in_range and near_zero and longest <= _LONGEST_FLOAT32_ROW and not rows.is_sparse)
    return Design(rows, centred, magnitudes, fit_intercept, precision, spread, shift, coarse, suits_float32)


def block_scores(block: Block, theta: Array) -> Array:
    """`X w + b`, in theta's precision: (m,) for one output, else (m, k)."""
    if len(theta) == 1:
        return block.times(theta[0, :-1]) + theta[0, -1]
    scores = block.times(theta[:, :-1].T)
    scores += theta[:, -1]
    return scores


def transpose_product(block: Block, duals: Array, precision: Precision) -> Array:
    """`[X' r, sum r]`, shaped like theta, in float64."""
    xp = namespace(duals)
    product = cast(block.transpose_times(cast(duals, precision)), "float64")
    if duals.ndim == 1:
        return xp.concatenate([product, like(duals.sum(0), product)[None]])[None]
    return xp.concatenate([product.T, like(duals.sum(0), product)[:, None]], axis=1)


def _stored_precision(rows: Rows) -> Precision:
    narrow = rows.dtype in ("float32", "float16", "bfloat16", "bool", "int8", "uint8", "int16", "uint16")
    return "float32" if narrow and not rows.is_sparse else "float64"


def _has_offset(survey: Moments, precision: Precision) -> np.ndarray:
    """Such a column is mostly non-zero, so centring it leaves sparse rows sparse."""
    tolerated = _TOLERATED_OFFSET[precision] * np.maximum(survey.deviation, _typical(survey))
    return np.abs(survey.mean) > np.maximum(np.minimum(tolerated, _LARGEST_OFFSET), survey.deviation)


def _typical(survey: Moments) -> float:
    return float(np.sort(survey.deviation)[len(survey.mean) // 2])


def _survey(sample: Any) -> tuple[np.ndarray, Moments]:
    """Columns, and their moments. Of a sparse sample, only the columns that it uses."""
    if sparse.issparse(sample):
        columns, indices = np.unique(sample.indices, return_inverse=True)
        columns = columns if len(columns) else np.zeros(1, int)
        used = sparse.csr_array((sample.data, indices, sample.indptr), (sample.shape[0], len(columns)))
        return columns, moments(LocalRows(used))
    values = to_numpy(sample).astype(np.float64)
    mean = values[0] + (values - values[0]).mean(0)  # exact for a constant
    values -= mean
    return np.arange(len(mean)), Moments(mean, np.sqrt(np.einsum("ij,ij->j", values, values) / len(values)))


def _magnitudes(block: Block) -> tuple[Keep, Gather]:
    magnitudes = block.magnitudes()
    return Keep(magnitudes), Gather(float(magnitudes.max()))
