"""Probes on k coordinates that training rows chose, beside k random ones and the probe on all of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from linlens.errors import InputError
from linlens.evaluation import metrics
from linlens.evaluation.evaluate import evaluate
from linlens.evaluation.forward_selection import Coordinates, choose_coordinates
from linlens.evaluation.intervals import TAIL, Statistic
from linlens.evaluation.learners import CONTROL_TOL
from linlens.evaluation.runs import Experiment, Run, scored
from linlens.evaluation.samples import Sample
from linlens.evaluation.scorer import Scorer, without_threshold
from linlens.evaluation.selection import train
from linlens.evaluation.settings import Settings, checked_count, several
from linlens.evaluation.splits import split_folds
from linlens.geometry.point_metrics import rankings
from linlens.records.concepts import ChosenCoordinate, ExcitingRow, SparseProbe
from linlens.records.probe import Verdict
from linlens.records.progress import listening, report_progress
from linlens.records.scores import Estimate
from linlens.records.text import counted
from linlens.rows.views.columns import gathered_columns

_RANDOM_DRAWS = 10
_FOLDS = 5
_EXCITING_ROWS = 5
_LONGEST_TEXT = 200
# A least value that this share of the rows has is a floor, such as a sparse feature's zero.
_COMMON = 0.05


def checked_counts(k: Any, n_features: int, settings: Settings) -> tuple[int, ...]:
    """`k` as ascending numbers of coordinates; none for None."""
    if k is None:
        return ()
    counts = sorted({checked_count(one, "k", 1) for one in several(k)})
    if not counts or counts[-1] > n_features:
        raise InputError(f"k is {k!r}; expected numbers of coordinates from 1 to {n_features:,}.")
    if settings.degrees != (1,):
        raise InputError("k was given with a degree above 1; expected degree 1. Leave out one or the other.")
    return tuple(counts)


@dataclass(frozen=True, eq=False)
class _Ranked:
    """A training sample's coordinates in the order of their choice."""

    training: Sample
    coordinates: Coordinates
    columns: np.ndarray

    @classmethod
    def of(cls, training: Sample, count: int, settings: Settings) -> _Ranked:
        coordinates = Coordinates.of(training.rows)
        if not len(coordinates.live):
            raise InputError("No coordinate varies in the training rows, so k has none to choose. Check X.")
        return cls(training, coordinates, choose_coordinates(training, count, coordinates, settings))

    def narrowed(self, sample: Sample, columns: np.ndarray) -> Sample:
        return Sample.of(sample, np.ascontiguousarray(self.coordinates.standard(sample.rows, columns)))

    def run(self, test: Sample, columns: np.ndarray, settings: Settings) -> Run:
        return scored(train(self.narrowed(self.training, columns), settings), self.narrowed(test, columns))


def sparse_probes(
    experiment: Experiment, counts: Sequence[int], names: Sequence[str] | None = None
) -> tuple[SparseProbe, ...]:
    """Each run chooses anew, so its held-out rows have no say."""
    if not counts:
        return ()
    settings = replace(
        without_threshold(experiment.settings),
        Cs=None if experiment.settings.C_was_chosen else experiment.settings.Cs,
        scale="none",
        pool=None,
        l1_ratio=0.0,
        labels_probed=experiment.settings.labels_probed * len(counts),
    )
    scorer, values = Scorer.of(experiment.final.sample.target, settings), experiment.held.values
    nested, probes, shown = experiment.scheme == "nested", [], 0
    report_progress("Sparse probes", 0, len(counts) + 1)
    with listening(None):
        ranked = [_Ranked.of(run.fit.sample, counts[-1], settings) for run in experiment.runs]
        final = _Ranked.of(experiment.final.sample, counts[-1], settings) if nested else ranked[-1]
        folds = ranked if nested else _ranked_by_fold(final.training, counts[-1], settings)
        narrow = [_narrow_experiment(experiment, ranked, final, k, settings) for k in counts]
        random = _random_figures(experiment, ranked, narrow, counts, scorer)
    described = final.training if nested else experiment.runs[-1].test
    for done, (k, one, draws) in enumerate(zip(counts, narrow, random, strict=True)):
        report_progress("Sparse probes", done + 1, len(counts) + 1)
        features, figure = final.columns[:k], scorer.required(values, one.held.scores)
        over_random = _over_random(one, figure, draws)
        over_full = one.held.sampling.difference(figure, scorer.required(values, experiment.held.scores))
        verdict = evaluate(one.held).verdict
        area = None
        if not settings.numeric:
            area = metrics.auroc(one.held.values, rankings(one.held.scores, settings.probabilistic))[0]
        probes.append(
            SparseProbe(
                k=k,
                features=tuple(features.tolist()),
                metric=settings.chosen_by,
                score=figure.value,
                interval=scorer.estimate(figure, one.held.sampling).interval,
                random=figure.value - over_random.value,
                auroc=None if area is None else area.value,
                over_random=over_random,
                over_full=over_full,
                chosen_by=tuple(np.mean([np.isin(features, f.columns[:k]) for f in folds], axis=0).tolist()),
                verdict=verdict.code,
                conclusion=_conclusion(len(features), verdict, over_random, over_full, settings),
                C=one.final.C,
                certificate=one.final.model.certificate,
                added=_described(described, features[shown:], names),
            )
        )
        shown = len(features)
    report_progress("Sparse probes", len(counts) + 1, len(counts) + 1)
    return tuple(probes)


def _ranked_by_fold(training: Sample, count: int, settings: Settings) -> list[_Ranked]:
    folds = split_folds(training, _FOLDS, settings.generator("folds"))
    parts = (training.take(kept) for kept, _ in folds) if folds else [training]
    # Only the columns are kept, so that five copies of the rows are not.
    return [replace(_Ranked.of(part, count, settings), training=training) for part in parts]


def _narrow_experiment(
    experiment: Experiment, ranked: list[_Ranked], final: _Ranked, k: int, settings: Settings
) -> Experiment:
    """The experiment again on the same rows, with each run's first k coordinates."""
    runs = [
        own.run(run.test, own.columns[:k], settings) for run, own in zip(experiment.runs, ranked, strict=True)
    ]
    fit = runs[-1].fit
    if final is not ranked[-1]:
        fit = train(final.narrowed(final.training, final.columns[:k]), settings)
    return replace(experiment, runs=runs, final=fit, settings=settings)


def _random_figures(
    experiment: Experiment,
    ranked: list[_Ranked],
    narrow: list[Experiment],
    counts: Sequence[int],
    scorer: Scorer,
) -> list[list[Statistic]]:
    """For each k, the figure of each draw of k coordinates that vary, at the chosen coordinates' C."""
    settings = narrow[0].settings
    rng, figures = settings.generator("random coordinates"), [list[Statistic]() for _ in counts]
    for _ in range(_RANDOM_DRAWS):
        orders = [rng.permutation(own.coordinates.live) for own in ranked]
        for k, one, drawn in zip(counts, narrow, figures, strict=True):
            scores = [
                own.run(run.test, order[:k], replace(settings, Cs=(chosen.fit.C,), tol=CONTROL_TOL)).scores
                for own, order, run, chosen in zip(ranked, orders, experiment.runs, one.runs, strict=True)
            ]
            drawn.append(scorer.required(one.held.values, np.concatenate(scores)))
    return figures


def _over_random(experiment: Experiment, figure: Statistic, draws: list[Statistic]) -> Estimate:
    """The lead over the draws' mean. That mean is itself uncertain, apart from the rows."""
    values = np.array([draw.value for draw in draws])
    mean = replace(draws[0], value=float(values.mean()), influence=np.mean([d.influence for d in draws], 0))
    lead = experiment.held.sampling.difference(figure, mean)
    drawing = -special.stdtrit(len(values) - 1, TAIL) * values.std(ddof=1) / math.sqrt(len(values))
    below, above = (math.hypot(end - lead.value, drawing) for end in lead.interval)
    return Estimate(lead.value, (lead.value - below, lead.value + above))


def _conclusion(
    count: int, verdict: Verdict, over_random: Estimate, over_full: Estimate, settings: Settings
) -> str:
    these = "This coordinate" if count == 1 else f"These {count:,} coordinates"
    subject, one = "target" if settings.numeric else "label", count == 1
    if not verdict.is_claim:
        return (
            f"{these} gave no evidence of the {subject}. The search is greedy, so that does not show that no "
            f"set of {count:,} carries it."
        )
    said = f"{these} suffice{'s' * one} to read the {subject}."
    if verdict.code == "weak":
        said = f"{these} order{'s' * one} rows better than chance, without clearly beating a constant answer."
    better = Scorer(settings.chosen_by).sign
    if min(better * end for end in over_random.interval) <= 0:
        said += f" {counted(count, 'random coordinate')} {'does' if one else 'do'} about as well, or better."
    if max(better * end for end in over_full.interval) < 0:
        return f"{said} The probe on all coordinates does better; another set of {count:,} might too."
    return f"{said} The probe on all coordinates is not shown to do better."


def _described(
    sample: Sample, features: np.ndarray, names: Sequence[str] | None
) -> tuple[ChosenCoordinate, ...]:
    if not len(features):
        return ()
    labels = sample.target.decode(sample.values).tolist()

    def rows_at(places: np.ndarray, values: np.ndarray) -> tuple[ExcitingRow, ...]:
        numbers = sample.numbers[places].tolist()
        said = [text and text[:_LONGEST_TEXT] for text in map(sample.text, places)]
        return tuple(map(ExcitingRow, numbers, values[places].tolist(), [labels[at] for at in places], said))

    found = []
    for feature, values in zip(features.tolist(), gathered_columns(sample.rows, features).T, strict=True):
        highest, lowest = (np.argsort(side * values, kind="stable")[:_EXCITING_ROWS] for side in (-1, 1))
        if np.count_nonzero(values == values.min()) > max(_COMMON * len(values), _EXCITING_ROWS):
            highest, lowest = highest[values[highest] > values.min()], lowest[:0]
        name = None if names is None else names[feature]
        found.append(ChosenCoordinate(feature, name, rows_at(highest, values), rows_at(lowest, values)))
    return tuple(found)
