"""The probe of a `peak` cell, which scores an input as its highest window of tokens.

Only the inputs have labels, so this is multiple-instance learning (as in MI-SVM; Andrews et al., 2002). The
first fit is on the inputs' means. Each further one takes every positive input's highest window so far,
against all the windows that have been a negative input's highest. A highest score runs higher than the
windows' own, so a last fit on the validation rows' peaks sets the slope and the intercept.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from linlens.data.feature_map import FeatureMap
from linlens.evaluation.examples import Examples
from linlens.evaluation.learners import CONTROL_TOL, Learner
from linlens.experiments.sweep.cells import CellFit, validation_losses
from linlens.experiments.sweep.setup import Setup
from linlens.fitting.fitted_model import FittedModel
from linlens.geometry.peaks import highest_windows, peak_vectors, window_vectors
from linlens.models.matrices import Matrix
from linlens.rows import as_rows

_WINDOWS = (1, 2, 4, 8, 16)
_ROUNDS = 2
# Over the number of features. On CLINC150 recall changes little from 5 to 20.
_C = 5.0
# A probe that ranks the validation rows backwards keeps its direction, and all but no confidence.
_LEAST_SLOPE = 1e-3


@dataclass(frozen=True, eq=False)
class Peak:
    """`direction` points to the positive class, in the states' own units.

    `calibration` is the slope and the intercept that turn a fit's peaks into scores.
    """

    window: int
    direction: np.ndarray
    calibration: tuple[float, float]

    def pooled(self, tokens: Matrix) -> np.ndarray:
        return peak_vectors(tokens.values(), tokens.bounds, self.direction, self.window)


class PeakLearner:
    def __init__(self, setup: Setup, tokens: Matrix) -> None:
        self._setup, self._tokens, self._states = setup, tokens, tokens.values()
        self._lengths, self._sign = np.diff(tokens.bounds), 1 if setup.focus.positive else -1
        self._means = np.array([part.mean(axis=0) for part in np.split(self._states, tokens.bounds[1:-1])])
        self.C = _C / self._states.shape[1]

    def best(self) -> tuple[Peak, CellFit]:
        """With the narrowest window whose validation loss is within a standard error of the lowest.

        In a long input a wide window takes in text around what is sought, which the validation rows may lack.
        """
        setup, count = self._setup, len(self._setup.folds)
        windows = [window for window in _WINDOWS if window <= max(np.median(self._lengths) / 2, 1)]
        models = self._fitted([setup.training.take(kept) for kept, _ in setup.folds], windows, CONTROL_TOL)
        by_model = zip(self._leads(models), np.repeat(windows, count), strict=True)
        peaks = self._sign * np.array(
            [highest_windows(each, self._tokens.bounds, w)[1] for each, w in by_model]
        )
        fold = np.repeat(np.arange(count), [len(held) for _, held in setup.folds])
        held = peaks.reshape(len(windows), count, -1)[:, fold, setup.validation.positions]
        calibrations = [self._calibration(each) for each in held]
        scores = [(a * each + b)[:, None] for each, (a, b) in zip(held, calibrations, strict=True)]
        losses = np.array([validation_losses(setup, each) for each in scores])
        excess = losses - losses[losses.mean(axis=1).argmin()]
        at = int(np.argmax(excess.mean(axis=1) <= excess.std(axis=1) / np.sqrt(excess.shape[1])))
        peak = Peak(windows[at], np.empty(0), calibrations[at])
        rows = setup.training.take(setup.cell_rows)
        peak, model = self.refitted(peak, rows, CONTROL_TOL)
        own = model.scores(peak.pooled(self._tokens)[rows.positions])
        return peak, CellFit.of(setup, self.C, model, scores[at], own)

    def refitted(self, peak: Peak, rows: Examples, tol: float) -> tuple[Peak, FittedModel]:
        """The same window and calibration, with the weights that these rows give."""
        (model,), (slope, intercept) = self._fitted([rows], [peak.window], tol), peak.calibration
        model = replace(model, coef=slope * model.coef, intercept=slope * model.intercept + intercept)
        return replace(peak, direction=self._sign * _raw_weights(model)[0]), model

    def _fitted(self, parts: Sequence[Examples], windows: Sequence[int], tol: float) -> list[FittedModel]:
        """For each window, a model of each part. They share their passes over the tokens."""
        models = [self._fit(self._means[part.positions], part.values, CONTROL_TOL) for part in parts]
        models, runs = models * len(windows), [(window, part) for window in windows for part in parts]
        chosen = [np.empty(0, np.intp)] * len(runs)
        for rounds_left in reversed(range(_ROUNDS)):
            scores = self._leads(models)
            for place, (window, part) in enumerate(runs):
                starts = highest_windows(scores[place], self._tokens.bounds, window)[0][part.positions]
                is_positive = part.values == self._setup.focus.positive
                chosen[place] = negatives = np.union1d(chosen[place], starts[~is_positive])
                starts = np.append(starts[is_positive], negatives)
                lengths = self._lengths[self._tokens.bounds.searchsorted(starts, "right") - 1]
                vectors = window_vectors(self._states, starts, np.minimum(lengths, window))
                values = (np.arange(len(starts)) < is_positive.sum()) == (self._sign > 0)
                models[place] = self._fit(vectors, values * 1, CONTROL_TOL if rounds_left else tol)
        return models

    def _fit(
        self, vectors: np.ndarray, values: np.ndarray, tol: float, C: float | None = None
    ) -> FittedModel:
        feature_map = FeatureMap.fit(as_rows(vectors), scale="standard")
        learner = Learner.of(feature_map.view(vectors), self._setup.training.target, self._setup.settings)
        return replace(learner.fit(values, C or self.C, tol), feature_map=feature_map)

    def _leads(self, models: Sequence[FittedModel]) -> np.ndarray:
        """[models, tokens]: each token's score, signed towards the positive class."""
        weights, intercepts = zip(*map(_raw_weights, models), strict=True)
        return self._sign * (
            np.array(weights, self._states.dtype) @ self._states.T
            + np.array(intercepts, self._states.dtype)[:, None]
        )

    def _calibration(self, peaks: np.ndarray) -> tuple[float, float]:
        model = self._fit(peaks[:, None], self._setup.validation.values, CONTROL_TOL, C=1.0)
        slope = max(float(_raw_weights(model)[0][0]), _LEAST_SLOPE)
        return slope, float(model.intercept[0] - slope * peaks.mean())


def _raw_weights(model: FittedModel) -> tuple[np.ndarray, float]:
    scaling = model.feature_map
    assert scaling is not None and scaling.spread is not None
    weights = model.coef[0] / scaling.spread
    return weights, float(model.intercept[0] - weights @ scaling.center)
