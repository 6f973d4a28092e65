"""Parquet and Arrow. The features of a large Parquet set stay on disk."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from linlens.errors import InputError
from linlens.files import limits
from linlens.files.content import Content, open_content, refusing_damage
from linlens.files.formats.arrow_messages import unpacked_size
from linlens.files.parsed import Field, Parsed
from linlens.files.request import ReadRequest
from linlens.files.shard_lists import class_names
from linlens.files.tables.arrow_cells import TEXT, Cells, holds_records, is_opaque, is_text, nested
from linlens.files.tables.feature_matrix import assign_fields, choose_features, name_features, row_names
from linlens.files.tables.sparse_vectors import with_sparse_vectors
from linlens.files.tables.stacking import stacked
from linlens.files.tables.table import Table
from linlens.files.tables.vector_cells import vector_matrix
from linlens.rows.storage.parquet import refusing_null_vectors
from linlens.rows.storage.shards import open_shards

_SAMPLE_ROWS = 1000
_ONLY_PLAIN_COLUMNS_STREAM = "Features stay on disk only without --one-hot and --missing, in a .parquet file."


def read_parquet(content: Content, request: ReadRequest) -> Table:
    with refusing_damage("Parquet"), refusing_null_vectors("the file"):
        file = _parquet_file(pa.BufferReader(content.data))
        _require_one_file(file, content)
        limits.require_memory(sum(_column_sizes(file).values()), "This table", _ONLY_PLAIN_COLUMNS_STREAM)
        return _table(file.read())


def read_arrow(content: Content, request: ReadRequest) -> Table:
    with refusing_damage("Arrow"):
        buffer = pa.py_buffer(content.data)
        is_file = content.data[:6] == b"ARROW1"
        limits.require_memory(unpacked_size(buffer, is_file=is_file), "This table")
        if is_file:
            return _table(pa.ipc.open_file(buffer).read_all())
        source, tables = pa.BufferReader(buffer), []
        while source.tell() < len(buffer):
            tables.append(pa.ipc.open_stream(source).read_all())
        if len(tables) > 1:
            request.note(f"joined the {len(tables):,} Arrow streams that follow one another in the file")
        return _table(pa.concat_tables(tables))


def frame_table(frame: Any) -> Table:
    try:
        return _table(pa.table(frame))
    except (pa.ArrowException, ValueError) as error:
        raise InputError(
            f"A column mixes types, or has another's name ({error}). Convert or rename it."
        ) from error


def _require_one_file(file: pq.ParquetFile, content: Content) -> None:
    """Where files were joined end to end, the last one's footer would be applied to the first one's rows."""
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    size = sum(one.column(at).total_compressed_size for one in groups for at in range(one.num_columns))
    # The chunks of a whole file fill it, so the search passes over little more than the footer.
    if content.data.find(b"PAR1PAR1", size, len(content.data) - file.metadata.serialized_size) >= 0:
        raise InputError(
            "This is several Parquet files joined end to end. Keep them apart, and name their folder."
        )


def stream_parquet(paths: Sequence[Path], request: ReadRequest) -> Parsed | None:
    """None if the files are small, or if their columns need work that only a table in memory gets."""
    are_plain = all(path.suffix.lower() in (".parquet", ".pq") for path in paths)
    if not are_plain or request.text or request.missing not in ("refuse", "keep"):
        return None
    with refusing_damage("Parquet"), refusing_null_vectors("the file"):
        sizes = [_column_sizes(_parquet_file(path)) for path in paths]
        if not request.stream and sum(sum(one.values()) for one in sizes) <= limits.STREAM_ABOVE_BYTES:
            return None
        classes = {str(_classes(_parquet_file(path).schema_arrow)) for path in paths}
        if len(classes) > 1 or len(set(map(frozenset, sizes))) > 1:
            return None  # the reader of whole tables says how the shards differ
        for path in paths:
            _require_one_file(_parquet_file(path), open_content(path, request))
        batch = next((one for path in paths for one in _parquet_file(path).iter_batches(_SAMPLE_ROWS)), None)
        if batch is None:
            return None
        head = _table(pa.Table.from_batches([batch]))
    # Guesses from the first rows are kept to ourselves until it is sure that they will be used.
    trial = replace(request, notes=[])
    stored_names = head.names
    if with_sparse_vectors(head, trial) is not head:
        return None
    head, parsed, taken = assign_fields(head, trial)
    selection, naming = choose_features(head, parsed, taken, trial)
    columns = []
    for position, column in selection:
        cells = head.columns[position]
        if column.kind in ("category", "date") or is_text(cells) or stored_names[position] not in sizes[0]:
            return None
        if column.kind == "vector":
            matrix = vector_matrix(cells, column.name, head.place, trial)
            if matrix.ndim > 2:
                return None
            column = replace(column, width=matrix.shape[1])
        columns.append(column)

    def whole(name: str) -> Cells:
        with refusing_damage("Parquet"):
            parts = [_table(_parquet_file(path).read([name])) for path in paths]
            return stacked([part.columns[part.names.index(name)] for part in parts])

    def reread(field: Field) -> Field:
        if field.parts:
            return replace(field, parts=tuple(map(reread, field.parts)))
        return replace(field, values=whole(stored_names[head.names.index(field.name)]))

    parsed.X = open_shards(paths, key=[stored_names[position] for position, _ in selection])
    parsed.n_rows = len(parsed.X)
    parsed.fields = {name: reread(field) for name, field in parsed.fields.items()}
    parsed.labels = parsed.labels and reread(parsed.labels)
    parsed.identifiers = {name: partial(reread, load()) for name, load in parsed.identifiers.items()}
    stored = dict(zip(head.names, stored_names, strict=True))
    scalars = {name for name, cells in zip(head.names, head.columns, strict=True) if not is_opaque(cells)}
    parsed.keys = {name: partial(whole, stored[name]) for name in parsed.keys if name in scalars}
    most = limits.STREAM_ABOVE_BYTES / 8  # for the names of the rows, which become Python strings
    if naming is not None and sum(one.get(stored_names[naming], 0) for one in sizes) < most:
        parsed.texts, parsed.text_source = row_names(whole(stored_names[naming])), head.names[naming]
    name_features(parsed, columns)
    request.notes.extend(trial.notes)
    return parsed


def _parquet_file(source: Path | pa.BufferReader) -> pq.ParquetFile:
    return pq.ParquetFile(source, pre_buffer=False, buffer_size=1 << 20)


def _column_sizes(file: pq.ParquetFile) -> dict[str, int]:
    """About how many bytes each column takes once it is decoded, by the file's own account."""
    sizes = dict.fromkeys(file.schema_arrow.names, 0)
    for group in map(file.metadata.row_group, range(file.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            path = chunk.path_in_schema
            name = path if path in sizes else path.partition(".")[0]
            width = 4 if chunk.physical_type == "FLOAT" else 8
            sizes[name] = sizes.get(name, 0) + max(width * chunk.num_values, chunk.total_uncompressed_size)
    return sizes


def _table(table: pa.Table) -> Table:
    table.validate(full=True)
    index: tuple[str, ...] = ()
    with suppress(KeyError, TypeError, ValueError):
        saved = json.loads(table.schema.metadata[b"pandas"])["index_columns"]
        index = tuple(name for name in saved if isinstance(name, str))
    classes, outer = _classes(table.schema), set(table.column_names)
    while True:
        table = pa.table([_as_record(column) for column in table.columns], table.column_names)
        if not any(pa.types.is_struct(kind) and kind.num_fields for kind in table.schema.types):
            break
        table = table.flatten()
    names, columns = table.column_names, [_plain(column) for column in table.columns]
    nested_names = tuple(name for name in names if name not in outer)
    return Table(names, columns, index=index, classes=classes, nominal=tuple(classes), nested=nested_names)


def _classes(schema: pa.Schema) -> dict[str, tuple[str, ...]]:
    with suppress(LookupError, TypeError, ValueError):
        return class_names(json.loads(schema.metadata[b"huggingface"])["info"])
    return {}


def _as_record(column: Cells) -> Cells:
    """The record in a list of one, if it holds a vector; and a map of numbers as indices and values."""
    kind = column.type
    if pa.types.is_map(kind):
        if not (pa.types.is_integer(kind.key_type) and pa.types.is_floating(kind.item_type)):
            return column
        pairs = column.combine_chunks()
        halves = [pa.ListArray.from_arrays(pairs.offsets, half) for half in (pairs.keys, pairs.items)]
        return pa.StructArray.from_arrays(halves, ["indices", "values"], mask=pairs.is_null())
    has_vector = holds_records(column) and re.search(r"list<\w+: (half)?(float|double)", str(kind.value_type))
    if has_vector and pc.all(pc.equal(pc.list_value_length(column), 1)).as_py():
        return pc.list_element(column, 0)
    return column


def _plain(column: Cells) -> Cells:
    """Arrow has many encodings of the same values, and the table's readers know few."""
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        stored = pa.chunked_array([chunk.storage for chunk in column.chunks], kind.storage_type)
        if len(shape := list(getattr(kind, "shape", ()))) < 2:
            return _plain(stored)
        tensors = stored.combine_chunks()  # one in each cell
        values = tensors.values.slice(tensors.offset * math.prod(shape), len(tensors) * math.prod(shape))
        # Axis i of the tensor is axis order[i] of the storage.
        if order := getattr(kind, "permutation", None):
            cell = np.arange(math.prod(shape)).reshape(shape).transpose(order)
            values = values.take((np.arange(len(tensors))[:, None] * cell.size + cell.ravel()).ravel())
            shape = list(cell.shape)
        rows = nested(values, shape[1:])
        return pa.FixedSizeListArray.from_arrays(rows, shape[0], mask=tensors.is_null())
    if pa.types.is_dictionary(kind):
        chunks = column.chunks or [pa.nulls(0, kind)]
        return stacked([_plain(pa.chunked_array([one.dictionary])).take(one.indices) for one in chunks])
    if kind == pa.float16():
        return column.cast(pa.float32())
    if kind == pa.date64() or (pa.types.is_timestamp(kind) and kind.unit == "s"):
        return column.cast(pa.timestamp("ms", getattr(kind, "tz", None)))
    if not pa.types.is_nested(kind) and ("string" in str(kind) or "binary" in str(kind)):
        with suppress(pa.ArrowInvalid):
            return column.cast(TEXT)  # older writers mark text as bytes
    return column
