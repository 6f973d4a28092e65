"""`solve`, the only way to fit: choose the method for a problem, run it, and certify what it returns."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from linlens.errors import InputError, NotSeparableError
from linlens.records.certificate import Certificate
from linlens.records.progress import listening, report_progress
from linlens.rows.threads import own_threads, parallel_map
from linlens.solve.batched.method import solve_batched, suits_batches
from linlens.solve.losses import HardMargin, MarginLoss
from linlens.solve.methods.coordinate import try_coordinates
from linlens.solve.methods.hard_margin import solve_hard_margin
from linlens.solve.methods.least_squares import solve_least_squares
from linlens.solve.methods.logistic import solve_logistic
from linlens.solve.methods.many_targets import solve_targets
from linlens.solve.methods.svm import solve_svm
from linlens.solve.methods.unpenalised import solve_unpenalised
from linlens.solve.newton import costs
from linlens.solve.penalties import NO_PENALTY, ElasticNet
from linlens.solve.problem import DEFAULT_MAX_ITER, DEFAULT_TOL, Problem, Request, Solution, Work
from linlens.solve.sparse.method import solve_sparse
from linlens.solve.verifier import Bounds, certificate_of, joint_certificate, upper_bound_alone

# A small problem is solved to rounding level unless `tol` was loosened, and a tiny one even then.
_SMALL_VALUES, _TINY_VALUES = 1 << 15, 1 << 11
# Where a row's curvature is this many times the penalty's, float32's rounding outweighs the penalty.
_STIFFEST_FLOAT32 = 1e8


def solve(
    problem: Problem,
    *,
    tol: float = DEFAULT_TOL,
    max_iter: int = DEFAULT_MAX_ITER,
    start: Solution | None = None,
    polish: bool = True,
    rough: bool = False,
) -> Solution:
    """With `polish`, small problems ignore a loose `tol`. Every class needs a row with some weight.

    A `rough` fit of the log loss stops on an estimate of its gap, and its certificate claims nothing.
    """
    size = math.prod(problem.design.rows.shape)
    polish = polish and size <= (_SMALL_VALUES if tol <= DEFAULT_TOL else _TINY_VALUES)
    if polish and problem.design.rows.on_device:  # so little arithmetic is all waiting there
        problem = replace(problem, design=problem.design.on_host())
    design, rows = problem.design, problem.design.rows
    request, read_before = Request(tol, max_iter, Work(), polish, rough=rough), rows.meter.rows_read
    if start is not None and np.isfinite(start.coef).all():
        request.start, request.theta = start, design.theta_of(start.coef, start.intercept)
    if problem.target.many and not isinstance(problem.penalty, ElasticNet):
        with rows.isolated():
            return solve_targets(problem, request, solve)
    try:
        with own_threads(), rows.isolated(), np.errstate(all="ignore"):
            parts, certificate = _solved(problem, request)
        coef = np.concatenate([part.coef for part in parts])
        intercept = np.concatenate([part.intercept for part in parts])
        if not (np.isfinite(coef).all() and np.isfinite(intercept).all()):
            raise FloatingPointError("the weights are not finite")
    except (FloatingPointError, OverflowError) as error:
        raise InputError(
            f"C={problem.C:g} times the squares of these features is beyond the range of float64; expected "
            "less than about 1e300, and columns of comparable size. Rescale the features, or lower C."
        ) from error
    request.work.passes = (rows.meter.rows_read - read_before) / rows.n_rows
    report_progress("Fitting", request.work.steps, request.work.steps)
    return Solution(
        coef,
        intercept,
        certificate,
        tuple(certificate_of(part.primal, part.dual, tol, request.exhausted) for part in parts),
        request.work,
        None if parts[0].multipliers is None else np.array([part.multipliers for part in parts]),
        problem.C,
        request.curvature,
    )


def _solved(problem: Problem, request: Request) -> tuple[list[Bounds], Certificate]:
    if problem.penalty == NO_PENALTY:
        bounds, status = solve_unpenalised(problem, request)
        return [bounds], upper_bound_alone(bounds, status)
    if isinstance(problem.penalty, ElasticNet):
        parts = solve_sparse(problem, request)
    elif problem.loss.numeric:
        parts = [solve_least_squares(problem, request)]
    elif isinstance(problem.loss, MarginLoss):
        parts = _one_against_rest(problem, request)
    else:
        parts = _logistic(problem, request)
    return parts, joint_certificate(parts, request.tol, request.exhausted)


def _logistic(problem: Problem, request: Request) -> list[Bounds]:
    if problem.cost.mean() * problem.design.spread > _STIFFEST_FLOAT32:
        problem = replace(problem, design=problem.design.exact())
    elif not request.polish:
        problem = replace(problem, design=problem.design.for_outputs(problem.target.outputs))
    if request.start is not None and request.start.C == problem.C:
        request.curvature = request.start.curvature
    if suits_batches(problem):
        found = solve_batched(problem, request)
        if request.rough or request.exhausted or all(each.gap <= request.tol for each in found):
            return found
        request.curvature = None
        if all(math.isfinite(each.primal) for each in found):
            coef, intercept = zip(*((each.coef, each.intercept) for each in found), strict=True)
            request.theta = problem.design.theta_of(np.concatenate(coef), np.concatenate(intercept))
        return solve_logistic(problem, request)
    alone = problem.target.outputs == 1 and problem.weights.ndim == 1
    if alone and request.start is None and not request.polish:
        (proved,) = try_coordinates(problem, [request])
        if proved is not None:
            return [proved]
    return solve_logistic(problem, request)


def _one_against_rest(problem: Problem, request: Request) -> list[Bounds]:
    """Two classes make one problem."""
    rows, start, count = problem.design.rows, request.start, problem.target.outputs
    hard = isinstance(problem.loss, HardMargin)
    requests = [replace(request, work=Work()) for _ in range(count)]
    if start is not None and request.theta is not None:
        for output, each in enumerate(requests):
            each.start, each.theta = start.part(output), request.theta[output : output + 1]
    results: list[Bounds | None] = [None] * count
    if suits_batches(problem):
        found = solve_batched(problem, request)
        results = [each if each.gap <= request.tol or request.exhausted else None for each in found]
        for each in requests:
            each.work.steps = request.work.steps
    elif not (hard or request.polish or (start is not None and start.C == problem.C)):
        results = try_coordinates(problem, requests)
    method = solve_hard_margin if hard else solve_svm

    def fit_one_of_many(output: int) -> None:
        try:
            with listening(None):
                results[output] = method(problem.against_rest(output), requests[output])
        except NotSeparableError as error:
            raise NotSeparableError(
                f"Class number {output} against the rest: {error}", error.witness
            ) from None
        report_progress("Fitting", count - results.count(None), count)

    if count == 1:
        results = [results[0] or method(problem, requests[0])]
    parallel_map(
        fit_one_of_many, [k for k in range(count) if results[k] is None], only_if=costs.worth_threads(rows)
    )
    request.work.steps = max(each.work.steps for each in requests)
    request.work.product_flops += sum(each.work.product_flops for each in requests)
    request.work.gram_flops += sum(each.work.gram_flops for each in requests)
    return [bounds for bounds in results if bounds is not None]
