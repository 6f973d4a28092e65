"""The one statement of what is minimised, and the record of what was found.

penalty(w) + C * sum_i weight_i * loss(x_i . w + b, target_i)
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from linlens.data.target import Target
from linlens.records.certificate import Certificate
from linlens.rows import PerRow
from linlens.rows.arrays import Array
from linlens.solve.design import Design
from linlens.solve.losses import LOSSES, HardMargin, Loss, MarginLoss, Softmax
from linlens.solve.penalties import NO_PENALTY, L2Penalty, Penalty, penalty_of

DEFAULT_TOL = 1e-6
DEFAULT_MAX_ITER = 10_000


@dataclass(frozen=True, eq=False)
class Problem:
    """A zero weight leaves its row out.

    It may stand for several independent problems, which then share their passes over the data: one for each
    of many targets, for each column of `weights`, or for each class against the rest where the loss knows
    only two. Many targets have either one column of `weights` each, or a vector that they share.
    """

    design: Design
    target: Target
    loss: Loss
    C: float
    weights: np.ndarray
    penalty: Penalty = field(default_factory=L2Penalty)

    @cached_property
    def cost(self) -> np.ndarray:
        """What multiplies each row's loss. At C=inf the loss or the penalty has taken C's place."""
        return self.C * self.weights if math.isfinite(self.C) else self.weights

    @property
    def row_weights(self) -> np.ndarray:
        """One a row: the mean over the problems."""
        return self.weights if self.weights.ndim == 1 else self.weights.mean(1)

    def averaged(self) -> Problem:
        """With C on the weighted mean of the losses, and not on their sum."""
        return replace(self, weights=self.weights / self.weights.sum(0)) if math.isfinite(self.C) else self

    def against_rest(self, code: int) -> Problem:
        """The problem of one output alone: a class against the rest, or one of many targets."""
        if not self.target.many:
            return replace(self, target=self.target.against_rest(code))
        weights = self.weights if self.weights.ndim == 1 else np.ascontiguousarray(self.weights[:, code])
        return replace(self, target=self.target.column(code), weights=weights)

    def with_each_c(self, Cs: Sequence[float] | np.ndarray) -> Problem:
        """For many targets. Their values of C, which are finite, move into the weights."""
        if len(set(Cs)) == 1:
            return replace(self, C=float(Cs[0]))
        return replace(self, C=1.0, weights=self.weights.reshape(len(self.target), -1) * Cs)

    def sharing_weights(self) -> list[np.ndarray]:
        """Many targets, in groups whose weights are the same."""
        if self.weights.ndim == 1:
            return [np.arange(self.target.outputs)]
        groups: dict[bytes, list[int]] = {}
        for output, weights in enumerate(self.weights.T):
            groups.setdefault(weights.tobytes(), []).append(output)
        return [np.array(group) for group in groups.values()]

    def attached(self, outputs: list[int] | None = None) -> Attached:
        """`outputs` picks some of many targets, or of the classes that stand against the rest."""
        target, cost = self.loss.row_target(self.target), self.cost
        if outputs is not None and target.ndim == 2:
            picked = outputs[0] if len(outputs) == 1 else outputs
            target, cost = target[:, picked], cost[:, picked] if cost.ndim == 2 else cost
        if target.ndim != cost.ndim:
            target, cost = target.reshape(len(target), -1), cost.reshape(len(cost), -1)
        if self.loss.numeric and target.ndim == 2:  # the verifier takes the number of problems from the costs
            cost = np.repeat(cost, target.shape[1] // cost.shape[1], axis=1)
        rows, totals = self.design.rows, self.loss.class_totals(cost, target)
        return Attached(self.design, self.loss, self.penalty, rows.attach(target), rows.attach(cost), totals)


@dataclass(frozen=True, eq=False)
class Attached:
    """A problem with its per-row values beside the rows, wherever those are."""

    design: Design
    loss: Loss
    penalty: Penalty
    target: PerRow
    cost: PerRow
    class_costs: np.ndarray


def state_problem(
    design: Design, target: Target, loss_name: str, C: float, weights: np.ndarray, l1_ratio: float = 0.0
) -> Problem:
    """What a user means by this loss and C: C=inf is an SVM's hard margin, and otherwise no penalty."""
    loss = LOSSES[loss_name]
    if loss.probabilistic and target.kind == "multiclass":
        loss = Softmax()
    if math.isfinite(C):
        return Problem(design, target, loss, C, weights, penalty_of(l1_ratio))
    if isinstance(loss, MarginLoss):
        return Problem(design, target, HardMargin(), C, (weights > 0).astype(np.float64))
    return Problem(design, target, loss, C, weights, NO_PENALTY)


@dataclass
class Work:
    """What a solve has cost so far. The operation counts give a benchmark its floor."""

    steps: int = 0
    passes: float = 0.0
    product_flops: float = 0.0
    gram_flops: float = 0.0

    def add(self, others: list[Work]) -> None:
        """Of problems that ran beside each other."""
        self.steps = max([self.steps, *(each.steps for each in others)])
        self.product_flops += sum(each.product_flops for each in others)
        self.gram_flops += sum(each.gram_flops for each in others)


@dataclass(frozen=True)
class Solution:
    """`certificate` is for the sum of the independent problems, and `parts` has one for each."""

    coef: np.ndarray  # (outputs, features)
    intercept: np.ndarray
    certificate: Certificate
    parts: tuple[Certificate, ...] = ()
    work: Work = field(default_factory=Work)
    multipliers: np.ndarray | None = None  # an SVM's alpha >= 0, one row for each output
    C: float | None = None
    curvature: Any = field(default=None, repr=False, compare=False)  # a preconditioner worth passing on

    @staticmethod
    def stacked(starts: Sequence[Solution]) -> Solution | None:
        """One start for independent problems, from one for each."""
        if len(starts) < 2:
            return starts[0] if starts else None
        coef, intercept = zip(*((each.coef, each.intercept) for each in starts), strict=True)
        return Solution(np.concatenate(coef), np.concatenate(intercept), starts[0].certificate)

    def part(self, output: int) -> Solution:
        own = slice(output, output + 1)
        multipliers = None if self.multipliers is None else self.multipliers[own]
        certificate = self.parts[output] if self.parts else self.certificate
        return Solution(self.coef[own], self.intercept[own], certificate, multipliers=multipliers, C=self.C)


@dataclass
class Request:
    """How far a method is to go, and where it begins. It leaves its preconditioner in `curvature`."""

    tol: float
    max_steps: int
    work: Work
    polish: bool = False  # go on to rounding level, whatever `tol` is
    start: Solution | None = None
    theta: Array | None = None  # the start's [w, b], in the design's coordinates
    curvature: Any = None
    rough: bool = False  # nobody gets these weights back, so the log loss may skip its proof

    @property
    def exhausted(self) -> bool:
        return self.work.steps >= self.max_steps
