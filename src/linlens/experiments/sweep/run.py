"""A sweep from start to end: check the labels, extract, search, and say what was found."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from linlens.errors import InputError
from linlens.estimators.encoded import RecordedEncoder
from linlens.estimators.persistence import as_estimator, behind_encoder
from linlens.evaluation.full_probe import for_python
from linlens.evaluation.input_sets import InputSet, Sets, fingerprint_of_inputs, labelled_sets
from linlens.evaluation.inputs import probe_target
from linlens.evaluation.intervals import Sampling
from linlens.evaluation.runs import Experiment
from linlens.evaluation.settings import Settings
from linlens.evaluation.verdict import of_cut_inputs
from linlens.experiments.sweep.background import background_rows, has_lengths, is_far_longer, length_bands
from linlens.experiments.sweep.baselines import NAMES, Baseline, baselines_of
from linlens.experiments.sweep.features import ATTENTION, Extracted, sites_of
from linlens.experiments.sweep.search import Candidate, Search
from linlens.experiments.sweep.setup import Setup
from linlens.geometry.peaks import PEAK
from linlens.models.batches import Feed
from linlens.models.job import Job
from linlens.models.layers import Layer, LayerChoice
from linlens.models.loaded import LoadedModel
from linlens.models.readout import Pooling, Readout
from linlens.models.recipe import long_input
from linlens.records.concepts import SparseProbe
from linlens.records.extraction import Site
from linlens.records.probe import ProbeResult, Reproduction, Verdict
from linlens.records.progress import listening, report_progress
from linlens.records.scores import Estimate
from linlens.records.sweep import Cell, Deferred, LengthBand, SweepResult, SweptLayer
from linlens.rows import as_rows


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
    background: Any

    def jobs(self, source: LoadedModel) -> Sets[Job]:
        return self.sets.map(
            lambda one: Job(source, one.inputs, spans=one.spans, positions=one.positions, role=self.role)
        )

    def background_job(self, source: LoadedModel) -> Job | None:
        return None if self.background is None else Job(source, self.background, role=self.role)


def run_sweep(
    source: LoadedModel,
    request: Request,
    settings: Settings,
    call: Reproduction,
    load: Callable[[], LoadedModel],
) -> SweepResult:
    """`load` gives the model again, for a cell's probe that is asked for later."""
    jobs, background = request.jobs(source), request.background_job(source)
    job, feeds = jobs.given, jobs.map(lambda each: each.feed)
    target_of = partial(probe_target, settings=settings, as_classes=request.as_classes)
    sets = labelled_sets(request.sets, feeds, target_of)
    is_long = background is not None and is_far_longer(background.feed, job.feed)
    request = replace(request, pools=request.pools or ([PEAK] if is_long else None))
    for_peak = PEAK in (request.pools or ())
    if (for_peak or background) and sets.given.target.kind != "binary":
        raise InputError(
            f"{'Peak pooling' if for_peak else 'A background'} needs two classes. Probe one against the "
            "rest, as with y == label."
        )
    rate = settings.false_positive_rate
    ordinary = background_rows(background.feed, job.feed, rate) if background and rate else None
    setup, (swept, first) = Setup.of(sets, settings, ordinary), _sites(job, request)
    every_layer = swept if first in swept else [*swept, first]
    search = Search(setup, Extracted(jobs, every_layer, background), for_long_inputs=is_long)
    probed = search.layers(every_layer)
    leaders = [search.best_of(layer) for layer in probed[: len(swept)]]
    candidates = [each for layer in probed[: len(swept)] for each in layer]
    best = search.best_of(candidates)
    # The curve shows the chosen cell, whose ties across layers may not be those within its own.
    leaders = [best if best in layer else leader for leader, layer in zip(leaders, probed, strict=False)]
    refitted, kept, experiment, result = search.probe(best, request.k)

    rivals = {"layer_0": (search, search.best_of(probed[every_layer.index(first)]))}
    untrained: Sequence[Candidate | None] = [None] * len(swept)
    if request.random_weights:
        # It chooses among as many cells: a narrower choice would flatter the trained model.
        untrained_model = source.with_random_weights(settings.seed)
        random_jobs = replace(request, sets=replace(request.sets, transfer={})).jobs(untrained_model)
        control = replace(search, extracted=Extracted(random_jobs, swept), is_control=True)
        untrained = found = [control.best_of(layer) for layer in control.layers(swept)]
        rivals["random_weights"] = control, control.best_of(found)
    report_progress("Baselines", 0, 1)
    with listening(None):
        baselines = baselines_of(search, experiment.held, rivals)
    report_progress("Baselines", 1, 1)

    pools, record = tuple(dict.fromkeys(each.site.pool for each in candidates)), search.extracted.record
    others = {name: each for name, each in baselines.items() if name != "layer_0" or best.site not in first}
    reproduce = replace(call, fingerprint=fingerprint_of_inputs(setup.sets, feeds))
    result = for_python(replace(result, reproduce=reproduce))
    shipped = _behind_encoder(job, background, kept, result.model)
    again = _Refit(load, request, setup, source.revision, job.feed.row_digests())
    cells = tuple(
        replace(
            each.cell,
            tied=each is not best and search.side(best, each) <= 0,
            _model=Deferred(value=shipped) if each is best else Deferred(partial(again.model, each.site)),
        )
        for each in candidates
    )
    whole = SweepResult(
        verdict=_verdict(result, cells, others),
        best=cells[candidates.index(best)],
        test=result.test,
        controls=result.controls | {name: each.control for name, each in baselines.items()},
        findings=result.findings,
        cells=cells,
        layers=tuple(map(_swept, leaders, untrained, search.sparse(leaders, request.k))),
        pools=pools,
        train_rows=len(setup.cell_rows),
        validation_rows=len(setup.validation),
        test_rows=len(setup.test),
        grouped=setup.sets.given.grouped,
        validation_majority=setup.constant.value,
        extraction=record,
        notes=(*record.notes, *job.remarks([each.site.layer for each in leaders], pools)),
        probe=result,
        reproduce=reproduce,
        metric=setup.scorer.metric,
        folds=len(setup.folds),
        background_rows=0 if ordinary is None else len(ordinary),
        by_length=tuple(_by_length(search, refitted, experiment, feeds, background)),
        _model=shipped,
        _layer_numbers=_layer_numbers(job, request, [each.site.layer for each in leaders]),
    )
    return of_cut_inputs(whole, record.cut, f"of the {record.rows:,} {record.kind}s")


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


def _layer_numbers(job: Job, request: Request, layers: Sequence[Layer]) -> dict[int | str, int]:
    """Each layer's number by its submodule's name, or by its place from the end if the end was loaded."""
    if layers[0].is_named:
        return {layer.choice: layer.number for layer in layers}
    first = -1 if request.layers is None else int(min(request.layers))
    count = job.layers([first])[0].number - first
    return {layer.number - count: layer.number for layer in layers} if first < 0 else {}


def _behind_encoder(job: Job, background: Job | None, chosen: Candidate, estimator: Any) -> Any:
    if chosen.site.pool == ATTENTION:
        return None
    recipe = job.recipe(chosen.site)
    if chosen.peak is not None:
        recipe = replace(recipe, window=chosen.peak.window, direction=tuple(chosen.peak.direction.tolist()))
    if background is not None:
        recipe = replace(recipe, long_input=long_input(background.feed))
    return behind_encoder(RecordedEncoder.of(job.source, recipe, chosen.cell.features), estimator)


@dataclass(frozen=True, eq=False)
class _Refit:
    """What it takes to fit any cell later. A result keeps no features, so they are read or made again."""

    load: Callable[[], LoadedModel]
    request: Request
    setup: Setup
    revision: str | None
    digests: np.ndarray

    def model(self, site: Readout) -> Any:
        with self.load() as source:
            jobs = replace(self.request, sets=Sets(self.request.sets.given)).jobs(source)
            if source.revision != self.revision or not np.array_equal(
                jobs.given.feed.row_digests(), self.digests
            ):
                raise InputError("The model or the inputs have changed since the sweep. Sweep again.")
            background = self.request.background_job(source)
            search = Search(self.setup, Extracted(jobs, [[site]], background), is_control=True)
            ((cell,),) = search.layers([[site]])
            cell, fit = search.fitted(cell, self.setup.sets.given, search.final_settings(cell))
            estimator = as_estimator(fit.for_user(None, self.setup.focus.positive))
            return _behind_encoder(jobs.given, background, cell, estimator)


def _by_length(
    search: Search, chosen: Candidate, experiment: Experiment, feeds: Sets[Feed], background: Job | None
) -> Iterator[LengthBand]:
    setup, fit = search.setup, experiment.final
    if fit.cut is None or not has_lengths(feeds.given):
        return

    def flagged(X: np.ndarray) -> np.ndarray:
        return fit.head.predict(fit.mapped(as_rows(X))) == setup.focus.positive

    held, features = experiment.held, search.features(chosen)
    sets = [("test", setup.test, feeds.test or feeds.given, held.predicted == setup.focus.positive)]
    sets += [
        (name, setup.sets.transfer[name], feeds.transfer[name], flagged(X))
        for name, X in features.transfer.items()
    ]
    for name, rows, feed, alarms in sets:
        positive = rows.values == setup.focus.positive
        yield from length_bands(name, feed.lengths[rows.positions], positive, alarms, Sampling(rows.groups))
    if background and (matrix := search.extracted.of_background(chosen.site)):
        places = setup.background
        alarms, lengths = flagged(chosen.pooled(matrix)[places]), background.feed.lengths[places]
        yield from length_bands("background", lengths, np.zeros_like(alarms), alarms, Sampling())


def _swept(leader: Candidate, untrained: Candidate | None, sparse: tuple[SparseProbe, ...]) -> SweptLayer:
    layer, cell = leader.site.layer, leader.cell
    control = None if untrained is None else Estimate(untrained.cell.score, untrained.cell.interval)
    return SweptLayer(
        layer.number, layer.name, layer.normalized, cell.pool, cell.site, cell.head, control, sparse
    )


def _verdict(result: ProbeResult, cells: Sequence[Cell], baselines: dict[str, Baseline]) -> Verdict:
    """The headline names the baselines that the cell does not beat, since it is often read alone."""
    verdict, evidence = result.verdict, [result.verdict.evidence]
    if len(cells) > 1:
        tied = sum(cell.tied for cell in cells)
        others = (
            f"{tied} of the others cannot be told from it" if tied else "it is clearly ahead of the others"
        )
        evidence.append(f"Validation chose it among {len(cells)} cells; {others}.")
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
