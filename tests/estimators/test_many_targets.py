"""Many targets in one fit, against Clarabel, algebra and fits of one column at a time."""

import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn.exceptions import ConvergenceWarning, DataConversionWarning
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import KFold, cross_val_score
from support import storages
from support.oracle import LOSSES, Reference, classifier, objective

import linlens
from linlens import InputError, LinearModel, LinearSVMCV, LogisticRegression, LogisticRegressionCV, Ridge
from linlens.data.many_targets import matrix_target
from linlens.estimators.persistence import as_estimator, as_record
from linlens.fitting.options import FitOptions
from linlens.fitting.training import checked_problem
from linlens.rows import as_rows
from linlens.solve import select_c, select_each
from linlens.solve.second_moments import bounds_from, second_moments


def sample(n=300, d=8, targets=4, missing=0.0, seed=0):
    """Features, numbers, and labels of different prevalence."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    numbers = X @ rng.standard_normal((d, targets)) / np.sqrt(d) + 0.5 * rng.standard_normal((n, targets))
    labels = (numbers > np.linspace(0, 1.2, targets)).astype(int)
    if missing:
        gaps = rng.random(labels.shape) < np.linspace(0, missing, targets)
        numbers, labels = np.where(gaps, np.nan, numbers), np.where(gaps, np.nan, labels)
    return X, numbers, labels


def columns(Y):
    return [(output, ~np.isnan(y), y[~np.isnan(y)]) for output, y in enumerate(Y.T)]


def one_target(model, output):
    return as_estimator(as_record(model).part(output))


def closed_form(X, y, C, weights, fit_intercept=True):
    mean, level = (np.average(values, axis=0, weights=weights) * fit_intercept for values in (X, y))
    Z = np.sqrt(2 * C * weights)[:, None] * np.column_stack([X - mean, y - level])
    w = np.linalg.lstsq(np.vstack([Z[:, :-1], np.eye(len(mean))]), np.append(Z[:, -1], 0 * mean))[0]
    return w, level - mean @ w, 0.5 * w @ w + C * weights @ ((X - mean) @ w - (y - level)) ** 2


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("tol", "fit_intercept"), [(1e-6, True), (1e-5, True), (1e-5, False)])
def test_each_certificate_holds_clarabels_optimum(loss, tol, fit_intercept):
    (X, _, Y), weights = sample(missing=0.4), np.random.default_rng(1).integers(0, 4, 300) * 1.0
    model = classifier(loss, C=3, tol=tol, fit_intercept=fit_intercept).fit(X, Y, weights)
    assert model.coef_.shape == (4, 8) and model.certificate_.status == "certified"
    for output, known, y in columns(Y):
        proof, problem = model.certificates_[output], (X[known], y, loss, 3, weights[known])
        assert proof.status == "certified" and proof.gap <= tol
        assert proof.dual <= Reference(*problem, fit_intercept).optimum
        assert proof.dual <= objective(one_target(model, output), *problem) <= proof.primal


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    "options", [{}, {"class_weight": "balanced", "reduction": "mean", "C": 50}, {"class_weight": {1: 3}}]
)
@pytest.mark.parametrize("shape", [(150, 5), (1200, 40), (150, 400)])
def test_the_fits_are_those_of_each_column_alone(loss, options, shape):
    X, _, Y = sample(*shape, missing=0.7)
    model = classifier(loss, **options).fit(X, Y)
    for output, known, y in columns(Y):
        alone = classifier(loss, **options).fit(X[known], y)
        assert model.certificates_[output].primal == pytest.approx(alone.certificate_.primal, rel=2e-6)
        assert_allclose(model.coef_[output], alone.coef_[0], atol=3e-3 * np.sqrt(alone.certificate_.primal))


@pytest.mark.parametrize("loss", ["logistic", "squared_hinge"])
def test_sparse_weights_are_those_of_each_column_alone(loss):
    X, _, Y = sample(d=30, missing=0.3)
    model = classifier(loss, C=0.1, l1_ratio=1).fit(X, Y)
    for output, known, y in columns(Y):
        alone = classifier(loss, C=0.1, l1_ratio=1).fit(X[known], y)
        assert_array_equal(model.coef_[output] == 0, alone.coef_[0] == 0)
        assert model.certificates_[output].primal == pytest.approx(alone.certificate_.primal, rel=2e-6)


@pytest.mark.parametrize(
    "awkward",
    [
        lambda X: (X * np.logspace(-3, 4, 40)).astype(np.float32),
        lambda X: X + np.append(1.7e12, np.zeros(39)),
        lambda X: sparse.csr_array(X * (X > 1)),
        lambda X: np.tile(X[:, :4], 10) * 100,
    ],
)
def test_awkward_features_are_still_certified(awkward):
    X, numbers, Y = sample(1000, 40, missing=0.2)
    X = awkward(X)
    for estimator, targets in ((LogisticRegression(100), Y), (Ridge(100), numbers)):
        proofs = estimator.fit(X, targets).certificates_
        for output, known, y in columns(targets):
            alone = estimator.fit(X[known], y).certificate_
            assert proofs[output].status == "certified"
            assert max(proofs[output].dual, alone.dual) <= min(proofs[output].primal, alone.primal)


@pytest.mark.parametrize("shape", [(200, 6), (30, 80)])
@pytest.mark.parametrize("missing", [0, 0.7])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_ridge_is_the_closed_form(shape, missing, fit_intercept, form):
    X, Y, _ = sample(*shape, missing=missing)
    X, Y, weights = X + 3, Y + 100, np.random.default_rng(1).integers(0, 4, len(X)) * 1.0
    model = Ridge(2, fit_intercept=fit_intercept).fit(form(X), Y, weights)
    for output, known, y in columns(Y):
        w, b, optimum = closed_form(X[known], y, 2, weights[known], fit_intercept)
        assert_allclose([*model.coef_[output], model.intercept_[output]], [*w, b], atol=1e-7)
        proof = model.certificates_[output]
        assert proof.status == "certified" and proof.dual <= optimum <= proof.primal


def test_ridge_targets_that_are_met_exactly_or_constant_are_certified():
    X, noisy, _ = sample()
    Y = np.column_stack([X @ np.arange(8), X[:, 0] + 1e6, np.full(300, 0.1), 0 * X[:, 0], noisy[:, 0]])
    for y in (X[:, 0] + 1e9, np.column_stack([X[:, 0] + 1e9, Y])):  # no float64 intercept is near enough
        with pytest.warns(ConvergenceWarning, match="within 4e-06 of the optimum"):
            Ridge(1e10).fit(X, y)
    model = Ridge(1e10).fit(X, Y)
    assert [proof.status for proof in model.certificates_] == ["certified"] * 5
    assert_allclose(model.predict(X)[:, :4], Y[:, :4], rtol=1e-9, atol=1e-9)


def exact_ridge(X, y, cost, w, b):
    """The objective at (w, b) and its minimum, in rational arithmetic."""
    rational = np.vectorize(Fraction, otypes=[object])
    A, y, cost = rational(np.column_stack([X, np.ones(len(X))])), rational(y), rational(cost)
    system = np.column_stack([(A.T * cost) @ A, (A.T * cost) @ y])
    for j in range(len(w)):
        system[j, j] += Fraction(1, 2)
    for j in range(len(system)):
        system[j] /= system[j, j]
        system -= np.outer(system[:, j] * (np.arange(len(system)) != j), system[j])
    thetas = rational(np.append(w, b)), system[:, -1]
    return [theta[:-1] @ theta[:-1] / 2 + cost @ (A @ theta - y) ** 2 for theta in thetas]


@pytest.mark.parametrize("seed", range(24))
def test_bounds_from_second_moments_hold_in_exact_arithmetic(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((20, 3)) * 10.0 ** rng.integers(-4, 5, 3) + rng.choice([0, 50, 1.7e12], 3)
    Y = X @ rng.standard_normal((3, 3)) + rng.standard_normal((20, 3)) * 10.0 ** rng.integers(-8, 2, 3)
    Y[rng.random(Y.shape) < np.array([0, 0.2, 0.6]) * (seed % 2)] = np.nan
    C, weights = 10.0 ** rng.integers(-4, 8), rng.random(20)
    problem = checked_problem(as_rows(X), Y, weights, FitOptions("squared", C))
    design, groups, cost = problem.design, problem.sharing_weights(), problem.cost.reshape(20, -1)
    optima = [closed_form(X[known], y, C, weights[known]) for _, known, y in columns(Y)]
    for group, moments in zip(
        groups, second_moments(design, problem.target.values, cost, groups), strict=True
    ):
        for noise in (0, 1e-9, 1e-2):
            coef, intercept = (np.array([optima[t][part] for t in group]) for part in (0, 1))
            coef = coef * (1 + noise * rng.standard_normal(coef.shape))
            for t, bounds in zip(group, bounds_from(moments, design, coef, intercept), strict=True):
                own = problem.against_rest(t)
                value, optimum = exact_ridge(X, own.target.values, own.cost, bounds.coef[0], bounds.intercept)
                assert bounds.dual <= optimum <= value <= bounds.primal


@pytest.mark.parametrize("kind", ["map float16", "cpu tensor float32", "npy shards float32"])
def test_every_storage_shares_its_passes(kind, tmp_path):
    X = storages.features(1500, 24)
    _, numbers, Y = sample(1500, 24, targets=20, missing=0.2)
    Y = np.where(np.isnan(Y), np.nan, X[:, :20] + numbers > X[:, :20].mean(0))
    rows = storages.LOCAL_KINDS[kind](X, tmp_path)
    for estimator, targets in (
        (LogisticRegression(), Y),
        (classifier("squared_hinge"), Y),
        (Ridge(), numbers),
    ):
        expected = [proof.primal for proof in estimator.fit(X, targets).certificates_]
        one = estimator.fit(rows, targets[:, 0]).work_.passes
        assert_allclose([each.primal for each in estimator.fit(rows, targets).certificates_], expected, 2e-6)
        in_memory_svm = "tensor" in kind and hasattr(estimator, "loss")
        assert in_memory_svm or estimator.work_.passes < 20 * one / 2


def test_predictions_have_a_column_for_each_target():
    X, numbers, Y = sample()
    model = pickle.loads(pickle.dumps(LinearModel(LogisticRegression(), scale="standard").fit(X, Y)))
    scores = model.decision_function(X)
    assert scores.shape == Y.shape and len(model.certificates_) == 4
    assert_array_equal(model.predict(X), (scores > 0).astype(int), strict=True)
    assert_allclose(model.predict_proba(X), special.expit(scores))
    assert model.score(X, Y) == pytest.approx(accuracy_score(Y, model.predict(X)))
    ridge = Ridge().fit(X, numbers)
    assert ridge.score(X, numbers) == pytest.approx(r2_score(numbers, ridge.predict(X)))
    assert cross_val_score(LogisticRegression(), X, Y[:, :2], scoring="roc_auc").min() > 0.7
    assert_array_equal(
        LogisticRegression().fit(X, sparse.csr_array(Y)).coef_, LogisticRegression().fit(X, Y).coef_
    )


def test_scores_leave_missing_labels_out():
    X, numbers, Y = sample(missing=0.5)
    ridge, model = Ridge().fit(X, numbers), LogisticRegression().fit(X, Y)
    separate = [r2_score(y, ridge.predict(X)[known, t]) for t, known, y in columns(numbers)]
    assert ridge.score(X, numbers) == pytest.approx(np.mean(separate))
    assert model.score(X, Y) == pytest.approx(np.mean(((model.predict(X) == Y) | np.isnan(Y)).all(1)))


def test_a_frame_keeps_its_names_and_labels():
    X, _, Y = sample(targets=2)
    frame = pd.DataFrame(
        {"number": np.where(Y[:, 0], "Sing", "Plur"), "tense": np.where(Y[:, 1], "Pres", "Past")}
    )
    frame.loc[:20, "tense"] = None
    model = LogisticRegression().fit(X, frame)
    assert model.target_names_.tolist() == ["number", "tense"]
    assert model.classes_.tolist() == [["Plur", "Sing"], ["Past", "Pres"]]
    assert set(model.predict(X)[:, 1]) == {"Past", "Pres"} and model.score(X, frame) > 0.6
    with pytest.raises(InputError, match="expected those of training"):
        model.score(X, frame[["tense", "number"]])
    assert not hasattr(model.fit(X, Y[:, 0]), "certificates_") and not hasattr(model, "target_names_")


def test_one_column_is_one_target_and_one_hot_gets_a_note():
    X, numbers, Y = sample()
    with pytest.warns(DataConversionWarning):
        assert Ridge().fit(X, numbers[:, :1]).predict(X).shape == (300,)
    with pytest.warns(UserWarning, match="may be one-hot classes"):
        assert LogisticRegression().fit(X, np.eye(4)[numbers.argmax(1)]).predict(X).shape == Y.shape


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (np.full(300, 7), "Column 2 of y has only one class"),
        (np.arange(300) % 3, "Column 2 of y has 3 different labels"),
        (np.full(300, np.nan), "Column 2 of y is missing in every row"),
        (np.append(np.inf, np.arange(299) % 2), "inf at row 0, column 2"),
        (np.arange(300) == 0, "Column 2 of y has only one class among the rows with positive weight"),
    ],
)
def test_a_bad_column_is_named(column, message):
    X, _, Y = sample(targets=2)
    with pytest.raises(InputError, match=message):
        LogisticRegression().fit(X, np.column_stack([Y, column]), np.arange(300) > 0)


def test_a_target_that_falls_short_is_named():
    X, _, Y = sample(2000, 30)
    with pytest.warns(ConvergenceWarning, match=r"Column 0 of y \(and 3 more"):
        model = LogisticRegression(max_iter=2).fit(X, Y)
    assert model.certificate_.status == "max_iter"
    assert model.set_params(max_iter=100, warm_start=True).fit(X, Y).certificate_.status == "certified"
    assert model.fit(X, Y).n_iter_[0] <= 1


def test_no_penalty_holds_for_each_target():
    X, _, Y = sample()
    model = LogisticRegression(np.inf).fit(X, Y)
    assert [proof.status for proof in (model.certificate_, *model.certificates_)] == ["stationary"] * 5
    assert_allclose(model.coef_[3], LogisticRegression(np.inf).fit(X, Y[:, 3]).coef_[0])
    with pytest.raises(linlens.NoFiniteOptimumError, match=r"^Column 1 of y: "):
        model.fit(X, np.column_stack([Y[:, 0], X[:, 0] > 0]))


@pytest.mark.parametrize(
    "options",
    [{}, {"scoring": "log_loss", "reduction": "mean"}, {"l1_ratio": 1.0}, {"loss": "squared_hinge"}],
)
def test_each_target_chooses_the_c_that_it_would_alone(options):
    X, _, Y = sample(d=30, targets=3, missing=0.3)
    Y[:, 0], Y[:, 1] = X[:, 0] + X[:, 1] > 0, np.random.default_rng(2).random(300) < 0.4
    make, folds = LinearSVMCV if "loss" in options else LogisticRegressionCV, list(KFold(3).split(X))
    model = make([0.01, 0.3, 100], cv=folds, **options).fit(X, Y)
    assert model.scores_.shape == (3, 3, 3) and len(set(model.C_)) > 1
    for output, known, _ in columns(Y):
        alone = make([0.01, 0.3, 100], cv=folds, **options).fit(X, np.nan_to_num(Y[:, output]), known)
        assert model.C_[output] == alone.C_
        assert_allclose(model.scores_[output], alone.scores_, atol=0.015)  # one row of a fold
        assert model.certificates_[output].primal == pytest.approx(alone.certificate_.primal, rel=2e-6)


@pytest.mark.parametrize("groups", [None, np.arange(300) // 7])
def test_rare_labels_are_spread_over_the_folds(groups):
    X, _, Y = sample(targets=2)
    Y = np.column_stack([Y, np.arange(300) == 3, np.arange(300) % 60 == 1])
    model = LogisticRegressionCV(4).fit(X, Y, groups=groups)
    assert np.isnan(model.scores_[:, :, 0]).sum(1).tolist() == [0, 0, 1, 0]
    assert model.certificate_.status == "certified" and len(model.Cs_) < 12


def test_each_ridge_target_has_the_path_that_it_would_alone():
    X, Y, _ = sample(targets=3)
    Y[::4, 2], folds = np.nan, list(KFold(3).split(X))
    problem = checked_problem(as_rows(X), matrix_target(Y, 300, numeric=True), None, FitOptions("squared"))
    for output, path in enumerate(select_each(problem, folds, [1e-3, 0.1, 10])):
        alone = select_c(problem.against_rest(output), folds, [1e-3, 0.1, 10])
        assert path.best == alone.best
        assert_allclose(path.score, alone.score)
        train = folds[0][0][~np.isnan(Y[folds[0][0], output])]
        assert_allclose(
            path.fold_coefs[0][0], closed_form(X[train], Y[train, output], path.C, np.ones(len(train)))[0]
        )


def test_each_target_has_its_own_hyperplane():
    X, numbers, Y = sample(targets=3)
    model = LinearModel(LogisticRegression(), scale="standard").fit(X, pd.DataFrame(Y, columns=[*"abc"]))
    alone = LinearModel(LogisticRegression(), scale="standard").fit(X, Y[:, 1])
    planes = linlens.Hyperplane.from_model(model)
    assert_allclose(model.signed_distance(X)[:, 1], alone.signed_distance(X), atol=1e-8)
    assert planes.for_target("b").margins(X, Y[:, 1]).inside == alone.margins(X, Y[:, 1]).inside
    assert planes.for_target(1).audit(X, Y[:, 1], loss="logistic", C=1).optimal
    assert {feature.label for feature in planes.influence(X).top} == {*"abc"}
    for other in (model, Ridge().fit(X, numbers), RidgeClassifier().fit(X, Y)):
        with pytest.raises(InputError, match="belongs to one target"):
            linlens.Hyperplane.from_model(other).margins(X, Y.argmax(1))
    with pytest.raises(InputError, match="expected one of 'a', 'b'"):
        planes.for_target("d")
    assert linlens.inspect(X, model=model).skipped["one_sided_scores"] == "the model has many targets"


@pytest.mark.parametrize("model", [LogisticRegression(), linlens.LinearSVM(), LinearSVMCV([0.1, 1], cv=2)])
def test_a_column_that_never_varies_is_predicted_so_and_stops_no_other(model, tmp_path):
    X = np.random.default_rng(0).normal(size=(40, 3))
    Y = np.column_stack([np.zeros(40), X[:, :2] > 0, np.ones(40)]).astype(int)
    coef, certificate = model.fit(X, Y[:, 1:3]).coef_, model.certificate_
    linlens.save(model.fit(X, Y), tmp_path / "model")
    for fitted in (model, linlens.load(tmp_path / "model")):
        assert_allclose(fitted.coef_[1:3], coef, atol=1e-2)
        assert_array_equal(fitted.predict(1000 * X)[:, [0, 3]], Y[:, [0, 3]])
        assert [one.status for one in fitted.certificates_] == ["constant", *["certified"] * 2, "constant"]
        assert fitted.certificate_.primal == pytest.approx(certificate.primal, rel=2e-6)
