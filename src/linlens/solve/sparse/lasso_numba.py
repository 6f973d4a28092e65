"""`lasso_loops`, compiled. Imported on first use, since Numba is slow to load."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.extending import overload, register_jitable

from linlens.rows.compiling import compiled
from linlens.solve.sparse import lasso_loops as loops


@overload(loops.add_to)
def _add_to(target: np.ndarray, factor: float, source: np.ndarray) -> Any:
    def loop(target: np.ndarray, factor: float, source: np.ndarray) -> None:
        for j in range(len(target)):
            target[j] += factor * source[j]

    return loop


@overload(loops.dot_in_order)
def _dot_in_order(a: np.ndarray, b: np.ndarray) -> Any:
    def loop(a: np.ndarray, b: np.ndarray) -> float:
        p = q = r = s = 0.0
        count = len(a)
        whole = count // 4
        for i in range(whole):
            j = 4 * i
            p, q = p + a[j] * b[j], q + a[j + 1] * b[j + 1]
            r, s = r + a[j + 2] * b[j + 2], s + a[j + 3] * b[j + 3]
        j = 4 * whole
        p += a[j] * b[j] if j < count else 0.0
        q += a[j + 1] * b[j + 1] if j + 1 < count else 0.0
        r += a[j + 2] * b[j + 2] if j + 2 < count else 0.0
        return (p + q) + (r + s)

    return loop


for helper in (loops.soft_threshold, loops.solve_lower, loops.remove, loops.update_factor, loops.least_along):
    register_jitable(error_model="numpy")(helper)

soft_threshold, gradient_at, has_violator, sweep, solve_lower, pivot = (
    compiled(getattr(loops, name), in_order=True)
    for name in ("soft_threshold", "gradient_at", "has_violator", "sweep", "solve_lower", "pivot")
)
