"""A probe on rows whose copies are already known: fit it, evaluate it, run its controls and describe it.

`probe` comes here with the user's matrix, and a sweep with its chosen cell and its own split.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from linlens.evaluation import metrics, notable_rows
from linlens.evaluation.controls import controls_of, directions_of, stability_of
from linlens.evaluation.evaluate import evaluate
from linlens.evaluation.findings import dependence_findings, label_findings, merged_findings, not_certified
from linlens.evaluation.provenance import protocol_of, versions_of
from linlens.evaluation.runs import Experiment, scored
from linlens.evaluation.samples import Sample
from linlens.evaluation.scorer import Scorer, constant_scores
from linlens.evaluation.sparse_probes import checked_counts, sparse_probes
from linlens.records.concepts import ManyProbes
from linlens.records.finding import Finding
from linlens.records.inspection import Inspection
from linlens.records.probe import ProbeResult, Reproduction, Transfer

AnyProbe = TypeVar("AnyProbe", ProbeResult, ManyProbes)


def probe_result(
    experiment: Experiment,
    *,
    transfer: Mapping[str, Sample] | None = None,
    k: Any = None,
    inspection: Inspection | None = None,
    names: list[str] | None = None,
    controls: bool = True,
    as_classes: bool = True,
) -> ProbeResult:
    """The result's `model` is a `FittedModel`, and its `reproduce` has only the versions."""
    data, fit, settings = experiment.data, experiment.final, experiment.settings
    judged, shipped = evaluate(experiment.held, fit.feature_map.degree), experiment.shipped or fit
    # Of the user's model, unless only the fit that was scored fell short.
    certificate = (shipped if fit.model.certificate.converged else fit).model.certificate
    findings = [*not_certified(certificate, settings.tol), *label_findings(data, as_classes)]
    findings += [*dependence_findings(data, experiment.test), *judged.findings]
    elsewhere = [_transfer(experiment, name, sample) for name, sample in (transfer or {}).items()]
    findings += [finding for _, own in elsewhere for finding in own]
    sparse = sparse_probes(experiment, checked_counts(k, data.rows.n_features, settings), names)
    for one in sparse:
        findings += not_certified(one.certificate, settings.tol, f"The fit on k = {one.k:,} coordinates")
    if (threshold := judged.threshold) and shipped.cut:
        threshold = replace(threshold, value=shipped.cut.threshold, negatives=shipped.cut.negatives)
    shown = notable_rows.shown_run(experiment)
    margins = notable_rows.margins_of(shown, settings)
    return ProbeResult(
        verdict=judged.verdict,
        rows=len(data),
        features=data.rows.n_features,
        classes=data.target.names or None,
        C=fit.C,
        certificate=certificate,
        test=judged.test,
        train_score=metrics.score_of(
            fit.sample.values, fit.head.decide(fit.model.scores(fit.learner.rows))
        ).value,
        controls=controls_of(experiment, judged.constant, fitted=controls),
        findings=merged_findings(findings, inspection, fit.feature_map.scale),
        protocol=protocol_of(experiment),
        path=None if fit.choice is None else fit.choice.curve,
        candidates=fit.candidates,
        stability=stability_of(fit, settings) if controls else None,
        margins=notable_rows.with_boundary(margins, shown, names),
        influence=notable_rows.influence_of(shown, names),
        notable_rows=notable_rows.notable_rows(experiment, margins),
        inspection=inspection,
        reproduce=Reproduction("", {}, versions_of(), ""),
        passes=0.0,
        model=shipped.for_user(names, experiment.focus.positive),
        predictions=judged.predictions,
        repeats=experiment.repeats(),
        overlap=judged.overlap,
        transfer=tuple(one for one, _ in elsewhere),
        threshold=threshold,
        abstention=judged.abstention,
        sparse=sparse,
        _directions=directions_of(experiment),
    )


def _transfer(experiment: Experiment, name: str, sample: Sample) -> tuple[Transfer, Sequence[Finding]]:
    fit, settings = experiment.final, experiment.settings
    held = scored(fit, sample).held_out(settings, experiment.focus)
    judged, scorer = evaluate(held, fit.feature_map.degree), Scorer.of(held.training, settings)
    if settings.scoring is None or scorer.measure(held.values, held.scores) is None:
        scorer = Scorer(judged.test.metric)
    figure = scorer.measure(held.values, held.scores, held.predicted)
    assert figure is not None
    transfer = Transfer(
        name=name,
        rows=len(sample),
        score=figure.value,
        interval=scorer.estimate(figure, held.sampling).interval,
        baseline=scorer.required(held.values, constant_scores(held.training, len(sample))).value,
        metric=scorer.metric,
        verdict=judged.verdict,
        test=judged.test,
        threshold=judged.threshold,
    )
    findings = [*dependence_findings(experiment.data, sample), *judged.findings]
    return transfer, [replace(one, message=f"Transfer set {name!r}: {one.message}") for one in findings]


def for_python(result: AnyProbe, encoder: Any = None) -> AnyProbe:
    """With estimators for its models, behind any `encoder`, and a warning if one is not certified."""
    from sklearn.exceptions import ConvergenceWarning

    from linlens.estimators.persistence import as_estimator, behind_encoder

    def estimator(model: Any) -> Any:
        return as_estimator(model) if encoder is None else behind_encoder(encoder, as_estimator(model))

    for message in uncertified(result):
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    if isinstance(result, ManyProbes):
        each = {name: replace(one, model=estimator(one.model)) for name, one in result.results.items()}
        result = replace(result, results=each)
    return replace(result, model=result.model and estimator(result.model))


def uncertified(result: ProbeResult | ManyProbes) -> list[str]:
    return [f"{found.message} {found.fix}" for found in result.findings if found.code == "not_certified"]
