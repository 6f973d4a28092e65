import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from support.tiny_models import image_folder, saved_image_model

import linlens
from linlens.errors import InputError
from linlens.files.image_folder import read_image_folder


@pytest.fixture
def paths(tmp_path):
    return list(read_image_folder(image_folder(tmp_path / "images", 3)).paths)


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    return saved_image_model(tmp_path_factory.mktemp("vit"), "vit")


def outputs(folder, paths):
    images = [Image.fromarray(np.asarray(Image.open(path))) for path in paths]
    pixels = transformers.AutoImageProcessor.from_pretrained(folder)(images, return_tensors="pt")
    with torch.no_grad():
        return transformers.AutoModel.from_pretrained(folder)(**pixels, output_hidden_states=True)


def test_a_grid_is_pooled_over_height_and_width(tmp_path, paths):
    folder = saved_image_model(tmp_path / "resnet", "resnet")
    expected = outputs(folder, paths)
    last = linlens.embed(folder, paths, pool="mean")
    np.testing.assert_allclose(last, expected.pooler_output.flatten(1), atol=1e-5)
    middle = linlens.embed(folder, [str(path) for path in paths], layer=1, pool="max")
    np.testing.assert_allclose(middle, expected.hidden_states[1].amax((2, 3)), atol=1e-5)


def test_a_vision_transformer_ends_in_its_normalised_output(vit, paths):
    expected = outputs(vit, paths).last_hidden_state
    np.testing.assert_allclose(linlens.embed(vit, paths, pool="first"), expected[:, 0], atol=1e-5)
    patches = linlens.embed(vit, paths, pool="mean", skip_first=True)
    np.testing.assert_allclose(patches, expected[:, 1:].mean(1), atol=1e-5)


def test_an_array_of_bytes_is_read_as_images(vit, paths):
    pixels = np.stack([Image.open(path) for path in paths])
    np.testing.assert_array_equal(
        linlens.embed(vit, pixels, pool="max"), linlens.embed(vit, paths, pool="max")
    )


def test_an_image_that_changed_under_its_name_gets_new_features(vit, paths):
    before = linlens.embed(vit, paths, pool="mean")
    paths[2].write_bytes(paths[5].read_bytes())
    np.testing.assert_allclose(linlens.embed(vit, paths, pool="mean"), before[[0, 1, 5, 3, 4, 5]], atol=1e-5)


def test_grey_sixteen_bit_and_rotated_images_are_read_as_they_look(vit, tmp_path):
    grey = np.arange(256, dtype=np.uint8).reshape(16, 16)
    exif = Image.Exif()
    exif[0x0112] = 6  # shown turned a quarter clockwise
    Image.fromarray(np.rot90(grey)).save(tmp_path / "turned.png", exif=exif)
    images = [Image.fromarray(grey), Image.fromarray(grey.astype(np.uint16) * 257), tmp_path / "turned.png"]
    X = linlens.embed(vit, images, pool="mean")
    np.testing.assert_allclose(X[1:], [X[0]] * 2, atol=1e-5)


def test_a_damaged_image_and_a_model_for_texts_are_refused(vit, bert, paths):
    with pytest.raises(InputError, match="reads input_ids, and the inputs are images"):
        linlens.embed(bert, paths, pool="mean")
    paths[4].write_bytes(paths[4].read_bytes()[:200])
    with pytest.raises(InputError, match=r"Cannot read image 4, .*01\.png"):
        linlens.embed(vit, paths, pool="mean")


def test_a_folder_gives_its_classes_and_notes_what_is_no_image(tmp_path):
    folder = image_folder(tmp_path, 2)
    (folder / "README.txt").touch()
    (folder / "red" / "._00.png").touch()
    dataset = read_image_folder(folder)
    assert dataset.y.tolist() == ["blue", "blue", "red", "red"]
    assert dataset.texts[2] == "red/00.png"
    assert "README.txt (1 in all)" in dataset.notes[0]
    assert read_image_folder(folder / "red").y is None
    (folder / "stray.JPG").touch()
    with pytest.raises(InputError, match=r"stray\.JPG lies beside the class folders"):
        read_image_folder(folder)
