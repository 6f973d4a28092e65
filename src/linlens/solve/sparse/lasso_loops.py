"""The inner loops of `Lasso`, which give the same bits as they stand and as `lasso_numba` compiles them.

`upper[:count, :count]` is the Cholesky factor R of the Gram matrix on the coordinates `order[:count]`.
"""

from __future__ import annotations

import math

import numpy as np

# A squared pivot that rounding took below this share of its diagonal entry is raised to it.
_WEAKEST_PIVOT = 1e-13


def add_to(target: np.ndarray, factor: float, source: np.ndarray) -> None:
    target += factor * source


def dot_in_order(a: np.ndarray, b: np.ndarray) -> float:
    """Four running sums, so that no addition waits for the last one. `cumsum` keeps their order."""
    terms = np.zeros((len(a) // 4 + 1, 4))
    terms.ravel()[: len(a)] = a * b
    p, q, r, s = terms.cumsum(0)[-1]
    return (p + q) + (r + s)


def soft_threshold(value: float, threshold: float) -> float:
    return value - threshold if value > threshold else value + threshold if value < -threshold else 0.0


def gradient_at(gram: np.ndarray, gradient: np.ndarray, weights: np.ndarray, z: np.ndarray) -> np.ndarray:
    result = gradient.copy()
    for j in range(len(z)):
        if z[j] != weights[j]:
            add_to(result, z[j] - weights[j], gram[j])
    return result


def has_violator(thresholds: np.ndarray, tolerance: float, z: np.ndarray, gradient: np.ndarray) -> bool:
    count = 0
    for j in range(len(z)):
        count += z[j] == 0 and abs(gradient[j]) > thresholds[j] + tolerance
    return count > 0


def sweep(
    gram: np.ndarray,
    order: np.ndarray,
    count: int,
    thresholds: np.ndarray,
    z: np.ndarray,
    gradient: np.ndarray,
    most: int,
) -> int:
    """Cyclic coordinate descent. A sweep costs as much as a pivot, so it goes on while it changes signs.

    Returns how many coordinates must then enter or leave the factor.
    """
    for _ in range(most):
        quiet = True
        for j in range(len(z)):
            old = z[j]
            new = soft_threshold(gram[j, j] * old - gradient[j], thresholds[j]) / gram[j, j]
            if new != old:
                if thresholds[j] > 0 and ((new > 0) != (old > 0) or (new < 0) != (old < 0)):
                    quiet = False
                z[j] = new
                add_to(gradient, new - old, gram[j])
        if quiet:
            break
    changes = 0
    for j in range(len(z)):
        changes += z[j] != 0
    for j in order[:count]:
        changes += 1 if z[j] == 0 else -1
    return changes


def solve_lower(upper: np.ndarray, sides: np.ndarray) -> None:
    """Overwrite each row of `sides` with `inv(R') @ row`."""
    count = sides.shape[1]
    for i in range(count):
        for k in range(len(sides)):
            sides[k, i] /= upper[i, i]
            add_to(sides[k, i + 1 :], -sides[k, i], upper[i, i + 1 : count])


def remove(upper: np.ndarray, order: np.ndarray, count: int, position: int) -> None:
    """Delete a column of R, and make it triangular again by Givens rotations."""
    for j in range(position, count - 1):
        order[j] = order[j + 1]
    for i in range(count):
        row = upper[i, max(position, i - 1) : count]
        for j in range(len(row) - 1):
            row[j] = row[j + 1]
    for i in range(position, count - 1):
        above, below = upper[i, i : count - 1], upper[i + 1, i : count - 1]
        length = math.sqrt(above[0] * above[0] + below[0] * below[0])
        cosine, sine = above[0] / length, below[0] / length
        for j in range(len(above)):
            above[j], below[j] = cosine * above[j] + sine * below[j], cosine * below[j] - sine * above[j]


def update_factor(
    gram: np.ndarray, upper: np.ndarray, order: np.ndarray, count: int, thresholds: np.ndarray, z: np.ndarray
) -> int:
    """Make it the factor of the coordinates that are non-zero or unpenalised, and return their count."""
    present = np.zeros(len(z), np.bool_)
    for position in range(count - 1, -1, -1):
        j = order[position]
        present[j] = True
        if z[j] == 0 and thresholds[j] > 0:
            remove(upper, order, count, position)
            count -= 1
    for j in range(len(z)):
        if not present[j] and (z[j] != 0 or thresholds[j] == 0):
            column = np.empty((1, count))
            for i in range(count):
                column[0, i] = gram[j, order[i]]
            solve_lower(upper, column)
            for i in range(count):
                upper[i, count] = column[0, i]
            rest = gram[j, j] - dot_in_order(column[0], column[0])
            upper[count, count], order[count] = math.sqrt(max(rest, _WEAKEST_PIVOT * gram[j, j])), j
            count += 1
    return count


def least_along(z: np.ndarray, step: np.ndarray, thresholds: np.ndarray, fall: float) -> tuple[float, int]:
    """The best length of a Newton step, and the coordinate that is then at zero, or -1.

    The slope is `-(1 - length) * fall`, and jumps where a coordinate changes its sign.
    """
    rise, passed = 0.0, -1.0
    while True:
        length, first, jump = 1 - rise / fall, -1, 0.0
        for i in range(len(z)):
            crossing = abs(z[i] / step[i])
            if thresholds[i] > 0 and (step[i] > 0) != (z[i] > 0) and passed < crossing <= length:
                jump = 2 * thresholds[i] * abs(step[i]) + (jump if crossing == length else 0.0)
                length, first = crossing, i
        rise, passed = rise + jump, length
        if first < 0 or length == 0 or rise >= (1 - length) * fall:
            return length, first


def pivot(
    gram: np.ndarray,
    upper: np.ndarray,
    order: np.ndarray,
    count: int,
    thresholds: np.ndarray,
    tolerance: float,
    z: np.ndarray,
    gradient: np.ndarray,
) -> int:
    """Newton steps on the non-zero coordinates, each of which may change signs or leave one at zero.

    This is the feature-sign search of Lee, Battle, Raina and Ng. It ends once their gradient is within
    `tolerance`, and returns the count that is left. `gradient` is not kept up to date.
    """
    count, downhill = update_factor(gram, upper, order, count, thresholds, z), np.empty(len(z))
    for j in order[:count]:
        downhill[j] = -gradient[j] - math.copysign(thresholds[j], z[j])
    for _ in range(2 * count):
        sides, values, limits = np.empty((1, count)), np.empty(count), np.empty(count)
        step = sides[0]
        for i in range(count):
            step[i], values[i], limits[i] = downhill[order[i]], z[order[i]], thresholds[order[i]]
        solve_lower(upper, sides)
        fall, worst = dot_in_order(step, step), 0.0
        if not fall > 0:
            break
        for i in range(count - 1, -1, -1):
            step[i] = (step[i] - dot_in_order(upper[i, i + 1 : count], step[i + 1 :])) / upper[i, i]
        length, blocking = least_along(values, step, limits, fall)
        for i in range(count):
            j = order[i]
            z[j] = 0.0 if i == blocking else values[i] + length * step[i]
            flipped = math.copysign(limits[i], values[i]) - math.copysign(limits[i], z[j])
            downhill[j] = (1 - length) * downhill[j] + flipped
            worst = max(worst, 0.0 if i == blocking else abs(float(downhill[j])))
        if blocking >= 0:
            remove(upper, order, count, blocking)
            count -= 1
        if worst <= tolerance:
            break
    return count
