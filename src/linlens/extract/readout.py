"""One batch in, one pooled matrix per cell out. Pooling happens inside the hooks, so no layer is kept."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from inspect import signature
from itertools import chain
from typing import Any

import torch
from torch import nn

from linlens.errors import InputError
from linlens.extract.batches import Batch
from linlens.extract.hooks import Tap, read_taps
from linlens.extract.layers import Layer, Trace
from linlens.geometry.pooling import pool

Pooling = str | int
# No pooling: every position that the mask keeps, end to end.
POSITIONS = "positions"


@dataclass(frozen=True)
class PoolingSite:
    """One layer under one pooling."""

    layer: Layer
    pool: Pooling


@dataclass(frozen=True)
class Reader:
    """`heads` has, by pooling, what turns the pooled output layer into the model's own embedding."""

    model: nn.Module
    heads: Mapping[Pooling, nn.Module] = field(default_factory=dict)

    @property
    def weight(self) -> torch.Tensor:
        """A tensor with the model's device and precision."""
        tensors = chain(self.model.parameters(), self.model.buffers())
        return next((tensor for tensor in tensors if tensor.is_floating_point()), torch.empty(0))

    def trace(self, batch: Batch) -> Trace:
        return Trace(self.model, lambda: self._forward(batch, hidden_states=True))

    def read(self, batch: Batch, count: int, sites: Sequence[PoolingSite]) -> dict[PoolingSite, torch.Tensor]:
        """The [rows, D] vectors of a batch of `count` inputs, on the CPU and in at least float32."""
        vectors = {}

        def receive(tap: Tap, activations: torch.Tensor) -> None:
            states, mask = _positions(activations, batch, count, tap)
            for site in sites:
                if site.layer.tap == tap:
                    pooled = _pooled(states, mask, site.pool)
                    if site.layer.is_output and site.pool in self.heads:
                        pooled = self.heads[site.pool](pooled)
                    # A copy, since a later step of the model may work in place.
                    vectors[site] = pooled.to("cpu", copy=True)

        self.tap(batch, [site.layer.tap for site in sites], receive)
        return vectors

    def tap(self, batch: Batch, taps: Sequence[Tap], receive: Callable[[Tap, torch.Tensor], None]) -> None:
        hidden_states = any(tap.hidden_state is not None for tap in taps)
        read_taps(self.model, lambda: self._forward(batch, hidden_states=hidden_states), taps, receive)

    def _forward(self, batch: Batch, *, hidden_states: bool = False) -> Any:
        weight = self.weight
        keywords = {name: _placed(value, weight) for name, value in batch.keywords.items()}
        if is_hugging_face(self.model):
            keywords = {"output_hidden_states": hidden_states, "return_dict": True} | keywords
            if "use_cache" in signature(self.model.forward).parameters:
                keywords.setdefault("use_cache", False)
        try:
            return self.model(*(_placed(value, weight) for value in batch.arguments), **keywords)
        except torch.cuda.OutOfMemoryError as error:
            raise InputError(
                f"A batch does not fit in the memory of {weight.device}. Lower the batch size or the length "
                "limit, or run in bfloat16."
            ) from error


def is_hugging_face(model: Any) -> bool:
    return hasattr(model, "config") and hasattr(model, "main_input_name")


def _placed(value: Any, weight: torch.Tensor) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    return value.to(weight.device, weight.dtype if value.is_floating_point() else value.dtype)


def _positions(
    activations: torch.Tensor, batch: Batch, count: int, tap: Tap
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Activations as [rows, positions, D] with their mask, or as [rows, D] if they are vectors already."""
    shape = list(activations.shape)
    if not 2 <= len(shape) <= 4 or shape[0] != count or (batch.pieces is not None and len(shape) != 3):
        raise InputError(
            f"Layer {tap.name!r} gives shape {shape} for {count} inputs; expected [B, D], [B, T, D] or "
            "[B, C, H, W], with the batch first (and tokens, for a vector per word). Choose another layer."
        )
    states = activations.to(torch.promote_types(activations.dtype, torch.float32))
    if len(shape) == 2:
        return states, None
    if len(shape) == 4:
        states = states.flatten(2).transpose(1, 2)
    mask = None if batch.mask is None else batch.mask.to(states.device)
    if mask is None:
        return (states[:, 1:] if batch.skip_first and len(shape) == 3 else states), None
    tokens = mask.shape[1] if batch.pieces is None else batch.keywords["input_ids"].shape[1]
    if states.shape[1] != tokens:
        raise InputError(
            f"Layer {tap.name!r} gives shape {shape} for inputs of {tokens} tokens; expected "
            f"[B, {tokens}, D], so that the padding can be masked. Choose another layer."
        )
    return (states if batch.pieces is None else states.flatten(0, 1)[batch.pieces.to(states.device)]), mask


def _pooled(states: torch.Tensor, mask: torch.Tensor | None, how: Pooling) -> torch.Tensor:
    if states.ndim == 2:
        return states
    if how == POSITIONS:
        return states.flatten(0, 1) if mask is None else states[mask]
    return pool(states, how, mask=mask)
