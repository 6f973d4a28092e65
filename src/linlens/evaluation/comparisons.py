"""The probe beside something else: another test set, another representation, or its fits on other rows."""

from __future__ import annotations

from itertools import combinations

import numpy as np

from linlens.evaluation import metrics
from linlens.evaluation.controls import constant_answer, moment_weights
from linlens.evaluation.experiments import Experiment, run_experiment
from linlens.evaluation.independence import with_repeats_joined
from linlens.evaluation.intervals import Sampling
from linlens.evaluation.learners import CONTROL_TOL
from linlens.evaluation.samples import Sample
from linlens.evaluation.selection import Fit
from linlens.evaluation.settings import Settings
from linlens.evaluation.splits import make_folds
from linlens.evaluation.verdict import Evidence, conclusion_of
from linlens.geometry.point_metrics import rankings
from linlens.records.probe import Stability, Transfer, Versus
from linlens.records.progress import listening

# With this many, a product costs more than gathering its rows.
_MANY_OUTPUTS = 16


def transfer_to(fit: Fit, name: str, sample: Sample, settings: Settings) -> tuple[Transfer, bool]:
    """Also whether the probe does clearly worse than chance there."""
    sample, scores = with_repeats_joined(sample, settings), fit.model.scores(fit.mapped(sample.rows))
    predicted, sampling = fit.decide(scores), Sampling(sample.groups)
    ranking = None if fit.model.classes is None else rankings(scores, settings.probabilistic)
    score = metrics.score_of(sample.values, predicted)
    baseline = metrics.score_of(sample.values, np.full(len(sample), constant_answer(fit.sample.target)))
    transfer = Transfer(name, len(sample), score.value, metrics.interval_of(score, sampling), baseline.value)
    return transfer, Evidence(sample.values, predicted, ranking, sampling).side_of_chance() < 0


def compare_representation(experiment: Experiment, data: Sample, test: Sample | None) -> Versus:
    """Splits depend on the labels, groups and seed alone, so both probes are scored on the same rows."""
    other = run_experiment(data, test, experiment.settings)
    difference = experiment.sampling.difference(experiment.score, other.score)
    return Versus(
        features=data.rows.n_features,
        C=other.final.C,
        certificate=other.final.model.certificate,
        score=other.score.value,
        interval=metrics.interval_of(other.score, other.sampling),
        difference=difference,
        conclusion=conclusion_of(difference),
    )


def stability_of(fit: Fit, settings: Settings) -> Stability:
    folds = [] if fit.choice is None else fit.choice.fold_coefs
    cosines = [found for pair in combinations(folds, 2) if (found := _cosine(*pair)) is not None]
    sample = fit.sample
    with listening(None):
        # No warm start: it would pull both halves towards the one direction.
        halves = [
            _weights_from(fit, kept)
            for kept, _ in make_folds(sample.target.strata, sample.groups, 2, settings.generator("halves"))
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
