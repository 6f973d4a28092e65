"""Every storage keeps the contract of `Rows`. The right answers are NumPy's, on the whole matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.storages import KINDS, features, stored

from linlens import InputError
from linlens.rows import Gather, Keep, as_rows, require_finite
from linlens.rows.arrays import to_numpy
from linlens.rows.views.affine import moments, standardized

X = features(300, 12)
EXACT = X.astype(np.float64)
Y = np.arange(300.0) % 7
W = np.linspace(-1, 1, 36).reshape(12, 3)


@pytest.fixture(scope="module", params=KINDS)
def rows(request, tmp_path_factory):
    with stored(request.param, X, tmp_path_factory.mktemp("rows"), request) as matrix:
        yield as_rows(matrix)


def content(rows):
    (parts,) = rows.scan(lambda block: (Gather(block.dense("float64")),))
    return np.concatenate([to_numpy(part) for part in parts])


def test_rows_come_in_order(rows):
    assert rows.shape == X.shape
    assert_array_equal(content(rows), X)


def test_sums_kept_values_and_gathered_values(rows):
    def residuals(block, y, W):
        residual = block.times(W) - y[:, None]
        return block.transpose_times(residual), Keep(residual), Gather(len(y))

    before = rows.meter.rows_read
    gradient, kept, lengths = rows.scan(residuals, rows.attach(Y), rows.place(W))
    total, doubled, counts = rows.each(lambda r, by: (r.sum(), Keep(by * r), Gather(len(r))), kept, 2)

    expected = EXACT @ W - Y[:, None]
    assert_allclose(to_numpy(gradient), EXACT.T @ expected, rtol=1e-12)
    assert_allclose(rows.collect(doubled), 2 * expected, atol=1e-12)
    assert float(total) == pytest.approx(expected.sum(), rel=1e-12)
    assert sum(lengths) == sum(counts) == 300
    assert rows.meter.rows_read - before == 300


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-13)])
def test_a_product_has_its_operands_precision(rows, dtype, tolerance):
    center = EXACT.mean(0)
    (gram,) = rows.scan(
        lambda block, *args: (block.gram(*args),), rows.attach(Y.astype(dtype)), rows.place(center)
    )
    expected = (EXACT - center).T * Y @ (EXACT - center)
    assert to_numpy(gram).dtype == dtype
    assert_allclose(to_numpy(gram), expected, atol=tolerance * expected.max())


def test_selections_nest_and_load(rows):
    outer, inner = np.arange(5, 300, 2), np.array([0, 1, 60, 147])
    view = rows.select(outer).select(inner)
    (product,) = view.scan(lambda block, y: (block.transpose_times(y),), view.attach(Y[:4]))
    assert_allclose(to_numpy(product), Y[:4] @ EXACT[outer[inner]])
    assert view.load().in_memory
    assert_array_equal(content(view.load()), X[outer[inner]])
    assert content(rows.select(np.arange(0))).shape == (0, 12)


def test_a_transformed_view_selects_and_loads(rows):
    found = moments(rows)
    view = standardized(rows, found.mean, found.deviation).select(np.arange(90, 110))
    expected = ((EXACT - EXACT.mean(0)) / EXACT.std(0))[90:110]
    assert_allclose(content(view), expected, atol=1e-12)
    assert_allclose(content(view.load()), expected, atol=1e-12)


def test_an_error_in_a_block_reaches_the_caller(rows):
    def refuse(block):
        raise InputError("no good")

    with pytest.raises(InputError, match="no good"):
        rows.scan(refuse)


@pytest.mark.parametrize("kind", KINDS)
def test_nan_is_named_by_its_row_in_the_whole(kind, tmp_path, request):
    spoilt = X.copy()
    spoilt[[260, 280], [3, 1]] = np.nan, np.inf
    with (
        stored(kind, spoilt, tmp_path, request) as matrix,
        pytest.raises(InputError, match=r"NaN at row 260, column 3 \(2 non-finite"),
    ):
        require_finite(as_rows(matrix))
