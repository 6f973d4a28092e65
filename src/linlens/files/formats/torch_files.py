"""Named arrays out of what `torch.save` wrote. Only tensors and plain values are unpickled."""

from __future__ import annotations

import pickle
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from linlens.errors import InputError, MissingExtraError
from linlens.files import limits
from linlens.files.content import Content, refusing_damage
from linlens.files.formats.array_files import Arrays, Stored
from linlens.files.request import ReadRequest
from linlens.rows.arrays import dtype_named

_DEEPEST_NESTING = 8


def torch_arrays(content: Content, request: ReadRequest) -> Arrays:
    try:
        import torch
    except ImportError as error:
        raise MissingExtraError.naming("torch", "Reading a file that torch saved") from error
    is_zip = content.data[:2] == b"PK"
    with refusing_damage("torch"), content.stream() as stream, warnings.catch_warnings(action="ignore"):
        if is_zip:
            limits.require_unpacked_size(zipfile.ZipFile(stream))
            stream.seek(0)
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
        return {name or "X": Stored.of(array) for name, array in _leaves(saved, "", torch, 0)}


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
            limits.require_memory(
                len(saved) * saved[0].numel() * saved[0].element_size(), "This list of tensors"
            )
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
    if tensor.numel() * tensor.element_size() > tensor.untyped_storage().nbytes():
        limits.require_memory(
            tensor.numel() * tensor.element_size(), f"A tensor of shape {list(tensor.shape)}"
        )
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(dtype_named("bfloat16"))
    is_float8 = tensor.is_floating_point() and tensor.element_size() == 1
    return (tensor.float() if is_float8 else tensor.dequantize() if tensor.is_quantized else tensor).numpy()
