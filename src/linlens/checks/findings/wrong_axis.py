"""Normalisation along the wrong axis: squares sum to 1 along an axis that is not the coordinates."""

from __future__ import annotations

import math

import numpy as np

from linlens.checks.axis_layout import AxisLayout, Vectors
from linlens.checks.findings.outcomes import Outcome, Skipped, found
from linlens.checks.point_cloud import Cloud
from linlens.checks.sketches import RunningMoments, precision
from linlens.records.finding import figure
from linlens.rows import Block
from linlens.rows.arrays import to_numpy
from linlens.rows.views.rescaled import float64_matrix, in_small_blocks

# Allows for values that were normalised in half precision, or printed to four decimals, and then widened.
_UNIT_TOLERANCE = 2e-3
_LINES_TRIED = 8
# Columns that are centred as well as unit length were standardised on purpose.
_CENTRED = 1e-4


def normalized_axes(vectors: Vectors, moments: RunningMoments) -> frozenset[int]:
    """The leading axes along which the squares of every coordinate sum to 1."""
    layout, rounding = vectors.layout, precision(vectors.rows.dtype)
    if not layout.inner_axes:
        return frozenset(layout.order[:1] if _has_unit_columns(moments, rounding) else ())
    return frozenset(axis for axis in layout.order[:-1] if _has_unit_lines(vectors, axis, rounding))


def wrong_axis_normalization(layout: AxisLayout, axes: frozenset[int], cloud: Cloud) -> Outcome:
    if layout.total < 2:
        return Skipped("there is one row")
    if not layout.inner_axes and _has_unit_columns(cloud.moments, cloud.precision):
        axes = frozenset(layout.order[:1])
    if not axes or _are_unit(cloud.norms**2, cloud.precision):
        return None
    axis, wanted, norms = max(axes), layout.order[-1], cloud.norms
    return found(
        "wrong_axis_normalization",
        "error",
        f"The data was normalised along {layout.title(axis)}, not along the coordinates: squares sum to 1 "
        f"there, while the vectors' norms run from {figure(norms.min())} to {figure(norms.max())}.",
        fix=f"Normalise the original data along {layout.title(wanted)}; F.normalize defaults to dim=1. "
        "Normalising again does not undo it.",
        evidence={
            "axis": axis,
            "coordinate_axis": wanted,
            "smallest_norm": norms.min(),
            "largest_norm": norms.max(),
            "threshold": _UNIT_TOLERANCE + cloud.precision,
        },
    )


def _are_unit(squares: np.ndarray, rounding: float) -> bool:
    return bool(np.all(np.abs(squares - 1) <= _UNIT_TOLERANCE + rounding))


def _mostly_unit(squares: np.ndarray, rounding: float) -> bool:
    """A coordinate that is zero throughout stays zero, whatever normalised it."""
    alive = squares[squares > _UNIT_TOLERANCE]
    return len(alive) >= max(len(squares) / 2, 2) and _are_unit(alive, rounding)


def _has_unit_columns(moments: RunningMoments, rounding: float) -> bool:
    if moments.count < 2 or np.all(moments.mean**2 <= _CENTRED**2 * moments.variance):
        return False
    return _mostly_unit(moments.count * (moments.variance + moments.mean**2), rounding)


def _has_unit_lines(vectors: Vectors, axis: int, rounding: float) -> bool:
    """Tried on a few lines along `axis`, padding included, since that is what was normalised."""
    layout = vectors.layout
    lengths = [layout.shape[one] or 1 for one in layout.order[:-1]]
    place = layout.order.index(axis)
    length, stride = lengths[place], math.prod(lengths[place + 1 :])
    count, unit = layout.total // length, False
    for line in np.unique(np.linspace(0, count - 1, _LINES_TRIED).astype(int)).tolist():
        start = line // stride * stride * length + line % stride
        line_rows = in_small_blocks(vectors.unmasked.select(start + stride * np.arange(length)))
        (squares,) = line_rows.scan(_column_squares)
        if squares.any():
            if not _mostly_unit(squares, rounding):
                return False
            unit = True
    return unit


def _column_squares(block: Block) -> tuple[np.ndarray]:
    X = float64_matrix(block)
    with np.errstate(all="ignore"):
        return (to_numpy((X * X).sum(0)),)
