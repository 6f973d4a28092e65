"""`linlens intervene`: labelled texts or images in, whether the model uses the label out."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from linlens.cli import output
from linlens.cli.data import check_outputs
from linlens.cli.flags import add_group, keywords_for, list_of
from linlens.cli.label_arguments import with_one_label
from linlens.cli.model_arguments import add_model_arguments, options_of, read_inputs
from linlens.cli.sweep import further_set, input_set
from linlens.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # A flag that is left out takes the default of `intervene`.
    add = add_group(parser, "the edit", "--layers", argument_default=argparse.SUPPRESS)
    add("--how", choices=("erase", "steer", "swap"), help="what to do along the label's direction (erase)")
    add("--tokens", metavar="WHICH", type=_tokens, help="all, first, rest, last, mask, N,N or N:M (all)")
    add("--edit-first", action="store_true", default=False, help="even if the first token is an outlier")
    add("--measure", metavar="WHAT", type=_measure, help="accuracy, changed, loss, or tokens: ' good, bad'")
    add("--method", choices=("leace", "mean_projection"), help="the eraser (leace)")
    add("--shrinkage", metavar="SHARE", type=float, help="of LEACE's covariance, from 0 to 1 (estimated)")
    add(
        "--strengths",
        metavar="X,X",
        type=list_of(float),
        help="for steering, as in --strengths=-1,1 (0.5, 1, 2, both signs)",
    )
    add("--direction", metavar="FILE", help="a .npy file of your own vector, in place of the fitted one")
    add("--generate", metavar="N", type=int, help="show N tokens written clean, edited and under a control")
    add("--positive", metavar="LABEL", help="the class to steer towards (the last)")
    add("--in-turn", action="store_true", help="erase at each layer together with all those before it")
    add("--controls", metavar="N", type=int, help="edits of the same size for shuffled labels (19)")
    add = add_group(
        parser, "the rows", "--test --test-labels --test-size --seed", argument_default=argparse.SUPPRESS
    )
    add("--max-rows", metavar="N", type=_limit, help="the most inputs to train and choose on, or all (2000)")
    add("--max-test-rows", metavar="N", type=_limit, help="the most inputs to test on, or all (300)")
    add("--as-classes", action=argparse.BooleanOptionalAction, help="whether numbers are classes (guessed)")
    add_model_arguments(parser, cache=False)
    add_group(parser, "what to write", "--html")


def run(args: argparse.Namespace) -> int:
    options_of(args)  # refuses bad options, or a missing torch, before any reading
    from linlens.experiments.intervene.intervene import intervene
    from linlens.rows.storage.memory_maps import npy_piece

    if args.skip_first and args.edit_first:
        raise InputError("--skip-first and --edit-first were both given; expected at most one.")
    check_outputs(args)
    data = with_one_label(read_inputs(args, need_labels=True))
    options = keywords_for(intervene, args) | input_set(args, data)
    if "direction" in options:
        options["direction"] = npy_piece(Path(options["direction"])).mapped()
    options["test"] = args.test and further_set(args, data, None)
    options["skip_first"] = False if args.edit_first else args.skip_first
    result = output.with_call(intervene(args.model, **options), args)
    output.show(result, args)
    output.write_report(result, args.html)
    return 0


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


def _limit(word: str) -> int | None:
    if word != "all" and not word.isdecimal():
        raise argparse.ArgumentTypeError(f"got {word!r}; expected a number of inputs, or all")
    return None if word == "all" else int(word)
