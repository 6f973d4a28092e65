"""Data with a known answer, for the tests of probes."""

import numpy as np

QUICK = {"inspect": False, "controls": False}


def planted(n_rows, n_features, *, n_classes=2, strength=2.0, seed=0):
    """Balanced classes; class k is shifted along coordinate k, and the other coordinates are noise."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(n_rows) % n_classes
    return rng.normal(size=(n_rows, n_features)) + strength * np.eye(n_classes, n_features)[y], y
