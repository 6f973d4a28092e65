"""An estimator's `cv` option as folds, each of which trains on every class."""

from __future__ import annotations

import warnings
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, check_cv

from linlens.data.target import Target, class_target, per_row
from linlens.errors import InputError
from linlens.records.text import counted
from linlens.solve.criterion import Fold


def checked_folds(cv: Any, target: Target, weights: np.ndarray, groups: Any) -> list[Fold]:
    labels, groups = target.values, None if groups is None else per_row(groups, len(target), "groups")
    if target.many:
        return _shared_folds(cv, target, weights.reshape(len(target), -1) > 0, groups)
    counts = np.bincount(labels[weights > 0], minlength=target.n_classes)
    if isinstance(cv, Integral) or cv is None:
        folds = _stratified(_fold_count(cv), target, weights > 0, counts, groups)
    else:
        folds = _given(cv, target.decode(labels), groups)
    folds = [fold for fold in folds if weights[fold[1]].any()]
    if not folds:
        raise InputError("No fold holds out a row with a positive weight; expected at least one. Check cv.")
    for number, (train, _) in enumerate(folds):
        absent = np.flatnonzero(np.bincount(labels[train], weights[train], target.n_classes) == 0)
        if len(absent):
            raise InputError(
                f"{_describe(target, counts, absent[0])}, and fold {number} trains on none of them; "
                "expected every class in every fold. Add rows, merge or drop the class, or fix C."
            )
    return folds


def _given(cv: Any, labels: np.ndarray, groups: Any) -> list[Fold]:
    try:
        everyone = np.arange(len(labels))
        splits = check_cv(cv).split(np.empty((len(labels), 0)), labels, groups)
        return [(everyone[train], everyone[validation]) for train, validation in splits]
    except (TypeError, ValueError, IndexError) as error:
        raise InputError(
            f"cv={cv!r} gave no usable folds ({error}). Pass a number, or a splitter."
        ) from error


def _shared_folds(cv: Any, target: Target, live: np.ndarray, groups: Any) -> list[Fold]:
    """For many targets. Each row is stratified by the rarest class that it has in any of them."""
    if not (isinstance(cv, Integral) or cv is None):
        return _given(cv, target.values, groups)
    count, live = _fold_count(cv), np.broadcast_to(live, target.values.shape)
    ones, rows = (live & (target.values == 1)).sum(0), np.flatnonzero(live.any(1))
    sizes = np.where(live, np.where(target.values == 1, ones, live.sum(0) - ones), len(target))[rows]
    rarest = sizes.argmin(1)
    strata = 2 * rarest + target.values[rows, rarest]
    if groups is None:  # dealt in turn, which also serves a stratum of one row
        dealt = rows[np.argsort(strata, kind="stable")]
        return [
            (np.setdiff1d(rows, held), np.sort(held)) for k in range(count) if len(held := dealt[k::count])
        ]
    units = class_target(groups, len(target), "groups").values[rows]
    if len(np.unique(units)) < 2:
        raise InputError("All rows are in one group; expected at least 2 groups. Check groups, or fix C.")
    return [(rows[train], rows[held]) for train, held in _splits(count, strata, units)]


def _fold_count(cv: Any) -> int:
    if cv is not None and cv < 2:
        raise InputError(f"cv is {cv}; expected at least 2 folds.")
    return 5 if cv is None else int(cv)


def _splits(count: int, labels: np.ndarray, units: np.ndarray | None) -> list[Fold]:
    most = len(labels) if units is None else len(np.unique(units))
    count = max(min(count, int(np.bincount(labels).max()), most), 2)
    splitter = StratifiedKFold(count) if units is None else StratifiedGroupKFold(count)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # it still trains in every fold
        return list(splitter.split(labels, labels, units))


def _stratified(count: int, target: Target, live: np.ndarray, counts: np.ndarray, groups: Any) -> list[Fold]:
    """A class that cannot be on both sides of a fold always trains."""
    units = np.arange(len(live)) if groups is None else class_target(groups, len(live), "groups").values
    pairs = np.unique(np.column_stack([target.values, units])[live], axis=0)
    rare = np.bincount(pairs[:, 0], minlength=target.n_classes) < 2
    pinned = np.isin(units, pairs[rare[pairs[:, 0]], 1])
    movable = np.flatnonzero(live & ~pinned)
    if rare.any():
        problem = _describe(target, counts, int(rare.argmax())) + (
            " in one group" if groups is not None else ""
        )
        if len(np.unique(target.values[movable])) < 2:
            raise InputError(
                f"{problem}, too few for {count}-fold cross-validation; expected at least 2 "
                f"{'rows' if groups is None else 'groups'} of each class. Add rows, or fit at a fixed C."
            )
        warnings.warn(f"{problem}, so it is never held out, and has no say in the choice of C.", stacklevel=4)
    splits = _splits(count, target.values[movable], None if groups is None else units[movable])
    return [(np.union1d(movable[train], np.flatnonzero(pinned)), movable[held]) for train, held in splits]


def _describe(target: Target, counts: np.ndarray, code: int) -> str:
    return f"Class {target.names[code]!r} has {counted(int(counts[code]), 'row')}"
