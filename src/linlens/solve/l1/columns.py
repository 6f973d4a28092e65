"""Newton's subproblem on the sparse columns themselves, by accelerated coordinate descent.

A sweep costs the working set's non-zeros, which for text or autoencoder features is far less than the square
of its size. The Hessian is exact, with a softmax's coupling of classes, and is never formed.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from linlens.rows.arrays import cast
from linlens.solve.l1.lasso import FORCING
from linlens.solve.l1.objective import L1Objective, L1Point, curvature_of
from linlens.solve.losses import Smooth
from linlens.solve.losses.log_loss import probabilities

# Far from the optimum the model is too rough to be worth many sweeps.
_MOST_SWEEPS, _EARLY_SWEEPS = 300, 20
# This share of a column's sum of squares is added, since centring it cancels.
_DAMPING = 1e-12
# Every row gets this share of its cost, or a column whose rows are all flat would send its weight anywhere.
_LEAST_CURVATURE = 1e-9


class ColumnModel:
    """For one step. A *state* is the new weights and the changes of the intercepts and scores, end to end."""

    def __init__(
        self,
        objective: L1Objective,
        point: L1Point,
        outputs: slice,
        columns: list[np.ndarray],
        caution: float,
        crawls: int,
    ) -> None:
        problem, rows, X = objective.problem, objective.problem.design.rows, objective.by_columns
        self._X, worst = X, point.violation[outputs, :-1].max()
        early = _EARLY_SWEEPS * (1 + crawls) if worst > objective.penalty.l1_ratio else _MOST_SWEEPS
        self._tolerance, self._most_sweeps = FORCING * worst, min(early, _MOST_SWEEPS)
        self._columns, self._strength = columns, objective.penalty.strength
        self._has_intercept, self.converged = problem.design.fit_intercept, True
        scores, duals, target, cost = (
            rows.collect(each) for each in (point.scores, point.duals, problem.target, problem.cost)
        )
        scores, self._coupling = cast(scores, "float64"), None
        if problem.loss.coupled:
            self._coupling = np.ascontiguousarray(probabilities(scores).T * np.sqrt(cost))
        elif scores.ndim == 2:
            scores, duals, target, cost = (
                each[:, outputs.start] for each in np.broadcast_arrays(scores, duals, target, cost)
            )
        assert isinstance(problem.loss, Smooth)
        curvature = curvature_of(problem.loss, caution, scores, duals, target, cost).reshape(len(cost), -1).T
        self._curvature = np.ascontiguousarray(curvature + _LEAST_CURVATURE * cost)
        self._masses = self._curvature.sum(1)
        self._spans = [slice(*ends) for ends in pairwise(np.cumsum([0, *map(len, columns)]).tolist())]

    def step(self, theta: np.ndarray, gradient: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """Shaped like theta. A weight that is to be zero gets exactly minus itself."""
        places = np.concatenate([output * theta.shape[1] + own for output, own in enumerate(self._columns)])
        weights = theta.take(places)
        linear = gradient.take(places) - self._strength * weights
        figures = np.column_stack([*self._centres_and_diagonal(), thresholds.take(places), linear])
        self._pairs = self._rivals(linear)
        state = np.concatenate([weights, np.zeros(len(theta) + self._curvature.size)])
        z, intercepts, _ = self._parts(self._minimiser(state, figures, gradient[:, -1]))
        step = np.zeros_like(theta)
        step.put(places, z - weights)
        step[:, -1] = intercepts
        return step

    def _minimiser(self, state: np.ndarray, figures: np.ndarray, imbalance: np.ndarray) -> np.ndarray:
        """Sweeps with Nesterov's momentum, which begins again whenever it leads uphill."""
        previous, run = state, 0
        for _ in range(self._most_sweeps):
            ahead = state + run / (run + 3) * (state - previous)
            worst = self._sweep(ahead, figures, imbalance)
            if run and not self._rise(state, ahead, figures, imbalance) <= 0:
                run = 0
                continue
            previous, state, run = state, ahead, run + 1
            if not worst > self._tolerance:
                return state
        self.converged = False
        return state

    def _sweep(self, state: np.ndarray, figures: np.ndarray, imbalance: np.ndarray) -> float:
        """Each output in turn, given the others. Returns the worst violation that it met."""
        from linlens.solve.l1.sweeps_numba import sweep_columns, sweep_pairs

        (z, intercepts, scores), coupling, worst = self._parts(state), self._coupling, 0.0
        X = (self._X.indptr, self._X.indices, self._X.data)
        if coupling is not None:
            shared = np.einsum("ki,ki->i", coupling, scores)
            sweep_pairs(X, self._pairs, figures, self._curvature, coupling, self._strength, z, scores, shared)
        for k, (span, curvature, mass) in enumerate(
            zip(self._spans, self._curvature, self._masses, strict=True)
        ):
            duals = curvature * scores[k]
            if coupling is not None:
                shared -= coupling[k] * scores[k]
                duals -= coupling[k] * shared
            shift = -(imbalance[k] + duals.sum()) / mass * self._has_intercept
            model = (self._columns[k], figures[span], curvature, mass, self._strength)
            shift, violation = sweep_columns(X, *model, shift, z[span], duals, scores[k])
            scores[k] += shift
            intercepts[k] += shift
            worst = max(worst, violation)
            if coupling is not None:
                shared += coupling[k] * scores[k]
        return worst

    def _rise(
        self, state: np.ndarray, other: np.ndarray, figures: np.ndarray, imbalance: np.ndarray
    ) -> float:
        """Of the model, from one state to the other. The difference keeps digits that two values lose."""
        (dz, db, ds), (z, _, scores) = self._parts(other - state), self._parts((other + state) / 2)
        rise = (
            (figures[:, 3] + self._strength * z) @ dz + imbalance @ db + np.vdot(self._curvature * scores, ds)
        )
        if self._coupling is not None:
            middle, change = self._coupling * scores, self._coupling * ds
            rise += np.vdot(middle, change) - middle.sum(0) @ change.sum(0)
        return float(rise + figures[:, 2] @ (abs(other[: len(z)]) - abs(state[: len(z)])))

    def _rivals(self, gradient: np.ndarray) -> np.ndarray:
        """For each feature that two classes pull apart: its column, those classes, and their places in z."""
        columns = np.concatenate(self._columns)
        classes, order = (
            np.repeat(np.arange(len(self._columns)), list(map(len, self._columns))),
            np.lexsort((gradient, columns)),
        )
        starts = np.flatnonzero(np.diff(columns[order], prepend=-1))
        a, b = order[starts], order[np.append(starts[1:], len(order)) - 1]
        return np.column_stack([columns[a], classes[a], classes[b], a, b])[gradient[a] * gradient[b] < 0]

    def _parts(self, state: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        count, outputs = self._spans[-1].stop, len(self._spans)
        return state[:count], state[count : count + outputs], state[count + outputs :].reshape(outputs, -1)

    def _centres_and_diagonal(self) -> np.ndarray:
        found = []
        for own, curvature, mass in zip(self._columns, self._curvature, self._masses, strict=True):
            part = self._X[:, own].T
            sums, squares = part @ curvature, part.power(2) @ curvature
            center = sums / mass * self._has_intercept
            diagonal = (squares - center * sums).clip(0) + _DAMPING * squares + self._strength
            found.append([center, np.where(diagonal > 0, diagonal, 1.0)])
        return np.concatenate(found, axis=1)
