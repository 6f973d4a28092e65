"""Run the model on a part of the inputs: to read its states, or to measure it clean and under edits."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import torch
from torch import nn

from linlens.errors import InputError
from linlens.experiments.intervene.edits import Edit, at_strength_zero
from linlens.experiments.intervene.measures import (
    Logits,
    Measure,
    Measurement,
    OwnFunction,
    TokenLoss,
    logits_of,
)
from linlens.experiments.intervene.parts import Part
from linlens.experiments.intervene.replay import Replay, after_last_attention, only_at
from linlens.experiments.intervene.states import PartBatch, States, TokenChoice
from linlens.models.batches import Batch
from linlens.models.forward import ModelError, first_weight, is_hugging_face
from linlens.models.hooks import HookPoint, hooked, read_states, states_in
from linlens.models.layers import Layer
from linlens.models.positions import positions_of
from linlens.records.progress import listening, report_progress
from linlens.records.text import first_few
from linlens.torch import sites

CLEAN_STAGE = "Running the clean model"
_CHECKED_INPUTS = 3
# Outputs of the same computation may differ by this share of the largest on a device, or by their last bits.
_SAME_OUTPUT = 1e-4


@dataclass(frozen=True, eq=False)
class Outcome:
    """One entry for each input. `answer` is its last prediction, of which it has `answers`. NaN is none."""

    value: np.ndarray
    margin: np.ndarray
    changed: np.ndarray
    damage: np.ndarray
    answer: np.ndarray
    answers: np.ndarray


@dataclass(eq=False)
class Runner:
    """A model under a measure. Without `padded`, each batch holds inputs of one length."""

    model: nn.Module
    measure: Measure
    choice: TokenChoice
    batch_size: int | None
    padded: bool
    whole_passes: set[Layer] = field(default_factory=set)  # where cached states gave another output
    answer_token: int = 0  # the only one that the `tokenwise` layers compute in an edited pass
    tokenwise: Sequence[nn.Module] = ()

    def run(self, part: Part, edits: Sequence[Edit], stage: str) -> list[Outcome]:
        """The clean outcome, and then each edit's."""
        table, done = np.empty((len(edits) + 1, 6, len(part))), 0
        with Replay(self.model, {layer.point for edit in edits for layer in edit}) as replay:

            def measure(batch: PartBatch) -> None:
                places = batch.places
                clean = self.measure.read(replay.clean(self.measure.prepared(batch)), batch, None)
                table[0][:, places] = _compared(clean, clean, batch)
                for number, edit in enumerate(edits, 1):
                    report_progress(stage, done + len(places) * number / len(table), len(part))
                    output = self._edited(replay, batch, edit)
                    table[number][:, places] = _compared(
                        self.measure.read(output, batch, clean), clean, batch
                    )

            for batch in self._worked(part, measure):
                done += len(batch.places)
                report_progress(stage, done, len(part))
        return [Outcome(*figures) for figures in table]

    def _edited(self, replay: Replay, batch: PartBatch, edit: Edit) -> Any:
        def answering(length: int) -> torch.Tensor:
            return sites.token_mask((self.answer_token,), positions_of(batch.attended(length)))

        # An edit within or after the last block would meet the zeros, unless it starts from cached states.
        whole = not self.whole_passes.isdisjoint(edit)
        needs_all = whole or len(edit) > 1 or any(layer.is_named for layer in edit)
        with only_at(() if needs_all else self.tokenwise, answering):
            return replay.edited(batch.changes(edit), whole=whole)

    def find_answer_token(self, part: Part) -> None:
        """Try on a few inputs whether the first or the last token alone gives the answers."""
        # Elsewhere the tokens that are read differ from input to input, so a few would prove nothing.
        is_fixed = self.measure.layout.mask_id is None and is_hugging_face(self.model)
        if not is_fixed or isinstance(self.measure, TokenLoss | OwnFunction):
            return
        batch, layout = self._sample(part), self.measure.layout
        self.tokenwise = after_last_attention(self.model, next(part.batches(1))[1])
        with Replay(self.model, ()) as replay, suppress(ModelError):
            expected = layout.answers(replay.clean(self.measure.prepared(batch)), batch)
            for self.answer_token in (0, -1):
                found = layout.answers(self._edited(replay, batch, {}), batch)
                if found and expected and _error(found.logits, expected.logits) <= _SAME_OUTPUT:
                    return
        self.tokenwise = ()

    def states(self, part: Part, layers: Sequence[Layer], folder: str, stage: str, before: Edit) -> States:
        """One pass, as far as the last of these layers, with the edit `before` them made."""
        by_point, labels, done, own = {each.point: each for each in layers}, [], 0, Path(mkdtemp(dir=folder))
        paths = {layer: own / str(number) for number, layer in enumerate(layers)}
        rows: dict[Layer, np.ndarray] = {}  # written once the whole pass has found room

        def read(batch: PartBatch) -> None:
            def keep(point: HookPoint, states: torch.Tensor) -> None:
                rows[by_point[point]] = batch.rows(by_point[point], states_in(states, point)).copy()

            report_progress(stage, done, len(part))
            with hooked(self.model, batch.changes(before), edits=True):
                read_states(self.model, batch.tensors, by_point, keep)

        for batch in self._worked(part, read):
            for layer, own_rows in rows.items():
                with paths[layer].open("ab") as file:
                    file.write(own_rows.tobytes())
            labels.append(batch.row_labels())
            done += len(batch.places)
        report_progress(stage, done, done)
        return States(part, paths, *map(np.concatenate, zip(*labels, strict=True)))

    def sample_output(self, part: Part) -> Any:
        with Replay(self.model, ()) as replay:
            return logits_of(replay.clean(self.measure.prepared(self._sample(part))))

    def check(self, part: Part, edits: Sequence[Edit]) -> float:
        """On a few inputs, strength 0 must change nothing. Returns what it changed, as a share.

        Where an edit from cached states is not that of a whole pass, whole passes are run from then on.
        """
        batch, errors = self._sample(part), [0.0]
        with Replay(self.model, {layer.point for edit in edits for layer in edit}) as replay:
            clean = logits_of(replay.clean(self.measure.prepared(batch)))
            for edit in edits:
                whole = logits_of(replay.edited(batch.changes(edit), whole=True))
                try:
                    reused = logits_of(replay.edited(batch.changes(edit)))
                except Exception:  # whatever a model raises when a step that it relies on is left out
                    reused = None
                if differs := not self.is_same(reused, whole):
                    self.whole_passes.update(edit)
                nothing = {layer: at_strength_zero(shift) for layer, shift in edit.items()}
                errors.append(_error(logits_of(replay.edited(batch.changes(nothing), whole=differs)), clean))
                if errors[-1] > self._tolerance:
                    raise InputError(
                        f"An edit of strength 0 at {[*edit][-1].point.name!r} changed the output by "
                        f"{errors[-1]:.2g} of its size; expected no change. The model's passes differ even "
                        "in evaluation mode, so no effect could be trusted. Switch off its noise or its "
                        "memory."
                    )
        return max(errors)

    def ignores_padding(self, part: Part) -> bool:
        """Whether the shortest input reads the same beside the longest as it does alone."""
        lengths = part.feed.lengths[part.indices]
        if not np.ptp(lengths) or self.batch_size == 1:
            return True
        pair = part.take(np.sort([lengths.argmin(), lengths.argmax()]))
        with listening(None):
            (together,), (alone,) = (replace(self, batch_size=size).run(pair, [], "") for size in (2, 1))
        if part.feed.room < 2 * lengths.max():  # the two did not fit in one batch
            return False
        return self.is_same(torch.from_numpy(together.margin), torch.from_numpy(alone.margin))

    def is_same(self, output: Any, expected: Any) -> bool:
        return _error(output, expected) <= self._tolerance

    @property
    def _tolerance(self) -> float:
        return max(_SAME_OUTPUT, 2 * torch.finfo(first_weight(self.model).dtype).eps)

    def _sample(self, part: Part) -> PartBatch:
        size = min(self.batch_size or _CHECKED_INPUTS, _CHECKED_INPUTS)
        return PartBatch(part, *next(part.batches(size, padded=self.padded)), self.choice)

    def _worked(self, part: Part, work: Callable[[PartBatch], None]) -> Iterator[PartBatch]:
        """Each batch, once `work` is done on it."""

        def on(places: np.ndarray, tensors: Batch) -> PartBatch:
            work(batch := PartBatch(part, places, tensors, self.choice))
            return batch

        return part.worked(self.batch_size, on, padded=self.padded)


def _error(output: Any, expected: Any) -> float:
    if expected is None:
        raise InputError("The model's output holds no tensor; expected one, or a tuple or dict that has one.")
    if output is None or output.shape != expected.shape:
        return np.inf
    # A model may rule a class out with minus infinity.
    output, expected = (each.float().nan_to_num(0, 0, 0) for each in (output, expected))
    return float((output - expected).abs().max() / expected.abs().max().clamp(min=torch.finfo().tiny))


def _compared(measured: Measurement, clean: Measurement, batch: PartBatch) -> np.ndarray:
    """The fields of an `Outcome`."""
    count, answers = len(batch.places), measured.answers
    if not np.isfinite(measured.value).all() or (
        isinstance(answers, Logits) and answers.logits.sum().isnan()
    ):
        raise InputError(
            f"The {'clean' if measured is clean else 'edited'} output or its measure is NaN or infinite in "
            f"the batch of inputs {first_few(batch.indices.tolist())}; expected finite numbers. Check the "
            "measure, steer less, or run in float32."
        )
    figures = np.full((6, count), np.nan)
    figures[:2] = measured.value, measured.margin
    if answers is not None and clean.answers is not None and clean.rest is not None:
        predictions, inputs = answers.predictions, answers.inputs.numpy()
        figures[2] = answers.mean(predictions != clean.answers.predictions, count)
        divergences = (
            clean.divergences_of(measured.rest) if measured.divergences is None else measured.divergences
        )
        figures[3] = answers.mean(divergences, count)
        figures[4, inputs] = predictions.cpu().numpy()
        figures[5] = np.bincount(inputs, minlength=count)
    return figures
