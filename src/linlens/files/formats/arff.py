"""Weka's ARFF: declared attributes, then dense or sparse rows."""

from __future__ import annotations

import re

import pyarrow as pa

from linlens.data.label_lists import QUOTED
from linlens.errors import InputError
from linlens.files.content import Content, numbered_lines
from linlens.files.limits import require_memory
from linlens.files.parsed import line_place
from linlens.files.request import ReadRequest, quoted
from linlens.files.tables.arrow_cells import TEXT
from linlens.files.tables.table import Table

_ATTRIBUTE = re.compile(rf"@attribute\s+({QUOTED}|[^\s{{]+)\s*(\S.*)", re.IGNORECASE)
_VALUE = re.compile(rf"{QUOTED}|%.*|[^,\s%]+")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}


def read_arff(content: Content, request: ReadRequest) -> Table:
    lines = (
        (number, bare)
        for number, line in numbered_lines(content.data)
        if (bare := line.strip()) and bare[0] != "%"
    )
    names, blanks, nominal = [], [], []  # a blank is what a sparse row means by leaving a value out
    for number, line in lines:
        if line.lower().startswith("@data"):
            break
        if line.lower().startswith("@relation"):
            continue
        if (attribute := _ATTRIBUTE.match(line)) is None or attribute[2].lower().startswith("relational"):
            raise InputError(
                f"Line {number} of this ARFF file is {quoted(line)}; expected @data, or an @attribute that "
                "is numeric, nominal, a string or a date. Correct it, or export the table as CSV."
            )
        names.append(_values(attribute[1])[0] or "?")
        categories = _values(attribute[2][1:].rpartition("}")[0]) if attribute[2][0] == "{" else []
        blanks.append(categories[0] if categories else "0")
        if len(categories) > 2:
            nominal.append(names[-1])
    numbers, rows = [], []
    for number, line in lines:
        row = _sparse_row(line, blanks) if line[0] == "{" else _values(line)
        if len(row) != len(names):
            raise InputError(
                f"Line {number} of this ARFF file is {quoted(line)}; expected a value for each of its "
                f"{len(names):,} attributes, and no weight. Correct the line."
            )
        numbers.append(number)
        rows.append(row)
        require_memory(24 * len(rows) * len(names), "This table", "Save it as LIBSVM, which stays sparse.")
    columns = [pa.array([row[column] for row in rows], TEXT) for column in range(len(names))]
    return Table(names, columns, line_place(numbers), separator=",", untyped=True, nominal=tuple(nominal))


def _values(text: str) -> list[str | None]:
    return [
        re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), word[1:-1])
        if word[0] in "'\"" and word[-1] == word[0]
        else (None if word == "?" else word)
        for word in _VALUE.findall(text)
        if word[0] != "%"
    ]


def _sparse_row(line: str, blanks: list[str | None]) -> list[str | None]:
    """Like {1 0.5, 3 yes}. Empty if the line is anything else."""
    words, row = _values(line[1:].rpartition("}")[0]), list(blanks)
    if len(words) % 2 or "}" not in line:
        return []
    for index, value in zip(words[::2], words[1::2], strict=True):
        if not (index and index.isdecimal() and int(index) < len(row)):
            return []
        row[int(index)] = value
    return row
