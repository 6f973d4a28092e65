"""Which rows train and which are held out, and the held-out predictions that result.

A run is one fit and its scores on held-out rows. A test set gives one, nested cross-validation one for each
outer fold, and MTEB's protocol one for each draw. They are pooled, so every figure is computed in one way.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from linlens.errors import InputError
from linlens.evaluation import metrics
from linlens.evaluation.examples import Examples
from linlens.evaluation.held_out import HeldOut
from linlens.evaluation.independence import repeats_training
from linlens.evaluation.rare_classes import Focus
from linlens.evaluation.samples import Sample
from linlens.evaluation.selection import Fit, train
from linlens.evaluation.settings import Settings
from linlens.evaluation.splits import Split, fewest_units, split, split_folds, units_per_stratum
from linlens.records.probe import Scheme
from linlens.records.progress import listening, report_progress
from linlens.records.text import counted
from linlens.rows import Rows
from linlens.solve import Solution

Outer = tuple[Scheme, list[Split]]

# With fewer rows or groups, a held-out fifth is too small to say much, so every row takes its turn.
_FEWEST_ROWS_TO_SPLIT = 1000
_FEWEST_GROUPS_TO_SPLIT = 50
_OUTER_FOLDS = 5
_FEWEST_NUMERIC_UNITS = 5

# MTEB 1.12.75's classification evaluator.
_MTEB_DRAWS = 10
_MTEB_SEED = 42


@dataclass(frozen=True, eq=False)
class Run:
    """`rows` are the held-out rows in the fit's own feature space."""

    fit: Fit
    test: Sample
    rows: Rows
    scores: np.ndarray

    def held_out(self, settings: Settings, focus: Focus) -> HeldOut:
        fit, seen = self.fit, repeats_training(self.test, self.fit.sample)
        answers = self.test, self.scores, fit.head.decide(self.scores)
        familiarity = fit.scope.familiarity(self.rows) if fit.scope else None
        return HeldOut(*answers, fit.sample.target, settings, focus, seen, fit.cut, familiarity=familiarity)


@dataclass(frozen=True, eq=False)
class Experiment:
    """`final` is the fit that the result describes. Under nested cross-validation it has seen every row.

    The user keeps `shipped` in its place, if that was fitted on more rows.
    """

    scheme: Scheme
    data: Sample
    runs: list[Run]
    final: Fit
    settings: Settings
    focus: Focus
    shipped: Fit | None = None

    def on_all_rows(self) -> Experiment:
        """With a model that the held-out rows train too. A preset's draws are its training rows."""
        if self.scheme != "split" or self.settings.samples_per_label is not None:
            return self
        model, settings = self.final.model, self.final.repeating(self.settings)
        start = Solution(model.coef, model.intercept, model.certificate)
        return replace(self, shipped=train(self.data, settings, start))

    @property
    def test(self) -> Sample | None:
        """The test set, if one was given."""
        return self.runs[0].test if self.scheme == "test_set" else None

    @cached_property
    def held(self) -> HeldOut:
        parts = [run.held_out(self.settings, self.focus) for run in self.runs]
        # Each fold's own majority would be biased against its held-out rows.
        pooled = HeldOut.pooled(parts, folds=self.scheme == "nested")
        return replace(pooled, training=self.final.sample.target, cut=self.final.cut)

    def pooled(self, per_run: Callable[[Run], np.ndarray]) -> np.ndarray:
        return np.concatenate([per_run(run) for run in self.runs])

    def repeats(self) -> tuple[float, ...]:
        if len(self.runs) == 1:
            return ()
        return tuple(
            metrics.score_of(run.test.values, run.fit.head.decide(run.scores)).value for run in self.runs
        )


def run_experiment(
    data: Sample, test: Sample | None, settings: Settings, outer: Outer | None = None
) -> Experiment:
    """`outer` stands in for `outer_splits`, where several labels share theirs."""
    focus = Focus.of(data.target, settings)
    settings = focus.settled(data.target, settings)
    fixed = settings.Cs is not None and len(settings.Cs) == 1 and settings.scale != "auto"
    require_units(data, 1 + (test is None) + (not fixed or len(settings.degrees) > 1))
    scheme: Scheme = "test_set"
    if test is None:
        scheme, splits = outer or outer_splits(data, settings)
        pairs = [data.divided(kept, held) for kept, held in splits]
    else:
        pairs = [(data, test)]
    if settings.samples_per_label is not None:
        ((training, test),) = pairs
        drawn = _mteb_draws(training.values, settings.samples_per_label)
        pairs = [(training.take(rows), test) for rows in drawn]
    runs = _runs(pairs, settings, "Outer folds" if scheme == "nested" else "Draws")
    final = train(data, settings) if scheme == "nested" else runs[-1].fit
    return Experiment(scheme, data, runs, final, settings, focus)


def outer_splits(data: Examples, settings: Settings) -> Outer:
    """How rows are held out where there is no test set, and the (training, held-out) rows of each run."""
    nested, rng = settings.nested, settings.generator("held out")
    if nested is None:
        few_groups = data.groups is not None and data.groups.max() + 1 < _FEWEST_GROUPS_TO_SPLIT
        nested = few_groups or len(data) < _FEWEST_ROWS_TO_SPLIT
    if nested:
        return "nested", split_folds(data, _OUTER_FOLDS, rng)
    return "split", [split(data, settings.test_size, rng)]


def require_units(data: Examples, least: int) -> None:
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
            f"Class {data.target.names[runner_up]!r} has {counted(counts[runner_up], unit)}; expected two "
            f"classes with at least {least} {unit}s each, so that some can be held out. Add {unit}s, or "
            "merge rare classes."
        )


def scored(fit: Fit, test: Sample) -> Run:
    rows = fit.mapped(test.rows)
    return Run(fit, test, rows, fit.model.scores(rows))


def _runs(pairs: list[tuple[Sample, Sample]], settings: Settings, stage: str) -> list[Run]:
    if len(pairs) == 1:
        return [scored(train(pairs[0][0], settings), pairs[0][1])]
    runs = []
    for done, (training, test) in enumerate(pairs):
        report_progress(stage, done, len(pairs))
        with listening(None):
            fit = train(training, settings)
            if fit.choice and done + 1 < len(pairs):  # only a final fit's inner folds are read again
                fit = replace(fit, choice=replace(fit.choice, fold_coefs=[], start=None))
            runs.append(scored(fit, test))
    report_progress(stage, len(pairs), len(pairs))
    return runs


def _mteb_draws(codes: np.ndarray, per_class: int) -> list[np.ndarray]:
    """MTEB shuffles one index array again and again, each time with a legacy generator seeded afresh."""
    order, draws = np.arange(len(codes)), []
    for _ in range(_MTEB_DRAWS):
        np.random.RandomState(_MTEB_SEED).shuffle(order)
        by_class = order[np.argsort(codes[order], kind="stable")]
        rank = np.arange(len(codes)) - np.searchsorted(codes[by_class], codes[by_class])
        draws.append(np.sort(by_class[rank < per_class]))
    return draws
