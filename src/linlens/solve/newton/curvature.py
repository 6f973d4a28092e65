"""A model of the Hessian, to precondition with: one factor for each output, from a sample of the rows.

Rows are drawn with probability proportional to their curvature, so a few times d of them describe it
well. The sample grows with the time that the solve has taken, until the model is the Hessian itself.
Times are estimates from operation counts, never clocks, so that every run takes the same steps.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from linlens.rows import Gather, Keep, PerRow, Rows
from linlens.rows.arrays import Array, Precision, cast, like, namespace, to_numpy, true_positions
from linlens.rows.threads import parallel_map
from linlens.solve.losses import Loss
from linlens.solve.newton import costs
from linlens.solve.newton.factors import Factor, diagonal_factor, flat_factor, sample_factor
from linlens.solve.newton.objective import Objective, Point

# A row whose curvature times squared length is below this changes the penalty's 1 too little to matter.
_NEGLIGIBLE = 0.2
# Above this it counts as a whole row of a class's sample, and below it as a share of one.
_TELLING = 3.0
# With no weights yet, every row is in doubt. About this share of that curvature is left at the optimum.
_SHARE_AT_ORIGIN = 0.25
# A sample understates the flattest directions, so the first factor is shrunk towards its diagonal, by this
# share of the sampling noise. Later ones are not: those directions are then what is left to solve.
_FIRST_SHRINKAGE = 0.2
# Below this much work a class, threads only queue for the interpreter.
_PARALLEL_VALUES = 1 << 16


class Curvature(Protocol):
    @property
    def centers(self) -> Array:
        """For each output, the point about which weights and intercept are independent."""

    @property
    def values(self) -> int:
        """How many values `solve` reads."""

    @property
    def seconds(self) -> float:
        """What building it cost."""

    @property
    def precision(self) -> Precision: ...

    @property
    def complete(self) -> bool:
        """Whether it was the Hessian itself where it was built."""

    @property
    def diagonal(self) -> bool: ...

    def solve(self, gradient: Array) -> Array:
        """Approximately the inverse Hessian times `gradient`."""


@dataclass(frozen=True)
class PerOutput:
    """Block Jacobi over the outputs."""

    factors: list[Factor]
    centers: Array
    totals: Array
    fit_intercept: bool
    coupled: bool
    values: int
    seconds: float
    precision: Precision
    complete: bool
    diagonal: bool

    def solve(self, gradient: Array) -> Array:
        reduced = reduced_gradient(gradient, self.centers)
        result = namespace(gradient).zeros_like(gradient)

        def solve_one(output: int) -> None:
            result[output, :-1] = self.factors[output].solve(reduced[output])

        outputs = range(len(self.factors))
        if isinstance(result, np.ndarray) and self.values >= _PARALLEL_VALUES * len(outputs):
            parallel_map(solve_one, outputs)
        else:
            for output in outputs:
                solve_one(output)
        if self.fit_intercept:
            result[:, -1] = gradient[:, -1] / self.totals - (self.centers * result[:, :-1]).sum(1)
        # Adding one vector to every class changes no probability, and the optimum has none added.
        return result - result.mean(0) if self.coupled else result


def reduced_gradient(gradient: Array, centers: Array) -> Array:
    """The weights' gradient once the intercepts have followed."""
    return gradient[:, :-1] - centers * gradient[:, -1:]


def curvature_at(objective: Objective, point: Point) -> PerRow:
    share = 1.0 if point.has_weights or not objective.penalty else _SHARE_AT_ORIGIN
    return objective.rows.each(_curvature, objective.loss, share, point.scores, *objective.data)[0]


def build(
    objective: Objective,
    curvature: PerRow,
    outputs: int,
    seconds: float,
    precision: Precision,
    *,
    shared: bool,
    first: bool,
) -> PerOutput:
    """The best model that about `seconds` buy. With `shared`, all outputs get their average factor.

    The `first` model of a fit has seen no weights.
    """
    rows, design = objective.rows, objective.design
    crowded = outputs > 1 and not costs.factors_fit(rows, outputs)
    # Sparse columns are nearly uncorrelated, so a diagonal for each class says more than one shared factor.
    diagonal = crowded and rows.is_sparse
    shared = outputs > 1 and (shared or (crowded and not diagonal))
    if shared:
        (curvature,) = rows.each(_average, curvature)
    count = 1 if shared else outputs
    totals, curved = (to_numpy(part).reshape(-1) for part in rows.each(_totals, curvature))
    size = None if diagonal else _sample_size(objective, curvature, int(curved.max()), count, seconds)
    if size is None:
        columns = [curvature] if count == 1 else [rows.each(_column, curvature, k)[0] for k in range(count)]
        factors = [
            diagonal_factor(objective, *each)
            for each in zip(columns, totals.tolist(), curved.tolist(), strict=True)
        ]
        cost = count * costs.diagonal_seconds(rows)
    else:
        # Where all curved rows fit the sample, take them all: that is Newton's method.
        steepest = np.inf if count == 1 or not objective.penalty else design.spread / _NEGLIGIBLE
        samples = _draw(rows, design.positions, curvature, totals, curved, size, steepest)
        noise = rows.n_features * (1 / size - 1 / curved.max()) if size else 0.0
        shrinkage = _FIRST_SHRINKAGE * noise if first and objective.penalty else 0.0

        def factor_of(sample: tuple[np.ndarray, np.ndarray]) -> Factor:
            if not sample[1].sum() > 0:
                return flat_factor(objective, 0.0)
            return sample_factor(objective, *sample, precision, reused=count > 1, shrinkage=shrinkage)

        parallel = count > 1 and size * rows.values_per_copy >= _PARALLEL_VALUES
        factors = parallel_map(factor_of, samples) if parallel else [factor_of(sample) for sample in samples]
        cost = sum(costs.factor_seconds(rows, len(picks)) for picks, _ in samples)
    if shared:
        factors *= outputs
    xp = namespace(factors[0].center)
    centers = xp.stack([factor.center for factor in factors])
    fallback = 0.0
    if not all(factor.total for factor in factors):
        # An intercept with no curvature gets little, so that it moves until some row has some.
        fallback = min(1 / design.spread, float(rows.each(_total, objective.data[1])[0]) / rows.n_rows)
    intercept_curvature = like([factor.total or fallback for factor in factors], centers)
    values, precision = sum(factor.values for factor in factors), max(factor.precision for factor in factors)
    complete = outputs == 1 and size == curved[0]
    return PerOutput(
        factors,
        centers,
        intercept_curvature,
        design.fit_intercept,
        objective.coupled,
        values,
        cost,
        precision,
        complete,
        size is None,
    )


def _sample_size(
    objective: Objective, curvature: PerRow, curved: int, count: int, seconds: float
) -> int | None:
    rows = objective.rows
    size = costs.sample_size(rows, curved, count, seconds)
    if count == 1 or not objective.penalty or (size is not None and size < curved):
        return size
    # With few rows a feature, all of them for every class is dear. But most say little about most classes.
    rates = rows.place(np.full(count, objective.design.spread / _TELLING))
    (telling,) = rows.each(_expected_count, curvature, rates)
    return costs.sample_size(rows, curved, count, seconds, float(telling.max()))


def _draw(
    rows: Rows,
    positions: PerRow,
    curvature: PerRow,
    totals: np.ndarray,
    curved: np.ndarray,
    size: int,
    steepest: float,
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each output, about `size` rows, each drawn with probability `min(1, rate * curvature)`."""
    rates = np.full(len(totals), np.inf)
    if (curved > size).any():
        rates = size / np.maximum(totals.astype(np.float64), 1e-200)
        for _ in range(2):  # rows that are certain to be drawn leave room for more of the others
            (expected,) = rows.each(_expected_count, curvature, rows.place(rates))
            rates = rates * np.minimum(size / np.maximum(to_numpy(expected).reshape(-1), 1), 8)
        rates = np.where(curved > size, np.minimum(rates, np.maximum(steepest, rates / 4)), np.inf)
    (parts,) = rows.each(_drawn, curvature, positions, rates.tolist())
    return [
        (np.concatenate([part[k][0] for part in parts]), np.concatenate([part[k][1] for part in parts]))
        for k in range(len(rates))
    ]


def _curvature(loss: Loss, share: float, scores: Array, *data: Any) -> tuple[Keep]:
    return (Keep(share * loss.curvature(scores, *data)),)


def _average(curvature: Array) -> tuple[Keep]:
    return (Keep(curvature.mean(1)),)


def _column(curvature: Array, output: int) -> tuple[Keep]:
    return (Keep(curvature[:, output]),)


def _total(cost: Array) -> tuple[Array]:
    return (cost.sum(),)


def _totals(curvature: Array) -> tuple[Array, Array]:
    return curvature.sum(0), (curvature > 0).sum(0)


def _expected_count(curvature: Array, rates: Array) -> tuple[Array]:
    return ((curvature * like(rates, curvature)).clip(None, 1).sum(0),)


def _drawn(curvature: Array, positions: Array, rates: list[float]) -> tuple[Gather]:
    samples, tickets = [], None
    for output, rate in enumerate(rates):
        column = curvature if curvature.ndim == 1 else curvature[:, output]
        if rate == np.inf:
            picks = true_positions(column > 0)
        else:
            tickets = like(_tickets(positions), curvature) if tickets is None else tickets
            picks = true_positions(column * rate > tickets)
        weights = to_numpy(cast(column[picks], "float64"))
        samples.append((to_numpy(positions[picks]), np.maximum(weights, 1 / rate)))
    return (Gather(samples),)


def _tickets(positions: Array) -> Array:
    """A fixed number in (0, 1) for each row: multiples of the golden ratio, which never cluster."""
    return (cast(positions, "float64") * 0.6180339887498949 + 0.5) % 1
