"""Labels in a file of their own: an array, one label on each line, or a table with a row for each row."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from linlens.errors import InputError
from linlens.files import detection
from linlens.files.content import Content, open_content, own_csv, split_lines
from linlens.files.formats.array_files import Arrays
from linlens.files.formats.array_roles import described
from linlens.files.parsed import Field, Parsed, line_place
from linlens.files.request import IDENTIFIER, LABEL_NAMES, Names, ReadRequest, listed, plain_name, quoted


def add_label_file(parsed: Parsed, path: Path, request: ReadRequest) -> None:
    """Its columns also give the groups and the kept fields that the data itself lacks."""
    # How the data is written says nothing about this file.
    own = ReadRequest(
        label=request.label_name,
        label_list=request.label_list or (request.label_patterns if request.label is None else ()),
        groups=request.groups_name,
        keep=request.keep,
        encoding=request.encoding,
        quotes=request.quotes,
        is_label_file=True,
    )
    content = open_content(path, own)
    kind = detection.binary_format(content)
    if kind in detection.ARRAY_READERS:
        fields, kept = _array_fields(detection.ARRAY_READERS[kind](content, own), parsed.n_rows), None
    else:
        fields, kept = _table_fields(kind, content, parsed, own)
    lookup = Names(list(fields))
    columns = list(fields.values())
    key: tuple[str, ...] = ()
    if len(columns) > 1 or parsed.keys:  # two plain arrays do not wait for Arrow
        columns, key = _in_the_order_of(parsed, columns, own.label_positions(lookup), kept, request)
    wanted = [name for name in own.field_names if name != own.label and name not in parsed.fields]
    found = {name: columns[position] for name in wanted if (position := lookup.find(name)) is not None}
    others = [field for field in columns if not any(field is one for one in found.values())]
    others = [field for field in others if field.name not in key] or others
    is_named = request.label is not None or (
        request.like is not None and request.like.label_form == "columns"
    )
    if is_named and (len(others) != 1 or own.label_positions(lookup)):
        positions = lookup.select(own.label_patterns, "--label")
        parsed.labels = Field.of_columns([columns[position] for position in positions])
    else:
        parsed.labels = _likely_labels(others, own)
    parsed.fields |= found
    labels = parsed.labels.parts or (parsed.labels,) if parsed.labels else ()
    ids = (one for one in columns if IDENTIFIER.search(one.name) and not any(one is it for it in labels))
    parsed.identifiers = {one.name: partial(replace, one) for one in ids} | parsed.identifiers
    if not parsed.texts:
        parsed.text_source, parsed.texts = _row_names(columns, parsed.n_rows)
    for note in own.notes:
        request.note(f"in {path.name}, {note}")


def _in_the_order_of(
    parsed: Parsed, columns: list[Field], named: list[int], kept: np.ndarray | None, request: ReadRequest
) -> tuple[list[Field], tuple[str, ...]]:
    """The columns with a value for each row of the data, and the names of those that were the key."""
    from linlens.files.labels.joining import in_order, rows_by_position, shared_key

    labels, others = list[Field](), list[Field]()
    for at, field in enumerate(columns):
        is_label = len(columns) == 1 or at in named or plain_name(field.name) in LABEL_NAMES
        (labels if is_label else others).append(field)
    key, rows = ((), None) if request.by_position else shared_key(parsed, others, labels, request)
    if not key and (kept is not None or parsed.rows_kept is not None):
        rows = rows_by_position(parsed, np.ones(len(columns[0].values), bool) if kept is None else kept)
    return columns if rows is None else [in_order(field, rows) for field in columns], key


def _row_names(fields: list[Field], n_rows: int) -> tuple[str | None, list[str] | None]:
    """A column of words that is different in every row, as the Embedding Projector's metadata has."""
    for field in fields:
        if field.untyped and len(field.values) == len(field.values.unique()) == n_rows:
            words = ["" if cell is None else str(cell) for cell in field.values.to_pylist()]
            if any(character.isalpha() for character in words[0]):
                return field.name, words
    return None, None


def _likely_labels(fields: list[Field], request: ReadRequest) -> Field:
    if len(fields) == 1:
        return fields[0]
    names = (plain_name(request.label),) if request.label else LABEL_NAMES
    likely = [field for field in fields if plain_name(field.name) in names]
    likely = likely or [field for field in fields if field.name not in ("", "Unnamed: 0")]
    if len(likely) != 1:
        raise InputError(
            f"The file has {listed(field.name for field in fields)}. Name the labels with --label."
        )
    request.note(f"took {quoted(likely[0].name)} for the labels; --label names another")
    return likely[0]


def _array_fields(arrays: Arrays, n_rows: int) -> dict[str, Field]:
    if len(arrays) == 1:
        return {"labels": Field("labels", next(iter(arrays.values())).load())}
    ids = [one.shape[0] for name, one in arrays.items() if IDENTIFIER.search(name) and len(one.shape) == 1]
    usable = {
        name: one
        for name, one in arrays.items()
        if one.shape[:1] == ((ids or [n_rows])[0],) and len(one.shape) < 3
    }
    if not usable:
        raise InputError(f"The file holds {described(arrays)}; expected an array of {n_rows:,} labels.")
    return {name: Field(name, stored.load()) for name, stored in usable.items()}


def _table_fields(
    kind: str | None, content: Content, parsed: Parsed, request: ReadRequest
) -> tuple[dict[str, Field], np.ndarray | None]:
    """The columns, and a mask over the file's rows if some were skipped."""
    from linlens.files.decoding import as_utf8
    from linlens.files.formats.text_detection import separator_of

    if kind is None:
        content = replace(content, data=as_utf8(content.data, request), path=None)
        lines = split_lines(content.data[:])
        is_json = content.suffix in (".json", ".jsonl", ".ndjson")
        separator = None if is_json else separator_of(lines[:200], spaces=False)
        if not is_json and (
            separator is None
            or (separator != "\t" and content.suffix not in (".csv", ".tsv") and not request.column_names)
        ):
            named = _named_lines(lines, parsed.texts)
            return named or _line_fields(lines, content.suffix, parsed.n_rows, request), None
        kind = "jsonl" if is_json else "table"
    # Every column is read as it is spelled: any may be the labels, or a key that floats would round.
    table = detection.read_table(kind, content, replace(request, text=True))
    return {name: table.field(position) for position, name in enumerate(table.names)}, table.rows_kept


def _named_lines(lines: list[str], names: list[str] | None) -> dict[str, Field] | None:
    """Lines like "cat/7.png 3", where most begin with the name of a row of the data, each with another."""
    import pyarrow as pa

    if not names:
        return None
    numbers = [number for number, line in enumerate(lines, 1) if line.strip()]
    rows = [re.split(r"\s*[,;\s]\s*", lines[number - 1].strip(), maxsplit=1) for number in numbers]
    firsts = {row[0] for row in rows if len(row) == 2}
    if len(firsts) < len(rows) or 2 * len(firsts.intersection(names)) <= len(names):
        return None
    return {
        name: Field(name, pa.array(cells, pa.large_string()), line_place(numbers), True)
        for name, cells in zip(("id", "labels"), zip(*rows, strict=True), strict=True)
    }


def _line_fields(lines: list[str], suffix: str, n_rows: int, request: ReadRequest) -> dict[str, Field]:
    import pyarrow as pa

    while len(lines) > n_rows and not lines[-1].strip():
        lines.pop()
    if suffix == ".csv":
        lines = [",".join(row) for row in own_csv.reader(lines)]
    name, first_line = "labels", 1
    # A first line that recurs is a label, and the file is then one too long.
    is_header = len(lines) == n_rows + 1 and (
        lines[0].strip() == request.label
        or (lines[0] not in lines[1:] and not lines[0].lstrip("+-")[:1].isdigit())
    )
    if is_header:
        name, first_line = lines.pop(0).strip(), 2
        request.note(f"took the first line, {quoted(name)}, for a header")
    cells = pa.array(lines, pa.large_string())
    return {name: Field(name, cells, lambda row: f"line {row + first_line}", True)}
