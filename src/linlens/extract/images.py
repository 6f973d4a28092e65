"""Images, from files or from memory, as batches of pixels."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import PIL
import torch
from PIL import Image, ImageOps

from linlens.errors import InputError
from linlens.extract.batches import Batch, Feed
from linlens.records.progress import report_progress


class ImageFeed(Feed):
    kind = "image"
    batch_size = 16

    def __init__(self, images: Sequence[Any], processor: Any, *, skip_first: bool) -> None:
        self._images, self._processor, self._skip_first = images, processor, skip_first
        self.lengths = self.rows = np.ones(len(images), np.int64)
        settings = (type(processor).__name__, processor.to_json_string(), PIL.__version__, skip_first)
        digest = hashlib.sha256(repr(settings).encode())
        for row, image in enumerate(images):
            # By the decoded pixels: a damaged file is then refused now, and not an hour into the run.
            pixels = _opened(image, row)
            digest.update(repr(pixels.size).encode() + pixels.tobytes())
            report_progress("Reading images", row + 1, len(images))
        self._digest = digest.hexdigest()

    def digest(self) -> str:
        return self._digest

    def batch(self, indices: Sequence[int]) -> Batch:
        # One at a time, because a processor pads a batch to its largest image, which changes the vectors.
        pixels = [
            self._processor(_opened(self._images[row], row), return_tensors="pt")["pixel_values"]
            for row in indices
        ]
        if len({each.shape for each in pixels}) > 1:
            raise InputError(
                "This model's processor leaves the images at different sizes, so they cannot share a batch. "
                "Resize them to one size, or set the batch size to 1."
            )
        return Batch(keywords={"pixel_values": torch.cat(pixels)}, skip_first=self._skip_first)


def _opened(image: Any, row: int) -> Image.Image:
    if isinstance(image, Image.Image):
        return _rgb(image)
    if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] in ((), (3,), (4,)):
        return _rgb(Image.fromarray(image))
    if not isinstance(image, str | os.PathLike):
        raise InputError(
            f"Image {row} is a {type(image).__name__} of shape {np.shape(image)}; expected a path, a PIL "
            "image, or a uint8 array of [height, width] or [height, width, 3]."
        )
    try:
        with Image.open(image) as file:
            return _rgb(file)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(
            f"Cannot read image {row}, {image} ({error}); expected the path of an image file. Remove or "
            "replace it."
        ) from error


def _rgb(image: Image.Image) -> Image.Image:
    upright = ImageOps.exif_transpose(image) or image
    if upright.mode.startswith("I;16"):
        # Pillow would clip 16-bit values at 255, which turns a scan white.
        upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
    return upright.convert("RGB")
