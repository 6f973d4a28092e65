"""One cause, one finding: which findings are only symptoms of another, and where each check ends up."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from linlens.checks.outcomes import Outcome, Skipped
from linlens.records.finding import Finding, worst_first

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


@dataclass
class Outcomes:
    """The outcome of each check, while their causes are being worked out."""

    by_code: dict[str, Outcome] = field(default_factory=dict)
    _causes: dict[str, str] = field(default_factory=dict)

    def finding(self, code: str) -> Finding | None:
        outcome = self.by_code.get(code)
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
        left = {code: self.by_code[code] for code in CODES if code not in self._causes}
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
