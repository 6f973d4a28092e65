"""LIBSVM text: `label [qid:N] index:value ... [# comment]`.

scikit-learn's reader refuses unsorted indices, names no line, and allocates for any index that it meets.
"""

from __future__ import annotations

import re
from typing import NoReturn

import numpy as np
import polars as pl
from scipy import sparse

from linlens.errors import InputError
from linlens.files.content import Bytes, pieces, split_lines
from linlens.files.limits import MAX_FEATURES
from linlens.files.parsed import Field, Parsed
from linlens.files.request import ReadRequest, quoted
from linlens.records.dataset import Choices
from linlens.records.text import counted

_PIECE_BYTES = 1 << 22
_LARGEST_EXACT = 2**53


def read_libsvm(data: Bytes, request: ReadRequest) -> Parsed:
    row_parts, entry_parts, first_line = [], [], 1
    for span in pieces(data, "reading", size=_PIECE_BYTES):
        lines = split_lines(data[span])
        rows, entries = _parse(lines, first_line)
        row_parts.append(rows)
        entry_parts.append(entries)
        first_line += len(lines)
    rows, entries = pl.concat(row_parts), pl.concat(entry_parts)
    if not len(rows):
        raise InputError("The file has only comments; expected lines like '+1 1:0.5 3:2'.")
    lines_of_rows = rows["line"].to_numpy()
    X, base = _matrix(lines_of_rows, entries, request)

    def place(row: int) -> str:
        return f"line {lines_of_rows[row]}"

    parsed = Parsed(
        X, len(rows), choices=Choices(index_base=base), lack=lambda name: "LIBSVM has only 'qid'."
    )
    parsed.describe_cell = lambda row, feature: (
        f"{place(row).capitalize()}, index {feature + base}, holds {X[row, feature]}"
    )
    if rows["label"].count():
        labels = rows["label"].to_numpy()
        are_whole = (np.abs(labels) < _LARGEST_EXACT).all() and (labels == np.floor(labels)).all()
        parsed.labels = Field("label", labels.astype(np.int64) if are_whole else labels, place)
    if rows["qid"].count():
        parsed.fields["qid"] = Field("qid", rows["qid"], place)
    return parsed


def _parse(lines: list[str], first_line: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A row for each line that holds data, and one for each index:value."""
    word = pl.col("word")
    words = (
        pl.DataFrame({"word": lines}, schema={"word": pl.String})
        .with_row_index("line", first_line)
        .with_columns(
            word.str.replace(r"(#|```).*", "").str.replace_all(r"[^\S ]|\ufeff", " ").str.split(" ")
        )
        .explode("word")
        .filter(word.str.len_bytes() > 0)
        .with_columns(first=(pl.col("line") != pl.col("line").shift()).fill_null(True))
    )
    is_label = pl.col("first") & ~word.str.contains(":", literal=True)
    labels = words.filter(is_label).with_columns(label=word.cast(pl.Float64, strict=False))
    if len(bad := labels.filter(pl.col("label").is_null())):
        if re.fullmatch(r"[-+.0-9]+(,[-+.0-9]+)+,?", bad["word"][0]):
            _refuse(
                bad, "several labels; expected one. Multilabel data is not supported: fit one label at a time"
            )
        _refuse(bad, "the label; expected a number. Number the classes, or name another format with --format")
    is_query = word.str.starts_with("qid:")
    queries = words.filter(is_query).select(
        "line", "word", qid=word.str.slice(4).cast(pl.Int64, strict=False)
    )
    if len(bad := queries.filter(pl.col("qid").is_null() | pl.col("line").is_duplicated())):
        _refuse(bad, "its query; expected one qid:N, with a whole number. Correct the line")
    halves = word.str.splitn(":", 2)
    entries = words.filter(~is_label & ~is_query).with_columns(
        index=halves.struct[0].cast(pl.Int64, strict=False),
        value=halves.struct[1].cast(pl.Float64, strict=False),
    )
    index = pl.col("index")
    if len(
        bad := entries.filter(
            index.is_null() | pl.col("value").is_null() | ~index.is_between(0, MAX_FEATURES)
        )
    ):
        if re.match(r"[0-9]{9,}:", bad["word"][0]):
            _refuse(
                bad, f"an entry; the limit for an index is {MAX_FEATURES:,}. Renumber or hash the features"
            )
        _refuse(bad, "an entry; expected index:value, as in 3:0.5. Correct the line")
    rows = words.filter("first").select("line")
    for part, name in ((labels, "label"), (queries, "qid")):
        rows = rows.join(part.select("line", name), on="line", how="left", maintain_order="left")
    return rows, entries.select("line", index.cast(pl.Int32), "value")


def _refuse(bad: pl.DataFrame, complaint: str) -> NoReturn:
    raise InputError(f"Line {bad['line'][0]} has {quoted(bad['word'][0])} as {complaint}.")


def _matrix(
    lines_of_rows: np.ndarray, entries: pl.DataFrame, request: ReadRequest
) -> tuple[sparse.csr_array, int]:
    lines = entries["line"].to_numpy()
    indices, values = (entries[name].to_numpy(writable=True) for name in ("index", "value"))
    like = request.like
    base = _index_base(indices, lines, request)
    indices -= base
    width = int(indices.max(initial=-1)) + 1
    starts = np.append(np.searchsorted(lines, lines_of_rows), len(lines))
    shape = (len(lines_of_rows), max(width, like.n_features or 0) if like else width)
    if not shape[1]:
        raise InputError("The file has labels but no features; expected lines like '+1 1:0.5 3:2'.")
    X = sparse.csr_array((values, indices, starts.astype(np.int32) if len(lines) < 2**31 else starts), shape)
    X.sort_indices()
    repeated = np.flatnonzero((np.diff(X.indices) == 0) & (lines[1:] == lines[:-1]))
    if len(repeated):
        raise InputError(
            f"Line {lines[repeated[0]]} gives index {X.indices[repeated[0]] + base} twice; expected each "
            "index once. Keep one of the values, or add them up."
        )
    if like is not None and like.index_base is not None and width > (like.n_features or width):
        # No training row had these features, so their weight is zero in any linear model.
        request.note(
            f"left out {counted(int((X.indices >= like.n_features).sum()), 'value')} at indices that the "
            f"first file did not reach (it had {like.n_features:,} features)"
        )
        X = X[:, : like.n_features]
    return X, base


def _index_base(indices: np.ndarray, lines: np.ndarray, request: ReadRequest) -> int:
    has_zero = not indices.all()
    base = request.like.index_base if request.index_base is None and request.like else request.index_base
    if base is None:
        reason = "the file has an index 0" if has_zero else "the file has no index 0"
        request.note(
            f"counted the features from {int(not has_zero)}, since {reason}; --index-base changes that"
        )
        return int(not has_zero)
    if base == 1 and has_zero:
        origin = "as --index-base says" if request.index_base else "as in the first file"
        raise InputError(
            f"Line {lines[np.argmin(indices)]} has index 0, but features are counted from 1, {origin}. "
            "If every file counts from 0, read the training file with --index-base 0."
        )
    return base
