"""A second file is read with the first one's choices."""

import warnings

import numpy as np
import pandas as pd
import pytest
from support.files import dense, noted, refusal, written

import linlens
from linlens.data.columns import require_same_index
from linlens.files.missing_values import with_means_of

TRAIN = "a,colour,b,y\n1,red,10,p\n3,blue,30,q\n"


@pytest.fixture
def first(tmp_path):
    return linlens.read(written(tmp_path, TRAIN, "train.csv"), label="y", one_hot="colour", missing="mean")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "Y,B ,extra,Colour,A\np,20,9,red,5\n"),
        ("t.csv", "b;colour;a\n20,0;red;5\n"),
        ("t.csv", "5,red,20,p\n"),
        ("t.csv", "5,red,20\n"),
        ("t.csv", "a,colour,b,y\n5,red,,\n"),
        ("t.jsonl", '{"b": 20, "colour": "red", "a": 5}\n'),
    ],
)
def test_columns_are_matched_by_name_and_gaps_get_the_training_mean(tmp_path, first, name, text):
    assert linlens.read(written(tmp_path, text, name), like=first).X.tolist() == [[5, 0, 1, 20]]


def test_a_missing_column_is_an_error(tmp_path, first):
    assert "lacks 1 column that the first file had as features: 'b'" in refusal(
        written(tmp_path, "a,colour,c\n1,red,2\n"), like=first
    )
    assert "matched by position" in refusal(written(tmp_path, "1,2\n"), like=first)


def test_a_new_category_is_all_zeros_and_noted(tmp_path, first):
    data = linlens.read(written(tmp_path, "a,colour,b\n5,green,20\n"), like=first)
    assert data.X.tolist() == [[5, 0, 0, 20]]
    assert noted(data, "'green'")


def test_a_feature_stays_one_even_if_it_now_looks_like_an_index(tmp_path):
    first = linlens.read(written(tmp_path, "0.5,1\n2.5,0\n", "train.csv"), label=1)
    rows = "".join(f"{row},1\n" for row in range(12))
    assert linlens.read(written(tmp_path, rows), like=first).X[:, 0].tolist() == list(range(12))
    assert noted(linlens.read(written(tmp_path, rows)), "row index")


def test_labels_keep_the_first_files_type(tmp_path):
    first = linlens.read(written(tmp_path, "a,y\n1,1\n2,many\n", "train.csv"), label="y")
    assert linlens.read(written(tmp_path, "a,y\n1,1\n"), like=first).y.tolist() == ["1"]


def test_the_decimal_mark_is_remembered(tmp_path):
    first = linlens.read(written(tmp_path, "a;b\n0,5;1\n", "train.csv"))
    assert linlens.read(written(tmp_path, "a;b\n1,234;2.000\n"), like=first).X.tolist() == [[1.234, 2000]]
    assert linlens.read(written(tmp_path, "a,b\n1.234,2\n"), like=first).X.tolist() == [[1.234, 2]]


def test_arrays_and_tables_meet_by_position_or_by_their_names(tmp_path):
    table = written(tmp_path, "a,b,y\n1,2,0\n")
    np.savez(tmp_path / "plain.npz", X=[[3.0, 4.0]], y=[1])
    np.savez(tmp_path / "named.npz", X=[[4.0, 3.0]], feature_names=["b", "a"])
    np.save(tmp_path / "wide.npy", np.ones((1, 5)))
    first = linlens.read(table, label="y")
    assert linlens.read(tmp_path / "plain.npz", like=first).X.tolist() == [[3, 4]]
    assert linlens.read(tmp_path / "named.npz", like=first).X.tolist() == [[3, 4]]
    assert linlens.read(table, like=linlens.read(tmp_path / "plain.npz")).X.tolist() == [[1, 2]]
    assert "5 features; expected 2" in refusal(tmp_path / "wide.npy", like=first)


def test_an_index_base_that_cannot_be_right_is_refused(tmp_path, cases):
    assert "Line 1 has index 0" in refusal(cases / "zero_train.svm", like=linlens.read(cases / "base12.svm"))
    assert dense(linlens.read(cases / "zero_test.svm", index_base=0).X).tolist() == [[0, 7, 8]]


@pytest.mark.parametrize(
    "text", ["y,a,b\n0,1,5\n1,,6\n0,3,7\n1,50,8\n", "0 1:1 2:5\n1 1:nan 2:6\n0 1:3 2:7\n1 1:50 2:8\n"]
)
def test_means_can_come_from_some_rows_alone(tmp_path, text):
    data = linlens.read(written(tmp_path, text, "rows"), label="y" if "y" in text else None, missing="mean")
    trained = with_means_of(data, np.arange(3))
    assert (dense(data.X)[1, 0], dense(trained.X)[1, 0], trained.choices.fill) == (18, 2, (2, 6))


def test_pandas_labels_in_another_order_are_refused():
    X, y = pd.DataFrame({"a": [1.0, 2, 3]}), pd.Series([0, 1, 1])
    with pytest.raises(linlens.InputError, match=r"y\.loc\[X\.index\]"):
        require_same_index(X[::-1], y=y)
    with warnings.catch_warnings(action="error"):
        require_same_index(X, y=y, groups=[1, 2, 3], sample_weight=y.set_axis(list("abc")))


@pytest.mark.parametrize(
    "call",
    [
        linlens.probe,
        linlens.review,
        lambda X, y: linlens.probe(X, y.to_numpy(), versus=X.sort_index()),
        linlens.inspect,
        linlens.LinearSVM().fit,
        linlens.Eraser().fit,
        linlens.Hyperplane([1.0]).margins,
        lambda X, y: linlens.probe_many(X, {"one": y, "other": y}),
    ],
)
def test_nothing_pairs_rows_whose_indices_disagree(call):
    X, y = pd.DataFrame({"a": np.arange(20.0)}), pd.Series(np.arange(20) % 2)
    with pytest.raises(linlens.InputError, match="different pandas indices"):
        call(X[::-1], y)
