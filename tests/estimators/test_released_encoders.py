"""A stored model keeps the steps that it was trained with. stored/make_encoders.py wrote the fixtures."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.tiny_models import cache  # noqa: F401

import linlens
from linlens.cli import main

RELEASE = Path(__file__).parent / "stored" / "06886dc"
ANSWERS = json.loads((RELEASE / "answers.json").read_text())

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("name", ["chat", "gpt2", "bert"])
def test_files_and_pickles_answer_as_they_did(name, tmp_path):
    """A chat that ends with the user's turn, a massive first token in a mean, and texts over the limit."""
    moved = (RELEASE / "estimators.pickle").read_bytes().replace(b"/tmp/encoders", bytes(RELEASE))
    models = [
        *pickle.loads(moved)[name],
        linlens.load(RELEASE / f"{name}.safetensors", encoder=RELEASE / name),
    ]
    linlens.save(models[0], tmp_path / "again")
    for model in (*models, linlens.load(tmp_path / "again"), pickle.loads(pickle.dumps(models[0]))):
        found = model.decision_function(ANSWERS[name]["inputs"])
        np.testing.assert_allclose(found, ANSWERS[name]["scores"], atol=1e-4)


def test_words_stay_apart_as_they_were_in_training():
    model = linlens.load(RELEASE / "words.safetensors", encoder=RELEASE / "bert")
    found = model.decision_function(linlens.read(RELEASE / "words.conllu").sentences)
    np.testing.assert_allclose(found, ANSWERS["words.conllu"]["scores"], atol=1e-4)


def test_features_of_then_and_now_serve_models_of_then_and_now(tmp_path):
    folder = shutil.copytree(RELEASE / "bert", tmp_path / "bert")
    flags = ["--text", "text", "--label", "y", "--pool", "mean", "-o", str(tmp_path / "texts.npz")]
    assert main(["embed", str(folder), str(RELEASE / "texts.csv"), *flags]) == 0
    assert main(["fit", str(tmp_path / "texts.npz"), "-o", str(tmp_path / "texts.safetensors")]) == 0
    for made in (RELEASE, tmp_path):
        model = linlens.load(made / "texts.safetensors")
        for features in (RELEASE, tmp_path):
            found = model.decision_function(linlens.read(features / "texts.npz", like=model).X)
            np.testing.assert_allclose(found, ANSWERS["texts.csv"]["scores"], atol=1e-3)
