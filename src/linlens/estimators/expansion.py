"""Which polynomial expansions are refused, before anything is allocated."""

from __future__ import annotations

from decimal import Decimal
from numbers import Integral
from typing import Any

from linlens.errors import InputError
from linlens.rows.memory import in_gigabytes, memory_limit
from linlens.rows.monomials import Monomials

# Far beyond any use; it keeps the binomial coefficients quick to compute.
LARGEST_DEGREE = 100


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
        f"would take {in_gigabytes(size)}, and there is {in_gigabytes(limit)} of memory. {advice}"
    )
