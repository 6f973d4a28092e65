"""CSV that is safe to open in a spreadsheet: text stays text, and numbers stay numbers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linlens.files.tables.arrow_cells import NUMBER, TEXT, Cells, contains, replaced
from linlens.files.tables.cell_text import to_text

# A spreadsheet runs a cell that begins like this as a formula, unless the cell is just a number.
_FORMULA = "^[\t\r\n]|^\\s*[-=+@\uff0b\uff0d\uff1d\uff20]"
_CELLS_AT_A_TIME = 1 << 20


def csv_pieces(columns: Mapping[str, np.ndarray], kept: np.ndarray | None = None) -> Iterator[str]:
    """The file, a piece at a time. Where `kept` is False the row is empty, to line up with the input."""
    yield ",".join(_spelled(np.array(list(columns))).to_pylist()) + "\n"
    kept = np.ones(len(next(iter(columns.values()))), bool) if kept is None else kept
    sources, step = np.cumsum(kept) - 1, _CELLS_AT_A_TIME // len(columns) + 1
    for start in range(0, len(kept), step):
        rows = slice(start, start + step)
        cells = [pc.if_else(kept[rows], _spelled(values[sources[rows]]), "") for values in columns.values()]
        yield "\n".join(pc.binary_join_element_wise(*cells, pa.scalar(",", TEXT)).to_pylist()) + "\n"


def _spelled(values: np.ndarray) -> Cells:
    """Arrow's own writer would quote every text, and write 3.0 as 3."""
    if values.dtype.kind in "fiu":
        return to_text(pa.array(values, from_pandas=True)).fill_null("")
    cells = pa.array([None if value is None else str(value) for value in values], TEXT)
    is_formula = contains(cells, _FORMULA) & ~contains(cells, f"^{NUMBER}$")
    cells = pc.if_else(is_formula, pc.utf8_replace_slice(cells, 0, 0, "'"), cells)
    return replaced(pc.replace_substring(cells, '"', '""'), '(?s)^$|.*[,"\r\n].*', r'"\0"').fill_null("")
