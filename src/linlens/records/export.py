"""What `linlens export` wrote."""

from __future__ import annotations

from dataclasses import dataclass

from linlens.records.result import Result


@dataclass(frozen=True)
class GraphValue:
    """An input or an output of the graph. `shape` is in words, such as "[rows, 768]"."""

    name: str
    dtype: str
    shape: str


@dataclass(frozen=True, eq=False)
class Export(Result):
    """`notes` say what must happen to the features before the graph gets them."""

    output: str
    inputs: tuple[GraphValue, ...]
    outputs: tuple[GraphValue, ...]
    notes: tuple[str, ...]

    top_level = True
    main_table = "outputs"
    json_properties = ("verdict",)

    @property
    def verdict(self) -> str:
        return f"Wrote {self.output}."
