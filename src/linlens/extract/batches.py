"""Inputs as a model's batches: what every kind of input provides, and the kinds that need no tokenizer."""

from __future__ import annotations

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import PIL
import torch
from PIL import Image, ImageOps

from linlens.errors import InputError
from linlens.records.extraction import Kind
from linlens.records.progress import report_progress

# Bounds the activations of a batch of long texts; short ones reach `batch_size` first.
TOKENS_PER_BATCH = 4096


@dataclass(frozen=True)
class Batch:
    arguments: tuple[Any, ...] = ()
    keywords: Mapping[str, Any] = field(default_factory=dict)
    mask: torch.Tensor | None = None  # [B, T]: the positions to pool
    # With a vector per word, the mask is [words, pieces], and this holds each piece's place in B * T.
    pieces: torch.Tensor | None = None
    skip_first: bool = False  # where there is no mask to say so


class Feed(ABC):
    """A sequence of inputs, each of which the model can run alone."""

    kind: Kind
    lengths: np.ndarray  # each input's cost; batches hold inputs of like length
    rows: np.ndarray  # the vectors that each input gives
    positions: np.ndarray | None = None  # the positions that each input's mask keeps, where they differ
    notes: Sequence[str] = ()  # what had to be done to the inputs
    cut = 0  # texts that lost their end
    digest: str | None = None  # a hash of all that the model is shown; without one, no features are kept
    batch_size = 32

    def __len__(self) -> int:
        return len(self.lengths)

    @abstractmethod
    def batch(self, indices: Sequence[int]) -> Batch: ...

    def order(self) -> np.ndarray:
        """Longest first, so that a lack of memory shows at once."""
        return np.argsort(-self.lengths, kind="stable")

    def batches(self, indices: np.ndarray, size: int | None) -> Iterator[list[int]]:
        """Cut a run of `order()` into batches of `size`, or else of a size that suits their length."""
        start = 0
        while start < len(indices):
            count = size or int(np.clip(TOKENS_PER_BATCH // self.lengths[indices[start]], 1, self.batch_size))
            yield indices[start : start + count].tolist()
            start += count

    def pools_first_token(self, pool: str | int) -> bool:
        """Whether some vector blends a text's first token in with other tokens, or stands beside them."""
        return False


class TensorFeed(Feed):
    """A tensor, or a dict of the model's keyword arguments, with the inputs along axis 0."""

    kind = "input"

    def __init__(self, inputs: Any, mask: Any = None, *, skip_first: bool = False) -> None:
        self._skip_first = skip_first
        self._by_keyword = isinstance(inputs, Mapping)
        named = inputs if self._by_keyword else {"inputs": inputs}
        self._values = {name: _tensor(value) for name, value in named.items()}
        sizes = {name: len(value) for name, value in self._values.items() if _has_rows(value)}
        if mask is not None:
            mask = torch.as_tensor(mask)
            sizes["mask"] = len(mask) if mask.ndim == 2 else -1
        if len(set(sizes.values())) != 1 or min(sizes.values()) < 1:
            raise InputError(
                f"The inputs are a {type(inputs).__name__} with tensors of lengths {sizes}; expected a "
                "tensor, or a dict of tensors, with an entry per input along axis 0, and a mask of [N, T]."
            )
        self.rows = np.ones(max(sizes.values()), np.int64)
        attention: Any = self._values.get("attention_mask")
        # Padding may be moved and trimmed only if the model gets an attention mask.
        self._attention = attention.bool().cpu() if _has_rows(attention) and attention.ndim == 2 else None
        self._mask = self._attention if mask is None else mask.bool().cpu()
        self.lengths = self.rows if self._attention is None else self._attention.sum(1).numpy()
        if self._mask is not None:
            self._mask = self._mask & (self._mask.cumsum(1) > skip_first)
            self.positions = self._mask.sum(1).numpy()
            if not self.positions.all():
                raise InputError(
                    f"The mask hides all of input {np.argmin(self.positions)}; expected at least one "
                    "position in each. Drop the empty inputs."
                )

    def batch(self, indices: Sequence[int]) -> Batch:
        chosen = list(indices)
        values = {name: value[chosen] if _has_rows(value) else value for name, value in self._values.items()}
        mask = None if self._mask is None else self._mask[chosen]
        if self._attention is not None and mask is not None:
            attention = self._attention[chosen]
            values = {name: _right_padded(value, attention) for name, value in values.items()}
            mask = _right_padded(mask, attention)
        arguments, keywords = ((), values) if self._by_keyword else ((values["inputs"],), {})
        return Batch(arguments, keywords, mask, skip_first=self._skip_first and mask is None)


def _right_padded(value: Any, attention: torch.Tensor) -> Any:
    """Move the padding to the right and trim it, so that each input starts at position 0, as when alone."""
    if not _has_rows(value) or value.shape[:2] != attention.shape:
        return value
    seen = attention.cumsum(1) > 0
    extent = (seen & (attention.flip(1).cumsum(1) > 0).flip(1)).sum(1).max()
    columns = ((~seen).sum(1, keepdim=True) + torch.arange(int(extent))) % attention.shape[1]
    return value[torch.arange(len(value))[:, None], columns]


def _tensor(value: Any) -> Any:
    # torch warns of an array that it may not write to.
    is_array = isinstance(value, np.ndarray)
    return torch.from_numpy(np.require(value, requirements=["C", "W"])) if is_array else value


def _has_rows(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.ndim > 0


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
        self.digest = digest.hexdigest()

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
