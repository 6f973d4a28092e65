"""CSV and its relatives.

Arrow's reader takes every regular file. Whatever it balks at goes to Python's `csv` module, which is slower
but knows line numbers and lets us pass over remarks and blank rows.
"""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from linlens.errors import InputError
from linlens.files.content import Bytes, Content, head_lines, own_csv, pieces
from linlens.files.formats.text_detection import SEPARATORS, separator_of
from linlens.files.request import ReadRequest, quoted
from linlens.files.tables.arrow_cells import TEXT, Cells, contains, is_text, mask, stripped
from linlens.files.tables.header_rows import Row, TableHead, find_head, is_blank, is_remark, is_value
from linlens.files.tables.numerals import MISSING_WORDS
from linlens.files.tables.table import FileTable, spelled_columns, without_filler_rows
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


@dataclass(frozen=True)
class _DelimitedText:
    data: Bytes
    separator: str
    has_quoting: bool = True

    def rows(self, *, strict: bool = False) -> Iterator[tuple[int, Row]]:
        """Each row, with the line that it starts on."""
        chunks = (self.data[span].decode() for span in pieces(self.data, 1 << 18))
        lines: Iterator[str] = chain.from_iterable(io.StringIO(chunk, newline="") for chunk in chunks)
        if self.separator == " ":
            lines = (line.replace("\t", " ").strip() for line in lines)
        reader = own_csv.reader(
            lines,
            delimiter=self.separator,
            quoting=own_csv.QUOTE_MINIMAL if self.has_quoting else own_csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=strict,
        )
        line = 1
        for row in reader:
            yield line, row
            line = reader.line_num + 1

    def offset_of(self, line: int) -> int:
        ends = islice(re.finditer(rb"\r\n|\r|\n", self.data), line - 1)
        return max((end.end() for end in ends), default=0)


def read_delimited(content: Content, request: ReadRequest) -> FileTable:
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
    text = _DelimitedText(data, separator)
    if separator == "\t" and _quoting_fault(text):
        # Many TSV writers never quote, so a quotation mark in their files is only text.
        text = _DelimitedText(data, separator, has_quoting=False)
    sample = _sample(text)
    head = find_head([[] if declared and line == 1 else row for line, row in sample], request)
    if head.start >= len(sample):
        raise InputError("The file has a header but no rows; expected data below it. Check the export.")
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
    table = FileTable(names, columns[: len(names)], place, head.named, separator, decimal, untyped=True)
    return without_filler_rows(table, request)


def _sample(text: _DelimitedText) -> list[tuple[int, Row]]:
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
    text: _DelimitedText, first_line: int, width: int, typed: set[int], mark: str
) -> list[Cells] | None:
    data, start = text.data, text.offset_of(first_line)
    is_quoted = text.has_quoting and data.find(b'"', start) >= 0
    is_plain_separator = text.separator != " " and text.separator.isascii()
    if not is_plain_separator or (is_quoted and not _quotes_are_regular(text, start)):
        return None
    names = [str(column) for column in range(width)]
    types = {name: pa.float64() if column in typed else TEXT for column, name in enumerate(names)}
    # Each block costs something for each column, so wide tables get larger ones.
    block = min(max(_BLOCK_BYTES, width << 15), 4 * _BLOCK_BYTES)
    options = (
        arrow_csv.ReadOptions(column_names=names, block_size=block),
        arrow_csv.ParseOptions(
            delimiter=text.separator, quote_char=is_quoted and '"', newlines_in_values=is_quoted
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


def _quotes_are_regular(text: _DelimitedText, start: int) -> bool:
    """Whether every quotation mark opens a cell, closes one or is doubled. Arrow lets the others pass."""
    codes = np.frombuffer(text.data, np.uint8)[start:]
    beside = np.zeros(256, bool)
    beside[[*b'"\r\n', ord(text.separator)]] = True
    seen = 0
    for offset in range(0, len(codes), _BLOCK_BYTES):
        marks = np.flatnonzero(codes[offset : offset + _BLOCK_BYTES] == ord('"')) + offset
        neighbours = np.concatenate([marks[seen % 2 :: 2] - 1, marks[1 - seen % 2 :: 2] + 1])
        if not beside[codes[neighbours.clip(0, len(codes) - 1)]].all():
            return False
        seen += len(marks)
    return seen % 2 == 0


def _quoting_fault(text: _DelimitedText) -> int | None:
    """The line of the first row with a quoted cell that is never closed, or that has text after its end."""
    if not text.has_quoting or text.data.find(b'"') < 0:
        return None
    if text.separator.isascii() and _quotes_are_regular(text, 0):
        return None
    # Spaces after a closing quote are harmless, but the strict reader does not know that.
    ends = re.escape(text.separator.encode()) + rb"|\r|\n|$"
    trimmed = text.data if text.separator == " " else re.sub(rb'" +(?=%s)' % ends, b'"', text.data)
    next_line = 1
    try:
        for line, row in _DelimitedText(trimmed, text.separator).rows(strict=True):
            next_line = line + 1 + sum(cell.count("\n") for cell in row)
    except own_csv.Error:
        return next_line
    return None


def _read_irregular(
    text: _DelimitedText, first_line: int, head: TableHead, request: ReadRequest
) -> list[Cells]:
    if (line := _quoting_fault(text)) is not None and line >= first_line:
        raise InputError(
            f"Line {line} has a quotation mark that opens a cell and does not close it. Inside a quoted "
            'cell, write " as ""; or export the file again.'
        )
    width = len(head.names)
    rows = (row for _, row in _data_rows(text, first_line, head, request))
    parts = []
    while cells := list(chain.from_iterable(islice(rows, _CELLS_AT_A_TIME // width + 1))):
        parts.append(pa.array(cells, TEXT))
    flat = pa.chunked_array(parts, TEXT).combine_chunks()
    return [flat.take(np.arange(column, len(flat), width)) for column in range(width)]


def _data_rows(
    text: _DelimitedText, first_line: int, head: TableHead, request: ReadRequest
) -> Iterator[tuple[int, Row]]:
    width = len(head.names)
    used = max((column + 1 for column, name in enumerate(head.names) if name), default=width)
    footer: list[tuple[int, Row]] = []
    for line, row in text.rows():
        if line < first_line or not row:
            continue
        if len(row) == width or is_blank(row) or (len(row) >= used and is_blank(row[width:])):
            if footer and not is_blank(row):
                raise _ragged(*footer[0], width, text.separator)
            yield line, row if len(row) == width else [*row, *[""] * width][:width]
        elif is_remark(row):
            request.note("skipped the remarks between or below the rows")
        elif 0 in head.numeric and not any(map(is_value, row)) and re.search(r"[^\W\d_]{3}", row[0]):
            footer.append((line, row))
        else:
            raise _ragged(line, row, width, text.separator)
    if footer:
        request.note(f"skipped {counted(len(footer), 'row')} below the table, from {quoted(footer[0][1][0])}")


def _ragged(line: int, row: Row, width: int, separator: str) -> InputError:
    cause = (
        "may be cut short" if len(row) < width else f"may have a {separator!r} in a cell that lacks quotes"
    )
    return InputError(
        f"Line {line} has {counted(len(row), 'cell')} ({quoted(separator.join(row))}); expected {width}, "
        f"like the rows around it. It {cause}. Correct the line, or name another separator with --separator."
    )
