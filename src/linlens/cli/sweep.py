"""`linlens sweep`: labelled texts or images in, the best layer and pooling out."""

from __future__ import annotations

import argparse
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from linlens.cli import output
from linlens.cli.data import check_outputs, pooling
from linlens.cli.label_arguments import with_one_label
from linlens.cli.model_arguments import (
    add_model_arguments,
    inputs_of,
    layer_choice,
    model_keywords,
    read_inputs,
    selection_of,
)
from linlens.cli.probe import add_rare_class_arguments, list_of, rare_class_options
from linlens.errors import InputError

if TYPE_CHECKING:
    from linlens.records.dataset import Dataset

# The options that `linlens.sweep` takes under the same name.
_PASSED_ON = ("layers", "pools", "sites", "test_size", "random_weights", "k", "loss", "seed", "as_classes")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "-o",
        "--output",
        metavar="MODEL",
        help="the chosen cell's probe with its encoder, for linlens predict",
    )
    add("--html", metavar="FILE", help="write the report here")
    add("--layers", metavar="N,N", type=_layers, help="numbers, or names of submodules (all layers)")
    add("--pools", metavar="HOW,HOW", type=_pools, help="of mean, max, first, last, an index, attention")
    add("--sites", metavar="SITE,SITE", type=_words, help="of residual (the default), heads, mlp")
    add("--test", metavar="DATA", help="the test set (else a share of DATA is held out)")
    add("--test-labels", metavar="FILE", help="its labels, if they are in a file of their own")
    add("--test-size", metavar="SHARE", type=float, help="the share to hold out (0.2)")
    add(
        "--transfer",
        metavar="DATA",
        action="append",
        default=[],
        help="a set to score each layer on; repeatable",
    )
    add("--random-weights", action="store_true", help="also sweep the untrained architecture, as a control")
    add("-k", "--k", type=list_of(int), metavar="N", help="probe N chosen coordinates of each layer: 1,4,16")
    losses = ("logistic", "hinge", "squared-hinge", "squared")
    add("--loss", choices=losses, default="logistic", help="squared is for a numeric target (logistic)")
    add("--as-classes", action="store_true", help="take many distinct numbers for classes")
    add("--seed", metavar="N", type=int, default=0, help="for the splits and the controls (0)")
    add_rare_class_arguments(parser)
    add_model_arguments(parser)


def run(args: argparse.Namespace) -> int:
    options = model_keywords(args)
    from linlens.estimators.persistence import save
    from linlens.experiments.sweep.sweep import sweep

    if args.test_labels and not args.test:
        raise InputError("--test-labels was given without --test; expected both or neither.")
    if args.output and "attention" in (args.pools or ()):
        raise InputError(
            "-o was given with attention pooling, whose query is not kept. Leave out one of them."
        )
    inputs = [args.data, args.labels, args.test, args.test_labels, args.model, *args.transfer]
    check_outputs([args.html, args.output], inputs)
    data = with_one_label(read_inputs(args, need_labels=True))
    result = sweep(
        args.model,
        inputs_of(data),
        data.y,
        groups=data.groups if args.groups else None,
        row_numbers=data.row_numbers,
        test=further_set(args, data, None) if args.test else None,
        transfer={path: further_set(args, data, path) for path in args.transfer} or None,
        **{name: getattr(args, name) for name in _PASSED_ON},
        **selection_of(args, data),
        **rare_class_options(args, data),
        **options,
    )
    result = replace(result, reproduce=replace(result.reproduce, call=args.call))
    for note in result.extraction.notes:
        output.warning(note)
    output.show(result, as_json=args.json)
    if args.output:
        save(result.model, args.output, dataset=data)
        output.note(f"wrote the model to {args.output}")
    output.write_report(result, args.html)
    return 0 if result.probe.certificate.converged else 1


def further_set(args: argparse.Namespace, first: Dataset, path: str | None) -> dict[str, Any]:
    """The test set, or the transfer set at `path`."""
    data = read_inputs(args, need_labels=True, like=first, path=path)
    selection = selection_of(args, data)
    chosen = {name: selection[name] for name in ("spans", "positions")}
    # CoNLL-U numbers every file's sentences from 0, which does not make them the same groups.
    groups = data.groups if args.groups else None
    return {
        "inputs": inputs_of(data),
        "y": data.y,
        "groups": groups,
        "row_numbers": data.row_numbers,
        **chosen,
    }


def _words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",")]


def _layers(words: str) -> list[int | str]:
    return [layer_choice(word) for word in _words(words)]


def _pools(words: str) -> list[int | str]:
    return [word if word == "attention" else pooling(word) for word in _words(words)]
