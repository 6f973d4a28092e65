"""Plots of a feature space: its coordinates' scales, its spectrum, cosines, norms and classes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from linlens.records.inspection import Classes, Distribution, Scales, Spectrum
from linlens.records.text import counted
from linlens.report.document import Plot
from linlens.report.formatting import feature_name, number, percent, score
from linlens.report.plots import marks
from linlens.report.plots.marks import BLUE, MUTED, ORANGE

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMED = 20
_MOST_POINTS = 400
_MOST_MARKERS = 40
# A dead coordinate's 1e-30 would flatten the rest of a logarithmic plot, so values stop this far down.
_SCALE_FLOOR = 1e-3
_SPECTRUM_FLOOR = 1e-10
_SAME_VALUE = 1e-3


def scales(record: Scales | None, names: dict[int, str] | None) -> Plot | None:
    if record is None or not (0 < record.median <= record.largest < np.inf):
        return None
    few = len(record.features) <= _MOST_NAMED
    floor = record.median * _SCALE_FLOOR
    deviations = record.deviations if few else np.maximum(record.deviations, floor)
    widest = feature_name(record.widest, names)

    def draw_named(axes: Axes) -> None:
        alive = np.flatnonzero(deviations > 0)
        axes.plot(deviations[alive], alive, "o", color=BLUE)
        axes.axvline(record.median, color=MUTED, linewidth=0.8, linestyle="--")
        marks.name_rows(axes, [feature_name(feature, names) for feature in record.features])
        marks.log_scale(axes, "x")
        axes.set_xlabel("standard deviation")

    def draw_all(axes: Axes) -> None:
        order = np.argsort(record.features)
        axes.plot(record.features[order], deviations[order], color=BLUE, linewidth=0.6)
        median = axes.axhline(record.median, color=MUTED, linewidth=0.8, linestyle="--")
        (top,) = axes.plot(record.widest, record.largest, "o", color=ORANGE)
        marks.log_scale(axes, "y")
        marks.whole_ticks(axes.xaxis)
        marks.legend(axes, [(median, "median"), (top, f"widest: {widest}")])
        axes.set(xlabel="coordinate", ylabel="standard deviation")

    caption = f"The widest coordinate, {widest}, has {record.ratio or 1:,.2f} times the median deviation."
    if record.constant:
        caption += f" Constant: {counted(record.constant, 'coordinate')}."
    if not few and (record.deviations < floor).any():
        caption += " Dips are cut off at a thousandth of the median."
    if few:
        return Plot("scales", "Coordinate scales", caption, draw_named, marks.rows_height(len(deviations)))
    return Plot("scales", "Coordinate scales", caption, draw_all)


def spectrum(record: Spectrum | None) -> Plot | None:
    if record is None or not len(record.eigenvalues) or not 0 < record.eigenvalues[0] < np.inf:
        return None
    shares = record.eigenvalues / record.eigenvalues[0] * record.top_share
    shares = shares[shares > _SPECTRUM_FLOOR]
    shown = np.unique(np.geomspace(1, len(shares), _MOST_POINTS).round().astype(int))

    def draw(axes: Axes) -> None:
        axes.plot(shown, shares[shown - 1], color=BLUE, marker="o" if len(shown) <= _MOST_MARKERS else None)
        marks.log_scale(axes, "y")
        if len(shares) > _MOST_MARKERS:
            marks.log_scale(axes, "x")
        else:
            marks.whole_ticks(axes.xaxis)
        axes.set(xlabel="principal component", ylabel="share of the variance")

    count = number(record.participation_ratio)
    spread = "lies in about one direction" if count == "1" else f"is spread over about {count} directions"
    caption = f"The first component holds {percent(record.top_share)} of the variance, which {spread}"
    caption += " (the participation ratio)."
    if record.method == "sketched":
        caption += f" Estimated from {counted(record.rows, 'row')}."
    return Plot("spectrum", "Spectrum", caption, draw)


def cosines(raw: Distribution | None, centred: Distribution | None) -> Plot | None:
    both = [(raw, "as given", BLUE), (centred, "centred", ORANGE)]
    series = [(one, name, colour) for one, name, colour in both if one]
    if not series:
        return None

    def draw(axes: Axes) -> None:
        # Each is scaled to its own peak: a collapsed space is one spike that would hide the other.
        shapes = []
        for one, name, colour in series:
            heights = one.histogram.counts / one.histogram.counts.max(initial=1)
            shapes.append((marks.histogram(axes, one.histogram.edges, heights, colour), name))
        marks.legend(axes, shapes)
        axes.set(xlim=(-1.03, 1.03), xticks=[-1, -0.5, 0, 0.5, 1], yticks=[])
        axes.set(xlabel="cosine between two rows", ylabel="pairs (peak = 1)")

    means = " and ".join(f"{score(one.mean)} {name}" for one, name, _ in series)
    return Plot(
        "cosines", "Cosines", f"The mean is {means}. A shared offset pushes every cosine towards 1.", draw
    )


def model_distances(distances: Distribution | None, margin: float | None, positive: Any) -> Plot | None:
    """`margin` is given for one hyperplane, where distances have a sign."""
    if distances is None or margin is None:
        return distribution(distances, "distances", "distance to the predicted class's hyperplane")

    def draw(axes: Axes) -> None:
        marks.histogram(axes, *marks.coarsened(distances.histogram.edges, distances.histogram.counts), BLUE)
        marks.legend(axes, marks.margin_lines(axes, -margin, margin))
        marks.whole_ticks(axes.yaxis)
        marks.signed_axis(axes, "signed distance to the boundary", positive)
        axes.set_ylabel("rows")

    return Plot(
        "distances", "Signed distances", f"The margin, 1/‖w‖, is {number(margin)} on each side.", draw
    )


def class_sizes(record: Classes | None) -> Plot | None:
    if record is None or not record.sizes:
        return None
    order = np.argsort(-np.asarray(record.sizes), kind="stable")
    sizes = np.asarray(record.sizes)[order]

    def draw_named(axes: Axes) -> None:
        axes.barh(range(len(sizes)), sizes, color=BLUE, height=0.65)
        marks.name_rows(axes, [record.labels[index] for index in order])
        marks.whole_ticks(axes.xaxis)
        axes.set_xlabel("rows")

    def draw_all(axes: Axes) -> None:
        marks.histogram(axes, np.arange(len(sizes) + 1) + 0.5, sizes, BLUE)
        marks.whole_ticks(axes.xaxis)
        marks.whole_ticks(axes.yaxis)
        axes.set(xlabel="classes, largest first", ylabel="rows")

    classes = counted(record.count, "class", "classes")
    caption = f"The largest of {classes} has {percent(record.majority_share)} of the rows."
    if record.separation is not None:
        caption += f" {percent(record.separation)} of the variance lies between the class means"
        caption += f"; shuffled labels would give {percent(record.chance_separation)}."
    if len(sizes) <= _MOST_NAMED:
        return Plot("classes", "Class sizes", caption, draw_named, marks.rows_height(len(sizes)))
    return Plot("classes", "Class sizes", caption, draw_all)


def distribution(record: Distribution | None, name: str, quantity: str) -> Plot | None:
    if record is None or not np.isfinite(record.histogram.edges).all():
        return None
    edges, counts = marks.coarsened(record.histogram.edges, record.histogram.counts)
    caption = (
        f"The median is {number(record.median)}; nine in ten lie between {number(record.p05)} and "
        f"{number(record.p95)}, and the largest is {number(record.maximum)}."
    )
    # Unit vectors differ in length by their rounding, which a plot would blow up into a bell.
    is_constant = record.maximum - record.minimum <= _SAME_VALUE * abs(record.median)
    unit = abs(record.median) or 1.0
    if is_constant:
        edges, counts = record.median + unit * np.array([-0.02, 0.02]), counts.sum(keepdims=True)
        caption = f"Every row has the same value, {number(record.median)}, to within a thousandth."

    def draw(axes: Axes) -> None:
        marks.histogram(axes, edges, counts, BLUE)
        marks.whole_ticks(axes.yaxis)
        if is_constant:
            axes.set_xlim(record.median - unit, record.median + unit)
        axes.locator_params(axis="x", nbins=5)
        axes.set(xlabel=quantity, ylabel="rows")

    return Plot(name, name.capitalize(), caption, draw)
