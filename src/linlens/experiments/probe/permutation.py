"""A p-value from permutations of the labels that respect groups and copies."""

from __future__ import annotations

import numpy as np

from linlens.evaluation import metrics
from linlens.evaluation.controls import refitted
from linlens.evaluation.examples import Examples
from linlens.evaluation.runs import Experiment
from linlens.evaluation.splits import group_labels
from linlens.records.probe import Permutation
from linlens.records.progress import report_progress


def permutation_test(experiment: Experiment, count: int) -> Permutation:
    """`p = (1 + permutations that score at least as well) / (1 + count)`.

    Where the held-out rows never train, the probe does not depend on their labels, and permuting those alone
    is an exact test. Under cross-validation every label also trains, so each permutation is refitted.
    """
    rng, nested = experiment.settings.generator("permutations"), experiment.scheme == "nested"
    permuted_score = _refitted_score if nested else _fixed_score
    null, observed = np.empty(count), experiment.held.score.value
    if nested:  # the refits have no threshold
        observed = metrics.score_of(
            experiment.held.values, experiment.final.model.decide(experiment.held.scores)
        ).value
    for done in range(count):
        report_progress("Permutations", done, count)
        null[done] = permuted_score(experiment, rng)
    report_progress("Permutations", count, count)
    how = "and each outer fold refitted at its own C" if nested else "against the fitted probe's predictions"
    return Permutation(
        count=count,
        p_value=(1 + int(np.sum(null >= observed))) / (1 + count),
        null_mean=float(null.mean()),
        null_high=float(np.quantile(null, 0.95)),
        description=f"{'All' if nested else 'The held-out'} labels were permuted {count:,} times, {how}.",
    )


def permuted(values: np.ndarray, groups: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """Labels that belong to whole groups are permuted between groups, and others within their group."""
    if groups is None:
        return rng.permutation(values)
    if whole := group_labels(values, groups):
        labels, member_of = whole
        return rng.permutation(labels)[member_of]
    result = np.empty_like(values)
    result[np.argsort(groups, kind="stable")] = values[np.lexsort((rng.random(len(values)), groups))]
    return result


def _permuted_sample(sample: Examples, rng: np.random.Generator) -> np.ndarray:
    """Copies whose labels differ trade them, as a block, with other rows that are repeated as often."""
    values, groups = sample.values, sample.groups
    if groups is None or not sample.only_repeats or group_labels(values, groups):
        return permuted(values, groups, rng)
    sizes, result = np.bincount(groups)[groups], np.empty_like(values)
    result[np.lexsort((groups, sizes))] = values[
        np.lexsort((rng.permutation(groups.max() + 1)[groups], sizes))
    ]
    return result


def _fixed_score(experiment: Experiment, rng: np.random.Generator) -> float:
    test = experiment.runs[0].test
    values = np.tile(_permuted_sample(test, rng), len(experiment.runs))
    return metrics.score_of(values, experiment.held.predicted).value


def _refitted_score(experiment: Experiment, rng: np.random.Generator) -> float:
    """Labels move within their fold, which keeps it stratified: otherwise the null would score too low."""
    # Rows that no fold holds out, as of a class with one row, keep their labels.
    samples = [sample for run in experiment.runs for sample in (run.fit.sample, run.test)]
    values = np.empty(max(sample.positions[-1] for sample in samples) + 1, samples[0].values.dtype)
    for sample in samples:
        values[sample.positions] = sample.values
    for run in experiment.runs:
        values[run.test.positions] = _permuted_sample(run.test, rng)
    predicted = experiment.pooled(lambda t: refitted(t, values[t.fit.sample.positions]).predict(t.rows))
    return metrics.score_of(values[experiment.held.examples.positions], predicted).value
