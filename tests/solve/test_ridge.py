import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, sparse

from linlens import InputError, Ridge
from linlens.data.target import Target
from linlens.rows import as_rows
from linlens.solve import prepare, solve, state_problem
from linlens.solve.methods import least_squares as ridge
from linlens.solve.methods.least_squares import LeastSquares, ridge_grid


def optimum(X, y, C, weights):
    """By QR on the stacked least-squares problem, which shares nothing with the normal equations."""
    mean, offset = np.average(X, axis=0, weights=weights), np.average(y, weights=weights)
    roots = np.sqrt(2 * C * weights)
    stacked = np.vstack([roots[:, None] * (X - mean), np.eye(X.shape[1])])
    goal = np.concatenate([roots * (y - offset), np.zeros(X.shape[1])])
    q, r = np.linalg.qr(stacked)
    w = linalg.solve_triangular(r, q.T @ goal)
    return w, offset - mean @ w, 0.5 * np.sum((stacked @ w - goal) ** 2)


def solved(X, y, C, weights, **options):
    return solve(state_problem(prepare(as_rows(X)), Target("numeric", y), "squared", C, weights), **options)


def problem(seed, n, d, is_sparse):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d)) * np.exp(rng.normal(size=d))
    X = X * (rng.random((n, d)) < 0.3) if is_sparse else X + 100
    weights = rng.integers(0, 4, n) + (np.arange(n) < 2).astype(float)
    return X, X @ rng.normal(size=d) + rng.normal(size=n), weights


@given(
    seed=st.integers(0, 1000),
    shape=st.sampled_from([(60, 5), (30, 30), (12, 70), (9, 1)]),
    is_sparse=st.booleans(),
    C=st.sampled_from([1e-5, 0.1, 1.0, 1e4]),
    gram=st.booleans(),
    max_iter=st.sampled_from([1, 3, 5000]),
)
def test_the_certificate_brackets_the_optimum(seed, shape, is_sparse, C, gram, max_iter):
    X, y, weights = problem(seed, *shape, is_sparse)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ridge, "_LARGEST_GRAM", 100 * gram)
        found = solved(sparse.csr_array(X) if is_sparse else X, y, C, weights, max_iter=max_iter)
    w, b, best = optimum(X, y, C, weights)
    proof = found.certificate
    errors = y - X @ found.coef[0] - found.intercept[0]
    assert proof.primal == pytest.approx(0.5 * np.sum(found.coef**2) + C * weights @ errors**2, rel=1e-8)
    assert proof.dual * (1 - 1e-10) <= best <= proof.primal * (1 + 1e-10)
    assert (proof.status == "certified") == (proof.gap <= 1e-6)
    assert proof.status == "certified" or (not gram and max_iter < 5000)
    if gram:
        assert found.coef[0] == pytest.approx(w, rel=1e-6, abs=1e-7)
        assert found.intercept[0] == pytest.approx(b, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("shape", [(80, 6), (15, 40)])
@pytest.mark.parametrize("gram", [True, False])
def test_the_path_agrees_with_single_solves(shape, gram, monkeypatch):
    monkeypatch.setattr(ridge, "_LARGEST_GRAM", 100 * gram)
    X, y, weights = problem(0, *shape, False)
    design = prepare(as_rows(X))
    prepared, Cs = LeastSquares(design, weights), ridge_grid(design, weights)
    for C, w in zip(Cs, prepared.path(y, Cs)[:, :-1], strict=True):
        expected = optimum(X, y, C, weights)[0]
        assert np.linalg.norm(w - expected) <= (1e-6 if gram else 1e-2) * np.linalg.norm(expected)


def test_a_timestamp_column_costs_no_digits():
    X, y, weights = problem(1, 200, 4, False)
    X = np.column_stack([X, 1.7e12 + 1e8 * np.random.default_rng(0).normal(size=200)])
    prepared, Cs = LeastSquares(prepare(as_rows(X)), weights), np.array([1e-3, 1.0, 1e3])
    for C, on_path in zip(Cs, prepared.path(y, Cs)[:, :-1], strict=True):
        found, expected = solved(X, y, C, weights), optimum(X, y, C, weights)[0]
        assert found.certificate.status == "certified"
        assert found.coef[0] == pytest.approx(expected, rel=1e-7)
        assert on_path == pytest.approx(expected, rel=1e-6)


def test_a_whole_path_reads_the_data_once_more():
    X, y, _ = problem(0, 50, 5, False)
    design = prepare(as_rows(X.astype(np.float32)))
    prepared, Cs = LeastSquares(design, np.ones(50)), ridge_grid(design, np.ones(50))
    before = design.rows.meter.rows_read
    prepared.path(y, Cs)
    assert design.rows.meter.rows_read - before == 50


def test_constant_data_and_constant_targets_are_solved():
    flat = solved(np.ones((5, 2)), np.arange(5.0), 1.0, np.ones(5))
    assert (flat.intercept[0], flat.certificate.status) == (pytest.approx(2), "certified")
    for constant in (1.0, 0.1, 1e15 / 3):
        assert Ridge().fit(np.eye(3), np.full(3, constant), [1, 2, 4]).certificate_.gap == 0


def test_nan_is_named():
    with pytest.raises(InputError, match="row 1, column 0"):
        Ridge().fit([[1.0], [np.nan]], [1, 2])
