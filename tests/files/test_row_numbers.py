"""A row keeps its number in the user's file, and the columns that were kept, wherever it goes."""

import csv
import io
import json

import numpy as np
import pytest
from support.files import written

import linlens
from linlens.cli import main
from linlens.files.feature_file import write_features

# Row 1 lacks its label, row 3 is empty, and row 5 repeats the header.
TABLE = (
    "ticket,text,x,y\nT0,a,0.5,no\nT1,b,1.5,\nT2,c,0,yes\n,,,\nT4,d,2.5,no\nticket,text,x,y\nT6,e,4.5,yes\n"
)


def test_dropped_and_skipped_rows_are_counted(tmp_path):
    assert linlens.read(written(tmp_path, TABLE), label="y", missing="drop").numbers.tolist() == [0, 2, 4, 6]
    assert linlens.read(written(tmp_path, "x,y\n0.5,a\n2,b\n"), label="y").numbers.tolist() == [0, 1]


def features(folder, name):
    rows = linlens.read(written(folder, TABLE), text="text", label="y", keep="ticket", missing="drop")
    X = np.array([[0.5, 1], [np.nan, 2], [1.5, 0.25], [-2.5, 3]], np.float32)
    write_features(folder / name, X, rows, {}, keep=["ticket"])
    return folder / name


@pytest.mark.parametrize("suffix", ["npz", "safetensors"])
def test_a_feature_file_carries_numbers_and_kept_columns(suffix, tmp_path):
    path = features(tmp_path, f"features.{suffix}")
    whole = linlens.read(path)
    assert (whole.numbers.tolist(), whole.notes) == ([0, 2, 4, 6], ())
    for options in ({}, {"keep": "ticket"}, {"groups": "ticket"}, {"features": "0-1"}):
        data = linlens.read(path, missing="drop", **options)
        assert (data.numbers.tolist(), data.texts) == ([0, 4, 6], ["a", "d", "e"])
        assert {name: values.tolist() for name, values in data.extras.items()} == {
            "ticket": ["T0", "T4", "T6"]
        }


def test_shards_are_numbered_as_one_file(tmp_path):
    (tmp_path / "shards").mkdir()
    for name in ("part-0.npz", "part-1.npz"):
        features(tmp_path, f"shards/{name}")
    assert linlens.read(tmp_path / "shards").numbers.tolist() == list(range(8))


def test_predict_names_the_rows_of_a_feature_file_that_lacks_some(tmp_path, capsys):
    path, model = features(tmp_path, "features.npz"), tmp_path / "model.safetensors"
    linlens.save(linlens.LogisticRegression().fit(np.eye(2), ["no", "yes"]), model)
    assert main(["predict", str(model), str(path), "--missing", "drop"]) == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert [(row["row"], row["ticket"]) for row in rows] == [("0", "T0"), ("", ""), ("4", "T4"), ("6", "T6")]


def test_inspect_names_rows_as_the_file_does(tmp_path, capsys):
    X = np.random.default_rng(0).normal(size=(40, 6))
    X[3, 0], X[20] = np.nan, 0
    np.save(tmp_path / "X.npy", X)
    main(["inspect", str(tmp_path / "X.npy"), "--missing", "drop", "--json"])
    findings = json.loads(capsys.readouterr().out)["findings"]
    assert [finding["rows"] for finding in findings if finding["code"] == "zero_rows"] == [[20]]
