"""`linlens inspect`: what is wrong with these features?"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from linlens.checks.findings.encoders import CODE, encoder_mismatch
from linlens.checks.inspector import checked_codes, failing, inspect
from linlens.cli import data as reading
from linlens.cli import encoding, output
from linlens.cli.inputs import read_inputs
from linlens.cli.saved_model import pipeline_of
from linlens.data.many_targets import has_many_targets
from linlens.errors import InputError
from linlens.files.model_description import read_stored, recipe_of
from linlens.records.dataset import Dataset
from linlens.records.finding import worst_first
from linlens.records.inspection import Inspection
from linlens.records.text import printable

_TEXTS_PER_FINDING = 10
_LONGEST_TEXT = 300


def run(args: argparse.Namespace) -> int:
    reading.check_outputs(args)

    ignored = frozenset(code.strip() for codes in args.ignore for code in codes.split(","))
    checked_codes(ignored - {CODE})
    inspection = _inspection(args)
    output.show(inspection, args)
    output.write_report(inspection, args.html)
    return 1 if args.fail_on and failing(inspection, args.fail_on, ignored) else 0


def _inspection(args: argparse.Namespace) -> Inspection:
    stored = read_stored(args.model) if args.model else None
    # Missing values are what the inspector is there to report, so they are kept and not refused.
    options: dict[str, Any] = {"need_labels": False, "missing": args.missing or "keep"}
    given = copy(args)
    if encoding.is_asked(args):
        data = read_inputs(args, need_labels=False)
        X, recipe = encoding.features_of(data, args)
        data = replace(data, X=X)
    else:
        read = partial(reading.read_data, args, **options)
        data = _read_matching(lambda like: read(like=like), stored and stored.choices, args.data)
        recipe = recipe_of(data)
    if several := has_many_targets(data.y):
        output.note("the checks of classes take one label; name one column with --label to run them")
    X, mask = _vectors(data, args)
    against = against_mask = None
    recipes = [(stored.encoder, "the model", recipe, args.data)] if stored else []
    if args.against and args.encoder:
        other = read_inputs(given, need_labels=False, like=data, path=args.against)
        against = encoding.features_of(other, given)[0]
    elif args.against:
        read = partial(reading.read_like, args, args.against, **options)
        other = _read_matching(read, data.choices, args.against)
        against, against_mask = _vectors(other, args)
        recipes.append((recipe_of(other), args.against, recipe, args.data))
    inspection = inspect(
        X,
        None if several else data.y,
        model=stored and (pipeline_of(stored, args.model) or stored.last),
        axes=args.axes if len(X.shape) == len(data.X.shape) else None,
        mask=mask,
        against=against,
        against_mask=against_mask,
        feature_names=data.feature_names,
        seed=args.seed,
        device=args.device if len(X.shape) > 2 else None,
        row_numbers=data.row_numbers if X.shape[:-1] == (len(data),) else None,
    )
    inspection = _with_encoders(inspection, recipes)
    return replace(inspection, call=args.call, row_texts=_row_texts(inspection, data))


def _with_encoders(inspection: Inspection, recipes: list[tuple[Any, str, Any, str]]) -> Inspection:
    """The inspector sees arrays, so what their files say of their making is compared here."""
    known = [(ours, theirs, (owner, name)) for ours, owner, theirs, name in recipes if ours and theirs]
    found = [finding for each in known if (finding := encoder_mismatch(*each))]
    passed = (*inspection.passed, CODE) if known and not found else inspection.passed
    return replace(inspection, findings=worst_first([*found, *inspection.findings]), passed=passed)


def _read_matching(read: Callable[[Any], Dataset], choices: Any, path: str) -> Dataset:
    """Read as `choices` say. A file of another width is read as it is, for the inspector to report."""
    try:
        return read(choices)
    except InputError as refusal:
        if choices is None or path == "-":
            raise
        try:
            dataset = read(None)
        except InputError:
            raise refusal from None
        if choices.n_features in (None, dataset.X.shape[-1]):
            raise
        output.note(str(refusal))
        return dataset


def _vectors(dataset: Dataset, args: argparse.Namespace) -> tuple[Any, Any]:
    """The features and their mask. Without --pool, each token stays a vector of its own."""
    if args.pool is not None:
        return reading.features_of(dataset, args), None
    if len(dataset.X.shape) <= 2:
        return reading.features_of(dataset, args), dataset.mask
    if args.scheduler:
        raise InputError(
            f"--scheduler was given for data of shape {tuple(dataset.X.shape)}; expected [rows, "
            "features] on a cluster. Add --pool, or leave out --scheduler."
        )
    return dataset.X, dataset.mask


def _row_texts(inspection: Inspection, dataset: Dataset) -> dict[int, str] | None:
    if dataset.texts is None or len(inspection.shape) > 2 or inspection.shape[0] != len(dataset.texts):
        return None
    rows = sorted({row for finding in inspection.findings for row in finding.rows[:_TEXTS_PER_FINDING]})
    texts = (dataset.texts[at] for at in dataset.numbers.searchsorted(rows))
    return {row: printable(text, most=_LONGEST_TEXT) for row, text in zip(rows, texts, strict=True)}
