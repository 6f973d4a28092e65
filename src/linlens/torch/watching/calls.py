"""One PyTorch call, with each tensor replaced by what is known of it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from linlens.records.ledger import Entry
from linlens.torch.watching.axes import Axes, Shape, length

Provenance = Literal["input", "labels", "weights", "other"]


@dataclass(frozen=True, eq=False)
class TensorInfo:
    """A tensor's axes, where its values came from, and the earlier operations that a fault may go back to.

    `scorer` last combined its coordinates. `lost_examples` and `lost_coordinates` removed that axis.
    """

    axes: Axes
    source: Provenance
    is_boolean: bool = False
    scorer: Entry | None = None
    lost_examples: Entry | None = None
    lost_coordinates: Entry | None = None

    @property
    def shape(self) -> Shape:
        return tuple(map(length, self.axes))

    @property
    def rank(self) -> int:
        return len(self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def dims(self, dim: Any = None) -> tuple[int, ...]:
        """A `dim` argument as non-negative numbers; None and `()` mean every axis, as in PyTorch."""
        listed = dim if isinstance(dim, list | tuple) else () if dim is None else (dim,)
        if not listed or not self.rank:
            return tuple(range(self.rank))
        return tuple(int(one) % self.rank for one in listed)

    def along(self, dims: tuple[int, ...]) -> Axes:
        return tuple(self.axes[dim] for dim in dims)

    def without(self, dims: tuple[int, ...]) -> Axes:
        return tuple(axis for dim, axis in enumerate(self.axes) if dim not in dims)


@dataclass(frozen=True, eq=False)
class Call:
    """`results` holds the shape of each tensor that came back, and nothing if the call raised."""

    name: str
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    results: tuple[Shape, ...] = ()

    def argument(self, position: int, *names: str, default: Any = None) -> Any:
        if position < len(self.args):
            return self.args[position]
        return next((self.kwargs[name] for name in names if name in self.kwargs), default)

    def dim(self, position: int, default: Any = None) -> Any:
        return self.argument(position, "dim", "axis", default=default)

    @property
    def operands(self) -> list[TensorInfo]:
        return list(_tensors([self.args, [value for name, value in self.kwargs.items() if name != "out"]]))

    @property
    def subject(self) -> TensorInfo:
        first = self.argument(0, "input")
        return first if isinstance(first, TensorInfo) else self.operands[0]

    @property
    def channel_dim(self) -> int:
        """Where a convolution or a pooling over a grid expects the channels: just before the spatial axes."""
        return self.subject.rank - int(self.name[-2]) - 1

    @property
    def failed(self) -> bool:
        return not self.results


def _tensors(value: Any) -> Iterator[TensorInfo]:
    if isinstance(value, TensorInfo):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors(item)
