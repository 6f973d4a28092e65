"""The best model without features, and the range of C in which it is the optimum."""

from __future__ import annotations

import math

import numpy as np

from linlens.rows.arrays import to_numpy
from linlens.rows.threads import own_threads
from linlens.solve.losses import Logistic
from linlens.solve.newton.objective import evaluated
from linlens.solve.penalties import ElasticNet
from linlens.solve.problem import Attached, Problem


def null_theta(problem: Attached) -> np.ndarray:
    totals = problem.class_costs
    if problem.loss.coupled:
        best = np.log(totals) - np.log(totals).mean()
    elif isinstance(problem.loss, Logistic):
        best = np.log(totals[1]) - np.log(totals[0])
    else:
        best = (totals[1] - totals[0]) / (totals[1] + totals[0])
    theta = np.zeros((np.size(best), problem.design.rows.n_features + 1))
    theta[:, -1] = best if problem.design.fit_intercept else 0
    return theta


def smallest_useful_c(problem: Problem) -> np.ndarray:
    """For each independent problem, the C up to which all weights are zero: inf if that is every C.

    The problem's own C may be any finite one. Its weights are taken as they are, averaged or not.
    """
    assert isinstance(problem.penalty, ElasticNet) and math.isfinite(problem.C)
    attached, rows = problem.attached(), problem.design.rows
    theta = rows.place(null_theta(attached))
    with own_threads(), np.errstate(all="ignore"):
        gradient = rows.scan(evaluated, problem.loss, theta, attached.target, attached.cost)[1]
        steepest = abs(to_numpy(gradient)[:, :-1]).max(1)
        steepest = steepest.max(keepdims=True) if problem.loss.coupled else steepest
        return problem.penalty.l1_ratio * problem.C / steepest
