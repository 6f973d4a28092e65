"""The order of the checks: first the odd rows, then the space that is left without them, then the labels.

A check that fires on all rows, and passes once the odd ones are set aside, is a symptom of those rows.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from linlens.checks import repeats, shape, values
from linlens.checks.causes import Outcomes
from linlens.checks.labels import Labelled, free_separability, label_leak
from linlens.checks.outcomes import Names, Outcome, Skipped
from linlens.checks.outliers import find_outliers, outlier_rows
from linlens.checks.padding import find_padding, unmasked_padding
from linlens.checks.space import Space, mean_of
from linlens.checks.summary import Summary
from linlens.checks.wrong_axis import wrong_axis_normalization
from linlens.records.finding import Finding, Remedy

# When several kinds of odd rows were set aside, the symptoms go to the first of these that is a fault.
_ODD_ROWS = ("outlier_rows", "unmasked_padding", "zero_rows", "norm_collapse")
_LABEL_CHECKS = ("label_leak", "conflicting_labels", "free_separability")


def diagnose(
    outcomes: Outcomes,
    summary: Summary,
    whole: Space,
    labels: Labelled | Skipped,
    groups: np.ndarray,
    names: Names,
) -> None:
    """Add the outcome of every check that needs only these rows, of which at least one is finite."""
    found = outcomes.by_code
    found["wrong_axis_normalization"] = wrong_axis_normalization(
        summary.layout, summary.normalized_axes, whole
    )
    found["constant_features"] = values.constant_features(whole, summary.dtype, names)
    real, usual, tail = _check_rows(outcomes, summary, names)
    sampled = usual[summary.sample.index]
    unchanged = np.array_equal(usual, summary.finite) or not sampled.any()
    bulk = whole if unchanged else whole.of_sample(sampled, summary.ledger.norms[usual])
    distinct = len(np.unique(groups[real]))
    for code, check in _shape_checks(labels, distinct, names).items():
        found[code] = check(bulk)
        cause = next(filter(outcomes.is_fault, _ODD_ROWS), None)
        if cause and bulk is not whole and found[code] is None and isinstance(check(whole), Finding):
            outcomes.explain(code, cause)
    if bulk is not whole:
        _measure_dropping(outcomes, whole, bulk)
    if tail:
        _explain_tail(outcomes)
    _check_repeats_and_labels(outcomes, summary, whole, labels, groups, real, names)


def _check_rows(outcomes: Outcomes, summary: Summary, names: Names) -> tuple[np.ndarray, np.ndarray, bool]:
    """Which rows are real, which of those are usual, and whether the outliers are only the end of a tail."""
    found, padding = outcomes.by_code, find_padding(summary)
    found["unmasked_padding"] = unmasked_padding(summary, padding)
    unpadded = summary.finite if padding is None else summary.finite & ~padding.rows
    found["zero_rows"] = values.zero_rows(summary, summary.zero & unpadded)
    if found["zero_rows"] is None and summary.zero.any():
        outcomes.explain("zero_rows", "unmasked_padding")
    if padding is not None and padding.identical:
        outcomes.explain("duplicate_rows", "unmasked_padding")
    real = unpadded & ~summary.zero
    vanished = values.vanished_rows(summary, real)
    found["norm_collapse"] = values.norm_collapse(summary, real, vanished)
    usual = real & ~vanished
    outliers = find_outliers(summary, usual)
    found["outlier_rows"] = outlier_rows(summary, outliers, names)
    if outliers is None:
        return real, usual, False
    return real, usual & ~outliers.rows, not outliers.apart


def _shape_checks(
    labels: Labelled | Skipped, distinct: int, names: Names
) -> dict[str, Callable[[Space], Outcome]]:
    informative, separation = None, 0.0
    if isinstance(labels, Labelled):
        classes = labels.statistics
        informative, separation = (
            labels.informative,
            (classes.separation or 0) - (classes.chance_separation or 0),
        )
    return {
        "rogue_features": partial(shape.rogue_features, names=names),
        "scale_imbalance": partial(shape.scale_imbalance, informative=informative, names=names),
        "direction_collapse": shape.direction_collapse,
        "rank_collapse": partial(shape.rank_collapse, distinct_rows=distinct, between_classes=separation),
        "norm_spread": shape.norm_spread,
    }


def _measure_dropping(outcomes: Outcomes, whole: Space, bulk: Space) -> None:
    for code, action in (("outlier_rows", "drop those rows"), ("unmasked_padding", "mask them")):
        finding = outcomes.finding(code)
        if finding is None or whole.spectrum is None or bulk.spectrum is None:
            continue
        action = "drop that position" if "position" in finding.evidence else action
        measured = [
            ("first component's share", whole.spectrum.top_share, bulk.spectrum.top_share),
            ("scale ratio", whole.scale_ratio or np.nan, bulk.scale_ratio or np.nan)
            if code == "outlier_rows"
            else ("mean cosine", mean_of(whole.cosines), mean_of(bulk.cosines)),
        ]
        remedies = tuple(Remedy(action, *one) for one in measured if np.isfinite(one[1:]).all())
        outcomes.by_code[code] = replace(finding, remedies=remedies)


def _explain_tail(outcomes: Outcomes) -> None:
    """The end of a smooth tail is long because of whatever spreads the other rows' norms."""
    outliers = outcomes.finding("outlier_rows")
    if outliers is None or "position" in outliers.evidence:
        return
    for cause in ("rogue_features", "scale_imbalance", "rank_collapse", "norm_spread"):
        finding = outcomes.finding(cause)
        if finding and (not finding.features or set(finding.features) & set(outliers.features)):
            outcomes.explain("outlier_rows", cause)


def _check_repeats_and_labels(
    outcomes: Outcomes,
    summary: Summary,
    whole: Space,
    labels: Labelled | Skipped,
    groups: np.ndarray,
    real: np.ndarray,
    names: Names,
) -> None:
    found = outcomes.by_code
    # Zero rows repeat each other, which is news only where they are not a fault of their own.
    among = real if outcomes.is_fault("zero_rows") or found["unmasked_padding"] else summary.finite
    found["duplicate_rows"] = repeats.duplicate_rows(summary, groups, among)
    if isinstance(labels, Labelled) and len(labels.classes) < 2:
        labels = Skipped("there is one class")
    if isinstance(labels, Skipped):
        found.update(dict.fromkeys(_LABEL_CHECKS, labels))
    else:
        independent = len(np.unique(groups[among]))
        found["label_leak"] = label_leak(labels, whole, names)
        found["conflicting_labels"] = repeats.conflicting_labels(summary, groups, among, labels.codes)
        found["free_separability"] = free_separability(whole, independent)
    copies, conflicts = outcomes.finding("duplicate_rows"), outcomes.finding("conflicting_labels")
    if copies and conflicts and copies.row_count == conflicts.row_count:
        outcomes.explain("duplicate_rows", "conflicting_labels")
    if not whole.varies.any():
        _explain_sameness(outcomes)


def _explain_sameness(outcomes: Outcomes) -> None:
    """When nothing varies, there is one fault, though constant coordinates stay in view."""
    cause = next(filter(outcomes.is_fault, ("zero_rows", "direction_collapse", "constant_features")), None)
    constant = outcomes.finding("constant_features")
    if cause is None:
        return
    if constant and cause != "constant_features":
        outcomes.by_code["constant_features"] = replace(constant, severity="info")
    for symptom in filter(outcomes.finding, ("duplicate_rows", "conflicting_labels")):
        outcomes.explain(symptom, cause)
