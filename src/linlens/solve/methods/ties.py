"""An SVM's weights are unique, but its intercept and multipliers need not be. Small fits break the ties."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from linlens.rows import PerRow
from linlens.rows.arrays import Array, to_numpy
from linlens.rows.storage.local import matrix_of
from linlens.solve.design import Design

_ROUNDING = 1e-13
# Each dependent row costs a small SVD, so heavily tied data is left as it is.
_MOST_FREE_ROWS = 200


def central_intercept(theta: Array, scores: np.ndarray, sign: np.ndarray, cost: np.ndarray) -> Array:
    """With no row strictly on the margin, a range of intercepts is optimal. Take its middle."""
    kinks = (sign - scores)[cost > 0]
    order = np.argsort(kinks)
    derivatives = np.cumsum(cost[cost > 0][order]) - cost[sign > 0].sum()
    flat = np.flatnonzero(np.abs(derivatives[:-1]) <= _ROUNDING * cost.sum())
    if not len(flat):
        return theta
    centred = theta * 1
    centred[0, -1] += (kinks[order[flat[0]]] + kinks[order[flat[-1] + 1]]) / 2
    return centred


def basic_multipliers(design: Design, duals: PerRow, sign: np.ndarray, caps: np.ndarray) -> PerRow:
    """The same weights from linearly independent free rows. Earlier rows' multipliers are lowered first."""
    rows = design.rows
    alpha = np.abs(rows.collect(duals))
    alpha[alpha < _ROUNDING * min(alpha.max(), 1 / max(design.spread, 1e-100))] = 0
    free = np.flatnonzero((alpha > 0) & (alpha < caps))
    if 1 < len(free) <= _MOST_FREE_ROWS:
        X = matrix_of(rows.select(free))
        X = X[:, np.unique(X.indices)].toarray() if sparse.issparse(X) else to_numpy(X).astype(np.float64)
        X = np.column_stack([X - X[0], np.ones(len(X))]) if design.fit_intercept else X
        signed_rows = sign[free, None] * X / np.maximum(np.abs(X).max(0), 1e-300)
        alpha[free] = _independent(signed_rows, alpha[free], caps[free])
    return rows.attach(-sign * alpha)


def _independent(signed_rows: np.ndarray, alpha: np.ndarray, caps: np.ndarray) -> np.ndarray:
    """Caratheodory's reduction: move along a dependence until one multiplier reaches a bound."""
    while True:
        free = np.flatnonzero((alpha > 0) & (alpha < caps))[: signed_rows.shape[1] + 1]
        if len(free) < 2:
            return alpha
        left, values, _ = np.linalg.svd(signed_rows[free], full_matrices=len(free) > signed_rows.shape[1])
        if len(free) <= signed_rows.shape[1] and values[-1] > _ROUNDING * values[0]:
            return alpha
        move = left[:, -1] * (np.abs(left[:, -1]) > _ROUNDING)
        move *= -np.sign(move[np.flatnonzero(move)[0]])
        bound = np.where(move < 0, 0, caps[free])
        room = np.where(move != 0, (bound - alpha[free]) / move, np.inf)
        reached = room <= room.min() * (1 + 1e-12)
        alpha[free] = np.where(reached, bound, alpha[free] + room.min() * move)
