"""The figures of a classifier or a regressor on held-out rows, each with its rows' influences.

Labels are codes. A code beyond the model's classes is a label that training never saw: it counts as an
error, and is left out of the figures that need a probability or a score for it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from linlens.evaluation.intervals import TAIL, Sampling, Statistic, mean_of
from linlens.geometry.point_metrics import balanced_rows, rankings
from linlens.geometry.scores import log_probabilities, predicted_codes
from linlens.records.scores import (
    CalibrationBin,
    ClassFigures,
    ClassScores,
    Confusion,
    Interval,
    NumericScores,
)

_CALIBRATION_BINS = 15
_MOST_CLASSES_IN_MATRIX = 200
_MOST_CONFUSIONS = 10
_MOST_SAMPLED_ROWS = 500
# As a multiple of the worst row's influence. On 200 log-normal errors it lifts coverage from 90 to 94%.
_UNSEEN_ERROR = 2.0


def balanced_accuracy(labels: np.ndarray, predicted: np.ndarray) -> Statistic:
    """The mean recall of the classes that occur."""
    counts, correct = np.bincount(labels), labels == predicted
    present = np.count_nonzero(counts)
    recall = np.bincount(labels, correct) / np.maximum(counts, 1)
    influence = (correct - recall[labels]) / (present * counts[labels])
    return Statistic(float(recall.sum() / present), influence, balanced_rows(counts))


def macro_f1(labels: np.ndarray, predicted: np.ndarray) -> Statistic:
    """The mean of `2 TP / (rows + predictions)` over the classes that occur or are predicted."""
    width, correct = max(labels.max(), predicted.max()) + 1, labels == predicted
    counts = np.bincount(labels, minlength=width)
    mentions = counts + np.bincount(predicted, minlength=width)
    present = np.count_nonzero(mentions)
    mentions = np.maximum(mentions, 1)
    f1 = 2 * np.bincount(labels, correct, width) / mentions
    influence = (2 * correct - f1[labels]) / mentions[labels] - f1[predicted] / mentions[predicted]
    return Statistic(float(f1.sum() / present), influence / present, balanced_rows(counts))


def auroc(
    labels: np.ndarray, ranking: np.ndarray, codes: Iterable[int] | None = None
) -> tuple[Statistic | None, dict[int, float]]:
    """The mean area of each class against the rest, with DeLong's influences, and the areas by class."""
    areas: dict[int, float] = {}
    influence = np.zeros(len(labels))
    for code in _present(labels, range(ranking.shape[1]) if codes is None else codes):
        own, column = labels == code, np.ascontiguousarray(ranking[:, code])
        positive, negative = column[own], column[~own]
        beaten, beating = _share_below(negative, positive), 1 - _share_below(positive, negative)
        areas[int(code)] = area = float(beaten.mean())
        influence[own] += (beaten - area) / len(positive)
        influence[~own] += (beating - area) / len(negative)
    if not areas:
        return None, areas
    # At chance, two classes give a variance of (1/m + 1/n) / 12: that of 3/4 as many balanced trials.
    most_rows = 0.75 * balanced_rows(np.bincount(labels == next(iter(areas)) if len(areas) == 1 else labels))
    return Statistic(float(np.mean(list(areas.values()))), influence / len(areas), most_rows), areas


def average_precision(own: np.ndarray, ranking: np.ndarray) -> Statistic:
    """The mean, over the rows that are the class's `own`, of the precision among rows ranked as high."""
    positive, everyone = np.sort(ranking[own]), np.sort(ranking)

    def at_least(cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return len(positive) - positive.searchsorted(cuts), len(everyone) - everyone.searchsorted(cuts)

    hits, passing = at_least(positive)
    precision, passed = hits / passing, positive.searchsorted(ranking, "right")
    # A row enters the precision at each positive row that it passes: it raises or lowers them all.
    raised, lowered = (np.append(0, np.cumsum(part / passing))[passed] for part in (1, precision))
    influence = own * (precision[passed - 1] - precision.mean() + raised) - lowered
    # Each row counts itself as a hit, which flatters the figure. The top row has only the next to go by.
    hits, passing = at_least(np.minimum(positive, everyone[-2]))
    bias = float(np.mean(precision - (hits - 1) / (passing - 1)))
    return Statistic(float(precision.mean()), influence / len(positive), len(positive), bias)


def mean_average_precision(labels: np.ndarray, ranking: np.ndarray, codes: Iterable[int]) -> Statistic | None:
    counts, present = np.bincount(labels), _present(labels, codes)
    if not present:
        return None
    value, bias, influence = 0.0, 0.0, np.zeros(len(labels))
    for code in present:
        one = average_precision(labels == code, np.ascontiguousarray(ranking[:, code]))
        value, bias, influence = value + one.value, bias + one.bias, influence + one.influence
    count = len(present)
    return Statistic(value / count, influence / count, balanced_rows(counts[present]), bias / count)


def agreement(labels: np.ndarray, predicted: np.ndarray) -> Statistic:
    """The accuracy less that of the same predictions in random order, with its influences under chance."""
    width = max(labels.max(), predicted.max()) + 1
    label_share, predicted_share = (
        np.bincount(side, minlength=width) / len(side) for side in (labels, predicted)
    )
    excess = (
        (labels == predicted)
        - predicted_share[labels]
        - label_share[predicted]
        + label_share @ predicted_share
    )
    return Statistic(float(excess.mean()), excess / len(excess))


def calibration(confidence: np.ndarray, correct: np.ndarray) -> tuple[float, tuple[CalibrationBin, ...]]:
    """The expected calibration error of the top class over bins of equal width, and the occupied bins."""
    position = np.minimum((confidence * _CALIBRATION_BINS).astype(np.intp), _CALIBRATION_BINS - 1)
    rows, claimed, right = (np.bincount(position, weights) for weights in (None, confidence, correct))
    bins = tuple(
        CalibrationBin(float(claimed[i] / rows[i]), float(right[i] / rows[i]), int(rows[i]))
        for i in np.flatnonzero(rows)
    )
    return float(np.abs(claimed - right).sum() / len(correct)), bins


def r_squared(values: np.ndarray, predicted: np.ndarray) -> Statistic:
    """`1 - sum error^2 / sum (value - mean)^2`, and 0 where the values leave nothing to explain."""
    if np.ptp(values) == 0:
        return Statistic(0.0, np.zeros(len(values)))
    errors, spread = (values - predicted) ** 2, (values - values.mean()) ** 2
    unexplained = float(errors.sum() / spread.sum())
    return Statistic(1 - unexplained, (unexplained * spread - errors) / spread.sum())


def r_squared_interval(statistic: Statistic, sampling: Sampling, tail: float = TAIL) -> Interval:
    """The unexplained share is a ratio of sums of squares, so its logarithm is the nearer to normal.

    No moment of a sample shows an error that it missed, so the lower end leaves room for one.
    """
    unexplained = 1 - statistic.value
    if unexplained <= 0:
        return 1.0, 1.0
    logarithm = Statistic(math.log(unexplained), -statistic.influence / unexplained)
    unseen = _UNSEEN_ERROR * logarithm.influence.max()
    with np.errstate(over="ignore"):
        high, low = 1 - np.exp(np.add(sampling.skewed_interval(logarithm, tail), (0, unseen)))
    return float(low), float(high)


def correlation(first: np.ndarray, second: np.ndarray) -> Statistic | None:
    """Pearson's, with the influences that hold where it is zero. None if either side is constant."""
    if np.ptp(first) == 0 or np.ptp(second) == 0:
        return None
    return mean_of((first - first.mean()) / first.std() * (second - second.mean()) / second.std())


def rank_correlation(first: np.ndarray, second: np.ndarray) -> Statistic | None:
    return correlation(_share_below(first, first), _share_below(second, second))


def score_of(values: np.ndarray, predicted: np.ndarray) -> Statistic:
    """The headline figure: accuracy for codes, and R^2 for numbers."""
    return r_squared(values, predicted) if values.dtype.kind == "f" else mean_of(values == predicted)


def interval_of(score: Statistic, sampling: Sampling) -> Interval:
    return r_squared_interval(score, sampling) if score.most_rows is None else sampling.interval(score)


def class_scores(
    labels: np.ndarray,
    scores: np.ndarray,
    names: Sequence[Any],
    sampling: Sampling,
    *,
    probabilistic: bool,
    predicted: np.ndarray | None = None,
    positive: int | None = None,
) -> ClassScores:
    """`predicted` is needed under a threshold. Average precision is the class `positive`'s, or the mean."""
    predicted = predicted_codes(scores) if predicted is None else predicted
    ranking = rankings(scores, probabilistic)
    accuracy = sampling.estimate(mean_of(labels == predicted))
    balanced, f1 = balanced_accuracy(labels, predicted), macro_f1(labels, predicted)
    area, areas = auroc(labels, ranking)
    precision = mean_average_precision(labels, ranking, areas if positive is None else [positive])
    named = {"balanced_accuracy": balanced, "macro_f1": f1, "auroc": area, "average_precision": precision}
    intervals = {name: sampling.interval(figure) for name, figure in named.items() if figure is not None}

    log_loss, calibration_error = None, None
    bins: tuple[CalibrationBin, ...] = ()
    if probabilistic:
        logarithms = log_probabilities(scores)
        known = np.flatnonzero(labels < logarithms.shape[1])
        loss = mean_of(-logarithms[known, labels[known]])
        low, high = sampling.subset(known).skewed_interval(loss)
        log_loss, intervals["log_loss"] = loss.value, (max(low, 0.0), high)
        likeliest = predicted_codes(scores)
        calibration_error, bins = calibration(np.exp(logarithms.max(axis=1)), labels == likeliest)

    matrix, most_confused = _confusion(labels, predicted, names)
    return ClassScores(
        rows=len(labels),
        groups=sampling.count_groups(),
        accuracy=accuracy.value,
        interval=accuracy.interval,
        balanced_accuracy=balanced.value,
        macro_f1=f1.value,
        auroc=None if area is None else area.value,
        log_loss=log_loss,
        calibration_error=calibration_error,
        intervals=intervals,
        per_class=_per_class(labels, predicted, names, areas),
        confusion=matrix,
        most_confused=most_confused,
        calibration=bins,
        average_precision=None if precision is None else precision.value,
    )


def numeric_scores(values: np.ndarray, predicted: np.ndarray, sampling: Sampling) -> NumericScores:
    explained = r_squared(values, predicted)
    pearson, spearman = correlation(values, predicted), rank_correlation(values, predicted)
    sampled = np.argsort(values)[
        np.linspace(0, len(values) - 1, min(len(values), _MOST_SAMPLED_ROWS), dtype=int)
    ]
    return NumericScores(
        rows=len(values),
        groups=sampling.count_groups(),
        r2=explained.value,
        interval=r_squared_interval(explained, sampling),
        rmse=float(np.sqrt(np.mean((values - predicted) ** 2))),
        mae=float(np.mean(np.abs(values - predicted))),
        pearson=None if pearson is None else min(pearson.value, 1.0),
        spearman=None if spearman is None else min(spearman.value, 1.0),
        sample=np.column_stack([values[sampled], predicted[sampled]]),
    )


def _present(labels: np.ndarray, codes: Iterable[int]) -> list[int]:
    """Those of these classes that have rows, and rows that are not theirs."""
    counts = np.bincount(labels)
    return [code for code in codes if code < len(counts) and 0 < counts[code] < len(labels)]


def _share_below(crowd: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each value, the share of `crowd` below it. A tie counts half."""
    crowd = np.sort(crowd)
    return (crowd.searchsorted(values, "left") + crowd.searchsorted(values, "right")) / (2 * len(crowd))


def _per_class(
    labels: np.ndarray, predicted: np.ndarray, names: Sequence[Any], areas: dict[int, float]
) -> tuple[ClassFigures, ...]:
    rows, guesses, hits = (
        np.bincount(codes, minlength=len(names)).tolist()
        for codes in (labels, predicted, labels[labels == predicted])
    )

    def ratio(part: int, whole: int) -> float | None:
        return part / whole if whole else None

    return tuple(
        ClassFigures(
            label=name,
            rows=rows[code],
            predicted=guesses[code],
            precision=ratio(hits[code], guesses[code]),
            recall=ratio(hits[code], rows[code]),
            f1=ratio(2 * hits[code], rows[code] + guesses[code]),
            auroc=areas.get(code),
        )
        for code, name in enumerate(names)
    )


def _confusion(
    labels: np.ndarray, predicted: np.ndarray, names: Sequence[Any]
) -> tuple[np.ndarray | None, tuple[Confusion, ...]]:
    width = len(names)
    cells = labels.astype(np.int64) * width + predicted
    mistakes, counts = np.unique(cells[labels != predicted], return_counts=True)
    most = tuple(
        Confusion(names[mistakes[i] // width], names[mistakes[i] % width], int(counts[i]))
        for i in np.argsort(-counts, kind="stable")[:_MOST_CONFUSIONS]
    )
    if width > _MOST_CLASSES_IN_MATRIX:
        return None, most
    return np.bincount(cells, minlength=width**2).reshape(width, width), most
