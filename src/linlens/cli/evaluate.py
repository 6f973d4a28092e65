"""`linlens evaluate`: how does a saved model do on a new labelled file?"""

from __future__ import annotations

import argparse
from dataclasses import replace

import numpy as np

from linlens.cli import data as reading
from linlens.cli import output, predict
from linlens.cli.labels import label_written, with_one_label
from linlens.errors import InputError
from linlens.experiments.evaluate import Answers, evaluation_of
from linlens.files.model_description import read_stored


def run(args: argparse.Namespace) -> int:
    reading.check_outputs(args)
    if args.against and args.data == "-":
        raise InputError("--against reads DATA once for each model; expected a file, and not standard input.")
    stored, other = read_stored(args.model), args.against and read_stored(args.against)
    # Reading for a model may fill in flags, and --encoder is where the first model's has moved.
    other_args = argparse.Namespace(**vars(args) | {"encoder": None})
    data, findings, cut, _ = predict.read_for(stored, args.model, args)
    theirs = None
    if other:
        same, more, *_ = predict.read_for(other, args.against, other_args)
        if not np.array_equal(same.numbers, data.numbers):
            raise InputError("The two models leave out different rows with missing values. Drop those rows.")
        theirs, findings = Answers.of(other.last, same.X), findings + more
    positive = args.positive and label_written(args.positive, data, "--positive")
    result = evaluation_of(with_one_label(data), Answers.of(stored.last, data.X, cut), theirs, positive)
    result = replace(result, findings=(*findings, *result.findings))
    output.show(result, args)
    output.write_report(result, args.html)
    return 0
