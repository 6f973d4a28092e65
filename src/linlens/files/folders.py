"""A folder of shards as one file. Large features stay on disk; labels are gathered from every shard."""

from __future__ import annotations

import math
import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import numpy as np
from scipy import sparse

from linlens.errors import InputError
from linlens.files import detection, limits
from linlens.files.content import naming, open_content
from linlens.files.formats.array_files import Arrays, Stored
from linlens.files.formats.array_roles import described, feature_key, parse_arrays
from linlens.files.parsed import Parsed
from linlens.files.request import LABEL_NAMES, ReadRequest, listed
from linlens.records.progress import report_progress
from linlens.records.text import counted
from linlens.rows.storage.shards import is_numeric, open_shards, require_alike

if TYPE_CHECKING:
    from linlens.files.tables.table import FileTable

# If a folder holds several kinds, the first of these is its data, and the rest are papers about it.
_KINDS = (
    (".parquet", ".pq"),
    (".arrow", ".feather"),
    (".safetensors",),
    (".npy",),
    (".npz",),
    (".pt", ".pth"),
    (".jsonl", ".ndjson"),
    (".csv", ".tsv"),
)
_PACKED = (".gz", ".bz2", ".xz", ".zst")
_SHARD_NUMBER = re.compile(r"[-_.]?[0-9]+(-of-[0-9]+)?[-_.]?(?=\D*$)")


def shard_files(folder: Path, request: ReadRequest) -> list[Path]:
    """In natural order, so that part-2 comes before part-10. Only folders named key=value are entered."""
    files = sorted(_walk(folder), key=lambda path: _natural(str(path.relative_to(folder))))
    for suffixes in _KINDS:
        shards = [path for path in files if _suffix(path) in suffixes]
        if not shards:
            continue
        words = {word for path in shards for word in re.findall("[a-z]+", path.name.lower())}
        if "train" in words and words & {"test", "validation", "val", "dev"}:
            raise InputError(
                f"The folder holds training and test files ({listed(path.name for path in shards)}); "
                "expected shards of one set. Name one file, or give each set a folder."
            )
        if others := [path.name for path in files if path not in shards and _suffix(path) in sum(_KINDS, ())]:
            request.note(f"left out the files of other kinds: {listed(others)}")
        return shards
    raise InputError(
        "The folder holds no shards; expected Parquet, Arrow, safetensors, .npy, .npz, .pt, JSON Lines or "
        "CSV files directly inside it. For a folder of images, use 'linlens embed --images'."
    )


def projector_pair(files: list[Path]) -> tuple[Path, Path] | None:
    """The vectors and the metadata of an Embedding Projector folder."""
    metadata = [path for path in files if path.suffix == ".tsv" and "meta" in path.stem.lower()]
    if len(files) != 2 or len(metadata) != 1:
        return None
    return next(path for path in files if path not in metadata), metadata[0]


def parse_folder(folder: Path, files: list[Path], request: ReadRequest) -> tuple[str, Parsed]:
    request.note(
        f"read {counted(len(files), 'file')} in this order: {listed((path.name for path in files), 4)}"
    )
    with naming(files[0].name):
        kind, _ = detection.identify(files[0], request)
    if kind in detection.ARRAY_READERS:
        arrays = _npy_sets(files, request) if kind == "npy" else _joined_arrays(files, kind, request)
        return kind, parse_arrays(arrays, request)
    from linlens.files.formats import columnar
    from linlens.files.tables import feature_matrix

    can_stream = kind == "parquet" and all(path.parent == folder for path in files)
    if can_stream and (streamed := columnar.stream_parquet(files, request)):
        return kind, streamed
    return kind, feature_matrix.parse_table(_joined_table(folder, files, request), request)


def _arrays_of(path: Path, kind: str, request: ReadRequest) -> Arrays:
    with naming(path.name):
        return detection.ARRAY_READERS[kind](open_content(path, request), request)


def _shapes_of(path: Path, kind: str, request: ReadRequest) -> Arrays:
    """A shard's arrays, opened again when one is read: a process may hold few files open."""
    return {
        name: replace(stored, load=partial(lambda name: _arrays_of(path, kind, request)[name].load(), name))
        for name, stored in _arrays_of(path, kind, request).items()
    }


def _npy_sets(files: list[Path], request: ReadRequest) -> Arrays:
    """Files like X_0.npy, X_1.npy, y_0.npy and y_1.npy make the two arrays X and y."""
    sets: dict[str, list[Path]] = {}
    for path in files:
        sets.setdefault(_SHARD_NUMBER.sub("", path.stem) or "X", []).append(path)
    shards = {name: [_shapes_of(path, "npy", request)["X"] for path in paths] for name, paths in sets.items()}
    are_alike = len({stored.shape[1:] for parts in shards.values() for stored in parts}) == 1
    if are_alike and len(sets) == len(files) > 2 and not sets.keys() & {*LABEL_NAMES, request.key}:
        sets, shards = {"X": files}, {"X": [parts[0] for parts in shards.values()]}  # named without numbers
    return {name: _joined(sets[name], shards[name], None, len(shards[name][0].shape) > 1) for name in sets}


def _joined_arrays(files: list[Path], kind: str, request: ReadRequest) -> Arrays:
    shards = [_shapes_of(path, kind, request) for path in files]
    key = feature_key(shards[0], request)
    if not shards[0][key].shape:
        return shards[0]
    per_row = [
        name
        for name, one in shards[0].items()
        if one.shape[:1] == shards[0][key].shape[:1] and name != "feature_names"
    ]
    for path, shard in zip(files, shards, strict=True):
        if any(
            name not in shard or shard[name].shape[:1] != shard[key].shape[:1] for name in (key, *per_row)
        ):
            raise InputError(
                f"{path.name} holds {described(shard)}, but {files[0].name} holds {described(shards[0])}; "
                "expected the same arrays in every shard, each with one entry for each row."
            )
    lazy = kind == "safetensors"
    return shards[0] | {
        name: _joined(files, [one[name] for one in shards], name, lazy and name == key) for name in per_row
    }


def _joined(files: list[Path], parts: list[Stored], key: str | None, lazy: bool) -> Stored:
    require_alike([path.name for path in files], parts)
    shape = (sum(part.shape[0] for part in parts), *parts[0].shape[1:])

    def load() -> Any:
        if lazy and is_numeric(parts[0].dtype) and all(path.suffix.lower() not in _PACKED for path in files):
            return open_shards(files, key=key)
        limits.require_memory(math.prod(shape) * parts[0].dtype.itemsize, "These shards")
        loaded = [one if sparse.issparse(one := part.load()) else np.array(one) for part in parts]
        return sparse.vstack(loaded, format="csr") if sparse.issparse(loaded[0]) else np.concatenate(loaded)

    return Stored(shape, parts[0].dtype, load)


def _joined_table(folder: Path, files: list[Path], request: ReadRequest) -> FileTable:
    import pyarrow as pa

    from linlens.files.tables.arrow_cells import TEXT
    from linlens.files.tables.stacking import stacked

    tables, size = [], 0
    for done, path in enumerate(files, 1):
        with naming(path.name):
            kind, content = detection.identify(path, request)
            if kind not in detection.TABLE_FORMATS:
                raise InputError(f"This is a {kind} file; expected a table, like the other shards.")
            table = detection.read_table(kind, content, request)
        keys = dict(unquote(part).split("=", 1) for part in path.relative_to(folder).parts[:-1])
        keys = {name: value for name, value in keys.items() if name not in table.names}
        constants = [pa.repeat(pa.scalar(value, TEXT), len(table)) for value in keys.values()]
        names, columns = [*table.names, *keys], [*table.columns, *constants]
        tables.append(replace(table, names=names, columns=columns, untyped=table.untyped or bool(keys)))
        size += sum(column.nbytes for column in table.columns)
        limits.require_memory(size, "These shards")
        report_progress("reading shards", done, len(files))
    first, shards = tables[0], []
    for path, table in zip(files, tables, strict=True):
        if sorted(table.names) != sorted(first.names):
            raise InputError(
                f"{path.name} and {files[0].name} differ in the columns "
                f"{listed(set(table.names) ^ set(first.names))}; expected the same in every shard."
            )
        order = range(len(first.names)) if table.names == first.names else map(table.names.index, first.names)
        shards.append([table.columns[position] for position in order])
    try:
        columns = [stacked(parts) for parts in zip(*shards, strict=True)]
    except pa.ArrowException as error:
        raise InputError(
            f"The shards give one column different types ({error}). Export them again."
        ) from error
    starts = [0, *accumulate(map(len, tables))]
    places = [table.place for table in tables]

    def place(row: int) -> str:
        shard = bisect_right(starts, row) - 1
        return f"{places[shard](row - starts[shard])} of {files[shard].name}"

    return replace(first, columns=columns, place=place, key=None)


def _walk(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.is_dir() and "=" in path.name and not path.is_symlink():
            yield from _walk(path)
        elif path.is_file() and not path.name.startswith((".", "_")):
            yield path


def _suffix(path: Path) -> str:
    return (Path(path.stem) if path.suffix.lower() in _PACKED else path).suffix.lower()


def _natural(name: str) -> list[tuple[int, str]]:
    return [
        (int(word) if position % 2 else -1, word) for position, word in enumerate(re.split("([0-9]+)", name))
    ]
