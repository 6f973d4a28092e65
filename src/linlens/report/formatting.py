"""Numbers and names as they are written in every kind of report. A missing figure is "n/a", never NaN."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from linlens.records.certificate import Certificate
from linlens.records.finding import figure
from linlens.records.text import first_few, printable

MISSING = "n/a"
_LONGEST_ARRAY = 1000
METRICS = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "macro_f1": "macro F1",
    "auroc": "AUROC",
    "average_precision": "average precision",
    "log_loss": "log loss",
    "r2": "R^2",
}


def number(value: float | None) -> str:
    """Three significant digits."""
    return MISSING if value is None or math.isnan(value) else figure(value)


def score(value: float | None, *, signed: bool = False) -> str:
    """Three decimals, for accuracies, cosines and the like."""
    if value is None or math.isnan(value) or abs(value) >= 100:
        return number(value)
    return f"{value:{'+' if signed else ''}z.3f}"


def rate(value: float | None) -> str:
    """Like a score, but a small one keeps two digits."""
    return f"{value:.2g}" if value is not None and 0 < value < 0.01 else score(value)


def interval(bounds: tuple[float, float] | None, *, signed: bool = False) -> str:
    return MISSING if bounds is None else " to ".join(score(bound, signed=signed) for bound in bounds)


def estimate(value: float | None, bounds: tuple[float, float] | None) -> str:
    return f"{score(value)} ({interval(bounds)})"


def percent(share: float | None) -> str:
    if share is None or math.isnan(share):
        return MISSING
    # One row in a million is not none of them.
    return "<0.1%" if 0 < share < 0.001 else ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def listed(values: Iterable[Any], most: int = 8, *, total: int | None = None) -> str:
    return first_few(list(values), most, partial(printable, most=40), total=total)


def class_name(label: Any, most: int = 40) -> str:
    """Quoted, unless it is a number."""
    return f"'{printable(label, most=most)}'" if isinstance(label, str) else printable(label, most=most)


def phrase(key: str) -> str:
    return key.replace("_", " ")


def feature_name(index: int, names: Mapping[int, str] | None) -> str:
    return str((names or {}).get(int(index), index))


def proof(certificate: Certificate) -> str:
    if certificate.gap is None:
        return f"{certificate.status} (no lower bound exists)"
    status = certificate.status if certificate.converged else f"NOT certified ({certificate.status})"
    return f"{status}, gap {certificate.gap:.2g}"


def brief(value: Any) -> str:
    """Any field of a record, in a few words."""
    if hasattr(value, "tolist") and hasattr(value, "shape"):
        if len(value.shape) > 1 or math.prod(value.shape) > _LONGEST_ARRAY:
            return f"array of shape {list(value.shape)}"
        value = value.tolist()
    if value is None:
        return MISSING
    if isinstance(value, float | np.floating):
        return MISSING if math.isnan(value) else f"{value:.6g}"
    if isinstance(value, Mapping):
        return listed(f"{key}: {brief(item)}" for key, item in value.items()) or "none"
    if isinstance(value, list | tuple):
        return listed(map(brief, value[:8]), total=len(value)) or "none"
    return proof(value) if isinstance(value, Certificate) else printable(value, most=400)
