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

    from linlens.estimators.persistence import load

    model = load(args.model)
    if model.choices_.columns and (args.features or args.drop):
        raise InputError(
            "The model names its own columns, so --features and --drop have no effect. Leave them out."
        )
    data = reading.read_data(args, need_labels=False, like=model.choices_, keep=args.keep)
    results = _results(model, _features(model, data, args))
    if data.y is not None and hasattr(model, "classes_"):
        _note_accuracy(results["predictions"], data.y, model.classes_)
    if data.kept is not None:
        output.note("the rows that were left out have no prediction, and keep their place in the output")
    if args.json:
        classes = getattr(model, "classes_", None)
        aligned = {name: _aligned(values, data.kept) for name, values in results.items()}
        output.print_json(
            {"rows": len(aligned["predictions"]), "classes": classes, **aligned, "notes": data.notes}
        )
    if args.output or not args.json:
        _write(_columns(model, results, data), data.kept, args.output)
    return 0


def _features(model: Any, data: Dataset, args: argparse.Namespace) -> Any:
    from linlens.rows import as_rows
    from linlens.rows.views.rescaled import whole_matrix

    stored = getattr(model, "pool", None)
    if stored is not None and args.pool not in (None, stored):
        raise InputError(
            f"--pool is {args.pool}, but the model was fitted with --pool {stored}. Leave it out."
        )
    if stored is not None:
        args.pool = stored if len(data.X.shape) > 2 else None
    X = reading.features_of(data, args)
    # scikit-learn's steps need an array.
    return whole_matrix(as_rows(X)) if hasattr(model, "steps") else X


def _results(model: Any, X: Any) -> dict[str, np.ndarray]:
    """From one pass over the data."""
    import numpy as np

    from linlens.estimators.classifiers import LogLoss
    from linlens.geometry.scores import distances_of, log_probabilities, predicted_codes
    from linlens.geometry.weights import unwrapped

    predictor = unwrapped(model)[0]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")  # the reader matched them
        if not hasattr(model, "classes_"):
            return {"predictions": model.predict(X)}
        scores = model.decision_function(X)
    results = {
        "predictions": model.classes_[predicted_codes(scores)],
        "scores": scores,
        "distances": distances_of(scores, predictor.coef_),
    }
    if isinstance(predictor, LogLoss):
        results["confidences"] = np.exp(log_probabilities(scores).max(axis=1))
    return results


def _note_accuracy(predictions: np.ndarray, labels: np.ndarray, classes: np.ndarray) -> None:
    import numpy as np

    if labels.dtype.kind == "U" or classes.dtype.kind not in "fiub":
        predictions, labels, classes = (values.astype(str) for values in (predictions, labels, classes))
    right, unknown = int((predictions == labels).sum()), int((~np.isin(labels, classes)).sum())
    caveat = f"; {unknown:,} have a label that the model does not know" if unknown else ""
    output.note(
        f"accuracy {right / len(labels):.4f} on the file's labels ({right:,} of {len(labels):,} rows){caveat}"
    )


def _aligned(values: np.ndarray, kept: np.ndarray | None) -> list[Any]:
    rows = iter(values.tolist())
    return list(rows) if kept is None else [next(rows) if is_kept else None for is_kept in kept]


def _columns(model: Any, results: dict[str, np.ndarray], data: Dataset) -> dict[str, np.ndarray]:
    import numpy as np

    columns = {"prediction": results["predictions"]}
    if hasattr(model, "classes_"):
        spellings = dict(model.choices_.spellings)
        words = [spellings.get(label, str(label)) for label in model.classes_.tolist()]
        columns["prediction"] = np.array(words)[np.searchsorted(model.classes_, results["predictions"])]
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
