"""The losses' Hessian on some columns of each output, from rows that are drawn by their curvature."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from linlens.rows import Block, PerRow
from linlens.rows.arrays import Array, Precision, cast, like, namespace, to_numpy
from linlens.rows.blocks import block_of
from linlens.rows.reductions import columns_of
from linlens.rows.threads import parallel_map
from linlens.rows.views.affine import gram_about_mean
from linlens.rows.views.rescaled import in_small_blocks
from linlens.solve.l1.objective import L1Objective
from linlens.solve.l1.working_set import on_columns
from linlens.solve.losses.log_loss import probabilities
from linlens.solve.newton.curvature import draw_rows
from linlens.solve.problem import Attached


@dataclass(frozen=True, eq=False)
class Patch:
    """What to build: some columns of one output, from about so many rows."""

    output: int
    columns: np.ndarray
    rows: float
    precision: Precision


@dataclass(frozen=True)
class CentredGram:
    """About `center`, the Hessian does not couple the weights and the intercept, whose entry is `mass`."""

    matrix: np.ndarray  # over `mass`, which keeps it inside float32's range whatever C is
    center: np.ndarray
    mass: float
    picks: np.ndarray  # the rows that were drawn
    weights: np.ndarray


def centred_grams(objective: L1Objective, curvature: PerRow, patches: list[Patch]) -> list[CentredGram]:
    design, rows = objective.problem.design, objective.problem.design.rows
    sizes = np.zeros(len(objective.thresholds))
    sizes[[patch.output for patch in patches]] = [patch.rows for patch in patches]
    samples = draw_rows(design, curvature, sizes)

    def gram_of(patch: Patch) -> CentredGram:
        picks, weights = samples[patch.output]
        part = rows if len(picks) == rows.n_rows else rows.select(picks)
        part, mass = on_columns(part, patch.columns, patch.precision), weights.sum()
        matrix, center = gram_about_mean(part, cast(weights / mass, patch.precision), design.fit_intercept)
        return CentredGram(to_numpy(matrix), to_numpy(center), mass, picks, weights)

    objective.work.gram_flops += sum(len(samples[one.output][0]) * len(one.columns) ** 2 for one in patches)
    return parallel_map(gram_of, patches, only_if=not rows.on_device and not rows.is_remote)


def class_coupling(
    problem: Attached, scores: PerRow, patches: list[Patch], grams: list[CentredGram]
) -> np.ndarray:
    """The softmax's Hessian between different classes. Each class has its columns, and then its intercept."""
    rows, precision = in_small_blocks(problem.design.rows), max(patch.precision for patch in patches)
    wanted = [(rows.place(a.columns), rows.place(b.center)) for a, b in zip(patches, grams, strict=True)]
    mass = sum(gram.mass for gram in grams)  # which keeps the sums inside float32's range
    arguments = (wanted, problem.design.fit_intercept, precision, mass, scores, problem.cost)
    return np.multiply(to_numpy(rows.scan(_coupling, *arguments)[0]), -mass, dtype=np.float64)


def _coupling(
    block: Block,
    wanted: list[Any],
    intercept: bool,
    precision: Precision,
    mass: float,
    scores: Array,
    cost: Array,
) -> tuple[Array]:
    xp, matrix, parts = namespace(scores), block.matrix(), []
    masses = cast(probabilities(cast(scores, "float64")) * xp.sqrt(cost / mass)[:, None], precision)
    for output, (columns, center) in enumerate(wanted):
        values, own = block_of(columns_of(matrix, columns)).dense(precision), masses[:, output, None]
        parts += [(values - like(center, values)) * own, intercept * own]
    spread = xp.concatenate(parts, axis=1)
    return (spread.T @ spread,)
