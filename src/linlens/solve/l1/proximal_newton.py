"""The quadratic model of each independent problem: on which columns, from how many rows, and for how long."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from linlens.rows.arrays import Precision
from linlens.rows.threads import parallel_map
from linlens.solve.l1.columns import ColumnModel, row_terms
from linlens.solve.l1.grams import Patch, centred_grams, class_coupling
from linlens.solve.l1.objective import L1Objective, L1Point
from linlens.solve.l1.quasi_newton import QuasiNewton
from linlens.solve.l1.working_set import chosen_columns
from linlens.solve.minimize import Batch, Iterate
from linlens.solve.newton import costs

# A model takes up to this many columns beside an output's support, or that many times the support.
_GROWTH, _SOFTMAX_GROWTH = (64, 1.0), (48, 0.5)
_ROWS_PER_COLUMN, _MORE_EFFORT = 16, 2
# A wider working set is cut into patches, and so are many that would together hold too many values.
_WIDEST_PATCH, _PATCH_VALUES = 4096, 1 << 26
# The whole Hessian of a softmax is built up to this side, once it costs no more than the steps so far.
_WIDEST_COUPLING, _CHEAP_STEPS = 4096, 2
# A step cut below this length shows that the model is wrong, and so does a fall of the losses by that share.
_SHORT_STEP, _DRIFT = 0.3, 0.5
# A model lasts for this many steps. One of several blocks learns from them, and lasts for that share of all.
_SHORTEST_LIFE, _LIFE_PER_STEP = 5, 0.6
# At first a rare class's rows are confidently wrong, and have too little curvature to stop a step.
_CAUTION, _CAUTION_DECAY = 0.25, 0.6
# Sparse columns are swept if there are more than this. It grows by that factor each time that sweeps crawl.
_NARROW_GRAM, _CRAWL_FACTOR = 128, 1.3
_MOST_COLUMN_VALUES = 1 << 29
# Compiled sweeps cannot pay for fewer values than this, nor on a Gram matrix for fewer rows times weights.
_FEWEST_COMPILED_VALUES, _FEWEST_SWEPT_VALUES = 1 << 15, 1 << 19
# Of a step, in seconds as in `costs`: each block's calls, and each of its entries.
_BLOCK_SECONDS, _ENTRY_SECONDS = 5e-5, 1e-8


@dataclass
class _Subproblem:
    """One independent problem's model, and what tells when it is out of date."""

    index: int
    outputs: slice
    model: QuasiNewton | ColumnModel | None = None
    columns: list[np.ndarray] = field(default_factory=list)
    loss: float = math.inf  # where the model was built
    life: float = 0.0  # the steps that it has left
    effort: float = 1.0  # grows with each model that runs its course, so a hard problem ends with all rows
    crawls: int = 0  # steps for which coordinate descent ran out of sweeps

    def learn(self, length: float, step: np.ndarray, change: np.ndarray) -> None:
        """From a step, and the change that it made to the gradient."""
        self.life -= 1
        if isinstance(self.model, ColumnModel):
            self.crawls += not self.model.converged
        elif length < _SHORT_STEP:
            self.life = 0
        elif self.model is not None and self.life > 0:
            self.model.learn(step, change)

    def is_stale(self, point: L1Point) -> bool:
        loss, violation = point.losses[self.index], point.violation[self.outputs, :-1]
        if not abs(loss - self.loss) <= _DRIFT * loss:
            return True
        if self.life <= 0:
            self.effort *= _MORE_EFFORT
            return True
        inside = max(own[columns].max() for own, columns in zip(violation, self.columns, strict=True))
        return bool(violation.max() > inside)


class ProximalNewton:
    """Its directions are shaped like theta, and are zero for the problems that `batch` has finished."""

    def __init__(self, objective: L1Objective) -> None:
        outputs, rows = len(objective.thresholds), objective.problem.design.rows
        count = outputs if objective.problem.loss.coupled else 1  # of outputs that a problem has
        self.objective, self.batch, self._steps = objective, Batch(), 0
        self._subproblems = [_Subproblem(k, slice(k, k + count)) for k in range(outputs // count)]
        self._may_compile = rows.n_rows * rows.values_per_row > _FEWEST_COMPILED_VALUES
        self._last: tuple[list[_Subproblem], np.ndarray, np.ndarray] | None = None

    def direction(self, iterate: Iterate[L1Point]) -> np.ndarray:
        point, step = iterate.point, np.zeros_like(iterate.point.theta)
        if self._last is not None and iterate.length is not None:
            moved, move, change = self._last[0], point.theta - self._last[1], point.gradient - self._last[2]
            for one in moved:
                one.learn(iterate.length[one.index], move[one.outputs], change[one.outputs])
        running = [self._subproblems[k] for k in np.flatnonzero(self.batch.running)]
        if stale := [one for one in running if one.is_stale(point)]:
            self._build(point, stale)

        def solve(one: _Subproblem) -> None:
            assert one.model is not None
            own = one.outputs
            found = one.model.step(point.theta[own], point.gradient[own], self.objective.thresholds[own])
            step[own] = found if np.isfinite(found).all() else 0  # a model that overflows moves nothing

        parallel_map(solve, running)
        if self.objective.problem.loss.coupled:  # a softmax ignores what all its intercepts share
            step[:, -1] -= step[:, -1].mean()
        self._last, self._steps = (running, point.theta, point.gradient), self._steps + 1
        return step

    @property
    def single_gram(self) -> QuasiNewton | None:
        """The model, where that is a single Gram matrix."""
        model, *others = (one.model for one in self._subproblems)
        return model if not others and isinstance(model, QuasiNewton) and len(model.grams) == 1 else None

    def _build(self, point: L1Point, stale: list[_Subproblem]) -> None:
        objective, problem = self.objective, self.objective.problem
        curvature = objective.curvature(point, _CAUTION * _CAUTION_DECAY**self._steps)
        for one in stale:
            one.model = None  # its memory is free for the next
            one.columns = chosen_columns(
                point, one.outputs, _SOFTMAX_GROWTH if problem.loss.coupled else _GROWTH
            )
            one.loss, one.life = point.losses[one.index], 1
        if swept := [one for one in stale if self._suits_columns(one)]:
            own, coupling = row_terms(objective, point, curvature)
            for one in swept:
                worst = point.violation[one.outputs, :-1].max()
                terms = own[one.outputs], coupling
                one.model = ColumnModel(objective, one.columns, terms, worst, one.crawls)
        plans = [(one, *self._plan(one)) for one in stale if one.model is None]
        wanted = [patch for _, patches, _ in plans for patch in patches]
        found = iter(centred_grams(objective, curvature, wanted) if plans else [])
        sweeps = problem.design.rows.n_rows * point.theta.size > _FEWEST_SWEPT_VALUES and self._may_compile
        for one, patches, coupled in plans:
            grams, theta = [next(found) for _ in patches], point.theta[one.outputs]
            coupling = class_coupling(problem, point.scores, patches, grams) if coupled else None
            objective.work.gram_flops += 0 if coupling is None else problem.design.rows.n_rows * coupling.size
            one.model = QuasiNewton(patches, grams, coupling, theta, objective.penalty.strength, sweeps)
            if self._may_compile:
                learns = len(patches) > 1 and not coupled
                one.life = max(_SHORTEST_LIFE, _LIFE_PER_STEP * self._steps * learns)

    def _suits_columns(self, one: _Subproblem) -> bool:
        """Whether to sweep sparse columns, and build no Gram matrix."""
        rows, total = self.objective.problem.design.rows, sum(map(len, one.columns))
        if not rows.is_sparse or rows.is_remote or rows.n_rows * rows.values_per_row > _MOST_COLUMN_VALUES:
            return False
        narrow = _NARROW_GRAM * _CRAWL_FACTOR ** min(one.crawls, 99) if self._may_compile else math.inf
        return total > min(narrow, _WIDEST_COUPLING)

    def _couples(self, one: _Subproblem, total: int) -> bool:
        """Whether a softmax's whole Hessian, of that side, costs no more than the steps so far."""
        rows = self.objective.problem.design.rows
        step = costs.step_seconds(rows, len(one.columns))
        step += sum(_BLOCK_SECONDS + _ENTRY_SECONDS * len(own) ** 2 for own in one.columns)
        cheap = costs.dense_factor_seconds(rows.n_rows, total, total) <= max(self._steps, _CHEAP_STEPS) * step
        return len(one.columns) > 1 and total <= _WIDEST_COUPLING and (cheap or not self._may_compile)

    def _plan(self, one: _Subproblem) -> tuple[list[Patch], bool]:
        """The patches of a new model, and whether it is to couple the classes."""
        objective, total = self.objective, sum(len(own) + 1 for own in one.columns)
        n_rows, coupled, patches = objective.problem.design.rows.n_rows, self._couples(one, total), []
        room = _PATCH_VALUES * len(one.columns) // (total * len(objective.thresholds))
        for output, own in enumerate(one.columns, one.outputs.start):
            side = len(own) if coupled else min(len(own), _WIDEST_PATCH, max(room, 1))
            wanted = math.inf if coupled else max(_ROWS_PER_COLUMN * side, costs.FEWEST_ROWS) * one.effort
            # Few rows make the matrix singular, and a problem that drags on needs its smallest eigenvalues.
            narrow = 2 * side < n_rows and self._steps < costs.FLOAT32_STEPS
            precision: Precision = objective.precision if narrow else "float64"
            parts = np.array_split(own, -(-len(own) // side))
            patches += [Patch(output, part, wanted, precision) for part in parts]
        return patches, coupled
