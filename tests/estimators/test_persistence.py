"""The model file: what goes in comes out, what is damaged is refused, and old files keep opening."""

import json
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.numpy import save_file
from sklearn import linear_model
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.model_selection import KFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler
from support.files import frame, sample, written

import linlens
from linlens import InputError, LinearModel, LinearSVM, LogisticRegression, load, save
from linlens.cli import main
from linlens.estimators.ridge import Ridge

STORED = Path(__file__).parent / "stored"
X, y = sample()


def reloaded(model, folder, **options):
    save(model, folder / "model", **options)
    return load(folder / "model")


@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(0.5, reduction="mean", class_weight={0: 1, 1: 2.5}),
        LinearSVM(loss="squared_hinge", fit_intercept=False),
        linlens.LogisticRegressionCV(np.array([0.1, 1]), cv=KFold(2)),
        linlens.LinearSVMCV(2, cv=2),
        Ridge(2.0),
        LinearModel(LinearSVM(), scale="standard", degree=2),
        LinearModel(Ridge(), scale="unit"),
        make_pipeline(StandardScaler(), linlens.PolynomialBasis(2, interaction_only=True), LinearSVM()),
        make_pipeline(
            Normalizer("l1"), linlens.RadialBasis(), StandardScaler(with_mean=False), LogisticRegression()
        ),
        Pipeline(
            [("nothing", "passthrough"), ("model", LinearModel(LogisticRegression(), scale="standard"))]
        ),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_model_comes_back_with_the_same_scores(model, tmp_path):
    table = frame(X, y).drop(columns="y")
    model = clone(model).fit(table, y)
    again = reloaded(model, tmp_path)
    assert type(again) is type(model)
    for method in ("predict", "decision_function") if hasattr(model, "classes_") else ("predict",):
        np.testing.assert_array_equal(getattr(again, method)(table), getattr(model, method)(table))
    last, original = (one[-1] if isinstance(one, Pipeline) else one for one in (again, model))
    assert last.certificate_ == original.certificate_
    assert [column.name for column in again.choices_.columns] == list(table)
    assert clone(again).fit(table, y).score(table, y) == pytest.approx(model.score(table, y), abs=0.1)


def test_the_hard_margin_keeps_its_c_and_its_multipliers(cases, tmp_path):
    data = linlens.read(cases / "sep6.csv", label="y")
    model = LinearSVM(np.inf).fit(data.X, data.y)
    again = reloaded(model, tmp_path)
    assert again.get_params() == model.get_params()
    assert (again.support_.tolist(), again.dual_coef_.tolist()) == (
        model.support_.tolist(),
        model.dual_coef_.tolist(),
    )


@pytest.mark.parametrize(
    "classes",
    [
        np.array(["1", "=é\n"]),
        np.array(["a", "b"], object),
        np.array([False, True]),
        np.array([3, 2**63 + 1], np.uint64),
        np.array([0.5, 1], np.float32),
        np.array([b"a", b"\xff"]),
        np.array(["2024-01-01", "2024-01-02"], "M8[ns]"),
    ],
    ids=lambda classes: classes.dtype.name,
)
def test_labels_keep_their_type(classes, tmp_path):
    again = reloaded(LogisticRegression().fit(X, classes[y]), tmp_path)
    assert (again.classes_.dtype, again.classes_.tolist()) == (classes.dtype, classes.tolist())


class Subclass(LogisticRegression):
    pass


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (LogisticRegression, "not fitted"),
        (lambda: LinearModel(LinearSVM()), "not fitted"),
        (lambda: linear_model.Ridge().fit(X, y), "Cannot save a sklearn"),
        (lambda: make_pipeline(PCA(2), LinearSVM()).fit(X, y), "PCA"),
        (lambda: Subclass().fit(X, y), "Subclass"),
        (lambda: LinearSVM().fit(X, [date(2024, 1, 1 + label) for label in y]), "holds no pickle"),
    ],
)
def test_what_cannot_be_stored_is_refused_and_nothing_is_written(make, words, tmp_path):
    with pytest.raises(InputError, match=words):
        save(make(), tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_the_training_file_is_neither_overwritten_nor_mistaken(tmp_path):
    data = linlens.read(written(tmp_path, frame(X, y).to_csv()), label="y")
    with pytest.raises(InputError, match="would overwrite"):
        save(LinearSVM().fit(X, y), tmp_path / "data.csv", dataset=data)
    with pytest.raises(InputError, match="3 features, but the model takes 2"):
        save(LinearSVM().fit(X[:, :2], y), tmp_path / "model", dataset=data)


def test_the_readers_choices_last_until_the_model_is_fitted_again(tmp_path):
    data = linlens.read(written(tmp_path, frame(X, y).to_csv()), label="y")
    model = reloaded(reloaded(LinearSVM().fit(X, y), tmp_path, dataset=data), tmp_path)
    assert model.choices_ == data.choices
    with pytest.raises(InputError, match="expected 'f0'"):
        model.predict(pd.DataFrame(X, columns=["f2", "f1", "f0"]))
    assert reloaded(model.fit(X[:, :2], y), tmp_path).choices_.columns == ()


def test_any_safetensors_reader_finds_the_weights(tmp_path):
    model = LinearSVM().fit(X, y)
    save(model, tmp_path / "model")
    with safe_open(tmp_path / "model", "np") as file:
        np.testing.assert_array_equal(file.get_tensor("coef"), model.coef_)
        assert file.metadata()["format_version"] == "1"
        assert "C * sum" in json.loads(file.metadata()["linlens.model"])["objective"]


def test_version_1_opens_forever():
    """stored/version-1.safetensors is never written again. It came from:

    linlens fit train.csv --label kind --one-hot colour --missing mean --scale standard --degree 2
    """
    model = load(STORED / "version-1.safetensors")
    data = linlens.read(STORED / "train.csv", like=model)
    assert data.X[2].tolist() == [2.6875, 0, 1, 11]
    assert model.predict(data.X).tolist() == ["cat"] * 3 + ["dog"] * 3 + ["mouse"] * 3
    assert model.certificate_.status == "certified"
    scaled = StandardScaler().fit_transform(data.X)
    expanded = linlens.PolynomialBasis(2).fit_transform(scaled)
    peer = linear_model.LogisticRegression(solver="newton-cg", tol=1e-10).fit(expanded, data.y)
    np.testing.assert_allclose(model.predict_proba(data.X), peer.predict_proba(expanded), atol=1e-6)


def test_a_newer_file_says_to_upgrade(tmp_path):
    content = (STORED / "version-1.safetensors").read_bytes()
    with pytest.raises(InputError, match=r"version 4, from a newer release.*Upgrade"):
        load(written(tmp_path, content.replace(b'"format_version":"1"', b'"format_version":"4"'), "model"))


def test_other_files_are_not_taken_for_models(tmp_path, cases):
    save_file({"coef": X}, tmp_path / "tensors")
    for path in (
        tmp_path / "tensors",
        tmp_path / "absent",
        tmp_path,
        cases / "base12.csv",
        cases / "bf16.pt",
    ):
        with pytest.raises(InputError, match=r"'fit -o'"):
            load(path)
    with pytest.raises(InputError, match="This is a saved model"):
        linlens.read(STORED / "version-1.safetensors")


@given(st.integers(0, 10**6), st.integers(0, 7), st.booleans())
def test_a_flipped_bit_or_a_cut_is_refused(tmp_path_factory, place, bit, cut):
    content = bytearray((STORED / "version-1.safetensors").read_bytes())
    place = place * 7919 % len(content)
    content[place] ^= 1 << bit
    with pytest.raises(InputError):
        load(written(tmp_path_factory.getbasetemp(), bytes(content[:place] if cut else content), "damaged"))


@pytest.mark.parametrize(
    "flags", [[], ["--scale", "standard"], ["--missing", "indicator"], ["--loss", "squared"]]
)
def test_a_loaded_table_model_takes_a_frame_as_the_command_takes_its_file(flags, tmp_path, capsys):
    frame = pd.DataFrame({"id": range(8), "size": [1.5, np.nan, 3, 0.5, 2, 7, np.nan, 4], "y": [0, 1] * 4})
    frame["plan"] = pd.Categorical(["free", "pro", None, "pro", "team", "free", "pro", "team"])
    frame["since"] = pd.Timestamp("2024-01-01") + pd.to_timedelta([3, 1, 4, 1, 5, 9, 2, 6], "D")
    frame.to_csv(path := str(tmp_path / "t.csv"), index=False)
    options = ["--label", "y", "--one-hot", "plan", "--include", "since", "--missing", "mean", *flags]
    assert main(["fit", path, *options, "-o", str(tmp_path / "model")]) == 0
    capsys.readouterr()
    assert main(["predict", str(tmp_path / "model"), path, "--json"]) == 0
    expected, model = json.loads(capsys.readouterr().out), load(tmp_path / "model")
    for rows in (
        frame,
        frame[frame.columns[::-1]].assign(odd=[1, "a"] * 4),
        linlens.read(frame, like=model).X,
    ):
        assert model.predict(rows).tolist() == pytest.approx(expected["predictions"])
        if "scores" in expected:
            assert model.decision_function(rows) == pytest.approx(expected["scores"])
    with pytest.raises(InputError, match="lacks 1 column"):
        model.predict(frame.drop(columns="plan"))


def test_a_loaded_pipeline_takes_a_frame_with_its_training_tables_columns(tmp_path):
    table = pd.DataFrame({"size": [1.5, np.nan, 3, 0.5], "plan": list("abba"), "y": [0, 1, 1, 0]})
    data = linlens.read(table, label="y", one_hot="plan", missing="mean")
    fitted = make_pipeline(StandardScaler(), LinearSVM()).fit(data.X, data.y)
    save(fitted, tmp_path / "model", dataset=data)
    save(load(tmp_path / "model"), tmp_path / "again")
    model = load(tmp_path / "again")
    for rows in (table, data.X):
        assert model.decision_function(rows) == pytest.approx(fitted.decision_function(data.X))
    assert (model.score(table, table.y), hasattr(model, "predict_proba")) == (1, False)
    assert clone(model).fit(data.X, data.y).predict(data.X).tolist() == [0, 1, 1, 0]
