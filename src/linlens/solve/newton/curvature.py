"""A model of the Hessian, to precondition with: one factor for each output, from a sample of the rows.

Rows are drawn with probability proportional to their curvature, so a few times d of them describe it
well. The sample grows with the time that the solve has taken, until the model is the Hessian itself.
Times are estimates from operation counts, never clocks, so that every run takes the same steps.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from linlens.rows import Gather, Keep, PerRow
from linlens.rows.arrays import Array, Precision, cast, like, namespace, stacked, to_numpy, true_positions
from linlens.rows.threads import parallel_map
from linlens.solve.design import Design
from linlens.solve.newton import costs
from linlens.solve.newton.factors import Factor, diagonal_factor, sample_factor
from linlens.solve.newton.objective import Objective, Point, SmoothLoss, row_dots

# A row adds its curvature times its squared length to the Hessian's trace, where the penalty adds 1.
# Above this it counts as a whole row in sizing a sample, and below it as a share of one.
INFLUENTIAL = 3.0
# At zero weights every row has its greatest curvature. About this share of it is left at the optimum.
_SHARE_AT_ORIGIN = 0.25
# Below this much work a class, threads only queue for the interpreter.
_PARALLEL_VALUES = 1 << 16
_RATE_GROWTH = 8  # the most by which a correction raises a sampling rate
_GOLDEN_RATIO = 0.6180339887498949


@dataclass(frozen=True)
class Curvature:
    solve: Callable[[Array], Array]  # approximately the inverse Hessian times a gradient
    centers: Array  # for each output, the point about which weights and intercept are independent
    values: int  # how many `solve` reads
    seconds: float  # what building it cost
    precision: Precision = "float64"
    complete: bool = True  # whether it was the Hessian itself where it was built
    diagonal: bool = False

    def residual(self, point: Point, separate: bool = False) -> Array:
        """Half the squared gradient, which is its share of the duality gap."""
        reduced, imbalance = reduced_gradient(point.gradient, self.centers), point.gradient[:, -1]
        by_output = 0.5 * row_dots(reduced, reduced) + imbalance**2 / (abs(point.value) + 1e-300)
        return by_output if separate else by_output.sum()

    def among(self, outputs: list[int]) -> Curvature:
        """For some of the independent problems that it was built for."""
        assert isinstance(self.solve, _BlockJacobi)
        totals = None if self.solve.totals is None else self.solve.totals[outputs]
        factors = [self.solve.factors[output] for output in outputs]
        solve = _BlockJacobi(factors, self.centers[outputs], totals, False)
        return replace(self, solve=solve, centers=solve.centers, values=sum(each.values for each in factors))


@dataclass(frozen=True)
class _BlockJacobi:
    """Each output by its own factor. `totals` are the intercepts' curvatures, if there are intercepts."""

    factors: list[Factor]
    centers: Array
    totals: Array | None
    coupled: bool

    def __call__(self, gradient: Array) -> Array:
        return with_intercepts(self._weights, self.centers, self.totals, self.coupled, gradient)

    def _weights(self, reduced: Array) -> Array:
        large = sum(each.values for each in self.factors) >= _PARALLEL_VALUES * len(reduced)
        outputs, threaded = range(len(reduced)), large and isinstance(reduced, np.ndarray)
        return stacked(parallel_map(lambda k: self.factors[k].solve(reduced[k]), outputs, only_if=threaded))


def with_intercepts(
    weights: Callable[[Array], Array], centers: Array, totals: Array | None, coupled: bool, gradient: Array
) -> Array:
    """A whole solve, from that for the `weights` about their `centers`."""
    # Adding one vector to every class changes no probability, and the optimum has none added. Projecting
    # that direction out on both sides keeps the preconditioner symmetric.
    gradient = gradient - gradient.mean(0) if coupled else gradient
    result = namespace(gradient).zeros_like(gradient)
    result[:, :-1] = weights(reduced_gradient(gradient, centers))
    if totals is not None:
        result[:, -1] = gradient[:, -1] / totals - (centers * result[:, :-1]).sum(1)
    return result - result.mean(0) if coupled else result


def reduced_gradient(gradient: Array, centers: Array) -> Array:
    """The weights' gradient once the intercepts have followed."""
    return gradient[:, :-1] - centers * gradient[:, -1:]


def curvature_at(objective: Objective, point: Point) -> PerRow:
    share = 1.0 if point.has_weights or not objective.ridge else _SHARE_AT_ORIGIN
    return objective.rows.each(_curvature, objective.loss, share, point.scores, *objective.data)[0]


def build(
    objective: Objective, point: Point, curvature: PerRow, seconds: float, precision: Precision, shared: bool
) -> Curvature:
    """The best model that about `seconds` buy. With `shared`, all outputs get their average factor."""
    rows, design, outputs = objective.rows, objective.design, len(point.theta)
    too_many = outputs > 1 and not costs.factors_fit(rows, outputs)
    # Sparse columns are nearly uncorrelated, so a diagonal for each class says more than one shared factor.
    diagonal = too_many and rows.is_sparse
    shared = outputs > 1 and (shared or (too_many and not diagonal))
    if shared:
        (curvature,) = rows.each(_average, curvature)
    count = 1 if shared else outputs
    totals, curved = (to_numpy(part).reshape(-1).tolist() for part in rows.each(_totals, curvature))
    enough = math.inf  # an easy problem needs few rows, since the penalty outweighs what they would add
    if objective.ridge and not objective.piecewise and max(curved) > costs.SMALLEST_SAMPLE:
        enough = float(rows.each(_expected_count, curvature, design.spread / INFLUENTIAL)[0].max())
    size = None if diagonal else costs.sample_size(rows, max(curved), count, seconds, enough)
    if size is None:
        columns = [curvature] if count == 1 else [rows.each(_column, curvature, k)[0] for k in range(count)]
        factors = [diagonal_factor(objective, *each) for each in zip(columns, totals, curved, strict=True)]
        cost = count * costs.DIAGONAL_STEPS * costs.step_seconds(rows, 1)
    else:
        samples = draw_rows(design, curvature, np.where(size < max(curved), [size] * count, np.inf))
        factor_of = partial(sample_factor, objective, precision, count > 1)
        parallel = count > 1 and not rows.on_device and size * rows.values_per_copy >= _PARALLEL_VALUES
        factors = parallel_map(factor_of, samples, only_if=parallel)
        cost = sum(costs.factor_seconds(rows, len(picks)) for picks, _ in samples)
    if shared:
        factors *= outputs
    centers = stacked([factor.center for factor in factors])
    # An intercept with no curvature gets little, so that it moves until some row has some.
    masses = (
        like([one.total or 1 / design.spread for one in factors], centers) if design.fit_intercept else None
    )
    values, precision = sum(factor.values for factor in factors), max(factor.precision for factor in factors)
    complete = outputs == 1 and size == curved[0]
    solve = _BlockJacobi(factors, centers, masses, objective.loss.coupled)
    return Curvature(solve, centers, values, cost, precision, complete, diagonal=size is None)


def draw_rows(design: Design, curvature: PerRow, sizes: np.ndarray) -> list[Any]:
    """For each output, the positions and weights of about so many rows, drawn in proportion to curvature.

    Where all curved rows fit the sample it takes them all, and the step is Newton's own.
    """
    rates = sizes
    if sizes.min() < np.inf:
        totals, curved = (to_numpy(part).reshape(-1) for part in design.rows.each(_totals, curvature))
        rates = sizes / np.maximum(totals.astype(np.float64), 1e-200)
        # Rows that are certain to be drawn leave room for more of the others.
        expected = to_numpy(design.rows.each(_expected_count, curvature, design.rows.place(rates))[0])
        rates = rates * np.minimum(sizes / np.maximum(expected.reshape(-1), 1), _RATE_GROWTH)
        rates = np.where(curved > sizes, rates, np.inf)
    (parts,) = design.rows.each(_drawn, curvature, design.positions, rates.tolist())
    return [tuple(map(np.concatenate, zip(*own, strict=True))) for own in zip(*parts, strict=True)]


def _curvature(loss: SmoothLoss, share: float, scores: Array, *data: Any) -> tuple[Keep]:
    return (Keep(share * loss.curvature(scores, *data)),)


def _average(curvature: Array) -> tuple[Keep]:
    return (Keep(curvature.mean(1)),)


def _column(curvature: Array, output: int) -> tuple[Keep]:
    return (Keep(curvature[:, output]),)


def _totals(curvature: Array) -> tuple[Array, Array]:
    return curvature.sum(0), (curvature > 0).sum(0)


def _expected_count(curvature: Array, rates: Array) -> tuple[Array]:
    return ((curvature * like(rates, curvature)).clip(None, 1).sum(0),)


def _drawn(curvature: Array, positions: Array, rates: list[float]) -> tuple[Gather]:
    samples, drawn = [], None
    for output, rate in enumerate(rates):
        column = curvature if curvature.ndim == 1 else curvature[:, output]
        if rate == np.inf:
            picks = true_positions(column > 0)
        else:
            drawn = like(uniforms(positions), curvature) if drawn is None else drawn
            picks = true_positions(column * rate > drawn)
        weights = to_numpy(cast(column[picks], "float64"))
        samples.append((to_numpy(positions[picks]), np.maximum(weights, 1 / (rate or 1))))
    return (Gather(samples),)


def uniforms(positions: Array) -> Array:
    """A fixed number in (0, 1) for each row: multiples of the golden ratio, which never cluster."""
    multiples = cast(positions, "float64") * _GOLDEN_RATIO + 0.5
    return multiples - namespace(multiples).floor(multiples)
