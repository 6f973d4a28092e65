"""A model's answers on rows that had no say in it, and which of those rows count as evidence."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from linlens.data.target import Target
from linlens.evaluation import metrics
from linlens.evaluation.examples import Examples, concatenated
from linlens.evaluation.independence import independent_rows
from linlens.evaluation.intervals import CROSS_VALIDATION_INFLATION, Sampling, Statistic
from linlens.evaluation.rare_classes import Cut, Focus
from linlens.evaluation.settings import Settings


@dataclass(frozen=True, eq=False)
class HeldOut:
    """`scores` are [rows, outputs], and `predicted` are codes or numbers.

    `training` has the labels that a constant answer is taken from. `seen` marks the rows that equal a
    training row. Under cross-validation, `folds` has each row's fold. A preset scores all rows once for each
    of its `draws`.
    """

    examples: Examples
    scores: np.ndarray
    predicted: np.ndarray
    training: Target
    settings: Settings
    focus: Focus
    seen: np.ndarray
    cut: Cut | None = None
    folds: np.ndarray | None = None
    draws: int = 1
    familiarity: np.ndarray | None = None  # negative where the model would refuse to answer

    @classmethod
    def pooled(cls, parts: Sequence[HeldOut], *, folds: bool) -> HeldOut:
        """The `folds` of a cross-validation, or else several models' answers on the same rows."""
        if len(parts) == 1 and not folds:
            return parts[0]
        whole = replace(
            parts[-1],
            examples=concatenated([part.examples for part in parts]),
            scores=np.concatenate([part.scores for part in parts]),
            predicted=np.concatenate([part.predicted for part in parts]),
            seen=np.concatenate([part.seen for part in parts]),
        )
        if whole.familiarity is not None:
            whole = replace(whole, familiarity=np.concatenate([np.asarray(one.familiarity) for one in parts]))
        if not folds:
            return replace(whole, draws=len(parts))
        return replace(whole, folds=np.repeat(np.arange(len(parts)), [len(part.seen) for part in parts]))

    @property
    def target(self) -> Target:
        return self.examples.target

    @property
    def values(self) -> np.ndarray:
        return self.examples.values

    @cached_property
    def score(self) -> Statistic:
        return metrics.score_of(self.values, self.predicted)

    @cached_property
    def sampling(self) -> Sampling:
        groups = self.examples.groups
        if self.folds is not None:
            return Sampling(groups, CROSS_VALIDATION_INFLATION)
        # A row that is scored again and again is still one row.
        return Sampling(self.examples.positions if groups is None and self.draws > 1 else groups)

    @cached_property
    def independent(self) -> tuple[np.ndarray, Sampling]:
        """The rows that a verdict may rest on, and how those depend on each other."""
        seen, rng = self.seen.reshape(self.draws, -1).max(axis=0), self.settings.generator("evidence")
        if self.draws == 1:
            rows, groups = independent_rows(self.examples, seen, rng)
            return rows, replace(self.sampling, groups=groups)
        rows, _ = independent_rows(self.examples.take(np.arange(len(seen))), seen, rng)
        rows = (rows + len(seen) * np.arange(self.draws)[:, None]).ravel()
        return rows, self.sampling.subset(rows)
