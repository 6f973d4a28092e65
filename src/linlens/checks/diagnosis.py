"""The order of the checks: the odd rows, the cloud that is left without them, the labels, the second set.

A check that fires on all rows, and passes once the odd ones are set aside, is a symptom of those rows.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from linlens.checks.duplicates import groups_of
from linlens.checks.findings import duplicates, geometry, values
from linlens.checks.findings.drift import Change, drift
from linlens.checks.findings.model_scores import dimension_mismatch, renamed_columns
from linlens.checks.findings.outcomes import Names, Outcome, Outcomes, Skipped
from linlens.checks.findings.outliers import find_outliers, outlier_rows
from linlens.checks.findings.padding import find_padding, unmasked_padding
from linlens.checks.findings.separability import ClassSeparation, free_separability, label_leak
from linlens.checks.findings.wrong_axis import wrong_axis_normalization
from linlens.checks.point_cloud import Cloud
from linlens.checks.sketches import moments_of
from linlens.checks.summary import Summary
from linlens.records.finding import Finding
from linlens.records.inspection import SetComparison

# When several kinds of odd rows were set aside, the symptoms go to the first of these that is a fault.
_ODD_ROWS = ("outlier_rows", "unmasked_padding", "zero_rows", "norm_collapse")
# In data this narrow, a column that makes the cosine and is also wide is most likely in other units.
_TABLE_WIDTH = 64
_LABEL_CHECKS = ("label_leak", "conflicting_labels", "free_separability")


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """Fills `found` from rows of which at least one is finite. Equal rows share an id in `groups`."""

    found: Outcomes
    summary: Summary
    whole: Cloud
    labels: ClassSeparation | Skipped
    groups: np.ndarray
    names: Names

    def run(self) -> None:
        found, summary, whole = self.found, self.summary, self.whole
        found["wrong_axis_normalization"] = wrong_axis_normalization(
            summary.layout, summary.normalized_axes, whole
        )
        found["constant_features"] = values.constant_features(whole, summary.dtype, self.names)
        real, bulk, outliers_apart = self._check_rows()
        self._check_shape(real, bulk)
        if not outliers_apart:
            self._explain_tail()
        self._check_repeats_and_labels(real)
        if not whole.varies.any():
            self._explain_sameness()

    def _check_rows(self) -> tuple[np.ndarray, Cloud, bool]:
        """The real rows (finite, of some length, not padding), their cloud less outliers, and `apart`."""
        found, summary, whole = self.found, self.summary, self.whole
        padding, zero, none = find_padding(summary), summary.norms == 0, np.zeros(summary.rows, bool)
        padded = none if padding is None else padding.rows
        present = summary.finite & ~padded & ~zero
        vanished = values.vanished_rows(summary, present)
        real = present & ~vanished
        outliers = find_outliers(summary, real)
        outlying = none if outliers is None else outliers.rows
        bulk = self._without(~real | outlying)
        # Where both occur, each kind is dropped on its own, so that neither gets the credit for the other.
        both = padded.any() and outlying.any()
        unpadded, trimmed = (self._without(odd) if both else bulk for odd in (padded, outlying))
        found["unmasked_padding"] = unmasked_padding(summary, padding, whole, unpadded)
        found["outlier_rows"] = outlier_rows(summary, outliers, whole, trimmed, self.names)
        found["norm_collapse"] = values.norm_collapse(summary, present, vanished)
        found["zero_rows"] = values.zero_rows(summary, zero & ~padded)
        if found["zero_rows"] is None and zero.any():
            found.explain("zero_rows", "unmasked_padding")
        return real, bulk, outliers is not None and outliers.apart

    def _without(self, odd: np.ndarray) -> Cloud:
        """The cloud without these rows, as far as the sample shows it."""
        summary, kept = self.summary, self.summary.finite & ~odd
        sampled, norms = np.flatnonzero(kept[summary.sample.index]), summary.norms[kept]
        if np.array_equal(kept, summary.finite) or not len(sampled):
            return self.whole
        sample = self.whole.sample[sampled]
        return Cloud(moments_of(sample), norms[norms > 0], sample, self.whole.precision)

    def _check_shape(self, real: np.ndarray, bulk: Cloud) -> None:
        found, whole, informative, separation = self.found, self.whole, None, 0.0
        if isinstance(self.labels, ClassSeparation):
            informative, classes = self.labels.informative, self.labels.statistics
            separation = (classes.separation or 0) - (classes.chance_separation or 0)
        distinct = len(np.unique(self.groups[real]))
        checks: dict[str, Callable[[Cloud], Outcome]] = {
            "rogue_features": partial(geometry.rogue_features, names=self.names),
            "scale_imbalance": partial(geometry.scale_imbalance, informative=informative, names=self.names),
            "direction_collapse": geometry.direction_collapse,
            "rank_collapse": lambda cloud: geometry.rank_collapse(cloud, distinct, separation),
            "norm_spread": partial(geometry.norm_spread, tokens=bool(self.summary.layout.inner_axes)),
        }
        cause = next(filter(found.is_fault, _ODD_ROWS), None)
        for code, check in checks.items():
            found[code] = check(bulk)
            if cause and bulk is not whole and found[code] is None and isinstance(check(whole), Finding):
                found.explain(code, cause)
        if whole.width < _TABLE_WIDTH and found.finding("rogue_features"):
            found.explain("rogue_features", "scale_imbalance")

    def _explain_tail(self) -> None:
        """The end of a smooth tail is long because of whatever spreads the other rows' norms."""
        outliers = self.found.finding("outlier_rows")
        if outliers is None or "position" in outliers.evidence:
            return
        for cause in ("rogue_features", "scale_imbalance", "rank_collapse", "norm_spread"):
            finding = self.found.finding(cause)
            if finding and (not finding.features or set(finding.features) & set(outliers.features)):
                self.found.explain("outlier_rows", cause)

    def _check_repeats_and_labels(self, among: np.ndarray) -> None:
        found, summary, labels, groups = self.found, self.summary, self.labels, self.groups
        # Zero rows repeat each other, which is news only where they are not a fault of their own.
        if found.finding("zero_rows") and not found.is_fault("zero_rows"):
            among = among | (summary.norms == 0)
        found["duplicate_rows"] = duplicates.duplicate_rows(summary, groups, among)
        if isinstance(labels, ClassSeparation) and len(labels.classes) < 2:
            labels = Skipped("there is one class")
        if isinstance(labels, Skipped):
            found.update(dict.fromkeys(_LABEL_CHECKS, labels))
        else:
            found["label_leak"] = label_leak(labels, self.whole, self.names)
            found["conflicting_labels"] = duplicates.conflicting_labels(summary, groups, among, labels.codes)
            found["free_separability"] = free_separability(self.whole, len(np.unique(groups[among])))
        padding = found.finding("unmasked_padding")
        if padding and padding.evidence["identical"] and found["duplicate_rows"] is None:
            found.explain("duplicate_rows", "unmasked_padding")
        copies, conflicts = found.finding("duplicate_rows"), found.finding("conflicting_labels")
        if copies and conflicts and copies.row_count == conflicts.row_count:
            found.explain("duplicate_rows", "conflicting_labels")

    def _explain_sameness(self) -> None:
        """When nothing varies, there is one fault, though constant coordinates stay in view."""
        found = self.found
        cause = next(filter(found.is_fault, ("zero_rows", "direction_collapse", "constant_features")), None)
        if cause is None:
            return
        if (constant := found.finding("constant_features")) and cause != "constant_features":
            found["constant_features"] = replace(constant, severity="info")
        for symptom in filter(found.finding, ("duplicate_rows", "conflicting_labels")):
            found.explain(symptom, cause)


def compare_sets(
    found: Outcomes, summary: Summary, other: Summary | None, names: Names, other_names: Names
) -> SetComparison | None:
    """Add the outcomes of the checks against a second set."""
    if other is None:
        found["dimension_mismatch"] = Skipped("there is no model or second set to match")
        found["overlap"] = found["drift"] = Skipped("no second set was given")
        return None
    who, ours, theirs = "The second set", summary.cloud(), other.cloud()
    mismatch = dimension_mismatch(summary.layout, summary.width, other.width, who)
    found["dimension_mismatch"] = mismatch or renamed_columns(names, other_names, who)
    if found["dimension_mismatch"]:
        found["overlap"] = found["drift"] = Skipped("the two sets' coordinates differ")
        return None
    if not (ours and theirs and len(ours.norms) and len(theirs.norms)):
        found["overlap"] = found["drift"] = Skipped("one side has only zero or non-finite rows")
        return None
    our_groups, their_groups = groups_of([summary.fingerprints, other.fingerprints])
    shared, change = np.isin(our_groups, their_groups) & (summary.norms != 0), Change(ours, theirs)
    found["overlap"] = duplicates.overlap(summary, other, shared, np.isin(their_groups, our_groups[shared]))
    found["drift"] = drift(change, names)
    return SetComparison(
        other.rows, int(shared.sum()), change.norm_ratio, change.scale_ratio, change.mean_shift
    )
