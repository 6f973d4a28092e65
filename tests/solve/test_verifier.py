"""`dual <= optimum` and `objective <= primal` with no tolerance at all, against arithmetic that is exact."""

import warnings
from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse
from support.exact import ExactProblem, exactly
from support.oracle import classifier

from linlens import ConvergenceWarning, InputError, LinearModel, LinearSVM, LogisticRegression, Ridge
from linlens.data.target import Target, class_target
from linlens.rows import as_rows
from linlens.rows.views.rescaled import whole_matrix
from linlens.solve import prepare, solve, state_problem
from linlens.solve.rounding import UNIT, pairwise_depth, pairwise_sum, split_product
from linlens.solve.verifier import Bounds, certificate_of, joint_certificate, verify

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")

# Each loss, and its number of classes.
KINDS = [("squared", 0), ("logistic", 2), ("logistic", 3), ("hinge", 2), ("hinge", 3), ("squared_hinge", 2)]
STORAGES = [np.asarray, sparse.csr_array]


def fitted(loss, X, y, weights=None, **options):
    """Also checks that it warns exactly when it is not certified."""
    model = Ridge(**options) if loss == "squared" else classifier(loss, **options)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(X, y, weights)
    assert [one.category for one in caught] == [ConvergenceWarning] * (not model.certificate_.converged)
    return model


def assert_true(model, exact, optimum):
    certificate, reached = model.certificate_, exact.objective(model.coef_, model.intercept_)
    assert certificate.dual <= min(optimum, reached) and reached <= certificate.primal
    assert (certificate.status == "certified") == (certificate.gap <= model.tol)
    assert reached - optimum <= certificate.gap * reached


def target_of(Z, classes, rng):
    scores = Z @ rng.normal(size=(Z.shape[1], max(classes, 1))) + rng.gumbel(size=(len(Z), max(classes, 1)))
    if not classes:
        return scores[:, 0]
    return np.concatenate([np.arange(classes), scores[classes:].argmax(1)])


def offset_problem(seed, classes):
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(rng.integers(8, 30), rng.integers(1, 4)))
    y, width = target_of(Z, classes, rng), Z.shape[1]
    offsets = rng.choice([0, 1, -1], width) * 10 ** rng.uniform(0, 15, width)
    offsets[0] = 10.0 ** (seed % 6 * 3)
    X = Z * 10 ** rng.choice([0.0, 0, 2, 6], width) + offsets
    if not classes:
        y = y + [0, 10 ** rng.uniform(0, 15), 1e15, X[:, 0]][seed % 4]
    weights = np.where(np.arange(len(Z)) < 3, 1, rng.choice([0, 0.1, 1, 7], len(Z)))
    return X, y, 10 ** rng.uniform(-2, 3), weights


@pytest.mark.parametrize(("loss", "classes"), KINDS)
@pytest.mark.parametrize("seed", range(12))
def test_the_bounds_are_true_at_any_offset(seed, loss, classes):
    X, y, C, weights = offset_problem(seed, classes)
    exact = ExactProblem(X, y, loss, C, weights)
    optimum = exact.optimum()
    for storage in STORAGES:
        for limits in ({}, {"max_iter": 2}, {"tol": 1e-12}):
            assert_true(fitted(loss, storage(X), y, weights, C=C, **limits), exact, optimum)


@pytest.mark.parametrize(("loss", "classes"), KINDS)
@pytest.mark.parametrize("seed", range(4))
def test_any_weights_and_any_duals_give_true_bounds(seed, loss, classes):
    """Near the optimum, where a careless bound would cross it, with duals out of range and out of balance."""
    X, y, C, weights = offset_problem(seed, classes)
    X, rng = X if seed else X - X[0], np.random.default_rng(seed)
    exact, intercept = ExactProblem(X, y, loss, C, weights, seed != 1), seed != 1
    target = class_target(y, len(y)) if classes else Target("numeric", y)
    problem = state_problem(prepare(as_rows(X), intercept), target, loss, C, weights)
    best, attached, optimum = solve(problem, max_iter=200), problem.attached(), exact.optimum()
    scores = (
        exactly(X) @ exactly(best.coef.T) + exactly(best.intercept) - (0 if classes else exact.y)
    ).astype(float)
    scores = scores[:, 0] if len(best.coef) == 1 else scores
    if loss == "logistic":
        duals = problem.loss.value_and_duals(scores, attached.target.held, problem.cost)[1]
    else:
        duals = 2 * problem.cost * scores if loss == "squared" else best.multipliers.T.reshape(scores.shape)
    factors = np.ones(classes if problem.loss.coupled else (2, 1))
    for noise in (0, 1e-15, 1e-11, 1e-6, 1e-2, 10):
        coef = best.coef * (1 + noise * rng.normal(size=best.coef.shape))
        spoilt = duals * (1 + noise * rng.normal(size=duals.shape)) + noise * rng.choice([-1, 1]) * C
        for accurate in (False, True):
            with np.errstate(all="ignore"):
                parts = verify(
                    attached,
                    coef,
                    best.intercept,
                    problem.design.rows.attach(spoilt),
                    factors,
                    accurate=accurate,
                )
            found = joint_certificate(parts, 1e-6, False)
            assert found.dual <= optimum and exact.objective(coef, best.intercept) <= found.primal
            assert (
                sum(part.dual for part in parts) <= optimum or np.isnan([part.dual for part in parts]).any()
            )


@pytest.mark.parametrize(("loss", "classes"), KINDS)
@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("C", [1, 1e3])
@pytest.mark.parametrize("span", [1e4, 1e8, 1e11], ids=["ten seconds", "a day", "three years"])
def test_timestamps_in_milliseconds_certify(span, C, storage, loss, classes):
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(300, 4)) * (rng.random((300, 4)) < [1, 1, 0.5, 0.5])
    X, y = np.column_stack([np.round(1.7e12 + span / 6 * Z[:, 0]), Z[:, 1:]]), target_of(Z, classes, rng)
    model = fitted(loss, storage(X), y, C=C)
    assert model.certificate_.status == "certified"
    assert ExactProblem(X, y, loss, C).objective(model.coef_, model.intercept_) <= model.certificate_.primal
    centred = fitted(loss, X - X[0], y, C=C)
    assert model.certificate_.dual <= ExactProblem(X - X[0], y, loss, C).objective(
        centred.coef_, centred.intercept_
    )


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize(("unit", "C"), [(1000, 1e3), (1000, 1), (1, 1e6)])
def test_a_ridge_target_that_follows_a_timestamp(unit, C, storage):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3))
    X[:, 0] = np.round((1.7e9 + rng.uniform(0, 10, 2000)) * unit)
    y = X[:, 0] + X[:, 1]
    model, exact = fitted("squared", storage(X), y, C=C), ExactProblem(X, y, "squared", C)
    assert_true(model, exact, exact.optimum())
    assert model.certificate_.status == "certified"
    assert model.certificate_.dual <= exact.objective([1, 1, 0], 0)


@pytest.mark.parametrize("seed", range(20))
def test_a_sparse_column_with_a_huge_offset(seed):
    Z = np.random.default_rng(seed).normal(size=(30, 3))
    X, y = Z + np.array([1.7e12, 0, 0]), (Z[:, 0] + Z[:, 1] > 0).astype(int)
    model, exact = fitted("logistic", sparse.csr_array(X), y, C=1e3), ExactProblem(X, y, "logistic", 1e3)
    assert_true(model, exact, exact.optimum())
    assert model.certificate_.status == "certified"


def test_a_target_that_no_float_intercept_fits_is_stalled():
    """Floats near 1e15 are 1/8 apart, and the best intercept lies between two."""
    X, y = np.zeros((16, 1)), 1e15 + np.arange(16) % 2 / 8
    model, exact = fitted("squared", X, y), ExactProblem(X, y, "squared", 1)
    assert_true(model, exact, exact.optimum())
    assert (model.certificate_.status, model.certificate_.gap) == ("stalled", pytest.approx(0.5))


@pytest.mark.parametrize("scale", [1e-170, 1e-30, 1e30, 1e160])
def test_a_ridge_target_of_any_size(scale):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20, 2)), scale * rng.normal(size=20)
    model, exact = fitted("squared", X, y), ExactProblem(X, y, "squared", 1)
    assert_true(model, exact, exact.optimum())
    assert model.certificate_.converged == (1e-100 < scale < 1e100)  # beyond that, its square is no float


@pytest.mark.parametrize("dual", [5.0, np.nextafter(1.0, 2), np.inf, np.nan])
def test_a_dual_above_the_primal_is_never_certified(dual):
    assert certificate_of(1.0, dual, 1e-6, False).to_dict() == {
        "status": "stalled",
        "primal": 1,
        "dual": 0,
        "gap": 1,
    }
    # Nor may one class's mistake fill another's gap.
    parts = [Bounds(None, None, 1.0, value, 0.0, False) for value in (dual, 0.5)]
    assert joint_certificate(parts, 1e-6, False).gap >= 0.75


@pytest.mark.parametrize(
    "options", [{"scale": "standard"}, {"scale": "unit"}, {"degree": 3, "scale": "standard"}]
)
@pytest.mark.parametrize("storage", STORAGES)
def test_a_lazy_view_is_certified_for_the_matrix_that_it_shows(options, storage, monkeypatch):
    monkeypatch.setattr("linlens.data.feature_map._STORED_VALUES", 0)
    monkeypatch.setattr("linlens.solve.design._LIGHT_VALUES", 0)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 2)) + np.array([50, 0])
    y = target_of(X - X.mean(0), 2, rng)
    model = LinearModel(LogisticRegression(10), **options).fit(storage(X), y)
    mapped = whole_matrix(model.view(storage(X)))
    exact = ExactProblem(mapped.toarray() if sparse.issparse(mapped) else mapped, y, "logistic", 10)
    assert_true(model.estimator_, exact, exact.optimum())


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("offset", [0, 1e6, 1.7e12])
def test_a_hard_margin_is_exactly_feasible(offset, storage):
    Z = np.random.default_rng(0).normal(size=(40, 3))
    X, sign = Z * [1e3, 1, 1] + [offset, 0, 0], np.sign(Z[:, 0] + Z[:, 1])
    model = LinearSVM(np.inf).fit(storage(X), sign)
    assert (sign * (exactly(X) @ exactly(model.coef_[0]) + model.intercept_[0])).min() >= 1
    assert model.certificate_.status == "certified"


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("seed", range(10))
def test_a_split_product_encloses_the_rational_one(seed, storage):
    rng, rational = np.random.default_rng(seed), np.frompyfunc(Fraction, 1, 1)
    terms, spread = rng.integers(1, 300), seed % 3 * 8
    A, B = (
        rng.normal(size=shape) * 10 ** rng.uniform(-spread, spread, shape)
        for shape in [(3, terms), (terms, 2)]
    )
    A[rng.random(A.shape) < 0.3] = 0
    low = A * 2.0**-54 * rng.normal(size=A.shape)
    found, truth = split_product(storage(A), storage(low), B), (rational(A) + rational(low)) @ rational(B)
    assert np.all(abs(rational(found.high) + rational(found.low) - truth) <= rational(found.radius))
    assert spread or np.all(found.radius < 1e-3 * UNIT * (abs(A) @ abs(B)))


@pytest.mark.parametrize("count", [1, 16, 17, 33, 1023, 5000])
def test_a_pairwise_sum_keeps_its_bound(count):
    terms = np.random.default_rng(count).random(count)
    truth = sum(map(Fraction, terms))
    assert abs(Fraction(pairwise_sum(terms)) - truth) <= pairwise_depth(count) * UNIT * truth


@pytest.mark.parametrize(
    ("shape", "stretch", "options"),
    [
        ((300, 2048), 1e7, {}),
        ((200, 3000), 1, {"tol": 1e-11}),
        ((6000, 100), 1e7, {"C": np.inf}),
        ((60, 4), 1, {"C": 1e30}),
    ],
)
def test_rows_on_the_margin_get_the_precision_that_they_need(shape, stretch, options):
    X = np.random.default_rng(0).normal(size=shape)
    X[:, 0] *= stretch
    assert fitted("hinge", X, X[:, 1] > 0, **options).certificate_.status == "certified"


def test_a_cost_that_underflows_or_overflows_is_never_silent():
    with pytest.warns(RuntimeWarning, match="below 2e-308"):
        Ridge(1e-300).fit(np.zeros((3, 1)), [1e100, -1e100, 1e150], [1, 1, 1e-30])
    for C, weight, reduction in ((5e307, 1, "sum"), (1, 1e308, "mean")):
        with pytest.raises(InputError, match="float64"):
            LinearSVM(C, reduction=reduction).fit(np.eye(4), [0, 1, 0, 1], np.full(4, weight))


def test_the_smallest_float_is_no_exact_fit():
    assert fitted("squared", np.zeros((3, 1)), np.array([0, 0, 5e-324])).certificate_.status == "stalled"


def test_balanced_weights_are_summed_exactly():
    """Without features, every intercept in [-1, 1] is optimal, and the objective is the total weight."""
    model = fitted(
        "hinge",
        np.zeros((100_000, 1)),
        np.arange(100_000) % 10 == 0,
        np.full(100_000, 0.1),
        class_weight="balanced",
    )
    assert model.certificate_.dual <= Fraction(0.1) * 100_000 <= model.certificate_.primal


def test_unit_rows_of_any_length_give_the_same_bounds(monkeypatch):
    monkeypatch.setattr("linlens.solve.design._LIGHT_VALUES", 0)
    monkeypatch.setattr("linlens.solve.proof._FEW_VALUES", 0)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 3))
    y = (X[:, 0] + rng.normal(size=30)) * 1e-125
    model = LinearModel(Ridge(), scale="unit").fit(X * 1e200, y)
    exact = ExactProblem(whole_matrix(model.view(X * 1e200)), y, "squared", 1)
    assert_true(model.estimator_, exact, exact.optimum())
