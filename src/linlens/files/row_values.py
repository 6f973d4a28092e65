"""Labels keep their spelling: numerals become numbers only where no two of them then merge."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np

from linlens.errors import InputError
from linlens.files.parsed import Field
from linlens.files.request import ReadRequest, listed, quoted

# "None" and "NA" are real labels among words. Among numbers, these few mark a gap.
_GAPS_AMONG_NUMBERS = ("na", "n/a", "nan", "null", "<na>", "?", "#n/a", "\\n")
_LARGEST_EXACT = 2**53
# More distinct numbers than this are measurements, whose spelling is of no interest.
_MOST_SPELLINGS = 1000


@dataclass(frozen=True)
class RowValues:
    values: np.ndarray
    absent: np.ndarray  # True where the file has no value; `values` holds a filler there
    spellings: tuple[tuple[float, str], ...] = ()


def labels_of(field: Field, request: ReadRequest, *, as_text: bool | None = None) -> RowValues:
    """`as_text` says how the first file's labels came out, so that equal labels compare equal."""
    values = field.values
    if isinstance(values, np.ndarray):
        return _from_array(field, request, as_text)
    import polars as pl

    if values.dtype.is_nested() or values.dtype in (pl.Binary, pl.Object):
        raise InputError(
            f"Column {quoted(field.name)} holds {values.dtype}; expected one label for each row. "
            "Several labels for one row are not supported: fit one of them at a time."
        )
    if values.dtype.is_numeric() or values.dtype == pl.Boolean:
        values = values.cast(pl.Float64) if values.dtype.is_decimal() else values
        filled = values.fill_null(strategy="zero").to_numpy()
        labels = _from_array(Field(field.name, filled), request, as_text)
        return RowValues(labels.values, labels.absent | values.is_null().to_numpy())
    cells = values.cast(pl.String).fill_null("")
    words = cells.unique(maintain_order=True)
    codes = cells.cast(pl.Enum(words)).to_physical().to_numpy()
    distinct = None
    if as_text is False or (as_text is None and field.untyped):
        distinct = _as_numbers(words, field.name, request)
    distinct = distinct or _as_words(words.to_list(), field, request)
    return RowValues(distinct.values[codes], distinct.absent[codes], distinct.spellings)


def _from_array(field: Field, request: ReadRequest, as_text: bool | None) -> RowValues:
    values = field.values
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise InputError(
            f"{quoted(field.name)} has shape {values.shape}; expected one value for each row. "
            "If the labels are one-hot, save their argmax(axis=1)."
        )
    if values.dtype.kind == "S":
        values = np.char.decode(values, "utf-8", "backslashreplace")
    if values.dtype.name in ("float16", "bfloat16"):
        values = values.astype(np.float32)
    if values.dtype.kind not in "fiubU":
        raise InputError(f"{quoted(field.name)} has dtype {values.dtype}; expected numbers or text.")
    values = np.array(values, values.dtype.newbyteorder("="))
    absent = np.isnan(values) if values.dtype.kind == "f" else np.zeros(len(values), bool)
    if values.dtype.kind == "U":
        _note_near_twins(np.unique(values).tolist(), field.name, request)
    elif as_text:
        values = values.astype(str)
    return RowValues(values, absent)


def _as_numbers(words: Any, name: str, request: ReadRequest) -> RowValues | None:
    """The distinct cells as numbers, or None if they are words or if two would merge."""
    from linlens.files.tables.numerals import Numerals

    bare = words.str.strip_chars()
    lower = bare.str.to_lowercase()
    absent = lower.is_in(["", *_GAPS_AMONG_NUMBERS])
    present = bare.filter(~absent)
    folded = lower.filter(~absent)
    if folded.is_in(["true", "false"]).all() and present.n_unique() == folded.n_unique():
        return RowValues((lower == "true").to_numpy(), absent.to_numpy())
    if not present.str.contains(r"\d").all() or present.str.contains(r"^[-+]?0[0-9]|^[0-9]+[eE][0-9]").any():
        return None
    numerals = Numerals.parse(bare)
    if request.decimal is None and numerals.mark is None and "," in (numerals.doubtful or ""):
        return None
    is_comma = (request.decimal or numerals.mark) == ","
    numbers = (numerals.with_comma if is_comma else numerals.with_point).to_numpy(writable=True)
    given = ~absent.to_numpy()
    if not np.isfinite(numbers[given]).all() or np.abs(numbers[given]).max() > _LARGEST_EXACT:
        return None
    if numerals.habits and not (numbers[given] < 0).any():
        return None  # "10%" and "$5" as classes are names
    if len(np.unique(numbers[given])) < present.n_unique() <= _MOST_SPELLINGS:
        request.note(f"column {quoted(name)} spells one number in several ways, which are kept apart as text")
        return None
    numbers[~given] = 0
    values = numbers.astype(np.int64) if (numbers == np.floor(numbers)).all() else numbers
    pairs = zip(values[given].tolist(), present, strict=True) if given.sum() <= _MOST_SPELLINGS else ()
    return RowValues(
        values, ~given, tuple({value: word for value, word in pairs if str(value) != word}.items())
    )


def _as_words(words: list[str], field: Field, request: ReadRequest) -> RowValues:
    bare = [word.strip() for word in words]
    filled = [word for word in bare if word]
    if field.untyped and bare != words and len(set(filled)) == len(filled):
        request.note(f"removed the spaces around the values of column {quoted(field.name)}")
        words = bare
    _note_near_twins([word for word in words if word.strip()], field.name, request)
    if field.untyped and (gaps := [word for word in bare if word.lower() in _GAPS_AMONG_NUMBERS]):
        request.note(f"took {listed(gaps)} in column {quoted(field.name)} for a value, and not for a gap")
    return RowValues(np.array(words, str), np.array([not word for word in bare], bool))


def _note_near_twins(words: list[str], name: str, request: ReadRequest) -> None:
    groups: dict[str, list[str]] = {}
    for word in words:
        groups.setdefault(
            "".join(unicodedata.normalize("NFKC", word).casefold().split()).rstrip("."), []
        ).append(word)
    twins = [" and ".join(map(quoted, group[:4])) for group in groups.values() if len(group) > 1]
    if twins:
        more = f"; and {len(twins) - 3} more" if len(twins) > 3 else ""
        request.note(
            f"values of {quoted(name)} that differ only in case, spaces or typography are kept apart: "
            f"{'; '.join(twins[:3])}{more}"
        )
