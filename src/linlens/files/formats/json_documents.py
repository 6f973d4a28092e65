"""Where the rows are in a JSON file that is one document. What could be rows or columns is refused."""

from __future__ import annotations

import re
from typing import Any

from linlens.errors import InputError
from linlens.files.request import LABEL_NAMES, SPLIT_NAMES, Names, ReadRequest, listed, plain_name, quoted

_FRACTION = re.compile(r"-?[0-9]+\.[0-9]+(?:[eE][-+]?[0-9]+)?")
_COLUMN_NAME = re.compile(r"(?i)(?:[xfcv]|pc|col|dim|emb|var|feat|column|feature)[ _]?[0-9]+")


def holds_vector(value: Any, depth: int = 0) -> bool:
    """Whether a list of numbers, not all of them whole, lies here or below."""
    if isinstance(value, dict):
        return depth < 8 and any(holds_vector(item, depth + 1) for item in value.values())
    if not isinstance(value, list) or not value:
        return False
    if isinstance(value[0], list | dict):
        return depth < 8 and holds_vector(value[0], depth + 1)
    return len(value) > 1 and (any(type(item) is float for item in value) or _is_quoted_fraction(value[0]))


def _is_quoted_fraction(item: Any) -> bool:
    return isinstance(item, str) and _FRACTION.fullmatch(item) is not None


def records_of(document: Any, request: ReadRequest) -> list[Any]:
    """The rows of a list of records, a map from ids, an API's reply, or any orientation of pandas'."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    for key in (request.key, request.like and request.like.key):
        if isinstance(key, str) and key in document:
            return records_of(document[key], request)
    splits = [
        name
        for name, part in document.items()
        if plain_name(name) in SPLIT_NAMES and isinstance(part, list | dict)
    ]
    if len(splits) > 1 and (
        len(splits) == len(document) or any(_is_nested(document[name]) for name in splits)
    ):
        raise _several(splits)
    data, names = document.get("data"), document.get("columns")
    if isinstance(data, list) and isinstance(names, list):
        if not all(isinstance(row, list) and len(row) == len(names) for row in data):
            raise InputError("The rows under 'data' do not match 'columns' in length. Export the file again.")
        rows = [dict(zip(map(str, names), row, strict=True)) for row in data]
        index = document.get("index")
        return _with_ids(index, rows) if isinstance(index, list) and len(index) == len(rows) else rows
    lists = {name: part for name, part in document.items() if isinstance(part, list) and part}
    maps = {name: part for name, part in document.items() if isinstance(part, dict) and part}
    nested = [name for name, part in lists.items() if isinstance(part[0], list | dict)]
    inner = [name for name, part in maps.items() if _holds_rows(part)]
    if request.is_label_file and not maps and (not lists or _are_label_lists(document, request)):
        return _with_ids(list(document), [{"label": label} for label in document.values()])
    if nested or len(lists) == len(document) > 1:
        return _of_lists(document, lists, nested, request)
    if len(maps) > 1 and not lists and _share_keys(list(maps.values())):
        _note_left_out(document, maps, request)
        return _of_maps(maps, request)
    if len(sets := [name for name, part in document.items() if name in inner or holds_vector(part)]) > 1:
        raise _several(sets)
    if inner:
        _note_left_out(document, inner, request)
        return records_of(document[inner[0]], request)
    return [document]


def _is_nested(part: list[Any] | dict[str, Any]) -> bool:
    return any(isinstance(item, list | dict) for item in (part.values() if isinstance(part, dict) else part))


def _are_label_lists(document: dict[str, Any], request: ReadRequest) -> bool:
    """A list of labels for each id. Columns would be as long as each other, and longer than they are many."""
    if not all(isinstance(part, list) for part in document.values()):
        return False
    is_named = _has_wanted_name(list(document), request) or {*map(plain_name, document)} & {*LABEL_NAMES}
    return not is_named and max(map(len, document.values())) < len(document)


def _holds_rows(part: dict[str, Any]) -> bool:
    vectors = [item for item in part.values() if holds_vector(item)]
    are_tables = any(
        isinstance(item, list) and item and isinstance(item[0], list | dict) for item in part.values()
    )
    return (
        are_tables
        or len(vectors) > 1
        or any(isinstance(item, dict) and _holds_rows(item) for item in vectors)
    )


def _share_keys(maps: list[dict[str, Any]]) -> bool:
    return all(one.keys() & maps[0].keys() for one in maps)


def _several(names: list[str]) -> InputError:
    return InputError(f"The document holds {listed(names)}; expected one set of rows. Choose it with --key.")


def _note_left_out(document: dict[str, Any], used: Any, request: ReadRequest) -> None:
    if others := [name for name in document if name not in used]:
        request.note(f"left out the document's {listed(others)}, which has no value for each row")


def _of_lists(
    document: dict[str, Any], lists: dict[str, Any], nested: list[str], request: ReadRequest
) -> list[Any]:
    tables = [name for name in nested if isinstance(lists[name][0], dict) and holds_vector(lists[name])]
    shapes = [tuple(lists[name][0]) for name in nested if isinstance(lists[name][0], dict)]
    if len(tables) > 1 or len(set(shapes)) < len(shapes):  # such as "train" and "test"
        raise _several(nested)
    lengths = set(map(len, lists.values()))
    if not nested and len(lengths) == 1 and _keys_name_rows(lists, request):
        return _with_ids(list(lists), [{"vector": vector} for vector in lists.values()], always=True)
    if not nested and len(lists) > 2 and len(lengths) > 1 and all(map(holds_vector, lists.values())):
        raise InputError(
            f"The lists {listed(lists)} differ in length; expected columns, or vectors, of one length."
        )
    first = next((name for name in nested if holds_vector(lists[name])), (nested or list(lists))[0])
    columns = {name: part for name, part in lists.items() if len(part) == len(lists[first])}
    _note_left_out(document, columns, request)
    if len(columns) == 1:
        return lists[first]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _keys_name_rows(lists: dict[str, list[Any]], request: ReadRequest) -> bool:
    def has_numbers(part: list[Any]) -> bool:
        return any(type(item) in (int, float) or _is_quoted_fraction(item) for item in part)

    if request.header is None and not all(map(has_numbers, lists.values())):
        return False
    width = len(next(iter(lists.values())))
    return names_are_rows(list(lists), width, all(map(holds_vector, lists.values())), request)


def names_are_rows(names: list[str], width: int, are_vectors: bool, request: ReadRequest) -> bool:
    """Lists of numbers under names are a table's columns, or each id's vector: a matrix or its transpose."""
    if request.header is not None:
        return not request.header
    if _has_wanted_name(names, request):
        return False
    if request.like is not None and request.like.n_features is not None and width != len(names):
        are_rows = request.like.n_features == width
    elif all(map(_COLUMN_NAME.fullmatch, names)):
        are_rows = False
    elif len(names) > width or all(re.search("[0-9/]", name) for name in names):
        are_rows = are_vectors or len(names) > width or not all(map(str.isdecimal, names))
    elif are_vectors:
        raise InputError(
            f"The file has {width:,} numbers for each of {listed(names)}. Say what those names are: "
            "--header if they name columns, or --no-header if each names a row."
        )
    else:
        are_rows = False
    taken, flag, other = ("a row", "--header", "columns") if are_rows else ("a column", "--no-header", "rows")
    request.note(f"took each of {listed(names, 4)} for {taken}; {flag} says that they are {other}")
    return are_rows


def _has_wanted_name(names: list[str], request: ReadRequest) -> bool:
    known = [column.name for column in request.like.columns] if request.like else []
    lookup = Names(names)
    wanted = (name for name in (*request.column_names, *request.features, *known) if not name.isdecimal())
    is_table = len(names) < 100 and request.labels is None and bool({"y", "label", "labels"} & set(names))
    return is_table or any(lookup.named(name) is not None for name in wanted)


def _of_maps(maps: dict[str, dict[str, Any]], request: ReadRequest) -> list[Any]:
    """Either level may name the rows. A column holds one type of value, and a row often several."""
    keys = list(dict.fromkeys(key for part in maps.values() for key in part))

    def is_mixed(values: Any) -> bool:
        return len({float if type(value) is int else type(value) for value in values} - {type(None)}) > 1

    first = next(iter(maps.values()))
    outer_is_mixed = is_mixed(part.get(keys[0]) for part in maps.values())
    if request.header is not None:
        are_rows = not request.header
    elif is_mixed(first.values()) != outer_is_mixed:
        are_rows = not outer_is_mixed
    elif _has_wanted_name(list(maps), request) or all(map(str.isdecimal, keys)):
        are_rows = False
    elif (
        _has_wanted_name(keys, request)
        or all(map(str.isdecimal, maps))
        or {*map(plain_name, keys)} & {*LABEL_NAMES}
    ) or (len(keys) == 1 and holds_vector(first)):
        are_rows = True
    else:
        raise InputError(
            f"The document has {listed(keys, 4)} inside each of {listed(maps, 4)}. Say what the outer names, "
            f"like {quoted(next(iter(maps)))}, are: --header for columns, or --no-header for rows."
        )
    if are_rows:
        return _with_ids(list(maps), list(maps.values()))
    return _with_ids(keys, [{name: part.get(key) for name, part in maps.items()} for key in keys])


def _with_ids(ids: list[Any], rows: list[dict[str, Any]], *, always: bool = False) -> list[Any]:
    """So that labels can be joined to them, unless they only count from 0."""
    if not always and list(map(str, ids)) == list(map(str, range(len(ids)))):
        return rows
    return [{"id": one} | row for one, row in zip(ids, rows, strict=True)]
