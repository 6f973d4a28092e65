"""Numbers as people write them: 1.234,5 and 1,234.5, (12) and 12-, $3, 40%, TRUE, n/a."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linlens.errors import InputError
from linlens.files.request import ReadRequest, quoted
from linlens.files.tables.arrow_cells import (
    TEXT,
    Cells,
    contains,
    mask,
    nulled,
    replaced,
    stripped,
    to_floats,
)

# Among numbers, these say that there is none. They are compared in lower case.
MISSING_WORDS = (
    *("", "na", "n/a", "n.a.", "nan", "-nan", "<na>", "null", "none", "nil", "missing", "\\n"),
    *("?", "-", "--", ".", "\u2013", "\u2014"),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
)

DECIMAL_COMMA_NOTE = "read ',' as the decimal mark; --decimal changes that"

_CURRENCY = "[$€£¥₹]"
_GAP = "[ '\u00a0\u2009\u202f\u2019]"
_NEGATIVE = "^[(]([0-9.,' \u00a0]+)[)]$|^([0-9.,' \u00a0]+)-$"
# Full-width digits and marks, the minus sign and the en dash.
_TYPOGRAPHIC = {chr(0xFEE0 + ord(plain)): plain for plain in "0123456789-.,"} | {"\u2212": "-", "\u2013": "-"}
_LOOKS_NUMERIC = re.compile(
    rf"[-+\u2212\u2013($€£¥₹ ]{{0,4}}(?:[.,]?\d(?:[\d.,]|{_GAP}\d)*(?:e[-+]?\d+)?|inf|infinity)"
    r"[-)%$€£¥₹ \u00a0]{0,4}|true|false",
    re.IGNORECASE,
)


def looks_numeric(cell: str) -> bool:
    """A quick, generous test, for telling rows of data from headers."""
    return _LOOKS_NUMERIC.fullmatch(cell.strip()) is not None


def is_missing(cells: Cells) -> np.ndarray:
    return mask(pc.is_in(pc.utf8_lower(stripped(cells.fill_null(""))), pa.array(MISSING_WORDS, TEXT)))


@dataclass(frozen=True)
class Numerals:
    """A column of text, parsed under both decimal marks. A cell that is no number under one is NaN there."""

    cells: Cells
    with_point: np.ndarray
    with_comma: np.ndarray
    notes: tuple[str, ...] = ()  # on what was read besides digits

    @classmethod
    def parse(cls, cells: Cells) -> Numerals:
        cells = stripped(cells)
        plain = np.asarray(to_floats(cells))
        if is_missing(cells.filter(np.isnan(plain))).all():
            with_comma = np.where(contains(cells, r"\."), np.nan, plain)
            doubtful = contains(cells, r"^[-+]?[1-9][0-9]{0,2}\.[0-9]{3}$")
            with_comma[doubtful] = (plain[doubtful] * 1000).round()
            return cls(cells, plain, with_comma)
        bare, divisor, notes = _without_symbols(cells)
        return cls(cells, _with_mark(bare, ".", ",") / divisor, _with_mark(bare, ",", ".") / divisor, notes)

    @property
    def share(self) -> float:
        """Of the cells that hold anything, the share that are numbers."""
        unread = np.isnan(self.with_point) & np.isnan(self.with_comma)
        return (~unread).sum() / max(len(unread) - is_missing(self.cells.filter(unread)).sum(), 1)

    @property
    def mark(self) -> str | None:
        """The decimal mark under which more cells are numbers."""
        lead = int(np.isnan(self.with_comma).sum() - np.isnan(self.with_point).sum())
        return ".,"[lead < 0] if lead else None

    @property
    def doubtful(self) -> str | None:
        """A cell, like 1,234, whose value depends on the mark."""
        differs = (self.with_point < self.with_comma) | (self.with_point > self.with_comma)  # NaN is neither
        return self.cells[differs.argmax()].as_py() if differs.any() else None

    def values(self, name: str, shown: set[str], separator: str | None, request: ReadRequest) -> np.ndarray:
        """The numbers. `shown` holds the decimal marks that other columns leave no doubt about."""
        for note in self.notes:
            request.note(f"column {quoted(name)}: {note}")
        mark = request.decimal or self.mark or self._inferred_mark(name, shown, separator, request)
        if mark == "," and request.decimal is None:
            request.note(DECIMAL_COMMA_NOTE)
        elif mark == "." and (contains(self.cells, ",") & ~np.isnan(self.with_point)).any():
            request.note("read ',' as a thousands mark; --decimal changes that")
        return self.with_comma if mark == "," else self.with_point

    def _inferred_mark(self, name: str, shown: set[str], separator: str | None, request: ReadRequest) -> str:
        doubtful, like = self.doubtful, request.like
        if doubtful is None:
            return "."
        if len(shown) == 1:
            return next(iter(shown))
        if not shown and like and like.decimal and like.separator == separator:
            return like.decimal
        # Where the comma is the decimal mark, spreadsheets separate with semicolons and never with commas.
        if not shown and (separator == "," or ("," not in doubtful and separator != ";")):
            return "."
        raise InputError(
            f"Column {quoted(name)} holds {quoted(doubtful)}, whose mark could stand before decimals or "
            "between thousands, and nothing else in the file settles it. Say which is the decimal mark: "
            "--decimal . or --decimal ,"
        )


def _without_symbols(cells: Cells) -> tuple[Cells, np.ndarray, tuple[str, ...]]:
    """The cells with an ordinary sign and no symbols, and what to divide each by."""
    notes = []
    if contains(cells, f"[{''.join(_TYPOGRAPHIC)}]").any():
        for typographic, plain in _TYPOGRAPHIC.items():
            cells = pc.replace_substring(cells, typographic, plain)
    is_truth = contains(cells, "(?i)^(?:true|false)$")
    if is_truth.any() and is_missing(cells.filter(~is_truth)).all():
        cells = replaced(replaced(cells, "(?i)true", "1"), "(?i)false", "0")
        notes.append("read true as 1 and false as 0")
    symbols = pc.unique(pc.struct_field(pc.extract_regex(cells, f"(?P<sign>{_CURRENCY})"), 0)).drop_null()
    if len(symbols) == 1:
        cells = replaced(cells, rf"(?s)\s*{_CURRENCY}\s*(.*)", r"\1")
        notes.append(f"left out the sign {symbols[0]}")
    percent = contains(cells, "%$")
    if percent.any():
        cells = replaced(cells, r"\s*%$", "")
        notes.append("divided percentages by 100")
    if contains(cells, _NEGATIVE).any():
        cells = replaced(cells, _NEGATIVE, r"-\1\2")
        notes.append("read numbers in brackets, or with a minus after them, as negative")
    if contains(cells, f"[0-9]{_GAP}[0-9]").any():
        notes.append("read gaps between digits as thousands marks")
    return cells, np.where(percent, 100, 1), tuple(notes)


def _with_mark(cells: Cells, decimal: str, thousands: str) -> np.ndarray:
    mark = f"(?:{_GAP}|[{thousands}])"
    # Groups of three digits, or of two above the first thousand, as in India.
    groups = f"(?:[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{3}})+|[1-9][0-9]?(?:,[0-9]{{2}})+,[0-9]{{3}})"
    is_grouped = contains(cells, f"^[-+]?{groups}(?:[{decimal}][0-9]*)?$")
    digits = nulled(cells, contains(cells, f"[{thousands}]"))
    if is_grouped.any():
        digits = pc.if_else(is_grouped, replaced(cells, mark, ""), digits)
    return np.asarray(to_floats(pc.replace_substring(digits, decimal, ".")))
