"""A file's content reaches the model, whatever its mode, depth or rate."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from support.architectures import RATE, SIDE, built, image_processor, small_config

import linlens

pytestmark = pytest.mark.filterwarnings("ignore:.* images .* were")

RAMP = np.add.outer(np.arange(SIDE), 7 * np.arange(SIDE)).astype(np.uint8) + np.uint8(7)
RAMP[0, 0] = 0
INK = RAMP % 3 == 0


@pytest.fixture(scope="module")
def see():
    model, processor = built(small_config("vit")), image_processor()
    return lambda images: linlens.embed(model, images, pool="mean", processor=processor)


def drawn(colour):
    """The colour under the transparent pixels is the drawing's own."""
    return Image.fromarray(np.dstack([np.full((SIDE, SIDE, 3), colour), 255 * INK]).astype(np.uint8))


def palette():
    image = Image.fromarray(INK.astype(np.uint8)).convert("P")
    image.putpalette([0] * 6)
    image.info["transparency"] = 0
    return image


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (Image.fromarray(RAMP.astype(np.uint16) * 257), RAMP),
        (Image.fromarray((RAMP / 255 * 4095).round().astype(np.uint16)), RAMP),
        (Image.fromarray(RAMP.astype(np.int32)), RAMP),
        (Image.fromarray(RAMP / np.float32(255)), RAMP),
        (Image.fromarray(RAMP / np.float32(25) - 3), RAMP),
        (Image.fromarray(RAMP).convert("CMYK"), RAMP),
        (Image.fromarray(INK), 255 * INK),
        (drawn(0), 255 * ~INK),
        (drawn(0).convert("LA"), 255 * ~INK),
        (drawn(255), 255 * INK),
        (palette(), 255 * ~INK),
    ],
    ids=lambda value: getattr(value, "mode", ""),
)
def test_every_mode_shows_its_content(see, image, expected, tmp_path):
    path = tmp_path / f"image.{'png' if image.mode == 'P' else 'tiff'}"
    image.save(path)
    X = see([image, str(path), expected.astype(np.uint8)])
    np.testing.assert_allclose(X[:2], X[[2, 2]], atol=1e-5)


def test_a_two_tower_model_never_takes_an_images_path_for_a_text(tmp_path):
    model, processor = built(small_config("clip")), image_processor()
    Image.fromarray(RAMP).save(tmp_path / "ramp.png")
    options = {"layer": "projection", "pool": "mean", "processor": processor}
    by_path, given = (linlens.embed(model, [each], **options) for each in (str(tmp_path / "ramp.png"), RAMP))
    np.testing.assert_array_equal(by_path, given)


def test_a_sound_file_is_mixed_down_and_resampled(tmp_path):
    soundfile = pytest.importorskip("soundfile")
    model, processor = built(small_config("wav2vec2")), transformers.Wav2Vec2FeatureExtractor()

    def tone(rate, pitch=440):
        time = np.arange(rate // 4) / rate
        return (0.4 * np.sin(2 * np.pi * pitch * time) * np.sin(4 * np.pi * time)).astype(np.float32)

    other = tone(44_100, 700)
    soundfile.write(tmp_path / "a.wav", np.column_stack([tone(44_100) + other, tone(44_100) - other]), 44_100)
    soundfile.write(tmp_path / "b.flac", tone(8000), 8000)
    clips = [tmp_path / "a.wav", tmp_path / "b.flac", (tone(48_000), 48_000), tone(RATE, 700)]
    X = linlens.embed(model, clips, pool="mean", processor=processor)
    with torch.no_grad():
        output = model(**processor(tone(RATE), sampling_rate=RATE, return_tensors="pt"))
    errors = np.linalg.norm(X - output.last_hidden_state[0].mean(0).numpy(), axis=1)
    assert errors[:3].max() < 0.02 * errors[3]
