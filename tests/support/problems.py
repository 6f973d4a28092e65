"""Seeded classification problems with awkward scales, offsets, weights, duplicates and shapes."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse


@dataclass
class Problem:
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    C: float
    fit_intercept: bool
    is_sparse: bool

    @property
    def input(self):
        return sparse.csr_array(self.X) if self.is_sparse else self.X


def awkward_problem(seed, most_rows=60, most_features=12):
    rng = np.random.default_rng(seed)
    n, d = rng.integers(8, most_rows), rng.integers(1, most_features)
    n, d = (n // 4 + 6, 4 * d) if rng.random() < 0.2 else (n, d)
    classes = rng.choice([2, 2, 3, 5])
    X = rng.standard_normal((n, d))
    if rng.random() < 0.3:
        X = X @ (rng.standard_normal((d, d)) * 0.7 ** np.arange(d)[:, None] + 0.01 * np.eye(d))
    is_sparse = rng.random() < 0.25
    if is_sparse:
        X *= rng.random((n, d)) < 0.4
    if rng.random() < 0.2:
        X = np.round(X)
    y = (
        X @ rng.standard_normal((d, classes)) + rng.choice([0, 0.3, 3]) * rng.gumbel(size=(n, classes))
    ).argmax(1)
    if rng.random() < 0.3:
        X[: n // 3] = X[n // 3 : 2 * (n // 3)]
    weights = rng.choice([0, 0.1, 1, 1, 7], n) if rng.random() < 0.4 else np.ones(n)
    y[:classes], weights[:classes] = np.arange(classes), 1
    scales = 10.0 ** (rng.uniform(-2, 2) + rng.choice([0, 0, 3]) * rng.uniform(-1, 1, d))
    fit_intercept = rng.random() < 0.8
    offset = rng.choice([0, 0, 3, 1e4]) if fit_intercept and not is_sparse else 0
    X = ((X + offset * rng.standard_normal(d)) * scales).astype(rng.choice([np.float32, np.float64]))
    return Problem(X, y, weights, 10 ** rng.uniform(-3, 3), bool(fit_intercept), is_sparse)
