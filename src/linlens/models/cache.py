"""Features on disk: a folder per model, inputs and settings, and in it one .npy file per layer and pooling.

Rows are written to their places as batches finish. `progress.json` says how many inputs of the feed's order
each file holds, and is replaced only after those rows are on the disk. So a killed run loses only its last
rows, and a file is never read further than it was written. Any folder may be deleted when not in use.
"""

from __future__ import annotations

import hashlib
import json
import math
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from filelock import FileLock, Timeout

from linlens.errors import InputError
from linlens.records.progress import report_progress
from linlens.records.text import size_in_words

# Raise it whenever the same key would come to mean other numbers.
FORMAT = 2
DTYPE = np.dtype("<f4")
Shapes = Mapping[str, tuple[int, int]]


def root_folder(chosen: bool | str | os.PathLike[str]) -> Path:
    """The folder that was named, or else the default one."""
    if not isinstance(chosen, bool) or (chosen := os.environ.get("LINLENS_CACHE", "")):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "linlens"


class CacheEntry:
    """The files of one key. `done[name]` counts the inputs that a file holds."""

    def __init__(self, folder: Path, shapes: Shapes) -> None:
        self.folder, self._shapes, self._progress = folder, shapes, folder / "progress.json"
        self._files: dict[str, tuple[BinaryIO, int]] = {}
        try:
            self.done = {name: int(count) for name, count in json.loads(self._progress.read_bytes()).items()}
        except (OSError, ValueError, TypeError, AttributeError):
            self.done = {}
        self.done |= {name: 0 for name in shapes if not self._is_whole(name)}
        self._save()

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.npy"

    def require_room(self, inputs: int) -> None:
        unwritten = (
            math.prod(shape) * (1 - self.done[name] / inputs) for name, shape in self._shapes.items()
        )
        needed, free = int(sum(unwritten) * DTYPE.itemsize), shutil.disk_usage(self.folder).free
        if needed > free:
            raise InputError(
                f"The features need {size_in_words(needed)} in {self.folder.parent}, which has "
                f"{size_in_words(free)} free. Make room, name another cache folder (--cache, or "
                "LINLENS_CACHE), or ask for fewer layers or poolings."
            )

    @contextmanager
    def writing(self, names: list[str]) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(self._files.clear)
            for name in names:
                if self.done[name] == 0:
                    # A new file, since an earlier result may still have the old one mapped.
                    self.path(name).unlink(missing_ok=True)
                    np.lib.format.open_memmap(self.path(name), "w+", DTYPE, self._shapes[name])
                # Plain writes: rows written through a map would count as this process's memory.
                file = stack.enter_context(self.path(name).open("r+b"))
                self._files[name] = file, np.load(self.path(name), mmap_mode="r").offset
            yield

    def write(self, name: str, starts: np.ndarray, ends: np.ndarray, vectors: np.ndarray) -> None:
        """Put consecutive runs of the vectors at the rows from `starts` to `ends`."""
        file, header = self._files[name]
        counts, width = ends - starts, self._shapes[name][1]
        if vectors.shape != (counts.sum(), width):
            raise InputError(
                f"A batch gave vectors of shape {vectors.shape} for {name}; expected "
                f"{(int(counts.sum()), width)}. Choose a layer whose width does not depend on the inputs."
            )
        runs = np.split(np.ascontiguousarray(vectors, DTYPE), counts.cumsum()[:-1])
        for start, run in zip(starts.tolist(), runs, strict=True):
            file.seek(header + start * width * DTYPE.itemsize)
            file.write(run.data)

    def commit(self, inputs: int, *, durable: bool) -> None:
        """Record that the open files hold the first `inputs` inputs."""
        for name, (file, _) in self._files.items():
            file.flush()
            if durable:
                os.fsync(file.fileno())
            self.done[name] = max(self.done[name], inputs)
        self._save()

    def forget(self) -> None:
        self.done = dict.fromkeys(self._shapes, 0)
        self._save()

    def _is_whole(self, name: str) -> bool:
        try:
            matrix = np.load(self.path(name), mmap_mode="r")
        except (OSError, ValueError, EOFError):
            return False
        return name in self.done and matrix.shape == self._shapes[name] and matrix.dtype == DTYPE

    def _save(self) -> None:
        draft = self._progress.with_suffix(".draft")
        draft.write_text(json.dumps(self.done), encoding="utf-8")
        draft.replace(self._progress)


@contextmanager
def opened(root: Path, key: Mapping[str, Any], shapes: Shapes) -> Iterator[CacheEntry]:
    """The entry for `key`, held against other processes."""
    described = json.dumps({"format": FORMAT, **key}, sort_keys=True, indent=1)
    folder = root / hashlib.sha256(described.encode()).hexdigest()[:24]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "key.json").write_text(described, encoding="utf-8")
    except OSError as error:
        raise InputError(
            f"Cannot keep features in {root} ({error.strerror}); expected a folder that can be written. Name "
            "another with --cache or LINLENS_CACHE."
        ) from error
    lock = FileLock(folder / "lock")
    try:
        held = lock.acquire(timeout=0)
    except Timeout:
        waiting = "Waiting for another run on the same inputs"
        report_progress(waiting, 0)
        held = lock.acquire()
        report_progress(waiting, 1, 1)
    with held:
        yield CacheEntry(folder, shapes)
