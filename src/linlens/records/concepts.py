"""Which coordinates carry a label, and how several labels relate."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from linlens.records.certificate import Certificate
from linlens.records.result import NOT_IN_JSON, Result
from linlens.records.scores import Estimate, Interval

if TYPE_CHECKING:
    from linlens.records.finding import Finding
    from linlens.records.probe import ProbeResult, Reproduction


@dataclass(frozen=True)
class ExcitingRow:
    """A row, numbered as in `NotableRow`, and a coordinate's value there."""

    row: int
    value: float
    label: Any
    text: str | None


@dataclass(frozen=True)
class ChosenCoordinate:
    """`lowest` is empty where the least value is common, as the zeros of a sparse feature are."""

    feature: int
    name: str | None
    highest: tuple[ExcitingRow, ...]
    lowest: tuple[ExcitingRow, ...]


@dataclass(frozen=True)
class SparseProbe(Result):
    """A probe on `k` coordinates, which training rows alone chose. `features` is in the order of choice.

    It is shorter than `k` if no other coordinate adds a direction. `score` and `random`, the mean over sets
    of k random coordinates, are in `metric`. `over_random` and `over_full` are paired differences.
    `chosen_by[i]` is the share of the folds whose own k include `features[i]`; folds share rows, so noise
    too is often chosen twice. `added` describes the coordinates that no smaller k has. `verdict` is a code
    of `Verdict`, corrected for the number of values of k.
    """

    k: int
    features: tuple[int, ...]
    metric: str
    score: float
    interval: Interval
    random: float
    auroc: float | None
    over_random: Estimate
    over_full: Estimate
    chosen_by: tuple[float, ...]
    verdict: str
    conclusion: str
    C: float
    certificate: Certificate
    added: tuple[ChosenCoordinate, ...]


@dataclass(frozen=True, eq=False)
class ManyProbes(Result):
    """Each label's probe in `results`, and matrices whose rows and columns follow `names`.

    `angles` holds the degrees between the probes' directions, from 0 to 90; with more than two classes, the
    least between their spans. Rows shared by two probes also share their noise, so `split_half_angles`
    compares a label's probe on half of the training rows with another's on the other half. Its diagonal is
    the `noise_floor`: the angle that one and the same label shows. `label_correlation` is the labels' own
    (their first canonical correlation, from 0 to 1).

    `interference[i, j]` is what erasing label i costs label j's held-out score, and `interference_intervals`
    adds an axis for its paired interval. The eraser, the probe and the test have rows of their own. The
    diagonal shows how much of a label its erasure removed, from the score in `unerased`. The scores are in
    each label's entry of `metrics`.

    A figure that the rows cannot give is NaN, and a matrix that was not asked for is None; `notes` says why.
    `model` predicts all labels at once, where each has two classes or each is a number.
    """

    results: dict[str, ProbeResult]
    angles: np.ndarray | None
    split_half_angles: np.ndarray | None
    label_correlation: np.ndarray | None
    interference: np.ndarray | None
    interference_intervals: np.ndarray | None
    unerased: np.ndarray | None
    metrics: tuple[str, ...]
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]
    reproduce: Reproduction
    model: Any = field(metadata=NOT_IN_JSON)

    top_level = True
    json_properties = ("names", "noise_floor")
    main_table = "scores"

    def _tables(self) -> dict[str, Any]:
        matrices = ("angles", "split_half_angles", "label_correlation", "interference")
        given = {key: matrix for key in matrices if (matrix := getattr(self, key)) is not None}
        labels = list(enumerate(self.names))
        return {
            "scores": ({"label": a} | row for a, one in self.results.items() for row in one.table()),
            "pairs": (
                {"label": a, "other": b} | {key: matrix[i, j] for key, matrix in given.items()}
                for i, a in labels
                for j, b in labels
            ),
        }

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.results)

    @property
    def noise_floor(self) -> np.ndarray | None:
        return None if self.split_half_angles is None else np.diag(self.split_half_angles)
