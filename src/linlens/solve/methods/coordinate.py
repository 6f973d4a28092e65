"""A first try at a two-class problem by coordinate ascent, where Newton's factors would be dear.

On sparse, wide or many-class data that is well conditioned, a few dozen cheap sweeps are enough. Elsewhere
they crawl, so they get a share of Newton's predicted time, and what they cannot prove is left to Newton.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from linlens.records.progress import report_progress
from linlens.rows.storage.local import resident_matrix
from linlens.rows.threads import parallel_map, stop_if_abandoned, thread_count
from linlens.solve.bounds import BinaryLoss, Bounds, binary_bounds
from linlens.solve.design import Design
from linlens.solve.newton import costs
from linlens.solve.problem import Request

# Below this, Newton's method is done before Numba has loaded.
_WORTH_SECONDS = 0.5
_SHARE_OF_NEWTON = 0.3
_NEWTON_FACTORS = 15
_MOST_PASSES = 1000
_HEADROOM = 0.7
# The penalty on the intercept's constraint, as a share of a row's squared length.
_STIFFNESS = 0.1
# A call returns after reading this many values, so that Ctrl-C is heard.
_VALUES_PER_CALL = 2e8
_MOST_PROOFS = 3
_FINEST_FLOAT32_GAP = 1e-7


@dataclass(frozen=True)
class _Matrix:
    """Rows as the kernel reads them. Dense rows have no indices."""

    values: np.ndarray
    indices: np.ndarray | None
    starts: np.ndarray
    terms: np.ndarray
    mean: np.ndarray
    stiffness: float


def try_coordinates(
    design: Design,
    loss: BinaryLoss,
    labels: np.ndarray,
    positives: np.ndarray,
    cost: np.ndarray,
    requests: list[Request],
) -> list[Bounds | None]:
    """Certified bounds for each positive class, or None where Newton's method has to take over."""
    results: list[Bounds | None] = [None] * len(positives)
    passes = _passes_allowed(design, len(positives))
    if not passes:
        return results
    matrix, signs = _matrix(design, cost), np.where(labels == positives[:, None], 1.0, -1.0)
    runs = [_Run(matrix, loss, sign, cost, request) for sign, request in zip(signs, requests, strict=True)]
    goals = [_HEADROOM * request.tol for request in requests]

    def advance(output: int) -> bool:
        arrived = runs[output].advance(goals[output], passes * design.rows.n_rows)
        report_progress("Fitting", output, len(runs))
        return arrived

    if not advance(0):  # the other classes are as badly conditioned as the first
        return results
    waiting = list(range(len(signs)))
    for _ in range(_MOST_PROOFS):
        waiting = [
            output for output, arrived in zip(waiting, parallel_map(advance, waiting), strict=True) if arrived
        ]
        if not waiting:
            break
        for output, bounds in zip(
            waiting, _bounds(design, loss, [runs[k] for k in waiting], cost), strict=True
        ):
            results[output] = bounds if bounds.gap <= requests[output].tol else None
            goals[output] *= 0.3
        waiting = [output for output in waiting if results[output] is None]
    return results


def _passes_allowed(design: Design, outputs: int) -> float:
    rows, matrix = design.rows, resident_matrix(design.rows)
    if matrix is None:
        return 0
    if not rows.is_sparse and not (matrix.flags.c_contiguous and matrix.dtype in (np.float32, np.float64)):
        return 0
    if not rows.is_sparse and outputs == 1 and rows.n_features < rows.n_rows:
        return 0
    step = costs.step_seconds(rows, 1)
    newton = _NEWTON_FACTORS * (costs.factor_seconds(rows, min(rows.n_rows, rows.n_features)) + step)
    return min(_SHARE_OF_NEWTON * 4 * newton / step, _MOST_PASSES) if newton * outputs > _WORTH_SECONDS else 0


def _matrix(design: Design, cost: np.ndarray) -> _Matrix:
    from linlens.solve.methods.coordinate_numba import row_terms

    X, (n_rows, width) = resident_matrix(design.rows), design.rows.shape
    shares = (cost / cost.sum() * design.fit_intercept).astype(X.dtype)
    mean = (X.T @ shares).astype(np.float64)
    values, indices, starts = (
        (X.data, X.indices, X.indptr)
        if design.rows.is_sparse
        else (X.ravel(), None, np.arange(n_rows + 1) * width)
    )
    ends = [n_rows * share // thread_count() for share in range(thread_count() + 1)]
    pieces = [starts[first : last + 1] for first, last in pairwise(ends)]
    terms = np.concatenate(parallel_map(lambda piece: row_terms(values, indices, piece, mean), pieces))
    stiffness = _STIFFNESS * float(terms[:, 1].mean()) * design.fit_intercept
    return _Matrix(values, indices, starts, terms, mean, stiffness)


class _Run:
    """One binary problem's multipliers, and the kernel's notes on them."""

    def __init__(
        self, matrix: _Matrix, loss: BinaryLoss, sign: np.ndarray, cost: np.ndarray, request: Request
    ) -> None:
        from linlens.solve.methods import coordinate_numba as coordinate_kernel

        self._kernel, self._matrix, self._request = coordinate_kernel, matrix, request
        self._problem = (sign, cost, coordinate_kernel.LOSSES.index(loss))
        self._order = np.flatnonzero(cost > 0)
        # The hinge feels a score's rounding error in first order, and the smooth losses only in second.
        narrow = loss != "hinge" and request.tol >= _FINEST_FLOAT32_GAP
        self._raw = np.zeros(len(matrix.mean), matrix.values.dtype if narrow else np.float64)
        self._state = np.zeros(coordinate_kernel.STATE_SIZE)
        self._state[[coordinate_kernel.ACTIVE, coordinate_kernel.CUTOFF]] = len(self._order), np.inf
        self._reached = np.inf
        self.sign, self.alpha = sign, np.zeros(len(sign))

    def advance(self, goal: float, most_visits: float) -> bool:
        kernel, matrix, state, work = self._kernel, self._matrix, self._state, self._request.work
        row_values = max(len(matrix.values) / len(self.alpha), 1)
        most_sweeps = self._request.max_steps // 2  # Newton's method may need the rest
        while self._reached > goal and state[kernel.VISITS] < most_visits and work.steps < most_sweeps:
            stop_if_abandoned()
            visits = min(state[kernel.VISITS] + _VALUES_PER_CALL / row_values, most_visits)
            data = (
                matrix.values,
                matrix.indices,
                matrix.starts,
                matrix.terms,
                matrix.mean @ matrix.mean,
                matrix.stiffness,
            )
            notes = (self._order, self.alpha, self._raw, state)
            if kernel.sweep(*data, *self._problem, goal, float(visits), most_sweeps, *notes):
                self._reached = goal
            work.steps, work.product_flops = int(state[kernel.SWEEPS]), 2 * row_values * state[kernel.VISITS]
        return self._reached <= goal

    def theta(self) -> np.ndarray:
        w = self._raw - self._state[self._kernel.IMBALANCE] * self._matrix.mean
        return np.append(w, self._state[self._kernel.INTERCEPT] - w @ self._matrix.mean)


def _bounds(design: Design, loss: BinaryLoss, runs: list[_Run], cost: np.ndarray) -> list[Bounds]:
    alpha, sign = np.stack([run.alpha for run in runs]).T, np.stack([run.sign for run in runs]).T
    per_row = (alpha[:, 0], sign[:, 0], cost) if len(runs) == 1 else (alpha, sign, cost[:, None])
    return binary_bounds(
        design, loss, np.stack([run.theta() for run in runs]), *map(design.rows.attach, per_row)
    )
