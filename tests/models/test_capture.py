import numpy as np
import pytest
import torch
from support.tiny_models import TEXTS, alone, text_model, tokenizer
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import linlens
from linlens.errors import InputError, LinlensError
from linlens.models.capture import capture
from linlens.models.forward import evaluating


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.norm, self.drop = nn.Linear(3, 4), nn.BatchNorm1d(5), nn.Dropout(0.5)
        self.act, self.head, self.unused = nn.ReLU(inplace=True), nn.Linear(4, 2), nn.Linear(1, 1)
        self.finished = 0

    def forward(self, x):
        scores = self.head(self.act(self.drop(self.norm(self.first(x)))))
        self.finished += 1
        return scores


@pytest.fixture
def x():
    return torch.randn(70, 5, 3, generator=torch.Generator().manual_seed(0))


def hooks(module):
    return sum(len(part._forward_hooks) + len(part._forward_pre_hooks) for part in module.modules())


def test_pools_named_submodules_and_stops_after_the_last(x):
    net = Net()
    found = capture(net, x, ["first", "act"], pool="mean")
    assert net.finished == 0
    torch.testing.assert_close(found["first"], net.first(x).mean(1))
    torch.testing.assert_close(found["act"], net.eval().norm(net.first(x)).relu().mean(1))
    assert not found["first"].requires_grad


def test_a_later_step_in_place_does_not_change_what_was_captured(x):
    found = capture(Net(), x, ["drop", "act"], pool=None)
    assert found["drop"].shape == (70, 5, 4)
    assert found["drop"].min() < 0
    torch.testing.assert_close(found["drop"].relu(), found["act"])


@pytest.mark.parametrize("fails", [False, True])
def test_hooks_go_and_every_mode_returns(x, fails):
    net = Net().train()
    net.drop.eval()
    if fails:
        with pytest.raises(RuntimeError):
            capture(net, x[..., :2], "head", pool="max")
    else:
        capture(net, x, "head", pool="max")
    assert hooks(net) == 0
    assert (net.training, net.norm.training, net.drop.training) == (True, True, False)
    assert net.norm.num_batches_tracked == 0
    assert torch.is_grad_enabled()


def test_a_data_loader_an_array_and_embed_agree(x):
    expected = capture(Net(), x, "act", pool="last")["act"]
    loader = DataLoader(TensorDataset(x, torch.arange(70)), batch_size=16)
    torch.testing.assert_close(capture(Net(), loader, "act", pool="last")["act"], expected)
    torch.testing.assert_close(capture(Net(), x.double().numpy(), "act", pool="last")["act"], expected)
    np.testing.assert_allclose(linlens.embed(Net(), x, layer="act", pool="last"), expected, atol=1e-6)
    np.testing.assert_allclose(linlens.embed(Net(), x, layer=3, pool="last"), expected, atol=1e-6)


def test_a_mask_and_skip_first_count_the_real_positions(x):
    mask = torch.tensor([[0, 0, 1, 1, 1], [1, 1, 0, 0, 0]])
    states = Net().first(x[:2])
    found = capture(Net(), x[:2], "first", pool="mean", mask=mask, skip_first=True)["first"]
    torch.testing.assert_close(found, torch.stack([states[0, 3:].mean(0), states[1, 1]]))


def test_a_grid_is_pooled_per_channel():
    net, images = nn.Sequential(nn.Conv2d(3, 6, 3)), torch.randn(4, 3, 8, 9)
    torch.testing.assert_close(capture(net, images, "0", pool="mean")["0"], net(images).mean((2, 3)))


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_padded_batch_gives_what_each_text_gives_alone(side):
    model, tokens = text_model("gpt2"), tokenizer(encoder=False, padding_side=side)
    tokens.pad_token = tokens.eos_token
    batch = tokens(TEXTS, padding=True, return_tensors="pt", return_token_type_ids=False)
    found = capture(model, batch, "h.0", pool="mean")["h.0"]
    np.testing.assert_allclose(found, [alone(model, tokens, text)[1].mean(0) for text in TEXTS], atol=2e-5)


def test_overlapping_runs_leave_torchs_fast_path_on():
    first, second = evaluating(nn.ReLU()), evaluating(nn.ReLU())
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert not torch.backends.mha.get_fastpath_enabled()
    second.__exit__(None, None, None)
    torch.set_grad_enabled(True)  # unlike real threads, these two shared that switch
    assert torch.backends.mha.get_fastpath_enabled()


def test_a_transformer_encoder_with_a_padding_mask(x):
    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.stack = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 2)

        def forward(self, x, attention_mask):
            return self.stack(x, src_key_padding_mask=~attention_mask)

    net, x = Encoder().eval(), torch.cat([x, x], 2)[:2, :, :4]
    inputs = {"x": x, "attention_mask": torch.arange(5) < torch.tensor([[2], [4]])}
    found = capture(net, inputs, "stack.layers.0", pool="mean")["stack.layers.0"]
    torch.testing.assert_close(found[0], net.stack.layers[0](x[:1, :2])[0].mean(0))
    assert torch.backends.mha.get_fastpath_enabled()


def test_the_self_test_catches_attention_across_the_batch(x):
    layer = nn.TransformerEncoderLayer(3, 1, 8, batch_first=False)
    with pytest.raises(LinlensError, match=r"self-test failed.*axis 0"):
        capture(layer, x, "norm2", pool="mean")


@pytest.mark.parametrize(
    ("layers", "options", "message"),
    [
        ("frist", {}, "such as 'first'"),
        ("unused", {}, "never ran 'unused'"),
        ([], {}, "No layers"),
        ("first", {"mask": torch.ones(3, 5)}, "lengths"),
        ("first", {"mask": torch.ones(70, 4)}, "inputs of 4 tokens"),
        ("first", {"mask": torch.zeros(70, 5)}, "hides all of input 0"),
        ("first", {"pool": None, "skip_first": True}, "need a pooling"),
    ],
)
def test_bad_input_is_refused(x, layers, options, message):
    net = Net()
    with pytest.raises(InputError, match=message):
        capture(net, x, layers, **{"pool": "mean"} | options)
    assert hooks(net) == 0


def test_activations_that_are_not_finite_are_refused(x):
    x[7, 0, 0] = torch.nan
    with pytest.raises(InputError, match="NaN or infinity"):
        linlens.embed(Net(), x, pool="mean")
