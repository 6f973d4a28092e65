"""Many files as one array that is read on demand."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from linlens.errors import InputError
from linlens.rows.storage.memory_maps import MappedPiece, npy_piece, safetensors_piece
from linlens.rows.storage.spill import Spill

_SUFFIXES = (".npy", ".safetensors", ".parquet", ".pq")
# Each map holds a file descriptor, and a process may have as few as 256.
_OPEN_MAPS = 128

PathLike = str | os.PathLike[str]


class Piece(Protocol):
    """A recipe for some consecutive rows, small enough to send to another process."""

    @property
    def name(self) -> str: ...

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def batches(self) -> Iterator[np.ndarray]: ...

    def split(self, most_rows: int) -> Sequence[Piece]: ...


class Shards:
    """Pieces, one below the other. Uncompressed ones are mapped; the others go once to a temporary file."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self._pieces = list(pieces)
        self._bounds = np.cumsum([0, *(piece.shape[0] for piece in pieces)])
        self.shape = (int(self._bounds[-1]), *pieces[0].shape[1:])
        self.ndim = len(self.shape)
        self.dtype = _common_type({piece.dtype for piece in pieces})
        self._mapped = lru_cache(_OPEN_MAPS)(MappedPiece.mapped)
        self._spill: Spill | None = None
        self._spilled: set[int] = set()
        self._spill_lock, self._piece_locks = threading.Lock(), [threading.Lock() for _ in pieces]

    @property
    def paths(self) -> list[Path]:
        return [Path(name) for name in dict.fromkeys(piece.name for piece in self._pieces)]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<{self.dtype} {list(self.shape)} in {len(self.paths)} shards, read on demand>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Shards, (self._pieces,)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("Shards cannot become one array without a copy.")
        whole, row = np.empty(self.shape, self.dtype if dtype is None else dtype), 0
        for piece in self._pieces:
            for batch in piece.batches():
                whole[row : row + len(batch)] = batch
                row += len(batch)
        return whole

    def __getitem__(self, rows: Any) -> np.ndarray:
        """Rows by a number, a slice, a mask or indices. Slices for the other axes may follow."""
        if isinstance(rows, tuple):
            taken = self[rows[0]]
            return taken[rows[1:] if taken.ndim < self.ndim else (slice(None), *rows[1:])]
        if isinstance(rows, int | np.integer):
            return self[[rows]][0]
        if isinstance(rows, slice):
            start, stop, step = rows.indices(len(self))
            return self._span(start, stop) if step == 1 else self[np.arange(start, stop, step)]
        indices = self._checked(np.asarray(rows))
        if np.all(indices[1:] >= indices[:-1]):
            return self._ascending(indices)
        distinct, places = np.unique(indices, return_inverse=True)
        return self._ascending(distinct)[places]

    def split(self, most_rows: int) -> list[Shards]:
        """Consecutive runs of at most that many rows, but for pieces that cannot be cut."""
        runs: list[list[Piece]] = []
        room = 0
        for part in (part for piece in self._pieces for part in piece.split(most_rows)):
            if part.shape[0] > room:
                runs.append([])
                room = most_rows
            runs[-1].append(part)
            room -= part.shape[0]
        return [Shards(run) for run in runs]

    def _checked(self, rows: np.ndarray) -> np.ndarray:
        if rows.dtype == bool and rows.shape == (len(self),):
            return np.flatnonzero(rows)
        valid = rows.size == 0 or (
            rows.dtype.kind in "iu" and -len(self) <= rows.min() <= rows.max() < len(self)
        )
        if rows.ndim != 1 or not valid:
            raise IndexError(f"Expected one axis of row numbers below {len(self)}, or a mask of that length.")
        return rows.astype(np.intp) % len(self)

    def _span(self, start: int, stop: int) -> np.ndarray:
        ends = np.clip(self._bounds, start, max(start, stop))
        return self._joined(ends - start, lambda i: slice(*ends[i : i + 2] - self._bounds[i]))

    def _ascending(self, indices: np.ndarray) -> np.ndarray:
        cuts = np.searchsorted(indices, self._bounds)
        return self._joined(cuts, lambda i: indices[cuts[i] : cuts[i + 1]] - self._bounds[i])

    def _joined(self, cuts: np.ndarray, rows_of: Callable[[int], Any]) -> np.ndarray:
        """The rows `rows_of(i)` of each piece, which become the rows `cuts[i]:cuts[i + 1]` of the result."""
        touched = np.flatnonzero(np.diff(cuts)).tolist()
        if len(touched) == 1:
            return self._piece(touched[0])[rows_of(touched[0])].astype(self.dtype, copy=False)
        joined = np.empty((cuts[-1], *self.shape[1:]), self.dtype)
        for i in touched:
            joined[cuts[i] : cuts[i + 1]] = self._piece(i)[rows_of(i)]
        return joined

    def _piece(self, position: int) -> np.ndarray:
        piece = self._pieces[position]
        if isinstance(piece, MappedPiece):
            return self._mapped(piece)
        with self._spill_lock:
            spill = self._spill = self._spill or Spill(self.shape, self.dtype)
        start, stop = self._bounds[position : position + 2].tolist()
        with self._piece_locks[position]:
            if position not in self._spilled:
                spill.write(start, piece.batches())
                self._spilled.add(position)
        return spill.rows[start:stop]


def open_shards(paths: Sequence[PathLike], *, key: str | Sequence[str] | None = None) -> Shards:
    """These files, in this order. `key` names a safetensors tensor, or Parquet's feature columns."""
    pieces = [piece for path in paths for piece in _pieces_of(Path(path).absolute(), key)]
    pieces = [piece for piece in pieces if piece.shape[:1] != (0,)]
    if not pieces:
        raise InputError(f"{', '.join(map(str, paths[:3]))} holds no rows; expected some. Write it again.")
    require_alike([piece.name for piece in pieces], pieces)
    return Shards(pieces)


def require_alike(names: Sequence[str], parts: Sequence[Any]) -> None:
    """Refuse shards that cannot stand one below the other. Each part has a shape and a dtype."""
    first = parts[0]
    for name, part in zip(names, parts, strict=True):
        if not part.shape:
            raise InputError(f"{name} holds a single number; expected rows. Keep it apart from the shards.")
        if part.shape[1:] != first.shape[1:] or is_numeric(part.dtype) != is_numeric(first.dtype):
            raise InputError(
                f"{name} holds {part.dtype} {list(part.shape)}, but {names[0]} holds {first.dtype} "
                f"{list(first.shape)}; expected shards that differ only in their number of rows. "
                "Keep other arrays in another folder."
            )


def _pieces_of(path: Path, key: Any) -> Sequence[Piece]:
    suffix = path.suffix.lower()
    if suffix not in _SUFFIXES:
        raise InputError(f"{path} cannot be streamed; expected {', '.join(_SUFFIXES)}. Convert it first.")
    if suffix == ".npy":
        return [npy_piece(path)]
    if suffix == ".safetensors":
        return [safetensors_piece(path, key)]
    from linlens.rows.storage.parquet import parquet_pieces

    return parquet_pieces(path, key)


def is_numeric(dtype: np.dtype) -> bool:
    return dtype.kind in "fiub" or "float" in dtype.name  # bfloat16 and float8 have no kind


def _common_type(types: set[np.dtype]) -> np.dtype:
    if len(types) == 1:
        return next(iter(types))
    return np.result_type(*(np.float32 if dtype.name == "bfloat16" else dtype for dtype in types))
