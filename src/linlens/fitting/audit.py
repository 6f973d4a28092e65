"""Any model's objective, beside the certified optimum of the same problem.

objective = penalty(W) + C * sum_i weight_i * loss_i        excess = objective / optimum - 1
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from linlens.data.target import Target
from linlens.errors import InputError
from linlens.fitting.options import FitOptions
from linlens.fitting.training import checked_problem, model_of
from linlens.geometry.scores import predicted_codes, scores_of
from linlens.records.audit import Audit
from linlens.rows import Rows
from linlens.solve import Solution, solve, state_problem
from linlens.solve.proof import objective_at

# Within this share of the optimum, further optimising is not worth a user's time.
OPTIMAL_EXCESS = 1e-3


def audit(
    rows: Rows, W: np.ndarray, b: np.ndarray, target: Target, sample_weight: Any, options: FitOptions
) -> Audit:
    """The record's `optimum` is the reference fit, as a `FittedModel`."""
    if math.isinf(options.C):
        raise InputError("C is inf; an audit needs a finite C. Pass the one that the model was trained with.")
    if not options.fit_intercept and b.any():
        raise InputError("The model has an intercept, but fit_intercept is False. Pass fit_intercept=True.")
    problem = checked_problem(rows, target, sample_weight, options)
    if problem.target.n_classes < target.n_classes:
        absent = next(label for label in target.names if label not in problem.target.names)
        raise InputError(f"Class {absent!r} has no row with any weight; expected the model's training rows.")
    scores = scores_of(rows, W, b)

    as_trained = problem
    if len(W) == 2:
        two_scores = replace(target, kind="multiclass")
        as_trained = state_problem(
            problem.design, two_scores, options.loss, problem.C, problem.weights, options.l1_ratio
        )
    solution = solve(as_trained, tol=options.tol)
    reference = model_of(
        _as_one_score(solution, as_trained.loss.coupled) if len(W) == 2 else solution, target, options
    )
    found, objective = reference.certificate, objective_at(as_trained, W, b)
    primal, dual = found.primal, found.dual or 0.0

    excess, at_most = (max(objective / bound - 1, 0.0) if bound > 0 else math.inf for bound in (primal, dual))
    optimal = True if at_most <= OPTIMAL_EXCESS else False if excess > OPTIMAL_EXCESS else None
    accuracy, best_accuracy = (
        float(np.average(predicted_codes(each) == target.values, weights=problem.weights))
        for each in (scores, reference.scores(rows))
    )
    record = Audit(
        verdict="",
        optimal=optimal,
        loss=options.loss,
        C=float(options.C),
        reduction=options.reduction,
        l1_ratio=float(options.l1_ratio),
        objective=objective,
        certificate=found,
        excess=excess,
        excess_at_most=at_most,
        accuracy=accuracy,
        optimum_accuracy=best_accuracy,
        optimum=reference,
    )
    return replace(record, verdict=_verdict(record))


def _as_one_score(solution: Solution, coupled: bool) -> Solution:
    """Of a score for each of two classes. A softmax reads their difference; against the rest, they mirror."""
    if not coupled:
        return replace(solution.part(1), certificate=solution.certificate)
    return replace(solution, coef=np.diff(solution.coef, axis=0), intercept=np.diff(solution.intercept))


def _verdict(found: Audit) -> str:
    objective, accuracy = found.objective, found.accuracy
    if found.optimal:
        return (
            f"The optimiser is not at fault: the objective, {objective:.6g}, is within {OPTIMAL_EXCESS:.1%} "
            f"of the optimum. Any limit on its accuracy, {accuracy:.1%} on these rows, comes from the "
            "representation or the penalty (C and the features' scales)."
        )
    if found.optimal is None:
        return (
            f"Undecided: the objective, {objective:.6g}, is between {found.excess:.2%} and "
            f"{found.excess_at_most:.2%} above the optimum. Lower tol, or bring the features to a common "
            "scale."
        )
    return (
        f"The optimiser stopped short of this problem's optimum: the objective is {objective:.6g}, "
        f"{found.excess:.1%} above the {found.certificate.primal:.6g} that can be reached. On these rows the "
        f"model's accuracy is {accuracy:.1%}, and the optimum's is {found.optimum_accuracy:.1%}."
    )
