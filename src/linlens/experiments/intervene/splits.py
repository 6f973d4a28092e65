"""Which inputs give the directions, which choose among the edits, and which test the choice.

An input's copies and its group stay on one side. Each part is a sample where the inputs are many.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from linlens.data.concept import concept_of
from linlens.data.target import Target, group_codes
from linlens.errors import InputError
from linlens.evaluation.input_sets import InputSet, labelled
from linlens.evaluation.inputs import matching_target
from linlens.evaluation.protocol_findings import ungrouped_test
from linlens.evaluation.splits import hold_out
from linlens.experiments.intervene.settings import InterventionSettings
from linlens.models.batches import Batch, Feed
from linlens.models.inputs.kinds import reader_for
from linlens.models.inputs.selection import Selection
from linlens.models.inputs.tokens import TokenFeed
from linlens.models.loaded import LoadedModel
from linlens.records.result import plain
from linlens.records.text import counted
from linlens.rows.arrays import to_numpy

VALIDATION_SHARE = 0.25
# Small batches waste little on padding, and bound a language model's logits and the cached states.
_TOKENS_PER_BATCH = 1024
_FEWEST_UNITS = 2
_FEWEST_SAMPLED_GROUPS = 25


@dataclass(frozen=True, eq=False)
class Labels:
    """All the inputs of one set. `target` has a value for each input, or for each of their words."""

    inputs: Any
    feed: Feed
    target: Target
    texts: list[str] | None
    groups: np.ndarray | None  # codes, for each input
    group_names: np.ndarray | None  # as the user gave them

    @cached_property
    def bounds(self) -> np.ndarray:
        return np.cumsum(np.r_[0, self.feed.rows])

    @property
    def by_word(self) -> bool:
        return self.feed.kind == "word"

    def text(self, index: int) -> str | None:
        return (
            None if self.texts is None else " ".join(self.texts[self.bounds[index] : self.bounds[index + 1]])
        )

    @cached_property
    def digests(self) -> np.ndarray:
        """Equal for equal inputs."""
        return np.array([self._digest(index) for index in range(len(self.feed))])

    def _digest(self, index: int) -> bytes:
        if isinstance(self.feed, TokenFeed):
            content = [repr(self.text(index) if self.by_word else plain(self.inputs[index])).encode()]
        elif self.feed.kind != "input" and isinstance(path := self.inputs[index], str | os.PathLike):
            content = [Path(path).read_bytes()]
        else:
            batch = self.feed.batch([index])
            tensors = [each for each in (*batch.arguments, *batch.keywords.values()) if torch.is_tensor(each)]
            content = [to_numpy(tensor).tobytes() for tensor in tensors]
        return hashlib.blake2b(b"".join(content), digest_size=12).hexdigest().encode()


@dataclass(frozen=True, eq=False)
class Cohort:
    """Some of those inputs, in ascending order. Those that share a unit count as one observation."""

    labels: Labels
    indices: np.ndarray
    units: np.ndarray

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def values(self) -> np.ndarray:
        """Each input's label. For sentences of words, that of the first."""
        return self.labels.target.values[self.labels.bounds[self.indices]]

    @property
    def groups(self) -> np.ndarray | None:
        """The units as codes, or None where each input is its own."""
        codes = np.unique(self.units, return_inverse=True)[1]
        return codes if codes.max() + 1 < len(self) else None

    def take(self, places: np.ndarray | slice) -> Cohort:
        return Cohort(self.labels, self.indices[places], self.units[places])

    def split(self, share: float, rng: np.random.Generator) -> tuple[Cohort, Cohort]:
        target = self.labels.target.holding(self.values)
        strata = np.zeros(len(self), np.intp) if self.labels.by_word else target.strata
        kept, held = hold_out(strata, self.groups, share, rng)
        return self.take(kept), self.take(held)

    def sample_places(self, count: int | None, rng: np.random.Generator) -> np.ndarray:
        """At most `count`. Whole groups where they are small, since a swap looks for its partners in them."""
        if count is None or len(self) <= count:
            return np.arange(len(self))
        units, sizes = np.unique(self.units, return_inverse=True, return_counts=True)[1:]
        if sizes.max() > count / _FEWEST_SAMPLED_GROUPS:
            units = np.arange(len(self))
        return np.sort(np.argsort(rng.permutation(len(self))[units], kind="stable")[:count])

    def batches(self, size: int | None, *, padded: bool = True) -> Iterator[tuple[np.ndarray, Batch]]:
        """Places in this cohort and their batch, longest first. Without padding, a batch has one length."""
        feed = self.labels.feed
        lengths = feed.lengths[self.indices]
        order = np.argsort(-lengths, kind="stable")
        runs = [order] if padded else [np.array(list(run)) for _, run in groupby(order, lengths.__getitem__)]
        for run in runs:
            while len(run):
                count = size or int(np.clip(_TOKENS_PER_BATCH // lengths[run[0]], 1, feed.batch_size))
                places, run = run[:count], run[count:]
                yield places, feed.batch(self.indices[places].tolist())


@dataclass(frozen=True, eq=False)
class Cohorts:
    train: Cohort
    validation: Cohort
    test: Cohort
    notes: tuple[str, ...]


def labels_of(
    source: LoadedModel, rows: InputSet, settings: InterventionSettings, like: Labels | None
) -> Labels:
    """A test set is given the training set as `like`."""
    inputs, groups, owner = rows.inputs, rows.groups, rows.owner
    selection = Selection.of(rows.spans, rows.positions, settings.role)
    feed = reader_for(source, inputs, selection, None if like is None else like.feed.kind).feed
    given = labelled(inputs, feed.kind, int(feed.rows.sum()), rows.y, groups, owner)
    if like is None:
        (target,) = concept_of(given.y, len(given.y), settings.as_classes)
    else:
        target = matching_target(given.y, len(given.y), like.target, f"{owner}y")
    codes = group_codes(given.groups, len(given.y), f"{owner}groups")
    firsts = np.cumsum(feed.rows) - feed.rows
    if codes is not None and not np.array_equal(codes, np.repeat(codes[firsts], feed.rows)):
        raise InputError(
            "The groups differ within a sentence; expected one for each, since the model reads and answers a "
            "sentence whole. Leave them out to group the words by sentence."
        )
    names = None if groups is None or given.groups is None else given.groups[firsts]
    return Labels(
        inputs, feed, target, given.texts or feed.texts(), None if codes is None else codes[firsts], names
    )


def as_sequence(inputs: Any) -> Any:
    """Inputs that can be read twice and indexed by position, as a generator or a Series cannot."""
    is_ready = isinstance(inputs, Sequence | Mapping | np.ndarray | torch.Tensor | set | frozenset)
    return (
        inputs if is_ready or hasattr(inputs, "columns") or not hasattr(inputs, "__iter__") else list(inputs)
    )


def cohorts_of(given: Labels, test: Labels | None, settings: InterventionSettings) -> Cohorts:
    rest, notes = _whole(given), []
    if test is None:
        rest, held = rest.split(settings.splits.test_size, settings.generator("held out"))
    else:
        held, shared = _whole(test), np.isin(given.digests, test.digests)
        if both := _named_groups(given) & _named_groups(test):
            notes.append(
                f"Training shares {counted(len(both), 'group')} with the test set, so the verdict does not "
                "cover new groups."
            )
        if given.group_names is not None and test.group_names is None:
            finding = ungrouped_test()
            notes.append(f"{finding.message} {finding.fix}")
        if shared.any():
            notes.append(
                f"Training leaves out {counted(int(shared.sum()), 'input')} that the test set repeats."
            )
            rest = rest.take(np.flatnonzero(~shared))
    _require_units(rest, "training", notes)
    rest = rest.take(rest.sample_places(settings.max_rows, settings.generator("training sample")))
    held = held.take(held.sample_places(settings.max_test_rows, settings.generator("test sample")))
    cohorts = Cohorts(*rest.split(VALIDATION_SHARE, settings.generator("validation")), held, tuple(notes))
    for name in ("train", "validation", "test"):
        _require_units(getattr(cohorts, name), name, notes)
    return replace(cohorts, notes=(*notes, *given.feed.notes, *(test.feed.notes if test else ())))


def _named_groups(labels: Labels) -> set[Any]:
    return set() if labels.group_names is None else set(labels.group_names.tolist())


def _whole(labels: Labels) -> Cohort:
    units = np.unique(labels.digests, return_inverse=True)[1]
    if labels.groups is not None:
        count = len(units)
        links = sparse.coo_array((np.ones(count), (labels.groups, count + units)), shape=(2 * count,) * 2)
        units = connected_components(links, directed=False)[1][labels.groups]
    return Cohort(labels, np.arange(len(units)), units)


def _require_units(cohort: Cohort, name: str, notes: list[str]) -> None:
    varies = cohort.labels.by_word or len(np.unique(cohort.values)) > 1
    if len(np.unique(cohort.units)) < _FEWEST_UNITS or not varies:
        raise InputError(
            f"The {name} part would have {counted(len(cohort), 'input')}; expected several that differ, in "
            "their label too. Training, validation and test each need their own, and copies or a group count "
            f"as one. {' '.join([*notes, 'Add inputs, or merge rare classes.'])}"
        )
