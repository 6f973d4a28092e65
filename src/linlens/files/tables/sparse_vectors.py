"""A sparse vector in each row: lists of indices and of values, as Spark and vector stores write them."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from linlens.errors import InputError
from linlens.files.limits import MAX_FEATURES, require_memory
from linlens.files.parsed import Place
from linlens.files.request import ReadRequest, quoted
from linlens.files.tables.arrow_cells import (
    Cells,
    contains,
    is_number,
    is_text,
    mask,
    replaced,
    stripped,
    to_floats,
)
from linlens.files.tables.table import Table
from linlens.records.dataset import Column
from linlens.records.text import counted
from linlens.rows.storage.parquet import is_vector

_PARTS = {
    "indices": ("indices", "indexes", "idx"),
    "values": ("values", "data", "weights"),
    "size": ("size", "dim", "dimension", "dimensions"),
}
_BYTES_PER_NAME = 100
# As Spark prints one, "(5,[0,3],[0.5,2.0])", and as pgvector does, counting from 1: "{1:0.5,4:2}/5".
_SPARK = r"^\((?P<size>[0-9]{1,9}), ?\[(?P<indices>[0-9, ]*)\], ?\[(?P<values>[-+.0-9eE, ]*)\]\)$"
_PGVECTOR = r"^\{(?P<values>(?:[0-9]+:[-+.0-9eE]+(?:, ?[0-9]+:[-+.0-9eE]+)*)?)\}/(?P<size>[0-9]{1,9})$"
_SAMPLE_CELLS = 5


def is_sparse(cells: Cells) -> bool:
    return pa.types.is_struct(cells.type) and [one.name for one in cells.type] == list(_PARTS)


def with_sparse_vectors(table: Table, request: ReadRequest) -> Table:
    """The columns "v.indices" and "v.values" as one column "v", unless the first file had them apart."""
    if any(map(_printed_form, table.columns)):
        table = replace(table, columns=[_from_print(table, at) for at in range(len(table.columns))])
    apart = {column.name for column in request.like.columns} if request.like else set()
    for name in table.names:
        owner, dot, leaf = name.rpartition(".")
        if leaf not in _PARTS["indices"] or name in apart:
            continue
        columns = dict(zip(table.names, table.columns, strict=True))
        found = [
            next((owner + dot + one for one in leaves if owner + dot + one in columns), "")
            for leaves in _PARTS.values()
        ]
        indices, values, size = (columns.get(one) for one in found)
        if indices is None or values is None or not is_vector(values.type) or (owner and found[1] in apart):
            continue
        if not is_vector(indices.type) and indices.null_count < len(table):
            continue
        if size is None or not is_number(size.type):
            size, found[2] = pa.nulls(len(table), pa.int64()), ""
        if not is_vector(indices.type):
            indices = pa.nulls(len(table), pa.large_list(pa.int64()))
        parts = [pa.chunked_array(one).combine_chunks() for one in (indices, values, size)]
        merged = [*found, f"{owner}.type"]  # Spark's mark for a dense vector, which has no indices
        columns = {
            (owner or one) if one == found[1] else one: cells
            for one, cells in (columns | {found[1]: pa.StructArray.from_arrays(parts, list(_PARTS))}).items()
            if one == found[1] or one not in merged
        }
        table = replace(table, names=list(columns), columns=list(columns.values()))
    return table


def _printed_form(cells: Cells) -> str | None:
    if not is_text(cells):
        return None
    first = next(filter(None, cells[:_SAMPLE_CELLS].to_pylist()), "")
    return next((form for form in (_SPARK, _PGVECTOR) if re.match(form, first)), None)


def _from_print(table: Table, position: int) -> Cells:
    cells = table.columns[position]
    if (form := _printed_form(cells)) is None:
        return cells
    cells = pa.chunked_array(cells).combine_chunks()
    found = pc.extract_regex(cells, form)
    for row in np.flatnonzero(mask(found.is_null()) & contains(cells, r"\S"))[:1].tolist():
        raise InputError(
            f"{table.place(row).capitalize()}, column {quoted(table.names[position])}, holds "
            f"{quoted(cells[row])}; expected a sparse vector, like the rows above it. Correct the cell."
        )
    indices, values, size = (
        pc.struct_field(found, "values" if part == "indices" and form == _PGVECTOR else part)
        for part in _PARTS
    )
    if form == _PGVECTOR:
        indices, values = replaced(indices, ":[^,]*", ""), replaced(values, "[^,]*:", "")

    def numbers(text: Cells, base: int) -> Cells:
        words = pc.split_pattern(text, ",")
        is_word = mask(pc.not_equal(words.values, ""))
        offsets = np.append(0, np.cumsum(is_word))[np.asarray(words.offsets)]
        floats = pc.subtract(to_floats(stripped(words.values.filter(is_word))), base)
        return pa.LargeListArray.from_arrays(offsets, floats, mask=words.is_null())

    parts = [numbers(indices, int(form == _PGVECTOR)), numbers(values, 0), size.cast(pa.int64())]
    return pa.StructArray.from_arrays(parts, list(_PARTS))


def sparse_matrix(
    cells: Cells, column: Column, place: Place, request: ReadRequest
) -> tuple[sparse.csr_array, Column]:
    """A row without a vector gets a NaN, so that it counts as missing."""
    indices, values, sizes = (pc.struct_field(cells, part) for part in _PARTS)
    name = quoted(column.name)

    def refuse(rows: np.ndarray, complaint: str) -> None:
        if len(rows):
            raise InputError(f"{place(int(rows[0])).capitalize()}, column {name}, {complaint}. Correct it.")

    lengths, counts = (np.asarray(pc.list_value_length(one).fill_null(0)) for one in (values, indices))
    is_dense = mask(indices.is_null())
    refuse(np.flatnonzero(~is_dense & (lengths != counts)), "has not as many indices as values")
    rows = np.repeat(np.arange(len(cells)), lengths)
    features = (np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]).astype(np.float64)
    features[~is_dense[rows]] = np.asarray(to_floats(pc.list_flatten(indices)))
    limits = np.asarray(to_floats(sizes).fill_null(MAX_FEATURES)).clip(max=MAX_FEATURES)
    is_index = (features >= 0) & (features < limits[rows]) & (features == np.floor(features))
    refuse(
        rows[~is_index], f"has an index that is no whole number from 0 to below its size, or {MAX_FEATURES:,}"
    )
    width = int(max(features.max(initial=0) + 1, min(pc.max(sizes).as_py() or 0, MAX_FEATURES)))
    require_memory(_BYTES_PER_NAME * width, f"The names of {width:,} features", "Save the vectors as LIBSVM.")
    absent = np.flatnonzero(mask(values.is_null()))
    entries = np.append(np.asarray(to_floats(pc.list_flatten(values))), np.full(len(absent), np.nan))
    rows, features = np.append(rows, absent), np.append(features, 0 * absent).astype(np.int64)
    wanted = column.width if request.like is not None and request.like.columns else width
    matrix = sparse.csr_array((entries, (rows, features)), (len(cells), max(width, wanted)))
    refuse(np.flatnonzero(np.diff(matrix.indptr) < lengths), "gives one index twice")
    if beyond := int((features >= wanted).sum()):
        request.note(
            f"left out {counted(beyond, 'value')} of {name} at indices that the first file did not reach"
        )
    request.note(f"read column {name} as sparse vectors of length {wanted:,}")
    return matrix[:, :wanted], replace(column, width=wanted)
