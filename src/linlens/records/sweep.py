"""Which layer and pooling make a label linearly accessible.

Cells are scored on validation rows, which choose among them. Only the chosen cell meets the test rows.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from linlens.errors import InputError
from linlens.records.certificate import Certificate
from linlens.records.concepts import SparseProbe
from linlens.records.extraction import Extraction, Site
from linlens.records.finding import Finding
from linlens.records.probe import ProbeResult, Reproduction, Threshold, Verdict
from linlens.records.result import NOT_IN_JSON, Result, named
from linlens.records.scores import Control, Estimate, Interval, Scores
from linlens.records.text import first_few


@dataclass(frozen=True)
class CellTransfer:
    """A cell's probe, fitted on the training rows, on a transfer set.

    `interval` belongs to `auroc`, or for a numeric target to `r2`. A set of one class has no AUROC.
    """

    layer: int
    site: Site
    rows: int
    interval: Interval | None
    auroc: float | None = None
    accuracy: float | None = None
    r2: float | None = None

    @property
    def score(self) -> float | None:
        return self.auroc if self.r2 is None else self.r2


@dataclass(frozen=True)
class LengthBand:
    """How the threshold does on one set's inputs of `shortest` to `longest` tokens."""

    name: str
    shortest: int
    longest: int
    positives: int
    negatives: int
    recall: Estimate | None
    false_positive_rate: Estimate | None


@dataclass(eq=False)
class Deferred:
    """A value that is made when it is first asked for. A pickle leaves out `make`, which holds the inputs."""

    make: Callable[[], Any] | None = None
    value: Any = None

    def __call__(self) -> Any:
        if self.value is None and self.make is not None:
            self.value = self.make()
        return self.value

    def __reduce__(self) -> tuple[Any, ...]:
        return Deferred, (None, self.value)


@dataclass(frozen=True, eq=False)
class Cell:
    """One layer, or one of its heads, under one pooling, at its best `C`.

    `score` and its `interval` are the sweep's `metric` on the validation rows. A numeric target has no
    accuracies. `tied` says that the validation rows cannot tell this cell from the chosen one. `selectivity`
    is given for each layer's best cell when the rows are words. `loss` is the mean validation loss, which
    chooses among tied cells. A peak's `window` counts tokens.
    """

    layer: int
    pool: str | int
    features: int
    accuracy: float | None
    interval: Interval
    train_accuracy: float | None
    C: float
    certificate: Certificate
    findings: tuple[Finding, ...]
    tied: bool = False
    selectivity: Estimate | None = None
    site: Site = "residual"
    head: int | None = None
    score: float = field(kw_only=True)
    train_score: float = field(kw_only=True)
    transfer: dict[str, CellTransfer] = field(default_factory=dict)
    loss: float | None = None
    window: int | None = None
    _model: Deferred | None = field(default=None, metadata=NOT_IN_JSON, repr=False)

    @property
    def model(self) -> Any:
        """This cell's probe behind its encoder, as the sweep would give it. It is fitted on first use."""
        if self.pool == "attention":
            raise InputError(
                "The cell has a learned attention pooling, which is not kept, so there is no model for new "
                "inputs. Take another cell's, or train a linlens.torch.AttentionPool."
            )
        if self._model is None or (model := self._model()) is None:
            raise InputError(
                "A pickled sweep does not keep the inputs to fit a cell on. Sweep that cell again."
            )
        return model


@dataclass(frozen=True)
class SweptLayer:
    """One layer at one site. `name` is the submodule that gives it; `pool` and `head` are its best cell's.

    `normalized` says that it is the output of a LayerNorm or an RMSNorm. `random_weights` is the best
    validation score here of the same architecture, untrained. `sparse` has a probe for each `k`, also scored
    on the validation rows.
    """

    layer: int
    name: str
    normalized: bool
    pool: str | int
    site: Site = "residual"
    head: int | None = None
    random_weights: Estimate | None = None
    sparse: tuple[SparseProbe, ...] = ()


@dataclass(frozen=True, eq=False)
class SweepResult(Result):
    """`cells` are in order of site, layer, head and pooling. `probe` is the whole probe of the `best` one.

    `test` and `findings` are that probe's. `controls` has its controls, "layer_0", for texts and words
    "bag_of_words", and on request "random_weights", all on the test rows. Cells are scored by `metric`.
    `validation_majority` is the constant answer's score on the validation rows, and so the floor of the
    curve over layers. With several `folds`, the training rows are the validation rows too, each in its turn.
    `by_length` shows how a threshold holds, and `background_rows` inputs set it.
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
    metric: str = "accuracy"
    folds: int = 1
    background_rows: int = 0
    by_length: tuple[LengthBand, ...] = ()
    _model: Any = field(default=None, metadata=NOT_IN_JSON)
    _layer_numbers: dict[int | str, int] | None = None  # of the other ways to name a layer
    top_level = True
    json_properties = ("selectivity", "transfer", "threshold")
    main_table = "cells"

    def _tables(self) -> dict[str, Any]:
        return {"transfer": named(self.transfer)}

    @property
    def threshold(self) -> Threshold | None:
        return self.probe.threshold

    @property
    def selectivity(self) -> Estimate | None:
        return self.probe.selectivity

    @property
    def transfer(self) -> dict[str, tuple[CellTransfer, ...]]:
        """For each transfer set, the score of each layer's best cell."""
        cells = self.best_cells()
        return {name: tuple(cell.transfer[name] for cell in cells) for name in self.best.transfer}

    @property
    def model(self) -> Any:
        """The chosen cell's probe behind its encoder: it predicts from raw inputs, and can be saved."""
        return self.best.model if self._model is None else self._model

    def cell(
        self, layer: int | str, pool: str | int, site: Site | None = None, head: int | None = None
    ) -> Cell:
        """`layer` is given as to `sweep`, so -1 is the model's last. `site` is by default the first swept."""
        site = site or ("heads" if head is not None else self.cells[0].site)
        wanted = (self._layer_numbers or {}).get(layer, layer), pool, site, head
        for cell in self.cells:
            if (cell.layer, cell.pool, cell.site, cell.head) == wanted:
                return cell
        within = "" if site == "residual" else f" ({site}, head={head})"
        layers = first_few(sorted({cell.layer for cell in self.cells}), 40)
        raise KeyError(
            f"the sweep has no cell for layer {layer}{within} with {pool!r} pooling; it has the layers "
            f"{layers} and the poolings {first_few(self.pools, 8)}"
        )

    def best_cells(self) -> list[Cell]:
        """One for each of `layers`."""
        return [self.cell(layer.layer, layer.pool, layer.site, layer.head) for layer in self.layers]
