"""The quadratic models of all independent problems. Those that are built together share one pass."""

from __future__ import annotations

import math

import numpy as np

from linlens.rows import Keep, PerRow
from linlens.rows.arrays import Array, namespace
from linlens.rows.threads import parallel_map
from linlens.solve.sparse.columns import ColumnModel
from linlens.solve.sparse.grams import centred_grams
from linlens.solve.sparse.point import Composite, SparsePoint
from linlens.solve.sparse.quasi_newton import QuasiNewton
from linlens.solve.sparse.schedule import Schedule
from linlens.solve.sparse.working_set import model_columns

# A subproblem is solved to this share of the worst violation.
_FORCING = 0.1


class Models:
    """Steps are shaped like theta, and are zero for the problems that are not among `which`."""

    def __init__(self, objective: Composite) -> None:
        outputs, self._coupled = len(objective.thresholds), objective.problem.loss.coupled
        owners = [slice(0, outputs)] if self._coupled else [slice(k, k + 1) for k in range(outputs)]
        self._schedules = [Schedule(index, own) for index, own in enumerate(owners)]
        self.weights = PerRow(None)  # of the rows, in each output's Gram matrix

    def next_step(
        self,
        objective: Composite,
        point: SparsePoint,
        gradient: np.ndarray,
        violation: np.ndarray,
        which: np.ndarray,
    ) -> np.ndarray:
        schedules, step = self._picked(which), np.zeros_like(point.theta)
        stale = [one for one in schedules if one.is_stale(violation[one.outputs], point.losses[one.index])]
        for schedule in stale:
            own = schedule.outputs
            schedule.columns = model_columns(
                point.theta[own], objective.balanced(gradient[own]), violation[own]
            )
            schedule.support = np.count_nonzero(point.theta[own], axis=1).max()
            schedule.model, schedule.inflation = None, math.inf  # its memory is free for the next
            if schedule.suits_columns(objective):
                schedule.model = ColumnModel(objective, point, own, schedule.columns, schedule.caution)
        if unbuilt := [schedule for schedule in stale if schedule.model is None]:
            self._build(objective, point, unbuilt)

        def solve(schedule: Schedule) -> None:
            own = schedule.outputs
            assert schedule.model is not None
            schedule.squares, tolerance = (
                np.sum(violation[own, :-1] ** 2),
                _FORCING * violation[own, :-1].max(),
            )
            step[own] = schedule.model.step(
                point.theta[own], gradient[own], objective.thresholds[own], tolerance
            )

        parallel_map(solve, schedules)
        if self._coupled:  # a softmax ignores what all its intercepts share
            step[:, -1] -= step[:, -1].mean()
        return step

    def stepped(self, which: np.ndarray, lengths: np.ndarray, step: np.ndarray, change: np.ndarray) -> None:
        """`change` is that of the gradient."""
        for schedule in self._picked(which):
            length = lengths[schedule.index]
            schedule.stepped(length, length * step[schedule.outputs], change[schedule.outputs])

    def mended_gaps(self, violation: np.ndarray) -> np.ndarray:
        return np.array([one.mended_gap(violation[one.outputs]) for one in self._schedules])

    def plain_step(self, objective: Composite, which: np.ndarray, point: SparsePoint) -> np.ndarray:
        """That of each Gram matrix alone, for problems whose mended gap is finite."""
        step, gradient = np.zeros_like(point.theta), objective.smooth_gradient(point)
        for schedule in self._picked(which):
            own = schedule.outputs
            assert isinstance(schedule.model, QuasiNewton)
            step[own] = schedule.model.plain_step(point.theta[own], gradient[own], objective.thresholds[own])
        return step

    def _picked(self, which: np.ndarray) -> list[Schedule]:
        return [self._schedules[k] for k in np.flatnonzero(which)]

    def _build(self, objective: Composite, point: SparsePoint, schedules: list[Schedule]) -> None:
        plans, rows = [schedule.plan(objective) for schedule in schedules], objective.problem.design.rows
        wanted, caution = (
            [one for patches, _ in plans for one in patches],
            max(one.caution for one in schedules),
        )
        found, sample = centred_grams(objective.problem, point, wanted, caution)
        grams = iter(found)
        for schedule, (patches, coupled) in zip(schedules, plans, strict=True):
            schedule.build(objective, point, patches, [next(grams) for _ in patches], coupled, sample)
        if len(schedules) == len(self._schedules) or self.weights.held is None:
            self.weights = sample.weights
        else:
            rebuilt = (
                np.bincount([schedule.index for schedule in schedules], minlength=len(self._schedules)) > 0
            )
            (self.weights,) = rows.each(_replaced, rows.place(rebuilt), sample.weights, self.weights)


def _replaced(rebuilt: Array, new: Array, old: Array) -> tuple[Keep]:
    return (Keep(namespace(new).where(rebuilt, new, old)),)
