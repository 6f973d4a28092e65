"""An L1 or elastic-net fit: proximal Newton steps until the gap can be proved."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from linlens.rows.arrays import Array, to_numpy
from linlens.rows.views.affine import weighted_sum
from linlens.solve.l1.mending import forecast, mended
from linlens.solve.l1.objective import L1Objective, L1Point
from linlens.solve.l1.proximal_newton import ProximalNewton
from linlens.solve.l1.working_set import narrowed, widened, worth_copying
from linlens.solve.minimize import Batch, Iterate, minimize
from linlens.solve.null_model import null_theta
from linlens.solve.penalties import ElasticNet
from linlens.solve.problem import Problem, Request
from linlens.solve.products import column_sizes
from linlens.solve.proof import accurate_products, prove
from linlens.solve.rounding import UNIT
from linlens.solve.verifier import Bounds

_POLISHED_VIOLATION, _POLISHING_PATIENCE = 1e-11, 2
_VALUE_NOISE = 1e-14  # a smaller relative fall is no gain
# With more columns than rows, a fit first follows a path of C in steps of this ratio, each to that gap.
_PATH_RATIO, _PATH_GAP = 5.0, 0.7
# A copy of some columns is left once its gap is this share of what the whole problem's was.
_COPY_PROGRESS, _MOST_COPIES = 0.1, 30
# For a goal below the first number, float32 products are taken afresh in float64 at a gap of the second.
_FINEST_FLOAT32_GOAL, _REFRESHING_GAP = 2e-5, 0.01
# A proof costs several steps, so it is tried only once the estimated gap has this much room.
_HEADROOM = 0.6
# A failed proof lowers the goal by this factor.
_TIGHTENING = 0.3
_MOST_PROOFS = 6
# Duals are mended once their forecast gap is this share of the goal. Each failure asks for that much more.
_MENDING_ROOM, _AFTER_FAILURE = 0.4, 0.3
_CENTRING_ROWS = 128
# A threshold is lowered by this many roundings of the terms of its gradient, and at most by that share.
_ROUNDINGS, _MOST_SLACK = 8, 0.9


def solve_l1(problem: Problem, request: Request) -> list[Bounds]:
    (objective, point), rows = _start(problem, request), problem.design.rows
    if request.theta is None and rows.n_rows < rows.n_features:
        point = objective.at(_along_path(problem, objective, point, request))
    model, goals = ProximalNewton(objective), np.full(len(point.losses), _HEADROOM * request.tol)
    exact, best = replace(objective, precision="float64"), list[Bounds]()
    if objective.precision == "float32" and goals[0] < _FINEST_FLOAT32_GOAL:
        point = exact.at(_descend(model, point, np.maximum(goals, _REFRESHING_GAP), request).theta)
    mends = len(point.theta) == 1 and rows.in_memory and not (rows.on_device or request.polish)
    for attempt in range(_MOST_PROOFS):
        point = _descend(model, point, goals, request, mends and not attempt)
        if request.polish:
            batch = Batch(np.where(np.isfinite(goals), _POLISHED_VIOLATION, np.inf), _POLISHING_PATIENCE)
            point = _steps(model, point, batch, request, polish=True)
        found = _proved(model.objective, point, request)
        best = [min(pair, key=lambda bounds: bounds.gap) for pair in zip(found, best or found, strict=True)]
        unproved = np.array([bounds.gap > request.tol for bounds in best])
        if not unproved.any() or request.exhausted:
            break
        goals = np.where(unproved, _TIGHTENING * goals, np.inf)
        model = ProximalNewton(_with_slack(exact, point)) if attempt >= 1 else model
        point = replace(model.objective, precision="float64").at(point.theta)
        if attempt >= 1 and found[0].accurate:
            weights = problem.design.weights_of(point.theta)
            gradient = accurate_products(objective.problem, *weights, point.duals)[1]
            point = model.objective.point(point.theta, point.losses, gradient, point.scores, point.duals)
    return best


def _along_path(problem: Problem, objective: L1Objective, point: L1Point, request: Request) -> np.ndarray:
    """A jump to a large C would fill more columns than there are rows, which the lasso empties one by one."""
    theta, goals = point.theta, np.full(len(point.losses), _PATH_GAP)
    steepest = np.clip(point.violation.max() / objective.penalty.l1_ratio, 1, 1e30)
    for power in range(int(np.log(steepest) / np.log(_PATH_RATIO)) - 1, 0, -1):
        easier = replace(objective, problem=replace(problem, C=problem.C / _PATH_RATIO**power).attached())
        theta = _descend(ProximalNewton(easier), easier.at(theta), goals, request).theta
    return theta


def _descend(
    model: ProximalNewton, point: L1Point, goals: np.ndarray, request: Request, mends: bool = False
) -> L1Point:
    """On copies of a few columns while those will do, and otherwise on all."""
    objective = model.objective
    for _ in range(_MOST_COPIES):
        columns = None if request.exhausted else worth_copying(objective, point)
        if columns is None or ((gaps := objective.estimate(point)[0]) <= goals).all():
            break
        narrow, start = narrowed(objective, point, columns)
        is_whole = not np.delete(point.violation[:, :-1], columns, axis=1).any()
        enough = np.maximum(goals / 2, 0 if is_whole else _COPY_PROGRESS * np.minimum(gaps, 1))
        end = _steps(ProximalNewton(narrow), start, Batch(enough), request)
        point, before = widened(objective, point, end, columns), point.values
        if not (point.values < before * (1 - _VALUE_NOISE)).any():
            break
    return _steps(model, point, Batch(goals), request, mends=mends)


def _steps(
    model: ProximalNewton,
    point: L1Point,
    batch: Batch,
    request: Request,
    polish: bool = False,
    mends: bool = False,
) -> L1Point:
    objective, model.batch, goal, room = model.objective, batch, float(batch.goal[0]), _MENDING_ROOM
    start, step = _measured(objective, polish, point), partial(_step, objective, polish)
    batch.update(start)
    for iterate in minimize(start, model, step, batch, request.work, request.max_steps):
        before, point, gram = point, iterate.point, model.single_gram if mends else None
        if gram is None or not (batch.running.all() and iterate.length[0] == 1):
            continue
        if forecast(before, point, gram, objective.problem.design.rows.n_rows) <= room * goal:
            if found := mended(objective, point, gram, goal):
                return found
            room *= _AFTER_FAILURE
    return point


def _step(objective: L1Objective, polish: bool, iterate: Iterate[L1Point], step: Array) -> Iterate[L1Point]:
    point, lengths = objective.move(iterate.point, step)
    moved = _measured(objective, polish, point)
    # Only a whole step puts weights at exactly zero, so one that was cut is not the last while it gains.
    unfinished = (lengths < 1) & (point.values < iterate.value * (1 - _VALUE_NOISE))
    return replace(moved, gap=np.where(unfinished, np.inf, moved.gap), length=lengths)


def _measured(objective: L1Objective, polish: bool, point: L1Point) -> Iterate[L1Point]:
    worst = point.violation.reshape(len(point.values), -1).max(1)
    return Iterate(point, point.values, worst if polish else objective.estimate(point)[0] * (worst > 0))


def _start(problem: Problem, request: Request) -> tuple[L1Objective, L1Point]:
    """For each problem, the request's start if that beats the model without features."""
    attached, penalty = problem.attached(), problem.penalty
    assert isinstance(penalty, ElasticNet)
    theta, center = null_theta(attached), np.append(_center(problem), 0)
    thresholds = np.full(theta.shape, penalty.l1_ratio)
    thresholds[:, -1] = 0
    objective = L1Objective(attached, penalty, thresholds, center, problem.design.precision, request.work)
    null = objective.at(theta)
    if request.theta is None:
        return objective, null
    warm = objective.at(to_numpy(request.theta))
    better = warm.values < null.values
    return objective, warm if better.all() else objective.at(np.where(better[:, None], warm.theta, theta))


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


def _proved(objective: L1Objective, point: L1Point, request: Request) -> list[Bounds]:
    problem, theta, scale = objective.problem, point.theta.copy(), objective.estimate(point)[1]
    if problem.loss.coupled:
        theta[:, -1] -= theta[:, -1].mean()
        if not objective.penalty.strength:
            theta[:, :-1] -= _middle(theta[:, :-1])
    weights = problem.design.weights_of(theta)
    # Scaling the duals by `1 - m` adds about `m * slope + m^2` to the gap.
    slope = objective.penalty.l1_ratio * objective.by_problem(abs(theta[:, :-1])) / point.values
    for _ in range(2):
        objective.work.product_flops += 2 * problem.design.rows.product_flops * len(theta)
        bounds = prove(problem, *weights, point.duals, request.tol, scale)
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


def _with_slack(objective: L1Objective, point: L1Point) -> L1Objective:
    """Aim a column like a timestamp inside its threshold, by more than rounding moves its gradient.

    That costs its tiny weight times the slack, where crossing the threshold would scale all the duals down.
    """
    noise = _ROUNDINGS * UNIT * column_sizes(objective.problem.design, point.duals)
    thresholds = objective.thresholds.copy()
    thresholds[:, :-1] -= np.minimum(noise, _MOST_SLACK * thresholds[:, :-1])
    return replace(objective, thresholds=thresholds)
