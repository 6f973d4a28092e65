import numpy as np
import pytest
from scipy import sparse
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils import estimator_checks

from linlens import InputError, PolynomialBasis, RadialBasis

BASES = [PolynomialBasis(), PolynomialBasis(3, interaction_only=True, include_bias=True), RadialBasis()]


@estimator_checks.parametrize_with_checks(BASES)
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize("basis", BASES, ids=repr)
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_set_output_transform_pandas,
    ],
)
def test_scikit_learn_names(basis, check):
    check(type(basis).__name__, basis)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array, sparse.csc_matrix])
@pytest.mark.parametrize("degree", [1, 2, 3, 6])
@pytest.mark.parametrize("flag", [False, True])
def test_same_columns_as_scikit_learn(store, degree, flag):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 5)) * (rng.random((40, 5)) < np.linspace(0, 1, 40)[:, None])
    options = {"interaction_only": flag, "include_bias": flag}
    ours, theirs = PolynomialBasis(degree, **options), PolynomialFeatures(degree, **options)
    found = ours.fit_transform(store(X))
    assert sparse.issparse(found) == (store is not np.asarray)
    np.testing.assert_allclose(sparse.csr_array(found).toarray(), theirs.fit_transform(X), rtol=1e-14)
    assert [name.replace("*", " ") for name in ours.get_feature_names_out()] == list(
        theirs.get_feature_names_out()
    )
    assert ours.n_output_features_ == theirs.n_output_features_


def test_sparse_columns_beyond_32_bits():
    d = 70_000
    X = sparse.csr_array(([2.0, 3.0], ([0, 0], [0, d - 1])), shape=(1, d))
    basis = PolynomialBasis().fit(X)
    found = basis.transform(X)
    assert found.indices.tolist() == [0, d - 1, d, 2 * d - 1, basis.n_output_features_ - 1]
    assert found.data.tolist() == [2, 3, 4, 6, 9]


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_radial(store):
    basis = RadialBasis()
    found = basis.fit_transform(store(np.int8([[100, -100], [0, 0]])))
    assert sparse.csr_array(found).toarray().tolist() == [[20_000, 100, -100], [0, 0, 0]]
    assert basis.get_feature_names_out(["a", "b"]).tolist() == ["||x||^2", "a", "b"]


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.float16, np.float32])
def test_powers_of_years_are_exact(dtype):
    years = range(1990, 2030)
    found = PolynomialBasis(4).fit_transform(np.array(years, dtype)[:, None])
    assert found.tolist() == [[year**k for k in (1, 2, 3, 4)] for year in years]


def test_an_impossible_size_is_refused_with_the_figures():
    X = np.ones((1000, 768))
    basis = PolynomialBasis(4).fit(X)
    assert basis.n_output_features_ == 14_685_120_064
    with pytest.raises(InputError, match=r"14,685,120,064 columns.*1,000 rows would take 117 TB"):
        basis.transform(X)
    for too_wide in (X, sparse.csr_array(X)):
        with pytest.raises(InputError, match=r"e\+\d+ columns"):
            PolynomialBasis(100).fit_transform(too_wide)


@pytest.mark.parametrize("degree", [0, -1, 2.5, True, "2", 10**9])
def test_bad_degree(degree):
    with pytest.raises(InputError, match="degree is"):
        PolynomialBasis(degree).fit([[1.0]])


def test_overflow_is_refused():
    with pytest.raises(InputError, match="overflows"):
        PolynomialBasis().fit_transform([[1e200]])
