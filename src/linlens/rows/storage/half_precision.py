"""Rows stored in float16 or bfloat16, widened to float32 once a block instead of once a product."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from linlens.rows.arrays import dtype_name
from linlens.rows.storage.local import LocalRows, Source

# NumPy converts a smaller matrix a hundred times in the second that Numba takes to load.
_FEWEST_VALUES_FOR_KERNELS = 1 << 21


def local_rows(source: Source) -> LocalRows:
    """Rows over anything that this process can read."""
    is_half = dtype_name(source) in ("float16", "bfloat16")
    return HalfRows(source) if is_half else LocalRows(source)


class HalfRows(LocalRows):
    def _read(self, span: slice) -> Any:
        halves = super()._read(span)
        is_large = math.prod(self._source.shape) >= _FEWEST_VALUES_FOR_KERNELS
        return widen(halves) if is_large else halves.astype(np.float32)


def widen(halves: np.ndarray) -> np.ndarray:
    """`halves.astype(np.float32)`, several times sooner."""
    from linlens.rows.storage.half_precision_numba import widen_bfloat16, widen_float16

    bits = np.require(halves, requirements=["C", "A"]).view(np.uint16).reshape(-1)
    bits.flags.writeable = False  # one compiled signature serves arrays and read-only maps
    singles = np.empty(halves.shape, np.float32)
    kernel = widen_float16 if halves.dtype == np.float16 else widen_bfloat16
    kernel(bits, singles.view(np.uint32).reshape(-1))
    return singles
