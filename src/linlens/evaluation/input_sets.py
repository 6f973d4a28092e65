"""A model's labelled inputs: the given set, perhaps a test set, and the transfer sets."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from linlens.data.columns import require_same_index
from linlens.data.target import Target, group_codes, per_row
from linlens.errors import InputError
from linlens.evaluation.examples import Examples, examples_of
from linlens.evaluation.independence import related
from linlens.evaluation.inputs import matching_target, with_types
from linlens.records.dataset import NumberedInputs
from linlens.records.result import plain
from linlens.rows import as_rows

if TYPE_CHECKING:
    from linlens.models.batches import Feed

Held = TypeVar("Held")
Other = TypeVar("Other")

_KEYS = ("inputs", "y", "groups", "spans", "positions", "row_numbers")


@dataclass(frozen=True, eq=False)
class InputSet:
    """`owner` goes before the name of a part in a message."""

    owner: str
    inputs: Any
    y: Any
    groups: Any = None
    spans: Any = None
    positions: Any = None
    row_numbers: Any = None

    def __post_init__(self) -> None:
        require_same_index(
            self.inputs, y=self.y, groups=self.groups, spans=self.spans, positions=self.positions
        )
        if isinstance(self.inputs, Iterator):
            object.__setattr__(self, "inputs", list(self.inputs))
        if isinstance(self.inputs, list) and np.shape(self.row_numbers) == (len(self.inputs),):
            object.__setattr__(self, "inputs", NumberedInputs(self.inputs, self.row_numbers))


@dataclass(frozen=True, eq=False)
class Sets(Generic[Held]):
    """Something for each set: its inputs, its labels or its features."""

    given: Held
    test: Held | None = None
    transfer: Mapping[str, Held] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Held]:
        yield from (self.given, *([] if self.test is None else [self.test]), *self.transfer.values())

    def holding(self, values: Sequence[Other]) -> Sets[Other]:
        """The same sets with other values, which come in the order of iteration."""
        transfer = dict(zip(self.transfer, values[len(values) - len(self.transfer) :], strict=True))
        return Sets(values[0], None if self.test is None else values[1], transfer)

    def map(self, function: Callable[[Held], Other]) -> Sets[Other]:
        return self.holding([function(each) for each in self])


def checked_sets(given: InputSet, test: Any, transfer: Any) -> Sets[InputSet]:
    if transfer is not None and not isinstance(transfer, Mapping):
        raise InputError(
            f"transfer is a {type(transfer).__name__}; expected a dict: {{'name': (inputs, y)}}."
        )
    return Sets(
        given,
        None if test is None else _like(given, test, "test", "The test set's "),
        {
            str(name): _like(given, one, f"transfer[{name!r}]", f"The transfer set {name}'s ")
            for name, one in (transfer or {}).items()
        },
    )


def listed_sets(sets: Mapping[str, Any]) -> Sets[InputSet]:
    """Sets of equal standing. The first stands as the given one, which the others must be like."""
    (name, first), *others = sets.items()
    given = _like(None, first, f"sets[{name!r}]", f"The set {name}'s ")
    return Sets(given, None, {k: _like(given, one, f"sets[{k!r}]", f"The set {k}'s ") for k, one in others})


def labelled_sets(
    sets: Sets[InputSet], feeds: Sets[Feed], target_of: Callable[[Any, int], Target]
) -> Sets[Examples]:
    """A row for each vector that the feeds will give, with copies and shared groups marked.

    `target_of` reads the given set's labels, from their values and their count.
    """
    kind, found = feeds.given.kind, list[Examples]()
    for one, feed in zip(sets, feeds, strict=True):
        if feed.kind != kind:
            raise InputError(f"{one.owner}inputs give a row per {feed.kind}; expected a row per {kind}.")
        y, groups, texts, sources = labelled_rows(one, feed)
        name = f"{one.owner}y"
        target = matching_target(y, len(y), found[0].target, name) if found else target_of(y, len(y))
        numbers = None if one.row_numbers is None else per_row(one.row_numbers, len(y), "row_numbers")
        found.append(
            examples_of(target, groups, sources=sources, numbers=numbers, texts=texts, owner=one.owner)
        )
    # The rows of a table may be equal by chance, which takes their values to tell.
    shapes = {tuple(getattr(one.inputs, "shape", (0,)))[1:] for one in sets}
    is_table = kind == "input" and len(shapes) == 1 and len(shapes.pop()) == 1
    contents: list[Any] = [
        as_rows(one.inputs) if is_table else feed.row_digests() for one, feed in zip(sets, feeds, strict=True)
    ]
    labelled = sets.holding(related(found, contents))
    if kind != "word":
        return labelled
    words = [None if one is None else one.identity.texts for one in (labelled.given, labelled.test)]
    return Sets(*with_types(labelled.given, labelled.test, *words), labelled.transfer)


def fingerprint_of_inputs(sets: Sets[Examples], feeds: Sets[Feed]) -> str:
    """Of the labels and the inputs that train and test, whatever layer is read from them."""
    digest = hashlib.sha256()
    for one, feed in zip(replace(sets, transfer={}), feeds, strict=False):
        digest.update(repr(one.target.names).encode() + one.values.astype(np.float64).tobytes())
        digest.update(feed.row_digests().tobytes())
    return digest.hexdigest()[:16]


def labelled_rows(given: InputSet, feed: Feed) -> tuple[np.ndarray, Any, list[str] | None, np.ndarray | None]:
    """Each row's label, group and text, and the input that it came from if that gave several rows.

    Words may be labelled sentence by sentence or in one list.
    """
    inputs, y, groups, owner = given.inputs, given.y, given.groups, given.owner
    rows, texts, sources = int(feed.rows.sum()), feed.texts(), None
    if feed.kind == "word":
        y, groups, sources = labelled_words(given)
    elif given.spans is not None or given.positions is not None:
        sources = group_codes(np.array([repr(plain(each)) for each in inputs], object), rows)
    elif texts is None and feed.kind != "input" and all(isinstance(x, str | os.PathLike) for x in inputs):
        texts = list(map(str, inputs))
    return per_row(y, rows, f"{owner}y"), groups, texts, sources


def labelled_words(given: InputSet) -> tuple[Any, Any, np.ndarray]:
    """Each word's label, group and sentence."""
    lengths, groups, owner = [len(words) for words in given.inputs], given.groups, given.owner
    y, sources = _per_word(given.y, lengths, f"{owner}y"), np.repeat(np.arange(len(lengths)), lengths)
    if groups is not None and len(groups := _per_word(groups, lengths, f"{owner}groups")) != len(sources):
        groups = per_row(groups, len(lengths), f"{owner}groups")[sources]
    return y, groups, sources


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


def _like(given: InputSet | None, value: Any, name: str, owner: str) -> InputSet:
    if isinstance(value, tuple) and len(value) in (2, 3):
        found = InputSet(owner, *value)
    elif isinstance(value, Mapping) and set(_KEYS[:2]) <= value.keys() <= set(_KEYS):
        found = InputSet(owner, **value)
    else:
        raise InputError(
            f"{name} is a {type(value).__name__}; expected (inputs, y), (inputs, y, groups), or a dict of "
            f"inputs, y and any of {', '.join(_KEYS[2:])}."
        )
    for choice in ("spans", "positions") if given else ():
        if (getattr(given, choice) is None) != (getattr(found, choice) is None):
            raise InputError(
                f"Only one of the inputs and {name} has {choice}; expected both or neither. Write {name} as "
                f"{{'inputs': ..., 'y': ..., '{choice}': ...}}."
            )
    return found
