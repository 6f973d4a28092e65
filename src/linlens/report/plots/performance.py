"""Plots of how well a probe does: beside its controls, over C, over the training rows, and over layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from linlens.records.probe import Curve, LearningPoint
from linlens.records.scores import Control, Scores
from linlens.report.document import Plot
from linlens.report.formatting import METRICS, number, score
from linlens.report.plots import marks
from linlens.report.plots.marks import BLUE, MUTED

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def controls(entries: dict[str, Scores | Control], metric: str) -> Plot:
    def draw(axes: Axes) -> None:
        for row, entry in enumerate(entries.values()):
            colour = MUTED if row else BLUE
            axes.plot(entry.interval, (row, row), color=colour, linewidth=2, solid_capstyle="butt")
            axes.plot(entry.score, row, "o", color=colour, markersize=5.5)
            marks.note(axes, score(entry.score), (entry.score, row), (0, 5.5), ha="center")
        marks.name_rows(axes, list(entries))
        axes.margins(x=0.12)
        axes.locator_params(axis="x", nbins=5)
        axes.set_xlabel(f"held-out {metric}")

    caption = "Each line is a 95% interval, on the same held-out rows."
    return Plot(
        "controls", "The score beside its controls", caption, draw, marks.rows_height(len(entries), 0.4)
    )


def path(curve: Curve | None, metric: str) -> Plot | None:
    """`metric` is for a curve that does not name its own."""
    if curve is None or len(curve.Cs) < 2:
        return None
    metric = METRICS.get(curve.metric or "", metric)

    def draw(axes: Axes) -> None:
        if curve.spread is not None:
            low, high = curve.validation - curve.spread, curve.validation + curve.spread
            axes.fill_between(curve.Cs, low, high, color=BLUE, alpha=0.18, linewidth=0)
        (train,) = axes.plot(curve.Cs, curve.train, color=MUTED, linestyle="--", linewidth=1.1)
        (held,) = axes.plot(curve.Cs, curve.validation, color=BLUE, marker="o", markersize=2.5)
        chosen = marks.chosen(axes, curve.Cs[curve.best], curve.validation[curve.best])
        marks.log_scale(axes, "x")
        if np.nanmin(curve.validation) < -1:  # An overfitted R^2 has no floor.
            axes.set_ylim(-1, 1.05)
        marks.legend(axes, [(held, "validation"), (train, "training"), chosen])
        axes.set(xlabel="C (the penalty weakens to the right)", ylabel=metric)

    caption = f"C = {number(curve.Cs[curve.best])} was chosen on the training rows alone."
    if curve.spread is not None:
        caption += " The band is one standard deviation over the folds."
    return Plot("path", "The path over C", caption, draw)


def learning_curve(points: Sequence[LearningPoint], metric: str) -> Plot | None:
    if not points:
        return None

    def draw(axes: Axes) -> None:
        rows = [point.rows for point in points]
        low, high = np.transpose([point.interval for point in points])
        axes.fill_between(rows, low, high, color=BLUE, alpha=0.18, linewidth=0)
        (train,) = axes.plot(rows, [point.train_score for point in points], "--", color=MUTED, linewidth=1.1)
        (held,) = axes.plot(rows, [point.score for point in points], "o-", color=BLUE)
        marks.log_scale(axes, "x")
        marks.legend(axes, [(held, "held out"), (train, "training")])
        axes.set(xlabel="training rows", ylabel=metric)

    caption = "A curve that still rises at the right would gain from more rows. The band is a 95% interval."
    return Plot("learning_curve", "Learning curve", caption, draw)
