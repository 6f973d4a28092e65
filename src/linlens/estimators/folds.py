"""An estimator's `cv` option as folds, each of which trains on every class."""

from __future__ import annotations

import warnings
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, check_cv

from linlens.data.target import label_array
from linlens.errors import InputError
from linlens.solve import Task
from linlens.solve.path import Fold


def checked_folds(cv: Any, task: Task, classes: np.ndarray, groups: Any) -> list[Fold]:
    if groups is not None:
        if np.shape(groups) != task.labels.shape:
            raise InputError(
                f"groups has shape {np.shape(groups)}; expected one for each of {len(task.labels)} rows."
            )
        groups = label_array(groups)
    counts = np.bincount(task.labels[task.weights > 0], minlength=task.n_classes)
    if isinstance(cv, Integral) or cv is None:
        folds = _stratified(5 if cv is None else int(cv), task, classes, counts, groups)
    else:
        try:
            splits = check_cv(cv).split(np.empty((len(task.labels), 0)), classes[task.labels], groups)
            everyone = np.arange(len(task.labels))
            folds = [(everyone[train], everyone[validation]) for train, validation in splits]
        except (TypeError, ValueError, IndexError) as error:
            raise InputError(
                f"cv={cv!r} gave no usable folds ({error}). Pass a number, or a splitter."
            ) from error
    folds = [fold for fold in folds if task.weights[fold[1]].any()]
    if not folds:
        raise InputError("No fold holds out a row with a positive weight; expected at least one. Check cv.")
    for number, (train, _) in enumerate(folds):
        absent = np.flatnonzero(np.bincount(task.labels[train], task.weights[train], task.n_classes) == 0)
        if len(absent):
            raise InputError(
                f"{_describe(classes, counts, absent[0])}, and fold {number} trains on none of them; "
                "expected every class in every fold. Add rows, merge or drop the class, or fix C."
            )
    return folds


def _stratified(count: int, task: Task, classes: np.ndarray, counts: np.ndarray, groups: Any) -> list[Fold]:
    """A class that cannot be on both sides of a fold always trains."""
    if count < 2:
        raise InputError(f"cv is {count}; expected at least 2 folds.")
    live = task.weights > 0
    units = np.arange(len(live)) if groups is None else np.unique(groups, return_inverse=True)[1]
    pairs = np.unique(np.column_stack([task.labels, units])[live], axis=0)
    rare = np.bincount(pairs[:, 0], minlength=task.n_classes) < 2
    pinned = np.isin(units, pairs[rare[pairs[:, 0]], 1])
    movable = np.flatnonzero(live & ~pinned)
    if rare.any():
        problem = _describe(classes, counts, int(rare.argmax())) + (
            " in one group" if groups is not None else ""
        )
        if len(np.unique(task.labels[movable])) < 2:
            raise InputError(
                f"{problem}, too few for {count}-fold cross-validation; expected at least 2 "
                f"{'rows' if groups is None else 'groups'} of each class. Add rows, or fit at a fixed C."
            )
        warnings.warn(f"{problem}, so it is never held out, and has no say in the choice of C.", stacklevel=4)
    labels = task.labels[movable]
    count = max(min(count, int(np.bincount(labels).max()), len(np.unique(units[movable]))), 2)
    splitter = StratifiedKFold(count) if groups is None else StratifiedGroupKFold(count)
    with warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "The least populated class"
        )  # such a class still trains in every fold
        splits = list(splitter.split(labels, labels, None if groups is None else units[movable]))
    return [(np.union1d(movable[train], np.flatnonzero(pinned)), movable[held]) for train, held in splits]


def _describe(classes: np.ndarray, counts: np.ndarray, code: int) -> str:
    return f"Class {classes.tolist()[code]!r} has {counts[code]} row{'' if counts[code] == 1 else 's'}"
