"""Each route through the solvers reaches the same optimum, within its memory."""

import _thread
import signal
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from support.memory import traced
from support.oracle import LOSSES, classifier, objective
from threadpoolctl import threadpool_info, threadpool_limits

from linlens.records.progress import listening
from linlens.rows import as_rows
from linlens.solve import prepare
from linlens.solve.methods import coordinate, working_set
from linlens.solve.newton import costs, factors


def activations(n, d, classes=2, seed=0):
    """Correlated float32 features with an offset, and a few massive rows in one coordinate."""
    rng = np.random.default_rng(seed)
    hidden = rng.standard_normal((n, d), np.float32)
    y = (hidden[:, :classes] * 3 + rng.gumbel(size=(n, classes))).argmax(1)
    X = (
        hidden @ (rng.standard_normal((d, d), np.float32) / np.arange(1, d + 1, dtype=np.float32)[:, None])
        + 3
    )
    X[::50, 0] += 1000
    return X, y


def documents(n, d, seed=0):
    rng = np.random.default_rng(seed)
    columns = (d * rng.random((n, 20)) ** 4).astype(int)
    X = sparse.csr_array((np.full(columns.size, 0.2), columns.ravel(), 20 * np.arange(n + 1)), shape=(n, d))
    return X, X @ rng.standard_normal(d) + 0.3 * rng.standard_normal(n) > 0


def assert_same_optimum(first, second):
    assert first.certificate_.status == second.certificate_.status == "certified"
    assert first.certificate_.dual <= second.certificate_.primal * (1 + 1e-13)
    assert second.certificate_.dual <= first.certificate_.primal * (1 + 1e-13)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("n", "d", "classes"), [(8000, 60, 2), (3000, 80, 6), (300, 700, 2), (200, 700, 3)])
def test_float32_reaches_a_gap_below_its_own_precision(loss, n, d, classes):
    X, y = activations(n, d, classes)
    narrow = classifier(loss, tol=1e-9).fit(X, y)
    assert_same_optimum(narrow, classifier(loss, tol=1e-9).fit(X.astype(np.float64), y))
    assert_allclose(narrow.certificate_.primal, objective(narrow, X, y, loss, 1), rtol=1e-11)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_a_timestamp_column(loss, storage):
    X, y = activations(5000, 30)
    seconds = 1.7e9 + 3e7 * np.random.default_rng(1).random(5000) + 3e6 * y
    X = np.column_stack([X, seconds])
    model = classifier(loss).fit(storage(X), y)
    assert_same_optimum(model, classifier(loss).fit(X - X.mean(0).round(), y))
    assert_allclose(model.certificate_.primal, objective(model, X, y, loss, 1), rtol=1e-11)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_coordinate_sweeps_agree_with_newton(monkeypatch, loss, dense, fit_intercept):
    X, y = documents(400, 900)
    X, weights = X.toarray().astype(np.float32) if dense else X, np.arange(400) % 3
    monkeypatch.setattr(coordinate, "_WORTH_SECONDS", np.inf)
    newton = classifier(loss, fit_intercept=fit_intercept).fit(X, y, weights)
    monkeypatch.setattr(coordinate, "_WORTH_SECONDS", 0)
    monkeypatch.setattr(coordinate, "_SHARE_OF_NEWTON", 100)
    swept = classifier(loss, fit_intercept=fit_intercept).fit(X, y, weights)
    assert swept.work_.gram_flops == 0 < newton.work_.gram_flops
    assert_same_optimum(swept, newton)


@pytest.mark.parametrize("tol", [1e-4, 1e-6])
def test_a_strongly_penalised_dense_hinge_needs_no_gram_matrix(tol):
    X, y = activations(6000, 100)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    model = classifier("hinge", tol=tol).fit(X, y)
    assert model.work_.gram_flops == 0
    signed = model.dual_coef_[0]
    dual = abs(signed).sum() - 0.5 * np.sum((signed @ X[model.support_].astype(np.float64)) ** 2)
    assert abs(signed).max() <= 1
    assert abs(signed.sum()) < 1e-9
    assert dual <= objective(model, X, y, "hinge", 1) <= dual / (1 - tol)


def test_newton_takes_over_where_sweeps_crawl(monkeypatch):
    monkeypatch.setattr(coordinate, "_WORTH_SECONDS", 0)
    model = classifier("hinge").fit(*activations(3000, 60, classes=3))
    assert model.work_.gram_flops > 0
    assert model.certificate_.status == "certified"


def test_a_working_set_saves_passes_and_changes_no_answer(monkeypatch):
    X, y = activations(30_000, 100)
    narrowed = classifier("hinge").fit(X, y)
    monkeypatch.setattr(working_set, "_LARGEST_SLACK", -1)
    whole = classifier("hinge").fit(X, y)
    assert_same_optimum(narrowed, whole)
    assert narrowed.work_.passes < 0.8 * whole.work_.passes


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_max_iter_holds_inside_a_working_set():
    X, y = activations(30_000, 100)
    limits = range(5, classifier("hinge").fit(X, y).n_iter_, 2)
    assert [classifier("hinge", max_iter=limit).fit(X, y).n_iter_ for limit in limits] == list(limits)


@pytest.mark.parametrize("loss", LOSSES)
def test_no_gram_matrix_is_built_where_none_fits(monkeypatch, loss):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1500, 100)) * rng.uniform(0.1, 3, 100)
    y = X[:, 0] + rng.standard_normal(1500) > 0
    factored = classifier(loss, C=0.05, tol=1e-4).fit(X, y)
    for module in (costs, factors):
        monkeypatch.setattr(module, "WIDEST_GRAM", 0)
    free = classifier(loss, C=0.05, tol=1e-4).fit(X, y)
    assert free.work_.gram_flops == 0
    assert_same_optimum(free, factored)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("classes", [2, 3])
def test_a_million_sparse_columns_stay_sparse(loss, classes):
    X, y = documents(3000, 1_000_000)
    y, model = y * (1 + np.arange(3000) % (classes - 1)), classifier(loss)
    model.fit(X[:200], y[:200])  # compiling is not the fit's memory
    with traced() as memory:
        model.fit(X, y)
    assert memory.peak < X.shape[0] * X.shape[1] * 8 / 20
    assert model.certificate_.status == "certified"


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("offset", [0, 1000])
def test_float32_is_never_copied_whole(loss, offset):
    X, y = activations(100_000, 300)
    X += offset
    with threadpool_limits(2):
        with traced() as memory:
            classifier(loss, C=0.01).fit(X, y)
        assert memory.peak < X.nbytes / 2


@pytest.mark.parametrize("stray", [5000.25, 1e-3], ids=["centred exactly", "one value would round"])
def test_one_float32_column_far_from_zero_costs_the_certificate_nothing(stray):
    X, y = activations(3000, 60)
    X[:, 1] += 5000
    X[1, 1] = stray
    model = classifier("logistic", tol=1e-9).fit(X, y)
    assert_allclose(model.certificate_.primal, objective(model, X, y, "logistic", 1), rtol=1e-11)
    assert_same_optimum(model, classifier("logistic", tol=1e-9).fit(X.astype(np.float64), y))


def test_a_strong_penalty_needs_a_smaller_sample_for_its_factor():
    X, y = activations(3000, 300)
    X[::50, 0] -= 1000
    easy, hard = (classifier("logistic", C=C, tol=1e-4).fit(X, y).work_ for C in (1e-3, 10))
    assert easy.gram_flops < hard.gram_flops / 5


def test_a_rare_feature_is_not_taken_for_a_timestamp():
    X = np.random.default_rng(0).standard_normal((1000, 7))
    X[:, :2], X[501, :2] = (-0.03, 1.7e12), (31.6, 1.7e12 + 1)  # the survey sees neither vary
    assert prepare(as_rows(X)).coarse_columns == [1]


def test_the_same_call_gives_the_same_bits():
    X, y = activations(20_000, 100, classes=3)
    assert_array_equal(*(classifier("logistic").fit(X, y).coef_ for _ in range(2)))


@pytest.fixture
def terminal_signals():
    """A background job starts with Ctrl-C ignored."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.mark.usefixtures("terminal_signals")
@pytest.mark.parametrize(("loss", "classes"), [("logistic", 2), ("hinge", 2), ("hinge", 4)])
def test_ctrl_c_stops_a_fit_and_gives_the_threads_back(loss, classes):
    X, y = activations(20_000, 100, classes)
    before, model, once = threadpool_info(), classifier(loss), threading.Semaphore()

    def interrupt(*progress):
        if once.acquire(blocking=False):
            _thread.interrupt_main()

    with pytest.raises(KeyboardInterrupt), listening(interrupt):
        model.fit(X, y)
    assert not hasattr(model, "coef_")
    assert threadpool_info()[: len(before)] == before


def test_many_classes_on_few_correlated_rows_get_factors_and_not_a_diagonal():
    rng, width = np.random.default_rng(0), 700
    hidden = rng.standard_normal((900, width))
    y = (hidden[:, :40] @ rng.standard_normal((40, 16))).argmax(1)
    rotation = np.linalg.qr(rng.standard_normal((width, width)))[0]
    X = (100 * hidden / np.arange(1, width + 1) @ rotation).astype(np.float32)
    # A diagonal needs over 400 steps here.
    model = classifier("logistic", C=10, tol=1e-4, max_iter=150).fit(X, y)
    assert model.certificate_.status == "certified"
    assert_allclose(model.certificate_.primal, objective(model, X, y, "logistic", 10), rtol=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_wide_softmax_on_wild_scales_is_certified_promptly(dtype):
    X = np.random.default_rng(1).normal(size=(300, 1000)) * np.logspace(-2, 5, 1000)
    model = classifier("logistic", C=100, max_iter=300).fit(X.astype(dtype), np.arange(300) % 4)
    assert model.certificate_.status == "certified"
