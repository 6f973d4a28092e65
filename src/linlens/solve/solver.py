"""`solve`, the only way to fit: choose the method for a problem, run it, and certify what it returns."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from linlens.errors import InputError, LinlensError
from linlens.records.certificate import Certificate
from linlens.records.progress import listening, report_progress
from linlens.rows.threads import own_threads, parallel_map
from linlens.solve.batched.method import solve_batched, suits_batches
from linlens.solve.l1.method import solve_l1
from linlens.solve.losses import HardMargin, Hinge, MarginLoss
from linlens.solve.methods.coordinate import try_coordinates
from linlens.solve.methods.hard_margin import solve_hard_margin
from linlens.solve.methods.least_squares import solve_least_squares, solve_many_least_squares
from linlens.solve.methods.logistic import solve_logistic
from linlens.solve.methods.svm import solve_svm
from linlens.solve.methods.unpenalised import solve_unpenalised
from linlens.solve.newton import costs
from linlens.solve.penalties import NO_PENALTY, ElasticNet
from linlens.solve.problem import DEFAULT_MAX_ITER, DEFAULT_TOL, Problem, Request, Solution, Work
from linlens.solve.rounding import UNIT
from linlens.solve.unused_columns import UsedColumns
from linlens.solve.verifier import Bounds, certificate_of, joint_certificate, upper_bound_alone

# A small problem is solved to rounding level unless `tol` was loosened, and a tiny one even then.
_SMALL_VALUES, _TINY_VALUES = 1 << 15, 1 << 11
# Where a row's curvature is this many times the penalty's, float32's rounding outweighs the penalty.
_STIFFEST_FLOAT32 = 1e8


class _Part(NamedTuple):
    """The answer to one independent problem."""

    bounds: Bounds
    certificate: Certificate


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
    if used := UsedColumns.of(problem):
        limits: dict[str, Any] = {"tol": tol, "max_iter": max_iter, "polish": polish, "rough": rough}
        return used.widened(solve(used.problem, start=used.narrowed(start), **limits))
    size = math.prod(problem.design.rows.shape)
    polish = polish and size <= (_SMALL_VALUES if tol <= DEFAULT_TOL else _TINY_VALUES)
    if polish and problem.design.rows.on_device:  # so little arithmetic is all waiting there
        problem = replace(problem, design=problem.design.on_host())
    is_one = problem.target.outputs == 1 and problem.weights.ndim == 1 and not problem.loss.numeric
    if is_one and (view := problem.design.rows.for_vectors()) is not problem.design.rows:
        problem = replace(problem, design=replace(problem.design, rows=view))
    rows, read_before, many = problem.design.rows, problem.design.rows.meter.rows_read, problem.target.many
    request = _starting_at(start, problem, Request(tol, max_iter, Work(), polish, rough=rough and not many))
    with own_threads(), rows.isolated(), np.errstate(all="ignore"), _refusing_overflow(problem):
        bounds, certificates = zip(*_solved(problem, request), strict=True)
    request.work.passes = (rows.meter.rows_read - read_before) / rows.n_rows
    report_progress("Fitting", request.work.steps, request.work.steps)
    apart = many or problem.penalty == NO_PENALTY
    solution = replace(_joined(bounds, problem, request), parts=certificates, curvature=request.curvature)
    return replace(solution, certificate=overall(certificates, tol)) if apart else solution


def overall(parts: tuple[Certificate, ...], tol: float) -> Certificate:
    """For the sum of many targets' problems. It is certified only if each of them is."""
    primal = math.fsum(part.primal for part in parts) * (1 + 4 * UNIT)
    status = next((part.status for part in parts if not part.converged), parts[0].status)
    if parts[0].dual is None:
        return Certificate(status, primal, None, None)
    dual = math.fsum(part.dual or 0.0 for part in parts) * (1 - 4 * UNIT)
    total = certificate_of(primal, dual, tol, False)
    return total if status == "certified" else replace(total, status=status)


def _solved(problem: Problem, request: Request) -> list[_Part]:
    """A quick method goes first where one suits. The general one finishes what that does not prove."""
    if isinstance(problem.penalty, ElasticNet):
        return _certified(solve_l1(problem, request), request)
    if problem.loss.probabilistic and problem.penalty != NO_PENALTY:
        problem = _with_precision(problem, request)
    found = dict[int, Bounds]()
    with suppress(FloatingPointError, OverflowError):  # the general method says why
        found = _quickly(problem, request)
    rough = request.rough and problem.loss.probabilistic
    found = {k: each for k, each in found.items() if (_is_finite(each) if rough else each.primal < math.inf)}
    settled = {k for k, each in found.items() if each.gap <= request.tol or request.exhausted or rough}
    if problem.target.many or (isinstance(problem.loss, MarginLoss) and problem.target.outputs > 1):
        return _each_output(problem, request, found, settled)
    count = 1 if problem.weights.ndim == 1 else problem.weights.shape[1]
    if len(settled) == count:
        return _certified(list(found.values()), request)
    if len(found) == count:
        _starting_at(_joined(list(found.values()), problem, request), problem, request)
    return _generally(problem, request)


def _with_precision(problem: Problem, request: Request) -> Problem:
    design, target = problem.design, problem.target
    if problem.cost.mean() * design.spread > _STIFFEST_FLOAT32:
        return replace(problem, design=design.exact())
    return problem if request.polish else replace(problem, design=design.for_outputs(target.outputs))


def _quickly(problem: Problem, request: Request) -> dict[int, Bounds]:
    """Bounds for some of the independent problems. They may fall short of `tol`."""
    loss, many, outputs = problem.loss, problem.target.many, list(range(problem.target.outputs))
    if loss.numeric:
        return solve_many_least_squares(problem, request) if many else {}
    # A small problem is solved to rounding level, which costs next to nothing one output at a time.
    if math.isinf(problem.C) or (request.polish and not loss.coupled):
        return {}
    if suits_batches(problem):
        return dict(enumerate(solve_batched(problem, request, outputs)))
    found, start = dict[int, Bounds](), request.start
    if isinstance(loss, MarginLoss):
        found = try_coordinates(problem, request) if start is None or start.C != problem.C else found
        # In memory an SVM's own method beats sharing passes, since it reads only the rows near its margin.
        if isinstance(loss, Hinge) or problem.design.rows.in_memory:
            return found
    elif len(outputs) == 1 and problem.weights.ndim == 1 and start is None:
        return try_coordinates(problem, request)
    outputs = [output for output in outputs if output not in found]
    if many and len(outputs) > 1:
        found |= dict(zip(outputs, solve_batched(problem, request, outputs), strict=True))
    return found


def _generally(problem: Problem, request: Request) -> list[_Part]:
    if problem.penalty == NO_PENALTY:
        bounds, status = solve_unpenalised(problem, request)
        return [_certified([bounds], request)[0]._replace(certificate=upper_bound_alone(bounds, status))]
    if problem.loss.probabilistic:
        return _certified(solve_logistic(problem, request), request)
    svm = solve_hard_margin if isinstance(problem.loss, HardMargin) else solve_svm
    return _certified([(solve_least_squares if problem.loss.numeric else svm)(problem, request)], request)


def _each_output(
    problem: Problem, request: Request, found: dict[int, Bounds], settled: set[int]
) -> list[_Part]:
    """For many targets, or for each class against the rest."""
    target, works = problem.target, list[Work]()
    parts = {output: _certified([found[output]], request)[0] for output in settled}

    def finish(output: int) -> None:
        one, own = problem.against_rest(output), replace(request, work=Work(request.work.steps))
        start = request.start and request.start.part(output)
        start = _joined([found[output]], one, own) if output in found else start
        works.append(own.work)
        try:
            with listening(None), _refusing_overflow(one):
                (parts[output],) = _generally(one, _starting_at(start, one, own))
        except LinlensError as error:
            name = target.describe(output) if target.many else f"Class number {output} against the rest"
            error.args = (f"{name}: {error}",)
            raise
        report_progress("Fitting", len(parts), target.outputs)

    waiting = [output for output in range(target.outputs) if output not in settled]
    parallel_map(finish, waiting, only_if=costs.worth_threads(problem.design.rows))
    request.work.add(works)
    return [parts[output] for output in range(target.outputs)]


def _starting_at(start: Solution | None, problem: Problem, request: Request) -> Request:
    request.start = request.theta = request.curvature = None
    if start is not None and np.isfinite(start.coef).all():
        request.start, request.theta = start, problem.design.theta_of(start.coef, start.intercept)
        request.curvature = start.curvature if problem.loss.probabilistic and start.C == problem.C else None
    return request


def _joined(found: Sequence[Bounds], problem: Problem, request: Request) -> Solution:
    coef = np.concatenate([each.coef for each in found])
    intercept = np.concatenate([each.intercept for each in found])
    multipliers = None if found[0].multipliers is None else np.array([each.multipliers for each in found])
    certificate = joint_certificate(found, request.tol, request.exhausted)
    return Solution(coef, intercept, certificate, (), request.work, multipliers, problem.C)


def _is_finite(bounds: Bounds) -> bool:
    return bool(np.isfinite(bounds.coef).all() and np.isfinite(bounds.intercept).all())


def _certified(found: list[Bounds], request: Request) -> list[_Part]:
    if not all(map(_is_finite, found)):
        raise FloatingPointError("the weights are not finite")
    return [
        _Part(each, certificate_of(each.primal, each.dual, request.tol, request.exhausted)) for each in found
    ]


@contextmanager
def _refusing_overflow(problem: Problem) -> Iterator[None]:
    try:
        yield
    except (FloatingPointError, OverflowError) as error:
        raise InputError(
            f"C={problem.C:g} times the squares of these features is beyond the range of float64; expected "
            "less than about 1e300, and columns of comparable size. Rescale the features, or lower C."
        ) from error
