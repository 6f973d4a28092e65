"""`linlens intervene`: labelled texts or images in, whether the model uses the label out."""

from __future__ import annotations

import argparse
from pathlib import Path

from linlens.cli import output
from linlens.cli.data import check_outputs
from linlens.cli.inputs import (
    further_set,
    input_set,
    keywords_for,
    options_of,
    read_inputs,
)
from linlens.cli.labels import with_one_label
from linlens.errors import InputError
from linlens.experiments.intervene.intervene import intervene
from linlens.rows.storage.memory_maps import npy_piece


def run(args: argparse.Namespace) -> int:
    options_of(args)  # refuses bad options, or a missing torch, before any reading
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
