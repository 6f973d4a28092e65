"""What a fit asks of a device, counted on CPU tensors, and the methods for many classes."""

from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from support.memory import traced
from support.oracle import LOSSES, classifier, objective
from support.storages import features, labels

from linlens import LogisticRegression, LogisticRegressionCV
from linlens.records.progress import listening
from linlens.rows import threads
from linlens.solve import solver
from linlens.solve.class_flows import stationary

torch = pytest.importorskip("torch")
strict_device = pytest.importorskip("support.strict_device").strict_device


@pytest.fixture
def no_fallback(monkeypatch):
    for name in ("solve_logistic", "solve_svm"):
        monkeypatch.setattr(solver, name, lambda *_: pytest.fail("the batched method did not finish"))


def counted(loss, classes):
    X = features(2000, 40)
    tensor, y = torch.tensor(X), labels(X, classes)
    with strict_device() as device:
        model = classifier(loss).fit(tensor, y)
    assert model.certificate_.converged
    return device, np.max(model.n_iter_)


@pytest.mark.parametrize("classes", [2, 3, 40])
@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_a_whole_fit_waits_at_most_four_times_a_step(loss, classes):
    """Reads and uploads, with those of the checks and the proof."""
    device, steps = counted(loss, classes)
    assert steps <= device.waits <= 4 * steps


@pytest.mark.parametrize("classes", [2, 40])
@pytest.mark.parametrize("loss", LOSSES)
def test_each_step_waits_once_or_twice(loss, classes):
    X, so_far = features(2000, 40), []
    tensor, y = torch.tensor(X), labels(X, classes)
    with strict_device() as device, listening(lambda *_: so_far.append(device.waits)):
        classifier(loss, C=10, tol=1e-4).fit(tensor, y)
    assert len(so_far) > 3
    assert set(np.diff(so_far[:-1])) <= {1, 2}  # the last report follows the proof


@pytest.mark.parametrize("loss", LOSSES)
def test_calls_a_step_do_not_grow_with_the_classes(loss):
    few, many = (device.calls / steps for device, steps in (counted(loss, classes) for classes in (3, 60)))
    assert many <= 1.1 * few


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("shape", "classes"), [((1200, 30), 2), ((1200, 30), 5), ((120, 400), 3)])
@pytest.mark.parametrize("loss", LOSSES)
def test_tensors_reach_the_optimum_that_arrays_do(no_fallback, monkeypatch, loss, shape, classes, intercept):
    X, weights = features(*shape) + 1, np.arange(shape[0]) % 3
    y = labels(X - 1, classes)
    fit = classifier(loss, C=3, fit_intercept=intercept).fit(torch.tensor(X), y, sample_weight=weights)
    monkeypatch.undo()
    other = classifier(loss, C=3, fit_intercept=intercept, tol=1e-9).fit(X, y, sample_weight=weights)
    assert fit.certificate_.status == "certified"
    assert fit.certificate_.dual <= objective(other, X, y, loss, 3, weights)
    assert objective(fit, X, y, loss, 3, weights) <= other.certificate_.dual * (1 + 2e-6)


def test_folds_on_a_device_score_as_they_do_on_the_host(no_fallback, monkeypatch):
    X = features(1500, 30)
    on_device = [LogisticRegressionCV(Cs=[0.01, 1]).fit(torch.tensor(X), labels(X, k)) for k in (2, 3)]
    monkeypatch.undo()
    for classes, fit in zip((2, 3), on_device, strict=True):
        on_host = LogisticRegressionCV(Cs=[0.01, 1]).fit(X, labels(X, classes))
        assert_allclose(fit.scores_, on_host.scores_, atol=0.01)


def clusters(rows, width, classes):
    rng, y = np.random.default_rng(0), np.arange(rows) % classes
    return (rng.normal(size=(classes, width))[y] + rng.normal(size=(rows, width))).astype(np.float32), y


def test_many_classes_agree_with_scikit_learn(no_fallback):
    X, y = clusters(900, 8, 150)
    theirs = linear_model.LogisticRegression(tol=1e-10, max_iter=5000).fit(X.astype(float), y)
    assert_allclose(LogisticRegression().fit(X, y).predict_proba(X), theirs.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize(("classes", "width"), [(40, 6), (130, 6), (130, 40)])
@pytest.mark.parametrize("spoilt", ["plain", "offset", "tiny column", "no intercept"])
def test_many_classes_in_float64_lose_nothing_to_float32_steps(classes, width, spoilt):
    X, y = clusters(140_000 // classes, width, classes)
    X = X.astype(float) * np.where(np.arange(width) == 0, 1e-50 if spoilt == "tiny column" else 1, 1)
    options = {"C": 0.1, "fit_intercept": spoilt != "no intercept"}
    theirs = linear_model.LogisticRegression(tol=1e-9, max_iter=5000, **options).fit(X, y)
    shifted = X + 1e6 * (spoilt == "offset")
    model = LogisticRegression(tol=1e-9, **options).fit(shifted, y)
    assert model.certificate_.status == "certified"
    assert_allclose(model.predict_proba(shifted), theirs.predict_proba(X), atol=1e-4)


def test_an_offset_adds_nothing_to_the_count_of_a_products_work():
    X = features(3000, 64).astype(float)
    y = labels(X, 2)
    plain, shifted = (LogisticRegression().fit(each, y).work_ for each in (X, X + 1e6))
    assert shifted.product_flops / shifted.steps == pytest.approx(plain.product_flops / plain.steps, rel=0.2)


def test_many_classes_hold_three_copies_of_the_scores():
    X, y = clusters(30_000, 8, 200)
    with traced() as memory:
        assert LogisticRegression(C=0.1, tol=1e-4).fit(X, y).certificate_.converged
    assert memory.peak <= 3 * 30_000 * 200 * 4


def test_a_device_holds_three_copies_of_the_scores():
    X, y = clusters(30_000, 8, 200)
    tensor, activities = torch.tensor(X), [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        assert LogisticRegression(C=0.1, tol=1e-4).fit(tensor, y).certificate_.converged
    events = [each for each in profile.profiler.kineto_results.events() if each.name() == "[memory]"]
    held = np.cumsum([each.nbytes() for each in sorted(events, key=lambda each: each.start_ns())])
    assert 1 <= held.max() / (30_000 * 200 * 4) <= 3


@contextmanager
def switched(get, set_to, value):
    before = get()
    set_to(value)
    try:
        yield
        assert get() == value
    finally:
        set_to(before)


SETTINGS = {
    "autocast": lambda: torch.autocast("cpu", torch.bfloat16),
    "default device": lambda: torch.device("meta"),
    "determinism": lambda: switched(
        torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms, True
    ),
    "fewer bits": lambda: switched(
        torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "medium"
    ),
}


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize(("loss", "shape"), [("logistic", (3000, 50)), ("hinge", (200, 700))])
def test_the_callers_settings_change_nothing(setting, loss, shape):
    X = features(*shape)
    tensor, y = torch.tensor(X), labels(X, 3)
    plain = classifier(loss).fit(tensor, y)
    with SETTINGS[setting]():
        assert_array_equal(classifier(loss).fit(tensor, y).coef_, plain.coef_)


def test_no_threads_run_over_device_rows(monkeypatch):
    monkeypatch.setattr(threads, "_pool", lambda: pytest.fail("a thread was started"))
    monkeypatch.setattr(solver, "suits_batches", lambda problem: False)
    X = features(6000, 300)
    for loss in ("hinge", "logistic"):
        assert classifier(loss, C=0.01, tol=1e-2).fit(torch.tensor(X), labels(X, 3)).certificate_.converged


@pytest.mark.parametrize("size", [1, 2, 7, 64, 500])
def test_balanced_flows_leave_each_class_what_it_gives(size):
    flows = 10.0 ** np.random.default_rng(size).uniform(-12, 0, (size, size))
    np.fill_diagonal(flows, 0)
    factors = stationary(flows)
    assert factors.max() == 1
    assert_allclose(factors @ flows, factors * flows.sum(1), rtol=1e-13)


def test_two_groups_of_classes_that_hardly_meet_are_still_balanced():
    flows = np.random.default_rng(0).random((100, 100))
    flows[:50, 50:] *= 1e-20
    flows[50:, :50] *= 1e-14
    factors = stationary(flows)
    assert factors[:50] @ flows[:50, 50:].sum(1) == pytest.approx(
        factors[50:] @ flows[50:, :50].sum(1), rel=1e-12, abs=0
    )
