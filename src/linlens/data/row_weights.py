"""One weight a row: its sample weight times its class's weight."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from linlens.data.target import Target
from linlens.errors import InputError
from linlens.rows.arrays import to_numpy

# Sums of weights or costs, and small multiples of those, must stay finite.
LARGEST_TOTAL = 1e307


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
    if not weights.max() < LARGEST_TOTAL / n_rows:
        raise InputError(
            f"sample_weight reaches {weights.max():g}; expected a sum within float64. Rescale it."
        )
    if not weights.any():
        raise InputError("Every sample weight is zero; expected at least one positive weight in two classes.")
    return weights


def weighted_classes(target: Target, sample_weight: Any, class_weight: Any) -> tuple[Target, np.ndarray]:
    """A class with no weight is left out of the target, as if its rows were not there."""
    classes, codes = np.asarray(target.classes), target.values
    weights = row_weights(sample_weight, len(codes))
    weights *= _class_factors(class_weight, classes, codes, weights)[codes]
    present = np.bincount(codes, weights, len(classes)) > 0
    if present.sum() < 2:
        which = "y has" if len(classes) < 2 else "The rows with positive weight have"
        found = f"only one class, {classes[present].tolist()[0]!r}" if present.any() else "no class"
        raise InputError(f"{which} {found}; expected at least two. Check the label column and any filter.")
    return Target.of_codes(np.where(present, np.cumsum(present) - 1, 0)[codes], classes[present]), weights


def _class_factors(
    class_weight: Any, classes: np.ndarray, codes: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """What `class_weight` multiplies each class's rows by."""
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        # Summed exactly, since a certificate allows a weight only a few roundings.
        by_class = np.split(
            weights[np.argsort(codes)], np.bincount(codes, minlength=len(classes)).cumsum()[:-1]
        )
        totals = np.array([math.fsum(part) for part in by_class])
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
