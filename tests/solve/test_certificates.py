"""`dual <= optimum <= primal`, against Clarabel, for finished fits and for those cut short."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.oracle import LOSSES, Reference, classifier, objective
from support.problems import awkward_problem

from linlens import ConvergenceWarning, LinearSVM

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("seed", [*range(30), 32, 102, 120, 156])
def test_the_bounds_enclose_the_optimum(seed, loss):
    problem = awkward_problem(seed)
    # This is the objective at Clarabel's weights, so it can err only upwards.
    optimum = Reference(problem.X, problem.y, loss, problem.C, problem.weights, problem.fit_intercept).optimum
    for max_iter in (1, 2, 5, 10_000):
        model = classifier(loss, C=problem.C, fit_intercept=problem.fit_intercept, max_iter=max_iter)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            certificate = model.fit(problem.input, problem.y, problem.weights).certificate_
        reached = objective(model, problem.X, problem.y, loss, problem.C, problem.weights)
        assert_allclose(certificate.primal, reached, rtol=1e-9)
        assert 0 <= certificate.dual <= optimum * (1 + 1e-12)
        assert_allclose(
            certificate.gap, (certificate.primal - certificate.dual) / certificate.primal, atol=1e-15
        )
        assert certificate.status == ("certified" if certificate.gap <= 1e-6 else "max_iter")
        assert [w.category for w in caught] == [ConvergenceWarning] * (certificate.status != "certified")
    assert certificate.status == "certified"
    assert_allclose(certificate.primal, optimum, rtol=1e-6)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("seed", [*range(1000, 1005), 1013])
def test_larger_problems_are_certified_and_early_bounds_hold(seed, loss):
    problem = awkward_problem(seed, most_rows=3000, most_features=120)
    options = {"C": problem.C, "fit_intercept": problem.fit_intercept}
    model = classifier(loss, **options).fit(problem.input, problem.y, problem.weights)
    reached = objective(model, problem.X, problem.y, loss, problem.C, problem.weights)
    assert_allclose(model.certificate_.primal, reached, rtol=1e-9)
    assert model.certificate_.gap <= 1e-6
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        early = classifier(loss, max_iter=4, **options).fit(problem.input, problem.y, problem.weights)
    assert early.certificate_.dual <= reached * (1 + 1e-12)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("max_iter", [2, 10_000])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_anyone_can_recompute_the_dual(loss, max_iter):
    rng = np.random.default_rng(0)
    X, weights, C = rng.standard_normal((300, 8)) + 5, rng.uniform(0, 2, 300), 0.7
    y = np.where(X[:, 0] + rng.standard_normal(300) > 5, 1, -1)
    model = LinearSVM(C, loss=loss, max_iter=max_iter).fit(X, y, weights)
    signed, caps = model.dual_coef_[0], C * weights[model.support_]
    alpha = signed * y[model.support_]
    assert model.dual_coef_.shape == (1, len(model.support_))
    assert np.all(alpha > 0)
    assert loss != "hinge" or np.all(alpha <= caps)
    assert abs(signed.sum()) < 1e-12
    dual = alpha.sum() - 0.5 * np.sum((signed @ X[model.support_]) ** 2)
    dual -= (alpha**2 / (4 * caps)).sum() if loss == "squared_hinge" else 0
    assert_allclose(model.certificate_.dual, dual, rtol=1e-12)


def test_an_unreachable_tolerance_is_reported_as_stalled():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 3)) * [1, 1, 1e17]
    with pytest.warns(ConvergenceWarning, match="rounding"):
        model = classifier("logistic", tol=1e-15).fit(X, X[:, 0] + rng.standard_normal(200) > 0)
    assert model.certificate_.status == "stalled"
    assert model.certificate_.gap > 1e-15
