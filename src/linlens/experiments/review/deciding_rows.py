"""Which training rows move a prediction.

Without row i the weights move by `H^-1 a_i r_i`, where r is the gradient of the row's loss, carried to its
left-out scores by its curvature. So one solve with H, by conjugate gradients over the rows, gives every row's
effect on one score. Nothing of the size of H is kept.
"""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from linlens.data.target import Target
from linlens.errors import InputError
from linlens.evaluation.examples import Examples
from linlens.evaluation.settings import checked_count
from linlens.fitting.fitted_model import FittedModel
from linlens.geometry.scores import log_probabilities, scores_of
from linlens.records.review import DecidingRow, DecidingRows
from linlens.rows import Rows
from linlens.rows.arrays import to_numpy
from linlens.rows.reductions import filled
from linlens.rows.threads import own_threads
from linlens.rows.views.affine import moments, weighted_sum
from linlens.rows.views.rescaled import whole_matrix

# The residual at which the solve is far more exact than the step that it serves.
_RESIDUAL = 1e-5
_MOST_PASSES = 2000


@dataclass(frozen=True, eq=False)
class Training:
    """What a review keeps of its fit. `rows` are mapped, and are a view of the caller's X."""

    model: FittedModel
    rows: Rows
    examples: Examples
    C: float
    left_out: np.ndarray
    encoder: Any = None

    @property
    def target(self) -> Target:
        return self.examples.target

    def influence_on(self, x: Any, top: int) -> DecidingRows:
        top, query = checked_count(top, "top", 1), self._one_row(x)
        logs = log_probabilities(scores_of(query, self.model.coef, self.model.intercept))[0]
        predicted, rival = np.argsort(-logs, kind="stable")[:2].tolist()
        contrast = np.zeros(self.target.n_classes)
        contrast[[predicted, rival]] = 1, -1
        with own_threads():
            effects = self._effects(filled(whole_matrix(query))[0], contrast[-self.target.outputs :])
        names, codes, numbers = self.target.names, self.target.values, self.examples.numbers
        listed = tuple(
            DecidingRow(int(numbers[row]), names[codes[row]], float(effects[row]), self.examples.text(row))
            for row in np.argsort(-abs(effects), kind="stable")[:top].tolist()
        )
        lead = float(logs[predicted] - logs[rival])
        return DecidingRows(names[predicted], names[rival], lead, listed, effects)

    def _one_row(self, x: Any) -> Rows:
        if self.encoder is not None and not hasattr(x, "shape") and np.asarray(x).dtype.kind != "f":
            x = self.encoder.transform([x])
        if hasattr(x, "to_frame") and not hasattr(x, "columns") and self.model.feature_names is not None:
            x = x.to_frame().T if hasattr(x, "index") else x  # a row of a pandas frame keeps its names
        if len(getattr(x, "shape", None) or np.shape(x)) == 1:
            x = x.reshape(1, -1) if sparse.issparse(x) else to_numpy(x)[None]
        query = self.model.view(x)
        if query.n_rows != 1:
            raise InputError(f"x has {query.n_rows:,} rows; expected one. Call influence_on for each row.")
        return query

    def _effects(self, x: np.ndarray, contrast: np.ndarray) -> np.ndarray:
        """How much each row raises `contrast . scores(x)`."""
        rows, outputs = self.rows, self.target.outputs
        fitted = scores_of(rows, self.model.coef, self.model.intercept)
        probabilities = np.exp(log_probabilities(fitted))[:, -outputs:]
        variances = probabilities * (1 - probabilities)
        columns = moments(rows, variances.sum(axis=1) + np.finfo(float).tiny)
        penalty = np.append(np.full(rows.n_features, 1 / self.C), 0.0)

        def curved(moves: np.ndarray) -> np.ndarray:
            """`W @ move` for each row. It holds for the one score of two classes too."""
            return probabilities * (moves - (probabilities * moves).sum(axis=1, keepdims=True))

        def moves_of(theta: np.ndarray) -> np.ndarray:
            return scores_of(rows, theta[:, :-1], theta[:, -1] - theta[:, :-1] @ columns.mean)

        def hessian_times(flat: np.ndarray) -> np.ndarray:
            theta = flat.reshape(outputs, -1)
            pulls = curved(moves_of(theta))
            totals, (sums,) = pulls.sum(axis=0), rows.scan(weighted_sum, rows.attach(pulls))
            product = np.column_stack([to_numpy(sums).T - np.outer(totals, columns.mean), totals])
            return (product + penalty * theta).ravel()

        diagonal = np.outer(variances.sum(axis=0), np.append(columns.deviation**2, 1.0)) + penalty
        wanted = np.outer(contrast, np.append(x - columns.mean, 1.0)).ravel()
        # Scaled to a unit diagonal, so that neither the steps nor the residual depend on the features' units.
        unit = 1 / np.sqrt(diagonal.ravel() + np.finfo(float).eps)
        scaled = LinearOperator((len(unit),) * 2, lambda v: unit * hessian_times(unit * v), dtype=float)
        solved, unfinished = cg(scaled, unit * wanted, rtol=_RESIDUAL, maxiter=_MOST_PASSES)
        if unfinished:
            message = f"The effects are rough: their solve had not settled after {_MOST_PASSES:,} passes."
            warnings.warn(f"{message} Review with a smaller C.", RuntimeWarning, stacklevel=4)
        is_label = self.target.values[:, None] == np.arange(self.target.n_classes)[-outputs:]
        residuals = probabilities - is_label + curved(self.left_out.reshape(fitted.shape) - fitted)
        return -(moves_of((unit * solved).reshape(outputs, -1)) * residuals).sum(axis=1)
