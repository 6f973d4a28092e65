"""Where the rows of a .npy or .safetensors file lie, so that any process can map them."""

from __future__ import annotations

import io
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
        rows = [len(range(count)[self.start : self.stop]) for count in self.stored_shape[:1]]
        return (*rows, *self.stored_shape[1:])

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


def safetensors_header(
    source: Path | bytes,
) -> tuple[dict[str, str], dict[str, tuple[str, tuple[int, ...], int]]]:
    """The metadata, and each tensor's type, shape and offset in the file."""
    import safetensors

    # The library checks the header against the file. It can neither map a tensor nor give bfloat16.
    safetensors.safe_open(source, "np") if isinstance(source, Path) else safetensors.deserialize(source)
    with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()
    metadata = header.pop("__metadata__", None) or {}
    return metadata, {
        name: (one["dtype"], tuple(one["shape"]), start + one["data_offsets"][0])
        for name, one in header.items()
    }


def safetensors_piece(path: Path, key: str | None) -> MappedPiece:
    from safetensors import SafetensorError

    try:
        _, tensors = safetensors_header(path)
    except (OSError, SafetensorError) as error:
        raise unreadable(path, error) from error
    matrices = [name for name, (_, shape, _) in tensors.items() if len(shape) >= 2]
    chosen = key or (matrices[0] if len(matrices) == 1 else "X")
    if chosen not in tensors:
        raise InputError(
            f"{path} has no tensor {chosen!r}; it holds {list(tensors)}. Name the features with --key."
        )
    kind, shape, offset = tensors[chosen]
    if kind not in SAFETENSORS_TYPES:
        raise InputError(
            f"{chosen!r} in {path} has type {kind}; expected {', '.join(SAFETENSORS_TYPES)}. "
            "Save it as float16 or wider."
        )
    return MappedPiece(path, offset, dtype_named(SAFETENSORS_TYPES[kind]), shape)
