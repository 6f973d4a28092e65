"""Which tokens of each row are pooled: those of a span of characters, one position, or one role's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from linlens.errors import InputError
from linlens.records.extraction import TokenChoice


@dataclass(frozen=True, eq=False)
class Selection:
    spans: np.ndarray | None = None  # [N, 2]
    positions: np.ndarray | None = None  # [N]
    role: str | None = None

    @classmethod
    def of(cls, spans: Any = None, positions: Any = None, role: Any = None) -> Selection:
        if positions is not None and (spans is not None or role is not None):
            raise InputError(
                "Positions were given with spans or a role; expected one way to choose the tokens. Leave "
                "the others out."
            )
        if role is not None and not isinstance(role, str):
            raise InputError(f"The role is {role!r}; expected a name such as 'user' or 'assistant'.")
        spans = _whole_numbers(spans, "spans", (2,), "a (start, end) in characters")
        return cls(spans, _whole_numbers(positions, "positions", (), "a token's index"), role)

    @property
    def tokens(self) -> TokenChoice:
        return "spans" if self.spans is not None else "all" if self.positions is None else "positions"

    @property
    def chooses(self) -> bool:
        return self.tokens != "all" or self.role is not None

    def require_whole(self, what: str) -> None:
        if self.chooses:
            raise InputError(
                f"Spans, positions or a role were given with {what}; expected them only with texts or "
                "chats. Leave them out."
            )

    def require_rows(self, count: int) -> None:
        given = self.positions if self.spans is None else self.spans
        if given is not None and len(given) != count:
            raise InputError(
                f"There are {len(given):,} {self.tokens} for {count:,} inputs; expected one each."
            )

    def span_in(self, text: str, row: int) -> tuple[int, int]:
        """The row's span without white space at its ends, which would bring in the next word's token."""
        assert self.spans is not None
        start, end = self.spans[row].tolist()
        if not 0 <= start < end <= len(text) or not text[start:end].strip():
            raise InputError(
                f"Span {row} is ({start}, {end}) in a text of {len(text):,} characters; expected "
                "text[start:end] to lie within it and to hold more than white space. Count characters, not "
                "bytes or tokens."
            )
        inside = text[start:end]
        return end - len(inside.lstrip()), start + len(inside.rstrip())


WHOLE = Selection()


def _whole_numbers(given: Any, name: str, each: tuple[int, ...], expected: str) -> np.ndarray | None:
    if given is None:
        return None
    try:
        values = np.asarray(given, np.float64)
    except (TypeError, ValueError):
        values = None
    if values is None or values.ndim == 0 or values.shape[1:] != each:
        raise InputError(f"The {name} are {given!r:.60}; expected {expected} for each row.")
    if (odd := np.argwhere(~(np.abs(values) < 2**53) | (values != values.round()))).size:
        raise InputError(f"Row {odd[0, 0]} of the {name} is {values[odd[0, 0]]}; expected whole numbers.")
    return values.astype(np.int64)
