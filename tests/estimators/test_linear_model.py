import json
import pickle

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, PolynomialFeatures, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from linlens import Hyperplane, InputError, LinearModel, LinearSVM, LogisticRegression, pool
from linlens.data.feature_map import FeatureMap
from linlens.estimators.ridge import Ridge
from linlens.rows import as_rows
from linlens.rows.views.rescaled import whole_matrix

X, Y = load_iris(return_X_y=True)


def standardised(values):
    return whole_matrix(FeatureMap.fit(as_rows(values), scale="standard").view(values))


@parametrize_with_checks([LinearModel(LogisticRegression(), scale="standard", degree=2)])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize(
    ("scale", "step"), [("none", None), ("standard", StandardScaler()), ("unit", Normalizer())]
)
def test_same_fit_as_a_pipeline(scale, step, degree, store):
    estimator = LogisticRegression(tol=1e-12)
    model = pickle.loads(pickle.dumps(LinearModel(estimator, scale=scale, degree=degree).fit(store(X), Y)))
    pipeline = make_pipeline(step, PolynomialFeatures(degree, include_bias=False), estimator).fit(X, Y)
    assert model.certificate_.primal == pytest.approx(estimator.certificate_.primal, rel=1e-10)
    np.testing.assert_allclose(model.predict_proba(store(X)), pipeline.predict_proba(X), atol=1e-6)
    np.testing.assert_allclose(
        Hyperplane.from_model(model).scores(store(X)), model.decision_function(X), atol=1e-9
    )


@pytest.mark.parametrize("estimator", [LogisticRegression(), LinearSVM(C=0.01)])
def test_a_lazy_fit_reaches_the_optimum_of_the_stored_expansion(estimator, monkeypatch):
    monkeypatch.setattr("linlens.data.feature_map._STORED_VALUES", 0)
    wide = np.random.default_rng(0).normal(size=(150, 18)).astype(np.float32)
    y = wide[:, :3].prod(axis=1) > 0
    lazy = LinearModel(estimator, degree=3).fit(wide, y)
    Z = PolynomialFeatures(3, include_bias=False).fit_transform(wide.astype(float))
    assert lazy.certificate_.primal == pytest.approx(estimator.fit(Z, y).certificate_.primal, rel=2e-6)
    found, right = Hyperplane.from_model(lazy).influence(wide), Hyperplane(lazy.coef_).influence(Z)
    np.testing.assert_allclose(found.contributions, right.contributions)
    np.testing.assert_allclose(found.patterns, right.patterns)


@pytest.mark.filterwarnings("ignore:Feature 0 is far from zero")
@pytest.mark.parametrize("stored_values", [0, 10**6])
@pytest.mark.parametrize("scale", ["none", "standard"])
def test_years_in_single_precision(scale, stored_values, monkeypatch):
    monkeypatch.setattr("linlens.data.feature_map._STORED_VALUES", stored_values)
    years = np.arange(1980, 2030, dtype=np.float32)[:, None]
    y = abs(years[:, 0] - 2003) < 10
    model = LinearModel(LogisticRegression(C=100), scale=scale, degree=3).fit(years, y)
    assert (model.certificate_.status, model.score(years, y)) == ("certified", 1)


@pytest.mark.parametrize("estimator", [LogisticRegression(), LinearSVM()])
def test_raw_powers_of_years_and_prices_get_advice_that_works(estimator):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"year": rng.integers(1980, 2025, 200), "price": rng.lognormal(12, 0.4, 200)})
    y = abs(table["year"] - 2003) < 10
    with pytest.warns(RuntimeWarning, match="'year' is far from zero.*'standard'"):
        assert LinearModel(estimator, degree=2).fit(table, y).score(table, y) < 0.7
    for degree in (2, 4):
        model = LinearModel(estimator, scale="standard", degree=degree).fit(table, y)
        assert model.certificate_.status == "certified"
        assert model.score(table, y) > 0.95


def test_pooling_with_a_mask():
    mask = np.arange(3) <= (Y[:, None] + 1) % 3
    tokens = np.where(mask[..., None], X[:, None] + np.arange(3)[:, None] / 10, np.nan)
    model, pooled = (
        LinearModel(LinearSVM(), pool="last").fit(tokens, Y, mask=mask),
        pool(tokens, "last", mask=mask),
    )
    np.testing.assert_allclose(
        model.signed_distance(tokens, mask=mask), LinearSVM().fit(pooled, Y).signed_distance(pooled)
    )
    assert 1 - model.margins(tokens, Y, mask=mask).wrong_side == pytest.approx(model.score(pooled, Y))


def test_a_regressor():
    target = X[:, 0] * X[:, 1]
    model = LinearModel(Ridge(C=1e6), scale="standard", degree=2).fit(X, target)
    assert model.score(X, target) == pytest.approx(1)
    assert not hasattr(model, "classes_")
    assert not hasattr(model, "predict_proba")
    assert hasattr(model, "decision_function") == hasattr(Ridge, "decision_function")


def test_a_search_over_the_degree():
    points = np.random.default_rng(0).normal(size=(120, 2))
    search = GridSearchCV(LinearModel(LinearSVM()), {"degree": [1, 2]}, cv=3).fit(
        points, points.prod(axis=1) > 0
    )
    assert search.best_params_ == {"degree": 2}
    assert Hyperplane.from_model(search).influence(points).top[0].name == "x0*x1"


def test_column_names():
    frame = pd.DataFrame(X[:, :2], columns=["age", "income"])
    model = LinearModel(LinearSVM(), degree=2).fit(frame, Y)
    assert model.get_feature_names_out().tolist() == ["age", "income", "age^2", "age*income", "income^2"]
    with pytest.raises(InputError, match="Column 0 of X is 'income'"):
        model.predict(frame[["income", "age"]])


def test_rounding_noise_is_not_scaled_up(cases):
    noise = np.load(cases / "one_ulp_f32.npy")
    for factor in (1, 2**40):
        assert abs(standardised(noise * np.float32(factor))).max() < 2e-7
    assert abs(standardised(np.array([[1], [1], [1.0078125]], ml_dtypes.bfloat16))).max() < 0.01
    assert standardised(noise.astype(np.float64)).std() == pytest.approx(1)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_a_constant_is_not_scaled_up_and_a_timestamp_is_scaled(store):
    scaled = standardised(store(np.c_[np.full(9999, 0.1), 1.7e9 + np.arange(9999) % 7]))
    assert scaled.std(axis=0) == pytest.approx([0, 1])


def test_dead_coordinates_stay_dead_and_small_units_do_not():
    scales = np.r_[1e-33, 1e-7, 1e-5, np.ones(61)]
    scaled = standardised(np.random.default_rng(0).normal(size=(100, 64)) * scales)
    assert scaled.std(axis=0)[:4] == pytest.approx([0, 0, 1, 1], abs=1e-6)
    assert standardised(X * [1e9, 1e9, 1e9, 1e-9]).std(axis=0) == pytest.approx(1)


def test_sparse_rows_stay_sparse():
    rows = sparse.csr_array(np.random.default_rng(0).poisson(0.05, (200, 50)).astype(float))
    scaled = standardised(rows)
    assert scaled.nnz == rows.nnz
    assert scaled.toarray().std(axis=0) == pytest.approx(1)
    y = np.arange(200) % 2
    fits = [
        LinearModel(LogisticRegression(tol=1e-12), scale="standard").fit(x, y) for x in (rows, rows.toarray())
    ]
    np.testing.assert_allclose(
        fits[0].decision_function(rows.toarray()), fits[1].decision_function(rows), atol=1e-5
    )


def test_unit_scaling_names_a_zero_row():
    with pytest.warns(RuntimeWarning, match="row 1"):
        FeatureMap(2, "unit").view([[3, 4], [0, 0]])


def test_the_state_is_plain_and_is_checked():
    feature_map = FeatureMap.fit(as_rows(X), scale="standard", degree=np.int64(2), pool=np.int64(0))
    settings, arrays = feature_map.state()
    again = FeatureMap.from_state(json.loads(json.dumps(settings)), arrays)
    np.testing.assert_array_equal(whole_matrix(again.view(X)), whole_matrix(feature_map.view(X)))
    for damaged in ({}, arrays | {"spread": np.zeros(4)}, arrays | {"center": np.zeros(3)}):
        with pytest.raises(InputError, match="scaling does not fit"):
            FeatureMap.from_state(settings, damaged)


@pytest.mark.parametrize("options", [{"scale": "standard"}, {"scale": "unit"}, {"degree": 2}])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_value_is_named_by_its_place_in_the_input(options, value):
    bad, model = X.copy(), LinearModel(LinearSVM(), **options).fit(X, Y)
    bad[5, 2] = value
    for call in (lambda: model.predict(bad), lambda: model.fit(bad, Y)):
        with pytest.raises(InputError, match=r"row 5, column 2 \(1 non-finite"):
            call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: LinearModel(LinearSVM(), scale="minmax").fit(X, Y), "scale is"),
        (
            lambda: LinearModel(LinearSVM(), degree=5).fit(np.ones((2, 768)), [0, 1]),
            "2,270,319,562,048 columns",
        ),
        (lambda: LinearModel(svm.LinearSVC()).fit(X, Y), "Pipeline"),
        (lambda: LinearModel(LinearSVM()).fit(X[:, None], Y), "pool"),
        (lambda: LinearModel(LinearSVM()).fit(X, Y, mask=np.ones((150, 1))), "nothing to pool"),
        (lambda: LinearModel(LinearSVM(), scale="standard").fit(X, Y, -np.ones(150)), "negative"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(InputError, match=message):
        call()
