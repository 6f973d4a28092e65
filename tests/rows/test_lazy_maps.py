"""Each lazy view gives the products of the matrix that it stands for."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.preprocessing import PolynomialFeatures
from support.memory import traced

from linlens.rows import Gather, Keep, as_rows
from linlens.rows.blocks import DenseBlock
from linlens.rows.views.monomials import Monomials
from linlens.rows.views.polynomial import ContractedBlock, expanded
from linlens.rows.views.rescaled import rescaled_sparse, row_lengths, unit_length, whole_matrix


def products(block, W, R, weights, center):
    return (
        Keep(block.times(W)),
        block.transpose_times(R),
        block.squares(weights, center),
        block.gram(weights, center),
        Gather(block.dense("float64")),
    )


def assert_stands_for(view, Z):
    rng = np.random.default_rng(0)
    n, d = Z.shape
    assert view.shape == Z.shape
    assert pickle.loads(pickle.dumps(view)).shape == Z.shape
    for dtype, tolerance, columns in [("f8", 1e-12, ()), ("f8", 1e-12, (40,)), ("f4", 1e-5, (3,))]:
        W, R = (rng.normal(size=(size, *columns)).astype(dtype) for size in (d, n))
        weights, center = rng.random(n).astype(dtype), Z.mean(0)
        scores, *rest, parts = view.scan(products, W, view.attach(R), view.attach(weights), center)
        gram = (Z - center).T * weights @ (Z - center)
        for found, right in zip(
            [view.collect(scores), *rest], [Z @ W, Z.T @ R, np.diag(gram), gram], strict=True
        ):
            assert found.dtype == dtype
            np.testing.assert_allclose(found, right, rtol=0, atol=tolerance * np.abs(right).max())
        np.testing.assert_allclose(np.vstack(parts), Z, rtol=1e-14)


def sample(n, d, density=1.0):
    rng = np.random.default_rng(d)
    return rng.normal(size=(n, d)) * (rng.random((n, d)) < density)


@pytest.mark.parametrize(("d", "degree"), [(1, 5), (3, 2), (45, 2), (17, 3), (8, 5)])
def test_dense_expansion(d, degree):
    X = sample(30, d).astype(np.float32)
    Z = PolynomialFeatures(degree, include_bias=False).fit_transform(X.astype(float))
    assert_stands_for(expanded(as_rows(X), degree), Z)


def test_sparse_expansion_stays_sparse():
    X = sample(60, 9, 0.2)
    Z = PolynomialFeatures(3, include_bias=False).fit_transform(X)
    view = expanded(as_rows(sparse.csr_array(X)), 3)
    assert_stands_for(view, Z)
    assert whole_matrix(view).nnz == np.count_nonzero(Z) == round(view.values_per_row * 60)


def test_contraction_runs_on_tensors():
    torch = pytest.importorskip("torch")
    X, W, R = sample(7, 5), sample(55, 2), sample(7, 2)
    Z = PolynomialFeatures(3, include_bias=False).fit_transform(X)
    block = ContractedBlock(Monomials(5, 3), DenseBlock(torch.tensor(X)))
    np.testing.assert_allclose(block.times(torch.tensor(W)), Z @ W)
    np.testing.assert_allclose(block.transpose_times(torch.tensor(R)), Z.T @ R)
    np.testing.assert_allclose(block.squares(torch.ones(7).double(), torch.tensor(Z.mean(0))), 7 * Z.var(0))


def test_a_wide_expansion_is_never_built():
    view = expanded(as_rows(sample(800, 100)), 3)
    with traced() as memory:
        view.scan(lambda block, w: (block.transpose_times(block.times(w)),), np.ones(view.n_features))
    assert view.n_features == 176_850
    assert memory.peak < 0.1 * 8 * 800 * view.n_features


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_unit_length(store):
    X = sample(20, 6, 0.7)
    X[[3, 19]] = 0
    lengths = np.linalg.norm(X, axis=1, keepdims=True)
    assert_stands_for(
        unit_length(as_rows(store(X)), row_lengths(as_rows(store(X)))), X / np.where(lengths > 0, lengths, 1)
    )
    np.testing.assert_allclose(row_lengths(as_rows(store(X))), lengths[:, 0])


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_unit_length_of_tiny_and_huge_rows(store):
    X = np.outer([1e-200, 1, 1e200], [-3, 4])
    found = whole_matrix(unit_length(as_rows(store(X)), row_lengths(as_rows(store(X)))))
    np.testing.assert_allclose(sparse.csr_array(found).toarray(), [[-0.6, 0.8]] * 3)


def test_rescaled_sparse():
    X, scale = sample(20, 6, 0.3), np.arange(1.0, 7)
    view = rescaled_sparse(as_rows(sparse.csr_array(X)), scale)
    assert_stands_for(view, X / scale)
    assert sparse.issparse(whole_matrix(view))
