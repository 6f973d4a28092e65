"""A list of labels in each cell: a list column, text like "['a', 'b']", or "a|b" with a named separator."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linlens.data.label_lists import are_vectors, in_order, printed_lists
from linlens.errors import InputError
from linlens.files.labels.row_values import note_near_twins
from linlens.files.parsed import Field, as_whole_numbers
from linlens.files.request import ReadRequest, listed, quoted
from linlens.files.tables.arrow_cells import (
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


def lists_in(field: Field, request: ReadRequest) -> Cells | None:
    """The field as a column of lists, with a null where the row has no value; None if it holds no lists."""
    cells, like = field.values, request.like
    was_lists = like is not None and like.label_form == "lists"
    separator = request.label_separator or (like and like.label_separator)
    if separator == "none" and is_text(cells):
        return None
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
    # A stored model may have classes like "(0, 1)", which its release took for words.
    were_words = like is not None and like.text_labels and like.label_form == "single"
    may_be_lists = contains(words, r"^(?:[\[{]|$)" if were_words else r"^(?:[a-z]*[\[{(]|$)").all()
    if may_be_lists and (parsed := printed_lists(words.to_pylist(), are_lists=was_lists)) is not None:
        items = parsed
    elif separator or was_lists:
        items = [word.split(separator) if separator else [word] for word in words.to_pylist()]
        items = [[item.strip() for item in one or () if item.strip()] for one in items]
    else:
        _check_joined_labels(words, field, request)
        return None
    return pa.array(items, _LISTS).take(encoded.indices)


def _check_joined_labels(words: Cells, field: Field, request: ReadRequest) -> None:
    """ "a|b" beside "a" and "b" is most likely two labels, but it may be a class of its own."""
    for mark in "|;, ":
        joined = words.filter(contains(words, f"[{mark}]"))[:100].to_pylist()
        known = set(words.to_pylist()) if joined else set()
        for word in joined:
            are_known = [part.strip() in known for part in word.split(mark)]
            said = f"{quoted(word)} in column {quoted(field.name)}"
            if all(are_known) and mark != " " and request.like is None:  # "very good" stands beside "good"
                raise InputError(
                    f"{said} may be several labels, or one class. Say which: --label-separator '{mark}', or "
                    "--label-separator none."
                )
            if all(are_known) or (any(are_known) and mark != " "):
                request.note(
                    f"took {said} for one class; --label-separator '{mark}' reads it as several labels"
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
    if not are_vectors(values, lengths, f"Column {quoted(field.name)}", surely=form == "vector"):
        return None
    vectors = values.reshape(len(lengths), -1)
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
    names = in_order(found)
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
