"""Each input's vectors, kept between runs under a hash of the recipe and of what the model is shown.

A batch's vectors lie end to end in a .npy file that is never changed, and an SQLite index says where. The
index lists a file before it is written, so a kill leaves nothing uncounted. Every input has a checksum, and
one that is missing or damaged is computed again. So any of it may be deleted, even during a run.
"""

from __future__ import annotations

import io
import json
import os
import secrets
import shutil
import sqlite3
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np

from linlens.errors import InputError
from linlens.records.cache import CachedModel, CacheUsage

# Raise it whenever the same key would come to mean other numbers.
FORMAT = 3
DTYPE = np.dtype("<f4")
DEFAULT_LIMIT_GB = 20
TRIAL = "trial"  # in place of a site, for the outcome of a trial of precision
_FOLDER, _INDEX = "vectors", "index.sqlite"
_INDEX_BYTES = 160  # for each input, besides the sizes of its matrices
_BLOCK_BYTES = 4096  # what a disk may add to a file
_SECONDS_TO_WAIT = 60  # for another run's hold on the index, which lasts milliseconds
# Checksums catch what a power cut leaves, so nothing waits for the disk.
_SCHEMA = """
    PRAGMA auto_vacuum = FULL; PRAGMA synchronous = OFF; PRAGMA foreign_keys = ON;
    CREATE TABLE IF NOT EXISTS files (id INTEGER PRIMARY KEY, model, recipe, sites, bytes, used);
    CREATE TABLE IF NOT EXISTS inputs (
        key, file INTEGER REFERENCES files ON DELETE CASCADE, start, sizes, checksum, PRIMARY KEY (key, file)
    ) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS inputs_by_file ON inputs (file);
"""


def root_folder(chosen: bool | str | os.PathLike[str]) -> Path:
    """The folder that was named, or else the default one."""
    if not isinstance(chosen, bool) or (chosen := os.environ.get("LINLENS_CACHE", "")):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "linlens"


def size_limit() -> int:
    given = os.environ.get("LINLENS_CACHE_GB") or DEFAULT_LIMIT_GB
    with suppress(ValueError, OverflowError):
        if float(given) >= 0:
            return int(float(given) * 1e9)
    raise InputError(f"LINLENS_CACHE_GB is {given!r}; expected a number of gigabytes, such as 20 or 0.5.")


class Cache:
    """One recipe's view of the cache. When it fails the run goes on without it, and `notes` says so."""

    def __init__(self, root: Path, model: str, recipe: str) -> None:
        self._folder, self._owner, self._limit = root / _FOLDER, (model, recipe), size_limit()
        self._unevicted, self.notes = 0, dict[str, str]()
        try:
            root.mkdir(0o700, parents=True, exist_ok=True)
            self._open()
        except OSError as error:
            raise InputError(
                f"Cannot keep features in {root} ({error.strerror}); expected a folder that can be written. "
                "Name another with --cache or LINLENS_CACHE."
            ) from error

    def found(self, keys: np.ndarray, sites: Sequence[str]) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
        """The place of each key that has all these sites, and its vectors end to end."""
        query = "SELECT file, sites, start, sizes, checksum FROM inputs JOIN files ON file = id WHERE key = ?"
        used, wanted = set(), set(sites)
        for place, key in enumerate(map(bytes, keys)):
            vectors: dict[str, np.ndarray] = {}
            with self._tolerating():
                for file, names, *record in self._index.execute(query, (key,)).fetchall():
                    if not (wanted - vectors.keys()).isdisjoint(names.split()):
                        vectors |= self._read(key, file, names, *record)
                        used.add(file)
            if wanted <= vectors.keys():
                yield place, vectors
        with self._tolerating(), self._index as index:
            index.executemany(
                "UPDATE files SET used = ? WHERE id = ?", ((time.time(), each) for each in used)
            )

    def keep(self, keys: np.ndarray, vectors: Mapping[str, Sequence[np.ndarray]]) -> None:
        """`vectors` has for each site a matrix for each key."""
        file, names, rows = secrets.randbits(63), " ".join(vectors), []
        count, content = sum(each.size for runs in vectors.values() for each in runs), io.BytesIO()
        header = {"descr": DTYPE.str, "fortran_order": False, "shape": (count,)}
        np.lib.format.write_array_header_1_0(content, header)
        for key, *matrices in zip(map(bytes, keys), *vectors.values(), strict=True):
            sizes, data = json.dumps([each.size for each in matrices]), b"".join(matrices)
            rows.append((key, file, content.tell(), sizes, _checksum(key, names, sizes, data)))
            content.write(data)
        size = content.tell() + _BLOCK_BYTES + len(names) + sum(_INDEX_BYTES + len(row[3]) for row in rows)
        if size > self._limit or "failed" in self.notes:
            return
        with self._tolerating():
            with self._index as index:
                listing = (file, *self._owner, names, size, time.time())
                index.execute("INSERT INTO files VALUES (?, ?, ?, ?, ?, ?)", listing)
            self._path(file).touch(0o600)
            self._path(file).write_bytes(content.getbuffer())
            with self._index as index:
                index.executemany("INSERT INTO inputs VALUES (?, ?, ?, ?, ?)", rows)
        self._unevicted += size
        if self._unevicted > self._limit / 100:
            self._evict()

    def forget(self) -> None:
        """All that this recipe has kept."""
        self._remove("SELECT id FROM files WHERE recipe = ?", self._owner[1])

    def close(self) -> None:
        self._evict()
        self._index.close()

    def _open(self) -> None:
        # The first layer's vectors give the tokens back, so they are as private as the texts.
        self._folder.mkdir(0o700, exist_ok=True)
        (self._folder / _INDEX).touch(0o600)
        self._index = sqlite3.connect(self._folder / _INDEX, _SECONDS_TO_WAIT)
        with self._tolerating():
            self._index.executescript(_SCHEMA)

    def _evict(self) -> None:
        self._unevicted = 0
        totals = "SELECT id, sum(bytes) OVER (ORDER BY used DESC, id) AS total FROM files"
        self._remove(f"SELECT id FROM ({totals}) WHERE total > ?", self._limit)

    def _remove(self, query: str, value: object) -> None:
        with self._tolerating(), self._index as index:
            files = index.execute(query, (value,)).fetchall()
            for (file,) in files:
                self._path(file).unlink(missing_ok=True)
            index.executemany("DELETE FROM files WHERE id = ?", files)

    def _read(self, key: bytes, file: int, names: str, start: int, sizes: str, checksum: int) -> dict:
        with suppress(OSError, ValueError, TypeError), self._path(file).open("rb", 0) as stored:
            ends = np.cumsum(json.loads(sizes)).tolist()
            stored.seek(start)
            values = np.fromfile(stored, DTYPE, ends[-1])
            if _checksum(key, names, sizes, values.data) == checksum:
                runs = zip(names.split(), [0, *ends], ends, strict=False)
                return {name: values[first:last] for name, first, last in runs}
            self.notes["damaged"] = f"Some features in {self._folder} were damaged, and were computed again."
        with self._index as index:
            index.execute("DELETE FROM inputs WHERE key = ? AND file = ?", (key, file))
        return {}

    def _path(self, file: int) -> Path:
        return self._folder / f"batch-{file}.npy"

    @contextmanager
    def _tolerating(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            # A damaged index raises no subclass.
            if type(error) is sqlite3.DatabaseError and "emptied" not in self.notes:
                self.notes["emptied"] = f"The index in {self._folder} was damaged, so the cache was emptied."
                self._index.close()
                _empty(self._folder)
                self._open()
            else:
                self.notes.setdefault("failed", f"Not all features were kept in {self._folder} ({error}).")


def usage(root: Path, *, clear: bool = False) -> CacheUsage:
    """With `clear`, after deleting all that linlens put there, and nothing else."""
    folder, models = root / _FOLDER, []
    # A folder with a key.json holds one whole run's features, in format 2.
    runs = [path.parent for path in root.glob("[0-9a-f]" * 24 + "/key.json")]
    size = sum(path.stat().st_size for each in (folder, *runs) for path in each.glob("*"))
    if clear:
        _empty(folder)
        for each in runs:
            shutil.rmtree(each)
    elif (folder / _INDEX).is_file():
        query = """SELECT model, count(DISTINCT key), datetime(max(used), 'unixepoch', 'localtime'),
            (SELECT sum(bytes) FROM files AS own WHERE own.model = files.model)
            FROM files JOIN inputs ON file = id WHERE sites != ? GROUP BY model ORDER BY max(used) DESC"""
        with suppress(sqlite3.Error), closing(sqlite3.connect(folder / _INDEX, _SECONDS_TO_WAIT)) as index:
            models = [CachedModel(*row) for row in index.execute(query, (TRIAL,))]
    return CacheUsage(str(root), 0 if clear else size, size_limit(), size if clear else None, tuple(models))


def _empty(folder: Path) -> None:
    """File by file, since the user may have a folder of this name too. The index goes last."""
    for path in (*folder.glob("batch-*.npy"), *folder.glob(f"{_INDEX}*")):
        path.unlink(missing_ok=True)


def _checksum(key: bytes, names: str, sizes: str, data: bytes | memoryview) -> int:
    return zlib.crc32(data, zlib.crc32(key + f"{names}{sizes}".encode()))
