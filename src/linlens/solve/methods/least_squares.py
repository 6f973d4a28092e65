"""Ridge regression, by iterative refinement of its optimality conditions. With costs c and duals r:

    w + X' r = 0        sum r = 0        r = 2 c (X w + b - y)

Centring removes b. With Z = sqrt(weight) * (X - mean), a correction then takes either of two linear systems,
and we take the smaller: `I + 2C Z'Z` for the weights, or `I + 2C ZZ'` for the duals.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from scipy import linalg

from linlens.data.target import Target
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
from linlens.solve.newton.cholesky import factor
from linlens.solve.newton.objective import fresh_products
from linlens.solve.problem import Problem, Request, Work
from linlens.solve.proof import accurate_products, prove
from linlens.solve.second_moments import bounds_from, second_moments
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
    return _refined(problem, request)[0]


def solve_many_least_squares(problem: Problem, request: Request) -> dict[int, Bounds]:
    """Bounds by target. Those with the same weights share a factor; one that shares none may be left out."""
    rows, groups, found = problem.design.rows, problem.sharing_weights(), dict[int, Bounds]()
    if rows.n_features <= min(rows.n_rows, _LARGEST_GRAM):
        at_once = max(_LARGEST_GRAM**2 // (rows.n_features + 1) ** 2, 1)
        for first in range(0, len(groups), at_once):
            found |= _from_moments(problem, groups[first : first + at_once], request.tol)
        request.work.steps = 1
    for group in groups:
        missed = [output for output in group.tolist() if output not in found]
        if len(missed) > 1:
            target, own = Target("numeric", problem.target.values[:, missed]), replace(request, work=Work())
            bounds = _refined(replace(problem.against_rest(missed[0]), target=target), own)
            found |= {t: each for t, each in zip(missed, bounds, strict=True) if math.isfinite(each.primal)}
            request.work.steps = max(request.work.steps, own.work.steps)
    return found


def _from_moments(problem: Problem, groups: list[np.ndarray], tol: float) -> dict[int, Bounds]:
    """Those that one pass over the rows solves and proves."""
    design, Y, cost = problem.design, problem.target.values, problem.cost.reshape(len(problem.cost), -1)
    outputs, found = np.sort(np.concatenate(groups)), dict[int, Bounds]()
    if len(outputs) < Y.shape[1]:
        Y, cost = Y[:, outputs], cost[:, outputs]
    places = [outputs.searchsorted(group) for group in groups]
    for group, sums in zip(groups, second_moments(design, Y, cost, places), strict=True):
        if not (np.isfinite(sums.gram).all() and np.isfinite(sums.cross).all()):
            continue
        total = sums.gram[-1, -1]
        mean, level = sums.gram[-1, :-1] / total * design.fit_intercept, sums.cross[:, -1] / total
        cholesky = factor(2 * (sums.gram[:-1, :-1] - total * np.outer(mean, mean)), 1.0)
        assert cholesky is not None  # float64 always factors
        rhs = 2 * (sums.cross[:, :-1] - np.outer(sums.cross[:, -1], mean))
        coef = linalg.cho_solve((cholesky.lower, True), rhs.T, check_finite=False).T
        weights = design.caller_weights(coef, sums.centers, (level - coef @ mean) * design.fit_intercept)
        proved = zip(group.tolist(), bounds_from(sums, design, *weights), strict=True)
        found |= {output: bounds for output, bounds in proved if bounds.gap <= tol}
    return found


def _refined(problem: Problem, request: Request) -> list[Bounds]:
    """For one target, or many with the same weights."""
    design, attached, given = problem.design, problem.attached(), problem.target.values
    rows, system, y = design.rows, request.start and request.start.curvature, given.reshape(len(given), -1)
    if not (isinstance(system, LeastSquares) and system.serves(design, problem.weights)):
        system = LeastSquares(design, problem.weights)
    request.curvature = system
    coef, intercept = np.zeros((y.shape[1], rows.n_features)), system.mean_of(y)
    duals = np.zeros(y.shape)
    residuals = intercept - y
    loss_gradient = np.zeros((len(coef), rows.n_features + 1))
    reduction, best, idle = math.sqrt(request.tol) * _HEADROOM, list[Bounds](), np.zeros(len(coef))
    least = np.full(len(coef), np.inf)
    while True:
        gradient = loss_gradient + np.column_stack([coef, np.zeros(len(coef))])
        mismatch = 2 * problem.cost[:, None] * residuals - duals
        steps_left = request.max_steps - request.work.steps
        step, change, taken = system.correction(gradient.T, mismatch, problem.C, reduction, steps_left)
        request.work.steps += taken
        centred = design.centred_intercept(coef, intercept)
        coef, intercept = design.caller_weights(coef + step[:-1].T, centred.high, centred.low, step[-1])
        duals = duals + change
        held = rows.attach(duals.reshape(given.shape))
        bounds = prove(attached, coef, intercept, held, request.tol)
        pairs = list(zip(best or bounds, bounds, strict=True))
        distances = np.array([each.primal - each.dual for each in bounds])
        idle, least = idle + (bool(best) & ~(distances < least / 2)), np.fmin(least, distances)
        best = [min(pair, key=lambda each: (each.gap, each.primal)) for pair in pairs]
        unproved = [t for t, each in enumerate(best) if each.gap > request.tol and idle[t] < _PATIENCE]
        if not unproved or request.exhausted:
            return best
        widest = max(bounds[output].gap for output in unproved)
        reduction = min(math.sqrt(request.tol / widest) * _HEADROOM, _LEAST_REDUCTION)
        if bounds[0].accurate:
            kept, loss_gradient = accurate_products(attached, coef, intercept, held)
        else:
            kept, loss_gradient = rows.scan(fresh_products, design.theta_of(coef, intercept), held)
        residuals = rows.collect(kept).reshape(y.shape) - (0 if bounds[0].accurate else y)
        loss_gradient = to_numpy(loss_gradient)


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

    def mean_of(self, y: np.ndarray) -> np.ndarray:
        """Of each column, and zero without an intercept. It is exact for a constant."""
        y = y[self._live]
        return (y[0] + np.average(y - y[0], axis=0, weights=self._weights)) * self._design.fit_intercept

    def path(self, y: np.ndarray, Cs: np.ndarray) -> np.ndarray:
        """Theta for each C, from one factorisation and with no certificate: one target after another."""
        y = y.reshape(len(y), -1)
        offset, shifts = self.mean_of(y), np.tile(2 * Cs, y.shape[1])
        z = self._roots * (y[self._live] - offset)
        rhs = np.repeat(z if self._wide else self._transpose_times(z), len(Cs), axis=1) * shifts
        solutions = self._systems.approximate(rhs, shifts, _PATH_RESIDUAL, _PATH_STEPS)
        coef = (self._transpose_times(solutions) if self._wide else solutions).T
        return np.column_stack([coef, np.repeat(offset, len(Cs)) - coef @ self._mean])

    def correction(
        self, gradient: np.ndarray, mismatch: np.ndarray, C: float, reduction: float, max_steps: int
    ) -> tuple[np.ndarray, np.ndarray, int]:
        """The changes of theta and of the duals that remove these defects, and the steps that it took.

        `gradient` is what the first two conditions miss by, and `mismatch` the third. Each target has a
        column.
        """
        weights, roots = self._weights[:, None], self._roots
        limits = (np.array([2 * C]), reduction, max_steps)
        imbalance, total = gradient[-1] * self._design.fit_intercept, weights.sum()
        # The intercept's share comes first, as if the rows were centred.
        lift = -(imbalance + mismatch.sum(0)) / (2 * C * total) * self._design.fit_intercept
        g = gradient[:-1] - self._mean[:, None] * imbalance
        h = (mismatch[self._live] + (2 * C * lift + imbalance / total) * weights) / roots
        if self._wide:
            u, taken = self._systems.solve(h - 2 * C * self._times(g) if g.any() else h, *limits)
            step = -g - self._transpose_times(u)
        else:
            step, taken = self._systems.solve(-g - self._transpose_times(h), *limits)
            u = h + 2 * C * self._times(step)
        change = np.zeros(mismatch.shape)
        change[self._live] = roots * u - imbalance / total * weights
        return np.vstack([step, lift - self._mean @ step]), change, taken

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
