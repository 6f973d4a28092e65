"""The user's data and test sets, checked against each other before any work is done."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from linlens.data.columns import require_same_columns, require_same_index
from linlens.data.feature_map import pooled_rows
from linlens.data.many_targets import likely_outputs
from linlens.data.target import (
    Quantity,
    Target,
    class_target,
    group_codes,
    numeric_target,
    per_row,
    quantity_of,
    recoded,
    require_few_classes,
    require_rows,
)
from linlens.errors import InputError
from linlens.evaluation.examples import Some, examples_of
from linlens.evaluation.independence import related
from linlens.evaluation.samples import Sample
from linlens.evaluation.settings import Settings
from linlens.records.dataset import Dataset
from linlens.records.text import first_few
from linlens.rows import Rows, as_rows, column_names, require_finite


@dataclass(frozen=True, eq=False)
class Inputs:
    """`versus` is the data with the features of another representation, and `versus_test` the test set's."""

    data: Sample
    test: Sample | None
    transfer: dict[str, Sample]
    feature_names: list[str] | None
    versus: Sample | None
    versus_test: Rows | None
    unknown: Rows | None
    contents: list[np.ndarray] | None  # each set's digests of its raw inputs, where those are known

    def with_copies(self, settings: Settings) -> Inputs:
        """With the copies and shared groups of all the sets marked, unless they already are."""
        if self.data.contents is not None:
            return self
        sets = [self.data, *filter(None, [self.test]), *self.transfer.values()]
        contents: Any = [one.rows for one in sets] if self.contents is None else self.contents
        data, *others = related(sets, contents, independent_rows=settings.independent_rows)
        test = self.test and others.pop(0)
        return replace(self, data=data, test=test, transfer=dict(zip(self.transfer, others, strict=True)))


def checked_inputs(X: Any, y: Any, arguments: Mapping[str, Any], settings: Settings) -> Inputs:
    """From the `arguments` of `probe`, or some of them.

    The commands add two. `source` is the `Dataset` that numbers the rows, and `refills` has a `Refill` for
    "X" and for "versus" if they have missing values.
    """
    get, columns = arguments.get, column_names(X)
    transfer, refills, texts = get("transfer"), get("refills") or {}, get("texts")
    if transfer is not None and not isinstance(transfer, Mapping):
        raise InputError(f"transfer is a {type(transfer).__name__}; expected a dict, as {{'name': (X, y)}}.")

    def rows_of(X: Any, mask: Any, name: str, outputs: int = 1) -> Rows:
        if settings.pool is None and mask is None:
            return as_rows(X, device=get("device"), name=name, outputs=outputs)
        if get("mask") is not None and mask is None and len(getattr(X, "shape", ())) > 2:
            raise InputError(
                f"X has a mask and {name} has none, so its padding would be pooled. Pool it first with "
                "linlens.pool(X, how, mask=mask)."
            )
        return pooled_rows(X, settings.pool, mask, device=get("device"))

    def test_set(value: Any, name: str) -> Sample:
        given = as_dataset(value, name)
        require_same_columns(given.X, columns)
        require_same_index(given.X, y=given.y, groups=given.groups)
        rows = _checked(rows_of(given.X, given.mask, name), name, width=data.rows.n_features)
        target = matching_target(given.y, rows.n_rows, data.target, f"{name}'s y")
        return _sample(rows, target, given, f"{name}'s ")

    require_same_index(X, y=y, groups=get("groups"), versus=get("versus"))
    rows = rows_of(
        X, get("mask"), "X", 1 if get("device") is None else likely_outputs(y, numeric=settings.numeric)
    )
    given = replace(
        get("source") or Dataset(X), groups=get("groups"), texts=None if texts is None else list(texts)
    )
    data = _sample(
        rows, probe_target(y, rows.n_rows, settings, as_classes=arguments["as_classes"]), given, ""
    )
    names = columns if get("feature_names") is None else list(map(str, arguments["feature_names"]))
    if names is not None and len(names) != rows.n_features:
        raise InputError(f"There are {len(names):,} feature names; expected {rows.n_features:,}.")
    test = None if get("test") is None else test_set(get("test"), "test")
    data, test = with_types(replace(data, refill=refills.get("X")), test, get("types"), get("test_types"))
    others = {str(name): test_set(one, f"transfer[{name!r}]") for name, one in (transfer or {}).items()}

    versus = versus_test = None
    if (get("versus") is not None and test is not None) != (get("versus_test") is not None):
        raise InputError(
            "versus_test (--versus-test) goes with versus and a test set: give all three. It holds the test "
            "rows in the other representation."
        )
    if get("versus") is not None:
        other = _checked(rows_of(get("versus"), None, "versus"), "versus", count=len(data))
        versus = replace(data, rows=other, refill=refills.get("versus"))
        if test is not None:
            require_same_columns(get("versus_test"), column_names(get("versus")))
            require_same_index(as_dataset(get("test"), "test").X, versus_test=get("versus_test"))
            versus_test = rows_of(get("versus_test"), None, "versus_test")
            _checked(versus_test, "versus_test", count=len(test), width=other.n_features)
    if (unknown := get("unknown")) is not None:
        require_same_columns(unknown, columns)
        unknown = _checked(rows_of(unknown, None, "unknown"), "unknown", width=rows.n_features)
    return Inputs(data, test, others, names, versus, versus_test, unknown, get("contents"))


def probe_target(y: Any, n_rows: int, settings: Settings, *, as_classes: bool) -> Target:
    if settings.numeric:
        return _varying(y, n_rows, "y")
    target = class_target(y, n_rows)
    if target.n_classes < 2:
        raise InputError(
            f"y has one class, {target.names[0]!r}; expected at least two. Check the label column."
        )
    if not as_classes and (quantity := quantity_of(np.asarray(target.classes), n_rows)):
        numbers = np.sort(np.array(target.classes, np.float64))
        # Classes are commonly numbered from 0 or 1, without a gap. Other whole numbers may be either.
        if quantity > Quantity.PERHAPS or numbers[0] not in (0, 1) or np.any(np.diff(numbers) != 1):
            raise InputError(
                f"y has {len(numbers):,} distinct numbers in {n_rows:,} rows, from {numbers[0]:g} to "
                f"{numbers[-1]:g}; expected classes. To probe a quantity, pass loss='squared' "
                "(--loss squared). If each number really is a class, pass as_classes=True (--as-classes)."
            )
    require_few_classes(target)
    return target


def matching_target(y: Any, n_rows: int, training: Target, name: str) -> Target:
    """A test set's labels in the training labels' codes."""
    if training.classes is None:
        return _varying(y, n_rows, name)
    if isinstance(y, Target):
        return y
    target = recoded(class_target(y, n_rows, name), training.classes, name, by_spelling=True)
    if target.values.min() >= target.n_classes:
        raise InputError(
            f"{name} has the labels {first_few(target.unseen, spell=repr)}; expected some of the training "
            f"labels, {first_few(training.names, spell=repr)}. Check that both use the same label column and "
            "spelling."
        )
    return target


def _varying(y: Any, n_rows: int, name: str) -> Target:
    target = numeric_target(y, n_rows, name)
    if np.ptp(target.values) == 0:
        raise InputError(
            f"{name} is {target.values[0]:g} in every row; expected a target that varies. Check the "
            "label column."
        )
    return target


def as_dataset(given: Any, name: str) -> Dataset:
    if isinstance(given, Dataset):
        return given
    if not isinstance(given, tuple | list) or len(given) not in (2, 3):
        raise InputError(f"{name} is a {type(given).__name__}; expected (X, y), (X, y, groups) or a Dataset.")
    return Dataset(given[0], given[1], groups=given[2] if len(given) == 3 else None)


def with_types(data: Some, test: Some | None, types: Any, test_types: Any) -> tuple[Some, Some | None]:
    """One code for each word type, the same in both."""
    if types is None and test_types is None:
        return data, test
    if types is None or (test is None) != (test_types is None):
        raise InputError(
            "The control task needs each row's word type: types for X, and test_types only with a test set."
        )
    words = per_row(types, len(data), "types")
    if test is not None:
        words = np.concatenate([words, per_row(test_types, len(test), "test_types")])
    codes = group_codes(words, len(words), "types")
    assert codes is not None
    typed_test = None if test is None else replace(test, types=codes[len(data) :])
    return replace(data, types=codes[: len(data)]), typed_test


def _sample(rows: Rows, target: Target, given: Dataset, owner: str) -> Sample:
    require_rows(target.values, rows.n_rows, f"{owner}y")
    identity: dict[str, Any] = {"numbers": given.row_numbers, "texts": given.texts, "kept": given.extras}
    return Sample.of(examples_of(target, given.groups, owner=owner, **identity), rows)


def _checked(rows: Rows, name: str, count: int | None = None, width: int | None = None) -> Rows:
    if count not in (None, rows.n_rows):
        raise InputError(
            f"{name} has {rows.n_rows:,} rows; expected the same {count:,} rows, in the same order."
        )
    if width not in (None, rows.n_features):
        raise InputError(
            f"{name} has {rows.n_features:,} features; expected {width:,}, as in training. "
            "Check that both come from the same model, layer and pooling."
        )
    require_finite(rows, name=name)
    return rows
