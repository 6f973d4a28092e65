"""From a table to a matrix of features, or to labelled texts."""

from __future__ import annotations

import json
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from linlens.errors import InputError
from linlens.files.limits import require_memory
from linlens.files.parsed import Field, Parsed, Place
from linlens.files.request import TEXT_NAMES, ReadRequest, listed, plain_name, quoted
from linlens.files.tables.arrow_cells import (
    TEXT,
    Cells,
    holds_records,
    is_number,
    is_opaque,
    is_text,
    to_features,
)
from linlens.files.tables.categories import one_hot
from linlens.files.tables.cell_text import to_name, to_text
from linlens.files.tables.column_choice import (
    Selection,
    guess_features,
    is_identifier,
    likely_label,
    match_features,
)
from linlens.files.tables.dates import to_days
from linlens.files.tables.numbers import DECIMAL_COMMA_NOTE, is_missing
from linlens.files.tables.sparse_vectors import is_sparse, sparse_matrix, with_sparse_vectors
from linlens.files.tables.table import Table, distinct_names, names_as_matched
from linlens.files.tables.vector_cells import vector_matrix
from linlens.records.dataset import Choices, Column
from linlens.records.text import counted
from linlens.rows.storage.parquet import is_vector
from linlens.rows.threads import parallel_map

_CELLS_AT_A_TIME = 1 << 19
_FEWEST_ROWS_AT_A_TIME = 512  # each batch costs something for each column


def parse_table(table: Table, request: ReadRequest) -> Parsed:
    table, parsed, taken = assign_fields(with_sparse_vectors(table, request), request)
    if request.text:
        return _with_texts(table, parsed, taken, request)
    selection, naming = choose_features(table, parsed, taken, request)
    if naming is not None:
        parsed.texts, parsed.text_source = row_names(table.columns[naming]), table.names[naming]
    # The decimal marks that some column leaves no doubt about.
    written = [one for one, column in selection if column.kind == "number" and is_text(table.columns[one])]
    shown = {mark for mark in (table.decimal, *(table.numerals(one).mark for one in written)) if mark}
    if table.decimal and not request.decimal:
        request.note(DECIMAL_COMMA_NOTE)
    decimal = request.decimal or (next(iter(shown)) if len(shown) == 1 else None)
    parts, columns, date_order = [], [], None
    for position, column in selection:
        if column.kind == "category":
            has_comma = decimal == "," or (decimal is None and table.separator == ";")
            part, column = one_hot(table.columns[position], column, has_comma, request)
        elif column.kind == "date":
            part, order = to_days(table.columns[position], column.name, table.place, request)
            date_order = order or date_order
        elif column.kind == "vector" and is_sparse(table.columns[position]):
            part, column = sparse_matrix(table.columns[position], column, table.place, request)
        elif column.kind == "vector":
            part, column = _vectors(table.columns[position], table.place, column, request)
        else:
            part = _numbers(table, position, shown, request)
        parts.append(part)
        columns.append(column)
    parsed.X = _side_by_side(parts, len(table))
    ends = np.cumsum([column.width for column in columns])

    def describe_cell(row: int, feature: int) -> str:
        position = selection[int(np.searchsorted(ends, feature, side="right"))][0]
        cell = table.columns[position][row].as_py()
        state = f"holds {quoted(cell)}"
        if cell is None or not str(cell).strip():
            state = "has no value" if table.untyped else "is null"
        return f"{table.place(row).capitalize()}, column {quoted(table.names[position])}, {state}"

    parsed.describe_cell = describe_cell
    name_features(parsed, columns, decimal=decimal, separator=table.separator, date_order=date_order)
    return parsed


def name_features(parsed: Parsed, columns: list[Column], **choices: str | None) -> None:
    parsed.feature_names = [name for column in columns for name in column.feature_names]
    parsed.choices = replace(parsed.choices, columns=tuple(columns), **choices)  # type: ignore[arg-type]


def assign_fields(table: Table, request: ReadRequest) -> tuple[Table, Parsed, set[int]]:
    """Find the label, the groups and the kept columns. The set holds their positions."""
    if not len(table):
        raise InputError("The table has no rows; expected data below the header. Check the export.")
    names = names_as_matched(table.names, table.named, request)
    if names is not table.names:
        request.note("matched the columns by position, since one of the files has no header")
        table = replace(table, names=names)
    parsed = Parsed(None, len(table), lack=table.lookup.lack, label_advice=_label_advice(table))
    parsed.rows_kept = table.rows_kept
    if request.labels is not None:
        dropped = table.lookup.select(request.drop, "--drop")
        parsed.keys = {
            name: partial(table.columns.__getitem__, at)
            for at, name in enumerate(table.names)
            if at not in dropped
        }
    labels = request.label_positions(table.lookup)
    taken = set(labels)
    parsed.labels = Field.of_columns([table.field(position) for position in labels])
    parsed.identifiers = {
        name: partial(table.field, at)
        for at, name in enumerate(table.names)
        if is_identifier(table, at) and at not in taken and not is_opaque(table.columns[at])
    }
    if request.label and len(labels) == 1:
        _note_other_name(table, request.label, labels[0], request)
    kept = request.kept_names(lambda name: table.lookup.find(name) is not None)
    for name in filter(None, (request.groups_name, *kept)):
        is_given = name in (request.groups, *kept)
        position = table.lookup.find(name) if is_given else table.lookup.named(name)
        if position is not None:
            taken.add(position)
            parsed.fields[name] = field = table.field(position)
            if name in kept and holds_records(field.values):  # such as a chat's tools
                parsed.fields[name] = replace(field, values=_as_json(field.values))
            _note_other_name(table, name, position, request)
    header = tuple(distinct_names(table.names, request))
    parsed.choices = Choices(header=header, named=table.named, key=table.key)
    return table, parsed, taken


def _note_other_name(table: Table, name: str, position: int, request: ReadRequest) -> None:
    """With a label file, a number could have meant one of that file's columns."""
    if (table.named or request.labels) and plain_name(table.names[position]) != plain_name(name):
        request.note(f"took {name!r} to mean column {position}, {quoted(table.names[position])}")


def choose_features(
    table: Table, parsed: Parsed, taken: set[int], request: ReadRequest
) -> tuple[Selection, int | None]:
    """The features, and the column that a person would know a row by."""
    like, names = request.like, list(parsed.choices.header)
    if like is not None and like.columns:
        selection = match_features(table, names, like, request)
        used = taken | {position for position, _ in selection}
        return selection, _longest(table, _texts_beside(table, used))
    label = likely_label(table.names)
    if like is not None and parsed.labels is None and label is not None and not request.features:
        request.note(f"took {quoted(label)} for the label, and not for a feature")
        parsed.labels = table.field(table.names.index(label))
        taken = taken | {table.names.index(label)}
    selection, left_out = guess_features(table, taken, request)
    texts = [position for position, kind in left_out.items() if kind in ("text", "identifier")]
    selection = [(position, replace(column, name=names[position])) for position, column in selection]
    return selection, _longest(table, texts)


def _label_advice(table: Table) -> str:
    if not table.named:
        return f"Give the label's column by its number, 0 to {len(table.names) - 1}: --label -1 is the last."
    example = likely_label(table.names) or table.names[-1]
    return f"Name the label's column, as in --label {example}. The columns are {listed(table.names, 12)}."


def _texts_beside(table: Table, taken: set[int]) -> list[int]:
    return [one for one, column in enumerate(table.columns) if one not in taken and is_text(column)]


def _longest(table: Table, positions: list[int]) -> int | None:
    def length(position: int) -> int:
        return pc.sum(pc.utf8_length(to_text(table.columns[position][:1000])), min_count=0).as_py()

    return max(positions, key=length, default=None)


def row_names(column: Cells) -> list[str]:
    return to_name(column).fill_null("").to_pylist()


def _with_texts(table: Table, parsed: Parsed, taken: set[int], request: ReadRequest) -> Parsed:
    wanted = request.text if isinstance(request.text, str) else request.like and request.like.text
    others = _texts_beside(table, taken)
    usual = [one for one in others if plain_name(table.names[one]) in TEXT_NAMES]
    # Without a header there is no name to give, so "text" asks for the column that holds it.
    if isinstance(wanted, str) and (table.named or wanted != "text"):
        position = table.lookup.require(wanted, "--text")
    elif (longest := _longest(table, usual or others)) is not None:
        position = longest
        request.note(f"took column {quoted(table.names[position])} for the text; --text names another")
    else:
        raise InputError(f"The table has no column of text among {listed(table.names)}. Name it with --text.")
    column = table.columns[position]
    if holds_records(column):  # such as chat messages
        column = _as_json(column)
    if is_opaque(column):
        raise InputError(f"Column {quoted(table.names[position])} holds {column.type}; expected text.")
    if column.null_count:
        request.note(f"read {counted(column.null_count, 'null text')} as empty")
    if parsed.labels is None and not table.named and len(table.columns) == 2:
        request.note(f"took column {1 - position} for the label")
        parsed.labels = table.field(1 - position)
    elif request.like is None:
        unused = [name for at, name in enumerate(table.names) if name and at not in (*taken, position)]
        if unused:
            request.note(f"left out the column{'s' * (len(unused) > 1)} {listed(unused, 12)} beside the text")
    parsed.texts = to_text(column).fill_null("").to_pylist()
    parsed.choices = replace(parsed.choices, text=table.names[position])
    return parsed


def _as_json(column: Cells) -> Cells:
    def spelled(records: list[Any]) -> str:
        texts = (one if isinstance(one, str) else json.dumps(one, default=str) for one in records)
        return f"[{', '.join(texts)}]"

    return pa.array([None if records is None else spelled(records) for records in column.to_pylist()], TEXT)


def _numbers(table: Table, position: int, shown: set[str], request: ReadRequest) -> Cells:
    cells, name = table.columns[position], table.names[position]
    if is_number(cells.type) or pa.types.is_null(cells.type):
        return to_features(cells)
    if not is_text(cells):
        raise InputError(f"Column {quoted(name)} holds {cells.type}; expected numbers, as in the first file.")
    values = table.numerals(position).values(name, shown, table.separator, request)
    unread = np.flatnonzero(np.isnan(values))
    if len(faults := unread[~is_missing(cells.take(unread))]):
        raise InputError(
            f"{table.place(faults[0]).capitalize()}, column {quoted(name)}, holds "
            f"{quoted(cells[faults[0]])}; expected a number ({counted(len(faults), 'such cell')} in the "
            "column). Correct it, or leave the column out with --drop. --one-hot codes it as categories, "
            "and --decimal sets the decimal mark."
        )
    return pa.array(values)


def _vectors(cells: Cells, place: Place, column: Column, request: ReadRequest) -> tuple[np.ndarray, Column]:
    if not is_text(cells) and not is_vector(cells.type):
        raise InputError(f"Column {quoted(column.name)} holds {cells.type}; expected a vector in each cell.")
    matrix = vector_matrix(cells, column.name, place, request)
    if request.like is not None and request.like.columns and matrix.shape[-1] != column.width:
        raise InputError(
            f"Column {quoted(column.name)} holds vectors of length {matrix.shape[-1]}; expected "
            f"{column.width}, as in the first file. Check that the same model made both."
        )
    return matrix, replace(column, width=matrix.shape[-1])


def _side_by_side(parts: list[Cells | np.ndarray], n_rows: int) -> Any:
    if len(parts) > 1 and any(isinstance(part, np.ndarray) and part.ndim > 2 for part in parts):
        raise InputError("A column of [token, feature] matrices cannot be joined to others. Use --features.")
    require_memory(8 * n_rows * len(parts), "This table")
    blocks: list[np.ndarray] = []
    for are_matrices, run in groupby(parts, lambda part: hasattr(part, "ndim")):
        alike = list(run)
        blocks += alike if are_matrices else [_row_major(alike)]
    if any(map(sparse.issparse, blocks)):
        return sparse.hstack(list(map(sparse.csr_array, blocks)), format="csr")
    return blocks[0] if len(blocks) == 1 else np.hstack(blocks)


def _row_major(columns: list[Cells]) -> np.ndarray:
    """Columns of floats as a matrix, transposed in batches that fit in the cache."""
    size = max(_CELLS_AT_A_TIME // len(columns), _FEWEST_ROWS_AT_A_TIME)
    batches = pa.table(columns, [""] * len(columns)).to_batches(size)
    starts = np.cumsum([0, *map(len, batches)])
    is_single = all(column.type == pa.float32() for column in columns)
    matrix = np.empty((starts[-1], len(columns)), np.float32 if is_single else np.float64)

    def fill(at: int) -> None:
        matrix[starts[at] : starts[at + 1]] = batches[at].to_tensor(null_to_nan=True, row_major=False)

    parallel_map(fill, range(len(batches)))
    return matrix
