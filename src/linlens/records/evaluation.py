"""How a model did on labelled rows that had no say in it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from linlens.records.finding import Finding
from linlens.records.probe import Abstention, Overlap, Predictions, Threshold, Verdict, held_out_tables
from linlens.records.result import NOT_IN_JSON, Result, beside, rows_of
from linlens.records.scores import Control, Interval, Scores


@dataclass(frozen=True)
class Mistake:
    """`confidence` is the probability that the model gave its `prediction`. `kept` has the user's columns."""

    row: int
    label: Any
    prediction: Any
    confidence: float | None
    text: str | None
    kept: dict[str, Any]


@dataclass(frozen=True)
class Against:
    """Another model's `score` on the same rows, and this one's paired `advantage` with its `interval`.

    `fixed` numbers the rows that only this model gets right, and `broken` those that only the other does. The
    surest wrong answers among them are the `old_mistakes` and the `new_mistakes`.
    """

    score: float
    score_interval: Interval
    advantage: float
    interval: Interval
    fixed: tuple[int, ...]
    broken: tuple[int, ...]
    old_mistakes: tuple[Mistake, ...]
    new_mistakes: tuple[Mistake, ...]


@dataclass(frozen=True, eq=False)
class Evaluation(Result):
    """The fields are as in a `ProbeResult`. `constant` is the control that always gives one answer.

    `mistakes` are the surest wrong answers among those given, or a regressor's largest errors.
    """

    verdict: Verdict
    classes: tuple[Any, ...] | None
    positive: Any
    test: Scores
    constant: Control
    findings: tuple[Finding, ...]
    threshold: Threshold | None
    overlap: Overlap | None
    abstention: Abstention | None
    predictions: Predictions = field(metadata=NOT_IN_JSON)
    mistakes: tuple[Mistake, ...] = ()
    against: Against | None = None
    _columns: Mapping[str, Any] = field(default_factory=dict)

    top_level = True
    main_table = "predictions"

    def _tables(self) -> dict[str, Any]:
        tables = held_out_tables(self.test, {"constant": self.constant}, self.predictions)
        return tables | {"predictions": rows_of(beside(self.predictions.columns(), self._columns))}
