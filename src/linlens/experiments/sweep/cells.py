"""A quick probe of one cell, scored on each fold's validation rows.

C starts where the penalty decides the fit, `1 / mean ||x||^2`, and grows for as long as the validation loss
falls. That loss is smooth in C, where accuracy is ragged, so a few fits find its minimum.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg

from linlens.data.feature_map import FeatureMap
from linlens.data.row_weights import weighted_classes
from linlens.evaluation import metrics
from linlens.evaluation.controls import control_labels
from linlens.evaluation.intervals import Statistic
from linlens.evaluation.learners import CONTROL_TOL, Learner, criterion_of
from linlens.evaluation.samples import Sample
from linlens.experiments.sweep.setup import Setup
from linlens.fitting.fitted_model import FittedModel
from linlens.geometry.scores import log_probabilities, scores_of
from linlens.records.scores import Estimate
from linlens.rows import as_rows
from linlens.rows.views.rescaled import whole_matrix
from linlens.solve import Criterion, select_c

_C_STEPS = 5.0 ** np.arange(8)
# The squared loss overfits noise under a far smaller C.
_RIDGE_STEPS = 5.0 ** np.arange(-3, 6)
# On separable rows the loss falls for ever. A gain below this share of it ends the path.
_LEAST_GAIN = 0.02
# With this many features for each row, fits on the kernel matrix's factor repay its cost.
_WIDE = 1.5
# As a share of the kernel's mean diagonal. Centred rows and copies make it singular.
_JITTER = 1e-9


@dataclass(frozen=True, eq=False)
class CellFit:
    """On the validation rows: the sweep's `figure`, the accuracy or R^2 (`plain`), and the mean `loss`."""

    C: float
    model: FittedModel
    figure: Statistic
    plain: Statistic
    loss: float
    train_figure: float
    train_plain: float

    @classmethod
    def of(cls, setup: Setup, C: float, model: FittedModel, held: np.ndarray, own: np.ndarray) -> CellFit:
        """From the scores of the validation rows, and of the `cell_rows` that fitted the model."""
        values, own_values = setup.validation.values, setup.training.values[setup.cell_rows]
        return cls(
            C=C,
            model=model,
            figure=setup.scorer.required(values, held),
            plain=metrics.score_of(values, model.decide(held)),
            loss=float(validation_losses(setup, held).mean()),
            train_figure=setup.scorer.required(own_values, own).value,
            train_plain=metrics.score_of(own_values, model.decide(own)).value,
        )


class CellLearner:
    """Fits on one cell's training rows. Dense features are standardised, which takes no label.

    An L2-penalised fit depends on the rows only through their kernel matrix `K = X X^T`. So where they are
    few and wide, all folds are fitted on one factor L of `K = L L^T`, and `w = X^T L^-T w_L`.
    """

    def __init__(self, setup: Setup, X: Any) -> None:
        rows, self._setup = Sample.of(setup.training, X).rows, setup
        fitted = None if setup.is_folded else np.bincount(setup.cell_rows, minlength=rows.n_rows) * 1.0
        self._feature_map = FeatureMap.fit(
            rows, scale="none" if rows.is_sparse else "standard", weights=fitted
        )
        rows = self._feature_map.view(rows)
        # Sparse rows are counts of unit length.
        self._first_C = 1.0 if rows.is_sparse else 1 / rows.n_features
        self._wide = None
        if setup.is_folded and not rows.is_sparse and rows.n_features > _WIDE * rows.n_rows:
            matrix = np.asarray(whole_matrix(rows), np.float64)
            kernel = matrix @ matrix.T
            kernel[np.diag_indices_from(kernel)] += _JITTER * max(kernel.diagonal().mean(), 1.0)
            self._wide = matrix, np.linalg.cholesky(kernel)
            rows = as_rows(self._wide[1].astype(np.float32))
        self._learner = Learner.of(rows, setup.training.target, setup.settings)

    def best(self) -> CellFit:
        setup, learner, values = self._setup, self._learner, self._setup.training.values
        settings = setup.settings
        criterion = (
            Criterion("log_loss") if settings.probabilistic else criterion_of(setup.training.target, settings)
        )
        path = select_c(
            learner.problem(values),
            setup.folds,
            self._first_C * (_RIDGE_STEPS if settings.numeric else _C_STEPS),
            least_gain=_LEAST_GAIN,
            criterion=criterion,
        )
        model = learner.fit(values, path.C, CONTROL_TOL, among=setup.cell_rows, start=path.start)
        coefs, intercepts = [*path.fold_coefs, model.coef], [*path.fold_intercepts, model.intercept]
        scores = scores_of(learner.rows, np.concatenate(coefs), np.concatenate(intercepts))
        *by_fold, own = np.split(scores, len(coefs), axis=1)
        held = np.concatenate([each[rows] for each, (_, rows) in zip(by_fold, setup.folds, strict=True)])
        if self._wide is not None:
            matrix, factor = self._wide
            model = replace(model, coef=linalg.solve_triangular(factor.T, model.coef.T).T @ matrix)
        model = replace(model, feature_map=self._feature_map)
        return CellFit.of(setup, path.C, model, held, own[setup.cell_rows])

    def selectivity(self, task: CellFit) -> Estimate:
        """The task's validation score, less that of the same probe on a random label per word type."""
        setup, rows = self._setup, self._learner.rows
        assert setup.training.types is not None
        rng, found = setup.settings.generator("control task"), []
        labels = control_labels(setup.training.types, setup.training.values, rng)
        for kept, held in setup.folds:
            model = self._learner.on_rows(kept).fit(labels[kept], task.C, CONTROL_TOL, rough=True)
            found.append((labels[held], model.predict(rows.select(held))))
        control = metrics.score_of(*map(np.concatenate, zip(*found, strict=True)))
        return setup.sampling.difference(task.plain, control)


def validation_losses(setup: Setup, scores: np.ndarray) -> np.ndarray:
    """What the fit minimises, for each validation row, with class weights that average 1."""
    values, settings, training = setup.validation.values, setup.settings, setup.training
    if settings.numeric:
        return (scores[:, 0] - values) ** 2
    if settings.probabilistic:
        losses = -log_probabilities(scores)[np.arange(len(scores)), values]
    else:
        codes = [1] if scores.shape[1] == 1 else np.arange(scores.shape[1])
        slack = np.maximum(1 - np.where(values[:, None] == codes, scores, -scores), 0)
        losses = (slack if settings.loss == "hinge" else slack**2).sum(axis=1)
    if settings.class_weight is None:
        return losses
    weights = weighted_classes(training.target, None, settings.class_weight)[1]
    by_class = np.bincount(training.values, weights) / np.bincount(training.values)
    return losses * by_class[values] / by_class[values].mean()
