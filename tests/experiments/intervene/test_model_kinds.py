"""Each kind of model and measure, against the same edit made one input at a time with `editing`."""

import numpy as np
import pytest
import torch
import transformers
from support.headed_models import sentiment_classifier, with_head
from support.tiny_models import BAD, GOOD, SIZES, reviews, tagged_sentences, tokenizer
from torch import nn
from torch.nn.functional import cross_entropy

from linlens import Eraser, InputError, intervene
from linlens.torch import editing

TEXTS, LABELS = reviews(150)
TRAIN = (TEXTS[:120], LABELS[:120])
TEST = tuple(
    zip(
        *[each for each in zip(TEXTS[120:], LABELS[120:], strict=True) if each[0] not in TRAIN[0]],
        strict=True,
    )
)
ENCODER, DECODER = tokenizer(encoder=True), tokenizer(encoder=False)
QUICK = {"controls": 0, "layers": [1]}


@torch.no_grad()
def outputs(model, words, texts, **options):
    return [model(torch.tensor([words(text)["input_ids"]]), **options) for text in texts]


def states(model, words, texts, layer=1):
    return [each.hidden_states[layer][0] for each in outputs(model, words, texts, output_hidden_states=True)]


def means(model, words, texts, layer=1, tokens=slice(None)):
    return torch.stack([each[tokens].mean(0) for each in states(model, words, texts, layer)])


def margins(model, words, texts):
    return np.array([float(each.logits.diff()) for each in outputs(model, words, texts)])


def margin(output):
    return output.logits.diff()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("bert", {}),
        ("bert", {"tokens": slice(1, -1), "method": "mean_projection"}),
        ("albert", {}),
        ("convbert", {}),
        ("gpt2", {"tokens": slice(-2, None)}),
    ],
)
def test_a_classifier_is_erased_as_by_hand(kind, options):
    model, words = with_head(kind, "SequenceClassification"), DECODER if kind == "gpt2" else ENCODER
    tokens, eraser = options.get("tokens", slice(None)), Eraser(options.get("method", "leace"))
    eraser.fit(means(model, words, TRAIN[0], tokens=tokens), TRAIN[1])
    with editing(model, {1: eraser}, tokens=tokens):
        edited = margins(model, words, TEST[0])
    result = intervene(model, *TRAIN, test=TEST, processor=words, measure=(1, 0), **QUICK, **options)
    clean = margins(model, words, TEST[0])
    assert (result.clean, result.best.edited) == pytest.approx((clean.mean(), edited.mean()), abs=1e-5)
    assert result.best.changed == pytest.approx(np.mean((clean > 0) != (edited > 0)))
    assert result.self_check.whole_passes == ()


def test_a_trained_classifier_uses_its_label():
    model, words = sentiment_classifier()
    result = intervene(model, *reviews(300), processor=words)
    assert (result.verdict.code, result.measure, len(result.layers)) == ("used", "accuracy", 3)
    assert result.best.edited == pytest.approx(result.clean - result.best.effect)
    assert result.best.leakage.removed > 0.5
    for example in result.examples:
        assert (example.text, example.label.upper()) == (reviews(300)[0][example.row], example.before)
        assert example.after != example.before


def test_an_edit_that_cannot_reach_the_output_changes_exactly_nothing():
    model, words = sentiment_classifier()
    result = intervene(model, *reviews(200), processor=words, layers=[2], tokens="rest", measure=margin)
    assert (result.best.effect, result.best.damage, result.verdict.code) == (0, 0, "no_evidence")
    assert any("reaches the output" in note for note in result.notes)


def test_steering_adds_the_difference_of_the_class_means():
    model, words = sentiment_classifier()
    rows = means(model, words, TRAIN[0])
    step = rows[TRAIN[1] == "negative"].mean(0) - rows[TRAIN[1] == "positive"].mean(0)
    with editing(model, {1: 0.5 * step}):
        edited = margins(model, words, TEST[0])
    options = {
        "how": "steer",
        "strengths": [0.5],
        "positive": "negative",
        "measure": ("POSITIVE", "NEGATIVE"),
    }
    result = intervene(model, *TRAIN, test=TEST, processor=words, **options, **QUICK)
    change = edited - margins(model, words, TEST[0])
    assert result.best.effect == pytest.approx(-change.mean(), abs=1e-4)
    assert result.best.wrong_way == np.mean(change > 0)


def test_erasers_in_turn_are_fitted_on_the_edited_states():
    model, words = sentiment_classifier()
    options = {"test": TEST, "processor": words, "measure": margin, "controls": 1}
    in_turn, alone = (
        intervene(model, *TRAIN, layers=[0, 1], in_turn=flag, **options) for flag in (True, False)
    )
    assert in_turn.layers[1].leakage.before.score < alone.layers[1].leakage.before.score - 0.1
    assert in_turn.layers[1].readable == alone.layers[1].readable
    assert in_turn.layers[1].effect > alone.layers[1].effect


def test_spans_choose_other_tokens_in_each_text():
    model, words = sentiment_classifier()
    texts, labels = reviews(200)
    found = [next(word for word in text.split() if word in GOOD + BAD) for text in texts]
    spans = [
        (text.index(word), text.index(word) + len(word)) for text, word in zip(texts, found, strict=True)
    ]
    options = {"processor": words, "how": "swap", "layers": [0], "controls": 0}
    assert intervene(model, texts, labels, spans=spans, **options).best.changed > 0.8
    assert intervene(model, texts, labels, positions=[-1] * 200, **options).best.changed == 0


def test_a_causal_models_loss_under_a_label_for_each_word():
    model = with_head("gpt2", "CausalLM")
    (sentences, tags), (fresh, fresh_tags) = tagged_sentences(60), tagged_sentences(20, seed=5)
    train, test = (["[END] " + " ".join(each) for each in part] for part in (sentences, fresh))
    eraser = Eraser().fit(
        torch.cat([each[1:] for each in states(model, DECODER, train)]), np.concatenate(tags)
    )
    ids = torch.tensor([at for text in test for at in DECODER(text)["input_ids"][2:]])
    with editing(model, {1: eraser}, tokens="rest"):
        edited = cross_entropy(
            torch.cat([each.logits[0, 1:-1] for each in outputs(model, DECODER, test)]), ids
        )
    options = {"test": (fresh, fresh_tags), "processor": DECODER, "skip_first": True}
    result = intervene(model, sentences, tags, **options, **QUICK)
    assert (result.measure, result.best.rank, result.best.readable.accessible) == ("loss", 2, True)
    assert result.best.edited == pytest.approx(float(edited), abs=1e-5)


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_swapping_the_whole_last_state_gives_the_partners_answer(kind):
    model = with_head(kind, "CausalLM")
    texts = [f"{text} {word}" for text in dict.fromkeys(TEXTS[:60]) for word in ("good", "very bad")]
    rows, pair = np.arange(len(texts)), DECODER.convert_tokens_to_ids(["film", "plot"])
    options = {"test": (texts[:20], rows[:20] % 2, rows[:20] // 2), "groups": rows // 2, "processor": DECODER}
    options |= {"how": "swap", "tokens": "last", "layers": [2], "controls": 0}
    gaps = np.array([-float(each.logits[0, -1, pair].diff()) for each in outputs(model, DECODER, texts[:20])])
    by_tokens = intervene(model, texts, rows % 2, measure=("film", "plot"), **options)
    assert by_tokens.clean == pytest.approx(gaps.mean(), abs=1e-5)

    def signed(output, labels, inputs):
        assert labels.tolist() == [text.endswith("bad") for text in inputs]
        return (1 - 2 * labels) * -output.logits[:, -1, pair].diff()[:, 0]

    by_function = intervene(model, texts, rows % 2, measure=signed, **options)
    assert by_function.best.whole.edited == pytest.approx(-by_function.clean, abs=1e-5)
    assert by_function.best.whole.effect == pytest.approx(abs(gaps[::2] - gaps[1::2]).mean(), abs=1e-5)


def test_an_outlying_first_token_is_left_alone_by_default():
    model = with_head("gpt2", "CausalLM")
    model.transformer.wpe.weight.data[0, 3] = 100
    default, rest, whole = (
        intervene(model, *TRAIN, processor=DECODER, **QUICK, **options)
        for options in ({}, {"tokens": "rest"}, {"skip_first": False})
    )
    assert (default.skip_first, whole.skip_first) == (True, False)
    assert default.best.effect == rest.best.effect != whole.best.effect
    assert "left alone" in default.notes[0]
    assert "inflates" in whole.notes[0]


def test_a_masked_model_answers_at_its_mask_or_is_given_masks():
    model, words = with_head("bert", "MaskedLM"), tokenizer(encoder=True)
    words.add_special_tokens({"mask_token": "[END]"})
    train, test = ([f"{text} [END]" for text in texts] for texts, _ in (TRAIN, TEST))
    pair = words.convert_tokens_to_ids(["bad", "good"])
    eraser = Eraser().fit(means(model, words, train, tokens=slice(-2, -1)), TRAIN[1])
    with editing(model, {1: eraser}, tokens=-2):
        edited = np.mean([float(each.logits[0, -2, pair].diff()) for each in outputs(model, words, test)])
    options = {"test": (test, TEST[1]), "measure": ("good", "bad"), "tokens": "mask"}
    result = intervene(model, train, TRAIN[1], processor=words, **options, **QUICK)
    assert result.best.edited == pytest.approx(edited, abs=1e-5)
    losses = [intervene(model, *TRAIN, processor=words, batch_size=size, **QUICK) for size in (5, None)]
    assert losses[0].measure == "loss"
    assert losses[0].best.edited == pytest.approx(losses[1].best.edited, abs=1e-5)


@pytest.mark.parametrize("kind", ["vit", "resnet"])
def test_an_image_classifier_is_erased_as_by_hand(kind):
    sizes = {
        "vit": SIZES | {"image_size": 8, "patch_size": 4, "initializer_range": 0.2},
        "resnet": {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1], "layer_type": "basic"},
    }
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **sizes[kind])
    model, y = transformers.AutoModelForImageClassification.from_config(config).eval(), torch.arange(80) % 2
    pixels = torch.randn(80, 3, 8, 8) + y[:, None, None, None]
    with torch.no_grad():
        found = model(pixels[:60], output_hidden_states=True).hidden_states[1]
        with editing(model, {1: Eraser().fit(found.mean(1 if kind == "vit" else (2, 3)), y[:60])}):
            edited = margin(model(pixels[60:])).mean()
    result = intervene(model, pixels[:60], y[:60], test=(pixels[60:], y[60:]), measure=margin, **QUICK)
    assert result.best.edited == pytest.approx(float(edited), abs=1e-5)


@pytest.mark.parametrize("layer", [0, "0", "1:input"])
def test_a_series_as_long_as_it_is_wide_is_edited_along_its_channels(layer):
    torch.manual_seed(0)
    model, y = nn.Sequential(nn.Conv1d(2, 6, 1), nn.Flatten(), nn.Linear(36, 1)), torch.arange(80) % 2
    series = torch.randn(80, 2, 6) + y[:, None, None]
    with torch.no_grad():
        hidden = model[0](series)
        erased = Eraser().fit(hidden[:60].mean(2), y[:60]).transform(hidden[60:].mT.flatten(0, 1))
        edited = model[1:](torch.tensor(erased).float().view(20, 6, 6).mT).mean()
    options = {"test": (series[60:], y[60:]), "measure": lambda output: output, "controls": 0}
    result = intervene(model, series[:60], y[:60], layers=[layer], **options)
    assert result.best.edited == pytest.approx(float(edited), abs=1e-5)


@pytest.mark.parametrize("settings", [None, {"problem_type": "multi_label_classification"}])
def test_a_model_with_no_single_answer_needs_a_measure(settings):
    model = with_head("bert", "SequenceClassification", **settings or {})
    with pytest.raises(InputError, match="give measure="):
        intervene(model if settings else model.bert, *TRAIN, processor=ENCODER)


def test_a_batch_that_does_not_fit_in_memory_is_halved():
    model, words = with_head("bert", "SequenceClassification"), tokenizer(encoder=True)
    options = {"processor": words, "test": TEST, **QUICK}
    wanted = intervene(model, *TRAIN, **options).layers[0]

    def limited(_, given):
        if len(given[0]) > 3:
            raise torch.OutOfMemoryError

    for block in model.bert.encoder.layer:
        block.output.register_forward_pre_hook(limited)
    found = intervene(model, *TRAIN, **options).layers[0]
    assert wanted.damage > 0
    assert (found.effect, found.damage) == pytest.approx((wanted.effect, wanted.damage), rel=1e-2)
