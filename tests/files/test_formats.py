"""One table gives the same data, and the same fit, in every form."""

import io
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support.files import EXACT_FORMS, FORMS, dense, refusal, sample, written

import linlens


@pytest.fixture(scope="module")
def reference():
    return linlens.LogisticRegression().fit(*sample())


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_table_and_fit(form, tmp_path, reference):
    X, y = sample()
    path, options = FORMS[form](tmp_path, X, y)
    data = linlens.read(path, **options)
    np.testing.assert_array_equal(dense(data.X), X)
    np.testing.assert_array_equal(data.y, y)
    model = linlens.LogisticRegression().fit(data.X, data.y)
    assert model.certificate_.primal == pytest.approx(reference.certificate_.primal, rel=1e-9)
    np.testing.assert_allclose(model.coef_, reference.coef_, rtol=1e-6)


matrices = st.tuples(st.integers(4, 9), st.integers(2, 4)).flatmap(
    lambda shape: arrays(
        np.float64, shape, elements=st.floats(allow_nan=False, allow_infinity=False), unique=True
    )
)


@pytest.mark.parametrize("form", EXACT_FORMS)
@settings(max_examples=5)
@given(X=matrices)
def test_any_finite_matrix_survives_bit_for_bit(form, X):
    y = np.arange(len(X)) % 3
    with tempfile.TemporaryDirectory() as folder:
        path, options = EXACT_FORMS[form](Path(folder), X, y)
        data = linlens.read(path, **options)
        np.testing.assert_array_equal(dense(data.X), X)
        np.testing.assert_array_equal(data.y, y)


@pytest.mark.parametrize(
    "form", ["csv", "gzip", "libsvm", "npz", "safetensors", "torch", "parquet, list", "workbook"]
)
def test_standard_input_is_told_by_content(form, tmp_path, monkeypatch):
    X, y = sample()
    path, options = FORMS[form](tmp_path, X, y)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    np.testing.assert_array_equal(dense(linlens.read("-", **options).X), X)


def test_an_open_text_file_is_read():
    assert linlens.read(io.StringIO("a,y\n1.5,x\n"), label="y").X.tolist() == [[1.5]]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (b"\xef\xbb\xbf", "empty"),
        (b"\n \n", "blank"),
        (b"\x80\x04\x95junk", "pickle"),
        (b"\x89HDF\r\n\x1a\n", "HDF5"),
        (b"<!DOCTYPE html>\n<html>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"2 3\nthe \x00\x00\x80\x3f", "binary word2vec"),
        (bytes(range(256)) * 4, "binary data"),
        (b"Some notes\n  on the data, which are\nnot the data.\n", "--format"),
    ],
)
def test_what_is_not_data_is_named(content, words, tmp_path):
    message = refusal(written(tmp_path, content, "download"))
    assert words in message
    assert "download" in message


@pytest.mark.parametrize(
    "options",
    [
        {"missing": "zero"},
        {"decimal": ";"},
        {"separator": "::"},
        {"format": "xml"},
        {"encoding": "nope"},
        {"like": 3},
    ],
)
def test_bad_options_are_refused(options, cases):
    assert "expected" in refusal(cases / "base12.csv", **options)


def test_a_path_that_is_no_file_is_refused(tmp_path):
    assert "no such file" in refusal(tmp_path / "absent.csv")
    assert "Download it first" in refusal("https://example.invalid/data.csv")
    assert "expected a path" in refusal(np.eye(2))
