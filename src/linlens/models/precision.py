"""Precision is measured: some inputs run in float32 too, and their moves are set against their spread."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch

from linlens.models.batches import short_hash
from linlens.models.cache import DTYPE, TRIAL, Cache
from linlens.models.forward import first_weight
from linlens.models.loaded import LoadedModel
from linlens.models.products import has_fast_bfloat16
from linlens.models.readout import Reader, Readout, Vectors
from linlens.models.self_test import FLOAT32_ROUNDING, LARGEST_ERROR, SAMPLE, Unbatched
from linlens.models.sites import ATTENTION_CLASS

_FEWEST_TO_REDUCE = 400  # with fewer inputs, a trial costs about what it saves
_LARGEST_SAMPLE = 32  # a few inputs move ten times as far as the rest
_INPUTS_PER_SAMPLED = 64  # where the measurement is only reported
# A pooling whose vectors vary little hardly counts in its layer's error, and yet a sweep may choose it.
_LARGEST_POOLING_ERROR = 2 * LARGEST_ERROR


def with_reduced_products(
    reader: Reader, sites: Sequence[Readout], cache: Cache | None, name: bytes
) -> tuple[Reader, float | None]:
    """In bfloat16 if that moves no layer's vectors by more than 1% of their spread; and the largest move.

    Failing that, it tries with the attention's projections exact, which are a third of the work. The cache
    keeps the outcome under `name`, which stands for the recipe and the sites.
    """
    feed, weight = reader.feed, first_weight(reader.model)
    is_exact = weight.is_cpu and weight.dtype == torch.float32 and reader.prefix is None
    if not (is_exact and has_fast_bfloat16() and len(feed) >= _FEWEST_TO_REDUCE):
        return reader, None
    attention = (each for each in reader.model.modules() if ATTENTION_CLASS.search(type(each).__name__))
    every = frozenset[torch.Tensor](reader.model.parameters())
    others = every.difference(*(each.parameters() for each in attention))
    choices = [replace(reader, reduced=weights) for weights in dict.fromkeys([every, others])]
    batches, sampled = _sample(reader, _LARGEST_SAMPLE)
    key = np.array([short_hash(name + sampled)], "V12")
    kept = [found[TRIAL] for _, found in cache.found(key, [TRIAL])] if cache else []
    choice, error = outcome = kept[0] if kept else _trial(reader, choices, batches, sites)
    if cache and not kept:
        cache.keep(key, {TRIAL: [outcome]})
    return (choices[int(choice)], float(error)) if error else (reader, None)


def error_of_dtype(source: LoadedModel, reader: Reader, sample: Unbatched) -> float | None:
    """The largest move of a layer, if a float32 checkpoint was loaded in half precision."""
    if (original := source.in_float32()) is None:
        return None
    sites, count = list(sample.alone), min(len(reader.feed) // _INPUTS_PER_SAMPLED, _LARGEST_SAMPLE)
    batches, reduced = [[index] for index in sample.indices], sample.alone
    # A library that makes the embedding would run its own model both times.
    if (by_library := reader.own and reader.own.encode) or count > len(batches):
        reader = replace(reader, own=None) if by_library else reader
        reduced = reader.read_batches(batches := _sample(reader, max(count, SAMPLE))[0], sites)
    # A copy that is told of a stand-in for every module gives the original's encoder and its projection.
    same = {id(own): other for own, other in zip(source.model.modules(), original.modules(), strict=True)}
    model, whole, projection = deepcopy((reader.model, reader.whole, reader.projection), same)
    exact = replace(reader, model=model, whole=whole, projection=projection).read_batches(batches, sites)
    exact = {site: vectors for site, vectors in exact.items() if np.ptp(vectors, 0).any()}  # with a spread
    return _moves(exact, reduced)[0] if exact else None


def _sample(reader: Reader, count: int) -> tuple[list[list[int]], bytes]:
    """The batches of the inputs with the lowest hashes, which stay much the same as rows are added."""
    keys, chosen = np.unique(reader.keys(b""), return_index=True)
    order = reader.feed.order()
    return list(reader.batches(order[np.isin(order, chosen[:count])])), keys[:count].tobytes()


def _trial(
    reader: Reader, choices: list[Reader], batches: list[list[int]], sites: Sequence[Readout]
) -> np.ndarray:
    """The first choice that passes and its error, or zeros."""
    exact = reader.read_batches(batches, sites)
    for number, choice in enumerate(choices):
        of_layer, of_pooling = _moves(exact, choice.read_batches(batches, sites))
        if of_layer <= LARGEST_ERROR and of_pooling <= _LARGEST_POOLING_ERROR:
            return np.array([number, of_layer], DTYPE)
    return np.zeros(2, DTYPE)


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
