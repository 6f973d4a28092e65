"""Small files that other readers get wrong."""

import numpy as np
import pytest
from support.files import dense, noted, refusal

import linlens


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


def test_null_and_ragged_vectors(cases):
    assert "Row 1, column 'emb', is null" in refusal(cases / "null_row.parquet", label="y")
    assert linlens.read(cases / "null_row.parquet", label="y", missing="drop").X.tolist() == [[1, 2], [3, 4]]
    message = refusal(cases / "ragged.parquet", label="y")
    assert "Row 1, column 'emb', holds a vector of length 1, but row 0 holds one of length 2" in message
