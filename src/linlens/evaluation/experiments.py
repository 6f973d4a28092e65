"""Which rows train and which are held out, and the held-out predictions that result.

One test set gives one trial. Nested cross-validation gives one for each outer fold and MTEB's protocol one
for each draw; their predictions are pooled, so that every later figure is computed in one way.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from linlens.data.target import Target
from linlens.errors import InputError
from linlens.evaluation import metrics
from linlens.evaluation.independence import some_rows_each
from linlens.evaluation.intervals import CROSS_VALIDATION_INFLATION, Sampling, Statistic
from linlens.evaluation.rare_classes import (
    detected_code,
    detection_of,
    is_unbalanced,
    positive_code,
    share_among,
)
from linlens.evaluation.samples import Sample
from linlens.evaluation.selection import Fit, train
from linlens.evaluation.settings import Settings
from linlens.evaluation.splits import Split, fewest_units, hold_out, make_folds, units_per_stratum
from linlens.geometry.point_metrics import rankings
from linlens.records.probe import Evaluation, Threshold
from linlens.records.progress import listening, report_progress
from linlens.records.scores import Scores
from linlens.rows import Rows

# With fewer rows or groups, a held-out fifth is too small to say much, so every row takes its turn.
_FEWEST_ROWS_TO_SPLIT = 1000
_FEWEST_GROUPS_TO_SPLIT = 50
_OUTER_FOLDS = 5
_FEWEST_NUMERIC_UNITS = 5

# MTEB 1.12.75's classification evaluator.
_MTEB_DRAWS = 10
_MTEB_SEED = 42


@dataclass(frozen=True, eq=False)
class Trial:
    """`rows` are the held-out rows in the fit's own feature space."""

    fit: Fit
    test: Sample
    rows: Rows
    scores: np.ndarray

    @property
    def predicted(self) -> np.ndarray:
        return self.fit.decide(self.scores)

    @property
    def repeats_training(self) -> np.ndarray:
        """Which held-out rows equal a row that fitted the weights."""
        ours, theirs = self.fit.sample.contents, self.test.contents
        return np.zeros(len(self.test), bool) if ours is None or theirs is None else np.isin(theirs, ours)


@dataclass(frozen=True, eq=False)
class Experiment:
    """`final` is the fit that the user keeps. Under nested cross-validation it has seen every row."""

    evaluation: Evaluation
    trials: list[Trial]
    final: Fit
    settings: Settings
    positive: int | None = None  # a class's code
    unbalanced: bool = False
    detected: int | None = None  # the code of the class that `figures` describes against the rest

    def pooled(self, per_trial: Callable[[Trial], np.ndarray]) -> np.ndarray:
        parts = [per_trial(trial) for trial in self.trials]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    @cached_property
    def target(self) -> Target:
        return self.trials[0].test.target.holding(self.pooled(lambda trial: trial.test.values))

    @cached_property
    def numbers(self) -> np.ndarray:
        return self.pooled(lambda trial: trial.test.numbers)

    @cached_property
    def scores(self) -> np.ndarray:
        return self.pooled(lambda trial: trial.scores)

    @cached_property
    def predicted(self) -> np.ndarray:
        return self.pooled(lambda trial: trial.predicted)

    @cached_property
    def score(self) -> Statistic:
        return metrics.score_of(self.target.values, self.predicted)

    @cached_property
    def sampling(self) -> Sampling:
        groups = [trial.test.groups for trial in self.trials if trial.test.groups is not None]
        if self.evaluation == "nested":
            return Sampling(np.concatenate(groups) if groups else None, CROSS_VALIDATION_INFLATION)
        # A row that is scored again and again is still one row.
        repeated = self.numbers if len(self.trials) > 1 else None
        return Sampling(np.concatenate(groups) if groups else repeated)

    @cached_property
    def independent(self) -> tuple[np.ndarray, Sampling]:
        """The places of the held-out rows that a verdict may rest on, and how those depend on each other.

        None is a copy of a training row or of another one, or is from a group that trained. Where a few
        large groups would drown the rest, each gives only a sample of its rows.
        """
        test, rng = self.trials[0].test, self.settings.generator("evidence")
        usable = np.ones(len(self.numbers), bool)
        if test.in_training_group is not None:
            usable &= ~np.tile(test.in_training_group, len(self.trials))
        if test.copied:
            usable &= ~self.pooled(lambda trial: trial.repeats_training)
            vectors = self.pooled(lambda trial: np.asarray(trial.test.contents))[usable]
            # By their numbers, since a preset scores every row several times.
            usable &= np.isin(self.numbers, self.numbers[usable][some_rows_each(vectors, rng)])
        rows = np.flatnonzero(usable)
        sampling = self.sampling.subset(rows)
        if test.only_repeats and self.settings.samples_per_label is None:
            return rows, replace(sampling, groups=None)
        while sampling.groups is not None and sampling.is_uneven():
            rows = rows[some_rows_each(sampling.groups, rng, np.bincount(sampling.groups).max() // 2)]
            sampling = self.sampling.subset(rows)
        return rows, sampling

    def threshold(self) -> Threshold | None:
        cut, rate = self.final.cut, self.settings.false_positive_rate
        if cut is None or rate is None:
            return None
        own, flagged = self.target.values == self.positive, self.predicted == self.positive
        found = [share_among(flagged, rows, self.sampling) if rows.any() else None for rows in (own, ~own)]
        figures: list[Any] = [part for one in found for part in (astuple(one) if one else (None, None))]
        return Threshold(cut.threshold if self.positive else -cut.threshold, rate, cut.negatives, *figures)

    def repeats(self) -> tuple[float, ...]:
        if len(self.trials) == 1:
            return ()
        return tuple(metrics.score_of(trial.test.values, trial.predicted).value for trial in self.trials)

    def towards_positive(self, outputs: np.ndarray) -> np.ndarray:
        """Scores or weights with an output a column. A single output loses that axis, and takes its sign."""
        if outputs.shape[1] > 1:
            return outputs
        return -outputs[:, 0] if self.positive == 0 else outputs[:, 0]

    def figures(self) -> Scores:
        target, probabilistic = self.target, self.settings.probabilistic
        if target.classes is None:
            return self._counted(metrics.numeric_scores(target.values, self.predicted, self.sampling))
        singled_out = target.kind == "binary" or self.settings.positive is not None
        found = metrics.class_scores(
            target.values,
            self.scores,
            target.names,
            self.sampling,
            probabilistic=probabilistic,
            predicted=self.predicted,
            positive=self.positive if singled_out else None,
        )
        found = replace(found, unbalanced=self.unbalanced)
        if (code := self.detected) is not None:
            ranking = rankings(self.scores, probabilistic)[:, code]
            marks = (target.values == code, self.predicted == code)
            found = replace(found, detection=detection_of(*marks, ranking, target.names[code], self.sampling))
        return self._counted(found)

    def _counted(self, found: Scores) -> Scores:
        """A preset's draws do not multiply the rows, and neither they nor copies are the user's groups."""
        test = self.trials[0].test
        rows = found.rows if self.evaluation == "nested" else len(test)
        return replace(found, rows=rows, groups=found.groups if test.grouped else None)


Outer = tuple[Evaluation, list[Split]]


def run_experiment(
    data: Sample, test: Sample | None, settings: Settings, outer: Outer | None = None
) -> Experiment:
    """`outer` stands in for `outer_splits`, where several labels share theirs."""
    positive, detected = positive_code(data.target, settings.positive), detected_code(data.target, settings)
    if positive is not None and data.target.kind == "binary":
        # Settled once, since a part of the rows might have another rare class.
        settings = replace(settings, positive=data.target.names[positive])
    unbalanced = data.target.classes is not None and is_unbalanced(data.target)
    fixed = settings.Cs is not None and len(settings.Cs) == 1 and settings.scale != "auto"
    _require_units(data, 1 + (test is None) + (not fixed or len(settings.degrees) > 1))
    evaluation: Evaluation = "test_set"
    if test is None:
        evaluation, splits = outer or outer_splits(data, settings)
        pairs = [data.divided(kept, held) for kept, held in splits]
    else:
        pairs = [(data, test)]
    if settings.samples_per_label is not None:
        ((training, test),) = pairs
        drawn = _mteb_draws(training.values, settings.samples_per_label)
        pairs = [(training.take(rows), test) for rows in drawn]
    trials = _trials(pairs, settings, "Outer folds" if evaluation == "nested" else "Draws")
    final = train(data, settings) if evaluation == "nested" else trials[-1].fit
    return Experiment(evaluation, trials, final, settings, positive, unbalanced, detected)


def outer_splits(data: Sample, settings: Settings) -> Outer:
    """How rows are held out where there is no test set, and the (training, held-out) rows of each trial."""
    evaluation, rng = _evaluation(data, settings), settings.generator("held out")
    if evaluation == "nested":
        return evaluation, make_folds(data.target.strata, data.groups, _OUTER_FOLDS, rng)
    kept, held = hold_out(data.target.strata, data.groups, settings.test_size, rng)
    if len(held) < 2:
        raise InputError(
            f"A share of {settings.test_size:g} holds out {len(held)} of {len(data):,} rows; expected at "
            "least 2. Raise test_size (--test-size), or leave it out."
        )
    return evaluation, [(kept, held)]


def _evaluation(data: Sample, settings: Settings) -> Evaluation:
    if settings.nested is not None:
        return "nested" if settings.nested else "split"
    few_groups = data.groups is not None and data.groups.max() + 1 < _FEWEST_GROUPS_TO_SPLIT
    return "nested" if few_groups or len(data) < _FEWEST_ROWS_TO_SPLIT else "split"


def _require_units(data: Sample, least: int) -> None:
    """Two classes need a unit each to fit on, one more to validate on, and one more to hold out."""
    unit = data.unit
    if data.target.classes is None:
        count = fewest_units(data.target, data.groups)
        if count < _FEWEST_NUMERIC_UNITS:
            raise InputError(
                f"There are {count} {unit}s; expected at least {_FEWEST_NUMERIC_UNITS}, so that some can be "
                f"held out. Add {unit}s."
            )
        return
    counts = units_per_stratum(data.values, data.groups)
    runner_up = np.argsort(-counts, kind="stable")[1]
    if counts[runner_up] < least:
        raise InputError(
            f"Class {data.target.names[runner_up]!r} has {counts[runner_up]} {unit}"
            f"{'s' * (int(counts[runner_up]) != 1)}; expected two classes with at least {least} {unit}s "
            f"each, so that some can be held out. Add {unit}s, or merge rare classes."
        )


def _trial(training: Sample, test: Sample, settings: Settings) -> Trial:
    fit = train(training, settings)
    rows = fit.mapped(test.rows)
    return Trial(fit, test, rows, fit.model.scores(rows))


def _trials(pairs: list[tuple[Sample, Sample]], settings: Settings, stage: str) -> list[Trial]:
    if len(pairs) == 1:
        return [_trial(*pairs[0], settings)]
    trials = []
    for done, (training, test) in enumerate(pairs):
        report_progress(stage, done, len(pairs))
        with listening(None):
            trials.append(_trial(training, test, settings))
    report_progress(stage, len(pairs), len(pairs))
    return trials


def _mteb_draws(codes: np.ndarray, per_class: int) -> list[np.ndarray]:
    """MTEB shuffles one index array again and again, each time with a legacy generator seeded afresh."""
    order, draws = np.arange(len(codes)), []
    for _ in range(_MTEB_DRAWS):
        np.random.RandomState(_MTEB_SEED).shuffle(order)
        by_class = order[np.argsort(codes[order], kind="stable")]
        rank = np.arange(len(codes)) - np.searchsorted(codes[by_class], codes[by_class])
        draws.append(np.sort(by_class[rank < per_class]))
    return draws
