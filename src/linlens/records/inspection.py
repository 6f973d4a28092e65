"""What the inspector measured and found. Nothing here grows with the number of rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from linlens.records.finding import Finding, Severity
from linlens.records.result import Result


@dataclass(frozen=True, eq=False)
class Histogram:
    """`counts[i]` values lie between `edges[i]` and `edges[i + 1]`."""

    edges: np.ndarray
    counts: np.ndarray


@dataclass(frozen=True, eq=False)
class Distribution:
    mean: float
    minimum: float
    p05: float
    median: float
    p95: float
    maximum: float
    histogram: Histogram


@dataclass(frozen=True, eq=False)
class Scales:
    """Each coordinate's standard deviation. `ratio` is the widest over the median of those that vary.

    `deviations[i]` belongs to coordinate `features[i]`. All coordinates are listed, in order, up to 4,096;
    beyond that, the widest ones and an even spread of the rest.
    """

    widest: int
    largest: float
    median: float
    ratio: float | None
    constant: int
    features: np.ndarray
    deviations: np.ndarray


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The covariance's eigenvalues, largest first, and how evenly they share the variance.

    A "sketched" spectrum comes from a sample of `rows` rows, which also caps its `rankme`.
    """

    method: Literal["exact", "sketched"]
    rows: int
    eigenvalues: np.ndarray
    top_share: float
    participation_ratio: float
    isoscore: float | None
    rankme: float


@dataclass(frozen=True, eq=False)
class Classes:
    """Class balance and separation. The largest 1,000 classes are listed.

    `separation` is the share of the variance that lies between the class means, and `chance_separation`
    what shuffled labels would give.
    """

    count: int
    labels: tuple[Any, ...]
    sizes: tuple[int, ...]
    majority_share: float
    separation: float | None
    chance_separation: float | None


@dataclass(frozen=True, eq=False)
class ModelStatistics:
    """A linear model on `rows` of these rows. `weight_norm` and `intercept` have one entry a hyperplane.

    With one hyperplane, `scores` are `w.x + b` and `distances` are `scores / ||w||`; with several, they are
    those of each row's predicted class. The accuracy and the three regions' shares need labels. `positive`
    is the class that one hyperplane's positive scores stand for, where it has a name.
    """

    rows: int
    weight_norm: tuple[float, ...]
    intercept: tuple[float, ...]
    scores: Distribution
    distances: Distribution | None
    accuracy: float | None = None
    wrong_side: float | None = None
    inside_margin: float | None = None
    beyond_margin: float | None = None
    positive: Any = None


@dataclass(frozen=True, eq=False)
class SetComparison:
    """These rows beside the `rows` of `against`. A ratio is ours over theirs.

    `mean_shift` is the root mean square of the coordinates' shifts, in standard deviations, less chance.
    """

    rows: int
    shared_rows: int
    norm_ratio: float | None
    scale_ratio: float | None
    mean_shift: float | None


Comparison = SetComparison  # the name that older pickles hold


@dataclass(frozen=True, eq=False)
class Statistics:
    """Measured on the rows that are finite. A part that could not be measured is None."""

    nan_values: int
    infinite_values: int
    non_finite_rows: int
    zero_rows: int
    distinct_rows: int
    sampled_rows: int
    norms: Distribution | None
    scales: Scales | None
    cosines: Distribution | None
    centred_cosines: Distribution | None
    spectrum: Spectrum | None
    classes: Classes | None = None
    model: ModelStatistics | None = None
    against: SetComparison | None = None


@dataclass(frozen=True, eq=False)
class Inspection(Result):
    """`description` says what one vector is. `findings` come worst first.

    Every check is in exactly one place: a finding's `code` or `explains`, `passed`, or `skipped`, which gives
    the reason that it could not run. A length in `shape` is None where batches differed in it.
    """

    top_level = True
    json_properties = ("verdict",)
    main_table = "findings"

    description: str
    rows: int
    features: int
    shape: tuple[int | None, ...]
    axes: tuple[str, ...] | None
    dtype: str
    findings: tuple[Finding, ...]
    passed: tuple[str, ...]
    skipped: dict[str, str]
    statistics: Statistics
    notes: tuple[str, ...] = ()
    feature_names: dict[int, str] | None = None  # of the coordinates that the findings and scales mention
    seed: int = 0
    call: str | None = None  # the command line, where a command made it
    row_texts: dict[int, str] | None = None  # what a person knows each finding's first rows by

    @property
    def verdict(self) -> str:
        faults = self.at_least("warning")
        checks = f"{len(self.passed)} checks passed and {len(self.skipped)} did not run."
        if not faults:
            return f"No faults found. {checks}"
        codes = ", ".join(dict.fromkeys(finding.code for finding in faults))
        return f"{len(faults)} fault{'s' * (len(faults) > 1)} found: {codes}. {checks}"

    def at_least(self, severity: Severity) -> tuple[Finding, ...]:
        """The findings of this severity or worse."""
        return tuple(finding for finding in self.findings if finding.at_least(severity))

    def finding(self, code: str) -> Finding | None:
        return next((finding for finding in self.findings if finding.code == code), None)
