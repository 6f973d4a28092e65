"""How far apart the classes lie, and two wrong reasons for it: a leaking column, and too few rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from linlens.checks.findings.outcomes import Names, Outcome, Skipped, found, largest_first, naming, percent
from linlens.checks.point_cloud import Cloud
from linlens.checks.summary import Summary
from linlens.data.target import Quantity, quantity_of
from linlens.records.finding import MOST_LISTED, Remedy
from linlens.records.inspection import Classes
from linlens.records.text import counted
from linlens.rows.reductions import dense_columns

# A column leaks when sorting by it removes this share of the label changes between neighbours, or when this
# share of its variance lies between the classes.
_LEAK = 0.9
_LEAK_VARIANCE = 0.99
# A column that does this well is good too. Where good columns are many, the task is merely easy.
_GOOD = 0.5
_MOST_GOOD = 3
# With fewer label changes to remove, some column of a wide table does it by chance.
_FEWEST_CHANGES = 15
# A coordinate bears on the label when chance would give its separation less often than this.
_SIGNIFICANT = 1e-6
# Separating the rows proves little once this share of random labellings can be separated too.
_SEPARABLE_BY_CHANCE = 0.5


@dataclass(frozen=True, eq=False)
class ClassSeparation:
    summary: Summary
    classes: tuple[object, ...]
    codes: np.ndarray

    @cached_property
    def sizes(self) -> np.ndarray:
        """Of the finite rows."""
        return np.bincount(self.codes[self.summary.finite], minlength=len(self.classes))

    @cached_property
    def between(self) -> np.ndarray | None:
        """Each coordinate's variance between the class means."""
        sums, moments, present = self.summary.class_sums, self.summary.moments, self.sizes > 0
        if sums is None or not moments.count:
            return None
        offsets = sums[present] / self.sizes[present, None] - moments.mean
        return np.minimum(self.sizes[present] @ offsets**2 / moments.count, moments.variance)

    @cached_property
    def shares(self) -> np.ndarray | None:
        """`between` over each coordinate's variance."""
        if self.between is None:
            return None
        variance = self.summary.moments.variance
        return self.between / np.where(variance > 0, variance, 1)

    @property
    def informative(self) -> np.ndarray | None:
        groups, rows = np.count_nonzero(self.sizes), self.sizes.sum()
        if self.shares is None or not 1 < groups < rows:
            return None
        # Without an effect, the share has a beta distribution.
        return self.shares > 1 - special.betaincinv((rows - groups) / 2, (groups - 1) / 2, _SIGNIFICANT)

    @cached_property
    def statistics(self) -> Classes:
        sizes, moments = np.bincount(self.codes, minlength=len(self.classes)), self.summary.moments
        order = sorted(range(len(sizes)), key=lambda k: (-sizes[k], str(self.classes[k])))[:MOST_LISTED]
        between = self.between
        separation = chance = None
        if between is not None and moments.variance.any():
            separation = float(between.sum() / moments.variance.sum())
            chance = float((np.count_nonzero(self.sizes) - 1) / (moments.count - 1))
        return Classes(
            count=len(sizes),
            labels=tuple(self.classes[k] for k in order),
            sizes=tuple(sizes[order].tolist()),
            majority_share=float(sizes.max() / sizes.sum()),
            separation=separation,
            chance_separation=chance,
        )


def class_separation(summary: Summary) -> ClassSeparation | Skipped:
    classes, codes = summary.classes, summary.per_row.codes
    if classes is None or codes is None:
        return Skipped("no labels were given")
    if quantity_of(np.array(classes), len(codes)) >= Quantity.PROBABLY:
        return Skipped("the labels are a quantity, not classes")
    return ClassSeparation(summary, classes, codes)


def label_leak(labels: ClassSeparation, cloud: Cloud, names: Names) -> Outcome:
    sample = labels.summary.sample
    if cloud.width < 2:
        return Skipped("there is one coordinate")
    scores = _sorting_scores(sample.matrix, labels.codes[sample.index])
    enough = labels.sizes.sum() - np.count_nonzero(labels.sizes) >= _FEWEST_CHANGES
    shares = labels.shares if enough else None
    if scores is None and shares is None:
        return Skipped("there are too few rows to tell a leak from chance")
    scores, shares = (
        np.zeros(cloud.width) if one is None else one * cloud.varies for one in (scores, shares)
    )
    # One row that alone has its class, and alone has its word, is no leak. A column that stands out in
    # k rows has a scatter of about k times its squared range.
    widespread = cloud.moments.variance * cloud.moments.count > 2 * cloud.extent**2
    exact = (shares > _LEAK_VARIANCE) & widespread
    best = np.maximum(scores, np.where(exact, shares, 0))
    good = np.sum(np.maximum(scores, shares) > _GOOD)
    easy = good > _MOST_GOOD or good > cloud.width / 2
    copied = exact & (shares > 1 - np.sqrt(np.finfo(float).eps))
    leaking = largest_first(best, copied if easy else best > _LEAK)
    if not len(leaking):
        return None
    score, rest = float(best[leaking[0]]), float(np.delete(best, leaking).max(initial=0))
    return found(
        "label_leak",
        "warning",
        f"The label can be read from {naming('coordinate', leaking, names)} alone, which orders the classes "
        f"{percent(min(score, 1))} of the way from shuffled to sorted.",
        fix="Check that it was not made from the label or the row order. If it was, drop it.",
        evidence={"score": score, "next_best": rest, "threshold": _LEAK},
        features=leaking,
        remedies=[Remedy("drop it", "best single coordinate", score, rest)],
    )


def free_separability(cloud: Cloud, distinct_rows: int) -> Outcome:
    """Of the labellings of n points in r dimensions, `P(Binomial(n - 1, 1/2) <= r)` are separable."""
    spectrum, dimensions = cloud.spectrum, int(cloud.varies.sum())
    if spectrum is None or distinct_rows < 2:
        return Skipped("there are no two different rows")
    if spectrum.method == "exact":
        dimensions = min(dimensions, int(np.count_nonzero(spectrum.eigenvalues)))
    certain = dimensions >= distinct_rows - 1
    chance = 1.0 if certain else float(special.bdtr(dimensions, distinct_rows - 1, 0.5))
    if chance < _SEPARABLE_BY_CHANCE:
        return None
    return found(
        "free_separability",
        "warning" if certain else "info",
        f"{counted(distinct_rows, 'different row')} in {counted(cloud.width, 'coordinate')}: a hyperplane "
        f"separates {'any labelling' if certain else percent(chance) + ' of random labellings'} of them, so "
        "a perfect training score means nothing.",
        fix="Judge a model on held-out rows and beside shuffled labels, as linlens.probe does; or get "
        "more rows.",
        evidence={
            "distinct_rows": distinct_rows,
            "dimensions": dimensions,
            "chance": chance,
            "threshold": _SEPARABLE_BY_CHANCE,
        },
    )


def _sorting_scores(sample: Any, codes: np.ndarray) -> np.ndarray | None:
    """For each column, 1 if sorting by it groups the labels and about 0 if it leaves them shuffled."""
    sizes = np.bincount(codes)
    fewest = np.count_nonzero(sizes) - 1
    removable = len(codes) - sizes @ sizes / max(len(codes), 1) - fewest
    if removable < _FEWEST_CHANGES:
        return None
    # A column must be filled in over half as many rows as lie outside the largest class.
    columns, values = dense_columns(sample, (len(codes) - sizes.max()) // 2 + 1)
    scores = np.zeros(sample.shape[1])
    # The sample is in random order, so ties stay shuffled.
    ordered = codes[np.argsort(np.ascontiguousarray(values.T), axis=1)]
    scores[columns] = 1 - (np.count_nonzero(ordered[:, 1:] != ordered[:, :-1], axis=1) - fewest) / removable
    return scores
