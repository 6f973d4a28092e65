import pytest
import torch
from torch import nn
from torch.profiler import profile
from transformers import BertConfig, BertModel, GPT2Config, GPT2Model

from linlens.models import products
from linlens.models.batches import Batch
from linlens.models.forward import evaluating, forward

pytestmark = pytest.mark.skipif(not products._processor(), reason="needs AVX-512")


@pytest.fixture(autouse=True)
def as_on_amd(monkeypatch):
    monkeypatch.setattr(products, "has_fast_float32", lambda: True)


def wide_model(kind):
    torch.manual_seed(0)
    if kind == "gpt2":
        return GPT2Model(GPT2Config(vocab_size=50, n_embd=128, n_layer=2, n_head=4)).eval()
    sizes = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 256}
    return BertModel(
        BertConfig(vocab_size=50, max_position_embeddings=520, initializer_range=0.1, **sizes)
    ).eval()


def inputs(length):
    mask = torch.arange(length) < torch.tensor([[length], [length - 7]])
    ids = torch.randint(50, (2, length), generator=torch.Generator().manual_seed(0))
    return {"input_ids": ids, "attention_mask": mask.long()}


def fast(model, keywords, **options):
    with evaluating(model):
        return forward(model, Batch(keywords=keywords, **options), hidden_states=False).last_hidden_state


@pytest.mark.parametrize("kind", ["bert", "gpt2"])
@pytest.mark.parametrize("length", [40, 330, 520])
@pytest.mark.parametrize("is_own", [False, True])
def test_the_fast_pass_gives_the_models_own_states_and_repeats_them(kind, length, is_own):
    model, keywords = wide_model(kind), inputs(length)
    expected = model(**keywords).last_hidden_state
    if is_own:
        products.prepare_own(model)
    with profile() as ran:
        found = fast(model, keywords)
    operators = {event.key for event in ran.key_averages()}
    assert "mkldnn::_linear_pointwise" in operators
    assert any("flash_attention" in name for name in operators) == (
        length != 330 or not products._batches_exactly()
    )
    torch.testing.assert_close(found, expected, atol=2e-5, rtol=0)
    assert torch.equal(found, fast(model, keywords))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("length", "seen"), [(9, 9), (5, 70), (300, 300), (530, 530)])
@pytest.mark.parametrize("form", ["plain", "causal", "mask", "hidden row", "bias", "grouped"])
def test_attention_is_torchs_own_to_rounding(dtype, length, seen, form):
    torch.manual_seed(0)
    query = torch.randn(2, length, 4, 32).to(dtype).transpose(1, 2)
    key, value = torch.randn(2, 2, 2 if form == "grouped" else 4, seen, 32).to(dtype)
    mask = (torch.rand(2, 1, length, seen) < 0.7).index_fill(3, torch.tensor(0), True)
    options = {
        "plain": {},
        "causal": {"is_causal": True},
        "mask": {"attn_mask": mask, "scale": 0.3},
        "hidden row": {"attn_mask": mask.index_fill(2, torch.tensor(1), False)},
        "bias": {"attn_mask": torch.randn(4, length, seen).to(dtype)},
        "grouped": {"enable_gqa": True, "attn_mask": mask},
    }[form]
    attend = nn.functional.scaled_dot_product_attention
    expected = attend(query, key, value, **options)
    with torch.no_grad(), products.fast_products(query):
        found = attend(query, key, value, **options)
    torch.testing.assert_close(found, expected, atol=1e-5 if dtype == torch.float32 else 0.02, rtol=0)
    assert torch.backends.mkldnn.matmul.fp32_precision == "none"


@pytest.mark.parametrize("is_own", [False, True])
def test_changed_weights_are_never_served_from_a_copy(is_own):
    model, keywords = wide_model("bert"), inputs(40)
    if is_own:
        products.prepare_own(model)
    fast(model, keywords)
    weight = model.encoder.layer[0].output.dense.weight
    (weight.detach() if is_own else weight.data).mul_(2)
    torch.testing.assert_close(fast(model, keywords), model(**keywords).last_hidden_state, atol=2e-5, rtol=0)


def test_gradients_autocast_and_export_get_torchs_own_products():
    layer, x = nn.Linear(256, 256), torch.randn(64, 256)

    class Wrapped(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = layer

        def forward(self, x):
            return forward(self.layer, Batch((x,)), hidden_states=False)

    Wrapped()(x).sum().backward()
    torch.testing.assert_close(layer.weight.grad[0], x.sum(0))
    with torch.no_grad():
        assert "mkldnn" not in str(torch.export.export(Wrapped(), (x,)).graph)
        with torch.autocast("cpu"):
            assert Wrapped()(x).dtype == torch.bfloat16


@pytest.mark.skipif(not products.has_fast_bfloat16(), reason="needs bfloat16 instructions")
def test_reduced_products_leave_the_first_and_last_tokens_exact():
    layer, keywords = nn.Linear(256, 256), inputs(40)
    x = torch.randn(2, 40, 256)
    with torch.no_grad():
        expected = layer(x)
        with products.fast_products(reduced={layer.weight}, mask=keywords["attention_mask"]):
            errors = (layer(x) - expected).norm(dim=2) / expected.norm(dim=2)
    assert (errors < 1e-5).nonzero().tolist() == [[0, 0], [0, 38], [0, 39], [1, 0], [1, 31], [1, 32]]
    assert errors.max() < 0.01


@pytest.mark.skipif(not products.has_fast_bfloat16(), reason="needs bfloat16 instructions")
@pytest.mark.parametrize("kind", ["bert", "gpt2"])
def test_a_model_in_bfloat16_is_no_further_from_float32_than_torch_leaves_it(kind):
    model, keywords = wide_model(kind), inputs(330)
    exact = model(**keywords).last_hidden_state
    plain = model.bfloat16()(**keywords).last_hidden_state
    products.prepare_own(model, copy_half=True)
    assert (fast(model, keywords) - exact).norm() < 1.1 * (plain - exact).norm()
