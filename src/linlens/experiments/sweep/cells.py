"""A quick probe of one cell: fitted on the training rows, and scored on the validation rows.

C starts where the penalty decides the fit, `1 / mean ||x||^2`, and grows from warm starts for as long as the
validation loss falls. That loss is smooth in C, where accuracy is ragged, so a few fits find its minimum.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from linlens.data.feature_map import FeatureMap
from linlens.data.row_weights import weighted_classes
from linlens.evaluation import metrics
from linlens.evaluation.controls import control_labels
from linlens.evaluation.input_sets import Sets
from linlens.evaluation.intervals import Statistic
from linlens.evaluation.learners import CONTROL_TOL, Learner
from linlens.evaluation.samples import Sample
from linlens.evaluation.selection import train
from linlens.experiments.sweep.setup import Setup
from linlens.fitting.fitted_model import FittedModel
from linlens.geometry.scores import log_probabilities
from linlens.records.scores import Estimate

_C_STEP = 5.0
_MOST_STEPS = 8
# On separable rows the loss falls for ever. A gain below this share, or this many nats, ends the path.
_LEAST_GAIN = 0.02
_LEAST_GAIN_IN_NATS = 0.005
# The squared loss overfits noise under a far smaller C, and its fits share one Gram matrix: all are tried.
_RIDGE_STEPS = range(-3, _MOST_STEPS - 2)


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


class CellLearner:
    """Fits on one cell's training rows. Dense features are standardised on those rows."""

    def __init__(self, setup: Setup, X: Any) -> None:
        rows, self._setup = Sample.of(setup.train, X).rows, setup
        self._feature_map = FeatureMap.fit(rows, scale=_scale(rows.is_sparse))
        self._learner = Learner.of(self._feature_map.view(rows), setup.train.target, setup.settings)
        self._held = self._feature_map.view(Sample.of(setup.validation, X).rows)
        # Sparse rows are counts of unit length.
        self._first_C = 1.0 if rows.is_sparse else 1 / rows.n_features

    def best(self) -> CellFit:
        setup = self._setup
        values, held_values, numeric = setup.train.values, setup.validation.values, setup.settings.numeric
        tried: list[tuple[float, float, FittedModel, np.ndarray]] = []
        for step in _RIDGE_STEPS if numeric else range(_MOST_STEPS):
            C = self._first_C * _C_STEP**step
            model = self._learner.fit(values, C, CONTROL_TOL, start=self._learner.latest)
            scores = model.scores(self._held)
            loss = self._loss(scores)
            tried.append((loss, C, model, scores))
            if step and not numeric and tried[-2][0] - loss < max(_LEAST_GAIN * loss, _LEAST_GAIN_IN_NATS):
                break
        loss, C, model, scores = min(tried, key=lambda each: each[0])
        fitted = model.scores(self._learner.rows)
        return CellFit(
            C=C,
            model=replace(model, feature_map=self._feature_map),
            figure=setup.scorer.required(held_values, scores),
            plain=metrics.score_of(held_values, model.decide(scores)),
            loss=loss,
            train_figure=setup.scorer.required(values, fitted).value,
            train_plain=metrics.score_of(values, model.decide(fitted)).value,
        )

    def selectivity(self, task: CellFit) -> Estimate | None:
        """The task's validation score, less that of the same probe on a random label per word type."""
        setup = self._setup
        types, held_types = setup.train.types, setup.validation.types
        if types is None or held_types is None:
            return None
        rng = setup.settings.generator("control task")
        labels = control_labels(np.concatenate([types, held_types]), setup.train.values, rng)
        model = self._learner.fit(labels[: len(types)], task.C, CONTROL_TOL)
        control = metrics.score_of(labels[len(types) :], model.predict(self._held))
        return setup.sampling.difference(task.plain, control)

    def _loss(self, scores: np.ndarray) -> float:
        """The mean, on the validation rows, of what the fit minimises."""
        values, settings, training = self._setup.validation.values, self._setup.settings, self._setup.train
        if settings.numeric:
            return float(np.mean((scores[:, 0] - values) ** 2))
        if settings.probabilistic:
            losses = -log_probabilities(scores)[np.arange(len(scores)), values]
        else:
            codes = [1] if scores.shape[1] == 1 else np.arange(scores.shape[1])
            slack = np.maximum(1 - np.where(values[:, None] == codes, scores, -scores), 0)
            losses = (slack if settings.loss == "hinge" else slack**2).sum(axis=1)
        if settings.class_weight is None:
            return float(losses.mean())
        weights = weighted_classes(training.target, None, settings.class_weight)[1]
        by_class = np.bincount(training.values, weights) / np.bincount(training.values)
        return float(np.average(losses, weights=by_class[values]))


def refitted_scores(setup: Setup, features: Sets[Any], C: float) -> np.ndarray:
    """A baseline's scores for the test rows, once refitted on the training and validation rows."""
    sample = Sample.of(setup.refit, features.given)
    fit = train(sample, replace(setup.settings, Cs=(C,), scale=_scale(sample.rows.is_sparse)))
    return fit.model.scores(fit.mapped(setup.test_sample(features).rows))


def _scale(is_sparse: bool) -> str:
    return "none" if is_sparse else "standard"
