"""`linlens intervene`: labelled texts or images in, whether the model uses the label out."""

from __future__ import annotations

import argparse
from dataclasses import asdict, replace
from typing import Any

from linlens.cli import output
from linlens.cli.data import check_outputs
from linlens.cli.label_arguments import with_one_label
from linlens.cli.model_arguments import (
    add_model_arguments,
    inputs_of,
    layer_choice,
    options_of,
    read_inputs,
    selection_of,
)
from linlens.cli.sweep import further_set
from linlens.errors import InputError

_PASSED_ON = (
    *("how", "layers", "tokens", "measure", "seed", "method", "shrinkage", "strengths", "positive"),
    *("in_turn", "controls", "max_rows", "max_test_rows", "test_size", "as_classes"),
)
_MODEL_OPTIONS = (
    "prefix",
    "max_length",
    "batch_size",
    "revision",
    "device",
    "dtype",
    "trust_remote_code",
    "generation_prompt",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--html", metavar="FILE", help="write the report here")
    # A flag that is left out takes the default of `intervene`.
    add = parser.add_argument_group("the edit", argument_default=argparse.SUPPRESS).add_argument
    add("--how", choices=("erase", "steer", "swap"), help="what to do along the label's direction (erase)")
    add("--layers", metavar="N,N", type=_layers, help="numbers, or names of submodules (all layers)")
    add("--tokens", metavar="WHICH", type=_tokens, help="all, first, rest, last, mask, N,N or N:M (all)")
    add(
        "--edit-first",
        action="store_true",
        default=False,
        help="edit the first token even if it is an outlier",
    )
    add(
        "--measure",
        metavar="WHAT",
        type=_measure,
        help="accuracy, changed, loss, or two tokens: ' good, bad'",
    )
    add("--method", choices=("leace", "mean_projection"), help="the eraser (leace)")
    add("--shrinkage", metavar="SHARE", type=float, help="of LEACE's covariance, from 0 to 1 (estimated)")
    add(
        "--strengths",
        metavar="X,X",
        type=_strengths,
        help="for steering, as in --strengths=-1,1 (0.5, 1, 2, both signs)",
    )
    add("--positive", metavar="LABEL", help="the class to steer towards (the last)")
    add("--in-turn", action="store_true", help="erase at each layer together with all those before it")
    add("--controls", metavar="N", type=int, help="edits of the same size for shuffled labels (19)")
    add = parser.add_argument_group("the rows", argument_default=argparse.SUPPRESS).add_argument
    add("--test", metavar="DATA", default=None, help="the test set (else a share of DATA is held out)")
    add("--test-labels", metavar="FILE", default=None, help="its labels, if they are in a file of their own")
    add("--test-size", metavar="SHARE", type=float, help="the share to hold out (0.2)")
    add("--max-rows", metavar="N", type=_limit, help="the most inputs to train and choose on, or all (2000)")
    add("--max-test-rows", metavar="N", type=_limit, help="the most inputs to test on, or all (300)")
    add("--as-classes", action=argparse.BooleanOptionalAction, help="whether numbers are classes (guessed)")
    add("--seed", metavar="N", type=int, help="for the samples, the splits and the controls (0)")
    add_model_arguments(parser, cache=False)


def run(args: argparse.Namespace) -> int:
    options = asdict(options_of(args))
    from linlens.experiments.intervene.intervene import intervene

    if args.test_labels and not args.test:
        raise InputError("--test-labels was given without --test; expected both or neither.")
    if args.skip_first and args.edit_first:
        raise InputError("--skip-first and --edit-first were both given; expected at most one.")
    check_outputs([args.html], [args.data, args.labels, args.test, args.test_labels, args.model])
    data = with_one_label(read_inputs(args, need_labels=True))
    result = intervene(
        args.model,
        inputs_of(data),
        data.y,
        groups=data.groups if args.groups else None,
        row_numbers=data.row_numbers,
        test=further_set(args, data, None) if args.test else None,
        **selection_of(args, data),
        skip_first=False if args.edit_first else args.skip_first or None,
        **{name: getattr(args, name) for name in _PASSED_ON if name in args},
        **{name: options[name] for name in _MODEL_OPTIONS},
    )
    result = replace(result, reproduce=replace(result.reproduce, call=args.call))
    output.show(result, as_json=args.json)
    output.write_report(result, args.html)
    return 0


def _layers(words: str) -> list[int | str]:
    return [layer_choice(word.strip()) for word in words.split(",")]


def _tokens(words: str) -> Any:
    if words.isalpha():
        return words
    try:
        if ":" in words:
            return slice(*(int(end) if end else None for end in words.split(":", 1)))
        return [int(word) for word in words.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"got {words!r}; expected a name, positions N,N or a range N:M"
        ) from None


def _measure(words: str) -> str | list[str]:
    """Spaces are kept, since they are part of a token."""
    return words.split(",") if "," in words else words


def _strengths(words: str) -> list[float]:
    try:
        return [float(word) for word in words.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"got {words!r}; expected numbers, such as -1,1") from None


def _limit(word: str) -> int | None:
    if word != "all" and not word.isdecimal():
        raise argparse.ArgumentTypeError(f"got {word!r}; expected a number of inputs, or all")
    return None if word == "all" else int(word)
