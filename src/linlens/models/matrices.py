"""A run's matrices, in one file that has no name, so that not even a kill leaves it behind."""

from __future__ import annotations

import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

import numpy as np

from linlens.errors import InputError
from linlens.models.cache import DTYPE
from linlens.records.text import size_in_words

_ADVICE = (
    "Make room, name another folder (--cache, or TMPDIR without one), or ask for fewer layers or poolings."
)


class Scratch:
    """It lasts as long as any of its matrices, or any map of one."""

    def __init__(self, folder: Path, size: int) -> None:
        self.folder = folder
        if size > (free := shutil.disk_usage(folder).free):
            raise InputError(
                f"The features need {size_in_words(size)} in {folder}, which has {size_in_words(free)} free. "
                f"{_ADVICE}"
            )
        self.file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, _discard, self.file)

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
            self.file.flush()
        except OSError as error:
            raise InputError(
                f"Cannot write features in {self.folder} ({error.strerror}). {_ADVICE}"
            ) from error


@dataclass(frozen=True, eq=False)
class Matrix:
    """Input i's vectors are the rows `bounds[i]` to `bounds[i + 1]`."""

    scratch: Scratch
    offset: int
    bounds: np.ndarray
    width: int
    columns: tuple[int, int] | None = None  # one head's, of all of a block's

    def mapped(self, mode: Literal["r", "c"] = "r") -> np.ndarray:
        shape = int(self.bounds[-1]), self.width
        stored = np.memmap(self.scratch.file, DTYPE, mode, self.offset, shape)
        return stored if self.columns is None else stored[:, slice(*self.columns)]

    def values(self) -> np.ndarray:
        """Mapped anew each time, so that a sweep holds neither a descriptor nor pages for every cell."""
        return self.mapped() if self.columns is None else np.ascontiguousarray(self.mapped())

    def read(self, index: int) -> np.ndarray:
        self._seek(index)
        size = (self.bounds[index + 1] - self.bounds[index]) * self.width * DTYPE.itemsize
        return np.frombuffer(self.scratch.file.read(size), DTYPE).reshape(-1, self.width)

    def write(self, index: int, vectors: np.ndarray) -> None:
        """Not through a map, whose pages would count as this process's memory."""
        self._seek(index)
        self.scratch.file.write(vectors.data)

    def _seek(self, index: int) -> None:
        self.scratch.file.seek(self.offset + int(self.bounds[index]) * self.width * DTYPE.itemsize)


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # the full disk has been reported
        file.close()
