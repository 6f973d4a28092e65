"""A quick probe of one representation: fitted on the training rows, and scored on the validation rows.

C starts where the penalty decides the fit, `1 / mean ||x||^2`, and grows from warm starts for as long as the
validation log loss falls. That loss is smooth in C, where accuracy is ragged, so a few fits find its floor.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from linlens.data.feature_map import FeatureMap
from linlens.fitting.fitted_model import FittedModel
from linlens.geometry.scores import log_probabilities
from linlens.probing.controls import control_labels
from linlens.probing.intervals import paired
from linlens.probing.learners import CONTROL_TOL, Learner
from linlens.probing.selection import train
from linlens.probing.settings import Settings
from linlens.probing.sweep.plan import Plan, Representation
from linlens.records.certificate import Certificate
from linlens.records.scores import Estimate

_C_STEP = 5.0
_MOST_STEPS = 8
# On separable rows the loss falls for ever. A gain below this share, or this many nats, ends the walk.
_LEAST_GAIN = 0.02
_LEAST_GAIN_IN_NATS = 0.005


@dataclass(frozen=True, eq=False)
class Validated:
    """`correct` has an entry for each validation row, and `loss` is their mean log loss."""

    C: float
    correct: np.ndarray
    loss: float
    train_accuracy: float
    certificate: Certificate

    @property
    def merit(self) -> tuple[int, float]:
        return int(self.correct.sum()), -self.loss


class Trials:
    """Fits on one representation's training rows. Dense features are standardised on those rows."""

    def __init__(self, plan: Plan, features: Representation) -> None:
        self._train = plan.filled(plan.train, features)
        self._validation = plan.filled(plan.validation, features)
        rows = self._train.rows
        feature_map = FeatureMap.fit(rows, scale=_scale(rows.is_sparse))
        self._learner = Learner(feature_map.view(rows), "logistic")
        self._held = feature_map.view(self._validation.rows)
        # Sparse rows are counts of unit length.
        self._first_C = 1.0 if rows.is_sparse else 1 / rows.n_features

    def best(self) -> Validated:
        labels, held_labels = self._train.values, self._validation.values
        tried: list[tuple[float, float, FittedModel, np.ndarray]] = []
        for step in range(_MOST_STEPS):
            C = self._first_C * _C_STEP**step
            model = self._learner.fit(labels, C, CONTROL_TOL, start=self._learner.latest)
            scores = model.scores(self._held)
            loss = -float(log_probabilities(scores)[np.arange(len(scores)), held_labels].mean())
            tried.append((loss, C, model, scores))
            if step and tried[-2][0] - loss < max(_LEAST_GAIN * loss, _LEAST_GAIN_IN_NATS):
                break
        loss, C, model, scores = min(tried, key=lambda each: each[0])
        trained = float(np.mean(model.predict(self._learner.rows) == labels))
        return Validated(C, model.decide(scores) == held_labels, loss, trained, model.certificate)

    def selectivity(self, task: Validated, rng: np.random.Generator) -> Estimate | None:
        """The task's validation accuracy, less that of the same probe on a random label per word type."""
        types, held_types = self._train.types, self._validation.types
        if types is None or held_types is None:
            return None
        labels = control_labels(np.concatenate([types, held_types]), self._train.values, rng)
        model = self._learner.fit(labels[: len(types)], task.C, CONTROL_TOL)
        return paired(
            task.correct, model.predict(self._held) == labels[len(types) :], self._validation.groups
        )


def refitted_predictions(plan: Plan, features: Representation, C: float, settings: Settings) -> np.ndarray:
    """A baseline's codes for the test rows, once refitted on the training and validation rows."""
    sample = plan.filled(plan.refit, features)
    fit = train(sample, replace(settings, Cs=(C,), scale=_scale(sample.rows.is_sparse)))
    return fit.model.predict(fit.mapped(plan.filled(plan.test, features).rows))


def _scale(is_sparse: bool) -> str:
    return "none" if is_sparse else "standard"
