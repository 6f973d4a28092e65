"""A matrix of targets, one to a column: two-class labels, or numbers. NaN or None marks a missing one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from linlens.data.label_lists import listed_labels
from linlens.data.row_weights import row_weights, weighted_classes
from linlens.data.target import (
    Target,
    class_target,
    label_array,
    missing_labels,
    numbers_of,
    numeric_target,
    recoded,
    require_rows,
)
from linlens.errors import InputError
from linlens.records.text import first_few
from linlens.rows import column_names


def target_of(
    y: Any, n_rows: int, *, numeric: bool, names: Sequence[str] | None = None, constants: bool = False
) -> Target:
    """One target, or many if y has two or more columns. A `Target` passes through."""
    if isinstance(y, Target):
        return y
    if listed := listed_labels(y):
        y, names = listed
    values = None if y is None else label_matrix(y)
    if values is not None and values.ndim == 2 and values.shape[1] > 1:
        return matrix_target(
            values, n_rows, numeric=numeric, names=names or column_names(y), constants=constants
        )
    return numeric_target(values, n_rows) if numeric else class_target(values, n_rows)


def label_matrix(y: Any) -> np.ndarray:
    return y.toarray() if sparse.issparse(y) else label_array(y, "y")


def has_many_targets(y: Any) -> bool:
    if isinstance(y, Mapping) or listed_labels(y):
        return True
    shape = getattr(y, "shape", None) or (label_matrix(y).shape if isinstance(y, list | tuple) else ())
    return len(shape) == 2 and shape[1] > 1


def target_columns(y: Any, names: Sequence[str] | None = None) -> dict[str, Any]:
    """Each target by name, from a mapping, a frame or a matrix. The first two keep each column's own type."""
    if listed := listed_labels(y):
        y, names = listed
    if isinstance(y, Mapping):
        pairs = list(y.items())
    elif hasattr(y, "columns"):
        pairs = [(name, y[name]) for name in getattr(y, "column_names", y.columns)]
    elif (matrix := label_matrix(y)).ndim == 2:
        pairs = list(zip(names or range(matrix.shape[1]), matrix.T, strict=True))
    else:
        raise InputError(
            f"The targets have shape {matrix.shape}; expected a mapping of names to labels, a data frame, or "
            "a matrix with a column for each. For one label, use probe."
        )
    columns = {str(name): column for name, column in pairs}
    if not columns:
        raise InputError("The targets hold no label; expected at least one column.")
    if len(columns) < len(pairs):
        raise InputError("A target's name occurs twice; expected a name for each. Rename one.")
    return columns


def matrix_target(
    Y: Any, n_rows: int, *, numeric: bool, names: Sequence[str] | None = None, constants: bool = False
) -> Target:
    """Where a label is missing, `values` holds zero. With `constants`, a column may have one class."""
    values, known = _with_gaps(Y, n_rows, numeric)
    names = names or column_names(Y)
    target = Target("numeric", values, known=known, target_names=None if names is None else tuple(names))
    if known is not None and not known.any(0).all():
        raise InputError(
            f"{target.describe(int(known.any(0).argmin()))} is missing in every row; expected some labels. "
            "Drop that column."
        )
    if numeric:
        return target if known is None else target.holding(np.where(known, values, 0.0))
    codes, pairs = np.zeros(values.shape, np.int8, order="F"), []
    for column in range(values.shape[1]):
        rows = slice(None) if known is None else known[:, column]
        labels = values[rows, column]
        found = class_target(labels, len(labels), target.describe(column))
        if found.n_classes != 2 and not (constants and found.n_classes == 1):
            raise InputError(_not_two_classes(target.describe(column), found))
        codes[rows, column] = found.values
        pairs.append(found.names)
    lone = {column: pair[0] for column, pair in enumerate(pairs) if len(pair) == 1}
    for column, label in lone.items():
        # Its other class is known where the columns that vary agree on it.
        like = {pair: at for at, pair in enumerate(pairs) if at not in lone and label in pair}
        if len(like) != 1:
            raise InputError(_not_two_classes(target.describe(column), class_target([label], 1)))
        ((pairs[column], other),) = like.items()
        codes[:, column] = codes[:, other]
        if known is not None:
            known[:, column] = known[:, other]
    target = replace(target, constants=tuple((at, pairs[at].index(label)) for at, label in lone.items()))
    classes = np.array(pairs, dtype=values.dtype)
    if len({type(label) for label in classes.flat}) == 1:  # a None may have been all that made them objects
        classes = np.array(pairs) if values.dtype == object else classes
    return replace(target, kind="multilabel", values=codes, classes=classes)


def matching_target(y: Any, n_rows: int, classes: np.ndarray | None, width: int, names: Any) -> Target:
    """Labels to hold against a model of many targets. One that it lacks gets the code 2."""
    if listed := listed_labels(y, names):
        y = listed[0]
    values, known = _with_gaps(y, n_rows, classes is None, width)
    given = column_names(y)
    if given is not None and names is not None and list(given) != list(names):
        raise InputError(
            f"y has the columns {first_few(given, 8, repr)}; expected those of training, "
            f"{first_few(list(names), 8, repr)}. Select them in the order of target_names_."
        )
    if classes is None:
        return Target("numeric", values, known=known)
    codes = np.zeros(values.shape, np.int8)
    for column, pair in enumerate(classes):
        rows = slice(None) if known is None else known[:, column]
        if len(labels := values[rows, column]):
            codes[rows, column] = recoded(class_target(labels, len(labels)), pair).values.clip(None, 2)
    return Target("multilabel", codes, classes, known=known)


def target_weights(target: Target, sample_weight: Any, class_weight: Any = None) -> np.ndarray:
    """One a row if all targets share them, and otherwise a column for each. A missing label has none.

    `class_weight` holds for each target alone, or is a list with one entry for each.
    """
    weights, count = row_weights(sample_weight, len(target)), target.outputs
    if target.known is not None:
        weights = weights[:, None] * target.known
    columns = np.broadcast_to(weights.reshape(len(target), -1), target.values.shape).T
    if class_weight is not None:
        each = class_weight if isinstance(class_weight, list | tuple) else [class_weight] * count
        if len(each) != count:
            raise InputError(
                f"class_weight has {len(each):,} entries; expected one for each of {count:,} targets."
            )
        _require_weight(target, columns)
        weights = np.array(
            [weighted_classes(target.column(t), columns[t], each[t])[1] for t in range(count)]
        ).T
    elif weights.ndim == 2 or not weights.all():
        _require_weight(target, columns)
    return weights


def is_lopsided(column: Any, fewest: int = 1) -> bool:
    """Whether a label has two classes at most, and fewer than `fewest` rows outside the larger."""
    values = label_array(column, "y").ravel()
    values = values[~missing] if (missing := missing_labels(values)).any() else values
    counts = Counter(values.tolist()).values()
    return 0 < len(counts) <= 2 and len(values) - max(counts) < fewest


def one_hot_note(target: Target) -> str | None:
    if (
        target.kind != "multilabel"
        or target.constants
        or target.known is not None
        or np.any(target.values.sum(1) != 1)
    ):
        return None
    return (
        f"Every row of y has exactly one of its {target.outputs:,} labels, so it may be one-hot classes. It "
        "is taken as a two-class target a column, and a row may be predicted to have several or none. For "
        "classes, pass one column of them, such as y.argmax(1)."
    )


def _with_gaps(
    y: Any, n_rows: int, numeric: bool, width: int | None = None
) -> tuple[np.ndarray, np.ndarray | None]:
    """The matrix, and where it is known if that is not everywhere."""
    values = label_matrix(y)
    if values.ndim != 2 or width not in (None, values.shape[1]):
        raise InputError(
            f"y has shape {values.shape}; expected a column for each of the {width or 'many'} targets."
        )
    require_rows(values, n_rows, "y")
    if numeric and values.dtype.kind in "OmM":
        gaps = missing_labels(values.ravel()).reshape(values.shape)
        values = np.where(gaps, np.nan, values if values.dtype == object else numbers_of(values, "y"))
    values = numbers_of(values, "y") if numeric else values
    if values.dtype.kind not in "fOmM" or (values.dtype.kind == "f" and np.isfinite(values).all()):
        return values, None
    if values.dtype.kind == "f" and np.isinf(values).any():
        row, column = np.argwhere(np.isinf(values))[0]
        raise InputError(
            f"y holds {values[row, column]} at row {row}, column {column}; expected finite values. Use NaN "
            "for one that is missing."
        )
    known = ~missing_labels(values.ravel()).reshape(values.shape)
    return values, None if known.all() else known


def _not_two_classes(which: str, found: Target) -> str:
    if found.n_classes == 1:
        return (
            f"{which} has only one class, {found.names[0]!r}; expected two in each column of y. Drop the "
            "columns that never vary."
        )
    return (
        f"{which} has {found.n_classes:,} different labels ({first_few(found.names, 4, repr)}); expected two "
        "in each column of y, such as 0 and 1, with NaN where one is missing. Fit a target of more classes "
        "on its own, and numbers with the squared loss (Ridge)."
    )


def _require_weight(target: Target, columns: np.ndarray) -> None:
    for column, weights in enumerate(columns):
        live = target.values[weights > 0, column]
        if not len(live) or (target.classes is not None and live.min() == live.max()):
            lack = "no label" if not len(live) else "only one class"
            raise InputError(
                f"{target.describe(column)} has {lack} among the rows with positive weight; expected more. "
                "Drop that column, or check the weights."
            )


def likely_outputs(y: Any, *, numeric: bool) -> int:
    """How many scores a row has at once in a fit to these labels, which have not been checked yet."""
    if y is None or has_many_targets(y) or numeric:
        return 1  # many targets take turns
    return len(set(map(str, label_matrix(y).ravel().tolist())))
