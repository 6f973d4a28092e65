"""From the flags to a model's options, and to the texts, images or sounds to show it."""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from linlens.cli import output
from linlens.cli.data import read_data, read_like
from linlens.errors import InputError
from linlens.files.image_folder import read_image_folder
from linlens.models.run_options import Options, require_torch_extra
from linlens.records.dataset import Dataset, NumberedInputs

# Among a data set's extras, the pairs or chats that were made of its columns.
_INPUTS = "<inputs>"


def options_of(args: argparse.Namespace) -> Options:
    require_torch_extra(f"linlens {args.command}")
    return Options.among(vars(args) | {"cache": False if args.no_cache else args.cache or True})


def keywords_for(function: Callable[..., Any], args: argparse.Namespace) -> dict[str, Any]:
    """The flags that have the name of one of the function's keywords."""
    return {name: value for name, value in vars(args).items() if name in (function.__kwdefaults__ or {})}


def model_keywords(args: argparse.Namespace) -> dict[str, Any]:
    """The options that have a flag, as keywords of the function behind the command."""
    options = vars(options_of(args))
    return {name: options[name] for name in options if name in args and name not in ("layers", "pools")}


def read_inputs(
    args: argparse.Namespace,
    *,
    need_labels: bool,
    like: Dataset | None = None,
    path: str | None = None,
    keep: Sequence[str] = (),
) -> Dataset:
    """DATA; or, if `like` is the DATA that it must match, the test set or the file at `path`."""
    labels = args.test_labels if like is not None and path is None else None
    path, text = path or (args.data if like is None else args.test), args.text or True
    if args.images or args.audio:
        if keep:
            raise InputError("--keep copies a table's column, and DATA is a folder of files. Leave it out.")
        return _read_folder(args, path, need_labels)
    tools = None if args.tools == "none" else args.tools
    if tools and not (args.chat or args.role):
        raise InputError("--tools was given without --chat; expected both or neither.")
    columns = [*keep, *(args.spans or ()), *filter(None, (args.pair, args.positions, tools))]
    kept = {"keep": list(dict.fromkeys(columns))} if columns else {}
    if like is None:
        dataset = read_data(args, need_labels=need_labels, text=text, **kept)
    else:
        text = like.choices.text or text
        dataset = read_like(args, path, like, need_labels=need_labels, labels=labels, text=text, **kept)
    if dataset.texts is None:
        raise InputError(f"{path} holds no texts; expected a column of them. Name it with --text COL.")
    extras = dict(dataset.extras)
    if args.pair:
        extras[_INPUTS] = np.fromiter(zip(dataset.texts, _texts(dataset, args.pair), strict=True), object)
    elif args.chat or args.role:
        if args.tools is None and "tools" in dataset.choices.header:
            raise InputError(
                f"{path} has a column 'tools' beside the chats. Show the model those definitions with "
                "--tools tools, or leave them out with --tools none."
            )
        defined = _texts(dataset, tools) if tools else [""] * len(dataset.texts)
        extras[_INPUTS] = np.fromiter(map(_chat, dataset.texts, defined, dataset.numbers), object)
    return replace(dataset, X=None, extras=extras)


def inputs_of(dataset: Dataset) -> Any:
    """What the model is shown: paths, pairs, chats, sentences of words, or texts."""
    if dataset.format in ("images", "audio"):
        return list(dataset.paths)
    return dataset.sentences or NumberedInputs(
        dataset.extras.get(_INPUTS, dataset.texts or ()), dataset.numbers
    )


def further_set(args: argparse.Namespace, first: Dataset, path: str | None) -> dict[str, Any]:
    """The test set, or the transfer set at `path`."""
    return input_set(args, read_inputs(args, need_labels=True, like=first, path=path))


def input_set(args: argparse.Namespace, data: Dataset) -> dict[str, Any]:
    # CoNLL-U numbers every file's sentences from 0, which does not make them the same groups.
    groups = None if data.sentences and not args.groups else data.groups
    rows = {"y": data.y, "groups": groups, "row_numbers": data.row_numbers}
    return {"inputs": inputs_of(data), **rows, **selection_of(args, data)}


def kept_columns(dataset: Dataset, keep: Sequence[str]) -> dict[str, Any]:
    """Those that --keep names, without the ones that were read to make the inputs."""
    named = {*keep, *(part.strip() for name in keep for part in name.split(","))}
    return {name: values for name, values in dataset.extras.items() if name in named}


def selection_of(args: argparse.Namespace, dataset: Dataset) -> dict[str, Any]:
    """The keywords `spans` and `positions`, for these rows."""
    spans = args.spans and list(zip(*(_column(dataset, name) for name in args.spans), strict=True))
    positions = args.positions and _column(dataset, args.positions)
    return {"spans": spans, "positions": positions}


def _column(dataset: Dataset, name: str) -> list[Any]:
    if name not in dataset.extras:
        raise InputError(f"There is no column {name!r}; expected a table with a column of that name.")
    return dataset.extras[name].tolist()


def _texts(dataset: Dataset, name: str) -> list[str]:
    """An empty cell is an empty text, as it is in the column of first texts."""
    return ["" if cell is None or cell != cell else str(cell) for cell in _column(dataset, name)]


def _chat(text: str, tools: str, row: int) -> Any:
    try:
        messages = json.loads(text)
    except ValueError:
        messages = None
    if not (isinstance(messages, list) and messages and isinstance(messages[0], dict)):
        raise InputError(
            f'Row {row} holds {text!r:.60}; expected a chat as JSON: [{{"role": "user", "content": "..."}}]. '
            "For plain texts, leave out --chat and --role."
        )
    with suppress(ValueError):  # tools that are no JSON are refused with the other faults of a chat
        tools = json.loads(tools)
    return {"messages": messages, "tools": tools} if tools else messages


def _read_folder(args: argparse.Namespace, path: str, need_labels: bool) -> Dataset:
    kind: Literal["images", "audio"] = "images" if args.images else "audio"
    for flag in ("label", "labels", "groups", "pair", "chat", "role", "tools", "spans", "positions"):
        if getattr(args, flag, None) not in (None, False):
            raise InputError(
                f"--{flag} was given with --{kind}, whose labels are the subfolders. Leave it out."
            )
    dataset = read_image_folder(path, kind)
    output.reading_notes(path, dataset.notes)
    if need_labels and dataset.y is None:
        raise InputError(f"The files in {path} have no labels; expected a subfolder for each class.")
    return dataset
