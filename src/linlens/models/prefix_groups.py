"""Find the prefixes that a causal model's inputs share, and try running each once."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from linlens.models.forward import first_weight
from linlens.models.inputs.tokens import OPENINGS, TokenFeed
from linlens.models.readout import Reader, Readout
from linlens.models.self_test import LARGEST_ERROR, Unbatched, rounding_of
from linlens.models.shared_prefix import SharedPrefix

_FEWEST_TO_SHARE, _LEAST_SAVED = 12, 0.15  # inputs and share of the tokens; less would not pay for the trial
_GROUP_IN_TOKENS = 96  # what a group's own two passes cost


def with_shared_prefix(reader: Reader, sites: Sequence[Readout]) -> Reader:
    """A causal model's states in a prefix do not depend on what follows, so one pass serves all inputs."""
    feed = reader.feed
    if len(feed) < _FEWEST_TO_SHARE or not isinstance(feed, TokenFeed):
        return reader
    if not any(getattr(module, "is_causal", False) for module in reader.model.modules()):
        return reader
    # Each input joins those with which it saves the most tokens.
    groups, saved = np.zeros(len(feed), np.int64), np.zeros(len(feed))
    for length, openings in zip(OPENINGS, feed.openings(), strict=False):
        _, same, counts = np.unique(openings, return_inverse=True, return_counts=True)
        saves = (length - (length + _GROUP_IN_TOKENS) / counts[same]) * (feed.lengths > length)
        groups, saved = np.where(saves > saved, openings, groups), np.maximum(saves, saved)
    if saved.sum() < _LEAST_SAVED * feed.lengths.sum():
        return reader
    order = feed.order()
    members = order[groups[order] == groups[saved.argmax()]]
    indices = members[np.unique([0, len(members) // 2, len(members) - 1])].tolist()
    alone = reader.read_batches([[index] for index in indices], sites)
    expected = Unbatched(indices, alone, rounding_of(first_weight(reader.model)))
    sharing = replace(reader, prefix=SharedPrefix(groups))
    with suppress(Exception):  # a model that cannot go on from its keys and values may raise anything
        if max(expected.errors(sharing.read(indices, sites)).values()) <= LARGEST_ERROR:
            return sharing
    return reader
