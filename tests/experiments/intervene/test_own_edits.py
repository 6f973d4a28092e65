"""The user's own direction, the edit that comes back, and what a model writes under it."""

import json

import numpy as np
import pytest
import torch
from support.headed_models import hand_built, two_concepts, with_head
from support.tiny_models import reviews, tokenizer
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from linlens import InputError, intervene
from linlens.cli import main
from linlens.torch import editing

X, USED, UNUSED = two_concepts(400)
FRESH, FRESH_USED, _ = two_concepts(100, seed=1)
AXES, WORDS = np.eye(8), tokenizer(encoder=False)


def margin(output):
    return output[:, 1] - output[:, 0]


@pytest.mark.parametrize("how", ["erase", "steer", "swap"])
def test_a_given_direction_must_carry_the_label_and_move_the_output(how):
    def code(y, direction):
        return intervene(hand_built(), X, y, how=how, direction={1: direction}, measure=margin).verdict.code

    assert [code(USED, AXES[0]), code(UNUSED, AXES[1]), code(UNUSED, AXES[0])] == [
        "used",
        *["no_evidence"] * 2,
    ]


def test_a_given_direction_is_projected_out_or_added_as_it_is():
    options = {"test": (FRESH, FRESH_USED), "layers": [1], "measure": (1, 0)}
    erased = intervene(hand_built(), X, USED, direction=5 * AXES[0], **options)
    assert erased.best.edited == pytest.approx(2 * float(X[:, 0].mean()), abs=1e-4)
    steered = intervene(
        hand_built(), X, USED, direction=torch.tensor(-3 * AXES[0]), how="steer", strengths=[2], **options
    )
    assert (steered.best.edited - steered.clean, steered.best.effect) == pytest.approx((-12, 12))
    assert steered.verdict.code == "used"


@pytest.mark.parametrize("options", [{}, {"how": "steer"}, {"in_turn": True}, {"tokens": "last"}])
def test_the_edit_that_comes_back_is_the_one_measured_and_shown(options):
    model = with_head("gpt2", "CausalLM")
    model.transformer.wpe.weight.data[0, 3] = 10
    texts, y = reviews(100)
    fresh = [row for row in range(80, 100) if texts.count(texts[row]) == 1]
    test, pair = ([texts[row] for row in fresh], y[fresh]), WORDS.convert_tokens_to_ids(["good", "bad"])
    options = options | {"processor": WORDS, "measure": ("good", "bad"), "controls": 1, "layers": [0, 1]}
    result = intervene(model, texts[:80], y[:80], test=test, generate=4, **options)

    def written(text):
        ids = WORDS(text, return_tensors="pt")["input_ids"]
        ids = model.generate(ids, max_new_tokens=4, pad_token_id=4)[0, ids.shape[1] :]
        return WORDS.decode(ids, skip_special_tokens=True)

    prompts = [each.prompt for each in result.generations]
    assert prompts == [test[0][each.row] for each in result.generations] and len(prompts) == 8
    assert [each.clean for each in result.generations] == [*map(written, prompts)]
    with editing(model, result.edit), torch.no_grad():
        assert [each.edited for each in result.generations] == [*map(written, prompts)]
        logits = torch.stack(
            [model(**WORDS(text, return_tensors="pt")).logits[0, -1, pair] for text in test[0]]
        )
    assert result.best.edited == pytest.approx(float(-logits.diff().mean()), abs=1e-4)


def test_the_command_takes_a_direction_and_shows_continuations(tmp_path, capsys):
    with_head("llama", "CausalLM").save_pretrained(tmp_path / "model")
    WORDS.save_pretrained(tmp_path / "model")
    (tmp_path / "data.txt").write_text(
        "".join(f"{int(y == 'positive')} {text}\n" for text, y in zip(*reviews(60), strict=True))
    )
    np.save(tmp_path / "vector.npy", np.arange(16.0))
    files = [
        tmp_path / "model",
        tmp_path / "data.txt",
        "--direction",
        tmp_path / "vector.npy",
        "--html",
        tmp_path / "out.html",
    ]
    flags = [
        "--how",
        "steer",
        "--strengths",
        "1",
        "--layers",
        "1",
        "--controls",
        "1",
        "--generate",
        "3",
        "--json",
    ]
    assert main(["intervene", *map(str, files), *flags]) == 0
    found = json.loads(capsys.readouterr().out)
    assert any(each["edited"] not in (each["clean"], each["control"]) for each in found["generations"])
    assert found["generations"][0]["prompt"] in (tmp_path / "out.html").read_text(encoding="utf-8")


def test_steering_that_changes_no_prediction_is_named_by_its_measure_and_drawn_through_zero():
    inputs = X + 3 * torch.sign(X[:, :1]) * torch.eye(8)[0]
    result = intervene(
        hand_built(), inputs, USED, layers=[1], how="steer", strengths=[-0.1, 0.1], measure=margin
    )
    assert (
        f"moves the measure by {result.best.effect:.3g}, and changes no prediction" in result.verdict.headline
    )
    curve = result.figures()["strengths"].axes[0].lines[0].get_xydata()
    assert curve[1].tolist() == [0, 0] and curve[0, 1] > 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"direction": np.ones(5)}, "has 5 features"),
        ({"direction": np.zeros(8)}, "not all 0"),
        ({"direction": AXES}, "one vector"),
        ({"direction": {1: AXES[0]}, "layers": [0]}, "no `layers`"),
        ({"generate": 3}, "causal language model"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(InputError, match=message):
        intervene(hand_built(), X, USED, **options)


def test_a_token_that_the_model_would_spell_with_a_space_is_refused():
    vocabulary = ["[UNK]", "▁good", "▁bad", "good", "bad", *(f"▁w{number}" for number in range(27))]
    core = Tokenizer(models.WordLevel({word: at for at, word in enumerate(vocabulary)}, "[UNK]"))
    core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never")
    model, words = with_head("llama", "CausalLM"), PreTrainedTokenizerFast(tokenizer_object=core)
    model.lm_head.bias = torch.nn.Parameter(20 * torch.eye(32)[1])
    texts = [f" w{row % 27} w{row % 5}" for row in range(60)]
    options = {"processor": words, "layers": [1], "controls": 0, "y": np.arange(60) % 2}
    with pytest.raises(InputError, match=r"likely to say \(' good', ' bad'\).*ids \(3, 4\)"):
        intervene(model, texts, measure=("good", "bad"), **options)
    assert intervene(model, texts, measure=(" good", " bad"), **options).clean > 10
