"""An intervention checks its own machinery, and leaves the model as it was."""

import pickle

import numpy as np
import pytest
import torch
from support.headed_models import hand_built, hook_count, two_concepts, with_head
from support.tiny_models import reviews, tokenizer
from torch import nn

from linlens import InputError, intervene
from linlens.data.erasure import Erasure
from linlens.experiments.intervene import edits
from linlens.records.progress import listening

X, USED, _ = two_concepts(200)
QUICK = {"controls": 1, "layers": [1]}


class Around(nn.Module):
    """The hand-built network, with a forward pass of the test's choice."""

    def __init__(self, run):
        super().__init__()
        (self.hide, self.show, self.head), self.run = hand_built(), run

    def forward(self, x):
        return self.run(self, x)


def test_strength_zero_changes_nothing_and_earlier_layers_do_not_run_again():
    model, passes = hand_built(), []
    plain = model[0].forward
    model[0].forward = own = lambda x: passes.append(len(x)) or plain(x)
    counts = []
    for controls in (0, 19):
        result = intervene(model, X, USED, layers=[1], controls=controls)
        counts.append(sum(passes))
        passes.clear()
    assert (result.self_check.error, result.self_check.whole_passes) == (0, ())
    assert counts[1] - counts[0] == result.test_rows
    assert model[0].forward is own


def test_a_noisy_model_is_refused():
    model = Around(lambda net, x: net.head(net.show(net.hide(x))) + 0.1 * torch.randn(len(x), 2))
    with pytest.raises(InputError, match="strength 0"):
        intervene(model, X, USED, **QUICK)


def test_an_edit_that_was_not_made_is_an_error():
    def run(net, x):
        hidden = net.hide(x)
        return net.head(
            hidden @ net.show.weight.T if net.show._forward_hooks and edited else net.show(hidden)
        )

    edited = []
    editing = listening(lambda stage, *_: stage.startswith("Editing") and edited.append(True))
    with editing, pytest.raises(InputError, match="was not made"):
        intervene(Around(run), X, USED, **QUICK)


def test_a_model_that_relies_on_a_skipped_step_gets_whole_passes():
    def run(net, x):
        net.hide.kept = torch.zeros(())
        return net.head(net.show(net.hide(x))) * net.hide.kept

    model = Around(run)
    plain = model.hide.forward
    model.hide.forward = lambda x: setattr(model.hide, "kept", 1.0) or plain(x)
    result, expected = (intervene(each, X, USED, **QUICK) for each in (model, hand_built()))
    assert result.self_check.whole_passes == (1,)
    assert result.best.effect == expected.best.effect


def test_a_measure_that_changes_the_model_is_refused():
    model, late = hand_built(), []

    def measure(output):
        model[2].weight.data *= 1 + 0.1 * len(late[:1])
        return output[:, 0]

    editing = listening(lambda stage, *_: stage.startswith("Editing") and late.append(True))
    with editing, pytest.raises(InputError, match="no longer what it was"):
        intervene(model, X, USED, measure=measure, **QUICK)


@pytest.mark.parametrize("stop", [None, KeyboardInterrupt, ZeroDivisionError])
def test_the_model_is_left_as_it_was(stop, tmp_path, monkeypatch):
    model, stages = with_head("bert", "SequenceClassification").train(), []
    model.bert.embeddings.eval()
    modes, weights = [part.training for part in model.modules()], pickle.dumps(model.state_dict())
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def interrupt(*_):
        if stop and stages[-1:] == ["Editing the test rows"] and model.bert.encoder.layer[0]._forward_hooks:
            raise stop

    with model.classifier.register_forward_hook(interrupt), listening(lambda stage, *_: stages.append(stage)):
        try:
            intervene(model, *reviews(60), processor=tokenizer(encoder=True), **QUICK)
        except (KeyboardInterrupt, InputError) as error:
            assert isinstance(error.__cause__ or error, stop)
        else:
            assert stop is None
    assert "Editing the test rows" in stages
    assert (hook_count(model), [part.training for part in model.modules()]) == (0, modes)
    torch.testing.assert_close(model.state_dict(), pickle.loads(weights), rtol=0, atol=0)
    assert list(tmp_path.glob("linlens-*")) == []


def test_a_control_moves_each_input_as_far_as_the_edit():
    rng, owners = np.random.default_rng(0), torch.tensor([0, 0, 0, 1, 2, 2])
    chosen = edits.ChosenStates(torch.tensor(rng.standard_normal((6, 5))), owners, 0 * owners, np.arange(3))
    edit, control = (edits.erasing(Erasure(np.zeros(5), *rng.standard_normal((2, 2, 5)))) for _ in "ab")
    moved, wanted = edits.matched(control, edit)(chosen), edit(chosen)
    torch.testing.assert_close(chosen.by_input(moved**2).sum(1), chosen.by_input(wanted**2).sum(1))
    assert torch.linalg.matrix_rank(moved) == 2


def test_a_swaps_partner_has_another_label_and_the_same_group_if_it_can():
    values, groups = np.array([0, 1, 1, 2, 0, 0, 0, 2]), np.array([0, 0, 1, 1, 1, 2, 2, 3])
    donors = edits.donors_of(values, groups, np.random.default_rng(0))
    assert (values[donors] != values).all()
    assert groups[donors[:5]].tolist() == groups[:5].tolist()


@pytest.mark.parametrize(
    ("kind", "head", "is_cut"),
    [
        ("bert", "SequenceClassification", True),
        ("llama", "CausalLM", True),
        ("bert", "TokenClassification", False),
    ],
)
def test_the_last_block_finishes_only_the_token_that_answers(kind, head, is_cut):
    model, options = with_head(kind, head), {"processor": tokenizer(encoder=kind == "bert"), "controls": 1}
    name = "bert.encoder.layer.1.output.dense" if kind == "bert" else "model.layers.1.mlp.down_proj"
    zeros = []
    with model.get_submodule(name).register_forward_hook(
        lambda *call: zeros.append((call[2] == 0).all(2).any())
    ):
        quick = intervene(model, *reviews(60), layers=[1], measure="changed", **options)
    whole = intervene(model, *reviews(60), layers=[quick.best.module], measure="changed", **options)
    assert zeros[-2] == is_cut
    assert quick.best.damage == pytest.approx(whole.best.damage, rel=1e-3)
