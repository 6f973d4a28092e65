"""Run a cohort clean and under each arm's edits, and keep a few numbers for each input."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from linlens.errors import InputError
from linlens.experiments.intervene.edits import Arm, at_strength_zero
from linlens.experiments.intervene.measures import Measure, Reading, logits_of
from linlens.experiments.intervene.replay import Replay
from linlens.experiments.intervene.splits import Cohort
from linlens.experiments.intervene.states import Shown, TokenChoice
from linlens.models.forward import first_weight
from linlens.models.layers import Layer
from linlens.records.progress import listening, report_progress
from linlens.records.text import first_few

CLEAN_STAGE = "Running the clean model"
_CHECKED_INPUTS = 3
# A vocabulary's worth of logits for a whole batch does not fit in the processor's cache. This many do.
_VALUES_AT_ONCE = 1 << 18
# Outputs of the same computation may differ by this share of the largest on a device, or by their last bits.
_SAME_OUTPUT = 1e-4


@dataclass(frozen=True, eq=False)
class Outcome:
    """One entry for each input. `answer` is its last prediction, of which it has `answers`. NaN is none."""

    value: np.ndarray
    lean: np.ndarray
    changed: np.ndarray
    damage: np.ndarray
    answer: np.ndarray
    answers: np.ndarray


@dataclass(eq=False)
class Bench:
    """A model under a measure. Without `padded`, each batch holds inputs of one length."""

    model: nn.Module
    measure: Measure
    choice: TokenChoice
    batch_size: int | None
    padded: bool
    whole_passes: set[Layer] = field(default_factory=set)  # where cached states gave another output

    def run(self, cohort: Cohort, arms: Sequence[Arm], stage: str) -> list[Outcome]:
        """The clean outcome, and then each arm's."""
        table, done = np.empty((len(arms) + 1, 6, len(cohort))), 0
        with Replay(self.model, {layer.point for arm in arms for layer in arm}) as replay:
            for places, batch in cohort.batches(self.batch_size, padded=self.padded):
                shown = Shown(cohort, places, batch, self.choice)
                clean = self.measure.read(replay.clean(self.measure.prepared(shown)), shown, None)
                table[0][:, places] = _compared(clean, clean, shown)
                for number, arm in enumerate(arms, 1):
                    report_progress(stage, done + len(places) * number / len(table), len(cohort))
                    output = replay.edited(shown.changes(arm), whole=not self.whole_passes.isdisjoint(arm))
                    table[number][:, places] = _compared(
                        self.measure.read(output, shown, clean), clean, shown
                    )
                done += len(places)
                report_progress(stage, done, len(cohort))
        return [Outcome(*figures) for figures in table]

    def sample_output(self, cohort: Cohort) -> Any:
        with Replay(self.model, ()) as replay:
            return logits_of(replay.clean(self.measure.prepared(self._sample(cohort))))

    def check(self, cohort: Cohort, arms: Sequence[Arm]) -> float:
        """On a few inputs, strength 0 must change nothing. Returns what it changed, as a share.

        Where an edit from cached states is not that of a whole pass, whole passes are run from then on.
        """
        shown, errors = self._sample(cohort), [0.0]
        with Replay(self.model, {layer.point for arm in arms for layer in arm}) as replay:
            clean = logits_of(replay.clean(self.measure.prepared(shown)))
            for arm in arms:
                whole = logits_of(replay.edited(shown.changes(arm), whole=True))
                try:
                    reused = logits_of(replay.edited(shown.changes(arm)))
                except Exception:  # whatever a model raises when a step that it relies on is left out
                    reused = None
                if differs := not self.is_same(reused, whole):
                    self.whole_passes.update(arm)
                nothing = {layer: at_strength_zero(shift) for layer, shift in arm.items()}
                errors.append(_error(logits_of(replay.edited(shown.changes(nothing), whole=differs)), clean))
                if errors[-1] > self._tolerance:
                    raise InputError(
                        f"An edit of strength 0 at {[*arm][-1].point.name!r} changed the output by "
                        f"{errors[-1]:.2g} of its size; expected no change. The model's passes differ even "
                        "in evaluation mode, so no effect could be trusted. Switch off its noise or its "
                        "memory."
                    )
        return max(errors)

    def ignores_padding(self, cohort: Cohort) -> bool:
        """Whether the shortest input reads the same beside the longest as it does alone."""
        lengths = cohort.labels.feed.lengths[cohort.indices]
        if not np.ptp(lengths) or self.batch_size == 1:
            return True
        pair = cohort.take(np.sort([lengths.argmin(), lengths.argmax()]))
        with listening(None):
            (together,), (alone,) = (replace(self, batch_size=size).run(pair, [], "") for size in (2, 1))
        return self.is_same(torch.from_numpy(together.lean), torch.from_numpy(alone.lean))

    def is_same(self, output: Any, expected: Any) -> bool:
        return _error(output, expected) <= self._tolerance

    @property
    def _tolerance(self) -> float:
        return max(_SAME_OUTPUT, 2 * torch.finfo(first_weight(self.model).dtype).eps)

    def _sample(self, cohort: Cohort) -> Shown:
        size = min(self.batch_size or _CHECKED_INPUTS, _CHECKED_INPUTS)
        return Shown(cohort, *next(cohort.batches(size, padded=self.padded)), self.choice)


def _error(output: Any, expected: Any) -> float:
    if expected is None:
        raise InputError("The model's output holds no tensor; expected one, or a tuple or dict that has one.")
    if output is None or output.shape != expected.shape:
        return np.inf
    # A model may rule a class out with minus infinity.
    output, expected = (each.float().nan_to_num(0, 0, 0) for each in (output, expected))
    return float((output - expected).abs().max() / expected.abs().max().clamp(min=torch.finfo().tiny))


def _divergences(clean: Reading, edited: Reading) -> torch.Tensor:
    """KL(clean || edited) for each answer."""
    assert clean.rest is not None and edited.rest is not None
    rows = max(_VALUES_AT_ONCE // clean.rest.shape[1], 1)
    parts = zip(*(each.split(rows) for each in (clean.chances, clean.rest, edited.rest)), strict=True)
    return torch.cat([(before - after).mul_(chances).nansum(1) for chances, before, after in parts])


def _compared(reading: Reading, clean: Reading, shown: Shown) -> np.ndarray:
    """The fields of an `Outcome`."""
    count, answers = len(shown.places), reading.answers
    if not np.isfinite(reading.value).all() or (answers is not None and answers.logits.sum().isnan()):
        raise InputError(
            f"The {'clean' if reading is clean else 'edited'} output or its measure is NaN or infinite in "
            f"the batch of inputs {first_few(shown.indices.tolist())}; expected finite numbers. Check the "
            "measure, steer less, or run in float32."
        )
    figures = np.full((6, count), np.nan)
    figures[:2] = reading.value, reading.lean
    if answers is not None and clean.answers is not None and clean.rest is not None:
        predictions, inputs = answers.predictions, answers.inputs.numpy()
        figures[2] = answers.mean(predictions != clean.answers.predictions, count)
        figures[3] = answers.mean(_divergences(clean, reading), count)
        figures[4, inputs] = predictions.cpu().numpy()
        figures[5] = np.bincount(inputs, minlength=count)
    return figures
