"""Certificates: an upper bound from the weights, a lower bound from multipliers, both in float64.

For any slopes r that the loss can take, and that sum to zero for each free intercept,

    optimum >= -sum_i conjugate_i(r_i) - 0.5 * ||X' r||^2        (Fenchel's inequality)

A solver's slopes only nearly sum to zero. They are put in range, and then repaired by shrinking each
class's rows by one factor, which keeps them there. The proof depends on nothing else that the solver did.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from linlens.records.certificate import Certificate
from linlens.rows import Block, Gather, Keep, PerRow
from linlens.rows.arrays import Array, cast, like, namespace, to_numpy
from linlens.rows.blocks import both_products
from linlens.solve.design import Design, pull_of, scores_of
from linlens.solve.losses import Logistic, Softmax, own_class
from linlens.solve.newton.objective import weight_dot

BinaryLoss = Literal["logistic", "hinge", "squared_hinge", "hard"]

_TINY = 1e-300
# The lower bound is lowered by 64 units in the last place, for the rounding in its own sums.
_ROUNDING = 2.0**-46
# Shrinking the rows of a class by less than this costs the bound nothing worth a second try.
_HARMLESS_SHRINK = 0.997


@dataclass(frozen=True)
class Bounds:
    """The weights as the caller will get them, and the bounds that hold for exactly those."""

    coef: np.ndarray
    intercept: np.ndarray
    primal: float
    dual: float
    multipliers: np.ndarray | None = None
    least_margin: float = math.nan

    @property
    def gap(self) -> float:
        return relative_gap(self.primal, self.dual)


def relative_gap(primal: float, dual: float) -> float:
    if not math.isfinite(primal):
        return math.inf
    return (primal - _safe(primal, dual)) / primal if primal > 0 else 0.0


def _safe(primal: float, dual: float) -> float:
    return min(dual, primal) * (1 - _ROUNDING)


def certificate_of(primal: float, dual: float, tol: float, exhausted: bool) -> Certificate:
    gap = relative_gap(primal, dual)
    unfinished: Literal["max_iter", "stalled"] = "max_iter" if exhausted else "stalled"
    return Certificate("certified" if gap <= tol else unfinished, primal, _safe(primal, dual), gap)


def binary_bounds(
    design: Design, loss: BinaryLoss, theta: Array, slopes: PerRow, sign: PerRow, cost: PerRow
) -> list[Bounds]:
    """One for each row of theta, which are independent problems, in one pass."""
    rows = design.rows
    coef, intercept = design.weights_of(theta)
    theta = design.theta_of(coef, intercept)
    shrink = np.ones((2, len(coef)))
    if design.fit_intercept:
        totals = np.array([to_numpy(side).reshape(-1) for side in rows.each(_class_totals, slopes, sign)])
        shrink = totals.min(0) / np.maximum(totals, _TINY)
    *sums, pull, least, kept = rows.scan(_binary_pass, loss, theta, rows.place(shrink), slopes, sign, cost)
    total, linear, square = (to_numpy(part).reshape(-1) for part in sums)
    primal, square = total + 0.5 * (coef**2).sum(1), square + 0.5 * to_numpy((pull**2).sum(1))
    reach, multipliers = np.ones(len(coef)), [None] * len(coef)
    if loss != "logistic":
        # The dual is a parabola along the multipliers. Its top helps a fit that was cut short.
        reach = np.where(square > 0, linear / (2 * square), 1).clip(0, 1 if loss == "hinge" else None)
        multipliers = list(rows.collect(kept).reshape(rows.n_rows, -1).T * reach[:, None])
    dual, least = reach * linear - reach**2 * square, np.min(least, axis=0).reshape(-1)
    return [
        Bounds(
            coef[k : k + 1],
            intercept[k : k + 1],
            float(primal[k]),
            _at_least_zero(float(dual[k])),
            multipliers[k],
            float(least[k]),
        )
        for k in range(len(coef))
    ]


def softmax_bounds(design: Design, theta: Array, slopes: PerRow, labels: PerRow, cost: PerRow) -> Bounds:
    rows = design.rows
    coef, intercept = design.weights_of(theta)
    theta = design.theta_of(coef, intercept)
    shrink = np.ones(len(coef))
    if design.fit_intercept:
        shrink = _balancing_factors(to_numpy(rows.each(_class_flows, slopes, labels, cost)[0]))
        if 0 < shrink.min() < _HARMLESS_SHRINK:
            # Shrinking nearly all classes weakens the bound. Let half grow, as far as their rows can.
            growth = rows.place(shrink / np.median(shrink))
            slopes, flows = rows.each(_rescaled, growth, slopes, labels, cost)
            shrink = _balancing_factors(to_numpy(flows))
    total, entropy, pull = rows.scan(_softmax_pass, theta, rows.place(shrink), slopes, labels, cost)
    primal = float(total + 0.5 * weight_dot(theta, theta))
    return Bounds(coef, intercept, primal, _at_least_zero(float(entropy - 0.5 * weight_dot(pull, pull))))


def _at_least_zero(dual: float) -> float:
    """Zero bounds every objective, and so replaces a bound that is worse or not a number."""
    return dual if 0 < dual < math.inf else 0.0


def _class_totals(slopes: Array, sign: Array) -> tuple[Array, Array]:
    multipliers = abs(cast(slopes, "float64"))
    return (multipliers * (sign < 0)).sum(0), (multipliers * (sign > 0)).sum(0)


def _binary_pass(
    block: Block, loss: BinaryLoss, theta: Array, shrink: Array, slopes: Array, sign: Array, cost: Array
) -> tuple[Any, ...]:
    xp = namespace(slopes)
    multipliers = abs(slopes) * xp.where(sign > 0, shrink[1], shrink[0])
    if loss in ("logistic", "hinge"):
        multipliers = xp.minimum(multipliers, cost)
    if slopes.ndim == 1:
        scores, pull = both_products(block, theta[0, :-1], sign * multipliers)
        scores, pull = scores + theta[0, -1], pull[None]
    else:
        scores, pull = scores_of(block, theta), block.transpose_times(sign * multipliers).T
    margins, linear = sign * scores, multipliers.sum(0)
    total = square = xp.zeros_like(linear)
    if loss == "logistic":
        shares = multipliers / cost.clip(_TINY, None)
        total = Logistic().by_row(scores, sign, cost)[0].sum(0)
        linear = -(cost * (_x_log_x(shares) + _rest_log_rest(shares))).sum(0)
    elif loss == "hinge":
        total = (cost * (1 - margins).clip(0, None)).sum(0)
    elif loss == "squared_hinge":
        total = (cost * (1 - margins).clip(0, None) ** 2).sum(0)
        square = (multipliers * (multipliers / (4 * cost).clip(_TINY, None))).sum(0)
    least = Gather(to_numpy(xp.amin(xp.where(cost > 0, margins, math.inf), 0)))
    return total, linear, square, pull, least, Keep(multipliers)


def _other_classes(slopes: Array, labels: Array, cost: Array) -> Array:
    """Each row's slopes on the classes that are not its own, in float64, and together at most its cost."""
    others = cast(slopes, "float64").clip(0, None)
    others[own_class(labels)] = 0
    others /= (others.sum(1) / cost.clip(_TINY, None)).clip(1, None)[:, None]
    return others


def _class_flows(slopes: Array, labels: Array, cost: Array) -> tuple[Array]:
    """Entry (a, b) is the mass that rows of class a put on class b."""
    others = _other_classes(slopes, labels, cost)
    xp, classes = namespace(others), others.shape[1]
    return (xp.stack([xp.bincount(labels, others[:, k], minlength=classes) for k in range(classes)], axis=1),)


def _rescaled(factors: Array, slopes: Array, labels: Array, cost: Array) -> tuple[Keep, Array]:
    rescaled = slopes * like(factors, slopes)[labels][:, None]
    return Keep(rescaled), *_class_flows(rescaled, labels, cost)


def _balancing_factors(flows: np.ndarray) -> np.ndarray:
    """Factors of at most 1 for the rows of `flows`, after which each class takes in what it gives out.

    They are the stationary distribution of a Markov chain. Grassmann, Taksar and Heyman's elimination
    finds it without a subtraction, and so to full relative accuracy.
    """
    flows = flows.copy()
    for last in range(len(flows) - 1, 0, -1):
        outflow = flows[last, :last].sum()
        if not outflow > 0:
            return np.zeros(len(flows))
        flows[:last, last] /= outflow
        flows[:last, :last] += np.outer(flows[:last, last], flows[last, :last])
    factors = np.ones(len(flows))
    for state in range(1, len(flows)):
        factors[state] = factors[:state] @ flows[:state, state]
    return factors / factors.max()


def _softmax_pass(
    block: Block, theta: Array, shrink: Array, slopes: Array, labels: Array, cost: Array
) -> tuple[Array, Array, Array]:
    total = Softmax().evaluate(scores_of(block, theta), labels, cost)[0]
    repaired = _other_classes(slopes, labels, cost)
    repaired *= shrink[labels][:, None]
    given, safe_cost = repaired.sum(1), cost.clip(_TINY, None)
    entropy = -(cost @ (_x_log_x(repaired / safe_cost[:, None]).sum(1) + _rest_log_rest(given / safe_cost)))
    repaired[own_class(labels)] = -given
    return total, entropy, pull_of(block, repaired, "float64")


def _x_log_x(shares: Array) -> Array:
    return shares * namespace(shares).log(shares.clip(_TINY, None))


def _rest_log_rest(shares: Array) -> Array:
    """`(1 - x) log(1 - x)`, accurate for tiny x."""
    return (1 - shares).clip(0, None) * namespace(shares).log1p(-shares.clip(None, 1 - 2**-53))
