"""Rough prices of steps and factors, in seconds on two cores. Only their ratios decide anything."""

from __future__ import annotations

import math

from linlens.rows import Rows
from linlens.solve.newton.factors import MOST_COPIED_VALUES, WIDEST_GRAM

_CALL = 2e-4  # the interpreter's share of a step or a factor
_READ = 2e-10  # one stored value, streamed from memory
_SPARSE_READ = 1e-9
_COPY = 2e-9  # one value gathered, centred and scaled
_FLOP = 1e-11  # in a matrix product
_SCORE = 6e-9  # the loss at one score
_VECTOR_READS = 20  # of each weight in a step, by L-BFGS
_CHOLESKY_FLOP = 0.6 * _FLOP  # for each `side**3`
_SYMMETRISING = 5 * _COPY  # one entry of a sparse Gram matrix, mirrored and centred
DIAGONAL_STEPS = 4  # the price of a diagonal preconditioner
# Problems whose steps are quicker than this would only queue for the interpreter.
_THREADED_STEP_SECONDS = 5e-4

# Fewer rows than this many a feature describe the curvature too roughly to be worth factoring.
ROWS_PER_FEATURE = 3
FEWEST_ROWS = 512
SMALLEST_SAMPLE = 64
# What a cluster sends back must not grow with its rows, so there a sample grows only this many times.
_MOST_REMOTE_SAMPLES = 5
# A factor is built at once if it costs no more than this many steps, and otherwise once the steps
# taken without it have cost as much.
_AFFORDABLE_STEPS = 120
# The factors of all classes together may always hold this many values: 512 MB in float32.
_FACTOR_VALUES = 1 << 27
# After this many steps, float32's own error may be what holds a fit back.
FLOAT32_STEPS = 100


def step_seconds(rows: Rows, outputs: int, model_values: int = 0) -> float:
    values = rows.n_rows * rows.values_per_row
    products = values * (2 * outputs * _SPARSE_READ if rows.is_sparse else _READ + 4 * outputs * _FLOP)
    vectors = _VECTOR_READS * (rows.n_features * outputs) * _READ + model_values * _READ
    return _CALL + products + rows.n_rows * outputs * _SCORE + vectors


def worth_threads(rows: Rows) -> bool:
    """Whether separate problems on these rows gain from a thread each."""
    return rows.in_memory and not rows.on_device and step_seconds(rows, 1) >= _THREADED_STEP_SECONDS


def factor_seconds(rows: Rows, size: int) -> float:
    side = min(size, rows.n_features)
    if not rows.is_sparse:
        return dense_factor_seconds(size, rows.n_features, side)
    gram = size * min(rows.values_per_row, side) * rows.values_per_row * _SPARSE_READ
    return gram + side**2 * _SYMMETRISING + dense_factor_seconds(0, 0, side)


def dense_factor_seconds(size: int, width: int, side: int) -> float:
    return _CALL + size * width * (_COPY + side * _FLOP) + side**3 * _CHOLESKY_FLOP


def factors_fit(rows: Rows, outputs: int) -> bool:
    """Whether each output can have a factor of its own."""
    width = rows.n_features
    each = width if width > WIDEST_GRAM else width * min(width, 2 * rows.n_rows)
    return outputs * each <= max(_FACTOR_VALUES, rows.n_rows * rows.values_per_row * rows.in_memory)


def sample_size(rows: Rows, curved: int, count: int, seconds: float, enough: float = math.inf) -> int | None:
    """How many of `curved` rows each of `count` factors draws; None if only a diagonal is affordable.

    It is more than `enough` only where `seconds` pay for that.
    """
    usual = max(ROWS_PER_FEATURE * rows.n_features, FEWEST_ROWS)
    size = int(min(curved, usual, max(enough, SMALLEST_SAMPLE)))
    if min(size, rows.n_features) > WIDEST_GRAM:
        return None
    # Rows of a lazy expansion are dear to build, and the point of it is to hold few.
    room = MOST_COPIED_VALUES * (0.25 if rows.values_per_copy > 4 * rows.values_per_row else 2)
    if size < rows.n_features and count * size * rows.values_per_copy > room:
        return None
    if count * factor_seconds(rows, size) > max(_AFFORDABLE_STEPS * step_seconds(rows, count), seconds):
        return None
    most = min(curved, _MOST_REMOTE_SAMPLES * size) if rows.is_remote else curved
    while size < most and count * factor_seconds(rows, min(2 * size, most)) <= seconds:
        size = min(2 * size, most)
    return size
