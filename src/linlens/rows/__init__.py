"""A matrix as blocks of rows. This package alone knows how data is stored."""

from linlens.rows.blocks import Block
from linlens.rows.conversion import as_rows, column_names, on_cluster, require_finite
from linlens.rows.seam import Gather, Keep, PerRow, Rows

__all__ = [
    "Block",
    "Gather",
    "Keep",
    "PerRow",
    "Rows",
    "as_rows",
    "column_names",
    "on_cluster",
    "require_finite",
]
