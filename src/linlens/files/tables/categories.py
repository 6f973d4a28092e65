"""A 0/1 feature for each category, the same whichever format spells it."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace
from decimal import Decimal
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from linlens.errors import InputError
from linlens.files.labels.row_values import note_near_twins
from linlens.files.limits import require_memory
from linlens.files.request import ReadRequest, listed, quoted
from linlens.files.tables.arrow_cells import Cells, is_opaque
from linlens.files.tables.cell_text import to_name
from linlens.files.tables.dates import days_of
from linlens.records.dataset import Column

_WITH_COMMA = re.compile(r"[-+]?[0-9]+(?:,[0-9]+)?")
_NUMERAL = re.compile(r"[-+]?(?:[0-9]+[.,]?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?")
_TRUTHS = {"true": Decimal(1), "false": Decimal(0)}
_TIME_WITH_FRACTION = re.compile(r"([0-9]{2}:[0-9]{2}:[0-9]{2})\.[0-9]+")
_PANDAS_DURATION = re.compile(r"(-?[0-9]+) days(?: \+?([0-9:.]+))?")


def one_hot(
    cells: Cells, column: Column, has_decimal_comma: bool, request: ReadRequest
) -> tuple[np.ndarray, Column]:
    name = quoted(column.name)
    if is_opaque(cells):
        raise InputError(f"--one-hot names {name}, which holds {cells.type}; expected categories.")
    encoded = pa.chunked_array(to_name(cells).fill_null("")).combine_chunks().dictionary_encode()
    written = words = encoded.dictionary.to_pylist()
    if not column.categories:  # an accent may be one character with its letter, or two
        words = [normalize("NFC", word) for word in words]
    if has_decimal_comma and all(_WITH_COMMA.fullmatch(word) for word in words if word):
        words = [word.replace(",", ".").removesuffix(".0") for word in words]
    categories = column.categories or tuple(sorted(set(words) - {""}))
    if not categories:
        raise InputError(f"--one-hot names {name}, which is empty. Leave it out.")
    what = f"Coding the {len(categories):,} categories of {name}"
    require_memory(8 * len(cells) * len(categories), what, "Leave the column out, or merge rare categories.")
    known = {category: code for code, category in enumerate(categories)}
    codes = [known.get(raw, known.get(word, -1)) for raw, word in zip(written, words, strict=True)]
    strangers = [word for word, code in zip(words, codes, strict=True) if word and code < 0]
    twins = _respelled(strangers, categories)
    codes = [known[twins[word]] if word in twins else code for word, code in zip(words, codes, strict=True)]
    if twins:
        request.note(f"in column {name}, took {listed(twins)} for the first file's {listed(twins.values())}")
    if unseen := [word for word in strangers if word not in twins]:
        request.note(f"column {name} has new categories, coded as all zeros: {listed(unseen)}")
    note_near_twins(list(categories), column.name, request)
    indices = np.asarray(encoded.indices)
    matrix = (np.array(codes)[indices, None] == np.arange(len(categories))).astype(np.float64)
    if "" in words:
        matrix[indices == words.index("")] = np.nan
    return matrix, replace(column, width=len(categories), categories=categories)


def _respelled(words: list[str], categories: tuple[str, ...]) -> dict[str, str]:
    """For each word, the one category that has its value in another spelling, as True has true's."""
    if not words:
        return {}
    values = list(map(_value, categories))
    counts = Counter(values)
    by_value = {value: one for value, one in zip(values, categories, strict=True) if counts[value] == 1}
    twins = {word: by_value[value] for word in words if (value := _value(word)) in by_value}
    # Models of the first release hold times without their fractions of a second.
    if not any(map(_TIME_WITH_FRACTION.fullmatch, categories)):
        times = (found for word in words if (found := _TIME_WITH_FRACTION.fullmatch(word)))
        twins |= {found[0]: found[1] for found in times if found[1] in categories}
    return twins


def _value(word: str) -> object:
    if word.lower() in _TRUTHS:
        return _TRUTHS[word.lower()]
    if _NUMERAL.fullmatch(word):
        return Decimal(word.replace(",", "."))
    if span := _PANDAS_DURATION.fullmatch(word):
        return f"{round(86_400 * (int(span[1]) + (days_of(span[2] or '0:00') or 0.0)), 6)} s"
    return normalize("NFC", word) if (days := days_of(word)) is None else ("days", days)
