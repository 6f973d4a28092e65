"""What `linlens cache` found."""

from __future__ import annotations

from dataclasses import dataclass

from linlens.records.result import Result
from linlens.records.text import size_in_words


@dataclass(frozen=True)
class CachedModel:
    """An input counts once for each recipe that it was read by."""

    model: str
    inputs: int
    last_used: str
    bytes: int


@dataclass(frozen=True, eq=False)
class CacheUsage(Result):
    folder: str
    bytes: int
    limit_bytes: int
    cleared_bytes: int | None
    models: tuple[CachedModel, ...]

    top_level = True
    json_properties = ("verdict",)

    @property
    def verdict(self) -> str:
        cleared = "" if self.cleared_bytes is None else f"Deleted {size_in_words(self.cleared_bytes)}. "
        held, limit = size_in_words(self.bytes), size_in_words(self.limit_bytes)
        return f"{cleared}The cache holds {held}. Its limit is {limit}, which LINLENS_CACHE_GB sets."
