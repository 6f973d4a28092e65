"""What a model that may refuse to answer gains by it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from linlens.records.probe import Abstention
from linlens.report.document import Facts, Plot, Section
from linlens.report.formatting import estimate, interval, percent
from linlens.report.plots import marks
from linlens.report.plots.marks import BLUE, ORANGE

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def pairs(found: Abstention | None) -> list[tuple[str, str]]:
    if found is None:
        return []
    refused = f"{percent(found.refused)} of in-scope rows ({interval(found.refused_interval)})"
    shown = [("refuses", f"{refused}, set for {percent(found.requested)}")]
    if found.unknown_refused is not None:
        shown.append(("unknown", f"refuses {percent(found.unknown_refused)} of {found.unknown_rows:,}"))
    if found.accuracy_interval:
        accuracy = f"accuracy {estimate(found.accuracy, found.accuracy_interval)}"
        shown.append(("answers", f"{accuracy}; the other figures count a refused row's best guess"))
    return shown


def section(found: Abstention | None) -> Section:
    if found is None:
        return Section("Abstention", [])

    def draw(axes: Axes) -> None:
        entries = [(axes.plot(*found.curve.T, color=BLUE)[0], "every limit")]
        if found.accuracy is not None:
            (used,) = axes.plot(1 - found.refused, found.accuracy, "o", color=ORANGE, markersize=6)
            entries.append((used, "the model's"))
        marks.legend(axes, entries)
        axes.set(xlabel="share of in-scope rows answered", ylabel="accuracy of the answers")

    plot = Plot("abstention", "Accuracy against the share answered", "The least familiar go first.", draw)
    return Section("Abstention", [plot, Facts("When it refuses", pairs(found))])
