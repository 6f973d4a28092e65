"""Descend until the gap can be proved, with more precision after each proof that fails."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from linlens.rows.arrays import to_numpy
from linlens.rows.blocks import compiled_block
from linlens.rows.views.affine import weighted_sum
from linlens.solve.null_model import null_intercepts, null_losses
from linlens.solve.penalties import ElasticNet
from linlens.solve.problem import Problem, Request
from linlens.solve.products import column_sizes
from linlens.solve.proof import accurate_products, prove
from linlens.solve.rounding import UNIT
from linlens.solve.sparse.descent import Descent
from linlens.solve.sparse.estimate import GapEstimate
from linlens.solve.sparse.point import Composite, SparsePoint
from linlens.solve.verifier import Bounds

# A proof costs several steps, so it is tried only once the estimated gap has this much room.
_HEADROOM = 0.6
# A failed proof lowers the goal by this factor.
_TIGHTENING = 0.3
_MOST_PROOFS = 6
_CENTRING_ROWS = 128
# This share of `tol` is spent on scaling the duals down further, in case the gradient is not quite right.
_INSURANCE = 0.25
# A threshold is lowered by this many roundings of the terms of its gradient, and at most by that share.
_ROUNDINGS, _MOST_SLACK = 8, 0.9


def solve_sparse(problem: Problem, request: Request) -> list[Bounds]:
    objective, point = _start(problem, request)
    descent = Descent(objective, request, mends=not (request.polish or problem.loss.coupled))
    goals, exact = (
        np.full(len(point.losses), _HEADROOM * request.tol),
        replace(objective, precision="float64"),
    )
    best: list[Bounds] = []
    for attempt in range(_MOST_PROOFS):
        point, guess = descent.run(point, goals)
        found = _proved(descent.objective, point, guess, request)
        best = [min(pair, key=lambda bounds: bounds.gap) for pair in zip(found, best or found, strict=True)]
        unproved = np.array([bounds.gap > request.tol for bounds in best])
        if not unproved.any() or request.exhausted:
            break
        goals, point = np.where(unproved, _TIGHTENING * goals, np.inf), exact.at(point.theta)
        if attempt >= 1:
            descent = Descent(_with_slack(exact, point), request, mends=False)
        if attempt >= 1 and found[0].accurate:
            weights = problem.design.weights_of(point.theta)
            point = replace(point, gradient=accurate_products(objective.problem, *weights, point.duals)[1])
    return best


def _start(problem: Problem, request: Request) -> tuple[Composite, SparsePoint]:
    """For each problem, the request's start if that beats the model without features."""
    assert isinstance(problem.penalty, ElasticNet)
    attached = problem.attached()
    intercepts = null_intercepts(attached)
    theta = np.column_stack([np.zeros((len(intercepts), problem.design.rows.n_features)), intercepts])
    thresholds = np.full(theta.shape, problem.penalty.l1_ratio)
    thresholds[:, -1] = 0
    objective = Composite(
        attached, problem.penalty, thresholds, _center(problem), problem.design.precision, request.work
    )
    if request.theta is not None:
        warm = objective.at(to_numpy(request.theta))
        better = objective.values(warm) < null_losses(attached)
        if better.all():
            return objective, warm
        theta = np.where(better[:, None], warm.theta, theta)
    return objective, objective.at(theta)


def _center(problem: Problem) -> np.ndarray:
    design, rows = problem.design, problem.design.rows
    if not design.fit_intercept:
        return np.zeros(rows.n_features)
    # It only guides the steps, so a few rows will do, at even intervals of the total weight.
    total = np.cumsum(problem.weights.reshape(rows.n_rows, -1).sum(1))
    marks = total[-1] * (np.arange(_CENTRING_ROWS) + 0.5) / _CENTRING_ROWS
    picks, counts = np.unique(np.searchsorted(total, marks), return_counts=True)
    picked = rows.select(picks)
    return to_numpy(picked.scan(weighted_sum, picked.attach(counts / _CENTRING_ROWS))[0])


def _proved(objective: Composite, point: SparsePoint, found: GapEstimate, request: Request) -> list[Bounds]:
    problem, theta, rows = objective.problem, point.theta.copy(), objective.problem.design.rows
    if not rows.is_sparse:
        rows = rows.transformed(
            compiled_block, rows.n_features, is_sparse=False, values_per_row=rows.values_per_row
        )
        problem = replace(problem, design=replace(problem.design, rows=rows))
    if problem.loss.coupled:
        theta[:, -1] -= theta[:, -1].mean()
        if not objective.penalty.strength:
            theta[:, :-1] -= _middle(theta[:, :-1])
    weights = problem.design.weights_of(theta)
    # Scaling the duals by `1 - m` adds about `m * slope + m^2` to the gap.
    slope = objective.penalty.l1_ratio * objective.by_problem(abs(theta[:, :-1])) / objective.values(point)
    spent = _INSURANCE * np.minimum(request.tol, found.gap)
    scale = found.scale * (1 - spent / (slope + np.sqrt(spent) + UNIT))
    for _ in range(2):
        objective.work.product_flops += 2 * rows.product_flops * len(theta)
        bounds = prove(problem, *weights, found.duals, request.tol, scale)
        # Where the verifier had to scale them further, it paid with that share of the whole objective.
        lost, gaps = np.array([(1 - each.share, each.gap) for each in bounds]).T
        hopeful = gaps - lost + lost * (slope + lost) <= (gaps / 2 if request.exhausted else request.tol)
        if not (hopeful & (gaps > request.tol)).any():
            break
        scale = scale * (1 - lost)
    return bounds


def _middle(W: np.ndarray) -> np.ndarray:
    """Of each column. A softmax ignores what a column's weights share, and L1 is least about their median.

    An even number of classes has two. The one nearer the mean leaves the same zero wherever the fit began.
    """
    ordered = np.sort(W, axis=0)
    low, high = ordered[(len(W) - 1) // 2], ordered[len(W) // 2]
    return np.where(W.mean(0) <= (low + high) / 2, low, high)


def _with_slack(objective: Composite, point: SparsePoint) -> Composite:
    """Aim a column like a timestamp inside its threshold, by more than rounding moves its gradient.

    That costs its tiny weight times the slack, where crossing the threshold would scale all the duals down.
    """
    noise = _ROUNDINGS * UNIT * column_sizes(objective.problem.design, point.duals)
    thresholds = objective.thresholds.copy()
    thresholds[:, :-1] -= np.minimum(noise, _MOST_SLACK * thresholds[:, :-1])
    return replace(objective, thresholds=thresholds)
