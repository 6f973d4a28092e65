"""A text file's bytes as UTF-8, whatever its encoding and line ends."""

from __future__ import annotations

import codecs

import numpy as np

from linlens.errors import InputError
from linlens.files import limits
from linlens.files.content import CHUNK_BYTES, HEAD_BYTES, Bytes
from linlens.files.request import ReadRequest

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def as_utf8(data: Bytes, request: ReadRequest) -> Bytes:
    """Valid UTF-8 without a byte-order mark. A file that is so already is not copied."""
    encoding = request.encoding or _wide_encoding(data[:HEAD_BYTES])
    if encoding is None and _is_binary(data[:HEAD_BYTES]):
        raise InputError(
            "The file holds binary data of an unknown kind; expected text, .npy, .npz, safetensors, .pt, "
            "Parquet, Arrow or .xlsx. Export it in one of those."
        )
    limits.require_memory(len(data), "This text file")
    if encoding is None and not _is_utf8(data):
        encoding = request.like.encoding if request.like else None
        if encoding is None:
            request.note("not valid UTF-8, so it was read as Windows-1252; --encoding names another")
            data = str(data, "utf-8", "linlens-cp1252").encode()
    if encoding is not None:
        data = _recoded(data, encoding)
    start = 0
    while data[start : start + 3] == codecs.BOM_UTF8:
        start += 3
    end = len(data) - (data[-1:] == b"\x1a")  # the end-of-file mark of DOS
    if end - start < len(data):
        data = data[start:end]
    head = data[:HEAD_BYTES]
    if head.count(b"\r") > 2 * head.count(b"\n"):
        data = data[:].replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data


def _wide_encoding(head: bytes) -> str | None:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if head.startswith(mark):
            return encoding
    # Digits and separators in UTF-16 have a zero in every other byte.
    for zeros, others, encoding in ((head[1::2], head[::2], "le"), (head[::2], head[1::2], "be")):
        if zeros.count(0) > len(zeros) // 2 and others.count(0) <= len(others) // 100:
            return f"utf-16-{encoding}"
    return None


def _is_binary(head: bytes) -> bool:
    """A stray zero or escape in scraped text does not count."""
    controls = len(head) - len(head.translate(None, bytes(range(9))))
    return controls > 1 + len(head) // 200


def _is_utf8(data: Bytes) -> bool:
    if np.frombuffer(data, np.uint8).max() < 128:
        return True
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for start in range(0, len(data), CHUNK_BYTES):
            decoder.decode(data[start : start + CHUNK_BYTES], final=start + CHUNK_BYTES >= len(data))
    except UnicodeDecodeError:
        return False
    return True


def _recoded(data: Bytes, encoding: str) -> bytes:
    try:
        return str(data, encoding).encode()
    except LookupError:
        raise InputError(f"--encoding {encoding} is unknown; expected a name like utf-8 or cp1252.") from None
    except UnicodeError as error:
        raise InputError(
            f"The file is not valid {encoding} ({error}). Name another with --encoding."
        ) from None


def _as_cp1252(error: UnicodeError) -> tuple[str, int]:
    """Only the bytes that are not UTF-8, since files that were joined hold both encodings."""
    assert isinstance(error, UnicodeDecodeError)
    byte = error.object[error.start : error.start + 1]
    return byte.decode("cp1252", "ignore") or byte.decode("latin-1"), error.start + 1


codecs.register_error("linlens-cp1252", _as_cp1252)
