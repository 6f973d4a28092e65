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
from linlens.records.concepts import ManyProbes
from linlens.records.erasure import Guarantee, Leakage
from linlens.records.fit import FitResult
from linlens.records.influence import Influence
from linlens.records.inspection import Inspection
from linlens.records.intervention import InterventionResult
from linlens.records.ledger import Departure, Ledger
from linlens.records.margins import Margins
from linlens.records.probe import ProbeResult
from linlens.records.review import DecidingRows, Review
from linlens.records.sweep import SweepResult
from linlens.records.tokens import ScoredTexts, TokenScores
from linlens.report import terminal
from linlens.report.document import Document
from linlens.report.documents import (
    concepts,
    generic,
    inspection,
    intervention,
    ledger,
    probe,
    review,
    sweep,
    tokens,
)
from linlens.report.documents.ledger import markdown
from linlens.report.plots import decisions
from linlens.report.plots.boundary import boundary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["figures", "markdown", "notebook_html", "summary", "write_html"]

_SUMMARIES: dict[type, Callable[[Any], str]] = {
    FitResult: terminal.fit_summary,
    Inspection: terminal.inspection_summary,
    ProbeResult: terminal.probe_summary,
    ManyProbes: concepts.summary,
    SweepResult: sweep.summary,
    InterventionResult: intervention.summary,
    Leakage: intervention.leakage_summary,
    Guarantee: intervention.guarantee_summary,
    Ledger: ledger.summary,
    Review: review.summary,
    DecidingRows: review.deciding_summary,
    ScoredTexts: tokens.summary,
    TokenScores: tokens.summary,
    Departure: ledger.departure_summary,
}
_DOCUMENTS: dict[type, Callable[[Any], Document]] = {
    Inspection: inspection.document,
    ProbeResult: probe.document,
    ManyProbes: concepts.document,
    SweepResult: sweep.document,
    InterventionResult: intervention.document,
    Ledger: ledger.document,
    Review: review.document,
    DecidingRows: review.deciding_document,
    ScoredTexts: tokens.document,
    TokenScores: tokens.document,
    Margins: lambda margins: generic.document(margins, boundary(margins), decisions.distances(margins)),
    Influence: lambda record: generic.document(
        record, decisions.influence(record), decisions.patterns(record)
    ),
}


def summary(result: Any) -> str:
    return _SUMMARIES.get(type(result), generic.summary)(result)


def notebook_html(result: Any) -> str:
    from linlens.report.page import fragment

    return fragment(_document(result))


def write_html(result: Any, path: str | os.PathLike[str]) -> Path:
    from linlens.report.page import whole_page

    with atomic_path(path) as temporary:
        temporary.write_text(whole_page(_document(result)), encoding="utf-8")
    return Path(path).expanduser()


def figures(result: Any) -> dict[str, Figure]:
    from linlens.report.plots.canvas import figure

    return {plot.name: figure(plot) for plot in _document(result).plots()}


def _document(result: Any) -> Document:
    return _DOCUMENTS.get(type(result), generic.document)(result)
