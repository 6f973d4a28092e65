"""Ridge regression with a free intercept, solved exactly and certified.

    minimise  0.5 * ||w||^2 + C * sum_i weight_i * (y_i - x_i . w - b)^2

Centring removes b. With Z = sqrt(weight) * (X - mean) and z = sqrt(weight) * (y - mean), what is left is
either of two linear systems, and we take the smaller:

    (I + 2C Z'Z) w = 2C Z'z          or          (I + 2C ZZ') u = 2C z,  w = Z'u

Any w and u bound the optimum between them, with `primal - dual = 0.5 ||w - Z'u||^2 + C ||z - Zw - u/2C||^2`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from linlens.records.certificate import Certificate
from linlens.rows import Block, Keep, Rows, require_finite
from linlens.rows.arrays import Array, to_numpy
from linlens.rows.threads import own_threads
from linlens.rows.views.affine import LARGEST_FOLDED_OFFSET, moments, shifted, standardized, weighted_gram
from linlens.rows.views.rescaled import whole_matrix
from linlens.solve.bounds import certificate_of
from linlens.solve.methods.shifted_systems import ShiftedSystems

MAX_ITER = 5000

# A Gram matrix of this side takes 128 MB, and its factors a few times that.
_LARGEST_GRAM = 4096
# Rows are made dense this many values at a time, to multiply them with all the others.
_CHUNK_VALUES = 1 << 22
# A path only ranks values of C, so without a Gram matrix it stops early.
_PATH_RESIDUAL = 1e-4
_PATH_STEPS = 200


@dataclass(frozen=True, eq=False)
class RidgeSolution:
    """`coef` has shape (1, d) and `intercept` shape (1,), as a binary classifier's have."""

    coef: np.ndarray
    intercept: np.ndarray
    certificate: Certificate
    steps: int


class RidgeProblem:
    """One matrix, for any number of targets and values of C. They share its Gram matrix."""

    def __init__(self, rows: Rows, weights: np.ndarray | None = None, *, fit_intercept: bool = True) -> None:
        weights = np.ones(rows.n_rows) if weights is None else weights
        with np.errstate(invalid="ignore", over="ignore"):
            spread = moments(rows, weights)
        if not np.isfinite(spread.deviation).all():
            require_finite(rows)
        self._weights, self._fit_intercept = weights, fit_intercept
        self._mean = spread.mean if fit_intercept else np.zeros(rows.n_features)
        self._squares = weights.sum() * (spread.deviation**2 + (spread.mean - self._mean) ** 2)
        if not rows.is_sparse and np.any(np.abs(self._mean) > LARGEST_FOLDED_OFFSET * spread.deviation):
            self._rows = shifted(rows, self._mean)
        else:
            self._rows = standardized(rows, self._mean, np.ones(rows.n_features))
        self._stored = rows
        self._roots = rows.attach(np.sqrt(weights)[:, None])
        self._wide = rows.n_features > rows.n_rows
        gram = None
        if min(rows.shape) <= _LARGEST_GRAM:
            gram = self._row_gram() if self._wide else self._feature_gram()
        diagonal = np.zeros(rows.n_rows) if self._wide else self._squares
        self._systems = ShiftedSystems(self._apply_gram, gram, diagonal)

    def grid(self) -> np.ndarray:
        """Two values of C a decade, from shrinking all weights away to leaving a typical feature alone."""
        live = self._squares[self._squares > 0]
        if not len(live):
            return np.ones(1)
        lowest, highest = math.log10(1e-2 / live.sum()), math.log10(1e5 / np.median(live))
        return 10.0 ** (np.arange(math.floor(2 * lowest), math.ceil(2 * highest) + 1) / 2)

    def path(self, y: np.ndarray, Cs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Weights (len(Cs), d) and intercepts (len(Cs),), from one factorisation and with no certificate."""
        offset, z = self._centre(y)
        with own_threads():
            rhs = (z if self._wide else self._transpose_times(z)) * (2 * Cs)
            solutions = self._systems.approximate(rhs, 2 * Cs, _PATH_RESIDUAL, _PATH_STEPS)
            coef = (self._transpose_times(solutions) if self._wide else solutions).T
        return coef, offset - coef @ self._mean

    def solve(self, y: np.ndarray, C: float, *, tol: float = 1e-6, max_iter: int = MAX_ITER) -> RidgeSolution:
        offset, z = self._centre(y)
        measure = self._measure_dual if self._wide else self._measure_primal
        unknown, steps = np.zeros((min(self._rows.shape), 1)), 0
        with own_threads():
            best = measure(z, C, unknown)
            # The first round is always taken: with a Gram matrix it reaches rounding level, whatever `tol`.
            while steps < max_iter and best.slack > (tol * best.primal if steps else 0):
                reduction = min(math.sqrt(tol * best.primal / best.slack) / 4, 0.1)
                change, taken = self._systems.solve(
                    best.residual, np.array([2 * C]), reduction, max_iter - steps
                )
                unknown, steps = unknown + change, steps + taken
                earlier, best = best, measure(z, C, unknown)
                if steps < max_iter and not best.slack < earlier.slack / 2:
                    best = earlier if earlier.slack <= best.slack else best
                    break
        certificate = certificate_of(best.primal, max(best.primal - best.slack, 0.0), tol, steps >= max_iter)
        coef = best.w.T
        return RidgeSolution(coef, offset - coef @ self._mean, certificate, steps)

    def _measure_primal(self, z: np.ndarray, C: float, w: np.ndarray) -> _Point:
        """At u = 2C (z - Zw), where only the first term of the gap is left."""
        rows = self._rows
        squared_error, pull = rows.scan(_errors, self._roots, rows.attach(z), rows.place(w))
        residual = 2 * C * to_numpy(pull) - w
        return _Point(w, 0.5 * _squared(w) + C * float(squared_error), 0.5 * _squared(residual), residual)

    def _measure_dual(self, z: np.ndarray, C: float, u: np.ndarray) -> _Point:
        """At w = Z'u, where only the second term of the gap is left."""
        w = self._transpose_times(u)
        errors = z - self._times(w)
        residual = 2 * C * errors - u
        return _Point(w, 0.5 * _squared(w) + C * _squared(errors), _squared(residual) / (4 * C), residual)

    def _centre(self, y: np.ndarray) -> tuple[float, np.ndarray]:
        offset = float(np.average(y, weights=self._weights)) if self._fit_intercept else 0.0
        return offset, (np.sqrt(self._weights) * (y - offset))[:, None]

    def _times(self, W: np.ndarray) -> np.ndarray:
        (scores,) = self._rows.scan(_weighted_scores, self._roots, self._rows.place(W))
        return self._rows.collect(scores)

    def _transpose_times(self, U: np.ndarray) -> np.ndarray:
        return to_numpy(self._rows.scan(_weighted_pull, self._roots, self._rows.attach(U))[0])

    def _apply_gram(self, V: np.ndarray) -> np.ndarray:
        if self._wide:
            return self._times(self._transpose_times(V))
        return to_numpy(self._rows.scan(_gram_times, self._roots, self._rows.place(V))[0])

    def _feature_gram(self) -> np.ndarray:
        rows = self._stored
        return to_numpy(rows.scan(weighted_gram, rows.attach(self._weights), rows.place(self._mean))[0])

    def _row_gram(self) -> np.ndarray:
        rows = self._stored
        if rows.is_sparse:
            # Sparse rows keep their zeros, so the mean is taken out after the product.
            X = sparse.csr_array(whole_matrix(rows))
            along = X @ self._mean
            roots = np.sqrt(self._weights)
            return ((X @ X.T).toarray() - along - along[:, None] + self._mean @ self._mean) * np.outer(
                roots, roots
            )
        gram = np.empty((rows.n_rows, rows.n_rows))
        step = max(_CHUNK_VALUES // rows.n_features, 1)
        for start in range(0, rows.n_rows, step):
            chunk = np.arange(start, min(start + step, rows.n_rows))
            centred = whole_matrix(self._rows.select(chunk))
            gram[:, chunk] = self._times(centred.T * np.sqrt(self._weights[chunk]))
        return gram


@dataclass(frozen=True, eq=False)
class _Point:
    w: np.ndarray
    primal: float
    slack: float  # primal - dual
    residual: np.ndarray  # of the linear system


def _squared(values: np.ndarray) -> float:
    return float(np.vdot(values, values))


def _errors(block: Block, roots: Array, z: Array, w: Array) -> tuple[Array, Array]:
    errors = z - roots * block.times(w)
    return (errors * errors).sum(), block.transpose_times(roots * errors)


def _weighted_scores(block: Block, roots: Array, W: Array) -> tuple[Keep]:
    return (Keep(roots * block.times(W)),)


def _weighted_pull(block: Block, roots: Array, U: Array) -> tuple[Array]:
    return (block.transpose_times(roots * U),)


def _gram_times(block: Block, roots: Array, V: Array) -> tuple[Array]:
    return (block.transpose_times(roots * roots * block.times(V)),)
