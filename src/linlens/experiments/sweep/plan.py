"""Which rows of a sweep train, choose and test. It is settled from the labels, before any feature exists."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from linlens.data.row_weights import weighted_classes
from linlens.data.target import Target, group_codes
from linlens.errors import InputError
from linlens.evaluation.input_sets import Labelled, Sets
from linlens.evaluation.inputs import matching_target, probe_target, with_types
from linlens.evaluation.samples import Sample
from linlens.evaluation.scorer import Scorer, constant_scores
from linlens.evaluation.settings import Settings
from linlens.evaluation.splits import hold_out
from linlens.rows import as_rows

VALIDATION_SHARE = 0.2


# A matrix for each set.
Representation = Sets[Any]


@dataclass(frozen=True, eq=False)
class Plan:
    """Samples whose rows are placeholders until `filled` gives them features.

    `refit` is `train` and `validation` together. `test` is a part of `given`, or else a set of its own.
    """

    given: Sample
    train: Sample
    validation: Sample
    refit: Sample
    test: Sample
    has_test_set: bool
    transfer: dict[str, Sample]
    scorer: Scorer

    def filled(self, part: Sample, features: Representation) -> Sample:
        if part is self.test and self.has_test_set:
            return replace(part, rows=as_rows(features.test))
        return replace(self.given, rows=as_rows(features.given)).take(part.numbers)


def make_plan(rows: Sets[Labelled], settings: Settings, *, as_classes: bool) -> Plan:
    given, test = rows.given, rows.test
    target = probe_target(given.y, len(given.y), settings, as_classes=as_classes)

    def matching(other: Labelled, name: str) -> Sample:
        return _placeholder(matching_target(other.y, len(other.y), target, f"The {name}'s y"), other)

    data, held = _placeholder(target, given), None if test is None else matching(test, "test set")
    data, held = with_types(data, held, given.words, None if test is None else test.words)
    transfer = {name: matching(other, f"transfer set {name}") for name, other in rows.transfer.items()}
    refit = data
    if held is None:
        # The very split that `probe` makes from this seed, so that it can be handed all the rows.
        refit, held = _split(data, settings.test_size, settings.generator("held out"))
    train, validation = _split(refit, VALIDATION_SHARE, settings.generator("validation"))
    scorer = Scorer.of(target, settings)
    # A figure that these rows cannot give is refused now, and not after the extraction.
    scorer.required(validation.values, constant_scores(train.target, len(validation)))
    if isinstance(settings.class_weight, Mapping | str):
        weighted_classes(target, None, settings.class_weight)
    return Plan(data, train, validation, refit, held, test is not None, transfer, scorer)


def _placeholder(target: Target, rows: Labelled) -> Sample:
    count = len(target)
    return Sample(as_rows(np.zeros((count, 1))), target, np.arange(count), group_codes(rows.groups, count))


def _split(sample: Sample, share: float, rng: np.random.Generator) -> tuple[Sample, Sample]:
    kept, held = hold_out(sample.target.strata, sample.groups, share, rng)
    if len(held) < 2:
        unit = "rows" if sample.groups is None else "groups"
        raise InputError(
            f"There are too few {unit} of each class to hold out {share:.0%} of {len(sample):,} rows; a "
            f"sweep needs training, validation and test rows. Add {unit}, or merge rare classes."
        )
    return sample.take(kept), sample.take(held)
