"""A problem's quadratic model: when it is built again, on which columns, from how many rows."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from linlens.rows.arrays import Precision
from linlens.solve.newton import costs
from linlens.solve.sparse.columns import ColumnModel
from linlens.solve.sparse.grams import CentredGram, DrawnRows, Patch, class_coupling
from linlens.solve.sparse.point import Composite, SparsePoint
from linlens.solve.sparse.quasi_newton import MEMORY, QuasiNewton

# Rows are drawn for the columns that are likely to end in the support, and fewer for the others.
_ROWS_PER_COLUMN, _ROWS_PER_ANY_COLUMN, _SPARE_SUPPORT = 4, 1.5, 64
_FEWEST_ROWS, _MORE_EFFORT = 512, 3
# Asking for this many times the rows leaves out only those without curvature.
_EVERY_ROW = 1e12
# Rows are drawn only where taking them all would cost more than this many steps.
_CHEAP_STEPS = 2
# A wider working set is cut into patches, and so are many that would together hold too many values.
_WIDEST_PATCH, _PATCH_VALUES = 4096, 1 << 26
# The whole Hessian of a softmax is built up to this side, once it costs no more than the steps so far.
_WIDEST_COUPLING = 2048
# A step cut below this length shows that the model is wrong.
_SHORT_STEP = 0.3
# The curvature has drifted once the losses have fallen by this share.
_DRIFT = 0.5
_SHORTEST_LIFE = 3
# A softmax learns its coupling from its steps, so its later models live longer.
_LIFE_PER_STEP = 0.6
# See `curvature_of`. It is this at first and after a step that was cut, and falls with each whole one.
_CAUTION, _CAUTION_DECAY = 0.25, 0.3
_NARROW_GRAM, _CRAWL_FACTOR = 128, 1.3
_MOST_COLUMN_VALUES = 1 << 29
# The sweeps are compiled, which cannot pay for so few values and columns.
_FEWEST_COLUMN_VALUES, _SMALL_GRAM = 1 << 15, 512
# Earlier steps are kept for the next model if each has at most this many values.
_REMEMBERED_VALUES = 1 << 18
# Of a step, in seconds as in `costs`: each block's calls, and each of its entries.
_BLOCK_SECONDS, _ENTRY_SECONDS = 5e-5, 3e-9
_GATHER_SECONDS = 2e-10


@dataclass
class Schedule:
    """A model is built again when the worst violation lies outside its columns, when the curvature has
    drifted, or once its steps have cost twice as much as it did. In the last case the next one draws more
    rows, so that a hard problem ends in Newton's method itself.
    """

    index: int
    outputs: slice
    model: QuasiNewton | ColumnModel | None = None
    columns: list[np.ndarray] = field(default_factory=list)
    history: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)
    loss: float = math.inf  # where the model was built
    life: float = 0.0  # the steps that it has left
    steps: int = 0
    effort: float = 1.0
    is_exact: bool = False  # whether the model is the Hessian itself, and built for each step
    caution: float = _CAUTION
    inflation: float = math.inf  # of the sample, if the model is one Gram matrix
    squares: float = math.inf  # of the violations before the last step
    gain: float = math.inf  # of the last step, for each unit of those
    support: int = 0  # the largest of an output, where the model was built
    crawls: int = 0  # steps for which coordinate descent ran out of sweeps

    def is_stale(self, violation: np.ndarray, loss: float) -> bool:
        if abs(loss - self.loss) > _DRIFT * loss:
            self.history = []
            return True
        if self.model is None:
            return True
        if self.life <= 0:
            self.effort = min(_MORE_EFFORT * self.effort, _EVERY_ROW)
            return True
        inside = max(own[columns].max() for own, columns in zip(violation, self.columns, strict=True))
        return bool(violation[:, :-1].max() > inside)

    def mended_gap(self, violation: np.ndarray) -> float:
        """A forecast, not relative: the objective's excess, and the noise of the rows that were drawn."""
        if self.inflation == math.inf or self.model is None:
            return math.inf
        own = violation[0, :-1]
        if np.count_nonzero(own) > np.count_nonzero(own[self.columns[0]]):
            return math.inf
        return self.inflation * self.gain * float(own @ own)

    def stepped(self, length: float, step: np.ndarray, change: np.ndarray) -> None:
        """`change` is that of the gradient."""
        self.life, self.steps = self.life - 1, self.steps + 1
        self.gain = float(np.vdot(step, change) / (2 * self.squares)) if length == 1 else math.inf
        self.caution = _CAUTION if length < 1 else self.caution * _CAUTION_DECAY
        if isinstance(self.model, ColumnModel):
            self.crawls, self.model = self.crawls + (not self.model.converged), None
        elif length < _SHORT_STEP:
            self.life, self.history = 0, []
        elif self.model is not None and not self.is_exact:
            self.model.learn(step, change)
            if step.size <= _REMEMBERED_VALUES:
                self.history = [*self.history[1 - MEMORY :], (step, change)]

    def suits_columns(self, objective: Composite) -> bool:
        """Whether to sweep sparse columns, and build no Gram matrix."""
        rows, widest = objective.problem.design.rows, max(map(len, self.columns))
        if not rows.is_sparse or rows.is_remote or rows.n_rows * rows.values_per_row > _MOST_COLUMN_VALUES:
            return False
        if rows.n_rows * rows.values_per_row <= _FEWEST_COLUMN_VALUES and widest <= _SMALL_GRAM:
            return False
        # A Gram matrix is the better the smaller it is, and the more often the sweeps have crawled.
        return widest > min(_NARROW_GRAM * _CRAWL_FACTOR ** min(self.crawls, 99), _WIDEST_PATCH)

    def plan(self, objective: Composite) -> tuple[list[Patch], bool]:
        """The patches of a new model, and whether it is to couple the classes."""
        rows, total = objective.problem.design.rows, sum(len(own) + 1 for own in self.columns)
        step, classes = self._step_seconds(objective), len(self.columns)
        affordable = costs.dense_factor_seconds(rows.n_rows, total, total) <= step * max(
            self.steps, _CHEAP_STEPS
        )
        coupled = classes > 1 and total <= _WIDEST_COUPLING and affordable
        whole = sum(_gram_seconds(objective, rows.n_rows, len(own)) for own in self.columns)
        is_cheap = whole <= _CHEAP_STEPS * step
        widest = max(min(_WIDEST_PATCH, _PATCH_VALUES * classes // (total * len(objective.thresholds))), 1)
        patches = []
        for output, own in enumerate(self.columns, self.outputs.start):
            side = len(own) if coupled else min(len(own), widest)
            likely = min(side, 2 * self.support + _SPARE_SUPPORT)
            wanted = max(_ROWS_PER_COLUMN * likely, _ROWS_PER_ANY_COLUMN * side, _FEWEST_ROWS) * self.effort
            # Few rows make the matrix singular, which float32 cannot tell from indefinite.
            narrow = not coupled and 2 * side < rows.n_rows and wanted < 32 * rows.n_rows
            precision: Precision = objective.precision if narrow else "float64"
            wanted = _EVERY_ROW * rows.n_rows if coupled or is_cheap else wanted
            patches += [
                Patch(output, part, wanted, precision) for part in np.array_split(own, -(-len(own) // side))
            ]
        self.is_exact = (
            (coupled or len(patches) == 1)
            and is_cheap
            and rows.n_rows * total**2 < 1e7
            and precision == "float64"
        )
        return patches, coupled

    def build(
        self,
        objective: Composite,
        point: SparsePoint,
        patches: list[Patch],
        grams: list[CentredGram],
        coupled: bool,
        sample: DrawnRows,
    ) -> None:
        self.inflation = sample.inflation[self.outputs.start] if len(patches) == 1 else math.inf
        coupling = class_coupling(objective.problem, point.scores, patches, grams) if coupled else None
        self.model = QuasiNewton(
            patches, grams, coupling, point.theta[self.outputs], objective.penalty.strength
        )
        if len(patches) > 1 and not coupled:
            for pair in self.history:
                self.model.learn(*pair)
        sizes = [(gram.rows, len(gram.center)) for gram in grams]
        if coupling is not None:
            sizes.append((objective.problem.design.rows.n_rows, len(coupling)))
        objective.work.gram_flops += sum(rows * side**2 for rows, side in sizes)
        price = sum(_gram_seconds(objective, *size) for size in sizes) / self._step_seconds(objective)
        learnt = _LIFE_PER_STEP * self.steps * (len(self.columns) > 1 and not coupled)
        self.loss = point.losses[self.index]
        self.life = 1 if self.is_exact else max(2 * price, _SHORTEST_LIFE, learnt)

    def _step_seconds(self, objective: Composite) -> float:
        outputs = len(objective.thresholds)
        shared = costs.step_seconds(objective.problem.design.rows, outputs) * len(self.columns) / outputs
        return shared + sum(_BLOCK_SECONDS + _ENTRY_SECONDS * len(own) ** 2 for own in self.columns)


def _gram_seconds(objective: Composite, rows: int, side: int) -> float:
    stored = objective.problem.design.rows
    gathering = rows * stored.values_per_row * _GATHER_SECONDS
    return gathering + costs.dense_factor_seconds(0 if stored.is_sparse else rows, side, side)
