"""Which coordinates carry a label: a section of its probe's page, and a line of its summary."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from linlens.records.concepts import ChosenCoordinate, ExcitingRow, SparseProbe
from linlens.report import screen
from linlens.report.document import Plot, Section, Table
from linlens.report.formatting import METRICS, brief, interval, listed, number, percent, proof, score
from linlens.report.plots import marks
from linlens.report.plots.marks import BLUE, INK, MUTED

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_COORDINATES_SHOWN, _MOST_UNFOLDED = 64, 4


def summary_pairs(probes: Sequence[SparseProbe]) -> list[tuple[str, str]]:
    if not probes:
        return []
    steps = "  ".join(
        f"{one.k:,}: {score(one.score)} ({score(one.random)})".replace(" ", screen.NO_BREAK) for one in probes
    )
    return [
        ("k-sparse", f"{METRICS[probes[0].metric]} of k chosen (random) coordinates  {steps}"),
        ("chosen", chosen_names(probes)),
    ]


def chosen_names(probes: Sequence[SparseProbe]) -> str:
    return listed(_name(one) for probe in probes for one in probe.added)


def section(probes: Sequence[SparseProbe]) -> Section:
    blocks: list[Plot | Table] = (
        [_curve(probes), _order(probes), _figures(probes), _rows(probes)] if probes else []
    )
    return Section("Which coordinates carry it", blocks)


def _name(coordinate: ChosenCoordinate) -> str:
    return str(coordinate.feature) if coordinate.name is None else coordinate.name


def _curve(probes: Sequence[SparseProbe]) -> Plot:
    def draw(axes: Axes) -> None:
        places, scores = np.arange(len(probes)), np.array([one.score for one in probes])
        axes.vlines(places, *np.transpose([one.interval for one in probes]), color=BLUE, linewidth=2)
        (chosen,) = axes.plot(places, scores, "o-", color=BLUE, linewidth=1)
        (random,) = axes.plot(places, [one.random for one in probes], "o--", color=MUTED, linewidth=1)
        full = axes.axhline(scores[0] - probes[0].over_full.value, color=INK, linewidth=0.9, linestyle=":")
        stride = -(-len(probes) // 12)
        marks.name_ticks(axes.xaxis, [one.k for one in probes][::stride], places[::stride])
        marks.legend(axes, [(chosen, "chosen"), (random, "random"), (full, "all coordinates")])
        axes.set(
            xlabel="coordinates",
            ylabel=f"held-out {METRICS[probes[0].metric]}",
            xlim=(-0.5, places[-1] + 0.5),
        )

    caption = "Training rows alone chose the coordinates. Each bar is a 95% interval."
    return Plot("sparse", "The score with k coordinates", caption, draw)


def _order(probes: Sequence[SparseProbe]) -> Table:
    rows = [
        [_name(one), f"{probe.k:,}", percent(probe.chosen_by[probe.features.index(one.feature)])]
        for probe in probes
        for one in probe.added
    ][:_MOST_COORDINATES_SHOWN]
    caption = "The share of folds that have it among their own k. Folds share rows, so even noise recurs."
    columns = ["coordinate", "from k", "folds"]
    return Table("In the order of choice", columns, "nrr", rows, caption, folded=len(rows) > 16)


def _figures(probes: Sequence[SparseProbe]) -> Table:
    rows = [
        [
            f"{one.k:,}",
            score(one.score),
            interval(one.interval),
            score(one.random),
            score(one.auroc),
            one.conclusion + f" The fit is {proof(one.certificate)}." * (not one.certificate.converged),
        ]
        for one in probes
    ]
    columns = ["k", METRICS[probes[0].metric], "95% interval", "random", "AUROC", "what that shows"]
    if probes[0].auroc is None or probes[0].metric == "auroc":
        columns, rows = columns[:4] + columns[5:], [row[:4] + row[5:] for row in rows]
    return Table("", columns, "r" * (len(columns) - 1) + "p", rows, wide=True)


def _rows(probes: Sequence[SparseProbe]) -> Table:
    coordinates = [one for probe in probes for one in probe.added]
    shown = coordinates[:_MOST_COORDINATES_SHOWN]

    def said(rows: Sequence[ExcitingRow]) -> str:
        return "; ".join(
            f"{f'row {row.row}' if row.text is None else row.text} ({brief(row.label)}, {number(row.value)})"
            for row in rows
        )

    caption = "Each row is followed by its label and the coordinate's value."
    if len(shown) < len(coordinates):
        caption += f" The first {len(shown)} coordinates; the JSON has them all."
    title, columns = "The rows that most excite each coordinate", ["coordinate", "highest", "lowest"]
    rows = [[_name(one), said(one.highest), said(one.lowest)] for one in shown]
    return Table(title, columns, "npp", rows, caption, wide=True, folded=len(shown) > _MOST_UNFOLDED)
