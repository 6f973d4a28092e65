"""Spans, positions, pairs, chats, heads and neurons, each against states that the model gave by hand."""

import numpy as np
import pytest
import torch
from support.architectures import built, small_config
from support.tiny_models import TEXTS, alone, text_model, tokenizer
from tokenizers import processors

import linlens

TOKENS = tokenizer(encoder=True)
TEMPLATE = (
    "[CLS]{% for m in messages %} {{ 'this' if m.role == 'user' else 'that' }} {{ m.content }} [END]{% "
    "endfor %}"
)


@pytest.fixture(scope="module")
def model():
    return text_model("bert")


def assert_close(found, expected):
    np.testing.assert_allclose(found, np.array(expected), atol=2e-5)


def last_states(model, ids):
    with torch.no_grad():
        return (
            model(**{name: torch.tensor([each]) for name, each in ids.items()}).last_hidden_state[0].numpy()
        )


def chatting():
    """It adds a start token, as Llama's does, and its template has one too."""
    tokens = tokenizer(encoder=False)
    tokens.add_special_tokens({"bos_token": "[CLS]"})
    tokens.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A", special_tokens=[("[CLS]", 2)]
    )
    tokens.chat_template = TEMPLATE
    return tokens


@pytest.mark.parametrize("prefix", [None, "this that "])
def test_a_span_pools_the_tokens_that_it_touches(model, prefix):
    texts, spans = ["the films was good", "bad", "a song"], [(4, 9), (0, 3), (1, 4)]
    X = linlens.embed(model, texts, pool="mean", spans=spans, prefix=prefix, processor=TOKENS)
    shift, places = 2 * bool(prefix), [[2, 3], [1], [2]]
    states = [alone(model, TOKENS, (prefix or "") + text)[-1] for text in texts]
    assert_close(X, [each[np.add(own, shift)].mean(0) for each, own in zip(states, places, strict=True)])


def test_positions_count_special_tokens_and_from_either_end(model):
    positions = [2, -1, -2, 0, 1]
    X = linlens.embed(model, TEXTS, pool="mean", positions=positions, processor=TOKENS)
    assert_close(X, [alone(model, TOKENS, text)[-1][at] for text, at in zip(TEXTS, positions, strict=True)])


def test_a_pair_is_one_row_with_its_segments(model):
    pairs = [("the film", "was good"), ("bad", "a very dull song")]
    tokens = tokenizer(encoder=True)
    tokens.model_input_names = ["input_ids", "token_type_ids", "attention_mask"]  # as BERT's own has
    X = linlens.embed(model, pairs, pool="mean", processor=tokens)
    assert_close(X, [last_states(model, tokens(*pair)).mean(0) for pair in pairs])


def test_a_chat_goes_through_its_template_and_a_role_is_not_found_by_its_words():
    model, tokens = text_model("llama"), chatting()
    chat = [{"role": "user", "content": "good film"}, {"role": "assistant", "content": "good"}]
    words = ["[CLS]", "this", "good", "film", "[END]", "that", "good", "[END]"]
    states = last_states(model, {"input_ids": tokens.convert_tokens_to_ids(words)})
    for role, places in {None: slice(None), "user": slice(2, 4), "assistant": slice(6, 7)}.items():
        X = linlens.embed(model, [chat], pool="mean", role=role, processor=tokens)
        assert_close(X, [states[places].mean(0)])
    text = tokens.apply_chat_template(chat, tokenize=False)
    assert_close(linlens.embed(model, [text], pool="mean", processor=tokens), [states.mean(0)])


def test_several_layers_take_as_many_passes_as_one(model):
    calls = []
    hook = model.embeddings.register_forward_hook(lambda *_: calls.append(1))
    linlens.embed(model, TEXTS, layer=2, pool="mean", processor=TOKENS)
    for_one = len(calls)
    X = linlens.embed(model, TEXTS, layer=[0, 1, 2], pool="mean", processor=TOKENS)
    hook.remove()
    assert len(calls) == 2 * for_one
    for layer in X:
        assert_close(X[layer], [alone(model, TOKENS, text)[layer].mean(0) for text in TEXTS])


@pytest.mark.parametrize(
    ("kind", "heads", "neurons"),
    [
        ("bert", "encoder.layer.1.attention.output.dense", "encoder.layer.1.output.dense"),
        ("gpt2", "h.1.attn.c_proj", "h.1.mlp.c_proj"),
        ("llama", "layers.1.self_attn.o_proj", "layers.1.mlp.down_proj"),
    ],
)
def test_heads_and_neurons_are_what_the_projections_take_in(kind, heads, neurons):
    model, seen = built(small_config(kind)), {heads: [], neurons: []}
    options = {"layer": 2, "pool": "mean", "processor": TOKENS}
    found = [linlens.embed(model, TEXTS, site=site, **options) for site in ("heads", "mlp")]
    second = linlens.embed(model, TEXTS, site="heads", head=1, **options)
    for name, rows in seen.items():
        model.get_submodule(name).register_forward_pre_hook(
            lambda _, given, rows=rows: rows.append(given[0][0].mean(0).numpy())
        )
    for text in TEXTS:
        alone(model, TOKENS, text)
    assert_close(found[0], seen[heads])
    assert_close(found[1], seen[neurons])
    assert_close(second, np.split(np.array(seen[heads]), 2, axis=1)[1])


def test_random_weights_are_seeded_and_leave_the_model_alone(model):
    options = {"pool": "mean", "processor": TOKENS}
    trained = linlens.embed(model, TEXTS, **options)
    one, again, other = (
        linlens.embed(model, TEXTS, random_weights=True, seed=s, **options) for s in (1, 1, 2)
    )
    assert np.array_equal(one, again) and abs(one - other).max() > 0.1 and abs(one - trained).max() > 0.1
    assert np.array_equal(linlens.embed(model, TEXTS, **options), trained)


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        (["good"], {"spans": [(0, 9)]}, r"Span 0 is \(0, 9\) in a text of 4 characters"),
        (["good", "bad"], {"spans": [(0, 1)]}, "1 spans for 2 inputs"),
        (
            ["a " * 40 + "good"],
            {"spans": [(80, 84)], "max_length": 24},
            "not among the tokens that the model reads",
        ),
        (["good"], {"positions": [7]}, "7"),
        (["good"], {"role": "user"}, "only with chats"),
        ([[{"role": "user", "content": "good"}]], {}, "no chat template"),
        (["good"], {"site": "heads", "head": 5}, "5"),
    ],
)
def test_a_choice_that_cannot_be_met_is_named(model, inputs, options, message):
    with pytest.raises(linlens.InputError, match=message):
        linlens.embed(model, inputs, pool="mean", processor=TOKENS, **options)
