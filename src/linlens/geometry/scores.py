"""Scores `s = X w + b`, in float64 whatever the storage, and the classes and distances that they give."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

import numpy as np

from linlens.errors import InputError
from linlens.geometry.vectors import lengths
from linlens.rows import Block, Keep, Rows, require_finite
from linlens.rows.arrays import Array, to_numpy
from linlens.rows.views.affine import shifted, sparsely_shifted
from linlens.rows.views.rescaled import in_small_blocks

# A term this many times the size of a typical score costs it 12 bits, which is half of all that float32 has.
LARGE_OFFSET = 4096.0
# From here on, even a float64 score is off by a millionth unless the offset is subtracted first.
HOPELESS_OFFSET = 2.0**33
# Values of the other types have so few digits that float64 keeps their products whole.
_WIDE_TYPES = ("float64", "int64", "uint64", "int32", "uint32")
_SAMPLED_ROWS = 33


def scores_of(rows: Rows, W: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`[n, k]`, for W of shape [k, d]."""
    require_width(rows, W.shape[1])
    scores = _plain_scores(rows, W, b)
    require_finite_result(rows, scores)
    if (offset := large_offset(rows, W, b, scores)) is None:
        return scores
    moved = sparsely_shifted(rows, offset) if rows.is_sparse else shifted(in_small_blocks(rows), offset)
    return _plain_scores(moved, W, intercept_at(offset, W, b))


def large_offset(rows: Rows, W: np.ndarray, b: np.ndarray, scores: Any = None) -> np.ndarray | None:
    """A typical row's values in the columns, such as timestamps, whose terms cancel in its score.

    It is zero in the other columns, and None if there are no such columns.
    """
    if rows.dtype not in _WIDE_TYPES or not rows.n_rows:
        return None
    picks = np.arange(0, rows.n_rows, -(-rows.n_rows // _SAMPLED_ROWS))
    sizes = abs(_plain_scores(rows.select(picks), W, b) if scores is None else scores[picks]).max(axis=1)
    middle = np.argsort(sizes)[len(picks) // 2]
    row = to_numpy(rows.select(picks[[middle]]).dense("float64"))[0]
    filled = np.flatnonzero(row != 0) if rows.is_sparse else slice(None)
    cancels = np.zeros(len(row), bool)
    cancels[filled] = abs(row[filled]) * abs(W[:, filled]).max(axis=0) / LARGE_OFFSET > sizes[middle]
    return np.where(cancels, row, 0.0) if cancels.any() else None


def intercept_at(offset: np.ndarray, W: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`b + W @ offset`, in exact arithmetic and rounded once."""
    moved = {column: Fraction(offset[column]) for column in np.flatnonzero(offset)}
    totals = (sum(value * Fraction(float(w[column])) for column, value in moved.items()) for w in W)
    return np.array([float(total + Fraction(float(own))) for total, own in zip(totals, b, strict=True)])


def _plain_scores(rows: Rows, W: np.ndarray, b: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        (kept,) = rows.scan(_scores, rows.place(np.ascontiguousarray(W.T)))
    return rows.collect(kept) + b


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
