"""What a watched forward pass did to each axis, and where it departed from the intent."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from linlens.records.result import Result, renderers

Kind = Literal[
    "linear",
    "convolution",
    "product",
    "attention",
    "recurrence",
    "normalisation",
    "norm",
    "softmax",
    "cosine",
    "distance",
    "mean",
    "reduction",
    "selection",
    "flatten",
    "loss",
    "other",
]

Code = Literal[
    "scores_outnumber_labels",
    "loss_broadcasts",
    "examples_lost",
    "normalised_wrong_axis",
    "measured_wrong_axis",
    "softmax_over_batch",
    "softmax_of_one",
    "classes_on_wrong_axis",
    "tokens_merged_with_coordinates",
    "reshape_for_transpose",
    "linear_over_rows",
    "sequence_over_batch",
    "misaligned_axes",
]


@dataclass(frozen=True)
class Site:
    """A line of code, and the path of the module that was running there, if any."""

    file: str
    line: int
    module: str | None


@dataclass(frozen=True)
class TensorShape:
    """An axis that could not be followed is named "unknown"; merged axes are joined by `*`."""

    shape: tuple[int, ...]
    axes: tuple[str, ...]


@dataclass(frozen=True)
class Entry:
    """One operation. It treats its input as `vectors` vectors, each running along `acted_on`.

    `inputs` leaves out weights. `output` is None if the operation raised.
    """

    step: int
    operation: str
    kind: Kind
    site: Site
    inputs: tuple[TensorShape, ...]
    output: TensorShape | None
    acted_on: str
    vector: str
    vectors: int | None
    invariant_to: str


@dataclass(frozen=True)
class Departure(Result):
    """`entry` is the operation at fault. The fault came to light at `seen_at`, which may be a later line."""

    json_properties = ("file", "line")

    code: Code
    message: str
    fix: str
    entry: Entry
    seen_at: Site

    @property
    def file(self) -> str:
        return self.entry.site.file

    @property
    def line(self) -> int:
        return self.entry.site.line


@dataclass(frozen=True)
class Ledger(Result):
    """Entries and departures in the order of execution. `omitted` later entries were checked but not kept."""

    top_level = True
    main_table = "entries"

    entries: tuple[Entry, ...]
    departures: tuple[Departure, ...]
    omitted: int = 0

    @property
    def first(self) -> Departure | None:
        """The earliest departure. Later ones often only follow from it."""
        return self.departures[0] if self.departures else None

    def to_markdown(self) -> str:
        """The departures and the table of operations, to paste into a review or a question."""
        return renderers().markdown(self)
