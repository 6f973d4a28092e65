"""Named axes, and how they pass through a broadcast or a reshape.

An axis is a product of factors, outermost first: `[8, 128, 768].view(-1, 768)` has the axes
`(batch*token, feature)`, and a later view can take the product apart again.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from operator import mul
from typing import Literal

Role = Literal["example", "token", "grid", "coordinate", "other", "unknown"]

POSITIONS: tuple[Role, ...] = ("token", "grid")
ROWS: tuple[Role, ...] = ("example", *POSITIONS)

OUTPUT = "output"
_GROUP = "-group"


@dataclass(frozen=True)
class AxisFactor:
    name: str
    size: int
    role: Role


Axis = tuple[AxisFactor, ...]  # The empty product is a nameless axis of length 1.
Axes = tuple[Axis, ...]
Shape = tuple[int, ...]


def unknown(size: int) -> Axis:
    return () if size == 1 else (AxisFactor("unknown", size, "unknown"),)


def all_unknown(shape: Sequence[int]) -> Axes:
    return tuple(unknown(size) for size in shape)


def outputs(size: int) -> Axis:
    """The new coordinates that a layer makes."""
    return (AxisFactor(OUTPUT, size, "coordinate"),)


def length(axis: Axis) -> int:
    return math.prod(factor.size for factor in axis)


def name_of(axis: Axis) -> str:
    return "*".join(factor.name for factor in axis) or "1"


def roles(axes: Iterable[Axis]) -> set[Role]:
    """The roles of the factors longer than 1: nothing can go wrong along the others."""
    return {factor.role for axis in axes for factor in axis if factor.size > 1}


def having(axes: Iterable[Axis], *wanted: Role) -> Axis:
    """The product of the factors with one of these roles."""
    return tuple(factor for axis in axes for factor in axis if factor.role in wanted)


def is_named(axis: Axis) -> bool:
    return bool(axis) and all(factor.role != "unknown" for factor in axis)


def resized(axis: Axis, size: int) -> Axis:
    """The axis after slicing, padding or pooling along it."""
    if length(axis) == size:
        return axis
    return (replace(axis[0], size=size),) if len(axis) == 1 and is_named(axis) else unknown(size)


def agreed(candidates: Iterable[Axis], size: int) -> Axis:
    """The one axis that several aligned axes become; unknown where they disagree."""
    whole = [axis for axis in candidates if length(axis) == size]
    named = [axis for axis in whole if is_named(axis)]
    if not named:
        return max(whole, key=len, default=unknown(size))
    if len({frozenset(roles([axis])) for axis in named}) > 1:
        return unknown(size)
    # In a residual sum, the name that the user gave says more than "output".
    return min(named, key=lambda axis: axis[-1].name == OUTPUT)


def aligned(operands: Sequence[Axes], rank: int) -> list[list[Axis]]:
    """For each axis of a broadcast's result, the operands' axes that meet there."""
    return [[axes[back] for axes in operands if len(axes) >= -back] for back in range(-rank, 0)]


def broadcast(operands: Sequence[Axes], shape: Shape) -> Axes:
    return tuple(map(agreed, aligned(operands, len(shape)), shape))


def reshaped(axes: Axes, shape: Shape) -> Axes:
    """The axes after reading the same values, in row-major order, into `shape`."""
    factors = [factor for axis in axes for factor in axis]
    if 0 in shape or math.prod(shape) != length(tuple(factors)):
        return all_unknown(shape)
    starts = accumulate((factor.size for factor in factors), mul, initial=1)
    placed = list(zip(starts, factors, strict=False))
    result: list[Axis] = []
    start = 1
    for size in shape:
        singles = [entry for entry in placed if entry[0] == start and entry[1].size == 1]
        if size == 1:
            singles = singles[:1]
            result.append(tuple(factor for _, factor in singles))
        else:
            # A batch of one rides along with the next axis, so that it can be split off again.
            singles = [entry for entry in singles if entry[1].role == "example"]
            result.append((*(factor for _, factor in singles), *_between(placed, start, start * size)))
        placed = [entry for entry in placed if entry not in singles]
        start *= size
    return tuple(result)


def _between(placed: Sequence[tuple[int, AxisFactor]], low: int, high: int) -> Axis:
    """The factors, or pieces of them, between two running products of the lengths."""
    pieces: list[AxisFactor] = []
    for start, factor in placed:
        end = start * factor.size
        first, last = max(start, low), min(end, high)
        if first >= last:
            continue
        if first % start or last % first or end % last:
            return unknown(high // low)
        piece = _piece(factor, last // first, innermost=last == end)
        if pieces and _continues(pieces[-1], piece):
            piece = replace(piece, size=piece.size * pieces.pop().size)
        pieces.append(piece)
    return tuple(pieces)


def _piece(factor: AxisFactor, size: int, *, innermost: bool) -> AxisFactor:
    if size == factor.size:
        return factor
    if factor.role in ("example", "unknown"):
        # Nothing says which piece of a split batch counts the examples.
        return AxisFactor("unknown", size, "unknown")
    if innermost:
        return replace(factor, size=size)
    # Attention heads are groups of coordinates: each head has vectors of its own.
    role = "other" if factor.role == "coordinate" else factor.role
    return AxisFactor(factor.name.removesuffix(_GROUP) + _GROUP, size, role)


def _continues(outer: AxisFactor, inner: AxisFactor) -> bool:
    both_unknown = outer.role == inner.role == "unknown"
    return both_unknown or outer.name == inner.name.removesuffix(_GROUP) + _GROUP
