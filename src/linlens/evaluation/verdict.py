"""The result in plain words, claiming only what independent held-out rows showed."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from linlens.evaluation import metrics
from linlens.evaluation.experiments import Experiment
from linlens.evaluation.intervals import TAIL, Sampling, Statistic
from linlens.evaluation.scorer import Scorer, constant_scores
from linlens.evaluation.splits import group_labels
from linlens.geometry.point_metrics import rankings
from linlens.records.probe import Overlap, Verdict
from linlens.records.scores import ClassScores, Control, Estimate, Interval, Scores
from linlens.records.text import counted

# People probe many labels and layers, so chance must be rejected at one in a thousand, not one in twenty.
_FALSE_ALARMS = 0.001
# The second test, of the predictions' agreement, adds a tenth to that. An excess below this is rounding.
_AGREEMENT_SHARE, _NO_EXCESS = 0.1, 1e-12
# The evidence names the rows that the verdict rests on once they are under this share of those held out.
_MOST_ROWS = 0.9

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


def evidence_of(experiment: Experiment) -> Evidence:
    rows, sampling = experiment.independent
    ranking = None
    if experiment.target.classes is not None:
        ranking = rankings(experiment.scores[rows], experiment.settings.probabilistic)
    return Evidence(experiment.target.values[rows], experiment.predicted[rows], ranking, sampling)


def is_reversed(experiment: Experiment) -> bool:
    """Whether the probe does clearly worse than chance."""
    evidence, alarms = evidence_of(experiment), _FALSE_ALARMS / experiment.settings.labels_probed
    if evidence.side_of_chance(alarms) >= 0:
        return False
    if experiment.evaluation != "nested":
        return True
    # What a fold holds out, its training rows lack, so pooled folds lean against their labels. Only an order
    # that is reversed within the folds too is the data's doing.
    centred = experiment.pooled(lambda trial: trial.scores - trial.scores.mean(axis=0))
    centred = centred[experiment.independent[0]]
    if evidence.ranking is None:
        return replace(evidence, predicted=centred[:, 0]).side_of_chance(alarms) < 0
    ranking = rankings(centred, False)
    return replace(evidence, predicted=ranking.argmax(axis=1), ranking=ranking).side_of_chance(alarms) < 0


def verdict_of(experiment: Experiment, test: Scores, constant: Control, overlap: Overlap | None) -> Verdict:
    """Accessible: better than chance, and than a constant answer. Weak: only the first."""
    settings, degree, found = (
        experiment.settings,
        experiment.final.feature_map.degree,
        evidence_of(experiment),
    )
    subject = "target" if test.metric == "r2" else "label"
    where = settings.place if degree == 1 else f"in the degree-{degree} expansion of this representation"
    claim = f"linearly accessible {where} under this set-up"
    evidence = " ".join(_figures(experiment, test, constant, overlap))
    if found.side_of_chance(_FALSE_ALARMS / settings.labels_probed) <= 0:
        headline, limits = f"There is no evidence that the {subject} is {claim}", _NOT_ABSENT
        if not len(found.values):
            headline, limits = f"{headline}: no held-out row is independent of training", _NOT_TESTED
        elif is_reversed(experiment):
            headline, limits = f"{headline}: the probe does far worse than chance", _REVERSED
        elif test.interval[0] > constant.score:
            evidence += " With so few independent rows, chance could still explain that."
        return Verdict("no_evidence", f"{headline}.", evidence, limits)
    if not _beats_constant(experiment, found, test.metric):
        if not (_judged_by(experiment) and _beats_constant(experiment, found, _judged_by(experiment))):
            headline = (
                f"The {subject} is weakly {claim}: the probe orders rows better than chance, but does not "
                "clearly beat a constant answer."
            )
            return Verdict("weak", headline, evidence, _NOT_CAUSAL)
        name = _NAMES.get(_judged_by(experiment), _judged_by(experiment).replace("_", " "))
        evidence += f" The probe beats a constant answer in {name}."
    return Verdict("accessible", f"The {subject} is {claim}.", evidence, _NOT_CAUSAL)


def withheld(verdict: Verdict, cause: str) -> Verdict:
    """No claim, for a cause that the rows themselves do not show."""
    limits = "This does not show that the label is absent: mend that, and probe again."
    return Verdict("no_evidence", f"These scores are no evidence: {cause}.", verdict.evidence, limits)


def conclusion_of(difference: Estimate) -> str:
    """For a paired comparison of this representation with another."""
    low, high = difference.interval
    if low <= 0 <= high:
        return (
            f"Neither representation is shown to be better ({difference.value:+.3f}, {_span((low, high))})."
        )
    side = "higher" if low > 0 else "lower"
    return (
        f"This representation scores {side} than the other ({difference.value:+.3f}, {_span((low, high))})."
    )


def _figures(experiment: Experiment, test: Scores, constant: Control, overlap: Overlap | None) -> list[str]:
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
    if overlap is not None and not experiment.trials[0].test.copied:
        sentences.append("Equal rows count as separate observations.")
    rows = experiment.independent[0]
    if 0 < len(rows) < _MOST_ROWS * len(experiment.numbers):
        score = metrics.score_of(experiment.target.values[rows], experiment.predicted[rows]).value
        count = counted(len(np.unique(experiment.numbers[rows])), "held-out row")
        sentences.append(
            f"The verdict rests on {count}, where it is {score:.3f}: none is known from training, copies "
            "count once, and no group dominates."
        )
    if (labels := experiment.settings.labels_probed) > 1:
        sentences.append(f"The verdict is corrected for {labels:,} labels.")
    return sentences


def _judged_by(experiment: Experiment) -> str:
    """A second figure by which to beat a constant answer, where the probe was asked to give up accuracy."""
    settings = experiment.settings
    reweighted = settings.class_weight is not None or settings.false_positive_rate is not None
    return settings.scoring or "balanced_accuracy" * reweighted


def _beats_constant(experiment: Experiment, found: Evidence, figure: str) -> bool:
    settings, values, training = experiment.settings, found.values, experiment.final.sample.target
    tail, scorer = TAIL / settings.labels_probed, Scorer.of(training, settings)
    if training.classes is not None:
        scorer = replace(scorer, metric=figure)
    probe = scorer.measure(values, experiment.scores[experiment.independent[0]], found.predicted)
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
