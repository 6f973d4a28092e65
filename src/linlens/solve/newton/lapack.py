"""SciPy's Cholesky routines without the interpreter's lock, so that threads can each work on a factor.

SciPy's Python wrappers hold the lock. It also exports the routines for Cython, and ctypes releases it.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from types import ModuleType

import numpy as np
import scipy
from scipy.linalg import cython_blas, cython_lapack, lapack

_signature_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)

# On a float64 matrix of this side, a call through ctypes costs more than the arithmetic.
_SMALL_SIDE = 100


def factor_in_place(matrix: np.ndarray) -> bool:
    """Overwrite the lower triangle with its Cholesky factor. False if it is not positive definite."""
    if _is_small(matrix):
        return bool(lapack.dpotrf(matrix, lower=True, clean=False, overwrite_a=True)[1] == 0)
    potrf, integer = _routine(cython_lapack, "potrf", matrix.dtype)
    side, failure = ctypes.byref(integer(len(matrix))), integer(0)
    potrf(b"L", side, matrix.ctypes.data, side, ctypes.byref(failure))
    return failure.value == 0


def solve_factored(lower: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """`inv(lower @ lower.T)` times a vector, or times each row of a matrix."""
    result = np.array(sides, lower.dtype, order="C").reshape(*sides.shape[:-1], len(lower))
    if _is_small(lower):
        return lapack.dpotrs(lower, result.T, lower=True, overwrite_b=True)[0].T
    trsv, integer = _routine(cython_blas, "trsv", lower.dtype)
    side, count = ctypes.byref(integer(len(lower))), ctypes.byref(integer(result.size // len(lower)))
    operands = (lower.ctypes.data, side, result.ctypes.data)
    if result.size != len(lower):
        potrs = _routine(cython_lapack, "potrs", lower.dtype)[0]
        potrs(b"L", side, count, *operands, side, ctypes.byref(integer(0)))
    else:  # for one vector, two triangular solves are several times quicker
        trsv(b"L", b"N", b"N", side, *operands, count)
        trsv(b"L", b"T", b"N", side, *operands, count)
    return result


def _is_small(matrix: np.ndarray) -> bool:
    # The routines trust the memory that they are given.
    if matrix.shape != (len(matrix),) * 2 or not (matrix.flags.f_contiguous and matrix.flags.behaved):
        raise ValueError("expected a square, writable matrix in column-major order")
    return len(matrix) <= _SMALL_SIDE and matrix.itemsize == 8


@cache
def _routine(library: ModuleType, name: str, dtype: np.dtype) -> tuple[Callable[..., None], type]:
    """The function, all of whose arguments are pointers, and the integer type that SciPy was built with."""
    capsule = library.__pyx_capi__[{"float32": "s", "float64": "d"}[dtype.name] + name]
    signature = _signature_of(capsule)
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * signature.count(b"*"))
    return function(_address_in(capsule, signature)), _integer_type(signature)


def _integer_type(signature: bytes) -> type:
    if b" int *" in signature:
        return ctypes.c_int
    blas = scipy.show_config(mode="dicts")["Build Dependencies"]["blas"]
    return ctypes.c_int64 if blas.get("cython blas ilp64") else ctypes.c_int
