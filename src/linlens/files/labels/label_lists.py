"""A list of labels in each cell: a list column, text like "['a', 'b']", or "a|b" with a named separator."""

from __future__ import annotations

import json
import re
from ast import literal_eval
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linlens.errors import InputError
from linlens.files.labels.row_values import note_near_twins
from linlens.files.parsed import Field, as_whole_numbers
from linlens.files.request import ReadRequest, listed, quoted
from linlens.files.tables.arrow_cells import (
    NUMBER,
    TEXT,
    Cells,
    contains,
    holds_records,
    is_number,
    is_opaque,
    is_text,
    stripped,
    to_floats,
)
from linlens.files.tables.cell_text import to_name
from linlens.records.text import counted
from linlens.rows.storage.parquet import is_vector

_LISTS = pa.large_list(TEXT)
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# Brackets alone make no list: "[deleted]" is a word, and "(0, 10]" an interval.
_SURELY_A_LIST = rf"""^[\[{{]\s*(?:['"].*|.*,.*|{NUMBER}(?:\s+{NUMBER})+\s*)?[\]}}]$|^\(['"].*,.*\)$"""
_BRACKETED = r"^(?:\[.*\]|\{[^:]*\}|\{\s*['\"].*\}|set\(\)|\((?:['\"].*)?\))?$"


def lists_in(field: Field, request: ReadRequest) -> Cells | None:
    """The field as a column of lists, with a null where the row has no value; None if it holds no lists."""
    cells, like = field.values, request.like
    was_lists = like is not None and like.label_form == "lists"
    separator = request.label_separator or (like and like.label_separator)
    if not separator and is_text(cells) and contains(cells[:1000], r"^__label__\S+ __label__").any():
        separator = " "
    if is_vector(cells.type):
        if holds_records(cells) or is_opaque(pc.list_flatten(cells)):
            raise InputError(
                f"Column {quoted(field.name)} holds {cells.type}; expected a label or a list of labels."
            )
        return pa.chunked_array([cells] if isinstance(cells, pa.Array) else cells).combine_chunks()
    if is_opaque(cells) or not (is_text(cells) or was_lists or separator):
        return None
    encoded = pa.chunked_array(to_name(cells)).combine_chunks().dictionary_encode()
    words = stripped(encoded.dictionary)
    is_bracketed = contains(words, f"(?s){_BRACKETED}").all()
    if is_bracketed and (was_lists or contains(words, f"(?s){_SURELY_A_LIST}").any()):
        items = [_items(word) if word else None for word in words.to_pylist()]
    elif separator or was_lists:
        items = [word.split(separator) if separator else [word] for word in words.to_pylist()]
        items = [[item.strip() for item in one or () if item.strip()] for one in items]
    else:
        _note_joined_labels(words, field, request)
        return None
    return pa.array(items, _LISTS).take(encoded.indices)


def _items(cell: str) -> list[str]:
    """As JSON, Python, NumPy and PostgreSQL print a list."""
    inner = "" if cell == "set()" else cell[1:-1]
    if not re.search(r"""(?:^|[,(])\s*['"]""", inner):
        items = inner.split("," if "," in inner or re.search("[A-Za-z]{2}", inner) else None)
        return [item.strip() for item in items if item.strip()]
    inner = re.sub(rf"np\.str_\(({_QUOTED})\)", r"\1", inner)
    return [_unquoted(item.strip()) for item in re.findall(rf"{_QUOTED}|[^,\s][^,]*", inner)]


def _unquoted(item: str) -> str:
    if re.fullmatch(_QUOTED, item):
        with suppress(ValueError, SyntaxError):
            return json.loads(item) if item[0] == '"' else literal_eval(item)
    return item


def _note_joined_labels(words: Cells, field: Field, request: ReadRequest) -> None:
    """ "a|b" beside "a" and "b" is most likely two labels, but it may be a class of its own."""
    for mark in "|;, ":
        if joined := words.filter(contains(words, f"[{mark}]"))[:100].to_pylist():
            known = set(words.to_pylist())
            enough = all if mark == " " else any  # "very good" stands beside "good" in many scales
            if both := [one for one in joined if enough(part.strip() in known for part in one.split(mark))]:
                request.note(
                    f"took {quoted(both[0])} in column {quoted(field.name)} for one class; "
                    f"--label-separator '{mark}' reads it as several labels"
                )
                return


def as_vectors(lists: Cells, field: Field, request: ReadRequest) -> np.ndarray | None:
    """The matrix, if each cell has a value for every target, as [0, 1, 1] has. None if cells name labels."""
    form = request.like.label_form if request.like else None
    items = pc.list_flatten(lists)
    if (
        field.lists_labels
        or field.classes
        or form == "lists"
        or not (is_number(items.type) or is_text(items))
    ):
        return None
    numbers = to_floats(items)
    if numbers.null_count > items.null_count or not len(items):
        return None
    lengths = np.asarray(pc.list_value_length(lists).drop_null())
    values = np.asarray(numbers)
    are_whole = as_whole_numbers(values).dtype.kind == "i"
    if lengths.min() < lengths.max():
        if are_whole and form != "vector":
            return None
        raise InputError(
            f"Column {quoted(field.name)} holds vectors of {lengths.min()} to {lengths.max()} numbers; "
            "expected one length, with a value for each target, or lists of whole numbers that name labels."
        )
    vectors = values.reshape(len(lengths), -1)
    repeats = (np.diff(np.sort(vectors), axis=1) == 0).any()
    are_flags = vectors.shape[1] > 1 and np.isin(vectors, (0, 1)).all()
    if are_whole and not (repeats or are_flags or form == "vector"):
        return None
    matrix = np.full((len(lists), vectors.shape[1]), np.nan)
    matrix[~np.asarray(lists.is_null())] = vectors
    request.note(
        f"read column {quoted(field.name)} as a value for each of {counted(len(matrix.T), 'target')}"
    )
    return as_whole_numbers(matrix)


def memberships(
    lists: Cells, field: Field, request: ReadRequest
) -> tuple[tuple[str, ...], np.ndarray, np.ndarray]:
    """The labels' names, and the row and the column of each 1 in their matrix."""
    items, rows = pc.list_flatten(lists), np.asarray(pc.list_parent_indices(lists))
    words = to_name(items).fill_null("")
    found = [word for word in pc.unique(words).to_pylist() if word]
    if field.classes and is_number(items.type):
        codes = {str(code): name for code, name in enumerate(field.classes)}
        words = pa.array([codes.get(word, word) for word in words.to_pylist()], TEXT)
        found = [codes.get(word, word) for word in found]
    are_numbers = all(re.fullmatch("-?[0-9]{1,18}", word) for word in found)
    names = tuple(sorted(found, key=(lambda word: (int(word), word)) if are_numbers else str))
    if set(found) <= set(field.classes):
        names = tuple(dict.fromkeys(field.classes))
    if request.like is not None and request.like.targets:
        names = request.like.targets
        if unseen := sorted(set(found) - set(names)):
            request.note(f"left out the labels {listed(unseen)}, which the first file did not have")
    else:
        if not names:
            raise InputError(f"Every list in column {quoted(field.name)} is empty; expected some labels.")
        note_near_twins(list(names), field.name, request)
        request.note(
            f"read {quoted(field.name)} as lists of labels, which make {counted(len(names), 'target')}"
        )
    columns = np.asarray(pc.index_in(words, pa.array(names, TEXT)).fill_null(-1))
    return names, rows[columns >= 0], columns[columns >= 0]
