"""scikit-learn's own checks, with no expected failures."""

from sklearn.utils.estimator_checks import parametrize_with_checks

from linlens import LinearSVM, LinearSVMCV, LogisticRegression, LogisticRegressionCV


@parametrize_with_checks(
    [
        LinearSVM(),
        LinearSVM(loss="squared_hinge"),
        LogisticRegression(),
        LinearSVMCV(),
        LogisticRegressionCV(),
    ]
)
def test_check(estimator, check):
    check(estimator)
