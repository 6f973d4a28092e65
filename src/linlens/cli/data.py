"""Reading DATA as the flags say, and checking the outputs against it."""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from linlens.cli import output
from linlens.errors import InputError
from linlens.files import writing
from linlens.files.request import IDENTIFIER
from linlens.geometry.pooling import pool
from linlens.records.dataset import Choices, Dataset
from linlens.rows import as_rows, on_cluster

# These say how a file is written, so they hold for every file of one command.
_DIALECT = (
    *("key", "missing", "header", "separator", "decimal", "encoding"),
    *("index_base", "label_separator", "quotes", "date_order", "by_position", "some_shards"),
)
_INPUT_FILES = (
    *("data", "labels", "model", "test", "test_labels", "versus", "versus_test"),
    *("against", "unknown", "background"),
)
_OUTPUT_FILES = ("output", "html", "csv")
_ROLES = ("format", "label", "labels", "groups", "text", "features", "include", "drop", "one_hot")
_PERSONAL = re.compile(r"(?i)name|mail|phone|address|ssn|user|patient|customer|subject|person")


def read_data(args: argparse.Namespace, *, need_labels: bool, **overrides: Any) -> Dataset:
    """DATA, read as the options say. `overrides` go to `linlens.read`, such as keep=["word"]."""
    options = {name: getattr(args, name, None) for name in (*_ROLES, *_DIALECT)}
    return _read(args, args.data, need_labels, options | overrides)


def read_like(
    args: argparse.Namespace,
    path: str,
    first: Dataset | Choices | None,
    *,
    need_labels: bool,
    **overrides: Any,
) -> Dataset:
    """A second file, with the first one's choices and its columns matched by name."""
    options = {name: getattr(args, name, None) for name in _DIALECT}
    options["groups"] = False if first is None or args.groups is False else None
    return _read(args, path, need_labels, options | {"like": first} | overrides)


def features_of(dataset: Dataset, args: argparse.Namespace) -> Any:
    """The [rows, features] matrix: pooled as --pool says, and placed as --device or --scheduler says."""
    X, how, scheduler = dataset.X, getattr(args, "pool", None), getattr(args, "scheduler", None)
    shape = list(X.shape)
    if how is None and len(shape) > 2:
        raise InputError(
            f"The features have shape {shape}; expected [rows, features]. If that is [batch, token, "
            "feature], say how to pool the tokens: --pool mean, max, first, last or an index."
        )
    if how is not None:
        if len(shape) == 2:
            raise InputError(
                f"--pool was given, but features of shape {shape} have no token axis. Leave it out."
            )
        X = pool(X, how, mask=dataset.mask)
    if scheduler is None:
        return as_rows(X, device=args.device) if args.device else X
    if args.device not in (None, "cpu"):
        raise InputError(
            "--device and --scheduler were both given; expected one. Workers compute on their CPUs."
        )
    return args.resources.enter_context(on_cluster(X, scheduler))


def check_outputs(args: argparse.Namespace, outputs: Iterable[Any] | None = None) -> None:
    """Call before the work starts: every output can be written, and replaces nothing but its like."""
    if getattr(args, "test_labels", None) and not args.test:
        raise InputError("--test-labels was given without --test; expected both or neither.")
    inputs = [*map(vars(args).get, _INPUT_FILES), *getattr(args, "transfer", ())]
    outputs = [*outputs, args.csv] if outputs else list(map(vars(args).get, _OUTPUT_FILES))
    writing.require_writable(*([path for path in side if path and path != "-"] for side in (outputs, inputs)))
    kinds = dict.fromkeys(("fit", "probe", "sweep"), writing.MODEL)
    kind = (kinds | {"embed": writing.FEATURES, "export": writing.EXPORT}).get(args.command)
    table = writing.table_kind(args.command)
    by_flag = {getattr(args, "html", None): writing.REPORT, getattr(args, "csv", None): table}
    for path in (path for path in outputs if path and path != "-"):
        writing.require_kind(path, by_flag.get(path, kind or table))


def _read(args: argparse.Namespace, path: str, need_labels: bool, options: dict[str, Any]) -> Dataset:
    from linlens.files.reading import read_for_command  # an export may read no data

    options = {name: value for name, value in options.items() if value is not None}
    dataset = read_for_command(
        path, need_labels=need_labels, stream=bool(getattr(args, "scheduler", None)), **options
    )
    name = "standard input" if path == "-" else path
    if dataset.X is None and "text" not in options:
        raise InputError(
            f"{name} holds labelled text; expected numeric features. Turn it into features first: "
            f"linlens embed MODEL_NAME {path} --pool mean -o features.npz"
        )
    output.reading_notes(name, dataset.notes)
    if _identifies(dataset) and dataset.text_source not in dataset.extras:
        dataset = replace(dataset, texts=None)  # so that no report quotes them unasked
    if getattr(args, "pool", None) is not None and dataset.X is not None and len(dataset.X.shape) > 2:
        return replace(dataset, choices=replace(dataset.choices, pool=args.pool))
    return dataset


def _identifies(dataset: Dataset) -> bool:
    """Whether the rows' texts say whose they are: by their column's name, or as codes and addresses do."""
    if dataset.text_source is None or not dataset.texts:
        return False
    sample = dataset.texts[:100]
    are_codes = 2 * sum(bool(re.fullmatch(r"\S*[0-9@]\S*", text)) for text in sample) > len(sample)
    return are_codes or bool(IDENTIFIER.search(dataset.text_source) or _PERSONAL.search(dataset.text_source))
