"""Labels keep their spelling: numerals become numbers only where no two of them then merge."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from linlens.errors import InputError
from linlens.files.parsed import LARGEST_EXACT, Field, as_whole_numbers
from linlens.files.request import ReadRequest, listed, quoted

# "None" and "NA" are real labels among words. Among numbers, these few mark a gap.
_GAPS_AMONG_NUMBERS = ("na", "n/a", "nan", "null", "<na>", "?", "#n/a", "\\n")
# More distinct numbers than this are measurements, whose spelling is of no interest.
_MOST_SPELLINGS = 1000


@dataclass(frozen=True)
class RowValues:
    values: np.ndarray
    absent: np.ndarray  # True where the file has no value; `values` holds a filler there
    spellings: tuple[tuple[float, str], ...] = ()
    classes: tuple[str, ...] = ()  # the names that the file's codes stood for
    codes: np.ndarray | None = None  # of a column of text, one for each spelling; quicker to compare


def labels_of(field: Field, request: ReadRequest, *, as_text: bool | None = None) -> RowValues:
    """`as_text` says how the first file's labels came out, so that equal labels compare equal."""
    like = request.like
    # A copy of the first file in another format has its codes, and has lost their names.
    inherited = like.classes if like is not None and as_text else ()
    if field.classes or inherited:
        codes = _as_written(field, replace(request, notes=[]), False)
        is_coded = codes.values.dtype.kind in "iuf" and codes.values.ndim == 1
        if is_coded and (field.classes or not np.isin(codes.values.astype(str), inherited).all()):
            return _by_name(codes, field.classes or inherited, field, request, as_text)
    return _as_written(field, request, as_text)


def _by_name(
    codes: RowValues, classes: tuple[str, ...], field: Field, request: ReadRequest, as_text: bool | None
) -> RowValues:
    """Hugging Face stores a class as its number, and -1 for a row without one."""
    absent = codes.absent | (codes.values == -1)
    for row in np.flatnonzero(~absent & ~np.isin(codes.values, range(len(classes))))[:1].tolist():
        raise InputError(
            f"{field.place(row).capitalize()}, column {quoted(field.name)}, holds {codes.values[row]}; "
            f"expected the number of one of the classes {listed(classes)}, or -1. Correct the label."
        )
    are_numbers = classes == tuple(map(str, range(len(classes)))) or len(set(classes)) < len(classes)
    if as_text is False or (are_numbers and not as_text):
        return RowValues(codes.values, absent)
    request.note(f"gave the numbers in {quoted(field.name)} the names of their classes: {listed(classes)}")
    return RowValues(
        np.array(classes)[np.where(absent, 0, codes.values).astype(int)], absent, classes=classes
    )


def _as_written(field: Field, request: ReadRequest, as_text: bool | None) -> RowValues:
    values = field.values
    if hasattr(values, "ndim"):
        return _from_array(replace(field, values=np.asarray(values)), request, as_text)
    import pyarrow as pa

    from linlens.files.tables.arrow_cells import is_number, is_opaque, mask, to_floats
    from linlens.files.tables.cell_text import to_text

    if is_opaque(values):
        raise InputError(
            f"Column {quoted(field.name)} holds {values.type}; expected one value for each row. "
            "Name another column."
        )
    if is_number(values.type):
        values = to_floats(values) if pa.types.is_decimal(values.type) else values
        filled = np.asarray(values.fill_null(pa.scalar(0).cast(values.type)))
        labels = _from_array(Field(field.name, filled), request, as_text)
        return RowValues(labels.values, labels.absent | mask(values.is_null()))
    encoded = pa.chunked_array(to_text(values).fill_null("")).combine_chunks().dictionary_encode()
    words, codes = encoded.dictionary, np.asarray(encoded.indices)
    distinct = None
    if as_text is False or (as_text is None and field.untyped):
        distinct = _as_numbers(words, field.name, request)
    if distinct is None and field.untyped and as_text is None:
        _note_words_among_numbers(words, codes, field, request)
    distinct = distinct or _as_words(words.to_pylist(), field, request)
    return RowValues(distinct.values[codes], distinct.absent[codes], distinct.spellings, codes=codes)


def _from_array(field: Field, request: ReadRequest, as_text: bool | None) -> RowValues:
    values = field.values
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise InputError(
            f"{quoted(field.name)} has shape {values.shape}; expected one value for each row. Save it as "
            "[rows], or several targets as [rows, targets]."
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
        absent = values == ""
        note_near_twins(np.unique(values).tolist(), field.name, request)
    elif as_text:
        request.note(f"took the numbers in {quoted(field.name)} for text, as the first file's labels were")
        values = values.astype(str)
    return RowValues(values, absent)


def _as_numbers(words: Any, name: str, request: ReadRequest) -> RowValues | None:
    """The distinct cells as numbers, or None if they are words or if two would merge."""
    from linlens.files.tables.arrow_cells import contains, stripped
    from linlens.files.tables.numbers import Numerals

    bare = stripped(words)
    given = ~contains(bare, f"(?i)^(?:{'|'.join(map(re.escape, _GAPS_AMONG_NUMBERS))})?$")
    present = bare.filter(given)
    n_spellings = len(present.unique())
    if contains(present, "(?i)^(?:true|false)$").all():
        truths = contains(bare, "(?i)^true$")
        return RowValues(truths, ~given) if len(np.unique(truths[given])) == n_spellings else None
    # Codes have a letter, a leading zero, or the look of 12E3.
    is_code = contains(present, r"[^\PLeE]|^[-+]?0[0-9]|^[0-9]+[eE][0-9]")
    if is_code.any() or not contains(present, r"\p{Nd}").all():
        return None
    numerals = Numerals.parse(bare)
    if request.decimal is None and numerals.mark is None and "," in (numerals.doubtful or ""):
        return None
    is_comma = (request.decimal or numerals.mark) == ","
    numbers = np.where(given, numerals.with_comma if is_comma else numerals.with_point, 0)
    if not np.isfinite(numbers).all() or np.abs(numbers).max() > LARGEST_EXACT:
        return None
    if numerals.notes and not (numbers < 0).any():
        return None  # "10%" and "$5" as classes are names
    if len(np.unique(numbers[given])) < n_spellings <= _MOST_SPELLINGS:
        request.note(f"column {quoted(name)} spells one number in several ways, which are kept apart as text")
        return None
    values = as_whole_numbers(numbers)
    if len(present) > _MOST_SPELLINGS:
        return RowValues(values, ~given)
    pairs = zip(values[given].tolist(), present.to_pylist(), strict=True)
    spellings = {value: word for value, word in pairs if str(value) != word}
    return RowValues(values, ~given, tuple(spellings.items()))


def _note_words_among_numbers(words: Any, codes: np.ndarray, field: Field, request: ReadRequest) -> None:
    from linlens.files.tables.arrow_cells import NUMBER, contains

    is_word = ~contains(words, rf"^\s*(?:{NUMBER})?\s*$")
    if 0 < 2 * is_word[codes].sum() < len(codes):
        request.note(
            f"read the numbers in column {quoted(field.name)} as text, since it also holds "
            f"{listed(words.filter(is_word).to_pylist())} ({field.place(int(np.argmax(is_word[codes])))})"
        )


def _as_words(words: list[str], field: Field, request: ReadRequest) -> RowValues:
    bare = [word.strip() for word in words]
    filled = [word for word in bare if word]
    if field.untyped and bare != words and len(set(filled)) == len(filled):
        request.note(f"removed the spaces around the values of column {quoted(field.name)}")
        words = bare
    note_near_twins([word for word in words if word.strip()], field.name, request)
    if field.untyped and (gaps := [word for word in bare if word.lower() in _GAPS_AMONG_NUMBERS]):
        request.note(f"took {listed(gaps)} in column {quoted(field.name)} for a value, and not for a gap")
    return RowValues(np.array(words, str), np.array([not word for word in bare], bool))


def note_near_twins(words: list[str], name: str, request: ReadRequest) -> None:
    groups: dict[str, list[str]] = {}
    folded = ["".join(unicodedata.normalize("NFKC", word).casefold().split()).rstrip(".") for word in words]
    if len(set(folded)) == len(words):
        return
    for key, word in zip(folded, words, strict=True):
        groups.setdefault(key, []).append(word)
    twins = [" and ".join(map(quoted, group[:4])) for group in groups.values() if len(group) > 1]
    if twins:
        more = f"; and {len(twins) - 3} more" if len(twins) > 3 else ""
        request.note(
            f"values of {quoted(name)} that differ only in case, spaces or typography are kept apart: "
            f"{'; '.join(twins[:3])}{more}"
        )
