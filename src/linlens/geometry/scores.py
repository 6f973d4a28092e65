"""Scores `s = X w + b`, and signed distances `s / ||w||`, in float64 whatever the storage."""

from __future__ import annotations

import numpy as np

from linlens.errors import InputError
from linlens.geometry.vectors import lengths
from linlens.rows import Block, Keep, Rows, require_finite
from linlens.rows.arrays import Array


def scores_of(rows: Rows, W: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`[n, k]`, for W of shape [k, d]."""
    require_width(rows, W)
    with np.errstate(over="ignore", invalid="ignore"):
        (kept,) = rows.scan(_scores, rows.place(np.ascontiguousarray(W.T)))
    scores = rows.collect(kept) + b
    require_finite_result(rows, scores)
    return scores


def _scores(block: Block, W: Array) -> tuple[Keep]:
    return (Keep(block.times(W)),)


def distances_of(scores: np.ndarray, W: np.ndarray) -> np.ndarray:
    """NaN where `w = 0`, which has no boundary to measure from."""
    norms = lengths(W)
    return scores / np.where(norms > 0, norms, np.nan)


def require_width(rows: Rows, W: np.ndarray) -> None:
    if rows.n_features != W.shape[1]:
        raise InputError(
            f"X has {rows.n_features:,} features, but the model is expecting {W.shape[1]:,} features as "
            "input. Check that X comes from the same layer, pooling and preprocessing as in training."
        )


def require_finite_result(rows: Rows, result: np.ndarray) -> None:
    """Trace a result that is not finite to its cause."""
    if not np.isfinite(result).all():
        require_finite(rows)
        raise InputError("X is so large that its products overflow float64. Scale the features down.")
