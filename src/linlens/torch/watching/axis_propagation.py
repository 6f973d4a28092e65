"""The axes of a call's result, from the axes of its arguments. Without a rule here they are unknown."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch

from linlens.torch.watching import operations
from linlens.torch.watching.axes import (
    Axes,
    Axis,
    AxisFactor,
    Shape,
    agreed,
    all_unknown,
    broadcast,
    is_named,
    length,
    outputs,
    reshaped,
    resized,
    unknown,
)
from linlens.torch.watching.calls import Call, TensorInfo
from linlens.torch.watching.contractions import PRODUCTS, product_of

Rule = Callable[[Call, Shape], Axes]


def result_axes(call: Call, position: int) -> Axes | None:
    """The axes of one of the call's results, or None where they cannot be followed."""
    shape = call.results[position]
    if position and call.name in operations.SEQUENCE_LAYERS:
        return all_unknown(shape)  # attention weights and final states
    rule = _RULES.get(call.name) or (_pointwise if is_pointwise(call.name) else None)
    axes = rule(call, shape) if rule else None
    return axes if axes is not None and tuple(map(length, axes)) == shape else None


@cache
def is_pointwise(name: str) -> bool:
    """PyTorch tags most of its own pointwise operators, so only the rest need listing."""
    if name in operations.UNTAGGED_POINTWISE:
        return True
    packet = getattr(torch.ops.aten, name, None)
    overloads = packet.overloads() if packet is not None and hasattr(packet, "overloads") else []
    return any(torch.Tag.pointwise in getattr(packet, overload).tags for overload in overloads)


def reduced_dims(call: Call) -> tuple[int, ...]:
    dim = call.dim(2 if call.name in operations.NORMS | {"quantile"} else 1)
    # `x.std(False)` gives `unbiased` where the axis usually stands.
    return call.subject.dims(None if isinstance(dim, bool) else dim)


def compared(call: Call) -> tuple[TensorInfo, tuple[int, ...]]:
    """The two sides of a cosine or a distance as one broadcast tensor, and the axis that it runs along."""
    sides = call.operands[:2]
    shape = tuple(np.broadcast_shapes(*(side.shape for side in sides)))
    both = TensorInfo(broadcast([side.axes for side in sides], shape), "input")
    return both, both.dims(call.dim(2, default=1) if call.name == "cosine_similarity" else -1)


def _pointwise(call: Call, shape: Shape) -> Axes:
    return broadcast([operand.axes for operand in call.operands], shape)


def _same_axes(call: Call, shape: Shape) -> Axes:
    """Each axis stays where it is, though its length may change."""
    return tuple(resized(axis, size) for axis, size in zip(call.subject.axes, shape, strict=True))


def _inserted(axes: Axes, dim: int, axis: Axis) -> Axes:
    dim %= len(axes) + 1
    return (*axes[:dim], axis, *axes[dim:])


def _permuted(call: Call, shape: Shape) -> Axes:
    subject = call.subject
    order = list(range(subject.rank))
    if call.name == "permute":
        order = list(subject.dims(call.args[1:] if len(call.args) > 2 else call.argument(1, "dims")))
    elif call.name in ("t", "T", "H"):
        order.reverse()
    elif call.name in ("movedim", "moveaxis"):
        sources = subject.dims(call.argument(1, "source"))
        order = [dim for dim in order if dim not in sources]
        targets = subject.dims(call.argument(2, "destination"))
        for target, source in sorted(zip(targets, sources, strict=True)):
            order.insert(target, source)
    else:
        pair = call.argument(1, "dim0", "axis0", default=-2), call.argument(2, "dim1", "axis1", default=-1)
        first, second = subject.dims(pair)
        order[first], order[second] = second, first
    return subject.along(tuple(order))


def _dropped(subject: TensorInfo, dims: tuple[int, ...], shape: Shape) -> Axes:
    if len(shape) == subject.rank:
        return tuple(() if dim in dims else axis for dim, axis in enumerate(subject.axes))
    return subject.without(dims)


def _reduced(call: Call, shape: Shape) -> Axes:
    if call.name in ("max", "min") and len(call.operands) > 1:
        return _pointwise(call, shape)
    return _dropped(call.subject, reduced_dims(call), shape)


def _all_pairs(call: Call, shape: Shape) -> Axes:
    left, right = (operand.axes for operand in call.operands)
    return (*broadcast([left[:-2], right[:-2]], shape[:-2]), left[-2], right[-2])


def _joined(call: Call, shape: Shape) -> Axes:
    # An empty cache of keys is a one-axis tensor, which `cat` skips.
    parts = [part for part in call.operands if part.rank == len(shape)]
    (along,) = parts[0].dims(call.dim(1, default=0))
    columns = zip(*(part.axes for part in parts), strict=True)
    return tuple(
        agreed([resized(axis, size) if dim == along else axis for axis in column], size)
        for dim, (column, size) in enumerate(zip(columns, shape, strict=True))
    )


def _stacked(call: Call, shape: Shape) -> Axes:
    dim = call.dim(1, default=0)
    shared = broadcast([part.axes for part in call.operands], call.subject.shape)
    return _inserted(shared, dim, unknown(shape[dim]))


def _looked_up(call: Call, shape: Shape) -> Axes:
    name = "class" if call.name == "one_hot" else "feature"
    return (*call.subject.axes, (AxisFactor(name, shape[-1], "coordinate"),))


def _convolved(call: Call, shape: Shape) -> Axes:
    channels = call.channel_dim
    axes = _same_axes(call, shape)
    kept = axes[channels]
    is_coordinate = len(kept) == 1 and kept[0].role == "coordinate"
    return (*axes[:channels], kept if is_coordinate else outputs(shape[channels]), *axes[channels + 1 :])


def _loss(call: Call, shape: Shape) -> Axes:
    if not shape:
        return ()
    if call.name in operations.CLASS_LOSSES:
        return call.subject.without((1,))
    return broadcast([operand.axes for operand in call.operands[:2]], shape)


def _indexed(call: Call, shape: Shape) -> Axes:
    """NumPy's rules, as PyTorch applies them: integers act first, then the index tensors together."""
    remaining = list(call.subject.axes)
    kept: list[Axis] = []
    picks: list[tuple[int, TensorInfo, Sequence[Axis]]] = []
    for item in index_items(call):
        if item is None:
            kept.append(())
        elif isinstance(item, slice):
            kept.append(remaining.pop(0))
        elif isinstance(item, TensorInfo):
            picks.append((len(kept), item, [remaining.pop(0) for _ in range(_consumed(item))]))
        else:
            remaining.pop(0)
    if picks:
        places = {place for place, _, _ in picks}
        at = places.pop() if len(places) == 1 else 0
        kept[at:at] = _picked(picks, shape[at : at + len(shape) - len(kept)])
    return tuple(resized(axis, size) for axis, size in zip(kept, shape, strict=True))


def _picked(picks: Sequence[tuple[int, TensorInfo, Sequence[Axis]]], shape: Shape) -> Axes:
    """The axes that advanced indices give. A lone, unnamed index leaves its axis the name it had."""
    indices = [index.axes for _, index, _ in picks if not index.is_boolean]
    axes = broadcast(indices, shape)
    _, _, sources = picks[0]
    if len(picks) == len(sources) == len(axes) == 1 and not is_named(axes[0]):
        return (resized(sources[0], shape[0]),)
    return axes


def index_items(call: Call) -> list[Any]:
    """The index with its ellipsis written out, as None, slices, integers and tensors of rank 1 or more."""

    def standard(item: Any) -> Any:
        if isinstance(item, list | range | np.ndarray):
            array = np.asarray(item)
            item = TensorInfo(all_unknown(array.shape), "other", is_boolean=array.dtype == bool)
        return 0 if isinstance(item, TensorInfo) and not item.rank else item

    index = call.args[1]
    items = [standard(item) for item in (index if isinstance(index, tuple) else (index,))]
    at = next((place for place, item in enumerate(items) if item is Ellipsis), len(items))
    rest = [slice(None)] * (call.subject.rank - sum(map(_consumed, items)))
    return [*items[:at], *rest, *items[at + 1 :]]


def integer_indexed_dims(call: Call) -> tuple[int, ...]:
    dims, dim = [], 0
    for item in index_items(call):
        if isinstance(item, int | np.integer):
            dims.append(dim)
        dim += _consumed(item)
    return tuple(dims)


def _consumed(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return item.rank if isinstance(item, TensorInfo) and item.is_boolean else 1


_FAMILIES: list[tuple[Any, Rule]] = [
    (operations.COPIES | operations.AXES_STAY | operations.POOLS, _same_axes),
    (operations.NORMALISATIONS | operations.SOFTMAXES, _same_axes),
    (operations.EXPANSIONS, lambda call, shape: broadcast([call.subject.axes], shape)),
    (operations.RESHAPES, lambda call, shape: reshaped(call.subject.axes, shape)),
    (operations.PERMUTATIONS, _permuted),
    (operations.REDUCTIONS | operations.NORMS, _reduced),
    (operations.COMPARISONS, lambda call, shape: _dropped(*compared(call), shape)),
    (operations.CONVOLUTIONS, _convolved),
    (operations.LOSSES, _loss),
    (operations.SEQUENCE_LAYERS, lambda call, shape: (*call.subject.axes[:-1], outputs(shape[-1]))),
    (PRODUCTS, lambda call, shape: product_of(call).result_axes(shape)),
    ({"unsqueeze"}, lambda call, _: _inserted(call.subject.axes, call.dim(1), ())),
    ({"select", "unbind"}, lambda call, _: call.subject.without(call.subject.dims(call.dim(1, default=0)))),
    ({"cdist"}, _all_pairs),
    ({"cat", "concat", "concatenate"}, _joined),
    ({"stack"}, _stacked),
    ({"embedding", "one_hot"}, _looked_up),
    ({"getitem"}, _indexed),
]
_RULES = {name: rule for names, rule in _FAMILIES for name in names}
