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


def keywords_for(function: Callable[..., Any], args: argparse.Namespace) -> dict[str, Any]:
    """The flags that have the name of one of the function's keywords."""
    return {name: value for name, value in vars(args).items() if name in (function.__kwdefaults__ or {})}
