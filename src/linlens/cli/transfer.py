"""`linlens transfer`: several labelled sets in, and how a probe of each does on the others out."""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from linlens.checks.findings.encoders import encoder_mismatch
from linlens.cli import data as reading
from linlens.cli import output, raw_inputs
from linlens.cli.inputs import (
    input_set,
    keywords_for,
    model_keywords,
    read_inputs,
)
from linlens.cli.labels import with_one_label
from linlens.errors import InputError
from linlens.evaluation.verdict import of_cut_inputs
from linlens.experiments.transfer.transfer import transfer
from linlens.files.model_description import cut_inputs, recipe_of
from linlens.records.finding import Finding


def run(args: argparse.Namespace) -> int:
    reading.check_outputs(args)
    paths, options, findings = [args.data, *args.transfer], keywords_for(transfer, args), list["Finding"]()
    if len(set(paths)) < len(paths):
        raise InputError("A file was given twice; expected different sets.")
    if args.model:
        options |= model_keywords(args) | {"encoder": args.model}
        first = with_one_label(read_inputs(args, need_labels=True))
        others = [read_inputs(args, need_labels=True, like=first, path=path) for path in args.transfer]
        sets: list[Any] = [input_set(args, one) for one in (first, *others)]
        cut: int | None = 0  # `transfer` counts those that it cuts itself
    elif raw_inputs.were_named(args):
        raise InputError("The sets hold raw inputs; expected features, or a model: give --encoder NAME.")
    else:
        sets, findings, cut = _features(args)
        options["pool"] = None
    stems = [Path(path).stem for path in paths]
    result = transfer(
        dict(zip(stems if len(set(stems)) == len(stems) else paths, sets, strict=True)), **options
    )
    result = of_cut_inputs(result, cut)
    result = output.with_call(replace(result, findings=(*findings, *result.findings)), args)
    output.warning(*result.notes)
    output.show(result, args)
    output.write_report(result, args.html)
    return int(any(finding.code == "not_certified" for finding in result.findings))


def _features(args: argparse.Namespace) -> tuple[list[Any], list[Finding], int | None]:
    """Carrying a probe to another encoder's features may be the very question, so that is only told."""
    first = with_one_label(reading.read_data(args, need_labels=True))
    others = {path: reading.read_like(args, path, first, need_labels=True) for path in args.transfer}
    found = (
        encoder_mismatch(recipe_of(first), recipe_of(one), (args.data, path)) for path, one in others.items()
    )
    sets = [(reading.features_of(one, args), one.y, one.groups) for one in (first, *others.values())]
    findings = [replace(finding, severity="warning") for finding in found if finding]
    return sets, findings, cut_inputs(first, *others.values())
