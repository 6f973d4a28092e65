"""Many values, cut down to what a report can hold and draw."""

from __future__ import annotations

import numpy as np

from linlens.checks.space import Space
from linlens.records.inspection import Distribution, Histogram, Scales

_BINS = 50
_MOST_SCALES = 4096
_WIDEST_KEPT = 256
# A histogram spans at least this share of its values' size, so that its edges differ.
_NARROWEST = 1e-6


def distribution(values: np.ndarray, span: tuple[float, float] | None = None) -> Distribution:
    """Of at least one finite value. The histogram covers `span`, or else the values."""
    ordered = np.sort(values)
    low, high = span or (ordered[0], ordered[-1])
    least = _NARROWEST * max(abs(low), abs(high)) or 1.0
    edges = np.linspace(low, max(high, low + least), _BINS + 1)
    counts = np.diff(np.searchsorted(ordered, edges[1:-1]), prepend=0, append=len(ordered))
    places = np.array([0.05, 0.5, 0.95]) * (len(ordered) - 1)
    p05, median, p95 = np.interp(places, np.arange(len(ordered)), ordered).tolist()
    return Distribution(
        float(ordered.mean()),
        float(ordered[0]),
        p05,
        median,
        p95,
        float(ordered[-1]),
        Histogram(edges, counts),
    )


def cosine_distribution(cosines: np.ndarray) -> Distribution | None:
    return distribution(cosines, (-1.0, 1.0)) if len(cosines) else None


def scales_of(space: Space) -> Scales:
    features = np.arange(space.width)
    if space.width > _MOST_SCALES:
        rest = np.linspace(_WIDEST_KEPT, space.width - 1, _MOST_SCALES - _WIDEST_KEPT).astype(int)
        features = np.sort(np.argsort(-space.deviation, kind="stable")[np.r_[:_WIDEST_KEPT, rest]])
    widest = int(np.argmax(space.deviation * space.varies))
    return Scales(
        widest=widest,
        largest=float(space.deviation[widest]),
        median=space.median_deviation,
        ratio=space.scale_ratio,
        constant=int(np.sum(~space.varies)),
        features=features,
        deviations=space.deviation[features],
    )
