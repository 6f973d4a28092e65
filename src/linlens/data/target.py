"""Labels and weights, checked once and turned into class codes and one weight a row."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from linlens.errors import InputError
from linlens.rows.arrays import to_numpy

# Fractional labels pass for classes only when they are this few, and each is used more than once.
_MOST_FRACTIONAL_CLASSES = 20


def label_array(y: Any, n_rows: int | None = None) -> np.ndarray:
    """One label a row, each of the type that it came in."""
    if y is None:
        raise InputError(
            "A classifier requires y to be passed, but the target y is None. Pass one label a row."
        )
    try:
        labels = to_numpy(y)
    except ValueError as error:
        raise InputError(f"y is not rectangular ({error}); expected one label a row.") from error
    if (
        isinstance(y, list | tuple)
        and labels.dtype.kind == "U"
        and not all(isinstance(item, str) for item in y)
    ):
        labels = np.array(y, dtype=object)  # NumPy would have turned the numbers into text
    if labels.ndim == 2 and labels.shape[1] == 1:
        from sklearn.exceptions import DataConversionWarning

        message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel()."
        warnings.warn(message, DataConversionWarning, stacklevel=4)
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise InputError(
            f"y has shape {labels.shape}; y should be a 1d array of one label a row. If it is one-hot, "
            "pass y.argmax(1)."
        )
    if n_rows is not None and len(labels) != n_rows:
        raise InputError(
            f"X has {n_rows:,} rows but y has {len(labels):,} labels; expected one label a row (found input "
            "variables with inconsistent numbers of samples). Check that both were filtered alike."
        )
    return labels


def encode_labels(y: Any, n_rows: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each row's position among them."""
    labels = label_array(y, n_rows)
    _refuse_missing(labels)
    try:
        classes, codes = np.unique(labels, return_inverse=True)
    except TypeError as error:
        kinds = ", ".join(sorted({type(label).__name__ for label in labels}))
        raise InputError(
            f"y mixes labels of types {kinds}; expected one type that sorts. Convert them."
        ) from error
    if labels.dtype.kind == "c":
        raise InputError("Complex data not supported: y is complex; expected class labels.")
    fractional = labels.dtype.kind == "f" and np.any(classes != np.round(classes))
    if fractional and len(classes) > min(_MOST_FRACTIONAL_CLASSES, len(labels) / 2):
        raise InputError(
            f"Unknown label type: continuous. y has {len(classes):,} distinct numbers in {len(labels):,} "
            "rows; expected classes. Bin the values, or use probe(X, y, loss='squared') for a number."
        )
    return classes, codes


def row_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(n_rows)
    try:
        weights = np.array(to_numpy(sample_weight), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"sample_weight is not numeric ({error}); expected one number a row.") from error
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise InputError(
            f"sample_weight has shape {weights.shape}; expected ({n_rows},). Pass one weight a row."
        )
    bad = np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))
    if len(bad):
        raise InputError(
            f"sample_weight is {weights[bad[0]]} at row {bad[0]}; expected finite weights, none negative. "
            "Use 0 to leave a row out."
        )
    if not weights.any():
        raise InputError("Every sample weight is zero; expected at least one positive weight in two classes.")
    return weights


def class_factors(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """What `class_weight` multiplies each class's rows by. `totals` are the classes' sample weights."""
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
    if not isinstance(class_weight, Mapping):
        raise InputError(f"class_weight is {class_weight!r}; expected None, 'balanced' or a dict by label.")
    labels = classes.tolist()
    unknown = [key for key in class_weight if key not in labels]
    # A fold may lack a class, so a spare key is harmless once every class that is here has its own.
    if unknown and any(label not in class_weight for label in labels):
        raise InputError(
            f"class_weight names {unknown[0]!r}, which is not a label; expected keys among {labels[:10]}. "
            "Check their type and spelling."
        )
    try:
        factors = np.array([class_weight.get(label, 1.0) for label in labels], dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"class_weight is {class_weight!r}; expected a number for each label.") from error
    if not np.all(np.isfinite(factors) & (factors >= 0)):
        raise InputError(f"class_weight is {class_weight!r}; expected finite weights, none negative.")
    return factors


def weighted_classes(
    y: Any, sample_weight: Any, class_weight: Any, n_rows: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Classes, codes and weights. A class with no weight is left out, as if its rows were not there."""
    classes, codes = encode_labels(y, n_rows)
    weights = row_weights(sample_weight, n_rows)
    weights *= class_factors(class_weight, classes, np.bincount(codes, weights))[codes]
    present = np.bincount(codes, weights) > 0
    if present.sum() < 2:
        which = "y has" if len(classes) < 2 else "The rows with positive weight have"
        found = f"only one class, {classes[present].tolist()[0]!r}" if present.any() else "no class"
        raise InputError(f"{which} {found}; expected at least two. Check the label column and any filter.")
    return classes[present], np.where(present, np.cumsum(present) - 1, 0)[codes], weights


def _refuse_missing(labels: np.ndarray) -> None:
    if labels.dtype.kind in "fmM":
        missing = ~np.isfinite(labels)
    elif labels.dtype.kind == "O":
        # pandas' NA compares to nothing, not even falsely.
        missing = np.array([label is None or str(label == label) != "True" for label in labels], dtype=bool)
    else:
        return
    if missing.any():
        row = int(missing.argmax())
        raise InputError(
            f"y is missing at row {row} (it contains NaN, infinity or None: {labels[row]}); expected a label "
            f"in every row. Drop the {missing.sum():,} unlabelled."
        )
