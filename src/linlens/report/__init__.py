"""Records in; terminal text, HTML and figures out."""

from __future__ import annotations

import html
import os
from pathlib import Path
from typing import Any

from linlens.records.result import shown_fields
from linlens.records.text import printable


def summary(result: Any) -> str:
    fields = (f"  {name}: {printable(value, most=90)}" for name, value in shown_fields(result).items())
    return "\n".join([type(result).__name__, *fields])


def notebook_html(result: Any) -> str:
    return f"<pre>{html.escape(summary(result))}</pre>"


def write_html(result: Any, path: str | os.PathLike[str]) -> Path:
    target = Path(path)
    target.write_text(f'<!doctype html><meta charset="utf-8">{notebook_html(result)}', encoding="utf-8")
    return target


def figures(result: Any) -> dict[str, Any]:
    return {}
