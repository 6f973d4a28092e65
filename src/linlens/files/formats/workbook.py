"""A sheet of an Excel workbook."""

from __future__ import annotations

import logging
import re
import zipfile
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import fastexcel
import numpy as np
import pyarrow.compute as pc

from linlens.errors import InputError
from linlens.files import limits
from linlens.files.content import Content, refusing_damage
from linlens.files.request import Names, ReadRequest, listed, quoted
from linlens.files.tables.arrow_cells import TEXT, Cells, contains, to_floats
from linlens.files.tables.cell_text import to_text
from linlens.files.tables.header_rows import find_head
from linlens.files.tables.table import Table, checking_the_header, spelled_columns, without_filler_rows

_SAMPLE_ROWS = 200
# The workbook reader holds every cell between the first and the last that are used, at this cost.
_BYTES_PER_CELL = 64
# It prints a number with nine decimals, so such a text agrees with the stored number to this much.
_PRINTED_PRECISION = 1e-9
_AS_PRINTED = r"^-?(?:0|[1-9][0-9]*)(?:\.[0-9]{0,8}[1-9])?$"


def read_workbook(content: Content, request: ReadRequest) -> Table:
    with refusing_damage("workbook"), ExitStack() as restoring:
        # They log types that they could not guess and styles that they could not read. We use neither.
        for logger in map(logging.getLogger, ("fastexcel", "calamine")):
            logger.addHandler(quiet := logging.NullHandler())
            restoring.callback(logger.removeHandler, quiet)
        if content.data[:2] == b"PK":
            _require_room(content)
        book = fastexcel.read_excel(content.data[:])
        sheet = _choose_sheet(book, request)
        texts, numbers = (
            book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=kind).to_arrow().columns
            for kind in ("string", "float")
        )
    return checking_the_header(partial(_table, list(map(_cells, texts, numbers)), sheet), request)


def _table(columns: list[Cells], sheet: str, request: ReadRequest) -> Table:
    sample = [
        list(row) for row in zip(*(column[:_SAMPLE_ROWS].to_pylist() for column in columns), strict=True)
    ]
    head = find_head(sample, request)
    columns = [column.slice(head.start) for column in columns]
    table = Table(head.names, columns, lambda row: f"row {head.start + row + 1}", head.named, untyped=True)
    table = without_filler_rows(replace(table, key=sheet, header_in_doubt=head.in_doubt), request)
    spelled = spelled_columns(table.names, table.named, request)
    for position in set(head.numeric) - spelled:
        # A cell that the workbook holds as a number has no doubtful decimal mark.
        cells = table.columns[position]
        values = to_floats(cells)
        has_words = contains(cells.filter(values.is_null()), "(?s).").any()
        if not has_words and not contains(cells, "^0[0-9]").any():
            table.columns[position] = values
    return table


def _cells(texts: Cells, numbers: Cells) -> Cells:
    """Each cell as text, with every digit of those that are numbers."""
    texts = texts.cast(TEXT).fill_null("")
    error = np.asarray(pc.abs(pc.subtract(to_floats(texts), numbers)))
    is_rounded = contains(texts, _AS_PRINTED) & (error > 0) & (error <= _PRINTED_PRECISION)
    return pc.if_else(is_rounded, to_text(numbers), texts)


def _choose_sheet(book: fastexcel.ExcelReader, request: ReadRequest) -> str:
    names = book.sheet_names
    if request.key is not None and len(names) > 1:
        return names[Names(names, "sheet").require(request.key, "--key")]
    if len(names) == 1 or (request.like is not None and request.like.key in names):
        return names[0] if len(names) == 1 else str(request.like and request.like.key)
    sheets = [book.load_sheet(name, header_row=None, dtypes="string") for name in names]
    tables = [
        sheet.name for sheet in sheets if sheet.visible == "visible" and min(sheet.height, sheet.width) > 1
    ]
    if len(tables) != 1:
        raise InputError(
            f"The workbook has the sheets {listed(names)}; expected one table. Choose with --key."
        )
    request.note(f"read the sheet {quoted(tables[0])}, the only one with a table; --key chooses another")
    return tables[0]


def _require_room(content: Content) -> None:
    """One stray cell in the far corner of a sheet would make the reader ask for a terabyte."""
    with content.stream() as stream, zipfile.ZipFile(stream) as archive:
        limits.require_unpacked_size(stream)
        for name in (name for name in archive.namelist() if re.fullmatch(r"xl/worksheets/[^/]*\.xml", name)):
            xml = archive.read(name)
            height = max(map(int, re.findall(rb'row [^>]*?\br="([0-9]+)"', xml)), default=0)
            letters = set(re.findall(rb' r="([A-Z]+)[0-9]', xml))
            width = max(
                (sum((code - 64) * 26**power for power, code in enumerate(one[::-1])) for one in letters),
                default=0,
            )
            what = f"A sheet that reaches to row {height:,} and column {width:,}"
            limits.require_memory(
                _BYTES_PER_CELL * height * width, what, "Delete stray cells, or export it as CSV."
            )
