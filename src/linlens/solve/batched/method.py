"""When the batched methods are tried, and their proofs. The general methods finish what they leave."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from linlens.rows import Keep, PerRow
from linlens.rows.arrays import Array
from linlens.solve.batched.factors import SAMPLE_VALUES
from linlens.solve.batched.rounds import Rounds
from linlens.solve.batched.softmax import descend_softmax
from linlens.solve.batched.two_class import descend_two_class
from linlens.solve.losses import HardMargin, MarginLoss
from linlens.solve.methods.logistic import POLISHED_DECREMENT, prior_theta, smooth_objective
from linlens.solve.methods.svm import starting_sigma, warm_multipliers
from linlens.solve.newton import costs
from linlens.solve.newton.factors import WIDEST_GRAM
from linlens.solve.penalties import L2Penalty
from linlens.solve.problem import Attached, Problem, Request
from linlens.solve.proof import prove, unproved
from linlens.solve.sparse.null_model import null_intercepts
from linlens.solve.verifier import Bounds

# The steps aim at this share of `tol`, and after a failed proof, in float64, at that one.
HEADROOMS = (0.7, 0.1)
FINEST_FLOAT32_GAP = 1e-8
# Balancing many classes' duals widens the gap, and their proof costs many steps.
_ROOM_TO_BALANCE = 0.4
# With this many classes, a call for each costs more than its arithmetic, unless factors are wider than that.
_MANY_CLASSES, _NARROW_FACTOR = 128, 128
# Two-class problems hold about a dozen arrays of this many values, so more of them take turns.
_MOST_SCORES = 1 << 25
_FEWEST_ROWS_PER_FEATURE = 3
# Beyond this many steps, a problem is better served by the general method, which has more remedies.
_MOST_STEPS = 400
_DIRECT_SIGMA = 1e15  # stands for infinity


def suits_batches(problem: Problem) -> bool:
    rows, outputs = problem.design.rows, problem.target.outputs
    if problem.penalty != L2Penalty() or problem.loss.numeric or isinstance(problem.loss, HardMargin):
        return False
    if rows.is_sparse or rows.is_remote or min(rows.shape) > WIDEST_GRAM or not _together(problem):
        return False
    if rows.on_device:
        return True
    many = problem.loss.coupled and outputs >= _MANY_CLASSES
    return many and (rows.n_features <= _NARROW_FACTOR or not costs.factors_fit(rows, outputs))


def solve_batched(problem: Problem, request: Request) -> list[Bounds]:
    """Bounds for each independent problem, which may fall short of `tol`."""
    if problem.loss.coupled:
        return _softmax(problem, request)
    if problem.target.outputs == 1:
        return _two_class(problem, None, request)
    found, steps, count = list[Bounds](), 0, problem.target.outputs
    for turn in np.array_split(np.arange(count), -(-count // _together(problem))):
        request.work.steps = 0
        found += _two_class(problem, turn.tolist(), request)
        steps = request.work.steps = max(steps, request.work.steps)
    return found


def _together(problem: Problem) -> int:
    """How many outputs have room for samples of their own."""
    n_rows, width = problem.design.rows.shape
    fitting = SAMPLE_VALUES // (min(n_rows, _FEWEST_ROWS_PER_FEATURE * width) * width)
    return min(fitting, max(_MOST_SCORES // n_rows, 1))


def _attempts(attached: Attached, request: Request) -> list[tuple[Attached, float]]:
    exact = replace(attached, design=attached.design.exact())
    first = attached if request.tol >= FINEST_FLOAT32_GAP else exact
    goals = [min(share * request.tol, POLISHED_DECREMENT if request.polish else 1.0) for share in HEADROOMS]
    return list(zip((first, exact), goals, strict=True))


def _softmax(problem: Problem, request: Request) -> list[Bounds]:
    design = problem.design
    design = replace(design, rows=design.rows.for_scores(problem.target.outputs))
    attached, limited = replace(problem, design=design).attached(), _limited(request)
    theta = prior_theta(problem) if request.theta is None else request.theta
    for stepping, goal in _attempts(attached, request):
        aim = goal if request.rough else _ROOM_TO_BALANCE * goal
        theta, duals = descend_softmax(smooth_objective(stepping, request.work), theta, aim, limited)
        limited.theta, request.curvature = theta, limited.curvature
        weights = design.weights_of(theta)
        if request.rough:
            return unproved(attached, *weights)
        bounds = prove(attached, *weights, duals, request.tol)
        del duals  # the next attempt needs its room
        if bounds[0].gap <= request.tol or limited.exhausted:
            break
    return bounds


def _two_class(problem: Problem, outputs: list[int] | None, request: Request) -> list[Bounds]:
    design, rows, loss = problem.design, problem.design.rows, problem.loss
    attached, limited = problem.attached(outputs), _limited(request)
    data = rows.each(_as_columns, attached.target, attached.cost)
    if request.theta is not None:
        theta = request.theta if outputs is None else request.theta[outputs[0] : outputs[-1] + 1]
    else:
        intercepts = null_intercepts(attached) * loss.probabilistic  # an SVM starts from zero
        theta = rows.place(np.column_stack([np.zeros((len(intercepts), rows.n_features)), intercepts]))
    rounds = None
    if isinstance(loss, MarginLoss):
        warm = warm_multipliers(problem, request.start)
        multipliers = np.zeros((rows.n_rows, 1)) if warm is None else warm[outputs or [0]].T
        cost = problem.cost if problem.cost.ndim == 1 else problem.cost.max(1)
        sigma = np.full(len(theta), min(starting_sigma(design, loss, cost, warm is not None), _DIRECT_SIGMA))
        rounds = Rounds.first(rows, loss, rows.place(sigma), rows.attach(multipliers), data[1])
    for stepping, goal in _attempts(attached, request):
        objective = replace(smooth_objective(stepping, request.work), data=data)
        theta, duals, rounds = descend_two_class(objective, theta, rounds, goal, limited)
        weights = design.weights_of(theta)
        bounds = prove(attached, *weights, _like_target(attached, duals, len(theta)), request.tol)
        gaps = [each.gap for each in bounds]
        if max(gaps) <= request.tol or limited.exhausted or math.inf in gaps:
            break
    return bounds


def _limited(request: Request) -> Request:
    return replace(request, max_steps=min(request.max_steps, _MOST_STEPS))


def _as_columns(*per_row: Array) -> tuple[Keep, ...]:
    return tuple(Keep(values.reshape(len(values), -1)) for values in per_row)


def _like_target(attached: Attached, duals: PerRow, count: int) -> PerRow:
    return duals if count > 1 else attached.design.rows.each(_only_column, duals)[0]


def _only_column(values: Array) -> tuple[Keep]:
    return (Keep(values[:, 0]),)
