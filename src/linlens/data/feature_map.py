"""What happens to X before the weights act: pool, then scale, then expand. All but pooling is lazy."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from linlens.data.expansion import checked_degree, require_room
from linlens.errors import InputError
from linlens.geometry.operands import naming_rows, places
from linlens.geometry.pooling import checked_pooling, pool
from linlens.geometry.scores import require_finite_result, require_width
from linlens.rows import Rows, as_rows, require_finite
from linlens.rows.views.affine import moments, standardized
from linlens.rows.views.monomials import Monomials
from linlens.rows.views.polynomial import expanded
from linlens.rows.views.rescaled import densified, rescaled_sparse, row_lengths, unit_length
from linlens.rows.views.used_columns import used_columns, widened

SCALINGS = ("none", "standard", "unit")
# A solver holds about this many float64 vectors as long as the weights.
_SOLVER_VECTORS = 32
# An expansion of at most this many values (256 MB) is stored once, not rebuilt in every pass.
_STORED_VALUES = 1 << 25
_MANTISSA_BITS = {"bfloat16": 7, "float16": 10, "float32": 23}
# A float64 mean of many rows is itself only this exact, so a constant column seems to spread that far.
_SUMMED_BITS = 44
# The coordinates of an embedding share a unit, and one that spreads this little against the median is
# dead: it holds the rounding of the float32 network (all-MiniLM-L6-v2 has three, at 1e-7 and below).
_DEAD_IN_EMBEDDING = 4 * float(np.finfo(np.float32).eps)
# Fewer columns than this are taken for a table, whose units may differ by almost any factor.
_EMBEDDING_WIDTH = 64
_DEAD_IN_TABLE = 1e-24
# Sparse rows with less than this share of their values stored are scaled, but not centred.
_CENTRED_DENSITY = 0.5


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """`center` and `spread` have one value for each input feature, and only with `scale="standard"`."""

    n_features: int
    scale: str = "none"
    degree: int = 1
    pool: str | int | None = None
    center: np.ndarray | None = None
    spread: np.ndarray | None = None

    def __post_init__(self) -> None:
        _check_settings(self.n_features, self.scale, self.degree)
        if self.pool is not None:
            object.__setattr__(self, "pool", checked_pooling(self.pool))
        arrays = [array for array in (self.center, self.spread) if array is not None]
        shapes = [(self.n_features,)] * 2 if self.scale == "standard" else []
        sound = [array.shape for array in arrays] == shapes and np.isfinite(arrays).all()
        if not sound or (self.spread is not None and (self.spread <= 0).any()):
            raise InputError(
                f"The scaling does not fit scale={self.scale!r} on {self.n_features:,} features; 'standard', "
                "and only it, has a finite centre and a positive spread for each."
            )

    @classmethod
    def fit(
        cls,
        rows: Rows,
        *,
        scale: str = "none",
        degree: int = 1,
        pool: str | int | None = None,
        weights: np.ndarray | None = None,
    ) -> FeatureMap:
        """Learn the scaling from training rows, which are already pooled."""
        _check_settings(rows.n_features, scale, degree)
        center, spread = standard_scaling(rows, weights) if scale == "standard" else (None, None)
        return cls(rows.n_features, scale, int(degree), pool, center, spread)

    @property
    def width(self) -> int:
        """How many features the weights act on."""
        return Monomials(self.n_features, self.degree).width

    @property
    def is_identity(self) -> bool:
        return self.scale == "none" and self.degree == 1 and self.pool is None

    def view(self, X: Any, mask: Any = None, *, device: Any = None) -> Rows:
        """The mapped rows. A 2-D X, or `Rows`, is taken as already pooled."""
        rows = pooled_rows(X, self.pool, mask, device=device)
        require_width(rows, self.n_features, "LinearModel")
        if self.degree > 1:
            require_finite(rows)  # while a bad value still has one place, and one that the user knows
        rows = self._scaled(rows)
        return rows if self.degree == 1 else expanded(rows, self.degree)

    def training_view(self, rows: Rows) -> Rows:
        """`view`, for rows that will be read many times: a small expansion is stored."""
        view = self.view(rows)
        values = view.n_rows * (view.values_per_row if view.is_sparse else view.n_features)
        return view.load() if self.degree > 1 and rows.in_memory and values <= _STORED_VALUES else view

    def names(self, inputs: Sequence[str] | None = None) -> list[str]:
        """Such as `age`, `age^2` and `age*income`."""
        inputs = [f"x{j}" for j in range(self.n_features)] if inputs is None else [str(x) for x in inputs]
        return inputs if self.degree == 1 else list(Monomials(self.n_features, self.degree).names(inputs))

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Settings fit for JSON, and float64 arrays."""
        settings = {name: getattr(self, name) for name in ("n_features", "scale", "degree", "pool")}
        arrays = {"center": self.center, "spread": self.spread}
        return settings, {name: array for name, array in arrays.items() if array is not None}

    @classmethod
    def from_state(cls, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> FeatureMap:
        return cls(**settings, center=arrays.get("center"), spread=arrays.get("spread"))

    def _scaled(self, rows: Rows) -> Rows:
        if self.scale == "unit":
            lengths = row_lengths(rows)
            require_finite_result(rows, lengths)
            zero = places(lengths == 0)
            if zero:
                message = f"A zero vector has no direction, so scale='unit' leaves {naming_rows(zero)} zero."
                warnings.warn(message, RuntimeWarning, stacklevel=3)
            return unit_length(rows, lengths)
        if self.center is None or self.spread is None:
            return rows
        if rows.is_sparse and not self.center.any():
            return rescaled_sparse(rows, self.spread)
        return standardized(densified(rows) if rows.is_sparse else rows, self.center, self.spread)


def pooled_rows(X: Any, how: str | int | None, mask: Any = None, *, device: Any = None) -> Rows:
    has_tokens = how is not None and (len(X.shape) if hasattr(X, "shape") else np.ndim(X)) > 2
    if mask is not None and not has_tokens:
        raise InputError(
            "A mask was given, but there is nothing to pool; it needs X of shape [batch, token, feature] "
            "and a choice of pool."
        )
    return as_rows(pool(X, how, mask=mask) if how is not None and has_tokens else X, device=device)


def _check_settings(n_features: int, scale: str, degree: int) -> None:
    if not isinstance(scale, str) or scale not in SCALINGS:
        raise InputError(f"scale is {scale!r}; expected 'none', 'standard' or 'unit'.")
    if not isinstance(n_features, int | np.integer) or n_features < 1:
        raise InputError(f"The number of features is {n_features!r}; expected at least 1.")
    monomials = Monomials(int(n_features), checked_degree(degree))
    if degree > 1:
        size = 8 * _SOLVER_VECTORS * monomials.width
        require_room(monomials, size, "Fitting their weights", "Lower the degree, or use fewer features.")


def dead_share(rows: Rows) -> float:
    """A feature whose deviation is under this share of the typical one's holds nothing but rounding."""
    return (
        _DEAD_IN_EMBEDDING if rows.n_features >= _EMBEDDING_WIDTH and not rows.is_sparse else _DEAD_IN_TABLE
    )


def standard_scaling(rows: Rows, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """`center` and `scale` for `(x - center) / scale`. A feature that does not vary stays negligible."""
    used, columns = used_columns(rows) or (rows, None)
    with np.errstate(over="ignore", invalid="ignore"):
        found = moments(used, weights)
    mean, deviation = found.mean, found.deviation
    require_finite_result(rows, deviation)
    varies = deviation > np.abs(mean) * 2.0 ** -_MANTISSA_BITS.get(rows.dtype, _SUMMED_BITS)
    typical = float(np.quantile(deviation[varies], 0.5, method="lower")) if varies.any() else 0.0
    varies &= deviation > typical * dead_share(rows)
    stays_sparse = rows.is_sparse and rows.values_per_row < _CENTRED_DENSITY * rows.n_features
    center = np.zeros_like(mean) if stays_sparse else mean
    spread = np.where(varies, deviation, np.maximum(np.abs(mean), max(typical, 1.0)))
    if columns is None:
        return center, spread
    return widened(center, columns, rows.n_features), widened(
        spread, columns, rows.n_features, max(typical, 1.0)
    )
