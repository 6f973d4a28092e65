"""The result in plain words, claiming only what the held-out rows showed."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from linlens.probing import metrics
from linlens.probing.experiments import Experiment
from linlens.probing.splits import group_labels
from linlens.records.probe import Overlap, Verdict
from linlens.records.scores import Control, Estimate, Interval, Scores

# People probe many labels and layers, so chance must be rejected at one in a thousand, not one in twenty.
_FALSE_ALARMS = 0.001
# The second test, of the predictions' agreement, adds a tenth to that. An excess below this is rounding.
_AGREEMENT_ALARMS, _NO_EXCESS = _FALSE_ALARMS / 10, 1e-12

_NOT_CAUSAL = "This does not show that the model uses the label, or that any one coordinate encodes it."
_NOT_ABSENT = (
    "This does not show that the label is absent: more rows, another layer or pooling, or a nonlinear probe "
    "might find it."
)


def verdict_of(experiment: Experiment, test: Scores, constant: Control, overlap: Overlap | None) -> Verdict:
    """Accessible: better than chance, and than a constant answer. Weak: only the first."""
    numeric, degree = test.metric == "r2", experiment.final.feature_map.degree
    subject = "target" if numeric else "label"
    expansion = f"in the degree-{degree} expansion of this representation"
    where = experiment.settings.place if degree == 1 else expansion
    evidence = (
        f"Held-out {'R^2' if numeric else 'accuracy'} is {test.score:.3f} ({_span(test.interval)}), against "
        f"{constant.score:.3f} for always answering the {'mean' if numeric else 'most frequent class'}."
    )
    if overlap is not None and overlap.score is not None:
        evidence += (
            f" Without the {overlap.rows:,} rows that repeat a training row, it is {overlap.score:.3f}."
        )
    if not _beats_chance(experiment):
        headline = (
            f"There is no evidence that the {subject} is linearly accessible {where} under this set-up."
        )
        if test.interval[0] > constant.score:
            evidence += " With so few independent rows, chance could still explain that."
        return Verdict("no_evidence", headline, evidence, _NOT_ABSENT)
    if constant.advantage.interval[0] <= 0 or (numeric and test.interval[0] <= 0):
        headline = (
            f"The {subject} is weakly linearly accessible {where} under this set-up: the probe orders "
            "rows better than chance, but does not clearly beat a constant answer."
        )
        return Verdict("weak", headline, evidence, _NOT_CAUSAL)
    headline = f"The {subject} is linearly accessible {where} under this set-up."
    return Verdict("accessible", headline, evidence, _NOT_CAUSAL)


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


def _beats_chance(experiment: Experiment) -> bool:
    """By the scores' order or the predictions' agreement, which unequal classes cannot fake."""
    values, sampling = experiment.target.values, experiment.sampling
    if experiment.target.classes is None:
        statistic, chance = metrics.correlation(values, experiment.predicted), 0.0
    else:
        ranking = metrics.rankings(experiment.scores, experiment.settings.probabilistic)
        if sampling.groups is not None and (whole := group_labels(values, sampling.groups)):
            # A label of a whole group is one observation, however many rows repeat it.
            values, member_of = whole
            totals = np.column_stack([np.bincount(member_of, column) for column in ranking.T])
            ranking, sampling = totals / np.bincount(member_of)[:, None], replace(sampling, groups=None)
        elif (
            sampling.interval(metrics.agreement(values, experiment.predicted), _AGREEMENT_ALARMS)[0]
            > _NO_EXCESS
        ):
            return True  # a class with one or two rows can drown the mean area in noise
        statistic, chance = metrics.auroc(values, ranking)[0], 0.5
    return statistic is not None and sampling.interval(statistic, _FALSE_ALARMS)[0] > chance


def _span(interval: Interval) -> str:
    return f"95% interval {interval[0]:.3f} to {interval[1]:.3f}"
