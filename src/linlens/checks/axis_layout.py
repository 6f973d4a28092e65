"""What one vector is: an array's axes, its mask and its labels, turned into numbered rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from linlens.data.columns import require_same_index
from linlens.data.target import Target, class_target, label_array
from linlens.errors import InputError
from linlens.records.text import counted
from linlens.rows import Rows
from linlens.rows.arrays import to_numpy
from linlens.rows.views.flattened import array_of, vector_rows

_COORDINATE_NAMES = {
    "feature",
    "coordinate",
    "channel",
    "hidden",
    "embedding",
    "embed",
    "dim",
    "d_model",
    "d",
    "c",
}
_TOKEN_NAMES = {"token", "sequence", "seq", "seq_len", "position", "time", "step", "length", "word", "t"}


@dataclass(frozen=True)
class AxisLayout:
    """`order` lists the axes as rows are read: batch first, then within an item, then the coordinates."""

    shape: tuple[int | None, ...]
    names: tuple[str, ...] | None
    order: tuple[int, ...]
    total: int
    masked: bool

    @property
    def inner_axes(self) -> tuple[int, ...]:
        """The axes that give a vector's position within its batch item."""
        return self.order[1:-1]

    @property
    def has_tokens(self) -> bool:
        """Whether each item is a sequence, which may have been padded."""
        inner = self.inner_axes
        return len(inner) == 1 and (self.names is None or _is_one_of(self.names[inner[0]], _TOKEN_NAMES))

    def title(self, axis: int) -> str:
        return f"axis {axis}" + (f" ({self.names[axis]})" if self.names else "")

    def describe(self, rows: int, features: int) -> str:
        leading = [axis for axis in range(len(self.shape)) if axis != self.order[-1]]
        sizes = " x ".join(self._size(axis) for axis in leading)
        if rows < self.total:
            sizes += f", less {self.total - rows:,} masked"
        origin = f" ({sizes})" if len(leading) > 1 or rows < self.total else ""
        text = f"{counted(rows, 'vector')}{origin} of {counted(features, 'coordinate')}"
        if self.names is None and len(leading) > 1:
            return f"{text}; no axes were named, so the last axis is taken for the coordinates"
        return text

    def __add__(self, other: AxisLayout) -> AxisLayout:
        if (self.names, self.order) != (other.names, other.order):
            raise InputError(
                f"A batch has shape {other.shape} and axes {other.names}; expected the same axes as before "
                f"(shape {self.shape}, axes {self.names}). Use one Accumulator for each kind of batch."
            )
        shape = [
            mine if mine == theirs else None for mine, theirs in zip(self.shape, other.shape, strict=True)
        ]
        batch = self.order[0]
        shape[batch] = (self.shape[batch] or 0) + (other.shape[batch] or 0)
        return replace(
            self, shape=tuple(shape), total=self.total + other.total, masked=self.masked or other.masked
        )

    def _size(self, axis: int) -> str:
        length = "varying" if self.shape[axis] is None else f"{self.shape[axis]:,}"
        return f"{length} {self.names[axis]}" if self.names else length


@dataclass(frozen=True)
class Vectors:
    """`rows` are the unmasked ones of `unmasked`. `numbers` are the row numbers that the user knows them by,
    `items` their batch items and `positions` their places within those."""

    layout: AxisLayout
    rows: Rows
    unmasked: Rows
    numbers: np.ndarray
    items: np.ndarray | None
    positions: np.ndarray | None
    labels: Target | None
    labels_per_item: bool


def arrange(
    X: Any, y: Any, axes: str | Sequence[str] | None, mask: Any, *, name: str = "X", device: Any = None
) -> Vectors:
    require_same_index(X, y=y)
    X = array_of(X, name)
    shape = tuple(int(length) for length in X.shape)
    names = _axis_names(axes, shape, name)
    order = _reading_order(names, len(shape))
    unmasked = vector_rows(X, order, name, device)
    layout = AxisLayout(shape, names, order, unmasked.n_rows, masked=mask is not None)
    kept = np.arange(layout.total) if mask is None else _kept_rows(mask, layout)
    rows = unmasked if len(kept) == layout.total else unmasked.select(kept)
    labels = (None, False) if y is None else _labels(y, layout, kept)
    if not layout.inner_axes:
        return Vectors(layout, rows, unmasked, kept, None, None, *labels)
    numbers = _as_read(np.arange(layout.total).reshape(_leading_shape(layout)), layout)[kept]
    items, positions = np.divmod(kept, math.prod(shape[axis] for axis in layout.inner_axes))
    return Vectors(layout, rows, unmasked, numbers, items, positions.astype(np.int32), *labels)


def _is_one_of(name: str, known: set[str]) -> bool:
    return name.lower() in known or name.lower().removesuffix("s") in known


def _axis_names(
    axes: str | Sequence[str] | None, shape: tuple[int, ...], name: str
) -> tuple[str, ...] | None:
    if axes is None:
        return None
    words = axes.replace(",", " ").split() if isinstance(axes, str) else axes
    names = tuple(words) if isinstance(words, Sequence) else ()
    if (
        len(names) != len(shape)
        or not all(isinstance(word, str) for word in names)
        or len({*names}) < len(names)
    ):
        raise InputError(
            f"axes is {axes!r} and {name} has shape {shape}; expected {len(shape)} different names, one for "
            "each axis, such as ('batch', 'token', 'feature')."
        )
    return names


def _reading_order(names: tuple[str, ...] | None, count: int) -> tuple[int, ...]:
    if names is None or count < 2:
        return tuple(range(count))
    named = [axis for axis in range(count) if _is_one_of(names[axis], _COORDINATE_NAMES)]
    coordinates = named[-1] if named else count - 1
    leading = [axis for axis in range(count) if axis != coordinates]
    # A stable sort: only a token axis moves, to the end, so that a sequence's rows are neighbours.
    return (*sorted(leading, key=lambda axis: _is_one_of(names[axis], _TOKEN_NAMES)), coordinates)


def _leading_shape(layout: AxisLayout) -> tuple[Any, ...]:
    return tuple(length for axis, length in enumerate(layout.shape) if axis != layout.order[-1])


def _as_read(values: np.ndarray, layout: AxisLayout) -> np.ndarray:
    """An array over the leading axes, flattened in the order that rows are read."""
    return np.expand_dims(values, layout.order[-1]).transpose(layout.order).reshape(-1)


def _kept_rows(mask: Any, layout: AxisLayout) -> np.ndarray:
    flags, leading = to_numpy(mask), _leading_shape(layout)
    if flags.shape not in (leading, (*leading, 1)):
        raise InputError(
            f"mask has shape {flags.shape}; expected {leading}, one entry for each vector: 1 keeps it and 0 "
            "marks padding."
        )
    if flags.dtype.kind not in "biuf" or not ((flags == 0) | (flags == 1)).all():
        raise InputError(
            "mask holds values other than 0 and 1; expected 1 to keep a vector and 0 for padding. For an "
            "additive attention mask, pass mask == 0."
        )
    if not flags.any():
        raise InputError(
            "mask keeps no vector; expected 1 for a real vector and 0 for padding. Is it inverted?"
        )
    return np.flatnonzero(_as_read(flags.reshape(leading), layout))


def _labels(y: Any, layout: AxisLayout, kept: np.ndarray) -> tuple[Target, bool]:
    """Also whether an item's tokens all inherit one label."""
    if isinstance(y, Target):
        return y, False
    values, leading, batch = label_array(y, "y"), _leading_shape(layout), layout.shape[layout.order[0]] or 1
    per_item = values.size != layout.total
    if values.shape in (leading, (*leading, 1), (layout.total,)):
        values = _as_read(values.reshape(leading), layout)[kept]
    elif values.shape in ((batch,), (batch, 1)):
        values = values.reshape(-1)[kept // (layout.total // batch)]
    else:
        alternative = f", or ({batch},), one for each batch item" if layout.inner_axes else ""
        raise InputError(
            f"y has shape {values.shape}; expected {leading}, one label for each vector{alternative}."
        )
    return class_target(
        values, len(values), "y, without the masked rows," if layout.masked else "y"
    ), per_item
