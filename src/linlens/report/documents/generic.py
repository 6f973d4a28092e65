"""Any small record, by its fields: figures as a list, and each tuple of records as a table."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from linlens.records.certificate import Certificate
from linlens.records.result import shown_fields
from linlens.records.text import counted
from linlens.report import screen
from linlens.report.document import Document, Facts, Plot, Section, Table
from linlens.report.formatting import brief, number, phrase
from linlens.report.plots import decisions
from linlens.report.plots.boundary import boundary

_ROWS_ON_SCREEN = 5
_ROWS_ON_PAGE = 200
_TITLES = {
    "nearest": "nearest the margin",
    "worst": "furthest on the wrong side",
    "top": "largest standardised weights",
    "top_patterns": "strongest activation patterns",
}


def summary(record: Any) -> str:
    pairs, tables = _parts(record)
    lines = [*screen.wrapped(getattr(record, "verdict", type(record).__name__)), *screen.facts(pairs, most=6)]
    for table in tables:
        shown = dataclasses.replace(table, rows=table.rows[:_ROWS_ON_SCREEN])
        more = f" (the first {_ROWS_ON_SCREEN})" if len(table.rows) > _ROWS_ON_SCREEN else ""
        lines += ["", f"{table.title}{more}", *screen.table(shown, widest=20 if table.columns[4:] else 40)]
    return "\n".join(lines)


def verdict_alone(record: Any) -> str:
    return "\n".join(screen.wrapped(record.verdict))


def document(record: Any, *plots: Plot | None) -> Document:
    pairs, tables = _parts(record)
    return Document(
        type(record).__name__,
        verdict=getattr(record, "verdict", ""),
        sections=[Section("", [Facts("", pairs), *plots, *tables])],
    )


def margins_document(margins: Any) -> Document:
    return document(margins, boundary(margins), decisions.distances(margins))


def influence_document(record: Any) -> Document:
    return document(record, decisions.influence(record), decisions.patterns(record))


def _parts(record: Any) -> tuple[list[tuple[str, str]], list[Table]]:
    fields = shown_fields(record) | {name: getattr(record, name) for name in record.json_properties}
    fields.pop("verdict", None)
    pairs, tables = [], []
    for name, value in fields.items():
        if isinstance(value, list | tuple) and value and all(map(_is_record, value)):
            tables.append(_table(_TITLES.get(name, phrase(name)), value))
        elif _is_record(value):
            inner = shown_fields(value)
            if all(map(_is_simple, inner.values())):  # not a histogram, which is for a plot
                pairs.append((phrase(name), brief(inner)))
        elif isinstance(value, tuple) and name in ("warnings", "notes"):
            pairs += [(name.removesuffix("s"), sentence) for sentence in value]
        elif value is not None and not (isinstance(value, tuple) and not value):
            pairs.append((phrase(name), brief(value)))
    return pairs, tables


def _table(title: str, records: Sequence[Any]) -> Table:
    first = {name: value for name, value in shown_fields(records[0]).items() if _is_simple(value)}
    cells = [[getattr(record, name) for name in first] for record in records[:_ROWS_ON_PAGE]]
    return Table(
        title,
        [phrase(name) for name in first],
        "".join("l" if isinstance(value, str) else "r" for value in first.values()),
        [[number(cell) if isinstance(cell, float) else brief(cell) for cell in row] for row in cells],
        caption=f"The first of {counted(len(records), 'row')}." if len(records) > _ROWS_ON_PAGE else "",
        wide=True,
    )


def _is_record(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, Certificate)


def _is_simple(value: Any) -> bool:
    return not (_is_record(value) or isinstance(value, list | tuple | dict) or getattr(value, "ndim", 0) > 0)
