"""Numbers as people write them: 1.234,5 and 1,234.5, (12) and 12-, $3, 40%, TRUE, n/a."""

from __future__ import annotations

import re
from dataclasses import dataclass

import polars as pl

from linlens.errors import InputError
from linlens.files.request import ReadRequest, quoted

# Among numbers, these say that there is none. They are compared in lower case.
MISSING_WORDS = (
    *("", "na", "n/a", "n.a.", "nan", "-nan", "<na>", "null", "none", "nil", "missing", "\\n"),
    *("?", "-", "--", ".", "\u2013", "\u2014"),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
)

DECIMAL_COMMA_NOTE = "read ',' as the decimal mark; --decimal changes that"

_CURRENCY = "[$€£¥₹]"
_GAP = "[ '\u00a0\u2009\u202f\u2019]"
_TYPOGRAPHIC = {chr(0xFF10 + digit): str(digit) for digit in range(10)} | {
    "\u2212": "-",
    "\u2013": "-",
    "\uff0d": "-",
    "\uff0e": ".",
    "\uff0c": ",",
}
_LOOKS_NUMERIC = re.compile(
    rf"[-+\u2212\u2013($€£¥₹ ]{{0,4}}(?:[.,]?\d(?:[\d.,]|{_GAP}\d)*(?:e[-+]?\d+)?|inf|infinity)"
    r"[-)%$€£¥₹ \u00a0]{0,4}|true|false",
    re.IGNORECASE,
)


def looks_numeric(cell: str) -> bool:
    """A quick, generous test, for telling rows of data from headers."""
    return _LOOKS_NUMERIC.fullmatch(cell.strip()) is not None


def is_missing(cells: pl.Series) -> pl.Series:
    return cells.str.strip_chars().str.to_lowercase().is_in(MISSING_WORDS).fill_null(True)


@dataclass(frozen=True)
class Numerals:
    """A column of text, parsed under both decimal marks. A cell that is no number under one is null there."""

    cells: pl.Series
    with_point: pl.Series
    with_comma: pl.Series
    habits: tuple[str, ...] = ()  # what was read besides digits

    @classmethod
    def parse(cls, cells: pl.Series) -> Numerals:
        stripped = cells.str.strip_chars()
        plain = stripped.cast(pl.Float64, strict=False)
        if plain.null_count() == stripped.null_count() or is_missing(stripped.filter(plain.is_null())).all():
            doubtful = stripped.str.contains(r"^[-+]?[1-9][0-9]{0,2}\.[0-9]{3}$")
            others = pl.select(pl.when(~stripped.str.contains(".", literal=True)).then(plain)).to_series()
            thousands = pl.select(pl.when(doubtful).then((plain * 1000).round()).otherwise(others))
            return cls(cells, plain, thousands.to_series())
        bare, divisor, habits = _without_ornament(stripped)
        return cls(cells, _with_mark(bare, ".", ",") / divisor, _with_mark(bare, ",", ".") / divisor, habits)

    @property
    def share(self) -> float:
        """Of the cells that hold anything, the share that are numbers."""
        if not self.with_point.null_count() and not self.with_point.is_nan().any():
            return 1.0
        filled = ~is_missing(self.cells)
        read = (self.with_point.is_not_null() | self.with_comma.is_not_null()) & filled
        return int(read.sum()) / max(int(filled.sum()), 1)

    @property
    def mark(self) -> str | None:
        """The decimal mark under which more cells are numbers."""
        points, commas = self.with_point.count(), self.with_comma.count()
        return None if points == commas else ".,"[commas > points]

    @property
    def doubtful(self) -> str | None:
        """A cell, like 1,234, whose value depends on the mark."""
        differing = self.cells.filter(self.with_point != self.with_comma)
        return differing[0].strip() if len(differing) else None

    def values(self, name: str, shown: set[str], separator: str | None, request: ReadRequest) -> pl.Series:
        """The numbers. `shown` holds the decimal marks that other columns leave no doubt about."""
        for habit in self.habits:
            request.note(f"column {quoted(name)}: {habit}")
        mark = request.decimal or self.mark or self._inferred_mark(name, shown, separator, request)
        if mark == "," and request.decimal is None:
            request.note(DECIMAL_COMMA_NOTE)
        elif mark == "." and self.cells.filter(self.with_point.is_not_null()).str.contains(",").any():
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


def _without_ornament(cells: pl.Series) -> tuple[pl.Series, pl.Series, tuple[str, ...]]:
    """The cells with an ordinary sign and no symbols, and what to divide each by."""
    habits = []
    cells = cells.str.replace_many(list(_TYPOGRAPHIC), list(_TYPOGRAPHIC.values()))
    truth = cells.str.to_lowercase().replace_strict({"true": "1", "false": "0"}, default=None)
    if truth.count() and is_missing(cells.filter(truth.is_null())).all():
        cells = truth
        habits.append("read true as 1 and false as 0")
    symbols = cells.str.extract(f"({_CURRENCY})").drop_nulls().unique()
    if len(symbols) == 1:
        cells = cells.str.replace(rf"\s*{_CURRENCY}\s*", "")
        habits.append(f"left out the sign {symbols[0]}")
    percent = cells.str.ends_with("%").fill_null(False)
    if percent.any():
        cells = cells.str.replace(r"\s*%$", "")
        habits.append("divided percentages by 100")
    signed = cells.str.replace(r"^\(([0-9.,' \u00a0]+)\)$|^([0-9.,' \u00a0]+)-$", "-${1}${2}")
    if (signed != cells).any():
        habits.append("read numbers in brackets, or with a minus after them, as negative")
    if signed.str.contains(f"[0-9]{_GAP}[0-9]").any():
        habits.append("read gaps between digits as thousands marks")
    return signed, percent.cast(pl.Float64) * 99 + 1, tuple(habits)


def _with_mark(cells: pl.Series, decimal: str, thousands: str) -> pl.Series:
    mark = f"(?:{_GAP}|[{thousands}])"
    # Groups of three digits, or of two above the first thousand, as in India.
    groups = f"(?:[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{3}})+|[1-9][0-9]?(?:,[0-9]{{2}})+,[0-9]{{3}})"
    cell = pl.lit(cells)
    digits = (
        pl.when(cell.str.contains(f"^[-+]?{groups}(?:[{decimal}][0-9]*)?$"))
        .then(cell.str.replace_all(mark, ""))
        .when(~cell.str.contains(thousands, literal=True))
        .then(cell)
    )
    return pl.select(
        digits.str.replace(decimal, ".", literal=True).cast(pl.Float64, strict=False)
    ).to_series()
