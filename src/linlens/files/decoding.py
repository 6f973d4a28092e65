"""A text file's bytes as UTF-8, whatever its encoding and line ends."""

from __future__ import annotations

import codecs
import json
import re

from linlens.errors import InputError
from linlens.files import limits
from linlens.files.content import HEAD_BYTES, Bytes
from linlens.files.request import ReadRequest
from linlens.records.text import counted

# "surrogateescape" gives each byte that is not UTF-8 one of these codes.
_LINE_WITH_STRAY_BYTE = re.compile("(?<![^\r\n])[^\r\n\udc80-\udcff]*+[\udc80-\udcff][^\r\n]*")


def as_utf8(data: Bytes, request: ReadRequest) -> Bytes:
    """Valid UTF-8 without a byte-order mark. A file that is so already stays mapped."""
    limits.require_memory(len(data), "This text file")
    # UTF-16 and UTF-32 show by their byte-order mark, or by their zeros.
    encoding = request.encoding or json.detect_encoding(data[:4]).removesuffix("-sig")
    try:
        text = str(data, encoding)
    except LookupError:
        raise InputError(f"--encoding {encoding} is unknown; expected a name like utf-8 or cp1252.") from None
    except UnicodeError as error:
        if request.encoding or encoding != "utf-8":
            raise InputError(
                f"The file is not valid {encoding} ({error}); it may be damaged, or hold binary data. Name "
                "its encoding with --encoding."
            ) from None
        if request.like and request.like.encoding:
            return as_utf8(data, ReadRequest(encoding=request.like.encoding))
        data = _mended(data, request)
    else:
        data = data if encoding == "utf-8" else text.encode()
    if not request.encoding and encoding.endswith(("-le", "-be")):
        request.note(f"took the text for {encoding.upper()}; --encoding names another")
    return _plain(data, request)


def _mended(data: Bytes, request: ReadRequest) -> bytes:
    """The lines that are not UTF-8 are read as Windows-1252, and ftfy restores any UTF-8 within them."""
    import ftfy

    def mended(line: re.Match[str]) -> str:
        western = line[0].encode(errors="surrogateescape").decode("sloppy-windows-1252")
        return ftfy.fix_encoding(western, restore_byte_a0=False)

    text, count = _LINE_WITH_STRAY_BYTE.subn(mended, str(data, "utf-8", "surrogateescape"))
    request.note(f"took {counted(count, 'line')} for Windows-1252, not UTF-8; --encoding names another")
    return text.encode()


def _plain(data: Bytes, request: ReadRequest) -> Bytes:
    """Without byte-order marks, the end-of-file mark of DOS, and the line ends of old Macs."""
    start, end = 0, len(data) - (data[-1:] == b"\x1a")
    while data[start : start + 3] == codecs.BOM_UTF8:
        start += 3
    if end - start < len(data):
        data = data[start:end]
    # Files that were joined each bring their mark. The search for one byte is much the faster.
    if data.find(codecs.BOM_UTF8[:1]) >= 0 and data.find(b"\n" + codecs.BOM_UTF8) >= 0:
        data = data[:].replace(b"\n" + codecs.BOM_UTF8, b"\n")
    head = data[:HEAD_BYTES]
    # A stray zero or escape in scraped text does not make it binary.
    controls = len(head) - len(head.translate(None, bytes(range(9))))
    if not request.encoding and controls > 1 + len(head) // 200:
        raise InputError(
            "The file holds damaged text or binary data of an unknown kind; expected text, .npy, .npz, "
            "safetensors, .pt, Parquet, Arrow or .xlsx. Export it in one of those, or name its encoding with "
            "--encoding."
        )
    if head.count(b"\r") > 2 * head.count(b"\n"):
        data = data[:].replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data
