"""Tell a file's format, by its content first, and hand it to the reader of that format.

Readers are imported when they are needed, so that an .npy file does not wait for Polars and Arrow.
"""

from __future__ import annotations

import re
import zipfile
from dataclasses import replace
from typing import TYPE_CHECKING

from linlens.errors import InputError
from linlens.files.content import Bytes, Content, head_lines, refusing_damage
from linlens.files.decoding import as_utf8
from linlens.files.formats import array_files as containers
from linlens.files.formats.array_roles import parse_arrays
from linlens.files.formats.torch_files import torch_arrays
from linlens.files.parsed import Parsed
from linlens.files.request import ReadRequest, quoted

if TYPE_CHECKING:
    from linlens.files.tables.table import FileTable

ARRAY_READERS = {
    "npy": containers.npy_arrays,
    "npz": containers.npz_arrays,
    "safetensors": containers.safetensors_arrays,
    "torch": torch_arrays,
}
TABLE_FORMATS = ("table", "jsonl", "parquet", "arrow", "workbook")
TEXT_FORMATS = ("table", "jsonl", "libsvm", "word-vectors", "label-text", "conllu")

_BY_MAGIC = {
    b"\x93NUMPY": "npy",
    b"PAR1": "parquet",
    b"ARROW1": "arrow",
    b"\xff\xff\xff\xff": "arrow",
    b"\xd0\xcf\x11\xe0": "workbook",
    b"PK\x05\x06": "npz",
    b"\x80\x02\x8a\x0a": "torch",
}
_REFUSED = {
    rb"\x80[\x02-\x05]": "a pickle, which could run code when loaded. Save it as .npz or Parquet",
    rb"\x89HDF": "HDF5, which is not supported. Save the array as .npy",
    rb"[0-9]+ [0-9]+\n[^ \n]+ .{0,400}?[\x00-\x08]": "binary word2vec. Save it as text, with binary=False",
    rb"(?i)\s*(<!doctype html|<html|<\?xml)": "a web page or XML. Download the data itself, as CSV",
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the file itself: git lfs pull",
}
_BINARY_SUFFIXES = (".npy", ".npz", ".safetensors", ".pt", ".pth", ".parquet", ".arrow", ".feather", ".xlsx")
_LIBSVM_SUFFIXES = (".svm", ".libsvm", ".svmlight")
_LIBSVM_LINE = re.compile(
    r"\s*(?:[^\s:]+\s+)?(?:(?:qid:\S+|-?[0-9]+:(?:[-+.0-9e]+|-?nan|-?inf))(?:\s+|$))+", re.IGNORECASE
)
_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_JSON_START = re.compile(r'\s*(?:\{\s*(?:"|$)|\[\s*(?:[\[{]|$)|\[[-+.0-9eE]+(?:, ?[-+.0-9eE]+)+\]\s*$)')
_CONLLU_LINE = re.compile(r"[0-9]+(?:[-.][0-9]+)?(?:\t[^\t]+){9}")


def identify(content: Content, request: ReadRequest) -> tuple[str, Content]:
    """The format's name. Text comes back as UTF-8."""
    kind = binary_format(content)
    if kind is not None:
        return kind, content
    data = as_utf8(content.data, request)
    if not len(data):
        raise InputError("The file is empty; expected rows of data. Check the export that wrote it.")
    return request.format or _text_format(data, content.suffix, request), Content(data, content.suffix)


def parse(kind: str, content: Content, request: ReadRequest, *, labels_elsewhere: bool) -> Parsed:
    if kind in ARRAY_READERS:
        return parse_arrays(ARRAY_READERS[kind](content, request), request, labels_elsewhere=labels_elsewhere)
    from linlens.files.formats import columnar, libsvm, word_vectors
    from linlens.files.formats import labelled_text as texts
    from linlens.files.tables import feature_matrix as features

    if kind == "parquet" and content.path and (streamed := columnar.stream_parquet([content.path], request)):
        return streamed
    if kind in TABLE_FORMATS:
        table, key = read_table(kind, content, request)
        parsed = features.parse_table(table, request)
        parsed.choices = replace(parsed.choices, key=key)
        return parsed
    if request.picks_columns:
        raise InputError(
            f"A {kind} file has no columns for --features, --drop or --one-hot. Leave those out."
        )
    readers = {
        "libsvm": libsvm.read_libsvm,
        "word-vectors": word_vectors.read_word_vectors,
        "label-text": texts.read_label_text,
        "conllu": texts.read_conllu,
    }
    return readers[kind](content.data, request)


def read_table(kind: str, content: Content, request: ReadRequest) -> tuple[FileTable, str | None]:
    """The table, and the name of its sheet if it has one."""
    from linlens.files.formats import columnar, delimited, json_rows

    if kind == "workbook":
        from linlens.files.formats.workbook import read_workbook

        return read_workbook(content, request)
    if kind == "table":
        return delimited.read_delimited(content.data, content.suffix, request), None
    if kind == "jsonl":
        return json_rows.read_json(content.data, content.suffix, request), None
    return (columnar.read_parquet if kind == "parquet" else columnar.read_arrow)(content), None


def binary_format(content: Content) -> str | None:
    head = content.data[:1024]
    if head[8:9] == b"{" and head[5:8] == b"\0\0\0":
        return "safetensors"
    for magic, kind in _BY_MAGIC.items():
        if head.startswith(magic) and (kind != "parquet" or b"\0" in head):
            return kind
    if head.startswith(b"PK\x03\x04"):
        with refusing_damage("zip"), content.stream() as stream:
            names = zipfile.ZipFile(stream).namelist()
        if any(name.endswith("data.pkl") for name in names):
            return "torch"
        return "npz" if any(name.endswith(".npy") for name in names) else "workbook"
    for pattern, what in _REFUSED.items():
        if re.match(pattern, head, re.DOTALL):
            raise InputError(f"This is {what}.")
    if content.suffix in _BINARY_SUFFIXES and (b"\0" in head or not head.isascii() or b"\n" not in head):
        raise InputError(
            f"This does not begin as a {content.suffix} file does. It may be damaged: copy or export it "
            "again."
        )
    return None


def _text_format(data: Bytes, suffix: str, request: ReadRequest) -> str:
    from linlens.files.formats.text_detection import separator_of
    from linlens.files.formats.word_vectors import HEADER

    lines = [line for line in head_lines(data) if line.strip() and not line.startswith("```")]
    content = [line for line in lines if not line.lstrip().startswith("#")]
    if suffix in (".jsonl", ".ndjson", ".json") or (lines and _JSON_START.match(lines[0])):
        return "jsonl"
    if request.separator is not None or not lines:
        return "table"
    if suffix == ".conllu" or (
        content and all(_CONLLU_LINE.fullmatch(line) for line in content[:5]) and "\t_" in content[0]
    ):
        return "conllu"
    if suffix in _LIBSVM_SUFFIXES or _is_libsvm(content):
        return "libsvm"
    if suffix in (".csv", ".tsv", ".tab") or request.header is not None:
        return "table"
    header = HEADER.fullmatch(lines[0])
    if suffix == ".vec" or (header and len(lines) > 1 and len(lines[1].split()) > 2):
        return "word-vectors"
    if separator_of(lines, spaces=False) and not _are_sentences(lines):
        return "table"
    return _spaced_format(lines, request)


def _is_libsvm(lines: list[str]) -> bool:
    """A row of zeros is only a label, so those lines count neither way."""
    bare = [line.partition("#")[0] for line in lines]
    telling = [line for line in bare if not _NUMBER.fullmatch(line.strip())]
    return 2 * sum(_LIBSVM_LINE.fullmatch(line) is not None for line in telling) > len(telling)


def _are_sentences(lines: list[str]) -> bool:
    """A few `label text` lines may each happen to hold one comma."""
    return len(lines) < 20 and all(re.match(r"[^\s,;|]+ [^\t]*\s[^\t]*$", line) for line in lines)


def _spaced_format(lines: list[str], request: ReadRequest) -> str:
    from linlens.files.formats.text_detection import separator_of

    rows = [line.split() for line in lines]
    firsts = [row[0] for row in rows]
    are_vectors = [len(row) > 2 and all(map(_NUMBER.fullmatch, row[1:])) for row in rows]
    are_words = len(set(firsts)) > 0.9 * len(firsts) and not all(map(_NUMBER.fullmatch, firsts))
    if are_words and are_vectors[0] and sum(are_vectors) > len(rows) / 2 and request.label is None:
        return "word-vectors"
    separator = separator_of(lines)
    if (separator == " " and not request.text) or all(len(row) == 1 for row in rows):
        return "table"
    are_labels = 2 * len(set(firsts)) <= len(firsts) or all(
        re.fullmatch(r"[-+]?[0-9]+|__label__.+", one) for one in firsts
    )
    is_prose = any(line[0].isspace() for line in lines) or 2 * sum(len(row) > 1 for row in rows) < len(rows)
    if (are_labels and not is_prose) or (request.text and len(rows) < 20 and separator in (None, " ")):
        return "label-text"
    if separator is not None or request.field_names:
        return "table"
    raise InputError(
        f"The file begins {quoted(lines[0], 60)}, which is no table, LIBSVM, word vectors, 'label text' "
        "lines or CoNLL-U that could be recognised. If it is one of those, name it with --format or "
        "--separator."
    )
