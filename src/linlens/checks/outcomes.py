"""What a check returns (a finding, a reason for not running, or None for a pass), and its wording."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from linlens.records.finding import MOST_LISTED, Finding, Remedy, Severity
from linlens.records.result import plain

_MOST_NAMED = 5


@dataclass(frozen=True)
class Skipped:
    reason: str


Outcome = Finding | Skipped | None
Names = Sequence[str] | None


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
    all_rows = np.sort(np.asarray(rows, np.int64))
    return Finding(
        code=code,
        severity=severity,
        message=message,
        evidence=plain(evidence),
        fix=fix,
        rows=tuple(all_rows[:MOST_LISTED].tolist()),
        features=tuple(int(feature) for feature in features[:MOST_LISTED]),
        remedies=measured(remedies),
        all_rows=all_rows,
    )


def measured(remedies: Sequence[Remedy]) -> tuple[Remedy, ...]:
    """Those whose statistic is defined both before and after."""
    return tuple(remedy for remedy in remedies if np.isfinite([remedy.before, remedy.after]).all())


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
