"""Tell a file's format, by its content first, and hand it to the reader of that format.

Readers are imported when they are needed, so that an .npy file does not wait for Arrow.
"""

from __future__ import annotations

import zipfile
from pathlib import Path
from typing import IO, TYPE_CHECKING

from linlens.errors import InputError
from linlens.files.content import Content, open_content, refusing_damage
from linlens.files.formats import array_files
from linlens.files.formats.array_roles import parse_arrays
from linlens.files.formats.hdf5 import hdf5_arrays
from linlens.files.formats.unsupported import refuse_known_format
from linlens.files.parsed import Parsed
from linlens.files.request import ReadRequest
from linlens.files.shard_lists import BINARY_SUFFIXES

if TYPE_CHECKING:
    from linlens.files.tables.table import Table

ARRAY_READERS = {
    "npy": array_files.npy_arrays,
    "npz": array_files.npz_arrays,
    "safetensors": array_files.safetensors_arrays,
    "torch": array_files.torch_arrays,
    "hdf5": hdf5_arrays,
}
TABLE_FORMATS = ("table", "jsonl", "parquet", "arrow", "workbook", "arff")
TEXT_FORMATS = ("table", "jsonl", "libsvm", "word-vectors", "label-text", "conllu", "conll", "arff")

_BY_MAGIC = {
    b"\x93NUMPY": "npy",
    b"PAR1": "parquet",
    b"\x89HDF\r\n": "hdf5",
    b"ARROW1": "arrow",
    b"\xff\xff\xff\xff": "arrow",
    b"\xd0\xcf\x11\xe0": "workbook",
    b"PK\x05\x06": "npz",
    b"\x80\x02\x8a\x0a": "torch",
}


def parse_file(source: Path | IO[bytes], request: ReadRequest) -> tuple[str, Parsed]:
    """The format's name, and what the file holds."""
    kind, content = identify(source, request)
    if kind in ARRAY_READERS:
        parsed = parse_arrays(ARRAY_READERS[kind](content, request), request)
    else:
        parsed = _parse_rows(kind, content, request)
    if request.text and parsed.texts is None:
        raise InputError(
            f"This is a {kind} file of numbers; expected texts. Give a table with a column of text."
        )
    return kind, parsed


def identify(source: Path | IO[bytes], request: ReadRequest) -> tuple[str, Content]:
    """The format's name. Text comes back as UTF-8."""
    content = open_content(source, request)
    if kind := binary_format(content):
        return kind, content
    from linlens.files.decoding import as_utf8
    from linlens.files.formats.text_detection import text_format

    content = Content(as_utf8(content.data, request), content.suffix)
    return request.format or text_format(content.data, content.suffix, request), content


def _parse_rows(kind: str, content: Content, request: ReadRequest) -> Parsed:
    from linlens.files.formats import labelled_text, libsvm, word_vectors

    if kind == "parquet" and content.path:
        from linlens.files.formats.columnar import stream_parquet

        if streamed := stream_parquet([content.path], request):
            return streamed
    if kind in TABLE_FORMATS:
        from linlens.files.tables.feature_matrix import parse_table

        return parse_table(read_table(kind, content, request), request)
    if request.picks_columns:
        raise InputError(
            f"A {kind} file has no columns for --features, --drop or --one-hot. Leave those out."
        )
    readers = {
        "libsvm": libsvm.read_libsvm,
        "word-vectors": word_vectors.read_word_vectors,
        "label-text": labelled_text.read_label_text,
        "conll": labelled_text.read_conll,
        "conllu": labelled_text.read_conllu,
    }
    return readers[kind](content.data, request)


def read_table(kind: str, content: Content, request: ReadRequest) -> Table:
    from linlens.files.formats import arff, columnar, delimited, json_rows, workbook

    readers = {
        "table": delimited.read_delimited,
        "arff": arff.read_arff,
        "jsonl": json_rows.read_json,
        "parquet": columnar.read_parquet,
        "arrow": columnar.read_arrow,
        "workbook": workbook.read_workbook,
    }
    return readers[kind](content, request)


def binary_format(content: Content) -> str | None:
    head = content.data[:1024]
    if head[8:9] == b"{" and head[5:8] == b"\0\0\0":
        return "safetensors"
    for magic, kind in _BY_MAGIC.items():
        if head.startswith(magic) and (kind != "parquet" or b"\0" in head):
            return kind
    if head.startswith(b"PK\x03\x04"):
        with refusing_damage("zip"), content.stream() as stream:
            members = zipfile.ZipFile(stream).infolist()
        if start := min((member.header_offset for member in members), default=0):
            raise InputError(
                f"The archive begins after {start:,} bytes of another, as when a file is saved to twice; "
                "only the last could be read. Save each to a file of its own, and name their folder."
            )
        names = [member.filename for member in members]
        if any(name.endswith("data.pkl") for name in names):
            return "torch"
        if any(name.endswith(".npy") for name in names):
            return "npz"
        refuse_known_format(b"", content.suffix)
        return "workbook"
    refuse_known_format(head, content.suffix)
    if head[512:518] == b"\x89HDF\r\n":  # after a block of the user's own, which MATLAB's files have too
        return "hdf5"
    is_text = b"\0" not in head and head.isascii() and b"\n" in head
    if content.suffix in (*BINARY_SUFFIXES, ".xlsx") and not is_text:
        raise InputError(
            f"This does not begin as a {content.suffix} file does. It may be damaged: copy or export it "
            "again."
        )
    return None
