"""From a user's model and inputs to the experiment, and from its outcome to the result."""

from __future__ import annotations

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
from linlens.experiments.intervene.generation import continuations
from linlens.experiments.intervene.parts import Parts, parts_of
from linlens.experiments.intervene.runner import Runner
from linlens.experiments.intervene.settings import InterventionSettings
from linlens.experiments.intervene.setup import ModelSetup, class_names
from linlens.experiments.intervene.states import TokenChoice, layers_of
from linlens.experiments.intervene.verdict import LEAST_REMOVED, is_readable, is_removed, use_verdict
from linlens.models.first_token import LARGEST_NORM_RATIO
from linlens.models.forward import evaluating
from linlens.models.inputs.tokens import TokenFeed
from linlens.models.layers import Layer
from linlens.models.loaded import LoadedModel
from linlens.records.finding import figure
from linlens.records.intervention import (
    ChosenEdit,
    Continuations,
    EditedInput,
    InterventionResult,
    LayerEffect,
    SelfCheck,
)
from linlens.records.probe import Reproduction
from linlens.records.text import first_few
from linlens.torch import sites

_EXAMPLES = 8


def run_intervention(
    source: LoadedModel,
    sets: Sets[InputSet],
    settings: InterventionSettings,
    reproduce: Reproduction,
) -> InterventionResult:
    with (
        evaluating(source.model),
        TemporaryDirectory(prefix="linlens-", ignore_cleanup_errors=True) as folder,
    ):
        parts, layers, notes = _prepared(source, sets, settings)
        positive = _positive(parts.train.target, settings, notes)
        fitter = DirectionFitter(settings, positive, _given_directions(source, parts, layers, settings))
        setup = ModelSetup(source, parts, settings)
        runner = setup.make(positive)
        runner.find_answer_token(parts.validation)
        before = runner.sample_output(parts.validation)
        experiment = LayerExperiment(runner, parts, layers, fitter, folder)
        validation, test = experiment.fit()
        error = experiment.check(validation)
        tested = experiment.test(test, *experiment.choose(validation))
        generations = _generations(source, tested, runner.choice, sets.given, settings)
        if not runner.is_same(runner.sample_output(parts.validation), before):
            raise InputError(
                "The model's clean output is no longer what it was at the start; expected the same. It, or "
                "the measure, changes the model as it runs, so no effect could be trusted. Reload it."
            )
    effects, whole_passes = tested.effects, [layer for layer in layers if layer in runner.whole_passes]
    notes = [*parts.notes, *notes, *setup.notes, *_layer_notes(tested, settings)]
    return InterventionResult(
        verdict=use_verdict(tested.best, tested.layers, effects, settings, parts),
        model=source.name,
        revision=source.revision,
        how=settings.how,
        given_direction=bool(fitter.given),
        in_turn=settings.in_turn,
        measure=runner.measure.name,
        effect_meaning=runner.measure.effect_meaning,
        clean=effects.mean(effects.clean.value),
        best=tested.best,
        layers=tuple(tested.layers),
        strengths=tuple(tested.strengths),
        examples=tuple(_examples(tested, source)),
        generations=generations,
        given_rows=parts.given_rows,
        train_rows=len(parts.train) + len(parts.validation),
        validation_rows=len(parts.validation),
        test_rows=len(parts.test),
        test_groups=len(np.unique(parts.test.units)),
        skip_first=bool(source.options.skip_first),
        self_check=SelfCheck(error, tuple(map(sites.label_of, whole_passes))),
        notes=tuple(dict.fromkeys(notes)),
        reproduce=replace(reproduce, fingerprint=parts.fingerprint),
        edit=None if settings.how == "swap" else _for_editing(tested, runner, source.options.skip_first),
    )


def _prepared(
    source: LoadedModel, sets: Sets[InputSet], settings: InterventionSettings
) -> tuple[Parts, list[Layer], list[str]]:
    """Sets `skip_first` in the source's options where the first token is massive."""
    parts = parts_of(source, sets, settings)
    layers = layers_of(source.model, next(parts.train.batches(1))[1], settings.layers)
    is_open = isinstance(settings.tokens, str) and settings.tokens in ("all", "rest")
    if source.options.skip_first or not is_open or parts.train.feed.kind in ("image", "audio"):
        return parts, layers, []
    size = min(source.options.batch_size or _EXAMPLES, _EXAMPLES)
    ratio = next(
        parts.train.worked(size, lambda _, batch: sites.worst_first_token(source.model, batch, layers))
    )
    if ratio <= LARGEST_NORM_RATIO:
        return parts, layers, []
    said = f"The first token's state is up to {ratio:.0f} times as long as the others'"
    if settings.skip_first is False and settings.tokens == "all":
        return parts, layers, [f"{said}, and editing it inflates every effect. Leave skip_first out."]
    source.options = replace(source.options, skip_first=True)
    return parts_of(source, sets, settings), layers, [f"{said}, so it was left alone."]


def _given_directions(
    source: LoadedModel, parts: Parts, layers: list[Layer], settings: InterventionSettings
) -> dict[Layer, np.ndarray]:
    if not isinstance(settings.direction, dict):
        return {} if settings.direction is None else dict.fromkeys(layers, settings.direction)
    _, batch = next(parts.train.batches(1))
    by_point = {
        layers_of(source.model, batch, [name])[0].point: each for name, each in settings.direction.items()
    }
    return {layer: by_point[layer.point] for layer in layers}


def _for_editing(tested: EditsOnTest, runner: Runner, skip_first: bool | None) -> ChosenEdit:
    edit, tokens = tested.maker.for_editing(*tested.chosen), runner.choice.positions
    if tokens == (-1,) and runner.measure.layout.causal:
        edit.tokens = "generated"
    else:
        edit.tokens = "rest" if skip_first and tokens == sites.ALL_TOKENS else tokens
    return edit


def _generations(
    source: LoadedModel,
    tested: EditsOnTest,
    choice: TokenChoice,
    given: InputSet,
    settings: InterventionSettings,
) -> tuple[Continuations, ...]:
    if not settings.generate:
        return ()
    maker, tokens = tested.maker, choice.positions
    edits = [maker.real(*tested.chosen), *maker.controls(*tested.chosen, slice(1))]
    # New tokens are edited too if the choice runs on past the prompt's end.
    runs_on = tokens.stop is None if isinstance(tokens, slice) else -1 in tokens
    runs_on &= given.spans is None and given.positions is None and settings.role in (None, "assistant")
    rng = settings.generator("prompts")
    return tuple(
        continuations(source, maker.part, choice, edits, settings.generate, edits_new_tokens=runs_on, rng=rng)
    )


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
    code = len(names) - 1
    if asked is not None:
        code = target.names.index(asked) if asked in target.names else names.index(str(asked))
    if settings.direction is None:
        notes.append(f"A positive strength steers towards {target.names[code]!r}, and away from the others.")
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
    if settings.checks_removal and (found := listed(lambda each: is_readable(each) and not is_removed(each))):
        yield (
            f"At layer {found}, erasure was not shown to take {LEAST_REMOVED:.0%} of a probe's lead on fresh "
            "inputs, so the effect there may understate its use."
        )
    if settings.controls and (found := listed(lambda each: each.rank > 0 and not each.controls)):
        yield f"At layer {found}, little but the label varies, which leaves no room for controls."


def _examples(tested: EditsOnTest, source: LoadedModel) -> Iterator[EditedInput]:
    effects, outcome = tested.effects, tested.outcome
    clean, part, names = effects.clean, effects.part, class_names(source.model)
    moved = np.abs(outcome.margin - clean.margin)
    is_class = effects.measure.is_share and clean.answers.max() == 1
    if effects.measure.layout.mask_id is not None or effects.measure.layout.causal:
        tokenizer = source.processor() if isinstance(part.feed, TokenFeed) else None
        answers = {int(each) for each in (*clean.answer, *outcome.answer) if np.isfinite(each)}
        names = {each: tokenizer.decode(each) for each in answers} if tokenizer and is_class else {}

    def said(found: Any, place: int) -> str:
        answer = found.answer[place]
        return str(names.get(int(answer), int(answer))) if is_class else figure(found.value[place])

    for place in np.lexsort((-moved, -tested.sizes))[:_EXAMPLES]:
        if tested.sizes[place] > 0:
            label = None if part.by_word else part.target.decode(part.values[[place]]).tolist()[0]
            text = part.text(part.indices[place])
            yield EditedInput(part.number(place), text, label, said(clean, place), said(outcome, place))
