"""The choice of C, against plain fits on each fold."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special
from sklearn.metrics import average_precision_score, get_scorer, make_scorer, roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_score
from support.oracle import LOSSES, classifier

from linlens import InputError, LinearSVMCV, LogisticRegressionCV
from linlens.data.target import class_target
from linlens.estimators.folds import checked_folds
from linlens.estimators.persistence import as_estimator, as_record


def chooser(loss, **options):
    return LogisticRegressionCV(**options) if loss == "logistic" else LinearSVMCV(loss=loss, **options)


def sample(classes=2, n=300):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, 12))
    return X, (2 * X[:, :classes] + rng.gumbel(size=(n, classes))).argmax(1)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("classes", "reduction"), [(2, "sum"), (2, "mean"), (3, "sum")])
def test_the_scores_are_those_of_separate_fits(loss, classes, reduction):
    (X, y), Cs, folds = sample(classes), [0.01, 0.3, 10], StratifiedKFold(3)
    model = chooser(loss, Cs=Cs, cv=folds, reduction=reduction).fit(X, y)
    separate = [cross_val_score(classifier(loss, C=C, reduction=reduction), X, y, cv=folds) for C in Cs]
    assert_allclose(model.scores_, np.transpose(separate), atol=1.01 / 100)  # one row of a fold
    assert model.scores_.mean(0)[Cs.index(model.C_)] == pytest.approx(model.scores_.mean(0).max())
    refit = classifier(loss, C=model.C_, reduction=reduction).fit(X, y)
    assert_allclose(model.coef_, refit.coef_, atol=1e-8)
    assert model.coefs_paths_.shape == (3, 3, len(model.coef_), 13)


@pytest.mark.parametrize("loss", LOSSES)
def test_the_grid_follows_the_scale_of_the_data(loss):
    X, y = sample()
    plain, tiny = chooser(loss).fit(X, y), chooser(loss).fit(X * 1e-4 + 7, y)
    assert_allclose(tiny.Cs_, plain.Cs_ * 1e8)
    assert_allclose(tiny.C_, plain.C_ * 1e8)


def test_the_grid_grows_when_the_best_c_is_at_its_edge():
    X, _ = sample()
    y = X[:, 0] + 0.3 * X[:, 1] + 0.2 * X[:, 2] ** 2 > 0.2
    X[:, 0] *= 2e-4  # the signal needs a far larger C than the typical feature suggests
    model = LogisticRegressionCV().fit(X, y)
    assert len(model.Cs_) > 10
    assert model.Cs_[0] < model.C_ < model.Cs_[-1]
    assert model.score(X, y) > 0.9


def test_the_path_takes_fewer_passes_than_separate_fits():
    from linlens.rows import as_rows

    (X, y), Cs = sample(n=20_000), np.logspace(-4, 0, 5)
    rows = as_rows(X)
    LogisticRegressionCV(Cs, tol=1e-4).fit(rows, y)
    separate = 5 * sum(classifier("logistic", C=C, tol=1e-4).fit(X, y).work_.passes for C in Cs)
    assert rows.meter.rows_read / len(X) < separate / 2


def test_groups_never_straddle_a_fold():
    _, y = sample()
    groups = np.array([f"g{i % 17}" for i in range(300)])
    folds = checked_folds(4, class_target(y, 300), np.ones(300), groups)
    assert sorted(np.concatenate([held for _, held in folds])) == list(range(300))
    assert all(set(groups[train]).isdisjoint(groups[held]) for train, held in folds)


def test_a_lone_row_always_trains_and_is_named():
    X, y = sample()
    y[0] = 7
    with pytest.warns(UserWarning, match="Class 7 has 1 row, so it is never held out"):
        model = LogisticRegressionCV(3).fit(X, y)
    assert np.isfinite(model.scores_).all()
    with pytest.raises(InputError, match="Class 7 has 1 row, and fold 0 trains on none"):
        LogisticRegressionCV(3, cv=[(np.arange(100, 300), np.arange(100))]).fit(X, y)


@pytest.mark.parametrize("option", [{"Cs": 0}, {"Cs": []}, {"Cs": [1, np.inf]}, {"cv": 1}, {"cv": "five"}])
def test_bad_options_are_named(option):
    with pytest.raises(InputError, match=f"^{next(iter(option))}"):
        LogisticRegressionCV(**option).fit(*sample())


def test_the_grid_for_a_mean_loss_is_that_for_the_sum_times_the_rows():
    X, y = sample()
    summed, mean = (LogisticRegressionCV(1, reduction=how).fit(X, y) for how in ("sum", "mean"))
    assert mean.Cs_ == pytest.approx(summed.Cs_ * len(y), rel=1e-12)
    assert mean.coef_ == pytest.approx(summed.coef_, abs=1e-8)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    ("scoring", "theirs"),
    [
        ("accuracy", "accuracy"),
        ("balanced_accuracy", "balanced_accuracy"),
        ("macro_f1", "f1_macro"),
        ("auroc", "roc_auc_ovr"),
        ("average_precision", "average_precision"),
        ("log_loss", "neg_log_loss"),
    ],
)
def test_each_scoring_is_scikit_learns(scoring, theirs, classes):
    (X, y), folds = sample(classes), StratifiedKFold(3)
    model = LogisticRegressionCV([0.001, 0.1, 10], cv=folds, scoring=scoring, class_weight={0: 3}).fit(X, y)
    scorer = make_scorer(average_precision_score, response_method="predict_proba")
    scorer, fit = scorer if scoring == theirs == "average_precision" else get_scorer(theirs), copy.copy(model)
    for (_, held), scores, path in zip(folds.split(X, y), model.scores_, model.coefs_paths_, strict=True):
        for score, weights in zip(scores, path, strict=True):
            fit.coef_, fit.intercept_ = weights[:, :-1], weights[:, -1]
            assert score == pytest.approx(scorer(fit, X[held], y[held]), abs=1e-12)


def test_the_positive_class_is_the_one_that_is_ranked():
    (X, y), folds = sample(), StratifiedKFold(3)
    y = np.where(y == 1, "spam", "ham")
    model = LinearSVMCV([0.1], cv=folds, loss="squared_hinge", scoring="average_precision", positive="ham")
    separate = cross_val_score(
        classifier("squared_hinge", C=0.1), X, y == "ham", cv=folds, scoring="average_precision"
    )
    assert_allclose(model.fit(X, y).scores_[:, 0], separate, atol=1e-3)
    with pytest.raises(InputError, match="positive is 'eggs'; expected one of the classes, 'ham'"):
        model.set_params(positive="eggs").fit(X, y)
    with pytest.raises(InputError, match="an SVM gives no probabilities"):
        LinearSVMCV(scoring="log_loss").fit(X, y)


@pytest.mark.parametrize("loss", ["logistic", "squared_hinge"])
@pytest.mark.parametrize(("scale", "slope"), [(3e4, 0.7), (1e9, 0.7), (1, 0.4), (3e4, 0.4)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_tie_in_accuracy_does_not_throw_away_a_signal(loss, scale, slope, form):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(5000, 2))
    y = rng.random(5000) < special.expit(slope * X[:, 0] - 2.2)
    X[:, 1] *= scale
    model, plain = chooser(loss).fit(form(X), y), classifier(loss, C=1).fit(X, y)
    assert model.coef_[0, 0] > 0.5 * plain.coef_[0, 0] > 0
    areas = [roc_auc_score(y, each.decision_function(X)) for each in (model, plain)]
    assert areas[0] == pytest.approx(areas[1], abs=0.005)


def test_a_threshold_moves_the_prediction_until_the_next_fit():
    X, y = sample()
    record = replace(as_record(classifier("logistic").fit(X, y)), threshold=1.5)
    model = pickle.loads(pickle.dumps(as_estimator(record)))
    expected = model.decision_function(X) > 1.5
    assert (model.predict(X) == expected).all() and (record.predict(X) == expected).all()
    assert model.score(X, y) == pytest.approx(np.mean(expected == y))
    assert as_record(model).threshold == 1.5
    assert (model.fit(X, y).predict(X) == (model.decision_function(X) > 0)).all()
    assert not hasattr(model, "threshold_")


def test_a_tiny_column_does_not_send_the_walk_into_rows_that_come_apart():
    """Sentence models have coordinates of 1e-8 that follow the label as all the others do."""
    rng, y = np.random.default_rng(0), np.arange(600) % 12
    X = 0.7 * rng.normal(size=(12, 40))[y] + rng.normal(size=(600, 40))
    plain = LogisticRegressionCV().fit(X[:, 1:], y)
    X[:, 0] *= 1e-8
    assert np.array_equal(LogisticRegressionCV().fit(X, y).Cs_, plain.Cs_)


@pytest.mark.parametrize("width", [60, 384])
@pytest.mark.parametrize("scale", [1e-4, 1e-8, 1e-30])
def test_no_leap_follows_a_tiny_column_once_the_training_rows_are_apart(width, scale):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, width)).astype(np.float32)
    y = X[:, 0] + X[:, 1] + rng.normal(size=100) > 0
    X[:, 0] *= scale
    model = LogisticRegressionCV(max_iter=200).fit(X, y)
    assert model.Cs_.max() < 1e6 and model.certificate_.converged


def test_dead_coordinates_of_an_embedding_do_not_stretch_the_grid():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 64))
    y = X[:, 0] + X[:, 1] + rng.normal(size=2000) > 0
    X[:, 0] *= 1e-8
    assert np.array_equal(LogisticRegressionCV().fit(X, y).Cs_, LogisticRegressionCV().fit(X[:, 1:], y).Cs_)
