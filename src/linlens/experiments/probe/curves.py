"""How the probe does with fewer rows: the learning curve and the online code length, from the same fits.

The training rows are put in one random order, and a probe is fitted to ever longer prefixes of it. Scored
on the held-out rows, those give the learning curve. Scored on the rows that come next, they give the code
length of Voita and Titov (2020): `bits = t_1 log2 K + sum_i -log2 p_i(labels of block i + 1)`.
"""

from __future__ import annotations

import math
from itertools import pairwise

import numpy as np

from linlens.evaluation import metrics
from linlens.evaluation.learners import CONTROL_TOL, Learner
from linlens.evaluation.runs import Experiment
from linlens.evaluation.selection import Fit
from linlens.fitting.fitted_model import FittedModel
from linlens.geometry.scores import log_probabilities
from linlens.records.probe import CodeLength, LearningPoint
from linlens.records.progress import listening

_SHARES = (0.001, 0.002, 0.004, 0.008, 0.016, 0.032, 0.0625, 0.125, 0.25, 0.5, 1.0)
_FEWEST_ROWS = 2
_FEWEST_ROWS_ON_CURVE = 10


class Prefixes:
    """Probes on the first rows of the order, each fitted once, with the scaling and C of the whole."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._orders: dict[Fit, np.ndarray] = {}
        self._models: dict[tuple[Fit, int], FittedModel] = {}

    def learning_curve(self) -> tuple[LearningPoint, ...]:
        experiment, points = self._experiment, []
        for share in _SHARES:
            counts = [round(share * len(run.fit.sample)) for run in experiment.runs]
            if min(counts) < _FEWEST_ROWS_ON_CURVE and share < 1:
                continue
            trained, predicted = [], []
            for run, count in zip(experiment.runs, counts, strict=True):
                model, seen = self._model(run.fit, count), self._span(run.fit, 0, count)
                fitted = model.predict(run.fit.learner.rows.select(seen))
                trained.append(metrics.score_of(run.fit.sample.values[seen], fitted).value)
                predicted.append(model.predict(run.rows))
            score = metrics.score_of(experiment.held.values, np.concatenate(predicted))
            interval = metrics.interval_of(score, experiment.held.sampling)
            points.append(
                LearningPoint(round(np.mean(counts)), float(np.mean(trained)), score.value, interval)
            )
        return tuple(points)

    def code_length(self) -> CodeLength:
        fit = self._experiment.final
        total, n_classes = len(fit.sample), len(fit.sample.target.names)
        ends = sorted({max(round(share * total), _FEWEST_ROWS) for share in _SHARES})
        bits = [ends[0] * math.log2(n_classes)]
        for start, end in pairwise(ends):
            block, model = self._span(fit, start, end), self._model(fit, start)
            scores = model.scores(fit.learner.rows.select(block))
            bits.append(_bits(model, scores, fit.sample.values[block], start, n_classes))
        uniform = total * math.log2(n_classes)
        return CodeLength(sum(bits), uniform, uniform / sum(bits), tuple(ends), tuple(bits))

    def _span(self, fit: Fit, start: int, end: int) -> np.ndarray:
        if fit not in self._orders:
            rng, groups = self._experiment.settings.generator("order"), fit.sample.groups
            order = rng.permutation(len(fit.sample))
            if groups is not None:
                order = order[np.argsort(rng.permutation(groups.max() + 1)[groups[order]], kind="stable")]
            self._orders[fit] = order
        return np.sort(self._orders[fit][start:end])

    def _model(self, fit: Fit, count: int) -> FittedModel:
        if count == len(fit.sample):
            return fit.model
        if (fit, count) not in self._models:
            seen = self._span(fit, 0, count)
            with listening(None):
                rows = fit.learner.rows.select(seen)
                learner = Learner.of(rows, fit.sample.target, self._experiment.settings)
                self._models[fit, count] = learner.fit(fit.sample.values[seen], fit.C, CONTROL_TOL)
        return self._models[fit, count]


def _bits(model: FittedModel, scores: np.ndarray, codes: np.ndarray, rows_seen: int, n_classes: int) -> float:
    """A class that has not yet occurred would cost infinitely much, so it gets Laplace's `1 / (rows + K)`."""
    assert model.classes is not None
    escape = 1 / (rows_seen + n_classes)
    logarithms = np.full((len(codes), n_classes), math.log(escape))
    logarithms[:, model.classes] = math.log1p(-escape * (n_classes - len(model.classes))) + (
        log_probabilities(scores) if len(model.classes) > 1 else 0
    )
    return float(-logarithms[np.arange(len(codes)), codes].sum() / math.log(2))
