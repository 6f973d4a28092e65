"""LIBSVM text: `label [qid:N] index:value ... [# comment]`.

scikit-learn's reader refuses unsorted indices, names no line, and allocates for any index that it meets.
"""

from __future__ import annotations

import re
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from linlens.errors import InputError
from linlens.files.content import Bytes, line_batches
from linlens.files.counters import check_counters
from linlens.files.limits import MAX_FEATURES
from linlens.files.parsed import Field, Parsed, as_whole_numbers, line_place
from linlens.files.request import ReadRequest, quoted
from linlens.files.tables.arrow_cells import TEXT, contains, mask, nulled, replaced, stripped, to_floats
from linlens.records.dataset import Choices
from linlens.records.text import counted

_ENTRY = "^[-+]?[0-9]+:"
# A leading zero, as in 3,05, is the mark of a decimal comma.
_LABEL_LIST = r"^(?:[-+]?(?:0|[1-9][0-9]*)(?:\.0)?(?:,|$))+$"
# The Extreme Classification Repository's first line: rows, features, labels.
_SIZES = re.compile(rb"([0-9]+) ([0-9]+) [0-9]+ *\r?\n")
_QUERY = re.compile("qid:[-+]?[0-9]{1,19}")


def read_libsvm(data: Bytes, request: ReadRequest) -> Parsed:
    sizes = _SIZES.match(data)
    parts = [
        _parse(["", *lines[1:]] if sizes and first_line == 1 else lines, first_line)
        for first_line, lines in line_batches(data)
    ]
    rows, entries = (pa.concat_tables(part) for part in zip(*parts, strict=True))
    if not len(rows):
        raise InputError("The file has only comments; expected lines like '+1 1:0.5 3:2'.")
    if sizes and int(sizes[1]) != len(rows):
        raise InputError(
            f"The first line declares {int(sizes[1]):,} rows, but {len(rows):,} follow. Correct or remove it."
        )
    if sizes:
        request.note("took the first line for the numbers of rows, features and labels")
    row_lines = rows["line"].to_numpy()
    X, base = _matrix(row_lines, entries, request)
    place = line_place(row_lines)
    parsed = Parsed(X, len(rows), choices=Choices(index_base=base))
    parsed.lack = lambda name: "LIBSVM has only 'qid'."
    parsed.describe_cell = lambda row, feature: (
        f"{place(row).capitalize()}, index {feature + base}, holds {X[row, feature]}"
    )
    labels = rows["label"]
    was_lists = request.like is not None and request.like.label_form == "lists"
    if labels.null_count < len(rows) and (was_lists or contains(labels, ",").any()):
        # A line without labels has none of them.
        lists = pc.split_pattern(pc.utf8_trim(labels.fill_null(""), ","), ",").combine_chunks()
        lists = pa.ListArray.from_arrays(lists.offsets, to_floats(lists.values))
        parsed.labels = Field("label", lists, place, lists_labels=True)
    elif labels.null_count < len(rows):
        parsed.labels = Field("label", as_whole_numbers(to_floats(labels).to_numpy()), place)
    if rows["qid"].null_count < len(rows):
        parsed.fields["qid"] = Field("qid", rows["qid"], place)
        parsed.identifiers["qid"] = lambda: parsed.fields["qid"]
    if data.find(b"#") >= 0:
        request.note("left out the comments, from each # to the end of its line")
    check_counters(X, None, request)
    return parsed


def _parse(text: list[str], first_line: int) -> tuple[pa.Table, pa.Table]:
    """A row for each line that holds data, and one for each index:value."""
    split = pc.utf8_split_whitespace(stripped(replaced(pa.array(text, TEXT), "(?:#|```).*|\ufeff", " ")))
    is_word = mask(pc.not_equal(split.flatten(), ""))
    words = split.flatten().filter(is_word)
    lines = first_line + np.asarray(split.value_parent_indices())[is_word]
    firsts = np.flatnonzero(np.diff(lines, prepend=0))

    def refuse(position: int | np.integer, complaint: str) -> NoReturn:
        raise InputError(f"Line {lines[position]} has {quoted(words[position])} as {complaint}.")

    has_label = ~contains(words.take(firsts), ":")
    labels = nulled(words.take(firsts), ~has_label)
    for bad in firsts[has_label & mask(to_floats(labels).is_null()) & ~contains(labels, _LABEL_LIST)]:
        refuse(bad, "the label; expected a number. Number the classes, or name another format with --format")

    is_query = mask(pc.starts_with(words, "qid:"))
    queries: dict[int, int] = {}
    for at, word in zip(np.flatnonzero(is_query), words.filter(is_query).to_pylist(), strict=True):
        if lines[at] in queries or not _QUERY.fullmatch(word) or abs(int(word[4:])) >= 2**63:
            refuse(at, "its query; expected one qid:N, with a whole number. Correct the line")
        queries[lines[at]] = int(word[4:])

    is_entry = ~is_query
    is_entry[firsts[has_label]] = False
    entries = words.filter(is_entry)
    # What has no index stands in as two empty halves, so that every entry gives two.
    entries = pc.if_else(contains(entries, _ENTRY), entries, ":")
    halves = to_floats(pc.split_pattern(entries, ":", max_splits=1).flatten())
    indices, values = np.asarray(halves).reshape(-1, 2).T
    is_bad = mask(halves.is_null())[1::2] | (indices < 0) | (indices > MAX_FEATURES)
    for bad in np.flatnonzero(is_entry)[is_bad]:
        if re.match(r"[0-9]{9,}:", words[bad].as_py()):
            refuse(
                bad, f"an entry; the limit for an index is {MAX_FEATURES:,}. Renumber or hash the features"
            )
        refuse(bad, "an entry; expected index:value, as in 3:0.5. Correct the line")
    qids = pa.array(map(queries.get, lines[firsts].tolist()), pa.int64())
    return (
        pa.table({"line": lines[firsts], "label": labels, "qid": qids}),
        pa.table({"line": lines[is_entry], "index": indices.astype(np.int32), "value": values}),
    )


def _matrix(row_lines: np.ndarray, entries: pa.Table, request: ReadRequest) -> tuple[sparse.csr_array, int]:
    lines, indices, values = (np.require(column, requirements="W") for column in entries.columns)
    like = request.like
    base = _index_base(indices, lines, request)
    indices -= base
    width = int(indices.max(initial=-1)) + 1
    starts = np.append(np.searchsorted(lines, row_lines), len(lines))
    shape = (len(row_lines), max(width, like.n_features or 0) if like else width)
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
