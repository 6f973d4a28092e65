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
from linlens.models.readout import Reader, Readout, Vectors
from linlens.models.self_test import FLOAT32_ROUNDING, LARGEST_ERROR, Unbatched, rounding_of
from linlens.models.shared_prefix import LEAST_SHARED, SharedPrefix, shared_tokens
from linlens.models.sites import ATTENTION_CLASS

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

    Failing that, it tries with the attention's projections exact, which are a third of the work.
    """
    feed, weight = reader.feed, first_weight(reader.model)
    is_exact = weight.is_cpu and weight.dtype == torch.float32 and reader.prefix is None
    if not (is_exact and has_fast_bfloat16() and len(feed) >= _FEWEST_TO_REDUCE):
        return reader, None
    attention = (each for each in reader.model.modules() if ATTENTION_CLASS.search(type(each).__name__))
    every = frozenset[torch.Tensor](reader.model.parameters())
    others = every.difference(*(each.parameters() for each in attention))
    batches = list(reader.batches(_spaced(reader, _REDUCED_SAMPLE)))
    exact = reader.read_batches(batches, sites)
    for reducing in (replace(reader, reduced=weights) for weights in dict.fromkeys([every, others])):
        of_layer, of_pooling = _moves(exact, reducing.read_batches(batches, sites))
        if 0 < of_layer <= LARGEST_ERROR and of_pooling <= _LARGEST_POOLING_ERROR:
            return reducing, of_layer
    return reader, None


def _moves(exact: Vectors, reduced: Vectors) -> tuple[float, float]:
    """The largest in a layer and in one of its poolings, as root mean squares over the vectors' spread."""
    layers, poolings = dict[object, np.ndarray](), []
    for site in exact:
        vectors = exact[site].astype(np.float64)
        floor = (FLOAT32_ROUNDING / LARGEST_ERROR) ** 2 * (vectors**2).sum(1).mean() + np.finfo(float).tiny
        poolings.append([((reduced[site] - vectors) ** 2).sum(1).mean(), max(vectors.var(0).sum(), floor)])
        layers[site.layer] = layers.get(site.layer, 0) + np.array(poolings[-1])
    of_layer, of_pooling = (np.divide(*np.transpose(each)).max() for each in ([*layers.values()], poolings))
    return float(np.sqrt(of_layer)), float(np.sqrt(of_pooling))


def _spaced(reader: Reader, count: int) -> list[int]:
    """From the longest input to the shortest."""
    return reader.feed.order()[np.linspace(0, len(reader.feed) - 1, count).astype(int)].tolist()
