"""The tokens that an edit changes, and their clean states, which are streamed to disk.

A *row* is what has one label: the mean of an input's chosen tokens, or one piece of a labelled word.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from linlens.errors import InputError
from linlens.evaluation.examples import examples_of
from linlens.evaluation.samples import Sample
from linlens.experiments.intervene.edits import ChosenStates, Edit
from linlens.experiments.intervene.parts import Part
from linlens.models.batches import Batch
from linlens.models.forward import forward
from linlens.models.hooks import Hook, HookPoint, read_states
from linlens.models.layers import Layer
from linlens.models.positions import positions_of
from linlens.records.text import first_few
from linlens.torch import sites


@dataclass(frozen=True)
class TokenChoice:
    """Positions; or, with `mask_id`, wherever a masked language model has its mask token."""

    positions: sites.Tokens
    mask_id: int | None = None


@dataclass(frozen=True, eq=False)
class PartBatch:
    """One batch of a part. `places` are its inputs' positions in the part."""

    part: Part
    places: np.ndarray
    tensors: Batch
    choice: TokenChoice
    _found: dict[int, tuple[torch.Tensor, torch.Tensor]] = field(default_factory=dict, init=False)

    @property
    def indices(self) -> np.ndarray:
        return self.part.indices[self.places]

    def attended(self, length: int) -> torch.Tensor:
        """[B, T]: what is not padding."""
        attention = self.tensors.keywords.get("attention_mask")
        if attention is None or attention.shape != (len(self.places), length):
            return torch.ones(len(self.places), length, dtype=torch.bool)
        return attention.bool().cpu()

    def chosen(self, layer: Layer, states: torch.Tensor) -> tuple[ChosenStates, torch.Tensor]:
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
        return ChosenStates(values, at // tokens.shape[1], rows, self.places), at

    def changes(self, edit: Edit) -> dict[HookPoint, Hook]:
        def change_at(layer: Layer) -> Hook:
            def change(_: HookPoint, states: torch.Tensor) -> torch.Tensor:
                chosen, at = self.chosen(layer, states)
                tokens = _by_token(layer, states).clone(memory_format=torch.contiguous_format)
                tokens.flatten(0, 1)[at] = (chosen.values + edit[layer](chosen)).to(states.dtype)
                axis = layer.features[0]
                return tokens.reshape(states.movedim(axis, -1).shape).movedim(-1, axis).contiguous()

            return change

        return {layer.point: change_at(layer) for layer in edit}

    def _places(self, layer: Layer, length: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Each chosen token's place, and its row within its input. A negative length counts grid cells."""
        batch, count = self.tensors, len(self.places)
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
        batch, positions = self.tensors, positions_of(self.attended(length))
        chosen = sites.token_mask(self.choice.positions, positions) & (positions >= int(batch.skip_first))
        if self.choice.mask_id is not None:
            chosen &= token_ids(batch).cpu() == self.choice.mask_id
        return chosen if batch.mask is None else chosen & batch.mask

    def rows(self, layer: Layer, states: torch.Tensor) -> np.ndarray:
        chosen, _ = self.chosen(layer, states)
        rows = chosen.values
        if self.tensors.pieces is None:
            rows = chosen.by_input(rows) / chosen.by_input(torch.ones_like(rows[:, :1]))
        if not rows.isfinite().all():
            raise InputError(
                f"Layer {layer.name!r} gives NaN or infinity in the batch of inputs "
                f"{first_few(self.indices.tolist())}; expected finite states. Check them, or run in float32."
            )
        return rows.float().cpu().numpy()

    def row_labels(self) -> tuple[np.ndarray, np.ndarray]:
        """For each row, its label and its input's place in the part."""
        part, mask = self.part, self.tensors.mask
        if self.tensors.pieces is None or mask is None:
            return part.values[self.places], self.places
        words = np.concatenate([part.rows_of(index) for index in self.indices])
        places, pieces = np.repeat(self.places, part.feed.rows[self.indices]), mask.sum(1).numpy()
        return np.repeat(part.target.values[words], pieces), np.repeat(places, pieces)


def token_ids(batch: Batch) -> torch.Tensor:
    return batch.arguments[0] if batch.arguments else batch.keywords["input_ids"]


def _by_token(layer: Layer, states: torch.Tensor) -> torch.Tensor:
    """[B, T, D]. A vector is one token, and so is each cell of a grid."""
    moved = states.movedim(layer.features[0], -1)
    return moved.reshape(len(states), -1, moved.shape[-1])


@dataclass(frozen=True, eq=False)
class States:
    """A part's rows at each layer, mapped from files. `owners` has each row's input, as a place in it."""

    part: Part
    files: Mapping[Layer, Path]
    values: np.ndarray
    owners: np.ndarray

    def matrix(self, layer: Layer) -> np.ndarray:
        """Mapped anew each time, so that no pages are held for the other layers."""
        return np.memmap(self.files[layer], np.float32, "r").reshape(len(self.values), -1)

    def sample(self, layer: Layer) -> Sample:
        examples = examples_of(self.part.target.holding(self.values), sources=self.part.units[self.owners])
        return Sample.of(examples, self.matrix(layer))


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
