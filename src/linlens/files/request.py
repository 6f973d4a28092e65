"""What the caller asked the reader for, and how a name finds its column or array."""

from __future__ import annotations

import difflib
import fnmatch
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from linlens.errors import InputError
from linlens.records.dataset import Choices, Missing

LABEL_NAMES = ("y", "label", "labels", "target", "targets", "class", "category")
SPLIT_NAMES = ("train", "training", "test", "testing", "val", "valid", "validation", "dev", "eval")
TEXT_NAMES = ("text", "sentence", "document", "content", "review", "body")
_PERSON = "user|patient|customer|client|subject|participant|member|person|speaker|student|employee|account"
IDENTIFIER = re.compile(
    r"(?i:(^|[\s_./-])(id|ids|uuid|guid))$|[a-z](Id|ID)$|(?i:^id[\s_.-])"
    rf"|(?i:({_PERSON}|session|device|item|product|order|case|doc)id|({_PERSON})[\s_-]?(no|nr|number|key))$"
)

_NUMBER = re.compile(r"-?[0-9]{1,9}")
_RANGE = re.compile(r"([0-9]{1,9})-([0-9]{1,9})")


@dataclass(frozen=True)
class ReadRequest:
    """The options of `read`, checked. Readers append what they guess to `notes`."""

    label: str | None = None
    label_list: tuple[str, ...] = ()  # several names that were given apart; `label` has them joined
    label_separator: str | None = None
    groups: str | None = None
    no_groups: bool = False
    keep: tuple[str, ...] = ()
    text: str | bool = False
    key: str | None = None
    features: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    one_hot: tuple[str, ...] = ()
    missing: Missing = "refuse"
    format: str | None = None
    header: bool | None = None
    separator: str | None = None
    quotes: bool | None = None
    decimal: str | None = None
    date_order: str | None = None
    encoding: str | None = None
    index_base: int | None = None
    by_position: bool = False
    some_shards: bool = False
    like: Choices | None = None
    stream: bool = False  # leave a folder or a Parquet file on disk, whatever its size
    need_labels: bool = False
    is_label_file: bool = False
    labels: Path | None = None  # the file that holds them, if they have their own
    notes: list[str] = field(default_factory=list)

    def note(self, *messages: str) -> None:
        self.notes.extend(message for message in messages if message not in self.notes)

    @property
    def label_name(self) -> str | None:
        """The label that was named, here or for the first file."""
        return self.like.label if self.label is None and self.like else self.label

    @property
    def groups_name(self) -> str | None:
        return self.like.groups if self.groups is None and self.like and not self.no_groups else self.groups

    @property
    def field_names(self) -> list[str]:
        """The columns or arrays that are wanted for each row, but neither as features nor as labels."""
        parts = [part.strip() for name in self.keep for part in name.split(",")]
        return [name for name in dict.fromkeys((self.groups_name, *self.keep, *parts)) if name is not None]

    def kept_names(self, exists: Callable[[str], bool]) -> list[str]:
        """Each name in `keep`, split at its commas unless a column is called so."""
        return [part.strip() for name in self.keep for part in ([name] if exists(name) else name.split(","))]

    @property
    def label_patterns(self) -> tuple[str, ...]:
        """What to look for among the data's own columns or arrays."""
        like = self.like
        if self.label is not None:
            return self.label_list or (self.label,)
        if like is None or like.label is None:
            return ()
        names = like.targets if like.label_form == "columns" else (like.label,)
        # A label file's "col0" is not the data's "col0".
        features = {column.name for column in like.columns}
        return tuple(
            name
            for name in names
            if name not in features and (name in like.header or not re.fullmatch("col[0-9]+", name))
        )

    def label_positions(self, lookup: Names) -> list[int]:
        """The label columns among these. With a label file, a number counts that file's columns."""
        patterns = self.label_patterns
        if self.label is not None and self.labels is None:
            parts = [part for pattern in patterns for part in lookup.split(pattern)]
            if not any(map(lookup.matches, parts)):
                return []
            chosen = lookup.select(patterns, "--label")
            dropped = {
                at for pattern in self.drop for part in lookup.split(pattern) for at in lookup.matches(part)
            }
            return [at for at in chosen if at not in dropped] or chosen
        if self.label is not None:
            parts = [part for pattern in patterns for part in lookup.split(pattern)]
            patterns = tuple(part for part in parts if not _NUMBER.fullmatch(part))
        return [position for name in patterns if (position := lookup.named(name)) is not None]

    @property
    def column_names(self) -> list[str]:
        """Every name that was given for a label, a field or a text, whole and split at its commas."""
        wholes = [*self.label_patterns, *([self.text] if isinstance(self.text, str) else [])]
        return [*self.field_names, *wholes, *(part.strip() for one in wholes for part in one.split(","))]

    @property
    def fills(self) -> bool:
        return self.missing in ("mean", "indicator")

    @property
    def picks_columns(self) -> bool:
        return bool(self.features or self.include or self.drop or self.one_hot)


def plain_name(name: str) -> str:
    """A name without what people change in passing: case, and spaces, hyphens or underscores."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFC", name)).strip().casefold()


class Names:
    """The names of a file's columns or arrays."""

    def __init__(self, names: Sequence[str], noun: str = "column") -> None:
        self._names, self._noun = list(names), noun
        self._exact = _positions(names)
        self._plain = _positions(map(plain_name, names))
        paths = names if noun == "column" else [name.replace("/", ".") for name in names]
        self._leaves = _positions(plain_name(name.rpartition(".")[2]) for name in paths)

    def named(self, wanted: str) -> int | None:
        """By the exact name; then in any case; then by the last part of a name like "metadata.label"."""
        plain = plain_name(wanted)
        leaves = None if _NUMBER.fullmatch(wanted) else self._leaves.get(plain)
        found = self._exact.get(wanted) or (self._plain.get(plain) if wanted[:1] != "-" else None) or leaves
        if found and len(found) > 1:
            raise InputError(
                f"{wanted!r} could mean {self._noun}s {' and '.join(map(str, found))} "
                f"({listed(self._names[one] for one in found)}); expected one. Rename one, or give its "
                "number."
            )
        return found[0] if found else None

    def find(self, wanted: str) -> int | None:
        """By name, or else by number, counted from 0 or from the end."""
        position, count = self.named(wanted), len(self._names)
        if position is None and _NUMBER.fullmatch(wanted) and -count <= int(wanted) < count:
            return int(wanted) % count
        return position

    def require(self, wanted: str, flag: str) -> int:
        position = self.find(wanted)
        if position is None:
            raise InputError(f"{flag} names {wanted!r}, but {self.lack(wanted)}")
        return position

    def lack(self, wanted: str) -> str:
        close = difflib.get_close_matches(wanted, self._names, n=1)
        return (
            f"there is no such {self._noun}. The {self._noun}s are {listed(self._names, 12)}, "
            f"numbered 0 to {len(self._names) - 1}." + (f" Did you mean {close[0]!r}?" if close else "")
        )

    def select(self, patterns: Iterable[str], flag: str) -> list[int]:
        """Each pattern is a name, a number, a range like 2-9, a wildcard like emb_*, or a list of those."""
        found: list[int] = []
        for part in (part for pattern in patterns for part in self.split(pattern)):
            found += self.matches(part) or [self.require(part, flag)]
        return list(dict.fromkeys(found))

    def split(self, pattern: str) -> list[str]:
        """At its commas, unless it is the name of one column."""
        return [pattern] if self.named(pattern) is not None else [one.strip() for one in pattern.split(",")]

    def matches(self, pattern: str) -> list[int]:
        if (position := self.find(pattern)) is not None:
            return [position]
        if (ends := _RANGE.fullmatch(pattern)) and int(ends[1]) <= int(ends[2]) < len(self._names):
            return list(range(int(ends[1]), int(ends[2]) + 1))
        wildcard = re.compile(fnmatch.translate(pattern), re.IGNORECASE)
        return [position for position, name in enumerate(self._names) if wildcard.match(name)]


def listed(values: Iterable[object], most: int = 6) -> str:
    """The first few and the last, quoted."""
    shown = [quoted(value) for value in values]
    if len(shown) > most:
        return f"{', '.join(shown[: most - 1])}, ... {shown[-1]} ({len(shown):,} in all)"
    return ", ".join(shown)


def quoted(value: object, most: int = 40) -> str:
    text = str(value)
    return repr(text if len(text) <= most else f"{text[: most - 3]}...")


def _positions(names: Iterable[str]) -> dict[str, list[int]]:
    positions: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        positions.setdefault(name, []).append(position)
    return positions
