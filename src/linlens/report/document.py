"""A report before it has a format. All its strings are plain text: each renderer escapes them for itself."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from linlens.records.finding import Finding
from linlens.records.probe import Verdict

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Item = TypeVar("Item")
Columns = Mapping[str, Callable[[Item], object] | None]
Tone = Literal["good", "warning", "error", "neutral"]

_TONES: dict[str, Tone] = {
    **dict.fromkeys(("accessible", "used", "transfers"), "good"),
    **dict.fromkeys(("weak", "fails"), "warning"),
}
# A page with fewer sections is short enough to need no table of contents.
_FEWEST_LISTED = 4


@dataclass(frozen=True)
class Plot:
    """`name` is its key among a result's figures. `caption` says how to read it. `height` is in inches."""

    name: str
    title: str
    caption: str
    draw: Callable[[Axes], None]
    height: float = 2.7


@dataclass(frozen=True)
class Table:
    """`align` has a letter for each column: "l" a word, "n" a name that may wrap, "p" prose, "r" a figure.

    A `wide` table has a row of the page to itself; a `folded` one opens on a click. Row `marked` is in bold.
    """

    title: str
    columns: Sequence[str]
    align: str
    rows: Sequence[Sequence[str]]
    caption: str = ""
    wide: bool = False
    folded: bool = False
    marked: int | None = None

    @classmethod
    def of(
        cls,
        items: Iterable[Item],
        columns: Columns[Item],
        align: str,
        caption: str = "",
        title: str = "",
        **layout: Any,
    ) -> Table:
        """A row for each item, from each column's function. A column without one is left out."""
        kept = [(name, cell, side) for (name, cell), side in zip(columns.items(), align, strict=True) if cell]
        names, cells, sides = zip(*kept, strict=True)
        rows = [[str(cell(item)) for cell in cells] for item in items]
        return cls(title, names, "".join(sides), rows, caption, **layout)


@dataclass(frozen=True)
class Facts:
    title: str
    pairs: Sequence[tuple[str, str]]
    caption: str = ""


@dataclass(frozen=True)
class Prose:
    text: str


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Findings:
    """With a `title` the list is folded away under it. In a sweep, `poolings` lists where each code arose."""

    findings: Sequence[Finding]
    feature_names: dict[int, str] | None = None
    title: str = ""
    poolings: dict[str, list[str | int]] | None = None


@dataclass(frozen=True)
class Highlighted:
    """A text in pieces, each with a shade from -1 to 1 and a tip. A piece without a tip is left plain."""

    title: str
    pieces: Sequence[tuple[str, float, str]]
    caption: str = ""


Block = Plot | Table | Facts | Prose | Code | Findings | Highlighted


@dataclass(frozen=True)
class Section:
    """A block that is None does not apply to this result, and a section with no blocks is left out."""

    title: str
    parts: Sequence[Block | None]

    @property
    def anchor(self) -> str:
        return "-".join(re.findall(r"\w+", self.title.lower()))

    @property
    def blocks(self) -> list[Block]:
        return [
            part
            for part in self.parts
            if part is not None and not (isinstance(part, Table) and not part.rows)
        ]


@dataclass(frozen=True)
class Tile:
    label: str
    value: str
    detail: str = ""


@dataclass(frozen=True)
class Document:
    title: str
    subtitle: str = ""
    verdict: str = ""
    tone: Tone = "neutral"
    reasons: Sequence[str] = ()
    tiles: Sequence[Tile] = ()
    sections: Sequence[Section] = ()

    def contents(self) -> list[Section]:
        listed = [section for section in self.sections if section.title and section.blocks]
        return listed if len(listed) >= _FEWEST_LISTED else []

    def plots(self) -> Iterator[Plot]:
        return (block for section in self.sections for block in section.blocks if isinstance(block, Plot))


def told(verdict: Verdict, *, warn: bool = False) -> dict[str, Any]:
    """The fields of a `Document` that give a verdict."""
    tone = "warning" if warn else _TONES.get(verdict.code, "neutral")
    return {"verdict": verdict.headline, "tone": tone, "reasons": [verdict.evidence, verdict.limits]}
