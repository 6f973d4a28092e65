"""The part of a probe's page that goes class by class."""

from __future__ import annotations

from linlens.records.scores import ClassFigures, ClassScores
from linlens.report.document import Block, Columns, Table
from linlens.report.formatting import score
from linlens.report.plots import decisions

_MOST_CLASSES_UNFOLDED = 12
_MOST_CLASSES_LISTED = 1000
_MOST_CONFUSED = 10
_HARDEST = 8


def class_blocks(test: ClassScores) -> list[Block | None]:
    many = len(test.per_class) > _MOST_CLASSES_UNFOLDED
    pairs = test.most_confused[:_MOST_CONFUSED] if len(test.per_class) > 2 else ()
    confused = [[str(pair.label), str(pair.prediction), f"{pair.rows:,}"] for pair in pairs]
    by_f1 = sorted((one for one in test.per_class if one.rows and many), key=lambda one: one.f1 or 0)
    hardest = [
        [str(one.label), f"{one.rows:,}", score(one.recall), score(one.f1)] for one in by_f1[:_HARDEST]
    ]
    return [
        decisions.confusion(test),
        Table("Most often confused", ["label", "taken for", "rows"], "nnr", confused),
        decisions.calibration(test),
        Table("The hardest classes, by F1", ["class", "rows", "recall", "F1"], "nrrr", hardest),
        _each_class(test, folded=many),
    ]


def _each_class(test: ClassScores, *, folded: bool) -> Table:
    count, shown = len(test.per_class), test.per_class[:_MOST_CLASSES_LISTED]
    columns: Columns[ClassFigures] = {
        # For a confusion matrix that has no room for names.
        "#": shown.index if count > decisions.MOST_NAMED_CLASSES else None,
        "class": lambda one: one.label,
        "rows": lambda one: f"{one.rows:,}",
        "precision": lambda one: score(one.precision),
        "recall": lambda one: score(one.recall),
        "F1": lambda one: score(one.f1),
        "AUROC": lambda one: score(one.auroc),
    }
    title = "Each class's figures" + f" ({count:,} classes)" * folded
    caption = f"The first {len(shown):,}; the JSON has them all." * (len(shown) < count)
    wide = count == 2 or folded or not test.calibration
    return Table.of(shown, columns, "llrrrrr", caption, title, wide=wide, folded=folded)
