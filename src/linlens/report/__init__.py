"""Records in; terminal text, Markdown, HTML and figures out.

`terminal` writes the one-screen summaries. `documents` lays each kind of result out as a `Document`, which
`page` turns into HTML and `plots.canvas` into figures. Matplotlib and Jinja load only then.
"""

from __future__ import annotations

import html
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from linlens.files.writing import atomic_path
from linlens.records.inspection import Inspection
from linlens.records.ledger import Departure, Ledger
from linlens.records.probe import ProbeResult
from linlens.report import generic, ledger, terminal
from linlens.report.ledger import markdown

__all__ = ["figures", "markdown", "notebook_html", "summary", "write_html"]

_SUMMARIES: dict[type, Callable[[Any], str]] = {
    Inspection: terminal.inspection_summary,
    ProbeResult: terminal.probe_summary,
    Ledger: ledger.summary,
    Departure: ledger.departure_summary,
}


def summary(result: Any) -> str:
    return _SUMMARIES.get(type(result), generic.summary)(result)


def notebook_html(result: Any) -> str:
    return f"<pre>{html.escape(summary(result))}</pre>"


def write_html(result: Any, path: str | os.PathLike[str]) -> Path:
    with atomic_path(path) as temporary:
        temporary.write_text(
            f'<!doctype html><meta charset="utf-8">{notebook_html(result)}', encoding="utf-8"
        )
    return Path(path)


def figures(result: Any) -> dict[str, Any]:
    return {}
