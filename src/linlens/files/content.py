"""From a path or standard input to bytes, mapped or unpacked, and from bytes to lines."""

from __future__ import annotations

import bz2
import gzip
import importlib.util
import io
import lzma
import mmap
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import IO, Any

from linlens.errors import InputError
from linlens.files import limits
from linlens.files.request import ReadRequest, listed
from linlens.records.progress import report_progress

Bytes = bytes | mmap.mmap

CHUNK_BYTES = 1 << 24
HEAD_BYTES, _HEAD_LINES = 1 << 16, 200
_ZIP_END, _ZIP_END_BYTES = b"PK\x05\x06", 22

# A vector in one cell passes the csv module's limit of 128 kB at about 6,000 numbers. The limit belongs to
# an instance of the module, so we lift it on an instance of our own, and the user's stays as it is.
_csv_spec: Any = importlib.util.find_spec("_csv")
own_csv: Any = importlib.util.module_from_spec(_csv_spec)
_csv_spec.loader.exec_module(own_csv)
own_csv.field_size_limit(2**31 - 1)


@dataclass(frozen=True)
class Content:
    data: Bytes
    suffix: str = ""  # in lower case, and that of the inner file where one was unpacked
    path: Path | None = None  # set only if the file holds exactly `data`

    def __post_init__(self) -> None:
        if not len(self.data):
            raise InputError("The file is empty; expected rows of data. Check the export that wrote it.")

    def stream(self) -> IO[bytes]:
        return io.BytesIO(self.data) if self.path is None else self.path.open("rb")


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Put the file's name before every refusal."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from error.__cause__
    except OSError as error:
        raise InputError(f"{error.filename or name} cannot be read: {error.strerror or error}.") from error


@contextmanager
def refusing_damage(kind: str) -> Iterator[None]:
    """Other people's readers fail on a damaged file with every type of exception."""
    try:
        yield
    except (InputError, ImportError, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as error:  # a panic in Rust is not an Exception
        reason = (str(error).strip() or type(error).__name__).splitlines()[0][:200]
        raise InputError(
            f"This is not a whole {kind} file ({reason}). It may be damaged or cut short: "
            "copy or export it again."
        ) from error


def note_trailing(n_bytes: int, what: str, request: ReadRequest) -> None:
    if n_bytes > 0:
        request.note(
            f"left out {n_bytes:,} bytes after the end of {what}; if more rows were added to the file, save "
            "it again"
        )


def open_content(source: Path | IO[bytes], request: ReadRequest) -> Content:
    if not isinstance(source, Path):
        content = Content(_read_all(source))
    else:
        with source.open("rb") as file:
            if source.is_file() and source.stat().st_size:
                data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                content = Content(data, source.suffix.lower(), source)
            else:
                content = Content(_read_all(file), source.suffix.lower())
    return _unpacked(content, request)


def pieces(data: Bytes, size: int, start: int = 0) -> Iterator[slice]:
    """Spans of whole lines, of about `size` bytes each, with progress."""
    while start < len(data):
        end = data.find(b"\n", start + size) + 1 or len(data)
        yield slice(start, end)
        report_progress("reading", end, len(data))
        start = end


def split_lines(data: bytes) -> list[str]:
    """Unlike `str.splitlines`, this leaves form feeds and Unicode's separators inside their line."""
    return data.decode(errors="replace").replace("\r\n", "\n").removesuffix("\n").split("\n")


def line_batches(data: Bytes) -> Iterator[tuple[int, list[str]]]:
    """A few megabytes of lines at a time, with the number of the first."""
    first = 1
    for span in pieces(data, 1 << 22):
        yield first, (lines := split_lines(data[span]))
        first += len(lines)


def numbered_lines(data: Bytes) -> Iterator[tuple[int, str]]:
    return chain.from_iterable(enumerate(lines, first) for first, lines in line_batches(data))


def head_lines(data: Bytes) -> list[str]:
    """The first whole lines: at least a few, however long they are."""
    end = 0
    for count in range(_HEAD_LINES):
        end = data.find(b"\n", end) + 1 or len(data)
        if end == len(data) or (count >= 20 and end > 4 * HEAD_BYTES):
            break
    return split_lines(data[:end])


def _open_zstandard(packed: IO[bytes]) -> Any:
    import pyarrow as pa

    return pa.CompressedInputStream(packed, "zstd")


_COMPRESSIONS: dict[bytes, tuple[str, Callable[[IO[bytes]], Any]]] = {
    b"\x1f\x8b": ("gzip", gzip.open),
    b"\xfd7zXZ\0": ("xz", lzma.open),
    b"\x28\xb5\x2f\xfd": ("Zstandard", _open_zstandard),
    **{b"BZh%d1AY&SY" % level: ("bzip2", bz2.open) for level in range(1, 10)},
}


def _unpacked(content: Content, request: ReadRequest) -> Content:
    head = content.data[:10]
    for magic, (kind, unpack) in _COMPRESSIONS.items():
        # The first bytes of a safetensors file are a length, which can look like anything.
        if head.startswith(magic) and head[4:9] != b"\0\0\0\0{":
            with refusing_damage(kind), content.stream() as packed, unpack(packed) as stream:
                data = _read_all(stream, lambda: packed.tell() / len(content.data))
            return Content(data, Path(content.path.stem).suffix.lower() if content.path else "")
    return _only_member(content, request) if head.startswith(b"PK\x03\x04") else content


def _only_member(content: Content, request: ReadRequest) -> Content:
    """A zipped file. An .npz, a .pt and a workbook are zip archives too, and are left as they are."""
    with refusing_damage("zip"), content.stream() as stream, zipfile.ZipFile(stream) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX/" not in name]
        end = content.data.rfind(_ZIP_END) + _ZIP_END_BYTES + len(archive.comment)
        note_trailing(len(content.data) - end, "the archive", request)
        if any(name.endswith((".npy", "data.pkl", "[Content_Types].xml", "mimetype")) for name in names):
            return content
        if len(names) != 1 and request.key not in names:
            raise InputError(f"The archive holds {listed(names)}; expected one file. Choose it with --key.")
        member = archive.getinfo(request.key if request.key in names else names[0])
        limits.require_memory(member.file_size, "Unpacked, this archive")
        return Content(archive.read(member), PurePosixPath(member.filename).suffix.lower())


def _read_all(stream: IO[bytes], share_read: Callable[[], float] = lambda: 1.0) -> bytes:
    """Compressed streams declare no size, so it is projected from the share that has been unpacked."""
    whole = io.BytesIO()
    while chunk := stream.read(CHUNK_BYTES):
        whole.write(chunk)
        share = share_read()
        if whole.tell() > limits.STREAM_ABOVE_BYTES:
            limits.require_memory(whole.tell() / share, "Unpacked, this file")
        report_progress("unpacking", share, 1.0)
    report_progress("unpacking", 1.0, 1.0)
    return whole.getvalue()
