"""What the reader of one format hands over, before labels and missing values are dealt with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from linlens.records.dataset import Choices

Place = Callable[[int], str]  # from a row's number to where a person finds it, such as "line 7"

LARGEST_EXACT = 2**53


def as_whole_numbers(labels: np.ndarray) -> np.ndarray:
    """As integers, if every one of these floats is exactly one."""
    are_whole = (np.abs(labels) <= LARGEST_EXACT).all() and (labels == np.floor(labels)).all()
    return labels.astype(np.int64) if are_whole else labels


def row_place(row: int) -> str:
    return f"row {row}"


def line_place(lines: Sequence[int] | np.ndarray) -> Place:
    return lambda row: f"line {lines[row]}"


@dataclass(frozen=True)
class Field:
    """One value for each row: a NumPy array, or an Arrow column, whose text is as the file spelled it."""

    name: str
    values: Any
    place: Place = row_place
    untyped: bool = False  # from a format that writes numbers as text, so "1" may be a number
    parts: tuple[Field, ...] = ()  # several label columns, in place of `values`
    classes: tuple[str, ...] = ()  # the file's own names for the codes 0, 1, ..., or for a matrix's columns
    lists_labels: bool = False  # the format says that each list names labels, and is no vector of values

    @classmethod
    def of_columns(cls, fields: Sequence[Field]) -> Field | None:
        if len(fields) < 2:
            return fields[0] if fields else None
        return cls(",".join(field.name for field in fields), None, parts=tuple(fields))


@dataclass
class Parsed:
    X: Any
    n_rows: int
    labels: Field | None = None
    fields: dict[str, Field] = field(default_factory=dict)  # groups and kept columns, by the name asked for
    lack: Callable[[str], str] = lambda name: "this format has no named columns."
    label_advice: str = "Give them in a file of their own, with --labels FILE."
    feature_names: list[str] | None = None
    mask: np.ndarray | None = None
    texts: list[str] | None = None
    text_source: str | None = None  # the column or array that gave `texts` beside features
    sentences: list[list[str]] | None = None
    groups: Field | None = None  # those that the file itself gives, used unless others are named
    # Set where X is ours and in memory: says where an entry came from and what stood there.
    describe_cell: Callable[[int, int], str] | None = None
    rows_kept: np.ndarray | None = None  # False for a table's empty rows, repeated headers and totals
    row_numbers: np.ndarray | None = None  # those that a feature file records
    kept_columns: tuple[str, ...] = ()  # the `fields` that a feature file carries along
    keys: dict[str, Callable[[], Any]] = field(default_factory=dict)  # columns that a label file may share
    identifiers: dict[str, Callable[[], Field]] = field(default_factory=dict)  # those that may be groups
    sorted_ids: list[str] | None = None  # if the format may have put the rows in the order of these
    gaps: tuple[np.ndarray, ...] | None = None
    choices: Choices = field(default_factory=Choices)
