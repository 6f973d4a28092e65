"""Under a cap on memory, what is past a limit is refused with its cause, and what is below it runs."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse

import linlens

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux honours RLIMIT_AS")

# One process for all cases, since starting it takes longer than they do.
SCRIPT = """
import resource, sys
import numpy as np, pyarrow
from linlens.cli import main
pyarrow.set_cpu_count(1)
resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
for rows, classes in ((50_000, 50_000), (300_000, 150_000), (200_000, 4_000)):
    np.savez("t.npz", X=np.random.default_rng(0).normal(size=(rows, 2)), y=np.arange(rows) % classes)
    print(main(["fit", "t.npz"]))
for index, classes in ((2**28 + 1, 2), (2**28, 4), (10**7, 2)):
    with open("t.svm", "w") as file:
        file.writelines(f"{row % classes} {1 + row % classes}:1 {index}:{row / 8}\\n" for row in range(20))
    print(main(["fit", "t.svm"]))
print(next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
"""


def test_classes_and_sparse_width(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    *statuses, peak_kb = (int(line) for line in done.stdout.splitlines() if line.isdigit())
    assert statuses == [2, 2, 2, 2, 2, 0]
    errors = [line for line in done.stderr.splitlines() if line.startswith("error")]
    causes = ("as an id", "limit is 100,000", "A score for each", "limit for an index", "The weights of")
    assert all(cause in error for cause, error in zip(causes, errors, strict=True))
    assert peak_kb < 600_000


@pytest.mark.parametrize(
    "model",
    [
        linlens.LogisticRegression(warm_start=True),
        linlens.LogisticRegression(l1_ratio=1),
        linlens.LinearSVM(),
        linlens.Ridge(),
        linlens.LogisticRegressionCV([0.1, 1], cv=2),
    ],
)
def test_unused_columns_change_nothing_but_the_width(model):
    rng, width = np.random.default_rng(0), 200_000
    X = sparse.csr_array(rng.normal(size=(40, 4)) * (rng.random((40, 4)) < 0.7))
    y, places = np.arange(40) % 3, np.array([3, 70_000, 70_001, width - 1])
    narrow = model.fit(X, y).coef_.copy(), model.certificate_, getattr(model, "coefs_paths_", None)
    for _ in range(2):
        model.fit(sparse.csr_array((X.data, places[X.indices], X.indptr), (40, width)), y)
        assert model.coef_[..., places] == pytest.approx(narrow[0], abs=1e-4)
        assert not np.delete(model.coef_, places, axis=-1).any()
        assert model.certificate_.converged
        assert model.certificate_.primal == pytest.approx(narrow[1].primal, rel=2e-6)
    if narrow[2] is not None:
        assert model.coefs_paths_[..., [*places, width]] == pytest.approx(narrow[2], abs=1e-2)


def test_unused_columns_change_nothing_of_a_probes_influence():
    rng, width = np.random.default_rng(0), 70_000
    X = sparse.csr_array(rng.normal(size=(40, 3)) * (rng.random((40, 3)) < 0.7))
    y, places = X.toarray()[:, 1] > 0, np.array([3, 50_000, width - 1])
    narrow, wide = (
        linlens.probe(rows, y, C=1, controls=False, inspect=False).influence
        for rows in (X, sparse.csr_array((X.data, places[X.indices], X.indptr), (40, width)))
    )
    assert wide.top[0].name == "x50000"
    assert wide.patterns[:, places] == pytest.approx(narrow.patterns, abs=1e-3)
    assert not np.delete(wide.correlations, places, axis=1).any()
