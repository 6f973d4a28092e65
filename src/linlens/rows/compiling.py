"""Numba, as all of our kernels use it. Imported on first use, since Numba is slow to load."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numba

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


def compiled(function: Kernel) -> Kernel:
    """Sums may be reordered to vectorise. NaN and infinity keep their meaning."""
    options = {"nogil": True, "fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no folder can hold the cache, as in a read-only container
        return numba.njit(**options)(function)
