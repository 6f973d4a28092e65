"""`linlens sweep`: labelled texts or images in, the best layer and pooling out."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

from linlens.cli import output
from linlens.cli.data import check_outputs, pooling
from linlens.cli.flags import add_group, keywords_for, list_of
from linlens.cli.label_arguments import rare_class_options, require_whole_texts, with_one_label
from linlens.cli.model_arguments import (
    add_model_arguments,
    inputs_of,
    model_keywords,
    read_inputs,
    selection_of,
)
from linlens.errors import InputError

if TYPE_CHECKING:
    from linlens.records.dataset import Dataset


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = add_group(parser, "what to probe", "--layers --loss --as-classes")
    add(
        "--pools",
        metavar="HOW,HOW",
        type=list_of(_pool),
        help="mean, max, first, last, an index, peak, attention",
    )
    add("--sites", metavar="SITE,SITE", type=list_of(str), help="of residual (the default), heads, mlp")
    add("--random-weights", action="store_true", help="also sweep the untrained architecture, as a control")
    add("-k", "--k", type=list_of(int), metavar="N", help="probe N chosen coordinates of each layer: 1,4,16")
    add = add_group(parser, "which rows are held out", "--test --test-labels --test-size --transfer --seed")
    add("--folds", metavar="N", type=int, help="for comparing cells (5 under 2,000 rows, else 1 split)")
    add = add_group(parser, "rare classes", "--scoring --class-weight --positive")
    add("--false-positive-rate", type=float, metavar="SHARE", help="set and save a threshold for this rate")
    add(
        "--background", metavar="DATA", help="ordinary inputs, as long as in service, to set the threshold on"
    )
    add_model_arguments(parser)
    add = add_group(parser, "what to write", "--html")
    add("-o", "--output", metavar="MODEL", help="the chosen cell's probe and encoder, for linlens predict")


def run(args: argparse.Namespace) -> int:
    options = model_keywords(args)
    from linlens.estimators.persistence import save
    from linlens.experiments.sweep.sweep import sweep

    if args.output and "attention" in (args.pools or ()):
        raise InputError(
            "-o was given with attention pooling, whose query is not kept. Leave out one of them."
        )
    check_outputs(args)
    data = with_one_label(read_inputs(args, need_labels=True))
    options = keywords_for(sweep, args) | options | rare_class_options(args, data) | input_set(args, data)
    options["test"] = args.test and further_set(args, data, None)
    options["transfer"] = {path: further_set(args, data, path) for path in args.transfer} or None
    options["background"] = args.background and _background(args, data)
    result = output.with_call(sweep(args.model, **options), args)
    for note in result.extraction.notes:
        output.warning(note)
    output.show(result, args)
    if args.output:
        save(result.model, args.output, dataset=data)
        output.note(f"wrote the model to {args.output}")
    output.write_report(result, args.html)
    return 0 if result.probe.certificate.converged else 1


def further_set(args: argparse.Namespace, first: Dataset, path: str | None) -> dict[str, Any]:
    """The test set, or the transfer set at `path`."""
    return input_set(args, read_inputs(args, need_labels=True, like=first, path=path))


def input_set(args: argparse.Namespace, data: Dataset) -> dict[str, Any]:
    # CoNLL-U numbers every file's sentences from 0, which does not make them the same groups.
    groups = None if data.sentences and not args.groups else data.groups
    rows = {"y": data.y, "groups": groups, "row_numbers": data.row_numbers}
    return {"inputs": inputs_of(data), **rows, **selection_of(args, data)}


def _background(args: argparse.Namespace, first: Dataset) -> Any:
    data = read_inputs(args, need_labels=False, like=first, path=args.background)
    require_whole_texts(data, args.background, first)
    return inputs_of(data)


def _pool(word: str) -> int | str:
    return word if word in ("attention", "peak") else pooling(word)
