"""Where the rows of a .npy or .safetensors file lie, so that any process can map them."""

from __future__ import annotations

import json
import math
import mmap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from linlens.errors import InputError
from linlens.rows.arrays import dtype_named

SAFETENSORS_TYPES = {
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    **{f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)},
    "BOOL": "?",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
}
_LONGEST_SAFETENSORS_HEADER = 100_000_000  # the format's own limit


@dataclass(frozen=True)
class MappedPiece:
    """The rows `start:stop` of an array that lies uncompressed in a file."""

    path: Path
    offset: int
    stored_type: np.dtype
    stored_shape: tuple[int, ...]
    column_major: bool = False
    start: int = 0
    stop: int | None = None

    @property
    def name(self) -> str:
        return str(self.path)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(range(self.stored_shape[0])[self.start : self.stop]), *self.stored_shape[1:])

    @property
    def dtype(self) -> np.dtype:
        return self.stored_type if self.stored_type.isnative else self.stored_type.newbyteorder()

    def mapped(self) -> np.ndarray:
        try:
            with self.path.open("rb") as file:
                memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except (OSError, ValueError) as error:
            raise unreadable(self.path, error) from error
        needed = self.offset + math.prod(self.stored_shape) * self.stored_type.itemsize
        if len(memory) < needed:
            raise unreadable(self.path, f"it has {len(memory):,} bytes, and its header promises {needed:,}")
        order: Any = "F" if self.column_major else "C"
        whole = np.ndarray(self.stored_shape, self.stored_type, memory, self.offset, order=order)
        return whole[self.start : self.stop]

    def batches(self) -> Iterator[np.ndarray]:
        yield self.mapped()

    def split(self, most_rows: int) -> list[MappedPiece]:
        stop = self.start + self.shape[0]
        starts = range(self.start, stop, most_rows)
        return [replace(self, start=start, stop=min(start + most_rows, stop)) for start in starts]


def unreadable(path: Path, reason: object) -> InputError:
    return InputError(
        f"{path} cannot be read ({reason}); expected a complete {path.suffix} file. Write or copy it again. "
        "On a cluster, every worker must see it under this path."
    )


def piece_behind(array: Any) -> MappedPiece | None:
    """The file behind an array that shows all of an `np.memmap`, and shows it as it is on disk."""
    owner = array
    while isinstance(getattr(owner, "base", None), np.ndarray):
        owner = owner.base
    if not isinstance(owner, np.memmap) or owner.filename is None or owner.mode == "c":
        return None
    if owner.__array_interface__ != array.__array_interface__:
        return None
    path = Path(owner.filename).absolute()
    return MappedPiece(path, owner.offset, owner.dtype, owner.shape, not owner.flags.c_contiguous)


def npy_piece(path: Path) -> MappedPiece:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError) as error:
        raise unreadable(path, error) from error
    # NumPy's format has no name for bfloat16, and writes it as two raw bytes.
    dtype = dtype_named("bfloat16") if array.dtype == np.dtype("V2") else array.dtype
    return MappedPiece(path, array.offset, dtype, array.shape, not array.flags.c_contiguous)


def safetensors_piece(path: Path, key: str | None) -> MappedPiece:
    try:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(min(length, _LONGEST_SAFETENSORS_HEADER)))
        shapes = {name: tuple(entry["shape"]) for name, entry in header.items() if name != "__metadata__"}
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise unreadable(path, error) from error
    matrices = [name for name, shape in shapes.items() if len(shape) >= 2]
    chosen = key or (matrices[0] if len(matrices) == 1 else "X")
    if chosen not in shapes:
        raise InputError(f"{path} has no tensor {chosen!r}; it holds {shapes}. Name the features with --key.")
    entry = header[chosen]
    if entry["dtype"] not in SAFETENSORS_TYPES:
        raise InputError(
            f"{chosen!r} in {path} has type {entry['dtype']}; expected {', '.join(SAFETENSORS_TYPES)}. "
            "Save it as float16 or wider."
        )
    dtype = dtype_named(SAFETENSORS_TYPES[entry["dtype"]])
    piece = MappedPiece(path, 8 + length + entry["data_offsets"][0], dtype, shapes[chosen])
    if piece.stored_shape:
        piece.mapped()  # a truncated file is refused now, not in the middle of a fit
    return piece
