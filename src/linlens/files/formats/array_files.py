"""Named arrays out of .npy, .npz, safetensors and torch files. No code in a file is ever run."""

from __future__ import annotations

import io
import json
import math
import pickle
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import numpy as np
from scipy import sparse

from linlens.errors import InputError, MissingExtraError
from linlens.files import limits
from linlens.files.content import Content, note_trailing, refusing_damage
from linlens.files.request import ReadRequest, listed, quoted
from linlens.files.writing import MODEL_KEY
from linlens.rows.arrays import dtype_named
from linlens.rows.storage.memory_maps import SAFETENSORS_TYPES, safetensors_header

_ZIP_HEADER_BYTES = 30
# Opening an archive takes time for each member, so a vector for each id is read while it is open.
_MANY_MEMBERS = 100
_DEEPEST_NESTING = 8
_SAFE_TORCH = (2, 10)  # GHSA-63cw-57p8-fm3p


@dataclass(frozen=True)
class LazyArray:
    """An array that is only read if it is wanted."""

    shape: tuple[int, ...]
    dtype: np.dtype
    load: Callable[[], Any]

    @classmethod
    def of(cls, array: Any) -> LazyArray:
        return cls(array.shape, array.dtype, lambda: array)


Arrays = dict[str, LazyArray]


def npy_arrays(content: Content, request: ReadRequest) -> Arrays:
    """`numpy.save` to one open file writes array after array: batches of rows, or features and labels."""
    parts, end = [], 0
    with refusing_damage(".npy"), content.stream() as stream:
        while content.data[end : end + 6] == np.lib.format.MAGIC_PREFIX:
            stream.seek(end)
            shape, order, dtype = _npy_header(stream, len(content.data), request)
            parts.append(
                LazyArray(shape, dtype, partial(_mapped, content, stream.tell(), shape, dtype, order))
            )
            end = len(content.data) if dtype.hasobject else stream.tell() + math.prod(shape) * dtype.itemsize
    note_trailing(len(content.data) - end, "the array", request)
    if len(parts) == 1:
        return {"X": parts[0]}
    if len({(part.shape[1:], part.dtype) for part in parts}) > 1 or min(len(part.shape) for part in parts) < (
        1 if request.is_label_file else 2
    ):
        return {f"arr_{number}": part for number, part in enumerate(parts)}
    request.note(f"joined the {len(parts):,} arrays that were saved to the file one after another")

    def load() -> np.ndarray:
        limits.require_memory(end, "These arrays", "Save each to a file of its own, and name their folder.")
        return np.concatenate([part.load() for part in parts])

    return {"X": LazyArray((sum(part.shape[0] for part in parts), *shape[1:]), dtype, load)}


def npz_arrays(content: Content, request: ReadRequest) -> Arrays:
    arrays = {}
    with refusing_damage(".npz"), content.stream() as file, zipfile.ZipFile(file) as archive:
        names = archive.namelist()
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(
                f"The archive holds {listed(repeated)} more than once; expected one. Save it again."
            )
        if others := [name for name in names if not name.endswith((".npy", "/"))]:
            request.note(f"left out {listed(others)}, which is no array")
        for member in (one for one in archive.infolist() if one.filename.endswith(".npy")):
            with archive.open(member) as stream:
                shape, order, dtype = _npy_header(stream, member.file_size, request)
                load = partial(_npz_member, content, member, stream.tell(), shape, dtype, order)
                end = (
                    member.file_size if dtype.hasobject else stream.tell() + math.prod(shape) * dtype.itemsize
                )
                note_trailing(member.file_size - end, quoted(member.filename), request)
                stored = LazyArray(shape, dtype, load)
                if len(names) > _MANY_MEMBERS and len(shape) == 1 and not dtype.hasobject:
                    limits.require_memory(len(names) * member.file_size, "Unpacked, these vectors")
                    stored = LazyArray.of(np.frombuffer(stream.read(), dtype, shape[0]).copy())
            arrays[member.filename.removesuffix(".npy")] = stored
    if {"format", "shape", "data"} <= arrays.keys():
        own = ("format", "shape", "data", "indices", "indptr", "row", "col", "coords", "offsets", "_is_array")
        beside = {name: stored for name, stored in arrays.items() if name not in own}
        return beside | {"X": LazyArray.of(_scipy_matrix(content, arrays))}
    return arrays


def safetensors_arrays(content: Content, request: ReadRequest) -> Arrays:
    with refusing_damage("safetensors"):
        metadata, tensors = safetensors_header(content.path or content.data[:])
    if MODEL_KEY in metadata:
        raise InputError("This is a saved model; expected data. The order is: linlens predict MODEL DATA.")
    arrays = {}
    for name, (kind, shape, offset) in tensors.items():
        if kind not in SAFETENSORS_TYPES:
            request.note(f"left out {quoted(name)}, whose type {kind} is not supported")
            continue
        dtype = dtype_named(SAFETENSORS_TYPES[kind])
        load = partial(_mapped, content, offset, shape, dtype)
        arrays[name] = LazyArray(shape, dtype, load)
        if f"{name}.values" in metadata:
            arrays[name] = LazyArray(
                shape, np.dtype(str), partial(_decoded, load, metadata[f"{name}.values"])
            )
    return arrays


def _decoded(load_codes: Callable[[], np.ndarray], values: str) -> np.ndarray:
    """safetensors has no text, so `linlens embed` stores codes, and their values in the metadata."""
    with refusing_damage("safetensors"):
        return np.array(json.loads(values))[load_codes()]


def _npy_header(stream: IO[bytes], size: int, request: ReadRequest) -> tuple[tuple[int, ...], Any, np.dtype]:
    major, _ = np.lib.format.read_magic(stream)
    read = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    header = stream
    if major == 3:  # version 2 in UTF-8, for which NumPy has no public reader
        text = (
            stream.read(int.from_bytes(stream.read(4), "little")).decode().encode("ascii", "backslashreplace")
        )
        header = io.BytesIO(len(text).to_bytes(4, "little") + text)
    with warnings.catch_warnings(action="ignore"):
        shape, is_fortran, dtype = read(header)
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
        limits.require_unpacked_size(stream)
        shape = arrays["shape"].load().tolist()
        if max(shape) > limits.MAX_FEATURES:
            raise InputError(
                f"The matrix declares shape {shape}; the limit is {limits.MAX_FEATURES:,} a side."
            )
        matrix = sparse.load_npz(stream)
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)
        return sparse.csr_array(matrix)


def torch_arrays(content: Content, request: ReadRequest) -> Arrays:
    """Only tensors and plain values are unpickled."""
    try:
        import torch
    except ImportError as error:
        raise MissingExtraError.naming("torch", "Reading a file that torch saved") from error
    if tuple(map(int, torch.__version__.split(".")[:2])) < _SAFE_TORCH:
        raise InputError(
            f"In torch {torch.__version__}, a crafted file can run code even with weights_only=True; "
            "expected 2.10 or later. Upgrade torch, or save the tensors as safetensors."
        )
    is_zip = content.data[:2] == b"PK"
    with refusing_damage("torch"), content.stream() as stream, warnings.catch_warnings(action="ignore"):
        if is_zip:
            limits.require_unpacked_size(stream)
        is_large = is_zip and content.path is not None and len(content.data) > limits.STREAM_ABOVE_BYTES
        try:
            with torch.sparse.check_sparse_tensor_invariants():
                source = str(content.path) if is_large else stream
                saved = torch.load(source, map_location="cpu", weights_only=True, mmap=is_large)
        except pickle.UnpicklingError as error:
            raise InputError(
                "The file holds Python objects other than tensors, or is damaged. Loading those could run "
                "code, so they are refused. Save tensors only: torch.save({'X': features, 'y': labels}, "
                "path)."
            ) from error
        if not is_zip:
            note_trailing(len(content.data) - stream.tell(), "the first object that was saved", request)
        return {name or "X": LazyArray.of(array) for name, array in _leaves(saved, "", torch, 0)}


def _leaves(saved: Any, name: str, torch: Any, depth: int) -> Iterator[tuple[str, Any]]:
    """Tensors and lists of plain values, under names like "train.X"."""
    if isinstance(saved, torch.Tensor):
        yield name, _from_tensor(saved, torch)
        return
    if isinstance(saved, list | tuple) and saved:
        if all(isinstance(item, str) for item in saved) or all(
            isinstance(item, int | float) for item in saved
        ):
            yield name, np.array(saved)
            return
        are_rows = all(isinstance(item, torch.Tensor) and item.shape == saved[0].shape for item in saved)
        if are_rows and (saved[0].ndim <= 1 or (saved[0].ndim == 2 and len(saved[0]) == 1)):
            limits.require_memory(len(saved) * saved[0].numel() * saved[0].itemsize, "This list of tensors")
            yield name, _from_tensor(torch.cat(saved) if saved[0].ndim == 2 else torch.stack(saved), torch)
            return
        saved = dict(enumerate(saved))
    if isinstance(saved, Mapping) and depth < _DEEPEST_NESTING:
        for key, item in saved.items():
            yield from _leaves(item, f"{name}.{key}" if name else str(key), torch, depth + 1)


def _from_tensor(tensor: Any, torch: Any) -> Any:
    tensor = tensor.detach()
    if tensor.layout != torch.strided:
        entries = tensor.to_sparse_coo().coalesce()
        if max(entries.shape) > limits.MAX_FEATURES:
            raise InputError(f"A tensor declares shape {list(entries.shape)}, which is beyond the limit.")
        return sparse.csr_array((entries.values().double().numpy(), entries.indices().numpy()), entries.shape)
    if tensor.nbytes > tensor.untyped_storage().nbytes():
        limits.require_memory(tensor.nbytes, f"A tensor of shape {list(tensor.shape)}")
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(dtype_named("bfloat16"))
    is_float8 = tensor.is_floating_point() and tensor.element_size() == 1
    return (tensor.float() if is_float8 else tensor.dequantize() if tensor.is_quantized else tensor).numpy()
