"""The names of an estimator's input columns: remembering them, and holding later input to them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from linlens.errors import InputError
from linlens.rows import column_names


def remember_columns(estimator: Any, names: Sequence[str] | None) -> None:
    vars(estimator).pop("feature_names_in_", None)
    if names is not None:
        estimator.feature_names_in_ = np.array(names, dtype=object)


def input_names(estimator: Any, given: Any) -> list[str]:
    """The names for `get_feature_names_out`: those given, those of training, or x0, x1, ..."""
    known = getattr(estimator, "feature_names_in_", None)
    if given is None:
        return [f"x{j}" for j in range(estimator.n_features_in_)] if known is None else list(known)
    if known is not None and list(given) != list(known):
        raise InputError("input_features is not equal to feature_names_in_; pass those, or nothing.")
    if len(given) != estimator.n_features_in_:
        raise InputError(
            f"input_features should have length equal to number of features ({estimator.n_features_in_}), "
            f"got {len(given)}."
        )
    return [str(name) for name in given]


def require_same_columns(X: Any, expected: Sequence[str] | None) -> None:
    """A data frame's columns must be those of training, in that order."""
    columns = column_names(X)
    if columns is None or expected is None or len(columns) != len(expected):
        return
    for position, (found, wanted) in enumerate(zip(columns, expected, strict=True)):
        if found != wanted:
            raise InputError(
                f"Column {position} of X is {found!r}; expected {wanted!r}. The feature names should match "
                "those that were passed during fit: select the columns in the order of feature_names_in_."
            )


def require_same_index(X: Any, **per_row: Any) -> None:
    """Rows meet their labels by position. Where pandas indices disagree, either order may be right."""
    index: Any = getattr(X, "index", None)
    if not hasattr(index, "equals"):
        return
    for name, values in per_row.items():
        other: Any = getattr(values, "index", None)
        if not hasattr(other, "equals") or len(other) != len(index) or index.equals(other):
            continue
        # Indices that share no value are two ways to name the rows, and say nothing of their order.
        if index.nlevels == other.nlevels and index.isin(other).any():
            can_align = other.is_unique and index.isin(other).all()
            raise InputError(
                f"X and {name} have different pandas indices, so their rows may be in different orders. "
                + f"If both indices name the same rows, pass {name}.loc[X.index]. " * bool(can_align)
                + f"If the order is right, as when only one index was reset, pass {name}.to_numpy()."
            )
