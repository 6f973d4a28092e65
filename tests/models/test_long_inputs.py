"""An input over the model's limit is read whole, in parts, and one that is cut costs only what is read."""

import numpy as np
import pytest
import torch
import transformers
from sklearn.pipeline import make_pipeline
from support import architectures
from support.tiny_models import LIMIT, TEXTS, reviews, text_model, tokenizer

import linlens

WORDS = " ".join(reviews(12)[0]).split()[:50]
LONG = " ".join(WORDS)


def states(kind, *texts):
    with torch.no_grad():
        given = tokenizer(encoder=kind == "bert")(*texts, return_tensors="pt")
        types = given.get("token_type_ids") if kind == "bert" else None
        return text_model(kind)(given["input_ids"], token_type_ids=types).last_hidden_state[0].numpy()


def parts(words, size):
    return [" ".join(words[start : start + size]) for start in range(0, len(words), size)]


@pytest.mark.parametrize("kind", ["bert", "gpt2"])
def test_the_parts_are_pooled_end_to_end(kind, request):
    skips, added = kind == "gpt2", 1 + 2 * (kind == "bert")
    each = [states(kind, f"very {part}")[skips:] for part in parts(WORDS, LIMIT - added)]
    whole, inputs = np.concatenate(each), [TEXTS[0], LONG, TEXTS[2], LONG + " good"]
    ends = {"first": np.mean([one[0] for one in each], 0), "last": np.mean([one[-1] for one in each], 0)}
    for pool, wanted in {
        "mean": whole.mean(0),
        "max": whole.max(0),
        -2: whole[-2],
        None: whole,
        **ends,
    }.items():
        found = linlens.embed(
            request.getfixturevalue(kind), inputs, pool=pool, prefix="very ", skip_first=skips
        )
        np.testing.assert_allclose(found[1], wanted, atol=1e-5)


def test_a_pair_repeats_its_shorter_text(bert):
    found = linlens.embed(bert, [("a film", LONG), (LONG, "a film")], pool="mean")
    for row, order in enumerate((1, -1)):
        each = [states("bert", *("a film", part)[::order]) for part in parts(WORDS, LIMIT - 5)]
        np.testing.assert_allclose(found[row], np.concatenate(each).mean(0), atol=1e-5)
    with pytest.raises(linlens.InputError, match="max_length"):
        linlens.embed(bert, [(LONG, LONG)], pool="mean")


def test_chosen_tokens_are_read_with_what_precedes_them(bert):
    found = linlens.embed(bert, [LONG], pool="mean", spans=[(len(LONG) - len(WORDS[-1]), len(LONG))])
    np.testing.assert_allclose(found[0], states("bert", " ".join(WORDS[2 - LIMIT :]))[-2], atol=1e-5)
    found = linlens.embed(bert, [LONG, LONG], pool="mean", positions=[3, -1])
    np.testing.assert_allclose(found[0], states("bert", " ".join(WORDS[: LIMIT - 2]))[3], atol=1e-5)
    np.testing.assert_allclose(found[1], states("bert", " ".join(WORDS[2 - LIMIT :]))[-1], atol=1e-5)
    found = linlens.embed(bert, [LONG], pool="mean", spans=[(0, len(LONG))])
    each = [states("bert", part)[1:-1] for part in parts(WORDS, LIMIT - 2)]
    np.testing.assert_allclose(found[0], np.concatenate(each).mean(0), atol=1e-5)


def test_every_part_of_a_chat_opens_the_answer():
    tokens = tokenizer(encoder=False)
    tokens.chat_template = "{{ messages[0].content }}{% if add_generation_prompt %} that is{% endif %}"
    chat = [{"role": "user", "content": LONG}]
    found = linlens.embed(text_model("gpt2"), [chat], pool="last", processor=tokens)
    wanted = [states("gpt2", f"{part} that is")[-1] for part in parts(WORDS, LIMIT - 2)]
    np.testing.assert_allclose(found[0], np.mean(wanted, 0), atol=1e-5)


def test_a_saved_model_reads_and_scores_all_of_a_text(bert, tmp_path):
    model = make_pipeline(linlens.Encoder(bert, pool="mean"), linlens.LogisticRegression())
    linlens.save(model.fit(*reviews(20)), tmp_path / "model")
    loaded = linlens.load(tmp_path / "model")
    whole = np.concatenate([states("bert", part) for part in parts(WORDS, LIMIT - 2)])
    np.testing.assert_allclose(loaded.encode([LONG])[0], whole.mean(0), atol=1e-5)
    found = loaded.score_tokens(LONG)
    assert list(filter(None, found.tokens)) == WORDS
    np.testing.assert_allclose(found.scores, loaded.decision_function(whole), atol=1e-4)


def test_a_verdict_says_that_texts_were_cut_and_an_intervention_asks(gpt2):
    texts, y = reviews(60)
    result = linlens.sweep(gpt2, texts, y, layers=[1], pools=["mean"], max_length=3)
    assert "60 of the 60 texts were cut" in result.verdict.headline
    with pytest.raises(linlens.InputError, match=r"one pass.*max_length"):
        linlens.intervene(gpt2, [LONG, *texts[1:]], y)


def test_a_cut_tokenises_little_and_a_huge_text_is_refused(monkeypatch):
    model, tokens, sizes = text_model("bert"), tokenizer(encoder=True), []
    original = type(tokens).__call__

    def counting(self, texts, *rest, **options):
        sizes.append(max(map(len, texts), default=0))
        return original(self, texts, *rest, **options)

    monkeypatch.setattr(type(tokens), "__call__", counting)
    huge = [" " * 2000 + "a film " * 1_000_000]
    with pytest.warns(UserWarning, match="cut to 8"):
        found = linlens.embed(model, huge, pool="mean", processor=tokens, max_length=8)
    np.testing.assert_allclose(found[0], states("bert", "a film " * 3).mean(0), atol=1e-5)
    with pytest.raises(linlens.InputError, match="at most 5,000,000"):
        linlens.embed(model, huge, pool="mean", processor=tokens)
    assert max(sizes) < 10_000


def test_no_pass_exceeds_the_token_budget_and_too_little_memory_halves_it():
    config = transformers.GPT2Config(vocab_size=32, n_embd=8, n_layer=1, n_head=1, n_positions=3000)
    model, shapes = transformers.GPT2Model(config).eval(), []
    texts = ["a film " * 1500, *reviews(40)[0]]
    wanted = linlens.embed(model, texts, pool="mean", processor=tokenizer(encoder=False))

    def limited(_, given):
        shapes.append(given[0].shape)
        if len(given[0]) > 3:
            raise torch.OutOfMemoryError

    model.wte.register_forward_pre_hook(limited)
    found = linlens.embed(model, texts, pool="mean", processor=tokenizer(encoder=False))
    np.testing.assert_allclose(found, wanted, atol=1e-5)
    assert max(rows * length for rows, length in shapes) == 3000
    assert sum(rows > 3 for rows, _ in shapes) < 5


def test_a_long_sound_is_read_in_parts_and_one_out_of_range_is_refused():
    model = transformers.AutoModel.from_config(architectures.whisper_config()).eval()
    options = {"processor": architectures.whisper_extractor(), "pool": None}
    window = options["processor"].n_samples
    sound = np.random.default_rng(0).uniform(-0.5, 0.5, window * 3 // 2)
    whole = np.concatenate(linlens.embed(model, [sound[:window], sound[window:]], **options))
    np.testing.assert_allclose(linlens.embed(model, [sound], **options)[0], whole, atol=1e-5)
    np.testing.assert_allclose(
        linlens.embed(model, [sound], **options | {"pool": "mean"})[0], whole.mean(0), atol=1e-5
    )
    for wrong in (sound * 32768, (sound * 32768).astype(np.int32)):
        with pytest.raises(linlens.InputError, match="from -1 to 1"):
            linlens.embed(model, [wrong], **options)


@pytest.mark.filterwarnings("ignore:At least one mel filter")
def test_a_model_of_one_fixed_size_hears_all_of_a_long_sound():
    sizes = {"max_length": 32, "num_mel_bins": 16}
    config = transformers.ASTConfig(
        hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8, **sizes
    )
    model, extractor = transformers.ASTModel(config).eval(), transformers.ASTFeatureExtractor(**sizes)
    window = 400 + 31 * 160  # 32 frames of 25 ms, every 10 ms
    sound = np.random.default_rng(0).uniform(-1, 1, 8000) * np.linspace(0, 1, 8000)
    with torch.no_grad():
        inputs = extractor([sound[:window], sound[-window:]], sampling_rate=16000, return_tensors="pt")
        parts = model(**inputs).last_hidden_state.numpy()
    for pool, each in (("mean", parts.mean(1)), (1, parts[:, 1]), ("max", parts.max(1))):
        found = linlens.embed(model, [sound, sound[:window]], pool=pool, processor=extractor)
        whole = each.max(0) if pool == "max" else each.mean(0)
        np.testing.assert_allclose(found, [whole, each[0]], atol=1e-4)
    with pytest.raises(linlens.InputError, match="parts overlap"):
        linlens.embed(model, [sound], pool=None, processor=extractor)
