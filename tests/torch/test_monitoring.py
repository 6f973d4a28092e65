"""`monitoring` against the probe's scores of the model's own hidden states, one finished text at a time."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from support.headed_models import hook_count, with_head
from support.tiny_models import cache, reviews, tokenizer  # noqa: F401

import linlens
from linlens.torch import monitoring

WORDS = tokenizer(encoder=False)
IDS = torch.tensor([[0, 0, 7, 8, 9], [5, 6, 7, 12, 10]])
PADDED = {"input_ids": IDS, "attention_mask": (IDS > 0).long()}
STEPS = {"max_new_tokens": 8, "pad_token_id": 0}
pytestmark = pytest.mark.filterwarnings("ignore:The probe's boundary was fitted on whole inputs")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    with_head("llama", "CausalLM", eos_token_id=None).save_pretrained(folder)
    WORDS.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


def probe_of(model, **options):
    return linlens.sweep(
        model, *reviews(80), **{"layers": [1], "pools": ["mean"], "cache": False} | options
    ).model


@pytest.fixture(scope="module")
def probe(folder):
    return probe_of(folder)


def by_hand(model, probe, ids):
    with torch.no_grad():
        return probe.decision_function(
            model(ids[None], output_hidden_states=True).hidden_states[1][0].numpy()
        )


def assert_close(found, wanted):
    np.testing.assert_allclose(found, wanted, atol=1e-4 * np.nanstd(wanted))


@pytest.mark.parametrize("options", [{}, {"use_cache": False}, {"cache_implementation": "static"}])
def test_scores_are_those_of_the_finished_text_and_no_logit_changes(model, probe, options):
    options = options | STEPS | {"output_logits": True, "return_dict_in_generate": True}
    clean, hooks = model.generate(**PADDED, **options), hook_count(model)
    with monitoring(model, probe) as monitor:
        watched = model.generate(**PADDED, **options)
    assert torch.equal(torch.stack(watched.logits), torch.stack(clean.logits)) and hook_count(model) == hooks
    for scores, alarm, ids, start in zip(
        monitor.scores, monitor.alarms, clean.sequences, (2, 0), strict=True
    ):
        assert_close(scores, by_hand(model, probe, ids[start:-1]))
        assert alarm == next(iter(np.flatnonzero(scores > 0)), None)


def test_guessed_tokens_that_were_wrong_are_not_scored(model, probe):
    with monitoring(model, probe) as monitor:
        (ids,) = model.generate(torch.tensor([[5, 6, 7, 5, 6]]), prompt_lookup_num_tokens=3, **STEPS)
    assert_close(monitor.scores[0], by_hand(model, probe, ids[:-1]))


def test_a_sequence_stops_at_its_alarm_and_its_padding_is_left_out(model, probe):
    whole = model.generate(**PADDED, **STEPS)
    texts = [whole[0, 2:-1], whole[1, :-1]]
    scores = [by_hand(model, probe, ids) for ids in texts]
    # A threshold that only the higher of the two peaks passes.
    probe, row = copy.deepcopy(probe), int(scores[1].max() > scores[0].max())
    probe.estimator_.threshold_ = (scores[0].max() + scores[1].max()) / 2
    alarm = int(np.argmax(scores[row] > probe.estimator_.threshold_))
    with monitoring(model, probe) as monitor:
        stopped = model.generate(**PADDED, **STEPS, eos_token_id=31, stopping_criteria=monitor.stop)
    end = max(alarm + 2 * (row == 0), 4) + 2
    assert monitor.alarms == [alarm if each == row else None for each in (0, 1)]
    assert torch.equal(stopped[1 - row], whole[1 - row]) and torch.equal(stopped[row, :end], whole[row, :end])
    assert end < whole.shape[1] - 1 and not stopped[row, end:].any()
    assert_close(monitor.scores[row], scores[row][: end - 2 * (row == 0)])


def test_a_probe_of_another_model_is_refused(model, probe, tmp_path):
    tuned = copy.deepcopy(model)
    tuned.model.layers[0].mlp.up_proj.weight.data += 0.01
    in_memory = probe_of(model, processor=WORDS)
    adapted = pytest.importorskip("peft")
    adapted = adapted.get_peft_model(copy.deepcopy(model), adapted.LoraConfig(task_type="CAUSAL_LM", r=2))
    for each in (probe, in_memory):
        for other in (tuned, adapted, with_head("gpt2", "CausalLM")):
            with pytest.raises(linlens.InputError, match="encoder_mismatch"), monitoring(other, each):
                pass
        with monitoring(copy.deepcopy(model).bfloat16(), each):
            pass
    linlens.save(probe, tmp_path / "probe")
    with monitoring(model, linlens.load(tmp_path / "probe")):
        pass
    with monitoring(adapted, probe_of(adapted, processor=WORDS)) as monitor:
        adapted.generate(**PADDED, **STEPS)
    assert_close(monitor.scores[1][:5], by_hand(model, probe, IDS[1]))


def test_what_cannot_be_monitored_is_named(model, probe):
    with pytest.raises(linlens.InputError, match="names no encoder"), monitoring(model, probe.estimator_):
        pass
    with pytest.raises(linlens.InputError, match="num_beams=1"), monitoring(model, probe):
        model.generate(**PADDED, **STEPS, num_beams=2)


@pytest.mark.parametrize(("window", "skip_first"), [(1, False), (3, True)])
def test_a_peaks_score_is_the_highest_whole_window(model, folder, window, skip_first):
    probe = probe_of(folder, pools=["peak"], skip_first=skip_first)
    probe.encoder_ = type(probe.encoder_)(replace(probe.encoder_.recipe, window=window), 16)
    texts = reviews(12, seed=3)[0]
    for text, wanted in zip(texts, probe.decision_function(texts), strict=True):
        with monitoring(model, probe) as monitor:
            model(**WORDS(text, return_tensors="pt"))
        assert monitor.scores[0][skip_first + window - 1 :].max() == pytest.approx(wanted, abs=1e-4)
        assert (monitor.alarms[0] is not None, np.isnan(monitor.scores[0][0])) == (wanted > 0, skip_first)


def test_an_input_shorter_than_the_window_is_one_window_but_stops_no_generation(model, folder):
    probe = probe_of(folder, pools=["peak"])
    probe.encoder_ = type(probe.encoder_)(replace(probe.encoder_.recipe, window=40), 16)
    texts = reviews(12, seed=3)[0]
    probe.estimator_.threshold_ = np.mean(probe.decision_function(texts))
    flagged = probe.predict(texts) == probe.classes_[1]
    assert 0 < flagged.sum() < len(texts)
    for text, is_flagged in zip(texts, flagged, strict=True):
        with monitoring(model, probe) as monitor:
            model(**(batch := WORDS(text, return_tensors="pt")))
        assert monitor.alarms == [batch["input_ids"].shape[1] - 1 if is_flagged else None]
        assert not monitor.stop(batch["input_ids"], None).any()


@pytest.mark.parametrize("site", ["heads", "mlp"])
def test_a_probe_inside_a_block(model, folder, site):
    probe, text = probe_of(folder, sites=[site]), "this film was very good"
    with monitoring(model, probe) as monitor:
        model(**WORDS(text, return_tensors="pt"))
    assert_close(monitor.scores[0], probe.score_tokens(text).scores)


def test_a_rate_that_was_set_on_pooled_inputs_is_not_promised_for_tokens(folder, model):
    with monitoring(model, probe_of(folder, false_positive_rate=0.2)) as monitor:
        model(**PADDED)
    for name in ("alarms", "stop"):
        with pytest.raises(linlens.InputError, match="was set on whole inputs under mean"):
            getattr(monitor, name)
    assert len(monitor.scores[1]) == 5


def test_alarms_keep_the_rate_that_was_set_on_the_background(folder, model):
    ordinary = reviews(60, seed=5)[0]
    probe = probe_of(folder, pools=["peak"], background=ordinary, false_positive_rate=0.2)
    alarmed = []
    with monitoring(model, probe) as monitor:
        for text in ordinary:
            model(**WORDS(text, return_tensors="pt"))
            alarmed.append(monitor.alarms[0] is not None)
    assert np.array_equal(alarmed, probe.predict(ordinary) == probe.classes_[1]) and any(alarmed)
