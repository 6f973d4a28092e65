"""One class against the rest: which class, how well its rows are found, and where to draw the line.

A threshold for the false-positive rate `a` lies just above the k-th highest of n negative scores, with
`k = floor(a (n + 1))`. A new negative is equally likely to take any of the n + 1 places in that order, so it
passes the threshold with probability at most `a` (split conformal prediction). That needs `n >= 1/a - 1`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from linlens.data.target import Target
from linlens.errors import InputError
from linlens.evaluation import metrics
from linlens.evaluation.examples import Examples
from linlens.evaluation.independence import some_rows_each
from linlens.evaluation.intervals import Sampling
from linlens.evaluation.settings import Settings
from linlens.evaluation.splits import hold_out
from linlens.records.scores import Detection, Estimate
from linlens.records.text import first_few

# Classes are unbalanced where the commonest has this many times the rows of the rarest: the first figure
# holds if it is most of the rows, since a constant answer then looks good, and the second otherwise.
_OUTNUMBERED, _FAR_OUTNUMBERED = 2, 10
_NO_AND_YES = ((0, 1), (-1, 1))  # False and True equal the first pair
_CURVE_POINTS = 200
# The share of the training rows that set a threshold. It grows until this many negatives should pass it.
_ASIDE_SHARES, _PASSING = (0.25, 0.5), 3
# The last digits of a score depend on its batch, so a threshold clears a tie by this share of their spread.
CLEARANCE = 1e-6


@dataclass(frozen=True)
class Cut:
    """The model's `threshold` on the second class's score, the `rate` that it is for, and its `negatives`."""

    threshold: float
    rate: float | None
    negatives: int | None
    on_background: bool = False  # whether those were unlabelled inputs, and not training rows


@dataclass(frozen=True)
class Focus:
    """The codes of the `positive` class, and of the one that is `detected`, whose figures lead a report."""

    positive: int | None = None
    detected: int | None = None
    unbalanced: bool = False

    @classmethod
    def of(cls, target: Target, settings: Settings) -> Focus:
        """The rare class leads, unless another was named or has a threshold."""
        positive = positive_code(target, settings.positive)
        unbalanced = target.classes is not None and is_unbalanced(target)
        is_free = settings.positive is None and settings.false_positive_rate is None
        return cls(positive, _rarest(target) if is_free and unbalanced else positive, unbalanced)

    def settled(self, target: Target, settings: Settings) -> Settings:
        """With the positive one of two classes named, since some rows might have another rare one."""
        if self.positive is None or target.kind != "binary":
            return settings
        return replace(settings, positive=target.names[self.positive])


def is_unbalanced(target: Target) -> bool:
    counts = np.bincount(target.values)
    ratio = _OUTNUMBERED if 2 * counts.max() > len(target) else _FAR_OUTNUMBERED
    return bool(counts.max() > ratio * counts[counts > 0].min())


def positive_code(target: Target, positive: Any) -> int | None:
    """The class that was named; else the rarest of unbalanced ones, the second of two, or none.

    Labels that mean no and yes keep that meaning whichever is rare, or a sign would turn with the shares.
    """
    if positive is not None:
        for code, label in enumerate(target.names[: target.n_classes]):
            if np.ndim(positive) == 0 and positive == label:
                return code
        raise InputError(
            f"positive is {positive!r}; expected one of the labels, {first_few(target.names, 8, repr)}. "
            "Check its type and spelling."
        )
    if target.classes is None:
        return None
    if is_unbalanced(target) and tuple(target.names) not in _NO_AND_YES:
        return _rarest(target)
    return 1 if target.kind == "binary" else None


def detection_of(
    own: np.ndarray, flagged: np.ndarray, ranking: np.ndarray, label: Any, sampling: Sampling
) -> Detection | None:
    """`own` marks the class's rows, and `flagged` those predicted as it. None without rows of both kinds."""
    area, precision = metrics.auroc(own.astype(np.intp), ranking[:, None] * [-1, 1], [1])[0], None
    if area is None:
        return None
    if flagged.any():
        precision = share_among(own, flagged, sampling)
    roc, precision_recall = _curves(own, ranking)
    return Detection(
        label=label,
        rows=int(own.sum()),
        share=float(own.mean()),
        auroc=sampling.estimate(area),
        average_precision=sampling.estimate(metrics.average_precision(own, ranking)),
        recall=share_among(flagged, own, sampling),
        precision=precision,
        false_positive_rate=share_among(flagged, ~own, sampling),
        roc=roc,
        precision_recall=precision_recall,
    )


def share_among(marked: np.ndarray, among: np.ndarray, sampling: Sampling) -> Estimate:
    return sampling.subset(np.flatnonzero(among)).rare_proportion(marked[among])


def distinct_negatives(sample: Examples, settings: Settings, usable: Any = True) -> np.ndarray:
    """The `usable` negative rows, with copies counted once. Too few for the rate are an error."""
    rate, target = settings.false_positive_rate, sample.target
    assert rate is not None
    if target.kind != "binary":
        raise InputError(
            f"false_positive_rate was given with {target.n_classes} classes; expected two. Probe one class "
            "against the rest, as with y == label."
        )
    negative = (sample.values != positive_code(target, settings.positive)) & usable
    if sample.copied and sample.contents is not None:
        negative[negative] = some_rows_each(sample.contents[negative], settings.generator("threshold"))
    if negative.sum() < (needed := math.ceil(1 / rate) - 1):
        raise InputError(
            f"false_positive_rate={rate:g} needs at least {needed:,} negative rows to train on; there "
            f"are {negative.sum():,}, if copies count once. Held-out rows, a fifth by default, come on top. "
            f"Add negative rows, or raise the rate above 1/{negative.sum() + 1:,}."
        )
    return np.flatnonzero(negative)


def set_aside(sample: Examples, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """The rows that fit the weights, and the distinct negative rows that set the threshold."""
    rate, rng = settings.false_positive_rate, settings.generator("threshold")
    assert rate is not None
    negative = np.isin(np.arange(len(sample)), distinct_negatives(sample, settings))
    share = float(np.clip(_PASSING / rate / negative.sum(), *_ASIDE_SHARES))
    kept, aside = hold_out(sample.values, sample.groups, share, rng)
    negatives, needed = aside[negative[aside]], math.ceil(1 / rate) - 1
    if len(negatives) < needed:
        # One to spare, since a split is even only to within a row.
        in_training = math.ceil((needed + 1) * negative.sum() / len(negatives)) if len(negatives) else 0
        raise InputError(
            f"false_positive_rate={rate:g} needs at least {needed:,} negative rows that do not fit the "
            f"weights, so about {max(in_training, 2 * needed + 2):,} among the training rows; there are "
            f"{negative.sum():,}, of which {len(negatives):,} can be set aside. Held-out rows, a fifth "
            f"by default, come on top. Add negative rows, or raise the rate above 1/{len(negatives) + 1:,}."
        )
    return kept, negatives


def cut_at(scores: np.ndarray, target: Target, settings: Settings) -> Cut:
    """From the scores of negative rows that did not fit the weights."""
    assert settings.false_positive_rate is not None
    sign = 1 if positive_code(target, settings.positive) else -1
    passing = max(math.floor(settings.false_positive_rate * (len(scores) + 1)), 1)
    highest_refused = np.sort(sign * scores)[-passing]
    clearance = CLEARANCE * (np.ptp(scores) or abs(highest_refused) or 1.0)
    return Cut(float(sign * (highest_refused + clearance)), settings.false_positive_rate, len(scores))


def _rarest(target: Target) -> int:
    present, counts = np.unique(target.values, return_counts=True)
    return int(present[counts.argmin()])


def _curves(own: np.ndarray, ranking: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points of the two curves, at thresholds from high to low. They lie closest where few rows pass."""
    order = np.argsort(-ranking, kind="stable")
    passing = np.append(np.flatnonzero(np.diff(ranking[order])) + 1, len(order))
    hits = np.cumsum(own[order])[passing - 1]
    recall, false_positive_rate = hits / hits[-1], (passing - hits) / (passing[-1] - hits[-1])
    if len(passing) > _CURVE_POINTS:
        by_rows = np.searchsorted(passing, np.geomspace(1, passing[-1], _CURVE_POINTS // 2).round())
        # Evenly along the ROC curve. Points picked by recall alone are its upper corners, which flatter it.
        by_length = np.searchsorted(recall + false_positive_rate, np.linspace(0, 2, _CURVE_POINTS // 2))
        kept = np.union1d(by_rows, by_length)
        passing, hits, recall, false_positive_rate = (
            part[kept] for part in (passing, hits, recall, false_positive_rate)
        )
    roc = np.vstack([[0.0, 0.0], np.column_stack([false_positive_rate, recall])])
    return roc, np.column_stack([recall, hits / passing])
