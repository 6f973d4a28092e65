"""Damaged input ends in InputError, or in what the file now says. Never in another exception."""

import io
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.files import FORMS, dense, sample

import linlens

TEXT_FORMS = [
    "csv",
    "no header",
    "quoted, crlf",
    "spaces",
    "decimal commas",
    "list in a cell",
    "libsvm",
    "json lines",
    "json columns",
    "glove",
    "word2vec",
    "utf-16",
]
CHECKSUMMED_FORMS = ["gzip", "zip", "npz", "npz, packed", "workbook"]
BINARY_FORMS = ["npy", "safetensors", "torch", "parquet, list", "arrow file", "arrow stream", "scipy npz"]

junk = st.one_of(st.binary(max_size=3), st.text(',;:"\n\r\t #[]{}-+.e019x\0', max_size=3).map(str.encode))
# Where, as a share of the file; how many bytes go; and what comes in their place.
edits = st.tuples(
    st.integers(0, 9973).map(lambda place: place * 6007 % 9973 / 9973),
    st.sampled_from([0, 1, 1, 2, 5, 10**6]),
    junk,
)


def edited(content, edit):
    share, removed, inserted = edit
    start = int(share * len(content))
    return content[:start] + inserted + content[start + removed :]


def read_damaged(form, edit):
    with tempfile.TemporaryDirectory() as folder:
        path, options = FORMS[form](Path(folder), *sample(12))
        path.write_bytes(edited(path.read_bytes(), edit))
        try:
            data = linlens.read(path, **options)
        except linlens.InputError:
            return None
        assert data.y is None or len(data.y) == len(data)
        return np.array(dense(data.X))


@pytest.mark.parametrize("form", TEXT_FORMS)
@settings(max_examples=25)
@given(edit=edits)
def test_one_edit_of_a_text_file_leaves_the_other_rows_alone(form, edit):
    found, X = read_damaged(form, edit), sample(12)[0]
    if found is not None and found.shape[1:] == (3,) and len(found) > 2:
        assert np.isfinite(found).all()
        assert len(set(map(tuple, found.tolist())) - set(map(tuple, X.tolist()))) <= 2


@pytest.mark.parametrize("form", CHECKSUMMED_FORMS)
@settings(max_examples=15)
@given(edit=edits)
def test_a_file_with_a_checksum_is_whole_or_refused(form, edit):
    found = read_damaged(form, edit)
    assert found is None or found.tolist() == sample(12)[0].tolist()


@pytest.mark.parametrize("form", BINARY_FORMS)
@settings(max_examples=15)
@given(edit=edits)
def test_damaged_binary_files_raise_nothing_else(form, edit):
    found = read_damaged(form, edit)
    assert found is None or found.size > 0


def plain_libsvm(text):
    """The format, read in the plainest way."""
    lines = [line.partition("#")[0].split() for line in text.split("\n")]
    pairs = [[word.split(":") for word in words[":" not in words[0] :]] for words in lines if words]
    return [sorted((int(index), float(value)) for index, value in row if float(value)) for row in pairs]


@settings(max_examples=100)
@given(st.lists(edits, min_size=1, max_size=2))
def test_damaged_libsvm_is_refused_or_read_as_it_stands(changes):
    content = b"+1 1:0.5 3:2 # first\n-1 2:1.5e1\n-1\n1 10:-3 4:.25\n"
    for edit in changes:
        content = edited(content, edit)
    try:
        X = linlens.read(io.BytesIO(content), format="libsvm", index_base=0, encoding="utf-8").X
    except linlens.InputError:
        return
    rows = np.split(np.c_[X.indices, X.data], X.indptr[1:-1])
    assert [[tuple(pair) for pair in row.tolist() if pair[1]] for row in rows] == plain_libsvm(
        content.decode()
    )


@pytest.mark.parametrize("format", ["table", "jsonl", "libsvm", "word-vectors", "label-text", "conllu", None])
@settings(max_examples=25)
@given(text=st.text('a1.,;: \t\n\r"#[]{}-', max_size=30))
def test_any_text_in_any_reader(format, text):
    try:
        data = linlens.read(io.BytesIO(text.encode()), format=format)
    except linlens.InputError:
        return
    assert len(data) > 0
