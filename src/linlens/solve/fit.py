"""One call for every loss: choose the method, run it, and certify the result."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from linlens.errors import InputError, NotSeparableError
from linlens.records.progress import listening, report_progress
from linlens.rows.threads import own_threads, parallel_map
from linlens.solve.bounds import Bounds, certificate_of
from linlens.solve.design import Design
from linlens.solve.hard_margin import solve_hard_margin
from linlens.solve.logistic import solve_logistic
from linlens.solve.problem import DEFAULT_MAX_ITER, DEFAULT_TOL, Request, Solution, Task, Work
from linlens.solve.svm import solve_svm
from linlens.solve.unpenalised import solve_unpenalised


def solve(
    design: Design,
    task: Task,
    C: float,
    *,
    tol: float = DEFAULT_TOL,
    max_iter: int = DEFAULT_MAX_ITER,
    start: Solution | None = None,
    polish: bool = True,
) -> Solution:
    """Minimise `0.5 ||w||^2 + C * sum(weight * loss)`. With `polish`, small problems ignore a loose `tol`."""
    empty = np.flatnonzero(np.bincount(task.labels, task.weights, task.n_classes) == 0)
    if len(empty):
        raise InputError(
            f"Class number {empty[0]} has no training row with a positive weight; expected at least one of "
            "every class. Drop that class, or give it rows."
        )
    rows, work = design.rows, Work()
    request = Request(tol, max_iter, work, polish=polish and design.is_small)
    if start is not None and np.isfinite(start.coef).all():
        request = replace(request, theta=design.theta_of(start.coef, start.intercept))
    read_before = rows.meter.rows_read
    try:
        with own_threads(), np.errstate(all="ignore"):
            solution = _dispatch(design, task, C, request, start)
    except (FloatingPointError, OverflowError) as error:
        raise InputError(
            f"C={C:g} times the squares of these features is beyond the range of float64; expected less than "
            "about 1e300. Rescale the features, or lower C."
        ) from error
    work.passes = (rows.meter.rows_read - read_before) / rows.n_rows
    report_progress("Fitting", work.steps, work.steps)
    return solution


def _dispatch(design: Design, task: Task, C: float, request: Request, start: Solution | None) -> Solution:
    if task.loss != "logistic":
        return _one_against_rest(design, task, C, request, start)
    if math.isinf(C):
        return solve_unpenalised(design, task, request)
    if start is not None and start.C == C:
        request = replace(request, curvature=start.curvature)
    bounds, curvature = solve_logistic(design, task, C, request)
    certificate = certificate_of(bounds.primal, bounds.dual, request.tol, request.exhausted)
    return Solution(bounds.coef, bounds.intercept, certificate, request.work, C=C, curvature=curvature)


def _one_against_rest(
    design: Design, task: Task, C: float, request: Request, start: Solution | None
) -> Solution:
    """Two classes make one problem. The objective and its bound are the sums over the problems."""
    positives = [1] if task.n_classes == 2 else list(range(task.n_classes))
    requests = [_request_for(output, task, C, request, start) for output in range(len(positives))]
    done: list[int] = []

    def run(output: int) -> Bounds:
        sign = np.where(task.labels == positives[output], 1.0, -1.0)
        if math.isinf(C):
            return solve_hard_margin(design, sign, task.weights, requests[output])
        return solve_svm(design, task.loss, sign, C * task.weights, requests[output])

    def run_one_of_many(output: int) -> Bounds:
        try:
            with listening(None):
                bounds = run(output)
        except NotSeparableError as error:
            raise NotSeparableError(
                f"Class number {output} against the rest: {error}", error.witness
            ) from None
        done.append(output)
        report_progress("Fitting", len(done), len(positives))
        return bounds

    results = [run(0)] if len(positives) == 1 else parallel_map(run_one_of_many, positives)
    request.work.steps = max(each.work.steps for each in requests)
    request.work.product_flops = sum(each.work.product_flops for each in requests)
    request.work.gram_flops = sum(each.work.gram_flops for each in requests)
    primal, dual = sum(bounds.primal for bounds in results), sum(bounds.dual for bounds in results)
    return Solution(
        np.concatenate([bounds.coef for bounds in results]),
        np.concatenate([bounds.intercept for bounds in results]),
        certificate_of(primal, dual, request.tol, request.exhausted),
        request.work,
        np.array([bounds.multipliers for bounds in results]),
        C,
    )


def _request_for(output: int, task: Task, C: float, request: Request, start: Solution | None) -> Request:
    if start is None or request.theta is None:
        return replace(request, work=Work())
    multipliers = None
    if start.multipliers is not None and start.multipliers.shape[1] == len(task.weights) and start.C:
        # Rows at their bound follow it up or down. Where none is, the multipliers hardly depend on C.
        earlier = start.multipliers[output]
        bounded = task.loss == "squared_hinge" or np.any(earlier >= 0.999 * start.C * task.weights.max())
        multipliers = (
            earlier * (C / start.C if bounded and math.isfinite(C + start.C) else 1) * (task.weights > 0)
        )
        if task.loss == "hinge":
            multipliers = np.minimum(multipliers, C * task.weights)
    return replace(request, work=Work(), theta=request.theta[output : output + 1], multipliers=multipliers)
