"""One column from the shards of a table, which may each give it another type."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linlens.files.tables.arrow_cells import Cells, is_number, is_opaque, mask, to_floats, without_nan
from linlens.files.tables.cell_text import to_text
from linlens.rows.storage.parquet import is_vector


def stacked(parts: Sequence[Cells]) -> Cells:
    """One column below another, in a type that holds them all. Raises an ArrowException if there is none."""
    typed = next((part.type for part in parts if part.type != pa.null()), pa.null())
    parts = [pa.nulls(len(part), typed) if part.type == pa.null() else part for part in parts]
    if len({part.type for part in parts}) > 1:
        parts = _alike(parts)
    return pa.concat_tables([pa.table({"": part}) for part in parts], promote_options="permissive")[0]


def _alike(parts: Sequence[Cells]) -> Sequence[Cells]:
    kinds = {part.type for part in parts}
    if all(map(is_vector, kinds)):
        return [_lists(parts)]
    if all(map(is_number, kinds)):
        return _numbers(parts)
    if any(is_number(kind) or "string" in str(kind) for kind in kinds):
        return [part if is_opaque(part) else to_text(without_nan(part)) for part in parts]
    stamps = set(filter(pa.types.is_timestamp, kinds))
    if len({kind.tz for kind in stamps}) == 1 and kinds - stamps <= {pa.date32()}:
        *coarser, finest = sorted(stamps, key=lambda kind: ("ms", "us", "ns").index(kind.unit))
        for kind in coarser:
            with suppress(pa.ArrowInvalid):  # a value would lose digits
                return [part.cast(kind) for part in parts]
        return [part.cast(finest) for part in parts]
    return parts


def _lists(parts: Sequence[Cells]) -> Cells:
    lengths = stacked([pc.list_value_length(part) for part in parts])
    offsets = np.append(0, np.cumsum(lengths.fill_null(0)))
    values = stacked([pc.list_flatten(part) for part in parts]).combine_chunks()
    return pa.LargeListArray.from_arrays(offsets, values, mask=pa.array(mask(lengths.is_null())))


def _numbers(parts: Sequence[Cells]) -> Sequence[Cells]:
    kinds = {part.type for part in parts}
    has_floats = any(map(pa.types.is_floating, kinds))
    if scales := [kind.scale for kind in kinds if pa.types.is_decimal(kind)]:
        if has_floats or pa.bool_() in kinds:
            return [to_floats(part) for part in parts]
        return [part.cast(pa.decimal256(76, max(scales))) for part in parts]
    common = np.result_type(*(kind.to_pandas_dtype() for kind in kinds))
    if common.kind == "f" and not has_floats:  # uint64 beside signed integers, which floats would merge
        fits = all((pc.max(part).as_py() or 0) < 2**63 for part in parts)
        return [part.cast(pa.int64()) if fits else to_text(part) for part in parts]
    return [part.cast(pa.from_numpy_dtype(common), safe=False) for part in parts]
