"""Which axes of an activation hold its features. The model is asked; the tensor's rank decides nothing.

Features are made by linear layers, on their last axis, and by convolutions, on axis 1. Where the activation
has the shape of the last such layer's output, and no other axis is as long, that settles it. Otherwise one of
that layer's features is raised at every position, then lowered. The two activations differ at one index of
each feature axis and all along the others, however the tensor was permuted or split into heads on the way.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from numbers import Integral
from typing import Any

import torch
from torch import nn

from linlens.errors import InputError
from linlens.models.hooks import HookPoint, hooked, read_states
from linlens.models.recording import Recording, weight_axes

Shape = tuple[int, ...]

# Of the squared difference, at one index. A feature axis has nearly all, and two positions have half each.
_CONCENTRATED = 0.8
# The last layer to run may be on another branch, as the values are to the queries.
_MOST_TRIALS = 4


@dataclass(frozen=True)
class _Maker:
    """A call of a layer that makes features."""

    point: HookPoint
    shape: Shape
    axis: int

    @property
    def width(self) -> int:
        return self.shape[self.axis]


def checked_axis(axis: Any, shape: Shape, point: HookPoint) -> tuple[int, ...]:
    if not isinstance(axis, Integral) or not 0 < abs(int(axis)) < len(shape):
        raise InputError(
            f"The feature axis is {axis!r}, and layer {point.name!r} gives shape {list(shape)}; expected "
            f"1 to {len(shape) - 1}, or -1 for the last. Axis 0 is the batch."
        )
    return (int(axis) % len(shape),)


def feature_axes(recording: Recording, point: HookPoint, shape: Shape, *, is_state: bool) -> tuple[int, ...]:
    """`is_state` says that the model reports this activation among its hidden states."""
    last = len(shape) - 1
    # Without the batch first it cannot be read at all, and reading it will say so.
    if last < 2 or shape[0] != 1 or (is_state and _has_configured_width(recording, shape)):
        return (last,)
    makers = list(islice(_makers_before(recording, point, shape), _MOST_TRIALS))
    if (
        makers
        and makers[0].shape == shape
        and (makers[0].point == point or shape[1:].count(makers[0].width) == 1)
    ):
        return (makers[0].axis,)
    for maker in makers:
        if axes := _responding_axes(recording, maker, point, shape):
            return axes
    # Nothing responds where a branch is switched off, as in a block that starts as the identity.
    if makers and shape[1:].count(makers[0].width) == 1 and shape.index(makers[0].width, 1) in (1, last):
        return (shape.index(makers[0].width, 1),)
    convolutions = [module for module in recording.modules.values() if weight_axes(module) > 2]
    if not makers and convolutions and getattr(convolutions[0], "in_channels", None) == shape[1]:
        return (1,)
    if last == 2 and not convolutions:
        return (last,)
    raise InputError(
        f"Layer {point.name!r} gives shape [B, {', '.join(map(str, shape[1:]))}], and the model does not "
        "show which axis holds the features. Say which with --feature-axis (feature_axis=): 1 for channels "
        "first, or -1 for channels last."
    )


def _has_configured_width(recording: Recording, shape: Shape) -> bool:
    config, ids = getattr(recording.model, "config", None), recording.batch.keywords.get("input_ids")
    if len(shape) != 3 or shape[2] != getattr(config, "hidden_size", None):
        return False
    return shape[1] != shape[2] or (ids is not None and ids.shape[1] == shape[1])


def _makers_before(recording: Recording, point: HookPoint, shape: Shape) -> Iterator[_Maker]:
    """The latest first. Of a state that no submodule hands on, only its size tells where it was made."""
    moment = recording.moment(point)
    for event in reversed(recording.events if moment is None else recording.events[: moment + 1]):
        module, made = recording.modules[event.point.module], event.signature.shape
        if event.point.side == "input" or (moment is None and math.prod(made) != math.prod(shape)):
            continue
        if weight_axes(module) == 2 or isinstance(module, nn.RNNBase | nn.MultiheadAttention):
            yield _Maker(event.point, made, len(made) - 1)
        elif weight_axes(module) == len(made) > 2:
            yield _Maker(event.point, made, 1)


def _responding_axes(recording: Recording, maker: _Maker, point: HookPoint, shape: Shape) -> tuple[int, ...]:
    raised, lowered = (_nudged(recording, maker, point, sign) for sign in (1, -1))
    energy = (raised - lowered).square()
    if not 0 < energy.sum() < torch.inf:
        return ()
    axes = tuple(
        axis
        for axis in range(1, len(shape))
        if shape[axis] > 1 and energy.movedim(axis, 0).flatten(1).sum(1).max() > _CONCENTRATED * energy.sum()
    )
    width = math.prod(shape[axis] for axis in axes)
    # Wider after a concatenation; narrower after a gate, or as one of a fused query, key and value.
    fits = width >= maker.width if len(axes) == 1 else width == maker.width
    is_part = maker.width in (2 * width, 3 * width) and len(axes) == len(shape) - 2
    return axes if fits or is_part else ()


def _nudged(recording: Recording, maker: _Maker, point: HookPoint, sign: int) -> torch.Tensor:
    """The activation at `point` once the maker's last feature is moved far beyond the others."""

    def nudge(_: HookPoint, made: torch.Tensor) -> torch.Tensor:
        moved = made.clone()
        feature = moved.select(maker.axis, -1)
        # Unevenly, or a norm over the positions would take it out again.
        pattern = 3 + torch.arange(feature.numel(), device=made.device).sin().view(feature.shape)
        feature += (sign * (1 + made.abs().max()) * pattern).to(made.dtype)
        return moved

    with hooked(recording.model, {maker.point: nudge}, edits=True):
        return read_states(recording.model, recording.batch, [point], lambda _, found: found.cpu().double())[
            point
        ]
