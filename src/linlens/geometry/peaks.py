"""Peak pooling: an input's vector is the mean state of its highest-scoring window of tokens.

A linear score of a mean is the mean of the scores. So the probe whose weights chose the window gives that
vector the input's highest score: `w . pooled = max over windows of mean(w . token)`.

Tokens lie end to end, and input i has those from `bounds[i]` to `bounds[i + 1]`. Only whole windows count,
but an input that is shorter than the window is one.
"""

from __future__ import annotations

import numpy as np

PEAK = "peak"


def highest_windows(scores: np.ndarray, bounds: np.ndarray, window: int) -> tuple[np.ndarray, np.ndarray]:
    """For each input, the first token of its highest window, and that window's mean score."""
    lengths, first = np.diff(bounds), np.arange(len(scores))
    widths = np.repeat(np.minimum(lengths, window), lengths)
    totals = np.append(0.0, np.cumsum(scores - scores.mean(dtype=np.float64)))
    means = (totals[np.minimum(first + widths, len(scores))] - totals[:-1]) / widths
    means[first + widths > np.repeat(bounds[1:], lengths)] = -np.inf
    peaks = np.maximum.reduceat(means, bounds[:-1])
    at_peak = np.flatnonzero(means == np.repeat(peaks, lengths))
    return at_peak[at_peak.searchsorted(bounds[:-1])], peaks + scores.mean(dtype=np.float64)


def window_vectors(states: np.ndarray, starts: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """The mean of `widths[i]` states from `starts[i]` on."""
    totals = np.zeros((len(starts), states.shape[1]), np.promote_types(states.dtype, np.float32))
    for step in range(widths.max()):
        reaching = np.flatnonzero(widths > step)
        totals[reaching] += states[starts[reaching] + step]
    return totals / widths[:, None].astype(totals.dtype)


def peak_vectors(states: np.ndarray, bounds: np.ndarray, direction: np.ndarray, window: int) -> np.ndarray:
    starts, _ = highest_windows(states @ direction.astype(states.dtype), bounds, window)
    return window_vectors(states, starts, np.minimum(np.diff(bounds), window))
