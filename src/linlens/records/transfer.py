"""Probes trained on each of several sets, and tested on each."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from linlens.errors import InputError
from linlens.records.finding import Finding
from linlens.records.probe import Reproduction, Verdict
from linlens.records.result import Result, plain
from linlens.records.scores import Interval
from linlens.records.text import first_few

Outcome = Literal["transfers", "threshold_moved", "fails", "reversed", "cannot_tell", "own"]
Layer = int | str | None


@dataclass(frozen=True)
class TransferVerdict(Verdict):
    """It `fails` if any pair does, and `transfers` only if every pair does."""

    code: Literal["transfers", "fails", "cannot_tell"]  # type: ignore[assignment]


@dataclass(frozen=True)
class Pair:
    """One probe on the `rows` of one set that are new to it. `trained_on` is None for all the other sets.

    `score` is AUROC, or R^2 for numbers, and NaN if those rows lack a class. `decisions` is the balanced
    accuracy, or R^2, of the probe as it stands, and `recentred` the same once its threshold or intercept is
    moved to suit the set. `random_share` is the share of random directions that follow the label as closely.
    """

    trained_on: str | None
    tested_on: str
    layer: Layer
    score: float
    interval: Interval
    outcome: Outcome
    rows: int
    decisions: float
    recentred: float
    random_share: float

    def __float__(self) -> float:
        return self.score


@dataclass(frozen=True, eq=False)
class TransferResult(Result):
    """`by_layer` has every probe on every set at every one of `layers`, which is (None,) for given features.

    In `pairs` and `left_out`, each probe is at the layer that its own training rows chose. The verdict rests
    on `pairs`.
    """

    verdict: TransferVerdict
    names: tuple[str, ...]
    metric: str
    direction: str
    layers: tuple[Layer, ...]
    pairs: tuple[Pair, ...]
    left_out: dict[str, Pair]
    by_layer: tuple[Pair, ...]
    encoder: str | None
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]
    reproduce: Reproduction

    top_level = True
    main_table = "pairs"

    def matrix(self, layer: Layer = None) -> np.ndarray:
        """The scores as [trained on, tested on]: at this layer, or with each row at its own chosen layer."""
        if layer is not None and layer not in self.layers:
            known = first_few([one for one in self.layers if one is not None], 40, repr) or "no layer"
            raise InputError(f"layer is {layer!r}; expected {known}.")
        at_layer = (pair for pair in self.by_layer if pair.layer == layer and pair.trained_on is not None)
        scores = [pair.score for pair in (self.pairs if layer is None else at_layer)]
        return np.reshape(scores, (len(self.names), -1))

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"matrix": plain(self.matrix())}
