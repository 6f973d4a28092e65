"""Findings about the protocol itself: what in the labels or the split could make a score mislead."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from linlens.checks.duplicates import duplicate_groups
from linlens.data.target import quantity_of
from linlens.probing import metrics
from linlens.probing.experiments import Experiment
from linlens.probing.samples import Sample
from linlens.probing.splits import units_per_stratum
from linlens.records.finding import MOST_LISTED, Finding, Remedy, worst_first
from linlens.records.inspection import Inspection
from linlens.records.probe import Overlap
from linlens.records.text import counted, first_few

# A class with fewer rows or groups cannot appear in every fold.
_RARE = 5
# Below this, intervals from the spread between groups are themselves rough.
_FEW_GROUPS = 10
# Repeats matter once they are this share of the held-out rows.
_WARNING_OVERLAP = 0.01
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


def overlap_of(experiment: Experiment, data: Sample, test: Sample | None) -> tuple[Overlap, Finding] | None:
    """Held-out rows that repeat a row which their probe was trained on."""
    ids = duplicate_groups(*(sample.rows for sample in (data, test) if sample is not None))
    repeated = experiment.pooled(lambda t: np.isin(ids[-1][t.test.numbers], ids[0][t.fit.sample.numbers]))
    if not repeated.any():
        return None
    rows, fresh = np.unique(experiment.numbers[repeated]), np.flatnonzero(~repeated)
    overlap, remedies = Overlap(len(rows), None, None), []
    if len(fresh):
        score = metrics.score_of(experiment.target.values[fresh], experiment.predicted[fresh])
        overlap = Overlap(
            len(rows), score.value, metrics.interval_of(score, experiment.sampling.subset(fresh))
        )
        name = "R^2" if experiment.target.classes is None else "accuracy"
        remedies.append(Remedy("score without them", name, experiment.score.value, score.value))
    finding = Finding(
        code="overlap",
        severity="warning" if repeated.mean() >= _WARNING_OVERLAP else "info",
        message=f"{len(rows):,} held-out rows ({repeated.mean():.1%}) repeat a training row, so they can be "
        "answered from memory.",
        evidence={"share": float(repeated.mean()), "threshold": _WARNING_OVERLAP},
        fix="Remove the repeats, or give them one group so that they stay on one side.",
        rows=tuple(rows[:MOST_LISTED].tolist()),
        remedies=tuple(remedies),
        all_rows=rows,
    )
    return overlap, finding


def protocol_findings(
    experiment: Experiment, data: Sample, test: Sample | None, *, as_classes: bool
) -> Iterator[Finding]:
    certificate = experiment.final.model.certificate
    if not certificate.converged:
        yield _warning(
            "not_certified",
            f"The fit ended as {certificate.status!r} at a relative gap of {certificate.gap:.2g}, so a "
            "better probe may exist.",
            "Standardise the features, or lower C.",
            gap=certificate.gap,
            threshold=experiment.settings.tol,
        )
    yield from _class_findings(data, test, as_classes)
    groups = experiment.sampling.count_groups()
    if data.groups is not None and test is not None and test.groups is None:
        yield _warning(
            "ungrouped_test",
            "The training rows have groups and the test rows have none, so the intervals take them for "
            "independent and may be too narrow.",
            "Give the test rows' groups too: test=(X, y, groups).",
        )
    elif groups is not None and groups < _FEW_GROUPS:
        yield _warning(
            "few_groups",
            f"The held-out rows come from {groups} group{'s' * (groups != 1)}, so the intervals are rough.",
            "Add groups: more rows from the same ones will not help.",
            groups=groups,
            threshold=_FEW_GROUPS,
        )


def _class_findings(data: Sample, test: Sample | None, as_classes: bool) -> Iterator[Finding]:
    classes = data.target.classes
    if classes is None:
        return
    counts, unit = units_per_stratum(data.values, data.groups), "row" if data.groups is None else "group"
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
    if test is not None and test.target.unseen:
        rows = int(np.sum(test.values >= len(classes)))
        yield _warning(
            "unseen_classes",
            f"Training never saw the label of {counted(rows, 'test row')}: "
            f"{first_few(test.target.unseen, spell=repr)}. They count as errors, and are left out of "
            "the log loss.",
            "Check the labels' spelling, or add training rows for them.",
            labels=test.target.unseen[:MOST_LISTED],
            test_rows=rows,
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
