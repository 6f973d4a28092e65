"""What every experiment knows about its rows before it has any features."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

import numpy as np

from linlens.data.target import Target, group_codes, per_row
from linlens.errors import InputError

Some = TypeVar("Some", bound="Examples")

_PER_ROW = ("positions", "groups", "types", "given_groups", "contents", "in_training_group")


@dataclass(frozen=True, eq=False)
class Identity:
    """What the user knows the rows of a whole set by: their numbers in the file, texts and kept columns."""

    numbers: np.ndarray | None = None
    texts: Sequence[str] | None = None
    kept: Mapping[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Examples:
    """Some labelled rows of one set. Index its arrays by `positions`, and show the user `numbers`.

    `groups` are codes for what a split keeps whole, and `given_groups` the user's own names. Equal rows have
    one code in `contents`. If they are `copied`, and not equal by chance, `groups` joins them too. `types`
    are codes for words.
    """

    target: Target
    positions: np.ndarray
    groups: np.ndarray | None = None
    types: np.ndarray | None = None
    given_groups: np.ndarray | None = None
    contents: np.ndarray | None = None
    copied: bool = False
    only_repeats: bool = False  # whether `groups` holds nothing but the copies
    in_training_group: np.ndarray | None = None  # of a test set
    identity: Identity = Identity()

    def __len__(self) -> int:
        return len(self.target)

    @property
    def values(self) -> np.ndarray:
        return self.target.values

    @property
    def numbers(self) -> np.ndarray:
        """Each row's number in the user's file, which counts the rows that were dropped."""
        return self.positions if self.identity.numbers is None else self.identity.numbers[self.positions]

    @property
    def grouped(self) -> bool:
        return self.groups is not None and not self.only_repeats

    @property
    def unit(self) -> str:
        """What a split keeps whole, in words."""
        return "group" if self.grouped else "distinct row" if self.only_repeats else "row"

    def text(self, row: int) -> str | None:
        return None if self.identity.texts is None else str(self.identity.texts[self.positions[row]])

    def kept(self, row: int) -> dict[str, Any]:
        at = self.positions[row]
        return {name: values[at : at + 1].tolist()[0] for name, values in self.identity.kept.items()}

    def take(self: Some, rows: np.ndarray) -> Some:
        """These rows, in ascending order."""
        per_row = {name: values[rows] for name in _PER_ROW if (values := getattr(self, name)) is not None}
        return replace(self, target=self.target.holding(self.values[rows]), **per_row)


def concatenated(parts: Sequence[Examples]) -> Examples:
    """Parts of one set, one after the other and without their features."""
    whole = {one.name: getattr(parts[0], one.name) for one in fields(Examples)}
    for name in _PER_ROW:
        if whole[name] is not None:
            whole[name] = np.concatenate([getattr(part, name) for part in parts])
    whole["target"] = parts[0].target.holding(np.concatenate([part.values for part in parts]))
    return Examples(**whole)


def examples_of(
    target: Target,
    groups: Any = None,
    *,
    sources: np.ndarray | None = None,
    numbers: np.ndarray | None = None,
    texts: Sequence[str] | None = None,
    kept: Mapping[str, np.ndarray] | None = None,
    owner: str = "",
) -> Examples:
    """A whole set, checked. `owner` goes before the name of a part in a message.

    Where one input gives several rows, as a sentence does, `sources` numbers each row's input. They serve as
    the groups unless the user gave some.
    """
    count = len(target)
    if texts is not None and len(texts) != count:
        raise InputError(f"{owner}texts has {len(texts):,} values; expected {count:,}, one a row.")
    names = None if groups is None else per_row(groups, count, f"{owner}groups")
    codes = group_codes(sources if names is None else names, count, f"{owner}groups")
    if names is None and codes is not None and codes.max() + 1 == count:
        codes = None
    identity = Identity(numbers, texts, kept or {})
    return Examples(target, np.arange(count), codes, given_groups=names, identity=identity)
