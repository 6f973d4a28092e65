"""What a review found: how much each label is in doubt, and which rows decide a prediction."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from linlens.records.certificate import Certificate
from linlens.records.finding import Finding
from linlens.records.result import NOT_IN_JSON, Result, rows_of
from linlens.records.scores import Confusion

# One Newton step with the whole Hessian, or with one for each class; a refit for each block, or for each
# fold.
LeftOutMethod = Literal["step", "step_per_class", "refits", "folds"]


@dataclass(frozen=True)
class Suspect:
    row: int
    label: Any
    suggested: Any
    doubt: float
    flagged: bool
    text: str | None
    kept: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ClassDoubt:
    """Of the `rows` that carry this label, an estimated share `noise_rate` should not."""

    label: Any
    rows: int
    flagged: int
    noise_rate: float


@dataclass(frozen=True)
class DecidingRow:
    """Without this training row, the prediction's lead would be smaller by about `effect`."""

    row: int
    label: Any
    effect: float
    text: str | None


@dataclass(frozen=True, eq=False)
class DecidingRows(Result):
    """`prediction` leads `rival` by `lead` in log-odds. Iterating gives `top`, the largest effects first.

    `effects` has every training row's. Those of a group, or of a row's copies, add up to the effect of
    leaving them all out.
    """

    prediction: Any
    rival: Any
    lead: float
    top: tuple[DecidingRow, ...]
    effects: np.ndarray = field(metadata=NOT_IN_JSON)

    main_table = "top"

    @property
    def rows(self) -> np.ndarray:
        return np.array([one.row for one in self.top])

    def __iter__(self) -> Iterator[DecidingRow]:
        return iter(self.top)

    def __len__(self) -> int:
        return len(self.top)

    def __getitem__(self, place: Any) -> Any:
        return self.top[place]


@dataclass(frozen=True, eq=False)
class Review(Result):
    """`doubt`, `suggested` and `scores` have an entry for each row. Rows count from 0.

    `doubt` estimates the probability that the label is wrong, and `noise_rate` is its mean. `flagged` lists,
    ascending, the rows where it is over one half, and is empty unless there is evidence of any mistake.
    `ranking` lists all rows, the most doubtful first, and `suspects` describes the first of them. `suggested`
    is the likeliest other class where the row is flagged or the model disagrees, and elsewhere the label.
    `scores` are those of a model fitted without the row's block, and `accuracy` is how often they agree with
    the labels. `mistakes` divides the wrong labels among their kinds; `changes` counts the flagged rows by
    label and suggestion.
    """

    noise_rate: float
    flagged: np.ndarray
    rows: int
    features: int
    classes: tuple[Any, ...]
    blocks: int
    accuracy: float
    mistakes: dict[str, float]
    suspects: tuple[Suspect, ...]
    per_class: tuple[ClassDoubt, ...]
    changes: tuple[Confusion, ...]
    findings: tuple[Finding, ...]
    C: float
    scale: str
    certificate: Certificate
    method: LeftOutMethod
    refits: int
    seed: int
    doubt: np.ndarray
    suggested: np.ndarray
    ranking: np.ndarray = field(metadata=NOT_IN_JSON)
    scores: np.ndarray = field(metadata=NOT_IN_JSON)
    _training: Any

    top_level = True
    main_table = "ranking"

    def _tables(self) -> dict[str, Any]:
        examples = self._training.examples
        order = np.searchsorted(examples.numbers, self.ranking)
        columns = {"row": self.ranking, "label": examples.target.decode(examples.target.values[order])}
        columns |= {"suggested": self.suggested[order], "doubt": self.doubt[order]}
        columns |= {"flagged": np.isin(self.ranking, self.flagged), "text": map(examples.text, order)}
        return {"ranking": rows_of(columns)}

    def influence_on(self, x: Any, top: int = 10) -> DecidingRows:
        """The training rows that most move the prediction for `x`, one row or input like those of X."""
        return self._training.influence_on(x, top)
