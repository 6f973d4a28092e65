"""The probe beside something else: another test set, or another representation of the same rows."""

from __future__ import annotations

import numpy as np

from linlens.probing import metrics
from linlens.probing.controls import constant_answer
from linlens.probing.experiments import Experiment, run_experiment
from linlens.probing.intervals import Sampling
from linlens.probing.samples import Sample
from linlens.probing.selection import Fit
from linlens.probing.verdict import conclusion_of
from linlens.records.probe import Transfer, Versus


def transfer_to(fit: Fit, name: str, sample: Sample) -> Transfer:
    score = metrics.score_of(sample.values, fit.model.predict(fit.mapped(sample.rows)))
    baseline = metrics.score_of(sample.values, np.full(len(sample), constant_answer(fit.sample.target)))
    interval = metrics.interval_of(score, Sampling(sample.groups))
    return Transfer(name, len(sample), score.value, interval, baseline.value)


def compare_representation(experiment: Experiment, data: Sample, test: Sample | None) -> Versus:
    """Splits depend on the labels and the seed alone, so both probes are scored on the same rows."""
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
