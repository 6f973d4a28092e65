"""The options that `embed` and `sweep` share: a model, and the texts, images or sounds to show it."""

from __future__ import annotations

import argparse
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from linlens.cli import output
from linlens.cli.data import add_data_arguments, read_data, read_like
from linlens.errors import InputError

if TYPE_CHECKING:
    from linlens.models.run_options import Options
    from linlens.records.dataset import Dataset

# Among a data set's extras, the pairs or chats that were made of its columns.
_INPUTS = "<inputs>"


def add_model_arguments(
    parser: argparse.ArgumentParser, *, cache: bool = True, optional: bool = False
) -> None:
    """Where the model is `optional`, DATA holds features without it."""
    about = "a Hugging Face model's name, or its folder"
    if optional:
        parser.add_argument("--encoder", dest="model", metavar="NAME", help=about)
    else:
        parser.add_argument("model", metavar="MODEL_NAME", help=about)
    add_data_arguments(parser, groups=True, text=not optional)
    add_input_arguments(parser)
    add_running_arguments(parser, cache=cache)


def add_running_arguments(
    parser: argparse.ArgumentParser, *, cache: bool = True, device: bool = True
) -> None:
    add_option = parser.add_argument_group("how to run the model").add_argument
    add_option(
        "--skip-first",
        action=argparse.BooleanOptionalAction,
        help="leave the first token out (where it dwarfs the rest)",
    )
    add_option(
        "--no-generation-prompt",
        dest="generation_prompt",
        action="store_false",
        default=argparse.SUPPRESS,
        help="do not open the assistant's turn after a chat that ends with the user's",
    )
    add_option("--prefix", metavar="TEXT", help="put this before every text, such as 'query: '")
    add_option(
        "--max-length", metavar="N", type=int, help="cut each text to N tokens (read it whole, in parts)"
    )
    add_option("--batch-size", metavar="N", type=int, help="inputs in a batch (follows their length)")
    if device:
        add_option("--device", help="where the model runs, such as cpu or cuda:1 (auto)")
    add_option("--dtype", choices=("auto", "float32", "bfloat16", "float16"), help="its precision (auto)")
    add_option("--revision", metavar="REF", help="the model's branch, tag or commit")
    add_option("--trust-remote-code", action="store_true", help="allow code from its repository to run")
    if not cache:
        parser.set_defaults(cache=None, no_cache=True)
        return
    add_cache = parser.add_argument_group("the feature cache").add_mutually_exclusive_group().add_argument
    add_cache("--cache", metavar="DIR", help="its folder (LINLENS_CACHE, or ~/.cache/linlens)")
    add_cache("--no-cache", action="store_true", help="keep no features")


def add_input_arguments(parser: argparse.ArgumentParser, *, choose_tokens: bool = True) -> None:
    group = parser.add_argument_group("inputs ('label text' lines and CoNLL-U need no flag)")
    kind = group.add_mutually_exclusive_group().add_argument
    kind("--text", metavar="COL", help="the column that holds the texts")
    kind("--images", action="store_true", help="DATA is a folder with a subfolder of images for each class")
    kind("--audio", action="store_true", help="the same, of sound files")
    shape = group.add_mutually_exclusive_group().add_argument
    shape("--pair", metavar="COL", help="the column that holds each text's second text")
    shape("--chat", action="store_true", help="the texts are lists of messages, each a role and its content")
    group.add_argument("--role", metavar="NAME", help="pool only what this role says in each chat")
    group.add_argument("--tools", metavar="COL", help="the column of each chat's tool definitions, or none")
    if not choose_tokens:
        parser.set_defaults(spans=None, positions=None)
        return
    choice = group.add_mutually_exclusive_group().add_argument
    choice("--spans", metavar="COL,COL", type=_two_columns, help="pool from this character to before that")
    choice("--positions", metavar="COL", help="take the token with this index")


def _two_columns(words: str) -> list[str]:
    if len(columns := [word.strip() for word in words.split(",")]) != 2:
        raise argparse.ArgumentTypeError(f"got {words!r}; expected the columns of the start and of the end")
    return columns


def options_of(args: argparse.Namespace) -> Options:
    from linlens.models.run_options import Options, require_torch_extra

    require_torch_extra(f"linlens {args.command}")
    return Options.among(vars(args) | {"cache": False if args.no_cache else args.cache or True})


def model_keywords(args: argparse.Namespace) -> dict[str, Any]:
    """The options that have a flag, as keywords of the function behind the command."""
    return {
        name: value
        for name, value in vars(options_of(args)).items()
        if name in args and name not in ("layers", "pools")
    }


def read_inputs(
    args: argparse.Namespace,
    *,
    need_labels: bool,
    like: Dataset | None = None,
    path: str | None = None,
    keep: Sequence[str] = (),
) -> Dataset:
    """DATA; or, if `like` is the DATA that it must match, the test set or the file at `path`."""
    import numpy as np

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
    from linlens.records.dataset import NumberedInputs

    if dataset.format in ("images", "audio"):
        return list(dataset.paths)
    return dataset.sentences or NumberedInputs(
        dataset.extras.get(_INPUTS, dataset.texts or ()), dataset.numbers
    )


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
    from linlens.files.image_folder import read_image_folder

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
