"""A vector in each cell: a list column, or text such as "[0.5, 1]", "[0.5 1. ]" or "tensor([0.5, 1.0])"."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linlens.errors import InputError
from linlens.files.limits import require_memory
from linlens.files.parsed import Place
from linlens.files.request import ReadRequest, quoted
from linlens.files.tables.arrow_cells import (
    NUMBER,
    Cells,
    contains,
    is_number,
    is_text,
    mask,
    nulled,
    replaced,
    stripped,
    to_features,
    to_floats,
)
from linlens.files.tables.numbers import is_missing
from linlens.files.tables.stacking import stacked
from linlens.rows.storage.parquet import is_vector

_FRACTION = r"[-+]?[0-9]*\.[0-9]+(?:[eE][-+]?[0-9]+)?"
_GAP = "(?:[,;|] ?| +)"
_WRAPPER = r"(?:np\.|numpy\.|torch\.)?(?:tensor|array|vector)\("
_SCALAR_WRAPPER = r"(?:(?:np|numpy)\.(?:float|int|uint)[0-9]*|tensor)\("
# In brackets; or without them, if there are many numbers or fractions, which a telephone number lacks.
_VECTOR_START = re.compile(
    rf"\s*(?:(?:{_WRAPPER})?[\[{{][\[\s]*(?:{_SCALAR_WRAPPER})?(?:{NUMBER}|nan|-?inf)\s*[\s,;\])}}]"
    rf"|\(\s*(?:{_SCALAR_WRAPPER})?{NUMBER}\)?,"
    rf"|{NUMBER}(?:{_GAP}{NUMBER}){{7}}|(?:{NUMBER}{_GAP})?{_FRACTION}{_GAP}{NUMBER}(?:{_GAP}|$))",
    re.IGNORECASE,
)
_WORD = re.compile(r"\b(?!nan|inf|none|null)[^\W\d_]{2}|[0-9][-/:][0-9]", re.IGNORECASE)
_ROWS_AT_A_TIME = 4096


def looks_like_vector(cell: str) -> bool:
    start = _VECTOR_START.match(cell)
    # Without brackets, a sentence or a date may also begin with numbers.
    return start is not None and (any(mark in start.group() for mark in "[{(") or not _WORD.search(cell))


def holds_vectors(column: Cells) -> bool:
    if is_text(column):
        filled = column.drop_null()[:1000]
        sample = filled.filter(~is_missing(filled))[:20].to_pylist()
        return 2 * sum(map(looks_like_vector, sample)) > len(sample)
    inner = column.type
    while is_vector(inner):
        inner = inner.value_type
    return is_vector(column.type) and is_number(inner)


def vector_matrix(column: Cells, name: str, place: Place, request: ReadRequest) -> np.ndarray:
    """[rows, width], with NaN for a null row or entry. Lists of lists give [rows, tokens, width]."""

    def where(row: int) -> str:
        return f"{place(row).capitalize()}, column {quoted(name)},"

    values = _parse(column, name, where, request) if is_text(column) else column
    present = mask(pc.greater(pc.list_value_length(values), 0))
    if not present.any():
        raise InputError(f"Column {quoted(name)} holds no vectors, only empty cells. Use --drop.")
    shape, rows = [len(column)], np.flatnonzero(present)
    values = values if present.all() else values.filter(present)
    while is_vector(values.type):
        lengths = np.asarray(pc.list_value_length(values).fill_null(0))
        if not lengths.min() == lengths.max() > 0:
            odd = int(np.argmax(lengths != lengths[0]))
            raise InputError(
                f"{where(rows[odd * len(rows) // len(lengths)])} holds a vector of length {lengths[odd]}, "
                f"but {place(rows[0])} holds one of length {lengths[0]}; expected one length. Pool or pad "
                "the vectors first, or leave the column out with --drop."
            )
        shape.append(int(lengths[0]))
        values = pc.list_flatten(values)
    flat = np.require(to_features(values), requirements="W")
    if present.all():
        return flat.reshape(shape)
    require_memory(flat.itemsize * np.prod(shape, dtype=float), f"Column {quoted(name)}")
    matrix = np.full(shape, np.nan, flat.dtype)
    matrix[present] = flat.reshape(-1, *shape[1:])
    return matrix


def _parse(cells: Cells, name: str, where: Callable[[int], str], request: ReadRequest) -> Cells:
    def refuse(rows: np.ndarray, complaint: str) -> None:
        if len(rows):
            raise InputError(f"{where(rows[0])} holds {quoted(cells[rows[0]], 60)}: {complaint}")

    refuse(
        np.flatnonzero(contains(cells, "[.]{3}|\u2026")),
        "the vector was printed with '...', so most of its values are lost. Export it again, as Parquet or "
        ".npy, or with .tolist() in each cell.",
    )
    matrices = np.flatnonzero(contains(cells, r"\](?:\s|,)*\["))
    refuse(matrices, "that is a matrix; expected one vector. Pool it first.")
    for brackets in ("[]", "{}", "()"):
        uneven = mask(pc.not_equal(*(pc.count_substring_regex(cells, rf"\{one}") for one in brackets)))
        refuse(np.flatnonzero(uneven), "the vector is cut short, as spreadsheets do. Export it again.")
    if contains(cells, r"tensor\(").any():
        request.note(f"column {quoted(name)} holds printed tensors, which are rounded to about 4 decimals")
    elif contains(cells[:100], r"array\(|^\s*\[[^,]*[0-9.]\s+[-0-9][^,]*$").any():
        request.note(f"column {quoted(name)} holds printed NumPy arrays, which are rounded to 8 digits")

    def numbers_from(start: int) -> Cells:
        words = _split(cells[start : start + _ROWS_AT_A_TIME])
        try:
            return words.cast(pa.large_list(pa.float64()))
        except pa.ArrowInvalid:
            rows = pc.list_parent_indices(words).filter(to_floats(pc.list_flatten(words)).is_null())
            advice = "Correct the cell, or leave the column out with --drop."
            refuse(start + np.asarray(rows), f"expected a list of numbers. {advice}")
            raise

    return stacked([numbers_from(start) for start in range(0, len(cells), _ROWS_AT_A_TIME)])


def _split(cells: Cells) -> Cells:
    bare = nulled(cells, is_missing(cells) | contains(cells, r"^\s*\[\s*\]\s*$"))
    bare = replaced(bare, r"(?s)([\]}]).*=.*$", r"\1")  # device=, dtype=, grad_fn=
    bare = replaced(bare, rf"(?i){_WRAPPER}|{_SCALAR_WRAPPER}|[\[\](){{}}]", "")
    bare = replaced(stripped(replaced(bare, "None|null|NULL", "nan")), ",$", "")
    # Between semicolons or bars, a comma is the decimal mark.
    if (is_pointed := contains(bare, "[;|]")).any():
        bare = pc.if_else(is_pointed, pc.replace_substring(bare, ",", "."), bare)
    # A pattern costs far more for each match than a literal, so the usual gap goes first.
    bare = replaced(pc.replace_substring(bare, ", ", ","), r"\s*[;|]\s*|\s+,\s*|,?\s+", ",")
    return pc.split_pattern(bare, ",")
