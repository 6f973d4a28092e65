"""`C=inf`: the hard margin, and logistic regression with no penalty."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model
from sklearn.datasets import load_iris
from support.problems import awkward_problem

from linlens import ConvergenceWarning, LinearSVM, LogisticRegression, NoFiniteOptimumError, NotSeparableError


def read(path):
    values = np.loadtxt(path, delimiter=",", skiprows=1)
    return values[:, :-1], values[:, -1]


def assert_canonical(model, X, y):
    margins = np.where(y == model.classes_[1], 1, -1) * model.decision_function(X)
    assert model.certificate_.status == "certified"
    assert_allclose(margins.min(), 1, atol=1e-8)
    assert_allclose(margins[model.support_], 1, atol=1e-8)
    assert_allclose(model.certificate_.primal, 0.5 * (model.coef_**2).sum(), rtol=1e-14)
    assert_allclose(np.abs(model.dual_coef_).sum(), 2 * model.certificate_.primal, rtol=1e-8)


def assert_witness(witness, X, y):
    X, first = X.astype(np.float64), y == np.unique(y)[0]
    assert witness.min() >= 0
    assert_allclose([witness[first].sum(), witness[~first].sum()], 1, rtol=1e-12)
    difference = witness[first] @ X[first] - witness[~first] @ X[~first]
    assert np.all(np.abs(difference) <= 1e-10 * X.std(0) + 1e-13 * np.abs(X).max(0))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_six_points_in_any_order(cases, seed, loss):
    X, y = read(cases / "sep6.csv")
    order = np.random.default_rng(seed).permutation(6)
    model = LinearSVM(np.inf, loss=loss).fit(X[order], y[order])
    assert_allclose(model.coef_, [[4 / 7, 2 / 7]], rtol=1e-11)
    assert_allclose(model.intercept_, -15 / 7, rtol=1e-11)
    assert_allclose(model.certificate_.primal, 10 / 49, rtol=1e-11)
    assert_canonical(model, X[order], y[order])
    with pytest.raises(NoFiniteOptimumError, match="separates the classes"):
        LogisticRegression(np.inf).fit(X[order], y[order])


def test_a_row_between_two_others_is_the_witness(cases):
    with pytest.raises(NotSeparableError, match="finite C") as caught:
        LinearSVM(np.inf).fit(*read(cases / "inseparable3.csv"))
    assert_allclose(pickle.loads(pickle.dumps(caught.value)).witness, [0.5, 1, 0.5], rtol=1e-10)


@pytest.mark.parametrize("seed", range(40))
def test_separability_agrees_with_a_linear_programme(seed):
    problem = awkward_problem(seed)
    X, y = problem.X.astype(np.float64), problem.y == 0
    w, b, slack = cp.Variable(X.shape[1]), cp.Variable(), cp.Variable()
    margins = cp.multiply(2 * y - 1, ((X - X.mean(0)) / (X.std(0) + 1e-300)) @ w + b)
    widest = cp.Problem(cp.Maximize(slack), [margins >= slack, cp.abs(w) <= 1]).solve(cp.CLARABEL)
    if widest > 1e-7:
        assert_canonical(LinearSVM(np.inf).fit(problem.input, y), X, y)
    else:
        with pytest.raises(NotSeparableError) as caught:
            LinearSVM(np.inf).fit(problem.input, y)
        assert_witness(caught.value.witness, X, y)


def test_a_tall_problem_with_one_wrong_label():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((6000, 100), np.float32)
    y = X[:, 0] > 0
    assert_canonical(LinearSVM(np.inf).fit(X, y), X, y)
    y[X[:, 0].argmax()] = False
    with pytest.raises(NotSeparableError) as caught:
        LinearSVM(np.inf).fit(X, y)
    assert_witness(caught.value.witness, X, y)


def test_a_fit_cut_short_claims_nothing():
    X = np.random.default_rng(0).standard_normal((400, 5))
    with pytest.warns(ConvergenceWarning, match="no separating hyperplane"):
        certificate = LinearSVM(np.inf, max_iter=1).fit(X, X[:, 0] > 0).certificate_
    assert (certificate.status, certificate.primal) == ("max_iter", np.inf)


def test_sonar(data):
    table = np.loadtxt(data / "sonar" / "sonar.csv", delimiter=",", dtype=str)
    X, y = table[:, :-1].astype(float), table[:, -1]
    model = LinearSVM(np.inf).fit(X, y)
    assert_canonical(model, X, y)
    assert_allclose(model.certificate_.primal, 428309.923, rtol=2e-9)
    assert_allclose(1 / np.linalg.norm(model.coef_), 0.00108045, atol=5e-9)
    assert len(model.support_) == 59


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_no_penalty_matches_scikit_learn(classes, storage):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((500, 4))
    y = (X[:, :classes] + rng.gumbel(size=(500, classes))).argmax(1)
    peer = linear_model.LogisticRegression(C=np.inf, solver="newton-cg", tol=1e-12).fit(X, y)
    X = np.column_stack([X * [1e6, 1, 1e-6, 1], X[:, 1], np.zeros(500)])  # units and repeats change nothing
    model = LogisticRegression(np.inf).fit(storage(X), y)
    assert_allclose(model.predict_proba(X), peer.predict_proba(X[:, :4] / [1e6, 1, 1e-6, 1]), atol=1e-8)
    assert (model.certificate_.status, model.certificate_.dual, model.certificate_.gap) == (
        "stationary",
        None,
        None,
    )


def test_a_pure_category_has_no_finite_optimum():
    rng = np.random.default_rng(0)
    X, y = np.column_stack([rng.standard_normal(200), np.arange(200) < 5]), rng.random(200) < 0.5
    y[:5] = True
    with pytest.raises(NoFiniteOptimumError, match="some rows"):
        LogisticRegression(np.inf).fit(X, y)


def test_one_separable_class_has_no_finite_optimum_but_the_other_two_do():
    X, y = load_iris(return_X_y=True)
    with pytest.raises(NoFiniteOptimumError):
        LogisticRegression(np.inf).fit(X, y)
    peer = linear_model.LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(X[50:], y[50:])
    assert_allclose(LogisticRegression(np.inf).fit(X[50:], y[50:]).coef_, peer.coef_, rtol=1e-7)
