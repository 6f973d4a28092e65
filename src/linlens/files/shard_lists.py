"""Which of a folder's files are its shards: those that its metadata lists, or else those of one kind."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from linlens.errors import InputError
from linlens.files.content import refusing_damage
from linlens.files.request import SPLIT_NAMES, ReadRequest, listed

PACKED = (".gz", ".bz2", ".xz", ".zst")
SHARD_NUMBER = re.compile(r"[-_.]?([0-9]+)(?:-of-([0-9]+))?[-_.]?(?=\D*$)")
_COUNTED = re.compile(r"(?i)(part|shard|chunk|batch)$")

# If a folder holds several kinds, the first of these is its data, and the rest are papers about it.
_BINARY_KINDS = (
    (".parquet", ".pq"),
    (".arrow", ".feather"),
    (".safetensors",),
    (".npy",),
    (".npz",),
    (".pt", ".pth"),
    (".h5", ".hdf5"),
)
_KINDS = (*_BINARY_KINDS, (".jsonl", ".ndjson"), (".csv", ".tsv"))
BINARY_SUFFIXES, _TEXT_SUFFIXES = sum(_BINARY_KINDS, ()), sum(_KINDS[-2:], ())
_OF_A_COUNT = re.compile(r"(.*?)([0-9]+)-of-([0-9]+)")
_OTHER_STORES = {
    "dataset_dict.json": "a Hugging Face dataset with several splits. Name the folder of one",
    ".zarray": "a Zarr array. Save it with numpy.save",
    ".zgroup": "a Zarr group. Save its array with numpy.save",
    "zarr.json": "a Zarr store. Save its array with numpy.save",
    "_versions": "a Lance dataset. Export it as Parquet",
    "chroma.sqlite3": "a Chroma database. Export the collection as Parquet",
}


def shard_files(folder: Path, request: ReadRequest) -> list[Path]:
    """In natural order, so that part-2 comes before part-10. Only folders named key=value are entered."""
    for mark, what in _OTHER_STORES.items():
        if (folder / mark).exists():
            raise InputError(f"This is {what}.")
    entries = sorted(_walk(folder), key=lambda path: natural_order(str(path.relative_to(folder))))
    declared = _declared(folder)
    if declared is not None:
        source, shards = declared
        if absent := [path.name for path in shards if not path.is_file()]:
            raise InputError(f"{source} lists {listed(absent)}, which the folder lacks. Copy it again.")
        reason = f"{source} does not list"
    else:
        shards, reason = _of_one_kind(entries, request), "are no shards"
    used = {
        *shards,
        request.labels,
        *(folder / name for name in ("state.json", "dataset_info.json") if declared),
    }
    if others := [
        path.name for path in entries if path not in used and (path.name[0] != "_" or _is_data(path))
    ]:
        request.note(f"left out the files and folders that {reason}: {listed(others)}")
    # A job that had no rows for a shard of text writes an empty file.
    empty = [path for path in shards if _suffix(path) in _TEXT_SUFFIXES and not path.stat().st_size]
    if empty and len(empty) < len(shards):
        request.note(f"skipped {listed(path.name for path in empty)}, which is empty")
        return [path for path in shards if path not in empty]
    if not shards:
        raise InputError(f"The folder's metadata lists no shards; expected some. It holds {listed(others)}.")
    return shards


def _of_one_kind(entries: list[Path], request: ReadRequest) -> list[Path]:
    files = [path for path in entries if path.is_file() and path.name[0] != "_"]
    files = [path for path in files if not (request.labels and path.samefile(request.labels))] or files
    kinds = ([path for path in files if _suffix(path) in suffixes] for suffixes in _KINDS)
    shards = next(filter(None, kinds), None)
    if shards is None:
        inner = [path.name for path in entries if path.is_dir()]
        raise InputError(
            "The folder holds no shards; expected Parquet, Arrow, safetensors, .npy, .npz, .pt, HDF5, JSON "
            "Lines or CSV files directly inside it. For a folder of images, use 'linlens embed --images'."
            + (f" Its subfolders are {listed(inner)}." if inner else "")
        )
    sets = {frozenset(re.findall("[a-z]+", path.name.lower())).intersection(SPLIT_NAMES) for path in shards}
    if len(sets - {frozenset()}) > 1:
        raise InputError(
            f"The folder holds training and test files ({listed(path.name for path in shards)}); "
            "expected shards of one set. Name one file, or give each set a folder."
        )
    if twice := [path.name for path in shards if path.suffix in PACKED and path.with_suffix("").exists()]:
        raise InputError(
            f"The folder holds {listed(twice)} both packed and unpacked, so rows would come twice. Remove "
            "one of each."
        )
    _check_numbers(shards, request)
    return shards


def _check_numbers(shards: list[Path], request: ReadRequest) -> None:
    """Names like 00002-of-00008 say how many there are, and other numbers show a gap."""
    runs: dict[tuple[Path, str, str | None], list[int]] = {}
    for path in shards:
        stem = path.name.partition(".")[0]
        if found := _OF_A_COUNT.match(path.name):
            runs.setdefault((path.parent, found[1], found[3]), []).append(int(found[2]))
        elif found := SHARD_NUMBER.search(stem):
            runs.setdefault((path.parent, SHARD_NUMBER.sub("", stem), None), []).append(int(found[1]))
    counts = [(parent, stem) for parent, stem, count in runs if count]
    if len(set(counts)) < len(counts):
        raise InputError(
            f"The folder holds shards of two exports ({listed(path.name for path in shards)}), so rows would "
            "come twice. Remove the older ones."
        )
    for (_, stem, count), numbers in runs.items():
        # Shards may be named by their first row, and a part or a chunk is counted from 0 or 1.
        step = (math.gcd(*numbers) if 0 in numbers and len(numbers) > 2 else 1) or 1
        first = min(*numbers, 1) if _COUNTED.search(stem) else min(numbers)
        expected = range(first, max(numbers) + 1, step)
        if count and len(numbers) != int(count):
            lack = f"has {len(numbers):,} of the {int(count):,} shards that their names count"
        elif len(numbers) < len(expected) <= 2 * len(numbers):
            absent = sorted(set(expected) - set(numbers))
            lack = f"skips {listed(absent)} among the numbers of its shards {stem!r}"
        else:
            continue
        if not request.some_shards:
            raise InputError(
                f"The folder {lack}; expected a whole set. Fetch the rest, or read those that are there with "
                "--some-shards."
            )
        request.note(f"the folder {lack}")


def _declared(folder: Path) -> tuple[str, list[Path]] | None:
    """The list that Hugging Face's save_to_disk, Delta Lake or a Parquet summary file keeps."""
    names: list[str] | None = None
    if (source := folder / "state.json").is_file() and b'"_data_files"' in source.read_bytes():
        with refusing_damage(source.name):
            state = json.loads(source.read_bytes())
            names = [entry["filename"] for entry in state["_data_files"]]
        if state.get("_indices_data_files"):
            raise InputError("This dataset selects its rows through a file of indices. Save it as Parquet.")
    elif (source := folder / "_delta_log").is_dir():
        names = _delta_files(source)
    elif (source := folder / "_metadata").is_file():
        import pyarrow.parquet as pq

        with refusing_damage("Parquet _metadata"):
            summary = pq.read_metadata(source)
            paths = (summary.row_group(group).column(0).file_path for group in range(summary.num_row_groups))
            names = list(dict.fromkeys(filter(None, paths))) or None
    if names is None:
        return None
    if outside := [name for name in names if Path(name).is_absolute() or ".." in Path(name).parts]:
        raise InputError(f"{source.name} lists {listed(outside)}; expected files inside the folder.")
    return source.name, [folder / name for name in names]


def declared_classes(folder: Path) -> dict[str, tuple[str, ...]]:
    with suppress(OSError, ValueError):
        return class_names(json.loads((folder / "dataset_info.json").read_bytes()))
    return {}


def class_names(info: Any) -> dict[str, tuple[str, ...]]:
    """Those that a Hugging Face dataset's info gives for each ClassLabel column, or column of their lists."""

    def names_in(feature: Any) -> list[str]:
        feature = feature[0] if isinstance(feature, list) else feature
        if "feature" in feature and "_type" in feature:
            return names_in(feature["feature"])
        return feature["names"] if feature.get("_type") == "ClassLabel" else []

    with suppress(LookupError, TypeError, AttributeError):
        features = info["features"]
        return {name: tuple(map(str, names)) for name, one in features.items() if (names := names_in(one))}
    return {}


def _delta_files(log: Path) -> list[str]:
    """Replay the commits: a file that one removed is still on disk."""
    commits = sorted(path for path in log.glob("*.json") if path.stem.isdecimal())
    is_plain = [int(path.stem) for path in commits] == list(range(len(commits)))
    live: dict[str, None] = {}
    with refusing_damage("Delta Lake log"):
        for line in (line for path in commits for line in path.read_bytes().splitlines() if line.strip()):
            action = json.loads(line)
            settings = (action.get("metaData") or {}).get("configuration") or {}
            is_plain &= settings.get("delta.columnMapping.mode", "none") == "none"
            if added := action.get("add"):
                is_plain &= not added.get("deletionVector")
                live[unquote(added["path"])] = None
            elif removed := action.get("remove"):
                live.pop(unquote(removed["path"]), None)
    if not is_plain or not commits:
        raise InputError(
            "This is a Delta Lake table with a shortened log, deletion vectors or renamed columns, so its "
            "files are not its rows. Export it as Parquet."
        )
    return list(live)


def _walk(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.is_dir() and "=" in path.name and not path.is_symlink():
            yield from _walk(path)
        elif path.is_symlink() and not path.exists() and _is_data(path):
            raise InputError(f"{path.name} is a link to a file that is not there. Fetch it again.")
        elif not path.name.startswith("."):
            yield path


def _is_data(path: Path) -> bool:
    return _suffix(path) in sum(_KINDS, ())


def _suffix(path: Path) -> str:
    return (Path(path.stem) if path.suffix.lower() in PACKED else path).suffix.lower()


def natural_order(name: str) -> list[tuple[int, str]]:
    return [
        (int(word) if position % 2 else -1, word) for position, word in enumerate(re.split("([0-9]+)", name))
    ]
