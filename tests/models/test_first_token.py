"""A massive first token is left out of what is pooled, by every route and at every layer."""

import numpy as np
import pytest
import torch
from support.tiny_models import TEXTS, alone, reviews, text_model, tokenizer

import linlens

TOKENS = tokenizer(encoder=False)


@pytest.fixture(scope="module")
def model():
    massive = text_model("gpt2")
    with torch.no_grad():
        massive.wpe.weight[0, 5] = 200
    return massive


@pytest.mark.parametrize("layer", [1, 2])
@pytest.mark.filterwarnings("error")
def test_it_is_left_out_of_a_mean(model, layer):
    texts = [text if " " in text else f"[END] {text}" for text in TEXTS]
    wanted = [alone(model, TOKENS, text)[layer][1:].mean(0) for text in texts]
    options = {"layer": layer, "pool": "mean", "processor": TOKENS}
    np.testing.assert_allclose(linlens.embed(model, TEXTS, **options), wanted, atol=1e-4)
    np.testing.assert_allclose(linlens.Encoder(model, **options).transform(TEXTS), wanted, atol=1e-4)
    result = linlens.sweep(model, *reviews(40), layers=[layer], pools=["mean"], processor=TOKENS)
    np.testing.assert_allclose(result.model.encode(TEXTS), wanted, atol=1e-4)


def test_it_stays_where_it_is_asked_for(model):
    states, options = alone(model, TOKENS, TEXTS[0])[1], {"layer": 1, "processor": TOKENS}
    for pool, wanted in {"first": states[0], 2: states[2], None: states}.items():
        np.testing.assert_allclose(
            linlens.embed(model, TEXTS[:1], pool=pool, **options)[0], wanted, atol=1e-4
        )
    with pytest.warns(UserWarning, match="first token"):
        found = linlens.embed(model, TEXTS[:1], pool="mean", skip_first=False, **options)
    np.testing.assert_allclose(found[0], states.mean(0), atol=1e-4)
