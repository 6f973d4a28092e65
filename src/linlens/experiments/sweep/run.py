"""A sweep from start to end: check the labels, extract, search, and say what was found."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

from linlens.estimators.encoded import RecordedEncoder
from linlens.estimators.persistence import behind_encoder
from linlens.evaluation.full_probe import for_python
from linlens.evaluation.input_sets import InputSet, Sets, fingerprint_of_inputs, labelled_sets
from linlens.evaluation.inputs import probe_target
from linlens.evaluation.settings import Settings
from linlens.experiments.sweep.baselines import NAMES, Baseline, baselines_of
from linlens.experiments.sweep.features import Extracted, pool_name, sites_of
from linlens.experiments.sweep.search import Candidate, Search
from linlens.experiments.sweep.setup import Setup
from linlens.models.job import Job
from linlens.models.layers import LayerChoice
from linlens.models.loaded import LoadedModel
from linlens.models.readout import POSITIONS, Pooling, Readout
from linlens.records.concepts import SparseProbe
from linlens.records.extraction import Extraction, Site
from linlens.records.probe import ProbeResult, Reproduction, Verdict
from linlens.records.progress import listening, report_progress
from linlens.records.scores import Estimate
from linlens.records.sweep import Cell, SweepResult, SweptLayer


@dataclass(frozen=True)
class Request:
    sets: Sets[InputSet]
    layers: Sequence[LayerChoice] | None
    pools: list[Pooling] | None
    sites: Sequence[Site]
    role: str | None
    random_weights: bool
    as_classes: bool
    k: Any

    def jobs(self, source: LoadedModel) -> Sets[Job]:
        return self.sets.map(
            lambda one: Job(source, one.inputs, spans=one.spans, positions=one.positions, role=self.role)
        )


def run_sweep(source: LoadedModel, request: Request, settings: Settings, call: Reproduction) -> SweepResult:
    jobs = request.jobs(source)
    job, feeds = jobs.given, jobs.map(lambda each: each.feed)
    target_of = partial(probe_target, settings=settings, as_classes=request.as_classes)
    setup = Setup.of(labelled_sets(request.sets, feeds, target_of), settings)
    swept, first = _sites(job, request)
    every_layer = swept if first in swept else [*swept, first]
    search = Search(setup, Extracted(jobs, every_layer))
    probed = search.layers(every_layer)
    leaders = [search.best_of(layer) for layer in probed[: len(swept)]]
    candidates = [each for layer in probed[: len(swept)] for each in layer]
    best = search.best_of(candidates)
    experiment, result = search.probe(best, request.k)

    rivals = {"layer_0": (search, search.best_of(probed[every_layer.index(first)]))}
    untrained: Sequence[Candidate | None] = [None] * len(swept)
    if request.random_weights:
        # It chooses among as many cells: a narrower choice would flatter the trained model.
        without_transfer = replace(request, sets=replace(request.sets, transfer={}))
        random_jobs = without_transfer.jobs(source.with_random_weights(settings.seed))
        control = Search(setup, Extracted(random_jobs, swept), is_control=True)
        untrained = found = [control.best_of(layer) for layer in control.layers(swept)]
        rivals["random_weights"] = control, control.best_of(found)
    report_progress("Baselines", 0, 1)
    with listening(None):
        baselines = baselines_of(search, experiment.held, rivals)
    report_progress("Baselines", 1, 1)

    cells = tuple(replace(each.cell, tied=search.is_tied(each, best)) for each in candidates)
    pools, record = tuple(dict.fromkeys(pool_name(each.site) for each in candidates)), search.extracted.record
    others = {name: each for name, each in baselines.items() if name != "layer_0" or best.site not in first}
    reproduce = replace(call, fingerprint=fingerprint_of_inputs(setup.sets, feeds))
    result = for_python(replace(result, reproduce=reproduce))
    return SweepResult(
        verdict=_of_cut_inputs(_verdict(result, cells, others), record),
        best=cells[candidates.index(best)],
        test=result.test,
        controls=result.controls | {name: each.control for name, each in baselines.items()},
        findings=result.findings,
        cells=cells,
        layers=tuple(map(_swept, leaders, untrained, search.sparse(leaders, request.k))),
        pools=pools,
        train_rows=len(setup.train),
        validation_rows=len(setup.validation),
        test_rows=len(setup.test),
        grouped=setup.sets.given.grouped,
        validation_majority=setup.constant.value,
        extraction=record,
        notes=(*record.notes, *job.remarks([each.site.layer for each in leaders], pools)),
        probe=result,
        reproduce=reproduce,
        metric=setup.scorer.metric,
        _model=_behind_encoder(job, best.site, result),
    )


def _sites(job: Job, request: Request) -> tuple[list[list[Readout]], list[Readout]]:
    """The cells of each layer, with a block's heads together; and those of layer 0, which is a baseline."""
    layers = dict.fromkeys(layer for site in request.sites for layer in job.layers(request.layers, site=site))
    swept = [
        [site for layer in heads for site in sites_of(layer, request.pools, job.feed.kind)]
        for _, heads in groupby(layers, lambda layer: replace(layer, head=None))
    ]
    if request.layers is None and request.sites[0] == "residual":
        return swept, swept[0]
    return swept, sites_of(job.layers([0])[0], request.pools, job.feed.kind)


def _behind_encoder(job: Job, site: Readout, result: ProbeResult) -> Any:
    if site.pool == POSITIONS:
        return None
    return behind_encoder(RecordedEncoder.of(job.source, job.recipe(site), result.features), result.model)


def _swept(leader: Candidate, untrained: Candidate | None, sparse: tuple[SparseProbe, ...]) -> SweptLayer:
    layer, cell = leader.site.layer, leader.cell
    control = None if untrained is None else Estimate(untrained.cell.score, untrained.cell.interval)
    return SweptLayer(
        layer.number, layer.name, layer.normalized, cell.pool, cell.site, cell.head, control, sparse
    )


def _of_cut_inputs(verdict: Verdict, record: Extraction) -> Verdict:
    said = (
        f"{record.cut:,} of the {record.rows:,} {record.kind}s were cut short, and their rest was not read."
    )
    return replace(verdict, headline=f"{verdict.headline} {said}") if record.cut else verdict


def _verdict(result: ProbeResult, cells: Sequence[Cell], baselines: dict[str, Baseline]) -> Verdict:
    """The headline names the baselines that the cell does not beat, since it is often read alone."""
    verdict, evidence = result.verdict, [result.verdict.evidence]
    if len(cells) > 1:
        tied = sum(cell.tied for cell in cells)
        others = (
            f"{tied} of the others cannot be told from it" if tied else "it is clearly ahead of the others"
        )
        evidence.append(f"Validation rows chose it among {len(cells)} cells; {others}.")
    if not verdict.is_claim:
        return replace(verdict, evidence=" ".join(evidence))
    unbeaten: dict[str, list[str]] = {}
    for name, baseline in baselines.items():
        relation = {1: "beats", -1: "is behind", 0: "is not clearly better than"}[baseline.side]
        metric = "" if baseline.metric == result.test.metric else f" by {baseline.metric}"
        evidence.append(f"It {relation} {NAMES[name]} ({baseline.score:.3f}{metric}).")
        if baseline.side < 1:
            unbeaten.setdefault(relation, []).append(NAMES[name])
    clauses = " and ".join(f"{relation} {' or '.join(names)}" for relation, names in unbeaten.items())
    headline = f"{verdict.headline} The probe {clauses}." if unbeaten else verdict.headline
    return replace(verdict, headline=headline, evidence=" ".join(evidence))
