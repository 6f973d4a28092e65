"""What a score must be read against. Each control reuses the probe's prepared rows and its C."""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations

import numpy as np

from linlens.data.target import Target
from linlens.evaluation import metrics
from linlens.evaluation.evaluate import as_control
from linlens.evaluation.learners import CONTROL_TOL
from linlens.evaluation.left_out import class_means
from linlens.evaluation.runs import Experiment, Run
from linlens.evaluation.selection import Fit
from linlens.evaluation.settings import Settings
from linlens.evaluation.splits import split_folds
from linlens.fitting.fitted_model import FittedModel
from linlens.geometry.scores import scores_of
from linlens.records.probe import Stability
from linlens.records.progress import listening, report_progress
from linlens.records.scores import Control
from linlens.rows import Rows
from linlens.rows.arrays import to_numpy
from linlens.rows.views.affine import weighted_sum
from linlens.rows.views.used_columns import used_columns, widened

# With this many, a product costs more than gathering its rows.
_MANY_OUTPUTS = 16


def controls_of(experiment: Experiment, constant: Control, *, fitted: bool) -> dict[str, Control]:
    """The constant answer always, the default controls if `fitted`, and the control task given word types."""
    numeric = experiment.held.target.classes is None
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


def shuffled_control(experiment: Experiment) -> Control:
    """Held-out labels are shuffled too: against true ones, a random direction can hit a cluster by luck."""
    rng = experiment.settings.generator("shuffled labels")
    labels = [(rng.permutation(t.fit.sample.values), rng.permutation(t.test.values)) for t in experiment.runs]
    return _relabelled(experiment, labels, "The same probe and C, on labels shuffled across the rows.")


def control_task(experiment: Experiment) -> Control:
    """Hewitt and Liang (2019): each word type has one fixed random label."""
    pairs = [(run.fit.sample.types, run.test.types) for run in experiment.runs]
    n_types = max(int(np.max(types)) for pair in pairs for types in pair if types is not None) + 1
    rng = experiment.settings.generator("control task")
    label_of = control_labels(np.arange(n_types), experiment.final.sample.values, rng)
    labels = [(label_of[train], label_of[test]) for train, test in pairs]
    return _relabelled(experiment, labels, "The same probe and C, on one random label for each word type.")


def control_labels(types: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each row, its type's label, drawn once with the frequencies of `labels`."""
    return rng.choice(labels, types.max() + 1)[types]


def direction_control(experiment: Experiment) -> Control:
    def decided(run: Run) -> np.ndarray:
        weights = moment_weights(run.fit.learner.rows, run.fit.sample.target)
        return run.fit.model.decide(scores_of(run.rows, *weights))

    description = "The nearest class mean: the direction between the means, with nothing fitted."
    if experiment.held.target.classes is None:
        description = "The direction of the features' covariance with the target, with only a slope fitted."
    score = metrics.score_of(experiment.held.values, experiment.pooled(decided))
    return as_control(description, score, experiment.held.score, experiment.held.sampling)


def moment_weights(rows: Rows, target: Target) -> tuple[np.ndarray, np.ndarray]:
    """The weights and intercepts that first moments alone give."""
    if used := used_columns(rows):
        coef, intercept = moment_weights(used[0], target)
        return widened(coef, used[1], rows.n_features), intercept
    values = target.values
    if target.classes is None:
        return _covariance_weights(rows, values)
    means = class_means(rows, values)
    center = means.mean(axis=0)
    coef = means - center
    intercept = -coef @ center - 0.5 * np.sum(coef**2, axis=1)
    if len(means) == 2:
        coef, intercept = np.diff(coef, axis=0), np.diff(intercept)
    return coef, intercept


def directions_of(experiment: Experiment) -> dict[str, np.ndarray]:
    """What `ProbeResult.direction` gives: its model's, in the units of the raw features."""
    fit = experiment.shipped or experiment.final
    found = {"mean_difference": _mean_difference(fit.sample.rows, fit.sample.target)}
    if fit.feature_map.degree == 1:
        found["probe"] = fit.direction
    if len(fit.model.coef) > 1:
        return found
    sign = -1 if experiment.focus.positive == 0 else 1
    return {kind: sign * weights[0] for kind, weights in found.items()}


def _mean_difference(rows: Rows, target: Target) -> np.ndarray:
    """Each class's mean less that of the rest; or for a number, the change in the mean per unit."""
    if used := used_columns(rows):
        return widened(_mean_difference(used[0], target), used[1], rows.n_features)
    values = target.values
    if target.classes is None:
        return _covariance(rows, values) / (values.var() or 1.0)
    shares, means = np.bincount(values)[:, None] / len(values), class_means(rows, values)
    return ((means - shares.T @ means) / (1 - shares))[-target.outputs :]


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
        mean_difference_cosine=_cosine(
            fit.model.coef, moment_weights(fit.learner.rows, fit.sample.target)[0]
        ),
    )


def _weights_from(fit: Fit, kept: np.ndarray) -> np.ndarray:
    learner, values, outputs = fit.learner, fit.sample.values, len(fit.model.coef)
    if outputs >= _MANY_OUTPUTS and len(np.unique(values[kept])) == outputs:
        return learner.on_rows(kept).fit(values[np.sort(kept)], fit.C, CONTROL_TOL, rough=True).coef
    return learner.fit(values, fit.C, CONTROL_TOL, among=kept, rough=True).coef


def _cosine(first: np.ndarray, second: np.ndarray) -> float | None:
    lengths = np.sqrt(np.vecdot(first, first)) * np.sqrt(np.vecdot(second, second))
    defined = lengths > 0
    if not defined.any():
        return None
    return float(np.clip(np.vecdot(first, second)[defined] / lengths[defined], -1, 1).mean())


def refitted(run: Run, values: np.ndarray) -> FittedModel:
    with listening(None):
        return run.fit.learner.fit(values, run.fit.C, CONTROL_TOL, rough=True)


def _relabelled(
    experiment: Experiment, labels: list[tuple[np.ndarray, np.ndarray]], description: str
) -> Control:
    """`labels` has each run's training and held-out labels."""
    trained, predicted = [], []
    for run, (values, _) in zip(experiment.runs, labels, strict=True):
        model = refitted(run, values)
        trained.append(metrics.score_of(values, model.predict(run.fit.learner.rows)).value)
        predicted.append(model.predict(run.rows))
    score = metrics.score_of(np.concatenate([held for _, held in labels]), np.concatenate(predicted))
    control = as_control(description, score, experiment.held.score, experiment.held.sampling)
    return replace(control, train_score=float(np.mean(trained)))


def _covariance_weights(rows: Rows, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centred, direction = values - values.mean(), _covariance(rows, values)
    along = scores_of(rows, direction, np.zeros(1))[:, 0]
    slope = np.mean((along - along.mean()) * centred) / along.var() if along.var() > 0 else 0.0
    return slope * direction, np.array([values.mean() - slope * along.mean()])


def _covariance(rows: Rows, values: np.ndarray) -> np.ndarray:
    """Of each feature with the values, as one row."""
    return to_numpy(rows.scan(weighted_sum, rows.attach((values - values.mean()) / len(values)))[0])[None]
