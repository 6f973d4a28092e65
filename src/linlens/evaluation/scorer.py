"""The one figure by which a sweep compares its cells, with each row's influence on it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from linlens.data.target import Target
from linlens.errors import InputError
from linlens.evaluation import metrics
from linlens.evaluation.intervals import Sampling, Statistic
from linlens.evaluation.rare_classes import positive_code
from linlens.evaluation.samples import Sample
from linlens.evaluation.settings import Settings
from linlens.records.scores import Estimate


@dataclass(frozen=True)
class Yardstick:
    """`positive` is the class whose areas count. Without one they are averaged over the classes."""

    metric: str
    positive: int | None
    probabilistic: bool

    @classmethod
    def of(cls, target: Target, settings: Settings) -> Yardstick:
        positive = positive_code(target, settings.positive)
        singled_out = target.kind == "binary" or settings.positive is not None
        return cls(settings.chosen_by, positive if singled_out else None, settings.probabilistic)

    def figure(self, values: np.ndarray, scores: np.ndarray) -> Statistic | None:
        """Higher is better, so a loss is negated. None where the rows cannot give it."""
        if self.metric == "r2":
            return metrics.r_squared(values, scores[:, 0])
        options: dict[str, Any] = {"probabilistic": self.probabilistic, "positive": self.positive}
        return metrics.figure_of(self.metric, values, scores, **options)

    def required(self, values: np.ndarray, scores: np.ndarray) -> Statistic:
        if (figure := self.figure(values, scores)) is None:
            raise InputError(
                f"The validation rows lack a class, and so have no {self.metric}; expected some rows of "
                "each. Add rows of the rare class, or leave out scoring."
            )
        return figure

    def shown(self, figure: Statistic) -> float:
        return -figure.value if self.metric == "log_loss" else figure.value

    def estimate(self, figure: Statistic, sample: Sample) -> Estimate:
        """As it is shown."""
        sampling = Sampling(sample.groups)
        if self.metric != "log_loss":
            return Estimate(figure.value, metrics.interval_of(figure, sampling))
        low, high = sampling.skewed_interval(Statistic(-figure.value, -figure.influence))
        return Estimate(-figure.value, (max(low, 0.0), high))


def side_of(first: Statistic, second: Statistic, sample: Sample) -> int:
    """1 if the first figure is clearly the higher, -1 if the second is, and otherwise 0."""
    low, high = Sampling(sample.groups).difference(first, second).interval
    return int(low > 0) - int(high < 0)


def constant_scores(training: Target, rows: int) -> np.ndarray:
    """What a model without features gives: the mean, or the logarithm of each class's share."""
    if training.classes is None:
        return np.full((rows, 1), training.values.mean())
    return scores_of_counts(np.tile(np.bincount(training.values), (rows, 1)))


def scores_of_counts(counts: np.ndarray) -> np.ndarray:
    """Scores whose probabilities are these [rows, classes] counts' shares."""
    logarithms = np.log(np.maximum(counts, np.finfo(np.float64).tiny))
    return np.diff(logarithms, axis=1) if counts.shape[1] == 2 else logarithms
