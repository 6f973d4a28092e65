"""Coordinate descent on a lasso, compiled. Imported on first use, since Numba is slow to load."""

from __future__ import annotations

from typing import Any

import numpy as np

from linlens.rows.arrays import Array
from linlens.rows.compiling import compiled

Triple = tuple[Array, Array, Array]


@compiled
def _soft_threshold(value: float, threshold: float) -> float:
    return value - threshold if value > threshold else value + threshold if value < -threshold else 0.0


@compiled
def sweep_gram(
    gram: Array,
    thresholds: Array,
    z: Array,
    gradient: Array,
    tolerance: Array,
    most: int,
) -> bool:
    """Update z and its gradient in place. True once a sweep meets no violation above `tolerance`."""
    for _ in range(most):
        settled = True
        for j in range(len(z)):
            row = gram[j]
            new = _soft_threshold(row[j] * z[j] - gradient[j], thresholds[j]) / row[j]
            change, z[j] = new - z[j], new
            if change != 0:
                settled &= abs(change) * row[j] <= tolerance[j]
                for i in range(len(z)):
                    gradient[i] += change * row[i]
        if settled:
            return True
    return False


@compiled
def sweep_columns(X: Triple, model: Any, shift: float, state: Triple) -> tuple[float, float]:
    """One sweep over one output's weights z, with its intercept kept at its best by `shift`.

    `figures` has each column's centre, curvature, threshold, and gradient less `strength * weight`. `duals`
    and `scores` are the rows' changes but for the shift's part. Returns the shift and the worst violation.
    """
    (indptr, indices, values), (columns, figures, curvature, mass, strength) = X, model
    (z, duals, scores), worst = state, 0.0
    for j in range(len(columns)):
        center, diagonal, threshold, gradient = figures[j, 0], figures[j, 1], figures[j, 2], figures[j, 3]
        span = slice(indptr[columns[j]], indptr[columns[j] + 1])
        rows, entries = indices[span], values[span]
        gradient += strength * z[j] + shift * mass * center
        for entry in range(len(rows)):
            gradient += entries[entry] * duals[np.uint64(rows[entry])]
        new = _soft_threshold(diagonal * z[j] - gradient, threshold) / diagonal
        change, z[j] = new - z[j], new
        if change != 0:
            worst, shift = max(worst, abs(change) * diagonal), shift - change * center
            for entry in range(len(rows)):
                row = np.uint64(rows[entry])
                scores[row] += change * entries[entry]
                duals[row] += change * entries[entry] * curvature[row]
    return shift, worst


@compiled
def sweep_pairs(
    X: Triple, pairs: Array, figures: Array, rows: Triple, strength: float, z: Array, shared: Array
) -> None:
    """Move two classes' weights of one feature by the same amount, for each of the `pairs`.

    Where only two classes compete for a word's rows, raising one is almost the same as lowering the other.
    Single coordinates would cross that flat valley in millions of sweeps.
    """
    (indptr, indices, values), (curvature, coupling, scores) = X, rows
    for pair in range(len(pairs)):
        column, a, b, i, j = pairs[pair, 0], pairs[pair, 1], pairs[pair, 2], pairs[pair, 3], pairs[pair, 4]
        slope, bend = figures[i, 3] + figures[j, 3] + strength * (z[i] + z[j]), 2 * strength
        for entry in range(indptr[column], indptr[column + 1]):
            row, x = np.uint64(indices[entry]), values[entry]
            p, q, s, t = coupling[a, row], coupling[b, row], scores[a, row], scores[b, row]
            own_a, own_b = curvature[a, row] - p * q, curvature[b, row] - p * q
            slope += x * (own_a * s + own_b * t - (p + q) * (shared[row] - p * s - q * t))
            bend += x * x * (own_a + own_b)
        # The minimum of a parabola with two kinks is the median of five numbers.
        low, high, reach = min(-z[i], -z[j]), max(-z[i], -z[j]), figures[i, 2] + figures[j, 2]
        change = max(min(max(-slope / bend, low), high), (-slope - reach) / bend)
        change = min(change, (reach - slope) / bend)
        if bend > 0 and change != 0:
            z[i], z[j] = z[i] + change, z[j] + change
            for entry in range(indptr[column], indptr[column + 1]):
                row, moved = np.uint64(indices[entry]), change * values[entry]
                scores[a, row] += moved
                scores[b, row] += moved
                shared[row] += moved * (coupling[a, row] + coupling[b, row])
