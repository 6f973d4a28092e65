"""A two-class step that reads each dense row once. Imported on first use, since Numba is slow to load."""

from __future__ import annotations

import math

import numpy as np

from linlens.rows.compiling import compiled

# A smaller share of a row's cost would only make float32 products subnormal, and so slow.
_NEGLIGIBLE = 1e-25
_LARGEST_EXPONENT = 300.0  # as in `Logistic`


@compiled
def _loss_and_slope(logistic: bool, margin: float) -> tuple[float, float]:
    if not logistic:
        shortfall = 0.0 if margin > 1 else 1 - margin
        return shortfall * shortfall, 2 * shortfall
    odds = math.exp(-min(abs(margin), _LARGEST_EXPONENT))
    return math.log1p(odds) + (0.0 if margin > 0 else -margin), (odds if margin > 0 else 1.0) / (1 + odds)


@compiled
def stepped(
    X: np.ndarray,
    step: np.ndarray,
    logistic: bool,
    scores: np.ndarray,
    duals: np.ndarray,
    sign: np.ndarray,
    cost: np.ndarray,
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    """The new losses' total, the change of `[X' duals, sum of duals]`, and the new scores and duals.

    Four rows at a time keep more of memory's bandwidth busy, and are still in cache for their second use.
    Threads would queue for the interpreter if NumPy took the losses.
    """
    narrow, last, moved, new_duals = step.dtype.type, len(X) - 1, np.empty(len(X)), np.empty(len(X))
    gradient, changes = np.zeros(X.shape[1], step.dtype), np.empty(4, step.dtype)
    total = imbalance = 0.0
    for i in range(0, len(X), 4):
        a, b, c, d = X[i], X[min(i + 1, last)], X[min(i + 2, last)], X[min(i + 3, last)]
        p = q = r = s = narrow(0)
        for j in range(len(a)):
            p, q, r, s = p + a[j] * step[j], q + b[j] * step[j], r + c[j] * step[j], s + d[j] * step[j]
        for row, score in enumerate((p, q, r, s), i):
            changes[row - i] = 0
            if row <= last:
                moved[row] = scores[row] + (score + step[-1])
                loss, slope = _loss_and_slope(logistic, sign[row] * moved[row])
                new_duals[row] = -sign[row] * cost[row] * slope
                change = new_duals[row] - duals[row]
                total, imbalance = total + cost[row] * loss, imbalance + change
                changes[row - i] = change if abs(change) > _NEGLIGIBLE * cost[row] else 0.0
        p, q, r, s = changes[0], changes[1], changes[2], changes[3]
        for j in range(len(a)):
            gradient[j] += p * a[j] + q * b[j] + r * c[j] + s * d[j]
    whole = np.full((1, len(gradient) + 1), imbalance)
    for j in range(len(gradient)):
        whole[0, j] = gradient[j]
    return total, whole, moved, new_duals
