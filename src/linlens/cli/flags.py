"""The flags that several commands have, and the ways in which flags' values are written."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import Any


def list_of(kind: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    def parse(text: str) -> list[Any]:
        try:
            return [kind(part.strip()) for part in text.split(",")]
        except ValueError:
            expected = "whole numbers" if kind is int else "numbers"
            message = f"got {text!r}; expected {expected}, with commas between"
            raise argparse.ArgumentTypeError(message) from None

    return parse


def layer_choice(word: str) -> int | str:
    """A layer's number, or else a submodule's name."""
    return int(word) if word.removeprefix("-").isdecimal() else word


def pooling(word: str) -> str | int:
    if word in ("mean", "max", "first", "last"):
        return word
    try:
        return int(word)
    except ValueError:
        message = f"got {word!r}; expected mean, max, first, last or an index"
        raise argparse.ArgumentTypeError(message) from None


def _two_columns(words: str) -> list[str]:
    if len(columns := [word.strip() for word in words.split(",")]) != 2:
        raise argparse.ArgumentTypeError(f"got {words!r}; expected the columns of the start and of the end")
    return columns


def _flag(metavar: str, text: str, **options: Any) -> dict[str, Any]:
    return {"metavar": metavar, "help": text, **options}


_SHARED: dict[str, dict[str, Any]] = {
    "--test": _flag("DATA", "your own test set; by default a stratified share is held out", default=None),
    "--test-labels": _flag("FILE", "the test set's labels, in a file of their own", default=None),
    "--test-size": _flag("SHARE", "the share to hold out (default 0.2)", type=float),
    "--transfer": _flag("DATA", "a further test set; may be repeated", action="append", default=[]),
    "--seed": _flag("N", "for all that is drawn at random (default 0)", type=int, default=0),
    "--layers": _flag("N,N", "numbers, or names of submodules (default all)", type=list_of(layer_choice)),
    "--loss": {
        "choices": ("logistic", "hinge", "squared-hinge", "squared"),
        "default": "logistic",
        "help": "default logistic; squared is ridge regression, for a numeric target",
    },
    "--as-classes": {"action": "store_true", "help": "take many distinct numbers for classes"},
    "--scale": {"choices": ("auto", "none", "standard", "unit"), "default": "auto", "help": "default auto"},
    "--l1-ratio": _flag("SHARE", "the penalty's L1 share, up to 1 (default 0)", type=float, default=0.0),
    "--tol": _flag("GAP", "the relative duality gap to certify (default 1e-6)", type=float, default=1e-6),
    "--scoring": _flag(
        "NAME", "what chooses C: accuracy, balanced_accuracy, macro_f1, auroc, average_precision, log_loss"
    ),
    "--class-weight": _flag("HOW", "balanced, or weights by label, such as fraud=20,ok=1"),
    "--positive": _flag("LABEL", "the class to detect (default: 1 or true, else a rare one)"),
    "--false-positive-rate": _flag("SHARE", "set and save a threshold for this rate", type=float),
    "--keep": _flag("COL", "copy this column, such as an id; may be repeated", action="append", default=[]),
    "--html": _flag("FILE", "write a self-contained report"),
}


def add_group(
    parser: argparse.ArgumentParser, title: str, shared: str = "", **options: Any
) -> Callable[..., Any]:
    """A group of flags that begins with the `shared` ones. Returns what adds another."""
    add = parser.add_argument_group(title, **options).add_argument
    for name in shared.split():
        add(name, **_SHARED[name])
    return add


def add_data_arguments(
    parser: argparse.ArgumentParser, *, groups: bool = False, text: bool = False, one_hot: bool = True
) -> None:
    """DATA and how to read it. With `text`, DATA holds labelled texts and not features."""
    parser.add_argument("data", metavar="DATA", help="a file, a folder of shards, or - for standard input")
    add = add_group(parser, "what to read (COL is a name, or a number counted from 0)")
    add("--label", metavar="COL", help="the column or array that holds the labels; a,b,c for several")
    add("--labels", metavar="FILE", help="labels in a file of their own, one for each row")
    if groups:
        add("--groups", metavar="COL", help="rows that share this value stay on one side of every split")
        add("--no-groups", dest="groups", action="store_const", const=False, help="though an id repeats")
    else:
        parser.set_defaults(groups=False)
    if not text:
        add("--features", metavar="COLS", action="append", help="use only these columns: a,b or 'emb_*'")
        add("--include", metavar="COLS", action="append", help="use these ids, counters or dates too")
        add("--drop", metavar="COLS", action="append", help="leave these columns out")
    if one_hot and not text:
        add("--one-hot", metavar="COLS", action="append", help="make a 0/1 feature of each category")
    _add_dialect_arguments(parser)


def _add_dialect_arguments(parser: argparse.ArgumentParser) -> None:
    add = add_group(parser, "how the file is written (guessed where possible)")
    add("--key", metavar="NAME", help="the array or sheet to read, when the file holds several")
    add(
        "--missing",
        choices=("drop", "mean", "indicator"),
        help="drop rows with a missing value; fill in the mean; or do that and add a was-missing feature",
    )
    add("--format", metavar="NAME", help="table, libsvm, word-vectors, label-text, conll(u), arff or jsonl")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row names the columns")
    add("--separator", metavar="CHAR", help="between columns: a character, 'tab' or 'space'")
    add("--quotes", action=argparse.BooleanOptionalAction, help="whether quotation marks enclose cells")
    add("--date-order", choices=("dmy", "mdy"), help="for dates like 01/02/2024 that --include names")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . or ,")
    add("--encoding", metavar="NAME", help="such as utf-8, cp1252 or shift_jis")
    add("--by-position", action="store_true", help="pair --labels with the rows in order, whatever their ids")
    add("--some-shards", action="store_true", help="read a folder though some of its shards are missing")
    add("--index-base", type=int, choices=(0, 1), help="the first feature index of a LIBSVM file")
    add(
        "--label-separator", metavar="CHAR", help="between the labels of a cell that holds several, as in a|b"
    )


def add_compute_arguments(parser: argparse.ArgumentParser) -> None:
    add = add_group(parser, "where and how to compute")
    add("--pool", metavar="HOW", type=pooling, help="for [B, T, D] data: mean, max, first, last or an index")
    add("--device", help="a torch device, such as cuda")
    add("--scheduler", metavar="ADDRESS", help="a Dask scheduler whose workers can read DATA")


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
    add = add_group(parser, "how to run the model")
    add(
        "--skip-first",
        action=argparse.BooleanOptionalAction,
        help="leave the first token out (where it dwarfs the rest)",
    )
    add(
        "--no-generation-prompt",
        dest="generation_prompt",
        action="store_false",
        default=argparse.SUPPRESS,
        help="do not open the assistant's turn after a chat that ends with the user's",
    )
    add("--prefix", metavar="TEXT", help="put this before every text, such as 'query: '")
    add("--max-length", metavar="N", type=int, help="cut each text to N tokens (read it whole, in parts)")
    add("--batch-size", metavar="N", type=int, help="inputs in a batch (follows their length)")
    if device:
        add("--device", help="where the model runs, such as cpu or cuda:1 (auto)")
    add("--dtype", choices=("auto", "float32", "bfloat16", "float16"), help="its precision (auto)")
    add("--revision", metavar="REF", help="the model's branch, tag or commit")
    add("--trust-remote-code", action="store_true", help="allow code from its repository to run")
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


def add_encoder_arguments(parser: argparse.ArgumentParser, *, several: bool = False) -> None:
    add = add_group(parser, "raw inputs, in place of features")
    more = "; A,B compares them" * several
    add("--encoder", metavar="NAME", type=list_of(str), help=f"a Hugging Face model or its folder{more}")
    add("--layer", metavar="L", type=layer_choice, help="a number or a submodule (-1); --pool pools it")
    add_input_arguments(parser, choose_tokens=False)
    add_running_arguments(parser, device=False)


def add_saved_model_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    add = add_group(parser, "the encoder, if the model names one")
    add("--encoder", metavar="FOLDER", help="where it is now, if it has moved")
    add("--batch-size", metavar="N", type=int, help="inputs in a batch (follows their length)")
    add("--trust-remote-code", action="store_true", help="allow code from its repository to run")


def add_scoring_arguments(parser: argparse.ArgumentParser) -> None:
    add = add_group(parser, "where and how to compute")
    add("--pool", metavar="HOW", type=pooling, help="for [B, T, D] data, if the model holds no pooling")
    add("--device", help="a torch device, such as cuda")
    add(
        "--ignore", choices=("encoder_mismatch",), help="predict from another encoder's features all the same"
    )
