"""The one loop that every iterative fit runs: find a direction, step along it, see which problems are done.

fit                         model of the Hessian                           step
one problem                 L-BFGS around sampled Cholesky factors         whole if good, else searched
a round of an SVM           the same, which is Newton's method if cheap    searched
many two-class problems     L-BFGS for each                                searched for each
a softmax on a device       L-BFGS around a batch of factors               cut until it gains
SVMs on a device            a fresh batch of factors                       searched for each
L1                          a Gram matrix or columns, and a lasso on them  whole if good, else bisected
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from linlens.records.progress import report_progress
from linlens.rows.arrays import Array
from linlens.rows.threads import stop_if_abandoned
from linlens.solve.problem import Request, Work

P = TypeVar("P")

# A problem has stalled after this many steps that neither halved its gap nor lowered its value by that share.
_PATIENCE, _VALUE_NOISE = 12, 1e-15


@dataclass(frozen=True)
class Iterate(Generic[P]):
    """A point and its figures. Those are on the host: floats, or arrays with an entry for each problem."""

    point: P
    value: Any
    gap: Any = math.inf  # an estimate of the duality gap, as a share of the value
    length: Any = None  # of the step that led here


Step = Callable[[Iterate[P], Array], Iterate[P]]


class HessianModel(Protocol):
    def direction(self, iterate: Iterate[Any], /) -> Array | None:
        """Where to go from this iterate, which follows the last one. None if no way leads down."""


class Batch:
    """One problem or many. Each runs until its gap is within `goal`, or only rounding noise is left."""

    def __init__(self, goal: Any = 0.0, patience: int = _PATIENCE, noise: float = _VALUE_NOISE) -> None:
        self.goal, self._patience, self._noise = goal, patience, noise
        self.running: Any = np.True_
        self._value: Any = math.inf
        self._gap: Any = math.inf
        self._idle: Any = 0

    def update(self, iterate: Iterate[Any]) -> None:
        value, gap = iterate.value, iterate.gap
        better = (value + self._noise * abs(value) < self._value) | (gap < self._gap / 2)
        self._value = np.fmin(self._value, np.where(better, value, math.inf))
        self._gap = np.fmin(self._gap, np.where(better, gap, math.inf))
        self._idle = (self._idle + 1) * (1 - better)
        self.running = np.logical_and(gap > self.goal, self._idle < self._patience)

    def keep(self, problems: list[int]) -> None:
        state = (self.running, self._value, self._gap, self._idle)
        self.running, self._value, self._gap, self._idle = (values[problems] for values in state)


def minimize(
    iterate: Iterate[P], model: HessianModel, step: Step[P], batch: Batch, work: Work, max_steps: float
) -> Iterator[Iterate[P]]:
    """Yield after each step. The parts hold all the state, so a caller may stop and go on later."""
    while batch.running.any() and work.steps < max_steps:
        stop_if_abandoned()
        direction = model.direction(iterate)
        if direction is None:
            return
        iterate = step(iterate, direction)
        work.steps += 1
        batch.update(iterate)
        report_progress("Fitting", work.steps)
        yield iterate


def minimum(iterate: Iterate[P], model: HessianModel, step: Step[P], batch: Batch, request: Request) -> P:
    """Where `minimize` ends, within the request's steps."""
    batch.update(iterate)
    for reached in minimize(iterate, model, step, batch, request.work, request.max_steps):
        iterate = reached
    return iterate.point
