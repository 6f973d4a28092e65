"""A sweep from start to end: check the labels, extract, search, and say what was found."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

import numpy as np

from linlens.errors import InputError
from linlens.extract.extractor import Extractor, Job
from linlens.extract.layers import LayerChoice
from linlens.extract.readout import Pooling
from linlens.extract.run_options import Options
from linlens.probing.controls import constant_answer
from linlens.probing.settings import Settings
from linlens.probing.sweep.plan import Labelled, labelled, make_plan
from linlens.probing.sweep.representations import Extracted, checked_pools, pool_name, sites_of
from linlens.probing.sweep.search import Search, best_of
from linlens.records.probe import ProbeResult, Verdict
from linlens.records.progress import listening, report_progress
from linlens.records.scores import Control
from linlens.records.sweep import Cell, SweepResult, SweptLayer

_BASELINES = {"layer_0": "layer 0", "bag_of_words": "a bag of words"}


@dataclass(frozen=True)
class Question:
    """`given` and `test` are (inputs, y, groups)."""

    given: tuple[Any, ...]
    test: tuple[Any, ...] | None
    layers: Sequence[LayerChoice] | None
    pools: Sequence[Pooling] | None
    as_classes: bool


def run_sweep(model: Any, question: Question, options: Options, settings: Settings) -> SweepResult:
    pools = checked_pools(question.pools)
    with Extractor(model, options) as extractor:
        job, given = _prepared(extractor, question.given, "")
        test_job, test = (
            _prepared(extractor, question.test, "The test set's ") if question.test else (None, None)
        )
        kind = job.feed.kind
        if test_job is not None and test_job.feed.kind != kind:
            raise InputError(f"The test set has a row per {test_job.feed.kind}; expected a row per {kind}.")
        plan = make_plan(given, test, settings, as_classes=question.as_classes)
        layers = job.layers(question.layers)
        # Layer 0 is a baseline even where it is no candidate.
        (first,) = layers[:1] if question.layers is None else job.layers([0])
        sites = [sites_of(layer, pools, kind) for layer in dict.fromkeys([first, *layers])]
        extracted = Extracted.by(job, test_job, [site for each in sites for site in each])
        search = Search(given, test, plan, extracted, settings)
        tried = {each[0].site.layer: each for each in search.layers(sites)}
        candidates = [each for layer in layers for each in tried[layer]]
        best = best_of(candidates)
        result = search.probe(best)
        report_progress("Baselines", 0, 1)
        with listening(None):
            baselines = search.baselines(result, best_of(tried[first]))
        report_progress("Baselines", 1, 1)
    cells = tuple(search.marked(each, best) for each in candidates)
    swept_pools = tuple(dict.fromkeys(pool_name(each.site) for each in candidates))
    record = extracted.record
    rivals = {name: each for name, each in baselines.items() if name != "layer_0" or best.site.layer != first}
    versions = result.reproduce.versions | {name: version(name) for name in ("torch", "transformers")}
    return SweepResult(
        verdict=_verdict(result, cells, rivals),
        best=cells[candidates.index(best)],
        test=result.test,
        controls=result.controls | baselines,
        findings=result.findings,
        cells=cells,
        layers=tuple(
            SweptLayer(layer.number, layer.tap.name, layer.normalized, best_of(tried[layer]).cell.pool)
            for layer in layers
        ),
        pools=swept_pools,
        train_rows=len(plan.train),
        validation_rows=len(plan.validation),
        test_rows=len(plan.test),
        grouped=given.groups is not None,
        validation_majority=float(np.mean(plan.validation.values == constant_answer(plan.train.target))),
        extraction=record,
        notes=(*record.notes, *job.remarks(layers, swept_pools)),
        probe=result,
        reproduce=replace(result.reproduce, versions=versions),
    )


def _prepared(extractor: Extractor, rows: tuple[Any, ...], owner: str) -> tuple[Job, Labelled]:
    inputs, y, groups = rows
    inputs = list(inputs) if isinstance(inputs, Iterator) else inputs
    job = extractor.job(inputs)
    return job, labelled(inputs, job.feed.kind, job.rows, y, groups, owner)


def _verdict(result: ProbeResult, cells: Sequence[Cell], baselines: dict[str, Control]) -> Verdict:
    verdict = result.verdict
    evidence = [verdict.evidence]
    if len(cells) > 1:
        tied = sum(cell.tied for cell in cells)
        others = (
            f"{tied} of the others cannot be told from it" if tied else "it is clearly ahead of the others"
        )
        evidence.append(f"Validation rows chose it among {len(cells)} cells; {others}.")
    if verdict.code != "no_evidence":
        for name, control in baselines.items():
            low, high = control.advantage.interval
            relation = "beats" if low > 0 else "is behind" if high < 0 else "is not clearly better than"
            evidence.append(f"It {relation} {_BASELINES[name]} ({control.score:.3f}).")
    return replace(verdict, evidence=" ".join(evidence))
