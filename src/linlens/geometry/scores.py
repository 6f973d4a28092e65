"""Scores `s = X w + b`, in float64 whatever the storage, and the classes and distances that they give."""

from __future__ import annotations

import numpy as np

from linlens.errors import InputError
from linlens.geometry.vectors import lengths
from linlens.rows import Block, Keep, Rows, require_finite
from linlens.rows.arrays import Array


def scores_of(rows: Rows, W: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`[n, k]`, for W of shape [k, d]."""
    require_width(rows, W.shape[1])
    with np.errstate(over="ignore", invalid="ignore"):
        (kept,) = rows.scan(_scores, rows.place(np.ascontiguousarray(W.T)))
    scores = rows.collect(kept) + b
    require_finite_result(rows, scores)
    return scores


def _scores(block: Block, W: Array) -> tuple[Keep]:
    return (Keep(block.times(W)),)


def predicted_codes(scores: np.ndarray) -> np.ndarray:
    """Each row's likeliest class. Two classes have one column of scores, or the shape [n].

    A model's decisions come from `Head.codes`, which knows its threshold.
    """
    return (scores.ravel() > 0).astype(np.intp) if _is_binary(scores) else scores.argmax(axis=1)


def log_probabilities(scores: np.ndarray) -> np.ndarray:
    """One column for each class, from a logistic model's scores in either of those shapes."""
    if _is_binary(scores):
        return -np.logaddexp(0, np.column_stack([scores, -scores]))
    from scipy import special  # slow to load, and a fit has no need of it

    return special.log_softmax(scores, axis=1)


def _is_binary(scores: np.ndarray) -> bool:
    return scores.shape[1:] in ((), (1,))


def distances_of(scores: np.ndarray, W: np.ndarray) -> np.ndarray:
    """NaN where `w = 0`, which has no boundary to measure from."""
    norms = lengths(W)
    return scores / np.where(norms > 0, norms, np.nan)


def require_width(rows: Rows, expected: int, model: str = "the model") -> None:
    if rows.n_features != expected:
        raise InputError(
            f"X has {rows.n_features:,} features, but {model} is expecting {expected:,} features as input. "
            "Use the same columns, layer, pooling and preprocessing as in training."
        )


def require_finite_result(rows: Rows, result: np.ndarray) -> None:
    """Trace a result that is not finite to its cause."""
    if not np.isfinite(result).all():
        require_finite(rows)
        raise InputError("X is so large that its products overflow float64. Scale the features down.")
