"""Two ways to do less work. Each is tried on some of the inputs first, and left out unless it passes."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations

import numpy as np
import torch

from linlens.models.forward import first_weight
from linlens.models.products import has_fast_bfloat16
from linlens.models.readout import Reader, Readout
from linlens.models.self_test import LARGEST_ERROR, Unbatched, rounding_of
from linlens.models.shared_prefix import LEAST_SHARED, SharedPrefix, shared_tokens

# With fewer inputs, a trial costs about what its shortcut saves.
_FEWEST_TO_SHARE, _FEWEST_TO_REDUCE = 12, 400
_REDUCED_SAMPLE = 32  # a few inputs move ten times as far as the rest
# A pooling whose vectors vary little hardly counts in its layer's error, and yet a sweep may choose it.
_LARGEST_POOLING_ERROR = 2 * LARGEST_ERROR


def with_shared_prefix(reader: Reader, sites: Sequence[Readout]) -> Reader:
    """A causal model's states in a prefix do not depend on what follows, so one pass serves all inputs."""
    feed = reader.feed
    if len(feed) < _FEWEST_TO_SHARE or feed.kind not in ("text", "pair", "chat", "word"):
        return reader
    if not any(getattr(module, "is_causal", False) for module in reader.model.modules()):
        return reader
    # A few inputs may begin otherwise. Their batches are then run whole.
    trios = map(list, combinations(_spaced(reader, 5), 3))
    if not (
        indices := next((each for each in trios if shared_tokens(feed.batch(each)) >= LEAST_SHARED), None)
    ):
        return reader
    alone = reader.read_batches([[index] for index in indices], sites)
    expected = Unbatched(indices, alone, rounding_of(first_weight(reader.model)))
    sharing = replace(reader, prefix=SharedPrefix())
    with suppress(Exception):  # a model that cannot go on from its keys and values may raise anything
        if max(expected.errors(sharing.read(indices, sites)).values()) <= LARGEST_ERROR:
            return sharing
    return reader


def with_reduced_products(reader: Reader, sites: Sequence[Readout]) -> tuple[Reader, float | None]:
    """In bfloat16 if that moves no layer's vectors by more than 1% of their spread; and the largest move.

    Both are root mean squares, over the inputs and over the poolings that are read of the layer.
    """
    feed, weight = reader.feed, first_weight(reader.model)
    is_exact = weight.is_cpu and weight.dtype == torch.float32 and reader.prefix is None
    if not (is_exact and has_fast_bfloat16() and len(feed) >= _FEWEST_TO_REDUCE):
        return reader, None
    reducing, batches = replace(reader, reduced=True), list(reader.batches(_spaced(reader, _REDUCED_SAMPLE)))
    exact, reduced = (each.read_batches(batches, sites) for each in (reader, reducing))
    layers: dict[object, np.ndarray] = {}
    for site in sites:
        vectors = exact[site].astype(np.float64)
        floor = (rounding_of(weight) / LARGEST_ERROR) ** 2 * (vectors**2).sum(1).mean() + np.finfo(float).tiny
        squares = np.array([((reduced[site] - vectors) ** 2).sum(1).mean(), max(vectors.var(0).sum(), floor)])
        if not squares[0] <= _LARGEST_POOLING_ERROR**2 * squares[1]:
            return reader, None
        layers[site.layer] = layers.get(site.layer, 0) + squares
    error = max(float(np.sqrt(moved / spread)) for moved, spread in layers.values())
    return (reducing, error) if 0 < error <= LARGEST_ERROR else (reader, None)


def _spaced(reader: Reader, count: int) -> list[int]:
    """From the longest input to the shortest."""
    return reader.feed.order()[np.linspace(0, len(reader.feed) - 1, count).astype(int)].tolist()
