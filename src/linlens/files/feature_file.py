"""The feature file that `linlens embed` writes: an ordinary .npz or .safetensors, which any tool can open.

It holds `X` and, where they are known, `y`, `target_names`, `groups` and `text`. If rows of the input were
left out, `row_numbers` has the numbers of those that remain. Each column that the user kept is `kept.<name>`.

`linlens` is JSON that says how X was made: an array in .npz, and header metadata in safetensors. The latter
has no strings, so there they are stored as codes into the JSON list `<name>.values` of the metadata.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from linlens.errors import InputError
from linlens.files.writing import PathLike, atomic_path
from linlens.records.dataset import Dataset
from linlens.records.extraction import Recipe

FORMAT = 1
ROW_NUMBERS, KEPT_PREFIX, LONG_TEXTS = "row_numbers", "kept.", "long_texts"
SUFFIXES = (".npz", ".safetensors")
# NumPy pads strings to the longest, so `text` holds this much. `long_texts` is JSON of longer ones, by row.
TEXT_CHARACTERS = 200
# safetensors refuses a header above 100 MB, and JSON within JSON grows when it is escaped again.
_MOST_HEADER_CHARACTERS = 40_000_000


def require_feature_suffix(path: PathLike) -> None:
    if Path(path).suffix not in SUFFIXES:
        raise InputError(f"The output is {path}; expected a name that ends in {' or '.join(SUFFIXES)}.")


def write_features(
    path: PathLike, X: np.ndarray, rows: Dataset, provenance: Mapping[str, Any], keep: Iterable[str] = ()
) -> None:
    """Write `X` with the labels, groups, texts and numbers of `rows` and its extras in `keep`."""
    require_feature_suffix(path)
    texts = None if rows.texts is None else [text[:TEXT_CHARACTERS] for text in rows.texts]
    given: dict[str, Any] = {
        "y": rows.y,
        "groups": rows.groups,
        "text": texts,
        "target_names": rows.target_names,
    }
    given |= {ROW_NUMBERS: rows.row_numbers} | {KEPT_PREFIX + name: rows.extras[name] for name in keep}
    if whole := {row: text for row, text in enumerate(rows.texts or ()) if len(text) > TEXT_CHARACTERS}:
        given[LONG_TEXTS] = as_json_bytes(whole)
    columns = {name: _without_objects(values) for name, values in given.items() if values is not None}
    described = json.dumps({"format": FORMAT, **provenance})
    with atomic_path(path) as temporary:
        if temporary.suffix == ".npz":
            arrays: dict[str, Any] = {"X": X, **columns, "linlens": np.array(described)}
            np.savez(temporary, **arrays)
        else:
            _write_safetensors(temporary, X, columns, described)


def as_json_bytes(texts: Mapping[int, str]) -> np.ndarray:
    return np.frombuffer(json.dumps(texts).encode(), np.uint8)


def read_recipe(path: PathLike) -> Recipe | None:
    """How the features were made, or None for anything that `embed` did not write."""
    from safetensors import SafetensorError, safe_open

    file = Path(path).expanduser()
    if file.suffix not in SUFFIXES or not file.is_file():
        return None
    try:
        if file.suffix == ".npz":
            with np.load(file, allow_pickle=False) as arrays:
                described = arrays["linlens"].item()
        else:
            with safe_open(file, "numpy") as tensors:
                described = (tensors.metadata() or {})["linlens"]
        return Recipe.from_dict(json.loads(described))
    except (KeyError, TypeError, ValueError, OSError, EOFError, BadZipFile, SafetensorError):
        return None  # reading the features themselves reports any damage


def _without_objects(values: Any) -> np.ndarray:
    """An array of objects would be pickled. A missing label becomes the empty text."""
    array = np.asarray(values)
    if array.dtype.kind in "biufU":
        return array
    return np.where(np.equal(array, None), "", array).astype(str)  # type: ignore[call-overload]


def _write_safetensors(path: Path, X: np.ndarray, columns: dict[str, np.ndarray], described: str) -> None:
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    tensors, metadata = {"X": X}, {"linlens": described}
    for name, values in columns.items():
        if values.dtype.kind != "U":
            tensors[name] = np.ascontiguousarray(values)
            continue
        distinct, codes = np.unique(values, return_inverse=True)
        listing = json.dumps(distinct.tolist())
        if name != "text" or len(listing) <= _MOST_HEADER_CHARACTERS:
            tensors[name], metadata[f"{name}.values"] = codes.astype(np.int64), listing
    try:
        save_file(tensors, path, metadata)
    except SafetensorError as error:
        raise InputError(f"Cannot write the features ({error}); nothing was changed.") from error
