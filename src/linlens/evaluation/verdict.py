"""The result in plain words, claiming only what independent held-out rows showed."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from linlens.evaluation import metrics
from linlens.evaluation.held_out import HeldOut
from linlens.evaluation.intervals import TAIL, Sampling, Statistic
from linlens.evaluation.scorer import Scorer, constant_scores
from linlens.evaluation.splits import group_labels
from linlens.geometry.point_metrics import rankings
from linlens.records.concepts import ManyProbes
from linlens.records.probe import Overlap, Verdict
from linlens.records.scores import ClassScores, Control, Interval, Scores
from linlens.records.text import counted

# People probe many labels and layers, so chance must be rejected at one in a thousand, not one in twenty.
_FALSE_ALARMS = 0.001
# The second test, of the predictions' agreement, adds a tenth to that. An excess below this is rounding.
_AGREEMENT_SHARE, _NO_EXCESS = 0.1, 1e-12
# The evidence names the rows that the verdict rests on once they are under this share of those held out.
_MOST_ROWS = 0.9
# With more pairs, the normal approximation is as good as the exact test.
_MOST_EXACT_PAIRS = 100

_NOT_CAUSAL = (
    "This does not show that the model uses the label (`linlens intervene` tests that), or that any one "
    "coordinate encodes it."
)
_NOT_ABSENT = (
    "This does not show that the label is absent: more rows, another layer or pooling, or a nonlinear probe "
    "might find it."
)
_NOT_TESTED = "This does not show that the label is absent: hold out rows that are new to the probe."
_REVERSED = (
    "More rows will not mend this: the held-out rows follow the opposite rule, or something links them to "
    "the training rows."
)
_NAMES = {"macro_f1": "macro F1", "auroc": "AUROC"}


@dataclass(frozen=True, eq=False)
class Evidence:
    """Held-out labels and answers. `ranking` orders the rows for each class, and is None for numbers."""

    values: np.ndarray
    predicted: np.ndarray
    ranking: np.ndarray | None
    sampling: Sampling

    def side_of_chance(self, alarms: float = _FALSE_ALARMS) -> int:
        """1 if better than chance, -1 if worse, and 0 if neither is shown.

        By the scores' order or the predictions' agreement, which unequal classes cannot fake.
        """
        if len(self.values) < 2:
            return 0
        if (side := self._side_within_groups(alarms)) is not None:
            return side
        if self.ranking is None:
            # Of ranks, so that a few extreme values can neither make a claim nor hide one.
            statistic = metrics.rank_correlation(self.values, self.predicted)
            return _side(statistic, self.sampling, alarms, 0.0)
        values, predicted, ranking, sampling = self.values, self.predicted, self.ranking, self.sampling
        if sampling.groups is not None and (whole := group_labels(values, sampling.groups)):
            # A label of a whole group is one observation, however many rows repeat it.
            values, member_of = whole
            totals = np.column_stack([np.bincount(member_of, column) for column in ranking.T])
            ranking, sampling = totals / np.bincount(member_of)[:, None], replace(sampling, groups=None)
            predicted = ranking.argmax(axis=1)
        # A class with one or two rows can drown the mean area in noise, but not the agreement.
        return _side(metrics.auroc(values, ranking)[0], sampling, alarms, 0.5) or _side(
            metrics.agreement(values, predicted), sampling, _AGREEMENT_SHARE * alarms, 0.0
        )

    def _side_within_groups(self, alarms: float) -> int | None:
        """Exact tests for a few groups whose rows differ in their class. None where neither applies.

        By chance, either row of a contrast pair is as likely to have either label, so Wilcoxon's signed-rank
        test is exact. And a larger group is all right at most half of the time.
        """
        if self.ranking is None or self.sampling.groups is None:
            return None
        # Cross-validation's folds depend on each other, so they need the tail of a wider distribution.
        alarms = special.ndtr(special.ndtri(alarms) * math.sqrt(self.sampling.inflation))
        values, groups = self.values, np.unique(self.sampling.groups, return_inverse=True)[1]
        width = values.max() + 1
        mixed = np.count_nonzero(np.bincount(np.unique(groups * width + values) // width) > 1)
        if 2 * mixed < len(values) or mixed > _MOST_EXACT_PAIRS or width > self.ranking.shape[1]:
            return 1 if 0.5**mixed <= alarms and np.array_equal(values, self.predicted) else None
        first, second = np.argsort(groups, kind="stable").reshape(-1, 2).T
        own, other = values[first], values[second]
        gaps = self.ranking[first] - self.ranking[second]
        return _signed_rank_side(gaps[np.arange(mixed), own] - gaps[np.arange(mixed), other], alarms)


def _signed_rank_side(leads: np.ndarray, tail: float) -> int:
    leads, chances = leads[leads != 0], np.ones(1)
    for rank in range(1, len(leads) + 1):
        chances = (np.pad(chances, (0, rank)) + np.pad(chances, (rank, 0))) / 2
    total = int(np.sum(np.flatnonzero(leads[np.argsort(np.abs(leads), kind="stable")] > 0) + 1))
    return int(chances[total:].sum() <= tail) - int(chances[: total + 1].sum() <= tail)


def evidence_of(held: HeldOut) -> Evidence:
    (rows, sampling), ranking = held.independent, None
    if held.target.classes is not None:
        ranking = rankings(held.scores[rows], held.settings.probabilistic)
    return Evidence(held.values[rows], held.predicted[rows], ranking, sampling)


def is_reversed(held: HeldOut) -> bool:
    """Whether the probe does clearly worse than chance."""
    evidence, alarms = evidence_of(held), _FALSE_ALARMS / held.settings.labels_probed
    if evidence.side_of_chance(alarms) >= 0:
        return False
    if held.folds is None:
        return True
    # What a fold holds out, its training rows lack, so pooled folds lean against their labels. Only an order
    # that is reversed within the folds too is the data's doing.
    means = np.array([held.scores[held.folds == fold].mean(axis=0) for fold in range(held.folds.max() + 1)])
    centred = (held.scores - means[held.folds])[held.independent[0]]
    if evidence.ranking is None:
        return replace(evidence, predicted=centred[:, 0]).side_of_chance(alarms) < 0
    ranking = rankings(centred, False)
    return replace(evidence, predicted=ranking.argmax(axis=1), ranking=ranking).side_of_chance(alarms) < 0


def verdict_of(
    held: HeldOut, test: Scores, constant: Control, overlap: Overlap | None, degree: int
) -> Verdict:
    """Accessible: better than chance, and than a constant answer. Weak: only the first."""
    if isinstance(test, ClassScores) and not np.ptp(held.values):
        return _of_one_class(held, test)
    settings, found = held.settings, evidence_of(held)
    subject = "target" if test.metric == "r2" else "label"
    where = settings.place if degree == 1 else f"in the degree-{degree} expansion of this representation"
    claim = f"linearly accessible {where} under this set-up"
    evidence = " ".join(_figures(held, test, constant, overlap))
    if found.side_of_chance(_FALSE_ALARMS / settings.labels_probed) <= 0:
        headline, limits = f"There is no evidence that the {subject} is {claim}", _NOT_ABSENT
        if not len(found.values):
            headline, limits = f"{headline}: no held-out row is independent of training", _NOT_TESTED
        elif is_reversed(held):
            headline, limits = f"{headline}: the probe does far worse than chance", _REVERSED
        elif test.interval[0] > constant.score:
            evidence += " With so few independent rows, chance could still explain that."
        return Verdict("no_evidence", f"{headline}.", evidence, limits)
    if not _beats_constant(held, found, test.metric):
        # A probe that was asked to give up accuracy may beat a constant answer by a second figure.
        reweighted = settings.class_weight is not None or settings.false_positive_rate is not None
        second = settings.scoring or "balanced_accuracy" * reweighted
        if not (second and _beats_constant(held, found, second)):
            headline = (
                f"The {subject} is weakly {claim}: the probe orders rows better than chance, but does not "
                "clearly beat a constant answer."
            )
            return Verdict("weak", headline, evidence, _NOT_CAUSAL)
        evidence += f" The probe beats a constant answer in {_NAMES.get(second, second.replace('_', ' '))}."
    return Verdict("accessible", f"The {subject} is {claim}.", evidence, _NOT_CAUSAL)


def _of_one_class(held: HeldOut, test: ClassScores) -> Verdict:
    name, value, interval = "recall", test.accuracy, test.interval
    if test.false_positive_rate is not None:
        name, value = "false-positive rate", test.false_positive_rate
        interval = test.intervals["false_positive_rate"]
    return Verdict(
        "cannot_tell",
        f"The {name} is {value:.3f} ({_span(interval)}). Every held-out row is of the class "
        f"{held.target.names[held.values[0]]}, so there is no verdict.",
        "A constant answer would be right on all of them.",
        "A verdict needs held-out rows of two classes.",
    )


def of_cut_inputs(result: Any, count: int | None, which: str = "of the inputs") -> Any:
    """The result with verdicts that tell of so many cut inputs. None is some, as a feature file says."""
    if count == 0:
        return result
    if isinstance(result, ManyProbes):
        each = {name: of_cut_inputs(one, count, which) for name, one in result.results.items()}
        return replace(result, results=each, notes=(*result.notes, _cut_short(count, which)))
    headline = f"{result.verdict.headline} {_cut_short(count, which)}"
    return replace(result, verdict=replace(result.verdict, headline=headline))


def _cut_short(count: int | None, which: str) -> str:
    return f"{'Some' if count is None else f'{count:,}'} {which} were cut short, and their rest was not read."


def withheld(verdict: Verdict, cause: str) -> Verdict:
    """No claim, for a cause that the rows themselves do not show."""
    limits = "This does not show that the label is absent: mend that, and probe again."
    return Verdict("no_evidence", f"These scores are no evidence: {cause}.", verdict.evidence, limits)


def _figures(held: HeldOut, test: Scores, constant: Control, overlap: Overlap | None) -> list[str]:
    numeric, sentences = test.metric == "r2", []
    if isinstance(test, ClassScores) and test.unbalanced and (rare := test.detection):
        sentences.append(
            f"For the class {rare.label}, held-out AUROC is {rare.auroc.value:.3f} "
            f"({_span(rare.auroc.interval)}), average precision {rare.average_precision.value:.3f} against "
            f"{rare.share:.3f} by chance, and recall {rare.recall.value:.3f}."
        )
    sentences.append(
        f"Held-out {'R^2' if numeric else 'accuracy'} is {test.score:.3f} ({_span(test.interval)}), against "
        f"{constant.score:.3f} for always answering the {'mean' if numeric else 'most frequent class'}."
    )
    if overlap is not None and overlap.score is not None:
        repeating = "row that repeats" if overlap.rows == 1 else f"{overlap.rows:,} rows that repeat"
        sentences.append(f"Without the {repeating} a training row, it is {overlap.score:.3f}.")
    if overlap is not None and not held.examples.copied:
        sentences.append("Equal rows count as separate observations.")
    rows = held.independent[0]
    if 0 < len(rows) < _MOST_ROWS * len(held.examples.positions):
        score = metrics.score_of(held.values[rows], held.predicted[rows]).value
        count = counted(len(np.unique(held.examples.positions[rows])), "held-out row")
        sentences.append(
            f"The verdict rests on {count}, where it is {score:.3f}: none is known from training, copies "
            "count once, and no group dominates."
        )
    if (labels := held.settings.labels_probed) > 1:
        sentences.append(f"The verdict is corrected for {labels:,} labels.")
    return sentences


def _beats_constant(held: HeldOut, found: Evidence, figure: str) -> bool:
    settings, values, training = held.settings, found.values, held.training
    tail, scorer = TAIL / settings.labels_probed, Scorer.of(training, settings)
    if training.classes is not None:
        scorer = replace(scorer, metric=figure)
    probe = scorer.measure(values, held.scores[held.independent[0]], found.predicted)
    constant = scorer.measure(values, constant_scores(training, len(values)))
    if probe is None or constant is None or scorer.side(probe, constant, found.sampling, tail) <= 0:
        return False
    return training.classes is not None or scorer.estimate(probe, found.sampling, tail).interval[0] > 0


def _side(statistic: Statistic | None, sampling: Sampling, tail: float, chance: float) -> int:
    if statistic is None:
        return 0
    low, high = sampling.interval(statistic, tail)
    return int(low > chance + _NO_EXCESS) - int(high < chance - _NO_EXCESS)


def _span(interval: Interval) -> str:
    return f"95% interval {interval[0]:.3f} to {interval[1]:.3f}"
