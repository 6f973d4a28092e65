import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import linear_model, svm
from sklearn.datasets import load_iris
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from linlens import (
    Hyperplane,
    InputError,
    LinearModel,
    LinearSVM,
    LogisticRegression,
    PolynomialBasis,
    Ridge,
    probe,
)
from linlens.geometry.weights import unwrapped, weights_of

IRIS, SPECIES = load_iris(return_X_y=True)
NAMES = np.array(["setosa", "versicolor", "virginica"])[SPECIES]


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (linear_model.LogisticRegression(max_iter=1000), NAMES),
        (linear_model.RidgeClassifier(), SPECIES == 1),
        (svm.LinearSVC(fit_intercept=False), NAMES),
        (svm.SVC(kernel="linear"), SPECIES == 2),
        (make_pipeline(StandardScaler(), PolynomialBasis(), svm.LinearSVC()), NAMES),
    ],
)
@pytest.mark.parametrize("store", [np.asarray, pd.DataFrame])
def test_from_scikit_learn(model, y, store):
    X = store(IRIS)
    plane = pickle.loads(pickle.dumps(Hyperplane.from_model(model.fit(X, y))))
    np.testing.assert_allclose(plane.scores(X), model.decision_function(X), atol=1e-10)
    np.testing.assert_allclose(plane.signed_distance(X), plane.scores(X) / np.linalg.norm(plane.w, axis=-1))
    assert plane.margins(X, y).wrong_side == pytest.approx(1 - model.score(X, y))
    assert plane.influence(X).weights.shape == np.atleast_2d(plane.w).shape


@pytest.mark.parametrize(("outputs", "bias"), [(1, True), (2, False), (3, True)])
def test_from_a_torch_layer(outputs, bias):
    torch = pytest.importorskip("torch")
    layer, X = torch.nn.Linear(4, outputs, bias=bias).double(), torch.tensor(IRIS, requires_grad=True)
    plane, scores = Hyperplane.from_model(layer), layer(X).detach()
    torch.nn.init.zeros_(layer.weight)  # the hyperplane keeps its own copy
    np.testing.assert_allclose(plane.scores(X), scores.squeeze(1), atol=1e-12)
    predicted = scores.argmax(1) if outputs > 1 else scores[:, 0] > 0
    assert plane.margins(X, predicted).wrong_side == 0


def test_scores_are_float64_under_an_offset(cases):
    X = np.load(cases / "offset_line_f32.npy")
    np.testing.assert_allclose(Hyperplane([0.1, -0.1]).scores(X), np.arange(30) / 10, atol=1e-11)


def test_support_vectors_are_claimed_only_with_multipliers():
    y = SPECIES == 2
    exact = svm.SVC(kernel="linear").fit(sparse.csr_array(IRIS), y)
    assert Hyperplane.from_model(exact).margins(IRIS, y).support_vectors == len(exact.support_)
    other = Hyperplane.from_model(svm.LinearSVC().fit(IRIS, y))
    assert other.support is None
    assert other.margins(IRIS, y).support_vectors is None
    assert "support vector" not in str(other.margins(IRIS, y)).lower()


def test_rows_to_look_at():
    X, y = np.array([[4.0], [2.1], [-6], [1], [-1], [5]]), list("bbbbba")
    found = Hyperplane([0.5]).margins(X, y)
    assert [row.row for row in found.nearest[:2]] == [1, 3]
    assert [(r.row, r.label, r.prediction, r.distance) for r in found.worst] == [
        (2, "b", "a", -6),
        (5, "a", "b", -5),
        (4, "b", "a", -1),
    ]
    assert [(c.label, c.rows, c.wrong_side) for c in found.per_class] == [("a", 1, 1), ("b", 5, 0.4)]
    assert found.histogram.counts.sum(1).tolist() == [1, 5]
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["corridor"] == 4


def test_several_classes_are_measured_against_the_nearest_rival():
    plane = Hyperplane([[2, 0], [0, 2], [-2, 0]], classes=list("abc"))
    found = plane.margins([[3, 1], [1, 0.75], [2, 0]], list("aab"))
    assert (found.wrong_side, found.inside, found.beyond) == pytest.approx([1 / 3] * 3)
    assert found.hinge_loss == pytest.approx((0 + 0.5 + 5) / 3)
    assert found.worst[0].distance == pytest.approx(-(2**0.5))
    assert found.worst[0].distance == pytest.approx(plane.between("a", "b").signed_distance([[2, 0]])[0])
    assert (found.margin, found.per_class[2].rows, found.one_vs_rest) == (0.25, 0, ())


def test_a_one_vs_rest_model_shows_each_of_its_hyperplanes():
    model = svm.LinearSVC().fit(IRIS, SPECIES)
    found = Hyperplane.from_model(model).margins(IRIS, SPECIES)
    functional = np.where(SPECIES[:, None] == np.arange(3), 1, -1) * model.decision_function(IRIS)
    assert [c.hinge_loss for c in found.one_vs_rest] == pytest.approx((1 - functional).clip(0).mean(0))


def test_zero_weights_have_regions_but_no_distances():
    found = Hyperplane([0, 0], 0.5).margins(np.eye(2), [0, 1])
    assert (found.wrong_side, found.inside, found.margin, found.histogram) == (0.5, 0.5, np.inf, None)


def test_canonical_form():
    X, y = np.array([[0.0, 0], [4, 0], [9, 0]]), [-1, 1, 1]
    plane = Hyperplane([10, 0], -30).canonical(X, y)
    assert (plane.scores(X).tolist(), plane.margin, plane.corridor) == ([-3, 1, 6], 1, 2)
    with pytest.raises(InputError, match="Row 2 is on the wrong side"):
        plane.canonical(X, [-1, 1, -1])


def test_chance_angles_agree_with_simulation():
    d = 20
    found = Hyperplane(np.eye(d)[0]).angle_to(Hyperplane(np.eye(d)[0] + 3 * np.eye(d)[1]))
    random = np.random.default_rng(0).normal(size=(100_000, d))
    cosines = random[:, 0] / np.linalg.norm(random, axis=1)
    assert found.cosine == pytest.approx(0.1**0.5)
    assert found.random_cosine == pytest.approx(cosines.std(), rel=0.01)
    assert found.p_value == pytest.approx(np.mean(abs(cosines) >= found.cosine), abs=0.005)
    angles = np.quantile(np.degrees(np.arccos(cosines)), [0.025, 0.975])
    assert found.random_angle_degrees == pytest.approx(angles, abs=0.3)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("planes", [1, 3])
def test_influence_follows_the_formulas(store, planes):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(200, 5)) @ rng.normal(size=(5, 5))).clip(-1) + np.array([0, 0, 1, 0, 1e7])
    X[X < 0.1] = 0
    W = rng.normal(size=(planes, 5))
    found, S = Hyperplane(W).influence(store(X)), X @ W.T
    np.testing.assert_allclose(found.contributions, abs(X[:, None] * W).mean(0))
    np.testing.assert_allclose(found.standardized_weights, W * X.std(0))
    np.testing.assert_allclose(found.correlations, np.corrcoef(S.T, X.T)[:planes, planes:], atol=1e-7)
    patterns = np.cov(X.T) @ W.T @ np.linalg.inv(np.atleast_2d(np.cov(S.T)))
    np.testing.assert_allclose(found.patterns, patterns.T, atol=1e-7)


def test_influence_warns_of_a_suppressor_and_of_a_duplicate():
    signal, noise, other = np.random.default_rng(0).normal(size=(3, 2000))
    X = pd.DataFrame({"mixed": signal + noise, "noise": noise, "copy": signal + 0.1 * other})
    found = Hyperplane([1, -1, 0]).influence(X)
    assert [feature.name for feature in found.top] == ["mixed", "noise", "copy"]
    assert [feature.name for feature in found.top_patterns] == ["copy", "mixed", "noise"]
    suppressor, duplicate = found.warnings
    assert "noise has a standardised weight" in suppressor
    assert "copy has a correlation" in duplicate


@pytest.mark.parametrize("rows", [10, 100, 3000])
def test_influence_is_quiet_on_independent_features_of_one_scale(rows):
    rng = np.random.default_rng(rows)
    assert Hyperplane(rng.normal(size=30)).influence(rng.normal(size=(rows, 30))).warnings == ()


def test_a_hyperplane_is_itself_a_model():
    W, b, classes = weights_of(Hyperplane([1, 2], 3, classes=["no", "yes"]))
    assert (W.tolist(), b.tolist(), classes.tolist()) == ([[1, 2]], [3], ["no", "yes"])
    pipeline = make_pipeline(StandardScaler(), svm.LinearSVC()).fit(IRIS, NAMES)
    linear, preprocessing = unwrapped(Hyperplane.from_model(pipeline))
    np.testing.assert_allclose(linear.scores(preprocessing(IRIS)), pipeline.decision_function(IRIS))


def test_columns_in_another_order_are_refused():
    X = pd.DataFrame(IRIS, columns=list("abcd"))
    plane = Hyperplane.from_model(linear_model.RidgeClassifier().fit(X, SPECIES))
    with pytest.raises(InputError, match="Column 0 of X is 'd'"):
        plane.scores(X[list("dbca")])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Hyperplane([1, np.nan]), "NaN"),
        (lambda: Hyperplane([1, 2], [1, 2]), "one b for each"),
        (lambda: Hyperplane([1, 2], classes=[1, 1]), "2 different labels"),
        (lambda: Hyperplane.from_model(svm.LinearSVC()), "Fit it first"),
        (lambda: Hyperplane.from_model(svm.SVC().fit(IRIS, SPECIES)), "no weights"),
        (lambda: Hyperplane.from_model(svm.SVC(kernel="linear").fit(IRIS, SPECIES)), "each pair"),
        (lambda: weights_of(make_pipeline(StandardScaler(), svm.LinearSVC()).fit(IRIS, NAMES)), "transforms"),
        (lambda: Hyperplane([1, 2]).scores(IRIS), "4 features"),
        (lambda: Hyperplane([1, 0]).scores([[1, 2], [3, np.inf]]), "row 1, column 1"),
        (lambda: Hyperplane([1, 0]).influence([[1, 2], [3, np.nan]]), "row 1, column 1"),
        (lambda: Hyperplane([1, 2]).margins(np.ones((2, 2, 2)), [0, 1]), "pool"),
        (lambda: LinearSVM().fit(IRIS, NAMES).signed_distance(IRIS[None]), "pool"),
        (lambda: Hyperplane([1, 2]).scores(np.ones((2, 2, 4))), "4 features"),
        (lambda: Hyperplane([1]).margins([[1], [2]], [0]), "one label for each"),
        (lambda: Hyperplane([1]).margins([[1], [2]], [0, np.nan]), "2 classes"),
        (lambda: Hyperplane([1]).margins([[1], [2]], ["a", "a"]), "classes="),
        (lambda: Hyperplane([1], classes=["0", "1"]).margins([[1], [2]], [0, 1]), "type and spelling"),
        (lambda: Hyperplane([1, 2]).angle_to([0, 0]), "zero vector"),
        (lambda: Hyperplane(np.eye(3)).angle_to([1, 0, 0]), "between"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (svm.LinearSVC(), NAMES),
        (make_pipeline(StandardScaler(), LogisticRegression()), NAMES == "virginica"),
        (LinearModel(LinearSVM(), scale="unit", degree=2), NAMES),
        (LogisticRegression(), np.where(IRIS[:, :2] > [5, 3], "long", "short")),
        (Ridge(), IRIS[:, 0] ** 2),
        (linear_model.Ridge(), IRIS[:, :2] ** 2),
    ],
)
def test_predictions_are_the_models_and_keep_the_leading_axes(model, y):
    plane, expected = Hyperplane.from_model(model.fit(IRIS, y)), model.predict(IRIS)
    assert plane.predict(IRIS) == pytest.approx(expected)
    for method in (plane.predict, plane.scores, plane.signed_distance):
        flat = method(IRIS)
        assert method(IRIS.reshape(5, 3, 10, 4)) == pytest.approx(flat.reshape(5, 3, 10, *flat.shape[1:]))
        assert method(IRIS[7].tolist()) == pytest.approx(flat[7])
        assert np.shape(method(IRIS[7])) == flat.shape[1:]


def test_predictions_follow_a_threshold_and_a_pooling():
    model = LogisticRegression().fit(IRIS, SPECIES == 1)
    model.threshold_ = -1.5
    np.testing.assert_array_equal(
        Hyperplane.from_model(model).predict(IRIS), model.decision_function(IRIS) > -1.5
    )
    assert Hyperplane([1, 0]).predict([[2, 0], [0, 5], [-1, 0]]).tolist() == [1, 0, 0]
    tokens = IRIS.reshape(30, 5, 4)
    pooling = LinearModel(LinearSVM(), pool="mean", scale="standard").fit(tokens, NAMES[::5])
    plane = Hyperplane.from_model(pooling)
    np.testing.assert_array_equal(plane.predict(tokens), pooling.predict(tokens))
    np.testing.assert_allclose(plane.in_raw_units().scores(tokens).mean(1), plane.scores(tokens))


def test_each_row_has_its_hinge_loss_and_region():
    y = np.array([1, -1, 1, 1, -1, -1, 1])
    found = Hyperplane([1]).margins((y * [2, 1, 0.4, -0.5, 0.3, -1.1, 0])[:, None], y)
    np.testing.assert_allclose(found.hinge_losses, [0, 0, 0.6, 1.5, 0.7, 2.1, 1])
    assert " ".join(found.regions) == "beyond beyond inside wrong_side inside wrong_side inside"
    assert "functional_margins" not in found.to_dict()


UNITS = IRIS * [100, 1, 0.01, 5] + 3


@pytest.mark.parametrize(
    "model",
    [
        LinearModel(LogisticRegression(), scale="standard"),
        make_pipeline(StandardScaler(with_mean=False), "passthrough", StandardScaler(), LinearSVM()),
    ],
)
def test_raw_and_scaled_weights_are_never_mixed_in_silence(model):
    plane = Hyperplane.from_model(model.fit(UNITS, SPECIES == 1))
    raw = plane.in_raw_units()
    np.testing.assert_allclose(UNITS @ raw.w + raw.b, model.decision_function(UNITS))
    for one, other in ((plane, raw.w), (plane, raw), (raw, model)):
        with pytest.raises(InputError, match="different units"):
            one.angle_to(other)
        assert one.angle_to(other, space="mapped").cosine < 0.9
        assert one.angle_to(other, space="raw").cosine == pytest.approx(1)
    assert plane.angle_to(model).cosine == plane.angle_to(plane.w, space="mapped").cosine == pytest.approx(1)


def test_a_probes_direction_is_its_hyperplane_in_raw_units():
    result = probe(UNITS, SPECIES == 1, scale="standard", C=1)
    assert Hyperplane.from_model(result.model).angle_to(
        result.direction(), space="raw"
    ).cosine == pytest.approx(1)


def test_other_preprocessing_has_no_raw_units():
    scaled = Hyperplane.from_model(make_pipeline(MinMaxScaler(), LinearSVM()).fit(UNITS, SPECIES == 1))
    unit = Hyperplane.from_model(LinearModel(LinearSVM(), scale="unit").fit(IRIS, SPECIES == 0))
    with pytest.raises(InputError, match="different units"):
        scaled.angle_to(unit)
    assert unit.angle_to(unit.w).cosine == pytest.approx(1)
    for plane in (scaled, unit):
        with pytest.raises(InputError, match="no raw units"):
            plane.in_raw_units()


def test_shap_is_told_that_the_weights_are_for_scaled_features():
    model = LinearModel(LinearSVM(), scale="standard").fit(UNITS, SPECIES == 1)
    with pytest.raises(InputError, match="in_raw_units"):
        eval("model.coef_", {"__name__": "shap.explainers._linear", "model": model})
    assert model.coef_ is model.estimator_.coef_
