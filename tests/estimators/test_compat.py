"""`linlens.compat` against scikit-learn's own classes, solved tightly."""

import inspect
import pickle
from operator import attrgetter

import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model, metrics, svm
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, StratifiedKFold

from linlens import InputError, compat

THEIRS = {
    compat.LogisticRegression: linear_model.LogisticRegression,
    compat.LogisticRegressionCV: linear_model.LogisticRegressionCV,
    compat.LinearSVC: svm.LinearSVC,
    compat.Ridge: linear_model.Ridge,
}
TIGHT = {"tol": 1e-10, "max_iter": 200_000}

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def classes(count=2, rows=120):
    rng = np.random.default_rng(count)
    X = rng.normal(size=(rows, 5)) + 0.5
    y = (X[:, :count] + rng.normal(size=(rows, count))).argmax(1)
    return X, np.array(list("abcd"))[y], rng.uniform(0.2, 2, rows)


def both(kind, X, y, weights=None, **options):
    return [one(**options | TIGHT).fit(X, y, sample_weight=weights) for one in (kind, THEIRS[kind])]


def assert_same_model(ours, theirs, atol=2e-5):
    for name in ("coef_", "intercept_"):
        assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name))
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=atol)
    assert ours.certificate_.converged


@pytest.mark.parametrize("kind", THEIRS)
def test_signatures_and_defaults_are_those_of_scikit_learn(kind):
    assert inspect.signature(kind) == inspect.signature(THEIRS[kind])


@pytest.mark.parametrize(
    ("count", "options"),
    [
        (2, {"random_state": 0, "n_jobs": None, "verbose": 0}),
        (2, {"C": 0.05, "class_weight": "balanced", "solver": "newton-cholesky"}),
        (2, {"solver": "liblinear", "intercept_scaling": 0.3, "C": 0.1}),
        (2, {"solver": "liblinear", "l1_ratio": 1.0, "C": 0.2, "tol": 1e-8}),
        (2, {"solver": "saga", "l1_ratio": 0.5, "C": 0.1, "random_state": 0}),
        (3, {"class_weight": {"a": 3.0}, "solver": "newton-cg"}),
        (3, {"fit_intercept": False, "solver": "newton-cg"}),
    ],
)
def test_logistic_regression_has_their_optimum(count, options):
    X, y, weights = classes(count)
    ours, theirs = both(compat.LogisticRegression, X, y, weights, **options)
    assert_same_model(ours, theirs)
    np.testing.assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=2e-5)


@pytest.mark.parametrize(
    ("count", "options"),
    [
        (2, {}),
        (2, {"loss": "hinge", "C": 0.1, "intercept_scaling": 2}),
        (2, {"penalty": "l1", "C": 0.05, "dual": False}),
        (3, {"class_weight": {"b": 4.0}, "C": 0.3}),
        (3, {"fit_intercept": False}),
    ],
)
def test_linear_svc_has_their_optimum_with_its_penalised_intercept(count, options):
    X, y, _ = classes(count)
    ours, theirs = both(compat.LinearSVC, sparse.csr_matrix(X), y, random_state=0, **options)
    assert_same_model(ours, theirs, atol=1e-4)


@pytest.mark.parametrize(("alpha", "width"), [(10, None), (0.1, 1), (3, 3), ([1, 30, 1], 3)])
def test_ridge_takes_their_alpha(alpha, width):
    X, _, weights = classes()
    y = X[:, 0] ** 2 if width is None else X[:, :width] ** 2
    ours, theirs = both(compat.Ridge, X, y, weights, alpha=np.array(alpha) if np.ndim(alpha) else alpha)
    assert_same_model(ours, theirs, atol=1e-7)
    assert ours.predict(X).shape == theirs.predict(X).shape


@pytest.mark.parametrize("count", [2, 3])
def test_cross_validation_has_their_scores_and_choice(count):
    X, y, _ = classes(count)
    options = {"Cs": [0.01, 0.3, 10], "cv": 3, "scoring": "neg_log_loss", "solver": "newton-cg"}
    ours, theirs = both(compat.LogisticRegressionCV, X, y, **options)
    assert_same_model(ours, theirs)
    np.testing.assert_array_equal(ours.C_, theirs.C_)
    assert ours.scores_.keys() == theirs.scores_.keys()
    for label, scores in theirs.scores_.items():
        np.testing.assert_allclose(ours.scores_[label], scores, atol=1e-5)
        np.testing.assert_allclose(ours.coefs_paths_[label], theirs.coefs_paths_[label], atol=1e-4)


@pytest.mark.parametrize(
    ("estimator", "named"),
    [
        (compat.Ridge(positive=True), "positive=True"),
        (compat.Ridge(0), "alpha is 0"),
        (compat.LinearSVC(multi_class="crammer_singer"), "multi_class='crammer_singer'"),
        (compat.LogisticRegression(solver="liblinear"), "multiclass"),
    ],
)
def test_another_problem_is_refused_by_its_argument(estimator, named):
    X, y, _ = classes(3)
    with pytest.raises(InputError, match=named):
        estimator.fit(X, np.unique(y, return_inverse=True)[1])


def test_they_clone_pickle_and_search():
    X, y, _ = classes()
    search = GridSearchCV(clone(compat.LogisticRegression(random_state=0)), {"C": [1e-4, 1]}, cv=3).fit(X, y)
    again = pickle.loads(pickle.dumps(search.best_estimator_))
    assert search.best_params_ == {"C": 1}
    assert again.certificate_ == search.best_estimator_.certificate_
    np.testing.assert_array_equal(again.predict(X), search.predict(X))


@pytest.mark.filterwarnings("ignore:The least populated class")
@pytest.mark.parametrize("scoring", ["f1", "recall", "neg_log_loss"])
def test_folds_score_the_second_class_and_know_every_class(scoring):
    X, y, _ = classes()
    if scoring == "neg_log_loss":
        y[:3] = "c"  # two of the five folds hold out none of it
    ours = compat.LogisticRegressionCV(Cs=[0.5], scoring=scoring, tol=1e-8).fit(X, y)
    wanted = []
    for train, held in StratifiedKFold(5).split(X, y):
        fit = linear_model.LogisticRegression(C=0.5, **TIGHT).fit(X[train], y[train])
        if scoring == "neg_log_loss":
            wanted.append(-metrics.log_loss(y[held], fit.predict_proba(X[held]), labels=list("abc")))
        else:
            wanted.append(getattr(metrics, f"{scoring}_score")(y[held] == "b", fit.predict(X[held]) == "b"))
    np.testing.assert_allclose(ours.scores_["b"][:, 0], wanted, atol=1e-4)


def renamed(kind, **arguments):
    """As scikit-learn 1.10 has it: some arguments are new, and others are left at "deprecated"."""

    def __init__(self, *, tol=1e-4, max_iter=100):
        kind.__init__(self)
        vars(self).update(arguments)

    theirs = type("Theirs", (), {"__init__": __init__, "__module__": "sklearn.linear_model"})
    deprecated = {name: property(attrgetter(f"_{name}")) for name in ("C_", "Cs_")}
    members = {"__init__": __init__, "_validate_params": lambda self: None, **deprecated}
    return type("Ours", (theirs, kind), members)()


def test_alpha_is_the_inverse_of_c_once_scikit_learn_has_it():
    X, y, _ = classes()
    gone = dict.fromkeys(("C", "Cs", "intercept_scaling", "use_legacy_attributes"), "deprecated")
    one = renamed(compat.LogisticRegression, **gone, alpha=0.25, solver="liblinear").fit(X, y)
    np.testing.assert_allclose(one.coef_, compat.LogisticRegression(C=4, solver="liblinear").fit(X, y).coef_)
    search = renamed(compat.LogisticRegressionCV, **gone, alphas=[1000.0, 0.25]).fit(X, y)
    assert (search.alpha_, search.C_, search.Cs_.tolist()) == (0.25, 4, [0.001, 4])
    assert search.scores_.shape == (5, 1, 2)
