"""L1 and elastic-net fits: bounds and weights against Clarabel, and optimality conditions from algebra."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn.feature_extraction.text import TfidfVectorizer
from support.memory import traced
from support.oracle import Reference, classifier, objective
from support.problems import awkward_problem

from linlens import ConvergenceWarning, InputError, LinearSVM, LinearSVMCV, LogisticRegressionCV

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")

SMOOTH = ("logistic", "squared_hinge")
KINDS = [("logistic", 2), ("logistic", 4), ("squared_hinge", 2), ("squared_hinge", 3)]


def planted(n, d, classes=2, density=1.0, dtype=np.float64):
    """Dense columns share a few directions and an offset. The first ten carry the label."""
    rng = np.random.default_rng(0)
    if density < 1:
        X = sparse.random_array((n, d), density=density, rng=rng, format="csr", dtype=dtype)
        signal = X[:, : int(10 / density)].toarray()
    else:
        X = (rng.normal(size=(n, d)) + rng.normal(size=(n, 3)) @ rng.normal(size=(3, d)) + 2).astype(dtype)
        signal = X[:, :10]
    scores = (signal - signal.mean(0)) @ rng.normal(size=(signal.shape[1], classes))
    return X, (3 * scores / scores.std() + rng.gumbel(size=scores.shape)).argmax(1)


def residuals(loss, scores, y):
    """The losses' derivatives by the scores."""
    own = y[:, None] == (np.arange(scores.shape[1]) if scores.shape[1] > 1 else 1)
    if loss == "logistic":
        return (special.softmax(scores, axis=1) if scores.shape[1] > 1 else special.expit(scores)) - own
    signs = 2.0 * own - 1
    return -2 * signs * np.maximum(1 - signs * scores, 0)


def first_c(loss, X, y):
    """Where the first weight leaves zero, with L1 alone."""
    own = y[:, None] == (np.arange(y.max() + 1) if y.max() > 1 else 1)
    return 1 / abs(X.T @ (own - own.mean(0))).max() / (1 if loss == "logistic" else 4)


def assert_optimal(model, loss, X, y, atol):
    """The subgradient conditions, which also say which weights must be exactly zero."""
    assert model.certificate_.status == "certified"
    W, ratio = model.coef_, model.l1_ratio
    duals = getattr(model, "C_", None) or model.C
    duals = duals * residuals(loss, X @ W.T + model.intercept_, y)
    gradient = (X.T @ duals).T + (1 - ratio) * W
    assert_allclose(gradient[W != 0], -ratio * np.sign(W[W != 0]), atol=atol)
    assert np.all(abs(gradient[W == 0]) <= ratio + atol)
    assert_allclose(duals.sum(0), 0, atol=atol)


@pytest.mark.parametrize("loss", SMOOTH)
@pytest.mark.parametrize("seed", range(30))
def test_the_bounds_enclose_the_optimum(seed, loss):
    problem, ratio = awkward_problem(seed), (1.0, 1.0, 0.5, 0.999, 1.0, 0.01)[seed % 6]
    X, y, C, weights = problem.X, problem.y, problem.C, problem.weights
    # This is the objective at Clarabel's weights, so it can err only upwards.
    optimum = Reference(X, y, loss, C, weights, problem.fit_intercept, ratio).optimum
    for max_iter in (1, 2, 5, 10_000):
        model = classifier(loss, C=C, l1_ratio=ratio, fit_intercept=problem.fit_intercept, max_iter=max_iter)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            certificate = model.fit(problem.input, y, weights).certificate_
        assert_allclose(certificate.primal, objective(model, X, y, loss, C, weights, ratio), rtol=1e-9)
        assert 0 <= certificate.dual <= optimum * (1 + 1e-12)
        assert certificate.status == ("certified" if certificate.gap <= 1e-6 else "max_iter")
        assert [w.category for w in caught] == [ConvergenceWarning] * (certificate.status != "certified")
    assert certificate.status == "certified"
    assert_allclose(certificate.primal, optimum, rtol=1e-6)


@pytest.mark.parametrize("loss", SMOOTH)
@pytest.mark.parametrize("seed", range(1000, 1006))
def test_larger_problems_are_certified_and_early_bounds_hold(seed, loss):
    problem, ratio = awkward_problem(seed, most_rows=3000, most_features=120), (1.0, 1.0, 0.5)[seed % 3]
    options = {"C": problem.C, "fit_intercept": problem.fit_intercept, "l1_ratio": ratio}
    model = classifier(loss, **options).fit(problem.input, problem.y, problem.weights)
    reached = objective(model, problem.X, problem.y, loss, problem.C, problem.weights, ratio)
    assert_allclose(model.certificate_.primal, reached, rtol=1e-9)
    assert model.certificate_.gap <= 1e-6
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        early = classifier(loss, max_iter=4, **options).fit(problem.input, problem.y, problem.weights)
    assert early.certificate_.dual <= reached * (1 + 1e-12)


@pytest.mark.parametrize(("loss", "classes"), KINDS)
@pytest.mark.parametrize("ratio", [1.0, 0.5])
def test_the_zeros_are_those_of_clarabel(loss, classes, ratio):
    X, y = planted(80, 20, classes)
    C = 8 * ratio * first_c(loss, X, y)
    model, expected = (
        classifier(loss, C=C, l1_ratio=ratio).fit(X, y),
        Reference(X, y, loss, C, l1_ratio=ratio),
    )
    assert 0 < np.count_nonzero(model.coef_) < model.coef_.size
    assert_array_equal(model.coef_ != 0, abs(expected.coef_) > 1e-6)
    assert_allclose(model.coef_, expected.coef_, atol=1e-4)


@pytest.mark.parametrize(("loss", "classes"), KINDS)
@pytest.mark.parametrize(
    ("shape", "multiple", "ratio"),
    [
        ({"n": 4000, "d": 60, "dtype": np.float32}, 100, 1.0),
        ({"n": 150, "d": 3000, "dtype": np.float32}, 20, 1.0),
        ({"n": 100, "d": 600}, 30, 0.1),
        ({"n": 600, "d": 20_000, "density": 0.01}, 5, 1.0),
        ({"n": 2000, "d": 400, "density": 0.05}, 30, 0.7),
    ],
    ids=["tall", "wide", "more weights than rows", "sparse and wide", "sparse and tall"],
)
def test_every_shape_meets_the_optimality_conditions(shape, multiple, ratio, loss, classes):
    X, y = planted(classes=classes, **shape)
    C = multiple * ratio * first_c(loss, X, y)
    model = classifier(loss, C=C, l1_ratio=ratio, tol=1e-9).fit(X, y)
    assert 0 < np.count_nonzero(model.coef_) < model.coef_.size
    assert_optimal(model, loss, X, y, atol=1e-3)


@pytest.mark.parametrize(("loss", "classes"), KINDS)
def test_weights_count_as_repeated_rows(loss, classes):
    X, y = planted(90, 12, classes)
    counts = np.random.default_rng(0).integers(0, 4, len(y))
    weighted = classifier(loss, C=0.1, l1_ratio=0.9).fit(X, y, counts)
    repeated = classifier(loss, C=0.1, l1_ratio=0.9).fit(X.repeat(counts, 0), y.repeat(counts))
    assert_array_equal(weighted.coef_ == 0, repeated.coef_ == 0)
    assert_allclose(weighted.coef_, repeated.coef_, atol=1e-7)


@pytest.mark.parametrize(("loss", "classes"), KINDS)
def test_a_warm_start_saves_steps_and_a_bad_one_changes_nothing(loss, classes):
    X, y = planted(1000, 40, classes)
    C = 50 * first_c(loss, X, y)
    cold = classifier(loss, C=C, l1_ratio=1).fit(X, y)
    warm = classifier(loss, C=0.98 * C, l1_ratio=1, warm_start=True).fit(X, y).set_params(C=C).fit(X, y)
    assert warm.work_.steps < cold.work_.steps
    dense = classifier(loss, C=100, warm_start=True).fit(X, y[::-1]).set_params(C=C, l1_ratio=1).fit(X, y)
    for model in (warm, dense):
        assert_allclose(model.certificate_.primal, cold.certificate_.primal, rtol=1e-6)
        assert_array_equal(model.coef_ == 0, cold.coef_ == 0)


@pytest.mark.parametrize(("loss", "classes"), KINDS)
def test_a_path_begins_at_the_smallest_useful_c(loss, classes):
    X, y = planted(300, 40, classes)
    first, options = 0.8 * first_c(loss, X, y), {"l1_ratio": 0.8}
    assert not classifier(loss, C=0.999 * first, **options).fit(X, y).coef_.any()
    assert classifier(loss, C=1.001 * first, **options).fit(X, y).coef_.any()
    search = LogisticRegressionCV(**options) if loss == "logistic" else LinearSVMCV(loss=loss, **options)
    search.set_params(cv=3, Cs=5).fit(X, y)
    assert 0.98 * first < search.Cs_[0] <= first < search.C_
    assert_optimal(search, loss, X, y, atol=1e-3)


def test_each_fold_of_a_path_is_the_fit_on_its_rows():
    X, y = planted(300, 30)
    folds = [(np.flatnonzero(np.arange(300) % 3 != k), np.arange(k, 300, 3)) for k in range(3)]
    search = LogisticRegressionCV([0.02, 0.2, 2], cv=folds, l1_ratio=1).fit(X, y)
    for (train, _), path in zip(folds, search.coefs_paths_, strict=True):
        for C, weights in zip(search.Cs_, path, strict=True):
            alone = classifier("logistic", C=C, l1_ratio=1).fit(X[train], y[train])
            alone.coef_, alone.intercept_ = weights[:, :-1], weights[:, -1]
            reached = objective(alone, X[train], y[train], "logistic", C, l1_ratio=1)
            assert_allclose(reached, alone.certificate_.primal, rtol=1e-3)


@pytest.mark.parametrize("loss", SMOOTH)
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_repeated_constant_and_empty_columns(loss, storage):
    X, y = planted(200, 10)
    plain = classifier(loss, C=1, l1_ratio=1).fit(X, y)
    padded = storage(np.column_stack([X, X, -X[:, :3], np.full(200, 7.0), np.zeros(200)]))
    model = classifier(loss, C=1, l1_ratio=1).fit(padded, y)
    assert_allclose(model.certificate_.primal, plain.certificate_.primal, rtol=1e-9)
    assert not model.coef_[:, -2:].any()


def test_autoencoder_features_need_no_dense_copy():
    X, y = planted(5000, 65_536, density=0.004, dtype=np.float32)
    model = classifier("logistic", C=10 * first_c("logistic", X, y), l1_ratio=1)
    model.fit(X[:500], y[:500])  # compiling takes memory too
    with traced() as memory:
        model.fit(X, y)
    assert memory.peak < 4 * 5000 * 65_536 / 10
    assert np.count_nonzero(model.coef_) > 1000
    assert_optimal(model, "logistic", X, y, atol=1e-3)


@pytest.mark.parametrize("seed", [22, 23, 31, 37, 38, 39])
def test_wild_scales_and_weights_are_solved_and_not_blamed_on_the_input(seed):
    rng, y = np.random.default_rng(seed), np.arange(8) % 3
    X, weights = rng.normal(size=(8, 400)) * 10.0 ** rng.uniform(-5, 5, 400), 10.0 ** rng.uniform(-4, 4, 8)
    model = classifier("logistic", C=3000, l1_ratio=1).fit(X, y, weights)
    assert model.certificate_.status == "certified"
    assert_allclose(
        model.certificate_.primal, objective(model, X, y, "logistic", 3000, weights, 1), rtol=1e-9
    )


def test_a_model_that_overflows_stalls_the_fit_with_true_bounds(monkeypatch):
    X, y = planted(80, 20, 3)
    optimum = classifier("logistic", l1_ratio=1).fit(X, y).certificate_
    monkeypatch.setattr("linlens.solve.l1.lasso.Lasso.minimiser", lambda _, g, *rest: (g * np.nan, g))
    with pytest.warns(ConvergenceWarning):
        stalled = classifier("logistic", l1_ratio=1).fit(X, y).certificate_
    assert stalled.status == "stalled"
    assert stalled.dual <= optimum.dual <= stalled.primal


@pytest.mark.parametrize("classes", [3, 6])
def test_a_softmax_on_rare_words_takes_about_the_steps_of_one_class(classes):
    rng, frequencies = np.random.default_rng(0), 1 / np.arange(1, 5001)
    y, words = (
        rng.integers(classes, size=1500),
        rng.choice(5000, (1500, 12), p=frequencies / frequencies.sum()),
    )
    cues = np.where(rng.random(1500) < 0.8, y, rng.integers(classes, size=1500))
    texts = [
        " ".join([*(f"w{word}" for word in row), f"cue{cue}"]) for row, cue in zip(words, cues, strict=True)
    ]
    X = TfidfVectorizer(ngram_range=(1, 2)).fit_transform(texts)
    one, model = (classifier("logistic", C=100, l1_ratio=1).fit(X, each) for each in (y == 0, y))
    assert model.work_.steps <= 2 * one.work_.steps
    assert_optimal(model, "logistic", X, y, atol=1e-3)


@pytest.mark.parametrize("classes", [2, 3])
def test_steps_on_a_copy_of_the_working_columns_save_passes_over_a_file(tmp_path, monkeypatch, classes):
    X, y = planted(1500, 1200, classes, dtype=np.float32)
    np.save(tmp_path / "X.npy", X)
    mapped, C = np.load(tmp_path / "X.npy", mmap_mode="r"), 5 * first_c("logistic", X, y)
    copied = classifier("logistic", C=C, l1_ratio=1, tol=1e-8).fit(mapped, y)
    monkeypatch.setattr("linlens.solve.l1.working_set._COPIED_SHARE", 0)
    assert copied.work_.passes < classifier("logistic", C=C, l1_ratio=1, tol=1e-8).fit(mapped, y).work_.passes
    assert_optimal(copied, "logistic", X, y, atol=1e-3)


@pytest.mark.parametrize("loss", SMOOTH)
def test_mended_duals_prove_the_same_optimum_in_fewer_steps(monkeypatch, loss):
    X, y = planted(8000, 200, dtype=np.float32)
    options = {"C": 300 * first_c(loss, X, y), "l1_ratio": 1, "tol": 1e-5}
    mended = classifier(loss, **options).fit(X, y)
    monkeypatch.setattr("linlens.solve.l1.method._MENDING_ROOM", -1)
    plain = classifier(loss, **options).fit(X, y)
    assert mended.work_.steps < plain.work_.steps
    assert mended.certificate_.dual <= plain.certificate_.primal
    assert_allclose(mended.certificate_.primal, plain.certificate_.primal, rtol=1e-5)


def test_the_plain_hinge_is_refused_with_the_alternative():
    for model in (LinearSVM(l1_ratio=1), LinearSVMCV(l1_ratio=0.5)):
        with pytest.raises(InputError, match="squared_hinge"):
            model.fit(*planted(40, 10))
