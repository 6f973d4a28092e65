"""A folder of shards as one file. Large features stay on disk; labels are gathered from every shard."""

from __future__ import annotations

import json
import math
import re
from bisect import bisect_right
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
from linlens.files.content import naming, open_content, refusing_damage
from linlens.files.feature_file import LONG_TEXTS, ROW_NUMBERS, as_json_bytes, read_recipe
from linlens.files.formats.array_files import Arrays, LazyArray
from linlens.files.formats.array_roles import as_one_matrix, described, feature_key, parse_arrays
from linlens.files.parsed import Parsed
from linlens.files.request import LABEL_NAMES, ReadRequest, listed
from linlens.files.shard_lists import PACKED, SHARD_NUMBER, declared_classes
from linlens.records.progress import report_progress
from linlens.records.text import counted
from linlens.rows.storage.shards import is_numeric, open_shards, require_alike

if TYPE_CHECKING:
    from linlens.files.tables.table import Table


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
        return as_one_matrix(detection.ARRAY_READERS[kind](open_content(path, request), request), request)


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
        sets.setdefault(SHARD_NUMBER.sub("", path.stem) or "X", []).append(path)
    shards = {name: [_only_array(path, request) for path in paths] for name, paths in sets.items()}
    are_alike = len({stored.shape[1:] for parts in shards.values() for stored in parts}) == 1
    if are_alike and len(sets) == len(files) > 2 and not sets.keys() & {*LABEL_NAMES, request.key}:
        sets, shards = {"X": files}, {"X": [parts[0] for parts in shards.values()]}  # named without numbers
    _require_paired(sets, shards)
    return {name: _joined(sets[name], shards[name], None, len(shards[name][0].shape) > 1) for name in sets}


def _only_array(path: Path, request: ReadRequest) -> LazyArray:
    arrays = _shapes_of(path, "npy", request)
    if len(arrays) > 1:
        raise InputError(
            f"{path.name} holds {described(arrays)}; expected one array. Save each to its own file."
        )
    return arrays["X"]


def _require_paired(sets: dict[str, list[Path]], shards: dict[str, list[LazyArray]]) -> None:
    """Sets with as many rows in all will be laid side by side, so each shard needs its partner."""
    layouts: dict[int, tuple[str, dict[int, tuple[int, ...]]]] = {}
    for name, paths in sets.items():
        numbers = [SHARD_NUMBER.search(path.stem) for path in paths]
        if len(paths) == 1 or not all(numbers):
            continue
        rows = {
            int(number[1]): part.shape[:1]
            for number, part in zip(numbers, shards[name], strict=True)
            if number
        }
        first, expected = layouts.setdefault(sum(sum(part.shape[:1]) for part in shards[name]), (name, rows))
        if odd := sorted({number for number, _ in rows.items() ^ expected.items()}):
            raise InputError(
                f"The shards of {first!r} and {name!r} do not pair up at {listed(odd)}; expected the same "
                "numbers, each with as many rows in both. Write the missing shards, or remove their partners."
            )


def _in_first_order(shards: list[Arrays], files: list[Path], key: str, request: ReadRequest) -> bool:
    """Give every shard the first one's order of named features. False if one had to be changed."""
    names = [shard["feature_names"].load().tolist() if "feature_names" in shard else None for shard in shards]
    for path, shard, own in zip(files, shards, names, strict=True):
        if own == names[0]:
            continue
        if own is None or names[0] is None or sorted(own) != sorted(names[0]) or len(set(own)) < len(own):
            raise InputError(
                f"{path.name} and {files[0].name} differ in their feature_names; expected the same features "
                "in every shard."
            )
        order = np.argsort(own)[np.argsort(np.argsort(names[0]))]
        shard[key] = replace(
            shard[key], load=partial(lambda load, order: load()[..., order], shard[key].load, order)
        )
        request.note(f"put every shard's features in the order of the feature_names of {files[0].name}")
    return all(own == names[0] for own in names)


def _require_same_origin(
    shards: list[Arrays], files: list[Path], per_row: list[str], request: ReadRequest
) -> None:
    """What is not joined is taken from the first shard, so the others must agree with it."""
    recipes = [read_recipe(path) for path in files]
    for path, shard, recipe in zip(files[1:], shards[1:], recipes[1:], strict=True):
        if recipe and recipes[0] and (message := recipes[0].mismatch(recipe, files[0].name, path.name)):
            raise InputError(f"{message} Expected one feature space; give each its own folder.")
        for name in sorted({*shard, *shards[0]} - {*per_row, "feature_names", "linlens"}):
            if name not in shard or name not in shards[0]:
                request.note(f"only some shards hold {name!r}")
            elif re.search("name|class", name) and not np.array_equal(
                shard[name].load(), shards[0][name].load()
            ):
                raise InputError(f"{path.name} and {files[0].name} differ in {name!r}; expected the same.")


def _joined_arrays(files: list[Path], kind: str, request: ReadRequest) -> Arrays:
    shards = [_shapes_of(path, kind, request) for path in files]
    for shard in shards:
        shard.pop(ROW_NUMBERS, None)  # each counts in a file of its own
    long_texts = _long_texts(shards)
    key = feature_key(shards[0], request)
    if not shards[0][key].shape:
        return shards[0]
    per_row = [
        name
        for name, one in shards[0].items()
        if one.shape[:1] == shards[0][key].shape[:1] and name not in ("feature_names", "target_names")
    ]
    for path, shard in zip(files, shards, strict=True):
        if any(
            name not in shard or shard[name].shape[:1] != shard[key].shape[:1] for name in (key, *per_row)
        ):
            raise InputError(
                f"{path.name} holds {described(shard)}, but {files[0].name} holds {described(shards[0])}; "
                "expected the same arrays in every shard, each with one entry for each row."
            )
    _require_same_origin(shards, files, per_row, request)
    lazy = _in_first_order(shards, files, key, request) and kind == "safetensors"
    joined = {
        name: _joined(files, [one[name] for one in shards], name, lazy and name == key) for name in per_row
    }
    return shards[0] | joined | long_texts


def _long_texts(shards: list[Arrays]) -> Arrays:
    """Taken out of the shards, which each number their own rows, and numbered through all of them."""
    whole, start = dict[int, str](), 0
    for shard in (shard for shard in shards if "text" in shard):
        if LONG_TEXTS in shard:
            with refusing_damage("feature"):
                own = json.loads(shard.pop(LONG_TEXTS).load().tobytes())
                whole |= {start + int(row): text for row, text in own.items()}
        start += sum(shard["text"].shape[:1])
    return {LONG_TEXTS: LazyArray.of(as_json_bytes(whole))} if whole else {}


def _joined(files: list[Path], parts: list[LazyArray], key: str | None, lazy: bool) -> LazyArray:
    require_alike([path.name for path in files], parts)
    shape = (sum(part.shape[0] for part in parts), *parts[0].shape[1:])

    def load() -> Any:
        if lazy and is_numeric(parts[0].dtype) and all(path.suffix.lower() not in PACKED for path in files):
            mapped = open_shards(files, key=key)
            if mapped.shape == shape:  # it sees only the first of several arrays in one file
                return mapped
        limits.require_memory(math.prod(shape) * parts[0].dtype.itemsize, "These shards")
        loaded = [one if sparse.issparse(one := part.load()) else np.array(one) for part in parts]
        return sparse.vstack(loaded, format="csr") if sparse.issparse(loaded[0]) else np.concatenate(loaded)

    return LazyArray(shape, parts[0].dtype, load)


def _joined_table(folder: Path, files: list[Path], request: ReadRequest) -> Table:
    import pyarrow as pa

    from linlens.files.tables.arrow_cells import TEXT
    from linlens.files.tables.stacking import stacked

    tables, paths, size = [], [], 0
    for done, path in enumerate(files, 1):
        with naming(path.name):
            kind, content = detection.identify(path, request)
            if kind not in detection.TABLE_FORMATS:
                raise InputError(f"This is a {kind} file; expected a table, like the other shards.")
            table = detection.read_table(kind, content, request)
        if not len(table):
            request.note(f"skipped {path.name}, which has no rows")
            continue
        paths.append(path)
        keys = dict(
            unquote(part).split("=", 1) for part in path.relative_to(folder).parts[:-1] if "=" in part
        )
        keys = {name: "" if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in keys.items()}
        keys = {name: value for name, value in keys.items() if name not in table.names}
        constants = [pa.repeat(pa.scalar(value, TEXT), len(table)) for value in keys.values()]
        names, columns = [*table.names, *keys], [*table.columns, *constants]
        tables.append(replace(table, names=names, columns=columns, untyped=table.untyped or bool(keys)))
        size += sum(column.nbytes for column in table.columns)
        limits.require_memory(size, "These shards")
        report_progress("reading shards", done, len(files))
    if not tables:
        return table
    first, files, shards = tables[0], paths, []
    for path, table in zip(files, tables, strict=True):
        if table.classes != first.classes:
            raise InputError(
                f"{path.name} and {files[0].name} declare different class names, so a number would mean "
                "two classes. Export them together."
            )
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

    kept = np.concatenate(
        [np.ones(len(one), bool) if one.rows_kept is None else one.rows_kept for one in tables]
    )
    classes = first.classes or declared_classes(folder)
    return replace(
        first, columns=columns, place=place, key=None, rows_kept=None if kept.all() else kept, classes=classes
    )
