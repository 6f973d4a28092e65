"""A sweep from start to end: check the labels, extract, search, and say what was found."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import groupby
from typing import Any

from linlens.errors import InputError
from linlens.estimators.encoded import RecordedEncoder
from linlens.estimators.persistence import behind_encoder
from linlens.evaluation.input_sets import InputSet, Labelled, Sets, labelled
from linlens.evaluation.settings import Settings
from linlens.experiments.probe.probe import for_python
from linlens.experiments.sweep.baselines import NAMES, Baseline, baselines_of
from linlens.experiments.sweep.plan import make_plan
from linlens.experiments.sweep.representations import Extracted, checked_pools, pool_name, sites_of
from linlens.experiments.sweep.search import Search, Tried
from linlens.models.extractor import Extractor, Job
from linlens.models.layers import Layer, LayerChoice
from linlens.models.readout import POSITIONS, Pooling, PoolingSite
from linlens.models.run_options import Options
from linlens.records.experiments.concepts import SparseProbe
from linlens.records.extraction import Site
from linlens.records.probe import ProbeResult, Verdict
from linlens.records.progress import listening, report_progress
from linlens.records.scores import Estimate
from linlens.records.sweep import Cell, SweepResult, SweptLayer


@dataclass(frozen=True)
class Question:
    sets: Sets[InputSet]
    layers: Sequence[LayerChoice] | None
    pools: Sequence[Pooling] | None
    sites: Sequence[Site]
    role: str | None
    random_weights: bool
    as_classes: bool
    k: Any = None


def run_sweep(model: Any, question: Question, options: Options, settings: Settings) -> SweepResult:
    pools = checked_pools(question.pools)
    with Extractor(model, options) as extractor:
        jobs = _jobs(extractor, question)
        job, rows = jobs.given, _labelled(question.sets, jobs)
        plan = make_plan(rows, settings, as_classes=question.as_classes)
        layers = [layer for site in question.sites for layer in job.layers(question.layers, site=site)]
        # Layer 0 is a baseline even where it is no candidate.
        is_whole = question.layers is None and question.sites[0] == "residual"
        (first,) = layers[:1] if is_whole else job.layers([0])
        sites = {
            place: [site for layer in heads for site in sites_of(layer, pools, job.feed.kind)]
            for place, heads in groupby(dict.fromkeys([*layers, first]), _place)
        }
        extracted = Extracted(jobs, [site for each in sites.values() for site in each])
        search = Search(rows, plan, extracted, settings)
        tried = dict(zip(sites, search.layers(list(sites.values())), strict=True))
        leaders = {place: search.best_of(tried[place]) for place in map(_place, layers)}
        candidates = [each for place in leaders for each in tried[place]]
        best = search.best_of(candidates)
        result = search.probe(best, question.k)
        sparse = dict(zip(leaders, search.sparse(leaders, question.k), strict=True))

        rivals = {"layer_0": (search, search.best_of(tried[first]))}
        untrained: dict[Layer, Tried] = {}
        if question.random_weights:
            twin = extractor.enter_context(extractor.with_random_weights(settings.seed))
            # It chooses among as many cells: a narrower choice would flatter the trained model.
            swept = {place: sites[place] for place in leaders}
            blind, untrained = _untrained(search, _jobs(twin, question, transfer=False), swept)
            rivals["random_weights"] = blind, blind.best_of(list(untrained.values()))
        report_progress("Baselines", 0, 1)
        with listening(None):
            baselines = baselines_of(search, best, result, rivals)
        report_progress("Baselines", 1, 1)
        result = for_python(result)
        shipped = _shipped(extractor, job, best, result)

    cells = tuple(search.marked(each, best) for each in candidates)
    swept_pools = tuple(dict.fromkeys(pool_name(each.site) for each in candidates))
    record = extracted.record
    others = {name: each for name, each in baselines.items() if name != "layer_0" or best.site.layer != first}
    versions = result.reproduce.versions | {name: version(name) for name in ("torch", "transformers")}
    return SweepResult(
        verdict=_verdict(result, cells, others),
        best=cells[candidates.index(best)],
        test=result.test,
        controls=result.controls | {name: each.control for name, each in baselines.items()},
        findings=result.findings,
        cells=cells,
        layers=tuple(
            _swept(leader, untrained.get(place), sparse[place]) for place, leader in leaders.items()
        ),
        pools=swept_pools,
        train_rows=len(plan.train),
        validation_rows=len(plan.validation),
        test_rows=len(plan.test),
        grouped=rows.given.groups is not None,
        validation_majority=search.constant.value,
        extraction=record,
        notes=(*record.notes, *job.remarks(layers, swept_pools)),
        probe=result,
        reproduce=replace(result.reproduce, versions=versions),
        metric=plan.scorer.metric,
        _model=shipped,
    )


def _place(layer: Layer) -> Layer:
    """What the heads of one block have in common."""
    return replace(layer, head=None)


def _jobs(extractor: Extractor, question: Question, transfer: bool = True) -> Sets[Job]:
    sets = question.sets if transfer else replace(question.sets, transfer={})
    return sets.map(
        lambda one: extractor.job(one.inputs, spans=one.spans, positions=one.positions, role=question.role)
    )


def _labelled(sets: Sets[InputSet], jobs: Sets[Job]) -> Sets[Labelled]:
    kind = jobs.given.feed.kind
    found = []
    for one, job in zip(sets, jobs, strict=True):
        if job.feed.kind != kind:
            raise InputError(f"{one.owner}inputs give a row per {job.feed.kind}; expected a row per {kind}.")
        found.append(labelled(one.inputs, kind, job.rows, one.y, one.groups, one.owner, job.texts))
    return sets.holding(found)


def _untrained(
    search: Search, jobs: Sets[Job], sites: dict[Layer, list[PoolingSite]]
) -> tuple[Search, dict[Layer, Tried]]:
    """The same search of a model with random weights, and each layer's best cell there."""
    extracted = Extracted(jobs, [site for each in sites.values() for site in each])
    blind = replace(search, extracted=extracted, is_control=True)
    return blind, dict(zip(sites, map(blind.best_of, blind.layers(list(sites.values()))), strict=True))


def _shipped(extractor: Extractor, job: Job, best: Tried, result: ProbeResult) -> Any:
    if best.site.pool == POSITIONS:
        return None
    encoder = RecordedEncoder.of(extractor.source, job.recipe(best.site), result.features)
    return behind_encoder(encoder, result.model)


def _swept(leader: Tried, untrained: Tried | None, sparse: tuple[SparseProbe, ...]) -> SweptLayer:
    layer, cell = leader.site.layer, leader.cell
    control = None if untrained is None else Estimate(untrained.cell.score, untrained.cell.interval)
    return SweptLayer(
        layer.number, layer.tap.name, layer.normalized, cell.pool, cell.site, cell.head, control, sparse
    )


def _verdict(result: ProbeResult, cells: Sequence[Cell], baselines: dict[str, Baseline]) -> Verdict:
    verdict = result.verdict
    evidence = [verdict.evidence]
    if len(cells) > 1:
        tied = sum(cell.tied for cell in cells)
        others = (
            f"{tied} of the others cannot be told from it" if tied else "it is clearly ahead of the others"
        )
        evidence.append(f"Validation rows chose it among {len(cells)} cells; {others}.")
    if verdict.code != "no_evidence":
        for name, baseline in baselines.items():
            relation = {1: "beats", -1: "is behind", 0: "is not clearly better than"}[baseline.side]
            metric = "" if baseline.metric == result.test.metric else f" by {baseline.metric}"
            evidence.append(f"It {relation} {NAMES[name]} ({baseline.score:.3f}{metric}).")
    return replace(verdict, evidence=" ".join(evidence))
