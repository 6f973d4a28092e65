"""The tokens that an edit touches, and their clean states, which are streamed to disk.

A *row* is what has one label: the mean of an input's chosen tokens, or one piece of a labelled word.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import torch
from torch import nn

from linlens.errors import InputError
from linlens.evaluation.samples import Sample
from linlens.experiments.intervene.edits import Arm, Touched
from linlens.experiments.intervene.splits import Cohort
from linlens.models.batches import Batch
from linlens.models.first_token import LARGEST_NORM_RATIO
from linlens.models.forward import forward
from linlens.models.hooks import Hook, HookPoint, hooked, read_states, states_in
from linlens.models.layers import Layer
from linlens.models.positions import positions_of
from linlens.records.progress import report_progress
from linlens.records.text import first_few
from linlens.rows import as_rows
from linlens.torch import sites


@dataclass(frozen=True)
class TokenChoice:
    """Positions; or, with `mask_id`, wherever a masked language model has its mask token."""

    positions: sites.Tokens
    mask_id: int | None = None


@dataclass(frozen=True, eq=False)
class Shown:
    """One batch of a cohort. `places` are its inputs' positions in the cohort."""

    cohort: Cohort
    places: np.ndarray
    batch: Batch
    choice: TokenChoice
    _found: dict[int, tuple[torch.Tensor, torch.Tensor]] = field(default_factory=dict, init=False)

    @property
    def indices(self) -> np.ndarray:
        return self.cohort.indices[self.places]

    def attended(self, length: int) -> torch.Tensor:
        """[B, T]: what is not padding."""
        attention = self.batch.keywords.get("attention_mask")
        if attention is None or attention.shape != (len(self.places), length):
            return torch.ones(len(self.places), length, dtype=torch.bool)
        return attention.bool().cpu()

    def touched(self, layer: Layer, states: torch.Tensor) -> tuple[Touched, torch.Tensor]:
        """The chosen tokens, and their places among the batch's B * T."""
        if states.ndim < 2 or len(states) != len(self.places) or layer.feature_axis is None:
            raise InputError(
                f"Layer {layer.name!r} has shape {list(states.shape)} for {len(self.places)} inputs; "
                "expected [B, D], [B, T, D] or [B, C, H, W], with the batch first and the features on one "
                "axis. Choose other layers."
            )
        tokens = _by_token(layer, states)
        length = tokens.shape[1] if states.ndim == 3 else -tokens.shape[1]
        if length not in self._found:
            self._found[length] = self._places(layer, length)
        at, rows = (each.to(states.device) for each in self._found[length])
        values = tokens.flatten(0, 1)[at].to(torch.promote_types(states.dtype, torch.float32))
        return Touched(values, at // tokens.shape[1], rows, self.places), at

    def changes(self, arm: Arm) -> dict[HookPoint, Hook]:
        def change_at(layer: Layer) -> Hook:
            def change(_: HookPoint, states: torch.Tensor) -> torch.Tensor:
                touched, at = self.touched(layer, states)
                tokens = _by_token(layer, states).clone(memory_format=torch.contiguous_format)
                tokens.flatten(0, 1)[at] = (touched.values + arm[layer](touched)).to(states.dtype)
                axis = layer.features[0]
                return tokens.reshape(states.movedim(axis, -1).shape).movedim(-1, axis).contiguous()

            return change

        return {layer.point: change_at(layer) for layer in arm}

    def _places(self, layer: Layer, length: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Each chosen token's place, and its row within its input. A negative length counts grid cells."""
        batch, count = self.batch, len(self.places)
        given = batch.mask if batch.pieces is None else batch.keywords["input_ids"]
        if (batch.pieces is not None or length > 0) and given is not None and given.shape[1] != length:
            raise InputError(
                f"Layer {layer.name!r} does not have the inputs' {given.shape[1]} tokens; expected "
                "[B, T, D], so that they can be told from the padding. Choose other layers."
            )
        if batch.pieces is not None:
            at = batch.pieces[batch.mask]
            owners = at // length
            return at, torch.arange(len(at)) - torch.searchsorted(owners, owners)
        if length < -1 and self.choice.positions != sites.ALL_TOKENS:
            raise InputError(f"Layer {layer.name!r} is a grid; expected tokens='all' with it.")
        chosen = torch.ones(count, -length, dtype=torch.bool) if length < 0 else self._chosen(length)
        if not chosen.any(1).all():
            raise InputError(
                f"Input {self.indices[int(chosen.any(1).int().argmin())]} has none of the chosen tokens; "
                "expected at least one in each. Choose other tokens, or drop such inputs."
            )
        at = chosen.flatten().nonzero()[:, 0]
        return at, torch.zeros_like(at)

    def _chosen(self, length: int) -> torch.Tensor:
        batch, positions = self.batch, positions_of(self.attended(length))
        chosen = sites.token_mask(self.choice.positions, positions) & (positions >= int(batch.skip_first))
        if self.choice.mask_id is not None:
            chosen &= token_ids(batch).cpu() == self.choice.mask_id
        return chosen if batch.mask is None else chosen & batch.mask

    def row_labels(self) -> tuple[np.ndarray, np.ndarray]:
        """For each row, its label and its input's place in the cohort."""
        labels, mask = self.cohort.labels, self.batch.mask
        if self.batch.pieces is None or mask is None:
            return self.cohort.values[self.places], self.places
        words = np.concatenate([np.arange(*labels.bounds[index : index + 2]) for index in self.indices])
        places, pieces = np.repeat(self.places, labels.feed.rows[self.indices]), mask.sum(1).numpy()
        return np.repeat(labels.target.values[words], pieces), np.repeat(places, pieces)


def token_ids(batch: Batch) -> torch.Tensor:
    return batch.arguments[0] if batch.arguments else batch.keywords["input_ids"]


def _by_token(layer: Layer, states: torch.Tensor) -> torch.Tensor:
    """[B, T, D]. A vector is one token, and so is each cell of a grid."""
    moved = states.movedim(layer.features[0], -1)
    return moved.reshape(len(states), -1, moved.shape[-1])


@dataclass(frozen=True, eq=False)
class States:
    """A cohort's rows at each layer, mapped from files. `owners` has each row's input, as a place in it."""

    cohort: Cohort
    files: Mapping[Layer, Path]
    values: np.ndarray
    owners: np.ndarray

    def matrix(self, layer: Layer) -> np.ndarray:
        """Mapped anew each time, so that no pages are held for the other layers."""
        return np.memmap(self.files[layer], np.float32, "r").reshape(len(self.values), -1)

    def sample(self, layer: Layer) -> Sample:
        units = np.unique(self.cohort.units[self.owners], return_inverse=True)[1]
        target, count = self.cohort.labels.target.holding(self.values), len(self.values)
        return Sample(
            as_rows(self.matrix(layer)), target, np.arange(count), units if units.max() + 1 < count else None
        )


@dataclass(frozen=True, eq=False)
class StateReader:
    model: nn.Module
    choice: TokenChoice
    batch_size: int | None
    padded: bool
    folder: str

    def read(self, cohort: Cohort, layers: Sequence[Layer], stage: str, before: Arm | None = None) -> States:
        """One pass, as far as the last of these layers, with the edits `before` them applied."""
        folder, by_point, labels, done = (
            Path(mkdtemp(dir=self.folder)),
            {each.point: each for each in layers},
            [],
            0,
        )
        paths = {layer: folder / str(number) for number, layer in enumerate(layers)}
        with ExitStack() as stack:
            files = {layer: stack.enter_context(path.open("wb")) for layer, path in paths.items()}
            for places, batch in cohort.batches(self.batch_size, padded=self.padded):
                report_progress(stage, done, len(cohort))
                shown = Shown(cohort, places, batch, self.choice)

                def write(point: HookPoint, states: torch.Tensor, shown: Shown = shown) -> None:
                    files[by_point[point]].write(
                        _rows(shown, by_point[point], states_in(states, point)).tobytes()
                    )

                with hooked(self.model, shown.changes(before or {}), edits=True):
                    read_states(self.model, batch, by_point, write)
                labels.append(shown.row_labels())
                done += len(places)
        report_progress(stage, done, done)
        return States(cohort, paths, *map(np.concatenate, zip(*labels, strict=True)))


def _rows(shown: Shown, layer: Layer, states: torch.Tensor) -> np.ndarray:
    touched, _ = shown.touched(layer, states)
    rows = touched.values
    if shown.batch.pieces is None:
        rows = touched.by_input(rows) / touched.by_input(torch.ones_like(rows[:, :1]))
    if not rows.isfinite().all():
        raise InputError(
            f"Layer {layer.name!r} gives NaN or infinity in the batch of inputs "
            f"{first_few(shown.indices.tolist())}; expected finite states. Check them, or run in float32."
        )
    return rows.float().cpu().numpy()


def layers_of(model: nn.Module, batch: Batch, choices: Sequence[Any] | None) -> list[Layer]:
    """In the order in which they run on one input. By default all, but for the model's output itself."""
    if choices and all(isinstance(choice, str) for choice in choices):
        return sites.named_layers(model, batch, choices)
    layers = sites.numbered_layers(model, batch, choices)
    if choices is None and len(layers) > 1 and sites.body_of(model) is model:
        (last,) = read_states(model, batch, [layers[-1].point], lambda _, states: states.clone()).values()
        output = forward(model, batch, hidden_states=False)
        if isinstance(output, torch.Tensor) and torch.equal(last.flatten(), output.flatten()):
            return layers[:-1]
    # A child that runs twice is listed twice.
    return list({layer.point: layer for layer in reversed(layers)}.values())[::-1]


def first_token_ratio(model: nn.Module, batch: Batch, layers: Sequence[Layer]) -> float | None:
    """How many times as long as the others the first token is at its worst layer, if that is an outlier."""
    by_point, attention = {layer.point: layer for layer in layers}, batch.keywords.get("attention_mask")

    def ratio(point: HookPoint, states: torch.Tensor) -> float:
        if states.ndim != 3 or by_point[point].features not in ((-1,), (2,)) or states.shape[1] < 2:
            return 0.0
        norms = states.float().norm(dim=2).cpu()
        others = norms[:, 1:]
        if attention is not None and attention.shape == norms.shape:
            others = others[attention[:, 1:].bool().cpu()]
        return float((norms[:, 0].median() / others.median()).nan_to_num(posinf=0))

    worst = max(read_states(model, batch, by_point, ratio).values())
    return worst if worst > LARGEST_NORM_RATIO else None
