"""What the functions on vectors share: taking an array or a tensor as it is, and naming rows in a message.

Casts here go through `Tensor.to`, which keeps the gradient.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from linlens.errors import InputError
from linlens.records.text import first_few
from linlens.rows.arrays import Array, dtype_name, is_tensor, namespace, to_numpy


def real_array(x: Any, name: str) -> Array:
    """A dense tensor unchanged; anything else as a NumPy array of real numbers."""
    if sparse.issparse(x) or (is_tensor(x) and x.layout != namespace(x).strided):
        raise InputError(f"{name} is sparse; expected a dense array. Convert the rows you need to dense.")
    if np.ma.is_masked(x):
        raise InputError(f"{name} has masked entries; expected a plain array. Fill them first.")
    if not is_tensor(x):
        try:
            x = np.asarray(x)
        except (ValueError, RuntimeError, TypeError) as error:
            raise InputError(f"{name} is not an array of numbers ({error}). Stack it into one.") from error
    if not dtype_name(x).startswith(("float", "bfloat", "int", "uint", "bool", ">f", ">i", ">u")):
        raise InputError(f"{name} has dtype {dtype_name(x)}; expected real numbers. Convert it to float.")
    return x


def is_floating(x: Array) -> bool:
    return "f" in dtype_name(x)


def converted(x: Array, dtype: Any) -> Array:
    return x.to(dtype) if is_tensor(x) else np.asarray(x).astype(dtype, copy=False)[()]


def widest_float(x: Array) -> Any:
    """float64, except on Apple's GPUs, which have none."""
    xp = namespace(x)
    if xp is np:
        return np.dtype(np.float64)
    return xp.float32 if x.device.type == "mps" else xp.float64


def float_dtype(x: Array) -> Any:
    """The dtype of a result that is no larger than `x`: its own, unless it holds integers."""
    return x.dtype if is_floating(x) else widest_float(x)


def places(flags: Array) -> list[Any]:
    """Where `flags` is true: numbers along one axis, tuples along several."""
    found = np.argwhere(to_numpy(flags)).tolist()
    return [place[0] if len(place) == 1 else tuple(place) for place in found]


def naming_rows(rows: list[Any]) -> str:
    """Such as "row 2" or "rows 1, 4, 5, 8, 9 and 3 more"."""
    return f"{'row' if len(rows) == 1 else 'rows'} {first_few(rows)}"
