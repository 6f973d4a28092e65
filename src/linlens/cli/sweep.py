"""`linlens sweep`: labelled texts or images in, the best layer and pooling out."""

from __future__ import annotations

import argparse
from typing import Any

from linlens.cli import output
from linlens.cli.data import check_outputs
from linlens.cli.inputs import (
    further_set,
    input_set,
    inputs_of,
    keywords_for,
    model_keywords,
    read_inputs,
)
from linlens.cli.labels import rare_class_options, require_whole_texts, with_one_label
from linlens.errors import InputError
from linlens.experiments.sweep.sweep import sweep
from linlens.records.dataset import Dataset


def run(args: argparse.Namespace) -> int:
    options = model_keywords(args)
    from linlens.estimators.persistence import save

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
    output.warning(*result.extraction.notes)
    output.show(result, args)
    if args.output:
        save(result.model, args.output, dataset=data)
        output.note(f"wrote the model to {args.output}")
    output.write_report(result, args.html)
    return 0 if result.probe.certificate.converged else 1


def _background(args: argparse.Namespace, first: Dataset) -> Any:
    data = read_inputs(args, need_labels=False, like=first, path=args.background)
    require_whole_texts(data, args.background, first)
    return inputs_of(data)
