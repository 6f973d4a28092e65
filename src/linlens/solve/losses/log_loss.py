"""The log loss, for two classes and for many. Its conjugate is minus the entropy of the probabilities."""

from __future__ import annotations

import numpy as np

from linlens.data.target import Target
from linlens.rows.arrays import Array, cast, is_tensor, like, namespace
from linlens.solve.losses.loss import FORMULA_ROUNDING, Loss, TwoClassLoss
from linlens.solve.rounding import UNIT

_TINY = 1e-300
# Scores that move by at most e move the softmax loss by at most `2 e`, and by `exp(2 e) - 1` of itself.
# Below this e, that share is under `3 e`.
_SMALL_ERROR = 0.25


class Logistic(TwoClassLoss):
    """`log(1 + exp(-sign * score))`."""

    name, cap, probabilistic = "logistic", 1.0, True

    def value(self, scores: Array, target: Array, cost: Array) -> Array:
        return self._value_and_odds(-target * scores, cost)[0]

    def conjugate(self, duals: Array, target: Array, cost: Array) -> Array:
        shares = abs(duals) / (cost + (cost == 0))
        return cost * (_x_log_x(shares) + _rest_log_rest(shares))

    def value_and_duals(self, scores: Array, sign: Array, cost: Array) -> tuple[Array, Array]:
        away = -sign
        losses, odds = self._value_and_odds(away * scores, cost)
        odds /= odds + 1
        odds *= cost
        odds *= away
        return losses, odds

    def curvature(self, scores: Array, sign: Array, cost: Array) -> Array:
        tail = _exp_in_place(-abs(scores))
        return cost * tail / (1 + tail) ** 2

    def along(self, scores: Array, change: Array, sign: Array, cost: Array) -> tuple[Array, Array]:
        odds = _bounded_exp(-sign * scores)
        right = 1 / (1 + odds)
        weighted = odds * right * cost * change
        return -(weighted * sign).sum(0), (weighted * right * change).sum(0)

    def dual_change(self, scores: Array, change: Array, sign: Array, cost: Array) -> Array:
        return self.curvature(scores, sign, cost) * change

    @staticmethod
    def _value_and_odds(log_odds: Array, cost: Array) -> tuple[Array, Array]:
        """The odds are against the row's own class. Where they were capped, the loss is their logarithm."""
        xp, odds = namespace(log_odds), _bounded_exp(log_odds)
        losses = xp.maximum(xp.log1p(odds), log_odds)
        losses *= cost
        return losses, odds


class Softmax(Loss):
    """`log(sum_k exp(score_k)) - score_label`. A row's duals are `cost * (probabilities - one-hot label)`.

    A confident row's `1 - p` is taken as the sum of its other probabilities, which keeps its digits.
    """

    name, coupled, probabilistic = "logistic", True, True

    def row_target(self, target: Target) -> np.ndarray:
        return target.values.astype(np.int64)

    def class_totals(self, values: Array, target: Array) -> Array:
        return np.bincount(target, values)

    def by_class(self, per_class: Array, target: Array) -> Array:
        return per_class[target]

    def value(self, scores: Array, target: Array, cost: Array) -> Array:
        return cost * like(self._losses_and_masses(scores, target)[0], cost)

    def ceiling(self, scores: Array, error: Array, target: Array, cost: Array) -> Array:
        losses = self.value(scores, target, cost)
        return losses + 3 * error * namespace(cost).where(error < _SMALL_ERROR, losses, cost)

    def feasible(self, duals: Array, factors: Array, target: Array, cost: Array) -> Array:
        others, given = self.on_other_classes(duals, factors.clip(0, 1), target, cost)
        # Rounded to the spacing of a float above their sum, they add up exactly, and each row sums to zero.
        pivot = given[:, None] * (1 + 4 * (others.shape[1] + 1) * UNIT)
        others += pivot
        others -= pivot
        others[own_class(target)] = -others.sum(1)
        return others

    def conjugate(self, duals: Array, target: Array, cost: Array) -> Array:
        shares, own = duals / (cost + (cost == 0))[:, None], own_class(target)
        given = -shares[own]
        shares[own] = namespace(given).zeros_like(given)
        return cost * (_x_log_x(shares).sum(1) + _rest_log_rest(given))

    def on_other_classes(
        self, duals: Array, factors: Array, labels: Array, cost: Array
    ) -> tuple[Array, Array]:
        """Each row's duals off its own class, cut to sum to under its cost and scaled; and those sums."""
        others = cast(duals, "float64").clip(0, None)
        others[own_class(labels)] = namespace(cost).zeros_like(cost)
        given, room = others.sum(1), cost * (1 - 8 * (others.shape[1] + 1) * UNIT)
        scale = (room / given.clip(_TINY, None)).clip(None, 1) * factors[labels]
        others *= scale[:, None]
        return others, given * scale

    def value_and_duals(self, scores: Array, labels: Array, cost: Array) -> tuple[Array, Array]:
        losses, duals, total = self._losses_and_masses(scores, labels)
        duals *= like(cost / total, scores)[:, None]
        return cost * like(losses, cost), duals

    def curvature(self, scores: Array, labels: Array, cost: Array) -> Array:
        p, own = probabilities(scores), own_class(labels)
        rest, own_p = 1 - p, p[own]
        p[own] = namespace(p).zeros_like(own_p)
        rest[own] = p.sum(1)
        p[own] = own_p
        p *= rest
        p *= like(cost, scores)[:, None]
        return p

    def along(self, scores: Array, change: Array, labels: Array, cost: Array) -> tuple[Array, Array]:
        relative = change - change[own_class(labels)][:, None]
        weighted = probabilities(scores)
        weighted *= relative
        mean = like(weighted.sum(1), cost)
        weighted *= relative
        return cost @ mean, cost @ (like(weighted.sum(1), cost) - mean**2)

    def dual_change(self, scores: Array, change: Array, labels: Array, cost: Array) -> Array:
        p, relative = probabilities(scores), change - change[own_class(labels)][:, None]
        return cost[:, None] * p * (relative - (p * relative).sum(1)[:, None])

    @staticmethod
    def _losses_and_masses(scores: Array, labels: Array) -> tuple[Array, Array, Array]:
        """Also `exp(scores)` up to a factor, with minus the others' sum for the own class; and its total."""
        xp, own = namespace(scores), own_class(labels)
        shifted = scores - xp.amax(scores, axis=1, keepdims=True)
        own_score = shifted[own]
        masses = _exp_in_place(shifted)
        own_mass = masses[own]
        masses[own] = xp.zeros_like(own_mass)  # a plain 0 would be uploaded to a device
        others = masses.sum(1)
        masses[own] = -others
        return xp.log1p(own_mass - 1 + others) - own_score, masses, own_mass + others


def probabilities(scores: Array) -> Array:
    masses = _exp_in_place(scores - namespace(scores).amax(scores, axis=1, keepdims=True))
    masses /= masses.sum(1)[:, None]
    return masses


def own_class(labels: Array) -> tuple[Array, Array]:
    """The index of each row's own class in an (m, k) array."""
    return namespace(labels).arange(len(labels), device=labels.device), labels


def _exp_in_place(shifted: Array) -> Array:
    # Subnormal results would slow every later product many times over, and count for nothing.
    lowest = -_largest_exponent(shifted)
    if is_tensor(shifted):
        return shifted.clamp_(min=lowest).exp_()
    return np.exp(np.maximum(shifted, lowest, out=shifted), out=shifted)


def _bounded_exp(values: Array) -> Array:
    highest = _largest_exponent(values)
    return _exp_in_place(values.clamp(max=highest) if is_tensor(values) else np.minimum(values, highest))


def _largest_exponent(values: Array) -> int:
    return 40 if values.itemsize == 4 else 300


def _x_log_x(shares: Array) -> Array:
    return shares * namespace(shares).log(shares.clip(_TINY, None))


def _rest_log_rest(shares: Array) -> Array:
    """`(1 - x) log(1 - x)`, and an allowance for the rounding of x, which it magnifies near 1."""
    logarithm = namespace(shares).log1p(-shares.clip(None, 1 - 2**-53))
    return (1 - shares) * logarithm + 2 * FORMULA_ROUNDING * shares
