"""A transfer on a screen and on a page: the matrix of pairs, and each pair's curve over layers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from linlens.records.transfer import Pair, TransferResult
from linlens.report import screen
from linlens.report.document import Columns, Document, Findings, Plot, Prose, Section, Table, told
from linlens.report.documents.probe import reproduction
from linlens.report.formatting import METRICS, interval, percent, phrase, score
from linlens.report.plots import marks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARKS = {"reversed": "R", "fails": "F", "threshold_moved": "T", "cannot_tell": "?"}
_KEY = "F fails, R is reversed, T only the threshold moved, ? cannot tell."
_OTHERS = "the others"
_MOST_ON_SCREEN = 6


def summary(result: TransferResult) -> str:
    shown, has_layers = result.names[:_MOST_ON_SCREEN], result.layers != (None,)
    rows = [
        [name, *[str(row[0].layer) if name != _OTHERS else ""] * has_layers, *map(_marked, row[: len(shown)])]
        for at, (name, row) in enumerate(_rows(result))
        if at < len(shown) or at == len(result.names)
    ]
    columns = ["trained on", *["layer"] * has_layers, *shown]
    table = Table("", columns, "l" + "r" * (len(columns) - 1), rows)
    caption = f"{METRICS[result.metric]} on each set. {_KEY}"
    caption += f" The first {len(shown)} sets are shown." * (len(shown) < len(result.names))
    head = [*screen.wrapped(result.verdict.headline), ""]
    head += screen.table(table, widest=min(60 // len(shown) - 2, 16))
    head += [*screen.wrapped(caption), ""]
    head += screen.wrapped(result.verdict.evidence, most=max(screen.room_after(head, result.findings), 1))
    return screen.with_findings(head, result.findings, [])


def document(result: TransferResult) -> Document:
    findings = [Findings(result.findings)] if result.findings else []
    return Document(
        "Transfer",
        f"{result.encoder or 'The given features'}: {len(result.names)} sets, by {phrase(result.direction)}.",
        **told(result.verdict),
        sections=[
            Section("Findings", [*findings, *map(Prose, result.notes)]),
            Section("Trained on each, tested on each", [_heat_map(result), _curves(result)]),
            Section("Each pair", [_pairs(result, [*result.pairs, *result.left_out.values()])]),
            Section(
                "Each layer", [_pairs(result, result.by_layer, folded=True)] if result.layers[1:] else []
            ),
            Section("Reproduce", reproduction(result.reproduce)),
        ],
    )


def _rows(result: TransferResult) -> list[tuple[str, list[Pair]]]:
    own = [(name, [pair for pair in result.pairs if pair.trained_on == name]) for name in result.names]
    return [*own, (_OTHERS, list(result.left_out.values()))]


def _marked(pair: Pair) -> str:
    return f"{_MARKS.get(pair.outcome, '')} {score(pair.score)}".strip()


def _pairs(result: TransferResult, pairs: Iterable[Pair], *, folded: bool = False) -> Table:
    columns: Columns[Pair] = {
        "trained on": lambda pair: pair.trained_on or _OTHERS,
        "tested on": lambda pair: pair.tested_on,
        "layer": (lambda pair: pair.layer) if result.encoder else None,
        "rows": lambda pair: f"{pair.rows:,}",
        METRICS[result.metric]: lambda pair: score(pair.score),
        "95% interval": lambda pair: interval(pair.interval),
        "as it stands": lambda pair: score(pair.decisions),
        "recentred": lambda pair: score(pair.recentred),
        "random as close": lambda pair: percent(pair.random_share),
        "outcome": lambda pair: phrase(pair.outcome),
    }
    caption = (
        f"The {'R^2' if result.metric == 'r2' else 'balanced accuracy'} is given as the probe stands, and "
        "with its threshold moved to suit the set. A layer that these scores pick needs a further set."
    )
    return Table.of(pairs, columns, "nnrrrrrrrl", caption, "Every layer" * folded, wide=True, folded=folded)


def _heat_map(result: TransferResult) -> Plot:
    names, rows = zip(*_rows(result), strict=True)
    scores = np.array([[pair.score for pair in row] for row in rows])
    leads = scores if result.metric == "r2" else 2 * scores - 1

    def draw(axes: Axes) -> None:
        marks.heat(axes, 0.7 * np.clip(leads, -1, 1), signed=True)
        marks.named_matrix(axes, names, result.names, [list(map(_marked, row)) for row in rows], upright=4)
        axes.set(xlabel="tested on", ylabel="trained on")

    caption = f"Blue is above chance and orange below. The diagonal is held out. {_KEY}"
    caption += " Each probe is at the layer that its own training rows chose." * (len(result.layers) > 1)
    return Plot("transfer", f"{METRICS[result.metric]} from set to set", caption, draw, 3.3)


def _curves(result: TransferResult) -> Plot | None:
    if len(result.layers) < 2:
        return None
    matrices = np.array([result.matrix(layer) for layer in result.layers])
    own = np.eye(len(result.names), dtype=bool)

    def draw(axes: Axes) -> None:
        kinds = (
            (matrices[:, own], marks.MUTED, "on its own set"),
            (matrices[:, ~own], marks.BLUE, "on another"),
        )
        entries = [
            (axes.plot(lines, color=colour, linewidth=1, alpha=0.7)[0], name) for lines, colour, name in kinds
        ]
        entries.append(marks.level(axes, 0 if result.metric == "r2" else 0.5, "chance"))
        step = -(-len(result.layers) // 13)
        marks.name_ticks(axes.xaxis, result.layers[::step], range(0, len(result.layers), step), most=10)
        marks.legend(axes, entries)
        axes.set(xlabel="layer", ylabel=METRICS[result.metric])

    return Plot("transfer_layers", "Each pair by layer", "A line for each pair of sets.", draw, 3.3)
