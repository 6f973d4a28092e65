"""What a model predicts. Every label that enters linlens is checked and encoded here, once.

Labels are of one type that sorts, and none is missing or infinite. Two that differ are never one class.
"""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from enum import IntEnum
from numbers import Real
from typing import Any, Literal

import numpy as np

from linlens.errors import InputError
from linlens.records.text import first_few, size_in_words
from linlens.rows import Rows
from linlens.rows.arrays import to_numpy
from linlens.rows.memory import memory_limit

TargetKind = Literal["binary", "multiclass", "multilabel", "numeric"]

# With more distinct numbers than this, labels look more like measurements than like classes.
_FEW_NUMBERS = 20
_ROWS_PER_CLASS = 2
# ImageNet-21k has 21,841 classes, and one-shot learning on Omniglot has one row for each of 1,623.
MAX_CLASSES, MAX_LONE_CLASSES = 100_000, 5_000
_SURELY_FITS = 1 << 28
_NUMERIC_STRATA = 10
# From here on, float64 no longer holds every whole number.
_WHOLE_FLOATS = 2**53


class Quantity(IntEnum):
    """How strongly labels that were given as classes look like a quantity."""

    NO = 0
    PERHAPS = 1  # many numbers, but whole ones that repeat
    PROBABLY = 2  # many numerals with fractions, or whole numbers that seldom repeat
    SURELY = 3  # fractions that are many, or seldom repeat


@dataclass(frozen=True, eq=False)
class Target:
    """`values` are codes into `classes`, or float64 numbers where the kind is "numeric".

    In a test set, the codes from `len(classes)` up stand for the `unseen` labels.

    Many targets have a column of `values` each, and as "multilabel" a row of two `classes` each. `known` then
    marks the values that were given, unless all were.
    """

    kind: TargetKind
    values: np.ndarray
    classes: np.ndarray | None = None
    unseen: tuple[Any, ...] = ()
    known: np.ndarray | None = None
    target_names: tuple[str, ...] | None = None
    # Each column that never varies, with its class. A copy of another column stands in for its values.
    constants: tuple[tuple[int, int], ...] = ()

    @classmethod
    def of_codes(cls, codes: np.ndarray, classes: np.ndarray, unseen: tuple[Any, ...] = ()) -> Target:
        return cls("binary" if len(classes) == 2 else "multiclass", codes, classes, unseen)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def many(self) -> bool:
        return self.values.ndim == 2

    @property
    def names(self) -> tuple[Any, ...]:
        return () if self.classes is None else (*self.classes.tolist(), *self.unseen)

    @property
    def n_classes(self) -> int:
        return 0 if self.classes is None else self.classes.shape[-1]

    @property
    def outputs(self) -> int:
        """How many scores a model gives a row."""
        return self.values.shape[1] if self.many else self.n_classes if self.kind == "multiclass" else 1

    @property
    def strata(self) -> np.ndarray:
        """What a split keeps in balance: the classes, or the deciles of a number."""
        if self.kind != "numeric":
            return self.values
        count = min(_NUMERIC_STRATA, max(len(self) // _NUMERIC_STRATA, 1))
        return np.argsort(np.argsort(self.values, kind="stable")) * count // len(self)

    def holding(self, values: np.ndarray) -> Target:
        return replace(self, values=values)

    def column(self, output: int) -> Target:
        """One of many targets. Its missing values are zeros, which need a weight of zero."""
        if self.classes is None:
            return Target("numeric", np.ascontiguousarray(self.values[:, output]))
        return Target.of_codes(self.values[:, output].astype(np.intp), self.classes[output])

    def describe(self, output: int) -> str:
        return (
            f"Column {output} of y" if self.target_names is None else f"Target {self.target_names[output]!r}"
        )

    def against_rest(self, code: int) -> Target:
        return Target.of_codes((self.values == code).astype(np.intp), np.array([False, True]))

    def decode(self, values: np.ndarray) -> np.ndarray:
        if self.classes is None:
            return values
        return (np.array(self.names, dtype=object) if self.unseen else self.classes)[values]


def class_target(y: Any, n_rows: int, name: str = "y", expected: str = "a label") -> Target:
    """The sorted classes, and each row's position among them. A `Target` passes through."""
    if isinstance(y, Target):
        return y
    labels = per_row(y, n_rows, name)
    if labels.dtype.kind == "c":
        raise InputError(f"Complex data not supported: {name} is complex; expected class labels.")
    if labels.dtype == object and any(isinstance(label, list | set | np.ndarray) for label in labels[:100]):
        raise InputError(f"{name} holds a list in each row; expected one value. Take one label at a time.")
    if (missing := missing_labels(labels)).any():
        row = int(missing.argmax())
        raise InputError(
            f"{name} is missing at row {row} (it contains NaN, infinity or None: {labels[row]}); expected "
            f"{expected} in every row. Drop or mask the rows with missing labels, {missing.sum():,} in all."
        )
    try:
        classes, codes = np.unique(labels, return_inverse=True)
    except TypeError as error:
        kinds = ", ".join(sorted({type(label).__name__ for label in labels}))
        raise InputError(
            f"{name} mixes labels of types {kinds}; expected one type that sorts. Convert them."
        ) from error
    return Target.of_codes(codes, classes)


def numeric_target(y: Any, n_rows: int, name: str = "y") -> Target:
    """Finite float64 numbers. Dates and durations count in their own unit."""
    values = per_row(y, n_rows, name)
    numbers = numbers_of(values, name)
    if (missing := missing_labels(values if values.dtype.kind in "Mm" else numbers)).any():
        row = int(missing.argmax())
        raise InputError(f"{name} holds {values[row]} at row {row}; expected finite numbers. Drop that row.")
    return Target("numeric", numbers.copy())


def numbers_of(values: np.ndarray, name: str) -> np.ndarray:
    if values.dtype.kind == "c":
        raise InputError(f"Complex data not supported: {name} is complex; expected real numbers.")
    try:
        return values.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} is not numeric ({error}); the squared loss expects a number for each row. For classes, "
            "use the logistic or hinge loss."
        ) from error


def recoded(given: Target, classes: np.ndarray, name: str = "y", *, by_spelling: bool = False) -> Target:
    """The same labels as codes into a model's `classes`. Those that it lacks are `unseen`.

    Text is never a number in silence. One file's reader may give 1 where another's gave "1", so with
    `by_spelling` they are matched with a warning; otherwise that is an error.
    """
    found, known = np.asarray(given.classes), classes
    if found.dtype.kind == known.dtype.kind and found.dtype.kind in "Mm":
        found, known = (side.astype(np.result_type(found, known)) for side in (found, known))
    labels, code_of = found.tolist(), {label: code for code, label in enumerate(known.tolist())}
    first = next(iter(code_of))
    if isinstance(labels[0], str) != isinstance(first, str):
        mismatch = f"{name} holds labels like {labels[0]!r}, and the model's classes are like {first!r}"
        if not by_spelling:
            raise InputError(f"{mismatch}; expected one type. Check the labels' type and spelling.")
        spelled = {word: code for code, word in enumerate(_spellings(known))}
        pairs = zip(labels, _spellings(found), strict=True)
        code_of = {label: spelled[word] for label, word in pairs if word in spelled}
        if code_of:
            message = f"{mismatch}, so they were matched by spelling. Convert them to one type."
            warnings.warn(message, stacklevel=2)
    unseen = tuple(label for label in labels if label not in code_of)
    code_of |= {label: len(known) + place for place, label in enumerate(unseen)}
    return Target.of_codes(np.array([code_of[label] for label in labels])[given.values], classes, unseen)


def model_target(y: Any, n_rows: int, classes: np.ndarray | None, outputs: int) -> Target:
    """Labels that must all be among a model's classes.

    A model without classes, such as an `nn.Linear`, is taken to number them from 0 or to have them sorted.
    """
    count = max(outputs, 2)
    given = class_target(y, n_rows, expected=f"one of the model's {count} classes")
    target = recoded(given, _implied_classes(given, count) if classes is None else classes)
    if target.unseen:
        raise InputError(
            f"y holds {first_few(target.unseen, spell=repr)}; expected the model's classes, "
            f"{first_few(target.names[: target.n_classes], 8, repr)}. Check the labels' type and spelling."
        )
    return target


def require_few_classes(target: Target, rows: Rows | None = None) -> None:
    """Refuse, before a score for each row and class is allocated, labels that are more like ids."""
    count, advice = target.n_classes, "Check the label column. For a quantity, use the squared loss."
    if count > MAX_CLASSES:
        raise InputError(f"y has {count:,} classes; the limit is {MAX_CLASSES:,}. {advice}")
    if count > MAX_LONE_CLASSES and len(target) < _ROWS_PER_CLASS * count:
        raise InputError(
            f"y has {count:,} classes in {len(target):,} rows, as an id or a quantity has; the limit is "
            f"{MAX_LONE_CLASSES:,} unless there are {_ROWS_PER_CLASS} rows a class. {advice}"
        )
    size = 8 * len(target) * count
    if size > _SURELY_FITS and not (rows and (rows.is_remote or rows.on_device)) and size > memory_limit():
        raise InputError(
            f"A score for each of {len(target):,} rows and {count:,} classes would take "
            f"{size_in_words(size)}, and there is {size_in_words(memory_limit())} of memory. Use fewer "
            "rows, or merge rare classes."
        )


def quantity_of(classes: np.ndarray, n_rows: int) -> Quantity:
    """A fit refuses what is surely a quantity. A probe refuses what probably is, and warns of the rest."""
    if classes.dtype.kind in "Mm" or (classes.dtype.kind != "f" and len(classes) <= _FEW_NUMBERS):
        return Quantity.NO
    try:
        numbers = classes.astype(np.float64)
    except (TypeError, ValueError):
        return Quantity.NO
    many = len(classes) > _FEW_NUMBERS and bool(np.isfinite(numbers).all())
    fractional, sparse = np.any(numbers != np.round(numbers)), n_rows < _ROWS_PER_CLASS * len(classes)
    if fractional and classes.dtype.kind == "f" and (many or sparse):
        return Quantity.SURELY
    return Quantity.NO if not many else Quantity.PROBABLY if fractional or sparse else Quantity.PERHAPS


def group_codes(groups: Any, n_rows: int, name: str = "groups") -> np.ndarray | None:
    return None if groups is None else class_target(groups, n_rows, name).values


def per_row(values: Any, n_rows: int, name: str) -> np.ndarray:
    """One value a row, each of the type that it came in."""
    if values is None:
        raise InputError(
            f"A fit requires {name} to be passed, but the target {name} is None; expected one value a row."
        )
    vector = label_array(values, name)
    if vector.ndim == 2 and vector.shape[1] == 1:
        vector = vector[:, 0]
    if vector.ndim != 1:
        raise InputError(
            f"{name} has shape {vector.shape}; expected one value a row, so {name} should be a 1d array. "
            f"Fit one target at a time; if it is one-hot, pass {name}.argmax(1)."
        )
    require_rows(vector, n_rows, name)
    return vector


def require_rows(values: np.ndarray, n_rows: int, name: str) -> None:
    if len(values) != n_rows:
        raise InputError(
            f"X has {n_rows:,} rows but {name} has {len(values):,}; expected one label for each row "
            f"(inconsistent numbers of samples: {len(values):,} values for {n_rows:,} rows). Check that both "
            "were filtered alike."
        )


def label_array(values: Any, name: str) -> np.ndarray:
    """An array of any shape. NumPy alone would turn `[1, "1"]` into one label, and drop a mask."""
    if np.ma.is_masked(values):
        return np.array(values.tolist(), dtype=object)  # None where it is masked
    try:
        array = to_numpy(values)
    except ValueError as error:
        raise InputError(f"{name} is not rectangular ({error}); expected one value a row.") from error
    if not isinstance(values, list | tuple):
        return array
    if array.dtype.kind in "US" or (array.dtype.kind == "f" and np.any(abs(array) >= _WHOLE_FLOATS)):
        objects = np.array(values, dtype=object)
        return array if np.array_equal(objects, array.astype(object)) else objects
    return array


def missing_labels(labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind != "O":
        return ~np.isfinite(labels) if labels.dtype.kind in "fmM" else np.zeros(0, bool)
    # pandas' NA compares to nothing, not even falsely.
    return np.array(
        [
            label is None
            or str(label == label) != "True"
            or (isinstance(label, Real) and abs(label) == np.inf)
            for label in labels
        ],
        dtype=bool,
    )


def _spellings(labels: np.ndarray) -> list[str]:
    return (
        np.char.decode(labels, errors="replace") if labels.dtype.kind == "S" else labels.astype(str)
    ).tolist()


def _implied_classes(given: Target, count: int) -> np.ndarray:
    if given.n_classes == count:
        return np.asarray(given.classes)
    for classes in [np.arange(count), *([np.array([-1, 1])] if count == 2 else [])]:
        if set(given.names) <= set(classes.tolist()):
            return classes
    raise InputError(
        f"y holds {first_few(given.names, 8, repr)}; expected the model's {count} classes. Number them "
        "from 0, or name them in order with classes=."
    )
