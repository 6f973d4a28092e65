"""Kernels run wherever the package is installed."""

import subprocess
import sys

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


SMALL_FITS = """
import sys
import numpy as np
from scipy import sparse
from linlens import LinearSVM, LogisticRegression, Ridge

rng = np.random.default_rng(0)
tall, wide = rng.normal(size=(200, 20)), sparse.random_array((200, 2000), density=0.01, rng=rng).tocsr()
for X in (tall, tall.astype("float16"), sparse.csr_array(tall), wide, rng.normal(size=(40, 300))):
    for classes in (2, 3):
        for model in (LinearSVM(), LogisticRegression(), LogisticRegression(l1_ratio=1.0), Ridge()):
            model.fit(X, np.arange(X.shape[0]) % classes)
            assert "numba" not in sys.modules, (model, X.shape, X.dtype, classes)
large = rng.normal(size=(2000, 200)).astype("float32")
LogisticRegression(l1_ratio=1.0).fit(large, large[:, :50].sum(1) > 0)
assert "numba" not in sys.modules
"""


def test_no_small_fit_and_no_dense_two_class_l1_fit_loads_numba():
    run = subprocess.run([sys.executable, "-c", SMALL_FITS], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
