"""Float64 arithmetic with a bound on its rounding error: all that the verifier assumes of the machine.

A sum or a dot product in which each term passes through at most n operations, in any order, is off by at most
`n * UNIT` times the sum of its terms' magnitudes (Higham, Accuracy and Stability of Numerical Algorithms).
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from linlens.rows.arrays import Array

# The unit roundoff, and a tenth more for second-order terms and for the rounding of the bounds themselves.
UNIT = 1.1 * 2.0**-53
_MANTISSA_BITS = 53
_SUMMED_AT_ONCE = 32


@dataclass(frozen=True)
class Enclosure:
    """Numbers that lie within `radius` of `high + low`. Adding two loses nothing at the size of `high`."""

    high: Array
    low: Array = 0.0
    radius: Array = 0.0

    def __add__(self, other: Enclosure) -> Enclosure:
        high, lost = two_sum(self.high, other.high)
        rounding = 2 * UNIT * (abs(self.low) + abs(other.low) + abs(lost))
        return Enclosure(high, self.low + other.low + lost, self.radius + other.radius + rounding)

    def rounded(self) -> tuple[Array, Array]:
        """The nearest floats, and a bound on their error."""
        value = self.high + self.low
        return value, self.radius + UNIT * abs(value)


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """`a + b` rounded, and exactly what the rounding lost (Knuth)."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def two_product(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`a * b` rounded, and exactly what the rounding lost, from halves of 26 bits (Dekker)."""
    a_scaled, b_scaled = a * (2**27 + 1), b * (2**27 + 1)
    a_high, b_high = a_scaled - (a_scaled - a), b_scaled - (b_scaled - b)
    a_low, b_low, product = a - a_high, b - b_high, a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def pairwise_sum(terms: Array) -> Array:
    """The sum along the first axis, in which no term passes through over `pairwise_depth` additions."""
    while len(terms) > _SUMMED_AT_ONCE:
        half = len(terms) // 2
        folded = terms[:half] + terms[half : 2 * half]
        if len(terms) % 2:
            folded[0] += terms[-1]
        terms = folded
    return terms.sum(0)


def pairwise_depth(count: int) -> int:
    return 2 * (count // _SUMMED_AT_ONCE).bit_length() + min(count, _SUMMED_AT_ONCE)


def split_product(A: Any, A_low: Any, B: np.ndarray) -> Enclosure:
    """`(A + A_low) @ B` with about 20 bits more than float64 has. A is dense or CSR.

    The rows of A and the columns of B are rounded to so few bits that their product is exact in any order of
    summation (Ozaki et al., 2012). Only the products with the small remainders are rounded. A_low is one too,
    or None.
    """
    terms = int(np.diff(A.indptr).max()) if sparse.issparse(A) else A.shape[1]
    bits = (_MANTISSA_BITS - 1 - math.ceil(math.log2(terms + 1))) // 2
    A_high, B_high = _leading_bits(A, bits), _leading_bits(B.T, bits).T
    A_rest, B_rest = A - A_high if A_low is None else (A - A_high) + A_low, B - B_high
    size = abs(A_high) @ abs(B_rest) + abs(A_rest) @ abs(B)
    return Enclosure(A_high @ B_high, A_high @ B_rest + A_rest @ B, (terms + 2) * UNIT * size)


def _leading_bits(A: Any, bits: int) -> Any:
    """Each row as whole multiples of one power of two, none beyond `2**bits` of them."""
    if sparse.issparse(A):
        largest = np.repeat(abs(A).max(axis=1).toarray().ravel(), np.diff(A.indptr))
        return sparse.csr_array((_on_grid(A.data, largest, bits), A.indices, A.indptr), A.shape)
    return _on_grid(A, abs(A).max(axis=1, keepdims=True), bits)


def _on_grid(values: np.ndarray, largest: np.ndarray, bits: int) -> np.ndarray:
    # Beside this number, float64's own spacing is the grid's.
    pivot = np.ldexp(1.5, np.frexp(largest)[1] - bits + _MANTISSA_BITS - 1)
    return (values + pivot) - pivot
