"""Which inputs give the directions, which choose among the edits, and which test the choice.

The model reads and answers an input whole, so inputs are split, even where each word has a label.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from linlens.data.concept import concept_of
from linlens.data.target import Target
from linlens.errors import InputError
from linlens.evaluation.examples import Examples
from linlens.evaluation.findings import dependence_findings
from linlens.evaluation.independence import independent_rows, repeats_training
from linlens.evaluation.input_sets import InputSet, Sets, fingerprint_of_inputs, labelled_sets
from linlens.evaluation.splits import split
from linlens.experiments.intervene.settings import InterventionSettings
from linlens.models.batches import Batch, Feed
from linlens.models.forward import is_out_of_memory
from linlens.models.inputs.kinds import reader_for
from linlens.models.inputs.selection import Selection
from linlens.models.loaded import LoadedModel
from linlens.records.text import counted

_VALIDATION_SHARE = 0.25
# Small batches waste little on padding, and bound a language model's logits and the cached states.
_TOKENS_PER_BATCH = 1024
# Every edit pays for a batch's padding again, so a batch of this many tokens takes no much shorter input.
_FEWEST_TOKENS_PER_BATCH, _LEAST_FILLED = 384, 0.88
_FEWEST_SAMPLED_GROUPS = 25


@dataclass(frozen=True, eq=False)
class Part:
    """Some inputs of one set, in ascending order. `rows` has the whole set's labels, by input or by word."""

    inputs: Any
    feed: Feed
    rows: Examples
    indices: np.ndarray

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def by_word(self) -> bool:
        return self.feed.kind == "word"

    @property
    def target(self) -> Target:
        return self.rows.target

    @cached_property
    def first_rows(self) -> np.ndarray:
        """Of each of the set's inputs."""
        return np.cumsum(self.feed.rows) - self.feed.rows

    def rows_of(self, index: int) -> np.ndarray:
        return self.first_rows[index] + np.arange(self.feed.rows[index])

    def text(self, index: int) -> str | None:
        words = [self.rows.text(row) for row in self.rows_of(index)]
        return None if self.rows.identity.texts is None else " ".join(map(str, words))

    def number(self, place: int) -> int:
        """What the user knows an input by: its row in the file, or a sentence's place among the others."""
        return int(self.indices[place] if self.by_word else self.examples.numbers[place])

    @cached_property
    def examples(self) -> Examples:
        """One for each input. A sentence has its first word's label."""
        return self.rows.take(self.first_rows[self.indices])

    @property
    def values(self) -> np.ndarray:
        return self.examples.values

    @cached_property
    def units(self) -> np.ndarray:
        """A code for each input. Those that share one count as one observation."""
        groups = self.examples.groups
        return np.arange(len(self)) if groups is None else np.unique(groups, return_inverse=True)[1]

    @property
    def groups(self) -> np.ndarray | None:
        return self.units if self.units.max() + 1 < len(self) else None

    @property
    def varies(self) -> bool:
        return bool(self.units.any()) and (self.by_word or len(np.unique(self.values)) > 1)

    def take(self, places: np.ndarray | slice) -> Part:
        return replace(self, indices=self.indices[places])

    def sample(self, count: int | None, rng: np.random.Generator) -> np.ndarray:
        """At most `count` places. Small groups stay whole, since a swap finds its partners in them."""
        if count is None or len(self) <= count:
            return np.arange(len(self))
        is_small = np.bincount(self.units).max() <= count / _FEWEST_SAMPLED_GROUPS
        order = rng.permutation(len(self))[self.units if is_small else slice(None)]
        return np.sort(np.argsort(order, kind="stable")[:count])

    def batches(self, size: int | None, *, padded: bool = True) -> Iterator[tuple[np.ndarray, Batch]]:
        """Places in this part and their batch, longest first. Without padding, a batch has one length."""
        lengths = self.feed.lengths[self.indices]
        order = np.argsort(-lengths, kind="stable")
        runs = [order] if padded else [np.array(list(run)) for _, run in groupby(order, lengths.__getitem__)]
        for run in runs:
            while len(run):
                count = size or int(np.clip(_TOKENS_PER_BATCH // lengths[run[0]], 1, self.feed.batch_size))
                if size is None:
                    alike = np.count_nonzero(lengths[run] >= _LEAST_FILLED * lengths[run[0]])
                    count = min(count, int(max(alike, -(-_FEWEST_TOKENS_PER_BATCH // lengths[run[0]]))))
                count = max(int(min(count, self.feed.room / lengths[run[0]])), 1)
                places, run = run[:count], run[count:]
                yield places, self.feed.batch(self.indices[places].tolist())

    def worked(
        self, size: int | None, work: Callable[[np.ndarray, Batch], Any], *, padded: bool = True
    ) -> Iterator[Any]:
        """What `work` gives for each of the `batches`. One that does not fit in memory is halved."""
        for first in self.batches(size, padded=padded):
            waiting = [first]
            while waiting:
                places, batch = waiting.pop()
                try:
                    done = work(places, batch)
                except (RuntimeError, MemoryError) as error:
                    if len(places) == 1 or not is_out_of_memory(error):
                        raise
                    self.feed.room = len(places) // 2 * self.feed.lengths[self.indices[places]].max()
                    halves = np.array_split(places, 2)[::-1]
                    waiting += [(half, self.feed.batch(self.indices[half].tolist())) for half in halves]
                else:
                    yield done


@dataclass(frozen=True, eq=False)
class Parts:
    """A verdict needs a `test` that `is_independent` of training."""

    train: Part
    validation: Part
    test: Part
    is_independent: bool
    given_rows: int
    cut: int  # texts that lost their end
    notes: tuple[str, ...]
    fingerprint: str


def parts_of(source: LoadedModel, sets: Sets[InputSet], settings: InterventionSettings) -> Parts:
    found: list[Feed] = []
    for one in sets:
        selection = Selection.of(one.spans, one.positions, settings.role)
        found.append(reader_for(source, one.inputs, selection, found[0].kind if found else None).feed)
    feeds = sets.holding(found)
    labelled = labelled_sets(sets, feeds, lambda y, count: concept_of(y, count, settings.as_classes)[0])
    rest, *own = map(_whole, sets, feeds, labelled)
    findings = dependence_findings(labelled.given, labelled.test)
    notes = [
        f"{one.message} {one.fix}" for one in findings if one.code in ("shared_groups", "ungrouped_test")
    ]
    rest, held = (rest, *own) if own else _split(rest, settings.test_size, settings.generator("held out"))
    seen = repeats_training(held.examples, rest.examples)
    fresh = held.take(independent_rows(held.examples, seen, settings.generator("evidence"))[0])
    if fresh.varies and len(fresh) < len(held):
        notes.append(
            f"The test leaves out {counted(len(held) - len(fresh), 'input')}: none is known from training, "
            "copies count once, and no group dominates."
        )
    held = fresh if fresh.varies else held
    rest = rest.take(rest.sample(settings.max_rows, settings.generator("training sample")))
    held = held.take(held.sample(settings.max_test_rows, settings.generator("test sample")))
    return Parts(
        *_split(rest, _VALIDATION_SHARE, settings.generator("validation")),
        _varied(held),
        fresh.varies,
        sum(map(len, feeds)),
        sum(feed.cut for feed in feeds),
        (*notes, *(note for feed in feeds for note in feed.notes)),
        fingerprint_of_inputs(labelled, feeds),
    )


def _whole(given: InputSet, feed: Feed, rows: Examples) -> Part:
    inputs = given.inputs if feed.kind == "input" else list(given.inputs)  # a Series has its own index
    part = Part(inputs, feed, rows, np.arange(len(feed)))
    if rows.groups is not None and (rows.groups != rows.groups[np.repeat(part.first_rows, feed.rows)]).any():
        raise InputError(
            "The groups differ within a sentence; expected one for each, since the model reads and answers a "
            "sentence whole. Leave them out to group the words by sentence."
        )
    return part


def _split(part: Part, share: float, rng: np.random.Generator) -> tuple[Part, Part]:
    kept, held = map(part.take, split(_varied(part).examples, share, rng))
    return _varied(kept), _varied(held)


def _varied(part: Part) -> Part:
    if not part.varies:
        raise InputError(
            f"A part would have {counted(len(part), 'input')}; expected several that differ, in their label "
            "too. Training, validation and test each need their own, and copies or a group count as one. Add "
            "inputs, or merge rare classes."
        )
    return part
