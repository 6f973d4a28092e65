"""From outcomes to effects: how far each input moved the way that use of the label would move it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from linlens.evaluation import metrics
from linlens.evaluation.intervals import Sampling, Statistic
from linlens.experiments.intervene import measures
from linlens.experiments.intervene.parts import Part
from linlens.experiments.intervene.runner import CLEAN_STAGE, Outcome, Runner
from linlens.records.intervention import WholeSwap


@dataclass(frozen=True, eq=False)
class LabelTrend:
    """How the clean measure follows the label on the validation rows."""

    part: Part
    runner: Runner
    positive: int | None

    @cached_property
    def clean(self) -> Outcome:
        """Most measures never ask, and are spared the pass."""
        return self.runner.run(self.part, [], CLEAN_STAGE)[0]

    def of(self, values: np.ndarray) -> np.ndarray:
        """The measure that goes with each of these labels, less its mean."""
        known, centred = self.part.values, self.clean.value - self.clean.value.mean()
        if self.part.target.classes is None:
            return (values - known.mean()) * (centred @ known) / (len(known) * known.var())
        width = max(known.max(), values.max()) + 1
        return (np.bincount(known, centred, width) / np.maximum(np.bincount(known, None, width), 1))[values]

    @property
    def slope(self) -> float:
        """The sign with which it follows steering."""
        known = self.part.values
        concept = known if self.positive is None else known == self.positive
        return float(np.sign((self.clean.value - self.clean.value.mean()) @ concept))


@dataclass(frozen=True, eq=False)
class Effects:
    """The effects on one part. `partners` has the label of each input's partner in a swap."""

    measure: measures.Measure
    how: str
    part: Part
    clean: Outcome
    trend: LabelTrend
    partners: np.ndarray

    @cached_property
    def sampling(self) -> Sampling:
        return Sampling(self.part.groups)

    @cached_property
    def _weights(self) -> np.ndarray:
        by_token = self.measure.by_token and self.clean.answers.any()
        return self.clean.answers if by_token else np.ones(len(self.part))

    @cached_property
    def follows_label(self) -> bool:
        """Whether the clean measure differs with the label, as it did on the validation rows."""
        if self.part.by_word:
            return False
        correlation = metrics.correlation(self.trend.of(self.part.values), self.clean.value)
        return correlation is not None and self.sampling.interval(correlation)[0] > 0

    def mean(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self._weights))

    def per_input(self, outcome: Outcome, strength: float) -> np.ndarray:
        change = outcome.value - self.clean.value
        if isinstance(self.measure, measures.OwnFunction):
            # Its sense is unknown, and a signed mean can cancel: erasing moves two classes towards each
            # other.
            return np.abs(change)
        if isinstance(self.measure, measures.LogitDifference):
            return self._by_label(strength) * change
        return -change if self.measure.is_share else change

    def effect(self, outcome: Outcome, strength: float) -> Statistic:
        effects = self.per_input(outcome, strength)
        value = self.mean(effects)
        influence = self._weights / self._weights.sum() * (effects - value)
        return Statistic(value, influence, len(effects) if self.measure.is_share else None)

    def excess(self, outcome: Outcome, controls: Sequence[Outcome], strength: float) -> float:
        nulls = [self.effect(control, strength).value for control in controls]
        return self.effect(outcome, strength).value - float(np.mean(nulls or [0]))

    def figures(self, outcome: Outcome, controls: Sequence[Outcome], strength: float) -> dict[str, Any]:
        """The fields of a `LayerEffect` that come from running the model."""
        effect, nulls = self.effect(outcome, strength), [self.effect(each, strength) for each in controls]
        values = [null.value for null in nulls]
        return {
            "effect": effect.value + 0.0,
            "interval": self.sampling.difference(effect, self.effect(self.clean, strength)).interval,
            "changed": self._known_mean([outcome.changed]),
            "null": float(np.mean(values)) if nulls else None,
            "null_range": (min(values), max(values)) if nulls else None,
            "controls": len(nulls),
            "excess": self.sampling.difference(effect, nulls[int(np.argmax(values))]) if nulls else None,
            "edited": self.mean(outcome.value),
            "wrong_way": self._wrong_way(outcome, strength),
            "damage": self._known_mean([outcome.damage]),
            "null_damage": self._known_mean([each.damage for each in controls]),
        }

    def whole_swap(self, outcome: Outcome) -> WholeSwap:
        return WholeSwap(self.effect(outcome, 1.0).value, self.mean(outcome.value))

    def _known_mean(self, arrays: list[np.ndarray]) -> float | None:
        return float(np.mean([*map(self.mean, arrays)])) if arrays and not np.isnan(arrays).any() else None

    def _by_label(self, strength: float) -> Any:
        """The sign of the change in a number that follows the label."""
        if self.how == "steer":
            return np.sign(strength) * self.trend.slope
        towards = self.trend.of(self.partners) if self.how == "swap" else 0
        return np.sign(towards - self.trend.of(self.part.values))

    def _wrong_way(self, outcome: Outcome, strength: float) -> float | None:
        change, measure = outcome.margin - self.clean.margin, self.measure
        if isinstance(measure, measures.TokenLoss):
            expected = 1.0
        elif measure.is_share and self.how != "steer":
            expected = -1.0
        elif isinstance(measure, measures.Accuracy):
            expected = np.sign(strength)
        elif isinstance(measure, measures.Agreement):
            return None  # nothing says which answer the label favours
        else:
            expected = self._by_label(strength) if self.follows_label else np.sign(change.mean())
        return float(np.mean(expected * change < 0))
