"""Wording that every layer shares: counts, lists and sizes, and users' words made safe to show."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

# Control characters (escape sequences start with one), line separators, the marks that reverse the
# direction of what follows them, and halves of surrogate pairs, which no encoding can write.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(value: object, *, most: int | None = None, keep_lines: bool = False) -> str:
    r"""`str(value)` with every control character spelled out (`\x1b`, `\n`), cut to `most` characters.

    Markup is left alone, so hand the result to Rich as `Text` or with `markup=False`.
    """

    def spelled(match: re.Match[str]) -> str:
        character = match.group()
        return character if keep_lines and character == "\n" else ascii(character)[1:-1]

    text = _UNPRINTABLE.sub(spelled, str(value))
    if most is not None and len(text) > most:
        return text[: max(most - 3, 0)] + "..."
    return text


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def first_few(
    values: Sequence[Any], most: int = 5, spell: Callable[[Any], str] = str, *, total: int | None = None
) -> str:
    """Such as "1, 4, 5, 8, 9 and 3 more". `total` counts values that were left out already."""
    more = (len(values) if total is None else total) - min(len(values), most)
    return ", ".join(map(spell, values[:most])) + (f" and {more:,} more" if more else "")


def size_in_words(n_bytes: float) -> str:
    """Three digits. An expansion's size is a binomial coefficient, and may be too large for a float."""
    size = Decimal(int(n_bytes))
    for unit in ("bytes", "kB", "MB", "GB", "TB", "PB"):
        if size < 999.5:
            return f"{float(size):.3g} {unit}"
        size /= 1000
    return f"{size:.2e} EB"
