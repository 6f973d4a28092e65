"""An intervention in order: fit the directions, choose an edit on validation rows, and test it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from linlens.errors import InputError
from linlens.evaluation.samples import Sample
from linlens.experiments.intervene.directions import DirectionFitter, Directions, EditMaker
from linlens.experiments.intervene.edits import erasing
from linlens.experiments.intervene.effects import Effects, LabelTrend
from linlens.experiments.intervene.leakage import leakage_of, readability
from linlens.experiments.intervene.parts import Parts
from linlens.experiments.intervene.runner import Outcome, Runner
from linlens.experiments.intervene.settings import InterventionSettings
from linlens.experiments.intervene.states import States
from linlens.experiments.intervene.verdict import is_beyond_controls
from linlens.geometry.scores import scores_of
from linlens.models.layers import Layer
from linlens.records.intervention import LayerEffect
from linlens.records.progress import report_progress
from linlens.torch import sites

Setting = tuple[Layer, float]  # and a strength

# Choosing needs fewer inputs than testing, and every layer and strength costs a pass over them.
_MOST_CHOOSING_INPUTS = 0.5  # as a share of `max_test_rows`
_CHOOSING_CONTROLS = 1
# The band around the curve. Only the chosen edit meets all the controls.
_BAND_CONTROLS = 3
_MOST_PROBED_ROWS = 4000
# The swap of every direction is filed under this strength, which no edit has.
_WHOLE = 0.0


@dataclass(frozen=True, eq=False)
class EditsOnTest:
    """`best` is the `chosen` edit, and `sizes` its effect on each input."""

    effects: Effects
    layers: list[LayerEffect]
    strengths: list[LayerEffect]
    best: LayerEffect
    outcome: Outcome
    sizes: np.ndarray
    maker: EditMaker
    chosen: Setting


class LayerExperiment:
    """The clean states are kept in `folder`."""

    def __init__(
        self,
        runner: Runner,
        parts: Parts,
        layers: Sequence[Layer],
        fitter: DirectionFitter,
        folder: str,
    ) -> None:
        self.runner, self._parts, self._layers, self._fitter = runner, parts, layers, fitter
        self._settings: InterventionSettings = fitter.settings
        self._trend = LabelTrend(parts.validation, runner, fitter.positive)
        self._folder = folder
        self._fitted: dict[Layer, Directions] = {}  # without the validation rows
        self._refitted: dict[Layer, Directions] = {}
        self._probes: dict[Layer, dict[str, Any]] = {}

    def fit(self) -> tuple[States, States]:
        """Returns the clean states of the validation and the test rows."""
        parts = {name: getattr(self._parts, name) for name in ("train", "validation", "test")}
        clean = [
            self.runner.states(part, self._layers, self._folder, f"Reading {name} states", {})
            for name, part in parts.items()
        ]
        for done, layer in enumerate(self._layers):
            states = clean
            if self._settings.in_turn and done:
                before = {each: erasing(found.erasure) for each, found in self._fitted.items()}
                stage = f"Reading layer {sites.label_of(layer)} after the erasures"
                states = [
                    self.runner.states(part, [layer], self._folder, stage, before) for part in parts.values()
                ]
            report_progress("Fitting directions and probes", done, len(self._layers))
            self._fit_layer(
                layer, [each.sample(layer) for each in states], [each.sample(layer) for each in clean]
            )
        report_progress("Fitting directions and probes", 1, 1)
        return clean[1], clean[2]

    def _fit_layer(self, layer: Layer, samples: list[Sample], clean: list[Sample]) -> None:
        """The test meets directions that were refitted with the validation rows, as a probe is.

        What leaks is measured without them, since the probe needs rows of its own, and so errs on the high
        side. Erasers in turn each rest on those before, and are not refitted.
        """
        (train, validation, test), fitter, settings = samples, self._fitter, self._settings
        moments, seed = fitter.moments(train), settings.seed
        count = min(settings.controls, _CHOOSING_CONTROLS)
        fitted = self._fitted[layer] = fitter.fit(layer, moments, [train], count, "choosing")
        rows = [train] if settings.in_turn else [train, validation]
        moments = moments if settings.in_turn else moments + fitter.moments(validation)
        self._refitted[layer] = fitter.fit(layer, moments, rows, settings.controls, "controls")
        probes = self._probes[layer] = dict[str, Any](readable=None)
        probed = [_few(clean[0]), _few(clean[2])]
        if layer in fitter.given:
            # That the label can be read elsewhere in the layer says nothing about this direction.
            probed = [
                Sample.of(each, scores_of(each.rows, fitted.erasure.filters, np.zeros(1))) for each in probed
            ]
        with suppress(InputError):  # a probe refuses rows that are too few to hold any out
            probes["readable"] = readability(probed[0], probed[1], seed)
            if settings.checks_removal:
                probes["leakage"] = leakage_of(fitted.erasure, _few(validation), _few(test), seed)

    def choose(self, states: States) -> tuple[Setting, dict[Layer, float]]:
        """The edit that most exceeds its control on the validation rows, and each layer's best strength."""
        settings = self._settings
        candidates = [(layer, strength) for layer in self._layers for strength in settings.strengths]
        if len(candidates) == 1:
            return candidates[0], dict(candidates)
        most = settings.max_test_rows and int(settings.max_test_rows * _MOST_CHOOSING_INPUTS)
        places = states.part.sample(most, settings.generator("choosing"))
        maker = EditMaker(self._fitted, states, settings, places)
        effects, outcomes = self._run(maker, candidates, slice(None), "Choosing on validation rows")

        def merit(candidate: Setting) -> tuple[bool, float, float]:
            real, *controls = outcomes[candidate]
            towards = candidate[1] * self._fitted[candidate[0]].sign
            return bool(controls), effects.excess(real, controls, towards), -abs(towards)

        ranked = sorted(candidates, key=merit)
        return ranked[-1], dict(ranked)

    def test(self, states: States, chosen: Setting, strengths: dict[Layer, float]) -> EditsOnTest:
        settings, maker = self._settings, EditMaker(self._refitted, states, self._settings)
        curve = [(layer, strengths[layer]) for layer in self._layers]
        dose = [(chosen[0], strength) for strength in settings.strengths]
        band = slice(_BAND_CONTROLS)
        effects, outcomes = self._run(
            maker, list(dict.fromkeys(curve + dose)), band, "Editing the test rows", wholes=True
        )

        def effect_of(candidate: Setting) -> LayerEffect:
            (layer, strength), (real, *controls) = candidate, outcomes[candidate]
            whole = outcomes.get((layer, _WHOLE))
            return LayerEffect(
                layer=sites.label_of(layer),
                module=layer.name,
                rank=self._refitted[layer].erasure.rank,
                whole=effects.whole_swap(whole[0]) if whole else None,
                strength=strength if settings.how == "steer" else None,
                **effects.figures(real, controls, strength * self._refitted[layer].sign),
                **self._probes[layer],
            )

        # More controls can only raise the greatest, so they are spared where the first few already match it.
        more = maker.controls(*chosen, slice(_BAND_CONTROLS, None))
        if more and is_beyond_controls(effect_of(chosen)):
            outcomes[chosen] += self.runner.run(maker.part, more, "Running the other controls")[1:]
        found = {candidate: effect_of(candidate) for candidate in curve + dose}
        by_strength = [found[each] for each in dose if settings.how == "steer"]
        outcome, by_layer = outcomes[chosen][0], [found[each] for each in curve]
        sizes = effects.per_input(outcome, chosen[1] * self._refitted[chosen[0]].sign)
        return EditsOnTest(effects, by_layer, by_strength, found[chosen], outcome, sizes, maker, chosen)

    def check(self, states: States) -> float:
        maker = EditMaker(self._fitted, states, self._settings)
        return self.runner.check(states.part, [maker.real(layer, 1.0) for layer in self._layers])

    def _run(
        self,
        maker: EditMaker,
        candidates: list[Setting],
        controls: slice,
        stage: str,
        *,
        wholes: bool = False,
    ) -> tuple[Effects, dict[Setting, list[Outcome]]]:
        """For each candidate, its own outcome and then its controls'."""
        grouped = {each: [maker.real(*each), *maker.controls(*each, controls)] for each in candidates}
        if wholes and self._settings.how == "swap":
            grouped |= {(layer, _WHOLE): [maker.whole_swap(layer)] for layer in self._layers}
        found = iter(
            self.runner.run(maker.part, [edit for group in grouped.values() for edit in group], stage)
        )
        effects = Effects(
            self.runner.measure, self._settings.how, maker.part, next(found), self._trend, maker.partners
        )
        return effects, {each: [next(found) for _ in group] for each, group in grouped.items()}


def _few(sample: Sample) -> Sample:
    count = min(len(sample), _MOST_PROBED_ROWS)
    return sample.take(np.linspace(0, len(sample) - 1, count, dtype=np.intp))
