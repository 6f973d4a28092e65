"""One probe on one set: its score, and whether that shows that it transfers.

A pair transfers if the probe keeps clearly more than half of the lead over chance that the set's own probe
has, and follows the label more closely than random directions do. The second test is needed because, where
classes lie far apart, most directions tell them apart a little, and half of those with the right sign.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from linlens.evaluation.examples import Examples
from linlens.evaluation.intervals import TAIL, Sampling, Statistic
from linlens.evaluation.scorer import Scorer
from linlens.evaluation.verdict import Evidence
from linlens.geometry.point_metrics import rankings
from linlens.geometry.scores import predicted_codes
from linlens.records.transfer import Layer, Outcome, Pair

RANDOM_DIRECTIONS = 400  # of each kind
_KEPT_LEAD = 0.5
# A threshold has moved if putting it right clearly gains more than this, in balanced accuracy or R^2.
_MOVED = 0.05


@dataclass(frozen=True, eq=False)
class Tested:
    """A probe's `scores` on the `examples` that are new to it, and how closely random directions follow."""

    examples: Examples
    scores: np.ndarray
    sampling: Sampling
    random: np.ndarray
    probabilistic: bool

    @property
    def is_numeric(self) -> bool:
        return self.examples.target.classes is None

    @property
    def scorer(self) -> Scorer:
        return Scorer("r2" if self.is_numeric else "auroc", None, self.probabilistic)

    @cached_property
    def recentred(self) -> np.ndarray:
        """The scores less their offset in this set: from the mean target, or from between the classes."""
        values = self.examples.values
        if self.is_numeric:
            return self.scores - self.scores.mean() + values.mean()
        return self.scores - np.mean([self.scores[values == code].mean(0) for code in np.unique(values)], 0)

    @cached_property
    def ordering(self) -> Statistic:
        """The score that no offset changes."""
        return self.scorer.required(self.examples.values, self.recentred if self.is_numeric else self.scores)

    def random_share(self, sign: int = 1) -> float:
        """Of the kind of random direction that most often follows the label as closely, with this sign."""
        as_close = sign * self.random >= sign * closeness(self.scores, self.examples)
        return float(as_close.reshape(-1, RANDOM_DIRECTIONS).mean(axis=1).max())

    def side_of_chance(self, tail: float = TAIL) -> int:
        predicted = self.scores[:, 0] if self.is_numeric else predicted_codes(self.recentred)
        ranking = None if self.is_numeric else rankings(self.scores, self.probabilistic)
        return Evidence(self.examples.values, predicted, ranking, self.sampling).side_of_chance(tail)

    def pair(self, source: str | None, target: str, layer: Layer, outcome: Outcome) -> Pair:
        values = self.examples.values
        estimate = self.scorer.estimate(self.scorer.required(values, self.scores), self.sampling)
        decisions, recentred = (figure.value for figure in self._decisions)
        figures = len(values), decisions, recentred, self.random_share()
        return Pair(source, target, layer, estimate.value, estimate.interval, outcome, *figures)

    def outcome(self, own: Tested | None, pairs: int) -> Outcome:
        """`own` is the set's own probe. Any of so many `pairs` can fail the whole, so they share the risk."""
        if own is None or own.side_of_chance() <= 0:
            return "cannot_tell"
        chance = 0.0 if self.is_numeric else 0.5
        bar = chance + _KEPT_LEAD * max(own.ordering.value - chance, 0.0)
        if self.side_of_chance(TAIL / pairs) < 0 and self.random_share(-1) <= TAIL:
            return "reversed"
        if self.scorer.estimate(self.ordering, self.sampling, TAIL / pairs).interval[1] < bar:
            return "fails"
        low = self.scorer.estimate(self.ordering, self.sampling).interval[0]
        if low <= bar or self.random_share() > TAIL:
            return "cannot_tell"
        gain = self.sampling.difference(self._decisions[1], self._decisions[0])
        return "threshold_moved" if gain.interval[0] > _MOVED else "transfers"

    @cached_property
    def _decisions(self) -> tuple[Statistic, Statistic]:
        scorer, values = Scorer("r2" if self.is_numeric else "balanced_accuracy"), self.examples.values
        return scorer.required(values, self.scores), scorer.required(values, self.recentred)


def untested(source: str | None, target: str, layer: Layer) -> Pair:
    return Pair(source, target, layer, math.nan, (math.nan, math.nan), "cannot_tell", 0, *[math.nan] * 3)


def closeness(scores: np.ndarray, examples: Examples) -> float:
    """How closely the scores follow the label: their correlation with it, or its mean over the classes."""
    return float(np.mean(np.diag(_correlations(scores, examples))))


def _correlations(scores: np.ndarray, examples: Examples) -> np.ndarray:
    """Of each column of scores with the target, or with each class that has a score of its own."""
    target = examples.target
    labels = target.values[:, None]
    labels = labels == np.arange(target.n_classes) if target.outputs > 1 else labels
    centred = [side - side.mean(axis=0) for side in (scores, labels)]
    first, second = (
        side / np.maximum(np.linalg.norm(side, axis=0), np.finfo(float).tiny) for side in centred
    )
    return first.T @ second


def random_closeness(projections: np.ndarray, examples: Examples) -> np.ndarray:
    """For each draw, the mean over the classes. Each class takes another of the random directions."""
    found = _correlations(projections, examples)
    return np.mean([np.roll(column, shift) for shift, column in enumerate(found.T)], axis=0)
