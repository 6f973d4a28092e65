"""From a model's answers on held-out rows to figures, the threshold's check, findings and a verdict.

A test set, cross-validation's folds, a transfer set and a saved model's new file all come through here.
"""

from __future__ import annotations

from dataclasses import astuple, replace
from typing import Any

import numpy as np

from linlens.evaluation import metrics
from linlens.evaluation.findings import held_out_findings, overlap_of
from linlens.evaluation.held_out import HeldOut
from linlens.evaluation.intervals import Sampling, Statistic
from linlens.evaluation.rare_classes import detection_of, share_among
from linlens.evaluation.verdict import verdict_of
from linlens.geometry.point_metrics import rankings
from linlens.records.evaluation import Evaluation
from linlens.records.finding import worst_first
from linlens.records.probe import Abstention, Predictions, Threshold
from linlens.records.scores import Control, Metric, Scores

_CURVE_POINTS = 100


def evaluate(held: HeldOut, degree: int = 1) -> Evaluation:
    """`degree` is that of the model's polynomial, which the verdict names."""
    figures, constant, threshold = figures_of(held), constant_control(held), _threshold(held)
    overlap, abstention, decode = overlap_of(held), _abstention(held), held.target.decode
    return Evaluation(
        verdict=verdict_of(held, figures, constant, overlap, degree),
        classes=held.training.names[: held.training.n_classes] or None,
        positive=None if held.focus.positive is None else held.target.names[held.focus.positive],
        test=figures,
        constant=constant,
        findings=worst_first(held_out_findings(held, overlap, threshold, abstention)),
        threshold=threshold,
        overlap=overlap,
        abstention=abstention,
        predictions=Predictions(
            held.examples.numbers,
            decode(held.values),
            decode(held.predicted),
            held.scores if held.scores.shape[1] > 1 else held.scores[:, 0],
            None if held.familiarity is None else held.familiarity < 0,
        ),
    )


def figures_of(held: HeldOut) -> Scores:
    found = _class_scores(held) if held.target.classes is not None else None
    figures: Scores = found or metrics.numeric_scores(held.values, held.predicted, held.sampling)
    # A preset's draws do not multiply the rows, and neither they nor copies are the user's groups.
    groups = figures.groups if held.examples.grouped else None
    return replace(figures, rows=len(held.values) // held.draws, groups=groups)


def constant_control(held: HeldOut) -> Control:
    trained, target = held.training.values, held.target
    answer = trained.mean() if target.classes is None else np.bincount(trained).argmax()
    what = "the mean" if target.classes is None else f"the most frequent class, {target.names[int(answer)]}"
    score = metrics.score_of(target.values, np.full(len(target), answer))
    return as_control(f"Always answers {what}.", score, held.score, held.sampling)


def as_control(description: str, score: Statistic, probe: Statistic, sampling: Sampling) -> Control:
    metric: Metric = "r2" if score.most_rows is None else "accuracy"
    interval = metrics.interval_of(score, sampling)
    return Control(description, metric, score.value, interval, sampling.difference(probe, score))


def _class_scores(held: HeldOut) -> Scores:
    target, focus, probabilistic = held.target, held.focus, held.settings.probabilistic
    singled_out = target.kind == "binary" or held.settings.positive is not None
    found = metrics.class_scores(
        target.values,
        held.scores,
        target.names,
        held.sampling,
        probabilistic=probabilistic,
        predicted=held.predicted,
        positive=focus.positive if singled_out else None,
    )
    found = replace(found, unbalanced=focus.unbalanced)
    if singled_out and (negative := target.values != focus.positive).any():
        rate = share_among(held.predicted == focus.positive, negative, held.sampling)
        intervals = found.intervals | {"false_positive_rate": rate.interval}
        found = replace(found, false_positive_rate=rate.value, intervals=intervals)
    if (code := focus.detected) is None:
        return found
    marks = target.values == code, held.predicted == code
    ranking = rankings(held.scores, probabilistic)[:, code]
    return replace(found, detection=detection_of(*marks, ranking, target.names[code], held.sampling))


def _abstention(held: HeldOut) -> Abstention | None:
    """A row is out of scope if its label is none of the model's."""
    if held.familiarity is None or held.settings.abstain is None:
        return None
    refused, known = held.familiarity < 0, held.values < held.target.n_classes
    right, answered = held.predicted == held.values, known & ~refused
    accuracy = share_among(right, answered, held.sampling) if answered.any() else None
    hits = np.cumsum(right[known][np.argsort(-held.familiarity[known], kind="stable")])
    counts = np.unique(np.ceil(np.linspace(0.1, 1, _CURVE_POINTS) * len(hits))).astype(np.intp)
    share = share_among(refused, known, held.sampling)
    return Abstention(
        requested=held.settings.abstain,
        refused=share.value,
        refused_interval=share.interval,
        accuracy=accuracy.value if accuracy else None,
        accuracy_interval=accuracy.interval if accuracy else None,
        unknown_rows=int(np.sum(~known)),
        unknown_refused=None if known.all() else float(refused[~known].mean()),
        curve=np.column_stack([counts / len(hits), hits[counts - 1] / counts]),
    )


def _threshold(held: HeldOut) -> Threshold | None:
    cut, positive = held.cut, held.focus.positive
    if cut is None:
        return None
    own, flagged = held.values == positive, held.predicted == positive
    found = [share_among(flagged, rows, held.sampling) if rows.any() else None for rows in (own, ~own)]
    figures: list[Any] = [part for one in found for part in (astuple(one) if one else (None, None))]
    return Threshold(cut.threshold, cut.rate, cut.negatives, *figures)
