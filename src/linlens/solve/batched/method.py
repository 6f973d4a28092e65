"""When problems are solved in a batch, and their proofs. The methods for one problem finish what is left."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from linlens.rows import PerRow
from linlens.rows.arrays import Array
from linlens.solve.batched.factors import SAMPLE_VALUES
from linlens.solve.batched.softmax import descend_softmax
from linlens.solve.batched.svm import Rounds
from linlens.solve.batched.two_class import descend_together
from linlens.solve.losses import HardMargin, MarginLoss
from linlens.solve.methods.logistic import POLISHED_DECREMENT, smooth_objective
from linlens.solve.methods.svm import starting_sigma, warm_multipliers
from linlens.solve.newton import costs
from linlens.solve.newton.factors import WIDEST_GRAM
from linlens.solve.newton.objective import Objective
from linlens.solve.null_model import null_theta
from linlens.solve.penalties import L2Penalty
from linlens.solve.problem import Attached, Problem, Request
from linlens.solve.proof import prove, unproved
from linlens.solve.verifier import Bounds

# The steps aim at this share of `tol`, and after a failed proof, in float64, at that one.
_HEADROOMS = (0.7, 0.1)
_FINEST_FLOAT32_GAP = 1e-8
# Balancing many classes' duals widens the gap, and their proof costs many steps.
_ROOM_TO_BALANCE = 0.4
# With this many classes, a call for each costs more than its arithmetic, unless factors are wider than that.
_MANY_CLASSES, _NARROW_FACTOR = 128, 128
# Two-class problems hold about a dozen arrays of this many values, so more of them take turns.
_MOST_SCORES, _FEWEST_TOGETHER = 1 << 24, 16
# Beyond this many steps, a problem is better served by its own method, which has more remedies.
_MOST_STEPS = 400
_DIRECT_SIGMA = 1e15  # stands for infinity

Descend = Callable[[Objective, Array, float, Request], tuple[Array, PerRow]]


def suits_batches(problem: Problem) -> bool:
    """Whether the factors are built in batches too, as on a device and for very many classes."""
    rows, outputs = problem.design.rows, problem.target.outputs
    if problem.penalty != L2Penalty() or problem.loss.numeric or isinstance(problem.loss, HardMargin):
        return False
    if rows.is_sparse or rows.is_remote or min(rows.shape) > WIDEST_GRAM or not _samples_that_fit(problem):
        return False
    narrow = rows.n_features <= _NARROW_FACTOR or not costs.factors_fit(rows, outputs)
    return rows.on_device or (problem.loss.coupled and outputs >= _MANY_CLASSES and narrow)


def solve_batched(problem: Problem, request: Request, outputs: list[int]) -> list[Bounds]:
    """Bounds for each independent problem of these outputs. They may fall short of `tol`."""
    if problem.loss.coupled:
        design = replace(problem.design, rows=problem.design.rows.for_scores(len(outputs)))
        attached = replace(problem, design=design).attached()
        return _attempts(attached, descend_softmax, request, 1.0 if request.rough else _ROOM_TO_BALANCE)
    if problem.target.outputs == 1:
        return _two_class(problem, None, request)
    together = max(_MOST_SCORES // len(problem.target), _FEWEST_TOGETHER)
    together = min(together, _samples_that_fit(problem)) if suits_batches(problem) else together
    found, before, steps = list[Bounds](), request.work.steps, 0
    for turn in np.array_split(outputs, -(-len(outputs) // together)):
        request.work.steps = before
        found += _two_class(problem, turn.tolist(), request)
        steps = request.work.steps = max(steps, request.work.steps)
    return found


def _samples_that_fit(problem: Problem) -> int:
    n_rows, width = problem.design.rows.shape
    return SAMPLE_VALUES // (min(n_rows, costs.ROWS_PER_FEATURE * width) * width)


def _two_class(problem: Problem, outputs: list[int] | None, request: Request) -> list[Bounds]:
    design, loss, attached = problem.design, problem.loss, problem.attached(outputs)
    if request.theta is not None and outputs is not None:
        request = replace(request, theta=request.theta[outputs])
    if not (isinstance(loss, MarginLoss) and suits_batches(problem)):
        return _attempts(attached, descend_together, request)
    warm, count = warm_multipliers(problem, request.start), len(outputs or [0])
    multipliers = np.zeros((design.rows.n_rows, 1)) if warm is None else warm[outputs or [0]].T
    cost = problem.cost if problem.cost.ndim == 1 else problem.cost.max(1)
    sigma = np.full(count, min(starting_sigma(design, loss, cost, warm is not None), _DIRECT_SIGMA))
    rounds = Rounds(loss, design.rows.place(sigma), design.rows.attach(multipliers))
    request = replace(request, theta=design.zeros(count)) if request.theta is None else request
    return _attempts(attached, rounds.descend, request)


def _attempts(problem: Attached, descend: Descend, request: Request, room: float = 1.0) -> list[Bounds]:
    design, limited = problem.design, replace(request, max_steps=min(request.max_steps, _MOST_STEPS))
    theta = design.rows.place(null_theta(problem)) if request.theta is None else request.theta
    first = design if request.tol >= _FINEST_FLOAT32_GAP else design.exact()
    for stepping, headroom in zip((first, design.exact()), _HEADROOMS, strict=True):
        goal = room * min(headroom * request.tol, POLISHED_DECREMENT if request.polish else 1.0)
        objective = replace(smooth_objective(problem, request.work), design=stepping)
        theta, duals = descend(objective, theta, goal, limited)
        limited.theta, request.curvature = theta, limited.curvature
        if request.rough and problem.loss.coupled:
            return unproved(problem, *design.weights_of(theta))
        objective.count_products(2, theta)
        bounds = prove(problem, *design.weights_of(theta), duals, request.tol)
        del duals  # the next attempt needs its room
        gaps = [each.gap for each in bounds]
        if max(gaps) <= request.tol or limited.exhausted or math.inf in gaps:
            break
    return bounds
