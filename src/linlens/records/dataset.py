"""What was read from a file, and the choices that read a second file the same way."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

Missing = Literal["refuse", "drop", "mean", "indicator", "keep"]
# A row's labels: one cell, a column each, a vector with a value for each target, or a list of names.
LabelForm = Literal["single", "columns", "vector", "lists"]


class Sentence(list[str]):
    """A sentence's words. `unspaced` holds the places of those that the next follows without a space."""

    unspaced: frozenset[int] = frozenset()


class NumberedInputs(list[Any]):
    """Raw inputs of which some were dropped. Messages call each by its row's number in the user's file."""

    def __init__(self, inputs: Iterable[Any], numbers: Iterable[int]) -> None:
        super().__init__(inputs)
        self.numbers = [int(number) for number in numbers]


@dataclass(frozen=True)
class Column:
    """A table column that became `width` features."""

    name: str
    kind: Literal["number", "vector", "category", "date", "missing"] = "number"
    width: int = 1
    categories: tuple[str, ...] = ()

    @property
    def feature_names(self) -> list[str]:
        if self.kind == "missing":
            return [f"{self.name} is missing"]
        if self.kind == "vector":
            return [f"{self.name}[{position}]" for position in range(self.width)]
        return [f"{self.name}={value}" for value in self.categories] or [self.name]


@dataclass(frozen=True)
class Choices:
    """What the reader was told or guessed, as far as another file must be read the same way."""

    n_features: int | None = None
    columns: tuple[Column, ...] = ()  # empty for arrays and LIBSVM, whose features have no names
    header: tuple[str, ...] = ()  # every column of the table, used or not
    named: bool = True  # False if the table had no header, and the reader made the names
    key: str | None = None
    label: str | None = None
    groups: str | None = None
    text: str | None = None
    missing: Missing = "refuse"
    fill: tuple[float, ...] = ()  # each feature's mean, for missing="mean"
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    index_base: int | None = None
    pool: str | int | None = None  # what the command did to [batch, token, feature] data after reading it
    text_labels: bool = False
    spellings: tuple[tuple[float, str], ...] = ()  # numeric labels that were written otherwise, as "+1"
    label_form: LabelForm = "single"
    targets: tuple[str, ...] = ()  # the columns of y, if it is a matrix
    text_targets: tuple[str, ...] = ()  # those of them whose labels are text
    label_separator: str | None = None
    classes: tuple[str, ...] = ()  # the file's own names for the labels 0, 1, ...
    indicators: tuple[int, ...] = ()  # the first feature of each column that has a was-missing feature
    date_order: str | None = None

    @classmethod
    def of_model(cls, model: Any) -> Choices:
        """What a model that was fitted on arrays or a data frame knows of its input."""
        if hasattr(model, "steps"):
            model = next(step for _, step in model.steps if hasattr(step, "n_features_in_"))
        return cls.of_columns(model.n_features_in_, getattr(model, "feature_names_in_", None))

    @classmethod
    def of_columns(cls, n_features: int, columns: Sequence[str] | None) -> Choices:
        names = () if columns is None else tuple(map(str, columns))
        return cls(int(n_features), tuple(map(Column, names)), names)

    def as_written(self, labels: Any) -> np.ndarray:
        """The labels as the file spelled them, and an empty text for None."""
        spellings, flat = dict(self.spellings), labels.ravel().tolist()
        words = ["" if label is None else spellings.get(label, str(label)) for label in flat]
        return np.array(words).reshape(labels.shape)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Choices:
        columns = [Column(**{**one, "categories": tuple(one["categories"])}) for one in stored["columns"]]
        spellings = tuple((value, spelling) for value, spelling in stored["spellings"])
        tuples = {name: tuple(value) for name, value in stored.items() if isinstance(value, list)}
        return cls(**{**stored, **tuples, "columns": tuple(columns), "spellings": spellings})


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Features, labels and what came with them. Every per-row field has one entry for each row of `X`.

    `X` is an array (perhaps memory-mapped, perhaps [batch, token, feature]), a CSR matrix, or a matrix that
    is read from disk on demand. It is None for labelled text, which has `texts` instead. In CoNLL-U a row is
    a word: `texts` holds the words, `sentences` the words of each sentence, and `groups` its number.

    With several labels for each row, `y` is [rows, targets] and `target_names` names its columns. Lists of
    labels give 0 and 1. Label columns keep their values, with NaN for a gap; if some are text, the matrix
    holds objects, with None for a gap.
    """

    X: Any
    y: np.ndarray | None = None
    feature_names: list[str] | None = None
    notes: tuple[str, ...] = ()
    groups: np.ndarray | None = None
    mask: np.ndarray | None = None
    texts: list[str] | None = None  # what a person would know each row by: its text, word or identifier
    sentences: list[list[str]] | None = None
    extras: Mapping[str, np.ndarray] = field(default_factory=dict)  # named by `keep`, here or in `embed`
    kept: np.ndarray | None = None  # True for each of the file's rows that is here, if any were left out
    choices: Choices = field(default_factory=Choices)
    format: str = ""
    paths: tuple[Path, ...] = ()  # the files that were read
    target_names: list[str] | None = None
    gaps: tuple[np.ndarray, ...] | None = None  # X[gaps] are the entries that missing="mean" filled in
    text_source: str | None = None  # the column or array that gave `texts` beside features
    row_numbers: np.ndarray | None = None  # `numbers`, if they are not simply 0, 1, 2, ...

    @property
    def numbers(self) -> np.ndarray:
        """Each row's number, from 0, in the user's file: for a feature file, in the one that was embedded."""
        return np.arange(len(self)) if self.row_numbers is None else self.row_numbers

    def __len__(self) -> int:
        return len(self.texts or ()) if self.X is None else int(self.X.shape[0])

    def __repr__(self) -> str:
        content = f"{len(self):,} texts" if self.X is None else f"X {tuple(self.X.shape)} {self.X.dtype}"
        labels = "no labels" if self.y is None else f"y {self.y.dtype}"
        return f"Dataset({content}, {labels}, format={self.format!r}, {len(self.notes)} notes)"
