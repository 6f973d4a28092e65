"""One class against the rest, where accuracy would say little: its figures, its threshold and its curves."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from linlens.records.evaluation import Evaluation
from linlens.records.probe import ProbeResult, Threshold
from linlens.records.scores import ClassScores, Detection, Interval
from linlens.records.text import counted
from linlens.report.document import Block, Facts, Plot, Table, Tile
from linlens.report.formatting import class_name, interval, number, percent, rate, score
from linlens.report.plots import marks
from linlens.report.plots.marks import BLUE, MUTED, ORANGE

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RANKING_SCORES = ("auroc", "average_precision")
# A threshold for a lower false-positive rate would sit on the axis of a plain ROC plot.
_LOW_RATE = 0.05


def leading(result: ProbeResult | Evaluation) -> Detection | None:
    """The class to lead with, if the classes are unbalanced or the probe was asked to detect one."""
    test = result.test
    if not isinstance(test, ClassScores):
        return None
    scoring = result.protocol.scoring if isinstance(result, ProbeResult) else None
    is_asked = result.threshold is not None or scoring in _RANKING_SCORES
    return test.detection if test.unbalanced or is_asked else None


def table(found: Detection) -> Table:
    """Guessing that names the class as often as the probe does has that share for its recall."""
    named = found.share * found.recall.value + (1 - found.share) * found.false_positive_rate.value
    figures = [
        ("AUROC", found.auroc, 0.5),
        ("average precision", found.average_precision, found.share),
        ("recall", found.recall, named),
        ("precision", found.precision, found.share),
    ]
    rows = [[name, score(one.value), interval(one.interval), score(by)] for name, one, by in figures if one]
    return Table(
        "", [f"class {class_name(found.label, 20)}", "held out", "95% interval", "by chance"], "lrrr", rows
    )


def tile(name: str, value: float, bounds: Interval) -> Tile:
    return Tile(name, score(value), f"95%: {interval(bounds)}")


def tiles(found: Detection) -> list[Tile]:
    return [
        tile("held-out AUROC", found.auroc.value, found.auroc.interval),
        Tile("average precision", score(found.average_precision.value), f"by chance: {rate(found.share)}"),
        tile(f"recall of {class_name(found.label, 20)}", found.recall.value, found.recall.interval),
    ]


def threshold_line(threshold: Threshold, result: ProbeResult | Evaluation) -> str:
    return (
        f"{_positive_side(result, 12)} {number(threshold.value)}: recall {score(threshold.recall)} at a "
        f"false-positive rate of {_held_out_rate(threshold)}"
    ) + (f", set for {threshold.requested:g}" if threshold.requested else "")


def _positive_side(result: ProbeResult | Evaluation, most: int = 40) -> str:
    """Scores rise with the second class."""
    positive = result.positive
    return f"{class_name(positive, most)} {'below' if positive in (result.classes or ())[:1] else 'above'}"


def blocks(result: ProbeResult | Evaluation) -> list[Block | None]:
    found, threshold = leading(result), result.threshold
    if found is None:
        return [_threshold(threshold, result)]
    caption = (
        f"The class has {counted(found.rows, 'held-out row')} ({percent(found.share)}). Recall and precision "
        "are those of the probe's predictions; chance is a guess that names the class as often."
    )
    if threshold is None and len(result.classes or ()) == 2 and found.label == result.positive:
        caption += " To find more of it, set false_positive_rate or class_weight."
    figures = replace(table(found), caption=caption)
    roc = _roc(found, threshold if found.label == result.positive else None)
    return [roc, _precision_recall(found), figures, _threshold(threshold, result)]


def _held_out_rate(threshold: Threshold) -> str:
    bounds = threshold.false_positive_rate_interval
    return rate(threshold.false_positive_rate) + (
        f" ({rate(bounds[0])} to {rate(bounds[1])})" if bounds else ""
    )


def _threshold(threshold: Threshold | None, result: ProbeResult | Evaluation) -> Facts | None:
    if threshold is None:
        return None
    bounds = f" ({interval(threshold.recall_interval)})" if threshold.recall_interval else ""
    pairs = [
        ("predicts", f"{_positive_side(result)} a score of {number(threshold.value)}"),
        ("set for", threshold.requested and f"a false-positive rate of {threshold.requested:g}"),
        (
            "set on",
            threshold.negatives and f"left-out scores of {counted(threshold.negatives, 'negative row')}",
        ),
        ("held-out rate", _held_out_rate(threshold)),
        ("held-out recall", score(threshold.recall) + bounds),
    ]
    return Facts("The threshold", [(name, said) for name, said in pairs if said], "The model keeps it.")


def _roc(found: Detection, threshold: Threshold | None) -> Plot:
    rates, recalls = found.roc.T
    floor = 0.0
    if threshold and threshold.requested and threshold.requested < _LOW_RATE:
        floor = min(rates[rates > 0].min(), threshold.requested) / 2

    def draw(axes: Axes) -> None:
        across = np.geomspace(floor, 1, 40) if floor else [0, 1]
        (chance,) = axes.plot(across, across, "--", color=MUTED, linewidth=0.9)
        (curve,) = axes.plot(np.maximum(rates, floor), recalls, color=BLUE)
        at = max(found.false_positive_rate.value, floor), found.recall.value
        (used,) = axes.plot(*at, "o", color=ORANGE, markersize=6)
        if floor:
            marks.log_scale(axes, "x")
        marks.legend(axes, [(curve, "every threshold"), (used, "as predicted"), (chance, "chance")])
        axes.set(xlabel="false-positive rate", ylabel="recall", ylim=(-0.03, 1.03))

    caption = (
        f"How much of class {class_name(found.label)} is found, against the share of the other rows taken "
        f"for it. The area is {score(found.auroc.value)}."
    )
    return Plot("roc", "ROC curve", caption + " A rate of 0 is drawn at the left end." * bool(floor), draw)


def _precision_recall(found: Detection) -> Plot:
    def draw(axes: Axes) -> None:
        recalls, precisions = found.precision_recall.T
        # Steps, as average precision sums them: a slanted line would promise more than any threshold gives.
        (curve,) = axes.step(np.append(0, recalls), np.append(precisions[0], precisions), color=BLUE)
        entries = [(curve, "every threshold")]
        if found.precision:
            (used,) = axes.plot(found.recall.value, found.precision.value, "o", color=ORANGE, markersize=6)
            entries.append((used, "as predicted"))
        marks.legend(axes, [*entries, marks.level(axes, found.share, "chance")])
        axes.set(xlabel="recall", ylabel="precision", ylim=(-0.03, 1.03))

    caption = (
        f"The share of the rows taken for {class_name(found.label)} that belong to it, as more are found. "
        f"Average precision is {score(found.average_precision.value)}."
    )
    return Plot("precision_recall", "Precision and recall", caption, draw)
