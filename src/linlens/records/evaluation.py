"""How a model did on labelled rows that had no say in it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from linlens.records.finding import Finding
from linlens.records.probe import Abstention, Overlap, Predictions, Threshold, Verdict, held_out_tables
from linlens.records.result import NOT_IN_JSON, Result
from linlens.records.scores import Control, Scores


@dataclass(frozen=True, eq=False)
class Evaluation(Result):
    """The fields are as in a `ProbeResult`. `constant` is the control that always gives one answer."""

    verdict: Verdict
    test: Scores
    constant: Control
    findings: tuple[Finding, ...]
    threshold: Threshold | None
    overlap: Overlap | None
    abstention: Abstention | None
    predictions: Predictions = field(metadata=NOT_IN_JSON)

    main_table = "scores"

    def _tables(self) -> dict[str, Any]:
        return held_out_tables(self.test, {"constant": self.constant}, self.predictions)
