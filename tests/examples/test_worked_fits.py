"""Fits with known outcomes."""

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from support.torch_threads import one_torch_thread  # noqa: F401

from linlens import (
    Hyperplane,
    LinearModel,
    LinearSVM,
    LogisticRegression,
    NotSeparableError,
    PolynomialBasis,
    RadialBasis,
)

PROBLEM = {"loss": "hinge", "C": 2, "reduction": "mean"}
XOR, XOR_LABELS = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), np.array([-1, 1, 1, -1])


def between(low, high):
    """A range that was seen over 20 seeds, with a tenth more on each side for a seed that was not."""
    return pytest.approx((low + high) / 2, abs=0.6 * (high - low))


def two_clouds():
    y = np.repeat([-1, 1], 200)
    return np.random.default_rng(0).normal(scale=0.7, size=(400, 2)) + np.outer(y, [2, 1.5]), y


def planted(feature=0, factor=1):
    """The direction, and training and held-out rows in which one feature has another unit."""
    rng, w = np.random.default_rng(0), np.zeros(100)
    w[[7, 42, 81]] = 2, -1.5, 0.8
    X = rng.normal(size=(4000, 100))
    y = np.sign(X @ w + 0.15 * rng.normal(size=4000))
    X[:, feature] *= factor
    return w, (X[:3000], y[:3000]), (X[3000:], y[3000:])


def test_two_clouds_keep_a_hinge_loss_when_all_are_right():
    X, y = two_clouds()
    svm = LinearSVM(reduction="mean").fit(X, y)
    assert svm.certificate_.primal == between(0.160, 0.180)
    assert Hyperplane.from_model(svm).norm == between(0.46, 0.49)
    assert svm.score(X, y) >= 0.997
    assert svm.margins(X, y).hinge_loss == between(0.049, 0.068)


def test_a_planted_direction_is_found():
    w, train, test = planted()
    svm = LinearSVM(**PROBLEM).fit(*train)
    plane = Hyperplane.from_model(svm)
    assert plane.angle_to(w).cosine == between(0.974, 0.984)
    assert plane.norm == between(0.825, 0.837)
    assert svm.score(*test) == between(0.91, 0.95)
    assert svm.margins(*test).inside == between(0.67, 0.74)
    assert [feature.feature for feature in plane.influence(train[0], top=3).top] == [7, 42, 81]


@pytest.mark.usefixtures("one_torch_thread")
def test_a_huge_noise_feature_defeats_adam_but_not_the_optimum():
    torch = pytest.importorskip("torch")
    from linlens.torch import LinearSVMHead, svm_objective

    _, train, test = planted(99, 1000)
    torch.manual_seed(0)
    X, y, head = torch.tensor(train[0]), torch.tensor(train[1]), LinearSVMHead(100).double()
    adam, late = torch.optim.Adam(head.parameters(), lr=0.05), []
    for step in range(1500):
        adam.zero_grad()
        objective = svm_objective(head(X), y, head.weight, **PROBLEM)
        objective.backward()
        if step >= 1400:
            late.append((objective.item(), Hyperplane.from_model(head)))
        adam.step()
    # Adam ends in a limit cycle, and in float32 rounding decides which. In float64 the path is reproducible:
    # these medians are those of Adam written out in NumPy, from the same start. Over 20 seeds it
    # gives accuracies of 0.53 to 0.69 and objectives of 1.8 to 7.3.
    objectives, planes = zip(*late, strict=True)
    accuracies = [1 - plane.margins(*test).wrong_side for plane in planes]
    assert np.median(accuracies) == pytest.approx(0.587, abs=0.005)
    assert np.median(objectives) == pytest.approx(2.783, abs=0.01)
    objective, plane = late[-1]
    audit = plane.audit(*train, **PROBLEM)
    assert 1 - audit.optimum.margins(*test).wrong_side == between(0.92, 0.95)
    assert audit.certificate.primal == pytest.approx(1.2, abs=0.05)
    assert audit.objective == pytest.approx(objective, rel=1e-4)
    assert audit.optimal is False


def test_a_tiny_signal_feature_defeats_the_optimum_itself():
    _, train, test = planted(7, 0.001)
    svm = LinearSVM(**PROBLEM).fit(*train)
    assert svm.score(*test) == between(0.69, 0.73)
    assert Hyperplane.from_model(svm).audit(*train, **PROBLEM).optimal


@pytest.mark.parametrize(("feature", "factor"), [(99, 1000), (7, 0.001)])
def test_standardising_mends_both(feature, factor):
    _, train, test = planted(feature, factor)
    assert LinearModel(LinearSVM(**PROBLEM), scale="standard").fit(*train).score(*test) == between(0.91, 0.95)


def test_xor_has_no_linear_signal():
    assert LinearSVM(reduction="mean").fit(XOR, XOR_LABELS).coef_ == pytest.approx(0, abs=1e-7)
    with pytest.raises(NotSeparableError):
        LinearSVM(C=np.inf).fit(XOR, XOR_LABELS)


def test_noise_features_separate_xor_and_mean_nothing():
    rng = np.random.default_rng(0)
    svm = LinearSVM(reduction="mean").fit(seen := np.c_[XOR, rng.normal(size=(4, 998))], XOR_LABELS)
    fresh = np.c_[np.tile(XOR, (250, 1)), rng.normal(size=(1000, 998))]
    assert svm.score(seen, XOR_LABELS) == 1
    assert svm.score(fresh, np.tile(XOR_LABELS, 250)) == pytest.approx(0.5, abs=0.05)


def test_the_product_separates_xor():
    own_map = FunctionTransformer(lambda X: np.c_[X, X[:, 0] * X[:, 1]])
    for basis in (PolynomialBasis(interaction_only=True), own_map):
        model = make_pipeline(basis, LinearSVM(C=np.inf)).fit(XOR, XOR_LABELS)
        plane = Hyperplane.from_model(model)
        assert (*plane.w, plane.b) == pytest.approx((2, 2, -4, -1))
        assert plane.scores(XOR) == pytest.approx([-1, 1, 1, -1])


def test_the_monomials_and_their_number():
    names = PolynomialBasis(include_bias=True).fit(XOR).get_feature_names_out(["x1", "x2"])
    assert names.tolist() == ["1", "x1", "x2", "x1^2", "x1*x2", "x2^2"]
    assert PolynomialBasis(3, include_bias=True).fit(np.ones((1, 100))).n_output_features_ == 176_851


def test_a_rotated_ellipse_needs_the_cross_term():
    X = np.random.default_rng(0).uniform(-2, 2, (300, 2))
    y = (X[:, 0] + X[:, 1]) ** 2 / 6 + (X[:, 0] - X[:, 1]) ** 2 < 1
    assert LinearModel(LinearSVM(C=np.inf), degree=2).fit(X, y).score(X, y) == 1
    with pytest.raises(NotSeparableError):
        LinearSVM(C=np.inf).fit(np.c_[X, X**2], y)


def test_the_radial_basis_separates_a_disc_from_a_ring():
    rng, y = np.random.default_rng(0), np.repeat([0, 1], 100)
    points = (rng.random(200) + 1.5 * y) * np.exp(2j * np.pi * rng.random(200))
    X = np.c_[points.real + 3, points.imag]
    assert make_pipeline(RadialBasis(), LinearSVM(C=np.inf)).fit(X, y).score(X, y) == 1
    assert LinearSVM().fit(X, y).score(X, y) < 0.8


def test_the_logistic_loss_stays_convex_after_expansion():
    rng, (X, y) = np.random.default_rng(0), two_clouds()
    Z = PolynomialBasis(3).fit_transform(X)
    for u, v in rng.normal(size=(3, 2, 9)):
        at = [Hyperplane(w).audit(Z, y, loss="logistic", C=1).objective for w in (u, (u + v) / 2, v)]
        assert at[1] <= (at[0] + at[2]) / 2
    assert LogisticRegression().fit(Z, y).certificate_.status == "certified"


def test_degree_four_overfits_a_small_linear_problem():
    rng = np.random.default_rng(0)
    gains = []
    for X in rng.normal(size=(5, 2040, 2)):
        y = X.sum(axis=1) + rng.normal(size=2040) > 0
        line, curve = (LinearModel(LogisticRegression(C=1e3), degree=p).fit(X[:40], y[:40]) for p in (1, 4))
        gains.append([curve.score(X[s], y[s]) - line.score(X[s], y[s]) for s in (slice(40), slice(40, None))])
    on_training, on_held_out = np.mean(gains, axis=0)
    assert on_training > 0.05
    assert on_held_out < -0.05


def test_the_hard_margin_is_canonical_and_rests_on_its_support_vectors():
    X, y = two_clouds()
    svm = LinearSVM(C=np.inf).fit(X, y)
    plane, found = Hyperplane.from_model(svm), svm.margins(X, y)
    assert (y * plane.scores(X)).min() == pytest.approx(1)
    assert (y * svm.signed_distance(X)).min() == pytest.approx(plane.margin) == plane.corridor / 2
    assert (found.beyond, found.support_vectors) == (1, len(svm.support_))
    assert Hyperplane(5 * plane.w, 5 * plane.b).canonical(X, y).w == pytest.approx(plane.w)
    again = Hyperplane.from_model(LinearSVM(C=np.inf).fit(X[svm.support_], y[svm.support_]))
    assert (*again.w, again.b) == pytest.approx((*plane.w, plane.b))


def test_in_logistic_regression_every_row_has_a_say():
    X, y = (values[::20] for values in two_clouds())
    whole = LogisticRegression(tol=1e-12).fit(X, y)
    assert whole.margins(X, y).support_vectors is None
    for row in range(len(X)):
        without = LogisticRegression(tol=1e-12).fit(np.delete(X, row, axis=0), np.delete(y, row))
        assert abs(without.coef_ - whole.coef_).max() > 1e-5
