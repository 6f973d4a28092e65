"""Which layer and pooling make a label linearly accessible.

Cells are scored on validation rows, which choose among them. Only the chosen cell meets the test rows.
"""

from __future__ import annotations

from dataclasses import dataclass

from linlens.records.certificate import Certificate
from linlens.records.extraction import Extraction
from linlens.records.finding import Finding
from linlens.records.probe import ProbeResult, Reproduction, Verdict
from linlens.records.result import Result
from linlens.records.scores import Control, Estimate, Interval, Scores


@dataclass(frozen=True, eq=False)
class Cell:
    """One layer under one pooling. `accuracy` and `interval` are on the validation rows, at the best `C`.

    `tied` says that the validation rows cannot tell this cell from the chosen one. `selectivity` is given
    for each layer's best cell when the rows are words.
    """

    layer: int
    pool: str | int
    features: int
    accuracy: float
    interval: Interval
    train_accuracy: float
    C: float
    certificate: Certificate
    findings: tuple[Finding, ...]
    tied: bool = False
    selectivity: Estimate | None = None


@dataclass(frozen=True)
class SweptLayer:
    """`name` is the submodule that gives the layer, and `pool` is that of its best cell.

    `normalized` says that it is the output of a LayerNorm or an RMSNorm.
    """

    layer: int
    name: str
    normalized: bool
    pool: str | int


@dataclass(frozen=True, eq=False)
class SweepResult(Result):
    """`cells` are in order of layer, then of `pools`. `probe` is the whole probe of the `best` one.

    `test` and `findings` are that probe's. `controls` has its controls, "layer_0" and, for texts and words,
    "bag_of_words", all on the test rows. `validation_majority` is the constant answer's accuracy on the
    validation rows, and so the floor of the curve over layers.
    """

    verdict: Verdict
    best: Cell
    test: Scores
    controls: dict[str, Control]
    findings: tuple[Finding, ...]
    cells: tuple[Cell, ...]
    layers: tuple[SweptLayer, ...]
    pools: tuple[str | int, ...]
    train_rows: int
    validation_rows: int
    test_rows: int
    grouped: bool
    validation_majority: float
    extraction: Extraction
    notes: tuple[str, ...]
    probe: ProbeResult
    reproduce: Reproduction

    top_level = True
    json_properties = ("selectivity",)

    @property
    def selectivity(self) -> Estimate | None:
        return self.probe.selectivity

    def cell(self, layer: int, pool: str | int) -> Cell:
        for cell in self.cells:
            if (cell.layer, cell.pool) == (layer, pool):
                return cell
        raise KeyError(f"the sweep has no cell for layer {layer} with {pool!r} pooling")
