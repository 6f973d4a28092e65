"""`linlens export`: ONNX Runtime gives the model's own answers."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

import linlens
from linlens import Eraser, LinearModel, LinearSVM, LogisticRegression, PolynomialBasis, RadialBasis, Ridge
from linlens.cli import main
from linlens.files.feature_file import write_features
from linlens.records.extraction import Recipe

onnxruntime = pytest.importorskip("onnxruntime")

STORED = Path(__file__).parent.parent / "estimators" / "stored"
X = (np.random.default_rng(0).normal(size=(90, 3)) * [1, 5, 0.1] + [0, 100, 1]).astype(np.float32)
TWO, THREE = (X[:, 0] * X[:, 2] > 0).astype(int), np.digitize(X[:, 0], [-0.5, 0.5])


def exported(model, folder):
    if not isinstance(model, Path):
        linlens.save(model, folder / "model")
        model = folder / "model"
    assert main(["export", str(model), "-o", str(folder / "model.onnx")]) == 0
    return onnxruntime.InferenceSession(folder / "model.onnx")


def assert_same_answers(session, model, rows, kind="float"):
    (given,) = session.get_inputs()
    assert given.type == f"tensor({kind})"
    methods = {"scores": "decision_function", "labels": "predict", "probabilities": "predict_proba"}
    if not hasattr(model, "decision_function"):
        methods = {"scores": "predict"}
    methods = {name: method for name, method in methods.items() if hasattr(model, method)}
    assert [each.name for each in session.get_outputs()] == list(methods)
    for name, found in zip(methods, session.run(None, {given.name: rows}), strict=True):
        wanted = getattr(model, methods[name])(rows.astype(np.float64))
        assert found.shape == wanted.shape
        if name == "labels":
            assert found.tolist() == wanted.tolist()
        else:
            np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-9)


@pytest.mark.filterwarnings("ignore:A zero vector")
@pytest.mark.parametrize("y", [TWO, THREE], ids=["two", "three"])
@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(),
        Ridge(),
        LinearModel(LinearSVM(loss="squared_hinge"), scale="standard", degree=3),
        LinearModel(LogisticRegression(), scale="unit", degree=2),
        make_pipeline(
            StandardScaler(),
            PolynomialBasis(4, interaction_only=True, include_bias=True),
            LogisticRegression(),
        ),
        make_pipeline(Normalizer("l1"), RadialBasis(), StandardScaler(with_mean=False), Ridge()),
        make_pipeline(StandardScaler(with_std=False), make_pipeline(Normalizer("max"), LogisticRegression())),
        make_pipeline(Normalizer(), "passthrough", LinearModel(Ridge(), scale="standard")),
    ],
    ids=range(8),
)
def test_the_graph_answers_as_the_model_does(model, y, tmp_path):
    model = clone(model).fit(X.astype(np.float64), y)
    session = exported(model, tmp_path)
    assert_same_answers(session, model, np.vstack([X, np.zeros((1, 3), np.float32)]))
    assert_same_answers(session, model, X[:1])


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("path", sorted(STORED.glob("49e2ba8/*.safetensors")), ids=lambda path: path.stem)
def test_every_released_model_can_be_exported(path, tmp_path):
    rows = np.load(path.parent / "answers.npz")["X"].astype(np.float32)
    assert_same_answers(exported(path, tmp_path), linlens.load(path), rows)


def test_an_eraser_is_part_of_the_graph(tmp_path):
    eraser = Eraser().fit(X, X[:, 1] > 100)
    model = make_pipeline(eraser, LogisticRegression().fit(eraser.transform(X), TWO))
    assert_same_answers(exported(model, tmp_path), model, X)


@pytest.mark.parametrize(
    "classes", [["=é\n", "猫"], [False, True], [0.5, 1.0], np.array([3, 2**63 + 1], np.uint64)], ids=str
)
def test_labels_keep_their_type_and_a_threshold_decides_them(classes, tmp_path):
    model = LogisticRegression().fit(X, np.array(classes)[TWO])
    model.threshold_ = 1.5
    session = exported(model, tmp_path)
    scores, labels, _ = session.run(None, {"features": X})
    assert ((scores > 0) & (scores < 1.5)).any()
    assert labels.tolist() == np.array(classes)[(scores > 1.5) * 1].tolist()
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == list(classes)


def test_a_gap_gets_the_training_mean_and_the_features_are_named(tmp_path):
    path = STORED / "version-1.safetensors"
    session, model = exported(path, tmp_path), linlens.load(path)
    (scores,) = session.run(["scores"], {"features": np.float32([[np.nan, 0, 1, 11]])})
    np.testing.assert_allclose(scores, model.decision_function([[2.6875, 0, 1, 11]]))
    assert json.loads(session.get_modelmeta().custom_metadata_map["feature_names"]) == list(
        model.feature_names_in_
    )


@pytest.mark.parametrize("offset", [1.7e9, 1.7e15])
@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(),
        Ridge(),
        LinearModel(LinearSVM(), scale="standard"),
        make_pipeline(StandardScaler(), Ridge()),
    ],
    ids=range(4),
)
def test_timestamps_get_a_float64_input_and_keep_their_digits(model, offset, tmp_path):
    start = offset + np.arange(90.0) * 7
    rows = np.c_[start, start + np.round(20 * X[:, 0])]  # the label follows the difference
    model = clone(model).fit(rows, X[:, 0] > 0)
    assert_same_answers(exported(model, tmp_path), model, rows, "double")


def test_an_offset_that_the_file_does_not_record_is_refused_and_the_type_can_be_chosen(tmp_path, capsys):
    model = LogisticRegression().fit(np.c_[1.7e15 + np.arange(90)], np.arange(90) > 40)
    export = ["export", str(tmp_path / "model"), "-o", str(tmp_path / "m.onnx"), "--input-type", "float32"]
    linlens.save(model, tmp_path / "model")
    assert main(export) == 0 and "float32" in capsys.readouterr().out
    del model.offset_
    linlens.save(model, tmp_path / "model")
    assert main(export) == 2 and "Fit the model again" in capsys.readouterr().err


def test_json_a_page_and_refusals(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    linlens.save(LogisticRegression().fit(X, THREE), "model")
    assert main(["export", "model", "-o", "m.onnx", "--json", "--html", "m.html"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["inputs"] == [{"name": "features", "dtype": "float32", "shape": "[rows, 3]"}]
    assert "probabilities" in Path("m.html").read_text()
    linlens.save(Eraser().fit(X, TWO), "eraser")
    for source, target, words in [("model", "model", "overwrite"), ("eraser", "e.onnx", "only an Eraser")]:
        assert main(["export", source, "-o", target]) == 2
        assert words in capsys.readouterr().err
    assert not Path("e.onnx").exists()


@pytest.mark.parametrize(
    "model",
    [LogisticRegression(), LinearModel(Ridge(), scale="standard"), linlens.LinearSVMCV(2, cv=2)],
    ids=range(3),
)
def test_many_targets(model, tmp_path):
    model = clone(model).fit(X, np.c_[TWO, THREE > 0, THREE > 1])
    assert_same_answers(exported(model, tmp_path), model, X)


def test_a_gap_switches_on_its_was_missing_feature(tmp_path):
    frame = pd.DataFrame(X, columns=list("abc")).assign(y=TWO)
    frame.loc[np.flatnonzero(TWO)[::2], "b"] = np.nan
    frame.to_csv(tmp_path / "rows.csv", index=False)
    words = f"fit {tmp_path}/rows.csv --label y --missing indicator -o {tmp_path}/model"
    assert main(words.split()) == 0
    model = linlens.load(tmp_path / "model")
    wanted = model.decision_function(linlens.read(tmp_path / "rows.csv", like=model).X)
    rows = np.float32(frame.assign(y=0))
    (scores,) = exported(tmp_path / "model", tmp_path).run(["scores"], {"features": rows})
    np.testing.assert_allclose(scores, wanted, atol=1e-4)


def test_every_step_before_the_input_is_stated(tmp_path, capsys):
    rows = "".join(f"2024-01-{day + 10},{'ab'[day % 3 > 0]},{day % 2}\n" for day in range(8))
    (tmp_path / "t.csv").write_text("signup,plan,y\n" + rows)
    data = linlens.read(tmp_path / "t.csv", label="y", features="signup", one_hot="plan")
    recipe = Recipe("m", "0" * 40, -1, "mean", prefix="query: ", sentence_steps=("scale to unit length",))
    table, encoded = tmp_path / "table", tmp_path / "encoded"
    linlens.save(LogisticRegression().fit(data.X, data.y), table, dataset=data)
    write_features(tmp_path / "f.npz", data.X, data, recipe.to_dict())
    assert main(["fit", str(tmp_path / "f.npz"), "-o", str(encoded)]) == 0
    for model, words in ((table, ["'plan'", "days since"]), (encoded, ["'query: '", "mean", "unit length"])):
        capsys.readouterr()
        steps = json.loads(exported(model, tmp_path).get_modelmeta().custom_metadata_map["steps"])
        for said in (" ".join(steps), " ".join(capsys.readouterr().out.split())):
            places = [said.index(word) for word in words]
            assert places == sorted(places)
