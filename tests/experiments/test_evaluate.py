"""A fitted model on new labelled rows."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import linlens
from linlens.cli import main

FIXED = {"C": 1, "scale": "none", "inspect": False, "controls": False}
NAMES = np.array(["card", "fraud", "ok", "other"])


def draw(seed, count, classes=3, shift=0.0):
    rng = np.random.default_rng(seed)
    codes = rng.permutation(count) % classes
    return rng.normal(size=(count, 6)) + 2.5 * np.eye(6)[codes] + shift, NAMES[codes]


@pytest.mark.parametrize("options", [{"abstain": 0.1}, {"false_positive_rate": 0.05, "positive": "card"}])
def test_a_saved_model_gets_the_figures_of_a_probe_on_that_test_set(options, tmp_path):
    classes = 3 if "abstain" in options else 2
    train, test = draw(0, 300, classes), draw(1, 200, classes)
    probed = linlens.probe(*train, test=test, **FIXED, **options)
    linlens.save(probed.model, tmp_path / "m")
    result = linlens.evaluate(tmp_path / "m", *test)
    ours, theirs = result.to_dict(), probed.to_dict()
    assert (ours["test"], ours["abstention"]) == (theirs["test"], theirs["abstention"])
    assert ours["threshold"] == (theirs["threshold"] and theirs["threshold"] | {"negatives": None})
    assert (result.verdict.code, result.findings) == ("accessible", ())
    drifted = linlens.evaluate(probed.model, test[0] + [2, -1, 0, 0, 0, 3], test[1])
    assert {one.code for one in drifted.findings} == {
        "abstention_missed" if classes == 3 else "threshold_missed"
    }
    assert "missed" in drifted.to_html(tmp_path / "r.html").read_text()


def test_the_class_that_is_named_is_detected_though_the_threshold_is_for_the_other():
    model = linlens.probe(*draw(0, 300, 2), **FIXED, false_positive_rate=0.05, positive="card").model
    X, y = draw(1, 200, 2)
    for label in ("card", "fraud"):
        result = linlens.evaluate(model, X, y, positive=label)
        assert (result.positive, result.threshold is not None) == (label, label == "card")
        assert result.test.false_positive_rate == np.mean(model.predict(X)[y != label] == label)
    with pytest.raises(linlens.InputError, match="positive is 'cart'"):
        linlens.evaluate(model, X, y, positive="cart")


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("model", [RandomForestClassifier(20, random_state=0), SVC()])
def test_any_classifier_gets_scikit_learns_figures(model, classes):
    (X, y), model = draw(1, 150, classes), model.fit(*draw(0, 150, classes))
    result = linlens.evaluate(model, X, y)
    assert result.test.accuracy == model.score(X, y)
    assert np.array_equal(result.test.confusion, metrics.confusion_matrix(y, model.predict(X)))
    if hasattr(model, "predict_proba"):
        assert result.test.log_loss == pytest.approx(metrics.log_loss(y, model.predict_proba(X)))
    elif classes == 2:
        assert result.test.auroc == pytest.approx(metrics.roc_auc_score(y, model.decision_function(X)))


def test_a_regressor_and_a_pipeline_of_texts():
    X = draw(0, 100)[0]
    y = X[:, 0] + X[:, 1] ** 2
    model = LinearRegression().fit(X[:50], y[:50])
    result = linlens.evaluate(model, X[50:], y[50:], against=linlens.Ridge(C=1e-3).fit(X[:50], y[:50]))
    assert result.test.r2 == pytest.approx(model.score(X[50:], y[50:]))
    assert result.mistakes[0].row == np.abs(model.predict(X[50:]) - y[50:]).argmax()
    assert "predictions" in result.figures()
    texts = [f"{word} {'x' * 600} {number}" for number in range(10, 30) for word in ("good", "bad")]
    model = make_pipeline(CountVectorizer(), MultinomialNB()).fit(texts, [1, 0] * 20)
    (mistake,) = linlens.evaluate(model, texts, [0, 0, *[1, 0] * 19], keep={"id": range(100, 140)}).mistakes
    assert (mistake.text, mistake.kept, mistake.label, mistake.prediction) == (texts[0], {"id": 100}, 0, 1)


def test_copies_and_groups_count_once():
    (X, y), model = draw(1, 40), linlens.LogisticRegression(C=0.01).fit(*draw(0, 30))
    noisy = np.tile(X, (10, 1)) + 1e-3 * np.random.default_rng(0).normal(size=(400, 6))
    widths = [
        np.ptp(linlens.evaluate(model, rows, np.tile(y, len(rows) // 40), groups=groups).test.interval)
        for rows, groups in ((X, None), (np.tile(X, (10, 1)), None), (noisy, np.arange(400) % 40))
    ]
    assert widths[1:] == pytest.approx([widths[0]] * 2, rel=0.15)


def test_the_command_pairs_two_models_and_keeps_the_files_rows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, (X, y) in {"train": draw(0, 300), "new": draw(1, 200, classes=4)}.items():
        frame = pd.DataFrame(X, columns=list("abcdef")).assign(y=y, ticket=[f"T-{n}" for n in range(len(y))])
        frame.loc[3, "a"] = np.nan
        frame.to_csv(f"{name}.csv", index=False)
    reading = "train.csv --label y --missing drop -C 1"
    assert main(f"probe {reading} --abstain 0.05 --no-inspect --no-controls -o new.st".split()) == 0
    assert main(f"fit {reading} --features a,b -o old.st".split()) == 0
    capsys.readouterr()
    flags = "--against old.st --keep ticket --json --html r.html --csv rows.csv"
    assert main(f"evaluate new.st new.csv --label y {flags}".split()) == 0
    found, frame = json.loads(capsys.readouterr().out), frame.dropna()
    new, old = linlens.load("new.st"), linlens.load("old.st")
    now = new.classes_[new.decision_function(frame[list("abcdef")]).argmax(axis=1)] == frame["y"]
    before = old.predict(frame[["a", "b"]]) == frame["y"]
    assert found["against"]["fixed"] == frame.index[now & ~before].tolist()
    assert found["against"]["broken"] == frame.index[before & ~now].tolist()
    assert found["against"]["advantage"] == pytest.approx(now.mean() - before.mean())
    assert linlens.evaluate("new.st", frame[list("abcdef")], frame["y"]).test.accuracy == now.mean()
    refused = new.abstains(frame[list("abcdef")])
    assert found["abstention"]["unknown_refused"] == refused[frame["y"] == "other"].mean()
    assert all(one["kept"] == {"ticket": f"T-{one['row']}"} for one in found["mistakes"])
    assert f"T-{found['mistakes'][0]['row']}" in (tmp_path / "r.html").read_text()
    assert pd.read_csv("rows.csv")["ticket"].tolist() == frame["ticket"].tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": object()}, "expected a file, or one with predict"),
        ({"y": ["x"] * 30}, "expected some of the training labels"),
        ({"y": ["ok"] * 29}, "has 29"),
        ({"against": linlens.Ridge().fit(draw(0, 30)[0], np.arange(30.0))}, "two of one kind"),
    ],
)
def test_bad_input_is_refused(change, message):
    X, y = draw(0, 30)
    with pytest.raises(linlens.InputError, match=message):
        linlens.evaluate(**{"model": linlens.LogisticRegression().fit(X, y), "inputs": X, "y": y} | change)


def test_another_library_s_answers_are_never_taken_for_other_classes():
    X, y = draw(0, 200)
    model = linlens.probe(X, y, abstain=0.2, **FIXED).model
    for known in ({}, {"classes_": model.classes_}):
        with pytest.raises(linlens.InputError, match="predicts None for"):
            linlens.evaluate(SimpleNamespace(predict=model.predict, **known), X, y)
    two = SimpleNamespace(predict=lambda X: NAMES[1 + (X[:, 2] > 1)], predict_proba=model.predict_proba)
    with pytest.raises(linlens.InputError, match="3 scores a row"):
        linlens.evaluate(two, X, y)
    assert "best guess" in " ".join(str(linlens.evaluate(model, X, y)).split())
