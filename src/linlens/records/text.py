"""Users' labels, column names and texts, made safe to show: they stay text and stay on their line."""

from __future__ import annotations

import re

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
