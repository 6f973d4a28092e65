"""What a probe predicts: classes as codes, or numbers. Labels, groups and word types are checked here."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from linlens.data.target import encode_labels
from linlens.errors import InputError
from linlens.estimators.ridge import numeric_target
from linlens.records.text import first_few
from linlens.rows.arrays import to_numpy

LOSSES = ("logistic", "hinge", "squared_hinge", "squared")

# With more distinct numbers than this, labels look more like measurements than like classes.
_FEW_NUMBERS = 20
_NUMERIC_STRATA = 10


@dataclass(frozen=True, eq=False)
class Target:
    """`values` are codes into `classes`, or float64 numbers where `classes` is None.

    In a test set, the codes from `len(classes)` up stand for the `unseen` labels.
    """

    values: np.ndarray
    classes: np.ndarray | None
    unseen: tuple[Any, ...] = ()

    def __len__(self) -> int:
        return len(self.values)

    @property
    def names(self) -> tuple[Any, ...]:
        return () if self.classes is None else (*self.classes.tolist(), *self.unseen)

    @property
    def strata(self) -> np.ndarray:
        """What a split keeps in balance: the classes, or the deciles of a number."""
        if self.classes is not None:
            return self.values
        count = min(_NUMERIC_STRATA, max(len(self) // _NUMERIC_STRATA, 1))
        return np.argsort(np.argsort(self.values, kind="stable")) * count // len(self)

    def holding(self, values: np.ndarray) -> Target:
        return replace(self, values=values)

    def decode(self, values: np.ndarray) -> np.ndarray:
        if self.classes is None:
            return values
        return (np.array(self.names, dtype=object) if self.unseen else self.classes)[values]


def make_target(y: Any, loss: str, *, as_classes: bool = False) -> Target:
    if loss == "squared":
        return Target(_numbers(y, "y"), None)
    classes, codes = _encode(y, "y")
    if len(classes) < 2:
        raise InputError(
            f"y has one class, {classes.tolist()[0]!r}; expected at least two. Check the label column."
        )
    if not as_classes and has_many_numbers(classes):
        numbers = classes.astype(np.float64)
        if np.any(numbers != np.round(numbers)) or 2 * len(classes) > len(codes):
            raise InputError(
                f"y has {len(classes):,} distinct numbers in {len(codes):,} rows, from {numbers.min():g} to "
                f"{numbers.max():g}; expected classes. To probe a quantity, pass loss='squared' "
                "(--loss squared). If each number really is a class, pass as_classes=True (--as-classes)."
            )
    return Target(codes, classes)


def matching_target(y: Any, training: Target, name: str) -> Target:
    """A test set's labels in the training labels' codes."""
    if training.classes is None:
        return Target(_numbers(y, name), None)
    found, codes = _encode(y, name)
    known = training.classes.tolist()
    # One file's reader may have given 1 where the other's gave "1".
    code_of = {str(label): code for code, label in enumerate(known)}
    code_of |= {label: code for code, label in enumerate(known)}
    matched = [code_of.get(label, code_of.get(str(label))) for label in found.tolist()]
    unseen = tuple(label for label, code in zip(found.tolist(), matched, strict=True) if code is None)
    if len(unseen) == len(found):
        raise InputError(
            f"{name} has the labels {first_few(unseen, spell=repr)}; expected some of the training labels, "
            f"{first_few(known, spell=repr)}. Check that both use the same label column and spelling."
        )
    fresh = iter(range(len(known), len(known) + len(unseen)))
    recoded = np.array([next(fresh) if code is None else code for code in matched])
    return Target(recoded[codes], training.classes, unseen)


def has_many_numbers(classes: np.ndarray) -> bool:
    if len(classes) <= _FEW_NUMBERS or classes.dtype.kind in "Mm":
        return False
    try:
        return bool(np.isfinite(classes.astype(np.float64)).all())
    except (TypeError, ValueError):
        return False


def group_codes(groups: Any, n_rows: int, name: str = "groups") -> np.ndarray | None:
    return None if groups is None else _encode(per_row(groups, n_rows, name), name)[1]


def group_labels(values: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Each group's label and each row's place among them, or None if a group has several labels."""
    _, first, member_of = np.unique(groups, return_index=True, return_inverse=True)
    return (values[first], member_of) if np.array_equal(values, values[first][member_of]) else None


def per_row(values: Any, n_rows: int, name: str) -> np.ndarray:
    vector = _vector(values, name)
    if len(vector) != n_rows:
        raise InputError(
            f"{name} has {len(vector):,} values for {n_rows:,} rows; expected one for each row. "
            "Check that both were filtered alike."
        )
    return vector


def _vector(values: Any, name: str) -> np.ndarray:
    if values is None:
        raise InputError(f"{name} is None; expected one value for each row.")
    vector = to_numpy(values)
    if vector.ndim == 2 and vector.shape[1] == 1:
        return vector[:, 0]
    if vector.ndim != 1:
        raise InputError(
            f"{name} has shape {vector.shape}; expected one value for each row. Probe one target at a time, "
            "and turn one-hot labels into a column with argmax(axis=1)."
        )
    return vector


def _encode(values: Any, name: str) -> tuple[np.ndarray, np.ndarray]:
    vector = _vector(values, name)
    if vector.dtype.kind == "f" and np.isfinite(vector).all():
        return np.unique(vector, return_inverse=True)  # a group may be any number
    try:
        return encode_labels(vector)
    except InputError as error:
        raise InputError(f"{name}{str(error).removeprefix('y')}") from error


def _numbers(y: Any, name: str) -> np.ndarray:
    numbers = numeric_target(_vector(y, name), name)
    if np.ptp(numbers) == 0:
        raise InputError(
            f"{name} is {numbers[0]:g} in every row; expected a target that varies. Check the label column."
        )
    return numbers
