"""A bundle answers as its model does, alone, whatever its batch."""

import json
import runpy
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from support import tiny_models as tiny
from support.tiny_models import cache  # noqa: F401

import linlens
from linlens.cli import main

pytest.importorskip("onnxscript")
bert, gpt2 = tiny.bert, tiny.gpt2
TEXTS, LABELS = tiny.reviews(300)
# Empty, one token, with special tokens of its own, and several times the limit.
AWKWARD = ["", "fine", "[CLS] a dull film [SEP]", " ".join(TEXTS[:40]), " ".join(TEXTS[40:70])]


def saved(path, encoder, **options):
    model = make_pipeline(linlens.Encoder(str(encoder), **options), linlens.LogisticRegression(C=100))
    linlens.save(model.fit(TEXTS, LABELS), path)
    return path


def export(model, folder, *flags):
    return main(["export", str(model), "--bundle", str(folder), *map(str, flags)])


def opened(folder):
    return runpy.run_path(str(folder / "classifier.py"))["Classifier"](folder)


@pytest.fixture(scope="module")
def texts_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("texts") / "texts.csv"
    pd.DataFrame({"body": TEXTS}).to_csv(path, index=False)
    return path


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("bert", {"pool": "first", "layer": 1, "prefix": "this is "}),
        ("gpt2", {"pool": "max", "layer": 1, "site": "mlp", "skip_first": True}),
        ("gpt2", {"pool": "last", "max_length": 9}),
    ],
)
def test_texts_of_any_length_get_the_models_answers(request, tmp_path, name, options):
    path = saved(tmp_path / "model", request.getfixturevalue(name), **options)
    assert export(path, tmp_path / "bundle") == 0
    bundle, model, texts = opened(tmp_path / "bundle"), linlens.load(path), [*AWKWARD, *TEXTS[:20]]
    assert bundle.classes == ["negative", "positive"]
    np.testing.assert_allclose(bundle.predict_proba(texts), model.predict_proba(texts), atol=1e-4)
    assert bundle.predict(texts).tolist() == model.predict(texts).tolist()
    assert bundle.predict([]).shape == (0,) and bundle.predict_proba([]).shape == (0, 2)
    with pytest.raises(TypeError, match="one string"):
        bundle.predict("a fine film")
    for holder in ({"texts": TEXTS}, pd.DataFrame({"body": TEXTS}), set(TEXTS)):
        with pytest.raises(TypeError, match="expected a list"):
            bundle.predict(holder)
    with pytest.raises(ValueError, match="expected a string"):
        bundle.predict(["a fine film", None])


def test_int8_agrees_depends_on_no_batch_and_runs_without_linlens(bert, texts_file, tmp_path, capsys):
    path, folder = saved(tmp_path / "model", bert, pool="mean"), tmp_path / "bundle"
    assert export(path, folder, "--int8", texts_file, "--text", "body", "--json") == 0
    told, bundle = json.loads(capsys.readouterr().out), opened(folder)
    assert told["agreement"] >= 0.98 and told["checked_texts"] == len(set(TEXTS)) - len(set(TEXTS)) // 2
    together, exact = bundle.predict_proba(TEXTS), linlens.load(path).predict_proba(TEXTS)
    assert 0 < np.abs(together - exact).mean() < 0.01
    assert linlens.evaluate(bundle, TEXTS, bundle.predict(TEXTS), against=path).against.score >= 0.98
    alone = np.concatenate([bundle.predict_proba([text]) for text in TEXTS])
    np.testing.assert_allclose(alone, together, atol=1e-6)

    script = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'linlens', 'transformers', 'scipy']));"
        f"import classifier; print(classifier.Classifier().predict([{TEXTS[0]!r}])[0])"
    )
    answer = subprocess.check_output([sys.executable, "-B", "-c", script], cwd=folder, text=True)
    assert answer.strip() == bundle.predict(TEXTS[:1])[0]
    assert sys.prefix.encode() not in (folder / "model.onnx").read_bytes()


def test_the_rounding_of_a_half_precision_model_is_measured(bert, tmp_path, capsys):
    path = saved(tmp_path / "model", bert, pool="mean", layer=1, dtype="bfloat16")
    assert export(path, tmp_path / "bundle", "--json") == 0
    told = json.loads(capsys.readouterr().out)
    assert told["error"] < 1e-4 < told["rounding"] and "own precision" in told["verdict"]


def test_a_bundle_that_fails_a_check_is_not_kept(bert, texts_file, tmp_path, capsys, monkeypatch):
    from linlens.bundle import export as module

    path, steps = saved(tmp_path / "model", bert, pool="mean"), module._text_steps
    monkeypatch.setattr(module, "LEAST_AGREEMENT", 1.01)
    assert export(path, tmp_path / "bundle", "--int8", texts_file, "--text", "body") == 2
    assert "predictions stay the same" in capsys.readouterr().err
    monkeypatch.setattr(module, "_text_steps", lambda *given: steps(*given) | {"cut": "right"})
    assert export(path, tmp_path / "bundle") == 2
    assert "does not answer as its model does" in capsys.readouterr().err
    assert {each.name for each in tmp_path.iterdir()} <= {"model", "cache"}


@pytest.mark.parametrize("taken", ["model.onnx", "tokenizer.json", "requirements.txt"])
def test_the_users_files_are_not_replaced(bert, tmp_path, capsys, taken):
    (tmp_path / taken).write_text('{"mine": 1}\n')
    assert export(saved(tmp_path / "model", bert, pool="mean"), tmp_path) == 2
    assert "would replace" in capsys.readouterr().err
    assert (tmp_path / taken).read_text() == '{"mine": 1}\n'


def test_a_plain_export_beside_the_users_requirements_is_no_earlier_bundle(bert, tmp_path, capsys):
    path = saved(tmp_path / "model", bert, pool="mean")
    assert main(["export", str(path), "-o", str(tmp_path / "model.onnx")]) == 0
    (tmp_path / "requirements.txt").write_text("numpy\nflask\n")
    assert export(path, tmp_path) == 2 and "would replace" in capsys.readouterr().err
    assert (tmp_path / "requirements.txt").read_text() == "numpy\nflask\n"


def test_a_model_without_an_encoder_is_refused(tmp_path, capsys):
    linlens.save(linlens.LogisticRegression().fit([[0.0], [1.0]], [0, 1]), tmp_path / "model")
    assert export(tmp_path / "model", tmp_path / "bundle") == 2
    assert "names no encoder" in capsys.readouterr().err
