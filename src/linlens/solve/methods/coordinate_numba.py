"""Dual coordinate ascent, compiled. Imported on first use, since Numba is slow to load.

Rows are centred on a mean `mu` without being touched: with `raw = sum y alpha x` and `s = sum y alpha`,
the weights are `raw - s mu`. The intercept's constraint `s = 0` is kept by a multiplier b and a penalty
`rho s^2 / 2`. A row's *slack* is its share of the duality gap.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from linlens.rows.compiling import compiled

# The places of a run's numbers in its `state` array.
STATE_SIZE = 12
INTERCEPT, IMBALANCE, ALONG_MEAN, DUAL, SLACK, FULL_SLACK = range(6)
CUTOFF, ACTIVE, VISITS, SWEEPS, SEED, OVERSHOOT = range(6, STATE_SIZE)
LOSSES = ("hinge", "squared_hinge", "logistic")
HINGE, SQUARED_HINGE, LOGISTIC = range(3)
# After a sweep that leaves over this share of the slack, moves overshoot by this share (over-relaxation).
_SLOW_RATE, _OVERSHOOT = 0.35, 0.3
_WARM_UP_SWEEPS = 2
# Shrinking: a row at a bound is set aside if its slope exceeds the last sweep's steepest, or this.
_LARGEST_CUTOFF = 0.25
# All rows come back once the others' slack is this share of the goal, or of the last full sweep's.
_GOAL_SHARE, _SLACK_SHARE = 0.7, 0.003
# A logistic step stops at this share of its first residual, or at that residual.
_INNER_SHARE, _INNER_RESIDUAL, _INNER_STEPS = 0.05, 1e-9, 50
# A linear congruential generator modulo 2^32 shuffles the rows.
_MULTIPLIER, _INCREMENT = 1664525, 1013904223


@compiled
def _dot(values: np.ndarray, indices: np.ndarray | None, start: int, end: int, w: np.ndarray) -> float:
    total, row = w.dtype.type(0), values[start:end]
    if indices is None:
        for j in range(len(row)):
            total += row[j] * w[j]
    else:
        columns = indices[start:end]
        for j in range(len(row)):
            total += row[j] * w[np.uint64(columns[j])]
    return total


@compiled
def _add(
    values: np.ndarray, indices: np.ndarray | None, start: int, end: int, w: np.ndarray, step: float
) -> None:
    row, scale = values[start:end], w.dtype.type(step)
    if indices is None:
        for j in range(len(row)):
            w[j] += scale * row[j]
    else:
        columns = indices[start:end]
        for j in range(len(row)):
            w[np.uint64(columns[j])] += scale * row[j]


@compiled
def row_terms(
    values: np.ndarray, indices: np.ndarray | None, starts: np.ndarray, mean: np.ndarray, square: float
) -> np.ndarray:
    """For each row, `x . mu` and `||x - mu||^2`. `square` is `mu . mu`."""
    terms = np.empty((len(starts) - 1, 2))
    for i in range(len(terms)):
        row, length = values[starts[i] : starts[i + 1]], 0.0
        for j in range(len(row)):
            length += np.float64(row[j]) * row[j]
        terms[i, 0] = _dot(values, indices, starts[i], starts[i + 1], mean)
        terms[i, 1] = max(length - 2 * terms[i, 0] + square, 0.0)
    return terms


@compiled
def _margin_step(
    alpha: float, cost: float, margin: float, curvature: float, squared: bool, overshoot: float
) -> tuple[float, float, float, float]:
    """The best multiplier, the row's share of the gap before the move, the dual's gain and its slope."""
    ridge, cap = (0.5 / cost, np.inf) if squared else (0.0, cost)
    over, slope = max(1 - margin, 0.0), 1 - margin - ridge * alpha
    gap = alpha * max(margin - 1, 0.0) + (
        cost * (over - ridge * alpha) ** 2 if squared else (cost - alpha) * over
    )
    moved = min(max(alpha + (1 + overshoot) * slope / (curvature + ridge), 0.0), cap)
    return moved, gap, (moved - alpha) * (slope - 0.5 * (curvature + ridge) * (moved - alpha)), slope


@compiled
def _logistic_step(
    alpha: float, cost: float, margin: float, curvature: float, overshoot: float
) -> tuple[float, float, float]:
    """Solve `u + margin + curvature * (cost * sigmoid(u) - alpha) = 0` for the multiplier's logit u."""
    share = min(max(alpha / cost, 1e-300), 1 - 1e-16)
    log_share, log_rest = np.log(share), np.log1p(-share)
    entropy = -share * log_share - (1 - share) * log_rest
    gap = cost * (np.log1p(np.exp(-abs(margin))) - min(margin, 0.0) + share * margin - entropy)
    low, high = -margin - curvature * (cost - alpha), -margin + curvature * alpha
    u, p = log_share - log_rest, share
    for _ in range(_INNER_STEPS):
        excess = u + margin + curvature * (cost * p - alpha)
        if abs(excess) < _INNER_SHARE * abs(log_share - log_rest + margin) or abs(excess) < _INNER_RESIDUAL:
            break
        low, high = (low, min(high, u)) if excess > 0 else (max(low, u), high)
        u -= excess / (1 + curvature * cost * p * (1 - p))
        u = u if low <= u <= high else (low + high) / 2
        p = 1 / (1 + np.exp(-u))
    if overshoot:
        u += overshoot * min(max(u - log_share + log_rest, -1.0), 1.0)
        p = 1 / (1 + np.exp(-u))
    step, gained_entropy = cost * p - alpha, -p * u - np.log1p(-min(p, 1 - 1e-16)) - entropy
    return cost * p, gap, cost * gained_entropy - step * (margin + 0.5 * curvature * step)


@compiled
def sweep(matrix: Any, problem: Any, run: Any, goal: float, most_visits: float, most_sweeps: int) -> bool:
    """Sweep in random order, setting settled rows aside. True once a sweep of all rows is within `goal`."""
    values, indices, starts, terms, mean_square, rho = matrix
    (sign, cost, loss), (order, alpha, raw, state) = problem, run
    b, s, along_mean, dual = state[INTERCEPT], state[IMBALANCE], state[ALONG_MEAN], state[DUAL]
    seed, done = np.uint64(state[SEED]), False
    while not done and state[VISITS] < most_visits and state[SWEEPS] < most_sweeps:
        count, kept, slack, worst = int(state[ACTIVE]), 0, 0.0, 0.0
        overshoot = state[OVERSHOOT]
        for place in range(count - 1):
            seed = (seed * np.uint64(_MULTIPLIER) + np.uint64(_INCREMENT)) & np.uint64(0xFFFFFFFF)
            other = place + np.int64((seed * np.uint64(count - place)) >> np.uint64(32))
            order[place], order[other] = order[other], order[place]
        for place in range(count):
            i = order[place]
            score = _dot(values, indices, starts[i], starts[i + 1], raw)
            score += s * (mean_square - terms[i, 0] + rho) - along_mean + b
            margin, curvature = sign[i] * score, max(terms[i, 1] + rho, 1e-300)
            if loss == LOGISTIC:
                moved, gap, gain = _logistic_step(alpha[i], cost[i], margin, curvature, overshoot)
            else:
                moved, gap, gain, slope = _margin_step(
                    alpha[i], cost[i], margin, curvature, loss == SQUARED_HINGE, overshoot
                )
                if moved != alpha[i]:
                    worst = max(worst, abs(slope))
                elif abs(slope) > state[CUTOFF]:
                    continue
            order[place], order[kept] = order[kept], i
            kept, slack, dual, step = kept + 1, slack + gap, dual + gain, moved - alpha[i]
            if step != 0:
                _add(values, indices, starts[i], starts[i + 1], raw, sign[i] * step)
                alpha[i] = moved
                s += sign[i] * step
                along_mean += sign[i] * step * terms[i, 0]
        b += rho * s
        state[VISITS] += count
        state[SWEEPS] += 1
        state[OVERSHOOT] = (
            _OVERSHOOT if state[SWEEPS] > _WARM_UP_SWEEPS and slack > _SLOW_RATE * state[SLACK] else 0.0
        )
        state[SLACK], state[CUTOFF], state[ACTIVE] = slack, min(worst, _LARGEST_CUTOFF), kept
        if count == len(order):
            # Each row's slack is taken before its move, so it lags. A smooth loss shrinks it steadily.
            steady = loss == LOGISTIC and slack < state[FULL_SLACK]
            lag = 1.0 if overshoot else 0.5
            left = slack * (slack / state[FULL_SLACK]) ** lag if steady else slack
            state[FULL_SLACK], done = slack, left <= goal * dual
        elif slack <= max(_GOAL_SHARE * goal * dual, _SLACK_SHARE * state[FULL_SLACK]):
            state[ACTIVE] = len(order)
    state[INTERCEPT], state[IMBALANCE], state[ALONG_MEAN] = b, s, along_mean
    state[DUAL], state[SEED] = dual, seed
    return done
