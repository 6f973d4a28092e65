"""A few rows far longer than the rest: massive activations, sentinel values, a missed normalisation."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from linlens.checks.findings.outcomes import Names, Outcome, Skipped, for_width, found, largest_first, naming
from linlens.checks.point_cloud import Cloud
from linlens.checks.summary import Summary
from linlens.records.finding import Remedy, figure
from linlens.records.text import counted

_FEWEST_ROWS = 5
# In 400 MiniLM rows, one row takes half of the variance at 18 times the median norm.
_TIMES_THE_MEDIAN = 5.0
# The fence lies this many steps of (upper quartile / median) above the upper quartile: six deviations of a
# log-normal, so that a smooth tail stays inside.
_FENCE_STEPS = 8
# Rows above a gap this wide are apart from the rest even if they are too many for the quartile to ignore.
_GAP = 4.0
_MOST_ABOVE_A_GAP = 0.35
# A position is named when it has this share of the outliers, and the coordinates that have this much energy.
_AT_ONE_POSITION = 0.5
_ENERGY = 0.1


@dataclass(frozen=True)
class Outliers:
    """`apart` says that a gap parts some of them from the rest, so they are not merely the end of a tail."""

    rows: np.ndarray
    apart: bool
    median: float
    limit: float


def find_outliers(summary: Summary, among: np.ndarray) -> Outliers | None:
    """None if there are too few rows to tell."""
    norms = np.sort(summary.norms[among])
    if len(norms) < _FEWEST_ROWS:
        return None
    median, quartile = norms[len(norms) // 2], norms[3 * (len(norms) - 1) // 4]
    least = for_width(_TIMES_THE_MEDIAN, summary.width) * median
    with np.errstate(over="ignore"):
        limit = max(least, quartile * (quartile / median) ** _FENCE_STEPS)
    top = norms[-int(_MOST_ABOVE_A_GAP * len(norms)) - 1 :]
    gaps = np.flatnonzero((top[1:] > for_width(_GAP, summary.width) * top[:-1]) & (top[1:] > least))
    if len(gaps):
        limit = min(limit, max(top[gaps[0]], least))
    return Outliers(among & (summary.norms > limit), bool(len(gaps)), float(median), float(limit))


def outlier_rows(
    summary: Summary, outliers: Outliers | None, whole: Cloud, rest: Cloud, names: Names
) -> Outcome:
    """`rest` is the cloud without the outliers."""
    if outliers is None:
        return Skipped(f"there are fewer than {_FEWEST_ROWS} rows")
    if not outliers.rows.any():
        return None
    rows, typical = summary.numbers(outliers.rows), float(np.median(summary.norms[outliers.rows]))
    longest = summary.longest.matrix[np.flatnonzero(outliers.rows[summary.longest.index])]
    energy = (longest * longest).sum(axis=0)
    features = largest_first(energy, energy > _ENERGY * energy.sum())
    place, position = _position(summary, outliers.rows)
    subject = f"{counted(len(rows), 'vector')} at {place}" if place else naming("row", rows).capitalize()
    carried = f", mostly in {naming('coordinate', features, names)}" if len(features) else ""
    action = "drop that position" if place else "drop those rows"
    shares = [cloud.spectrum.top_share if cloud.spectrum else np.nan for cloud in (whole, rest)]
    return found(
        "outlier_rows",
        "warning",
        f"{subject}: norm {figure(typical)} against a median of {figure(outliers.median)}{carried}. So few "
        "rows then set the mean, the scales and the first principal component.",
        fix=f"Mask {place} before pooling or probing."
        if place
        else "Look at those rows; drop or rescale them.",
        evidence={
            "norm": typical,
            "median_norm": outliers.median,
            "ratio": typical / outliers.median,
            "threshold": outliers.limit / outliers.median,
            **({"position": position} if place else {}),
        },
        rows=rows,
        features=features,
        remedies=[
            Remedy(action, "first component's share", *shares),
            Remedy(action, "scale ratio", whole.scale_ratio or np.nan, rest.scale_ratio or np.nan),
        ],
    )


def _position(summary: Summary, chosen: np.ndarray) -> tuple[str, int | list[int] | None]:
    """The place within a batch item where most of these rows are, in words and as an index."""
    positions, layout = summary.per_row.positions, summary.layout
    if positions is None:
        return "", None
    counts = np.bincount(positions[chosen])
    commonest = int(counts.argmax())
    share_there = counts[commonest] / np.sum(positions == commonest)
    if min(counts[commonest] / counts.sum(), share_there) < _AT_ONE_POSITION:
        return "", None
    if len(layout.inner_axes) == 1:
        return f"position {commonest} of {layout.title(layout.inner_axes[0])}", commonest
    lengths = [layout.shape[axis] or 0 for axis in layout.inner_axes]
    if not all(lengths):
        return "", None
    index = [int(i) for i in np.unravel_index(commonest, lengths)]
    return f"position {tuple(index)} of {' and '.join(map(layout.title, layout.inner_axes))}", index
