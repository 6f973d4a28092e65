"""What a score must be read against. Each control reuses the probe's prepared rows and its C."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from linlens.data.target import Target
from linlens.evaluation import metrics
from linlens.evaluation.experiments import Experiment, Trial
from linlens.evaluation.intervals import Sampling, Statistic
from linlens.evaluation.learners import CONTROL_TOL
from linlens.evaluation.samples import Sample
from linlens.evaluation.selection import Fit
from linlens.evaluation.splits import group_labels
from linlens.fitting.fitted_model import FittedModel
from linlens.geometry.scores import scores_of
from linlens.records.probe import Permutation
from linlens.records.progress import listening, report_progress
from linlens.records.scores import Control, Metric
from linlens.rows import Block, Rows
from linlens.rows.arrays import Array, cast, to_numpy
from linlens.rows.views.affine import weighted_sum


def controls_of(experiment: Experiment, constant: Control, *, fitted: bool) -> dict[str, Control]:
    """The constant answer always, the default controls if `fitted`, and the control task given word types."""
    numeric = experiment.target.classes is None
    wanted = {}
    if fitted:
        wanted["shuffled_labels"] = shuffled_control
        wanted["covariance" if numeric else "mean_difference"] = direction_control
    if experiment.final.sample.types is not None:
        wanted["control_task"] = control_task
    controls = {"mean" if numeric else "majority": constant}
    for done, (name, control) in enumerate(wanted.items()):
        report_progress("Controls", done, len(wanted))
        controls[name] = control(experiment)
    report_progress("Controls", len(wanted), len(wanted))
    return controls


def constant_answer(target: Target) -> np.generic:
    """The most frequent class, or the mean."""
    return target.values.mean() if target.classes is None else np.bincount(target.values).argmax()


def constant_control(experiment: Experiment) -> Control:
    # Under nested cross-validation each fold's own majority would be biased against its held-out rows.
    answer = constant_answer(experiment.final.sample.target)
    target = experiment.target
    what = "the mean" if target.classes is None else f"the most frequent class, {target.names[int(answer)]}"
    score = metrics.score_of(target.values, np.full(len(target), answer))
    return as_control(f"Always answers {what}.", score, experiment.score, experiment.sampling)


def shuffled_control(experiment: Experiment) -> Control:
    """Held-out labels are shuffled too: against true ones, a random direction can hit a cluster by luck."""
    rng = experiment.settings.generator("shuffled labels")
    labels = [
        (rng.permutation(t.fit.sample.values), rng.permutation(t.test.values)) for t in experiment.trials
    ]
    return _relabelled(experiment, labels, "The same probe and C, on labels shuffled across the rows.")


def control_task(experiment: Experiment) -> Control:
    """Hewitt and Liang (2019): each word type has one fixed random label."""
    pairs = [(trial.fit.sample.types, trial.test.types) for trial in experiment.trials]
    n_types = max(int(np.max(types)) for pair in pairs for types in pair if types is not None) + 1
    rng = experiment.settings.generator("control task")
    label_of = control_labels(np.arange(n_types), experiment.final.sample.values, rng)
    labels = [(label_of[train], label_of[test]) for train, test in pairs]
    return _relabelled(experiment, labels, "The same probe and C, on one random label for each word type.")


def control_labels(types: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each row, its type's label, drawn once with the frequencies of `labels`."""
    return rng.choice(labels, types.max() + 1)[types]


def direction_control(experiment: Experiment) -> Control:
    predicted = experiment.pooled(
        lambda trial: trial.fit.model.decide(scores_of(trial.rows, *moment_weights(trial.fit)))
    )
    description = "The nearest class mean: the direction between the means, with nothing fitted."
    if experiment.target.classes is None:
        description = "The direction of the features' covariance with the target, with only a slope fitted."
    score = metrics.score_of(experiment.target.values, predicted)
    return as_control(description, score, experiment.score, experiment.sampling)


def as_control(description: str, score: Statistic, probe: Statistic, sampling: Sampling) -> Control:
    metric: Metric = "r2" if score.most_rows is None else "accuracy"
    interval = metrics.interval_of(score, sampling)
    return Control(description, metric, score.value, interval, sampling.difference(probe, score))


def moment_weights(fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """The weights and intercepts that first moments alone give."""
    rows, values = fit.learner.rows, fit.sample.values
    if fit.model.classes is None:
        return _covariance_weights(rows, values)
    means = _class_means(rows, values)
    center = means.mean(axis=0)
    coef = means - center
    intercept = -coef @ center - 0.5 * np.sum(coef**2, axis=1)
    if len(means) == 2:
        coef, intercept = np.diff(coef, axis=0), np.diff(intercept)
    return coef, intercept


def directions_of(experiment: Experiment) -> dict[str, np.ndarray]:
    """What `ProbeResult.direction` gives: the final probe's, in the units of the raw features."""
    fit = experiment.final
    rows, values, feature_map = fit.sample.rows, fit.sample.values, fit.feature_map
    if fit.model.classes is None:
        found = {"mean_difference": _covariance(rows, values) / (values.var() or 1.0)}
    else:
        shares, means = np.bincount(values)[:, None] / len(values), _class_means(rows, values)
        from_rest = (means - shares.T @ means) / (1 - shares)
        found = {"mean_difference": from_rest[-len(fit.model.coef) :]}
    if feature_map.degree == 1:
        found["probe"] = fit.model.coef / (1.0 if feature_map.spread is None else feature_map.spread)
    return {kind: experiment.towards_positive(weights.T).T for kind, weights in found.items()}


def permutation_test(experiment: Experiment, count: int) -> Permutation:
    """`p = (1 + permutations that score at least as well) / (1 + count)`.

    Where the held-out rows never train, the probe does not depend on their labels, and permuting those alone
    is an exact test. Under cross-validation every label also trains, so each permutation is refitted.
    """
    rng, nested = experiment.settings.generator("permutations"), experiment.evaluation == "nested"
    permuted_score = _refitted_score if nested else _fixed_score
    null, observed = np.empty(count), experiment.score.value
    if nested:  # the refits have no threshold
        observed = metrics.score_of(
            experiment.target.values, experiment.final.model.decide(experiment.scores)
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


def _permuted_sample(sample: Sample, rng: np.random.Generator) -> np.ndarray:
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
    test = experiment.trials[0].test
    values = np.tile(_permuted_sample(test, rng), len(experiment.trials))
    return metrics.score_of(values, experiment.predicted).value


def _refitted_score(experiment: Experiment, rng: np.random.Generator) -> float:
    """Labels move within their fold, which keeps it stratified: otherwise the null would score too low."""
    # Rows that no fold holds out, as of a class with one row, keep their labels.
    samples = [sample for trial in experiment.trials for sample in (trial.fit.sample, trial.test)]
    values = np.empty(max(sample.positions[-1] for sample in samples) + 1, samples[0].values.dtype)
    for sample in samples:
        values[sample.positions] = sample.values
    for trial in experiment.trials:
        values[trial.test.positions] = _permuted_sample(trial.test, rng)
    predicted = experiment.pooled(lambda t: _refit(t, values[t.fit.sample.positions]).predict(t.rows))
    return metrics.score_of(values[experiment.pooled(lambda t: t.test.positions)], predicted).value


def _refit(trial: Trial, values: np.ndarray) -> FittedModel:
    with listening(None):
        return trial.fit.learner.fit(values, trial.fit.C, CONTROL_TOL, rough=True)


def _relabelled(
    experiment: Experiment, labels: list[tuple[np.ndarray, np.ndarray]], description: str
) -> Control:
    """`labels` has each trial's training and held-out labels."""
    trained, predicted = [], []
    for trial, (values, _) in zip(experiment.trials, labels, strict=True):
        model = _refit(trial, values)
        trained.append(metrics.score_of(values, model.predict(trial.fit.learner.rows)).value)
        predicted.append(model.predict(trial.rows))
    score = metrics.score_of(np.concatenate([held for _, held in labels]), np.concatenate(predicted))
    control = as_control(description, score, experiment.score, experiment.sampling)
    return replace(control, train_score=float(np.mean(trained)))


def _covariance_weights(rows: Rows, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centred, direction = values - values.mean(), _covariance(rows, values)
    along = scores_of(rows, direction, np.zeros(1))[:, 0]
    slope = np.mean((along - along.mean()) * centred) / along.var() if along.var() > 0 else 0.0
    return slope * direction, np.array([values.mean() - slope * along.mean()])


def _covariance(rows: Rows, values: np.ndarray) -> np.ndarray:
    """Of each feature with the values, as one row."""
    return to_numpy(rows.scan(weighted_sum, rows.attach((values - values.mean()) / len(values)))[0])[None]


def _class_means(rows: Rows, codes: np.ndarray) -> np.ndarray:
    counts = np.bincount(codes)
    (sums,) = rows.scan(_class_sums, rows.attach(codes), rows.place(np.arange(len(counts))))
    return to_numpy(sums).T / counts[:, None]


def _class_sums(block: Block, codes: Array, classes: Array) -> tuple[Array]:
    return (block.transpose_times(cast(codes[:, None] == classes, "float64")),)
