"""Newton's subproblem on the sparse columns themselves, by accelerated coordinate descent.

A sweep costs the working set's non-zeros, which for text or autoencoder features is far less than the square
of its size. The Hessian is exact, with a softmax's coupling of classes, and is never formed.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from linlens.rows import PerRow
from linlens.rows.arrays import cast
from linlens.solve.l1.lasso import FORCING
from linlens.solve.l1.objective import L1Objective, L1Point
from linlens.solve.losses.log_loss import probabilities

# Far from the optimum the model is too rough to be worth many sweeps.
_MOST_SWEEPS, _EARLY_SWEEPS = 300, 20
# This share of a column's sum of squares is added, since centring it cancels.
_DAMPING = 1e-12

RowTerms = tuple[np.ndarray, np.ndarray | None]


def row_terms(objective: L1Objective, point: L1Point, curvature: PerRow) -> RowTerms:
    """For each output, the rows' curvatures; and a softmax's `sqrt(cost) * p`, which couples the classes."""
    problem, rows = objective.problem, objective.problem.design.rows
    own = np.ascontiguousarray(rows.collect(curvature).T)
    if not problem.loss.coupled:
        return own, None
    scores, cost = cast(rows.collect(point.scores), "float64"), rows.collect(problem.cost)
    return own, np.ascontiguousarray(probabilities(scores).T * np.sqrt(cost))


class ColumnModel:
    """For one step. A *state* is the new weights and the changes of the intercepts and scores, end to end."""

    def __init__(
        self, objective: L1Objective, columns: list[np.ndarray], rows: RowTerms, violation: float, crawls: int
    ) -> None:
        self._X, self._columns = objective.by_columns, columns
        self._violation, self._crawls = violation, crawls
        self._curvature, self._coupling = rows
        self._strength = objective.penalty.strength
        self._has_intercept = objective.problem.design.fit_intercept
        self._masses, self.converged = self._curvature.sum(1), True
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
        previous, run, early = state, 0, min(_EARLY_SWEEPS * (1 + self._crawls), _MOST_SWEEPS)
        for _ in range(early if self._violation > figures[:, 2].max() else _MOST_SWEEPS):
            ahead = state + run / (run + 3) * (state - previous)
            worst = self._sweep(ahead, figures, imbalance)
            if run and not self._rise(state, ahead, figures, imbalance) <= 0:
                run = 0
                continue
            previous, state, run = state, ahead, run + 1
            if not worst > FORCING * self._violation:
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
            sweep_pairs(
                X, self._pairs, figures, (self._curvature, coupling, scores), self._strength, z, shared
            )
        for k, span in enumerate(self._spans):
            curvature, mass = self._curvature[k], self._masses[k]
            duals = curvature * scores[k]
            if coupling is not None:
                shared -= coupling[k] * scores[k]
                duals -= coupling[k] * shared
            shift = -(imbalance[k] + duals.sum()) / mass * self._has_intercept
            model = (self._columns[k], figures[span], curvature, mass, self._strength)
            shift, violation = sweep_columns(X, model, shift, (z[span], duals, scores[k]))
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
        rise = (figures[:, 3] + self._strength * z) @ dz + imbalance @ db
        rise += np.vdot(self._curvature * scores, ds)
        if self._coupling is not None:
            middle, change = self._coupling * scores, self._coupling * ds
            rise += np.vdot(middle, change) - middle.sum(0) @ change.sum(0)
        return float(rise + figures[:, 2] @ (abs(other[: len(z)]) - abs(state[: len(z)])))

    def _rivals(self, gradient: np.ndarray) -> np.ndarray:
        """For each feature that two classes pull apart: its column, those classes, and their places in z."""
        classes = np.repeat(np.arange(len(self._columns)), list(map(len, self._columns)))
        order = np.lexsort((gradient, columns := np.concatenate(self._columns)))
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
