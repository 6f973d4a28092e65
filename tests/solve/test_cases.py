"""Small inputs that other tools get wrong, and public data with known optima."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_svmlight_file
from support.oracle import classifier, objective

from linlens import InputError, LinearSVM, LinearSVMCV, LogisticRegression, LogisticRegressionCV

HINGE_W, HINGE_B = [[8 / 9, 2 / 9]], -11 / 3
LOGISTIC_W, LOGISTIC_B, LOGISTIC_OPTIMUM = [[0.8386369359, 0.2998247998]], -3.984296406, 4.689894885788


@pytest.fixture
def table(cases):
    def read(name):
        values = np.genfromtxt(cases / name, delimiter=",", names=True)
        features = [column for column in values.dtype.names if column not in ("y", "weight")]
        X, y = np.column_stack([values[column] for column in features]), values["y"].astype(int)
        return (X, y, values["weight"]) if "weight" in values.dtype.names else (X, y)

    return read


def assert_optimum(model, optimum, rtol=1e-10):
    certificate = model.certificate_
    assert certificate.status == "certified"
    assert_allclose(certificate.primal, optimum, rtol=rtol)
    assert certificate.dual <= optimum * (1 + rtol)


@pytest.mark.parametrize("index_type", [None, np.int32, np.int64])
def test_the_control(table, cases, index_type):
    X, y = table("base12.csv")
    if index_type:
        X, y = load_svmlight_file(cases / "base12.svm")
        X.indices, X.indptr = X.indices.astype(index_type), X.indptr.astype(index_type)
    svm, logistic = LinearSVM().fit(X, y), LogisticRegression().fit(X, y)
    assert_allclose(svm.coef_, HINGE_W, rtol=1e-9)
    assert_allclose(svm.intercept_, HINGE_B, rtol=1e-9)
    assert_optimum(svm, 376 / 81)
    assert_allclose(logistic.coef_, LOGISTIC_W, rtol=1e-9)
    assert_allclose(logistic.intercept_, LOGISTIC_B, rtol=1e-9)
    assert_optimum(logistic, LOGISTIC_OPTIMUM)


@pytest.mark.parametrize("C", [1e4, 1e7, 1e10])
def test_a_large_c_takes_few_steps(table, C):
    model = LinearSVM(C=C).fit(*table("base12.csv"))
    assert_allclose(model.coef_, HINGE_W, rtol=1e-8)
    assert_allclose(model.intercept_, HINGE_B, rtol=1e-8)
    assert_optimum(model, 34 / 81 + 38 * C / 9)
    assert model.n_iter_ < 100


@pytest.mark.parametrize("single", [False, True])
def test_an_offset_changes_only_the_intercept(table, cases, single):
    X, y = table("base12_plus1e4.csv")
    X = np.load(cases / "base12_plus1e4_f32.npy") if single else X
    svm, logistic = LinearSVM().fit(X, y), LogisticRegression().fit(X, y)
    assert_allclose(svm.coef_, HINGE_W, rtol=1e-9)
    assert_optimum(svm, 376 / 81)
    assert_allclose(logistic.coef_, LOGISTIC_W, rtol=1e-9)
    assert_optimum(logistic, LOGISTIC_OPTIMUM)


@pytest.mark.parametrize(
    ("name", "loss", "C", "optimum"),
    [
        ("base12_x1_times1e6.csv", "hinge", 1, 4.61728395062),
        ("base12_x1_times1e6.csv", "logistic", 1, 4.631066105576),
        ("base12_timestamp.csv", "hinge", 1, 4.09699662213),
        ("base12_timestamp.csv", "logistic", 1, 4.150366951416),
        ("base12_times1e-5.csv", "logistic", 1e10, 4.689894885788e10),
        ("sep6_plus100.csv", "hinge", 1, 10 / 49),
        ("sep6_plus100.csv", "logistic", 1, 1.298063342439),
    ],
)
def test_awkward_scales(table, name, loss, C, optimum):
    X, y = table(name)
    model = classifier(loss, C=C).fit(X, y)
    assert_optimum(model, optimum, rtol=1e-9)
    assert_allclose(objective(model, X, y, loss, C), model.certificate_.primal, rtol=1e-12)


def test_the_intercept_is_not_penalised(table):
    assert_allclose(LinearSVM().fit(*table("sep6_plus100.csv")).intercept_, -615 / 7, rtol=1e-9)


def test_zero_weights_do_not_shift_the_support(table):
    model = LinearSVM().fit(*table("zero_weight_rows.csv"))
    assert_allclose(model.coef_, [[4 / 7, 2 / 7]], rtol=1e-9)
    assert_allclose(model.intercept_, -15 / 7, rtol=1e-9)
    assert model.support_.tolist() == [4, 5, 6]


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_a_class_without_weight_does_not_scramble_labels(table, loss):
    X, y, weights = table("zero_weight_class.csv")
    assert classifier(loss).fit(X, y, weights).predict(X).tolist() == [1, 1, 1, 1, 2, 2]


def test_class_weights_by_text_label(table):
    X, y = table("base12.csv")
    labels = np.where(y == y.max(), "2", "1")
    model = LinearSVM(class_weight={"1": 1, "2": 5}).fit(X, labels)
    assert_allclose(model.coef_, [[1, 1 / 3]], rtol=1e-9)
    assert_allclose(model.intercept_, -3, rtol=1e-9)
    assert_optimum(model, 68 / 9)
    assert set(model.predict(X)) == {"1", "2"}


@pytest.mark.parametrize("estimator", [LinearSVMCV, LogisticRegressionCV])
def test_a_class_missing_from_a_fold_is_named(table, estimator):
    with pytest.raises(InputError, match="Class 'rare' has 1 row"):
        estimator(cv=3).fit(table("base12.csv")[0], ["usual"] * 11 + ["rare"])


@pytest.mark.parametrize(
    ("train", "test", "optimum", "intercept", "right"),
    [
        ("heart_scale/heart_scale", None, 92.47337462, 1.049097, None),
        ("svmguide1/svmguide1", "svmguide1/svmguide1.t", 376.37652659, -5.873511, 3825),
        ("a9a/a9a.txt", "a9a/a9a.t", 11433.38723662, -1.564520, 13835),
    ],
)
def test_public_libsvm_data(data, train, test, optimum, intercept, right):
    X, y = load_svmlight_file(data / train)
    model = LinearSVM(tol=1e-11).fit(X, y)
    assert_optimum(model, optimum)
    assert_allclose(model.intercept_, intercept, atol=1e-6)
    if test:
        X_test, y_test = load_svmlight_file(data / test, n_features=X.shape[1])
        assert (model.predict(X_test) == y_test).sum() == right


def test_spambase(data):
    values = np.loadtxt(data / "spambase" / "spambase.data", delimiter=",", skiprows=1)
    assert_optimum(LinearSVM(tol=1e-11).fit(values[:, :-1], values[:, -1]), 882.64834525)
