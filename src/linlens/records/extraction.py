"""Where features came from, and what had to be done to the inputs on the way."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Kind = Literal["text", "word", "image", "input"]


@dataclass(frozen=True)
class Extraction:
    """`rows` vectors, one per `kind`, from `model` at `revision` (a commit, or a digest of its folder).

    `cut` texts lost their end. `self_test` is the largest distance between a batched vector and the same
    input run alone, as a share of the vectors' spread. `from_cache` rows were not computed again.
    """

    model: str
    revision: str | None
    kind: Kind
    rows: int
    cut: int
    skip_first: bool
    self_test: float
    from_cache: int
    disk_bytes: int
    seconds: float
    notes: tuple[str, ...]
