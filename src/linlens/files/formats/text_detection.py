"""Which character separates the columns of a text file."""

from __future__ import annotations

import csv
from collections import Counter
from contextlib import suppress

from linlens.files.tables.header_rows import Row, is_value

SEPARATORS = ("\t", ";", "|", ",")


def separator_of(lines: list[str], *, spaces: bool = True) -> str | None:
    """The separator that cuts most rows into the same number of cells, and most cells into numbers."""
    lines = [line + "\n" for line in lines if line.strip() and not line.startswith(("#", "```"))] or lines
    scores = {}
    for separator in SEPARATORS:
        if any(separator in line for line in lines):
            with suppress(csv.Error):
                rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
                evenness, numeric = _regularity(rows[len(rows) // 4 :])
                if evenness > (0.5 if spaces else 0.9):
                    # The header counts too: it has no decimal commas, and no lists in its cells.
                    scores[separator] = evenness + numeric / 2 + _regularity(rows)[0] / 4
    if scores:
        return max(scores, key=scores.__getitem__)
    evenness, numeric = _regularity([line.split() for line in lines])
    return " " if evenness > 0.5 and numeric >= 0.5 and spaces else None


def _regularity(rows: list[Row]) -> tuple[float, float]:
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths:
        return 0.0, 0.0
    width, count = widths.most_common(1)[0]
    cells = [cell for row in rows[-10:] if len(row) == width for cell in row[:50] if cell.strip()]
    return count / len(rows), sum(map(is_value, cells)) / max(len(cells), 1)
