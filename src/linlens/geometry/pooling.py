"""Pooling: one vector for each sequence of vectors, `[B, T, D] -> [B, D]`.

Positions count the tokens that the mask keeps, so the side of the padding never matters.
"""

from __future__ import annotations

import re
from numbers import Integral
from typing import Any

import numpy as np

from linlens.errors import InputError
from linlens.geometry.operands import (
    converted,
    float_dtype,
    is_floating,
    naming_rows,
    places,
    real_array,
    widest_float,
)
from linlens.rows.arrays import Array, dtype_name, is_tensor, namespace, to_numpy

POOLINGS = ("mean", "max", "first", "last")
_POSITIONS = {"first": 0, "last": -1}


def pool(x: Any, how: str | int, *, mask: Any = None) -> Array:
    """Reduce `[batch, token, feature]` to `[batch, feature]`, keeping the type, device and gradient.

    `how` is "mean", "max", "first", "last" or the index of a token (negative from the end). It has no
    default, because the choice is part of your model. `mask` is `[batch, token]`, with 1 for a real token
    and 0 for padding; what lies under the padding, even NaN, has no effect. A row without the token
    that is asked for raises `InputError`. The mean of integers is float64.
    """
    how = checked_pooling(how)
    x = token_array(x)
    kept = token_mask(x, mask)
    if how == "mean":
        return _mean(x, kept)
    if how == "max":
        return _max(x, kept)
    return _token(x, kept, _POSITIONS[how] if isinstance(how, str) else how)


def checked_pooling(how: Any) -> str | int:
    """One of `POOLINGS`, or an index, which may have been written as text."""
    if isinstance(how, str) and how in POOLINGS:
        return str(how)
    is_index = isinstance(how, Integral) and not isinstance(how, bool)
    if is_index or (isinstance(how, str) and re.fullmatch(r"[+-]?[0-9]{1,18}", how)):
        return int(how)
    raise InputError(
        f"The pooling is {how!r}; expected 'mean', 'max', 'first', 'last' or the index of a token. "
        "Use the one that your model was trained with: often 'first' or 'mean' for an encoder, "
        "and 'last' for a decoder."
    )


def token_array(x: Any) -> Array:
    x = real_array(x, "x")
    if x.ndim != 3:
        advice = (
            "If it is one sequence, pass x[None]; if it has a vector per row, it needs no pooling."
            if x.ndim < 3
            else "For [batch, channel, height, width], move the channels last and merge the grid's axes."
        )
        raise InputError(f"x has shape {tuple(x.shape)}; expected [batch, token, feature]. {advice}")
    if x.shape[1] == 0:
        raise InputError(f"x has shape {tuple(x.shape)}; expected at least one token in each row.")
    return x


def token_mask(x: Array, mask: Any) -> Array | None:
    """`mask` as booleans beside `x`, with a real token in every row."""
    if mask is None:
        return None
    mask = real_array(mask, "mask")
    if tuple(mask.shape) != tuple(x.shape[:2]):
        raise InputError(
            f"mask has shape {tuple(mask.shape)}; expected {tuple(x.shape[:2])}, one value for each token "
            f"of x, whose shape {tuple(x.shape)} is read as [batch, token, feature]."
        )
    kept = mask != 0
    if dtype_name(mask) != "bool" and (kept & (mask != 1)).any():
        raise InputError(
            f"mask holds {to_numpy(mask[kept & (mask != 1)])[0]}; expected 1 for a real token and 0 for "
            "padding. For an additive attention mask, pass mask == 0."
        )
    empty = ~kept.any(1)
    if empty.any():
        raise InputError(
            f"The mask leaves {naming_rows(places(empty))} empty; expected at least one real token in each "
            "row. Drop those rows, or check that 1 marks a real token and 0 the padding."
        )
    return namespace(x).as_tensor(kept, device=x.device) if is_tensor(x) else to_numpy(kept)


def _mean(x: Array, kept: Array | None) -> Array:
    count = x.shape[1] if kept is None else kept.sum(1)[:, None]
    if is_tensor(x):
        real = x if kept is None else x.masked_fill(~kept[..., None], 0)
        torch = namespace(x)
        # Torch adds pairwise, so float32 keeps its digits; a wider sum would copy x, and is the fallback.
        total = real.sum(1, dtype=torch.promote_types(float_dtype(x), torch.float32))
        if total.isinf().any():
            total = real.sum(1, dtype=widest_float(x))
    else:
        # `where` spares a copy of x, which may be a memory map.
        total = np.sum(x, axis=1, dtype=np.float64, where=True if kept is None else kept[..., None])
    total /= count
    return converted(total, float_dtype(x))


def _max(x: Array, kept: Array | None) -> Array:
    xp = namespace(x)
    if kept is None:
        return xp.amax(x, 1)
    lowest = -np.inf if is_floating(x) else 0 if dtype_name(x) == "bool" else xp.iinfo(x.dtype).min
    if is_tensor(x):
        return x.masked_fill(~kept[..., None], lowest).amax(1)
    return np.max(x, axis=1, where=kept[..., None], initial=lowest)


def _token(x: Array, kept: Array | None, index: int) -> Array:
    needed = index + 1 if index >= 0 else -index
    if needed > x.shape[1]:
        raise InputError(
            f"There is no token {index} among {x.shape[1]}; expected an index from {-x.shape[1]} to "
            f"{x.shape[1] - 1}."
        )
    xp = namespace(x)
    rows = xp.arange(len(x), device=x.device)
    if kept is None:
        return x[rows, index]  # a copy, so that the result does not keep every token alive
    counts = kept.sum(1)
    if (counts < needed).any():
        raise InputError(
            f"There is no token {index} in {naming_rows(places(counts < needed))}; expected at least "
            f"{needed} real tokens in each row. Drop those rows, or pool by 'last'."
        )
    before = index if index >= 0 else (counts + index)[:, None]
    return x[rows, (kept.cumsum(1) <= before).sum(1)]
