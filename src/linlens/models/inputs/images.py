"""Images as batches. Every mode that Pillow reads becomes upright 8-bit RGB with its content in view."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import PIL
import torch
from PIL import Image, ImageOps, ImageStat

from linlens.errors import InputError
from linlens.models.batches import Batch, Feed, UnevenBatchError, short_hash
from linlens.models.forward import explaining
from linlens.records.progress import report_progress
from linlens.records.text import first_few
from linlens.rows.threads import parallel_map

# Visible pixels that are this bright on average would vanish on white.
_NEARLY_WHITE = 230
# A file does not say how many of its bits a camera or a scanner used: 8, 12 or 16.
_WHITES = (255, 4095, 65535)
# An image whose values would merge into fewer greys than this is stretched instead.
_FEWEST_GREYS = 16
_OWN_SCALE = "For one scale over all images, convert them to 8 bits yourself."


class ImageFeed(Feed):
    kind = "image"
    batch_size = 16

    def __init__(self, images: Sequence[Any], processor: Any, *, skip_first: int) -> None:
        self._images, self._processor, self._skip_first = images, processor, skip_first
        self.lengths = self.rows = np.ones(len(images), np.int64)
        with explaining(processor, "Pass the model's image processor as processor=."):
            settings = (type(processor).__name__, processor.to_json_string(), PIL.__version__, skip_first)
        digests = []
        treated: dict[str, list[int]] = {}
        for start in range(0, len(images), self.batch_size):
            # By the decoded pixels: a damaged file is then refused now, and not an hour into the run.
            rows = range(start, min(start + self.batch_size, len(images)))
            for row, (digest, treatments) in zip(rows, self._decoded(rows, _digested), strict=True):
                digests.append(digest)
                for treatment in treatments:
                    treated.setdefault(treatment, []).append(row)
            report_progress("Reading images", rows.stop, len(images))
        self.settings, self._row_digests = repr(settings), digests
        self.notes = [
            f"{len(rows):,} of {len(images):,} images (rows {first_few(rows)}) {treatment}"
            for treatment, rows in treated.items()
        ]

    def batch(self, indices: Sequence[int]) -> Batch:
        # One at a time, because a processor pads a batch to its largest image, which changes the vectors.
        with explaining(self._processor, "Check that it is this model's image processor."):
            outputs = [
                self._processor(each, return_tensors="pt") for each, _ in self._decoded(indices, _opened)
            ]
        keywords = stacked(outputs)
        patches = keywords.get("pixel_attention_mask")
        if patches is None or patches.ndim != 2:
            return Batch(keywords=keywords, skip_first=self._skip_first)
        return Batch(keywords=keywords, mask=patches.bool() & (patches.cumsum(1) > self._skip_first))

    def _decoded(self, rows: Sequence[int], read: Callable[[Any, int], Any]) -> list[Any]:
        """Files are decoded side by side. An open image may come twice, and serves one thread."""
        are_files = all(isinstance(self._images[row], str | os.PathLike) for row in rows)
        return parallel_map(lambda row: read(self._images[row], row), rows, only_if=are_files)


def stacked(outputs: Sequence[Any]) -> dict[str, torch.Tensor]:
    """The tensors that a processor gave for single inputs, as one batch."""
    names = [name for name, value in outputs[0].items() if isinstance(value, torch.Tensor)]
    if any(len({output[name].shape for output in outputs}) > 1 for name in names):
        raise UnevenBatchError(
            "This model's processor leaves the inputs at different sizes, so they cannot share a batch. "
            "Give them one size, or set the batch size to 1."
        )
    return {name: torch.cat([output[name] for output in outputs]) for name in names}


def _digested(image: Any, row: int) -> tuple[bytes, list[str]]:
    pixels, treatments = _opened(image, row)
    return short_hash(repr(pixels.size).encode() + pixels.tobytes()), treatments


def _opened(image: Any, row: int) -> tuple[Image.Image, list[str]]:
    """The image, and what was assumed about it or left out of it."""
    if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] in ((), (3,), (4,)):
        image = Image.fromarray(image)
    if not isinstance(image, str | os.PathLike | Image.Image):
        raise InputError(
            f"Image {row} is a {type(image).__name__} of shape {np.shape(image)}; expected a path, a PIL "
            "image, or a uint8 array of [height, width] or [height, width, 3]."
        )
    try:
        if isinstance(image, Image.Image):
            return _rgb(image)
        with Image.open(image) as file:
            return _rgb(file)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(
            f"Cannot read image {row}, {image} ({error}); expected the path of an image file. Remove or "
            "replace it."
        ) from error


def _rgb(image: Image.Image) -> tuple[Image.Image, list[str]]:
    # A camera's MPO is one photograph, with previews of itself.
    has_frames = getattr(image, "is_animated", False) and image.format != "MPO"
    treatments = ["have several frames or pages, of which only one was read."] if has_frames else []
    upright = ImageOps.exif_transpose(image) or image
    if upright.mode.startswith(("I", "F")):
        greys, scale = _eight_bits(np.asarray(upright))
        return Image.fromarray(greys).convert("RGB"), treatments + scale
    if not upright.has_transparency_data:
        return upright.convert("RGB"), treatments
    # Dropping the alpha channel would show whatever colour lies under it, often the drawing's own.
    drawing = (upright.convert("LA") if upright.mode == "La" else upright).convert("RGBA")
    alpha = drawing.getchannel("A")
    is_light = alpha.getbbox() and ImageStat.Stat(drawing.convert("L"), alpha).mean[0] > _NEARLY_WHITE
    ground = Image.new("RGBA", drawing.size, "black" if is_light else "white")
    return Image.alpha_composite(ground, drawing).convert("RGB"), treatments


def _eight_bits(stored: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Pillow would clip at 255, which turns a scan white and an image of 0 to 1 black."""
    values, is_float = stored.astype(np.float64), stored.dtype.kind == "f"
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)

    def greys(of: np.ndarray, black: float, white: float) -> np.ndarray:
        return (
            (np.nan_to_num((of - black) / ((white - black) or 1)).clip(0, 1) * 255).round().astype(np.uint8)
        )

    white = next((each for each in ((1, *_WHITES) if is_float else _WHITES) if 0 <= low <= high <= each), 0)
    is_faint = white and (high - low) / white * 255 < _FEWEST_GREYS
    if not white or (is_faint and len(np.unique(greys(finite, 0, white))) < len(np.unique(finite))):
        stretched = f"were each stretched from their least value to their greatest. {_OWN_SCALE}"
        return greys(values, low, high), [stretched]
    is_usual = high == 0 or white == (1 if is_float else _WHITES[-1])
    return greys(values, 0, white), [] if is_usual else [
        f"were read as going from 0 to {white}. {_OWN_SCALE}"
    ]
