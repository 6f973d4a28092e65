"""The public ways to examine a feature space: `inspect`, `assert_healthy`, and `Accumulator` for batches."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from linlens.checks.axis_layout import Vectors, arrange
from linlens.checks.diagnosis import Diagnosis, compare_sets
from linlens.checks.duplicates import groups_of
from linlens.checks.findings.model_scores import Scoring, score_model
from linlens.checks.findings.outcomes import CODES, Names, Outcomes, Skipped
from linlens.checks.findings.separability import ClassSeparation, class_separation
from linlens.checks.findings.values import non_finite
from linlens.checks.statistics import statistics_of
from linlens.checks.summary import Summary, summarize
from linlens.errors import InputError
from linlens.records.finding import SEVERITIES, Finding, Severity
from linlens.records.inspection import Inspection, Statistics
from linlens.records.progress import report_progress
from linlens.rows import column_names
from linlens.rows.threads import own_threads
from linlens.rows.views.flattened import array_of

Axes = str | Sequence[str] | None


def inspect(
    X: Any,
    y: Any = None,
    *,
    model: Any = None,
    axes: Axes = None,
    mask: Any = None,
    against: Any = None,
    against_mask: Any = None,
    feature_names: Sequence[str] | None = None,
    seed: int = 0,
    device: Any = None,
    row_numbers: Any = None,
) -> Inspection:
    """Measure a feature space in one pass, and find the faults that no shape or dtype shows.

    X is an array, tensor, data frame or sparse matrix, in memory, on disk, on a device or on a cluster.
    `axes` names its axes, such as "batch token feature"; the coordinates are on the axis called "feature",
    "channel" or "hidden", or else on the last. `mask` is 1 for each vector to keep and 0 for padding. `y`
    has a label for each vector, or for each batch item.

    `model` is a linear model of ours or scikit-learn's, an `nn.Linear` or a pair `(w, b)`. `against` is a
    second set to compare with, such as the test rows, and may be an `Accumulator`. `seed` picks the sample,
    and `device` is a torch device to stream X through. Findings name the rows of a matrix by `row_numbers`,
    such as a `Dataset`'s `numbers`, or else count them from 0.
    """
    seed = checked_seed(seed)
    vectors = arrange(X, y, axes, mask, device=device)
    columns = column_names(X) if axes is None else None
    names = checked_names(feature_names, vectors.rows.n_features) or columns
    report_progress("inspecting", 0, 1)
    summary = summarize(_numbered(vectors, row_numbers), seed)
    scoring = None if model is None else score_model(model, X, mask, vectors, summary.finite, names, seed)
    other = summary_of_other(against, against_mask, summary, seed)
    inspection = inspection_of(summary, seed, names, other, column_names(against), scoring)
    report_progress("inspecting", 1, 1)
    return inspection


def _numbered(vectors: Vectors, row_numbers: Any) -> Vectors:
    if row_numbers is None:
        return vectors
    if np.shape(row_numbers) != vectors.layout.shape[:-1] or vectors.layout.inner_axes:
        raise InputError(
            f"row_numbers has shape {np.shape(row_numbers)}; expected one number for each row of a matrix."
        )
    return replace(vectors, numbers=np.asarray(row_numbers)[vectors.numbers])


def assert_healthy(
    X: Any, y: Any = None, *, fail_on: Severity = "warning", ignore: str | Iterable[str] = (), **options: Any
) -> Inspection:
    """Raise `AssertionError` if `inspect(X, y, **options)` has a finding at or above `fail_on`.

    `ignore` lists codes to let through. X may also be a finished `Inspection`, such as an accumulator's.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    ignored = checked_codes(ignore)
    if fail_on not in SEVERITIES:
        raise InputError(f"fail_on is {fail_on!r}; expected 'info', 'warning' or 'error'.")
    if isinstance(X, Inspection) and (y is not None or options):
        raise InputError(
            "X is a finished Inspection; expected no y or other options with it. Pass them to inspect."
        )
    inspection = X if isinstance(X, Inspection) else inspect(X, y, **options)
    failures = failing(inspection, fail_on, ignored)
    if failures:
        raise AssertionError("\n".join([f"{inspection.description}:", *map(str, failures)]))
    return inspection


def failing(inspection: Inspection, fail_on: Severity, ignored: frozenset[str]) -> list[Finding]:
    return [finding for finding in inspection.at_least(fail_on) if finding.code not in ignored]


def inspection_of(
    summary: Summary,
    seed: int,
    names: Names,
    other: Summary | None,
    other_names: Names = None,
    scoring: Scoring | None = None,
) -> Inspection:
    """Run every check, and gather the statistics."""
    found = Outcomes(unchecked=Skipped("no row is finite"))
    found["non_finite"] = non_finite(summary, other, names)
    whole, labels = summary.cloud(), class_separation(summary)
    (groups,) = groups_of([summary.fingerprints])
    # Extreme values may overflow a square on the way; what comes of them is left out of the record.
    with own_threads(), np.errstate(over="ignore", under="ignore"):
        if whole is not None:
            Diagnosis(found, summary, whole, labels, groups, names).run()
        statistics = replace(
            statistics_of(summary, whole, groups),
            classes=labels.statistics if isinstance(labels, ClassSeparation) else None,
            model=scoring.statistics if scoring else None,
            against=compare_sets(found, summary, other, names, other_names),
        )
    found["one_sided_scores"] = scoring.sides if scoring else Skipped("no model was given")
    if scoring:
        found["dimension_mismatch"] = scoring.fits or found.finding("dimension_mismatch")
    findings, passed, skipped = found.settle()
    # A finding on a wider second set may list coordinates that we have no name for.
    shown = [feature for finding in findings for feature in finding.features if feature < summary.width]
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


def _notes(summary: Summary, statistics: Statistics) -> list[str]:
    notes, spectrum, model = [], statistics.spectrum, statistics.model
    if spectrum is not None and spectrum.method == "sketched":
        notes.append(
            f"With {summary.width:,} coordinates, the spectrum is sketched from {spectrum.rows:,} sampled "
            "rows. The participation ratio is estimated for all rows; the eigenvalues and RankMe are the "
            "sample's."
        )
    if model is not None and model.rows != summary.moments.count:
        notes.append(f"The model's figures are from {model.rows:,} pooled or sampled rows.")
    return notes


def summary_of_other(against: Any, mask: Any, ours: Summary, seed: int) -> Summary | None:
    if against is None:
        if mask is not None:
            raise InputError("against_mask was given without against; expected both. Did you mean mask?")
        return None
    if isinstance(against, Accumulator):
        return against._summarized()
    against = array_of(against, "against")
    axes = ours.layout.names if len(against.shape) == len(ours.layout.shape) else None
    return summarize(arrange(against, None, axes, mask, name="against"), seed, covariance=False)


def checked_codes(codes: str | Iterable[str]) -> frozenset[str]:
    chosen = frozenset([codes] if isinstance(codes, str) else codes)
    unknown = sorted(map(repr, chosen.difference(CODES)))
    if unknown:
        raise InputError(
            f"There is no finding called {', '.join(unknown)}; expected some of {', '.join(CODES)}."
        )
    return chosen


def checked_seed(seed: Any) -> int:
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**63:
        raise InputError(f"seed is {seed!r}; expected a whole number from 0 up to 2**63.")
    return int(seed)


def checked_names(names: Names, width: int) -> list[str] | None:
    if names is not None and len(names) != width:
        raise InputError(
            f"feature_names has {len(names):,} names; expected {width:,}, one for each coordinate."
        )
    return None if names is None else [str(name) for name in names]


class Accumulator:
    """Takes batches, merges with others, and gives the result of `inspect` on all their rows together.

    It keeps a covariance matrix, about 1,000 sampled rows and 36 to 52 bytes for each row seen, and no
    reference to a batch or its gradient. It pickles, to travel between the processes of one run. Give each
    thread its own, and merge them. `axes`, `feature_names` and `seed` are those of `inspect`.
    """

    def __init__(
        self, *, axes: Axes = None, feature_names: Sequence[str] | None = None, seed: int = 0
    ) -> None:
        self._axes, self._names, self._seed = axes, feature_names, checked_seed(seed)
        self._summary: Summary | None = None
        self._columns: list[str] | None = None

    @property
    def rows(self) -> int:
        """How many vectors it has seen, without the masked ones."""
        return 0 if self._summary is None else self._summary.rows

    def update(self, X: Any, y: Any = None, *, mask: Any = None) -> Self:
        """Add a batch. Its number of tokens may vary. A refused batch changes nothing."""
        vectors = arrange(X, y, self._axes, mask)
        checked_names(self._names, vectors.rows.n_features)
        return self._add(summarize(vectors, self._seed), column_names(X) if self._axes is None else None)

    def merge(self, other: Accumulator) -> Self:
        """Add what `other` has seen, as if its batches came after ours. `other` stays as it is."""
        if not isinstance(other, Accumulator):
            raise InputError(
                f"Cannot merge a {type(other).__name__}; expected an Accumulator. Use update for a batch."
            )
        if other._seed != self._seed:
            raise InputError(
                f"The other Accumulator has seed {other._seed}; expected {self._seed}, so that both draw the "
                "same sample. Create them with one seed."
            )
        return self if other._summary is None else self._add(other._summary, other._columns)

    def result(self, *, against: Any = None, against_mask: Any = None) -> Inspection:
        """The inspection so far. `against` is a second set of rows, or another Accumulator."""
        summary = self._summarized()
        other = summary_of_other(against, against_mask, summary, self._seed)
        names = checked_names(self._names, summary.width) or self._columns
        return inspection_of(summary, self._seed, names, other)

    def __repr__(self) -> str:
        return f"<Accumulator of {self.rows:,} vectors>"

    def _add(self, summary: Summary, columns: list[str] | None) -> Self:
        if columns and self._columns and columns != self._columns:
            raise InputError(
                "A batch's columns differ from those before; expected the same names in the same order. "
                "Select them by name first."
            )
        self._summary = summary if self._summary is None else self._summary + summary
        self._columns = self._columns or columns
        return self

    def _summarized(self) -> Summary:
        if self._summary is None:
            raise InputError("The Accumulator has seen no rows; expected at least one. Call update first.")
        return self._summary
