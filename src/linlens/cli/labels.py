"""The labels that a command works on, and the flags that name them, which can give them only as text."""

from __future__ import annotations

import argparse
import re
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from typing import Any

from linlens.cli import output
from linlens.data.many_targets import has_many_targets, is_lopsided
from linlens.data.target import class_target, missing_labels
from linlens.errors import InputError
from linlens.records.dataset import Dataset
from linlens.records.text import counted, first_few

# One row to fit on, one to validate on and one to hold out.
_FEWEST_ROWS = 3


def rare_class_options(args: argparse.Namespace, data: Dataset) -> dict[str, Any]:
    """The flags that name labels, with each label as the reader gave it."""
    positive = None if args.positive is None else label_written(args.positive, data, "--positive")
    return {"class_weight": class_weight_of(args, data), "positive": positive}


def class_weight_of(args: argparse.Namespace, data: Dataset) -> Any:
    class_weight = args.class_weight
    if class_weight not in (None, "balanced"):
        # A label may hold a comma.
        pair = r"(.+?)=\s*([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)\s*(?:,|$)"
        weights = [(word, float(weight)) for word, weight in re.findall(pair, class_weight)]
        if not weights or re.sub(pair, "", class_weight):
            raise InputError(f"--class-weight is {class_weight!r}; expected balanced, or as in a=20,b=1.")
        class_weight = {label_written(word, data, "--class-weight"): weight for word, weight in weights}
    return class_weight


def label_written(word: str, data: Dataset, flag: str) -> Any:
    labels: list[Any] = []
    for column in data.y.reshape(len(data.y), -1).T if data.y is not None else ():
        known = column[~missing] if (missing := missing_labels(column)).any() else column
        labels += [label for label in class_target(known, len(known)).names if label not in labels]
    for label in labels:
        if isinstance(label, bool):
            matches = word.lower() in (str(label).lower(), str(int(label)))
        else:
            matches = word == str(label)
        with suppress(ValueError):
            matches = matches or (isinstance(label, int | float) and float(word) == label)
        if matches:
            return label
    raise InputError(f"{flag} names {word!r}; expected one of the labels, {first_few(labels, 8)}.")


def require_whole_texts(data: Dataset, path: str, first: Dataset, *, own_labels: bool = False) -> None:
    """Plain lines would be read as 'label text' too, and each would lose its first word.

    A file may have `own_labels` that are plainly no words of its texts: numbers, or one for all lines.
    """
    if data.format != "label-text" or data.y is None or first.y is None:
        return
    strangers = {*map(str, data.y)} - {*map(str, first.y)}
    are_labels = len(strangers) == 1 or all(
        re.fullmatch(r"[-+.0-9]+|__label__.+|.+:.+", one) for one in strangers
    )
    if strangers and not (own_labels and are_labels):
        raise InputError(
            f"{path} reads as 'label text' lines, but some begin with no label of DATA. For texts alone, "
            "write a CSV whose header names the column as in DATA."
        )


def with_one_label(data: Dataset) -> Dataset:
    if data.target_names and has_many_targets(data.y):
        raise InputError(
            f"The file has several labels for each row ({first_few(data.target_names)}); expected one. Name "
            "one column with --label. `linlens probe` and `linlens fit` take several."
        )
    return data


def without_rare_tags(data: Dataset, fewest: int = _FEWEST_ROWS) -> Dataset:
    """One of several labels that hardly any row has, or lacks, must not stop the others."""
    if data.y is None or not data.target_names:
        return data
    kept = [not is_lopsided(column, fewest) for column in data.y.T]
    names = list(compress(data.target_names, kept))
    if all(kept) or len(names) < (1 if data.choices.label_form == "columns" else 2):
        return data
    rare = [name for name in data.target_names if name not in names]
    few = "no rows" if fewest == 1 else f"fewer than {fewest} rows"
    output.note(
        f"left out {counted(len(rare), 'label')} that {few} have, or lack: {first_few(rare, spell=repr)}"
    )
    if len(names) == 1:
        is_text = names[0] in data.choices.text_targets
        single = replace(data.choices, label=names[0], label_form="single", targets=(), text_labels=is_text)
        return replace(data, y=data.y[:, kept.index(True)], target_names=None, choices=single)
    return replace(
        data, y=data.y[:, kept], target_names=names, choices=replace(data.choices, targets=tuple(names))
    )
