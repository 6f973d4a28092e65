"""A whole probe in order: inspect, fit and score, run the controls, and put the record together."""

from __future__ import annotations

from dataclasses import replace
from types import SimpleNamespace

from linlens.checks.inspector import inspect
from linlens.data.target import Target
from linlens.evaluation import metrics, notable_rows
from linlens.evaluation.comparisons import compare_representation, stability_of, transfer_to
from linlens.evaluation.controls import constant_control, controls_of, directions_of, permutation_test
from linlens.evaluation.curves import Beginnings
from linlens.evaluation.experiments import Outer, run_experiment
from linlens.evaluation.independence import with_dependence
from linlens.evaluation.inputs import Inputs
from linlens.evaluation.protocol_findings import (
    merged_findings,
    not_certified,
    overlap_of,
    protocol_findings,
    reversed_finding,
)
from linlens.evaluation.provenance import protocol_of
from linlens.evaluation.samples import Sample
from linlens.evaluation.settings import Settings
from linlens.evaluation.verdict import verdict_of
from linlens.experiments.concepts.sparse_probes import checked_counts, sparse_probes
from linlens.records.inspection import Inspection
from linlens.records.probe import Predictions, ProbeResult, Reproduction
from linlens.records.text import first_few
from linlens.rows import require_finite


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
    data, test, names = inputs.data, inputs.test, inputs.feature_names
    rows_read, counts = data.rows.meter.rows_read, checked_counts(extras.k, data.rows.n_features, settings)
    if inspection is None and extras.inspect:
        inspection = inspection_of(inputs, None if settings.numeric else data.target, settings.seed)
    if inspection is None or inspection.statistics.non_finite_rows:
        require_finite(data.rows, columns=names)
    if _may_repeat(inspection, inputs):
        data, test = with_dependence(data, test, settings)

    experiment = run_experiment(data, test, settings, outer)
    fit, figures, constant = experiment.final, experiment.figures(), constant_control(experiment)
    findings = list(protocol_findings(experiment, data, test, as_classes=extras.as_classes))
    overlap = None
    if found := overlap_of(experiment):
        overlap, finding = found
        findings.append(finding)
    transfer = [transfer_to(fit, name, sample, settings) for name, sample in inputs.transfer.items()]
    if opposed := [one.name for one, is_reversed in transfer if is_reversed]:
        findings.append(reversed_finding(f"the transfer set {first_few(opposed, spell=repr)}"))
    sparse = sparse_probes(experiment, counts, names, inputs.texts)
    for one in sparse:
        findings += not_certified(one.certificate, settings.tol, f"The fit on k = {one.k:,} coordinates")
    shown, beginnings = notable_rows.shown_trial(experiment), Beginnings(experiment)
    margins, decode = notable_rows.margins_of(shown, settings), experiment.target.decode
    result = ProbeResult(
        verdict=verdict_of(experiment, figures, constant, overlap),
        rows=len(data),
        features=data.rows.n_features,
        classes=data.target.names or None,
        C=fit.C,
        certificate=fit.model.certificate,
        test=figures,
        train_score=metrics.score_of(fit.sample.values, fit.decide(fit.model.scores(fit.learner.rows))).value,
        controls=controls_of(experiment, constant, fitted=extras.controls),
        findings=merged_findings(findings, inspection, fit.feature_map.scale),
        protocol=protocol_of(experiment),
        path=None if fit.choice is None else fit.choice.curve,
        candidates=fit.candidates,
        stability=stability_of(fit, settings) if extras.controls else None,
        margins=notable_rows.with_boundary(margins, shown, names),
        influence=notable_rows.influence_of(shown, names),
        notable_rows=notable_rows.notable_rows(experiment, margins, inputs.texts),
        inspection=inspection,
        reproduce=reproduce,
        passes=0.0,
        model=fit.for_user(names),
        predictions=Predictions(
            experiment.numbers,
            decode(experiment.target.values),
            decode(experiment.predicted),
            experiment.towards_positive(experiment.scores),
        ),
        repeats=experiment.repeats(),
        overlap=overlap,
        permutation=permutation_test(experiment, extras.permutations) if extras.permutations else None,
        code_length=beginnings.code_length() if extras.code_length else None,
        learning_curve=beginnings.learning_curve() if extras.learning_curve else (),
        transfer=tuple(one for one, _ in transfer),
        versus=None
        if inputs.versus is None
        else compare_representation(experiment, *_other(data, test, *inputs.versus)),
        threshold=experiment.threshold(),
        sparse=sparse,
        _directions=directions_of(experiment),
    )
    return replace(result, passes=(data.rows.meter.rows_read - rows_read) / len(data))


def _other(
    data: Sample, test: Sample | None, other: Sample, other_test: Sample | None
) -> tuple[Sample, Sample | None]:
    """The other representation's features, in the groups that this one's copies make."""
    held = None if test is None or other_test is None else replace(test, rows=other_test.rows)
    return replace(data, rows=other.rows, refill=other.refill), held


def inspection_of(inputs: Inputs, labels: Target | None, seed: int) -> Inspection:
    """Of all the data, so that its row numbers are the user's. Nothing is chosen by it."""
    against = None if inputs.test is None else inputs.test.rows
    return inspect(inputs.data.rows, labels, against=against, feature_names=inputs.feature_names, seed=seed)


def _may_repeat(inspection: Inspection | None, inputs: Inputs) -> bool:
    """Where the inspector found every row distinct, the pass that looks for repeats is saved."""
    if inspection is None or inputs.test is not None:
        return True
    return inspection.statistics.distinct_rows < len(inputs.data)
