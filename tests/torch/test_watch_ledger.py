"""What the ledger says is true, and keeping it changes nothing."""

import gc
import json
import threading
import weakref

import pytest
from hypothesis import given
from hypothesis import strategies as st

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402

from linlens.torch import watch  # noqa: E402
from linlens.torch.watching import recorder  # noqa: E402
from linlens.torch.watching.axes import AxisFactor, reshaped  # noqa: E402

AXES = "batch token feature"


def axes_after(forward, shape=(2, 3, 4)):
    x = torch.randn(shape)
    with watch(x, AXES, warn=False) as watched:
        forward(x).sum()
    return " ".join(watched.ledger.entries[-1].inputs[0].axes)


@pytest.mark.parametrize(
    ("forward", "axes"),
    [
        (lambda x: x.permute(2, 0, 1), "feature batch token"),
        (lambda x: torch.permute(input=x, dims=(1, 0, 2)), "token batch feature"),
        (lambda x: x.movedim(0, -1), "token feature batch"),
        (lambda x: x.clone().transpose_(0, 1).relu_(), "token batch feature"),
        (lambda x: x.view(-1, 4), "batch*token feature"),
        (lambda x: x.view(-1, 4).view(2, 3, 4), AXES),
        (lambda x: x.view(2, 3, 2, 2), "batch token feature-group feature"),
        (lambda x: x.view(2, 3, 2, 2).transpose(1, 2).transpose(1, 2).flatten(2), AXES),
        (lambda x: x[:, None, 1:, 0], "batch 1 token"),
        (lambda x: x[..., [0, 2]], AXES),
        (lambda x: x[0, :, [0, 2]], "token feature"),
        (lambda x: x[torch.arange(2), x[..., 0].argmax(1)], "batch feature"),
        (lambda x: x[x[..., 0] < 9], "unknown feature"),
        (lambda x: x.max(1).values, "batch feature"),
        (lambda x: torch.max(x, x.mean(axis=1, keepdim=True)), AXES),
        (lambda x: torch.cat([torch.zeros(2, 1, 4), x], 1), AXES),
        (lambda x: torch.stack([x, x], -1), f"{AXES} unknown"),
        (lambda x: x.unbind(1)[2], "batch feature"),
        (lambda x: x.chunk(2, -1)[1], AXES),
        (lambda x: x @ x.mT, "batch token token"),
        (lambda x: x @ nn.Linear(4, 5).weight.T, "batch token output"),
        (lambda x: x @ torch.ones(4, 5), "batch token unknown"),
        (lambda x: x @ torch.ones(4), "batch token"),
        (lambda x: torch.einsum("btd,bsd->tsb", x, x), "token token batch"),
        (lambda x: torch.einsum("...td,...t", [x, x[..., 0]]), "batch feature"),
        (lambda x: torch.cdist(x[:, 0], x[0]), "batch token"),
        (lambda x: nn.LSTM(4, 5, batch_first=True)(x)[0], "batch token output"),
        (lambda x: 1 / (2 - F.gelu(x.half().float()) ** 2), AXES),
        (lambda x: x.view(3, 8), "unknown unknown"),
        (lambda x: torch.fft.fft(x).real, "unknown unknown unknown"),
        (lambda x: torch.from_numpy(x.numpy()), "unknown unknown unknown"),
    ],
)
def test_axes_are_followed_or_unknown(forward, axes):
    assert axes_after(forward) == axes


def test_a_batch_of_one_keeps_its_name():
    assert axes_after(lambda x: x.view(-1, 4).view(1, 3, 4).unsqueeze(0), (1, 3, 4)) == f"1 {AXES}"


@given(st.lists(st.sampled_from([1, 2, 3, 4, 6]), min_size=1, max_size=4), st.data())
def test_a_name_that_survives_a_reshape_counts_the_same_index(shape, data):
    primes = data.draw(
        st.permutations([p for size in shape for p in {4: (2, 2), 6: (2, 3)}.get(size, (size,))])
    )
    new = [1]
    for prime in primes:
        new = [*new, prime] if data.draw(st.booleans()) else [*new[:-1], new[-1] * prime]
    before = tuple((AxisFactor(str(dim), size, "token"),) for dim, size in enumerate(shape))
    factors = [factor for axis in reshaped(before, tuple(new)) for factor in axis]
    sizes = [factor.size for factor in factors]
    old_indices = torch.meshgrid(*map(torch.arange, shape), indexing="ij")
    new_indices = torch.meshgrid(*map(torch.arange, sizes), indexing="ij") if sizes else ()
    for factor, index in zip(factors, new_indices, strict=True):
        if factor.name.isdigit():
            assert torch.equal(old_indices[int(factor.name)].reshape(sizes) % factor.size, index)


def test_an_unknown_axis_raises_no_alarm_until_it_is_named_again():
    x = torch.randn(2, 3, 4)
    with watch(x, AXES, warn=False) as watched:
        lost = torch.fft.fft(x).real
        lost.softmax(0)
        assert watched.ledger.first is None
        watched.name(lost, AXES).softmax(0)
    where, blind, seeing = watched.ledger.entries
    assert (where.operation, where.vectors, where.acted_on) == ("fft_fft", None, "unknown")
    assert (blind.acted_on, blind.vector) == ("unknown", "unknown")
    assert watched.ledger.first.entry == seeing


def rescaled(x):
    return x * torch.rand(2, 3, 1, dtype=x.dtype).add(1)


def shifted(x):
    return x + torch.rand(2, 3, 1, dtype=x.dtype)


def rotated(x):
    return x @ torch.linalg.qr(torch.randn(4, 4, dtype=x.dtype)).Q


@pytest.mark.parametrize(
    ("forward", "kind", "acted_on", "vectors", "invariance", "change"),
    [
        (lambda x: F.normalize(x, dim=2), "normalisation", "feature", 6, "length", rescaled),
        (lambda x: F.layer_norm(x, [4], eps=0), "normalisation", "feature", 6, "offset", shifted),
        (lambda x: torch.linalg.vector_norm(x, dim=-1), "norm", "feature", 6, "direction", rotated),
        (lambda x: x.norm(1, -1), "norm", "feature", 6, "signs", lambda x: -x.flip(2)),
        (lambda x: x.softmax(-1), "softmax", "feature", 6, "constant added", shifted),
        (lambda x: F.cosine_similarity(x, x.flip(0), -1), "cosine", "feature", 6, "length", rescaled),
        (lambda x: x.mean(1), "mean", "token", 8, "order", lambda x: x.flip(1)),
        (lambda x: x @ x.mT, "product", "feature", 6, "rotation", rotated),
        (lambda x: x.flatten(0, 1), "flatten", "batch, token", 4, "nothing", lambda x: x),
    ],
)
def test_an_entry_and_the_invariance_that_it_claims(forward, kind, acted_on, vectors, invariance, change):
    torch.manual_seed(0)
    x = torch.randn(2, 3, 4, dtype=torch.float64)
    with watch(x, AXES) as watched:
        result = forward(x)
    (entry,) = watched.ledger.entries
    assert (entry.kind, entry.acted_on, entry.vectors) == (kind, acted_on, vectors)
    assert entry.output.shape == result.shape
    assert invariance in entry.invariant_to
    torch.testing.assert_close(forward(change(x)), result)


def stock(name):
    """A tiny model with random weights, its inputs, and their axes."""
    transformers = pytest.importorskip("transformers")
    family, _, attention = name.partition("-")
    labels = torch.tensor([0, 2, 1, 1])
    if family == "resnet":
        config = transformers.ResNetConfig(
            embedding_size=4, hidden_sizes=[8, 16], depths=[1, 1], num_labels=3
        )
        inputs = {"pixel_values": torch.randn(4, 3, 32, 32)}
        return transformers.ResNetForImageClassification(config), inputs, "batch channel height width", labels
    # Batch, tokens, heads and head width are all 4, so that no length gives an axis away.
    ids = torch.randint(1, 20, (4, 4))
    inputs = {
        "input_ids": ids,
        "attention_mask": (torch.arange(4) < torch.tensor([[4], [3], [2], [4]])).long(),
    }
    size = {"vocab_size": 20, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
    options = size | {"num_labels": 3, "pad_token_id": 0, "attn_implementation": attention}
    if family == "bert":
        model = transformers.BertForSequenceClassification(
            transformers.BertConfig(intermediate_size=8, **options)
        )
        return model, inputs, "batch token", labels
    config = transformers.GPT2Config(bos_token_id=1, eos_token_id=1, **options)
    if family == "gpt2":
        return transformers.GPT2ForSequenceClassification(config), inputs, "batch token", labels
    return transformers.GPT2LMHeadModel(config), inputs, "batch token", ids


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("name", ["bert-eager", "bert-sdpa", "gpt2-eager", "gpt2-sdpa", "lm-sdpa", "resnet"])
def test_stock_models_are_followed_throughout_unchanged_and_without_alarm(name, training):
    torch.manual_seed(0)
    model, inputs, axes, labels = stock(name)
    model.train(training)

    def step():
        torch.manual_seed(1)
        model.zero_grad()
        output = model(**inputs, labels=labels)
        output.loss.backward()
        return [output.logits, output.loss, torch.rand(1), *(weights.grad for weights in model.parameters())]

    plain = step()
    with watch(dict.fromkeys(inputs.values(), axes), labels=labels) as watched:
        seen = step()
    assert all(map(torch.equal, plain, seen))
    ledger = watched.ledger
    assert ledger.departures == ()
    # Silence would be worth nothing if the axes had been lost on the way.
    checked = [entry for entry in ledger.entries if entry.kind not in ("other", "reduction", "flatten")]
    assert len(checked) > 12
    assert [entry for entry in checked if "unknown" in entry.acted_on] == []
    assert ledger.entries[-1].kind == "loss"
    assert ledger.entries[-1].inputs[0].axes[0].startswith("batch")


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_the_fused_path_of_stock_attention_is_kept():
    torch.manual_seed(0)
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval()
    x, padding = torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [3]])
    with torch.no_grad():
        plain = encoder(x, src_key_padding_mask=padding)
        with watch(x, AXES, warn=False) as watched:
            seen = encoder(x, src_key_padding_mask=padding)
            F.normalize(seen)
    assert not plain[1, 3:].any()  # only the fused path zeroes the padding
    assert torch.equal(plain, seen)
    assert [entry.operation for entry in watched.ledger.entries] == ["fused_attention", "normalize"]
    assert watched.ledger.first.code == "normalised_wrong_axis"


def test_nothing_is_left_behind_after_an_error():
    x = torch.randn(2, 3, 4)
    attention = nn.MultiheadAttention(8, 2, batch_first=True).eval()
    with pytest.raises((AssertionError, RuntimeError)), torch.no_grad(), watch(x, AXES) as watched:
        temporary = weakref.ref(x.mean(1))
        gc.collect(0)
        assert temporary() is None
        attention(x, x, x)
    x.softmax(0)
    assert [entry.operation for entry in watched.ledger.entries] == ["mean"]
    assert not torch.overrides.has_torch_function((x,))
    assert not nn.modules.module._global_forward_hooks
    assert not nn.modules.module._global_forward_pre_hooks


def test_other_threads_lazy_modules_and_sparse_tensors_do_no_harm():
    x = torch.randn(2, 3, 4)
    with watch(x, AXES) as watched:
        other = threading.Thread(target=lambda: nn.Softmax(0)(x))
        other.start()
        other.join()
        nn.Sequential(nn.LazyLinear(5))(x).to_sparse().to_dense()
    assert watched.ledger.first is None
    assert watched.ledger.entries[0].site.module == "Sequential.0"


def test_a_long_loop_is_checked_but_not_all_kept(monkeypatch):
    monkeypatch.setattr(recorder, "MOST_ENTRIES", 5)
    x = torch.randn(2, 3, 4)
    with watch(x, AXES, warn=False) as watched:
        for _ in range(10):
            x.mean(1)
        for _ in range(10):
            x.softmax(0)
    ledger = watched.ledger
    assert (len(ledger.entries), ledger.omitted, len(ledger.departures)) == (5, 15, 1)
    assert ledger.first.entry.step == 11
    assert "The last 15 were checked" in ledger.to_markdown()


def test_markdown_names_the_departure_and_keeps_its_table_whole():
    x = torch.randn(8, 5, 4)
    with watch(x, "batch a|b=token feature", warn=False) as watched:
        for _ in range(3):
            x.softmax(-1)
        F.normalize(x)
    ledger = watched.ledger
    text = ledger.to_markdown()
    assert f"test_watch_ledger.py:{ledger.first.line}" in text.split("First departure")[1].splitlines()[0]
    assert __file__ not in text
    rows = [line.replace("\\|", "") for line in text.splitlines() if line.startswith("|")]
    assert [row.count("|") for row in rows] == [10] * 4
    assert rows[2].startswith("| 1 (x3) |")
    assert rows[3].startswith("| 4 (!) |")
    assert f"{__file__}:{ledger.first.line}" in str(ledger)
    assert json.loads(json.dumps(ledger.to_dict()))["departures"][0]["line"] == ledger.first.line
