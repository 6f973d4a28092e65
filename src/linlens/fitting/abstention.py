"""Where a classifier answers at all: within a ball around any of its classes.

    familiarity(x) = max_k (limits[k] - ||x - centers[k]||^2)

A row is refused where that is negative. x is what the weights see, after any scaling.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from linlens.geometry.scores import scores_of
from linlens.rows import Rows
from linlens.rows.views.affine import shifted
from linlens.rows.views.rescaled import row_lengths


@dataclass(frozen=True, eq=False)
class Scope:
    """`share` is that of the in-scope inputs which the limits were set to refuse."""

    share: float
    centers: np.ndarray
    limits: np.ndarray

    def familiarity(self, rows: Rows) -> np.ndarray:
        return (self.limits - squared_distances(rows, self.centers)).max(axis=1)


def squared_distances(rows: Rows, points: np.ndarray) -> np.ndarray:
    """[rows, points]. Dense rows are first moved to the points, so that an offset costs no digits."""
    if not rows.is_sparse:
        origin = points.mean(axis=0)
        rows, points = shifted(rows, origin), points - origin
    return scores_of(rows, -2 * points, np.sum(points**2, axis=1)) + row_lengths(rows)[:, None] ** 2
