"""One batch in, one pooled matrix per site out. Pooling happens inside the hooks, so no layer is kept."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import nn

from linlens.errors import InputError
from linlens.extract.batches import Batch, Feed
from linlens.extract.hooks import Tap, read_taps
from linlens.extract.layers import Layer
from linlens.geometry.pooling import pool

Pooling = str | int
# No pooling: every position that the mask keeps, end to end.
POSITIONS = "positions"


@dataclass(frozen=True)
class PoolingSite:
    """One layer under one pooling."""

    layer: Layer
    pool: Pooling


Vectors = dict[PoolingSite, np.ndarray]


@dataclass(frozen=True)
class Reader:
    """A model and its inputs. `heads` has, by pooling, what makes the model's own embedding of its output."""

    model: nn.Module
    feed: Feed
    batch_size: int | None = None  # None lets the feed choose
    heads: Mapping[Pooling, nn.Module] = field(default_factory=dict)

    def read(self, indices: list[int], sites: Sequence[PoolingSite]) -> Vectors:
        """The [rows, D] vectors of these inputs, run as one batch, in at least float32."""
        batch = self.feed.batch(indices)

        def pool_sites(tap: Tap, activations: torch.Tensor) -> Vectors:
            states, mask = _positions(activations, batch, len(indices), tap)
            return {site: self._pooled(states, mask, site) for site in sites if site.layer.tap == tap}

        by_tap = read_taps(self.model, batch, [site.layer.tap for site in sites], pool_sites)
        return {site: vectors for found in by_tap.values() for site, vectors in found.items()}

    def read_batches(self, batches: Iterable[list[int]], sites: Sequence[PoolingSite]) -> Vectors:
        parts = [self.read(indices, sites) for indices in batches]
        return {site: np.concatenate([part[site] for part in parts]) for site in sites}

    def _pooled(self, states: torch.Tensor, mask: torch.Tensor | None, site: PoolingSite) -> np.ndarray:
        if states.ndim == 3 and site.pool == POSITIONS:
            states = states.flatten(0, 1) if mask is None else states[mask]
        elif states.ndim == 3:
            states = pool(states, site.pool, mask=mask)
        if site.layer.is_output and site.pool in self.heads:
            states = self.heads[site.pool](states)
        return states.to("cpu", copy=True).numpy()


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
