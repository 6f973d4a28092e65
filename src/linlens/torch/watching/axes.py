"""Named axes, the roles that their names imply, and how they pass through a broadcast or a reshape.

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

from linlens.errors import InputError

Role = Literal["example", "token", "grid", "coordinate", "other", "unknown"]

POSITIONS: tuple[Role, ...] = ("token", "grid")
ROWS: tuple[Role, ...] = ("example", *POSITIONS)
_WORDS: dict[Role, str] = {
    "example": "batch example sample row item sentence image b n",
    "token": "token time step sequence seq position word frame patch length t l s",
    "grid": "height width depth grid h w",
    "coordinate": "feature coordinate channel embedding hidden dim dimension class logit d e c f k",
    "other": "other head layer choice",
}
_ROLES: dict[str, Role] = {word: role for role, words in _WORDS.items() for word in words.split()}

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


def named_axes(names: str | Sequence[str], shape: Shape) -> Axes:
    """`names` is "batch token feature" or a list; "residue=token" gives a name another's role."""
    words = names.replace(",", " ").split() if isinstance(names, str) else names
    if not isinstance(words, Sequence) or not all(isinstance(word, str) for word in words):
        raise InputError(f'Axis names must be text, such as "batch token feature"; got {names!r}.')
    if len(words) != len(shape):
        raise InputError(
            f"Got {len(words)} axis names ({' '.join(words)}) for a tensor of shape {list(shape)}. "
            f"Give one name for each of its {len(shape)} axes."
        )
    axes = tuple((_factor(word, size),) for word, size in zip(words, shape, strict=True))
    if len({axis[0].name for axis in axes}) < len(axes):
        raise InputError(f"The axis names ({' '.join(words)}) repeat. Give each axis a name of its own.")
    return axes


def label_axes(shape: Shape, inputs: Axes) -> Axes:
    """Labels take the input's row axes if they have that shape, else its example axis if that comes first."""
    for factors in (having(inputs, *ROWS), having(inputs, "example")):
        if factors and tuple(factor.size for factor in factors) == shape[: len(factors)]:
            return (*((factor,) for factor in factors), *all_unknown(shape[len(factors) :]))
    return all_unknown(shape)


def _factor(word: str, size: int) -> AxisFactor:
    name, _, like = word.partition("=")
    key = (like or name).lower()
    for singular in (key, key.removesuffix("s"), key.removesuffix("es")):
        if name and singular in _ROLES:
            return AxisFactor(name, size, _ROLES[singular])
    raise InputError(
        f"The axis name {word!r} does not say what the axis holds. Use batch, token, height, width or "
        f'feature, or keep your name and add its kind: "{name}=token", "{name}=feature", "{name}=other".'
    )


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


def spoken(axes: Iterable[Axis]) -> str:
    """Axes for a sentence: "token (128)"."""
    return " and ".join(f"{name_of(axis)} ({length(axis):,})" for axis in axes if axis)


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
            # A batch of one is merged into the next axis, so that it can be split off again.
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
