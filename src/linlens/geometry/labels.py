"""Labels as positions among a model's classes."""

from __future__ import annotations

from typing import Any

import numpy as np

from linlens.errors import InputError
from linlens.records.text import first_few
from linlens.rows.arrays import to_numpy


def codes_of(y: Any, classes: np.ndarray | None, n_planes: int, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The classes, and each row's position among them.

    A model without classes, such as an `nn.Linear`, is taken to number them from 0 or to have them sorted.
    """
    labels = to_numpy(y)
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        raise InputError(f"y has shape {labels.shape}; expected one label for each of the {n_rows:,} rows.")
    try:
        found, positions = np.unique(labels.reshape(-1), return_inverse=True)
    except TypeError as error:
        raise InputError(f"y mixes types or has missing labels ({error}); expected one type.") from error
    if classes is None:
        classes = _implied_classes(found, max(n_planes, 2))
    code = {label: position for position, label in enumerate(classes.tolist())}
    unknown = [label for label in found.tolist() if label not in code]
    if unknown:
        raise InputError(
            f"y holds {first_few(unknown, spell=repr)}; expected the model's classes, "
            f"{first_few(classes.tolist(), 8, repr)}. Check the labels' type and spelling."
        )
    return classes, np.array([code[label] for label in found.tolist()], dtype=np.intp)[positions]


def _implied_classes(found: np.ndarray, count: int) -> np.ndarray:
    if len(found) == count and all(label == label for label in found.tolist()):
        return found
    usual = [np.arange(count), *([np.array([-1, 1])] if count == 2 else [])]
    for classes in usual:
        if set(found.tolist()) <= set(classes.tolist()):
            return classes
    raise InputError(
        f"y holds {first_few(found.tolist(), 8, repr)}; expected the model's {count} classes. Number them "
        "from 0, or name them in order with classes=."
    )
