"""A sentence-transformers model gives that library's vectors, however it is given."""

import json

import numpy as np
import pytest
from support.tiny_models import TEXTS

import linlens

library = pytest.importorskip("sentence_transformers")
modules = pytest.importorskip("sentence_transformers.sentence_transformer.modules")


def saved(bert, folder, *steps, **settings):
    model = library.SentenceTransformer(modules=[modules.Transformer(str(bert)), *steps], **settings)
    model.save(str(folder), create_model_card=False)
    return model


@pytest.mark.parametrize(
    ("steps", "settings"),
    [
        (lambda: [modules.Pooling(16, "mean", include_prompt=False)], {"default_prompt_name": "q"}),
        (lambda: [modules.Pooling(16, "mean"), modules.Normalize()], {"truncate_dim": 7}),
        (lambda: [modules.Pooling(16, "weightedmean")], {}),
        (lambda: [modules.Pooling(16, ("mean", "max")), modules.LayerNorm(32)], {}),
    ],
    ids=["no prompt in the mean", "truncated", "weighted mean", "two poolings and a norm"],
)
def test_the_vectors_are_the_librarys(bert, tmp_path, steps, settings):
    model = saved(bert, tmp_path / "model", *steps(), prompts={"q": "this that "}, **settings)
    for given in (tmp_path / "model", model):
        np.testing.assert_allclose(linlens.embed(given, TEXTS, pool="mean"), model.encode(TEXTS), atol=1e-5)


def test_without_the_library_a_setting_that_is_not_applied_is_refused(bert, tmp_path, monkeypatch):
    saved(bert, tmp_path / "model", modules.Pooling(16, "weightedmean"))
    settings = tmp_path / "model" / "config_sentence_transformers.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"whiten": True}))
    monkeypatch.setattr("linlens.models.sentence_models.version", lambda _: "5.0")
    with pytest.raises(linlens.InputError, match=r"the setting whiten.*weightedmean pooling"):
        linlens.embed(tmp_path / "model", TEXTS, pool="mean")
