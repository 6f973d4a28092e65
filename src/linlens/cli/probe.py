"""`linlens probe`: how well does a linear model read a label from these features?"""

from __future__ import annotations

import argparse
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from linlens.checks.findings.encoders import encoder_mismatch
from linlens.cli import data as reading
from linlens.cli import encoding, output
from linlens.cli.inputs import inputs_of, keywords_for, read_inputs
from linlens.cli.labels import rare_class_options, require_whole_texts, without_rare_tags
from linlens.errors import InputError
from linlens.evaluation.full_probe import uncertified
from linlens.evaluation.verdict import of_cut_inputs, withheld
from linlens.experiments.probe.probe import any_probe, probe
from linlens.files.feature_file import read_recipe
from linlens.files.missing_values import with_means_of
from linlens.files.model_description import cut_inputs, recipe_of
from linlens.files.request import plain_name
from linlens.fitting.joining import ONE_MODEL_RULE
from linlens.records.concepts import ManyProbes
from linlens.records.dataset import Dataset
from linlens.records.finding import Finding, worst_first
from linlens.records.probe import ProbeResult
from linlens.rows import Rows, as_rows


def run(args: argparse.Namespace) -> int:
    reading.check_outputs(args)
    if bool(args.versus_test) != bool(args.versus and args.test):
        raise InputError("--versus with --test needs --versus-test, and --versus-test needs both of them.")

    keep, files = [args.control_task] if args.control_task else [], _OtherFiles(args)
    read = read_inputs if encoding.is_asked(args) else reading.read_data
    data = without_rare_tags(read(args, need_labels=True, keep=keep))
    options = keywords_for(probe, args) | rare_class_options(args, data)
    options["device"] = None  # the features are placed as they are read
    test = args.test and files.read(args.test, data, args.data, labels=args.test_labels, keep=keep)
    others = {path: files.read(path, data, args.data, transfer=True) for path in args.transfer}
    options["test"] = _ready(test, args) if args.test else None
    options["transfer"] = {path: _ready(other, args) for path, other in others.items()} or None
    if args.control_task:
        options["types"] = data.extras[args.control_task]
        options["test_types"] = test.extras[args.control_task] if args.test else None
    if args.unknown:
        unknown = files.read(args.unknown, data, args.data, need_labels=False)
        require_whole_texts(unknown, args.unknown, data, own_labels=True)
        options["unknown"] = _ready(unknown, args).X
    tables = {"X": data}
    if args.versus:
        tables["versus"] = other = _read_versus(args, data)
        options["versus"] = _same_rows(other, data, args.versus, args)
        if args.test:
            other_test = files.read(args.versus_test, other, args.versus, need_labels=False)
            options["versus_test"] = _same_rows(other_test, test, args.versus_test, args)

    options |= {name: getattr(data, name) for name in ("groups", "feature_names", "texts", "target_names")}
    options |= {"source": data, "interference": args.interference, "to_save": bool(args.output)}
    options |= encoding.keywords(args) if args.encoder else {}
    options["refills"] = {
        name: partial(_refilled, one, args) for name, one in tables.items() if one.gaps is not None
    }
    result, encoder = any_probe(_ready(data, args).X, data.y, **options)
    result = files.added_to(result, data)
    return deliver(result, args, data, html=args.html, model=args.output, encoder=encoder and encoder.recipe)


def deliver(
    result: ProbeResult | ManyProbes,
    args: argparse.Namespace,
    data: Dataset,
    *,
    html: Any,
    model: Any,
    encoder: Any = None,
) -> int:
    """Print the result first, so that a file that cannot be written does not lose it."""
    result = output.with_call(result, args)
    output.warning(*uncertified(result))
    output.show(result, args)
    if model and result.model is not None:
        output.write_model(result.model, model, data, encoder)
    output.write_report(result, html)
    if model and result.model is None:  # of several degrees, a higher one was chosen
        raise InputError(f"{model} was not written: {ONE_MODEL_RULE}. Probe each label alone to save it.")
    mismatched = any(one.code == "encoder_mismatch" and one.at_least("error") for one in result.findings)
    return 1 if mismatched or uncertified(result) else 0


class _OtherFiles:
    """Reads the files that a model of another file will score, and notes those of another encoder."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        self._findings: list[Finding] = []
        self._datasets: list[Dataset] = []

    def read(self, path: str, first: Dataset, name: str, transfer: bool = False, **options: Any) -> Dataset:
        if self._args.encoder:
            wanted = {"need_labels": options.get("need_labels", True), "keep": options.get("keep", ())}
            return read_inputs(self._args, like=first, path=None if "labels" in options else path, **wanted)
        expected = recipe_of(first)
        try:
            dataset = reading.read_like(self._args, path, first, **{"need_labels": True} | options)
        except InputError as error:
            if expected and (cause := encoder_mismatch(expected, read_recipe(path), (name, path))):
                raise InputError(f"{error} {cause.code}: {cause.message} {cause.fix}") from error
            raise
        if finding := encoder_mismatch(expected, recipe_of(dataset), (name, path)):
            # Carrying a probe to other features may be the very question of a transfer.
            self._findings.append(replace(finding, severity="warning") if transfer else finding)
            output.warning(f"{finding.code}: {finding.message}")
        self._datasets.append(dataset)
        return dataset

    def added_to(self, result: Any, data: Dataset) -> Any:
        """With what only the files say of their features."""
        return self._with_findings(of_cut_inputs(result, cut_inputs(data, *self._datasets)))

    def _with_findings(self, result: Any) -> Any:
        if isinstance(result, ManyProbes):
            each = {name: self._with_findings(one) for name, one in result.results.items()}
            result = replace(result, results=each)
        elif any(finding.at_least("error") for finding in self._findings):
            cause = "the training and test features come from different encoders"
            result = replace(result, verdict=withheld(result.verdict, cause))
        return replace(result, findings=worst_first([*self._findings, *result.findings]))


def _ready(dataset: Dataset, args: argparse.Namespace) -> Dataset:
    X = inputs_of(dataset) if args.encoder else reading.features_of(dataset, args)
    return replace(dataset, X=X, mask=None)


def _refilled(dataset: Dataset, args: argparse.Namespace, training_rows: np.ndarray) -> Rows:
    return as_rows(reading.features_of(with_means_of(dataset, training_rows), args))


def _read_versus(args: argparse.Namespace, data: Dataset) -> Dataset:
    """The first file's label, groups and word types may be absent here, and must never become features."""
    read = partial(reading.read_like, args, args.versus, None, need_labels=False)
    label = data.choices.label
    try:
        other = read(label=label)
    except InputError:
        label, other = None, read()
    roles = {
        plain_name(name) for name in (data.choices.label, data.choices.groups, args.control_task) if name
    }
    leaked = [name for name in other.feature_names or () if plain_name(name) in roles]
    return read(label=label, drop=leaked) if leaked else other


def _same_rows(other: Dataset, first: Dataset, path: str, args: argparse.Namespace) -> Any:
    """The other file's features, once its labels, if it has any, show that the rows are in the same order."""
    kept = [None if one.kept is None else one.kept.tolist() for one in (other, first)]
    if kept[0] != kept[1]:
        raise InputError(
            f"--missing drop left other rows in {path} than in the first file; expected the same rows. "
            "Use --missing mean, or drop those rows from both."
        )
    if other.y is not None and first.y is not None and len(other.y) == len(first.y):
        for row, (theirs, ours) in enumerate(zip(other.y.tolist(), first.y.tolist(), strict=True)):
            if theirs != ours and str(theirs) != str(ours):
                raise InputError(
                    f"{path} has the label {theirs!r} at row {row}, where the first file has {ours!r}; "
                    "expected the same rows in the same order. Sort both alike."
                )
    return reading.features_of(other, args)
