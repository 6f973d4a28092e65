"""Whether two sets of features mean the same, judged by the recipes that their files record."""

from __future__ import annotations

from linlens.checks.findings.outcomes import found
from linlens.records.extraction import Recipe
from linlens.records.finding import Finding

CODE = "encoder_mismatch"


def encoder_mismatch(expected: Recipe | None, given: Recipe | None, names: tuple[str, str]) -> Finding | None:
    """`names` say whose the two are. Features without a recipe cannot be judged, and pass."""
    if expected is None or given is None or not (message := expected.mismatch(given, *names)):
        return None
    differences = list(expected.differences(given))
    return found(
        CODE,
        "error",
        message,
        fix=f"Run linlens embed for {names[1]} again, with the settings of {names[0]}.",
        evidence={"expected": expected.to_dict(), "given": given.to_dict(), "differences": differences},
    )
