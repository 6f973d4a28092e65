"""The datasets of an HDF5 file, under names like "train/X". Large ones stay on disk."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from linlens.errors import InputError, MissingExtraError
from linlens.files import limits
from linlens.files.content import Content, note_trailing, refusing_damage
from linlens.files.formats.array_files import Arrays, LazyArray
from linlens.files.request import ReadRequest, listed, quoted
from linlens.rows.storage.shards import Shards

_BATCH_VALUES = 1 << 22
# The groups in which AnnData keeps a sparse matrix.
_SPARSE_TYPES = {"csr_matrix": sparse.csr_array, "csc_matrix": sparse.csc_array}


@dataclass(frozen=True)
class ChunkedPiece:
    """The rows `start:stop` of a chunked dataset, decoded a batch at a time."""

    path: Path
    key: str
    row_shape: tuple[int, ...]
    dtype: np.dtype
    start: int
    stop: int

    @property
    def name(self) -> str:
        return str(self.path)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.stop - self.start, *self.row_shape)

    def batches(self) -> Iterator[np.ndarray]:
        with _opened(self.path) as file:
            dataset = file[self.key]
            step = max(_BATCH_VALUES // math.prod(self.row_shape) // dataset.chunks[0], 1) * dataset.chunks[0]
            for start in range(self.start, self.stop, step):
                yield dataset[start : min(start + step, self.stop)]

    def split(self, most_rows: int) -> list[ChunkedPiece]:
        starts = range(self.start, self.stop, most_rows)
        return [replace(self, start=start, stop=min(start + most_rows, self.stop)) for start in starts]


def hdf5_arrays(content: Content, request: ReadRequest) -> Arrays:
    arrays: Arrays = {}
    elsewhere = []

    def visit(name: str, item: Any) -> None:
        encoding = str(item.attrs.get("encoding-type"))
        if "pandas_type" in item.attrs:
            raise InputError(
                "This is a pandas HDFStore. Open it with pandas.read_hdf, and save it as Parquet."
            )
        if name.rpartition("/")[0] in arrays:
            return
        if encoding in _SPARSE_TYPES:
            shape, dtype = tuple(item.attrs["shape"].tolist()), item["data"].dtype
        elif encoding == "categorical":
            shape, dtype = item["codes"].shape, np.dtype(str)
        elif getattr(item, "shape", None) is None:
            return
        elif item.is_virtual or item.external:
            elsewhere.append(name)
            return
        else:
            shape, dtype = item.shape, np.dtype(str) if _is_words(item) else item.dtype
        arrays[name] = LazyArray(shape, dtype, partial(_load, content, name, request))

    def visit_link(name: str, link: Any) -> None:
        if hasattr(link, "filename"):
            elsewhere.append(name)

    with _opened(content) as file:
        file.visititems(visit)
        file.visititems_links(visit_link)
        note_trailing(len(content.data) - _declared_end(content, file), "the HDF5 data", request)
    if elsewhere:
        request.note(f"left out {listed(elsewhere)}, whose values lie in other files")
    return arrays


@contextmanager
def _opened(source: Content | Path) -> Iterator[Any]:
    try:
        import h5py
    except ImportError as error:
        raise MissingExtraError.naming("hdf5", "Reading an HDF5 file") from error
    place = source if isinstance(source, Path) else source.path or source.stream()
    with refusing_damage("HDF5"), h5py.File(place, "r") as file:
        yield file


def _declared_end(content: Content, file: Any) -> int:
    """The superblock's third address, which follows more fields in its versions 0 and 1 than later."""
    start, size = file.userblock_size, file.id.get_create_plist().get_sizes()[0]
    at = start + {0: 24, 1: 28}.get(content.data[start + 8], 12) + 2 * size
    return int.from_bytes(content.data[at : at + size], "little")


def _chunk_count(dataset: Any) -> int:
    return math.prod(-(-size // step) for size, step in zip(dataset.shape, dataset.chunks, strict=True))


def _is_words(dataset: Any) -> bool:
    import h5py

    return bool(h5py.check_string_dtype(dataset.dtype) or h5py.check_enum_dtype(dataset.dtype))


def _load(content: Content, name: str, request: ReadRequest) -> Any:
    with _opened(content) as file:
        item = file[name]
        encoding = str(item.attrs.get("encoding-type"))
        if encoding in _SPARSE_TYPES:
            parts = tuple(_values(item[part]) for part in ("data", "indices", "indptr"))
            matrix = _SPARSE_TYPES[encoding](parts, tuple(item.attrs["shape"].tolist()))
            matrix.check_format(full_check=True)
            return sparse.csr_array(matrix)
        if encoding == "categorical":  # the code -1 is a gap
            return np.append(_values(item["categories"]).astype(str), "")[_values(item["codes"])]
        if item.size and not item.id.get_storage_size():
            raise InputError(f"{quoted(name)} was created and never written. Run the export again.")
        if item.chunks and (unwritten := _chunk_count(item) - item.id.get_num_chunks()) > 0:
            request.note(
                f"{unwritten:,} of the {_chunk_count(item):,} chunks of {quoted(name)} were never written, "
                f"and read as {item.fillvalue}; check that the export ran to its end"
            )
        is_large = item.nbytes > limits.STREAM_ABOVE_BYTES and item.ndim > 1 and not _is_words(item)
        if content.path is None or not is_large or item.dtype.kind not in "fiu":
            return _values(item)
        if item.chunks is None:
            return np.memmap(content.path, item.dtype, "r", item.id.get_offset(), item.shape)
        dtype = item.dtype.newbyteorder("=")
        return Shards([ChunkedPiece(content.path.absolute(), name, item.shape[1:], dtype, 0, len(item))])


def _values(dataset: Any) -> np.ndarray:
    import h5py

    limits.require_memory(dataset.nbytes, f"The dataset {quoted(dataset.name)}")
    if h5py.check_string_dtype(dataset.dtype):
        return np.array(dataset.asstr("utf-8", "backslashreplace")[()], str)
    if members := h5py.check_enum_dtype(dataset.dtype):
        return np.vectorize({code: name for name, code in members.items()}.__getitem__, [str])(dataset[()])
    if dataset.dtype.hasobject:
        raise InputError(
            f"{quoted(dataset.name)} holds rows of varying length, or references; expected an array. Pool or "
            "pad the rows first."
        )
    return np.asarray(dataset[()])
