"""The verdict, from the test rows at the one edit that validation chose.

"used" needs three things. The label can be read at that layer, at the probe's one in a thousand. The effect's
interval lies above 0. And so does that of its excess over the greatest of 19 controls: an edit that is no
different from them is the greatest one time in twenty, and clearly the greatest less often still.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from linlens.evaluation import metrics
from linlens.experiments.intervene import measures
from linlens.experiments.intervene.effects import Effects
from linlens.experiments.intervene.parts import Parts
from linlens.experiments.intervene.settings import CONTROLS, InterventionSettings
from linlens.records.finding import figure
from linlens.records.intervention import LayerEffect, UseVerdict
from linlens.records.text import counted

# An erasure has failed where a refitted probe keeps more than this share of its lead.
LEAST_REMOVED = 0.5
_ROUNDING = 1e-12
_FEW_CHANGED = 0.1
_SIZES = ((0.5, "large"), (0.1, "moderate"), (-math.inf, "small"))

_DIRECTION_ONLY = (
    "This is about a direction that carries the label, and whatever goes with the label in these inputs "
    "moves with it. It holds for this measure and these tokens."
)
_DORMANT = " An added or swapped component can also wake a pathway that clean inputs leave idle."
_NOT_UNUSED = (
    "This does not show that the model ignores the label: another pathway may make up for the edit, or the "
    "label may act non-linearly, at other tokens, or on another measure."
)
_NO_CONCLUSION = "Nothing follows about use, either way."


def is_beyond_controls(effect: LayerEffect) -> bool:
    return effect.interval[0] > 0 and (effect.excess is None or effect.excess.interval[0] > 0)


def is_removed(effect: LayerEffect) -> bool:
    return effect.leakage is not None and (effect.leakage.removed or 0) >= LEAST_REMOVED


def is_readable(effect: LayerEffect) -> bool:
    return effect.readable is not None and effect.readable.accessible


def use_verdict(
    best: LayerEffect,
    layers: Sequence[LayerEffect],
    effects: Effects,
    settings: InterventionSettings,
    parts: Parts,
) -> UseVerdict:
    evidence, readable = _evidence(best, effects, settings), [each for each in layers if is_readable(each)]
    if parts.cut:
        evidence += f" The model read only the start of {parts.cut:,} of the {parts.given_rows:,} texts."
    along = "" if settings.direction is None else " along this direction"

    def cannot_tell(reason: str, advice: str) -> UseVerdict:
        headline = f"It cannot be told whether the model uses the label: {reason}."
        return UseVerdict("cannot_tell", headline, evidence, f"{_NO_CONCLUSION} {advice}")

    if not parts.is_independent:
        reason = "the test inputs are copies of training inputs, or share their groups"
        return cannot_tell(reason, "Hold out inputs that are new to the directions.")
    if (inability := _inability(effects)) is not None:
        return cannot_tell(inability, "Choose a model that can do the task, or another measure.")
    edited = layers[: layers.index(best) + 1] if settings.in_turn else [best]
    if is_beyond_controls(best) and any(map(is_readable, edited)):
        if best.controls >= CONTROLS:
            edit = _edit(best, settings)
            headline = (
                f"The model uses the label{along}: {edit[0].lower()}{edit[1:]} {_in_words(best, effects)}."
            )
            limits = _DIRECTION_ONLY + (_DORMANT if settings.how != "erase" else "")
            return UseVerdict("used", headline, evidence, limits)
        if best.controls < min(settings.controls, CONTROLS):
            reason = "little but the label varies at this layer, which leaves no room for controls"
            return cannot_tell(reason, "Choose a wider layer.")
        reason = (
            f"the edit has an effect, but {counted(best.controls, 'control')} cannot rule out that any would"
        )
        return cannot_tell(reason, f"Use at least {CONTROLS}.")
    if all(each.readable is None for each in layers):
        return cannot_tell("no probe could be fitted to these states", "Add inputs, or choose other tokens.")
    if not readable:
        headline = f"There is no evidence that the model uses the label, which no probe could read{along}"
        return UseVerdict("no_evidence", f"{headline} at these layers.", evidence, _NOT_UNUSED)
    if settings.checks_removal and not any(map(is_removed, readable)):
        reason = "the erasure was not shown to remove it from fresh inputs"
        return cannot_tell(reason, "An eraser needs several times as many inputs as the layer has features.")
    headline = f"The label can be read from the model's states{along}, but there is no evidence"
    return UseVerdict("no_evidence", f"{headline} that the model uses it.", evidence, _NOT_UNUSED)


def _inability(effects: Effects) -> str | None:
    measure, clean, part = effects.measure, effects.clean, effects.part
    if isinstance(measure, measures.Accuracy):
        agreement = metrics.agreement(measure.classes[part.values], clean.answer.astype(np.intp))
        if effects.sampling.interval(agreement)[0] <= _ROUNDING:
            return f"its own answers, with an accuracy of {clean.value.mean():.3f}, are no better than chance"
    elif isinstance(measure, measures.LogitDifference) and not effects.follows_label:
        return "its own logit difference does not follow the label"
    elif isinstance(measure, measures.TokenLoss):
        if not 0 < effects.mean(clean.value) < math.log(measure.vocabulary):
            return "it predicts these tokens no better than a uniform guess"
    elif isinstance(measure, measures.Agreement):
        if clean.answers.max() == 1 and not np.ptp(clean.answer):
            return "it gives every input the same answer"
    elif isinstance(measure, measures.OwnFunction) and not measure.extras and not np.ptp(clean.value):
        return "its measure is the same for every input"
    return None


def _in_words(best: LayerEffect, effects: Effects) -> str:
    """A measure can move far against its own spread while the model's answers stay as they are."""
    measure = effects.measure
    if measure.is_share or (best.changed or 0) >= _FEW_CHANGED:
        return f"has a {next(word for least, word in _SIZES if _size(best, effects) >= least)} effect"
    said = f"moves the {measure.name} by {figure(best.effect)}"
    if best.changed is None:
        return said
    return (
        f"{said}, and changes {f'{best.changed:.1%} of the predictions' if best.changed else 'no prediction'}"
    )


def _size(best: LayerEffect, effects: Effects) -> float:
    """The effect as a share of the lead over a constant answer, the perplexity, or the measure's spread."""
    measure, clean = effects.measure, effects.clean
    if isinstance(measure, measures.TokenLoss):
        return math.expm1(min(best.effect, 1))
    if measure.is_share:
        constant = effects.part.values if isinstance(measure, measures.Accuracy) else clean.answer
        room = effects.mean(clean.value) - np.unique(constant, return_counts=True)[1].max() / len(constant)
    else:
        room = np.abs(clean.value - clean.value.mean()).mean()
    return best.effect / room if room > 0 else best.effect


def _edit(best: LayerEffect, settings: InterventionSettings) -> str:
    place = f"{'in turn up to' if settings.in_turn else 'at'} layer {best.layer}"
    if settings.how == "steer":
        return f"Steering along it by {best.strength:+g} {place}"
    return f"{'Erasing' if settings.how == 'erase' else 'Swapping'} it {place}"


def _evidence(best: LayerEffect, effects: Effects, settings: InterventionSettings) -> str:
    measure = effects.measure
    spelled = (lambda value: f"{value:z.3f}") if measure.is_share else figure
    if isinstance(measure, measures.Agreement):
        said = f"changes {best.effect:.1%} of the predictions"
    else:
        said = (
            f"takes the {measure.name} from {spelled(effects.mean(effects.clean.value))} to "
            f"{spelled(best.edited)}"
        )
    low, high = map(spelled, best.interval)
    said = (
        f"{_edit(best, settings)} {said} on {counted(len(effects.part), 'test input')} "
        f"({measure.effect_meaning}: {spelled(best.effect)}, 95% interval {low} to {high})."
    )
    if best.null is not None and best.null_range is not None:
        said += (
            f" {counted(best.controls, 'control')} of the same size: {spelled(best.null)} on average, and at "
            f"most {spelled(best.null_range[1])}."
        )
    return said
