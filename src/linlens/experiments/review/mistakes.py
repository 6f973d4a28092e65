"""A model of how labels go wrong, fitted to left-out scores by maximum likelihood.

A row's true class k has probability `softmax(t s + b log(prior))_k`. Its label is that class, unless a
mistake of some kind c strikes, with probability `e_c`:

    uniform          any other class
    similar_classes  a class in proportion to how often the model hesitates between it and k, over all rows
    runner_up        a class in proportion to its probability for this very row
    one_class        as similar_classes, with a rate for each k; only where the classes are few

So `P(label | k) = [label = k] + sum_c e_c change_c[k]`, and a row's doubt is `P(k != label | label, s)`.
Neither similarity looks at the row's own label: a confusion matrix would, and would then explain itself.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

# A kind of mistake is believed once it raises the log-likelihood by this much for each rate that it adds.
# By chance, that happens about once in a hundred times.
_EVIDENCE = 2.7
# Where the scores say little, a sharp model with many mistakes fits as well as a vague one with none. A prior
# with this mean rate settles that for the second.
_PRIOR_RATE = 0.1
_MOST_CLASSES_WITH_OWN_RATES = 6
# A rate is fitted as the logarithm of its odds, within these.
_LOG_ODDS = (-25.0, 0.0)
_LOG_SHARPNESS = (-10.0, 10.0)
_FIRST_RATE = 0.02
# Likelihoods are summed in float32, whose range ends soon after this.
_LEAST_LIKELIHOOD = 1e-30
# A search ends once a step gains less than about this much log-likelihood.
_SETTLED = 0.005
# The errors stand apart if chance would leave so wide a gap above them less often than this.
_GAP_CHANCE = 0.005
# The leads above a gap that say how fast the tail thins out, and the largest share of rows below one.
_TAIL_ROWS, _MOST_BELOW_GAP = 20, 0.1


@dataclass(frozen=True, eq=False)
class Mistakes:
    """`log_odds` that each label is wrong, and its likeliest `alternative`.

    `shares` divides the wrong labels among the kinds. Unless mistakes are `evident`, the labels fit a model
    without any just as well.
    """

    log_odds: np.ndarray
    alternative: np.ndarray
    shares: dict[str, float]
    evident: bool


@dataclass(frozen=True, eq=False)
class _Mixture:
    """`parameters` are log t, b and the log-odds of a rate for each of `changes`, each (rows, classes)."""

    parameters: np.ndarray
    kinds: list[str]
    changes: list[np.ndarray]
    log_likelihoods: np.ndarray


def fit_mistakes(
    scores: np.ndarray, codes: np.ndarray, blocks: np.ndarray, *, uniform_only: bool = False
) -> Mistakes:
    """`scores` are log-probabilities, one column for each class."""
    labels = _Labels(scores, codes)
    model = labels.with_uniform_mistakes()
    for kind, changes in () if uniform_only else labels.other_kinds(model):
        start = np.append(model.parameters, np.full(len(changes), special.logit(_FIRST_RATE / len(changes))))
        richer = labels.fitted(start, model.kinds + [kind] * len(changes), model.changes + changes)
        if _gain(richer, model, blocks) > _EVIDENCE * len(changes):
            model = richer
    faultless = labels.fitted(np.zeros(2), [], [])

    rates, logits = _rates(model.parameters), labels.logits(model.parameters, scores)
    given = np.arange(len(codes)), codes
    passed_on = sum(rate * change for rate, change in zip(rates, model.changes, strict=True))
    chances = labels.one_hot + np.asarray(passed_on)
    logits += np.log(np.maximum(chances, _LEAST_LIKELIHOOD))
    own = logits[given]
    logits[given] = -np.inf
    truths = labels.probabilities(model.parameters)
    expected = dict.fromkeys(model.kinds, 0.0)
    for kind, rate, change in zip(model.kinds, rates, model.changes, strict=True):
        expected[kind] -= rate * float(truths[given] @ (change[given] / np.exp(model.log_likelihoods)))
    total = sum(expected.values()) or 1.0
    return Mistakes(
        special.logsumexp(logits, axis=1) - own,
        logits.argmax(axis=1),
        {kind: count / total for kind, count in expected.items()},
        _gain(model, faultless, blocks) > _EVIDENCE,
    )


def robust_loss(scores: np.ndarray, codes: np.ndarray) -> float:
    """The total log loss once the scores are calibrated, and some labels are allowed to be wrong."""
    return -float(_Labels(scores, codes).with_uniform_mistakes().log_likelihoods.sum())


def _gain(richer: _Mixture, plainer: _Mixture, blocks: np.ndarray) -> float:
    """In log-likelihood, divided by the design effect, so that a block whose rows agree counts once."""
    gains = richer.log_likelihoods - plainer.log_likelihoods
    design_effect = (np.bincount(blocks, gains) ** 2).sum() / (gains @ gains or 1.0)
    return float(gains.sum() / max(design_effect, 1.0))


def _least_log_sharpness(leads: np.ndarray) -> float:
    """Where a few labels lie beyond a gap, the others' tail says how sharp the probabilities must be.

    A lead is the label's score less its best rival's. The likelihood alone cannot tell a few plain mistakes
    among well separated classes from a vague model, but honest errors would trail off without a gap. If the
    tail is exponential, the k-th spacing times k has one exponential distribution for all k (Renyi), and so
    a gap is tested against the spacings above it. The log-odds then grow at twice that tail's rate.
    """
    leads = np.unique(leads)  # copies count once
    errors, tail = np.count_nonzero(leads < 0), min(_TAIL_ROWS, len(leads) // 3)
    if not 2 <= errors <= _MOST_BELOW_GAP * len(leads):  # one far row may be a heavy tail
        return _LOG_SHARPNESS[0]
    spacings = np.diff(leads) * np.arange(1, len(leads))
    gap, usual = spacings[errors - 1], spacings[errors : errors + tail].mean()
    # A heavy tail would also put rows as far above the median as the errors are below it.
    is_heavy = leads[-1] + leads[errors - 1] > 2 * np.median(leads)
    if is_heavy or (1 + gap / usual / tail) ** -tail > _GAP_CHANCE:
        return _LOG_SHARPNESS[0]
    return float(np.clip(np.log(2 / usual), *_LOG_SHARPNESS))


def _rates(parameters: np.ndarray) -> np.ndarray:
    return special.softmax(np.append(0.0, parameters[2:]))[1:]


class _Labels:
    """The given labels beside their scores."""

    def __init__(self, scores: np.ndarray, codes: np.ndarray) -> None:
        # By columns, since NumPy is slow to sum many short rows.
        self._scores, self._codes = scores.astype(np.float32, "F"), codes
        self.one_hot = (codes[:, None] == np.arange(scores.shape[1])).astype(np.float32, "F")
        prior = np.log(np.bincount(codes, minlength=scores.shape[1]) + 1.0)
        self._prior = ((prior - prior.mean()) / (np.ptp(prior) or 1.0)).astype(np.float32)
        rivals = np.max(scores, axis=1, where=self.one_hot == 0, initial=-np.inf)
        self._sharpness = (
            _least_log_sharpness(scores[np.arange(len(codes)), codes] - rivals),
            _LOG_SHARPNESS[1],
        )

    def logits(self, parameters: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return scores * float(np.exp(parameters[0])) + float(parameters[1]) * self._prior

    def probabilities(self, parameters: np.ndarray) -> np.ndarray:
        # Subnormal numbers would slow every product that follows.
        logits = self.logits(parameters, self._scores)
        logits -= logits.max(axis=1, keepdims=True)
        odds = np.exp(logits.clip(np.log(_LEAST_LIKELIHOOD), out=logits), out=logits)
        odds /= odds.sum(axis=1, keepdims=True)
        return odds

    def with_uniform_mistakes(self) -> _Mixture:
        change = (1 - self.one_hot) / (len(self._prior) - 1) - self.one_hot
        return self.fitted(np.array([0, 0, special.logit(_FIRST_RATE)]), ["uniform"], [change])

    def other_kinds(self, model: _Mixture) -> Iterator[tuple[str, list[np.ndarray]]]:
        truths, classes = self.probabilities(model.parameters).astype(np.float64), len(self._prior)
        hesitation = truths.T @ truths
        np.fill_diagonal(hesitation, 0)
        transitions = hesitation / hesitation.sum(axis=1, keepdims=True) - np.eye(classes)
        similar = transitions.astype(np.float32).take(self._codes, axis=1).T
        if classes > 2:
            yield "similar_classes", [similar]
            yield "runner_up", [self._runner_up(truths)]
        if classes <= _MOST_CLASSES_WITH_OWN_RATES:
            yield "one_class", [similar * (np.arange(classes) == code) for code in range(classes)]

    def _runner_up(self, truths: np.ndarray) -> np.ndarray:
        rows, best = np.arange(len(truths)), truths.argmax(axis=1)
        own, rest = truths[rows, self._codes], 1 - truths
        # For the likeliest class, 1 - p has lost its digits.
        rest[rows, best] = truths.sum(axis=1, where=np.arange(truths.shape[1]) != best[:, None])
        change = np.divide(own[:, None], rest, out=rest)
        change[rows, self._codes] = -1
        return change.astype(np.float32)

    def fitted(self, start: np.ndarray, kinds: list[str], changes: list[np.ndarray]) -> _Mixture:
        count = len(self._codes)

        def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            logs, gradient = self._likelihood(parameters, changes)
            return (_rates(parameters).sum() / _PRIOR_RATE - logs.sum()) / count, -gradient / count

        bounds = [self._sharpness, (None, None), *[_LOG_ODDS] * len(changes)]
        options = {"ftol": _SETTLED / count, "gtol": _SETTLED / count}
        found = optimize.minimize(
            objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
        return _Mixture(found.x, kinds, changes, self._likelihood(found.x, changes)[0])

    def _likelihood(self, parameters: np.ndarray, changes: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Each label's log-likelihood, and the gradient of their sum with the prior on the rates."""
        truths, rates = self.probabilities(parameters), _rates(parameters)
        posterior = self.one_hot.copy("F")
        for rate, change in zip(rates.tolist(), changes, strict=True):
            posterior += rate * change
        posterior *= truths
        likelihoods = np.maximum(posterior.sum(axis=1), _LEAST_LIKELIHOOD)
        posterior /= likelihoods[:, None]
        by_row = ((truths * one).sum(axis=1) / likelihoods for one in changes)
        by_rate = np.array([each.sum(dtype=np.float64) for each in by_row]) - 1 / _PRIOR_RATE
        posterior -= truths
        by_sharpness = np.exp(parameters[0]) * (posterior * self._scores).sum(axis=1).sum(dtype=np.float64)
        by_prior = (posterior @ self._prior).sum(dtype=np.float64)
        gradient = np.array([by_sharpness, by_prior, *rates * (by_rate - rates @ by_rate)])
        return np.log(likelihoods, dtype=np.float64), gradient
