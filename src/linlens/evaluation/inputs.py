"""The user's data and test sets, checked against each other before any work is done."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from linlens.data.columns import require_same_columns, warn_of_another_index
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
    require_rows,
)
from linlens.errors import InputError
from linlens.evaluation.examples import Some, examples_of
from linlens.evaluation.independence import related
from linlens.evaluation.samples import Refill, Sample
from linlens.evaluation.settings import Settings
from linlens.records.dataset import Dataset
from linlens.records.text import first_few
from linlens.rows import Rows, as_rows, column_names, require_finite


@dataclass(frozen=True, eq=False)
class Inputs:
    data: Sample
    test: Sample | None
    transfer: dict[str, Sample]
    versus: tuple[Sample, Sample | None] | None
    feature_names: list[str] | None

    def with_copies(self, settings: Settings) -> Inputs:
        """With the copies and shared groups of all the sets marked, unless they already are."""
        if self.data.contents is not None:
            return self
        sets = [self.data, *filter(None, [self.test]), *self.transfer.values()]
        data, *others = related(sets, [one.rows for one in sets], independent_rows=settings.independent_rows)
        test = self.test and others.pop(0)
        return replace(self, data=data, test=test, transfer=dict(zip(self.transfer, others, strict=True)))

    def refilled(self, refills: Mapping[str, Refill]) -> Inputs:
        """With a way to fill the missing values of "X", and of "versus", from any training rows."""
        versus = self.versus and (replace(self.versus[0], refill=refills.get("versus")), self.versus[1])
        return replace(self, data=replace(self.data, refill=refills.get("X")), versus=versus)


def checked_inputs(X: Any, y: Any, options: SimpleNamespace, settings: Settings) -> Inputs:
    """`options` are the other arguments of `probe`, and the `source` of X if that is a `Dataset`."""
    test, transfer, versus = options.test, options.transfer, (options.versus, options.versus_test)
    if transfer is not None and not isinstance(transfer, Mapping):
        raise InputError(f"transfer is a {type(transfer).__name__}; expected a dict, as {{'name': (X, y)}}.")
    warn_of_another_index(X, y=y, groups=options.groups)
    texts = None if options.texts is None else list(options.texts)
    source = getattr(options, "source", None) or Dataset(X)
    given = replace(source, X=X, y=y, groups=options.groups, mask=options.mask, texts=texts)
    reader, columns = _Reader(settings.pool, options.device, given.mask is not None), column_names(X)
    outputs = 1 if options.device is None else likely_outputs(y, numeric=settings.loss == "squared")
    rows = reader.rows(X, given.mask, "X", outputs)
    data = _sample(rows, probe_target(y, rows.n_rows, settings, as_classes=options.as_classes), given, "")
    names = columns if options.feature_names is None else [str(name) for name in options.feature_names]
    if names is not None and len(names) != data.rows.n_features:
        raise InputError(f"There are {len(names):,} feature names; expected {data.rows.n_features:,}.")
    held = None if test is None else reader.test(test, data, columns, "test")
    data, held = with_types(data, held, options.types, options.test_types)
    elsewhere = {
        str(name): reader.test(one, data, columns, f"transfer[{name!r}]")
        for name, one in (transfer or {}).items()
    }
    other = None
    if any(part is not None for part in versus):
        other = reader.other_representation(*versus, data, held)
    return Inputs(data, held, elsewhere, other, names)


@dataclass(frozen=True, eq=False)
class _Reader:
    """Turns every matrix of one probe into rows in the same way."""

    pool: str | int | None
    device: Any
    masked: bool

    def rows(self, X: Any, mask: Any, name: str, outputs: int = 1) -> Rows:
        has_tokens = len(getattr(X, "shape", ())) > 2
        if self.pool is None and mask is None:
            return as_rows(X, device=self.device, name=name, outputs=outputs)
        if self.masked and has_tokens and mask is None:
            raise InputError(
                f"X has a mask and {name} has none, so its padding would be pooled. Pool it first with "
                "linlens.pool(X, how, mask=mask)."
            )
        return pooled_rows(X, self.pool, mask, device=self.device)

    def test(self, test: Any, data: Sample, columns: Sequence[str] | None, name: str) -> Sample:
        given = as_dataset(test, name)
        require_same_columns(given.X, columns)
        warn_of_another_index(given.X, y=given.y, groups=given.groups)
        rows = self.rows(given.X, given.mask, name)
        _require_width(rows, data.rows, name)
        require_finite(rows, name=name)
        return _sample(
            rows, matching_target(given.y, rows.n_rows, data.target, f"{name}'s y"), given, f"{name}'s "
        )

    def other_representation(
        self, X: Any, test_X: Any, data: Sample, test: Sample | None
    ) -> tuple[Sample, Sample | None]:
        """The same rows with the features of `versus` and `versus_test`."""
        if (test is None) != (test_X is None):
            raise InputError(
                "versus_test (--versus-test) goes with a test set: give both, or neither. It holds the test "
                "rows in the other representation."
            )
        other = self._with_features(X, data, "versus")
        if test is None:
            return other, None
        require_same_columns(test_X, column_names(X))
        other_test = self._with_features(test_X, test, "versus_test")
        _require_width(other_test.rows, other.rows, "versus_test")
        return other, other_test

    def _with_features(self, X: Any, sample: Sample, name: str) -> Sample:
        rows = self.rows(X, None, name)
        if rows.n_rows != len(sample):
            raise InputError(
                f"{name} has {rows.n_rows:,} rows; expected the same {len(sample):,} rows, in the same order."
            )
        require_finite(rows, name=name)
        return replace(sample, rows=rows)


def probe_target(
    y: Any, n_rows: int, settings: Settings, *, as_classes: bool, advice: str = "pass"
) -> Target:
    """`advice` is the way to the squared loss from the caller."""
    if settings.numeric:
        return _varying(y, n_rows, "y")
    target = class_target(y, n_rows)
    if target.n_classes < 2:
        raise InputError(
            f"y has one class, {target.names[0]!r}; expected at least two. Check the label column."
        )
    if not as_classes and quantity_of(np.asarray(target.classes), n_rows) >= Quantity.PROBABLY:
        numbers = np.array(target.classes, np.float64)
        raise InputError(
            f"y has {len(numbers):,} distinct numbers in {n_rows:,} rows, from {numbers.min():g} to "
            f"{numbers.max():g}; expected classes. To probe a quantity, {advice} loss='squared' "
            "(--loss squared). If each number really is a class, pass as_classes=True (--as-classes)."
        )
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


def _require_width(rows: Rows, training: Rows, name: str) -> None:
    if rows.n_features != training.n_features:
        raise InputError(
            f"{name} has {rows.n_features:,} features; expected {training.n_features:,}, as in training. "
            "Check that both come from the same model, layer and pooling."
        )
