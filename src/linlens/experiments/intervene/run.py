"""From a user's model and inputs to the experiment, and from its outcome to the result."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from linlens.data.target import Target
from linlens.errors import InputError
from linlens.evaluation.input_sets import InputSet, Sets
from linlens.experiments.intervene.directions import DirectionFitter
from linlens.experiments.intervene.experiment import EditsOnTest, LayerExperiment
from linlens.experiments.intervene.settings import InterventionSettings
from linlens.experiments.intervene.setup import BenchMaker, class_names
from linlens.experiments.intervene.splits import Cohorts, as_sequence, cohorts_of, labels_of
from linlens.experiments.intervene.states import first_token_ratio, layers_of
from linlens.experiments.intervene.verdict import LEAST_REMOVED, is_readable, is_removed, use_verdict
from linlens.models.forward import evaluating, is_hugging_face
from linlens.models.inputs.tokens import TokenFeed
from linlens.models.layers import Layer
from linlens.models.loaded import LoadedModel
from linlens.models.run_options import Options
from linlens.records.experiments.intervention import EditedInput, InterventionResult, LayerEffect, SelfCheck
from linlens.records.finding import figure
from linlens.records.probe import Reproduction
from linlens.records.text import first_few
from linlens.torch import sites

_EXAMPLES = 8


def run_intervention(
    model: Any,
    sets: Sets[InputSet],
    options: Options,
    settings: InterventionSettings,
    reproduce: Reproduction,
) -> InterventionResult:
    source = LoadedModel(model, options, with_head=True)
    with (
        evaluating(source.model),
        TemporaryDirectory(prefix="linlens-", ignore_cleanup_errors=True) as folder,
    ):
        sets = sets.map(lambda each: replace(each, inputs=as_sequence(each.inputs)))
        cohorts, layers, notes = _prepared(source, sets, settings)
        fitter = DirectionFitter(settings, _positive(cohorts.train.labels.target, settings, notes))
        maker = BenchMaker(source, cohorts, settings)
        bench = maker.make(fitter.positive)
        before = bench.sample_output(cohorts.validation)
        experiment = LayerExperiment(bench, cohorts, layers, fitter, folder)
        validation, test = experiment.fit()
        error = experiment.check(validation)
        tested = experiment.test(test, *experiment.choose(validation))
        if not bench.is_same(bench.sample_output(cohorts.validation), before):
            raise InputError(
                "The model's clean output is no longer what it was at the start; expected the same. It, or "
                "the measure, changes the model as it runs, so no effect could be trusted. Reload it."
            )
    comparer, whole_passes = tested.comparer, [layer for layer in layers if layer in bench.whole_passes]
    return InterventionResult(
        verdict=use_verdict(tested.best, tested.layers, comparer, settings),
        model=source.name,
        how=settings.how,
        in_turn=settings.in_turn,
        measure=bench.measure.name,
        effect_meaning=bench.measure.effect_meaning,
        clean=comparer.mean(comparer.clean.value),
        best=tested.best,
        layers=tuple(tested.layers),
        strengths=tuple(tested.strengths),
        examples=tuple(_examples(tested, source)),
        given_rows=len(cohorts.train.labels.feed) + (len(cohorts.test.labels.feed) if sets.test else 0),
        train_rows=len(cohorts.train) + len(cohorts.validation),
        validation_rows=len(cohorts.validation),
        test_rows=len(cohorts.test),
        test_groups=len(np.unique(cohorts.test.units)),
        skip_first=bool(source.options.skip_first),
        self_check=SelfCheck(error, tuple(map(sites.label_of, whole_passes))),
        notes=tuple(
            dict.fromkeys(
                [*source.notes, *cohorts.notes, *notes, *maker.notes, *_layer_notes(tested, settings)]
            )
        ),
        reproduce=replace(reproduce, fingerprint=_fingerprint(cohorts)),
    )


def _prepared(
    source: LoadedModel, sets: Sets[InputSet], settings: InterventionSettings
) -> tuple[Cohorts, list[Layer], list[str]]:
    """Sets `skip_first` in the source's options where the first token is an outlier."""
    cohorts = _cohorts(source, sets, settings)
    _, batch = next(cohorts.train.batches(min(source.options.batch_size or _EXAMPLES, _EXAMPLES)))
    _, single = next(cohorts.train.batches(1))
    layers = layers_of(source.model, single, settings.layers)
    if source.options.skip_first or cohorts.train.labels.feed.kind in ("image", "audio"):
        return cohorts, layers, []
    # An edit at any layer can spoil the attention sink that later layers build on the first token.
    others = sites.numbered_layers(source.model, single, None) if is_hugging_face(source.model) else []
    ratio = first_token_ratio(source.model, batch, [*layers, *others])
    if ratio is None or not (isinstance(settings.tokens, str) and settings.tokens in ("all", "rest")):
        return cohorts, layers, []
    said = f"The first token's state is up to {ratio:.0f} times as long as the others'"
    if settings.skip_first is False and settings.tokens == "all":
        return cohorts, layers, [f"{said}, and editing it inflates every effect. Leave skip_first out."]
    source.options = replace(source.options, skip_first=True)
    return _cohorts(source, sets, settings), layers, [f"{said}, so it was left alone."]


def _cohorts(source: LoadedModel, sets: Sets[InputSet], settings: InterventionSettings) -> Cohorts:
    given = labels_of(source, sets.given, settings, None)
    test = None if sets.test is None else labels_of(source, sets.test, settings, given)
    if test is not None and test.feed.kind != given.feed.kind:
        raise InputError(
            f"The test set holds {test.feed.kind}s; expected {given.feed.kind}s, as in training."
        )
    return cohorts_of(given, test, settings)


def _positive(target: Target, settings: InterventionSettings, notes: list[str]) -> int | None:
    """The code of the class that steering pushes towards."""
    asked, names = settings.positive, [str(name) for name in target.names]
    if asked is not None and asked not in target.names and str(asked) not in names:
        expected = (
            f"one of the labels, {first_few(target.names, 8, repr)}" if names else "it only with classes"
        )
        raise InputError(f"positive is {asked!r}; expected {expected}.")
    if settings.how != "steer" or not names:
        return None
    code = (
        len(names) - 1
        if asked is None
        else target.names.index(asked)
        if asked in target.names
        else names.index(str(asked))
    )
    notes.append(
        f"A positive strength steers towards {target.names[code]!r}, and away from the other labels."
    )
    return code


def _layer_notes(tested: EditsOnTest, settings: InterventionSettings) -> Iterator[str]:
    def listed(holds: Any) -> str:
        return first_few([each.layer for each in tested.layers if holds(each)], 8)

    def is_unfelt(each: LayerEffect) -> bool:
        return each.rank > 0 and not (each.effect or each.damage or any(each.null_range or ()))

    if found := listed(lambda each: each.rank == 0):
        yield (
            f"At layer {found}, the chosen tokens' mean does not differ with the label, so nothing was "
            "edited."
        )
    if found := listed(is_unfelt):
        yield (
            f"At layer {found}, no edit of these tokens reaches the output. Try other tokens or earlier "
            "layers."
        )
    if settings.how == "erase" and (found := listed(lambda each: is_readable(each) and not is_removed(each))):
        yield (
            f"At layer {found}, erasure was not shown to take {LEAST_REMOVED:.0%} of a probe's lead on fresh "
            "inputs, so a small effect there says little."
        )
    if settings.controls and (found := listed(lambda each: each.rank > 0 and not each.controls)):
        yield f"At layer {found}, little but the label varies, which leaves no room for controls."


def _examples(tested: EditsOnTest, source: LoadedModel) -> Iterator[EditedInput]:
    comparer, outcome = tested.comparer, tested.outcome
    clean, cohort, names = comparer.clean, comparer.cohort, class_names(source.model)
    effects, moved = comparer.per_input(outcome, tested.best.strength or 1), np.abs(outcome.lean - clean.lean)
    is_class = comparer.measure.is_share and clean.answers.max() == 1
    if comparer.measure.head.mask_id is not None or comparer.measure.head.causal:
        tokenizer = source.processor() if isinstance(cohort.labels.feed, TokenFeed) else None
        answers = {int(each) for each in (*clean.answer, *outcome.answer) if np.isfinite(each)}
        names = {each: tokenizer.decode(each) for each in answers} if tokenizer and is_class else {}

    def said(found: Any, place: int) -> str:
        answer = found.answer[place]
        return str(names.get(int(answer), int(answer))) if is_class else figure(found.value[place])

    for place in np.lexsort((-moved, -effects))[:_EXAMPLES]:
        if effects[place] > 0:
            index, labels = int(cohort.indices[place]), cohort.labels
            label = None if labels.by_word else labels.target.decode(cohort.values[[place]]).tolist()[0]
            yield EditedInput(index, labels.text(index), label, said(clean, place), said(outcome, place))


def _fingerprint(cohorts: Cohorts) -> str:
    digest = hashlib.sha256()
    for part in (cohorts.train, cohorts.validation, cohorts.test):
        digest.update(part.labels.digests[part.indices].tobytes() + part.values.tobytes())
    return digest.hexdigest()[:16]
