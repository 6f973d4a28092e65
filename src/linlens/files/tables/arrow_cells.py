"""What the readers do to a whole Arrow column at once. Tests of its cells come back as NumPy masks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Cells = Any  # an Arrow array, whole or in chunks

TEXT = pa.large_string()
NUMBER = r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
FLOAT = rf"(?:{NUMBER}|(?i:[-+]?(?:nan|inf|infinity)))"


def is_text(cells: Cells) -> bool:
    return cells.type == TEXT


def is_number(kind: pa.DataType) -> bool:
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(kind) for test in tests)


def is_opaque(cells: Cells) -> bool:
    """Lists, records and bytes have no spelling, so they can be neither labels nor categories."""
    return pa.types.is_nested(cells.type) or "binary" in str(cells.type)


def mask(flags: Cells) -> np.ndarray:
    return np.asarray(flags.fill_null(False))


def contains(cells: Cells, pattern: str) -> np.ndarray:
    return mask(pc.match_substring_regex(cells, _with_all_spaces(pattern)))


def replaced(cells: Cells, pattern: str, replacement: str) -> Cells:
    return pc.replace_substring_regex(cells, _with_all_spaces(pattern), replacement)


def _with_all_spaces(pattern: str) -> str:
    r"""Arrow's \s lacks the no-break space and its kin. It becomes a class, so write it outside of one."""
    return pattern.replace(r"\s", r"[\s\v\x85\pZ]")


def stripped(cells: Cells) -> Cells:
    return pc.utf8_trim_whitespace(cells)


def to_floats(cells: Cells) -> Cells:
    """In float64, with a null for each text that is no number."""
    if pa.types.is_decimal(cells.type):
        cells = cells.cast(TEXT)  # the direct cast is not correctly rounded
    try:
        return cells.cast(pa.float64(), safe=False)
    except pa.ArrowInvalid:
        return pc.if_else(contains(cells, f"^{FLOAT}$"), cells, None).cast(pa.float64())


def to_features(cells: Cells) -> Cells:
    """Narrow floats in float32, and all other numbers in float64."""
    return cells.cast(pa.float32()) if cells.type in (pa.float16(), pa.float32()) else to_floats(cells)


def to_text(cells: Cells) -> Cells:
    """A float keeps its point, and has an exponent only below 1e-5 or from 1e16."""
    if not pa.types.is_floating(cells.type):
        return cells.cast(TEXT)
    values = np.asarray(cells)
    text = replaced(pa.array(values, from_pandas=True).cast(TEXT), "^-?[0-9]+$", r"\0.0")
    # Arrow draws those lines at 1e-6 and 1e10. The categories in a model file depend on the spelling.
    size = np.abs(values, dtype=np.float64)
    is_tiny = (size >= 1e-6) & (size < 1e-5) & (values.itemsize == 8)
    between = is_tiny | ((size >= 1e10) & (size < 1e16))
    spelled = [
        np.format_float_positional(x, trim="0")
        if abs(x) > 1
        else np.format_float_scientific(x, None, trim="-", exp_digits=1)
        for x in values[between]
    ]
    return pc.replace_with_mask(text, between, pa.array(spelled, TEXT))


def nested(values: Cells, shape: Sequence[int]) -> Cells:
    """Flat values as a column with an array of that shape in each cell."""
    for size in reversed(shape):
        values = pa.FixedSizeListArray.from_arrays(values, size)
    return values


def stacked(parts: Sequence[Cells]) -> Cells:
    """One column below another, in a type that holds them all."""
    if len({part.type for part in parts}) > 1:
        if any(map(is_text, parts)):
            parts = [to_text(part) for part in parts]
        elif any(pa.types.is_floating(part.type) or pa.types.is_decimal(part.type) for part in parts):
            parts = [to_features(part) if is_number(part.type) else part for part in parts]
        parts = [part.cast(pa.int8()) if part.type == pa.bool_() else part for part in parts]
    return pa.concat_tables([pa.table({"": part}) for part in parts], promote_options="permissive")[0]
