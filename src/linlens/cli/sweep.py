"""`linlens sweep`: labelled texts or images in, the best layer and pooling out."""

from __future__ import annotations

import argparse
from dataclasses import asdict, replace

from linlens.cli import output
from linlens.cli.data import check_outputs, pooling
from linlens.cli.model_arguments import add_model_arguments, inputs_of, layer_choice, options_of, read_inputs
from linlens.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--html", metavar="FILE", help="write the report here")
    add("--layers", metavar="N,N", type=_layers, help="numbers, or names of submodules (all layers)")
    add("--pools", metavar="HOW,HOW", type=_pools, help="of mean, max, first, last, an index, attention")
    add("--test", metavar="DATA", help="the test set (else a share of DATA is held out)")
    add("--test-labels", metavar="FILE", help="its labels, if they are in a file of their own")
    add("--test-size", metavar="SHARE", type=float, help="the share to hold out (0.2)")
    add("--as-classes", action="store_true", help="take many distinct numbers for classes")
    add("--seed", metavar="N", type=int, default=0, help="for the splits and the controls (0)")
    add_model_arguments(parser)


def run(args: argparse.Namespace) -> int:
    options = asdict(options_of(args))
    from linlens.probing.sweep.sweep import sweep

    if args.test_labels and not args.test:
        raise InputError("--test-labels was given without --test; expected both or neither.")
    check_outputs([args.html], [args.data, args.labels, args.test, args.test_labels])
    data = read_inputs(args, need_labels=True)
    test = read_inputs(args, need_labels=True, like=data) if args.test else None
    del options["mask"]
    result = sweep(
        args.model,
        inputs_of(data),
        data.y,
        layers=args.layers,
        pools=args.pools,
        groups=data.groups,
        test=None if test is None else (inputs_of(test), test.y, test.groups),
        test_size=args.test_size,
        seed=args.seed,
        as_classes=args.as_classes,
        **options,
    )
    result = replace(result, reproduce=replace(result.reproduce, call=args.call))
    for note in result.extraction.notes:
        output.warning(note)
    output.show(result, as_json=args.json)
    output.write_report(result, args.html)
    return 0 if result.probe.certificate.converged else 1


def _layers(words: str) -> list[int | str]:
    return [layer_choice(word.strip()) for word in words.split(",")]


def _pools(words: str) -> list[int | str]:
    return [word if word == "attention" else pooling(word) for word in map(str.strip, words.split(","))]
