"""Features as awkward as activations, in any number: a decaying spectrum, uneven scales and an offset."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

_FACTORS = 64
_ROWS_AT_A_TIME = 8192


def write_features(path, n_rows, n_features):
    """Write float32 rows to a .npy file, and return two-class labels that a hyperplane gets mostly right."""
    rng = np.random.default_rng(0)
    strengths = 1 / np.arange(1, _FACTORS + 1)[:, None]
    loadings = (strengths * rng.standard_normal((_FACTORS, n_features))).astype(np.float32)
    scales = rng.permutation(np.arange(1, n_features + 1) ** -0.5).astype(np.float32)
    offset, direction = rng.standard_normal((2, n_features), np.float32)
    direction *= 4 / np.sqrt(np.sum((loadings @ direction) ** 2) + np.sum((scales * direction) ** 2))
    X = np.lib.format.open_memmap(path, "w+", np.float32, (n_rows, n_features))

    def fill(start):
        rng, count = np.random.default_rng([1, start]), min(_ROWS_AT_A_TIME, n_rows - start)
        block = rng.standard_normal((count, n_features), np.float32) * scales
        block += rng.standard_normal((count, _FACTORS), np.float32) @ loadings
        X[start : start + count] = block + offset
        return block @ direction > rng.logistic(size=count)

    with ThreadPoolExecutor(2) as pool:
        y = np.concatenate(list(pool.map(fill, range(0, n_rows, _ROWS_AT_A_TIME))))
    X.flush()
    return y.astype(np.int64)
