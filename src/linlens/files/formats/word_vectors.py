"""word2vec and GloVe text: a word and its numbers on each line, perhaps below a line "count width"."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linlens.errors import InputError
from linlens.files.content import Bytes, head_lines, line_batches
from linlens.files.parsed import Field, Parsed
from linlens.files.request import ReadRequest, quoted
from linlens.files.tables.arrow_cells import FLOAT, TEXT, contains, mask, replaced, to_floats
from linlens.records.text import counted

HEADER = re.compile(r"\s*([0-9]{1,30})[ \t]+([0-9]{1,30})\s*")


def read_word_vectors(data: Bytes, request: ReadRequest) -> Parsed:
    head = head_lines(data)
    header = HEADER.fullmatch(head[0])
    widths = sorted(
        len(re.split("[ \t]+", line.strip(" \t"))) - 1 for line in head[bool(header) :] if line.strip()
    )
    width = int(header[2]) if header else widths[len(widths) // 2] if widths else 0
    if not 0 < width < len(data):
        raise InputError(
            f"The file of {len(data):,} bytes cannot hold vectors of {width:,} numbers. Check its first line."
        )
    parts = [_parse(batch, first, width, bool(header)) for first, batch in line_batches(data)]
    lines, words, X = (np.concatenate(part) for part in zip(*parts, strict=True))
    if not len(X) or (header and int(header[1]) != len(X)):
        raise InputError(
            f"The first line declares {quoted(head[0])} words and numbers, but {counted(len(X), 'word')} "
            "follow. If the file was shortened on purpose, correct or remove that line."
        )
    parsed = Parsed(X, len(X), fields={"word": Field("word", pa.array(words, TEXT))}, texts=words.tolist())
    parsed.lack = lambda name: "word vectors have only 'word'. --format table reads the file as columns."
    parsed.describe_cell = lambda row, feature: f"Line {lines[row]}, number {feature}, is {X[row, feature]}"
    return parsed


def _parse(lines: list[str], first_line: int, width: int, has_header: bool) -> tuple[np.ndarray, ...]:
    """The number, the word and the vector of each line that is not blank."""
    text = pc.utf8_rtrim(replaced(pa.array(lines, TEXT), "\t| {2,}", " "), " ")
    numbers = first_line + np.arange(len(lines))
    is_row = mask(pc.not_equal(text, "")) & (numbers > has_header)
    text, numbers = text.filter(is_row), numbers[is_row]
    # The numbers are counted from the end of a line, since a few of GloVe's words hold spaces.
    cells = pc.split_pattern(text, " ", max_splits=width, reverse=True)
    words, vectors = pc.list_element(cells, 0), pc.list_slice(cells, 1)
    values = to_floats(vectors.flatten())
    is_bad = (np.asarray(vectors.value_lengths()) < width) | contains(words, f" {FLOAT}$")
    if values.null_count:
        is_bad[np.asarray(vectors.value_parent_indices().filter(values.is_null()))] = True
    if is_bad.any():
        raise InputError(
            f"Line {numbers[is_bad.argmax()]} is {quoted(text[is_bad.argmax()])}; expected a word and "
            f"{counted(width, 'number')}. Correct the line, or name another format with --format."
        )
    return numbers, np.asarray(words), np.asarray(values).reshape(-1, width)
