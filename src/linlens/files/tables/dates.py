"""Dates and times as a number: days since 1 January 1970, in UTC where a zone is given."""

from __future__ import annotations

import re
from datetime import UTC, datetime, time, timedelta

import numpy as np
import pyarrow as pa

from linlens.errors import InputError
from linlens.files.parsed import Place
from linlens.files.request import ReadRequest, quoted
from linlens.files.tables.arrow_cells import Cells, is_number, is_text
from linlens.files.tables.cell_text import to_name
from linlens.files.tables.numbers import MISSING_WORDS

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAY = timedelta(days=1)
_YEAR_FIRST = re.compile(r"([0-9]{4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,2})(?:[T ]+(.+))?")
_YEAR_LAST = re.compile(r"([0-9]{1,2})[-/.]([0-9]{1,2})[-/.]([0-9]{4})(?:,? +(.+))?")
_DIGITS_ALONE = re.compile(r"([0-9]{4})([0-9]{2})([0-9]{2})()")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"({'|'.join(_MONTHS)})[a-z]{{0,6}}\.?"
WITH_MONTH_NAME = rf"(?i:([0-9]{{1,2}})[- ]{_MONTH}|{_MONTH} ([0-9]{{1,2}})),?[- ]([0-9]{{4}})"
_NAMED_MONTH = re.compile(rf"{WITH_MONTH_NAME}(?:,? +(.+))?")
_CLOCK = re.compile(r"([0-9]{1,2})(:[0-9]{2}[0-9:.]*) ?([AP]M)? ?(Z|UTC|[-+][0-9:]+)?", re.IGNORECASE)


def to_days(cells: Cells, name: str, place: Place, request: ReadRequest) -> tuple[Cells, str | None]:
    """The days, and the order of day and month if the column had to be read by one."""
    request.note(f"read column {quoted(name)} as days since 1970-01-01")
    kind = cells.type
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
        values = np.asarray(cells)
        spans = values if pa.types.is_duration(kind) else values - np.datetime64("1970-01-01")
        return pa.array(spans / np.timedelta64(1, "D")), None
    if not (is_text(cells) or is_number(kind) or pa.types.is_time(kind) or cells.null_count == len(cells)):
        raise InputError(f"Column {quoted(name)} holds {kind}; expected dates, as in the first file.")
    encoded = pa.chunked_array(to_name(cells).fill_null("")).combine_chunks().dictionary_encode()
    words, codes = encoded.dictionary.to_pylist(), np.asarray(encoded.indices)
    order = _order(words, name, request)
    days = np.full(len(words), np.nan)
    for code, word in enumerate(words):
        if (value := days_of(word, order)) is not None:
            days[code] = value
        elif word.lower() not in (*MISSING_WORDS, "nat"):
            raise InputError(
                f"{place(int(np.argmax(codes == code))).capitalize()}, column {quoted(name)}, holds "
                f"{quoted(word)}; expected a date with a year of four digits, like 2024-01-31. Correct it, "
                "or leave the column out."
            )
    return pa.array(days[codes]), order


def days_of(word: str, order: str | None = None) -> float | None:
    """None if the word is no date or time. A time alone is a fraction of a day."""
    if not word:
        return None
    if found := _YEAR_FIRST.fullmatch(word) or _DIGITS_ALONE.fullmatch(word):
        year, month, day, clock = found.groups()
    elif found := _NAMED_MONTH.fullmatch(word):
        day, year, clock = found[1] or found[4], found[5], found[6]
        month = 1 + _MONTHS.index((found[2] or found[3]).lower())
    elif order and (found := _YEAR_LAST.fullmatch(word)):
        day, month, year, clock = found.groups()
        day, month = (day, month) if order == "dmy" else (month, day)
    else:
        year, month, day, clock = 1970, 1, 1, word
    if (parts := _CLOCK.fullmatch(clock or "0:00")) is None:
        return None
    hour = int(parts[1]) % 12 + 12 * (parts[3].upper() == "PM") if parts[3] else int(parts[1])
    zone = parts[4] if parts[4] and parts[4][0] in "+-" else "Z"
    try:
        date = datetime(int(year), int(month), int(day), tzinfo=UTC)
        return (datetime.combine(date, time.fromisoformat(f"{hour:02}{parts[2]}{zone}")) - _EPOCH) / _DAY
    except (ValueError, OverflowError):
        return None


def _order(words: list[str], name: str, request: ReadRequest) -> str | None:
    dates = [found for word in words if (found := _YEAR_LAST.fullmatch(word))]
    if not dates or request.date_order:
        return request.date_order
    for order, group in (("dmy", 1), ("mdy", 2)):
        if any(int(date[group]) > 12 for date in dates):
            if request.like is not None and request.like.date_order not in (None, order):
                request.note(
                    f"read column {quoted(name)} in the order {order}, which its dates show, though the "
                    f"first file's was {request.like.date_order}"
                )
            return order
    if request.like is not None and request.like.date_order:
        return request.like.date_order
    if all("." in date[0][:3] for date in dates):  # no country writes the month first with points
        return "dmy"
    raise InputError(
        f"Column {quoted(name)} holds dates like {quoted(dates[0][0])}, and none shows whether the day or "
        "the month comes first. Say which: --date-order dmy or --date-order mdy."
    )
