"""Which rows of a sweep train, choose and test. It is settled from the inputs, before any feature exists."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from linlens.data.row_weights import weighted_classes
from linlens.evaluation.examples import Examples
from linlens.evaluation.input_sets import Sets
from linlens.evaluation.intervals import Sampling, Statistic
from linlens.evaluation.samples import Sample
from linlens.evaluation.scorer import Scorer, constant_scores
from linlens.evaluation.settings import Settings
from linlens.evaluation.splits import split_three_ways


@dataclass(frozen=True, eq=False)
class Setup:
    """`refit` is `train` and `validation` together. `test` is a part of the given set, or a set of its own.

    `constant` is the validation score of a model without features.
    """

    sets: Sets[Examples]
    train: Examples
    validation: Examples
    refit: Examples
    test: Examples
    scorer: Scorer
    constant: Statistic
    settings: Settings

    @classmethod
    def of(cls, sets: Sets[Examples], settings: Settings) -> Setup:
        """What these rows cannot give is refused here, and not after the forward pass."""
        target, parts = sets.given.target, split_three_ways(sets.given, sets.test, settings)
        scorer, held = Scorer.of(target, settings), parts.validation
        constant = scorer.required(held.values, constant_scores(parts.train.target, len(held)))
        if isinstance(settings.class_weight, Mapping | str):
            weighted_classes(target, None, settings.class_weight)
        return cls(sets, parts.train, held, parts.refit, parts.test, scorer, constant, settings)

    @cached_property
    def sampling(self) -> Sampling:
        """Of the validation rows."""
        return Sampling(self.validation.groups)

    def test_sample(self, features: Sets[Any]) -> Sample:
        return Sample.of(self.test, features.given if self.sets.test is None else features.test)
