"""A fitted probe's threshold and scope, set on each training row's score from a fit that left it out.

The folds' weights are smaller than those fitted on all rows, so only their directions are used.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from linlens.errors import InputError
from linlens.evaluation.learners import CONTROL_TOL
from linlens.evaluation.rare_classes import CLEARANCE, Cut, cut_at, distinct_negatives
from linlens.evaluation.settings import Settings
from linlens.evaluation.splits import split_folds
from linlens.fitting.abstention import Scope, squared_distances
from linlens.fitting.fitted_model import FittedModel
from linlens.geometry.scores import scores_of
from linlens.geometry.vectors import lengths
from linlens.records.progress import listening
from linlens.rows import Block, Rows
from linlens.rows.arrays import Array, cast, to_numpy

if TYPE_CHECKING:
    from linlens.evaluation.selection import Fit

# A fit on few rows is clearly worse without a fifth of them, and cheap to repeat more often.
_FOLDS, _FOLDS_OF_FEW, _FEW_ROWS = 5, 10, 2000
# The share to refuse may be this far below one row in `n + 1`. Further out, the tail is a guess.
_LEAST_REFUSED_ROWS = 0.5

Fold = tuple[np.ndarray, np.ndarray, FittedModel]


def fold_fits(fit: Fit, settings: Settings) -> Iterator[Fold]:
    """Each fold's training rows, left-out rows and model. A warm start would remember the left-out rows."""
    count = _FOLDS_OF_FEW if len(fit.sample) < _FEW_ROWS else _FOLDS
    for kept, held in split_folds(fit.sample, count, settings.generator("left out")):
        with listening(None):
            model = fit.learner.fit(fit.sample.values, fit.C, CONTROL_TOL, among=kept, rough=True)
        yield kept, held, model


def cut_of(fit: Fit, folds: list[Fold], settings: Settings) -> Cut:
    rows, target = fit.learner.rows, fit.sample.target
    own, left_out = fit.model.scores(rows)[:, 0], np.full(len(target), np.nan)
    for kept, held, model in folds:
        along = scores_of(rows, _unit(model.coef), np.zeros(1))[:, 0]
        left_out[held] = own.mean() + lengths(fit.model.coef)[0] * (along[held] - along[kept].mean())
    negatives = distinct_negatives(fit.sample, settings, ~np.isnan(left_out))
    # Coarse features give rows one score, which the folds blur. The model's own scores show such a tie.
    cuts = [cut_at(scores[negatives], target, settings) for scores in (left_out, own)]
    stricter = max if fit.sample.values[negatives[0]] == 0 else min
    return stricter(cuts, key=lambda cut: cut.threshold)


def scope_of(fit: Fit, folds: list[Fold], share: float) -> Scope:
    """A row is familiar if it lies far along a class's weights and near its mean, each in its own spread.

    `ratio * u_k . (x - m) - ||x - m_k||^2` is a constant less `||x - (m_k + ratio u_k / 2)||^2`.
    """
    rows, codes, found = fit.learner.rows, fit.sample.values, []
    if (count := sum(len(held) for _, held, _ in folds)) + 1 < _LEAST_REFUSED_ROWS / share:
        raise InputError(
            f"abstain={share:g} needs at least {math.ceil(_LEAST_REFUSED_ROWS / share) - 1:,} training rows "
            f"that can be left out in turn; there are {count:,}. Add rows, or raise abstain."
        )
    for kept, held, model in folds:
        units, part = _towards_classes(model), rows.select(held)
        means = class_means(rows.select(kept), codes[kept])
        found.append([scores_of(part, units, -units @ means.mean(axis=0)), squared_distances(part, means)])
    along, distances = np.concatenate(found, axis=1)
    own = np.arange(count), codes[np.concatenate([held for _, held, _ in folds])]
    ratio = distances[own].std() / (along[own].std() or np.inf)
    familiarity = (ratio * along - distances).max(axis=1)
    # A new row takes any of n + 1 places among these. Below the last, the tail is taken to be normal.
    beyond = min(special.ndtri(share) - special.ndtri(1 / (count + 1)), 0.0)
    least = np.quantile(familiarity, share, method="weibull") + beyond * familiarity.std()
    least -= CLEARANCE * (np.ptp(familiarity) or 1.0)
    steps, means = ratio / 2 * _towards_classes(fit.model), class_means(rows, codes)
    limits = np.sum(steps * (2 * (means - means.mean(axis=0)) + steps), axis=1) - least
    return Scope(share, means + steps, limits)


def class_means(rows: Rows, codes: np.ndarray) -> np.ndarray:
    counts = np.bincount(codes)
    (sums,) = rows.scan(_class_sums, rows.attach(codes), rows.place(np.arange(len(counts))))
    return to_numpy(sums).T / counts[:, None]


def _class_sums(block: Block, codes: Array, classes: Array) -> tuple[Array]:
    return (block.transpose_times(cast(codes[:, None] == classes, "float64")),)


def _towards_classes(model: FittedModel) -> np.ndarray:
    return _unit(np.vstack([-model.coef, model.coef]) if len(model.coef) == 1 else model.coef)


def _unit(weights: np.ndarray) -> np.ndarray:
    norms = lengths(weights)
    return weights / np.where(norms > 0, norms, 1.0)[:, None]
