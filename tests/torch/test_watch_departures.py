"""Each slip is reported at the line that made it, and its mended twin is left alone."""

import linecache

import pytest

from linlens import InputError, LinlensError

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402

from linlens.torch import AttentionPool, LinearSVMHead, Pool, svm_objective, watch  # noqa: E402

AXES = "batch token feature"


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(8, 128, 768)


@pytest.fixture
def y():
    return torch.tensor([1.0, -1.0] * 4)


@pytest.fixture
def head():
    return nn.Linear(768, 1)


def blamed(watched):
    """The first departure's code, provided that it points at the line marked as the slip."""
    first = watched.ledger.first
    assert first.file == __file__
    assert linecache.getline(first.file, first.line).rstrip().endswith("# slip"), first
    return first.code


@pytest.mark.parametrize("name_labels", [True, False])
def test_a_head_on_every_token_is_blamed_though_the_loss_reveals_it(x, y, head, name_labels):
    with watch(x, AXES, labels=y if name_labels else None, warn=False) as watched:
        scores = head(x)  # slip
        (1 - y * scores).clamp(min=0).mean()
    assert blamed(watched) == "scores_outnumber_labels"
    first = watched.ledger.first
    assert "1,024 scores for 8 labels" in first.message
    assert first.seen_at.line == first.line + 1
    assert (first.entry.vectors, first.entry.acted_on) == (1024, "feature")
    assert first.entry.output.shape == (8, 128, 1)


@pytest.mark.parametrize(
    "loss",
    [
        lambda scores, y: y * scores.squeeze(-1),
        lambda scores, y: F.binary_cross_entropy_with_logits(scores.view(-1), y),
        lambda scores, y: F.cross_entropy(scores, y.long()),
    ],
)
def test_a_loss_that_raises_keeps_its_error_and_gains_the_cause(x, y, head, loss):
    with pytest.raises((RuntimeError, ValueError)) as plain:
        loss(head(x), y)
    with pytest.raises(type(plain.value)) as raised, watch(x, AXES) as watched:
        scores = head(x)  # slip
        loss(scores, y)
    assert str(raised.value) == str(plain.value)
    assert "1,024 scores for 8 labels" in raised.value.__notes__[0]
    assert blamed(watched) == "scores_outnumber_labels"


def test_named_labels_are_checked_without_any_loss(x, y, head):
    with watch(x, AXES, labels=y, warn=False) as watched:
        head(x).sigmoid()  # slip
    assert blamed(watched) == "scores_outnumber_labels"


def test_labels_that_are_named_as_one_more_input_are_still_recognised(x, y, head):
    for labels in (None, y):
        with watch({x: AXES, y: "batch"}, labels=labels, warn=False) as watched:
            y * head(x[:, 0])  # slip
        assert blamed(watched) == "loss_broadcasts"


@pytest.mark.parametrize("how", ["mean", "max", "first", "last", "attention"])
def test_our_own_heads_and_poolings_are_followed_without_alarm(x, y, how):
    mask = torch.arange(128) < torch.arange(120, 128)[:, None]
    pooling = AttentionPool(768) if how == "attention" else Pool(how)
    head = LinearSVMHead(768)
    with watch({x: AXES, mask: "batch token"}, labels=y) as watched:
        svm_objective(head(pooling(x, mask)), y, head.weight)
    ledger = watched.ledger
    assert ledger.first is None
    assert [entry.inputs[0].axes for entry in ledger.entries if entry.kind == "linear"][-1] == (
        "batch",
        "feature",
    )
    assert {entry.site.file for entry in ledger.entries} == {__file__}


def test_a_column_of_labels_does_not_hide_the_surplus(x, y, head):
    with watch(x, AXES, labels=y, warn=False) as watched:
        scores = head(x).squeeze(-1)  # slip
        y[:, None].type_as(scores) * scores
    assert blamed(watched) == "scores_outnumber_labels"


@pytest.mark.filterwarnings("ignore:Using a target size")
@pytest.mark.parametrize("name_labels", [True, False])
@pytest.mark.parametrize(
    "loss",
    [
        lambda scores, y: F.mse_loss(scores, y),  # slip
        lambda scores, y: nn.L1Loss()(scores, y),  # slip
        lambda scores, y: torch.relu(1 - y * scores).mean(),  # slip
        lambda scores, y: (scores.squeeze(1) - y.view(-1, 1)) ** 2,  # slip
    ],
)
def test_a_loss_that_broadcasts(x, y, head, loss, name_labels):
    with watch(x, AXES, labels=y if name_labels else None, warn=False) as watched:
        loss(head(x.mean(1)), y)
    assert blamed(watched) == "loss_broadcasts"
    assert "to [8, 8]" in watched.ledger.first.message


@pytest.mark.filterwarnings("ignore:Implicit dimension choice")
@pytest.mark.parametrize(
    ("code", "forward"),
    [
        ("normalised_wrong_axis", lambda x: F.normalize(x)),  # slip
        ("normalised_wrong_axis", lambda x: F.normalize(x.mean(1), dim=0)),  # slip
        ("normalised_wrong_axis", lambda x: F.normalize(x.transpose(1, 2), dim=-1)),  # slip
        ("normalised_wrong_axis", lambda x: nn.LayerNorm(128)(x.mT)),  # slip
        ("normalised_wrong_axis", lambda x: nn.BatchNorm1d(128)(x)),  # slip
        ("measured_wrong_axis", lambda x: x / x.norm(dim=1, keepdim=True)),  # slip
        ("measured_wrong_axis", lambda x: F.cosine_similarity(x, x.flip(0))),  # slip
        ("softmax_over_batch", lambda x: nn.Linear(768, 3)(x[:, 0]).softmax(0)),  # slip
        ("softmax_over_batch", lambda x: nn.Softmax()(x)),  # slip
        ("softmax_over_batch", lambda x: F.log_softmax(x.mean(1).T, dim=-1)),  # slip
        ("softmax_over_batch", lambda x: x.view(-1, 768).softmax(0)),  # slip
        ("softmax_over_batch", lambda x: nn.Linear(768, 1)(x[:, 0]).squeeze(-1).softmax(-1)),  # slip
        ("softmax_of_one", lambda x: nn.Linear(768, 1)(x[:, 0]).softmax(-1)),  # slip
        ("tokens_merged_with_coordinates", lambda x: x.flatten(1)),  # slip
        ("tokens_merged_with_coordinates", lambda x: x.mT.reshape(8, -1)),  # slip
        ("reshape_for_transpose", lambda x: x.view(128, 8, 768)),  # slip
        ("reshape_for_transpose", lambda x: x.reshape(8, 768, 128)),  # slip
        ("linear_over_rows", lambda x: nn.Conv1d(128, 2, 3)(x)),  # slip
        ("sequence_over_batch", lambda x: nn.GRU(768, 4)(x)),  # slip
        ("sequence_over_batch", lambda x: nn.MultiheadAttention(8, 2)(*[x[..., :8]] * 3)),  # slip
        ("misaligned_axes", lambda x: x[..., :8].sum(1) / x[..., 0].sum(1)),  # slip
        ("classes_on_wrong_axis", lambda x: F.cross_entropy(x[:, :5, :5], torch.zeros(8, 5).long())),  # slip
    ],
)
def test_an_operation_on_the_wrong_axis(x, code, forward):
    with watch(x, AXES, warn=False) as watched:
        forward(x)
    assert blamed(watched) == code
    with watch(x, AXES, allow=code) as allowed:
        forward(x)
    assert code not in [departure.code for departure in allowed.ledger.departures]


def test_pooling_the_wrong_axis_is_blamed_and_not_the_head(x, y, head):
    with watch(x, AXES, warn=False) as watched:
        pooled = x.mean(-1)  # slip
        nn.Linear(128, 1)(pooled.tanh())
    assert blamed(watched) == "linear_over_rows"
    with pytest.raises(ValueError, match="Target size"), watch(x, AXES) as watched:
        pooled = x[0]  # slip
        F.binary_cross_entropy_with_logits(head(pooled).squeeze(1), y)
    assert blamed(watched) == "examples_lost"


def test_the_first_of_several_is_first_in_execution_not_in_discovery(x, y, head):
    with watch(x, AXES, labels=y, warn=False) as watched:
        scores = head(x)  # slip
        y * scores.softmax(0)
    assert blamed(watched) == "scores_outnumber_labels"
    assert watched.ledger.departures[1].code == "softmax_over_batch"


def test_axes_go_by_name_when_all_lengths_are_equal():
    x = torch.randn(4, 4, 4)
    with watch(x, "token batch feature", warn=False) as watched:
        F.normalize(x.permute(2, 0, 1), dim=0)
        x.transpose(0, 1).softmax(1)
        x.softmax(1)  # slip
    assert blamed(watched) == "softmax_over_batch"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "forward",
    [
        lambda x, y, head: (1 - y * head(F.normalize(x, dim=-1).mean(1)).squeeze(-1)).relu().mean(),
        lambda x, y, head: F.mse_loss(head(x[:, 0]), y[:, None]),
        lambda x, y, head: y * head(x).mean(1)[:, 0],
        lambda x, y, head: y * head((head(x).softmax(1) * x).sum(1)).view(-1),  # attention pooling
        lambda x, y, head: F.mse_loss(head(x)[..., 0], y[:, None].expand(8, 128)),  # said in so many words
        lambda x, y, head: F.cross_entropy(head(x)[..., 0], y.long() + 1),  # a position as the label
        lambda x, y, head: F.cross_entropy((x[:, 0] @ x[:, 1].T).T, torch.arange(8)),  # contrastive
        lambda x, y, head: (head(x[:, 0]) - head(x[:, 0]).T) * (y[:, None] - y),  # ranking all pairs
        lambda x, y, head: F.mse_loss(x[:, 0].mean(0), torch.zeros(768)),  # matching moments
        lambda x, y, head: (x - x.mean(0)) / x.std(0) + x.flatten().norm(),
        lambda x, y, head: nn.BatchNorm1d(768)(x.mT).mean(-1),
    ],
)
def test_right_code_raises_no_alarm(x, y, head, forward):
    for labels in (y, None):
        with watch(x, AXES, labels=labels) as watched:
            forward(x, y, head)
        assert watched.ledger.entries
        assert watched.ledger.first is None


def test_a_label_for_each_token_and_a_flattened_image_raise_no_alarm(x):
    tags = torch.randint(3, (8, 128))
    with watch(x, AXES, labels=tags) as watched:
        logits = nn.Linear(768, 3)(x)
        F.cross_entropy(logits.view(-1, 3), tags.view(-1)) + F.cross_entropy(logits.mT, tags)
    assert watched.ledger.first is None
    images = torch.randn(2, 3, 8, 8)
    with watch(images, "B C H W") as watched:
        nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(144, 2))(images)
    assert watched.ledger.first is None


def test_the_first_departure_is_a_warning_at_its_line(x):
    with pytest.warns(UserWarning, match="normalize acts along token") as caught, watch(x, AXES) as watched:
        F.normalize(x)
        x.softmax(0)
    assert [(one.filename, one.lineno) for one in caught] == [(__file__, watched.ledger.first.line)]


def test_a_name_of_the_users_own_takes_a_role():
    x = torch.randn(2, 5, 3)
    with watch(x, ["proteins=batch", "residue=token", "Features"], warn=False) as watched:
        F.normalize(x)
    assert "residue (5)" in watched.ledger.first.message


@pytest.mark.parametrize(
    ("arguments", "options", "said"),
    [
        (("batch token",), {}, r"2 axis names .* shape \[8, 128, 768\]"),
        (("batch residue feature",), {}, '"residue=token"'),
        (("batch token token",), {}, "repeat"),
        (((0, 1, 2),), {}, "must be text"),
        ((), {}, "needs the axis names"),
        ((AXES,), {"allow": ["softmax"]}, "softmax_over_batch"),
        ((AXES,), {"labels": [0, 1]}, "labels is a list"),
    ],
)
def test_bad_arguments_say_what_to_do(x, arguments, options, said):
    with pytest.raises(InputError, match=said):
        watch(x, *arguments, **options)


def test_an_array_and_a_second_use_are_refused(x):
    with pytest.raises(InputError, match="ndarray"):
        watch(x.numpy(), AXES)
    with watch(x, AXES) as watched:
        pass
    with pytest.raises(LinlensError, match="has been used"), watched:
        pass
