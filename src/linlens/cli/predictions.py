"""Scores as the table or the JSON that `predict` writes, with a row for each row of the input."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from linlens.cli import output
from linlens.data.target import class_target, recoded
from linlens.errors import InputError
from linlens.files.model_description import StoredModel
from linlens.fitting.fitted_model import FittedModel
from linlens.records.dataset import Dataset
from linlens.records.finding import Finding
from linlens.records.result import beside

if TYPE_CHECKING:
    Columns = dict[str, np.ndarray]


def require_columns(model: FittedModel, args: argparse.Namespace) -> None:
    """Before the work starts: the model can give what was asked for."""
    if args.probabilities and not model.probabilistic:
        raise InputError(
            f"--probabilities needs logistic regression, and the model is a {model.estimator}. Leave it "
            "out, or fit with --loss logistic."
        )
    if args.top is not None and model.classes is None:
        raise InputError("--top ranks classes, and the model predicts numbers. Leave it out.")
    if args.top is not None and args.top < 1:
        raise InputError(f"--top is {args.top}; expected at least 1.")


def deliver(
    stored: StoredModel,
    data: Dataset,
    findings: Sequence[Finding],
    args: argparse.Namespace,
) -> None:
    model, scores = stored.last, stored.last.scores(data.X)
    results = _results(stored, scores, args)
    if data.y is not None and model.classes is not None:
        _note_accuracy(model, scores, data.y)
    if model.scope is not None:
        results["abstained"] = refused = model.abstains(data.X)
        results["predictions"] = np.where(refused, np.array(None), results["predictions"])
        output.note(f"refused {refused.sum():,} of {len(refused):,} rows, whose prediction is left empty")
    if data.kept is not None:
        output.note("the rows that were left out have no prediction, and keep their place in the output")
    extras, places = dict(data.extras), np.arange(len(data)) if data.kept is None else data.kept.nonzero()[0]
    if not np.array_equal(data.numbers, places):  # a feature file that lacks some rows of the user's file
        extras.setdefault("row", data.numbers)
    if args.json:
        aligned = {name: _aligned(values, data.kept) for name, values in results.items()}
        about: dict[str, Any] = {"rows": len(aligned["predictions"]), "classes": model.classes}
        about |= {"threshold": model.threshold, "positive": model.positive_label}
        about |= {"targets": stored.target_names} if model.many_targets else {}
        kept = {name: _aligned(values, data.kept) for name, values in extras.items()}
        output.print_json({**about, **aligned, "kept": kept, "findings": findings, "notes": data.notes})
    for path in list(filter(None, (args.output, args.csv))) or ([] if args.json else ["-"]):
        output.write_csv(beside(_columns(stored, results), extras), path, data.kept)


def _results(stored: StoredModel, scores: np.ndarray, args: argparse.Namespace) -> Columns:
    model = stored.last
    results = {"predictions": model.decide(scores)}
    if model.classes is None:
        return results
    flat = scores.ravel() if len(model.coef) == 1 else scores
    results |= {"scores": flat, "distances": model.distances(flat)}
    ranking = np.hstack([-scores, scores]) if len(model.coef) == 1 else scores
    merits = model.probabilities(scores) if model.probabilistic else ranking
    if model.probabilistic and not model.many_targets:
        # Of the class that is predicted, which under a threshold need not be the likelier.
        results["confidences"] = merits[np.arange(len(scores)), model.codes(scores)]
    if args.probabilities:
        results["probabilities"] = merits
    if args.top:
        order = np.argsort(-ranking, axis=1, kind="stable")[:, : args.top]
        results["top"] = (np.array(stored.target_names) if model.many_targets else model.classes)[order]
        name = "top_probabilities" if model.probabilistic else "top_scores"
        results[name] = np.take_along_axis(merits, order, axis=1)
    return results


def _note_accuracy(model: FittedModel, scores: np.ndarray, y: np.ndarray) -> None:
    assert model.classes is not None
    try:
        if model.many_targets:
            accuracy = model.accuracy(scores, y)
            return output.note(
                f"accuracy {accuracy:.4f} on the file's labels, where all of a row's must be right"
            )
        codes = recoded(class_target(y, len(y)), model.classes, "The file", by_spelling=True).values
    except InputError as error:  # the predictions do not depend on the labels
        return output.note(f"no accuracy: {error}")
    right = int((model.codes(scores) == codes).sum())
    unknown = int((codes >= len(model.classes)).sum())
    caveat = f"; {unknown:,} have a label that the model does not know" if unknown else ""
    caveat += "; a refused row counts by its best guess" * (model.scope is not None)
    return output.note(
        f"accuracy {right / len(y):.4f} on the file's labels ({right:,} of {len(y):,} rows){caveat}"
    )


def _aligned(values: np.ndarray, kept: np.ndarray | None) -> list[Any]:
    rows = iter(values.tolist())
    return list(rows) if kept is None else [next(rows) if is_kept else None for is_kept in kept]


def _columns(stored: StoredModel, results: Columns) -> Columns:
    """With the best few asked for, no column is written for every class or target."""
    model, every = stored.last, "top" not in results
    spelled = np.asarray if model.classes is None else stored.choices.as_written
    names = stored.target_names if model.many_targets or model.classes is None else spelled(model.classes)
    columns = {}
    if every or not model.many_targets:
        columns = _spread("prediction", spelled(results["predictions"]), names)
    if "abstained" in results:
        columns["abstained"] = results["abstained"].astype(int)
    if every and model.classes is not None:
        columns |= _spread("score", results["scores"], names)
        columns |= _spread("distance", results["distances"], names)
    if "confidences" in results:
        columns["confidence"] = results["confidences"]
    if "probabilities" in results:
        columns |= _spread("probability", results["probabilities"], names)
    if not every:
        merit, merits = (
            ("probability", "top_probabilities") if model.probabilistic else ("score", "top_scores")
        )
        for rank, (labels, values) in enumerate(zip(results["top"].T, results[merits].T, strict=True), 1):
            columns |= {f"top_{rank}": spelled(labels), f"top_{rank}_{merit}": values}
    return columns


def _spread(name: str, values: np.ndarray, words: Sequence[str] | np.ndarray) -> Columns:
    if values.ndim == 1:
        return {name: values}
    return {f"{name}_{word}": column for word, column in zip(words, values.T, strict=True)}
