"""Named columns, from any format, and the parts that they play."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import numpy as np
import pyarrow.compute as pc

from linlens.errors import InputError
from linlens.files.parsed import Field, Place, row_place
from linlens.files.request import IDENTIFIER, Names, ReadRequest, listed, quoted
from linlens.files.tables.arrow_cells import Cells, contains, is_text, mask, stripped
from linlens.files.tables.numbers import Numerals
from linlens.records.text import counted

_TOTAL = r"(?i)^\s*(?:grand )?(?:totals?|sum)\s*:?\s*$"


@dataclass(frozen=True)
class Table:
    names: list[str]
    columns: list[Cells]
    place: Place = row_place
    named: bool = True
    separator: str | None = None
    decimal: str | None = None  # set if columns that are numbers already had a decimal comma
    untyped: bool = False  # whether the format writes numbers as text
    index: tuple[str, ...] = ()  # the columns that the file itself calls its row index
    key: str | None = None  # the sheet or the array that it came from
    header_in_doubt: bool = False
    rows_kept: np.ndarray | None = None  # False for each filler row that was skipped
    classes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # names for a column's codes
    nominal: tuple[str, ...] = ()  # the columns that the file declares to be categories
    nested: tuple[str, ...] = ()  # the columns that stood inside a record

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    @cached_property
    def lookup(self) -> Names:
        return Names(self.names)

    @cached_property
    def numerals(self) -> Callable[[int], Numerals]:
        """The column of text at a position, parsed once."""
        columns = self.columns  # a reference to the table would keep it alive until the next collection
        return cache(lambda position: Numerals.parse(columns[position]))

    def field(self, position: int) -> Field:
        name = self.names[position]
        return Field(
            name, self.columns[position], self.place, self.untyped, classes=self.classes.get(name, ())
        )


def checking_the_header(read: Callable[[ReadRequest], Table], request: ReadRequest) -> Table:
    """A header is guessed from the first rows. It was data if one of its words comes again further down."""
    trial = replace(request, notes=[])
    table = read(trial)
    if table.header_in_doubt:
        pairs = zip(table.names, table.columns, strict=True)
        if any(name and mask(pc.equal(stripped(column), name)).any() for name, column in pairs):
            request.note("found no header, so the columns are numbered from 0; --header says there is one")
            return read(replace(request, header=False))
        first = quoted(" | ".join(table.names))
        trial.note(f"took the first row, {first}, for a header; --no-header says that it is data")
    request.note(*trial.notes)
    return table


def names_as_matched(names: list[str], named: bool, request: ReadRequest) -> list[str]:
    """A second file's names. Where either file lacks a header, the first file's names apply by position."""
    like = request.like
    if like is None or not like.header or (named and like.named):
        return names
    used = [column.name for column in like.columns]
    labelled = like.targets if like.label_form == "columns" and like.label else (like.label,)
    labels = [name for name in labelled if name not in used]
    unlabelled = [name for name in like.header if name not in labels]
    for candidate in (list(like.header), unlabelled, [name for name in like.header if name in used]):
        if len(candidate) == len(names):
            return candidate
    raise InputError(
        f"The table has {counted(len(names), 'column')}; expected {len(like.header)} as in the first file, "
        f"or {len(unlabelled)} without the label. One of the files has no header, so columns are matched by "
        "position: give both the same columns."
    )


def spelled_columns(names: list[str], named: bool, request: ReadRequest) -> set[int]:
    """The columns whose text must be kept as it is, even where it reads as a number."""
    lookup = Names(names_as_matched(names, named, request))
    wanted = request.field_names
    if request.like is not None:
        wanted += [column.name for column in request.like.columns if column.kind in ("category", "date")]
    found = {position for name in wanted if (position := lookup.find(name)) is not None}
    found |= set(request.label_positions(lookup))
    # As floats, long identifiers would merge.
    found |= {position for position, name in enumerate(names) if IDENTIFIER.search(name)}
    return (
        set(range(len(names))) if request.text else found | set(lookup.select(request.one_hot, "--one-hot"))
    )


def distinct_names(names: list[str], request: ReadRequest) -> list[str]:
    """A name of its own for each column, as pandas would give: a, a.1, and "Unnamed: 3"."""
    repeated = [name for name, count in Counter(names).items() if count > 1 and name]
    if repeated:
        request.note(f"more than one column is named {listed(repeated)}; they are told apart by their order")
    taken, counts, distinct = set(names), Counter[str](), []
    for position, name in enumerate(names):
        unique = name or f"Unnamed: {position}"
        if counts[name] or (not name and unique in taken):
            unique = f"{name}.{counts[name]}" if name else unique
            while unique in taken:
                unique += "_"
        counts[name] += 1
        taken.add(unique)
        distinct.append(unique)
    return distinct


def without_filler_rows(table: Table, request: ReadRequest) -> Table:
    """Leave out blank rows, the headers of files that were joined, and a spreadsheet's row of totals."""
    blank = _rows_where_all(table, [""] * len(table.names))
    if len(table.columns) == 1:  # empty lines at the end of a file are no rows
        end = len(table) - int(np.argmin(blank[::-1]))
        table, blank = replace(table, columns=[table.columns[0][:end]]), blank[:end]
    if request.like is not None and request.fills and not request.label_positions(table.lookup):
        blank[:] = False  # rows to predict, whose every value is missing
    if blank.any():
        request.note(f"skipped {counted(int(blank.sum()), 'empty row')}")
    filler = blank
    if table.named and (headers := _rows_where_all(table, table.names) & ~blank).any():
        request.note(f"skipped {counted(int(headers.sum()), 'repeat')} of the header")
        filler = filler | headers
    rows = np.flatnonzero(~filler)
    if len(rows) > 2 and (total := _total_cell(table, int(rows[-1]))):
        request.note(f"skipped the last row, {quoted(total)}, which sums up the others")
        rows = rows[:-1]
    if len(rows) == len(table):
        return table
    columns = [column.take(rows) for column in table.columns]
    kept = np.zeros(len(table), bool)
    kept[rows] = True
    return replace(table, columns=columns, place=lambda row: table.place(int(rows[row])), rows_kept=kept)


def _rows_where_all(table: Table, cells: list[str]) -> np.ndarray:
    matching = np.ones(len(table), bool)
    for column, cell in zip(table.columns, cells, strict=True):
        if is_text(column):
            matching &= mask(pc.equal(stripped(column.fill_null("")), cell))
        else:
            matching &= mask(column.is_null()) & (cell == "")
        if not matching.any():
            break
    return matching


def _total_cell(table: Table, last: int) -> str | None:
    """A word like "Total" in the last row alone. As the only text of its row, it is no one-off label."""
    texts = filter(is_text, table.columns)
    words = [column for column in texts if re.search("[A-Za-z]{2}", column[last].as_py() or "")]
    if len(words) == 1 and len(table.columns) > 1 and re.search(_TOTAL, cell := words[0][last].as_py()):
        return cell if contains(words[0], _TOTAL).sum() == 1 else None
    return None
