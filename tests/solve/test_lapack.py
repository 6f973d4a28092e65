"""The Cholesky routines that threads call, against NumPy's."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from linlens.solve.newton.lapack import factor_in_place, solve_factored


def positive_definite(side, dtype, seed=0):
    rows = np.random.default_rng(seed).standard_normal((3 * side, side))
    return np.asfortranarray(rows.T @ rows + np.eye(side), dtype)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-12)])
@pytest.mark.parametrize("side", [1, 2, 65, 200])
def test_the_factor_and_its_solution_are_numpys(dtype, tolerance, side):
    matrix = positive_definite(side, dtype)
    vector = np.arange(2.0 * side)[::2] + 1
    lower, given = matrix.copy(order="F"), vector.copy()
    assert factor_in_place(lower)
    np.testing.assert_allclose(np.tril(lower), np.linalg.cholesky(matrix), atol=tolerance)
    np.testing.assert_allclose(solve_factored(lower, vector), np.linalg.solve(matrix, vector), atol=tolerance)
    assert np.array_equal(vector, given)


def test_an_indefinite_matrix_has_no_factor():
    assert not factor_in_place(np.asfortranarray([[1.0, 2.0], [2.0, 1.0]]))


def test_threads_get_the_bits_that_one_thread_gets():
    def solution(seed):
        lower = positive_definite(40, "float32", seed)
        assert factor_in_place(lower)
        return solve_factored(lower, np.ones(40))

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(solution, range(32)))
    assert np.array_equal(together, [solution(seed) for seed in range(32)])


@pytest.mark.parametrize("matrix", [np.eye(3), np.ones((3, 2), order="F"), np.eye(6, order="F")[::2, ::2]])
def test_memory_that_lapack_would_misread_is_refused(matrix):
    with pytest.raises(ValueError, match="column-major"):
        factor_in_place(matrix)


def test_a_vector_of_another_length_is_refused():
    with pytest.raises(ValueError, match="reshape"):
        solve_factored(np.eye(3, order="F"), np.ones(2))
