"""The centre and scale that standardise features, without blowing up one that holds only rounding."""

from __future__ import annotations

import numpy as np

from linlens.geometry.scores import require_finite_result
from linlens.rows import Rows
from linlens.rows.views.affine import moments

_MANTISSA_BITS = {"bfloat16": 7, "float16": 10, "float32": 23}
# A float64 mean of many rows is itself only this exact, so a constant column seems to spread that far.
_SUMMED_BITS = 44
# The coordinates of an embedding share a unit, and one that spreads this little against the median is
# dead: it holds the rounding of the float32 network (all-MiniLM-L6-v2 has three, at 1e-7 and below).
_DEAD_IN_EMBEDDING = 4 * float(np.finfo(np.float32).eps)
# Fewer columns than this are taken for a table, whose units may differ by almost any factor.
_EMBEDDING_WIDTH = 64
_DEAD_IN_TABLE = 1e-24
# Sparse rows with less than this share of their values stored are scaled, but not centred.
_CENTRED_DENSITY = 0.5


def standard_scaling(rows: Rows, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """`center` and `scale` for `(x - center) / scale`. A feature that does not vary stays negligible."""
    with np.errstate(over="ignore", invalid="ignore"):
        found = moments(rows, weights)
    mean, deviation = found.mean, found.deviation
    require_finite_result(rows, deviation)
    varies = deviation > np.abs(mean) * 2.0 ** -_MANTISSA_BITS.get(rows.dtype, _SUMMED_BITS)
    typical = float(np.quantile(deviation[varies], 0.5, method="lower")) if varies.any() else 0.0
    is_embedding = rows.n_features >= _EMBEDDING_WIDTH and not rows.is_sparse
    varies &= deviation > typical * (_DEAD_IN_EMBEDDING if is_embedding else _DEAD_IN_TABLE)
    stays_sparse = rows.is_sparse and rows.values_per_row < _CENTRED_DENSITY * rows.n_features
    center = np.zeros_like(mean) if stays_sparse else mean
    return center, np.where(varies, deviation, np.maximum(np.abs(mean), max(typical, 1.0)))
