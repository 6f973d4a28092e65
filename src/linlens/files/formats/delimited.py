"""CSV and its relatives.

Arrow's reader takes every regular file. Whatever it balks at goes to Python's `csv` module, which is slower
but knows line numbers and lets us pass over remarks and blank rows.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from linlens.errors import InputError
from linlens.files.content import Content, head_lines, pieces
from linlens.files.formats.quoting import DelimitedText, quoting_fault, scan_quotes, with_quoting_settled
from linlens.files.formats.text_detection import SEPARATORS, separator_of
from linlens.files.request import ReadRequest, quoted
from linlens.files.tables.arrow_cells import TEXT, Cells, contains, is_text, mask, stripped
from linlens.files.tables.header_rows import Row, TableHead, find_head, is_blank, is_remark, is_value
from linlens.files.tables.numbers import MISSING_WORDS
from linlens.files.tables.table import Table, checking_the_header, spelled_columns, without_filler_rows
from linlens.records.text import counted

_SAMPLE_ROWS = 200
_SAMPLE_CELLS = 20_000
_CELLS_AT_A_TIME = 1 << 20
_BLOCKS_PER_THREAD = 8
_BLOCK_BYTES = 1 << 22
# Without a leading zero, which marks a code.
_PLAIN_NUMBER = {
    mark: re.compile(
        rf"\s*[-+]?(?:(?:0|[1-9][0-9]*)(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?\s*"
    )
    for mark in ".,"
}
_THOUSANDS_OR_DECIMALS = re.compile(r"\s*[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}\s*")
_WITH_COMMA = r"^[^A-Za-z\[\]]{0,3}[0-9][0-9. ]*,[0-9]+[^A-Za-z,\[\]]{0,3}$"
_NULLS = {form for word in MISSING_WORDS for form in (word, word.upper(), word.title())} | {"NaN"}


def read_delimited(content: Content, request: ReadRequest) -> Table:
    data, suffix = content.data, content.suffix
    lines = head_lines(data)
    declared = re.fullmatch(r'"?sep=(.)"?\s*', lines[0], re.IGNORECASE)
    separator = request.separator or (declared[1] if declared else separator_of(lines))
    if separator is None:
        known = (request.like.separator or ",",) if request.like else ()
        separator = next(
            (one for one in (*SEPARATORS, *known) if one in lines[0]), "\t" if suffix == ".tsv" else ","
        )
    if request.separator is None and separator != {".tsv": "\t", ".tab": "\t"}.get(suffix, ","):
        word = {"\t": "tabs", " ": "spaces"}.get(separator, repr(separator))
        request.note(f"took {word} to separate the columns; --separator changes that")
    text = with_quoting_settled(DelimitedText(data, separator), request)
    sample = [(line, [] if declared and line == 1 else row) for line, row in _sample(text)]
    return checking_the_header(partial(_table, text, sample), request)


def _table(text: DelimitedText, sample: list[tuple[int, Row]], request: ReadRequest) -> Table:
    separator = text.separator
    head = find_head([row for _, row in sample], request)
    if head.start >= len(sample):
        return Table(head.names, [pa.array([], TEXT)] * len(head.names))
    first_line = sample[head.start][0]
    if separator == "," and request.separator is None:
        _refuse_bare_decimal_commas(sample, head)
    typed, mark = _plain_columns([row for _, row in sample[head.start :]], head, separator, request)
    columns = _read_regular(text, first_line, len(head.names), typed, mark)
    if columns is None:
        columns = _read_irregular(text, first_line, head, request)

    def place(row: int) -> str:
        rows = _data_rows(text, first_line, head, ReadRequest())
        return f"line {next(islice(rows, row, None), (first_line + row,))[0]}"

    names = head.used_names
    if any(
        is_text(column) and mask(pc.not_equal(stripped(column), "")).any() for column in columns[len(names) :]
    ):
        names = head.names
    is_typed = any(not is_text(column) for column in columns)
    decimal = "," if is_typed and mark == "," else None
    table = Table(names, columns[: len(names)], place, head.named, separator, decimal, untyped=True)
    return without_filler_rows(replace(table, header_in_doubt=head.in_doubt), request)


def _sample(text: DelimitedText) -> list[tuple[int, Row]]:
    sample, cells = [], 0
    for line, row in islice(text.rows(), _SAMPLE_ROWS):
        sample.append((line, row))
        cells += len(row)
        if cells > _SAMPLE_CELLS and len(sample) >= 20:
            break
    return sample


def _refuse_bare_decimal_commas(sample: list[tuple[int, Row]], head: TableHead) -> None:
    """Rows like 1,5 under a header with one name less are no row names from R, and no table under a title."""
    above = sample[head.start - 1][1] if head.start else []
    rows = [row for _, row in sample[head.start :] if len(row) == len(head.names)]
    if above and len(above) == len(head.names) - 1 and not is_remark(above):
        for column in range(len(above)):
            if all(row[column].lstrip("-").isdigit() and row[column + 1].isdigit() for row in rows):
                line, row = sample[head.start]
                raise InputError(
                    f"Line {line}, {quoted(','.join(row))}, has one cell more than the line above it: either "
                    "a number has a decimal comma and no quotes, or the header lacks a name. Export the "
                    "file with semicolons between the columns, or confirm the commas with --separator ,"
                )


def _plain_columns(
    rows: list[Row], head: TableHead, separator: str, request: ReadRequest
) -> tuple[set[int], str]:
    """The columns whose first cells are numbers that can be read in only one way, and their decimal mark."""
    rows = [row for row in rows if len(row) == len(head.names)]
    numeric = set(head.numeric) - spelled_columns(head.used_names, head.named, request)
    cells = {column: [row[column] for row in rows if row[column] not in _NULLS] for column in numeric}
    for mark in request.decimal or ".,":
        pattern = _PLAIN_NUMBER[mark]
        plain = {column for column in numeric if all(map(pattern.fullmatch, cells[column]))}
        marked = [cell for column in plain for cell in cells[column] if mark in cell]
        is_usual = mark == "." and separator != ";" and not (request.like and request.like.decimal == ",")
        if request.decimal or (
            marked and (is_usual or not all(map(_THOUSANDS_OR_DECIMALS.fullmatch, marked)))
        ):
            return plain, mark
        if marked:
            return set(), "."
    # Only whole numbers so far. Between semicolons, a later 1.234 would be in doubt.
    return (set() if separator == ";" else plain), "."


def _read_regular(
    text: DelimitedText, first_line: int, width: int, typed: set[int], mark: str
) -> list[Cells] | None:
    data, start = text.data, text.offset_of(first_line)
    is_quoted = text.has_quoting and data.find(b'"', start) >= 0
    is_plain_separator = text.separator != " " and text.separator.isascii()
    if not is_plain_separator or (
        is_quoted and not (text.quotes.is_regular or scan_quotes(text, start).is_regular)
    ):
        return None
    names = [str(column) for column in range(width)]
    types = {name: pa.float64() if column in typed else TEXT for column, name in enumerate(names)}
    # Each block costs something for each column, so wide tables get larger ones.
    block = min(max(_BLOCK_BYTES, width << 15), 4 * _BLOCK_BYTES)
    options = (
        arrow_csv.ReadOptions(column_names=names, block_size=block),
        arrow_csv.ParseOptions(
            delimiter=text.separator,
            quote_char=is_quoted and '"',
            newlines_in_values=is_quoted,
            ignore_empty_lines=width > 1,
        ),
        arrow_csv.ConvertOptions(
            column_types=types, null_values=list(_NULLS), decimal_point=mark, check_utf8=False
        ),
    )
    buffer = pa.py_buffer(data)
    # Only where nothing is quoted does every line end end a row.
    piece = len(data) if is_quoted else _BLOCKS_PER_THREAD * block * pa.cpu_count()
    try:
        table = pa.concat_tables(
            [arrow_csv.read_csv(buffer[span], *options) for span in pieces(data, piece, start)]
        )
    except pa.ArrowInvalid as error:
        is_mistyped = typed and "conversion" in str(error)
        return _read_regular(text, first_line, width, set(), mark) if is_mistyped else None
    # A comma between digits anywhere puts the meaning of every point in doubt.
    texts = filter(is_text, table.columns)
    if typed and mark == "." and any(contains(column, _WITH_COMMA).any() for column in texts):
        return _read_regular(text, first_line, width, set(), mark)
    return table.columns


def _read_irregular(
    text: DelimitedText, first_line: int, head: TableHead, request: ReadRequest
) -> list[Cells]:
    if (line := quoting_fault(text)) is not None and line >= first_line:
        raise InputError(
            f"Line {line} has a quotation mark that opens a cell and does not close it. Inside a quoted "
            'cell, write " as ""; if the marks are only text, use --no-quotes.'
        )
    width = len(head.names)
    rows = (row for _, row in _data_rows(text, first_line, head, request))
    parts = []
    while cells := list(chain.from_iterable(islice(rows, _CELLS_AT_A_TIME // width + 1))):
        parts.append(pa.array(cells, TEXT))
    flat = pa.chunked_array(parts, TEXT).combine_chunks()
    return [flat.take(np.arange(column, len(flat), width)) for column in range(width)]


def _data_rows(
    text: DelimitedText, first_line: int, head: TableHead, request: ReadRequest
) -> Iterator[tuple[int, Row]]:
    width = len(head.names)
    used = max((column + 1 for column, name in enumerate(head.names) if name), default=width)
    footer: list[tuple[int, Row]] = []
    remarks = []
    for line, row in text.rows():
        # An empty line is no row, unless the table has one column and that is how an empty cell looks.
        if line < first_line or (len(row) < 2 <= width and is_blank(row)):
            continue
        if len(row) == width or is_blank(row) or (len(row) >= used and is_blank(row[width:])):
            if footer and not is_blank(row):
                raise _ragged(*footer[0], width, text.separator)
            yield line, row if len(row) == width else [*row, *[""] * width][:width]
        elif is_remark(row):
            remarks.append(line)
        elif 0 in head.numeric and not any(map(is_value, row)) and re.search(r"[^\W\d_]{3}", row[0]):
            footer.append((line, row))
        else:
            raise _ragged(line, row, width, text.separator)
    if remarks:
        request.note(f"skipped {counted(len(remarks), 'remark')} among the rows, from line {remarks[0]}")
    if footer:
        request.note(f"skipped {counted(len(footer), 'row')} below the table, from {quoted(footer[0][1][0])}")


def _ragged(line: int, row: Row, width: int, separator: str) -> InputError:
    cause = (
        "may be cut short" if len(row) < width else f"may have a {separator!r} in a cell that lacks quotes"
    )
    if any(separator in cell for cell in row) and len(row) < width:
        cause = "may have quotation marks that are only text, which --no-quotes says"
    return InputError(
        f"Line {line} has {counted(len(row), 'cell')} ({quoted(separator.join(row))}); expected {width}, "
        f"like the rows around it. It {cause}. Correct the line, or name another separator with --separator."
    )
