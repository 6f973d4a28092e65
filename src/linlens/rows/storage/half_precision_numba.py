"""Half-precision bits to float32 bits, exactly. Imported on first use, since Numba is slow to load."""

from __future__ import annotations

import numpy as np

from linlens.rows.compiling import compiled

_EXPONENT_SHIFT = (127 - 15) << 23  # between the two formats' exponent biases


@compiled
def widen_float16(halves: np.ndarray, singles: np.ndarray) -> None:
    # Each value is cut back to 32 bits and every branch is a select, so that the loop vectorises.
    for i in range(len(halves)):
        magnitude = np.int32(halves[i] & 0x7FFF)
        shift = np.int32(2 * _EXPONENT_SHIFT if magnitude >= 0x7C00 else _EXPONENT_SHIFT)  # infinity, NaN
        normal = np.uint32((magnitude << 13) + shift)
        subnormal = np.float32(np.float32(magnitude) * np.float32(2.0**-24)).view(np.uint32)
        singles[i] = np.uint32((halves[i] & 0x8000) << 16) | (subnormal if magnitude < 0x0400 else normal)


@compiled
def widen_bfloat16(halves: np.ndarray, singles: np.ndarray) -> None:
    for i in range(len(halves)):
        singles[i] = halves[i] << 16
