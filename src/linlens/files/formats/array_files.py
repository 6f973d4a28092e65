"""Named arrays out of .npy, .npz and safetensors files. Nothing is unpickled."""

from __future__ import annotations

import json
import math
import warnings
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import numpy as np
from scipy import sparse

from linlens.errors import InputError
from linlens.files import limits
from linlens.files.content import Content, refusing_damage
from linlens.files.request import ReadRequest, quoted
from linlens.rows.arrays import dtype_named
from linlens.rows.storage.memory_maps import SAFETENSORS_TYPES

# The key of the metadata that marks a safetensors file as one of our models.
MODEL_KEY = "linlens.model"

_ZIP_HEADER_BYTES = 30


@dataclass(frozen=True)
class Stored:
    """An array that is only read if it is wanted."""

    shape: tuple[int, ...]
    dtype: np.dtype
    load: Callable[[], Any]

    @classmethod
    def of(cls, array: Any) -> Stored:
        return cls(array.shape, array.dtype, lambda: array)

    @property
    def is_numeric(self) -> bool:
        return self.dtype.kind in "fiub" or "float" in self.dtype.name


Arrays = dict[str, Stored]


def npy_arrays(content: Content, request: ReadRequest) -> Arrays:
    with refusing_damage(".npy"), content.stream() as stream:
        shape, order, dtype = _npy_header(stream, len(content.data), request)
        offset = stream.tell()
    return {"X": Stored(shape, dtype, partial(_mapped, content, offset, shape, dtype, order))}


def npz_arrays(content: Content, request: ReadRequest) -> Arrays:
    arrays = {}
    with refusing_damage(".npz"), content.stream() as file, zipfile.ZipFile(file) as archive:
        for member in (one for one in archive.infolist() if one.filename.endswith(".npy")):
            with archive.open(member) as stream:
                shape, order, dtype = _npy_header(stream, member.file_size, request)
                load = partial(_npz_member, content, member, stream.tell(), shape, dtype, order)
            arrays[member.filename.removesuffix(".npy")] = Stored(shape, dtype, load)
    if {"format", "shape", "data"} <= arrays.keys():
        return {"X": Stored.of(_scipy_matrix(content, arrays))}
    return arrays


def safetensors_arrays(content: Content, request: ReadRequest) -> Arrays:
    import safetensors

    data, arrays = content.data, {}
    with refusing_damage("safetensors"):
        # The library checks the header against the file. It can neither map a tensor nor give bfloat16.
        safetensors.safe_open(content.path, "np") if content.path else safetensors.deserialize(data[:])
        start = 8 + int.from_bytes(data[:8], "little")
        header = json.loads(data[8:start])
    metadata = header.pop("__metadata__", None) or {}
    if MODEL_KEY in metadata:
        raise InputError("This is a saved model; expected data. The order is: linlens predict MODEL DATA.")
    for name, entry in header.items():
        if entry["dtype"] not in SAFETENSORS_TYPES:
            request.note(f"left out {quoted(name)}, whose type {entry['dtype']} is not supported")
            continue
        shape, dtype = tuple(entry["shape"]), dtype_named(SAFETENSORS_TYPES[entry["dtype"]])
        load = partial(_mapped, content, start + entry["data_offsets"][0], shape, dtype)
        arrays[name] = Stored(shape, dtype, load)
        if f"{name}.values" in metadata:
            arrays[name] = Stored(shape, np.dtype(str), partial(_decoded, load, metadata[f"{name}.values"]))
    return arrays


def _decoded(load_codes: Callable[[], np.ndarray], values: str) -> np.ndarray:
    """safetensors has no text, so `linlens embed` stores codes, and their values in the metadata."""
    with refusing_damage("safetensors"):
        return np.array(json.loads(values))[load_codes()]


def _npy_header(stream: IO[bytes], size: int, request: ReadRequest) -> tuple[tuple[int, ...], Any, np.dtype]:
    major, _ = np.lib.format.read_magic(stream)
    read = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    with warnings.catch_warnings(action="ignore"):
        shape, is_fortran, dtype = read(stream)
    declared = math.prod(shape) * dtype.itemsize
    if not dtype.hasobject and (min(shape, default=0) < 0 or declared > size - stream.tell()):
        raise InputError(
            f"The header declares {dtype} {list(shape)}, which is {declared:,} bytes, but only "
            f"{size - stream.tell():,} follow it. The file is damaged or cut short: copy or save it again."
        )
    if dtype == np.dtype("V2"):
        request.note("read the unnamed two-byte values as bfloat16, which NumPy saves that way")
        dtype = dtype_named("bfloat16")
    return shape, "F" if is_fortran else "C", dtype


def _require_plain(dtype: np.dtype) -> None:
    if dtype.hasobject:
        raise InputError(
            "An array holds pickled Python objects. Loading those could run code, so they are refused. Save "
            "text as array.astype(str), and a list of vectors as np.stack(vectors)."
        )


def _mapped(content: Content, offset: int, shape: tuple[int, ...], dtype: np.dtype, order: Any = "C") -> Any:
    _require_plain(dtype)
    with refusing_damage("array"):
        if content.path is None or not math.prod(shape):
            return np.ndarray(shape, dtype, content.data, offset, order=order)
        return np.memmap(content.path, dtype, "r", offset, shape, order)


def _npz_member(
    content: Content, member: zipfile.ZipInfo, start: int, shape: tuple[int, ...], dtype: np.dtype, order: Any
) -> np.ndarray:
    _require_plain(dtype)
    if member.compress_type == zipfile.ZIP_STORED and member.file_size > limits.memory_budget():
        # Mapped members are seldom aligned, which is slow, so this is kept for those that cannot be loaded.
        head = member.header_offset + _ZIP_HEADER_BYTES
        name_and_extra = int(np.frombuffer(content.data[head - 4 : head], "<u2").sum())
        return _mapped(content, head + name_and_extra + start, shape, dtype, order)
    limits.require_memory(member.file_size, f"Unpacked, {quoted(member.filename)}")
    with refusing_damage(".npz"), content.stream() as file, zipfile.ZipFile(file).open(member) as stream:
        array = np.lib.format.read_array(stream, allow_pickle=False)
        stream.read()  # the checksum is compared at the end
    return array.view(dtype)


def _scipy_matrix(content: Content, arrays: Arrays) -> Any:
    with refusing_damage("SciPy .npz"), content.stream() as stream:
        limits.require_unpacked_size(zipfile.ZipFile(stream))
        shape = arrays["shape"].load().tolist()
        if max(shape) > limits.MAX_FEATURES:
            raise InputError(
                f"The matrix declares shape {shape}; the limit is {limits.MAX_FEATURES:,} a side."
            )
        stream.seek(0)
        matrix = sparse.load_npz(stream)
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)
        return sparse.csr_array(matrix)
