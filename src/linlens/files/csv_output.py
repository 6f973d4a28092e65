"""CSV that is safe to open in a spreadsheet: text stays text, and numbers stay numbers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
import polars as pl

# A spreadsheet runs a cell that begins like this as a formula, unless the cell is just a number.
_FORMULA = r"^[\t\r\n]|^\s*[-=+@\uff0b\uff0d\uff1d\uff20]"
_NUMBER = r"^[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?$"
_CELLS_AT_A_TIME = 1 << 20


def csv_pieces(columns: Mapping[str, np.ndarray], kept: np.ndarray | None = None) -> Iterator[str]:
    """The file, a piece at a time. Where `kept` is False the row is empty, to line up with the input."""
    names = _as_text(pl.Series(list(columns)))
    frame = pl.DataFrame(
        [_column(values).alias(name) for name, values in zip(names, columns.values(), strict=True)]
    )
    if kept is not None:
        sources = pl.Series(np.cumsum(kept) - 1).set(pl.Series(~kept), None)
        frame = frame.select(pl.all().gather(sources))
    for position, part in enumerate(frame.iter_slices(_CELLS_AT_A_TIME // frame.width + 1)):
        yield part.write_csv(include_header=position == 0)


def _column(values: np.ndarray) -> pl.Series:
    if values.dtype.kind == "f":
        return pl.Series(values, nan_to_null=True)
    return (
        pl.Series(values)
        if values.dtype.kind in "iu"
        else _as_text(pl.Series(values.astype(str).tolist(), dtype=pl.String))
    )


def _as_text(cells: pl.Series) -> pl.Series:
    return ("'" + cells).zip_with(cells.str.contains(_FORMULA) & ~cells.str.contains(_NUMBER), cells)
