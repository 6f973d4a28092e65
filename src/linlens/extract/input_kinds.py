"""Tell texts, sentences of words, images and tensors apart, and pair them with the model that reads them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image

from linlens.errors import InputError
from linlens.extract.batches import ImageFeed, TensorFeed
from linlens.extract.hooks import first_tensor, is_hugging_face
from linlens.extract.models import LoadedModel
from linlens.extract.readout import Reader
from linlens.extract.run_options import Options
from linlens.extract.tokens import TextFeed, WordFeed

_EXPECTED = "a list of texts, of sentences as lists of words, or of images or their paths; or tensors"


def reader_for(source: LoadedModel, inputs: Any) -> Reader:
    options, size = source.options, source.options.batch_size
    raw_pixels = getattr(inputs, "dtype", None) == np.uint8 and source.reads("pixel_values")
    is_array = isinstance(inputs, np.ndarray) and inputs.dtype.kind in "fiub"
    if (is_array or isinstance(inputs, torch.Tensor | Mapping)) and not raw_pixels:
        _require_no_text_options(options, "tensors")
        return Reader(source.model, TensorFeed(inputs, options.mask, skip_first=options.skip_first), size)
    if options.mask is not None:
        raise InputError("A mask was given with raw inputs; expected one only with tensors. Leave it out.")
    items = _items(inputs)
    only_images = source.reads("pixel_values") and not source.reads("input_ids")
    if raw_pixels or only_images or isinstance(items[0], Image.Image | os.PathLike):
        _require_reads(source, "pixel_values", "images")
        _require_no_text_options(options, "images")
        feed = ImageFeed(items, source.processor(images=True), skip_first=options.skip_first)
        return Reader(source.encoder("pixel_values"), feed, size)
    _require_reads(source, "input_ids", "texts")
    encoder, sentence = source.encoder("input_ids"), source.sentence
    if isinstance(items[0], list | tuple | np.ndarray):
        return Reader(encoder, WordFeed(items, source), size)
    return Reader(encoder, TextFeed(items, source), size, {sentence.pool: sentence.head} if sentence else {})


def _items(inputs: Any) -> list[Any]:
    single = isinstance(inputs, str | bytes | os.PathLike | set | frozenset) or hasattr(inputs, "columns")
    if single or not isinstance(inputs, Iterable):
        raise InputError(f"The inputs are one {type(inputs).__name__}; expected {_EXPECTED}.")
    items = list(inputs)
    if items and first_tensor(items[0]) is not None:
        raise InputError(
            f"The inputs are a {type(inputs).__name__} of tensors; expected one tensor or one dict of them. "
            "Concatenate them, or use linlens.torch.capture, which takes batches."
        )
    if not items or (isinstance(items[0], list | tuple) and not any(map(np.size, items))):
        raise InputError(f"There are no inputs; expected {_EXPECTED}.")
    return items


def _require_no_text_options(options: Options, what: str) -> None:
    if options.prefix is not None or options.max_length is not None:
        raise InputError(f"A prefix or a length limit was given with {what}; expected texts. Leave it out.")


def _require_reads(source: LoadedModel, input_name: str, what: str) -> None:
    if is_hugging_face(source.model) and not source.reads(input_name):
        raise InputError(
            f"{source.name} reads {source.model.main_input_name}, and the inputs are {what}. Choose a model "
            f"for {what}, or pass the model's own inputs as tensors."
        )
