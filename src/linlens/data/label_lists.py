"""A list of labels in each cell, which means the same in a data frame as in a file.

Lists of one length such as [0, 1, 1] hold a value for each target. Any others name the labels that a row has.
"""

from __future__ import annotations

import json
import re
from ast import literal_eval
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from linlens.errors import InputError

LIST_TYPES = (list, tuple, set, frozenset, np.ndarray)
QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_WORD = r"(?:[-+.0-9e]+|nan|True|False)"
# Brackets alone make no list: "[deleted]" is a word, and "(0, 10]" an interval.
_SURELY_A_LIST = re.compile(
    rf"""[\[{{]\s*(?:['"].*|.*,.*|{_WORD}(?:\s+{_WORD})+\s*)?[\]}}]|\((?:['"].*|{_WORD}),.*\)""", re.DOTALL
)
_BRACKETED = re.compile(rf"""\[.*\]|\{{[^:]*\}}|\{{\s*['"].*\}}|\((?:['"].*|{_WORD},.*)?\)|""", re.DOTALL)
_CONTAINER = re.compile(
    r"(?:array|tensor|(?:frozen)?set)\((?:([\[{].*[\]}])(?:,\s*dtype=[^\]]*)?)?\)", re.DOTALL
)
_SCALAR = re.compile(rf"np\.(?:(True|False)_|\w+\(({QUOTED}|[^()]*)\))")
_AS_NUMBERS = {"true": "1", "false": "0", "none": "nan", "null": "nan"}


def printed_lists(cells: Sequence[str], *, are_lists: bool = False) -> list[list[str] | None] | None:
    """The items of lists as JSON, Python, NumPy and PostgreSQL print them. None if these are no lists."""
    bare = []
    for cell in cells:
        cell = _SCALAR.sub(r"\1\2", cell.strip())
        bare.append(found[1] or "[]" if (found := _CONTAINER.fullmatch(cell)) else cell)
        if not _BRACKETED.fullmatch(bare[-1]):
            return None
    if not (are_lists or any(map(_SURELY_A_LIST.fullmatch, bare))):
        return None
    return [_items(cell[1:-1]) if cell else None for cell in bare]


def _items(inner: str) -> list[str]:
    if re.search(r"""(?:^|[,(])\s*['"]""", inner):
        return [_unquoted(item.strip()) for item in re.findall(rf"{QUOTED}|[^,\s][^,]*", inner)]
    items = inner.replace(",", " ").split()
    if all(re.fullmatch(_WORD, item) or item.lower() in _AS_NUMBERS for item in items):
        return [_AS_NUMBERS.get(item.lower(), item) for item in items]
    return [item.strip() for item in inner.split(",") if item.strip()]


def _unquoted(item: str) -> str:
    if re.fullmatch(QUOTED, item):
        with suppress(ValueError, SyntaxError):
            return json.loads(item) if item[0] == '"' else literal_eval(item)
    return item


def are_vectors(values: np.ndarray, lengths: np.ndarray, name: str, *, surely: bool = False) -> bool:
    """Whether lists of these numbers, one after another in `values`, hold a value for each target."""
    are_whole = bool((values == np.floor(values)).all())
    if lengths.min() < lengths.max():
        if are_whole and not surely:
            return False
        raise InputError(
            f"{name} holds vectors of {lengths.min()} to {lengths.max()} numbers; expected one length, with "
            "a value for each target, or lists of whole numbers that name labels."
        )
    vectors = values.reshape(len(lengths), -1)
    repeats = (np.diff(np.sort(vectors), axis=1) == 0).any()
    are_flags = vectors.shape[1] > 1 and np.isin(vectors, (0, 1)).all()
    return bool(surely or repeats or are_flags or not are_whole)


def in_order(names: Collection[str]) -> tuple[str, ...]:
    are_numbers = all(re.fullmatch("-?[0-9]{1,18}", name) for name in names)
    return tuple(sorted(names, key=(lambda name: (int(name), name)) if are_numbers else str))


def listed_labels(
    y: Any, known: Sequence[str] | None = None
) -> tuple[np.ndarray, tuple[str, ...] | None] | None:
    """The matrix that a column of lists stands for, and its labels' names; `known` are those of training."""
    if (lists := _lists_in(y)) is None:
        return None
    given = [cell for cell in lists if cell is not None]
    values = np.empty(0)
    with suppress(TypeError, ValueError):
        values = np.array([item for cell in given for item in cell], np.float64)
    names = None
    if len(values) and are_vectors(values, np.array(list(map(len, given))), "y"):
        filled = values.reshape(len(given), -1)
    else:
        tags = [{re.sub(r"^(-?[0-9]+)\.0$", r"\1", str(item).strip()) for item in cell} for cell in given]
        names = in_order(set().union(*tags) - {""}) if known is None else tuple(known)
        filled = np.array([[name in own for name in names] for own in tags], np.float64)
    matrix = np.full((len(lists), filled.shape[1]), np.nan)
    matrix[[cell is not None for cell in lists]] = filled
    return matrix.astype(np.int64) if (matrix == np.floor(matrix)).all() else matrix, names


def _lists_in(y: Any) -> list[Any] | None:
    """Each cell's items, or None for a gap. None altogether unless y is a column of lists, even printed."""
    if not hasattr(y, "__array__") or getattr(getattr(y, "dtype", None), "kind", "O") != "O":
        return None
    if hasattr(y, "is_cuda") or (cells := np.asarray(y)).dtype != object or cells.shape[1:] not in ((), (1,)):
        return None
    cells = cells.ravel()
    if any(isinstance(cell, LIST_TYPES) for cell in cells):
        return [
            list(cell) if isinstance(cell, LIST_TYPES) else [cell] if isinstance(cell, str | int) else None
            for cell in cells
        ]
    words = list(dict.fromkeys(cell for cell in cells if isinstance(cell, str)))
    if (parsed := printed_lists(words)) is None:
        return None
    items = dict(zip(words, parsed, strict=True))
    return [items[cell] if isinstance(cell, str) else None for cell in cells]
