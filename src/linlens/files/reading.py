"""One `read` for every format. It checks the options, and names the file in every refusal."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, Literal

from linlens.errors import InputError
from linlens.files import detection, folders
from linlens.files.content import naming
from linlens.files.dataset_builder import build_dataset
from linlens.files.feature_file import read_recipe
from linlens.files.labels.label_files import add_label_file
from linlens.files.missing_values import without_indicators
from linlens.files.request import ReadRequest
from linlens.files.shard_lists import shard_files
from linlens.files.writing import PathLike
from linlens.records.dataset import Choices, Dataset
from linlens.records.extraction import Recipe

Columns = str | int | Sequence[str | int]

_SEPARATOR_WORDS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_FORMAT_WORDS = {
    "csv": "table",
    "tsv": "table",
    "json": "jsonl",
    "glove": "word-vectors",
    "word2vec": "word-vectors",
}
_ALLOWED = {
    "missing": ("refuse", "drop", "mean", "indicator", "keep"),
    "format": detection.TEXT_FORMATS,
    "decimal": (".", ","),
    "header": (True, False),
    "index_base": (0, 1),
    "quotes": (True, False),
    "date_order": ("dmy", "mdy"),
}


def read(
    path: PathLike | IO[bytes] | Any,
    *,
    label: Columns | None = None,
    labels: PathLike | None = None,
    groups: str | int | Literal[False] | None = None,
    key: str | None = None,
    features: Columns = (),
    drop: Columns = (),
    one_hot: Columns = (),
    keep: Columns = (),
    text: str | int | bool = False,
    missing: str | None = None,
    like: Any = None,
    format: str | None = None,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    index_base: int | None = None,
    label_separator: str | None = None,
    quotes: bool | None = None,
    date_order: str | None = None,
    include: Columns = (),
    by_position: bool = False,
    some_shards: bool = False,
) -> Dataset:
    """Read features or labelled text from a file, a folder of shards, "-" (stdin) or a data frame.

    `label`, `groups` and `keep` name columns or arrays, by name or by number from 0; `labels` is a file that
    holds the labels. Several label columns, or lists of labels, make `y` a matrix; `label_separator` splits
    cells like "a|b" into lists. An identifier that repeats becomes the groups, unless `groups` is False.

    `key` picks the array or sheet. `features`, `drop` and `one_hot` pick columns, and `include` keeps one
    that looks like an identifier, a counter or a date. `text` names a column of texts, to be read in place
    of features.

    `missing` is "refuse" (the default), "drop", "mean", "indicator"
    (the mean, and a was-missing feature) or "keep". `like` is an earlier `Dataset` or a loaded model: this
    file is read with its choices, and columns are matched by name. The other options overrule a guess about
    how the file is written: `by_position` pairs a label file with the rows whatever their ids say, and
    `some_shards` reads a folder that lacks some.

    Whatever was guessed or left out is in the result's `notes`.
    """
    if like is not None and isinstance(path, str | os.PathLike):
        # Before reading, which would refuse another encoder's width without knowing the cause.
        _require_same_recipe(like, read_recipe(path))
    dataset = read_for_command(**locals())
    if like is not None:
        _require_same_recipe(like, dataset)
    return dataset


def _require_same_recipe(like: Any, given: Dataset | Recipe | None) -> None:
    from linlens.files.model_description import recipe_of

    encoder = like[0] if hasattr(like, "steps") else getattr(like, "encoder", None)
    expected = recipe_of(like) if isinstance(like, Dataset) else getattr(encoder, "_recipe", lambda: None)()
    given = recipe_of(given) if isinstance(given, Dataset) else given
    if expected and given and (message := expected.mismatch(given, "`like`", "this file")):
        raise InputError(
            f"encoder_mismatch: {message} Embed again with the same settings, or leave out `like`."
        )


def read_for_command(path: PathLike | IO[bytes], **options: Any) -> Dataset:
    """`read`, with two more options: `need_labels`, and `stream`, which leaves even small shards on disk."""
    request = _request(options)
    if hasattr(path, "__arrow_c_stream__"):
        return _from_frame(path, request)
    source = _source(path)
    name = "standard input" if path == "-" else str(source if isinstance(source, Path) else "the open file")
    with naming(name):
        files = [source] if isinstance(source, Path) else []
        if files and files[0].is_dir():
            files = shard_files(files[0], request)
            if request.labels is None and (pair := folders.projector_pair(files)):
                source, request = pair[0], replace(request, labels=pair[1])
                request.note(f"took {pair[0].name} for the vectors and {pair[1].name} for their labels")
        if isinstance(source, Path) and source.is_dir():
            kind, parsed = folders.parse_folder(source, files, request)
        else:
            kind, parsed = detection.parse_file(source, request)
    if request.labels is not None:
        with naming(str(request.labels)):
            add_label_file(parsed, request.labels, request)
    with naming(name):
        dataset = build_dataset(parsed, request)
    paths = tuple(path.absolute() for path in (*files, request.labels) if path)
    return replace(dataset, format=kind, paths=paths)


def _from_frame(frame: Any, request: ReadRequest) -> Dataset:
    from linlens.files.formats.columnar import frame_table
    from linlens.files.tables.feature_matrix import parse_table

    with naming("The data frame"):
        parsed = parse_table(frame_table(frame), request)
        if request.labels is not None:
            add_label_file(parsed, request.labels, request)
        return replace(build_dataset(parsed, request), format="frame")


def _source(path: Any) -> Path | IO[bytes]:
    if isinstance(path, str | os.PathLike):
        if path != "-":
            return _existing(path)
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError(
                "'-' means standard input, but nothing is piped in. Pipe a file, or give its path."
            )
        path = sys.stdin
    if not hasattr(path, "read"):
        raise InputError(
            f"Got a {type(path).__name__}; expected a path, an open file or a data frame. Arrays need no "
            "reading."
        )
    if isinstance(path, io.TextIOBase) and not hasattr(path, "buffer"):
        return io.BytesIO(path.read().encode())
    return getattr(path, "buffer", path)


def _existing(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Got a {type(path).__name__}; expected the path of a file. Save it first.")
    found = Path(path).expanduser()
    if not str(path) or not os.path.exists(found):  # noqa: PTH110 (Path.exists raises on a very long name)
        advice = "Download it first" if "://" in str(path) else "Check the path"
        raise InputError(f"{path}: there is no such file or folder. {advice}.")
    return found


def _request(options: dict[str, Any]) -> ReadRequest:
    options = {name: value for name, value in options.items() if value is not None}
    if not isinstance(options.get("label", ""), str) and isinstance(options["label"], Iterable):
        options["label_list"] = names = tuple(map(str, options["label"]))
        if not names:
            raise InputError("label is an empty list; expected the name of a column, or several.")
        options["label"] = ",".join(names)
    if options.get("label_separator") == "":
        raise InputError("label_separator is empty; expected what stands between two labels, such as '|'.")
    if "label_separator" in options:
        options["label_separator"] = _SEPARATOR_WORDS.get(word := options["label_separator"], word)
    if options.get("groups") is False:
        del options["groups"]
        options["no_groups"] = True
    for name in options.keys() & {"label", "groups", "key"}:
        options[name] = str(options[name])
    for name in options.keys() & {"features", "include", "drop", "one_hot", "keep"}:
        value = options[name]
        options[name] = tuple(map(str, [value] if isinstance(value, str | int) else value))
    if not isinstance(options.get("text", False), bool):
        options["text"] = str(options["text"])
    if "labels" in options:
        options["labels"] = _existing(options["labels"])
    if "format" in options:
        options["format"] = _FORMAT_WORDS.get(options["format"], options["format"])
    if "separator" in options:
        options["separator"] = separator = _SEPARATOR_WORDS.get(options["separator"], options["separator"])
        if len(separator) != 1 or separator in '"\r\n':
            raise InputError(f"separator is {separator!r}; expected one character, 'tab' or 'space'.")
    for name, allowed in _ALLOWED.items():
        if options.get(name, allowed[0]) not in allowed:
            raise InputError(f"{name} is {options[name]!r}; expected one of {', '.join(map(repr, allowed))}.")
    if "like" in options:
        options["like"] = like = without_indicators(_choices_of(options["like"]))
        options.setdefault("missing", like.missing)
        options.setdefault("text", like.text is not None)
        options["text"] = options["text"] or (like.text is not None and like.n_features is None)
    return ReadRequest(**options)


def _choices_of(first: Any) -> Choices:
    """Of a `Dataset`, of a loaded model, or what a fitted model knows of its input."""
    choices = (
        first if isinstance(first, Choices) else getattr(first, "choices", getattr(first, "choices_", None))
    )
    if isinstance(choices, Choices):
        return choices
    if not hasattr(first, "n_features_in_"):
        raise InputError(f"like is a {type(first).__name__}; expected a Dataset or a fitted model.")
    return Choices.of_model(first)
