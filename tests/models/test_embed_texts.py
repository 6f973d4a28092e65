import json

import numpy as np
import pytest
import torch
from support.tiny_models import LIMIT, TEXTS, alone, saved_text_model, text_model, tokenizer

import linlens
from linlens.errors import InputError, MissingExtraError
from linlens.models.embed import embed_layers
from linlens.models.run_options import Options

POOLS = {
    "mean": lambda states: states.mean(0),
    "max": lambda states: states.max(0),
    "first": lambda states: states[0],
    "last": lambda states: states[-1],
}


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("kind", ["bert", "roberta", "albert", "gpt2", "llama", "t5", "bart", "xlnet"])
def test_every_layer_is_the_models_own_hidden_state(kind):
    model, tokens = text_model(kind), tokenizer(encoder=kind not in ("gpt2", "llama"))
    expected = [alone(model, tokens, text) for text in TEXTS]
    for layer in range(3):
        X = linlens.embed(model, TEXTS, layer=layer, pool="mean", processor=tokens)
        assert X.dtype == np.float32
        assert_close(X, [states[layer].mean(0) for states in expected])


@pytest.mark.parametrize("pool", POOLS)
@pytest.mark.parametrize("side", ["left", "right"])
def test_a_decoder_without_a_pad_token_on_either_side(tmp_path, side, pool):
    folder = saved_text_model(tmp_path / "model", "gpt2", padding_side=side)
    expected = [POOLS[pool](alone(text_model("gpt2"), tokenizer(encoder=False), text)[-1]) for text in TEXTS]
    assert_close(linlens.embed(folder, TEXTS, pool=pool, batch_size=3), expected)


def test_the_callers_tokenizer_and_model_are_left_as_they_were():
    model, tokens = text_model("gpt2").train(), tokenizer(encoder=False, padding_side="left")
    first = linlens.embed(model, TEXTS, pool="mean", processor=tokens)
    assert (tokens.pad_token, tokens.padding_side, model.training) == (None, "left", True)
    assert_close(first, linlens.embed(model.eval(), TEXTS, pool="mean", processor=tokens))


def test_an_empty_text_is_named_and_read_as_the_start_token(gpt2):
    with pytest.warns(UserWarning, match=r"1 of 2 texts are empty \(rows 1\)"):
        X = linlens.embed(gpt2, ["good", ""], pool="mean")
    assert_close(X[1], alone(text_model("gpt2"), tokenizer(encoder=False), "[END]")[-1][0])


@pytest.mark.parametrize(("kind", "limit"), [("bert", LIMIT), ("roberta", LIMIT - 1)])
def test_long_texts_are_cut_to_the_positions_there_are_and_counted(kind, limit):
    model, tokens = text_model(kind), tokenizer(encoder=True)
    texts = ["good " * (limit - 2), "good " * (limit - 1), "good " * 99]
    with pytest.warns(UserWarning, match=rf"2 of 3 texts were cut to {limit} tokens \(rows 1, 2\)"):
        X = linlens.embed(model, texts, pool="mean", processor=tokens, max_length=limit)
    assert_close(X, [alone(model, tokens, texts[0])[-1].mean(0)] * 3)
    whole = linlens.embed(model, texts, pool=None, processor=tokens)
    assert [len(each) for each in whole] == [limit, limit + 3, 99 + 2 * 5]


def test_skip_first_leaves_out_position_zero_even_of_a_one_token_text(gpt2):
    model, tokens = text_model("gpt2"), tokenizer(encoder=False)
    X = linlens.embed(gpt2, ["the film was good", "bad"], layer=1, pool="mean", skip_first=True)
    assert_close(X[0], alone(model, tokens, "the film was good")[1][1:].mean(0))
    assert_close(X[1], alone(model, tokens, "[END] bad")[1][1])


def test_a_prefix_is_read_before_every_text(bert):
    expected = linlens.embed(bert, [f"this {text}" for text in TEXTS], pool="mean")
    assert_close(linlens.embed(bert, TEXTS, pool="mean", prefix="this "), expected)


def test_says_which_layers_are_normalised(bert, gpt2):
    def normalized(model):
        return [each.normalized for each in embed_layers(model, TEXTS, range(3), "mean", Options())]

    assert normalized(bert) == [True, True, True]
    assert normalized(gpt2) == [False, False, True]


def test_later_blocks_run_only_while_the_layers_are_being_found():
    model, calls = text_model("gpt2"), []
    model.h[1].register_forward_pre_hook(lambda *_: calls.append(1))
    linlens.embed(model, TEXTS * 9, layer=1, pool="mean", processor=tokenizer(encoder=False), batch_size=2)
    assert len(calls) == 2  # once to try the first token, and once to find the layers


def test_a_submodule_by_name(bert):
    named = linlens.embed(bert, TEXTS, layer="encoder.layer.0.output", pool="max")
    assert_close(named, linlens.embed(bert, TEXTS, layer=1, pool="max"))


@pytest.mark.parametrize("pool", ["first", "last", "mean"])
def test_a_vector_per_word_pools_its_pieces(bert, pool):
    states = alone(text_model("bert"), tokenizer(encoder=True), "the films was badly")[-1]
    X = linlens.embed(bert, [["good"], [], ["the", "films", "was", "badly"]], pool=pool)
    assert_close(X[1:], [POOLS[pool](states[span]) for span in ([1], [2, 3], [4], [5, 6])])


def test_no_word_loses_its_row(bert):
    sentences = [["good"] * 40, ["the", "\u200b", "film"], ["film" + "s" * 40]]
    with pytest.warns(UserWarning) as caught:
        X = linlens.embed(bert, sentences, pool="last")
    said = " ".join(str(warning.message) for warning in caught)
    assert all(words in said for words in ("read in parts", "were cut", "unknown token"))
    assert len(X) == 44
    assert_close(X[20:40], linlens.embed(bert, [["good"] * 20], pool="last"))
    assert_close(X[40:43], linlens.embed(bert, [["the", "[UNK]", "film"]], pool="last"))


def test_skip_first_keeps_the_first_word_by_putting_the_start_token_before_it(gpt2):
    X = linlens.embed(gpt2, [["the", "film"]], pool="last", skip_first=True)
    assert_close(X, alone(text_model("gpt2"), tokenizer(encoder=False), "[END] the film")[-1][1:])


def test_a_massive_first_token_is_reported_unless_it_is_left_out(recwarn):
    model, tokens = text_model("gpt2"), tokenizer(encoder=False)
    model.wpe.weight.data[0, 7] = 500
    linlens.embed(model, TEXTS, layer=1, pool="mean", processor=tokens, skip_first=True)
    assert not [warning for warning in recwarn if "first token" in str(warning.message)]
    with pytest.warns(UserWarning, match=r"first token has norm (49|50)\d .*coordinate 7.*skip_first"):
        linlens.embed(model, TEXTS, layer=1, pool="mean", processor=tokens, skip_first=False)


def test_the_self_test_fails_on_a_model_that_ignores_its_mask():
    model = text_model("bert")
    model.register_forward_pre_hook(lambda _, a, k: (a, k | {"attention_mask": None}), with_kwargs=True)
    # An offset, as real activations have, takes the raw cosine of the wrong vectors to 0.999.
    model.encoder.layer[1].output.LayerNorm.bias.data += 30
    with pytest.raises(linlens.LinlensError, match=r"self-test failed: at layer 2.*attention mask"):
        linlens.embed(model, TEXTS, pool="mean", processor=tokenizer(encoder=True))
    X = linlens.embed(model, TEXTS, pool="mean", processor=tokenizer(encoder=True), batch_size=1)
    assert_close(X[1], alone(model, tokenizer(encoder=True), TEXTS[1])[-1].mean(0))


def test_half_precision_passes_the_self_test_and_gives_float32(bert):
    X = linlens.embed(bert, TEXTS, pool="mean", dtype="bfloat16")
    assert X.dtype == np.float32
    assert 1e-4 < np.abs(X - linlens.embed(bert, TEXTS, pool="mean")).max() < 0.2


def test_no_code_of_the_repository_runs_unless_asked(tmp_path, monkeypatch):
    folder, mark = saved_text_model(tmp_path / "model"), tmp_path / "ran"
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")
    (folder / "own.py").write_text(
        "import pathlib\nfrom transformers import BertConfig, BertModel\n"
        f"pathlib.Path({str(mark)!r}).touch()\n"
        "class Config(BertConfig):\n    model_type = 'own'\n"
        "class Model(BertModel):\n    config_class = Config\n"
    )
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | own))
    with pytest.raises(InputError, match="--trust-remote-code"):
        linlens.embed(folder, TEXTS, pool="mean")
    assert not mark.exists()
    assert linlens.embed(folder, TEXTS, pool="mean", trust_remote_code=True).shape == (5, 16)
    assert mark.exists()


def test_a_sentence_model_keeps_its_limit_prompt_dense_layer_and_norm(bert, tmp_path):
    library = pytest.importorskip("sentence_transformers")
    from sentence_transformers.sentence_transformer import modules

    steps = [
        modules.Transformer(str(bert), max_seq_length=6),
        modules.Pooling(16, "cls"),
        modules.Dense(16, 5),
        modules.Normalize(),
    ]
    model = library.SentenceTransformer(modules=steps, prompts={"q": "this "}, default_prompt_name="q")
    model.save(str(tmp_path / "sentences"), create_model_card=False)
    with pytest.warns(UserWarning, match="cut to 6 tokens"):
        assert_close(linlens.embed(tmp_path / "sentences", TEXTS, pool="first"), model.encode(TEXTS))
    assert linlens.embed(tmp_path / "sentences", ["good"], pool="mean").shape == (1, 16)


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ("one text", {}, "one str; expected a list"),
        ([], {}, "no inputs"),
        (["good", None], {}, "Text 1 is None"),
        (["good", "\ud800"], {}, "Text 1 is not valid Unicode"),
        ([["good"], "bad"], {}, "Sentence 1 is a str"),
        (TEXTS, {"layer": 3}, "has layers 0 to 2"),
        (TEXTS, {"layer": "encoder.layers.0"}, "such as 'encoder.layer.0'"),
        (TEXTS, {"layer": "encoder.layer"}, "never ran 'encoder.layer'"),
        (TEXTS, {"pool": "cls"}, "The pooling is 'cls'"),
        (TEXTS, {"max_length": 99}, f"expected 4 to {LIMIT}"),
        (TEXTS, {"revision": "main"}, "with the folder"),
        ({"input_ids": torch.ones(2, 3).long()}, {"prefix": "a"}, "given with tensors"),
        ([torch.ones(3)], {}, "list of tensors"),
        (TEXTS, {"batch_size": 0}, "above 0"),
        (TEXTS, {"device": "abacus"}, "Cannot use the device"),
        (TEXTS, {"dtype": "int8"}, "float32, bfloat16"),
        (TEXTS, {"mask": torch.ones(5, 3)}, "only with tensors"),
    ],
)
def test_bad_input_is_refused(bert, inputs, options, message):
    with pytest.raises(InputError, match=message):
        linlens.embed(bert, inputs, **{"pool": "mean"} | options)


def test_a_folder_without_a_model_or_a_tokenizer_is_refused(tmp_path):
    with pytest.raises(InputError, match="Cannot load the model"):
        linlens.embed(tmp_path, TEXTS, pool="mean")
    text_model("bert").save_pretrained(tmp_path)
    with pytest.raises(InputError, match="tokenizer"):
        linlens.embed(tmp_path, TEXTS, pool="mean")
    with pytest.raises(InputError, match="processor="):
        linlens.embed(text_model("bert"), TEXTS, pool="mean")


def test_says_what_to_install(monkeypatch):
    monkeypatch.setattr("linlens.models.run_options.find_spec", lambda name: None)
    with pytest.raises(MissingExtraError, match=r"\[torch\]"):
        linlens.embed("any", TEXTS, pool="mean")
