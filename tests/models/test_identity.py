"""An encoder is known by the content of the files that loading reads, and by nothing else."""

import hashlib
import os
import shutil

import numpy as np
import pytest
import transformers
from sklearn.pipeline import make_pipeline
from support.recipes import saved_encoders
from support.tiny_models import pretrained, reviews, saved_text_model

import linlens
from linlens.files.model_file import read_model_file

TEXTS, Y = reviews(12)


def saved(encoder, path, inputs=TEXTS):
    model = make_pipeline(linlens.Encoder(encoder, pool="mean"), linlens.LogisticRegression()).fit(inputs, Y)
    linlens.save(model, path)
    return model.decision_function(inputs)


@pytest.mark.parametrize(
    "name", ["chat/chat_template.jinja", "bert/tokenizer.json", "sentence/2_Dense/config.json"]
)
def test_only_a_file_that_is_read_makes_another_encoder(name, tmp_path):
    folder = saved_encoders(tmp_path) / name.partition("/")[0]
    wanted = saved(folder, folder / "probe.safetensors")
    for other in ("results.json", "train.py", "optimizer.bin", "pytorch_model.bin", "vocab.txt"):
        (folder / other).write_text("{}")
    np.testing.assert_allclose(
        linlens.load(folder / "probe.safetensors").decision_function(TEXTS), wanted, atol=1e-4
    )
    with (tmp_path / name).open("a") as file:
        file.write(" ")
    with pytest.raises(linlens.InputError, match="encoder_mismatch"):
        linlens.load(folder / "probe.safetensors").predict(TEXTS)


def test_a_hub_model_is_the_same_in_a_folder_and_loaded(tmp_path):
    name = pretrained("sentence-transformers/all-MiniLM-L6-v2")
    wanted = saved(name, tmp_path / "model")
    snapshot = os.path.dirname(transformers.utils.cached_file(name, "config.json"))  # noqa: PTH120
    model = linlens.load(tmp_path / "model", encoder=shutil.copytree(snapshot, tmp_path / "copy"))
    np.testing.assert_allclose(model.decision_function(TEXTS), wanted, atol=1e-4)
    assert model.encoder.recipe.steps()[-2:] == ["apply mean pooling", "normalise to length 1"]
    loaded, tokenizer = (
        each.from_pretrained(name) for each in (transformers.AutoModel, transformers.AutoTokenizer)
    )
    features = linlens.embed(loaded, TEXTS, pool="mean", processor=tokenizer)
    np.testing.assert_allclose(model.decision_function(features), wanted, atol=1e-4)


def test_a_large_file_is_hashed_once_and_again_when_it_changes(tmp_path, monkeypatch):
    monkeypatch.setattr("linlens.models.identity._LARGE", 10_000)
    monkeypatch.setattr("linlens.models.identity._CLOCK_STEP", -1)
    hashed, original = [], hashlib.file_digest
    monkeypatch.setattr(
        hashlib, "file_digest", lambda file, how: hashed.append(file.name) or original(file, how)
    )
    weights = saved_text_model(tmp_path / "bert") / "model.safetensors"
    saved(weights.parent, tmp_path / "model")
    linlens.load(tmp_path / "model").predict(TEXTS)
    assert hashed.count(str(weights)) == 1
    before = weights.stat()
    weights.write_bytes((saved_text_model(tmp_path / "other", seed=1) / weights.name).read_bytes())
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(linlens.InputError, match="encoder_mismatch"):
        linlens.load(tmp_path / "model").predict(TEXTS)


def test_a_step_that_an_older_reader_would_skip_raises_the_format(tmp_path):
    chats = [[{"role": "user", "content": text}] for text in TEXTS]
    saved(saved_encoders(tmp_path) / "chat", tmp_path / "model", chats)
    recipe = read_model_file(tmp_path / "model")[0]["encoder"]
    assert (recipe["generation_prompt"], recipe["date"]) == (True, "2024-07-26")
    assert b'"format_version":"3"' in (tmp_path / "model").read_bytes()
