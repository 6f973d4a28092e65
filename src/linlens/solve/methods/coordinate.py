"""A first try at a two-class problem by coordinate ascent, where Newton's factors would be dear.

A few dozen cheap sweeps are enough for a strongly penalised hinge, and for sparse, wide or many-class data
that is well conditioned. Elsewhere they crawl, so they get only a share of Newton's predicted time.
"""

from __future__ import annotations

from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np

from linlens.records.progress import report_progress
from linlens.rows.storage.local import resident_matrix
from linlens.rows.threads import parallel_map, stop_if_abandoned, thread_count
from linlens.solve.design import Design
from linlens.solve.losses import Hinge
from linlens.solve.newton import costs
from linlens.solve.problem import Problem, Request, Work
from linlens.solve.proof import prove
from linlens.solve.verifier import Bounds

# Below this, Newton's method is done before Numba has loaded.
_WORTH_SECONDS = 0.5
# While C times a row's squared length is below this, most of a hinge's multipliers go straight to a bound,
# and sweeps take a third of Newton's time. From that many values on, some tens of fits repay the loading.
_EASY_HINGE, _FEWEST_EASY_VALUES = 6.0, 1 << 19
# Newton's method is predicted to take this many factors, and the sweeps get this share of that time.
_NEWTON_FACTORS = 15
_SHARE_OF_NEWTON = 0.3
_SWEEPS_PER_STEP = 4  # a sweep skips settled rows, and so is this much quicker than a step
_MOST_PASSES = 1000
# The sweeps aim at this share of `tol`, and after a failed proof at that share of their last aim.
_HEADROOM, _TIGHTENING = 0.7, 0.3
# The quadratic penalty on the intercept's constraint, as a share of a row's squared length.
_CONSTRAINT_PENALTY = 0.1
# A call returns after reading this many values, so that Ctrl-C is heard.
_VALUES_PER_CALL = 2e8
_MOST_PROOFS = 3
# The hinge feels a score's rounding error in first order, and the smooth losses only in second.
_FINEST_FLOAT32_GAP = {"hinge": 1e-5, "squared_hinge": 1e-7, "logistic": 1e-7}


class _Matrix(NamedTuple):
    """Rows as the kernel reads them. Dense rows have no indices."""

    values: np.ndarray
    indices: np.ndarray | None
    starts: np.ndarray
    terms: np.ndarray
    mean_square: float
    rho: float  # the penalty on the intercept's constraint
    mean: np.ndarray  # which the kernel does not need


def try_coordinates(problem: Problem, request: Request) -> dict[int, Bounds]:
    """Certified bounds by output. Newton's method has to take over the others."""
    design, count, results = problem.design, problem.target.outputs, dict[int, Bounds]()
    if not (passes := _passes_allowed(problem)):
        return results
    matrix, tol = _matrix(design, problem.C * problem.row_weights), request.tol
    signs = np.ascontiguousarray(problem.loss.row_target(problem.target).T).reshape(count, -1)
    own_costs = np.ascontiguousarray(problem.cost.T) if problem.cost.ndim == 2 else [problem.cost] * count
    runs = [_Run(matrix, problem, *each, request) for each in zip(signs, own_costs, strict=True)]
    goal = _HEADROOM * tol

    def advance(output: int) -> bool:
        arrived = runs[output].advance(goal, passes * design.rows.n_rows)
        report_progress("Fitting", output, len(runs))
        return arrived

    # If the first class crawls, the others are as badly conditioned.
    waiting = list(range(len(runs))) if advance(0) else []
    for _ in range(_MOST_PROOFS):
        waiting = list(compress(waiting, parallel_map(advance, waiting)))
        if not waiting:
            break
        alpha = np.stack([runs[k].alpha for k in waiting]).T
        duals = design.rows.attach(alpha if len(waiting) > 1 else alpha[:, 0])
        weights = design.weights_of(np.stack([runs[k].theta() for k in waiting]))
        proved = zip(waiting, prove(problem.attached(waiting), *weights, duals, tol), strict=True)
        results |= {output: bounds for output, bounds in proved if bounds.gap <= tol}
        waiting, goal = [output for output in waiting if output not in results], goal * _TIGHTENING
    request.work.add([run.work for run in runs])
    return results


def _passes_allowed(problem: Problem) -> float:
    rows, outputs, matrix = problem.design.rows, problem.target.outputs, resident_matrix(problem.design.rows)
    if matrix is None:
        return 0
    if not rows.is_sparse and not (matrix.flags.c_contiguous and matrix.dtype in (np.float32, np.float64)):
        return 0
    easy = isinstance(problem.loss, Hinge) and matrix.size >= _FEWEST_EASY_VALUES
    easy = easy and problem.cost.mean() * problem.design.spread <= _EASY_HINGE
    if not (easy or rows.is_sparse or outputs > 1 or rows.n_features >= rows.n_rows):
        return 0
    step = costs.step_seconds(rows, 1)
    newton = _NEWTON_FACTORS * (costs.factor_seconds(rows, min(rows.n_rows, rows.n_features)) + step)
    passes = min(_SHARE_OF_NEWTON * _SWEEPS_PER_STEP * newton / step, _MOST_PASSES)
    return passes if easy or newton * outputs > _WORTH_SECONDS else 0


def _matrix(design: Design, cost: np.ndarray) -> _Matrix:
    from linlens.solve.methods.coordinate_numba import row_terms

    X, (n_rows, width) = resident_matrix(design.rows), design.rows.shape
    shares = (cost / cost.sum() * design.fit_intercept).astype(X.dtype)
    mean = (X.T @ shares).astype(np.float64)
    values, indices = (X.data, X.indices) if design.rows.is_sparse else (X.ravel(), None)
    starts = X.indptr if design.rows.is_sparse else np.arange(n_rows + 1) * width
    ends = [n_rows * share // thread_count() for share in range(thread_count() + 1)]
    pieces = [starts[first : last + 1] for first, last in pairwise(ends)]
    square = float(mean @ mean)
    terms = np.vstack(parallel_map(lambda piece: row_terms(values, indices, piece, mean, square), pieces))
    rho = _CONSTRAINT_PENALTY * float(terms[:, 1].mean()) * design.fit_intercept
    return _Matrix(values, indices, starts, terms, square, rho, mean)


class _Run:
    """One two-class problem's multipliers, and the state that the compiled sweeps keep between calls."""

    def __init__(
        self, matrix: _Matrix, problem: Problem, sign: np.ndarray, cost: np.ndarray, request: Request
    ) -> None:
        from linlens.solve.methods import coordinate_numba as kernel

        self._kernel, self._matrix, self._request = kernel, matrix, request
        self._problem = (sign, cost, kernel.LOSSES.index(problem.loss.name))
        self._order = np.flatnonzero(cost > 0)
        narrow = request.tol >= _FINEST_FLOAT32_GAP[problem.loss.name]
        self._raw = np.zeros(len(matrix.mean), matrix.values.dtype if narrow else np.float64)
        self._state = np.zeros(kernel.STATE_SIZE)
        self._state[[kernel.ACTIVE, kernel.CUTOFF]] = len(self._order), np.inf
        self._reached = np.inf
        self.alpha, self.work = np.zeros(len(sign)), Work()

    def advance(self, goal: float, most_visits: float) -> bool:
        kernel, matrix, state, work = self._kernel, self._matrix, self._state, self.work
        row_values = max(len(matrix.values) / len(self.alpha), 1)
        most_sweeps = self._request.max_steps // 2  # Newton's method may need the rest
        while self._reached > goal and state[kernel.VISITS] < most_visits and work.steps < most_sweeps:
            stop_if_abandoned()
            visits = min(state[kernel.VISITS] + _VALUES_PER_CALL / row_values, most_visits)
            kept = (self._order, self.alpha, self._raw, state)
            if kernel.sweep(matrix[:-1], self._problem, kept, goal, float(visits), most_sweeps):
                self._reached = goal
            work.steps, work.product_flops = int(state[kernel.SWEEPS]), 2 * row_values * state[kernel.VISITS]
        return self._reached <= goal

    def theta(self) -> np.ndarray:
        w = self._raw - self._state[self._kernel.IMBALANCE] * self._matrix.mean
        return np.append(w, self._state[self._kernel.INTERCEPT] - w @ self._matrix.mean)
