"""Losses of the scores, row by row. None of them sees the features.

Each takes the scores and its own per-row data, in which `cost` is C times the row's weight. A *slope* is
the derivative of a row's cost times loss by its score, and a *curvature* is the second derivative.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

from linlens.rows.arrays import Array, like, namespace


class Loss(Protocol):
    def evaluate(self, scores: Array, *data: Any) -> tuple[Array, Array]:
        """The total, and the slopes."""

    def curvature(self, scores: Array, *data: Any) -> Array:
        """Shaped like the scores. Between classes, only the diagonal."""

    def along(self, scores: Array, change: Array, *data: Any) -> tuple[Array, Array]:
        """The total's first and second derivatives along `change`."""


@dataclass(frozen=True)
class Logistic:
    """`log(1 + exp(-sign * score))`. Data: sign, cost. Several columns are independent problems."""

    def evaluate(self, scores: Array, *data: Any) -> tuple[Array, Array]:
        losses, slopes = self.by_row(scores, *data)
        return losses.sum(), slopes

    def by_row(self, scores: Array, sign: Array, cost: Array) -> tuple[Array, Array]:
        xp, away = namespace(scores), -sign
        wrongness = away * scores
        odds = _bounded_exp(wrongness)
        # Where the odds were bounded from above, the loss is the wrongness itself.
        losses = xp.maximum(xp.log1p(odds), wrongness)
        losses *= cost
        odds /= odds + 1
        odds *= cost
        odds *= away
        return losses, odds

    def curvature(self, scores: Array, *data: Any) -> Array:
        tail = _exp_in_place(-abs(scores))
        return data[1] * tail / (1 + tail) ** 2

    def along(self, scores: Array, change: Array, *data: Any) -> tuple[Array, Array]:
        sign, cost = data
        odds = _bounded_exp(-sign * scores)
        right = 1 / (1 + odds)
        weighted = odds * right * cost * change
        return -(weighted * sign).sum(), (weighted * right * change).sum()


@dataclass(frozen=True)
class Softmax:
    """`log(sum_k exp(score_k)) - score_label`. Data: labels, cost.

    A confident row's `1 - p` is taken as the sum of its other probabilities, which keeps its digits.
    """

    def evaluate(self, scores: Array, *data: Any) -> tuple[Array, Array]:
        labels, cost = data
        xp, own = namespace(scores), own_class(labels)
        shifted = scores - xp.amax(scores, axis=1, keepdims=True)
        own_score = shifted[own]
        slopes = _exp_in_place(shifted)
        own_mass = slopes[own]
        slopes[own] = 0
        others = slopes.sum(1)
        slopes[own] = -others
        slopes *= like(cost / (own_mass + others), scores)[:, None]
        return cost @ like(xp.log1p(own_mass - 1 + others) - own_score, cost), slopes

    def curvature(self, scores: Array, *data: Any) -> Array:
        labels, cost = data
        p, own = probabilities(scores), own_class(labels)
        rest, own_p = 1 - p, p[own]
        p[own] = 0
        rest[own] = p.sum(1)
        p[own] = own_p
        p *= rest
        p *= like(cost, scores)[:, None]
        return p

    def along(self, scores: Array, change: Array, *data: Any) -> tuple[Array, Array]:
        labels, cost = data
        relative = change - change[own_class(labels)][:, None]
        weighted = probabilities(scores)
        weighted *= relative
        mean = like(weighted.sum(1), cost)
        weighted *= relative
        return cost @ mean, cost @ (like(weighted.sum(1), cost) - mean**2)


@dataclass(frozen=True)
class Ramp:
    """The loss whose multiplier is `clip(anchor - rate * sign * score, 0, cap)`. Data: sign, cost, anchor.

    It is the squared hinge for `anchor = rate = 2` with no cap, and every augmented Lagrangian of an SVM.
    """

    rate: float
    cap: float | None

    def unclipped(self, scores: Array, sign: Array, anchor: Array) -> Array:
        return anchor - self.rate * sign * scores

    def evaluate(self, scores: Array, *data: Any) -> tuple[Array, Array]:
        sign, cost, anchor = data
        raw = self.unclipped(scores, sign, anchor)
        share = raw.clip(0, self.cap)
        multipliers = cost * share
        return multipliers @ (raw - 0.5 * share) / self.rate, -sign * multipliers

    def curvature(self, scores: Array, *data: Any) -> Array:
        sign, cost, anchor = data
        raw = self.unclipped(scores, sign, anchor)
        return self.rate * cost * (raw == raw.clip(0, self.cap))

    def along(self, scores: Array, change: Array, *data: Any) -> tuple[Array, Array]:
        sign, cost, anchor = data
        raw = self.unclipped(scores, sign, anchor)
        share, weighted = raw.clip(0, self.cap), cost * change
        return -(weighted * sign) @ share, self.rate * (weighted @ (change * (raw == share)))


def probabilities(scores: Array) -> Array:
    masses = _exp_in_place(scores - namespace(scores).amax(scores, axis=1, keepdims=True))
    masses /= masses.sum(1)[:, None]
    return masses


def own_class(labels: Array) -> tuple[Array, Array]:
    """The index of each row's own class in an (m, k) array."""
    return namespace(labels).arange(len(labels), device=labels.device), labels


def _exp_in_place(shifted: Array) -> Array:
    # Subnormal results would slow every later product many times over, and count for nothing.
    xp = namespace(shifted)
    xp.maximum(shifted, like(-_largest_exponent(shifted), shifted), out=shifted)
    return xp.exp(shifted, out=shifted)


def _bounded_exp(values: Array) -> Array:
    ceiling = like(_largest_exponent(values), values)
    return _exp_in_place(namespace(values).minimum(values, ceiling))


def _largest_exponent(values: Array) -> int:
    return 40 if values.itemsize == 4 else 300
