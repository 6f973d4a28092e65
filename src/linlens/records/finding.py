"""One fault in a feature space: what it is, how it was measured, and what mends it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from linlens.records.result import NOT_IN_JSON, Result
from linlens.records.text import printable

Severity = Literal["info", "warning", "error"]
SEVERITIES: tuple[Severity, ...] = ("info", "warning", "error")

# A finding lists this many rows and features; `all_rows` has the rest.
MOST_LISTED = 1000


@dataclass(frozen=True)
class Remedy:
    """A fix that was tried: `statistic` went from `before` to `after` once `action` was taken."""

    action: str
    statistic: str
    before: float
    after: float

    def __str__(self) -> str:
        return f"{self.action}: {self.statistic} {figure(self.before)} -> {figure(self.after)}"


@dataclass(frozen=True, eq=False)
class Finding(Result):
    """`code` is stable; the wording of `message` and `fix` is not.

    `evidence` holds the measured figures and the `threshold` that they crossed. `explains` names the checks
    that this one cause would also have set off. Rows are numbered over the leading axes, padding included.
    """

    json_properties = ("row_count",)

    code: str
    severity: Severity
    message: str
    evidence: dict[str, Any]
    fix: str
    rows: tuple[int, ...] = ()
    features: tuple[int, ...] = ()
    remedies: tuple[Remedy, ...] = ()
    explains: tuple[str, ...] = ()
    all_rows: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64), metadata=NOT_IN_JSON)

    @property
    def row_count(self) -> int:
        return max(len(self.all_rows), len(self.rows))

    def naming(self, rows: np.ndarray) -> Finding:
        """The same finding about the rows with these numbers."""
        return replace(self, rows=tuple(rows[:MOST_LISTED].tolist()), all_rows=rows)

    def at_least(self, severity: Severity) -> bool:
        return SEVERITIES.index(self.severity) >= SEVERITIES.index(severity)

    def __str__(self) -> str:
        measured = "".join(f" Measured, {remedy}." for remedy in self.remedies)
        return printable(f"{self.severity} {self.code}: {self.message} {self.fix}{measured}")


def worst_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda finding: -SEVERITIES.index(finding.severity)))


def figure(value: float) -> str:
    """Three significant digits, without an exponent for everyday sizes."""
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e9 else f"{value:.3g}"
