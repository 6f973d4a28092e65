"""What a check returns, how it is worded, and which findings are only symptoms of another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from linlens.records.finding import MOST_LISTED, Finding, Remedy, Severity, worst_first
from linlens.records.result import plain

# Every check, causes before their symptoms. Findings of equal severity are reported in this order.
CODES = (
    "non_finite",
    "dimension_mismatch",
    "wrong_axis_normalization",
    "unmasked_padding",
    "zero_rows",
    "norm_collapse",
    "outlier_rows",
    "rogue_features",
    "scale_imbalance",
    "direction_collapse",
    "constant_features",
    "rank_collapse",
    "norm_spread",
    "label_leak",
    "conflicting_labels",
    "duplicate_rows",
    "free_separability",
    "overlap",
    "drift",
    "one_sided_scores",
)

# What follows from a cause whatever the data. Symptoms that depend on the data are measured in `diagnosis`.
_SYMPTOMS = {
    "wrong_axis_normalization": (
        "outlier_rows",
        "rogue_features",
        "scale_imbalance",
        "direction_collapse",
        "rank_collapse",
        "norm_spread",
    ),
    "rogue_features": ("scale_imbalance", "direction_collapse", "norm_spread"),
    "scale_imbalance": ("direction_collapse", "norm_spread"),
    "direction_collapse": ("rank_collapse", "norm_spread"),
    "rank_collapse": ("norm_spread",),
    "drift": ("one_sided_scores",),
}
_MOST_NAMED = 5


@dataclass(frozen=True)
class Skipped:
    reason: str


Outcome = Finding | Skipped | None
Names = Sequence[str] | None


class Outcomes(dict[str, Outcome]):
    """The outcome of each check by its code, while their causes are being worked out."""

    def __init__(self, unchecked: Skipped) -> None:
        super().__init__(dict.fromkeys(CODES, unchecked))
        self._causes: dict[str, str] = {}

    def finding(self, code: str) -> Finding | None:
        outcome = self.get(code)
        return outcome if isinstance(outcome, Finding) else None

    def is_fault(self, code: str) -> bool:
        finding = self.finding(code)
        return finding is not None and finding.at_least("warning")

    def explain(self, symptom: str, cause: str) -> None:
        """Only a fault can explain anything, and it must not hide something worse than itself."""
        hidden, leading = self.finding(symptom), self.finding(cause)
        if leading is None or not leading.at_least("warning") or self._root(cause) == symptom:
            return
        if hidden is None or leading.at_least(hidden.severity):
            self._causes.setdefault(symptom, cause)

    def settle(self) -> tuple[tuple[Finding, ...], tuple[str, ...], dict[str, str]]:
        """The findings, worst first; the checks that passed; and why the others did not run."""
        for cause, symptoms in _SYMPTOMS.items():
            for symptom in filter(self.finding, symptoms):
                self.explain(symptom, cause)
        left = {code: self[code] for code in CODES if code not in self._causes}
        findings = [
            replace(outcome, explains=tuple(other for other in CODES if other != code == self._root(other)))
            for code, outcome in left.items()
            if isinstance(outcome, Finding)
        ]
        return (
            worst_first(findings),
            tuple(code for code, outcome in left.items() if outcome is None),
            {code: outcome.reason for code, outcome in left.items() if isinstance(outcome, Skipped)},
        )

    def _root(self, code: str) -> str:
        while code in self._causes:
            code = self._causes[code]
        return code


def found(
    code: str,
    severity: Severity,
    message: str,
    *,
    fix: str,
    evidence: dict[str, Any],
    rows: Any = (),
    features: Any = (),
    remedies: Sequence[Remedy] = (),
) -> Finding:
    """A remedy is left out unless its statistic is defined both before and after."""
    listed = tuple(int(feature) for feature in features[:MOST_LISTED])
    defined = tuple(one for one in remedies if np.isfinite([one.before, one.after]).all())
    finding = Finding(code, severity, message, plain(evidence), fix, features=listed, remedies=defined)
    return finding.naming(np.sort(np.asarray(rows, np.int64)))


def naming(noun: str, indices: Any, names: Names = None) -> str:
    """Such as "row 3", "coordinates 4 and 7" or "rows 1, 2, 3, 5, 8 and 40 more"."""
    words = [f"{i}" if names is None else f"{i} ({names[i]!r})" for i in indices[:_MOST_NAMED]]
    if len(indices) == 1:
        return f"{noun} {words[0]}"
    last = f"{len(indices) - _MOST_NAMED:,} more" if len(indices) > _MOST_NAMED else words.pop()
    return f"{noun}s {', '.join(words)} and {last}"


def percent(share: float) -> str:
    """Never rounded to none or all."""
    if 0 < share < 0.001:
        return "under 0.1%"
    if 0.999 < share < 1:
        return "over 99.9%"
    return f"{share:.1%}" if 0 < share < 0.1 or 0.99 < share < 1 else f"{share:.0%}"


def largest_first(values: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The indices where `chosen` holds, by descending value."""
    index = np.flatnonzero(chosen)
    return index[np.argsort(-values[index], kind="stable")]


def for_width(ratio: float, width: int) -> float:
    """A limit on a ratio of norms, loosened below 16 coordinates, where norms vary widely by chance.

    The spread of a Gaussian vector's log norm goes as `1 / sqrt(d)`.
    """
    return float(ratio ** max(1, 4 / np.sqrt(width)))
