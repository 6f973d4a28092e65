"""Tiny, randomly initialised architectures. Each is right against its own outputs, or clearly refused."""

import copy
import warnings

import numpy as np
import pytest
import torch
import transformers
from support import architectures
from support.architectures import RATE, WIDTH, built, pictures, small_config, sounds
from support.tiny_models import TEXTS, tokenizer

import linlens

pytestmark = pytest.mark.filterwarnings("ignore:Layer 0 .* follows a block")

STAGES = {"hidden_sizes": [6, 20], "depths": [1, 1]}
TEXT = {
    **{kind: {} for kind in ("bert", "roberta", "distilbert", "albert", "electra", "deberta-v2", "mpnet")},
    **{kind: {} for kind in ("modernbert", "convbert", "fnet", "xlnet", "big_bird")},
    **{kind: {} for kind in ("gpt2", "gpt_neox", "opt", "bloom", "llama", "qwen3", "gemma2", "mixtral")},
    **{kind: {} for kind in ("t5", "bart", "pegasus", "mamba", "falcon_mamba", "rwkv")},
    "longformer": {"attention_window": 4},
    "pegasus_x": {"block_size": 4},
    "mamba2": {"num_heads": 4, "n_groups": 1, "chunk_size": 4},
}
# With the axis of the features in each reported state.
VISION = {
    **{kind: ({}, -1) for kind in ("vit", "deit", "beit", "dinov2", "clip_vision_model")},
    "dinov2_with_registers": ({"num_register_tokens": 3}, -1),
    "swin": ({"embed_dim": 6, "depths": [1, 1], "num_heads": [1, 2], "window_size": 2}, -1),
    "resnet": (STAGES | {"embedding_size": 8, "layer_type": "basic"}, 1),
    "regnet": (STAGES | {"embedding_size": 8, "groups_width": 2}, 1),
    "convnext": (STAGES | {"num_stages": 2, "patch_size": 4}, 1),
    "segformer": (STAGES | {"num_encoder_blocks": 2, "num_attention_heads": [1, 2]}, 1),
    "mobilenet_v2": ({"depth_multiplier": 0.25}, 1),
}
AUDIO = ("wav2vec2", "hubert", "wavlm", "data2vec-audio", "moonshine")
TOKENS = tokenizer(encoder=True)


def ids(text):
    return {"input_ids": torch.tensor([TOKENS(text)["input_ids"]])}


def reported(model, keywords):
    encoder = model.get_encoder() if model.config.is_encoder_decoder else model
    with torch.no_grad():
        return [encoder(**each, output_hidden_states=True) for each in keywords]


def means(states, axis=-1, positions=slice(None)):
    return np.stack([state.movedim(axis, -1)[0].flatten(0, -2)[positions].mean(0) for state in states])


def assert_same(found, expected):
    """Beside the spread of the rows, since their shared offset would hide a wrong vector."""
    assert found.shape == expected.shape
    np.testing.assert_allclose(
        found, expected, atol=2e-3 * expected.std(0).max() + 1e-5 * abs(expected).max()
    )


def assert_same_from_a_folder(model, processor, inputs, expected, folder):
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    assert_same(linlens.embed(folder, inputs, pool="mean"), expected)


@pytest.mark.parametrize("kind", TEXT)
def test_a_text_model(kind, tmp_path):
    model = built(small_config(kind, **TEXT[kind]))
    X = linlens.embed(model, TEXTS, layer=[0, 1, 2], pool="mean", processor=TOKENS)
    outputs = reported(copy.deepcopy(model), map(ids, TEXTS))
    lengths = [len(TOKENS(text)["input_ids"]) for text in TEXTS]
    states = [(*output.hidden_states[:-1], output.last_hidden_state) for output in outputs]
    table = model.get_input_embeddings().weight.detach()
    is_recurrent = "mamba" in kind or kind == "rwkv"
    if is_recurrent and not torch.equal(states[0][0], table[ids(TEXTS[0])["input_ids"]]):  # none are reported
        states = [
            (table[ids(text)["input_ids"]], each[0], each[-1])
            for text, each in zip(TEXTS, states, strict=True)
        ]
    for layer in X:
        assert X[layer].shape == (len(TEXTS), WIDTH)
        assert_same(X[layer], means([each[layer][:, :n] for each, n in zip(states, lengths, strict=True)]))
    assert_same_from_a_folder(model, TOKENS, TEXTS, X[2], tmp_path)


@pytest.mark.parametrize("kind", VISION)
def test_a_vision_model(kind, tmp_path):
    (particular, axis), processor, images = VISION[kind], architectures.image_processor(), pictures()
    model = built(small_config(kind, **particular))
    X = linlens.embed(model, images, layer=[0, -1], pool="mean", processor=processor)
    outputs = reported(model, [processor(image, return_tensors="pt") for image in images])
    assert_same(X[0], means([output.hidden_states[0] for output in outputs], axis))
    assert_same(X[-1], means([output.last_hidden_state for output in outputs], axis))
    assert_same_from_a_folder(model, processor, images, X[-1], tmp_path)


@pytest.mark.parametrize("kind", AUDIO)
def test_an_audio_model(kind, tmp_path):
    particular = {"num_conv_pos_embeddings": 2} if kind == "data2vec-audio" else {}
    model, processor = built(small_config(kind, **particular)), transformers.Wav2Vec2FeatureExtractor()
    clips = sounds((3000, 1700, 3000, 2100))
    X = linlens.embed(model, clips, layer=[0, -1], pool="mean", processor=processor)
    outputs = reported(model, [processor(clip, sampling_rate=RATE, return_tensors="pt") for clip in clips])
    assert_same(X[0], means([output.hidden_states[0] for output in outputs]))
    assert_same(X[-1], means([output.last_hidden_state for output in outputs]))
    assert_same_from_a_folder(model, processor, clips, X[-1], tmp_path)


def test_whisper_pools_the_frames_of_the_clip_alone(tmp_path):
    model, processor = built(architectures.whisper_config()), architectures.whisper_extractor()
    clips = sounds((3200, 16_000, 6400))
    features = processor(clips, sampling_rate=RATE, return_tensors="pt", return_attention_mask=True)
    (output,) = reported(model, [features])
    expected = np.stack([output.last_hidden_state[row, :n].mean(0) for row, n in enumerate((10, 50, 20))])
    assert_same_from_a_folder(model, processor, clips, expected, tmp_path)
    assert_same(linlens.embed(model, dict(features), pool="mean"), expected)


@pytest.mark.parametrize("kind", ["clip", "siglip", "chinese_clip", "blip"])
def test_a_two_tower_model(kind, tmp_path):
    model, processor, images = built(small_config(kind)), architectures.image_processor(), pictures()
    pixels = processor(images, return_tensors="pt")
    padding = {"padding": "max_length", "max_length": 32} if kind == "siglip" else {"padding": True}
    tokens = TOKENS(TEXTS, return_tensors="pt", return_token_type_ids=False, **padding)
    with torch.no_grad():
        shared = model.get_text_features(**tokens), model.get_image_features(**pixels)
        text, image = (getattr(each, "pooler_output", each).numpy() for each in shared)
        states = model.vision_model(**pixels).last_hidden_state
    model.save_pretrained(tmp_path)
    for given in (model, tmp_path):
        assert_same(linlens.embed(given, TEXTS, layer="projection", pool="mean", processor=TOKENS), text)
        X = linlens.embed(given, images, layer=[-1, "projection"], pool="mean", processor=processor)
        assert_same(X["projection"], image)
        assert_same(X[-1], states.mean(1).numpy())
    assert_same(linlens.embed(model, dict(pixels), layer="projection", pool="mean"), image)
    assert_same(linlens.embed(model, dict(tokens), layer="projection", pool="mean"), text)


@pytest.mark.parametrize(
    ("kind", "head"),
    [
        ("bert", "MaskedLM"),
        ("distilbert", "SequenceClassification"),
        ("llama", "CausalLM"),
        ("mamba", "CausalLM"),
        ("t5", "Seq2SeqLM"),
        ("bart", "SequenceClassification"),
        ("vit", "ImageClassification"),
        ("mobilenet_v2", "ImageClassification"),
        ("wav2vec2", "CTC"),
    ],
)
def test_a_task_head_changes_nothing(kind, head, tmp_path):
    particular, axis = VISION.get(kind, ({}, -1))
    model = built(small_config(kind, **particular), getattr(transformers, f"AutoModelFor{head}"))
    if kind in TEXT:
        inputs, processor, keywords = TEXTS, TOKENS, map(ids, TEXTS)
    elif kind in VISION:
        inputs, processor = pictures(), architectures.image_processor()
        keywords = [processor(image, return_tensors="pt") for image in inputs]
    else:
        inputs, processor = sounds(), transformers.Wav2Vec2FeatureExtractor()
        keywords = [processor(clip, sampling_rate=RATE, return_tensors="pt") for clip in inputs]
    expected = means([output.last_hidden_state for output in reported(model.base_model, keywords)], axis)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert_same(linlens.embed(model, inputs, pool="mean", processor=processor), expected)
        assert_same_from_a_folder(model, processor, inputs, expected, tmp_path)


@pytest.mark.parametrize("kind", ["t5", "bart"])
def test_an_encoder_decoder_reads_tensors_with_its_encoder(kind):
    model = built(small_config(kind))
    expected = means([output.last_hidden_state for output in reported(model, map(ids, TEXTS))])
    assert_same(linlens.embed(model, TOKENS(TEXTS, padding=True, return_tensors="pt"), pool="mean"), expected)


def test_a_folder_of_an_encoder_alone(tmp_path):
    model = transformers.T5EncoderModel(small_config("t5")).eval()
    with torch.no_grad():
        expected = means([model(**ids(text)).last_hidden_state for text in TEXTS])
    assert_same_from_a_folder(model, TOKENS, TEXTS, expected, tmp_path)


@pytest.mark.parametrize("normalised", [True, False])
def test_wav2vec2_with_a_mask_gives_what_each_clip_gives_alone(normalised):
    model = built(small_config("wav2vec2", feat_extract_norm="group" if normalised else "layer"))
    processor, clips = transformers.Wav2Vec2FeatureExtractor(return_attention_mask=True), sounds()
    alone = reported(model, [processor(clip, sampling_rate=RATE, return_tensors="pt") for clip in clips])
    padded = processor(clips, sampling_rate=RATE, padding=True, return_tensors="pt")
    expected = means([output.last_hidden_state for output in alone])
    assert_same(linlens.embed(model, dict(padded), pool="mean"), expected)
    assert_same(linlens.embed(model, padded.input_values, mask=padded.attention_mask, pool="mean"), expected)


def test_states_with_channels_last():
    sizes = {"output_channels": 6, "window_size": 2, "global_attn_indexes": [1]}
    model, processor = built(small_config("sam_vision_model", **sizes)), architectures.image_processor()
    outputs = reported(model, [processor(image, return_tensors="pt") for image in pictures()])
    X = linlens.embed(model, pictures(), layer=[1, -1], pool="mean", processor=processor)
    assert_same(X[1], means([output.hidden_states[1] for output in outputs]))
    assert_same(X[-1], means([output.last_hidden_state for output in outputs], 1))


@pytest.mark.parametrize(("kind", "leading"), [("vit", 1), ("deit", 2), ("dinov2_with_registers", 4)])
def test_skip_first_leaves_the_patches(kind, leading):
    model, processor = built(small_config(kind, **VISION[kind][0])), architectures.image_processor()
    outputs = reported(model, [processor(image, return_tensors="pt") for image in pictures()])
    expected = means([output.last_hidden_state for output in outputs], positions=slice(leading, None))
    assert_same(linlens.embed(model, pictures(), pool="mean", skip_first=True, processor=processor), expected)


def test_a_masked_autoencoder_sees_every_patch():
    model, processor = built(small_config("vit_mae")), architectures.image_processor()
    X = linlens.embed(model, pictures(), pool="mean", processor=processor)
    assert model.config.mask_ratio == 0.75
    model.config.mask_ratio = 0.0
    outputs = reported(model, [processor(image, return_tensors="pt") for image in pictures()])
    assert_same(X, means([output.last_hidden_state for output in outputs]))


def test_a_short_text_leaves_sparse_attention_on_for_the_long_ones():
    model = built(small_config("big_bird", block_size=4, num_random_blocks=1, max_position_embeddings=4096))
    long = [" ".join([text] * 80)[:300] for text in TEXTS[:3]]
    expected = means([output.last_hidden_state for output in reported(model, map(ids, long))])
    assert_same(linlens.embed(model, TEXTS + long, pool="mean", processor=TOKENS)[len(TEXTS) :], expected)


def test_a_layer_0_that_follows_a_block_says_so():
    model = built(small_config("segformer", **VISION["segformer"][0]))
    with pytest.warns(UserWarning, match="is not the embeddings"):
        linlens.embed(model, pictures(), layer=0, pool="mean", processor=architectures.image_processor())


@pytest.mark.parametrize(
    ("kind", "particular", "cause"),
    [
        ("funnel", {"block_sizes": [1, 1], "architectures": ["FunnelBaseModel"]}, "for inputs of 11 tokens"),
        ("bert", {"vocab_size": 6}, "BertModel failed with IndexError"),
        ("yoso", {}, "lets padding or the rest of the batch into"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cause(kind, particular, cause):
    with pytest.raises(linlens.LinlensError, match=cause):
        linlens.embed(built(small_config(kind, **particular)), TEXTS, pool="mean", processor=TOKENS)
