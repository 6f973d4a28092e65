"""Which of a file's arrays are the features, the labels and the mask."""

from __future__ import annotations

import json
import math
import re
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from linlens.errors import InputError
from linlens.files.content import refusing_damage
from linlens.files.counters import check_counters
from linlens.files.feature_file import KEPT_PREFIX, LONG_TEXTS, ROW_NUMBERS, TEXT_CHARACTERS
from linlens.files.formats.array_files import Arrays, LazyArray
from linlens.files.formats.json_documents import names_are_rows
from linlens.files.limits import require_memory
from linlens.files.parsed import Field, Parsed
from linlens.files.request import IDENTIFIER, LABEL_NAMES, Names, ReadRequest, listed, plain_name, quoted
from linlens.records.dataset import Choices, Column
from linlens.records.text import counted, first_few
from linlens.rows.storage.shards import is_numeric

_MASK_NAMES = ("mask", "attention mask")
_TEXT_NAMES = ("text", "texts", "word", "words", "path", "paths", "id", "ids")
_TARGET_NAMES = ("target names", "label names", "class names", "classes")
_NOT_FEATURES = (*LABEL_NAMES, *_MASK_NAMES, "input ids", "token type ids")


def parse_arrays(arrays: Arrays, request: ReadRequest) -> Parsed:
    if inside := group_of(arrays, request.key):
        if outside := len(arrays) - len(inside):
            request.note(f"left out {counted(outside, 'array')} outside {quoted(request.key)}")
        arrays, request = inside, replace(request, key=None)
    stored_names, arrays = list(arrays), as_one_matrix(arrays, request)
    key = feature_key(arrays, request)
    X = _features(arrays[key], key, request)
    others = {name: stored for name, stored in arrays.items() if name != key}
    used: set[str] = set()
    others = {name: replace(one, load=partial(_load_noting, one, name, used)) for name, one in others.items()}
    lookup = Names(list(others), "array")
    parsed = Parsed(X, X.shape[0], choices=Choices(key=key))
    were_stacked = "ids" in arrays and list(arrays) != stored_names
    if were_stacked and stored_names == sorted(stored_names):
        parsed.sorted_ids = stored_names
    if others:
        parsed.lack = lambda name: f"there is no such array. The file holds {described(arrays)}."
        parsed.label_advice = (
            f"Name their array with --label, or use --labels FILE. The file holds {described(arrays)}."
        )
    for name in request.field_names:
        if (position := lookup.named(name)) is not None:
            parsed.fields[name] = Field(list(others)[position], list(others.values())[position].load())
    labels = [list(others)[one] for one in _label_arrays(others, lookup, request)]
    parsed.labels = Field.of_columns([Field(name, others[name].load()) for name in labels])
    if parsed.labels is None and request.label is None and request.labels is None:
        parsed.labels = _unnamed_labels(others, key, parsed.n_rows, request)
    if parsed.labels and (
        names := _first(others, _TARGET_NAMES, np.shape(parsed.labels.values)[1:] or (-1,))
    ):
        parsed.labels = replace(parsed.labels, classes=tuple(_words(others[names].load())))
    has_groups = _first(others, ("groups",), (parsed.n_rows,)) == "groups"
    if has_groups and request.groups_name is None and not request.no_groups:
        request.note("took the array 'groups' for the groups; --groups names another")
        parsed.groups = Field("groups", others["groups"].load())
    parsed.mask = _mask(others, X, request)
    if texts := _first(others, _TEXT_NAMES, (parsed.n_rows,)):
        parsed.texts = _words(others[texts].load())
        if texts == "text" and LONG_TEXTS in others:
            with refusing_damage("feature"):
                whole = json.loads(others[LONG_TEXTS].load().tobytes())
                # Someone may have picked rows of the file since, and left this array as it was.
                pairs = ((text, whole.get(str(row), "")) for row, text in enumerate(parsed.texts))
                parsed.texts = [long if long[:TEXT_CHARACTERS] == text else text for text, long in pairs]
        parsed.text_source = texts if IDENTIFIER.search(texts) else None
    parsed.identifiers = {
        name: partial(_field, name, arrays[name])
        for name, one in others.items()
        if IDENTIFIER.search(name)
        and name not in labels
        and one.shape == (parsed.n_rows,)
        and one.dtype.kind in "iuUS"
    }
    if names := _first(others, ("feature names",), (X.shape[-1],)):
        parsed.feature_names = _words(others[names].load())
    _add_row_identity(parsed, others)
    if request.labels is not None:
        parsed.keys = {
            name: one.load
            for name, one in others.items()
            if one.shape == (parsed.n_rows,) and not one.dtype.hasobject
        }
    used |= {"linlens", "groups"}
    if unused := [name for name in others if name not in used and plain_name(name) not in _MASK_NAMES]:
        request.note(f"left out the array{'s' * (len(unused) > 1)} {listed(unused)}")
    return _with_columns(parsed, request)


def _add_row_identity(parsed: Parsed, others: Arrays) -> None:
    """The row numbers and the kept columns of a feature file."""
    for name, stored in others.items():
        if stored.shape != (parsed.n_rows,):
            continue
        if name == ROW_NUMBERS and stored.dtype.kind in "iu":
            numbers = np.array(stored.load(), np.int64)
            parsed.row_numbers = numbers if (np.diff(numbers, prepend=-1) > 0).all() else None
        elif (column := name.removeprefix(KEPT_PREFIX)) != name:
            parsed.fields.setdefault(column, Field(column, stored.load()))
            parsed.kept_columns += (column,)


def _field(name: str, stored: LazyArray) -> Field:
    return Field(name, stored.load())


def _load_noting(stored: LazyArray, name: str, used: set[str]) -> Any:
    used.add(name)
    return stored.load()


def _label_arrays(others: Arrays, lookup: Names, request: ReadRequest) -> list[int]:
    """A number means a column of the features, unless an array has it for a name."""
    parts = [part for pattern in request.label_patterns for part in lookup.split(pattern)]
    is_number = any(part.lstrip("-")[:1].isdigit() and part not in others for part in parts)
    return [] if is_number else request.label_positions(lookup)


def feature_key(arrays: Arrays, request: ReadRequest) -> str:
    if not arrays:
        raise InputError("The file holds no arrays; expected features. Save a tensor, or a dict of them.")
    names = list(arrays)
    lookup = Names(names, "array")
    has_one_x = sum(re.split("[./]", name)[-1] in ("X", "x") for name in names) == 1 or "X" in names
    for wanted in (request.key, request.like and request.like.key, has_one_x and "X"):
        if isinstance(wanted, str) and (position := lookup.named(wanted)) is not None:
            return names[position]
        if wanted is not None and wanted is request.key and names != ["X"]:
            raise InputError(f"--key names {wanted!r}, but the file holds {described(arrays)}.")
    wanted_names = {*_NOT_FEATURES, *map(plain_name, request.column_names)}
    matrices = [
        name
        for name, stored in arrays.items()
        if len(stored.shape) > 1 and is_numeric(stored.dtype) and plain_name(name) not in wanted_names
    ]
    if len(arrays) > 1 and len(matrices) != 1:
        raise InputError(
            f"The file holds {described(arrays)}; expected one matrix. Name the features with --key."
        )
    key = (matrices or names)[0]
    if request.like and request.like.key not in (None, "X") and len(arrays) > 1:
        raise InputError(
            f"The first file's features were {request.like.key!r}, but this one holds {described(arrays)}. "
            "Name the features with --key."
        )
    if len(arrays) > 1:
        request.note(f"took {quoted(key)} for the features")
    return key


def described(arrays: Arrays) -> str:
    return first_few(list(arrays), 12, lambda name: f"{quoted(name)} {list(arrays[name].shape)}")


def _features(stored: LazyArray, key: str, request: ReadRequest) -> Any:
    X = stored.load()
    if X.dtype.names and X.ndim == 1:
        return X
    if not is_numeric(stored.dtype):
        raise InputError(
            f"{quoted(key)} has dtype {X.dtype}; expected real numbers. Choose another with --key."
        )
    if not X.shape or not math.prod(X.shape):
        raise InputError(
            f"{quoted(key)} has shape {list(X.shape)}; expected [rows, features], with some of each."
        )
    if X.dtype.name.startswith("float8"):
        require_memory(2 * math.prod(X.shape), f"In float16, {quoted(key)}", "Save it as float16.")
        X = np.asarray(X).astype(np.float16)
    if X.ndim == 1:
        is_one_row = request.like is not None and request.like.n_features == len(X) > 1
        request.note(
            f"read the {len(X):,} numbers of {quoted(key)} as one {'row' if is_one_row else 'feature'}"
        )
        X = np.asarray(X).reshape((1, -1) if is_one_row else (-1, 1))
    return X


def _first(arrays: Arrays, names: tuple[str, ...], shape: tuple[int, ...]) -> str | None:
    fitting = {
        plain_name(name): name
        for name, one in arrays.items()
        if one.shape == shape and not one.dtype.hasobject
    }
    return next((fitting[name] for name in names if name in fitting), None)


def _words(values: Any) -> list[str]:
    return [
        word.decode(errors="replace") if isinstance(word, bytes) else str(word) for word in values.tolist()
    ]


def _unnamed_labels(others: Arrays, key: str, n_rows: int, request: ReadRequest) -> Field | None:
    """The array named y; its twin, as y_train beside X_train; one named like labels; or the second of two."""
    twins = [key.replace(old, new, 1) for old in "Xx" for new in "yY" if old in key]
    usual = [name for word in LABEL_NAMES for name in others if plain_name(name) == word]
    name = next((name for name in (*twins, *usual) if name in others), None)
    if name is None and list(others) in (["1"], ["arr_1"]) and next(iter(others.values())).shape == (n_rows,):
        name = next(iter(others))
    if name is None:
        return None
    if name != "y":
        request.note(f"took {quoted(name)} for the labels; --label names another array")
    return Field(name, others[name].load())


def _mask(others: Arrays, X: Any, request: ReadRequest) -> np.ndarray | None:
    name = next((name for name in others if plain_name(name) in _MASK_NAMES), None)
    if name is None:
        return None
    if X.ndim == 2:
        request.note(f"left out {quoted(name)}, since the features have no token axis")
        return None
    mask = np.asarray(others[name].load())
    if mask.shape[: X.ndim - 1] != X.shape[:-1] or mask.size != math.prod(X.shape[:-1]):
        raise InputError(
            f"{quoted(name)} has shape {list(mask.shape)}; expected {list(X.shape[:-1])}, the shape of the "
            "features without their last axis. Save the mask that belongs to them."
        )
    return np.array(mask.reshape(X.shape[:-1]))


def _with_columns(parsed: Parsed, request: ReadRequest) -> Parsed:
    """Treat the matrix as a table if its columns are picked, or are to be matched by name."""
    X, like, names = parsed.X, request.like, parsed.feature_names
    absent = [name for name in request.field_names if name not in parsed.fields]
    inside = False
    if absent or (parsed.labels is None and request.label_patterns):
        lookup = Names(_column_names(parsed))
        inside = any(lookup.find(name) is not None for name in absent)
        inside |= parsed.labels is None and bool(request.label_positions(lookup))
    if like is not None and like.columns:
        expected = [name for column in like.columns for name in column.feature_names]
        is_plain = all(column.kind == "number" for column in like.columns)
        differs = is_plain and (
            names != expected if names and like.named else len(like.header) == X.shape[-1] != len(expected)
        )
        if not differs and not X.dtype.names:
            if names != expected:
                request.note("matched the features by position, since only one of the files names them")
            return parsed
    elif not (X.dtype.names or request.picks_columns or inside):
        if names and len(set(names)) == len(names):
            parsed.choices = replace(parsed.choices, columns=tuple(map(Column, names)), header=tuple(names))
        check_counters(X, names, request)
        return parsed
    return _through_table(parsed, request)


def _column_names(parsed: Parsed) -> list[str]:
    return parsed.feature_names or [f"col{column}" for column in range(parsed.X.shape[-1])]


def _through_table(parsed: Parsed, request: ReadRequest) -> Parsed:
    import pyarrow as pa

    from linlens.files.tables.arrow_cells import TEXT, nested
    from linlens.files.tables.feature_matrix import parse_table
    from linlens.files.tables.table import Table

    X = parsed.X
    if sparse.issparse(X) or (X.ndim != 2 and not X.dtype.names):
        raise InputError(
            "Columns can be picked only from a dense [rows, features] array. Save those that you want."
        )
    require_memory(
        8 * math.prod(X.shape), "Picking columns from this array", "Save only those that you want."
    )
    if X.dtype.names:
        names, parts = list(X.dtype.names), [X[name] for name in X.dtype.names]
        if odd := [name for name, part in zip(names, parts, strict=True) if part.dtype.kind not in "fiubUS"]:
            raise InputError(
                f"The fields {listed(odd)} hold neither numbers nor text. Save the others alone."
            )
    else:
        names, parts = _column_names(parsed), list(np.asarray(X, np.float64).T)
    columns = [
        pa.array(_words(part), TEXT)
        if part.dtype.kind in "US"
        else nested(pa.array(np.array(part, part.dtype.newbyteorder("=")).ravel()), part.shape[1:])
        for part in parts
    ]
    named = bool(X.dtype.names or parsed.feature_names)
    table = parse_table(Table(names, columns, named=named, key=parsed.choices.key), request)
    table.keys |= parsed.keys
    table.identifiers |= parsed.identifiers
    table.text_source = table.text_source if table.texts else parsed.text_source
    table.row_numbers, table.kept_columns = parsed.row_numbers, parsed.kept_columns
    table.fields, table.groups = table.fields | parsed.fields, parsed.groups
    table.labels, table.texts = table.labels or parsed.labels, table.texts or parsed.texts
    return table


def group_of(arrays: Arrays, key: str | None) -> Arrays:
    """The arrays under `key`, by the rest of their names. Empty if it names no group."""
    if key is None or key in arrays:
        return {}
    prefixes = (f"{key.strip('/')}/", f"{key}.")
    return {name[len(at) :]: one for name, one in arrays.items() for at in prefixes if name.startswith(at)}


def as_one_matrix(arrays: Arrays, request: ReadRequest) -> Arrays:
    """Named vectors of one length as the rows, or the columns, of X. Any other arrays stay as they are."""
    shapes = {one.shape for one in arrays.values()}
    are_floats = all("float" in one.dtype.name for one in arrays.values())
    if len(arrays) < 2 or len(shapes) > 1 or len(shape := shapes.pop()) != 1 or not are_floats:
        return arrays
    if request.key is not None or {"X", "x", "arr_0", request.like and request.like.key} & arrays.keys():
        return arrays
    are_rows = names_are_rows(list(arrays), shape[0], True, request)
    dtype = np.result_type(*{one.dtype for one in arrays.values()})

    def load() -> np.ndarray:
        require_memory(len(arrays) * shape[0] * dtype.itemsize, "These vectors")
        X = np.empty((len(arrays), shape[0]), dtype)
        for row, one in enumerate(arrays.values()):
            X[row] = one.load()
        return X if are_rows else X.T

    X = LazyArray((len(arrays), *shape) if are_rows else (*shape, len(arrays)), dtype, load)
    return {"X": X, "ids" if are_rows else "feature_names": LazyArray.of(np.array(list(arrays)))}
