"""Sizes that are refused before anything is allocated."""

from __future__ import annotations

import zipfile
from typing import IO

from linlens.errors import InputError
from linlens.records.text import size_in_words
from linlens.rows.memory import memory_limit

# Five times the widest public LIBSVM set. One weight vector of this width already takes 2 GiB.
MAX_FEATURES = 2**28
# Binary files and folders above this size stay on disk and are read in blocks.
STREAM_ABOVE_BYTES = 2**28

# What is read must leave room for a working copy.
_SHARE_OF_MEMORY = 0.5

_USE_A_STREAMED_FORMAT = (
    "Save the features as .npy, safetensors or Parquet, which are read from disk in blocks."
)


def memory_budget() -> int:
    """The most bytes that one file may take in memory: half of what the machine or its container has."""
    return int(memory_limit() * _SHARE_OF_MEMORY)


def require_memory(n_bytes: float, what: str, advice: str = _USE_A_STREAMED_FORMAT) -> None:
    if n_bytes > STREAM_ABOVE_BYTES and n_bytes > (budget := memory_budget()):
        raise InputError(
            f"{what} would take {size_in_words(n_bytes)}; the limit is {size_in_words(budget)}, "
            f"half of this machine's memory. {advice}"
        )


def require_unpacked_size(archive: IO[bytes]) -> None:
    """A zip reader stops at each member's declared size, so the declarations can be trusted."""
    packed = [one for one in zipfile.ZipFile(archive).infolist() if one.compress_type != zipfile.ZIP_STORED]
    require_memory(sum(member.file_size for member in packed), "Unpacked, this archive")
    archive.seek(0)
