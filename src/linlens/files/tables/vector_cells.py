"""A vector in each cell: a list column, or text such as "[0.5, 1]", "[0.5 1. ]" or "tensor([0.5, 1.0])"."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np
import polars as pl

from linlens.errors import InputError
from linlens.files.limits import require_memory
from linlens.files.parsed import Place
from linlens.files.request import ReadRequest, quoted
from linlens.files.tables.numerals import is_missing

_SCALAR = r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_FRACTION = r"[-+]?[0-9]*\.[0-9]+(?:[eE][-+]?[0-9]+)?"
_GAP = "(?:[,;|] ?| +)"
_WRAPPER = r"(?:np\.|numpy\.|torch\.)?(?:tensor|array|vector)\("
_SCALAR_WRAPPER = r"(?:(?:np|numpy)\.(?:float|int|uint)[0-9]*|tensor)\("
# In brackets; or without them, if there are many numbers or fractions, which a telephone number lacks.
_VECTOR_START = re.compile(
    rf"\s*(?:(?:{_WRAPPER})?[\[{{][\[\s]*(?:{_SCALAR_WRAPPER})?(?:{_SCALAR}|nan|-?inf)\s*[\s,;\])}}]"
    rf"|\(\s*(?:{_SCALAR_WRAPPER})?{_SCALAR}\)?,"
    rf"|{_SCALAR}(?:{_GAP}{_SCALAR}){{7}}|(?:{_SCALAR}{_GAP})?{_FRACTION}{_GAP}{_SCALAR}(?:{_GAP}|$))",
    re.IGNORECASE,
)
_WORD = re.compile(r"\b(?!nan|inf|none|null)[^\W\d_]{2}|[0-9][-/:][0-9]", re.IGNORECASE)
_ROWS_AT_A_TIME = 4096


def looks_like_vector(cell: str) -> bool:
    start = _VECTOR_START.match(cell)
    # Without brackets, a sentence or a date may also begin with numbers.
    return start is not None and (any(mark in start.group() for mark in "[{(") or not _WORD.search(cell))


def holds_vectors(column: pl.Series) -> bool:
    if isinstance(column.dtype, pl.List | pl.Array):
        inner = column.dtype
        while isinstance(inner, pl.List | pl.Array):
            inner = inner.inner  # type: ignore[assignment]
        return inner.is_numeric() or inner == pl.Boolean
    if column.dtype != pl.String:
        return False
    filled = column.drop_nulls().head(1000)
    sample = filled.filter(~is_missing(filled)).head(20).to_list()
    return 2 * sum(map(looks_like_vector, sample)) > len(sample)


def vector_matrix(column: pl.Series, name: str, place: Place, request: ReadRequest) -> np.ndarray:
    """[rows, width], with NaN for a null row or entry. Lists of lists give [rows, tokens, width]."""

    def where(row: int) -> str:
        return f"{place(row).capitalize()}, column {quoted(name)},"

    if column.dtype == pl.String:
        column = _parse(column, name, where, request)
    shape, values = [len(column)], column
    present = np.ones(len(column), bool)
    while isinstance(values.dtype, pl.List | pl.Array):
        values = values.arr.to_list() if isinstance(values.dtype, pl.Array) else values
        lengths = values.list.len().fill_null(0).to_numpy()
        if len(shape) == 1:
            present = lengths > 0
            if not present.any():
                raise InputError(f"Column {quoted(name)} holds no vectors, only empty cells. Use --drop.")
            values, lengths = (
                (values, lengths) if present.all() else (values.filter(present), lengths[present])
            )
        _require_one_length(lengths, np.flatnonzero(present), where, place)
        shape.append(int(lengths[0]))
        values = values.explode()
    single = values.dtype.is_float() and values.dtype != pl.Float64
    flat = values.cast(pl.Float32 if single else pl.Float64).to_numpy(writable=True)
    if present.all():
        return flat.reshape(shape)
    require_memory(flat.itemsize * np.prod(shape, dtype=float), f"Column {quoted(name)}")
    matrix = np.full(shape, np.nan, flat.dtype)
    matrix[present] = flat.reshape(-1, *shape[1:])
    return matrix


def _require_one_length(
    lengths: np.ndarray, rows: np.ndarray, where: Callable[[int], str], place: Place
) -> None:
    if lengths.min() == lengths.max() > 0:
        return
    odd = int(np.argmax(lengths != lengths[0]))
    row = int(rows[odd * len(rows) // len(lengths)])
    raise InputError(
        f"{where(row)} holds a vector of length {lengths[odd]}, but {place(int(rows[0]))} holds one of "
        f"length {lengths[0]}; expected one length. Pool or pad the vectors first, or leave the column out "
        "with --drop."
    )


def _parse(cells: pl.Series, name: str, where: Callable[[int], str], request: ReadRequest) -> pl.Series:
    def refuse(marked: pl.Series, complaint: str, start: int = 0) -> None:
        if marked.any():
            row = start + int(marked.arg_true()[0])
            raise InputError(f"{where(row)} holds {quoted(cells[row], 60)}: {complaint}")

    refuse(
        cells.str.contains(r"\.\.\.|\u2026"),
        "the vector was printed with '...', so most of its values are lost. Export it again, as Parquet or "
        ".npy, or with .tolist() in each cell.",
    )
    refuse(cells.str.contains(r"\][\s,]*\["), "that is a matrix; expected one vector. Pool it first.")
    for opening, closing in ("[]", "{}", "()"):
        counts = [cells.str.count_matches(bracket, literal=True) for bracket in (opening, closing)]
        refuse(counts[0] != counts[1], "the vector is cut short, as spreadsheets do. Export it again.")
    if cells.str.contains(r"tensor\(").any():
        request.note(f"column {quoted(name)} holds printed tensors, which are rounded to about 4 decimals")
    elif cells.head(100).str.contains(r"array\(|^\s*\[[^,]*[0-9.]\s+[-0-9][^,]*$").any():
        request.note(f"column {quoted(name)} holds printed NumPy arrays, which are rounded to 8 digits")
    parts = []
    for start in range(0, len(cells), _ROWS_AT_A_TIME):
        words = _split(cells.slice(start, _ROWS_AT_A_TIME))
        numbers = words.cast(pl.List(pl.Float64), strict=False)
        unread = numbers.list.drop_nulls().list.len() != words.list.len()
        refuse(
            unread,
            "expected a list of numbers. Correct the cell, or leave the column out with --drop.",
            start,
        )
        parts.append(numbers)
    return pl.concat(parts)


def _split(cells: pl.Series) -> pl.Series:
    cell = pl.lit(cells)
    bare = (
        cell.str.replace(r"(?s)([\]}]).*=.*$", "${1}")  # device=, dtype=, grad_fn=
        .str.replace_all(rf"(?i){_WRAPPER}|{_SCALAR_WRAPPER}|[\[\](){{}}]", "")
        .str.replace_all("None|null|NULL", "nan")
        .str.strip_chars()
        .str.strip_suffix(",")
    )
    # Between semicolons or bars, a comma is the decimal mark.
    pointed = pl.when(bare.str.contains("[;|]")).then(bare.str.replace_all(",", ".", literal=True))
    words = pointed.otherwise(bare).str.replace_all(r"\s*[,;|]\s*|\s+", ",").str.split(",")
    empty = is_missing(cells) | cells.str.contains(r"^\s*\[\s*\]\s*$")
    return pl.select(pl.when(~empty).then(words)).to_series()
