"""Every route from a raw input to a decision gives one answer, which is worked out from transformers alone.

A new route joins with one test that takes `case`, and a new step with a draw in support/recipes.py.
"""

import pickle
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from sklearn.pipeline import make_pipeline
from support.recipes import _text as text_by_hand
from support.recipes import drawn, saved_encoders
from support.tiny_models import cache  # noqa: F401

import linlens
import linlens.torch
from linlens.cli import main

DRAWS = [
    *[(name, "text") for name in ("bert", "gpt2", "sentence")],
    *[(name, kind) for name in ("gpt2", "sentence") for kind in ("span", "word")],
    *[("sentence", "pair"), ("chat", "chat"), ("chat", "chat"), ("vit", "image")],
]


def assert_close(found, wanted):
    np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-3 * np.std(wanted))


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    return saved_encoders(tmp_path_factory.mktemp("encoders"))


@pytest.fixture(scope="module", params=enumerate(DRAWS), ids=lambda draw: "-".join(draw[1]))
def case(request, encoders, tmp_path_factory):
    seed, (name, kind) = request.param
    return drawn(encoders, name, kind, seed, tmp_path_factory.mktemp("case"))


@pytest.fixture(scope="module")
def saved(case, tmp_path_factory):
    """A probe with a threshold for either class, which may abstain, behind its encoder; and its answers."""
    classes, path = np.unique(case.y), tmp_path_factory.mktemp("saved") / "model"
    positive = classes[len(case.inputs[0] if case.kind != "image" else "") % 2]
    abstain = 0.3 if case.kind in ("text", "word", "image") else None
    options = {"positive": positive, "false_positive_rate": 0.3, "abstain": abstain}
    head = linlens.probe(case.X, case.y, C=1, scale="none" if abstain else "auto", **options).model
    encoder = linlens.Encoder(case.encoder, layer=case.layer, pool=case.pool, **case.steps)
    features = encoder.transform(case.inputs, **case.chosen)
    linlens.save(make_pipeline(encoder, head), path)
    scores = head.decision_function(case.X)
    is_clear = np.abs(scores - head.threshold_) > 1e-3 * scores.std()
    labels, refused = classes[(scores > head.threshold_) * 1], np.zeros(len(scores), bool)
    if abstain:
        balls = head.estimator_
        room = (balls.scope_limits_ - ((case.X[:, None] - balls.scope_centers_) ** 2).sum(axis=2)).max(axis=1)
        refused, is_clear = room < 0, is_clear & (np.abs(room) > 1e-3 * room.std())
        assert 0 < refused.sum() < len(refused)
    answers = np.where(refused, None, labels)
    return SimpleNamespace(**locals())


def raw(model, case):
    return model.encode(case.inputs, **case.chosen) if case.chosen else case.inputs


def bundled(path, folder):
    pytest.importorskip("onnxscript")
    assert main(["export", str(path), "--bundle", str(folder / "bundle")]) == 0
    return runpy.run_path(str(folder / "bundle" / "classifier.py"))["Classifier"](folder / "bundle")


def test_embed(case):
    arguments = {"layer": case.layer, "pool": case.pool, **case.steps, **case.chosen}
    assert_close(linlens.embed(case.encoder, case.inputs, **arguments), case.X)
    loader = transformers.AutoImageProcessor if case.kind == "image" else transformers.AutoTokenizer
    model, processor = (
        transformers.AutoModel.from_pretrained(case.encoder),
        loader.from_pretrained(case.encoder),
    )
    assert_close(linlens.embed(model, case.inputs, processor=processor, **arguments), case.X)


def test_encoder(case, saved):
    assert_close(saved.features, case.X)
    assert_close(pickle.loads(pickle.dumps(saved.encoder)).transform(case.inputs, **case.chosen), case.X)


def test_a_sweeps_model(case):
    arguments = {"layers": [case.layer], "pools": [case.pool], **case.steps, **case.chosen}
    model = linlens.sweep(case.encoder, case.inputs, case.y, **arguments).model
    assert_close(model.decision_function(raw(model, case)), model.decision_function(case.X))


def test_a_sweeps_peak(case, tmp_path):
    """Its routes all give the score of the highest window of the states that transformers gives."""
    if case.kind in ("word", "span") or "sentence" in case.encoder:
        pytest.skip("a peak is of whole inputs, before a sentence model's last steps")
    positive, path = np.unique(case.y)[case.layer % 2], tmp_path / "model"
    options = {"positive": positive, "false_positive_rate": 0.3, "folds": 1, **case.steps}
    options["test"] = case.inputs, case.y  # so that the model that is kept is the one that was scored
    result = linlens.sweep(case.encoder, case.inputs, case.y, layers=[case.layer], pools=["peak"], **options)
    linlens.save(result.model, path)
    model, sign = linlens.load(path), 1 if case.layer % 2 else -1
    linear, wanted = linlens.torch.to_linear(model), []
    for states in case.tokens:
        windows = states.unfold(0, min(result.best.window, len(states)), 1).mean(-1)
        wanted.append(sign * (sign * linear(windows)).max().item() + model.threshold_)
    assert_close(result.model.decision_function(case.inputs), wanted)
    assert_close(model.decision_function(case.inputs), wanted)
    assert_close(result.probe.predictions.scores, np.array(wanted)[result.probe.predictions.rows])
    assert main(["predict", str(path), *map(str, case.flags), "-o", str(tmp_path / "out.csv")]) == 0
    assert_close(pd.read_csv(tmp_path / "out.csv")["score"], wanted)
    if case.kind == "text" and "gpt2" in case.encoder:
        assert_close(bundled(path, tmp_path).run(case.inputs)["scores"], wanted)
    if case.kind != "image":
        tokens = model.score_tokens(case.inputs[0]).scores
        assert_close(tokens, model.decision_function(case.tokens[0].numpy()))


def test_a_saved_model(case, saved):
    model = linlens.load(saved.path)
    assert_close(model.decision_function(raw(model, case)), saved.scores)
    assert (model.predict(raw(model, case)) == saved.answers)[saved.is_clear].all()


def test_predict(case, saved, tmp_path):
    assert main(["predict", str(saved.path), *map(str, case.flags), "-o", str(tmp_path / "out.csv")]) == 0
    found = pd.read_csv(tmp_path / "out.csv")
    assert_close(found["score"], saved.scores)
    assert (found["prediction"] == saved.labels)[saved.is_clear & ~saved.refused].all()
    assert (found["prediction"].isna() == saved.refused)[saved.is_clear].all()


def test_score_tokens(case, saved):
    model = linlens.load(saved.path)
    if case.kind == "image":
        with pytest.raises(linlens.InputError, match="no tokens"):
            model.score_tokens(case.inputs[0])
        return
    found = model.score_tokens(case.inputs[0])
    if case.kind == "span":  # a span never holds a special token, and only its first is behind a start token
        spans = [(start, end) for start, end in found.offsets.tolist() if end]
        states = model.encode([case.inputs[0]] * len(spans), spans=spans)
        assert len(states) == len(case.inputs[0].split())
        assert_close(states[0], case.tokens[0][0].numpy())
        assert_close(found.scores[found.offsets.any(1)], saved.head.decision_function(states))
    else:
        states = torch.cat(case.tokens[: len(case.inputs[0]) if case.kind == "word" else 1])
        assert_close(found.scores, saved.head.decision_function(states.numpy()))


def test_monitoring(case, saved):
    model, probe = transformers.AutoModel.from_pretrained(case.encoder), linlens.load(saved.path)
    if case.kind == "image" or case.X.shape[1] != model.config.hidden_size:  # a sentence model's own steps
        with (
            pytest.raises(linlens.InputError, match="no token's own"),
            linlens.torch.monitoring(model, probe),
        ):
            pass
        return
    keywords, rows = text_by_hand(case, 0, Path(case.encoder).name)
    with linlens.torch.monitoring(model, probe) as monitor:
        model(**keywords)
    states = torch.cat(case.tokens[: len(rows)])
    assert_close(monitor.scores[0][np.concatenate(rows)], saved.head.decision_function(states.numpy()))


def test_the_clean_run_of_an_intervention(case):
    held, rest = (slice(start, None, 2) for start in (0, 1))
    ends = np.cumsum([len(words) for words in case.inputs]) if case.kind == "word" else ()
    y = [list(tags) for tags in np.split(case.y, ends[:-1])] if case.kind == "word" else case.y
    test = {"inputs": case.inputs[held], "y": y[held]} | {k: v[held] for k, v in case.chosen.items()}
    result = linlens.intervene(
        *(case.encoder, case.inputs[rest], y[rest]),
        **{name: values[rest] for name, values in case.chosen.items()},
        **case.steps,
        test=test,
        layers=[1],
        measure=lambda output: output.last_hidden_state[:, -1, 0],
        controls=1,
    )
    assert result.clean == pytest.approx(np.mean(case.outputs[held], axis=0)[0], abs=1e-4)


def test_to_linear(case, saved):
    if saved.abstain:
        with pytest.raises(linlens.InputError, match="may refuse"):
            linlens.torch.to_linear(linlens.load(saved.path))
        return
    found = linlens.torch.to_linear(linlens.load(saved.path))(torch.from_numpy(case.X))
    assert_close(found.detach().ravel(), saved.scores - saved.head.threshold_)


def test_onnx(case, saved, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    assert main(["export", str(saved.path), "-o", str(tmp_path / "model.onnx")]) == 0
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    scores, labels = session.run(["scores", "labels"], {"features": case.X})
    assert_close(scores, saved.scores)
    assert (labels == saved.labels)[saved.is_clear].all()
    if saved.abstain:
        assert (session.run(["abstained"], {"features": case.X})[0] == saved.refused)[saved.is_clear].all()


def test_a_bundle(case, saved, tmp_path, capsys):
    if case.kind != "text":
        assert main(["export", str(saved.path), "--bundle", str(tmp_path / "bundle")]) == 2
        assert "a bundle takes single, whole texts" in capsys.readouterr().err
        return
    bundle = bundled(saved.path, tmp_path)
    assert_close(bundle.run(case.inputs)["scores"], saved.scores)
    assert (bundle.predict(case.inputs) == saved.answers)[saved.is_clear].all()
