"""The losses' Hessian on some columns of each output, from rows that are drawn by their curvature."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from linlens.rows import Block, Gather, Keep, PerRow
from linlens.rows.arrays import Array, Precision, cast, like, namespace, to_numpy, true_positions
from linlens.rows.blocks import block_of
from linlens.rows.storage.local import resident_matrix
from linlens.rows.views.rescaled import in_small_blocks
from linlens.solve.l1.objective import L1Point, curvature_of
from linlens.solve.l1.working_set import columns_of
from linlens.solve.losses import Smooth
from linlens.solve.losses.log_loss import probabilities
from linlens.solve.newton.curvature import uniforms
from linlens.solve.problem import Attached

# Where no row is curved, as when all are beyond a squared hinge's margin, each gets this share of its cost.
_LEAST_CURVATURE = 1e-8
# No row stands for more than this many times the rows that an average one does.
_MOST_WEIGHT = 3
_NEARLY_ALL = 0.8  # copying so many rows costs more than reading the rest


@dataclass(frozen=True, eq=False)
class Patch:
    """What to build: some columns of one output, from about so many rows."""

    output: int
    columns: np.ndarray
    rows: float  # inf for all
    precision: Precision


@dataclass(frozen=True)
class CentredGram:
    """About `center`, the Hessian does not couple the weights and the intercept, whose entry is `mass`."""

    matrix: np.ndarray  # over `mass`, which keeps it inside float32's range whatever C is
    center: np.ndarray
    mass: float
    rows: int  # that were drawn


def centred_grams(
    problem: Attached, point: L1Point, patches: list[Patch], caution: float
) -> list[CentredGram]:
    """All in one pass."""
    design, rows = problem.design, in_small_blocks(problem.design.rows)
    precision = max(patch.precision for patch in patches)
    per_row = (precision, caution, point.duals, point.scores, problem.target, problem.cost)
    curvature, totals, costs = design.rows.each(_curvature, problem.loss, *per_row)
    totals, wanted = to_numpy(totals), np.zeros(len(totals))
    wanted[[patch.output for patch in patches]] = [patch.rows for patch in patches]
    floor = _LEAST_CURVATURE * (totals == 0)
    rates, least = (
        wanted / (totals + floor * to_numpy(costs)),
        (wanted / (_MOST_WEIGHT * rows.n_rows)).clip(0, 1),
    )
    operands = (*map(rows.place, (rates, least + (wanted == 0), floor)), curvature, problem.cost)
    weights, masses = design.rows.each(_drawn, *operands, design.positions)
    if resident_matrix(rows) is None and not rows.is_remote and wanted.sum() < rows.n_rows:
        drawn = rows.collect(weights)  # the other rows need not be read
        chosen = np.flatnonzero(drawn.any(1))
        if len(chosen):
            rows = rows.select(chosen)
            weights = rows.attach(drawn[chosen])
    masses = to_numpy(masses).tolist()
    wishes = [
        (one.output, rows.place(one.columns), one.precision, masses[one.output] or 1.0) for one in patches
    ]
    moments, *matrices = rows.scan(_grams, wishes, design.fit_intercept, weights)
    found = zip(patches, matrices, *moments, strict=True)
    return [_joined(to_numpy(matrix), masses[patch.output], parts) for patch, matrix, *parts in found]


def class_coupling(
    problem: Attached, scores: PerRow, patches: list[Patch], grams: list[CentredGram]
) -> np.ndarray:
    """The softmax's Hessian between different classes. Each class has its columns, and then its intercept."""
    rows, precision = in_small_blocks(problem.design.rows), max(patch.precision for patch in patches)
    wishes = [
        (rows.place(one.columns), rows.place(gram.center)) for one, gram in zip(patches, grams, strict=True)
    ]
    return to_numpy(
        rows.scan(_coupling, wishes, problem.design.fit_intercept, precision, scores, problem.cost)[0]
    )


def _joined(matrix: np.ndarray, mass: float, parts: list[tuple[float, np.ndarray, int]]) -> CentredGram:
    """Each block was centred on its own mean, so add the scatter of those means."""
    shares, centers, counts = (np.array(values) for values in zip(*parts, strict=True))
    center = shares @ centers / (shares.sum() or 1.0)
    if len(parts) > 1:
        scatter = like((centers - center) * np.sqrt(shares)[:, None], matrix)
        matrix = matrix + scatter.T.copy() @ scatter
    return CentredGram(matrix, center, mass, int(counts.sum()))


def _curvature(
    loss: Smooth,
    precision: Precision,
    caution: float,
    duals: Array,
    scores: Array,
    target: Array,
    cost: Array,
) -> tuple[Any, ...]:
    scores = cast(scores, "float64") if precision == "float64" else scores
    curvature = curvature_of(loss, caution, scores, duals, target, cost).reshape(len(scores), -1)
    return Keep(curvature), curvature.sum(0), cost.sum(0)


def _drawn(
    rates: Array, least: Array, floor: Array, curvature: Array, cost: Array, positions: Array
) -> tuple[Keep, Array]:
    """A row is drawn with a chance in proportion to its curvature, and weighted by the inverse."""
    xp, curvature = namespace(curvature), curvature + floor * cost.reshape(len(cost), -1)
    chances = xp.where(curvature > 0, curvature * rates, 0.0).clip(None, 1)
    weights = curvature * (uniforms(positions)[:, None] < chances) / xp.maximum(chances, least)
    return Keep(weights), weights.sum(0)


def _grams(
    block: Block, wishes: list[tuple[int, Array, Precision, float]], centred: bool, weights: Array
) -> tuple[Any, ...]:
    matrix, moments, grams = block.matrix(), [], []
    for output, columns, precision, mass in wishes:
        drawn = true_positions(weights[:, output] > 0)
        drawn = slice(None) if len(drawn) > _NEARLY_ALL * len(weights) else drawn
        shares, part = weights[drawn, output] / mass, block_of(columns_of(matrix[drawn], columns))
        share = float(shares.sum())
        center = cast(part.transpose_times(cast(shares * (centred / (share or 1.0)), precision)), "float64")
        grams.append(part.gram(cast(shares, precision), center))
        moments.append((share, to_numpy(center), len(shares)))
    return Gather(moments), *grams


def _coupling(
    block: Block,
    wishes: list[tuple[Array, Array]],
    has_intercept: bool,
    precision: Precision,
    scores: Array,
    cost: Array,
) -> tuple[Array]:
    xp, matrix, parts = namespace(scores), block.matrix(), []
    masses = cast(probabilities(cast(scores, "float64")) * xp.sqrt(cost)[:, None], precision)
    for output, (columns, center) in enumerate(wishes):
        values = block_of(columns_of(matrix, columns)).dense(precision)
        parts += [
            (values - like(center, values)) * masses[:, output, None],
            has_intercept * masses[:, output, None],
        ]
    spread = xp.concatenate(parts, axis=1)
    return (-cast(spread.T @ spread, "float64"),)
