"""JSON Lines, and JSON files that hold one table. Nested objects give names like "metadata.label"."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from linlens.errors import InputError
from linlens.files.content import Bytes, Content, numbered_lines
from linlens.files.formats.json_documents import holds_vector, records_of
from linlens.files.limits import require_memory
from linlens.files.parsed import Place, line_place, row_place
from linlens.files.request import ReadRequest, quoted
from linlens.files.tables.arrow_cells import RECORDS, TEXT, Cells
from linlens.files.tables.table import Table

_UNNAMED = "value"
_REMARK = re.compile(r"^[ \t]*(?:```|//).*", re.MULTILINE)
_REMARK_NOTE = "skipped the lines that begin with // or ```, as remarks"
_SAMPLE_RECORDS = 50
_NUMBERS = {int, float, type(None)}


def read_json(content: Content, request: ReadRequest) -> Table:
    data = content.data
    first = [line for _, line in islice(_lines(data, request), 2)]
    may_be_lines = len(first) == 2 or (first and content.suffix in (".jsonl", ".ndjson"))
    if may_be_lines and _is_record(first[0], len(first) == 1):
        numbers: list[int] = []

        def records() -> Iterator[Any]:
            for number, line in _lines(data, request):
                for record in _replies(_parse(line, number)):
                    numbers.append(number)
                    yield record

        return _table(records(), line_place(numbers), request)
    text, n_remarks = _REMARK.subn("", data[:].decode())
    if n_remarks:
        request.note(_REMARK_NOTE)
    document = _parse(text, 1)
    del text
    rows = records_of(document, request)
    like_a_table = request.like is not None and len(request.like.columns) > 1
    has_label = bool(request.label_patterns) and request.labels is None
    if (has_label or request.picks_columns or like_a_table) and rows and all(map(_is_row_of_cells, rows)):
        cells = ({f"col{number}": cell for number, cell in enumerate(row)} for row in rows)
        return replace(_table(cells, row_place, request), named=False)
    table = _table(rows, row_place, request)
    return replace(table, key=request.key if isinstance(document, dict) and request.key in document else None)


def _is_row_of_cells(record: Any) -> bool:
    return isinstance(record, list) and not any(isinstance(cell, list | dict) for cell in record)


def _lines(data: Bytes, request: ReadRequest) -> Iterator[tuple[int, str]]:
    for number, line in numbered_lines(data):
        if _REMARK.match(line):
            request.note(_REMARK_NOTE)
        elif line.strip():
            yield number, line


def _is_record(line: str, is_only_line: bool) -> bool:
    try:
        return isinstance(json.loads(line), dict) or not is_only_line
    except (ValueError, RecursionError):
        return False


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {quoted(next(key for key in found if keys.count(key) > 1))} appears twice")
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


def _parse(text: str, first_line: int) -> Any:
    try:
        return _DECODER.decode(text.lstrip("\ufeff"))
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        reason = (
            f"{error.msg} at character {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        )
        raise InputError(
            f"Line {line} is not valid JSON ({reason}); expected one object on each line, or one list of "
            "objects. Correct the line, or export the file again."
        ) from None


def _replies(record: Any) -> list[Any]:
    """A reply to a request for several embeddings lists them under "data": a row for each."""
    if isinstance(record, dict):
        for key in ("data", "body", "response"):
            value = record.get(key)
            items = value if key == "data" and isinstance(value, list) else []
            if len(items) > 1 and all(isinstance(item, dict) and "embedding" in item for item in items):
                return [record | {key: item} for item in items]
            if len(inner := _replies(value)) > 1:
                return [record | {key: item} for item in inner]
    return [record]


def _named_vector(record: Any) -> tuple[Any, Any] | None:
    """The two halves of {"doc-1": [0.5, 1.5]} or ["doc-1", [0.5, 1.5]]."""
    pair = next(iter(record.items())) if isinstance(record, dict) and len(record) == 1 else record
    is_pair = isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], str | int)
    return (pair[0], pair[1]) if is_pair and holds_vector(pair[1]) else None


def _with_id(record: Any) -> Any:
    pair = _named_vector(record)
    return record if pair is None else {"id": pair[0], "vector": pair[1]}


def _weight_maps(records: list[Any], prefix: str = "") -> set[str]:
    """The members whose keys are data, as in {"17": 0.5, "902": 0.25}: most records have other ones."""
    found, objects = set[str](), [one for one in records if isinstance(one, dict)]
    for key in dict.fromkeys(key for one in objects for key, value in one.items() if isinstance(value, dict)):
        maps = [one[key] for one in objects if isinstance(one.get(key), dict)]
        keys = set().union(*maps)
        are_numbers = all(type(value) in (int, float) for one in maps for value in one.values())
        is_sparse = sum(map(len, maps)) < len(keys) * len(maps) / (1 if all(map(str.isdecimal, keys)) else 2)
        found |= {prefix + key} if are_numbers and is_sparse else _weight_maps(maps, f"{prefix}{key}.")
    return found


def _table(records: Iterable[Any], place: Place, request: ReadRequest) -> Table:
    columns: dict[str, list[Any]] = {}
    rest = iter(records)
    sample = list(islice(rest, _SAMPLE_RECORDS))
    if len({pair[0] for one in sample if (pair := _named_vector(one))}) == len(sample) > 1:
        sample, rest = list(map(_with_id, sample)), map(_with_id, rest)
    known = [column.name for column in request.like.columns] if request.like else []
    weights = {
        name for name in _weight_maps(sample) if not any(one.startswith(f"{name}.") for one in known)
    } | set(known)
    count, outer = 0, set[str]()
    for count, record in enumerate(chain(sample, rest), 1):
        record = record if isinstance(record, dict) else {_UNNAMED: record}
        outer.update(record)
        require_memory(8 * count * len(columns), "This table", "Give every row the same keys.")
        for name, value in _flattened(record, weights):
            cells = columns.setdefault(name, [])
            if len(cells) == count:
                raise InputError(f"{place(count - 1).capitalize()} has {quoted(name)} twice. Rename one.")
            cells += [None] * (count - 1 - len(cells))
            cells.append(_packed(value) if isinstance(value, list) else value)
    try:
        arrays = [
            _column(name, cells + [None] * (count - len(cells)), request) for name, cells in columns.items()
        ]
    except UnicodeError as error:
        raise InputError(f"A text holds half of a character ({error}). Export the file again.") from None
    return Table(list(columns), arrays, place, nested=tuple(name for name in columns if name not in outer))


def _flattened(record: dict[str, Any], weights: set[str], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        name = prefix + key
        if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict) and holds_vector(value):
            value = value[0]
        if not isinstance(value, dict):
            yield name, value
        elif name not in weights or not set(map(type, value.values())) <= _NUMBERS:
            yield from _flattened(value, weights, f"{name}.")
        elif all(map(str.isdecimal, value)):
            yield from ((f"{name}.indices", list(value)), (f"{name}.values", list(value.values())))
        else:
            yield name, [value]  # weights by word: a record, which is no feature


def _packed(values: list[Any]) -> Any:
    """Numbers as an array, a quarter of a list's size. Any other list stays as it is."""
    if values and all(isinstance(item, str) for item in values):
        with suppress(ValueError):
            return np.array(values).astype(np.float64)  # numbers in quotes
    rows = values if values and isinstance(values[0], list) else [values]
    if all(
        isinstance(row, list) and len(row) == len(rows[0]) and set(map(type, row)) <= _NUMBERS for row in rows
    ):
        with suppress(OverflowError):
            return np.array(values, np.float64)
    return values


def _column(name: str, cells: list[Any], request: ReadRequest) -> Cells:
    kinds = set(map(type, cells)) - {type(None)}
    if kinds == {np.ndarray}:
        if all(cell is None or cell.ndim == 1 for cell in cells):
            return pa.array(cells, pa.large_list(pa.float64()))
        matrices = [None if cell is None else list(np.atleast_2d(cell)) for cell in cells]
        return pa.array(matrices, pa.large_list(pa.large_list(pa.float64())))
    if kinds <= {bool} or kinds == {str}:
        return pa.array(cells, TEXT if kinds == {str} else pa.bool_())
    if kinds <= {int, float} and all(abs(cell) < 2**63 for cell in cells if type(cell) is int):
        return pa.array(
            cells if kinds == {int} else [None if cell is None else float(cell) for cell in cells]
        )
    vectors = sum(isinstance(cell, np.ndarray) and cell.size > 0 for cell in cells)
    if list in kinds and not vectors:
        lists = [None if cell is None else list(map(_spelled, _as_list(cell))) for cell in cells]
        are_records = any(isinstance(cell, list) and cell and isinstance(cell[0], dict) for cell in cells)
        return pa.array(lists, RECORDS if are_records else pa.large_list(TEXT))
    if str in kinds and kinds & {int, float, bool}:
        request.note(f"{quoted(name)} mixes text with numbers; all its values were read as text")
    return pa.array(list(map(_spelled, cells)), TEXT)


def _as_list(cell: Any) -> Iterable[Any]:
    return cell if isinstance(cell, list | np.ndarray) else [cell]


def _spelled(cell: Any) -> str | None:
    return cell if cell is None or isinstance(cell, str) else json.dumps(cell, default=np.ndarray.tolist)
