"""Checks on rows that occur more than once: in the data, under two labels, or on both sides of a split."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from linlens.checks.findings.outcomes import Outcome, Skipped, found, naming, percent
from linlens.checks.summary import Summary
from linlens.records.finding import MOST_LISTED, Remedy
from linlens.records.text import counted
from linlens.rows.reductions import filled

# Real data sets repeat a few rows (SST-2: 0.1%). From these shares on, a score is noticeably changed.
_MANY_COPIES = 0.01
_MANY_CONFLICTS = 0.001
# Data is coarse, and repeats by chance, when its typical column has few values and it is not wide.
_COARSE_VALUES = 0.125
_COARSE_WIDTH = 256
_COARSE_INTEGER_COLUMNS = 0.5
# With fewer coordinates than this, rounding to a few decimals is enough.
_FEWEST_COORDINATES = 4
_ROUNDED_DECIMALS = 3
_COARSE = " Rows with so few possible values repeat by chance."


def duplicate_rows(summary: Summary, groups: np.ndarray, among: np.ndarray) -> Outcome:
    if summary.rows < 2:
        return Skipped("there is one row")
    numbers = summary.per_row.numbers[among]
    _, first, group, sizes = np.unique(
        groups[among], return_index=True, return_inverse=True, return_counts=True
    )
    copies = len(group) - len(sizes)
    if not copies:
        return None
    share, repeated = copies / len(group), sizes[group] > 1
    largest = np.sort(numbers[group == sizes.argmax()])
    # Tokens repeat whenever two sequences start alike.
    caveat = _COARSE if _is_coarse(summary) else ""
    ordinary = bool(caveat or summary.layout.inner_axes) or share < _MANY_COPIES
    return found(
        "duplicate_rows",
        "info" if ordinary else "warning",
        f"{counted(copies, 'row')} ({percent(share)}) repeat{'s' * (copies == 1)} an earlier one; the "
        f"largest group is {naming('row', largest)}.{caveat}",
        fix="Keep one of each, or keep each group on one side of every split.",
        evidence={
            "copies": copies,
            "share": share,
            "groups": np.sum(sizes > 1),
            "first_of_each": np.sort(numbers[first[sizes > 1]])[:MOST_LISTED],
            "threshold": _MANY_COPIES,
        },
        rows=numbers[repeated],
        remedies=[Remedy("keep one of each", "rows", len(group), len(sizes))],
    )


def conflicting_labels(summary: Summary, groups: np.ndarray, among: np.ndarray, codes: np.ndarray) -> Outcome:
    if summary.labels_per_item:
        return Skipped("the labels belong to whole sequences")
    _, group, sizes = np.unique(groups[among], return_inverse=True, return_counts=True)
    if len(sizes) == len(group):
        return None
    votes = sparse.csr_array((np.ones(len(group), int), (group, codes[among])))
    outvoted = sizes - votes.max(axis=1).toarray().ravel()
    if not outvoted.any():
        return None
    rows, share = np.sort(summary.per_row.numbers[among][outvoted[group] > 0]), outvoted.sum() / len(group)
    caveat = _COARSE if _is_coarse(summary) else ""
    return found(
        "conflicting_labels",
        "info" if caveat or share < _MANY_CONFLICTS else "warning",
        f"The same vector has different labels in {naming('row', rows)}, so any model must get "
        f"{counted(outvoted.sum(), 'row')} ({percent(share)}) wrong.{caveat}",
        fix="Correct those labels, or check that the features and labels are in the same order.",
        evidence={"groups": np.sum(outvoted > 0), "share": share, "threshold": _MANY_CONFLICTS},
        rows=rows,
        remedies=[Remedy("give each group its commonest label", "best possible accuracy", 1 - share, 1.0)],
    )


def overlap(summary: Summary, other: Summary, ours: np.ndarray, theirs: np.ndarray) -> Outcome:
    """`ours` and `theirs` mark the rows that the other side has too."""
    if not ours.any():
        return None
    rows, their_rows = summary.numbers(ours), other.numbers(theirs)
    caveat = _COARSE if _is_coarse(summary) else ""
    return found(
        "overlap",
        "info" if caveat or summary.layout.inner_axes else "warning",
        f"Both sets hold {naming('row', rows)} ({percent(ours.mean())} of these rows and "
        f"{percent(theirs.mean())} of the others), which flatters a held-out score.{caveat}",
        fix="Drop them from one side, or remove duplicates before splitting.",
        evidence={
            "share": ours.mean(),
            "against_count": len(their_rows),
            "against_share": theirs.mean(),
            "against_rows": their_rows[:MOST_LISTED],
            "threshold": 0,
        },
        rows=rows,
    )


def _is_coarse(summary: Summary) -> bool:
    sample = summary.sample.matrix
    if summary.width == 1 or summary.width > _COARSE_WIDTH or sample.shape[0] < 2:
        return summary.width == 1
    values = np.sort(filled(sample), axis=0)
    if summary.width < _FEWEST_COORDINATES:
        return np.allclose(values.round(_ROUNDED_DECIMALS), values, rtol=np.finfo(np.float32).eps, atol=0)
    distinct = 1 + np.count_nonzero(np.diff(values, axis=0), axis=0)
    # Two rows always have at most two values, which says nothing.
    few = distinct <= max(_COARSE_VALUES * len(values), min(2, len(values) - 1))
    return bool(few.all() or (few.mean() > _COARSE_INTEGER_COLUMNS and np.all(values == np.round(values))))
