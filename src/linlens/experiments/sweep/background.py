"""Unlabelled inputs as they come in service, which set a threshold; and how it then holds by length."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from scipy import special

from linlens.errors import InputError
from linlens.evaluation.intervals import TAIL, Sampling
from linlens.evaluation.rare_classes import share_among
from linlens.models.batches import Feed
from linlens.records.finding import Finding
from linlens.records.probe import Threshold
from linlens.records.sweep import LengthBand

# Against inputs this many times as long, the validation rows alone say little of a pooling.
_FAR_LONGER = 3


def background_rows(feed: Feed, given: Feed, rate: float) -> np.ndarray:
    """Those that set the threshold. Copies count once, and copies of the labelled inputs not at all."""
    if feed.kind != given.kind:
        raise InputError(f"The background gives a row per {feed.kind}; expected a row per {given.kind}.")
    digests, rows = np.unique(feed.row_digests(), return_index=True)
    rows = np.sort(rows[~np.isin(digests, given.row_digests())])
    if len(rows) < (needed := math.ceil(1 / rate) - 1):
        raise InputError(
            f"false_positive_rate={rate:g} needs a background of at least {needed:,} inputs that differ from "
            f"each other and from the labelled ones; there are {len(rows):,}. Add some (about "
            f"{math.ceil(10 / rate):,} give a steady threshold), or raise the rate."
        )
    return rows


def is_far_longer(background: Feed, given: Feed) -> bool:
    return has_lengths(given) and bool(np.median(background.lengths) > _FAR_LONGER * np.median(given.lengths))


def has_lengths(feed: Feed) -> bool:
    return feed.kind in ("text", "pair", "chat")


def length_bands(
    name: str, lengths: np.ndarray, positive: np.ndarray, flagged: np.ndarray, sampling: Sampling
) -> Iterator[LengthBand]:
    """Recall and false alarms among the inputs of 1 to 7 tokens, 8 to 15, 16 to 31, and so on."""
    bands = np.maximum(np.log2(lengths).astype(int), 2)
    for band in np.unique(bands):
        within = bands == band
        kinds = within & positive, within & ~positive
        shares = (share_among(flagged, rows, sampling) if rows.any() else None for rows in kinds)
        ends = int(lengths[within].min()), int(lengths[within].max())
        yield LengthBand(name, *ends, int(kinds[0].sum()), int(kinds[1].sum()), *shares)


def few_negatives(threshold: Threshold | None) -> Iterator[Finding]:
    """Above the k-th highest of n scores, the true rate of false alarms follows Beta(k, n + 1 - k)."""
    if not (threshold and threshold.requested and threshold.negatives):
        return
    rate, count = threshold.requested, threshold.negatives
    passing = max(math.floor(rate * (count + 1)), 1)
    if (bound := float(special.betaincinv(passing, count + 1 - passing, 1 - TAIL))) > 2 * rate:
        yield Finding(
            code="few_negatives",
            severity="warning",
            message=f"Only {count:,} inputs set the threshold, so its true rate may be {bound:.2g}.",
            evidence={"negatives": count, "false_positive_rate": bound, "threshold": 2 * rate},
            fix=f"Give a background of about {math.ceil(10 / rate):,} ordinary inputs. They need no labels.",
        )
