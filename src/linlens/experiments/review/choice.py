"""Choose the scaling and C on a sample, by left-out scores where the classes can share a Hessian.

Elsewhere it takes real folds. A step for each class undoes less and less of a row's own pull as C grows, so
its scores would go on improving while the model learns the wrong labels by heart.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from linlens.data.feature_map import FeatureMap
from linlens.data.target import class_target
from linlens.evaluation.samples import Sample
from linlens.evaluation.settings import Settings
from linlens.evaluation.splits import Split, hold_out, make_folds
from linlens.experiments.review.left_out import can_couple, stepped
from linlens.experiments.review.mistakes import robust_loss
from linlens.experiments.review.newton_step import CentredRows
from linlens.geometry.scores import log_probabilities, scores_of
from linlens.records.progress import listening, report_progress
from linlens.rows import Rows
from linlens.rows.arrays import to_numpy
from linlens.rows.views.affine import weighted_sum
from linlens.solve import Problem, Solution, prepare, solve, state_problem
from linlens.solve.path import SELECTION_TOL

# C multiplies a sum, so its best value hardly moves with the number of rows, and a sample can choose it.
_MOST_ROWS = 10_000
# With more features than this, the sample has this many rows, and the Hessian that side.
_WIDEST = 1500
_MOST_CLASSES = 12
_COUPLED_WORK = 2e9
_FOLDS = 4
_RATIO = 10**0.5
_MOST_STEPS = 12
# Log losses this close, in nats over the whole sample, are a tie, which the smaller C wins.
_TIE = 2.0
_STAGE = "Choosing C"


def choose(data: Sample, scales: tuple[str, ...], settings: Settings) -> tuple[str, float]:
    """The groups of `data` are its blocks."""
    if len(scales) == 1 and settings.Cs is not None and len(settings.Cs) == 1:
        return scales[0], settings.Cs[0]
    sample = _sample(data, settings.generator("choosing"))
    losses: dict[tuple[str, float], float] = {}
    for scale in scales:
        report_progress(_STAGE, scales.index(scale), len(scales))
        path = _Path(FeatureMap.fit(sample.rows, scale=scale).view(sample.rows), sample, settings)
        with listening(None):
            found = {C: path.loss(C) for C in settings.Cs} if settings.Cs else path.around_the_best()
        losses |= {(scale, C): found[C] for C in sorted(found)}
    report_progress(_STAGE, 1, 1)
    return next(option for option, loss in losses.items() if loss <= min(losses.values()) + _TIE)


class _Path:
    def __init__(self, rows: Rows, sample: Sample, settings: Settings) -> None:
        target = class_target(sample.values, len(sample))
        self._problem = state_problem(prepare(rows), target, "logistic", 1.0, np.ones(len(sample)))
        self._coordinates, self._blocks = CentredRows(rows), np.asarray(sample.groups)
        self._folds: list[Split] = []
        if not can_couple(self._coordinates, target.n_classes, _COUPLED_WORK):
            self._folds = make_folds(target.values, self._blocks, _FOLDS, settings.generator("folds"))
        self._latest: dict[int, Solution] = {}

    def loss(self, C: float) -> float:
        problem, codes = replace(self._problem, C=C), self._problem.target.values
        if not self._folds:
            scores, _ = stepped(self._coordinates, self._fitted(problem, 0), problem, self._blocks)
            return robust_loss(log_probabilities(scores), codes)
        parts = [
            self._fitted(replace(problem, weights=np.bincount(train, minlength=len(codes)) * 1.0), fold)[held]
            for fold, (train, held) in enumerate(self._folds)
        ]
        held_out = np.concatenate([held for _, held in self._folds])
        return robust_loss(log_probabilities(np.concatenate(parts)), codes[held_out])

    def _fitted(self, problem: Problem, fold: int) -> np.ndarray:
        found = solve(problem, tol=SELECTION_TOL, start=self._latest.get(fold), polish=False, rough=True)
        self._latest[fold] = replace(found, curvature=None)
        return scores_of(problem.design.source, found.coef, found.intercept)

    def around_the_best(self) -> dict[float, float]:
        """Up from where a row moves its own score by about 1, until the loss rises; then down, if that pays.

        The way up crosses plateaus, since a signal in a narrow direction shows only at a large C.
        """
        start = 1 / (np.trace(self._coordinates.mean_square[:-1, :-1]) or 1.0)
        losses: dict[float, float] = {}
        for step in range(_MOST_STEPS):
            C = float(f"{start * _RATIO**step:.2g}")
            losses[C] = self.loss(C)
            if losses[C] > min(losses.values()) + _TIE:
                break
        for step in range(1, _MOST_STEPS):
            if any(loss <= losses[min(losses)] + _TIE / 2 for C, loss in losses.items() if min(losses) < C):
                break
            C = float(f"{start / _RATIO**step:.2g}")
            losses[C] = self.loss(C)
        return losses


def _sample(data: Sample, rng: np.random.Generator) -> Sample:
    kept = np.arange(len(data))
    if data.target.n_classes > _MOST_CLASSES:
        kept = np.flatnonzero(np.isin(data.values, _neighbouring_classes(data, rng)))
    most = _MOST_ROWS if data.rows.n_features <= _WIDEST else _WIDEST
    if len(kept) > most:
        kept = kept[hold_out(data.values[kept], None, 1 - most / len(kept), rng)[0]]
    return data if len(kept) == len(data) else data.take(kept)


def _neighbouring_classes(data: Sample, rng: np.random.Generator) -> np.ndarray:
    """Those that lie furthest towards one class. Classes drawn at random would be too easy to tell apart."""
    rows, is_member = data.rows, data.values == rng.choice(data.values)
    (direction,) = rows.scan(weighted_sum, rows.attach(is_member / is_member.sum() - 1 / len(data)))
    along = scores_of(rows, to_numpy(direction)[None], np.zeros(1))[:, 0]
    # The means are shrunk, so that classes of a row or two do not fill the sample.
    nearness = np.bincount(data.values, along - along.mean()) / (np.bincount(data.values) + _MOST_CLASSES)
    return np.argsort(-nearness, kind="stable")[:_MOST_CLASSES]
