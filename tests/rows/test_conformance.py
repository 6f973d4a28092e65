"""Every loss, the path, the inspector and the probe give in every storage what they give in memory."""

import os
import signal
from contextlib import nullcontext
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from support.storages import KINDS, client_of, features, labels, stored

import linlens
from linlens.records.progress import listening

# Enough values that the solvers step in float32, as they do at scale.
X = features(4200, 32)
X[:, 5] = np.where(X[:, 0] > X[:, 1], 4, -4)  # a column that separates, for the hard margin
X[-1] = X[0]  # for the inspector to find
TWO, THREE = labels(X, 2), labels(X, 3)
C, TOL = 0.05, 1e-6
FITS = {
    "logistic": (lambda: linlens.LogisticRegression(C, tol=TOL), TWO),
    "multinomial": (lambda: linlens.LogisticRegression(C, tol=TOL), THREE),
    "hinge": (lambda: linlens.LinearSVM(C, tol=TOL), TWO),
    "path": (lambda: linlens.LogisticRegressionCV([C / 1000, C], cv=2, tol=TOL), TWO),
    "squared_hinge": (lambda: linlens.LinearSVM(C, loss="squared_hinge", tol=TOL), THREE),
    "unpenalised": (lambda: linlens.LogisticRegression(np.inf), TWO),
    "hard margin": (lambda: linlens.LinearSVM(np.inf, tol=TOL), X[:, 5] > 0),
}


# Formats of one storage differ only in how a block is read, which test_seam.py checks for them all.
STORAGES = [
    "map float16",
    "parquet float16",
    "cpu tensor float32",
    "cpu streamed",
    *(kind for kind in KINDS if "cuda" in kind),
    "cluster array",
]


@pytest.fixture(scope="module", params=STORAGES)
def matrix(request, tmp_path_factory):
    with stored(request.param, X, tmp_path_factory.mktemp("rows"), request) as matrix:
        yield matrix


@pytest.fixture(autouse=True)
def strictness(request):
    on_cpu_tensors = "[cpu" in request.node.name
    with pytest.importorskip("support.strict_device").strict_device() if on_cpu_tensors else nullcontext():
        yield


@cache
def in_memory(name):
    make, y = FITS[name]
    return make().fit(X, y)


def objective(name, model):
    """From the returned weights alone."""
    y, scores = FITS[name][1], X.astype(np.float64) @ model.coef_.T + model.intercept_
    positives = [1] if len(model.coef_) == 1 else range(len(model.coef_))
    margins = np.where(y[:, None] == np.array(positives), scores, -scores)
    penalty = 0.5 * np.sum(model.coef_**2)
    if name == "hard margin":
        return penalty if margins.min() > 1 - 1e-9 else np.inf
    if name == "multinomial":
        return penalty + C * np.sum(logsumexp(scores, axis=1) - scores[np.arange(len(y)), y])
    if "hinge" in name:
        return penalty + C * np.sum(np.maximum(1 - margins, 0) ** (1 if name == "hinge" else 2))
    return penalty + C * np.logaddexp(0, -margins).sum()


def assert_same_optimum(name, model):
    found, expected = model.certificate_, in_memory(name).certificate_
    assert found.status == expected.status == "certified"
    assert found.primal == pytest.approx(objective(name, model), rel=1e-10)
    assert found.primal == pytest.approx(expected.primal, rel=TOL)
    assert max(found.dual, expected.dual) <= min(found.primal, expected.primal) * (1 + 1e-12)


@pytest.mark.parametrize("name", [name for name in FITS if name != "unpenalised"])
def test_the_certified_objective(matrix, name):
    make, y = FITS[name]
    model = make().fit(matrix, y)
    assert_same_optimum(name, model)
    assert_allclose(model.decision_function(matrix), model.decision_function(X), atol=1e-4)


@pytest.mark.parametrize("y", [TWO, THREE], ids=["two classes", "three"])
def test_the_l1_optimum(matrix, y):
    found, expected = (
        linlens.LogisticRegression(C, l1_ratio=1, tol=1e-4).fit(each, y) for each in (matrix, X)
    )
    assert found.certificate_.status == "certified"
    assert found.certificate_.primal == pytest.approx(expected.certificate_.primal, rel=1e-4)


def test_the_unpenalised_optimum(matrix):
    model = FITS["unpenalised"][0]().fit(matrix, TWO)
    assert model.certificate_.status == "stationary"
    assert model.certificate_.primal == pytest.approx(in_memory("unpenalised").certificate_.primal, rel=1e-9)


def test_the_inspection(matrix):
    found, expected = linlens.inspect(matrix, THREE), linlens.inspect(X, THREE)
    assert [(f.code, f.rows) for f in found.findings] == [(f.code, f.rows) for f in expected.findings]
    found, expected = found.statistics, expected.statistics
    assert found.distinct_rows == expected.distinct_rows == len(X) - 1
    assert found.norms.mean == pytest.approx(np.linalg.norm(X.astype(np.float64), axis=1).mean())
    assert found.classes.separation == pytest.approx(expected.classes.separation)
    assert_allclose(found.spectrum.eigenvalues, expected.spectrum.eigenvalues, rtol=1e-6, atol=1e-9)


def quick_probe(matrix, y):
    return linlens.probe(matrix, y, C=[C / 1000, C], folds=2, scale="standard", tol=TOL)


def test_the_probe(matrix):
    found, expected = quick_probe(matrix, TWO), quick_probe(X, TWO)
    assert found.certificate.status == "certified"
    assert found.certificate.primal == pytest.approx(expected.certificate.primal, rel=TOL)
    found, expected = found.to_dict(), expected.to_dict()
    assert found["C"] == expected["C"]
    assert found["test"]["accuracy"] == pytest.approx(expected["test"]["accuracy"], abs=0.003)


def test_the_ridge_probe(matrix):
    def ridge(matrix):
        return linlens.probe(matrix, X[:, 0] + THREE, loss="squared", C=C, controls=False, inspect=False)

    found = ridge(matrix).certificate
    assert found.status == "certified"
    assert found.primal == pytest.approx(ridge(X).certificate.primal, rel=TOL)


def test_a_worker_dies_in_the_middle_of_a_fit(cluster, tmp_path, request):
    killed = []

    def kill_after_the_second_step(stage, done, total):
        if done >= 2 and not killed:
            held = client.has_what()
            busiest = max(held, key=lambda worker: len(held[worker]))
            killed.append(client.run(os.getpid, workers=[busiest])[busiest])
            os.kill(killed[0], signal.SIGKILL)

    with client_of(cluster) as client, stored("cluster shards", X, tmp_path, request) as matrix:
        client.wait_for_workers(2)
        with listening(kill_after_the_second_step):
            model = FITS["logistic"][0]().fit(matrix, TWO)
        assert killed[0] not in client.run(os.getpid).values()
    assert model.n_iter_.max() > 2
    assert_same_optimum("logistic", model)
    assert_array_equal(model.predict(X), in_memory("logistic").predict(X))
