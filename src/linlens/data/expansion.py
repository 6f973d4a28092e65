"""Which polynomial expansions are refused before anything is allocated, and which get a warning."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from decimal import Decimal
from numbers import Integral
from typing import Any

import numpy as np

from linlens.errors import InputError
from linlens.geometry.scores import require_finite_result
from linlens.records.text import size_in_words
from linlens.rows import Rows
from linlens.rows.memory import memory_limit
from linlens.rows.views.affine import moments
from linlens.rows.views.monomials import Monomials

# Far beyond any use; it keeps the binomial coefficients quick to compute.
LARGEST_DEGREE = 100
# This many deviations from zero, x and x^2 correlate above 0.9999, and a bend needs weights that cancel.
_FAR_FROM_ZERO = 50.0
# A duality gap sums columns times slopes. Beyond this size, the rounding of those sums can exceed `tol`.
_LARGEST_POWER = 1e12


def checked_degree(degree: Any) -> int:
    if isinstance(degree, bool) or not isinstance(degree, Integral) or not 1 <= int(degree) <= LARGEST_DEGREE:
        raise InputError(f"degree is {degree!r}; expected a whole number from 1 to {LARGEST_DEGREE}.")
    return int(degree)


def require_room(monomials: Monomials, size: int, purpose: str, advice: str, *, bias: bool = False) -> None:
    """Refuse when `size` bytes, needed for `purpose`, exceed the memory there is."""
    limit = memory_limit()
    if size <= limit:
        return
    width = monomials.width + bias
    columns = f"{width:,}" if width < 10**18 else f"{Decimal(width):.2e}"
    raise InputError(
        f"Degree {monomials.degree} on {monomials.variables:,} features gives {columns} columns. {purpose} "
        f"would take {size_in_words(size)}, and there is {size_in_words(limit)} of memory. {advice}"
    )


def warn_of_raw_powers(rows: Rows, scale: str, degree: int, names: Sequence[str] | None) -> None:
    """Unscaled powers of years or prices make a valid problem, but seldom the one that was meant."""
    if degree == 1 or scale != "none":
        return
    with np.errstate(all="ignore"):
        found = moments(rows)
    require_finite_result(rows, found.mean)
    offset, size = np.abs(found.mean), np.hypot(found.mean, found.deviation)
    varies = found.deviation > offset * np.finfo(np.float32).eps
    far = (varies & (offset > _FAR_FROM_ZERO * found.deviation)) | (size > _LARGEST_POWER ** (1 / degree))
    if far.any():
        j = int(far.argmax())
        warnings.warn(
            f"Feature {j if names is None else repr(names[j])} is far from zero (mean {found.mean[j]:.4g}, "
            f"deviation {found.deviation[j]:.3g}), so its raw powers are huge or nearly collinear. The fit "
            "may miss a curve, or fail to be certified. Use the scale 'standard', which centres it first.",
            RuntimeWarning,
            stacklevel=3,
        )
