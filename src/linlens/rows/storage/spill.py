"""A temporary file for rows that are costly to produce: decoded once, then mapped like any other."""

from __future__ import annotations

import math
import mmap
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from linlens.errors import InputError


class Spill:
    """The file is removed when it is closed, which the end of the process does too."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._dtype, self._row_bytes = dtype, math.prod(shape[1:]) * dtype.itemsize
        self._bytes = shape[0] * self._row_bytes
        self._lock = threading.Lock()
        with self._needing_room():
            self._file = tempfile.TemporaryFile(prefix="linlens-")  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            self._file.truncate(self._bytes)
            memory = mmap.mmap(self._file.fileno(), self._bytes, access=mmap.ACCESS_READ)
        self.rows: np.ndarray = np.ndarray(shape, dtype, memory)

    def write(self, first_row: int, batches: Iterable[np.ndarray]) -> None:
        # Writing through the map would turn a full disk into a crash.
        for batch in batches:
            content = np.ascontiguousarray(batch, self._dtype).reshape(-1).view(np.uint8)
            with self._lock, self._needing_room():
                self._file.seek(first_row * self._row_bytes)
                self._file.write(content.data)
                self._file.flush()
            first_row += len(batch)

    @contextmanager
    def _needing_room(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"The decoded rows need {self._bytes / 1e9:.3g} GB in {tempfile.gettempdir()} ({error}). "
                "Set TMPDIR to a folder with that much room."
            ) from error
