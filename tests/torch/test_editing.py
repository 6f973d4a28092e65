"""`editing` against hooks written by hand, and under `generate`."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from support.headed_models import hand_built, hook_count, two_concepts, with_head
from support.tiny_models import SIZES
from torch import nn
from torch.testing import assert_close

from linlens import Eraser, InputError
from linlens.torch import editing

IDS = torch.tensor([[0, 0, 7, 8, 9], [5, 6, 7, 12, 10]])
PADDED = {"input_ids": IDS, "attention_mask": (IDS > 0).long()}
VECTOR = torch.randn(16, generator=torch.Generator().manual_seed(0))
ERASER = Eraser().fit(np.random.default_rng(0).standard_normal((60, 16)), np.arange(60) % 3)


def states(model, **inputs):
    with torch.no_grad():
        return model(**inputs or PADDED, output_hidden_states=True).hidden_states


@pytest.mark.parametrize(
    ("kind", "head"),
    [("gpt2", "CausalLM"), ("llama", "CausalLM"), ("bert", "MaskedLM"), ("roberta", "MaskedLM")],
)
@pytest.mark.parametrize("layer", [0, 1, -1])
def test_a_layers_number_is_its_hidden_state(kind, head, layer):
    model = with_head(kind, head)
    clean = states(model)
    with editing(model, {layer: VECTOR.numpy()}):
        edited = states(model)
    assert_close(edited[layer], clean[layer] + VECTOR)
    assert_close(edited[:layer], clean[:layer])
    assert layer == -1 or not torch.allclose(edited[-1], clean[-1])
    with editing(model, {layer: ERASER}):
        erased = states(model)[layer].flatten(0, 1)
    assert_close(erased, torch.tensor(ERASER.transform(clean[layer].flatten(0, 1))).float())


def test_a_shared_block_is_edited_at_one_of_its_calls():
    model = with_head("albert", "MaskedLM")
    clean = states(model)
    with editing(model, {2: VECTOR}):
        for _ in range(2):
            assert_close(model.albert(**PADDED).last_hidden_state, clean[2] + VECTOR)


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        ("first", [[2], [0]]),
        ("rest", [[3, 4], [1, 2, 3, 4]]),
        ("last", [[4], [4]]),
        ([1, -3], [[2, 3], [1, 2]]),
        (slice(2, -1), [[], [2, 3]]),
    ],
)
def test_tokens_count_from_each_inputs_own_start(tokens, expected):
    model = with_head("gpt2", "CausalLM")
    clean = states(model)[1]
    with editing(model, {1: lambda x: x.add_(1)}, tokens=tokens):
        moved = (states(model)[1] != clean).any(2)
    assert [row.nonzero().flatten().tolist() for row in moved] == expected


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
@pytest.mark.parametrize("tokens", ["all", "rest", [3], slice(4, None)])
def test_generation_is_the_same_with_and_without_the_cache(kind, tokens):
    model = with_head(kind, "CausalLM", eos_token_id=None)
    options = {"max_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True, "pad_token_id": 0}
    clean = model.generate(**PADDED, **options).logits
    with editing(model, {0: ERASER, 1: VECTOR}, tokens=tokens):
        cached, whole = (model.generate(**PADDED, **options, use_cache=use).logits for use in (True, False))
    assert_close(cached, whole, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(cached[-1], clean[-1], atol=1e-3)


def test_the_last_token_is_refused_under_a_cache():
    model = with_head("gpt2", "CausalLM", eos_token_id=None)
    with pytest.raises(InputError, match="Count from the start"), editing(model, {1: VECTOR}, tokens="last"):
        model.generate(**PADDED, max_new_tokens=2, pad_token_id=0)


def test_heads_are_in_the_input_of_the_output_projection():
    model, reference = with_head("gpt2", "CausalLM"), with_head("gpt2", "CausalLM")
    reference.transformer.h[0].attn.c_proj.weight.data[:8] = 0
    with editing(model, {"transformer.h.0.attn.c_proj:input": lambda x: x * (torch.arange(16) >= 8)}):
        assert_close(model(**PADDED).logits, reference(**PADDED).logits)


def test_a_plain_module_by_number_with_gradients():
    net, X, vector = hand_built().train(), two_concepts(5)[0], torch.ones(8, requires_grad=True)
    with editing(net, {1: vector}):
        output = net(X)
    assert_close(output, net[2](net[:2](X) + 1))
    output[:, 1].sum().backward()
    assert vector.grad.tolist() == [5] + [0] * 7
    assert net.training


def test_a_grid_is_edited_along_its_channels():
    net, images = nn.Sequential(nn.Conv2d(3, 16, 1), nn.Flatten()), torch.ones(2, 3, 16, 16)
    with editing(net, {"0": VECTOR}):
        edited = net(images)
    assert_close(edited, (net[0](images) + VECTOR[:, None, None]).flatten(1))


def test_a_series_is_edited_along_its_channels_unless_a_linear_layer_could_have_made_its_length():
    model, series = nn.Sequential(nn.Conv1d(3, 16, 1)), torch.randn(2, 3, 16)
    clean = model(series)
    with editing(model, {"0": VECTOR}):
        assert_close(model(series), clean + VECTOR[:, None])
    model.append(nn.Linear(16, 16))
    with pytest.raises(InputError, match="only one axis of that length"), editing(model, {"1": VECTOR}):
        model(series)


def test_an_image_models_last_layer_is_that_of_embed():
    config = transformers.ViTConfig(**SIZES, image_size=16, patch_size=8)
    model, pixels = transformers.ViTForImageClassification(config).eval(), torch.ones(2, 3, 16, 16)
    expected = model.classifier(model.vit(pixels).last_hidden_state[:, 0] + VECTOR)
    with editing(model, {-1: VECTOR}):
        assert_close(model(pixels).logits, expected)


@pytest.mark.parametrize("stop", [KeyboardInterrupt, ZeroDivisionError])
def test_the_model_is_left_as_it_was(stop):
    model = with_head("gpt2", "CausalLM").train()

    def fail(_):
        raise stop

    with pytest.raises(stop), editing(model, {0: VECTOR, 1: fail}):
        model(**PADDED)
    assert hook_count(model) == 0 and model.training
    assert len(states(pickle.loads(pickle.dumps(model)))) == 3


@pytest.mark.parametrize("edit", [ERASER, VECTOR])
def test_a_massive_first_token_is_left_alone_by_default(edit):
    model = with_head("gpt2", "CausalLM")
    model.transformer.wpe.weight.data[0, 3] = 100
    inputs = PADDED | {"position_ids": ((IDS > 0).cumsum(1) - 1).clamp(0)}
    found = []
    for tokens in (None, "rest", "all"):
        with editing(model, {1: edit}, tokens=tokens):
            found.append(states(model, **inputs)[1])
    assert torch.equal(found[0], found[1]) and not torch.equal(found[0], found[2])
    net, X = nn.Sequential(nn.Identity()), torch.ones(2, 4, 16) * torch.tensor([40, 1, 1, 1])[:, None]
    with editing(net, {"0": edit}):
        assert (net(X) != X).any(2).tolist() == [[False, True, True, True]] * 2


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({9: VECTOR}, "no layer 9"),
        ({"transformer.blocks": VECTOR}, "no submodule"),
        ({"transformer.h": VECTOR}, "never reached"),
        ({2: VECTOR, -1: VECTOR}, "two edits"),
        ({1: VECTOR[:3]}, "its edit has 3 features"),
        ({1: VECTOR / 0}, "NaN or infinity"),
        ({1: Eraser()}, "not fitted"),
        ({1: "erase"}, "expected a fitted Eraser, one vector or a function"),
        ({1: lambda x: None}, "returned NoneType"),
    ],
)
def test_bad_edits_are_named(edits, message):
    model = with_head("gpt2", "CausalLM")
    with pytest.raises(InputError, match=message), editing(model, edits):
        model(**PADDED)
    assert hook_count(model) == 0


STEPS = {"max_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True, "pad_token_id": 0}


def generated(model, inputs=PADDED, **options):
    return torch.stack(model.generate(**inputs, **STEPS, **options).logits)


def test_layer_0_reaches_a_prompt_that_is_given_as_embeddings():
    model = with_head("llama", "CausalLM")
    prompt = model.get_input_embeddings()(IDS)
    with editing(model, {0: VECTOR}):
        edited = model(inputs_embeds=prompt).logits
    assert_close(edited, model(inputs_embeds=prompt + VECTOR).logits)
    with pytest.raises(InputError, match="not made"), editing(model, {"model.embed_tokens": VECTOR}):
        generated(model, {"inputs_embeds": prompt})


@pytest.mark.parametrize("tokens", ["all", "rest", [0, 3]])
def test_compiled_decoding_with_a_static_cache_is_edited(tokens, compiled_llama):
    model, static = compiled_llama
    with editing(model, {1: VECTOR}, tokens=tokens):
        assert_close(generated(model, **static), generated(model, use_cache=False), atol=1e-4, rtol=1e-4)
    assert_close(generated(model, **static), generated(model), atol=1e-4, rtol=1e-4)


@pytest.fixture(scope="module")
def compiled_llama():
    model, config = (
        with_head("llama", "CausalLM", eos_token_id=None),
        transformers.CompileConfig(backend="eager", mode=None),
    )
    config._compile_all_devices = True  # as on a GPU
    static = {"cache_implementation": "static", "compile_config": config}
    generated(model, **static)
    return model, static


@pytest.mark.parametrize("kind", ["mamba", "rwkv"])
def test_positions_are_known_with_a_recurrent_state(kind):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, vocab_size=32, hidden_size=16, num_hidden_layers=2)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    model.generation_config.eos_token_id = None
    inputs = PADDED if kind == "mamba" else {"input_ids": IDS[1:]}
    clean = generated(model, inputs)
    with editing(model, {1: VECTOR}, tokens=[1, 4, 6]):
        edited = generated(model, inputs)
        assert_close(edited, generated(model, inputs, use_cache=False), atol=1e-4, rtol=1e-4)
    assert not torch.allclose(edited[2], clean[2], atol=1e-3)


@pytest.mark.parametrize("layer", [1, "base_model.model.model.layers.0"])
def test_generation_through_an_adapters_wrapper_is_edited(layer):
    peft, base = pytest.importorskip("peft"), with_head("llama", "CausalLM", eos_token_id=None)
    with editing(base, {1: VECTOR}, tokens="rest"):
        expected = generated(base)
    model = peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM", r=2)).eval()
    with editing(model, {layer: VECTOR}, tokens="rest"):
        assert_close(generated(model), expected)


def test_generation_in_another_thread_is_edited():
    model = with_head("gpt2", "CausalLM", eos_token_id=None)
    with editing(model, {1: VECTOR}, tokens="rest"), ThreadPoolExecutor(2) as pool:
        assert_close(list(pool.map(generated, [model] * 2)), [generated(model)] * 2)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_block_that_checkpointing_computes_again_is_edited_again():
    model, gradients = with_head("llama", "CausalLM").train(), []
    for _ in range(2):
        with editing(model, {0: lambda x: 2 * x, 1: VECTOR}):
            loss = model(IDS, labels=IDS, use_cache=False).loss
            gradients.append(torch.autograd.grad(loss, list(model.parameters())))
        model.gradient_checkpointing_enable({"use_reentrant": False})
    assert_close(*gradients)


@pytest.mark.parametrize(
    "options", [{}, {"use_cache": False}, {"cache_implementation": "static"}, {"prefill_chunk_size": 2}]
)
def test_generated_tokens_begin_at_each_prompts_own_end(options):
    model, alone = with_head("llama", "CausalLM", eos_token_id=None), []
    for ids in (IDS[:1, 2:], IDS[1:]):
        with editing(model, {1: VECTOR}, tokens=slice(ids.shape[1] - 1, None)):
            alone.append(generated(model, {"input_ids": ids}))
    with editing(model, {1: VECTOR}, tokens="generated"):
        assert_close(generated(model, **options), torch.cat(alone, 1), atol=1e-4, rtol=1e-4)
        assert_close(generated(model, {"input_ids": IDS[:1, 2:]}, **options), alone[0], atol=1e-4, rtol=1e-4)
    assert "generate" not in vars(model)


def test_generated_tokens_in_a_loop_of_ones_own_and_with_guessed_tokens():
    model, ids = with_head("llama", "CausalLM", eos_token_id=None), torch.tensor([[5, 6, 7, 5, 6]])
    with editing(model, {1: VECTOR}, tokens="generated"), torch.no_grad():
        expected = generated(model, {"input_ids": ids})
        assert_close(
            generated(model, {"input_ids": ids}, prompt_lookup_num_tokens=2), expected, atol=1e-4, rtol=1e-4
        )
        for step in expected:
            assert_close(model(ids).logits[:, -1], step, atol=1e-4, rtol=1e-4)
            ids = torch.cat([ids, step.argmax(1, keepdim=True)], 1)
