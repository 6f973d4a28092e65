"""A block's products against plain float64 algebra, bare and under an affine view."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from support.storages import features, tensor

from linlens.rows import Gather, as_rows
from linlens.rows.arrays import to_numpy
from linlens.rows.blocks import DenseBlock, both_products
from linlens.rows.views.affine import gram_about_mean, moments, shifted, standardized

X = features(60, 7) * (np.arange(420).reshape(60, 7) % 3 > 0)
X[:, 0] = 8 + np.arange(60) % 5  # a column without zeros
CENTER, SCALE = np.linspace(-2, 9, 7), np.linspace(0.5, 3, 7)
FORMS = {
    "float32": lambda: X.copy(),
    "float64 by column": lambda: np.asfortranarray(X, np.float64),
    "bfloat16": lambda: X.astype(ml_dtypes.bfloat16),
    "sparse": lambda: sparse.coo_matrix(X),
    "tensor": lambda: tensor(X, "cpu", "float16"),
}
VIEWS = {
    "bare": (lambda rows: rows, X.astype(np.float64)),
    "shifted": (lambda rows: shifted(rows, CENTER), X - CENTER),
    "standardized": (lambda rows: standardized(rows, CENTER, SCALE), (X - CENTER) / SCALE),
}


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-13)])
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("form", FORMS)
def test_products(form, view, dtype, tolerance):
    make_view, A = VIEWS[view]
    rows = make_view(as_rows(FORMS[form]()))
    (block,) = rows.scan(lambda block: (Gather(block),))[0]
    rng = np.random.default_rng(0)
    W, R, weights = (rng.random(shape).astype(dtype) for shape in [(7, 3), (60, 3), 60])
    gram = (A - SCALE).T * weights @ (A - SCALE)
    pairs = [
        (block.times(rows.place(W)), A @ W),
        (block.times(rows.place(W[:, 0])), A @ W[:, 0]),
        (block.transpose_times(rows.place(R)), A.T @ R),
        (block.transpose_times(rows.place(R[:, 0])), A.T @ R[:, 0]),
        (block.gram(rows.place(weights), rows.place(SCALE)), gram),
        (block.squares(rows.place(weights), rows.place(SCALE)), np.diag(gram)),
        (block.dense(dtype.__name__), A),
    ]
    for found, expected in pairs:
        assert to_numpy(found).dtype == dtype
        assert_allclose(to_numpy(found), expected, atol=tolerance * np.abs(expected).max())
    assert_allclose(to_numpy(block.dense("float64")), A, atol=1e-14)  # no product wrote to the data


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_an_offset_costs_the_moments_no_digits(form):
    steps = np.arange(60.0)[:, None] % 5
    found = moments(as_rows(form(steps + 1e9)), weights=np.arange(60.0) < 30)
    assert found.mean == pytest.approx(1e9 + 2, abs=1e-6)
    assert found.deviation == pytest.approx(np.sqrt(2), rel=1e-7)


def test_a_large_offset_is_subtracted_before_a_float32_product():
    steps = np.arange(8.0)[:, None]
    rows = standardized(as_rows((steps + 1e7).astype(np.float32)), np.array([1e7]), np.array([2.0]))
    (scores,) = rows.scan(lambda block: (Gather(block.times(np.float32([0.3]))),))[0]
    assert_allclose(scores, 0.15 * steps[:, 0], rtol=1e-6)


def test_many_blocks_give_the_same_sum_every_time():
    large = np.random.default_rng(0).random((20_000, 256), np.float32)
    rows = as_rows(large)
    weights = rows.attach(np.ones(20_000))
    runs = [rows.scan(lambda block, r: (block.transpose_times(r), 1), weights) for _ in range(3)]
    assert runs[0][1] > 1
    assert_allclose(runs[0][0], large.sum(0, dtype=np.float64), rtol=1e-12)
    assert_array_equal(runs[0][0], runs[2][0])


@pytest.mark.parametrize("operand", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(512, 30, 2), (700, 30, 5), (1500, 400, 28), (1500, 400, 29)])
def test_products_with_a_few_outputs_cover_whole_slabs_and_the_rest(shape, operand):
    rng, (n, d, k) = np.random.default_rng(0), shape
    A, W, R = (rng.integers(-9, 9, size) for size in [(n, d), (d, k), (n, k)])  # so that every sum is exact
    block, operands = DenseBlock(A.astype(np.float32)), (W.astype(operand), R.astype(operand))
    apart = block.times(operands[0]), block.transpose_times(operands[1])
    for scores, sums in (apart, both_products(block, *operands)):
        assert_array_equal(scores, A @ W)
        assert_array_equal(sums, A.T @ R)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_gram_matrix_from_blocks_is_that_about_the_mean_of_all(monkeypatch, form):
    monkeypatch.setattr("linlens.rows.storage.local._BLOCK_VALUES", 100)
    A = X + np.arange(60)[:, None] + 1e6  # the blocks' means differ
    weights = np.random.default_rng(0).random(60) * (np.arange(60) > 25)  # and some blocks have no weight
    gram, center = gram_about_mean(as_rows(form(A)), weights, True)
    assert_allclose(center, np.average(A, axis=0, weights=weights), rtol=1e-14)
    assert_allclose(gram, np.cov(A.T, aweights=weights, ddof=0) * weights.sum(), rtol=1e-9)
    assert_allclose(gram_about_mean(as_rows(form(A)), weights, False)[0], A.T * weights @ A, rtol=1e-13)
