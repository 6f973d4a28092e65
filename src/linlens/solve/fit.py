"""One call for every loss: choose the method, run it, and certify the result."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from linlens.errors import InputError, NotSeparableError
from linlens.records.progress import listening, report_progress
from linlens.rows.threads import own_threads, parallel_map
from linlens.solve.bounds import Bounds, certificate_of
from linlens.solve.design import Design
from linlens.solve.methods.coordinate import try_coordinates
from linlens.solve.methods.hard_margin import solve_hard_margin
from linlens.solve.methods.logistic import solve_logistic, solve_together
from linlens.solve.methods.svm import solve_svm
from linlens.solve.methods.unpenalised import solve_unpenalised
from linlens.solve.newton import costs
from linlens.solve.problem import DEFAULT_MAX_ITER, DEFAULT_TOL, Request, Solution, Task, Work

# Classes whose steps are quicker than this would only queue for the interpreter.
_THREADED_STEP_SECONDS = 5e-4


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
    polish = polish and design.is_polished(tol)
    request = Request(tol, max_iter, Work(), polish=polish)
    if start is not None and np.isfinite(start.coef).all():
        request = replace(request, theta=design.theta_of(start.coef, start.intercept))
    with _solving(design, C, request.work):
        if task.loss != "logistic":
            return _one_against_rest(design, task, C, request, start)
        if math.isinf(C):
            return solve_unpenalised(design, task, request)
        if start is not None and start.C == C:
            request = replace(request, curvature=start.curvature)
        if task.n_classes == 2 and start is None and not polish:
            (proved,) = try_coordinates(
                design, "logistic", task.labels, np.array([1]), C * task.weights, [request]
            )
            if proved is not None:
                return _solution([proved], C, request)
        (bounds,), curvature = solve_logistic(design, task, C, request)
        return replace(_solution([bounds], C, request), curvature=curvature)


def solve_folds(
    design: Design,
    tasks: Sequence[Task],
    Cs: Sequence[float],
    starts: Sequence[Solution],
    tol: float,
    max_iter: int,
) -> list[Solution]:
    """Two-class logistic regressions on the same labels, sharing every pass and factor."""
    request = Request(tol, max_iter, Work())
    if starts:
        coef, intercept = (
            np.concatenate(parts) for parts in zip(*((s.coef, s.intercept) for s in starts), strict=True)
        )
        request = replace(request, theta=design.theta_of(coef, intercept))
    with _solving(design, max(Cs), request.work):
        all_bounds, _ = solve_together(design, tasks, Cs, request)
    return [_solution([bounds], C, request) for bounds, C in zip(all_bounds, Cs, strict=True)]


@contextmanager
def _solving(design: Design, C: float, work: Work) -> Iterator[None]:
    read_before = design.rows.meter.rows_read
    try:
        with own_threads(), np.errstate(all="ignore"):
            yield
    except (FloatingPointError, OverflowError) as error:
        raise InputError(
            f"C={C:g} times the squares of these features is beyond the range of float64; expected less than "
            "about 1e300. Rescale the features, or lower C."
        ) from error
    work.passes = (design.rows.meter.rows_read - read_before) / design.rows.n_rows
    report_progress("Fitting", work.steps, work.steps)


def _solution(parts: list[Bounds], C: float, request: Request) -> Solution:
    """The objective and its bound are the sums over the parts."""
    primal, dual = sum(part.primal for part in parts), sum(part.dual for part in parts)
    return Solution(
        np.concatenate([part.coef for part in parts]),
        np.concatenate([part.intercept for part in parts]),
        certificate_of(primal, dual, request.tol, request.exhausted),
        request.work,
        None if parts[0].multipliers is None else np.array([part.multipliers for part in parts]),
        C,
    )


def _one_against_rest(
    design: Design, task: Task, C: float, request: Request, start: Solution | None
) -> Solution:
    """Two classes make one problem."""
    positives = np.arange(task.n_classes) if task.n_classes > 2 else np.array([1])
    requests = [_request_for(output, task, C, request, start) for output in range(len(positives))]
    results: list[Any] = [None] * len(positives)
    if math.isfinite(C) and not (request.polish or (start is not None and start.C == C)):
        results = try_coordinates(design, task.loss, task.labels, positives, C * task.weights, requests)

    def fit_one(output: int) -> Bounds:
        sign = np.where(task.labels == positives[output], 1.0, -1.0)
        if math.isinf(C):
            return solve_hard_margin(design, sign, task.weights, requests[output])
        return solve_svm(design, task.loss, sign, C * task.weights, requests[output])

    def fit_one_of_many(output: int) -> None:
        try:
            with listening(None):
                results[output] = fit_one(output)
        except NotSeparableError as error:
            raise NotSeparableError(
                f"Class number {output} against the rest: {error}", error.witness
            ) from None
        report_progress("Fitting", sum(result is not None for result in results), len(results))

    waiting = [output for output, result in enumerate(results) if result is None]
    if len(results) == 1:
        results = [results[0] or fit_one(0)]
    elif design.rows.in_memory and costs.step_seconds(design.rows, 1) >= _THREADED_STEP_SECONDS:
        parallel_map(fit_one_of_many, waiting)
    else:
        for output in waiting:
            fit_one_of_many(output)
    request.work.steps = max(each.work.steps for each in requests)
    request.work.product_flops = sum(each.work.product_flops for each in requests)
    request.work.gram_flops = sum(each.work.gram_flops for each in requests)
    return _solution(results, C, request)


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
