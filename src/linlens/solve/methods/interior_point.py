"""A head start for a small hinge problem, from Mehrotra's interior-point method.

On a few hundred rows a step costs only the interpreter's time, and this method needs few and lean ones.
It never sets a multiplier to exactly zero, so the method of multipliers finishes, and proves, the fit.

    minimise 0.5 ||w||^2 + cost . xi   subject to   A theta + xi - s = 1,   xi, s >= 0,   A = sign * [X, 1]
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from linlens.rows.storage.local import resident_matrix
from linlens.solve.design import Design
from linlens.solve.problem import Request

# Up to this many multiplications for one Gram matrix, the interpreter is what costs.
_MOST_PRODUCTS = 4e6
_MOST_STEPS = 40
_GAP = 1e-7  # near enough to tell the support vectors
_TO_BOUNDARY = 0.99  # the share of the way to the boundary that a step may go


def interior_start(
    design: Design, sign: np.ndarray, cost: np.ndarray, request: Request
) -> tuple[np.ndarray, np.ndarray] | None:
    """Theta and the multipliers; None if the problem is not small, or the method did not converge."""
    X = resident_matrix(design.rows)
    if not isinstance(X, np.ndarray) or X.size * X.shape[1] > _MOST_PRODUCTS:
        return None
    live, ridge = cost > 0, np.ones(X.shape[1] + 1)
    ridge[-1] = not design.fit_intercept
    A = np.column_stack([X, np.full(len(X), float(design.fit_intercept))])[live] * sign[live, None]
    theta, duals, slacks = np.zeros(len(ridge)), np.tile(cost[live] / 2, (2, 1)), np.ones((2, len(A)))
    for _ in range(min(_MOST_STEPS, request.max_steps // 2)):
        gap = np.vdot(duals, slacks)
        if gap <= _GAP * duals[0].sum():
            multipliers = np.zeros(len(cost))
            multipliers[live] = duals[0]
            return theta[None], multipliers
        request.work.steps += 1
        moved = _step(A, ridge, theta, duals, slacks, gap)
        if moved is None:
            break
        theta, duals, slacks = moved
    return None


def _step(
    A: np.ndarray, ridge: np.ndarray, theta: np.ndarray, duals: np.ndarray, slacks: np.ndarray, gap: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """`duals` is (alpha, cost - alpha) and `slacks` is (s, xi): the pairs whose products must vanish."""
    ratios, opposite = slacks / duals, np.array([[1.0], [-1.0]])
    weights = 1 / (ratios[0] + ratios[1])
    lower, failed = lapack.dpotrf((A.T * weights) @ A + np.diag(ridge), lower=1)
    if failed:
        return None
    infeasibility, stationarity = 1 - A @ theta - slacks[1] + slacks[0], duals[0] @ A - ridge * theta

    def newton(wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        shortfall = infeasibility + wanted[0] - wanted[1]
        d_theta = lapack.dpotrs(lower, stationarity + (weights * shortfall) @ A, lower=1)[0]
        d_duals = opposite * (weights * (shortfall - A @ d_theta))
        d_slacks = wanted - ratios * d_duals
        steepest = -min((d_duals / duals).min(), (d_slacks / slacks).min())
        return d_theta, d_duals, d_slacks, _TO_BOUNDARY / max(steepest, _TO_BOUNDARY)

    _, d_duals, d_slacks, length = newton(-slacks)
    centring = (np.vdot(duals + length * d_duals, slacks + length * d_slacks) / gap) ** 3 * gap / duals.size
    d_theta, d_duals, d_slacks, length = newton((centring - d_duals * d_slacks) / duals - slacks)
    return theta + length * d_theta, duals + length * d_duals, slacks + length * d_slacks
