"""Records in; terminal text, Markdown, HTML and figures out.

`terminal` writes the one-screen summaries. `documents` lays each kind of result out as a `Document`, which
`page` turns into HTML and `plots.canvas` into figures. Matplotlib and Jinja load only then.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from linlens.files.writing import atomic_path
from linlens.report import terminal
from linlens.report.document import Document
from linlens.report.documents import (
    concepts,
    evaluation,
    generic,
    inspection,
    intervention,
    ledger,
    probe,
    review,
    sweep,
    tokens,
    transfer,
)
from linlens.report.documents.ledger import markdown

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["figures", "markdown", "notebook_html", "summary", "write_html"]

# Each kind of result's summary and page. Any other record is laid out by its fields.
_LAYOUTS: dict[str, tuple[Callable[[Any], str], Callable[[Any], Document]]] = {
    "Bundle": (generic.verdict_alone, generic.document),
    "DecidingRows": (review.deciding_summary, review.deciding_document),
    "Departure": (ledger.departure_summary, generic.document),
    "Evaluation": (evaluation.summary, evaluation.document),
    "FitResult": (terminal.fit_summary, generic.document),
    "Guarantee": (intervention.guarantee_summary, generic.document),
    "Influence": (generic.summary, generic.influence_document),
    "Inspection": (terminal.inspection_summary, inspection.document),
    "InterventionResult": (intervention.summary, intervention.document),
    "Leakage": (intervention.leakage_summary, generic.document),
    "Ledger": (ledger.summary, ledger.document),
    "ManyProbes": (concepts.summary, concepts.document),
    "Margins": (generic.summary, generic.margins_document),
    "ProbeResult": (terminal.probe_summary, probe.document),
    "Review": (review.summary, review.document),
    "ScoredTexts": (tokens.summary, tokens.document),
    "SweepResult": (sweep.summary, sweep.document),
    "TokenScores": (tokens.summary, tokens.document),
    "TransferResult": (transfer.summary, transfer.document),
}
_BY_FIELDS = generic.summary, generic.document


def summary(result: Any) -> str:
    return _LAYOUTS.get(type(result).__name__, _BY_FIELDS)[0](result)


def notebook_html(result: Any) -> str:
    from linlens.report.page import fragment

    return fragment(_document(result))


def write_html(result: Any, path: str | os.PathLike[str]) -> Path:
    from linlens.report.page import whole_page

    with atomic_path(path) as temporary:
        temporary.write_text(whole_page(_document(result)), encoding="utf-8")
    return Path(path).expanduser()


def figures(result: Any, titles: bool = True) -> dict[str, Figure]:
    from linlens.report.plots.canvas import figure

    return {plot.name: figure(plot, titles) for plot in _document(result).plots()}


def _document(result: Any) -> Document:
    return _LAYOUTS.get(type(result).__name__, _BY_FIELDS)[1](result)
