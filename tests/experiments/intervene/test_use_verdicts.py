"""Networks whose use of each label is known, and the ways in which a test can fail to tell."""

import numpy as np
import pytest
import torch
from support.headed_models import hand_built, two_concepts
from torch import nn

from linlens import InputError, intervene

X, USED, UNUSED = two_concepts(400)
FRESH, FRESH_USED, _ = two_concepts(100, seed=1)
HOWS = ["erase", "steer", "swap"]


def margin(output):
    return output[:, 1] - output[:, 0]


@pytest.mark.parametrize("measure", [None, margin])
@pytest.mark.parametrize("how", HOWS)
def test_the_hand_built_network_gets_both_verdicts_right(how, measure):
    used, unused = (
        intervene(hand_built(), X, y, how=how, measure=measure, layers=[0]) for y in (USED, UNUSED)
    )
    assert (used.verdict.code, used.best.controls) == ("used", 19)
    assert "a large effect" in used.verdict.headline
    assert used.best.changed > 0.35
    assert used.best.excess.interval[0] > 0
    assert unused.verdict.code == "no_evidence"
    assert "does not show that the model ignores" in unused.verdict.limits
    assert unused.best.readable.accessible
    assert unused.best.changed < 0.02
    assert unused.best.effect < unused.best.null


@pytest.mark.parametrize("how", HOWS)
def test_a_number_can_be_the_label(how):
    found = [intervene(hand_built(), X, X[:, at].numpy(), how=how, layers=[1]) for at in (0, 1)]
    assert [each.verdict.code for each in found] == ["used", "no_evidence"]
    assert found[0].best.readable.metric == "r2"


def test_a_class_may_be_missing_from_a_part():
    y = np.r_[USED[:-2], 2, 3]
    result = intervene(hand_built(), X, y, test=(FRESH, np.r_[FRESH_USED[:-2], 2, 4]), layers=[0], controls=0)
    assert (result.best.rank, result.best.leakage.before.accessible) == (3, True)


def test_labels_that_the_model_never_reads_are_seldom_called_used():
    """Half of them can be read from the states. `benchmarks/intervention_nulls.py` runs many more."""
    codes = []
    for seed in range(40):
        torch.manual_seed(seed)
        model = nn.Sequential(nn.Identity(), nn.Linear(12, 12), nn.Tanh(), nn.Linear(12, 2))
        model[1].weight.data[:, 0] = 0
        inputs, y = torch.randn(200, 12), torch.arange(200) % 2
        inputs[:, 0] += 3 * y * (seed % 2)
        options = {"how": HOWS[seed % 3], "measure": margin, "layers": ["0"], "seed": seed}
        codes.append(intervene(model, inputs, y, **options).verdict.code)
    assert codes.count("used") <= 2
    assert codes.count("no_evidence") >= 30


def test_a_model_that_cannot_do_the_task_settles_nothing():
    for measure in ("accuracy", (1, 0)):
        result = intervene(hand_built(), X, UNUSED, measure=measure, layers=[0])
        assert result.verdict.code == "cannot_tell"
    assert "does not follow the label" in result.verdict.headline


def test_a_failed_removal_settles_nothing():
    """The eraser has far fewer rows than features."""
    inputs, _, y = two_concepts(120, width=400)
    inputs[:, 1] = 0
    inputs[:, 2:] += 0.3 * torch.tensor(y)[:, None]
    options = {"layers": [0], "method": "mean_projection", "measure": margin, "test_size": 0.5}
    result = intervene(hand_built(400), inputs, y, **options)
    assert result.best.readable.accessible
    assert result.verdict.code == "cannot_tell"
    assert "not shown to remove" in result.verdict.headline


def test_too_few_controls_settle_nothing():
    result = intervene(hand_built(), X, USED, controls=3, layers=[0])
    assert result.verdict.code == "cannot_tell"
    assert "at least 19" in result.verdict.limits


def test_the_test_rows_choose_nothing():
    plain, spoiled = (
        intervene(hand_built(), X, USED, test=(FRESH * scale, FRESH_USED), how="steer") for scale in (1, 100)
    )
    assert (spoiled.best.layer, spoiled.best.strength) == (plain.best.layer, plain.best.strength)
    assert [each.strength for each in plain.strengths] == [-2, -1, -0.5, 0.5, 1, 2]
    assert (plain.verdict.code, spoiled.verdict.code) == ("used", "no_evidence")


def test_copies_and_groups_count_once():
    def width(**options):
        return np.ptp(intervene(hand_built(), X, USED, layers=[0], controls=0, **options).best.interval)

    copies, labels = FRESH[:30].repeat(9, 1), np.tile(FRESH_USED[:30], 9)
    near = copies + 1e-4 * torch.arange(270)[:, None] * torch.eye(8)[5]
    once = width(test=(FRESH[:30], FRESH_USED[:30]))
    assert width(test=(copies, labels)) == pytest.approx(once, rel=0.1)
    assert width(test=(near, labels, np.arange(270) % 30)) == pytest.approx(once, rel=0.1)
    assert width(test=(near, labels)) < once / 2


@pytest.mark.parametrize("grouped", ["neither", "training", "both"])
def test_a_test_set_that_lacks_the_groups_gets_a_note(grouped):
    groups = None if grouped == "neither" else np.arange(len(X)) // 2
    test = (FRESH[:60], FRESH_USED[:60], 1000 + np.arange(60) // 2 if grouped == "both" else None)
    result = intervene(hand_built(), X, USED, groups=groups, test=test, layers=[0], controls=0)
    assert any("may be too narrow" in note for note in result.notes) == (grouped == "training")


def test_the_test_leaves_out_copies_and_groups_that_trained():
    inputs, y, groups = torch.cat([X[:50], FRESH]), np.r_[USED[:50], FRESH_USED], np.arange(400) // 2
    result = intervene(hand_built(), X, USED, test=(inputs, y), layers=[0], controls=0)
    assert (result.train_rows, result.test_rows) == (400, 100)
    assert "leaves out 50 inputs" in result.notes[0]
    for first, rows, code in ((160, 60, "used"), (0, 100, "cannot_tell")):
        result = intervene(
            hand_built(),
            X,
            USED,
            groups=groups,
            test=(FRESH, FRESH_USED, first + np.arange(100)[::-1]),
            layers=[0],
        )
        assert (result.test_rows, result.verdict.code) == (rows, code)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"how": "ablate"}, "erase"),
        ({"strengths": [1]}, "only with how='steer'"),
        ({"how": "steer", "strengths": [0]}, "other than 0"),
        ({"how": "steer", "positive": 7}, "one of the labels"),
        ({"layers": [9]}, "no layer 9"),
        ({"layers": ["nine"]}, "no submodule"),
        ({"tokens": "middle"}, "expected 'all'"),
        ({"tokens": "mask"}, "masked language model"),
        ({"measure": "f1"}, "a pair of tokens"),
        ({"measure": "loss"}, "language model"),
        ({"measure": lambda output: output.mean()}, "not their mean"),
        ({"measure": lambda output: output[:, 0].log()}, "NaN or infinite"),
        ({"test": FRESH}, r"expected \(inputs, y\)"),
        ({"groups": np.zeros(400)}, "count as one"),
        ({"y": USED[:-1]}, "399"),
        ({"y": np.ones(400)}, "only one class"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(InputError, match=message):
        intervene(hand_built(), X, **{"y": USED} | options)
