"""The order of the checks: first the odd rows, then the space that is left without them, then the labels.

A check that fires on all rows, and passes once the odd ones are set aside, is a symptom of those rows.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from linlens.checks import repeats, shape, values
from linlens.checks.causes import Outcomes
from linlens.checks.labels import Labelled, free_separability, label_leak
from linlens.checks.outcomes import Names, Outcome, Skipped, measured
from linlens.checks.outliers import find_outliers, outlier_rows
from linlens.checks.padding import find_padding, unmasked_padding
from linlens.checks.space import Space, mean_of
from linlens.checks.summary import Summary
from linlens.checks.wrong_axis import wrong_axis_normalization
from linlens.records.finding import Finding, Remedy

# When several kinds of odd rows were set aside, the symptoms go to the first of these that is a fault.
_ODD_ROWS = ("outlier_rows", "unmasked_padding", "zero_rows", "norm_collapse")
# In data this narrow, a column that makes the cosine and is also wide is most likely in other units.
_TABLE_WIDTH = 64
_LABEL_CHECKS = ("label_leak", "conflicting_labels", "free_separability")


@dataclass(frozen=True)
class _Kinds:
    """Masks over the rows. `real` ones are finite, have some length and are not padding."""

    padded: np.ndarray
    outlying: np.ndarray
    real: np.ndarray
    usual: np.ndarray
    outliers_apart: bool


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
    rows = _check_rows(outcomes, summary, names)
    bulk = _without(summary, whole, ~rows.usual)
    distinct = len(np.unique(groups[rows.real]))
    for code, check in _shape_checks(summary, labels, distinct, names).items():
        found[code] = check(bulk)
        cause = next(filter(outcomes.is_fault, _ODD_ROWS), None)
        if cause and bulk is not whole and found[code] is None and isinstance(check(whole), Finding):
            outcomes.explain(code, cause)
    if whole.width < _TABLE_WIDTH and outcomes.finding("rogue_features"):
        outcomes.explain("rogue_features", "scale_imbalance")
    _measure_dropping(outcomes, summary, whole, bulk, rows)
    if not rows.outliers_apart:
        _explain_tail(outcomes)
    _check_repeats_and_labels(outcomes, summary, whole, labels, groups, rows.real, names)


def _check_rows(outcomes: Outcomes, summary: Summary, names: Names) -> _Kinds:
    found, padding = outcomes.by_code, find_padding(summary)
    found["unmasked_padding"] = unmasked_padding(summary, padding)
    none = np.zeros(summary.rows, bool)
    padded = none if padding is None else padding.rows
    found["zero_rows"] = values.zero_rows(summary, summary.zero & ~padded)
    if found["zero_rows"] is None and summary.zero.any():
        outcomes.explain("zero_rows", "unmasked_padding")
    present = summary.finite & ~padded & ~summary.zero
    vanished = values.vanished_rows(summary, present)
    found["norm_collapse"] = values.norm_collapse(summary, present, vanished)
    real = present & ~vanished
    outliers = find_outliers(summary, real)
    found["outlier_rows"] = outlier_rows(summary, outliers, names)
    outlying = none if outliers is None else outliers.rows
    return _Kinds(padded, outlying, real, real & ~outlying, outliers is not None and outliers.apart)


def _shape_checks(
    summary: Summary, labels: Labelled | Skipped, distinct: int, names: Names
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
        "norm_spread": partial(shape.norm_spread, tokens=bool(summary.layout.inner_axes)),
    }


def _without(summary: Summary, whole: Space, odd: np.ndarray) -> Space:
    kept = summary.finite & ~odd
    sampled, norms = kept[summary.sample.index], summary.ledger.norms[kept]
    if np.array_equal(kept, summary.finite) or not sampled.any():
        return whole
    return whole.of_sample(sampled, norms[norms > 0])


def _measure_dropping(outcomes: Outcomes, summary: Summary, whole: Space, bulk: Space, rows: _Kinds) -> None:
    """Each kind of odd row is dropped on its own, so that neither gets the credit for the other."""
    outliers, padding = outcomes.finding("outlier_rows"), outcomes.finding("unmasked_padding")
    if outliers is not None:
        after = bulk if padding is None else _without(summary, whole, rows.outlying)
        action = "drop that position" if "position" in outliers.evidence else "drop those rows"
        tried = [Remedy(action, "scale ratio", whole.scale_ratio or np.nan, after.scale_ratio or np.nan)]
        if whole.spectrum and after.spectrum:
            shares = whole.spectrum.top_share, after.spectrum.top_share
            tried.insert(0, Remedy(action, "first component's share", *shares))
        outcomes.by_code["outlier_rows"] = replace(outliers, remedies=measured(tried))
    if padding is not None:
        after, norms = (
            bulk if outliers is None else _without(summary, whole, rows.padded),
            summary.ledger.norms,
        )
        kept = norms[summary.finite & ~rows.padded]
        tried = [Remedy("mask them", "mean norm", mean_of(norms[summary.finite]), mean_of(kept))]
        # The sample holds a repeated vector once at most, so its cosines say nothing of identical padding.
        if not padding.evidence["identical"]:
            tried.insert(
                0, Remedy("mask them", "mean cosine", mean_of(whole.cosines), mean_of(after.cosines))
            )
        outcomes.by_code["unmasked_padding"] = replace(padding, remedies=measured(tried))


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
    among = (
        real if outcomes.is_fault("zero_rows") else real | (summary.zero & (found["zero_rows"] is not None))
    )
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
    padding = outcomes.finding("unmasked_padding")
    if padding and padding.evidence["identical"] and found["duplicate_rows"] is None:
        outcomes.explain("duplicate_rows", "unmasked_padding")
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
