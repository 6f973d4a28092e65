"""Stratified splits that keep groups whole. They depend on labels, groups and the seed, never on features.

A *unit* is a group, or a row where there are no groups. A class is never held out entirely: if all its rows
fall in one part, its smallest unit stays in training.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from linlens.data.target import Target
from linlens.errors import InputError
from linlens.evaluation.examples import Examples

Split = tuple[np.ndarray, np.ndarray]

# Up to this many groups are placed one by one. Dealing balances more of them well enough, and at once.
_MOST_GROUPS_PLACED = 5000


def split(examples: Examples, share: float, rng: np.random.Generator) -> Split:
    """(training rows, held-out rows), with about `share` held out. Too few are an error."""
    kept, held = hold_out(examples.target.strata, examples.groups, share, rng)
    if len(held) < 2:
        unit = examples.unit
        raise InputError(
            f"A share of {share:g} holds out {len(held)} of {len(examples):,} rows; expected at least 2. "
            f"There are too few {unit}s of each class: add some, merge rare classes, or raise test_size "
            "(--test-size)."
        )
    return kept, held


def split_folds(examples: Examples, count: int, rng: np.random.Generator) -> list[Split]:
    return make_folds(examples.target.strata, examples.groups, count, rng)


def hold_out(strata: np.ndarray, groups: np.ndarray | None, share: float, rng: np.random.Generator) -> Split:
    """(training rows, held-out rows), both ascending, with about `share` of each stratum held out."""
    return split_off(_assign(strata, groups, np.array([share, 1 - share]), rng) == 0, strata, groups)


def make_folds(
    strata: np.ndarray, groups: np.ndarray | None, count: int, rng: np.random.Generator
) -> list[Split]:
    """(training rows, validation rows) for each of `count` folds, or fewer if there are too few units."""
    part = _assign(strata, groups, np.full(count, 1 / count), rng)
    folds = [split_off(part == fold, strata, groups) for fold in range(count)]
    return [fold for fold in folds if len(fold[1])]


def split_off(held: np.ndarray, strata: np.ndarray, groups: np.ndarray | None) -> Split:
    """Split by the mask `held`, after handing one unit back to each stratum that it would take entirely."""
    units = np.arange(len(strata)) if groups is None else groups
    held, sizes = held.copy(), np.bincount(units)
    for stratum in np.setdiff1d(strata[held], strata[~held]):
        members = strata == stratum
        if held[members].all():
            choices = units[members]
            held[units == choices[np.argmin(sizes[choices])]] = False
    return np.flatnonzero(~held), np.flatnonzero(held)


def units_per_stratum(strata: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    if groups is None:
        return np.bincount(strata)
    return np.bincount(_counts(strata, groups).indices, minlength=strata.max() + 1)


def fewest_units(target: Target, groups: np.ndarray | None) -> int:
    """The units of the second-largest class, which limit how often the rows can be split; or all units."""
    if target.classes is None:
        return int(units_per_stratum(np.zeros(len(target), np.intp), groups)[0])
    return int(np.sort(np.append(units_per_stratum(target.values, groups), 0))[-2])


def group_labels(values: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Each group's label and each row's place among them, or None if a group has several labels."""
    _, first, member_of = np.unique(groups, return_index=True, return_inverse=True)
    return (values[first], member_of) if np.array_equal(values, values[first][member_of]) else None


def _counts(strata: np.ndarray, units: np.ndarray) -> sparse.csr_array:
    """Rows of each stratum in each unit."""
    return sparse.coo_array((np.ones(len(strata)), (units, strata))).tocsr()


def _assign(
    strata: np.ndarray, groups: np.ndarray | None, shares: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Each row's part."""
    units = np.arange(len(strata)) if groups is None else np.unique(groups, return_inverse=True)[1]
    counts = _counts(strata, units)
    if groups is not None and counts.shape[0] <= _MOST_GROUPS_PLACED:
        return _place(counts, shares, rng)[units]
    return _deal(counts, shares, rng)[units]


def _deal(counts: sparse.csr_array, shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Line the units up by their rarest stratum, at random within it, and deal them out in turn."""
    rarity = np.argsort(np.argsort(counts.sum(axis=0), kind="stable"))
    rarest = np.minimum.reduceat(rarity[counts.indices], counts.indptr[:-1])
    line = np.lexsort((rng.permutation(len(rarest)), rarest))
    # Part p takes its j-th unit at time (j + 1/2) / share, so every stretch of the line is split evenly.
    turns = [(np.arange(np.ceil(share * len(line)) + 1) + 0.5) / share for share in shares]
    owners = np.repeat(np.arange(len(shares)), [len(times) for times in turns])
    part = np.empty(len(line), dtype=np.intp)
    part[line] = owners[np.argsort(np.concatenate(turns), kind="stable")][: len(line)]
    return part


def _place(counts: sparse.csr_array, shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Give each group to the part that most lacks its strata, which keeps `sum (held^2 / share)` small."""
    totals, sizes = counts.sum(axis=0), counts.sum(axis=1)
    # Only the very large groups go first: sorting all by size would make the split ignore the seed.
    large = np.where(sizes > shares.min() * sizes.sum() / 2, sizes, 0)
    held = np.zeros((len(shares), counts.shape[1]))
    part = np.empty(len(sizes), dtype=np.intp)
    for group in np.lexsort((rng.permutation(len(sizes)), -large)):
        entries = slice(counts.indptr[group], counts.indptr[group + 1])
        present = counts.indices[entries]
        added = counts.data[entries] / totals[present]
        part[group] = np.argmin((held[:, present] + added / 2) @ added / shares)
        held[part[group], present] += added
    return part
