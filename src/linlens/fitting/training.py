"""A user's input as a `Problem`, and its `Solution` as a `FittedModel`."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from linlens.data.many_targets import target_of, target_weights
from linlens.data.row_weights import LARGEST_TOTAL, row_weights, weighted_classes
from linlens.data.target import Quantity, Target, quantity_of, require_few_classes
from linlens.errors import InputError
from linlens.fitting.fitted_model import FittedModel
from linlens.fitting.options import FitOptions
from linlens.geometry.scores import large_offset
from linlens.records.certificate import Certificate
from linlens.rows import Rows
from linlens.solve import Problem, Solution, prepare, state_problem
from linlens.solve.losses import LOSSES
from linlens.solve.solver import overall

# From here on, a probability is 1 in float64.
_CERTAIN_LOGIT = 40


def checked_problem(
    rows: Rows,
    y: Any,
    sample_weight: Any,
    options: FitOptions,
    columns: Sequence[str] | None = None,
    target_names: Sequence[str] | None = None,
    *,
    constants: bool = False,
) -> Problem:
    numeric = LOSSES[options.loss].numeric
    target = target_of(y, rows.n_rows, numeric=numeric, names=target_names, constants=constants)
    if (
        target is not y
        and not (numeric or target.many)
        and quantity_of(np.asarray(target.classes), len(target)) == Quantity.SURELY
    ):
        raise InputError(
            f"Unknown label type: continuous. y has {target.n_classes:,} distinct numbers in {len(target):,} "
            "rows; expected classes. Bin the values, or use probe(X, y, loss='squared') for a number."
        )
    if target.kind == "multiclass":
        require_few_classes(target, rows)
    underflows: list[str] = []
    with np.errstate(over="ignore", under="call", call=lambda kind, _: underflows.append(kind)):
        if target.many:
            weights = target_weights(target, sample_weight, options.class_weight)
        elif numeric:
            weights = row_weights(sample_weight, rows.n_rows)
        else:
            target, weights = weighted_classes(target, sample_weight, options.class_weight)
        design = prepare(rows, bool(options.fit_intercept), columns=columns)
        problem = state_problem(
            design, target, options.loss, float(options.C), weights, float(options.l1_ratio)
        )
        problem = problem.averaged() if options.reduction == "mean" else problem
        totals = np.atleast_1d(problem.cost.sum(0))
    total = totals.max() if totals.all() else 0.0
    if not 0 < total < LARGEST_TOTAL:
        raise InputError(
            f"C times the rows' weights adds up to {total:g}, which is beyond the range of float64; expected "
            f"between 0 and {LARGEST_TOTAL:g}. Change C, or rescale the weights."
        )
    if underflows:
        warnings.warn(
            "C times some rows' weights is below 2e-308, where float64 loses digits. The certificate is for "
            "those products as they were rounded, perhaps to zero. Rescale the weights, or raise C.",
            RuntimeWarning,
            stacklevel=2,
        )
    return problem


def model_of(
    solution: Solution, target: Target, options: FitOptions, rows: Rows | None = None
) -> FittedModel:
    """Give the training `rows` for a model that may be saved."""
    solution = _with_constants(solution, target, options) if target.constants else solution
    details: dict[str, Any] = {"work_": solution.work}
    if solution.multipliers is not None and target.kind == "binary":
        details["support_"] = support = np.flatnonzero(solution.multipliers[0] > 0)
        details["dual_coef_"] = solution.multipliers[:, support] * (2 * target.values[support] - 1)
    name, parameters = options.as_estimator()
    model = FittedModel(
        solution.coef,
        solution.intercept,
        target.classes,
        offset=None if rows is None else large_offset(rows, solution.coef, solution.intercept),
        estimator=name,
        parameters=parameters,
        certificate=solution.certificate,
        steps=solution.work.steps,
        details=details,
    )
    if not target.many:
        return model
    each = {"certificates": solution.parts, "target_names": target.target_names}
    solved = tuple(part for part in solution.parts if part.status != "constant")
    return replace(model, certificate=overall(solved, options.tol), **each)  # type: ignore[arg-type]


def _with_constants(solution: Solution, target: Target, options: FitOptions) -> Solution:
    """A target that never varies gets no weights, and an intercept that leaves it no loss."""
    if not options.fit_intercept:
        raise InputError(
            f"{target.describe(target.constants[0][0])} has only one class, which takes an intercept to "
            "predict. Drop that column, or pass fit_intercept=True."
        )
    coef, intercept, parts = solution.coef.copy(), solution.intercept.copy(), list(solution.parts)
    for column, code in target.constants:
        size = _CERTAIN_LOGIT if LOSSES[options.loss].probabilistic else 1
        coef[column], intercept[column] = 0, (2 * code - 1) * size
        parts[column] = Certificate("constant", 0.0, None, None)
    return replace(solution, coef=coef, intercept=intercept, parts=tuple(parts))


def shortfall_of(model: FittedModel, target: Target, options: FitOptions) -> str:
    """`shortfall`, which for many targets is that of the first one that has it."""
    missed = [output for output, each in enumerate(model.certificates) if not each.converged]
    if not missed:
        return shortfall(model.certificate, options)
    others = f" (and {len(missed) - 1:,} more; each has its own certificate)" if missed[1:] else ""
    return f"{target.describe(missed[0])}{others}: {shortfall(model.certificates[missed[0]], options)}"


def shortfall(certificate: Certificate, options: FitOptions) -> str:
    """The warning for a fit that is not certified."""
    if certificate.gap is None:
        reached = "Newton's method had not converged"
    elif math.isinf(certificate.primal) and math.isinf(options.C):
        reached = "no separating hyperplane had been found, nor a proof that there is none"
    else:
        reached = (
            f"the objective is proved within {certificate.gap:.2g} of the optimum, not tol={options.tol:g}"
        )
    if certificate.status == "max_iter":
        return (
            f"The fit is not certified: after max_iter={options.max_iter} steps, {reached}. Raise max_iter."
        )
    return (
        f"The fit is not certified: when rounding stopped its progress, {reached}. Raise tol, choose a less "
        "extreme C, or centre the data and bring the features to a common scale."
    )
