"""What a probe found, how it was set up, and what it may be compared with.

A `score` is accuracy for classes and R^2 for a numeric target.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from linlens.errors import InputError
from linlens.records.certificate import Certificate
from linlens.records.result import NOT_IN_JSON, Result, named, rows_of
from linlens.records.scores import Control, Estimate, Interval, Scores

if TYPE_CHECKING:
    from linlens.records.concepts import SparseProbe
    from linlens.records.finding import Finding
    from linlens.records.influence import Influence
    from linlens.records.inspection import Inspection
    from linlens.records.margins import Margins

Scheme = Literal["test_set", "split", "nested"]


@dataclass(frozen=True)
class Verdict:
    """`headline` is one sentence, `evidence` gives the figures behind it, and `limits` what it does not say.

    "weak" means that the probe does better than chance, and yet not clearly better than a constant answer.
    "cannot_tell" is no verdict at all: the held-out rows are of one class.
    """

    code: Literal["accessible", "weak", "no_evidence", "cannot_tell"]
    headline: str
    evidence: str
    limits: str

    @property
    def is_claim(self) -> bool:
        return self.code not in ("no_evidence", "cannot_tell")

    def __str__(self) -> str:
        return f"{self.headline} {self.evidence} {self.limits}"


@dataclass(frozen=True)
class Protocol:
    """How the rows were used. `description` says it in a sentence.

    `scoring` is the figure that chose C, if one was asked for. `positive` is the class that a two-class
    probe's direction points to; among more classes, the one that `test.detection` describes.
    """

    evaluation: Scheme
    description: str
    train_rows: int
    test_rows: int
    grouped: bool
    loss: str
    scale: str
    degree: int
    pool: str | int | None
    preset: str | None
    seed: int
    scoring: str | None = None
    class_weight: Any = None
    positive: Any = None
    l1_ratio: float = 0.0
    samples_per_label: int | None = None


@dataclass(frozen=True, eq=False)
class Curve:
    """Mean scores over the folds at each C, ascending. `spread` is the folds' standard deviation.

    The scores, and those of each `Candidate`, are in `metric`. Only a log loss is better when lower.
    """

    Cs: np.ndarray
    train: np.ndarray
    validation: np.ndarray
    spread: np.ndarray | None
    best: int
    metric: str | None = None  # None in older pickles, where it is the test's


@dataclass(frozen=True)
class Candidate:
    """A scaling and a degree that were tried on the training rows, each at its own best C."""

    scale: str
    degree: int
    features: int
    C: float
    train: float
    validation: float
    chosen: bool


@dataclass(frozen=True)
class Stability:
    """Cosines between directions, averaged over the classes. A zero direction gives None.

    Folds share rows, so even noise reaches about `noise_cosine` between them. Two halves of the training
    rows share none: there, noise gives 0 give or take `1 / sqrt(features)`.
    """

    fold_cosine: float | None
    lowest_fold_cosine: float | None
    noise_cosine: float | None
    split_half_cosine: float | None
    mean_difference_cosine: float | None


@dataclass(frozen=True)
class NotableRow:
    """A held-out row. `row` counts from 0 in the file of the test set, or else of the data.

    `distance` is to the boundary between the row's label and its strongest rival, and negative on the wrong
    side. For a numeric target it is the prediction less the target.
    """

    row: int
    why: str
    label: Any
    prediction: Any
    distance: float | None
    text: str | None


@dataclass(frozen=True)
class Overlap:
    """`rows` held-out rows repeat a training row. `score` and `interval` are those of the other rows."""

    rows: int
    score: float | None
    interval: Interval | None


@dataclass(frozen=True)
class Threshold:
    """The second class is predicted where the score is above `value`, as in the model.

    It was set for the false-positive rate `requested`, on the left-out scores of `negatives` rows; a saved
    model may know neither. The other figures are of the held-out rows, under the threshold of a fit that had
    not seen them, and None if they lack the class in question.
    """

    value: float
    requested: float | None
    negatives: int | None
    recall: float | None
    recall_interval: Interval | None
    false_positive_rate: float | None
    false_positive_rate_interval: Interval | None


@dataclass(frozen=True, eq=False)
class Abstention:
    """On held-out rows of the model's classes: the share `refused`, and the `accuracy` of the answers given.

    `unknown_refused` is the share refused of `unknown_rows` out-of-scope ones. `curve` has rows of (share
    answered, accuracy), were the limit moved.
    """

    requested: float
    refused: float
    refused_interval: Interval
    accuracy: float | None
    accuracy_interval: Interval | None
    unknown_rows: int
    unknown_refused: float | None
    curve: np.ndarray


@dataclass(frozen=True)
class Permutation:
    """How often permuted labels scored at least as well. The null's figures are its mean and 95th centile."""

    count: int
    p_value: float
    null_mean: float
    null_high: float
    description: str


@dataclass(frozen=True)
class CodeLength:
    """Bits to send the training labels online. Block i ends at row `block_ends[i]`."""

    bits: float
    uniform_bits: float
    compression: float
    block_ends: tuple[int, ...]
    block_bits: tuple[float, ...]


@dataclass(frozen=True)
class LearningPoint:
    rows: int
    train_score: float
    score: float
    interval: Interval


@dataclass(frozen=True)
class Transfer:
    """The fitted probe on another test set, which is judged as the first is.

    `score`, and the constant answer's `baseline`, are in `metric`: the probe's `scoring` if it has one.
    """

    name: str
    rows: int
    score: float
    interval: Interval
    baseline: float
    metric: str = "accuracy"
    verdict: Verdict | None = None
    test: Scores | None = None
    threshold: Threshold | None = None


@dataclass(frozen=True)
class Versus:
    """Another representation of the same rows. `difference` is this probe's score less that one's."""

    features: int
    C: float
    certificate: Certificate
    score: float
    interval: Interval
    difference: Estimate
    conclusion: str


Comparison = Versus  # the name that older pickles hold


@dataclass(frozen=True)
class ComparedEncoder:
    """Its probe's cross-validated `score` on the training rows, in `metric`.

    The best is `chosen`. It and those that cannot be told from it are `tied`. One of those is the `fastest`.
    """

    name: str
    metric: str
    score: float
    interval: Interval
    tied: bool
    inputs_per_second: float
    chosen: bool
    fastest: bool


@dataclass(frozen=True)
class Reproduction:
    """`call` is the command line or Python call. `fingerprint` digests the labels and a sample of rows."""

    call: str
    settings: dict[str, Any]
    versions: dict[str, str]
    fingerprint: str


@dataclass(frozen=True, eq=False)
class Predictions:
    """One entry for each held-out row; `rows` are numbered as in `NotableRow`.

    `scores` has a column for each class, or one number a row: the prediction of a numeric target, or of two
    classes the model's score, which rises with the second.
    """

    rows: np.ndarray
    labels: np.ndarray
    predicted: np.ndarray
    scores: np.ndarray | None = None
    abstained: np.ndarray | None = None  # of a model that may refuse; `predicted` is its best guess

    def columns(self) -> dict[str, np.ndarray]:
        columns = {"row": self.rows, "label": self.labels, "predicted": self.predicted}
        return columns if self.abstained is None else columns | {"abstained": self.abstained}


def held_out_tables(test: Scores, controls: dict[str, Control], found: Predictions) -> dict[str, Any]:
    """The tables of any model that was judged on held-out rows."""
    own = {"name": "probe", "metric": test.metric, "score": test.score, "interval": test.interval}
    columns = found.columns()
    return {
        "scores": [own, *named(controls)],
        "per_class": getattr(test, "per_class", ()),
        "predictions": rows_of(columns if found.scores is None else columns | {"score": found.scores}),
    }


@dataclass(frozen=True, eq=False)
class ProbeResult(Result):
    """`rows` and `features` describe the data as given; `model` was finally fitted on all of it.

    `controls` has "majority" ("mean" for a numeric target), "shuffled_labels", "mean_difference"
    ("covariance"), and on request "control_task", whose advantage is the `selectivity`. `repeats` has the
    score of each outer fold or of each of a preset's experiments. `passes` counts the rows read, in units
    of the whole data. `margins` and `influence` are measured on the held-out rows or, under nested
    cross-validation, on all rows. A part that was not asked for, or does not apply, is None or empty.
    """

    verdict: Verdict
    rows: int
    features: int
    classes: tuple[Any, ...] | None
    C: float
    certificate: Certificate
    test: Scores
    train_score: float
    controls: dict[str, Control]
    findings: tuple[Finding, ...]
    protocol: Protocol
    path: Curve | None
    candidates: tuple[Candidate, ...]
    stability: Stability | None
    margins: Margins | None
    influence: Influence | None
    notable_rows: tuple[NotableRow, ...]
    inspection: Inspection | None
    reproduce: Reproduction
    passes: float
    model: Any = field(metadata=NOT_IN_JSON)
    predictions: Predictions = field(metadata=NOT_IN_JSON)
    repeats: tuple[float, ...] = ()
    overlap: Overlap | None = None
    permutation: Permutation | None = None
    code_length: CodeLength | None = None
    learning_curve: tuple[LearningPoint, ...] = ()
    transfer: tuple[Transfer, ...] = ()
    versus: Versus | None = None
    threshold: Threshold | None = None
    abstention: Abstention | None = None
    encoders: tuple[ComparedEncoder, ...] = ()
    sparse: tuple[SparseProbe, ...] = ()
    _directions: dict[str, np.ndarray] | None = None

    top_level = True
    json_properties = ("selectivity",)
    main_table = "scores"

    def _tables(self) -> dict[str, Any]:
        tables = held_out_tables(self.test, self.controls, self.predictions)
        if path := self.path:
            tables["path"] = rows_of({"C": path.Cs, "train": path.train, "validation": path.validation})
        return tables

    @property
    def positive(self) -> Any:
        return self.protocol.positive

    @property
    def selectivity(self) -> Estimate | None:
        control = self.controls.get("control_task")
        return None if control is None else control.advantage

    def direction(self, kind: str = "probe") -> np.ndarray:
        """A direction in the coordinates and units of X, whatever scaling the probe used.

        "probe" gives the weights, so that `X @ direction` is the score up to a constant (and up to each row's
        length under `scale="unit"`). "mean_difference" gives a class's mean training row less that of the
        rest, or for a numeric target the change in the mean row per unit. Two classes give one vector, which
        points to `protocol.positive`; more give a row for each. Neither is scaled to unit length.
        """
        if kind not in ("probe", "mean_difference"):
            raise InputError(f"kind is {kind!r}; expected 'probe' or 'mean_difference'.")
        if self._directions is None:
            raise InputError("This result is from an older linlens, and has no directions. Probe again.")
        if kind not in self._directions:
            raise InputError(
                f"A probe of degree {self.protocol.degree} has a curved boundary, and no one direction; "
                "expected degree 1. Probe with degree=1, or ask for 'mean_difference'."
            )
        return self._directions[kind].copy()
