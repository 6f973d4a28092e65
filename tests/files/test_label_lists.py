"""A list in a label cell means the same in a frame as in a file, and an empty label stops no other."""

import json

import numpy as np
import pandas as pd
import pytest
from support.files import noted, refusal, written

import linlens
from linlens.cli import main

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3))
Y = (X + 0.5 * RNG.normal(size=(60, 3)) > 0).astype(int)
EXPECTED = linlens.LogisticRegression().fit(X, Y)
TAGS = np.array(["a", "b c", "d"])
QUICK = {"C": 1, "controls": False, "inspect": False, "nested": False, "interference": False}
SPELLINGS = {
    "list": lambda row: row.tolist(),
    "array": lambda row: row,
    "numpy scalars": list,
    "tuple": lambda row: tuple(row.tolist()),
    "truths": lambda row: row > 0,
    "numpy truths": lambda row: list(row > 0),
    "floats": lambda row: row * 1.0,
    "repr": repr,
    "tags": lambda row: TAGS[row > 0].tolist(),
    "array of tags": lambda row: TAGS[row > 0],
    "numpy tags": lambda row: list(TAGS[row > 0]),
    "set": lambda row: set(TAGS[row > 0].tolist()),
    "numbered tags": lambda row: list(np.flatnonzero(row) + 8),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_targets(spelling, tmp_path):
    frame = pd.DataFrame(X, columns=list("uvw")).assign(y=[SPELLINGS[spelling](row) for row in Y])
    frame.to_csv(tmp_path / "t.csv", index=False)
    data = linlens.read(tmp_path / "t.csv", label="y")
    assert np.array_equal(data.y, Y)
    for y in (frame["y"], pd.read_csv(tmp_path / "t.csv")["y"]):
        model = linlens.LogisticRegression().fit(X, y)
        assert np.array_equal(model.coef_, EXPECTED.coef_)
        assert model.score(X[:3], y[:3]) == EXPECTED.score(X[:3], Y[:3])
        if data.choices.label_form == "lists":
            assert model.target_names_.tolist() == data.target_names


def test_a_probe_takes_lists_and_what_takes_one_label_names_them():
    y = pd.Series([TAGS[row > 0].tolist() for row in Y])
    assert linlens.probe(X, y, C=1, controls=False, inspect=False, nested=False).names == tuple(TAGS)
    held = Y[:, 2] == 0
    assert len(linlens.probe_many(X, y, test=(X[held], y[held]), **QUICK).names) == 3
    with pytest.raises(linlens.InputError, match="list"):
        linlens.review(X, y)


def test_words_in_brackets_are_classes():
    y = pd.Series(["[deleted]", "(0, 10]", "[removed]"] * 20)
    assert linlens.LogisticRegression().fit(X, y).classes_.tolist() == sorted(set(y))


def test_joined_labels_need_a_choice(tmp_path):
    path = written(tmp_path, "x,y\n0.5,a\n1.5,b\n2.5,a|b\n")
    assert "--label-separator '|', or --label-separator none" in refusal(path, label="y")
    assert linlens.read(path, label="y", label_separator="|").y.tolist() == [[1, 0], [0, 1], [1, 1]]
    whole = linlens.read(path, label="y", label_separator="none")
    assert whole.y.tolist() == linlens.read(path, like=whole).y.tolist() == ["a", "b", "a|b"]


@pytest.mark.parametrize("form", ["columns", "vector", "one left"])
def test_a_label_with_no_positives_does_not_stop_the_others(form, tmp_path, capsys):
    path, model, varying = str(tmp_path / "t.csv"), str(tmp_path / "model"), 1 if form == "one left" else 3
    labels = np.column_stack([np.zeros(60, int), Y[:, :varying]])
    columns = (
        {"tag_all": labels.tolist()}
        if form == "vector"
        else {f"tag_{at}": one for at, one in enumerate(labels.T)}
    )
    pd.DataFrame(X, columns=list("uvw")).assign(**columns).to_csv(path, index=False)
    for command in (["probe", "--no-controls", "--no-nested", "--no-interference"], ["fit"]):
        assert main([*command, path, "--label", "tag_*", "-C", "1", "-o", model]) == 0
        assert "left out 1 label" in capsys.readouterr().err
    assert main(["predict", model, path, "--json"]) == 0
    out, err = capsys.readouterr()
    assert np.array_equal(
        np.reshape(json.loads(out)["predictions"], (60, -1)), EXPECTED.predict(X)[:, :varying]
    )
    assert "note: accuracy" in err


def test_nor_in_python_and_drop_removes_a_label(tmp_path):
    labels = np.column_stack([np.zeros(60, int), Y])
    result = linlens.probe_many(X, labels, test=(X[::-1] + 0.1, labels[::-1]), **QUICK)
    assert (result.names, noted(result, "never vary: '0'")) == (("1", "2", "3"), True)
    path = written(tmp_path, "x,tag_a,tag_b,tag_c\n0.5,1,0,0\n1.5,0,1,0\n")
    data = linlens.read(path, label="tag_*", drop="tag_c")
    assert (data.target_names, data.feature_names) == (["tag_a", "tag_b"], ["x"])


def test_a_class_weight_may_name_a_label_with_a_comma(tmp_path, capsys):
    names = np.array(["no", "yes, sure"])
    pd.DataFrame(X, columns=list("uvw")).assign(y=names[Y[:, 0]]).to_csv(tmp_path / "t.csv", index=False)
    assert (
        main(
            ["fit", str(tmp_path / "t.csv"), "--label", "y", "--class-weight", "yes, sure=5,no=.5", "--json"]
        )
        == 0
    )
    expected = linlens.LogisticRegression(class_weight={1: 5, 0: 0.5}).fit(X, Y[:, 0])
    assert np.allclose(json.loads(capsys.readouterr().out)["coef"], expected.coef_)
