"""Whether two sets of rows were made the same way: their norms, scales and means, beyond chance."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from linlens.checks.findings.outcomes import Names, Outcome, Skipped, found, largest_first, naming
from linlens.checks.point_cloud import Cloud
from linlens.checks.sketches import moments_of
from linlens.records.finding import Finding, Remedy, figure
from linlens.rows.reductions import dense_columns

_FEWEST_ROWS = 20
# Every change must also exceed this many standard errors.
_STANDARD_ERRORS = 6.0
# A normal sample's quartile range has a relative error of this over sqrt(n).
_QUARTILE_ERROR = 1.2
_NORM_RATIO = 1.25
# Norms this close to each other were normalised; half precision alone spreads them by 0.4%.
_FIXED_NORM = 0.01
_OTHER_NORM = 0.03
# That is, if the rows spread this many times as far as their norms do, or the norms are this near to 1.
_WIDE_CLOUD = 10.0
_UNIT_NORM = 1e-5
_SCALE_RATIO = 1.5
_COORDINATE_SCALE_RATIO = 3.0
# In standard deviations. Banking77's train and test sets, which differ in class balance, are 0.04 apart.
_MEAN_SHIFT = 0.25
_COORDINATE_SHIFT = 1.0
# A change is local when it touches at most this share of the coordinates.
_FEW_COORDINATES = 0.5
# The mean squared z-score. It is 1 by chance, and 12 once in 2,000 even if all coordinates move as one.
_MEAN_SQUARED_Z = 12.0
_LARGEST_EXPONENT = 100  # keeps exp from overflowing


@dataclass(frozen=True, eq=False)
class Change:
    """From `theirs` to `ours`."""

    ours: Cloud
    theirs: Cloud

    @property
    def rows(self) -> int:
        return min(self.ours.moments.count, self.theirs.moments.count)

    @property
    def norm_ratio(self) -> float:
        return float(np.median(self.ours.norms) / np.median(self.theirs.norms))

    @cached_property
    def scale_ratio(self) -> float | None:
        return self.scale_ratio_among()

    def scale_ratio_among(self, chosen: np.ndarray | bool = True) -> float | None:
        """Of the typical coordinate, by its quartiles: a small set underrates a heavy tail's deviation."""
        ours, theirs = self.quartile_ranges
        spread = chosen & (ours > 0) & (theirs > 0) & self.ours.varies & self.theirs.varies
        return float(np.median(ours[spread] / theirs[spread])) if spread.any() else None

    @property
    def coordinate_limit(self) -> float:
        """For one coordinate's ratio of scales."""
        return max(
            _COORDINATE_SCALE_RATIO, np.exp(_STANDARD_ERRORS * _QUARTILE_ERROR * np.sqrt(2 / self.rows))
        )

    @cached_property
    def rescaled(self) -> np.ndarray:
        """Both the deviation and the quartiles must change, or the coordinate vary on one side only."""
        a, b, (ours, theirs) = self.ours, self.theirs, self.quartile_ranges
        ratios = np.minimum(_apart(a.deviation, b.deviation), _apart(ours, theirs))
        comparable = np.where(a.varies & b.varies, np.minimum(ours, theirs) > 0, a.varies | b.varies)
        return comparable & (ratios > self.coordinate_limit)

    @cached_property
    def moved(self) -> np.ndarray:
        effect, z = self.shifts
        return (effect > _COORDINATE_SHIFT) & (z > _STANDARD_ERRORS)

    @cached_property
    def quartile_ranges(self) -> tuple[np.ndarray, np.ndarray]:
        return _quartile_range(self.ours), _quartile_range(self.theirs)

    @cached_property
    def shifts(self) -> tuple[np.ndarray, np.ndarray]:
        """Each coordinate's change of mean, in standard deviations and in standard errors."""
        a, b = self.ours.moments, self.theirs.moments
        both = a.diagonal() + b.diagonal()
        moving = Cloud(both, self.ours.norms, None, max(self.ours.precision, self.theirs.precision)).varies
        # The larger of the two usual errors: either is too small for some rare feature.
        error = np.maximum(
            a.variance / a.count + b.variance / b.count, both.variance * (1 / a.count + 1 / b.count)
        )
        variance = np.maximum((a.variance + b.variance) / 2, both.variance * np.finfo(np.float32).eps)
        delta = np.abs(a.mean - b.mean) * moving
        return delta / np.sqrt(np.where(moving, variance, 1)), delta / np.sqrt(np.where(moving, error, 1))

    @cached_property
    def mean_shift(self) -> float:
        return self.mean_shift_among()[0]

    def mean_shift_among(self, chosen: np.ndarray | bool = True) -> tuple[float, bool]:
        """The root mean square shift, less what sampling alone adds, and whether it counts as drift."""
        effect, z = (values[chosen & (self.shifts[1] > 0)] for values in self.shifts)
        if not len(z):
            return 0.0, False
        square = np.mean(effect**2 * (1 - 1 / z**2))
        return float(np.sqrt(max(square, 0))), square > _MEAN_SHIFT**2 and np.mean(z**2) > _MEAN_SQUARED_Z


def drift(change: Change, names: Names) -> Outcome:
    """The most specific account that fits: a normalisation, then a few coordinates, then all of them."""
    normalised = _normalisation(change)
    if normalised is not None:
        return normalised
    if change.rows < _FEWEST_ROWS:
        return Skipped(f"one side has fewer than {_FEWEST_ROWS} rows")
    coordinates = _coordinates(change, names)
    if coordinates is not None and _is_local(change):
        return coordinates
    return _scale(change) or _mean(change) or coordinates or _norm(change)


def _has_fixed_norm(cloud: Cloud) -> bool:
    low, high = np.quantile(cloud.norms, [0.01, 0.99])
    # Under a large offset the norms agree without any normalisation, because nothing varies much.
    wide = np.sqrt(cloud.moments.variance.sum()) > _WIDE_CLOUD * (high - low) or abs(high - 1) < _UNIT_NORM
    return bool(
        len(cloud.norms) >= _FEWEST_ROWS and high < (1 + _FIXED_NORM) * low and wide and cloud.width > 1
    )


def _normalisation(change: Change) -> Finding | None:
    sides = {"The other rows": (change.theirs, change.ours), "These rows": (change.ours, change.theirs)}
    for who, (fixed, free) in sides.items():
        length, other = float(np.median(fixed.norms)), float(np.median(free.norms))
        if _has_fixed_norm(fixed) and np.median(np.abs(free.norms / length - 1)) > _OTHER_NORM:
            return _found(
                change,
                "norm",
                f"{who} all have norm {figure(length)}, but the median on the other side is {figure(other)}: "
                "the two were not normalised alike.",
                "Apply the same normalisation to both.",
                _OTHER_NORM,
            )
    return None


def _is_local(change: Change) -> bool:
    """Whether a few coordinates changed while the others stayed."""
    changed = change.rescaled | change.moved
    rest = ~changed & (change.shifts[1] > 0)
    if changed.mean() > _FEW_COORDINATES or _apart(change.scale_ratio_among(rest) or 1, 1) > _SCALE_RATIO:
        return False
    return not change.mean_shift_among(rest)[1]


def _coordinates(change: Change, names: Names) -> Finding | None:
    rescaled, changed = change.rescaled, change.rescaled | change.moved
    if not changed.any():
        return None
    a, b = change.ours, change.theirs
    features = largest_first(change.shifts[0] + np.log(_apart(a.deviation, b.deviation)), changed)
    first = features[0]
    return _found(
        change,
        "scale" if rescaled[first] else "mean",
        f"The two sets differ in {naming('coordinate', features, names)}: coordinate {first} has mean "
        f"{figure(a.moments.mean[first])} and deviation {figure(a.deviation[first])} here, against "
        f"{figure(b.moments.mean[first])} and {figure(b.deviation[first])}.",
        "Check those coordinates' units, order and missing values.",
        change.coordinate_limit if rescaled[first] else _COORDINATE_SHIFT,
        features=features,
    )


def _scale(change: Change) -> Finding | None:
    ratio = change.scale_ratio
    limit = max(_SCALE_RATIO, np.exp(_STANDARD_ERRORS * _QUARTILE_ERROR / np.sqrt(change.rows)))
    if ratio is None or _apart(ratio, 1) <= limit:
        return None
    return _found(
        change,
        "scale",
        f"The typical coordinate's spread is {figure(ratio)} times that in the other set, and the median "
        f"norm {figure(change.norm_ratio)} times.",
        "Scale both with the one transform that was fitted on the training rows.",
        limit,
    )


def _mean(change: Change) -> Finding | None:
    if not change.mean_shift_among()[1]:
        return None
    return _found(
        change,
        "mean",
        f"The mean has moved by {figure(change.mean_shift)} standard deviations in the typical coordinate.",
        "Check that both come from the same model, layer, pooling and centring. If so, the inputs have "
        "changed.",
        _MEAN_SHIFT,
        features=largest_first(change.shifts[0], change.moved),
    )


def _norm(change: Change) -> Finding | None:
    logs = [np.log(cloud.norms) for cloud in (change.ours, change.theirs)]
    error = np.sqrt(np.pi / 2 * sum(one.var() / len(one) for one in logs))
    if _apart(change.norm_ratio, 1) <= max(
        _NORM_RATIO, np.exp(min(_STANDARD_ERRORS * error, _LARGEST_EXPONENT))
    ):
        return None
    return _found(
        change,
        "norm",
        f"The median norm is {figure(change.norm_ratio)} times that in the other set.",
        "Apply the same pooling and normalisation to both.",
        _NORM_RATIO,
    )


def _found(
    change: Change, kind: str, message: str, fix: str, threshold: float, features: Any = None
) -> Finding:
    """A change that is not traced to `features` is measured again after normalising both sides."""
    evidence = {
        "kind": kind,
        "norm_ratio": change.norm_ratio,
        "scale_ratio": change.scale_ratio,
        "mean_shift": change.mean_shift,
        "threshold": threshold,
    }
    if features is not None:
        return found("drift", "warning", message, fix=fix, evidence=evidence, features=features)
    ours, theirs = (
        Cloud(moments_of(cloud.directions, covariance=False), np.ones(1), cloud.directions, cloud.precision)
        for cloud in (change.ours, change.theirs)
    )
    after = Change(ours, theirs)
    remedies = [
        Remedy("normalise both", "mean shift", change.mean_shift, after.mean_shift),
        Remedy("normalise both", "scale ratio", change.scale_ratio or np.nan, after.scale_ratio or np.nan),
    ]
    return found("drift", "warning", message, fix=fix, evidence=evidence, remedies=remedies)


def _apart(a: np.ndarray | float, b: np.ndarray | float) -> np.ndarray:
    """The larger over the smaller; 1 where both are zero."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.nan_to_num(np.maximum(a, b) / np.minimum(a, b), nan=1.0)


def _quartile_range(cloud: Cloud) -> np.ndarray:
    # A column that is three quarters zero has none.
    columns, values = dense_columns(cloud.sample, cloud.sample.shape[0] / 4)
    ordered, ranges = np.sort(values, axis=0), np.zeros(cloud.width)
    ranges[columns] = ordered[3 * (len(ordered) - 1) // 4] - ordered[(len(ordered) - 1) // 4]
    return ranges
