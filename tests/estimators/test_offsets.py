"""Scores keep their digits where a feature, such as a timestamp, lies far from zero."""

from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse

import linlens

RNG = np.random.default_rng(0)
TIME = np.round(RNG.uniform(0, 1000, 120))
Y = TIME / 1000 + 0.05 * RNG.normal(size=120) > 0.5


def timestamps(offset):
    return np.c_[offset + TIME, np.sin(TIME)]


def exact_scores(model, X):
    w, b = map(Fraction, model.coef_.ravel()), Fraction(float(np.ravel(model.intercept_)[0]))
    first, second = w
    return np.array([float(Fraction(u) * first + Fraction(v) * second + b) for u, v in X])


@pytest.mark.parametrize("store", [np.array, sparse.csr_array, lambda X: X[:1]])
def test_scores_are_those_of_exact_arithmetic(store):
    X = timestamps(1.7e15)
    model, ridge, rows = linlens.LogisticRegression().fit(X, Y), linlens.Ridge().fit(X, Y * 1.0), store(X)
    count = rows.shape[0]
    np.testing.assert_allclose(model.decision_function(rows), exact_scores(model, X)[:count], atol=1e-9)
    np.testing.assert_allclose(ridge.predict(rows), exact_scores(ridge, X)[:count], atol=1e-9)
    distances = model.signed_distance(rows) * np.linalg.norm(model.coef_)
    np.testing.assert_allclose(distances, exact_scores(model, X)[:count], atol=1e-9)


def test_a_few_rows_without_a_timestamp_do_not_cost_the_others_their_digits():
    X = timestamps(1.7e15)
    model = linlens.LogisticRegression().fit(X, Y)
    X[:20, 0] = 0
    np.testing.assert_allclose(model.decision_function(X), exact_scores(model, X), rtol=1e-12, atol=1e-9)


def test_a_probes_model_records_the_offset(tmp_path):
    linlens.save(linlens.probe(timestamps(1.7e9), Y, C=1, scale="none", nested=False).model, tmp_path / "m")
    model = linlens.load(tmp_path / "m")
    assert getattr(model, "estimator_", model).offset_ == pytest.approx([1.7e9, 0], rel=1e-6)


@pytest.mark.parametrize("scale", ["none", "standard"])
def test_a_layer_agrees_with_its_model_or_is_refused(scale):
    torch = pytest.importorskip("torch")
    from linlens.torch import to_linear

    model, X = linlens.LinearModel(linlens.LogisticRegression(), scale=scale), timestamps(1.7e9)
    found = to_linear(model.fit(X, Y))(torch.from_numpy(X)).detach().numpy()[:, 0]
    np.testing.assert_allclose(found, model.decision_function(X), atol=1e-6)
    with pytest.raises(linlens.InputError, match="Subtract the offset"):
        to_linear(model.fit(timestamps(1.7e15), Y))
