"""Ridge regression's bounds from second moments, for so many targets that a pass for each product is dear.

With costs c, rows `a = [x - shift, 1]`, targets z less a constant, and `theta = [w, b]` in those coordinates:

    G = sum c a a'      h = sum c a z      q = sum c z^2      loss = theta' G theta - 2 theta' h + q

The objective f is a quadratic. With its gradient `(g, g_b)`, `N = sum c` and the rows' mean m, the best
intercept lowers it by `g_b^2 / (4 N)`, and what is left has curvature at least 1, so that

    optimum >= f - g_b^2 / (4 N) - ||g - g_b m||^2 / 2

Like the verifier, this trusts no solver, and rounds outwards. No term of the loss passes through more than
`rows + 2 * features` operations and a few, and by Minkowski's inequality their magnitudes add up to at most
`(sum_j |theta_j| sqrt(G_jj) + sqrt(q))^2`. A fit so close that this allowance hides it is left to the
verifier.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from linlens.rows import Block
from linlens.rows.arrays import Array, like, namespace, to_numpy
from linlens.rows.views.rescaled import float64_matrix, in_small_blocks
from linlens.solve.design import Design
from linlens.solve.rounding import UNIT
from linlens.solve.verifier import Bounds

# Beyond the sums: the centring of a row and of a target, their costs and roots, and the joining of the terms.
_OTHER_OPERATIONS = 64
# As in the verifier: the rounding of a cost, and room for that of the allowances themselves.
_COST_ROUNDING, _ROOM = 32 * UNIT, 1.01
# With sums of squares above the first, and weights and lengths below the second, underflow costs nothing.
_SMALLEST, _LARGEST = 1e-100, 1e50


@dataclass(frozen=True, eq=False)
class SecondMoments:
    """Of the targets that share one column of costs. `cross` is h, a row for each target, and `squares` is q.

    `lengths` bounds `sqrt(G_jj)` over every row that entered `gram`, and `centers` were taken off the
    targets.
    """

    gram: np.ndarray
    lengths: np.ndarray
    cross: np.ndarray
    squares: np.ndarray
    centers: np.ndarray


def second_moments(
    design: Design, Y: np.ndarray, cost: np.ndarray, groups: list[np.ndarray]
) -> list[SecondMoments]:
    """In one pass. `cost` has one column, or one a target; `groups` list the targets with equal ones."""
    rows, shared = in_small_blocks(design.rows), cost.shape[1] == 1
    patterns = cost if shared else cost[:, [group[0] for group in groups]]
    totals = cost[:, 0] @ Y if shared else np.einsum("ij,ij->j", cost, Y)
    centers = totals / cost.sum(0) * design.fit_intercept
    per_row = (rows.attach(values) for values in (Y, np.sqrt(cost), patterns))
    grams, diagonal, cross, squares = map(to_numpy, rows.scan(_sums, rows.place(centers), *per_row))
    # A Gram matrix that is a difference has had the rows of `diagonal` at most twice.
    lengths = np.sqrt(diagonal * (1 if len(groups) == 1 else 2))
    return [
        SecondMoments(gram, lengths, cross[group], squares[group], centers[group])
        for gram, group in zip(grams, groups, strict=True)
    ]


def bounds_from(
    moments: SecondMoments, design: Design, coef: np.ndarray, intercept: np.ndarray
) -> list[Bounds]:
    """For each target, at these weights of the caller's."""
    gram, lengths, squares = moments.gram, moments.lengths, moments.squares
    offset, offset_error = design.centred_intercept(coef, intercept, -moments.centers).rounded()
    theta = np.column_stack([coef, offset])
    share = (design.rows.n_rows + 2 * len(gram) + _OTHER_OPERATIONS) * UNIT
    pull = theta @ gram - moments.cross
    value = 0.5 * np.vecdot(coef, coef) + np.vecdot(theta, pull - moments.cross) + squares
    size, moved = abs(theta) @ lengths + np.sqrt(squares), offset_error * lengths[-1]
    error = _ROOM * (share * (size**2 + np.vecdot(coef, coef)) + moved * (2 * size + moved))

    # Entry j of the gradient is off by at most `lengths[j]` times this.
    slip, row_length = 2 * (share * size + moved), np.linalg.norm(lengths[:-1])
    total = np.maximum(gram[-1, -1] - share * lengths[-1] ** 2, 0.0)
    tilt = (2 * abs(pull[:, -1]) + slip * lengths[-1]) * design.fit_intercept
    slope = np.linalg.norm(coef + 2 * pull[:, :-1], axis=1) + row_length * (slip + tilt / np.sqrt(total))
    fall = _ROOM * (tilt**2 / (4 * total) + slope**2 / 2)

    largest = np.maximum(abs(theta).max(1), np.maximum(size, lengths.max()))
    in_range = (np.minimum(squares, total) > _SMALLEST) & (largest < _LARGEST)
    primal = np.where(in_range, (value + error) * (1 + _COST_ROUNDING), np.inf)
    dual = np.where(in_range, (value - error - fall) * (1 - _COST_ROUNDING), 0.0)
    return [
        Bounds(coef[t : t + 1], intercept[t : t + 1], upper, lower, rounding, accurate=False)
        for t, (upper, lower, rounding) in enumerate(np.column_stack([primal, dual, 2 * error]).tolist())
    ]


def _sums(block: Block, centers: Array, Y: Array, roots: Array, patterns: Array) -> tuple[Array, ...]:
    xp, A, Z = namespace(Y), _with_ones(float64_matrix(block)), Y - centers
    Z *= roots
    squares = xp.einsum("ij,ij->j", Z, Z)
    if roots.shape[1] == 1:  # the narrower matrix takes the other root
        A = _scaled(A, roots[:, 0])
        gram = _dense(A.T @ A)
        return gram[None], gram.diagonal(), Z.T @ A, squares
    Z *= roots
    most = xp.amax(patterns, 1)
    whole = _gram(A, most)
    # A target that lacks a few labels needs only the rows that it lacks.
    grams = [
        whole - _gram(A, most - cost) if (cost < most).sum() < (cost > 0).sum() else _gram(A, cost)
        for cost in patterns.T
    ]
    return xp.stack(grams), whole.diagonal(), Z.T @ A, squares


def _gram(A: Array, cost: Array) -> Array:
    scaled = _scaled(A[cost > 0], namespace(cost).sqrt(cost[cost > 0]))
    return _dense(scaled.T @ scaled)


def _with_ones(X: Array) -> Array:
    if sparse.issparse(X):
        return sparse.hstack([X, sparse.csr_array(np.ones((X.shape[0], 1)))], format="csr")
    return namespace(X).concatenate([X, like(np.ones((len(X), 1)), X)], axis=1)


def _scaled(A: Array, factors: Array) -> Array:
    return sparse.diags_array(factors) @ A if sparse.issparse(A) else A * factors[:, None]


def _dense(matrix: Array) -> Array:
    return matrix.toarray() if sparse.issparse(matrix) else matrix
