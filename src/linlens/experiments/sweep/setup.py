"""Which rows of a sweep train, choose and test. It is settled from the inputs, before any feature exists."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from linlens.data.row_weights import weighted_classes
from linlens.evaluation.examples import Examples
from linlens.evaluation.input_sets import Sets
from linlens.evaluation.intervals import CROSS_VALIDATION_INFLATION, Sampling, Statistic
from linlens.evaluation.rare_classes import Focus, distinct_negatives
from linlens.evaluation.samples import Sample
from linlens.evaluation.scorer import Scorer, constant_scores
from linlens.evaluation.settings import Settings
from linlens.evaluation.splits import Split, split, split_folds

# Below this, one validation fifth is too noisy to rank the cells, and fits are cheap enough to repeat.
_FEWEST_ROWS_TO_SPLIT = 2000
_FOLDS, _VALIDATION_SHARE = 5, 0.2


@dataclass(frozen=True, eq=False)
class Setup:
    """`test` is a part of the given set, or a set of its own. `training` has the other rows.

    Each of the `folds` has the places in `training` that fit and that validate.
    """

    sets: Sets[Examples]
    training: Examples
    folds: list[Split]
    test: Examples
    background: np.ndarray | None
    scorer: Scorer
    focus: Focus
    settings: Settings

    @classmethod
    def of(cls, sets: Sets[Examples], settings: Settings, background: np.ndarray | None = None) -> Setup:
        """What these rows cannot give is refused here, and not after the forward pass."""
        target, training, test = sets.given.target, sets.given, sets.test
        if test is None:  # the rows that `probe` would hold out
            training, test = map(
                training.take, split(training, settings.test_size, settings.generator("held out"))
            )
        folds = [split(training, _VALIDATION_SHARE, settings.generator("validation"))]
        focus = Focus.of(target, settings)
        settings = focus.settled(target, settings)
        if isinstance(settings.class_weight, Mapping | str):
            weighted_classes(target, None, settings.class_weight)
        count = settings.folds or (_FOLDS if len(sets.given) < _FEWEST_ROWS_TO_SPLIT else 1)
        if count > 1:
            folds = split_folds(training, count, settings.generator("folds"))
        if settings.false_positive_rate is not None and background is None:
            distinct_negatives(training, settings)
        scorer = Scorer.of(target, settings)
        setup = cls(sets, training, folds, test, background, scorer, focus, settings)
        setup.constant  # noqa: B018
        return setup

    @cached_property
    def validation(self) -> Examples:
        """The rows that the folds validate on, fold after fold."""
        return self.training.take(np.concatenate([held for _, held in self.folds]))

    @cached_property
    def sampling(self) -> Sampling:
        """Of the validation rows."""
        return Sampling(self.validation.groups, CROSS_VALIDATION_INFLATION if self.is_folded else 1.0)

    @cached_property
    def constant(self) -> Statistic:
        scores = constant_scores(self.training.target, len(self.validation))
        return self.scorer.required(self.validation.values, scores)

    @property
    def is_folded(self) -> bool:
        return len(self.folds) > 1

    @property
    def cell_rows(self) -> np.ndarray:
        """The places in `training` that fit the probe by which a cell is described."""
        return np.arange(len(self.training)) if self.is_folded else self.folds[0][0]

    def test_sample(self, features: Sets[Any]) -> Sample:
        return Sample.of(self.test, features.given if self.sets.test is None else features.test)
