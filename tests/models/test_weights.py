"""A layer that depends on weights which are missing or unused is refused, and the others are read."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support.tiny_models import TEXTS, reviews, saved_text_model

import linlens

BLOCK = "encoder.layer.1.attention.self"


def without_a_weight(folder, weights):
    del weights[f"{BLOCK}.value.bias"]
    return "value.bias is not in its files"


def with_a_further_weight(folder, weights):
    weights |= {f"bert.{name}": weights.pop(name) for name in list(weights) if name != "cls.bias"}
    weights[f"bert.{BLOCK}.q_norm.weight"] = torch.ones(8)
    return "hold the weight .*q_norm"


def with_a_further_block(folder, weights):
    weights |= {name.replace("layer.1", "layer.2"): each.clone() for name, each in weights.items()}
    return r"hold the weight encoder\.layer\.2"


@pytest.mark.parametrize("change", [without_a_weight, with_a_further_weight, with_a_further_block])
def test_only_the_layers_that_depend_on_them_are_refused(change, bert, tmp_path):
    folder = saved_text_model(tmp_path / "model")
    weights = load_file(folder / "model.safetensors")
    weights = {name: each for name, each in weights.items() if "pooler" not in name} | {
        "cls.bias": torch.ones(2)
    }
    reason = change(folder, weights)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    found, wanted = (linlens.embed(each, TEXTS, layer=1, pool="mean") for each in (folder, bert))
    np.testing.assert_allclose(found, wanted, atol=1e-6)
    for route in (
        lambda: linlens.embed(folder, TEXTS, pool="mean"),
        lambda: linlens.Encoder(folder, pool="mean").transform(TEXTS),
        lambda: linlens.sweep(folder, *reviews(40)),
        lambda: linlens.intervene(folder, *reviews(40)),
    ):
        with pytest.raises(linlens.InputError, match=reason):
            route()


def test_a_missing_pooler_matters_only_to_itself(tmp_path):
    folder = saved_text_model(tmp_path / "model")
    weights = {
        name: each for name, each in load_file(folder / "model.safetensors").items() if "pooler" not in name
    }
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    assert linlens.embed(folder, TEXTS, pool="mean").shape == (5, 16)
    with pytest.raises(linlens.InputError, match=r"pooler\.dense"):
        linlens.embed(folder, TEXTS, layer="pooler", pool="mean")
