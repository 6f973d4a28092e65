"""How well predictions match held-out labels. Every interval is a 95% one, and respects groups."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from linlens.records.result import Result

Interval = tuple[float, float]
Metric = Literal["accuracy", "r2"]


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: Interval


@dataclass(frozen=True)
class ClassFigures:
    """One class against the rest. A figure whose denominator is zero is None."""

    label: Any
    rows: int
    predicted: int
    precision: float | None
    recall: float | None
    f1: float | None
    auroc: float | None


@dataclass(frozen=True)
class Confusion:
    """`rows` rows of class `label` were predicted as `prediction`."""

    label: Any
    prediction: Any
    rows: int


@dataclass(frozen=True)
class CalibrationBin:
    confidence: float
    accuracy: float
    rows: int


@dataclass(frozen=True, eq=False)
class Detection:
    """One class against the rest. Its `share` of the rows is the average precision of chance.

    It is the positive class, unless that is a commonplace 1 or True by default: then it is the rare one.
    `recall`, `precision` and `false_positive_rate` are those of the model's predictions. `roc` has rows of
    (false-positive rate, recall) and `precision_recall` of (recall, precision), at up to 200 thresholds.
    """

    label: Any
    rows: int
    share: float
    auroc: Estimate
    average_precision: Estimate
    recall: Estimate
    precision: Estimate | None
    false_positive_rate: Estimate
    roc: np.ndarray
    precision_recall: np.ndarray


@dataclass(frozen=True, eq=False)
class ClassScores(Result):
    """`interval` belongs to `accuracy`; `intervals` has the other figures' by name.

    `confusion[i, j]` counts the rows of `per_class[i]` predicted as `per_class[j]`, and is None beyond 200
    classes. An SVM gives no probabilities, so it has no log loss (in nats) and no calibration.

    `average_precision` is the positive class's where there are two classes or one was named, and otherwise
    the mean over the classes. Where they are `unbalanced`, accuracy says little, and `detection` more.
    """

    rows: int
    groups: int | None
    accuracy: float
    interval: Interval
    balanced_accuracy: float
    macro_f1: float
    auroc: float | None
    log_loss: float | None
    calibration_error: float | None
    intervals: dict[str, Interval]
    per_class: tuple[ClassFigures, ...]
    confusion: np.ndarray | None
    most_confused: tuple[Confusion, ...]
    calibration: tuple[CalibrationBin, ...]
    average_precision: float | None = None
    unbalanced: bool = False
    detection: Detection | None = None
    false_positive_rate: float | None = None  # of the positive class, where there is one

    metric: ClassVar[Metric] = "accuracy"
    json_properties = ("metric", "score")

    @property
    def score(self) -> float:
        return self.accuracy


@dataclass(frozen=True, eq=False)
class NumericScores(Result):
    """`interval` belongs to `r2`. `sample` holds (target, prediction) for at most 500 rows."""

    rows: int
    groups: int | None
    r2: float
    interval: Interval
    rmse: float
    mae: float
    pearson: float | None
    spearman: float | None
    sample: np.ndarray

    metric: ClassVar[Metric] = "r2"
    json_properties = ("metric", "score")

    @property
    def score(self) -> float:
        return self.r2


Scores = ClassScores | NumericScores


@dataclass(frozen=True, eq=False)
class Control(Result):
    """Something simpler than the probe, scored on the same held-out rows.

    `advantage` is the probe's score less this one, with a paired interval. `train_score` is given where a
    model was fitted to labels that mean nothing: it shows how much the probe can memorise.
    """

    description: str
    metric: Metric
    score: float
    interval: Interval
    advantage: Estimate
    train_score: float | None = None

    def to_dict(self) -> dict[str, Any]:
        fields = super().to_dict()
        return fields | {self.metric: fields["score"]}
