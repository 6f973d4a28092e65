"""word2vec and GloVe text: a word and its numbers on each line, perhaps below a line "count width"."""

from __future__ import annotations

import re

import numpy as np
import polars as pl

from linlens.errors import InputError
from linlens.files.content import Bytes, head_lines, pieces, split_lines
from linlens.files.parsed import Field, Parsed
from linlens.files.request import ReadRequest, quoted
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
    parts, first_line = [], 1
    for span in pieces(data, "reading", size=1 << 22):
        lines = split_lines(data[span])
        frame = pl.DataFrame({"text": lines}).with_row_index("line", first_line)
        parts.append(_parse(frame.slice(int(bool(header) and first_line == 1)), width))
        first_line += len(lines)
    rows = pl.concat(parts)
    if not len(rows) or (header and int(header[1]) != len(rows)):
        raise InputError(
            f"The first line declares {quoted(head[0])} words and numbers, but {counted(len(rows), 'word')} "
            "follow. If the file was shortened on purpose, correct or remove that line."
        )
    X = rows["vector"].list.to_array(width).to_numpy(writable=True)
    parsed = Parsed(np.ascontiguousarray(X), len(rows), texts=rows["word"].to_list())
    parsed.fields["word"] = Field("word", rows["word"])
    parsed.lack = lambda name: "word vectors have only 'word'. --format table reads the file as columns."
    parsed.describe_cell = lambda row, feature: (
        f"Line {rows['line'][row]}, number {feature}, is {X[row, feature]}"
    )
    return parsed


def _parse(lines: pl.DataFrame, width: int) -> pl.DataFrame:
    """The numbers are counted from the end of a line, since a few of GloVe's words hold spaces."""
    cells = pl.col("cells")
    rows = (
        lines.with_columns(pl.col("text").str.replace_all("\t| {2,}", " ").str.strip_chars_end(" "))
        .filter(pl.col("text") != "")
        .with_columns(cells=pl.col("text").str.split(" "))
        .with_columns(spare=cells.list.len().cast(pl.Int64) - width)
        .with_columns(words=cells.list.head(pl.col("spare").clip(1)))
        .with_columns(vector=cells.list.tail(width).cast(pl.List(pl.Float64), strict=False))
    )
    has_extra_number = (pl.col("spare") > 1) & pl.col("words").list.last().cast(
        pl.Float64, strict=False
    ).is_not_null()
    bad = rows.filter(
        (pl.col("spare") < 1) | has_extra_number | (pl.col("vector").list.drop_nulls().list.len() != width)
    )
    if len(bad):
        raise InputError(
            f"Line {bad['line'][0]} is {quoted(bad['text'][0])}; expected a word and "
            f"{counted(width, 'number')}. Correct the line, or name another format with --format."
        )
    return rows.select("line", "vector", word=pl.col("words").list.join(" "))
