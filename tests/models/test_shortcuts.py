import warnings

import numpy as np
import pytest
import torch
import transformers
from support.tiny_models import alone, reviews, tokenizer
from torch import nn

import linlens
from linlens.models import products

SYSTEM = "the film was very good the plot was quite dull this cast is a song that is fine "
SIZES = {"vocab_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 64}


def text_model(kind, width=16, **settings):
    torch.manual_seed(0)
    sizes = SIZES | {"hidden_size": width, "intermediate_size": width, "initializer_range": width**-0.5}
    config = transformers.AutoConfig.for_model(kind, pad_token_id=0, **sizes | settings)
    tokens = tokenizer(encoder=kind == "bert")
    tokens.model_max_length = 64
    return transformers.AutoModel.from_config(config).eval(), tokens


def embedded_and_run(model, tokens, texts, pool, embed=linlens.embed):
    """The vectors, which are checked, and the tokens that were run as a share of the texts' own."""
    expected = [alone(model, tokens, text)[-1] for text in texts]
    counts = []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, given: counts.append(given[0].numel()))
    found = embed(model, texts, pool=pool, processor=tokens, skip_first=False)
    pooled = [each.mean(0) if pool == "mean" else each[-1] for each in expected]
    np.testing.assert_allclose(found, pooled, atol=2e-5)
    return sum(counts) / sum(map(len, expected))


def distinct(count):
    return list(dict.fromkeys(reviews(2 * count)[0]))[:count]


@pytest.mark.parametrize(
    ("kind", "settings", "pool"),
    [("gpt2", {}, "mean"), ("mistral", {"num_key_value_heads": 1, "sliding_window": 8}, "last")],
)
def test_a_causal_model_runs_a_shared_prefix_once(kind, settings, pool):
    texts = [SYSTEM + text for text in distinct(120)]
    assert embedded_and_run(*text_model(kind, **settings), texts, pool) < 0.55


def test_the_encoder_shares_it_too_and_an_input_may_begin_otherwise():
    def encode(model, texts, **options):
        return linlens.Encoder(model, batch_size=8, **options).fit_transform(texts)

    texts = [SYSTEM + text for text in distinct(120)]
    texts[5], texts[9] = "a " + texts[5], SYSTEM[:40] + " " + texts[9][40:].replace("cast", "film")
    assert embedded_and_run(*text_model("gpt2"), texts, "mean", encode) < 0.7


def test_each_of_several_prefixes_is_run_once():
    openings = ["", "a song " * 14, "very fine " * 14, "very dull " * 14]
    texts = [(opening and SYSTEM) + opening + text for text in distinct(40) for opening in openings]
    assert embedded_and_run(*text_model("gpt2"), texts, "mean") < 0.35


def one_at_a_time(folder, model, tokens):
    """Checks the vectors, and counts the calls of the model's own code once it has seen each length."""
    model.save_pretrained(folder), tokens.save_pretrained(folder)
    encoder, texts, passes = linlens.Encoder(folder, pool="mean", skip_first=False), distinct(24), []
    with torch.inference_mode():
        for text in texts:
            encoder.transform([" ".join(["song"] * len(text.split()))])
    with nn.modules.module.register_module_forward_hook(lambda module, *_: passes.append(type(module))):
        found = [encoder.transform([text])[0] for text in texts]
    np.testing.assert_allclose(found, [alone(model, tokens, text)[-1].mean(0) for text in texts], atol=2e-5)
    return passes.count(nn.Embedding)


@pytest.mark.parametrize("kind", ["bert", "roberta", "mpnet", "gpt2", "qwen3"])
def test_single_short_texts_skip_the_models_python(kind, tmp_path):
    settings = {"num_key_value_heads": 1} if kind == "qwen3" else {}
    assert one_at_a_time(tmp_path, *text_model(kind, **settings)) == 0


@pytest.mark.parametrize("fault", ["branches", "writes to a constant", "is compiled"])
def test_a_pass_that_a_tape_cannot_hold_is_run_every_time(fault, tmp_path, monkeypatch):
    def unseen(x):
        with torch._C.DisableTorchFunction():
            return x.tanh()

    activation = {
        "branches": lambda x: x.relu() if x[0, 1, 0] > 0 else x.tanh(),
        "writes to a constant": lambda x: torch.ones(x.shape).add_(x),
        "is compiled": unseen,
    }[fault]
    monkeypatch.setattr(transformers.activations.GELUActivation, "forward", lambda _, x: activation(x))
    assert one_at_a_time(tmp_path, *text_model("bert")) > 0


@pytest.mark.parametrize("form", ["texts", "tensors"])
def test_the_encoder_runs_a_repeated_input_once(form):
    def encode(model, texts, *, processor, skip_first, pool):
        inputs = texts if form == "texts" else processor(texts, padding=True, return_tensors="pt")
        return linlens.Encoder(model, processor=processor, pool=pool).transform(inputs)

    assert embedded_and_run(*text_model("bert"), distinct(30) * 8, "mean", encode) < 0.3


@pytest.mark.parametrize("fault", ["looks ahead", "forgets its place"])
def test_a_model_that_cannot_share_a_prefix_runs_every_input_whole(fault):
    model, tokens = text_model("bert" if fault == "looks ahead" else "gpt2")
    model.is_causal = True
    if fault == "forgets its place":
        model.wpe.register_forward_pre_hook(lambda _, given: given[0] - given[0].min())
    assert embedded_and_run(model, tokens, [SYSTEM + text for text in distinct(20)], "mean") > 1


@pytest.mark.skipif(not products.has_fast_bfloat16(), reason="needs bfloat16 instructions")
def test_a_sweep_reduces_the_precision_only_where_that_is_harmless(tmp_path, monkeypatch):
    model, tokens = text_model("bert", width=128)
    texts, y = reviews(400)

    def swept(name, **options):
        model.save_pretrained(tmp_path / name)
        tokens.save_pretrained(tmp_path / name)
        return linlens.sweep(tmp_path / name, texts, y, layers=[2], pools=["mean"], **options)

    reduced, exact = swept("plain"), swept("plain", dtype="float32")
    assert (reduced.extraction.precision, exact.extraction.precision) == ("bfloat16", "float32")
    assert 0 < reduced.extraction.precision_error < 0.01
    assert exact.extraction.from_cache == 0
    assert exact.extraction.precision_error is None
    again = swept("plain").extraction
    assert (again.from_cache, again.precision_error) == (400, reduced.extraction.precision_error)
    assert "bfloat16 products" in str(reduced)
    assert "bfloat16" not in str(exact)
    here = reduced.model.decision_function(texts)
    np.testing.assert_allclose(here, exact.model.decision_function(texts), atol=0.05 * here.std())

    # An offset that dwarfs the differences between texts takes all of bfloat16's digits.
    model.embeddings.LayerNorm.bias.data.normal_(0, 30)
    assert swept("offset").extraction.precision == "float32"

    monkeypatch.setattr(products, "_processor", dict)  # as on a processor without these instructions
    np.testing.assert_allclose(reduced.model.decision_function(texts), here, atol=1e-3 * here.std())
    assert swept("plain").extraction.precision == "float32"


@pytest.mark.skipif(not products.has_fast_bfloat16(), reason="needs bfloat16 instructions")
def test_a_sweep_keeps_a_sensitive_attention_exact_and_reduces_the_rest(tmp_path):
    model, tokens = text_model("bert", width=128)
    for block in model.encoder.layer:  # two large terms that cancel
        block.attention.self.value.bias.data.normal_(0, 20)
        output = block.attention.output.dense
        output.bias.data -= output.weight.data @ block.attention.self.value.bias.data
    model.save_pretrained(tmp_path), tokens.save_pretrained(tmp_path)
    record = linlens.sweep(tmp_path, *reviews(400), layers=[2], pools=["mean"]).extraction
    assert record.precision == "bfloat16"
    assert 0 < record.precision_error < 0.01


@pytest.mark.parametrize(("dtype", "count"), [("bfloat16", 60), ("float16", 400)])
def test_a_precision_that_was_asked_for_is_measured_against_the_checkpoints(dtype, count, tmp_path):
    model, tokens = text_model("bert")
    model.embeddings.LayerNorm.bias.data.normal_(0, 3 if dtype == "bfloat16" else 30)
    model.save_pretrained(tmp_path / "full"), tokens.save_pretrained(tmp_path / "full")
    texts, y = reviews(count)
    with pytest.warns(UserWarning, match=f"In {dtype}, .* differ from those in float32"):
        found = linlens.embed(tmp_path / "full", texts, pool="mean", layer=0, dtype=dtype)
    exact = linlens.embed(tmp_path / "full", texts, pool="mean", layer=0)
    error = np.linalg.norm(found - exact) / np.linalg.norm(exact - exact.mean(0))
    with warnings.catch_warnings(action="error"):  # copies have no spread to measure against
        linlens.embed(tmp_path / "full", texts[:1] * 3, pool="mean", dtype=dtype)
    options = {"layers": [0], "pools": ["mean"], "dtype": dtype}
    result = linlens.sweep(tmp_path / "full", texts, y, **options)
    assert error / 2 < result.extraction.precision_error < 2 * error
    assert f"{dtype} products" in str(result)

    (
        model.to(getattr(torch, dtype)).save_pretrained(tmp_path / "half"),
        tokens.save_pretrained(tmp_path / "half"),
    )
    assert linlens.sweep(tmp_path / "half", texts, y, **options).extraction.precision_error is None
