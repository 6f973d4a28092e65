"""`linlens review`: which labels are most likely to be wrong?"""

from __future__ import annotations

import argparse
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from linlens.cli import data as reading
from linlens.cli import encoding, output
from linlens.cli.flags import add_group
from linlens.cli.label_arguments import with_one_label
from linlens.cli.model_arguments import inputs_of, kept_columns, read_inputs
from linlens.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from linlens.records.dataset import Dataset
    from linlens.records.review import Review


def add_arguments(parser: argparse.ArgumentParser) -> None:
    reading.add_data_arguments(parser, groups=True)
    add = add_group(parser, "the model that judges the labels", "--scale --as-classes --tol --seed")
    add("-C", type=float, metavar="VALUE", help="by default it is chosen by left-out scores")
    encoding.add_arguments(parser)
    reading.add_compute_arguments(parser)
    add = add_group(parser, "what to write", "--keep --html")
    add("-o", "--output", metavar="FILE.csv", help="every row, the most doubtful first; - prints them")


def run(args: argparse.Namespace) -> int:
    reading.check_outputs(args)
    if args.json and args.output == "-":
        raise InputError("--json and -o - both write to standard output; expected one. Give -o a file.")

    from linlens.experiments.review.review import review_quietly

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
    import numpy as np

    numbers = data.numbers
    aligned = np.full((2, max(numbers[-1] + 1, 0 if data.kept is None else len(data.kept))), None)
    aligned[0, numbers], aligned[1, numbers] = result.doubt, result.suggested
    return {"doubt": aligned[0], "suggested": aligned[1]}


def _columns(result: Review, data: Dataset, args: argparse.Namespace) -> dict[str, np.ndarray]:
    import numpy as np

    numbers, spellings = data.numbers, dict(data.choices.spellings)

    def as_written(labels: Any) -> np.ndarray:
        return np.array([spellings.get(label, str(label)) for label in labels.tolist()], dtype=object)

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
    columns |= {f"input_{name}" if name in columns else name: it for name, it in data.extras.items()}
    order = np.searchsorted(numbers, result.ranking)
    return {name: values[order] for name, values in columns.items()}
