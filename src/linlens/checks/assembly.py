"""From a summary to an `Inspection`: run the checks, and gather the statistics."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from linlens.checks import repeats, values
from linlens.checks.causes import CODES, Outcomes
from linlens.checks.diagnosis import diagnose
from linlens.checks.distributions import cosine_distribution, distribution, scales_of
from linlens.checks.drift import Change, drift
from linlens.checks.duplicates import groups_of
from linlens.checks.labels import Labelled, labelled
from linlens.checks.model import Scoring, dimension_mismatch, renamed_columns
from linlens.checks.moments import precision
from linlens.checks.outcomes import Names, Skipped
from linlens.checks.space import COSINE_ROWS, Space
from linlens.checks.summary import Summary
from linlens.records.inspection import Comparison, Inspection, Statistics
from linlens.rows.threads import own_threads


def assemble(
    summary: Summary,
    *,
    seed: int,
    names: Names,
    other: Summary | None = None,
    other_names: Names = None,
    scoring: Scoring | None = None,
) -> Inspection:
    outcomes = Outcomes(dict.fromkeys(CODES, Skipped("no row is finite")))
    found = outcomes.by_code
    found["non_finite"] = values.non_finite(summary, names)
    whole, labels = _space(summary), labelled(summary)
    (groups,) = groups_of([summary.identity])
    # Extreme values may overflow a square on the way; what comes of them is left out of the record.
    with own_threads(), np.errstate(over="ignore", under="ignore"):
        if whole is not None:
            diagnose(outcomes, summary, whole, labels, groups, names)
        found["dimension_mismatch"] = Skipped("there is no model or second set to match")
        found["one_sided_scores"] = Skipped("no model was given")
        found["overlap"] = found["drift"] = Skipped("no second set was given")
        comparison = None if other is None else _compare(outcomes, summary, other, names, other_names)
        if scoring is not None:
            found["dimension_mismatch"] = scoring.fits or outcomes.finding("dimension_mismatch")
            found["one_sided_scores"] = scoring.sides
        statistics = replace(
            _statistics(summary, whole, groups),
            classes=labels.statistics if isinstance(labels, Labelled) else None,
            model=scoring.statistics if scoring else None,
            against=comparison,
        )
    findings, passed, skipped = outcomes.settle()
    shown = [feature for finding in findings for feature in finding.features]
    shown += [] if statistics.scales is None else statistics.scales.features.tolist()
    return Inspection(
        description=summary.layout.describe(summary.rows, summary.width),
        rows=summary.rows,
        features=summary.width,
        shape=summary.layout.shape,
        axes=summary.layout.names,
        dtype=summary.dtype,
        findings=findings,
        passed=passed,
        skipped=skipped,
        statistics=statistics,
        notes=tuple(_notes(summary, statistics)),
        feature_names=None if names is None else {index: names[index] for index in sorted(set(shown))},
        seed=seed,
    )


def _space(summary: Summary) -> Space | None:
    if not summary.moments.count:
        return None
    norms = summary.ledger.norms
    return Space(summary.moments, norms[norms > 0], summary.sample.matrix, precision(summary.dtype))


def _compare(
    outcomes: Outcomes, summary: Summary, other: Summary, names: Names, other_names: Names
) -> Comparison | None:
    found, who = outcomes.by_code, "The second set"
    mismatch = dimension_mismatch(summary.layout, summary.width, other.width, who)
    found["dimension_mismatch"] = mismatch = mismatch or renamed_columns(names, other_names, who)
    found["non_finite"] = values.also_non_finite(found["non_finite"], other)
    ours, theirs = _space(summary), _space(other)
    if mismatch or ours is None or theirs is None or not (len(ours.norms) and len(theirs.norms)):
        reason = (
            "the two sets' coordinates differ" if mismatch else "one side has only zero or non-finite rows"
        )
        found["overlap"] = found["drift"] = Skipped(reason)
        return None
    our_groups, their_groups = groups_of([summary.identity, other.identity])
    shared = np.isin(our_groups, their_groups) & ~summary.zero
    found["overlap"] = repeats.overlap(summary, other, shared, np.isin(their_groups, our_groups[shared]))
    change = Change(ours, theirs)
    found["drift"] = drift(change, names)
    return Comparison(other.rows, int(shared.sum()), change.norm_ratio, change.scale_ratio, change.mean_shift)


def _statistics(summary: Summary, whole: Space | None, groups: np.ndarray) -> Statistics:
    nan, infinite = summary.bad_values.sum(axis=1).tolist()
    return Statistics(
        nan_values=nan,
        infinite_values=infinite,
        non_finite_rows=int(np.sum(~summary.finite)),
        zero_rows=int(summary.zero.sum()),
        distinct_rows=len(np.unique(groups[summary.finite])),
        sampled_rows=min(len(summary.sample.index), COSINE_ROWS),
        norms=None if whole is None else distribution(summary.ledger.norms[summary.finite]),
        scales=None if whole is None else scales_of(whole),
        cosines=None if whole is None else cosine_distribution(whole.cosines),
        centred_cosines=None if whole is None else cosine_distribution(whole.centred_cosines),
        spectrum=None if whole is None else whole.spectrum,
    )


def _notes(summary: Summary, statistics: Statistics) -> list[str]:
    notes, spectrum, model = [], statistics.spectrum, statistics.model
    if spectrum is not None and spectrum.method == "sketched":
        notes.append(
            f"With {summary.width:,} coordinates, the spectrum is sketched from {spectrum.rows:,} "
            "sampled rows. "
            "The participation ratio is estimated for all rows; the eigenvalues and RankMe are the sample's."
        )
    if model is not None and model.rows != summary.moments.count:
        notes.append(f"The model's figures are from {model.rows:,} pooled or sampled rows.")
    return notes
