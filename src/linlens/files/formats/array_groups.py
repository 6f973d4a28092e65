"""Arrays that belong together: a group such as "train/...", or a vector for each id."""

from __future__ import annotations

import numpy as np

from linlens.files.formats.array_files import Arrays, LazyArray
from linlens.files.formats.json_documents import names_are_rows
from linlens.files.limits import require_memory
from linlens.files.request import ReadRequest


def group_of(arrays: Arrays, key: str | None) -> Arrays:
    """The arrays under `key`, by the rest of their names. Empty if it names no group."""
    if key is None or key in arrays:
        return {}
    prefixes = (f"{key.strip('/')}/", f"{key}.")
    return {name[len(at) :]: one for name, one in arrays.items() for at in prefixes if name.startswith(at)}


def as_one_matrix(arrays: Arrays, request: ReadRequest) -> Arrays:
    """Named vectors of one length as the rows, or the columns, of X. Any other arrays stay as they are."""
    shapes = {one.shape for one in arrays.values()}
    are_floats = all("float" in one.dtype.name for one in arrays.values())
    if len(arrays) < 2 or len(shapes) > 1 or len(shape := shapes.pop()) != 1 or not are_floats:
        return arrays
    if request.key is not None or {"X", "x", "arr_0", request.like and request.like.key} & arrays.keys():
        return arrays
    are_rows = names_are_rows(list(arrays), shape[0], True, request)
    dtype = np.result_type(*{one.dtype for one in arrays.values()})

    def load() -> np.ndarray:
        require_memory(len(arrays) * shape[0] * dtype.itemsize, "These vectors")
        X = np.empty((len(arrays), shape[0]), dtype)
        for row, one in enumerate(arrays.values()):
            X[row] = one.load()
        return X if are_rows else X.T

    X = LazyArray((len(arrays), *shape) if are_rows else (*shape, len(arrays)), dtype, load)
    return {"X": X, "ids" if are_rows else "feature_names": LazyArray.of(np.array(list(arrays)))}
