"""`linlens predict`: read a raw file as the training file was read, and score each row."""

from __future__ import annotations

import argparse
import warnings
from typing import TYPE_CHECKING, Any

from linlens.cli import data as reading
from linlens.cli import output
from linlens.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from linlens.fitting.fitted_model import FittedModel
    from linlens.records.dataset import Dataset


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="what 'fit -o', 'probe -o' or linlens.save wrote")
    reading.add_data_arguments(parser, one_hot=False)
    add = parser.add_argument_group("what to write").add_argument
    add("-o", "--output", metavar="FILE.csv", help="the predictions (default: standard output)")
    add(
        "--keep",
        metavar="COL",
        action="append",
        default=[],
        help="copy this column, such as an id, to the end",
    )
    add = parser.add_argument_group("where and how to compute").add_argument
    add(
        "--pool",
        metavar="HOW",
        type=reading.pooling,
        help="for [B, T, D] data, if the model holds no pooling",
    )
    add("--device", help="a torch device, such as cuda")


def run(args: argparse.Namespace) -> int:
    reading.check_outputs([args.output], [args.model, args.data, args.labels])
    model, pipeline = reading.read_model(args.model)
    assert model.choices is not None
    if model.choices.columns and (args.features or args.drop):
        raise InputError(
            "The model names its own columns, so --features and --drop have no effect. Leave them out."
        )
    data = reading.read_data(args, need_labels=False, like=model.choices, keep=args.keep)
    scores = _scores(model, pipeline, data, args)
    results = _results(model, scores)
    if data.y is not None and model.classes is not None:
        _note_accuracy(scores, data.y, model.classes)
    if data.kept is not None:
        output.note("the rows that were left out have no prediction, and keep their place in the output")
    if args.json:
        aligned = {name: _aligned(values, data.kept) for name, values in results.items()}
        rows = len(aligned["predictions"])
        output.print_json({"rows": rows, "classes": model.classes, **aligned, "notes": data.notes})
    if args.output or not args.json:
        _write(_columns(model, dict(model.choices.spellings), results, data), data.kept, args.output)
    return 0


def _scores(model: FittedModel, pipeline: Any, data: Dataset, args: argparse.Namespace) -> np.ndarray:
    from linlens.rows import as_rows
    from linlens.rows.views.rescaled import whole_matrix

    if pipeline is not None:
        with warnings.catch_warnings():
            warnings.filterwarnings(
                "ignore", "X does not have valid feature names"
            )  # the reader matched them
            method = pipeline.predict if model.classes is None else pipeline.decision_function
            return method(whole_matrix(as_rows(reading.features_of(data, args))))
    if model.pool is not None and args.pool not in (None, model.pool):
        raise InputError(
            f"--pool is {args.pool}, but the model was fitted with --pool {model.pool}. Leave it out."
        )
    if model.pool is not None:
        args.pool = model.pool if len(data.X.shape) > 2 else None
    return model.scores(reading.features_of(data, args))


def _results(model: FittedModel, scores: np.ndarray) -> dict[str, np.ndarray]:
    import numpy as np

    from linlens.geometry.scores import distances_of, log_probabilities

    results = {"predictions": model.decide(scores)}
    scores = scores.ravel() if len(model.coef) == 1 else scores
    if model.classes is not None:
        results |= {"scores": scores, "distances": distances_of(scores, model.coef)}
    if model.probabilistic:
        results["confidences"] = np.exp(log_probabilities(scores).max(axis=1))
    return results


def _note_accuracy(scores: np.ndarray, y: np.ndarray, classes: np.ndarray) -> None:
    from linlens.data.target import class_target, recoded
    from linlens.geometry.scores import predicted_codes

    try:
        codes = recoded(class_target(y, len(y)), classes, "The file", by_spelling=True).values
    except InputError as error:  # the predictions do not depend on the labels
        return output.note(f"no accuracy: {error}")
    right, unknown = int((predicted_codes(scores) == codes).sum()), int((codes >= len(classes)).sum())
    caveat = f"; {unknown:,} have a label that the model does not know" if unknown else ""
    return output.note(
        f"accuracy {right / len(y):.4f} on the file's labels ({right:,} of {len(y):,} rows){caveat}"
    )


def _aligned(values: np.ndarray, kept: np.ndarray | None) -> list[Any]:
    rows = iter(values.tolist())
    return list(rows) if kept is None else [next(rows) if is_kept else None for is_kept in kept]


def _columns(
    model: FittedModel, spellings: dict[float, str], results: dict[str, np.ndarray], data: Dataset
) -> dict[str, np.ndarray]:
    import numpy as np

    columns = {"prediction": results["predictions"]}
    if model.classes is not None:
        words = [spellings.get(label, str(label)) for label in model.classes.tolist()]
        columns["prediction"] = np.array(words)[np.searchsorted(model.classes, results["predictions"])]
        for name in ("score", "distance"):
            values = results[f"{name}s"]
            columns |= (
                {name: values}
                if values.ndim == 1
                else {f"{name}_{word}": one for word, one in zip(words, values.T, strict=True)}
            )
    if "confidences" in results:
        columns["confidence"] = results["confidences"]
    return columns | {
        f"input_{name}" if name in columns else name: values for name, values in data.extras.items()
    }


def _write(columns: dict[str, np.ndarray], kept: np.ndarray | None, path: str | None) -> None:
    from linlens.files.csv_output import csv_pieces
    from linlens.files.writing import atomic_path

    if path in (None, "-"):
        for piece in csv_pieces(columns, kept):
            output.print_data(piece)
        return
    with atomic_path(str(path)) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        file.writelines(csv_pieces(columns, kept))
    output.note(f"wrote {len(columns['prediction']):,} predictions to {path}")
