"""Plots of a model's decisions: how far rows lie from the boundary, its errors, and what it rests on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from linlens.records.influence import FeatureInfluence, Influence
from linlens.records.margins import Margins
from linlens.records.scores import ClassScores, NumericScores
from linlens.records.text import counted, printable
from linlens.report.document import Plot
from linlens.report.formatting import number, percent, score
from linlens.report.plots import marks
from linlens.report.plots.marks import BLUE, MUTED, ORANGE

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_COUNTED_CLASSES = 12
MOST_NAMED_CLASSES = 24
_MOST_BARS = 12
# How many characters fit across a confusion matrix: of its counts, and of its classes' names.
_COUNTS_ACROSS, _NAMES_ACROSS = 42, 44


def distances(margins: Margins | None, row: str = "row") -> Plot | None:
    if margins is None or margins.histogram is None:
        return None
    histogram = margins.histogram
    edges, counts = marks.coarsened(histogram.edges, histogram.counts)
    classes = margins.classes

    def draw(axes: Axes) -> None:
        if histogram.towards_own_class:
            entries = [(marks.histogram(axes, edges, counts.sum(axis=0), BLUE), "all classes")]
            entries += marks.margin_lines(axes, 0, margins.margin)
            axes.set_xlabel("distance to the boundary with the nearest rival")
        else:
            sides = zip(counts, classes, (ORANGE, BLUE), strict=True)
            entries = [
                (marks.histogram(axes, edges, rows, colour), str(label)) for rows, label, colour in sides
            ]
            entries += marks.margin_lines(axes, -margins.margin, margins.margin)
            marks.signed_axis(axes, "signed distance to the boundary", classes[1])
        marks.legend(axes, entries)
        marks.whole_ticks(axes.yaxis)
        axes.set_ylabel("rows")

    caption = (
        f"Of {counted(margins.rows, row)}, {percent(margins.wrong_side)} are on the wrong side, "
        f"{percent(margins.inside)} inside the margin and {percent(margins.beyond)} at or beyond it. "
    )
    if histogram.towards_own_class:
        caption += (
            f"Left of 0 is wrong. The margin drawn, {number(margins.margin)}, is that of the closest classes."
        )
    else:
        caption += f"The margin, 1/‖w‖, is {number(margins.margin)}; the corridor is twice as wide."
    return Plot("distances", "Signed distances", caption, draw)


def confusion(scores: ClassScores) -> Plot | None:
    if scores.confusion is None:
        return None
    counts = np.asarray(scores.confusion)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    labels = [figures.label for figures in scores.per_class]
    is_counted = (
        len(labels) <= _MOST_COUNTED_CLASSES and len(labels) * len(f"{counts.max():,}") <= _COUNTS_ACROSS
    )
    is_named = len(labels) <= MOST_NAMED_CLASSES
    longest = min(max(len(str(label)) for label in labels) + 1, 16)
    is_turned = is_named and len(labels) * longest > _NAMES_ACROSS

    def draw(axes: Axes) -> None:
        # Errors are thinly spread, and the square root keeps them visible. Counts need a paler ground.
        marks.heat(axes, np.sqrt(shares) * (0.7 if is_counted else 1))
        if is_counted:
            for (row, column), count in np.ndenumerate(counts):
                if count or len(labels) <= 3:
                    marks.note(axes, f"{count:,}", (column, row), (0, 0), ha="center", va="center")
        for axis in (axes.xaxis, axes.yaxis):
            if is_named:
                marks.name_ticks(axis, labels, most=16)
            else:
                marks.whole_ticks(axis)
        axes.tick_params(axis="x", labelrotation=90 * is_turned)
        axes.set(xlabel="predicted", ylabel="label")

    caption = "Held-out rows, shaded by the square root of their share of each label's rows."
    if not is_named:
        caption += " Classes are numbered as in the table of each class's figures."
    height = min(max(1.5 + 0.35 * len(labels), 2.7), 3.9) + 0.5 * is_turned
    return Plot("confusion", "Confusion matrix", caption, draw, height)


def calibration(scores: ClassScores) -> Plot | None:
    if not scores.calibration:
        return None

    def draw(axes: Axes) -> None:
        confidence, accuracy, rows = np.transpose(
            [(b.confidence, b.accuracy, b.rows) for b in scores.calibration]
        )
        low = min(confidence.min(), accuracy.min())
        axes.plot([low, 1], [low, 1], "--", color=MUTED, linewidth=0.9)
        axes.scatter(
            confidence, accuracy, 8 + 80 * np.sqrt(rows / rows.max()), color=BLUE, linewidths=0, zorder=3
        )
        axes.set(xlabel="confidence", ylabel="accuracy")

    caption = "Below the dashed line the probe is too sure of itself. Larger dots hold more rows."
    return Plot(
        "calibration", "Calibration", f"{caption} The error is {score(scores.calibration_error)}.", draw
    )


def predictions(scores: NumericScores) -> Plot:
    def draw(axes: Axes) -> None:
        targets, predicted = np.asarray(scores.sample).T
        ends = [targets.min(), targets.max()]
        axes.plot(ends, ends, "--", color=MUTED, linewidth=0.9)
        axes.plot(targets, predicted, "o", color=BLUE, alpha=0.45, markersize=3, markeredgewidth=0)
        axes.locator_params(axis="x", nbins=5)
        axes.set(xlabel="target", ylabel="prediction")

    some = "The" if len(scores.sample) == scores.rows else f"{len(scores.sample):,} of"
    caption = f"{some} {counted(scores.rows, 'held-out row')}. A perfect probe would keep to the line."
    return Plot("predictions", "Predictions", caption, draw)


def influence(record: Influence) -> Plot | None:
    top = record.top[:_MOST_BARS]
    caption = "How far the score moves when a feature moves by one standard deviation and the others stay."
    bars = [(one, one.standardized_weight) for one in top]
    words = "The largest standardised weights", caption, "weight times standard deviation"
    return _bars("influence", *words, bars, len(record.weights) > 1)


def patterns(record: Influence) -> Plot | None:
    caption = "Where the signal is. A large weight may only cancel another feature's noise."
    bars = [(one, one.correlation) for one in record.top_patterns[:_MOST_BARS]]
    words = "The strongest activation patterns", caption, "correlation with the score"
    return _bars("patterns", *words, bars, len(record.weights) > 1)


def _bars(
    name: str,
    title: str,
    caption: str,
    quantity: str,
    bars: Sequence[tuple[FeatureInfluence, float]],
    many_classes: bool,
) -> Plot | None:
    if not bars:
        return None
    features, values = zip(*bars, strict=True)
    names = [one.name for one in features]
    if many_classes:
        names = [f"{printable(one.name, most=14)} \N{RIGHTWARDS ARROW} {one.label}" for one in features]
        caption += " Positive is towards the class after the arrow."

    def draw(axes: Axes) -> None:
        colours = [BLUE if value >= 0 else ORANGE for value in values]
        axes.barh(range(len(values)), np.nan_to_num(values), color=colours, height=0.65)
        axes.axvline(0, color=MUTED, linewidth=0.6)
        marks.name_rows(axes, names)
        axes.locator_params(axis="x", nbins=4)
        marks.signed_axis(axes, quantity, None if many_classes else features[0].label)

    return Plot(name, title, caption, draw, marks.rows_height(len(bars)) + 0.15)
