import numpy as np
import pytest
from sklearn import linear_model
from sklearn.datasets import load_diabetes
from sklearn.utils.estimator_checks import parametrize_with_checks

from linlens import InputError, Ridge


@parametrize_with_checks([Ridge()])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_it_is_scikit_learns_ridge_with_alpha_one_over_2c(fit_intercept):
    X, y = load_diabetes(return_X_y=True, scaled=False)
    weights = np.arange(len(y)) % 3
    ours = Ridge(0.01, fit_intercept=fit_intercept).fit(X, y, weights)
    theirs = linear_model.Ridge(50, fit_intercept=fit_intercept, solver="svd").fit(X, y, weights)
    assert ours.coef_ == pytest.approx(theirs.coef_, rel=1e-9)
    assert ours.intercept_ == pytest.approx(theirs.intercept_, rel=1e-9)
    assert ours.certificate_.status == "certified"


@pytest.mark.parametrize("options", [{"C": np.inf}, {"C": 0}, {"tol": 2}, {"max_iter": 0.5}])
def test_bad_options_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Ridge(**options).fit(np.eye(3), [1, 2, 3])
