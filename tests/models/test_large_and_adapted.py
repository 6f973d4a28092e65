"""Models that are large, in half precision, adapted, packed or static, against their own outputs."""

import json

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save_file
from support.tiny_models import SIZES, TEXTS, alone, reviews, text_model, tokenizer

import linlens
from linlens.cli import main
from linlens.models.loaded import LoadedModel
from linlens.models.run_options import Options

TOKENS = tokenizer(encoder=False)
GEMMA = SIZES | {
    "vocab_size": 32,
    "vocab_size_per_layer_input": 32,
    "hidden_size_per_layer_input": 8,
    "head_dim": 8,
    "num_hidden_layers": 4,
    "num_key_value_heads": 2,
    "num_kv_shared_layers": 2,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
}


def assert_means(found, model, layer, atol=1e-5):
    np.testing.assert_allclose(
        found, [alone(model, TOKENS, text)[layer].mean(0) for text in TEXTS], atol=atol
    )


def saved(folder, kind, **sizes):
    if kind not in transformers.CONFIG_MAPPING:
        pytest.skip(f"this transformers has no {kind}")
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **sizes)).eval()
    model.save_pretrained(folder), TOKENS.save_pretrained(folder)
    return model


@pytest.mark.parametrize("kind", ["gpt2", "llama", "bert", "distilbert", "xlm"])
def test_later_blocks_are_not_loaded(kind, tmp_path):
    """XLM counts its blocks by its configuration, and so is loaded whole."""
    model = saved(tmp_path, kind, **SIZES | {"vocab_size": 32, "num_hidden_layers": 12})
    assert_means(linlens.embed(tmp_path, TEXTS, layer=5, pool="mean"), model, 5)
    share = LoadedModel(tmp_path, Options(layers=[5])).model.num_parameters() / model.num_parameters()
    assert share == 1 if kind == "xlm" else share < 0.75


@pytest.mark.parametrize("kind", ["t5", "vit", "whisper", "wav2vec2"])
def test_nor_are_those_of_other_kinds_of_model(kind, tmp_path):
    """This wav2vec2 has as many convolutions as blocks, and needs them all."""
    particular, shape = {
        "t5": ({"vocab_size": 32, "d_kv": 8, "d_ff": 32}, None),
        "vit": ({"image_size": 16, "patch_size": 8}, (3, 3, 16, 16)),
        "whisper": (
            {
                "encoder_layers": 7,
                "decoder_attention_heads": 2,
                "max_source_positions": 10,
                "num_mel_bins": 4,
            },
            (3, 4, 20),
        ),
        "wav2vec2": ({"conv_dim": [8] * 7}, (3, 4000)),
    }[kind]
    model = saved(tmp_path, kind, **SIZES | {"num_hidden_layers": 7} | particular)
    inputs = {model.main_input_name: torch.randn(shape) if shape else torch.arange(12).view(3, 4)}
    encoder = model.encoder if model.config.is_encoder_decoder else model
    expected = encoder(**inputs, output_hidden_states=True).hidden_states[2].mean(1).detach()
    np.testing.assert_allclose(linlens.embed(tmp_path, inputs, layer=2, pool="mean"), expected, atol=1e-5)
    assert LoadedModel(tmp_path, Options(layers=[2])).model.num_parameters() < model.num_parameters()


def test_a_stage_with_as_many_blocks_as_there_are_stages_keeps_them(tmp_path):
    sizes = {"image_size": 32, "patch_size": 2, "embed_dim": 8, "window_size": 2, "num_heads": [1] * 4}
    model, pixels = saved(tmp_path, "donut-swin", depths=[4, 1, 1, 1], **sizes), torch.randn(3, 3, 32, 32)
    expected = model(pixels, output_hidden_states=True).hidden_states[1].mean(1).detach()
    np.testing.assert_allclose(linlens.embed(tmp_path, pixels, layer=1, pool="mean"), expected, atol=1e-5)


@pytest.mark.filterwarnings("error:Found")
def test_nor_are_those_of_an_adapters_base(tmp_path):
    peft = pytest.importorskip("peft")
    saved(tmp_path / "base", "llama", **SIZES | {"vocab_size": 32, "num_hidden_layers": 8})
    for name, only in {"all": None, "last": ["layers.7.self_attn.q_proj"]}.items():
        base = transformers.AutoModel.from_pretrained(tmp_path / "base")
        config = peft.LoraConfig(r=2, init_lora_weights=False, target_modules=only)
        peft.get_peft_model(base, config).save_pretrained(tmp_path / name)
        assert_means(linlens.embed(tmp_path / name, TEXTS, layer=2, pool="mean"), base.eval(), 2)
        assert len(LoadedModel(tmp_path / name, Options(layers=[2])).model.layers) == (8 if only else 5)


def test_a_model_that_does_not_fit_is_offloaded(tmp_path, monkeypatch):
    model = saved(tmp_path, "llama", **SIZES | {"vocab_size": 32, "num_hidden_layers": 6})
    monkeypatch.setattr("accelerate.utils.get_max_memory", lambda: {"cpu": 40_000})
    assert "disk" in LoadedModel(tmp_path, Options()).model.hf_device_map.values()
    assert_means(linlens.embed(tmp_path, TEXTS, pool="mean"), model, -1)


@pytest.mark.parametrize("has_bfloat16", [False, True])
def test_half_precision_stays_where_the_processor_has_it(has_bfloat16, tmp_path, monkeypatch):
    text_model("llama").bfloat16().save_pretrained(tmp_path)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_bfloat16}, raising=False)
    assert LoadedModel(tmp_path, Options()).model.dtype == (torch.bfloat16 if has_bfloat16 else torch.float32)
    assert LoadedModel(tmp_path, Options(dtype=torch.float32)).model.dtype == torch.float32


@pytest.mark.parametrize("task", ["CAUSAL_LM", "SEQ_CLS", None])
def test_an_adapters_folder_is_its_base_and_itself(task, tmp_path):
    peft = pytest.importorskip("peft")
    config = text_model("llama").config
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / "base")
    TOKENS.save_pretrained(tmp_path / "base")
    loader = (
        transformers.AutoModelForSequenceClassification
        if task == "SEQ_CLS"
        else transformers.AutoModelForCausalLM
    )
    base = loader.from_pretrained(tmp_path / "base", num_labels=3)
    tuned = peft.get_peft_model(base, peft.LoraConfig(task_type=task, r=2, init_lora_weights=False)).eval()
    tuned.save_pretrained(tmp_path / "adapter")
    assert_means(linlens.embed(tmp_path / "adapter", TEXTS, pool="mean"), base.model, -1)
    linlens.save(
        linlens.sweep(tmp_path / "adapter", *reviews(40), layers=[1], pools=["mean"]).model,
        tmp_path / "probe",
    )
    assert_means(linlens.load(tmp_path / "probe").encode(TEXTS), base.model, 1)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / "base")
    with pytest.raises(linlens.InputError, match="encoder_mismatch"):
        linlens.load(tmp_path / "probe").predict(TEXTS)


def test_the_random_control_of_a_wrapped_model_keeps_nothing_of_its_training():
    peft = pytest.importorskip("peft")
    base = transformers.AutoModelForCausalLM.from_config(text_model("llama").config)
    base.model.norm.weight.data.fill_(3)
    wrapped = peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM"))
    found = linlens.embed(wrapped, TEXTS, pool="last", processor=TOKENS, random_weights=True)
    np.testing.assert_allclose((found**2).mean(1), 1, atol=1e-2)  # a new RMSNorm's


class Packed(torch.nn.Module):
    """A linear layer whose visible weights are bytes, as in 4 bits."""

    def __init__(self, linear, name):
        super().__init__()
        self.in_features, self.out_features, self.hidden = linear.in_features, linear.out_features, [linear]
        self.register_buffer(name, torch.zeros(linear.weight.numel() // 2, 1, dtype=torch.uint8))

    def forward(self, x):
        return self.hidden[0](x)


@pytest.mark.parametrize("name", ["weight", "qweight"])
def test_packed_layers_have_heads_and_neurons(name):
    model, packed, options = text_model("llama"), text_model("llama"), {"pool": "mean", "processor": TOKENS}
    for path, part in list(packed.named_modules()):
        if isinstance(part, torch.nn.Linear):
            packed.set_submodule(path, Packed(part, name))
    for site in ("heads", "mlp"):
        found, wanted = (linlens.embed(each, TEXTS, site=site, **options) for each in (packed, model))
        np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_gemma_3n_is_read_at_its_active_stream(tmp_path):
    model = saved(tmp_path, "gemma3n_text", **GEMMA, laurel_rank=4, activation_sparsity_pattern=[0.0] * 4)
    found = linlens.embed(tmp_path, TEXTS, layer=[2, 4], pool="mean")
    with torch.no_grad():
        output = model(**TOKENS(TEXTS[:1], return_tensors="pt"), output_hidden_states=True)
    np.testing.assert_allclose(found[2][0], output.hidden_states[2][0, 0].mean(0), atol=1e-5)
    np.testing.assert_allclose(found[4][0], output.last_hidden_state[0].mean(0), atol=1e-5)


def test_gemma_4s_neurons_are_the_mlps(tmp_path):
    model, seen = saved(tmp_path, "gemma4_text", **GEMMA, global_head_dim=8, use_double_wide_mlp=True), []
    model.layers[3].mlp.down_proj.register_forward_pre_hook(lambda _, given: seen.append(given[0][0]))
    alone(model, TOKENS, TEXTS[0])
    found = linlens.embed(tmp_path, TEXTS, layer=4, site="mlp", pool="mean")
    np.testing.assert_allclose(found[0], seen[0].mean(0), atol=1e-6)


def test_static_embeddings_are_the_librarys(tmp_path):
    library = pytest.importorskip("sentence_transformers")
    modules = pytest.importorskip("sentence_transformers.sentence_transformer.modules")
    static = modules.StaticEmbedding(tokenizer(encoder=True).backend_tokenizer, embedding_dim=8)
    model = library.SentenceTransformer(modules=[static, modules.Normalize()])
    model.save(str(tmp_path), create_model_card=False)
    texts = [*TEXTS, "", "good " * 900]
    with pytest.warns(UserWarning, match="empty"):
        found = [linlens.embed(given, texts) for given in (tmp_path, model)]
        save_file(
            {"embeddings": static.embedding.weight.data}, tmp_path / "model.safetensors"
        )  # as Model2Vec names it
        found.append(linlens.Encoder(tmp_path, pool="mean").transform(texts))
    np.testing.assert_allclose(found, [model.encode(texts)] * 3, atol=1e-5)


STRINGS, PARTS = "{{ m.content }}", "{% for part in m.content %}{{ part['text'] }} {% endfor %}"


@pytest.mark.parametrize("content", [STRINGS, PARTS], ids=["strings", "parts"])
def test_a_template_gets_the_form_of_content_that_it_reads(content):
    model, tokens = text_model("llama"), tokenizer(encoder=False)
    tokens.chat_template = "{% for m in messages %}this " + content + " [END] {% endfor %}"
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "film"}]
    chats = [[{"role": "user", "content": each}] for each in ("a film", parts)]
    found = linlens.embed(model, chats, pool="mean", role="user", processor=tokens)
    np.testing.assert_allclose(
        found, [alone(model, tokens, "this a film [END]")[-1][1:3].mean(0)] * 2, atol=1e-5
    )
    call = {
        "role": "assistant",
        "tool_calls": [{"type": "function", "function": {"name": "song", "arguments": {}}}],
    }
    with pytest.raises(linlens.InputError, match="leaves out the call of 'song'"):
        linlens.embed(model, [[*chats[0], call]], pool="last", processor=tokens)
    tokens.chat_template += "{{ messages[-1].tool_calls[0].function.name if messages[-1].tool_calls }}"
    found = linlens.embed(model, [[*chats[0], call]], pool="last", processor=tokens)
    np.testing.assert_allclose(
        found[0], alone(model, tokens, "this a film [END] this [END] song")[-1][-1], atol=1e-5
    )
    with pytest.raises(linlens.InputError, match="type 'text'"):
        linlens.embed(
            model, [[{"role": "user", "content": [{"type": "image"}]}]], pool="last", processor=tokens
        )


def test_a_chats_tool_definitions_reach_its_template(tmp_path, capsys):
    model, tokens = text_model("llama"), tokenizer(encoder=False)
    tokens.chat_template = "{% for m in messages %}this {{ m.content }} {% endfor %}"
    tools = [{"type": "function", "function": {"name": "song"}}]
    chats = [{"messages": [{"role": "user", "content": "a film"}], "tools": each} for each in (tools, None)]
    with pytest.raises(linlens.InputError, match="leaves out the tools' definitions"):
        linlens.embed(model, chats, pool="last", processor=tokens)
    tokens.chat_template = "{{ tools[0].function.name if tools }} " + tokens.chat_template
    wanted = [alone(model, tokens, f"{name}this a film")[-1][-1] for name in ("song ", "")]
    for part in (model, tokens):
        part.save_pretrained(folder := str(tmp_path / "model"))
    np.testing.assert_allclose(linlens.embed(folder, chats, pool="last", role="user"), wanted, atol=1e-5)
    (path := tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, chats)))
    command = ["embed", folder, str(path), "--text", "messages", "--chat", "--pool", "last"]
    command += ["-o", str(tmp_path / "out.npz")]
    assert main(command) == 2
    assert "--tools tools" in capsys.readouterr().err
    for column, rows in (("tools", wanted), ("none", wanted[1:] * 2)):
        assert main([*command, "--tools", column]) == 0
        np.testing.assert_allclose(linlens.read(tmp_path / "out.npz").X, rows, atol=1e-5)
