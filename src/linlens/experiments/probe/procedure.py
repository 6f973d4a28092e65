"""One label's probe in order: inspect, find the copies, fit and evaluate, and run the further controls."""

from __future__ import annotations

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from linlens.checks.inspector import inspect
from linlens.data.target import Target
from linlens.evaluation import metrics
from linlens.evaluation.full_probe import probe_result
from linlens.evaluation.inputs import Inputs
from linlens.evaluation.runs import Experiment, Outer, run_experiment
from linlens.evaluation.samples import Sample
from linlens.evaluation.settings import Settings
from linlens.evaluation.sparse_probes import checked_counts
from linlens.experiments.probe.curves import Prefixes
from linlens.experiments.probe.permutation import permutation_test
from linlens.records.inspection import Inspection
from linlens.records.probe import Abstention, ProbeResult, Reproduction, Versus
from linlens.rows import Rows, require_finite


def run_probe(
    inputs: Inputs,
    settings: Settings,
    extras: SimpleNamespace,
    reproduce: Reproduction,
    outer: Outer | None = None,
    inspection: Inspection | None = None,
) -> ProbeResult:
    """`extras` has the options of `probe` that change what is reported, and never the fit.

    Several labels may share their `outer` splits and an `inspection`.
    """
    rows, names = inputs.data.rows, inputs.feature_names
    rows_read, counts = rows.meter.rows_read, checked_counts(extras.k, rows.n_features, settings)
    if inspection is None and extras.inspect:
        inspection = inspection_of(inputs, None if settings.numeric else inputs.data.target, settings.seed)
    if inspection is None or inspection.statistics.non_finite_rows:
        require_finite(rows, columns=names)
    # Where the inspector found every row distinct, the pass that looks for copies is saved.
    if not inspection or inspection.statistics.distinct_rows < rows.n_rows or inputs.test or inputs.transfer:
        inputs = inputs.with_copies(settings)

    experiment = run_experiment(inputs.data, inputs.test, settings, outer).on_all_rows()
    result = probe_result(
        experiment,
        transfer=inputs.transfer,
        k=counts or None,
        inspection=inspection,
        names=names,
        controls=extras.controls,
        as_classes=extras.as_classes,
    )
    prefixes = Prefixes(experiment)
    return replace(
        result,
        reproduce=reproduce,
        abstention=_with_unknown(result, inputs.unknown),
        permutation=permutation_test(experiment, extras.permutations) if extras.permutations else None,
        code_length=prefixes.code_length() if extras.code_length else None,
        learning_curve=prefixes.learning_curve() if extras.learning_curve else (),
        versus=_versus(experiment, inputs.versus, inputs.versus_test, outer) if inputs.versus else None,
        passes=(rows.meter.rows_read - rows_read) / rows.n_rows,
    )


def inspection_of(inputs: Inputs, labels: Target | None, seed: int) -> Inspection:
    """Of all the data, with the rows numbered as in the user's file. Nothing is chosen by it."""
    data, against = inputs.data, None if inputs.test is None else inputs.test.rows
    named: dict[str, Any] = {"feature_names": inputs.feature_names, "row_numbers": data.identity.numbers}
    return inspect(data.rows, labels, against=against, seed=seed, **named)


def _with_unknown(result: ProbeResult, unknown: Rows | None) -> Abstention | None:
    if unknown is None or result.abstention is None:
        return result.abstention
    refused = float(result.model.abstains(unknown).mean())
    return replace(result.abstention, unknown_rows=unknown.n_rows, unknown_refused=refused)


def _versus(experiment: Experiment, other: Sample, other_test: Rows | None, outer: Outer | None) -> Versus:
    """Another representation, in the same groups and so on the same splits."""
    data = replace(Sample.of(experiment.data, other.rows), refill=other.refill)
    test = experiment.test and Sample.of(experiment.test, other_test)
    rival = run_experiment(data, test, replace(experiment.settings, abstain=None), outer)
    difference = experiment.held.sampling.difference(experiment.held.score, rival.held.score)
    low, high = difference.interval
    said = f"This representation scores {'higher' if low > 0 else 'lower'} than the other"
    if low <= 0 <= high:
        said = "Neither representation is shown to be better"
    return Versus(
        features=data.rows.n_features,
        C=rival.final.C,
        certificate=rival.final.model.certificate,
        score=rival.held.score.value,
        interval=metrics.interval_of(rival.held.score, rival.held.sampling),
        difference=difference,
        conclusion=f"{said} ({difference.value:+.3f}, 95% interval {low:.3f} to {high:.3f}).",
    )
