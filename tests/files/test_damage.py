"""Damaged input ends in InputError, or in what the file now says. A file that stays valid must be read."""

import io
import re
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file
from scipy import sparse
from support.files import FORMS, dense, refusal, sample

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
X, y = sample(12)


def torch_matrix(path):
    import torch

    return next(iter(torch.load(path, weights_only=True).values())).numpy()


# What each format's own library reads as the features.
BINARY_FORMS = {
    "npy": np.load,
    "safetensors": lambda path: next(one for one in load_file(path).values() if one.ndim == 2),
    "torch": torch_matrix,
    "parquet, list": lambda path: pq.ParquetFile(path).read()[0].to_pylist(),
    "arrow file": lambda path: pa.ipc.open_file(path.read_bytes()).read_all()[0].to_pylist(),
    "arrow stream": lambda path: pa.ipc.open_stream(path.read_bytes()).read_all()[0].to_pylist(),
    "scipy npz": lambda path: sparse.load_npz(path).toarray(),
}

CUT_SHORT = 10**6
junk = st.one_of(st.binary(max_size=3), st.text(',;:"\n\r\t #[]{}-+.e019x\0', max_size=3).map(str.encode))
# Where, as a share of the file; how many bytes go; and what comes in their place.
edits = st.tuples(
    st.integers(0, 9973).map(lambda place: place * 6007 % 9973 / 9973),
    st.sampled_from([0, 1, 1, 2, 5, CUT_SHORT]),
    junk,
)
NO_EDIT = (0, 0, b"")


def edited(content, edit):
    share, removed, inserted = edit
    start = int(share * len(content))
    return content[:start] + inserted + content[start + removed :]


def damaged(form, folder, change):
    """The form's file after the change, the options that read it, and whether its bytes are as they were."""
    path, options = FORMS[form](Path(folder), X, y)
    content = path.read_bytes()
    path.write_bytes(changed := change(content))
    return path, options, changed == content


def read_or_none(path, options, is_whole):
    try:
        data = linlens.read(path, **options)
    except linlens.InputError:
        assert not is_whole
        return None
    assert data.y is None or len(data.y) == len(data)
    if is_whole:
        assert (dense(data.X).tolist(), data.y.tolist()) == (X.tolist(), y.tolist())
    return np.array(dense(data.X))


@pytest.mark.parametrize("form", TEXT_FORMS)
@settings(max_examples=25)
@given(edit=edits)
@example(edit=NO_EDIT)
def test_one_edit_of_a_text_file_leaves_the_other_rows_alone(form, edit):
    with tempfile.TemporaryDirectory() as folder:
        found = read_or_none(*damaged(form, folder, lambda content: edited(content, edit)))
    if found is not None and found.shape[1:] == (3,) and len(found) > 2:
        assert np.isfinite(found).all()
        rows, written = set(map(tuple, found.tolist())), set(map(tuple, X.tolist()))
        assert len(rows - written) <= 2
        assert len(written - rows) <= 2 or edit[1] == CUT_SHORT


def with_number_replaced(form, old, new):
    """The change that puts one number in the place of another, spelled as the form spells them."""

    def spelled(number):
        if form in BINARY_FORMS:
            return np.float64(number).tobytes()
        text = repr(float(number)).replace(".", "," if form == "decimal commas" else ".")
        return text.encode("utf-16-le" if form == "utf-16" else "utf-8")

    def change(content):
        assert content.count(spelled(old)) == 1
        return content.replace(spelled(old), spelled(new))

    return change


@pytest.mark.parametrize("form", [*TEXT_FORMS, "npy", "safetensors", "arrow stream"])
@pytest.mark.parametrize("row", [0, 5, 11])
def test_an_edit_that_leaves_the_file_valid_changes_that_value_alone(form, row, tmp_path):
    path, options, _ = damaged(form, tmp_path, with_number_replaced(form, X[row, 2], -7.0625))
    expected = X.copy()
    expected[row, 2] = -7.0625
    data = linlens.read(path, **options)
    assert (dense(data.X).tolist(), data.y.tolist()) == (expected.tolist(), y.tolist())


@pytest.mark.parametrize("form", TEXT_FORMS)
def test_a_letter_in_a_number_is_refused(form, tmp_path):
    digits = re.search(r"[0-9]+", repr(float(X[5, 2])))[0]
    old, new = (word.encode("utf-16-le" if form == "utf-16" else "utf-8") for word in (digits, f"1x{digits}"))
    path, options, is_whole = damaged(form, tmp_path, lambda content: content.replace(old, new))
    assert not is_whole
    assert re.search(r"Line [0-9]+", refusal(path, **options))


@pytest.mark.parametrize("form", CHECKSUMMED_FORMS)
@settings(max_examples=15)
@given(edit=edits)
@example(edit=NO_EDIT)
def test_a_file_with_a_checksum_is_whole_or_refused(form, edit):
    with tempfile.TemporaryDirectory() as folder:
        found = read_or_none(*damaged(form, folder, lambda content: edited(content, edit)))
    assert found is None or found.tolist() == X.tolist()


@pytest.mark.parametrize("form", CHECKSUMMED_FORMS)
def test_damage_to_a_time_stamp_does_no_harm(form, tmp_path):
    at = 4 if form == "gzip" else 10
    path, options, is_whole = damaged(
        form, tmp_path, lambda old: old[:at] + bytes([old[at] ^ 1]) + old[at + 1 :]
    )
    assert not is_whole
    assert linlens.read(path, **options).X.tolist() == X.tolist()


def test_a_changed_value_fails_the_checksum_of_an_npz(tmp_path):
    path, options, _ = damaged("npz", tmp_path, with_number_replaced("npy", X[5, 2], -7.0625))
    assert "Bad CRC" in refusal(path, **options)


@pytest.mark.parametrize("form", BINARY_FORMS)
@settings(max_examples=15)
@given(edit=edits)
@example(edit=NO_EDIT)
def test_a_damaged_binary_file_is_refused_or_read_as_its_own_library_reads_it(form, edit):
    with tempfile.TemporaryDirectory() as folder:
        path, options, is_whole = damaged(form, folder, lambda content: edited(content, edit))
        if (found := read_or_none(path, options, is_whole)) is not None:
            assert found.size > 0
            np.testing.assert_array_equal(found, BINARY_FORMS[form](path))


@pytest.mark.parametrize("form", [*CHECKSUMMED_FORMS, *BINARY_FORMS])
def test_a_binary_file_that_is_cut_short_is_refused(form, tmp_path):
    path, options, _ = damaged(form, tmp_path, lambda content: content[:-21])
    assert "cut short" in refusal(path, **options)


def plain_libsvm(text):
    """The format, read in the plainest way."""
    text = text.removesuffix("\x1a")  # the end-of-file mark of DOS
    if text.count("\r") > 2 * text.count("\n"):
        text = text.replace("\r", "\n")  # the line ends of a classic Mac
    lines = [line.partition("#")[0].split() for line in text.split("\n")]
    pairs = [[word.split(":") for word in words[":" not in words[0] :]] for words in lines if words]
    return [sorted((int(index), float(value)) for index, value in row if float(value)) for row in pairs]


def is_plainly_libsvm(content):
    """Whether every line is blank, or has a label and entries of distinct, small indices."""
    number = rb"[-+]?(?:[0-9]{1,5}(?:\.[0-9]*)?|\.[0-9]+)(?:e[0-9])?"
    line = re.compile(rb" *(?:%s(?: +[0-9]{1,5}:%s)* *)?(?:#[ -~]*)?" % (number, number))
    if not all(map(line.fullmatch, content.split(b"\n"))):
        return False
    indices = [re.findall(rb"0*([0-9]+):", one.partition(b"#")[0]) for one in content.split(b"\n")]
    return any(indices) and all(len(set(row)) == len(row) for row in indices)


@settings(max_examples=100)
@given(st.lists(edits, min_size=1, max_size=2))
@example([NO_EDIT])
def test_damaged_libsvm_is_refused_or_read_as_it_stands(changes):
    content = b"+1 1:0.5 3:2 # first\n-1 2:1.5e1\n-1\n1 10:-3 4:.25\n"
    for edit in changes:
        content = edited(content, edit)
    try:
        found = linlens.read(io.BytesIO(content), format="libsvm", index_base=0, encoding="utf-8").X
    except linlens.InputError:
        assert not is_plainly_libsvm(content)
        return
    rows = np.split(np.c_[found.indices, found.data], found.indptr[1:-1])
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
