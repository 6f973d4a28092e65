"""`linlens review`: which labels are most likely to be wrong?"""

from __future__ import annotations

import argparse
from dataclasses import replace
from typing import Any

import numpy as np

from linlens.cli import data as reading
from linlens.cli import encoding, output
from linlens.cli.inputs import inputs_of, kept_columns, read_inputs
from linlens.cli.labels import with_one_label
from linlens.errors import InputError
from linlens.experiments.review.review import review_quietly
from linlens.records.dataset import Dataset
from linlens.records.result import beside
from linlens.records.review import Review


def run(args: argparse.Namespace) -> int:
    reading.check_outputs(args)
    if args.json and args.output == "-":
        raise InputError("--json and -o - both write to standard output; expected one. Give -o a file.")

    options = {name: getattr(args, name) for name in ("C", "scale", "as_classes", "tol", "seed")}
    # Beside features, --text only says what to call each row.
    naming, args.text = (None, args.text) if args.encoder else (args.text, None)
    if encoding.is_asked(args):
        data = with_one_label(read_inputs(args, need_labels=True, keep=args.keep))
        X, options = inputs_of(data), options | encoding.keywords(args)
        data = replace(data, extras=kept_columns(data, args.keep))
    else:
        data = with_one_label(
            reading.read_data(args, need_labels=True, keep=[*filter(None, [naming]), *args.keep])
        )
        X = reading.features_of(data, args)
    if naming:
        kept = {name: values for name, values in data.extras.items() if name != naming or name in args.keep}
        data = replace(data, texts=list(map(str, data.extras[naming].tolist())), extras=kept)
    result = review_quietly(X, data.y, groups=data.groups, texts=data.texts, source=data, **options)
    if args.json:
        output.print_json(result.to_dict() | _in_file_order(result, data))
    elif "-" not in (args.output, args.csv):
        output.print_result(result)
    for path in filter(None, (args.output, args.csv)):
        output.write_csv(_columns(result, data, args), path)
    output.write_report(result, args.html)
    return 0 if result.certificate.converged else 1


def _in_file_order(result: Review, data: Dataset) -> dict[str, Any]:
    numbers = data.numbers
    aligned = np.full((2, max(numbers[-1] + 1, 0 if data.kept is None else len(data.kept))), None)
    aligned[0, numbers], aligned[1, numbers] = result.doubt, result.suggested
    return {"doubt": aligned[0], "suggested": aligned[1]}


def _columns(result: Review, data: Dataset, args: argparse.Namespace) -> dict[str, np.ndarray]:
    numbers, as_written = data.numbers, data.choices.as_written
    columns = {
        "row": numbers,
        "label": as_written(data.y),
        "suggested": as_written(result.suggested),
        "doubt": result.doubt,
        "flagged": np.isin(numbers, result.flagged).astype(int),
    }
    if data.groups is not None and (args.groups or not data.choices.header):  # no id that was not asked for
        columns["group"] = data.groups
    if data.texts is not None:
        columns["text"] = np.array(data.texts, dtype=object)
    order = np.searchsorted(numbers, result.ranking)
    return {name: values[order] for name, values in beside(columns, data.extras).items()}
