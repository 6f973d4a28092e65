"""L-BFGS's history against the textbook's update of a whole matrix (Nocedal and Wright, 6.17 and 7.20)."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from linlens.solve.newton.lbfgs import _MOST_PAIRS, _History


def inverse_hessian(first, pairs):
    move, change = pairs[-1]
    scale = move @ change / (change @ first @ change)
    inverse = first * (scale if scale > 0 else 1)
    for move, change in pairs:
        if move @ change > 0:
            left = np.eye(len(move)) - np.outer(move, change) / (move @ change)
            inverse = left @ inverse @ left.T + np.outer(move, move) / (move @ change)
    return inverse


@pytest.mark.parametrize("separate", [False, True])
def test_the_corrections_are_bfgs_on_the_last_pairs_that_show_curvature(separate):
    rng, shape = np.random.default_rng(0), (3, 20)
    problems = 3 if separate else 1
    scales, history, pairs = rng.uniform(0.5, 2, shape), _History(np.zeros(shape), separate), []
    for step in range(2 * _MOST_PAIRS + 3):
        move, gradient = rng.standard_normal((2, *shape)) * 0.5**step
        change = move * rng.uniform(1, 9, shape) * (-1 if step % 7 == 3 else 1)
        history.add(move, change, scales * change)
        pairs = [*pairs[1 - _MOST_PAIRS :], np.array([move, change]).reshape(2, problems, -1)]
        found = history.corrected(gradient, scales * gradient).reshape(problems, -1)
        for k, (own, slope) in enumerate(
            zip(*(a.reshape(problems, -1) for a in (scales, gradient)), strict=True)
        ):
            assert_allclose(found[k], inverse_hessian(np.diag(own), [pair[:, k] for pair in pairs]) @ slope)
