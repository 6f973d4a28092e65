"""Ridge regression, by iterative refinement of its optimality conditions. With costs c and duals r:

    w + X' r = 0        sum r = 0        r = 2 c (X w + b - y)

Centring removes b. With Z = sqrt(weight) * (X - mean), a correction then takes either of two linear systems,
and we take the smaller: `I + 2C Z'Z` for the weights, or `I + 2C ZZ'` for the duals.
"""

from __future__ import annotations

import math

import numpy as np

from linlens.rows import Block, Keep, Rows
from linlens.rows.arrays import Array, to_numpy
from linlens.rows.scaled_sample import SparseScaled
from linlens.rows.views.affine import (
    LARGEST_FOLDED_OFFSET,
    moments,
    shifted,
    standardized,
    weighted_gram,
    weighted_sum,
)
from linlens.rows.views.rescaled import whole_matrix
from linlens.solve.design import Design
from linlens.solve.methods.shifted_systems import ShiftedSystems
from linlens.solve.newton.objective import fresh_products
from linlens.solve.problem import Problem, Request
from linlens.solve.proof import accurate_products, prove
from linlens.solve.verifier import Bounds

# A Gram matrix of this side takes 128 MB, and its factors a few times that.
_LARGEST_GRAM = 4096
# Rows are made dense this many values at a time, to multiply them with all the others.
_CHUNK_VALUES = 1 << 22
# A path only ranks values of C, so without a Gram matrix it stops early.
_PATH_RESIDUAL, _PATH_STEPS = 1e-4, 200
# The grid runs from shrinking all weights away to leaving a typical feature alone, at two values a decade.
_LOWEST_C, _HIGHEST_C = 1e-2, 1e5
# Conjugate gradients aim at this share of the residual that `tol` allows, and always at that share of theirs.
_HEADROOM, _LEAST_REDUCTION = 0.25, 0.1
# Refinement ends after this many corrections that fail to halve the gap.
_PATIENCE = 2


def solve_least_squares(problem: Problem, request: Request) -> Bounds:
    design, attached, y = problem.design, problem.attached(), problem.target.values
    rows, system = design.rows, request.start and request.start.curvature
    if not (isinstance(system, LeastSquares) and system.serves(design, problem.weights)):
        system = LeastSquares(design, problem.weights)
    request.curvature = system
    coef, intercept = np.zeros((1, rows.n_features)), np.array([system.mean_of(y)])
    duals, residuals, loss_gradient = np.zeros(len(y)), intercept - y, np.zeros((1, rows.n_features + 1))
    reduction, best, idle = math.sqrt(request.tol) * _HEADROOM, None, 0
    while True:
        defects = (loss_gradient[0] + np.append(coef, 0), 2 * problem.cost * residuals - duals)
        step, change, taken = system.correction(
            *defects, problem.C, reduction, request.max_steps - request.work.steps
        )
        request.work.steps += taken
        centred = design.centred_intercept(coef, intercept)
        coef, intercept = design.caller_weights(coef + step[:-1], centred.high, centred.low, step[-1:])
        duals = duals + change
        held = rows.attach(duals)
        (bounds,) = prove(attached, coef, intercept, held, request.tol)
        idle += best is not None and not bounds.primal - bounds.dual < (best.primal - best.dual) / 2
        best = min(best or bounds, bounds, key=lambda each: (each.gap, each.primal))
        if best.gap <= request.tol or request.exhausted or idle >= _PATIENCE:
            return best
        reduction = min(math.sqrt(request.tol / bounds.gap) * _HEADROOM, _LEAST_REDUCTION)
        if bounds.accurate:
            kept, loss_gradient = accurate_products(attached, coef, intercept, held)
        else:
            kept, loss_gradient = rows.scan(fresh_products, design.theta_of(coef, intercept), held)
        residuals, loss_gradient = rows.collect(kept) - (0 if bounds.accurate else y), to_numpy(loss_gradient)


class LeastSquares:
    """The rows that have weight, centred. Any number of targets and values of C share their Gram matrix."""

    def __init__(self, design: Design, weights: np.ndarray) -> None:
        self._design, self._given_weights, self._live = design, weights, np.flatnonzero(weights)
        rows = design.rows if weights.all() else design.rows.select(self._live)
        self._weights = weights[self._live]
        spread = moments(rows, self._weights)
        self._mean = spread.mean * design.fit_intercept
        self._squares = self._weights.sum() * (spread.deviation**2 + (spread.mean - self._mean) ** 2)
        if not rows.is_sparse and np.any(np.abs(self._mean) > LARGEST_FOLDED_OFFSET * spread.deviation):
            self._rows = shifted(rows, self._mean)
        else:
            self._rows = standardized(rows, self._mean, np.ones(rows.n_features))
        self._roots = np.sqrt(self._weights)[:, None]
        self._held_roots, self._wide, gram = rows.attach(self._roots), rows.n_features > rows.n_rows, None
        if min(rows.shape) <= _LARGEST_GRAM:
            gram = self._row_gram(rows) if self._wide else self._feature_gram(rows)
        self._systems = ShiftedSystems(
            self._apply_gram, gram, np.zeros(rows.n_rows) if self._wide else self._squares
        )

    def serves(self, design: Design, weights: np.ndarray) -> bool:
        return design is self._design and np.array_equal(weights, self._given_weights)

    def mean_of(self, y: np.ndarray) -> float:
        """Zero without an intercept. It is exact for a constant."""
        y = y[self._live]
        return (y[0] + float(np.average(y - y[0], weights=self._weights))) * self._design.fit_intercept

    def path(self, y: np.ndarray, Cs: np.ndarray) -> np.ndarray:
        """Theta for each C, from one factorisation and with no certificate."""
        offset = self.mean_of(y)
        z = self._roots * (y[self._live, None] - offset)
        rhs = (z if self._wide else self._transpose_times(z)) * (2 * Cs)
        solutions = self._systems.approximate(rhs, 2 * Cs, _PATH_RESIDUAL, _PATH_STEPS)
        coef = (self._transpose_times(solutions) if self._wide else solutions).T
        return np.column_stack([coef, offset - coef @ self._mean])

    def correction(
        self, gradient: np.ndarray, mismatch: np.ndarray, C: float, reduction: float, max_steps: int
    ) -> tuple[np.ndarray, np.ndarray, int]:
        """The changes of theta and of the duals that remove these defects, and the steps that it took.

        `gradient` is what the first two conditions miss by, and `mismatch` the third.
        """
        weights, roots, limits = self._weights, self._roots, (np.array([2 * C]), reduction, max_steps)
        imbalance, total = gradient[-1] * self._design.fit_intercept, weights.sum()
        # The intercept's share comes first, as if the rows were centred.
        lift = -(imbalance + mismatch.sum()) / (2 * C * total) * self._design.fit_intercept
        g = (gradient[:-1] - self._mean * imbalance)[:, None]
        h = (mismatch[self._live] + (2 * C * lift + imbalance / total) * weights)[:, None] / roots
        if self._wide:
            u, taken = self._systems.solve(h - 2 * C * self._times(g) if g.any() else h, *limits)
            step = -g - self._transpose_times(u)
        else:
            step, taken = self._systems.solve(-g - self._transpose_times(h), *limits)
            u = h + 2 * C * self._times(step)
        change = np.zeros(len(mismatch))
        change[self._live] = (roots * u)[:, 0] - imbalance / total * weights
        return np.append(step, lift - self._mean @ step), change, taken

    def _times(self, W: np.ndarray) -> np.ndarray:
        return self._rows.collect(self._rows.scan(_weighted_scores, self._held_roots, self._rows.place(W))[0])

    def _transpose_times(self, U: np.ndarray) -> np.ndarray:
        return to_numpy(self._rows.scan(weighted_sum, self._rows.attach(self._roots * U))[0])

    def _apply_gram(self, V: np.ndarray) -> np.ndarray:
        if self._wide:
            return self._times(self._transpose_times(V))
        return to_numpy(self._rows.scan(_gram_times, self._held_roots, self._rows.place(V))[0])

    def _feature_gram(self, rows: Rows) -> np.ndarray:
        return to_numpy(rows.scan(weighted_gram, rows.attach(self._weights), rows.place(self._mean))[0])

    def _row_gram(self, rows: Rows) -> np.ndarray:
        if rows.is_sparse:
            return SparseScaled(whole_matrix(rows), self._roots[:, 0], self._mean).kernel()
        gram, step = np.empty((rows.n_rows, rows.n_rows)), max(_CHUNK_VALUES // rows.n_features, 1)
        for chunk in np.split(np.arange(rows.n_rows), range(step, rows.n_rows, step)):
            gram[:, chunk] = self._times((whole_matrix(self._rows.select(chunk)) * self._roots[chunk]).T)
        return gram


def ridge_grid(design: Design, weights: np.ndarray) -> np.ndarray:
    squares = weights.sum() * moments(design.rows, weights).deviation ** 2
    live = squares[squares > 0]
    if not len(live):
        return np.ones(1)
    lowest, highest = math.log10(_LOWEST_C / live.sum()), math.log10(_HIGHEST_C / np.median(live))
    return 10.0 ** (np.arange(math.floor(2 * lowest), math.ceil(2 * highest) + 1) / 2)


def _weighted_scores(block: Block, roots: Array, W: Array) -> tuple[Keep]:
    return (Keep(roots * block.times(W)),)


def _gram_times(block: Block, roots: Array, V: Array) -> tuple[Array]:
    return (block.transpose_times(roots * roots * block.times(V)),)
