"""A review of the labels on the screen and on the page, and the rows that decide a prediction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from linlens.records.review import DecidingRows, Review, Suspect
from linlens.records.text import counted
from linlens.report import screen, tables
from linlens.report.document import Columns, Document, Facts, Findings, Plot, Section, Table, Tile
from linlens.report.formatting import number, percent, proof, score
from linlens.report.plots import marks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_METHODS = {
    "step": "one Newton step from the fit",
    "step_per_class": "one Newton step from the fit, class by class",
    "refits": "a refit without each block",
    "folds": "refits on five folds, as the Hessian is too large",
}
_KINDS = {
    "uniform": "any other class",
    "similar_classes": "a similar class",
    "runner_up": "the row's own runner-up",
    "one_class": "particular classes' rows",
}
_ON_SCREEN, _UNFOLDED, _WORST_CLASSES = 10, 20, 10
_LONGEST_LABEL = 18  # beside a text
_PLOTTED_RANKS = 300


def summary(result: Review) -> str:
    pairs = [
        ("data", f"{_size(result)}; {percent(result.accuracy)} agree with their left-out score"),
        ("fit", f"logistic, C = {number(result.C)}, scale {result.scale}; {proof(result.certificate)}"),
    ]
    head = [*screen.wrapped(f"{_headline(result)} {_evidence(result)}", most=3), "", *screen.facts(pairs), ""]
    room = screen.room_after(head, result.findings) - 1
    head += _listing(_suspects(result.suspects[: min(room, _ON_SCREEN)], ""))
    return screen.with_findings(head, result.findings, [])


def document(result: Review) -> Document:
    first, rest = result.suspects[:_UNFOLDED], result.suspects[_UNFOLDED:]
    caption = "Rows count from 0. Doubt is the estimated probability that the label is wrong; * is flagged."
    changes = [
        [str(one.label), str(one.prediction), f"{one.rows:,}"] for one in result.changes[:_WORST_CLASSES]
    ]
    classes = [
        [str(one.label), f"{one.rows:,}", f"{one.flagged:,}", percent(one.noise_rate)]
        for one in sorted(result.per_class, key=lambda one: -one.noise_rate)[:_WORST_CLASSES]
    ]
    kinds = [(_KINDS[kind], percent(share)) for kind, share in result.mistakes.items()]
    fit = [
        ("left out by", _METHODS[result.method]),
        ("blocks", f"{result.blocks:,}: each group, or each row with its copies"),
        *([("refits", f"{result.refits:,}")] if result.refits else []),
        ("C", number(result.C)),
        ("scaling", result.scale),
        ("certificate", proof(result.certificate)),
        ("seed", str(result.seed)),
    ]
    return Document(
        "Review",
        f"{_size(result)}. Each label is judged by a logistic model that did not see its row.",
        verdict=_headline(result),
        tone="warning" if len(result.flagged) else "neutral",
        reasons=[
            _evidence(result),
            "A flag says that the features point elsewhere, so read a row before you change it. Mistakes "
            "that follow a rule which the model can learn look right to it.",
        ],
        tiles=[
            Tile("wrong labels", percent(result.noise_rate), "estimated"),
            Tile("flagged", f"{len(result.flagged):,}", f"of {counted(result.rows, 'row')}"),
            Tile("agreement", score(result.accuracy), "of labels and left-out scores"),
        ],
        sections=[
            Section("Findings", [Findings(result.findings)] if result.findings else []),
            Section(
                "The most doubtful rows",
                [_suspects(first, "", caption), _suspects(rest, f"The next {len(rest):,}", folded=True)],
            ),
            Section(
                "Where the doubt lies",
                [
                    _doubt(result),
                    Table("The most doubted labels", ["label", "rows", "flagged", "wrong"], "nrrr", classes),
                    Table("The commonest changes", ["label", "suggested", "rows"], "nnr", changes),
                    Facts("What the mistakes go to", kinds) if len(kinds) > 1 else None,
                ],
            ),
            Section("The fit", [Facts("", fit)]),
        ],
    )


def deciding_summary(result: DecidingRows) -> str:
    return "\n".join([*screen.wrapped(_lead(result)), "", *_listing(_deciding(result))])


def deciding_document(result: DecidingRows) -> Document:
    return Document("Deciding rows", verdict=_lead(result), sections=[Section("", [_deciding(result)])])


def _size(result: Review) -> str:
    return tables.data_size(result.rows, result.features, len(result.classes))


def _headline(result: Review) -> str:
    if not result.mistakes:
        return "No evidence of wrong labels."
    return f"About {percent(result.noise_rate)} of the labels look wrong."


def _evidence(result: Review) -> str:
    if not len(result.flagged):
        reason = "any disagreement may come from hard rows alone"
        reason = "no one row is more likely wrong than right" if result.mistakes else reason
        return f"None is flagged: {reason}. The ranking still shows where to look."
    flagged = np.sort(result.doubt)[-len(result.flagged) :]
    verb = "is" if len(flagged) == 1 else "are"
    return (
        f"{counted(len(flagged), 'row')} {verb} flagged, which should catch about "
        f"{flagged.sum():,.0f} of an estimated {result.doubt.sum():,.0f}."
    )


def _suspects(suspects: Sequence[Suspect], title: str, caption: str = "", *, folded: bool = False) -> Table:
    kept = suspects[0].kept if suspects else {}
    columns: Columns[Suspect] = {
        "row": lambda one: one.row,
        **tables.kept_columns(kept),
        "doubt": lambda one: "*" * one.flagged + score(one.doubt),
        "label": lambda one: one.label,
        "suggested": lambda one: one.suggested,
        "text": (lambda one: one.text or "") if any(one.text for one in suspects) else None,
    }
    return Table.of(suspects, columns, f"r{'n' * len(kept)}rnnp", caption, title, wide=True, folded=folded)


def _lead(result: DecidingRows) -> str:
    return (
        f"The prediction is {result.prediction!r}, ahead of {result.rival!r} by {number(result.lead)} in "
        "log-odds. A row with a positive effect adds that much to the lead."
    )


def _deciding(result: DecidingRows) -> Table:
    count = 4 if any(one.text for one in result.top) else 3
    rows = [
        [str(one.row), f"{one.effect:+.3g}", str(one.label), one.text or ""][:count] for one in result.top
    ]
    return Table("", ["row", "effect", "label", "text"][:count], "rrnp"[:count], rows, wide=True)


def _listing(table: Table) -> list[str]:
    return screen.table(table, widest=_LONGEST_LABEL) if table.align[-1] == "p" else screen.table(table)


def _doubt(result: Review) -> Plot:
    def draw(axes: Axes) -> None:
        ranks = np.unique(np.geomspace(1, result.rows, _PLOTTED_RANKS).round().astype(int))
        (curve,) = axes.plot(ranks, np.sort(result.doubt)[-ranks], color=marks.BLUE)
        entries = [(curve, "doubt")]
        if len(result.flagged):
            last = axes.axvline(len(result.flagged), color=marks.ORANGE, linewidth=1, linestyle="--")
            entries.append((last, "last flagged row"))
        marks.log_scale(axes, "x")
        marks.legend(axes, entries)
        axes.set(xlabel="rows, the most doubtful first", ylabel="doubt", ylim=(-0.03, 1.03))

    return Plot(
        "doubt", "How far down to read", "Past the fall, most rows that you read will be right.", draw
    )
