"""Padding that no mask kept out: one vector repeated at the ends of sequences, or ends that barely move.

A transformer's outputs at padded positions are not equal, but their steps (distances from the token before)
are 0.1 (MiniLM, e5) to 0.4 (DistilBERT) of those between real tokens. So one change point is fitted to each
sequence's steps, and its end is padding if they fall sharply there.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from linlens.checks.findings.outcomes import Outcome, Skipped, found, percent
from linlens.checks.point_cloud import Cloud, mean_of
from linlens.checks.summary import Summary
from linlens.records.finding import Remedy
from linlens.records.text import counted

# Of a repeated vector's occurrences, this share must be at the ends.
_AT_THE_ENDS = 0.9
# The steps of a padded end are under this share of the rest's, by this many standard errors.
_QUIET = 0.55
_STANDARD_ERRORS = 4.0
_FEWEST_STEPS = 3
# The first steps of a sequence, at its real end, set the scale.
_REFERENCE_STEPS = 5
# One quiet end may be a real one. This share of all sequences is not.
_PADDED_SEQUENCES = 0.25


@dataclass(frozen=True)
class Padding:
    rows: np.ndarray
    side: str
    identical: bool


def find_padding(summary: Summary) -> Padding | None:
    steps, digests = summary.per_row.steps, summary.per_row.digests
    if steps is None:
        return None
    # Read backwards, left padding is right padding, and a row's step is that of the row after it.
    sides = {"end": (steps, slice(None)), "start": (np.roll(steps, -1)[::-1], slice(None, None, -1))}
    for identical in (True, False):
        for side, (ordered, direction) in sides.items():
            rows = _repeated_ends(ordered, digests[direction]) if identical else _quiet_ends(ordered)
            if rows.any():
                return Padding(rows[direction], side, identical)
    return None


def unmasked_padding(summary: Summary, padding: Padding | None, whole: Cloud, rest: Cloud) -> Outcome:
    """`rest` is the cloud without the padding."""
    steps = summary.per_row.steps
    if steps is None:
        return Skipped("there is no token axis")
    if padding is None:
        return None
    sequence = np.cumsum(np.isnan(steps))
    padded, count = len(np.unique(sequence[padding.rows])), int(padding.rows.sum())
    kind = "are one repeated vector" if padding.identical else "barely change from one to the next"
    norms = summary.norms[summary.finite], summary.norms[summary.finite & ~padding.rows]
    remedies = [Remedy("mask them", "mean norm", *map(mean_of, norms))]
    # The sample holds a repeated vector once at most, so its cosines say nothing of identical padding.
    if not padding.identical:
        remedies.insert(0, Remedy("mask them", "mean cosine", mean_of(whole.cosines), mean_of(rest.cosines)))
    return found(
        "unmasked_padding",
        "warning",
        f"{counted(count, 'vector')} ({percent(count / len(steps))}) at the {padding.side} of {padded:,} of "
        f"{counted(sequence[-1], 'sequence')} {kind}, as padding does.",
        fix="The mask leaves them in: check that it belongs to this batch."
        if summary.layout.masked
        else "Pass the attention mask, here and wherever the tokens are pooled.",
        evidence={
            "share": count / len(steps),
            "sequences": padded,
            "side": padding.side,
            "identical": padding.identical,
            "threshold": _AT_THE_ENDS if padding.identical else _QUIET,
        },
        rows=summary.numbers(padding.rows),
        remedies=remedies,
    )


def _sequences(steps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's sequence, and each sequence's first and last row."""
    first = np.flatnonzero(np.isnan(steps))
    return np.cumsum(np.isnan(steps)) - 1, first, np.append(first[1:], len(steps)) - 1


def _repeated_ends(steps: np.ndarray, digests: np.ndarray) -> np.ndarray:
    sequence, first, last = _sequences(steps)
    values, counts = np.unique(digests[last], return_counts=True)
    # Zeros are the usual filler, and need not be the commonest last vector.
    filler = 0 if (values == 0).any() else values[counts.argmax()]
    if filler != 0 and counts.max() == 1 and (steps[last] == 0).any():
        filler = digests[last[np.argmax(steps[last] == 0)]]
    same, rows = digests == filler, np.arange(len(steps))
    ends = rows > np.maximum.reduceat(np.where(same, -1, rows), first)[sequence]
    repeats = filler == 0 or (ends & (steps == 0)).any()
    return ends & (repeats and not same.all() and ends.sum() >= _AT_THE_ENDS * same.sum())


def _quiet_ends(steps: np.ndarray) -> np.ndarray:
    sequence, first, last = _sequences(steps)
    rows = np.arange(len(steps))
    # A cut after row i leaves `before` steps on its left and `after` on its right.
    before, after = rows - first[sequence], last[sequence] - rows
    early = steps[(before > 0) & (before <= _REFERENCE_STEPS)]
    reference = np.median(early) if len(early) else 0
    possible = (before >= _FEWEST_STEPS) & (after >= _FEWEST_STEPS)
    if not (0 < reference < np.inf and possible.any()):
        return np.zeros(len(steps), bool)
    # Clipped, so that one massive token does not make all the others look quiet.
    moves = np.nan_to_num(np.minimum(steps / reference, 1))
    total = np.cumsum(moves)
    head = (total - total[first][sequence]) / np.maximum(before, 1)
    tail = (total[last][sequence] - total) / np.maximum(after, 1)
    contrast = np.where(possible, (head - tail) * np.sqrt(before * after / np.maximum(before + after, 1)), -1)
    best = contrast == np.maximum.reduceat(contrast, first)[sequence]
    cut = np.maximum.reduceat(np.where(best, rows, -1), first)
    residuals = moves - np.where(rows <= cut[sequence], head[cut][sequence], tail[cut][sequence])
    noise = np.sqrt(np.mean(residuals[before > 0] ** 2))
    padded = (tail[cut] < _QUIET * head[cut]) & (contrast[cut] > _STANDARD_ERRORS * noise)
    return (rows >= cut[sequence]) & padded[sequence] & (padded.mean() >= _PADDED_SEQUENCES)
