"""Which weights may move: the support, and the zeros whose gradient is steepest."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from linlens.rows import Block, Rows
from linlens.rows.arrays import Array, Precision, cast
from linlens.rows.blocks import block_of
from linlens.rows.reductions import columns_of
from linlens.rows.views.rescaled import in_small_blocks
from linlens.solve.l1.objective import L1Objective, L1Point

# A copy serves several models. It takes up to this many columns beside a support, or that many times it.
_COPY_GROWTH = (128, 2.0)
# Once few columns violate their threshold, this share of those comes along, for the late ones among them.
_SPARE = 0.25
# Columns are copied if they are at most this share of all, and hold at most that many values.
_COPIED_SHARE, _MOST_COPIED_VALUES = 0.4, 1 << 27
# A pass over fewer values than these is too quick to be worth a copy. With sparse rows the work on each
# weight is what counts, as that many values.
_FEWEST_VALUES, _FEWEST_IN_MEMORY, _SPARSE_WEIGHT = 1 << 18, 1 << 22, 8


def chosen_columns(point: L1Point, outputs: slice, growth: tuple[int, float]) -> list[np.ndarray]:
    """For each output, in ascending order."""
    chosen = []
    for output in range(len(point.theta))[outputs]:
        used, slopes = point.theta[output, :-1] != 0, point.balanced[output, :-1]
        support, violators = np.count_nonzero(used), np.count_nonzero(point.violation[output, :-1][~used])
        most = max(growth[0], growth[1] * support)
        count = int(support + min(violators + _SPARE * most, most))
        order = np.argpartition(np.where(used, -np.inf, -abs(slopes)), min(count, len(used) - 1))
        chosen.append(np.sort(order[:count]))
    return chosen


def worth_copying(objective: L1Objective, point: L1Point) -> np.ndarray | None:
    """The columns that all outputs need next, if steps on a copy of them would be much cheaper."""
    rows = objective.problem.design.rows
    size = _SPARSE_WEIGHT * point.theta.size if rows.is_sparse else rows.n_rows * rows.n_features
    if rows.is_remote or size < (_FEWEST_IN_MEMORY if rows.in_memory else _FEWEST_VALUES):
        return None
    columns = np.unique(np.concatenate(chosen_columns(point, slice(None), _COPY_GROWTH)))
    fits = rows.n_rows * min(len(columns), rows.values_per_copy) <= _MOST_COPIED_VALUES
    return columns if fits and len(columns) <= _COPIED_SHARE * rows.n_features else None


def narrowed(objective: L1Objective, point: L1Point, columns: np.ndarray) -> tuple[L1Objective, L1Point]:
    """The same problem and point on a copy of these columns, which hold the support."""
    design, kept = objective.problem.design, np.append(columns, -1)
    design = replace(design, rows=on_columns(design.rows, columns, objective.precision).load())
    own = {"thresholds": objective.thresholds[:, kept], "center": objective.center[kept]}
    narrow = replace(objective, problem=replace(objective.problem, design=design), **own)
    theta, gradient = point.theta[:, kept], point.loss_gradient[:, kept]
    return narrow, narrow.point(theta, point.losses, gradient, point.scores, point.duals)


def widened(objective: L1Objective, before: L1Point, narrow: L1Point, columns: np.ndarray) -> L1Point:
    """The point on all columns again. It costs a pass."""
    theta, gradient = np.zeros_like(before.theta), objective.gradient_at(narrow.duals, before)
    theta[:, np.append(columns, -1)] = narrow.theta
    return objective.point(theta, narrow.losses, gradient, narrow.scores, narrow.duals)


def on_columns(rows: Rows, columns: np.ndarray, precision: Precision) -> Rows:
    """A view. Reading a block costs what it did, so it keeps the size of the blocks."""
    rows, transform = in_small_blocks(rows), partial(_copied, rows.place(columns), precision)
    return rows.transformed(
        transform, len(columns), is_sparse=rows.is_sparse, values_per_row=rows.values_per_row
    )


def _copied(columns: Array, precision: Precision, block: Block) -> Block:
    values = columns_of(block.matrix(), columns)
    return block_of(values if sparse.issparse(values) else cast(values, precision))
