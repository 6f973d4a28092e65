"""What every result can do: print itself, show in a notebook, and become JSON, tables, HTML or figures."""

from __future__ import annotations

import dataclasses
import enum
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from linlens.errors import InputError

if TYPE_CHECKING:
    from pathlib import Path

    from matplotlib.figure import Figure

SCHEMA = 1

# Metadata for a field that `to_dict` leaves out, such as a fitted model or a value for every row.
NOT_IN_JSON = {"json": False}


class Result:
    """A mixin for frozen dataclasses.

    A result that a command prints with `--json` sets `top_level`, which adds the schema's number.
    `json_properties` names the properties that `to_dict` gives beside the fields. `main_table` names the
    table that `table()` gives and `--csv` writes.
    """

    top_level: ClassVar[bool] = False
    json_properties: ClassVar[tuple[str, ...]] = ()
    main_table: ClassVar[str] = "summary"

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # @dataclass writes its own __repr__ unless the class itself has one, and that one prints every array.
        if "__repr__" not in vars(cls):
            cls.__repr__ = Result.__repr__  # type: ignore[method-assign]

    def to_dict(self) -> dict[str, Any]:
        """Plain data that is strict JSON: a number that is not finite becomes None."""
        schema = {"schema": SCHEMA} if self.top_level else {}
        properties = {name: plain(getattr(self, name)) for name in self.json_properties}
        return schema | _plain_fields(self) | properties

    def table(self, name: str | None = None) -> list[dict[str, Any]]:
        """Flat rows of plain values, ready for `pandas.DataFrame`; without a `name`, the main table.

        Each field that holds records is a table, and "summary" has the single figures in one row.
        """
        tables: dict[str, Any] = {"summary": [self]}
        for key, held in shown_fields(self).items():
            if isinstance(held, tuple | Mapping) and not key.endswith("interval"):
                tables[key] = named(held) if isinstance(held, Mapping) else held
            elif dataclasses.is_dataclass(held):
                tables[key] = [held]
        tables |= self._tables()
        if name is not None and name not in tables:
            raise InputError(f"There is no table {name!r}; expected one of {', '.join(sorted(tables))}.")
        return flat_rows(tables[name or self.main_table])

    def _tables(self) -> dict[str, Iterable[Any]]:
        """The tables that are not simply a field."""
        return {}

    def to_html(self, path: str | os.PathLike[str]) -> Path:
        """Write one self-contained page. The file appears whole or not at all."""
        return renderers().write_html(self, path)

    def figures(self, *, titles: bool = True) -> dict[str, Figure]:
        """The report's plots by name, as new Matplotlib figures that pyplot does not know of.

        Saved as PDF or PostScript they embed TrueType fonts, since publishers refuse Matplotlib's Type 3.
        """
        return renderers().figures(self, titles)

    def __str__(self) -> str:
        return renderers().summary(self)

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return renderers().notebook_html(self)


def plain(value: Any) -> Any:
    """`value` as the dicts, lists, strings, finite numbers, booleans and None of strict JSON."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, enum.Enum):
        return plain(value.value)
    if isinstance(value, str):
        return str(value)
    if isinstance(value, float | np.floating):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, np.ndarray | np.generic):
        # A date with nanoseconds would otherwise become an integer.
        return plain((value.astype(str) if value.dtype.kind in "Mm" else value).tolist())
    if hasattr(value, "tolist"):  # a tensor
        return plain(value.tolist())
    if isinstance(value, int):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, Mapping):
        return {str(plain(key)): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return [plain(item) for item in sorted(value)]
    if isinstance(value, Result):
        return {key: item for key, item in value.to_dict().items() if key != "schema"}
    if dataclasses.is_dataclass(value):
        return plain(value.to_dict()) if hasattr(value, "to_dict") else _plain_fields(value)
    return str(value)


def flat_rows(records: Iterable[Any]) -> list[dict[str, Any]]:
    """A row for each record or mapping, in which `certificate.status` is the column `certificate_status`."""
    rows = [dict(_cells(record, ())) for record in records]
    paths = dict.fromkeys(path for row in rows for path in row)
    # A part that is None in one row has no column of its own if other rows spread it over several.
    spread = {path[:length] for path in paths for length in range(len(path))}
    columns = {"_".join(path) or "value": path for path in paths if path not in spread}
    return [{name: row.get(path) for name, path in columns.items()} for row in rows]


def rows_of(columns: Mapping[str, Iterable[Any]]) -> Iterator[dict[str, Any]]:
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def beside(columns: Mapping[str, Any], kept: Mapping[str, Any]) -> dict[str, Any]:
    """Our columns and then the user's, of which one that has a name of ours gets `input_` before it."""
    return {**columns, **{f"input_{name}" if name in columns else name: kept[name] for name in kept}}


def named(records: Mapping[Any, Any], column: str = "name") -> Iterator[dict[str, Any]]:
    """Each record behind its key. The records of a tuple share their key."""
    for name, held in records.items():
        for one in held if isinstance(held, tuple) else [held]:
            yield {column: name, **(shown_fields(one) if dataclasses.is_dataclass(one) else {"value": one})}


def _cells(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Findings are given by their codes. Arrays and other lists of records do not fit a cell."""
    if dataclasses.is_dataclass(value):
        value = shown_fields(value)
    elif isinstance(value, tuple | None) and any(key.endswith(("interval", "intervals")) for key in path):
        value = dict(zip(("low", "high"), value or (None, None), strict=True))
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _cells(item, (*path, str(key)))
    elif isinstance(value, tuple | list):
        items = [getattr(item, "code", item) for item in value]
        if items and not any(dataclasses.is_dataclass(item) for item in items):
            yield path, ", ".join(map(str, plain(items)))
    elif np.ndim(value) == 0:
        yield path, plain(value)


def shown_fields(record: Any) -> dict[str, Any]:
    """A dataclass's fields by name, without the private ones and those marked `NOT_IN_JSON`."""
    return {
        field.name: getattr(record, field.name)
        for field in dataclasses.fields(record)
        if field.metadata.get("json", True) and not field.name.startswith("_")
    }


def _plain_fields(record: Any) -> dict[str, Any]:
    return {name: plain(value) for name, value in shown_fields(record).items()}


def renderers() -> ModuleType:
    # The one import that goes up the layers; it also keeps the renderers out of `import linlens`.
    from linlens import report

    return report
