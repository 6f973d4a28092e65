"""Kernels run wherever the package is installed."""

import numpy as np
from numba.core import caching

from linlens.rows.compiling import compiled


def total(values):
    result = 0.0
    for value in values:
        result += value
    return result


def test_a_kernel_runs_where_no_folder_can_hold_its_cache(monkeypatch):
    monkeypatch.setattr(caching.CacheImpl, "_locator_classes", [])
    kernel = compiled(total)
    assert kernel(np.arange(5.0)) == 10
    assert np.isnan(kernel(np.array([1, np.nan])))
