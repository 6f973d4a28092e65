"""The statistics of an inspection: many values, cut down to what a report can hold and draw."""

from __future__ import annotations

import numpy as np

from linlens.checks.point_cloud import COSINE_ROWS, Cloud
from linlens.checks.summary import Summary
from linlens.records.inspection import Distribution, Histogram, Scales, Statistics

_BINS = 50
_MOST_SCALES = 4096
_WIDEST_KEPT = 256
# A histogram spans at least this share of its values' size, so that its edges differ.
_NARROWEST = 1e-6


def statistics_of(summary: Summary, whole: Cloud | None, groups: np.ndarray) -> Statistics:
    """Those that need no labels, model or second set. `whole` is None if no row is finite."""
    nan, infinite = summary.bad_values.sum(axis=1).tolist()
    return Statistics(
        nan_values=nan,
        infinite_values=infinite,
        non_finite_rows=int(np.sum(~summary.finite)),
        zero_rows=int(np.sum(summary.norms == 0)),
        distinct_rows=len(np.unique(groups[summary.finite])),
        sampled_rows=min(len(summary.sample.index), COSINE_ROWS),
        norms=distribution(summary.norms[summary.finite]) if whole else None,
        scales=_scales(whole) if whole else None,
        cosines=_cosines(whole.cosines) if whole else None,
        centred_cosines=_cosines(whole.centred_cosines) if whole else None,
        spectrum=whole.spectrum if whole else None,
    )


def distribution(values: np.ndarray, span: tuple[float, float] | None = None) -> Distribution:
    """Of at least one finite value. The histogram covers `span`, or else the values."""
    ordered = np.sort(values)
    low, high = span or (ordered[0], ordered[-1])
    least = _NARROWEST * max(abs(low), abs(high)) or 1.0
    edges = np.linspace(low, max(high, low + least), _BINS + 1)
    counts = np.diff(np.searchsorted(ordered, edges[1:-1]), prepend=0, append=len(ordered))
    places = np.array([0.05, 0.5, 0.95]) * (len(ordered) - 1)
    p05, median, p95 = np.interp(places, np.arange(len(ordered)), ordered).tolist()
    lowest, highest = float(ordered[0]), float(ordered[-1])
    return Distribution(float(ordered.mean()), lowest, p05, median, p95, highest, Histogram(edges, counts))


def _cosines(cosines: np.ndarray) -> Distribution | None:
    return distribution(cosines, (-1.0, 1.0)) if len(cosines) else None


def _scales(cloud: Cloud) -> Scales:
    features = np.arange(cloud.width)
    if cloud.width > _MOST_SCALES:
        rest = np.linspace(_WIDEST_KEPT, cloud.width - 1, _MOST_SCALES - _WIDEST_KEPT).astype(int)
        features = np.sort(np.argsort(-cloud.deviation, kind="stable")[np.r_[:_WIDEST_KEPT, rest]])
    widest = int(np.argmax(cloud.deviation * cloud.varies))
    return Scales(
        widest=widest,
        largest=float(cloud.deviation[widest]),
        median=cloud.median_deviation,
        ratio=cloud.scale_ratio,
        constant=int(np.sum(~cloud.varies)),
        features=features,
        deviations=cloud.deviation[features],
    )
