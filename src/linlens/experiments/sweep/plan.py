"""Which rows of a sweep train, choose and test. It is settled from the labels, before any feature exists."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from linlens.data.row_weights import weighted_classes
from linlens.data.target import Target, group_codes, per_row
from linlens.errors import InputError
from linlens.evaluation.inputs import matching_target, probe_target, with_types
from linlens.evaluation.samples import Sample
from linlens.evaluation.scorer import Yardstick, constant_scores
from linlens.evaluation.settings import Settings
from linlens.evaluation.splits import hold_out
from linlens.experiments.sweep.input_sets import Sets
from linlens.records.extraction import Kind
from linlens.rows import as_rows

VALIDATION_SHARE = 0.2


@dataclass(frozen=True, eq=False)
class Labelled:
    """The rows that some inputs will give. `texts` holds each one's text, word or path, if it has one."""

    y: np.ndarray
    groups: np.ndarray | None
    texts: list[str] | None
    kind: Kind
    users_groups: bool  # else `groups` only keeps the rows of one input together

    @property
    def words(self) -> list[str] | None:
        return self.texts if self.kind == "word" else None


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
    yardstick: Yardstick

    def filled(self, part: Sample, features: Representation) -> Sample:
        if part is self.test and self.has_test_set:
            return replace(part, rows=as_rows(features.test))
        return replace(self.given, rows=as_rows(features.given)).take(part.numbers)


def labelled(
    inputs: Any, kind: Kind, rows: int, y: Any, groups: Any, owner: str = "", texts: list[str] | None = None
) -> Labelled:
    """Words may be labelled sentence by sentence or in one list.

    Without groups, rows from one input are kept together: a sentence's words, a text's spans, and repeats.
    """
    users_groups = groups is not None
    if kind != "word":
        if texts is None and kind != "input" and all(isinstance(each, str | os.PathLike) for each in inputs):
            texts = list(map(str, inputs))
        if groups is not None:
            groups = per_row(groups, rows, f"{owner}groups")
        elif texts is not None and len(set(named := _first_places(inputs, owner))) < rows:
            groups = np.array(named)
        return Labelled(per_row(y, rows, f"{owner}y"), groups, texts, kind, users_groups)
    lengths = [len(words) for words in inputs]
    groups = _first_places(inputs, owner) if groups is None else _per_word(groups, lengths, f"{owner}groups")
    if len(groups) != rows:
        groups = np.repeat(per_row(groups, len(lengths), f"{owner}groups"), lengths)
    labels = per_row(_per_word(y, lengths, f"{owner}y"), rows, f"{owner}y")
    words = list(chain.from_iterable(inputs))
    return Labelled(labels, per_row(groups, rows, f"{owner}groups"), words, kind, users_groups)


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
    yardstick = Yardstick.of(target, settings)
    # A figure that these rows cannot give is refused now, and not after the extraction.
    yardstick.required(validation.values, constant_scores(train.target, len(validation)))
    if isinstance(settings.class_weight, Mapping | str):
        weighted_classes(target, None, settings.class_weight)
    return Plan(data, train, validation, refit, held, test is not None, transfer, yardstick)


def _first_places(inputs: Any, owner: str) -> list[str]:
    """A name for each input that its repeats share, and that no other set's input has."""
    firsts: dict[str, int] = {}
    spelled = (repr(each.tolist() if isinstance(each, np.ndarray) else each) for each in inputs)
    return [f"{owner}{firsts.setdefault(each, place):09}" for place, each in enumerate(spelled)]


def _per_word(values: Any, lengths: list[int], name: str) -> Any:
    first: Any = next(iter(values), None) if hasattr(values, "__len__") else None
    if np.ndim(first) == 0:
        return values
    given = [len(each) for each in values]
    if given != lengths:
        row = next((at for at, (a, b) in enumerate(zip(given, lengths, strict=False)) if a != b), None)
        where = f"{len(given):,} lists" if row is None else f"{given[row]} values for sentence {row}"
        raise InputError(
            f"{name} has {where}; expected a list for each sentence, with a value for each word."
        )
    return list(chain.from_iterable(values))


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
