"""`linlens predict`: read a raw file as the training file was read, and score each row."""

from __future__ import annotations

import argparse
from dataclasses import replace
from typing import Any, NamedTuple

from linlens.checks.findings.encoders import encoder_mismatch
from linlens.cli import data as reading
from linlens.cli import output, predictions, raw_inputs
from linlens.cli.saved_model import front_of
from linlens.errors import InputError
from linlens.files.feature_file import read_recipe
from linlens.files.model_description import StoredModel, cut_inputs, read_stored, recipe_of
from linlens.records.dataset import Dataset
from linlens.records.finding import Finding
from linlens.records.tokens import ScoredTexts


def run(args: argparse.Namespace) -> int:
    reading.check_outputs(args)
    stored = read_stored(args.model)
    predictions.require_columns(stored.last, args)
    found = read_for(stored, args.model, args, shade=bool(args.html))
    predictions.deliver(stored, found.data, found.findings, args)
    if found.shaded is not None:
        output.write_report(found.shaded, args.html)
    return 0


class ModelInput(NamedTuple):
    """DATA as a model's last step takes it. `cut` counts the inputs that lost their end, and None is some."""

    data: Dataset
    findings: list[Finding]
    cut: int | None
    shaded: ScoredTexts | None


def read_for(stored: StoredModel, path: str, args: argparse.Namespace, *, shade: bool = False) -> ModelInput:
    findings: list[Finding] = []
    front, shaded = front_of(stored, path), None
    cut: int | None
    data = None if raw_inputs.were_named(args) else _read_features(stored, args, findings)
    if data is None:
        data, cut, shaded = raw_inputs.encoded(stored, path, args, front if shade else None)
    elif shade:
        raise InputError("--html shades the tokens of texts, and DATA holds features. Leave it out.")
    else:
        data, cut = replace(data, X=_features(stored, data, args)), cut_inputs(data)
    return ModelInput(replace(data, X=front(data.X)), findings, cut, shaded)


def _read_features(stored: StoredModel, args: argparse.Namespace, findings: list[Finding]) -> Dataset | None:
    """None for a file whose format says that it holds texts."""
    if stored.choices.columns and (args.features or args.drop):
        raise InputError(
            "The model names its own columns, so --features and --drop have no effect. Leave them out."
        )
    # Before reading, which would refuse another encoder's width without knowing the cause.
    recipe = read_recipe(args.data)
    findings += _mismatch(stored, recipe, args)
    try:
        data = reading.read_data(args, need_labels=args.need_labels, like=stored.choices, keep=args.keep)
    except InputError as error:
        if stored.encoder is None or recipe is not None:
            raise
        if raw_inputs.holds_only_texts(args):
            return None
        raise InputError(
            f"{error} If the file holds raw inputs for {stored.encoder.model}, say so with --text COL, "
            "--images or --audio."
        ) from error
    findings += _mismatch(stored, None if recipe else recipe_of(data), args)
    return data


def _mismatch(stored: StoredModel, recipe: Any, args: argparse.Namespace) -> list[Finding]:
    finding = encoder_mismatch(stored.encoder, recipe, ("the model", args.data))
    if finding is None:
        return []
    message = f"{finding.code}: {finding.message}"
    if finding.at_least("error") and not args.ignore:
        raise InputError(
            f"{message} Its predictions could not be trusted. {finding.fix} Or give predict the raw inputs "
            "(--text COL, --images), or pass --ignore encoder_mismatch."
        )
    output.warning(message)
    return [replace(finding, severity="warning")]


def _features(stored: StoredModel, data: Dataset, args: argparse.Namespace) -> Any:
    pool = None if stored.steps else stored.last.pool
    if pool is not None and args.pool not in (None, pool):
        raise InputError(f"--pool is {args.pool}, but the model was fitted with --pool {pool}. Leave it out.")
    if pool is not None:
        args.pool = pool if len(data.X.shape) > 2 else None
    return reading.features_of(data, args)
