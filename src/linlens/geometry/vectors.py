"""Lengths, directions and the comparison of vectors, on NumPy arrays and torch tensors.

No epsilon is added anywhere. Each vector is divided by its largest entry before it is squared, so neither
tiny nor huge ones lose their length. For unit vectors u and v, with `p = ||u + v||` and `m = ||u - v||`:

    cosine = (p^2 - m^2) / (p^2 + m^2)        angle = 2 * atan2(m, p)

The first cannot leave [-1, 1], and the second keeps its digits near 0 degrees, where `arccos` has none.
"""

from __future__ import annotations

import math
import warnings
from typing import Any

import numpy as np

from linlens.errors import InputError
from linlens.geometry.operands import converted, float_dtype, naming_rows, places, real_array, widest_float
from linlens.records.comparison import Alignment, Comparison
from linlens.rows.arrays import Array, is_tensor, namespace

_RANDOM_COVERAGE = 0.95


def normalize(x: Any, *, axis: int = -1) -> Array:
    """Scale each vector along `axis` to length 1, keeping the type, device and gradient.

    A zero vector has no direction, and raises `InputError` with its place. Integers become float64.
    """
    x = _vectors(x, "x", axis)
    directions, length = _polar(_widened(x), axis)
    zero = length.squeeze(axis) == 0
    if zero.any():
        where = f" at {naming_rows(places(zero))}" if zero.ndim else ""
        raise InputError(
            f"x has a zero vector{where}; expected vectors with a direction. Drop them first: they are "
            "often padding or empty inputs."
        )
    return converted(directions, float_dtype(x))


def lengths(x: Array, axis: int = -1) -> Array:
    """The Euclidean norms along `axis`, in float64."""
    return _polar(_widened(x), axis)[1].squeeze(axis)


def compare(a: Any, b: Any) -> Comparison:
    """The dot product, cosine, angle and distance of the vectors along the last axis.

    Leading axes broadcast: `compare(X, X[0])` compares every row with the first, and
    `compare(A[:, None], B)` every pair. Results keep the input's type, device and gradient, in at least
    single precision. The cosine and angle of a zero vector are NaN, with a warning that names it.
    """
    a, b = _pair(_vectors(a, "a", -1), _vectors(b, "b", -1))
    xp = namespace(a)
    dtype = xp.promote_types(*(xp.float32 if float_dtype(x).itemsize <= 4 else xp.float64 for x in (a, b)))
    a, b = _widened(a), _widened(b)
    (u, length_a), (v, length_b) = _polar(a, -1), _polar(b, -1)
    zero = ((length_a == 0) | (length_b == 0))[..., 0]
    apart = lengths(u - v)
    # Two zero vectors would give 0/0, and with it a NaN gradient for the other pairs.
    together = xp.where(zero, 1.0, lengths(u + v))
    cosine = (together**2 - apart**2) / (together**2 + apart**2)
    angle = xp.rad2deg(2 * xp.atan2(apart, together))
    undefined = places(zero)
    if undefined:
        where = f" at {naming_rows(undefined)}" if zero.ndim else ""
        message = f"The cosine and angle are undefined (NaN){where}: a zero vector has no direction."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return Comparison(
        dot=converted((a * b).sum(-1), dtype),
        cosine=converted(xp.where(zero, math.nan, cosine), dtype),
        angle_degrees=converted(xp.where(zero, math.nan, angle), dtype),
        distance=converted(lengths(a - b), dtype),
        undefined=tuple(undefined),
    )


def alignment(a: np.ndarray, b: np.ndarray) -> Alignment:
    """The angle between two non-zero vectors. For a random one, `sin^2` is Beta((d - 1) / 2, 1 / 2)."""
    from scipy import special

    d, compared = len(a), compare(a, b)
    degrees = float(compared.angle_degrees)
    if d == 1:
        nearest, p_value = 0.0, 1.0
    else:
        nearest = math.degrees(
            math.asin(math.sqrt(special.betaincinv((d - 1) / 2, 0.5, 1 - _RANDOM_COVERAGE)))
        )
        p_value = float(special.betainc((d - 1) / 2, 0.5, math.sin(math.radians(degrees)) ** 2))
    return Alignment(float(compared.cosine), degrees, d, d**-0.5, (nearest, 180 - nearest), p_value)


def _vectors(x: Any, name: str, axis: int) -> Array:
    x = real_array(x, name)
    if not isinstance(axis, int | np.integer) or not -x.ndim <= axis < x.ndim or x.shape[axis] == 0:
        raise InputError(
            f"{name} has shape {tuple(x.shape)}; expected vectors with at least one coordinate along "
            f"axis {axis!r}."
        )
    return x


def _pair(a: Array, b: Array) -> tuple[Array, Array]:
    """Both of one kind, once their shapes are known to match."""
    shapes = tuple(a.shape), tuple(b.shape)
    leading = zip(shapes[0][-2::-1], shapes[1][-2::-1], strict=False)
    if a.shape[-1] != b.shape[-1] or any(m != n and 1 not in (m, n) for m, n in leading):
        raise InputError(
            f"a has shape {shapes[0]} and b has shape {shapes[1]}; expected the same number of coordinates "
            "on the last axis, and leading axes that broadcast. For every pair, use compare(a[:, None], b)."
        )
    if is_tensor(a) == is_tensor(b):
        return a, b
    tensor, array = (a, b) if is_tensor(a) else (b, a)
    moved = namespace(tensor).as_tensor(array.astype(float), dtype=widest_float(tensor), device=tensor.device)
    return (a, moved) if tensor is a else (moved, b)


def _widened(x: Array) -> Array:
    return converted(x, widest_float(x))


def _polar(x: Array, axis: int) -> tuple[Array, Array]:
    """Directions and lengths, with `axis` kept. Both are zero for a zero vector."""
    xp = namespace(x)
    # The result does not depend on this scale, so no gradient need pass through it.
    largest = xp.amax(abs(x.detach() if is_tensor(x) else x), axis=axis, keepdims=True)
    scale = xp.where((largest > 0) & xp.isfinite(largest), largest, 1.0)
    scaled = x / scale
    length = xp.linalg.vector_norm(scaled, axis=axis, keepdims=True)
    return scaled / xp.where(length == 0, 1.0, length), length * scale
