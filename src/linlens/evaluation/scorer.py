"""A metric with its direction, its interval and its paired comparison. Every experiment compares by it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from linlens.data.target import Target
from linlens.errors import InputError
from linlens.evaluation import metrics
from linlens.evaluation.intervals import TAIL, Sampling, Statistic, mean_of
from linlens.evaluation.rare_classes import positive_code
from linlens.evaluation.settings import Settings
from linlens.geometry.point_metrics import DECISION_SCORINGS, rankings
from linlens.geometry.scores import log_probabilities, predicted_codes
from linlens.records.scores import Estimate

_OF_DECISIONS = {"balanced_accuracy": metrics.balanced_accuracy, "macro_f1": metrics.macro_f1}


@dataclass(frozen=True)
class Scorer:
    """`positive` is the code of the class whose areas count. Without one they are averaged over classes.

    Statistics are in the metric's own units, so a log loss is positive. `sign` says which way is better.
    """

    metric: str
    positive: int | None = None
    probabilistic: bool = True

    @classmethod
    def of(cls, target: Target, settings: Settings) -> Scorer:
        """The metric that the settings choose by, for these training labels."""
        singled_out = target.kind == "binary" or settings.positive is not None
        positive = positive_code(target, settings.positive) if singled_out else None
        return cls(settings.chosen_by, positive, settings.probabilistic)

    @property
    def sign(self) -> int:
        return -1 if self.metric == "log_loss" else 1

    def measure(
        self, values: np.ndarray, scores: np.ndarray, predicted: np.ndarray | None = None
    ) -> Statistic | None:
        """From [rows, outputs] scores, or None if the rows lack a class that the metric needs.

        `predicted` gives the decisions where a threshold has moved them.
        """
        if self.metric == "r2":
            return metrics.r_squared(values, scores[:, 0])
        if self.metric in DECISION_SCORINGS:
            measure = _OF_DECISIONS.get(self.metric, metrics.score_of)
            return measure(values, predicted_codes(scores) if predicted is None else predicted)
        ranking = rankings(scores, self.probabilistic)
        if self.metric == "log_loss":
            known, influence = np.flatnonzero(values < ranking.shape[1]), np.zeros(len(values))
            if not len(known):
                return None
            loss = mean_of(-log_probabilities(scores)[known, values[known]])
            influence[known] = loss.influence
            return Statistic(loss.value, influence)
        every_class = [1] if scores.shape[1] == 1 else range(scores.shape[1])
        codes = every_class if self.positive is None else [self.positive]
        if self.metric == "auroc":
            return metrics.auroc(values, ranking, codes)[0]
        return metrics.mean_average_precision(values, ranking, codes)

    def required(self, values: np.ndarray, scores: np.ndarray) -> Statistic:
        if (statistic := self.measure(values, scores)) is None:
            raise InputError(
                f"The held-out rows lack a class, and so have no {self.metric}; expected some rows of each. "
                "Add rows of the rare class, or choose another scoring."
            )
        return statistic

    def estimate(self, statistic: Statistic, sampling: Sampling, tail: float = TAIL) -> Estimate:
        if self.metric == "r2":
            return Estimate(statistic.value, metrics.r_squared_interval(statistic, sampling, tail))
        if self.metric == "log_loss":
            low, high = sampling.skewed_interval(statistic, tail)
            return Estimate(statistic.value, (max(low, 0.0), high))
        return Estimate(statistic.value, sampling.interval(statistic, tail))

    def advantage(
        self, first: Statistic, second: Statistic, sampling: Sampling, tail: float = TAIL
    ) -> Estimate:
        """By how much `first` is better than `second`, paired on the same rows."""
        higher, lower = (first, second) if self.sign > 0 else (second, first)
        return sampling.difference(higher, lower, tail)

    def side(self, first: Statistic, second: Statistic, sampling: Sampling, tail: float = TAIL) -> int:
        """1 if `first` is clearly better, -1 if `second` is, and otherwise 0."""
        low, high = self.advantage(first, second, sampling, tail).interval
        return int(low > 0) - int(high < 0)


def without_threshold(settings: Settings) -> Settings:
    """For a probe that is only compared with others: no threshold or abstention, but the same metric."""
    scoring = settings.scoring if settings.false_positive_rate is None else settings.chosen_by
    return replace(settings, false_positive_rate=None, abstain=None, scoring=scoring)


def constant_scores(training: Target, rows: int) -> np.ndarray:
    """What a model without features gives: the mean, or the logarithm of each class's share."""
    if training.classes is None:
        return np.full((rows, 1), training.values.mean())
    return np.tile(
        scores_of_counts(np.bincount(training.values, minlength=training.n_classes)[None]), (rows, 1)
    )


def scores_of_counts(counts: np.ndarray) -> np.ndarray:
    """Scores whose probabilities are these [rows, classes] counts' shares."""
    logarithms = np.log(np.maximum(counts, np.finfo(np.float64).tiny))
    return np.diff(logarithms, axis=1) if counts.shape[1] == 2 else logarithms
