"""What `linlens export` wrote."""

from __future__ import annotations

from dataclasses import dataclass

from linlens.records.result import Result
from linlens.records.text import size_in_words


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


@dataclass(frozen=True, eq=False)
class Bundle(Result):
    """`error` is the largest difference from the model's scores in float32, as a share of their spread.

    Where the model's encoder runs in another precision, `rounding` is how far that moves its own scores.
    In int8, `agreement` is the share of the same predictions on `checked_texts` that did not calibrate it.
    """

    output: str
    encoder: str
    disk_bytes: int
    error: float
    rounding: float | None
    agreement: float | None
    checked_texts: int | None

    top_level = True
    json_properties = ("verdict",)

    @property
    def verdict(self) -> str:
        check = "It gave the model's scores on texts of many lengths"
        if self.agreement is not None:
            check = (
                f"In int8, {self.agreement:.1%} of {self.checked_texts:,} predictions stayed the same. "
                "If the model was trained on those texts, expect a lower share on new ones"
            )
        if self.rounding is not None:
            check += (
                ". That was with the encoder in float32: the saved model's own precision moves its scores by "
                f"up to {self.rounding:.1%} of their spread"
            )
        return f"Wrote the bundle {self.output} ({size_in_words(self.disk_bytes)}). {check}."
