"""From what a reader found to a `Dataset`: typed labels, no gaps, and the first file's width."""

from __future__ import annotations

import re
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from scipy import sparse

from linlens.errors import InputError
from linlens.files.labels.label_matrix import LabelMatrix, label_matrix
from linlens.files.labels.row_values import RowValues, labels_of
from linlens.files.limits import require_memory
from linlens.files.missing_values import add_indicators, feature_means, settle_gaps
from linlens.files.parsed import Field, Parsed
from linlens.files.request import ReadRequest, listed, quoted
from linlens.records.dataset import Choices, Dataset
from linlens.records.text import counted

_NAMES_A_CATEGORY = re.compile(r"(?i)(token|input|word|position|class|label|category|type)[\s_-]?ids?$")


def build_dataset(parsed: Parsed, request: ReadRequest) -> Dataset:
    request = replace(request, keep=tuple(request.kept_names(parsed.fields.__contains__)))
    _require_named_fields(parsed, request)
    _require_width(parsed, request.like)
    request = replace(request, decimal=request.decimal or parsed.choices.decimal)
    dropped = settle_gaps(parsed, request)
    add_indicators(parsed, request)
    labels = _labels(parsed, request)
    if labels is not None and parsed.labels is not None and parsed.labels.classes and labels.absent.any():
        # The file itself says that these rows have no label, so they are no fault.
        request.note(f"left out the rows that {quoted(parsed.labels.name)} marks as unlabelled, with -1")
        dropped |= labels.absent
    parsed.groups, groups = _groups(parsed, labels, request) or (None, None)
    if groups and request.like and not request.groups and labels is None and groups.absent.any():
        parsed.groups = groups = None  # rows to predict need none
    silent = replace(request, notes=[])
    extras = {
        name: _with_gaps(_per_row(parsed.fields[name], parsed.n_rows, silent))
        for name in (*parsed.kept_columns, *request.keep)
    }
    for field, values in ((parsed.labels, labels), (parsed.groups, groups)):
        if field is not None and values is not None:
            dropped |= _absent_rows(field, values.absent & ~dropped, parsed, request)
    dataset = Dataset(
        parsed.X,
        labels.values if labels else None,
        parsed.feature_names,
        groups=groups.values if groups else None,
        mask=parsed.mask,
        texts=parsed.texts,
        text_source=parsed.text_source,
        sentences=parsed.sentences,
        extras=extras,
        target_names=list(labels.names) if isinstance(labels, LabelMatrix) else None,
        gaps=parsed.gaps,
        row_numbers=parsed.row_numbers if parsed.rows_kept is None else np.flatnonzero(parsed.rows_kept),
    )
    if dropped.any():
        dataset = _without(dataset, dropped, request)
    may_be_predicted = (request.like is not None or parsed.X is None) and not request.need_labels
    if parsed.rows_kept is not None and may_be_predicted:
        kept = parsed.rows_kept.copy()  # so that predictions line up with the file's rows
        kept[parsed.rows_kept] = ~dropped
        dataset = replace(dataset, kept=kept)
    return replace(dataset, choices=_choices(parsed, dataset, labels, request), notes=tuple(request.notes))


def _require_named_fields(parsed: Parsed, request: ReadRequest) -> None:
    if request.label is not None and parsed.labels is None:
        raise InputError(f"--label names {request.label!r}, but {parsed.lack(request.label)}")
    for flag, name in (("--groups", request.groups), *(("An option", name) for name in request.keep)):
        if name is not None and name not in parsed.fields:
            raise InputError(f"{flag} names {name!r}, but {parsed.lack(name)}")
    if request.need_labels and parsed.labels is None:
        if request.label_name is not None:
            raise InputError(
                f"The first file's labels were {request.label_name!r}, but here "
                f"{parsed.lack(request.label_name)}"
            )
        raise InputError(f"No labels were found, and they are needed. {parsed.label_advice}")


def _require_width(parsed: Parsed, like: Choices | None) -> None:
    if like is None or like.n_features is None or parsed.X is None or parsed.X.shape[-1] == like.n_features:
        return
    names = f" ({listed(parsed.feature_names)})" if parsed.feature_names else ""
    advice = (
        "Choose the columns with --features or --drop"
        if names
        else "Check that the same model and layer made both"
    )
    raise InputError(
        f"The file has {counted(parsed.X.shape[-1], 'feature')}{names}; expected {like.n_features:,}, as in "
        f"the first file. {advice}."
    )


def _labels(parsed: Parsed, request: ReadRequest) -> RowValues | None:
    if parsed.labels is None:
        return None
    like = request.like
    was_labelled = like is not None and like.label is not None
    may_wait = like is not None and request.label is None and not request.need_labels  # for a prediction
    if like and may_wait and like.label_form == "columns" and len(parsed.labels.parts) < len(like.targets):
        request.note(f"left out {quoted(parsed.labels.name)}, since the other label columns are absent")
        return None
    labels: RowValues | None = label_matrix(parsed.labels, request)
    if like and was_labelled and request.label is None and bool(labels) != bool(like.targets):
        had, has = ("several labels", "one") if like.targets else ("one label", "several")
        raise InputError(
            f"{quoted(parsed.labels.name)} has {has} for each row; expected {had}, as in the first file."
        )
    labels = labels or labels_of(
        parsed.labels, request, as_text=like.text_labels if like and was_labelled else None
    )
    _require_rows(parsed.labels, labels, parsed.n_rows)
    if parsed.labels.classes and labels.absent.all():
        if request.need_labels:
            raise InputError(
                f"Every row of {quoted(parsed.labels.name)} is -1, which means that it has no label, as in "
                "a benchmark's hidden test set. Use a split that has labels."
            )
        request.note(f"found no labels: every row of {quoted(parsed.labels.name)} is -1")
        return None
    return None if may_wait and labels.absent.any() else labels


def _groups(parsed: Parsed, labels: RowValues | None, request: ReadRequest) -> tuple[Field, RowValues] | None:
    """Those that were named, or that the file gives; else the one identifier that repeats."""
    if request.no_groups:
        return None
    given = parsed.fields.get(request.groups_name or "", parsed.groups)
    if given or request.like is not None:
        return (given, _per_row(given, parsed.n_rows, request)) if given else None
    features, found = {column.name for column in parsed.choices.columns}, []
    for name, load in parsed.identifiers.items():
        if name in features or name == parsed.choices.text or _NAMES_A_CATEGORY.search(name):
            continue
        field, trial = load(), replace(request, notes=[])
        if _has_equal_cells(field.values) and _repeats(ids := labels_of(field, trial), labels):
            found.append((field, ids, trial.notes))
    if len(found) > 1:
        names = [field.name for field, _, _ in found]
        raise InputError(
            f"The identifiers {listed(names)} each repeat, so rows that share one may be alike. Say which "
            f"must stay on one side of every split, as in --groups {names[0]}; or that none must, with "
            "--no-groups (in Python, groups=False)."
        )
    if not found:
        return None
    ((field, ids, notes),) = found
    request.note(f"took {quoted(field.name)}, which repeats, for the groups; --no-groups ignores it", *notes)
    return field, _require_rows(field, ids, parsed.n_rows)


def _has_equal_cells(cells: Any) -> bool:
    return len(cells.unique() if hasattr(cells, "unique") else np.unique(cells)) < len(cells)


def _repeats(ids: RowValues, labels: RowValues | None) -> bool:
    """An id that most rows lack says little about them, and one that is the label's number says nothing."""
    values = ids.values[~ids.absent]
    distinct = len(np.unique(values if ids.codes is None else ids.codes[~ids.absent]))
    if not 1 < distinct < len(values) or 2 * len(values) < len(ids.values):
        return False
    if labels is None or labels.values.shape != ids.values.shape:
        return True
    classes = (labels.values if labels.codes is None else labels.codes)[~ids.absent]
    return (
        not distinct == len(np.unique(classes)) == len({*zip(values.tolist(), classes.tolist(), strict=True)})
    )


def _per_row(field: Field, n_rows: int, request: ReadRequest) -> RowValues:
    return _require_rows(field, labels_of(field, request), n_rows)


def _require_rows(field: Field, labels: RowValues, n_rows: int) -> RowValues:
    if len(labels.values) != n_rows:
        raise InputError(
            f"{quoted(field.name)} has {counted(len(labels.values), 'value')}, but the data has "
            f"{counted(n_rows, 'row')}; expected one for each row. Check that both come from the same "
            "export; if the labels have a header, name it with --label."
        )
    return labels


def _absent_rows(field: Field, absent: np.ndarray, parsed: Parsed, request: ReadRequest) -> np.ndarray:
    if absent.any() and (request.missing not in ("drop", "keep") or parsed.sentences is not None):
        raise InputError(
            f"{field.place(int(np.argmax(absent))).capitalize()}, column {quoted(field.name)}, has no value "
            f"({counted(int(absent.sum()), 'row')} in all); expected one in every row. Fill it in, or use "
            "--missing drop to leave such rows out."
            + " If these are no groups, say so with --no-groups."
            * (field is parsed.groups and not request.groups)
        )
    return absent


def _with_gaps(labels: RowValues) -> np.ndarray:
    needs_nan = labels.values.dtype.kind != "U" and labels.absent.any()
    return np.where(labels.absent, np.nan, labels.values) if needs_nan else labels.values


def _without(dataset: Dataset, dropped: np.ndarray, request: ReadRequest) -> Dataset:
    kept = ~dropped
    if not kept.any():
        raise InputError(
            "Every row has a missing value, so none is left. Leave the emptiest columns out with --drop."
        )
    rows = dataset.numbers[dropped]
    request.note(
        f"left out {counted(len(rows), 'row')} with missing values, from row {rows[0]} (counted from 0)"
    )
    X = dataset.X
    if X is not None and not sparse.issparse(X):
        require_memory(
            X.nbytes, "Without the rows that lack a label, the features", "Remove those rows first."
        )
    per_row = {
        name: values[kept]
        for name in ("X", "y", "groups", "mask")
        if (values := getattr(dataset, name)) is not None
    }
    if dataset.gaps is not None:
        gaps = [axis[kept[dataset.gaps[0]]] for axis in dataset.gaps]
        per_row["gaps"] = (np.cumsum(kept)[gaps[0]] - 1, *gaps[1:])
    return replace(
        dataset,
        **per_row,
        texts=dataset.texts and list(compress(dataset.texts, kept)),
        extras={name: values[kept] for name, values in dataset.extras.items()},
        kept=kept,
        row_numbers=dataset.numbers[kept],
    )


def _choices(parsed: Parsed, dataset: Dataset, labels: RowValues | None, request: ReadRequest) -> Choices:
    X = dataset.X
    has_means = X is not None and (request.fills or (parsed.describe_cell and parsed.choices.columns))
    means = feature_means(X, dataset.mask) if has_means else np.empty(0)
    choices = parsed.choices
    if isinstance(labels, LabelMatrix):
        choices = replace(
            choices,
            label_form=labels.form,
            targets=labels.names,
            text_targets=labels.text_targets,
            label_separator=request.label_separator
            or (request.like.label_separator if request.like else None),
        )
    return replace(
        choices,
        n_features=None if X is None else int(X.shape[-1]),
        label=parsed.labels.name if parsed.labels else None,
        groups=parsed.groups.name if parsed.groups else None,
        missing=request.missing,
        fill=tuple(means.tolist()) if np.isfinite(means).all() else (),
        encoding=request.encoding,
        text_labels=labels is not None and labels.values.dtype.kind == "U",
        spellings=labels.spellings if labels else (),
        classes=labels.classes if labels else (),
    )
