"""Every form of a model gives one score, one threshold and one decision, whichever class is positive."""

import json
from pathlib import Path

import numpy as np
import pytest

import linlens
from linlens import Hyperplane
from linlens.cli import main

RNG = np.random.default_rng(0)
IS_RARE = RNG.random(1500) < 0.1
X = (RNG.normal(size=(1500, 3)) * [1, 5, 0.1] + np.outer(IS_RARE, [2, 0, 0]) + 3).astype(np.float32)


@pytest.fixture(scope="module", params=["fraud", "spam"])
def probed(request, tmp_path_factory):
    """The probe, its file, and its scores and decisions by hand. "fraud" sorts before "ok"."""
    y = np.where(IS_RARE, request.param, "ok")
    options = {"C": 1, "scale": "standard", "controls": False, "inspect": False}
    result = linlens.probe(X[300:], y[300:], test=(X[:300], y[:300]), false_positive_rate=0.05, **options)
    model, path = result.model, tmp_path_factory.mktemp("head") / "model.safetensors"
    linlens.save(model, path)
    scores = (X - model.feature_map_.center) / model.feature_map_.spread @ model.coef_[0] + model.intercept_
    decisions = model.classes_[(scores > result.threshold.value).astype(int)]
    assert np.mean(decisions[~IS_RARE] == request.param) == pytest.approx(0.05, abs=0.03)
    assert np.any((scores > 0) != (scores > result.threshold.value))
    return result, path, y, scores, decisions


def test_the_probe_reports_the_scores_and_threshold_of_its_model(probed):
    result, path, y, scores, decisions = probed
    held = result.predictions
    assert held.scores == pytest.approx(scores[held.rows], abs=1e-5)
    assert np.array_equal(held.predicted, decisions[held.rows])
    side = "'fraud' below" if "fraud" in y else "'spam' above"
    assert f"{side} {result.threshold.value:.3g}" in str(result)
    for model in (result.model, linlens.load(path)):
        assert (model.threshold_, model.positive_) == (result.threshold.value, y[IS_RARE][0])
        assert model.decision_function(X) == pytest.approx(scores, abs=1e-5)
        assert np.array_equal(model.predict(X), decisions)


def test_distances_and_margins_are_measured_from_where_the_decision_changes(probed):
    result, _, y, scores, decisions = probed
    model, plane = result.model, Hyperplane.from_model(result.model)
    beyond = scores - model.threshold_
    assert model.signed_distance(X) == pytest.approx(beyond / np.linalg.norm(model.coef_), abs=1e-5)
    assert model.margins(X, y).wrong_side == plane.margins(X, y).wrong_side == np.mean(decisions != y)
    assert linlens.inspect(X, y, model=model).statistics.model.accuracy == np.mean(decisions == y)
    for same in (plane, plane.in_raw_units(), plane.canonical(X), plane.between(*model.classes_[::-1])):
        assert np.array_equal(same.predict(X), decisions)


def test_predict_writes_the_same(probed, tmp_path, capsys):
    result, path, y, scores, decisions = probed
    np.save(tmp_path / "X.npy", X)
    assert main(["predict", str(path), str(tmp_path / "X.npy"), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["threshold"], found["positive"]) == (result.threshold.value, y[IS_RARE][0])
    assert found["scores"] == pytest.approx(scores, abs=1e-5)
    assert found["predictions"] == decisions.tolist()
    assert np.array_equal(np.array(found["distances"]) > 0, decisions == found["classes"][1])


def test_a_linear_layer_changes_sign_at_the_threshold(probed):
    torch = pytest.importorskip("torch")
    from linlens.torch import to_linear

    result, _, _, scores, _ = probed
    for model in (result.model, Hyperplane.from_model(result.model)):
        found = to_linear(model, dtype=torch.float64)(torch.tensor(X).double())[:, 0].detach().numpy()
        assert found == pytest.approx(scores - result.threshold.value, abs=1e-5)


def test_an_export_decides_alike_and_says_how(probed, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    result, path, y, scores, decisions = probed
    assert main(["export", str(path), "-o", str(tmp_path / "model.onnx")]) == 0
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    found, labels = session.run(["scores", "labels"], {"features": X})
    assert found == pytest.approx(scores, abs=1e-5)
    assert labels.tolist() == decisions.tolist()
    said = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    assert (said["threshold"], said["positive"]) == (result.threshold.value, y[IS_RARE][0])


def test_a_stored_threshold_without_a_positive_class_keeps_its_distances():
    model = linlens.load(Path(__file__).parent / "stored" / "format-2" / "threshold.safetensors")
    rows = RNG.normal(size=(5, model.n_features_in_))
    assert model.threshold_
    assert model.signed_distance(rows) == pytest.approx(
        model.decision_function(rows) / np.linalg.norm(model.coef_)
    )
