"""How much a probe's direction changes when it is fitted on other rows."""

from __future__ import annotations

from itertools import combinations

import numpy as np

from linlens.evaluation.controls import moment_weights
from linlens.evaluation.learners import CONTROL_TOL
from linlens.evaluation.selection import Fit
from linlens.evaluation.settings import Settings
from linlens.evaluation.splits import split_folds
from linlens.records.probe import Stability
from linlens.records.progress import listening

# With this many, a product costs more than gathering its rows.
_MANY_OUTPUTS = 16


def stability_of(fit: Fit, settings: Settings) -> Stability:
    folds = [] if fit.choice is None else fit.choice.fold_coefs
    cosines = [found for pair in combinations(folds, 2) if (found := _cosine(*pair)) is not None]
    with listening(None):
        # No warm start: it would pull both halves towards the one direction.
        halves = [
            _weights_from(fit, kept) for kept, _ in split_folds(fit.sample, 2, settings.generator("halves"))
        ]
    return Stability(
        fold_cosine=float(np.mean(cosines)) if cosines else None,
        lowest_fold_cosine=min(cosines, default=None),
        # Two of k folds share k - 2 of the k - 1 parts that each trains on.
        noise_cosine=(len(folds) - 2) / (len(folds) - 1) if cosines else None,
        split_half_cosine=_cosine(*halves) if len(halves) == 2 else None,
        mean_difference_cosine=_cosine(fit.model.coef, moment_weights(fit)[0]),
    )


def _weights_from(fit: Fit, kept: np.ndarray) -> np.ndarray:
    learner, values, outputs = fit.learner, fit.sample.values, len(fit.model.coef)
    if outputs >= _MANY_OUTPUTS and len(np.unique(values[kept])) == outputs:
        return learner.on_rows(kept).fit(values[np.sort(kept)], fit.C, CONTROL_TOL, rough=True).coef
    return learner.fit(values, fit.C, CONTROL_TOL, among=kept, rough=True).coef


def _cosine(first: np.ndarray, second: np.ndarray) -> float | None:
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    defined = lengths > 0
    if not defined.any():
        return None
    return float(np.clip(np.sum(first * second, axis=1)[defined] / lengths[defined], -1, 1).mean())
