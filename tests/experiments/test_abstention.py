"""A model that may refuse to answer, and the final fit on all rows."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open
from scipy import sparse
from sklearn import linear_model
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

import linlens
from linlens.cli import main

FIXED = {"C": 1, "scale": "none", "inspect": False, "controls": False}
CENTRES = np.random.default_rng(0).normal(size=(40, 32))


def draw(rng, classes, each):
    y = np.repeat(classes, each)
    return CENTRES[y] + 0.7 * rng.normal(size=(len(y), 32)), y


@pytest.mark.parametrize(("classes", "each", "repeats"), [(2, 8, 40), (2, 100, 8), (20, 8, 4), (20, 100, 1)])
def test_it_refuses_the_share_that_was_asked_and_what_it_never_saw(classes, each, repeats):
    rng, refused, unknown = np.random.default_rng(0), [], []
    for _ in range(repeats):
        train, test = (draw(rng, np.arange(classes), count) for count in (each, 2000 // classes))
        others = draw(rng, np.arange(20, 40), 10)[0]
        result = linlens.probe(*train, test=test, abstain=0.05, unknown=others, **FIXED)
        assert result.abstention.refused == result.model.abstains(test[0]).mean()
        refused.append(result.abstention.refused)
        unknown.append(result.abstention.unknown_refused)
    assert 0.03 < np.mean(refused) < 0.07
    assert np.mean(unknown) > 0.95


@pytest.mark.parametrize(
    "options", [{}, {"scale": "standard", "loss": "hinge"}, {"false_positive_rate": 0.1, "scale": "unit"}]
)
def test_every_route_refuses_the_same_rows(options, tmp_path, capsys):
    rng = np.random.default_rng(0)
    X, y = draw(rng, np.arange(2 if "false_positive_rate" in options else 3), 60)
    new = draw(rng, np.arange(5), 20)[0].astype(np.float32)
    model = linlens.probe(X, np.array(list("abc"))[y], test_size=0.2, abstain=0.1, **FIXED | options).model
    refused, answers = model.abstains(new), model.predict(new)
    assert 40 <= refused.sum() < 80
    assert [answer is None for answer in answers] == refused.tolist()
    assert model.score(new, np.where(refused, "a", answers)) == (~refused).mean()
    assert np.array_equal(model.abstains(sparse.csr_array(new)), refused)

    saved, data, table, graph = (str(tmp_path / name) for name in ("m", "x.npy", "p.csv", "m.onnx"))
    linlens.save(model, saved)
    np.save(data, new)
    with safe_open(saved, "np") as file:
        assert file.metadata()["format_version"] == "3"
    for twin in (linlens.load(saved), pickle.loads(pickle.dumps(model))):
        assert twin.predict(new).tolist() == answers.tolist()
    assert main(["predict", saved, data, "--json", "-o", table]) == 0
    printed, written = json.loads(capsys.readouterr().out), pd.read_csv(table)
    assert (printed["predictions"], printed["abstained"]) == (answers.tolist(), refused.tolist())
    assert written["abstained"].tolist() == written["prediction"].isna().tolist() == refused.tolist()
    with pytest.raises(linlens.InputError, match="may refuse"):
        linlens.Hyperplane.from_model(model).predict(new)
    assert not model.fit(X, y).abstains(new).any()

    onnxruntime = pytest.importorskip("onnxruntime")
    assert main(["export", saved, "-o", graph]) == 0
    (found,) = onnxruntime.InferenceSession(graph).run(["abstained"], {"features": new})
    assert np.array_equal(found, refused)


def test_it_holds_behind_a_pipeline_and_at_a_large_offset(tmp_path, capsys):
    rng = np.random.default_rng(0)
    (X, y), new = draw(rng, np.arange(3), 40), draw(rng, np.arange(5), 10)[0]
    options = {"test_size": 0.2, "abstain": 0.1, **FIXED}
    near, far = (linlens.probe(X + shift, y, **options).model.abstains(new + shift) for shift in (0, 1e9))
    assert np.array_equal(near, far)
    unit = Normalizer().fit(X)
    pipeline = make_pipeline(unit, linlens.probe(unit.transform(X), y, **options).model)
    linlens.save(pipeline, tmp_path / "m")
    np.save(tmp_path / "x.npy", new)
    main(["predict", str(tmp_path / "m"), str(tmp_path / "x.npy"), "--json"])
    assert json.loads(capsys.readouterr().out)["predictions"] == pipeline.predict(new).tolist()


def test_the_report_draws_accuracy_against_the_share_answered():
    X, y = draw(np.random.default_rng(0), np.arange(10), 30)
    result = linlens.probe(X[:, :4], y, abstain=0.2, **FIXED)
    held, found = result.predictions, result.abstention
    assert found.accuracy == np.mean((held.predicted == held.labels)[~held.abstained])
    assert result.figures()["abstention"].axes[0].lines[0].get_xydata()[-1] == pytest.approx(
        [1, result.test.accuracy]
    )
    assert "set for 20" in str(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"abstain": 5}, "a share such as"),
        ({"abstain": 0.001}, "needs at least 499 training rows"),
        ({"abstain": 0.1, "loss": "squared"}, "only for classes"),
        ({"unknown": CENTRES}, "without abstain"),
        ({"abstain": 0.1, "unknown": CENTRES[:, :3]}, "unknown has 3 features"),
    ],
)
def test_what_cannot_abstain_is_refused(options, message):
    with pytest.raises(linlens.InputError, match=message):
        linlens.probe(*draw(np.random.default_rng(0), np.arange(2), 20), **FIXED | options)


def test_the_model_is_fitted_on_all_rows_and_the_figures_are_not():
    X, y = draw(np.random.default_rng(0), np.arange(3), 100)
    result = linlens.probe(X[:, :3], y, test_size=0.2, **FIXED)
    held = result.predictions.rows
    whole, part = (
        linear_model.LogisticRegression(tol=1e-10).fit(X[rows, :3], y[rows])
        for rows in (np.arange(300), np.setdiff1d(np.arange(300), held))
    )
    assert result.model.coef_ == pytest.approx(whole.coef_, abs=1e-3)
    assert result.direction() == pytest.approx(whole.coef_, abs=1e-3)
    assert result.predictions.scores == pytest.approx(part.decision_function(X[held, :3]), abs=1e-2)


def test_a_threshold_passes_no_tie_that_is_larger_than_its_rate():
    rng = np.random.default_rng(0)
    y = np.arange(2000) < 500
    X = (rng.random((2000, 1)) < np.where(y, 0.9, 0.1)[:, None]) * 1.0
    assert not linlens.probe(X, y, false_positive_rate=0.07, **FIXED).model.predict([[1.0]])[0]
