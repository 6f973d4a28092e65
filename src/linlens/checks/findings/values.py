"""Checks on the values themselves: not finite, zero, vanishing, or never changing."""

from __future__ import annotations

import numpy as np

from linlens.checks.findings.outcomes import Names, Outcome, Skipped, found, largest_first, naming, percent
from linlens.checks.point_cloud import Cloud
from linlens.checks.summary import LARGEST_NORM, Summary
from linlens.records.finding import MOST_LISTED, Remedy, figure
from linlens.records.text import counted

# Squared, this is 1e-8: the epsilon of common normalisation layers and optimisers takes over from here.
_COLLAPSED_NORM = 1e-4
# A row this much shorter than the median has vanished. With fewer coordinates, that happens by chance.
_VANISHED = 1e-4
_FEWEST_FOR_VANISHING = 4
# Zero rows are ordinary where the other rows' zeros would give this many by coincidence, and they are at
# most this many times more.
_EXPECTED_ZERO_ROWS = 0.05
_TIMES_EXPECTED = 100
# Dead units and unused words are ordinary, until they are this share of dense coordinates, and this many.
_MOSTLY_CONSTANT = 0.5
_FEWEST_CONSTANT = 3
_DENSE = 0.5


def non_finite(summary: Summary, other: Summary | None, names: Names) -> Outcome:
    """Of these rows or, if they are all finite, of the second set. The finding's `rows` are always ours."""
    ours = summary.numbers(~summary.finite)
    theirs = ours[:0] if other is None else other.numbers(~other.finite)
    if len(ours):
        source, rows, whose = summary, ours, ""
    elif other is not None and len(theirs):
        source, rows, whose, names = other, theirs, " of the second set", None
    else:
        return None
    per_column = source.bad_values.sum(axis=0)
    nan, infinite = source.bad_values.sum(axis=1)
    kinds = [f"{count:,} {kind}" for count, kind in ((nan, "NaN"), (infinite, "infinite")) if count]
    what = "Values too large to square"
    if kinds:
        what = f"{' and '.join(kinds)} value{'s' * int(nan + infinite > 1)}"
    features = largest_first(per_column, per_column > 0)
    where = f", in {naming('coordinate', features, names)}" if 0 < len(features) < source.width else ""
    also = f" The second set has {counted(len(theirs), 'such row')} too." if len(ours) and len(theirs) else ""
    overflow = " Half precision overflows at 65,504." if infinite and source.dtype == "float16" else ""
    return found(
        "non_finite",
        "error",
        f"{what} in {naming('row', rows)}{whose}{where}. The other statistics leave those rows out.{also}",
        fix=f"Find the step that made them, such as 0/0 on an empty mask; or drop the rows.{overflow}",
        evidence={
            "nan": nan,
            "infinite": infinite,
            "share": len(rows) / source.rows,
            "threshold": 0 if kinds else LARGEST_NORM,
            **({"against_rows": theirs[:MOST_LISTED]} if len(theirs) else {}),
        },
        rows=ours,
        features=features,
    )


def zero_rows(summary: Summary, zero: np.ndarray) -> Outcome:
    if not zero.any():
        return None
    rows, sample = summary.numbers(zero), summary.sample.matrix
    others = summary.norms[summary.norms > 0]
    expected, remedies = 0.0, []
    if len(others):
        filled_share = (sample != 0).sum(axis=0) / sample.shape[0]
        expected = summary.rows * float(np.prod(1 - filled_share)) if summary.width > 1 else len(rows)
        remedies.append(Remedy("drop those rows", "smallest norm", 0.0, float(others.min())))
    ordinary = expected >= max(_EXPECTED_ZERO_ROWS, len(rows) / _TIMES_EXPECTED)
    return found(
        "zero_rows",
        "info" if ordinary else ("warning" if len(others) else "error"),
        f"All coordinates are zero in {naming('row', rows)} ({percent(len(rows) / summary.rows)} of the "
        "rows). "
        + ("That is ordinary in data with so many zeros." if ordinary else "A zero vector has no direction."),
        fix="Look for empty inputs, failed look-ups or padding, and drop or mask those rows.",
        evidence={"share": len(rows) / summary.rows, "expected_by_chance": expected, "threshold": 0},
        rows=rows,
        remedies=remedies,
    )


def vanished_rows(summary: Summary, among: np.ndarray) -> np.ndarray:
    norms = summary.norms
    if summary.width < _FEWEST_FOR_VANISHING or not among.any():
        return np.zeros(len(norms), bool)
    return among & (norms < _VANISHED * np.quantile(norms[among], 0.75))


def norm_collapse(summary: Summary, among: np.ndarray, vanished: np.ndarray) -> Outcome:
    if not among.any():
        return Skipped("every row is zero")
    others = summary.norms[among & ~vanished]
    median = float(np.median(others))
    if median < _COLLAPSED_NORM:
        return found(
            "norm_collapse",
            "warning",
            f"The vectors have almost no length: the median norm is {figure(median)}. A penalised model "
            "needs huge weights to see them, and an epsilon in a normalisation swamps them.",
            fix="Find the step that shrinks them, such as a scale applied twice; or standardise.",
            evidence={"median_norm": median, "threshold": _COLLAPSED_NORM},
            remedies=[Remedy(f"multiply by {figure(1 / median)}", "median norm", median, 1.0)],
        )
    if not vanished.any():
        return None
    rows, smallest = summary.numbers(vanished), float(summary.norms[vanished].min())
    return found(
        "norm_collapse",
        "warning",
        f"Almost no length is left in {naming('row', rows)}: norms go down to {figure(smallest)}, against a "
        f"median of {figure(median)}.",
        fix="Look at those inputs, and drop the rows if they hold nothing.",
        evidence={"smallest_norm": smallest, "median_norm": median, "threshold": _VANISHED},
        rows=rows,
        remedies=[Remedy("drop those rows", "smallest norm", smallest, float(others.min()))],
    )


def constant_features(cloud: Cloud, dtype: str, names: Names) -> Outcome:
    if cloud.moments.count < 2:
        return Skipped("there is one row")
    if cloud.extent.any() and not cloud.deviation.any():
        return Skipped("the values are too small to square")
    constant = np.flatnonzero(~cloud.varies)
    if not len(constant):
        return None
    share, sample = len(constant) / cloud.width, cloud.sample
    # Where the varying columns are mostly zero too, the constant ones are only words that did not occur.
    dense = (sample != 0).sum(axis=0)[cloud.varies].sum() > _DENSE * sample.shape[0] * cloud.varies.sum()
    serious = share == 1 or (share > _MOSTLY_CONSTANT and dense and len(constant) >= _FEWEST_CONSTANT)
    exact = not cloud.extent[constant].any()
    return found(
        "constant_features",
        "warning" if serious else "info",
        f"Nothing varies in {naming('coordinate', constant, names)}, of {cloud.width:,}"
        + ("." if exact else f", beyond the rounding of {dtype} or a millionth of the others' range."),
        fix="Drop them, or at least do not divide by their deviation: that turns rounding into a feature.",
        evidence={"count": len(constant), "share": share, "threshold": _MOSTLY_CONSTANT},
        features=constant,
    )
