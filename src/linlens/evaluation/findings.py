"""What in the labels or the split could make a score mislead."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from linlens.data.target import quantity_of
from linlens.evaluation import metrics
from linlens.evaluation.examples import Examples
from linlens.evaluation.held_out import HeldOut
from linlens.evaluation.independence import shared_groups
from linlens.evaluation.intervals import UNEVEN_GROUPS, Sampling
from linlens.evaluation.splits import units_per_stratum
from linlens.evaluation.verdict import is_reversed
from linlens.records.certificate import Certificate
from linlens.records.finding import MOST_LISTED, Finding, Remedy, worst_first
from linlens.records.inspection import Inspection
from linlens.records.probe import Abstention, Overlap, Threshold
from linlens.records.text import counted, first_few

# A class with fewer rows or groups cannot appear in every fold.
_RARE = 5
# Below this, intervals from the spread between groups are themselves rough.
_FEW_GROUPS = 10
# Repeats matter once they are this share of the held-out rows.
_WARNING_OVERLAP = 0.01
_MANY_REPEATS = 0.1
# As a multiple of the share that was asked for. A limit that some hundred rows set is itself this rough.
_TOO_MANY_REFUSED = 1.4
# Errors beyond this kurtosis (Laplace's is 6) mislead, until they weigh as much as this many equal ones.
_HEAVY_KURTOSIS, _FEW_ERRORS = 6.0, 200
_MENDED_BY_STANDARDISING = ("scale_imbalance", "rogue_features", "norm_collapse")


def merged_findings(own: list[Finding], inspection: Inspection | None, scale: str) -> tuple[Finding, ...]:
    """Worst first. Where both report on one thing, the probe's finding knows its effect on the score."""
    findings, codes = list(own), {finding.code for finding in own}
    for found in () if inspection is None else inspection.findings:
        if scale == "standard" and found.code in _MENDED_BY_STANDARDISING:
            found = replace(found, message=f"{found.message} This probe standardised the features first.")
        if found.code not in codes:
            findings.append(found)
    return worst_first(findings)


def overlap_of(held: HeldOut) -> Overlap | None:
    """Held-out rows that repeat a row which their probe was trained on."""
    if not held.seen.any():
        return None
    rows, fresh = len(np.unique(held.examples.positions[held.seen])), np.flatnonzero(~held.seen)
    if not len(fresh):
        return Overlap(rows, None, None)
    score = metrics.score_of(held.values[fresh], held.predicted[fresh])
    return Overlap(rows, score.value, metrics.interval_of(score, held.sampling.subset(fresh)))


def _overlap(held: HeldOut, overlap: Overlap) -> Finding:
    rows, share = np.unique(held.examples.numbers[held.seen]), float(held.seen.mean())
    name = "R^2" if held.target.classes is None else "accuracy"
    remedy = overlap.score is not None and Remedy("score without them", name, held.score.value, overlap.score)
    return Finding(
        code="overlap",
        severity="warning" if share >= _WARNING_OVERLAP else "info",
        message=f"{counted(len(rows), 'held-out row')} ({share:.1%}) "
        f"{'repeats' if len(rows) == 1 else 'repeat'} a training row, and can be answered from memory.",
        evidence={"share": share, "threshold": _WARNING_OVERLAP},
        fix="Remove them from one side. The verdict leaves them out."
        if held.examples.copied
        else "They were taken for separate observations with equal features. If they are copies, remove "
        "them, or give them one group.",
        remedies=(remedy,) if remedy else (),
    ).naming(rows)


def not_certified(certificate: Certificate, tol: float, subject: str = "The fit") -> Iterator[Finding]:
    if not certificate.converged:
        yield _warning(
            "not_certified",
            f"{subject} ended as {certificate.status!r} at a relative gap of {certificate.gap:.2g}, so a "
            "better probe may exist.",
            "Standardise the features, or lower C.",
            gap=certificate.gap,
            threshold=tol,
        )


def dependence_findings(data: Examples, test: Examples | None) -> Iterator[Finding]:
    """What the sets' copies and groups mean for any experiment. `test` is a set of its own."""
    if test is not None:
        yield from _shared_groups(data, test)
        if data.given_groups is not None and test.given_groups is None:
            yield _warning(
                "ungrouped_test",
                "The training rows have groups and the test rows have none, so the intervals take them for "
                "independent and may be too narrow.",
                "Give the test rows' groups too: test=(X, y, groups).",
            )
    yield from _repeats(data, test)


def held_out_findings(
    held: HeldOut, overlap: Overlap | None, threshold: Threshold | None, abstention: Abstention | None
) -> Iterator[Finding]:
    yield from _group_findings(held.examples, held.sampling)
    if held.target.classes is None:
        yield from _heavy_tails(held.values - held.predicted)
    if unseen := held.target.unseen:
        rows = int(np.sum(held.values >= held.target.n_classes)) // held.draws
        yield _warning(
            "unseen_classes",
            f"Training never saw the label of {counted(rows, 'test row')}: {first_few(unseen, spell=repr)}. "
            "They count as errors, and are left out of the log loss.",
            "Check the labels' spelling, or add training rows for them.",
            labels=unseen[:MOST_LISTED],
            test_rows=rows,
        )
    if is_reversed(held):
        yield _warning(
            "reversed",
            "On the held-out rows the probe does far worse than chance, which noise does not explain: the "
            "label is there with the opposite sign, or related rows with opposite labels lie on both sides.",
            "Check that both sides code the labels alike. Give related rows, such as contrast pairs, one "
            "group.",
        )
    if overlap is not None:
        yield _overlap(held, overlap)
    if abstention and abstention.refused_interval[0] > _TOO_MANY_REFUSED * abstention.requested:
        yield _warning(
            "abstention_missed",
            f"The model refuses {abstention.refused:.1%} of the held-out rows of its own classes, clearly "
            f"more than the {abstention.requested:.1%} that it was set for.",
            "These rows are unlike the training rows. Train on some like them.",
            refused=abstention.refused,
            threshold=abstention.requested,
        )
    interval = threshold and threshold.false_positive_rate_interval
    if threshold and interval and interval[0] > (threshold.requested or 1):
        yield _warning(
            "threshold_missed",
            f"The held-out false-positive rate is {threshold.false_positive_rate:.3g}, clearly above the "
            f"{threshold.requested:g} that the threshold was set for.",
            "Train on more negative rows, and on ones like those that the probe will meet.",
            false_positive_rate=threshold.false_positive_rate,
            threshold=threshold.requested,
        )


def _shared_groups(data: Examples, test: Examples) -> Iterator[Finding]:
    places = shared_groups(data, test)
    rows = np.flatnonzero(places >= 0)
    if not len(rows):
        return
    count = len(np.unique(places[rows]))
    finding = _warning(
        "shared_groups",
        f"The test set shares {counted(count, 'group')} with the training rows. The probe may recognise "
        f"a group, so the scores may be too high, and the verdict leaves out {counted(len(rows), 'row')}.",
        "Test on other groups. If equal names stand for different groups, rename those of the test set.",
        groups=count,
        share=len(rows) / len(test),
    )
    if test.in_training_group is not None:
        yield finding.naming(test.numbers[rows])
        return
    message = (
        "Both sets number their groups from the start, and groups with one number are not alike, so they "
        "were taken for different groups."
    )
    yield replace(
        finding, severity="info", message=message, fix="If they are the same, test on other groups."
    )


def _group_findings(held: Examples, sampling: Sampling) -> Iterator[Finding]:
    if held.groups is None or sampling.groups is None:
        return
    sizes = np.bincount(sampling.groups)
    groups, largest = np.count_nonzero(sizes), float(sizes.max() / sizes.sum())
    if groups < _FEW_GROUPS:
        yield _warning(
            "few_groups",
            f"The held-out rows come from {counted(int(groups), held.unit)}, so the intervals are rough.",
            f"Add {held.unit}s: more rows from the same ones will not help.",
            groups=groups,
            threshold=_FEW_GROUPS,
        )
    if sampling.is_uneven():
        yield _warning(
            "uneven_groups",
            f"The largest of {counted(int(groups), held.unit)} gives {largest:.0%} of the held-out rows, and "
            f"together they count as about {sampling.effective_groups():.1f} equal ones. The scores mostly "
            "describe the large ones, and the intervals are wide and rough.",
            "Keep fewer rows of the largest, or add more of their size.",
            groups=groups,
            effective_groups=sampling.effective_groups(),
            largest_share=largest,
            threshold=UNEVEN_GROUPS,
        )


def _repeats(data: Examples, test: Examples | None) -> Iterator[Finding]:
    sample, name = (data, "rows") if test is None else (test, "test rows")
    if not sample.copied or sample.contents is None:
        return
    distinct = len(np.unique(sample.contents))
    if 1 - distinct / len(sample) >= _MANY_REPEATS:
        yield _warning(
            "repeated_rows",
            f"The {len(sample):,} {name} hold only {counted(distinct, 'distinct vector')}. Equal rows were "
            "taken for copies, which count once in the verdict.",
            "If they are separate observations, pass independent_rows=True (--independent-rows).",
            distinct=distinct,
            threshold=_MANY_REPEATS,
        )


def _heavy_tails(errors: np.ndarray) -> Iterator[Finding]:
    deviations = errors - errors.mean()
    if not deviations.any():
        return
    shares = (deviations / np.abs(deviations).max()) ** 2
    shares /= shares.sum()
    # The sum of the squared errors is as sure as a sum of this many equal terms.
    rows = 1 / float(shares @ shares)
    if (kurtosis := len(errors) / rows) > _HEAVY_KURTOSIS and rows < _FEW_ERRORS:
        yield _warning(
            "heavy_tails",
            f"A few rows decide R^2: the largest error is {shares.max():.0%} of the squared errors, whose "
            f"kurtosis is {kurtosis:.0f} where normal errors give 3. Rarer and larger errors may not have "
            "come up, so R^2 may be lower than its interval says.",
            "Read the rank correlation and the mean absolute error, or probe the target's logarithm.",
            kurtosis=kurtosis,
            threshold=_HEAVY_KURTOSIS,
        )


def label_findings(data: Examples, as_classes: bool) -> Iterator[Finding]:
    classes = data.target.classes
    if classes is None:
        return
    counts, unit = units_per_stratum(data.values, data.groups), data.unit
    rare = {data.target.names[code]: int(counts[code]) for code in np.flatnonzero(counts < _RARE)}
    if rare:
        yield _warning(
            "rare_classes",
            f"Some classes have fewer than {_RARE} {unit}s to learn from: "
            f"{first_few(list(rare.items()), spell=lambda item: f'{item[0]!r} has {item[1]}')}. "
            f"A class with one {unit} is never held out.",
            "Add rows or merge rare classes, and read those classes' own figures with care.",
            counts=rare,
            threshold=_RARE,
        )
    if quantity_of(classes, len(data)) and not as_classes:
        yield _warning(
            "numeric_labels",
            f"The labels are {len(classes):,} distinct numbers, and were taken for classes with no order.",
            "For a quantity, pass loss='squared' (--loss squared); for classes, pass as_classes=True "
            "(--as-classes).",
            classes=len(classes),
        )


def _warning(code: str, message: str, fix: str, **evidence: Any) -> Finding:
    return Finding(code, "warning", message, evidence, fix)
