"""Small files that other readers get wrong."""

import numpy as np
import pyarrow as pa
import pytest
from support.files import dense, noted, refusal

import linlens
from linlens.files.reading import read_for_command


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cell_list.csv", [[0.5, -1.25, 2], [1, 0.25, -3]]),
        ("cell_numpy_wrapped.csv", [np.arange(40) / 8, -np.arange(40) / 8]),
        ("cell_np_scalars.csv", [[0.5, -1.25], [1, 2]]),
        ("cell_tensor.csv", [[0.1235, -1.25], [1, 2e-5]]),
    ],
)
def test_a_vector_as_text_in_one_cell(cases, name, expected):
    data = linlens.read(cases / name, label="y")
    np.testing.assert_array_equal(data.X, expected)
    assert noted(data, "printed tensors, which are rounded") == (name == "cell_tensor.csv")


def test_a_vector_printed_with_dots_is_lost(cases):
    assert "values are lost. Export it again" in refusal(cases / "cell_numpy_truncated.csv", label="y")


def test_a_saved_row_index_is_dropped(cases):
    data = linlens.read(cases / "index_leak.csv", label="y")
    assert data.feature_names == ["a"]
    assert noted(data, "row index")


def test_none_and_na_are_real_labels(cases):
    assert set(linlens.read(cases / "labels_na.csv", label="y").y) == {"None", "Mild", "NA"}


def test_a_late_fraction_is_kept(cases):
    X = linlens.read(cases / "late_float.csv", label="y").X
    assert (X.shape, X.sum()) == ((151, 1), 0.5)


def test_index_base_and_width_come_from_the_training_file(cases):
    train = linlens.read(cases / "zero_train.svm")
    assert dense(linlens.read(cases / "zero_test.svm", like=train).X).tolist() == [[0, 7, 8]]


def test_libsvm_dialects(cases):
    data = linlens.read(cases / "qid_comment.svm", groups="qid")
    assert dense(data.X).tolist() == [[0.5, 0, 2], [0, 1.5, 0], [0, 0, 0]]
    assert (data.y.tolist(), data.groups.tolist()) == ([1, -1, -1], [4, 4, 5])
    X = linlens.read(cases / "unsorted.svm").X
    assert (X.indices.tolist(), X.data.tolist()) == ([0, 2, 1], [0.5, 2, 1])
    assert "Line 1 gives index 1 twice" in refusal(cases / "duplicate.svm")


@pytest.mark.parametrize("name", ["bf16.safetensors", "bf16.pt"])
def test_bfloat16_is_exact(cases, name):
    assert linlens.read(cases / name).X.astype(np.float64).tolist() == [[1.5, -2.25], [2.0**100, 0.15625]]


READS_NULL_VECTORS = int(pa.__version__.partition(".")[0]) >= 26


@pytest.mark.skipif(READS_NULL_VECTORS, reason="this PyArrow reads the file")
@pytest.mark.parametrize("stream", [False, True])
def test_an_older_pyarrow_names_a_null_vector_and_the_cure(cases, stream):
    with pytest.raises(linlens.InputError, match=r"Row 1 of a batch .* is null.* PyArrow 26 or later"):
        read_for_command(cases / "null_row.parquet", label="y", stream=stream)


@pytest.mark.skipif(not READS_NULL_VECTORS, reason="this PyArrow cannot read a null among fixed-size lists")
def test_a_null_vector(cases):
    assert "Row 1, column 'emb', is null" in refusal(cases / "null_row.parquet", label="y")
    assert linlens.read(cases / "null_row.parquet", label="y", missing="drop").X.tolist() == [[1, 2], [3, 4]]


def test_a_ragged_vector(cases):
    message = refusal(cases / "ragged.parquet", label="y")
    assert "Row 1, column 'emb', holds a vector of length 1, but row 0 holds one of length 2" in message
