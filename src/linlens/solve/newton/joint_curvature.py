"""The whole multinomial Hessian, across classes, for problems where that is cheap."""

from __future__ import annotations

from functools import partial

from linlens.rows import Block, Rows
from linlens.rows.arrays import Array, cast, namespace
from linlens.solve.losses.log_loss import Softmax, probabilities
from linlens.solve.newton import costs
from linlens.solve.newton.cholesky import Cholesky, factor
from linlens.solve.newton.curvature import Curvature
from linlens.solve.newton.objective import Objective, Point

_WIDEST = 2048
# Each row is copied once for each class, so this many values bound a block's memory.
_MOST_VALUES = 1 << 22


def joint_seconds(rows: Rows, outputs: int) -> float:
    side = outputs * (rows.n_features + 1)
    if side > _WIDEST or rows.n_rows * side > _MOST_VALUES or rows.is_sparse:
        return float("inf")
    return costs.dense_factor_seconds(rows.n_rows, side, side)


def joint_curvature(objective: Objective, point: Point) -> Curvature:
    rows, xp, (outputs, width) = objective.rows, namespace(point.theta), point.theta.shape
    (hessian,) = rows.scan(_hessian, objective.design.fit_intercept, point.scores, *objective.data)
    ridge = xp.zeros_like(point.theta) + objective.ridge
    ridge[:, -1] = 0
    # Moving all classes together has no curvature. Give it some: no gradient points that way.
    level = hessian.diagonal().reshape(outputs, width).mean(0) / outputs
    hessian += xp.tile(xp.diag(level), (outputs, outputs))
    objective.work.gram_flops += len(hessian) ** 2 * (rows.n_rows + len(hessian) / 3)
    cholesky = factor(hessian, ridge.ravel(), penalised=objective.ridge > 0)
    assert cholesky is not None  # float64 always factors
    seconds = joint_seconds(rows, outputs)
    return Curvature(partial(_solve, cholesky), 0 * ridge[:, :-1], len(hessian) ** 2, seconds)


def _solve(cholesky: Cholesky, gradient: Array) -> Array:
    result = cholesky.solve(gradient.ravel()).reshape(gradient.shape)
    return result - result.mean(0)


def _hessian(block: Block, intercept: bool, scores: Array, labels: Array, cost: Array) -> tuple[Array]:
    xp, scores = namespace(scores), cast(scores, "float64")
    X = xp.concatenate([block.dense("float64"), xp.ones_like(cost)[:, None] * intercept], axis=1)
    masses = probabilities(scores) * xp.sqrt(cost)[:, None]
    spread = (masses[:, :, None] * X[:, None, :]).reshape(len(X), -1)
    hessian = -(spread.T @ spread)
    curvature, width = Softmax().curvature(scores, labels, cost), X.shape[1]
    for output in range(scores.shape[1]):
        own = slice(output * width, (output + 1) * width)
        hessian[own, own] = X.T @ (X * curvature[:, output, None])
    return (hessian,)
