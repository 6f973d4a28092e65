"""Tell the kinds of input apart, and pair each with the part of the model that reads it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from PIL import Image

from linlens.errors import InputError
from linlens.models.batches import Feed, TensorFeed
from linlens.models.first_token import skips_first
from linlens.models.forward import first_tensor, is_hugging_face
from linlens.models.inputs.audio import AudioFeed
from linlens.models.inputs.chats import as_messages
from linlens.models.inputs.images import ImageFeed
from linlens.models.inputs.selection import WHOLE, Selection
from linlens.models.inputs.texts import TextFeed
from linlens.models.inputs.words import WordFeed
from linlens.models.loaded import LoadedModel
from linlens.models.parts import INPUT_NAMES, frames_of, leading_tokens
from linlens.models.readout import OwnEmbedding, Reader
from linlens.records.dataset import NumberedInputs
from linlens.records.extraction import AUDIO_SUFFIXES, Kind

_EXPECTED = (
    "a list of texts, of pairs of texts, of chats, of sentences as lists of words, of images or of sounds; "
    "or tensors"
)
_WORDS = {
    "input_ids": "texts",
    "pixel_values": "images",
    "input_features": "sounds",
    "input_values": "sounds",
}
_STRINGS_AS: dict[Kind | None, str] = {"text": "input_ids", "image": "pixel_values"}
# Of the variance of a normalised waveform, which is 1. Speech as it is recorded has about 0.01.
_VARIANCE_SLACK = 0.5


def reader_for(
    source: LoadedModel, inputs: Any, selection: Selection = WHOLE, kind: Kind | None = None
) -> Reader:
    """`kind` settles whether a string is a text or a path, and whether two are a pair or two words."""
    if _are_tensors(source, inputs) and (kind == "input" or not _are_raw_waveforms(source, inputs)):
        _require_no_text_options(source, selection, "tensors")
        return _tensor_reader(source, inputs)
    if source.options.mask is not None:
        raise InputError("A mask was given with raw inputs; expected one only with tensors. Leave it out.")
    items = _items(inputs)
    settled = _STRINGS_AS.get(kind) if isinstance(items[0], str) else None
    name = settled or _input_name(source, items)
    if is_hugging_face(source.model) and not source.reads(name):
        read = " or ".join(each for each in INPUT_NAMES if source.reads(each)) or "none of the usual inputs"
        raise InputError(
            f"{source.name} reads {read}, and the inputs are {_WORDS[name]}. Choose a model for "
            f"{_WORDS[name]}, or pass the model's own inputs as tensors."
        )
    if name == "input_ids":
        return _text_reader(source, items, selection, _text_kind(items, kind))
    _require_no_text_options(source, selection, _WORDS[name])
    skipped = _skipped(source, name)
    if name == "pixel_values":
        return _reader(source, name, ImageFeed(items, source.processor(name), skip_first=skipped))
    in_parts = source.options.long_texts == "parts"
    sounds = AudioFeed(
        items, source.processor(name), frames_of(source.encoder(name)), skip_first=skipped, in_parts=in_parts
    )
    if sounds.in_parts and source.with_head:
        raise InputError(
            f"Clip {min(sounds.in_parts)} is too long for the one pass that the model's output needs. Cut it."
        )
    return _reader(source, name, sounds)


def _reader(source: LoadedModel, name: str, feed: Feed, own: OwnEmbedding | None = None) -> Reader:
    size = source.options.batch_size
    feed.skips_first |= bool(source.options.skip_first)
    return Reader(source.encoder(name), feed, size, source.model, source.projection(name), own, source.doubts)


def _skipped(source: LoadedModel, name: str) -> int:
    return leading_tokens(source.encoder(name)) if source.options.skip_first else 0


def _text_reader(source: LoadedModel, items: list[Any], selection: Selection, kind: Kind) -> Reader:
    skip_first = skips_first(source, selection, by_word=kind == "word")
    if kind == "word":
        selection.require_whole("sentences of words, which have a row for each word")
        return _reader(source, "input_ids", WordFeed(items, source, skip_first))
    feed, sentence = TextFeed(items, source, selection, kind, skip_first), source.sentence
    if sentence is None or selection.chooses:
        return _reader(source, "input_ids", feed)
    by_library = sentence.library is not None and not skip_first
    prompt_tokens = 0 if sentence.pools_prompt else feed.prefix_tokens()
    own = OwnEmbedding(sentence, prompt_tokens, feed.library_vectors if by_library else None)
    return _reader(source, "input_ids", feed, own)


def _are_tensors(source: LoadedModel, inputs: Any) -> bool:
    if isinstance(inputs, Mapping):
        return True
    if not isinstance(inputs, torch.Tensor) and not (
        isinstance(inputs, np.ndarray) and inputs.dtype.kind in "fiub"
    ):
        return False
    raw_pixels = inputs.dtype == np.uint8 and source.reads("pixel_values")
    waveforms = inputs.ndim == 2 and source.reads("input_features") and not source.reads("input_ids")
    return not (raw_pixels or waveforms)


def _tensor_reader(source: LoadedModel, inputs: Any) -> Reader:
    read, mask = [name for name in INPUT_NAMES if source.reads(name)], source.options.mask
    if isinstance(inputs, Mapping):
        names = [name for name in read if name in inputs] or read[:1]
    else:
        wanted = (
            "input_ids" if inputs.ndim == 2 else next((name for name in read if name != "input_ids"), None)
        )
        names = [name for name in read if name == wanted] or read[:1]
    if len(names) > 1 and source.projection(names[0]) is not None:
        raise InputError(
            f"The inputs hold {' and '.join(names)}, which different towers read; expected those of one. "
            "Embed each by itself."
        )
    name = names[0] if names else "input_ids"
    if not names:
        feed = TensorFeed(inputs, mask, skip_first=_skipped(source, name))
        feed.skips_first = bool(source.options.skip_first)
        return Reader(source.model, feed, source.options.batch_size, doubts=source.doubts)
    if name == "input_values" and not isinstance(inputs, Mapping) and np.shape(mask) == tuple(inputs.shape):
        inputs, mask = {name: inputs, "attention_mask": torch.as_tensor(mask).long()}, None
    frames, is_fixed = frames_of(source.encoder(name)), source.fixed_length() is not None
    feed = TensorFeed(inputs, mask, skip_first=_skipped(source, name), frames=frames, keep_padding=is_fixed)
    return _reader(source, name, feed)


def _are_raw_waveforms(source: LoadedModel, matrix: Any) -> bool:
    """Whether the rows lack the normalisation that the model's feature extractor would give them."""
    if getattr(matrix, "ndim", 0) != 2 or not len(matrix) or not source.reads("input_values"):
        return False
    samples = matrix[0][matrix[0] != 0]
    if len(samples) and abs(float(torch.as_tensor(samples).float().var()) - 1) > _VARIANCE_SLACK:
        with suppress(InputError):  # it came loaded, without its feature extractor
            return getattr(source.processor("input_values"), "do_normalize", False)
    return False


def _items(inputs: Any) -> list[Any]:
    single = isinstance(inputs, str | bytes | os.PathLike | set | frozenset) or hasattr(inputs, "columns")
    if single or not isinstance(inputs, Iterable):
        raise InputError(f"The inputs are one {type(inputs).__name__}; expected {_EXPECTED}.")
    items = list(map(as_messages, inputs))
    if items and isinstance(items[0], Mapping) and "role" in items[0]:
        raise InputError("The inputs are the messages of one chat; expected a list of chats. Pass [chat].")
    if all(isinstance(item, list | tuple) and not item for item in items):
        raise InputError(f"There are no inputs; expected {_EXPECTED}.")
    return NumberedInputs(items, inputs.numbers) if isinstance(inputs, NumberedInputs) else items


def _input_name(source: LoadedModel, items: list[Any]) -> str:
    first, text = items[0], source.reads("input_ids")
    sound = next((name for name in INPUT_NAMES[2:] if source.reads(name)), None)
    if sound and not text and not isinstance(first, Image.Image):
        return sound
    if first_tensor(first) is not None and not sound:
        raise InputError(
            "The inputs are a list of tensors; expected one tensor or one dict of them. Concatenate them, or "
            "use linlens.torch.capture, which takes batches."
        )
    if source.reads("pixel_values") and not text:
        return "pixel_values"
    # To a model that reads both, the name of a picture or a recording is no text.
    if isinstance(first, os.PathLike) or (isinstance(first, str) and (sound or source.reads("pixel_values"))):
        return _by_suffix(items, sound)
    values: Any = first[0] if isinstance(first, tuple) and first else first  # (waveform, rate)
    if isinstance(first, Mapping):
        values = first.get("array")
    is_numeric = isinstance(values, torch.Tensor) or (
        isinstance(values, np.ndarray) and values.dtype.kind in "fiu"
    )
    if isinstance(first, Image.Image) or (is_numeric and values.dtype == np.uint8):
        return "pixel_values"
    return (sound or "input_values") if is_numeric and len(values) else "input_ids"


def _by_suffix(items: list[Any], sound: str | None) -> str:
    suffixes = [
        PurePath(item).suffix.lower() if isinstance(item, str | os.PathLike) else "" for item in items
    ]
    if suffixes[0] in AUDIO_SUFFIXES and (sound or isinstance(items[0], os.PathLike)):
        return sound or "input_values"
    pictures = Image.registered_extensions()
    # Not Path.is_file, which raises at a text that is too long for a name.
    is_file = any(
        suffix in pictures and os.path.isfile(item)  # noqa: PTH113
        for item, suffix in zip(items, suffixes, strict=True)
    )
    is_path = isinstance(items[0], os.PathLike) or is_file or all(suffix in pictures for suffix in suffixes)
    return "pixel_values" if is_path else "input_ids"


def _text_kind(items: list[Any], expected: Kind | None) -> Kind:
    sequences = list | tuple | np.ndarray
    if not isinstance(items[0], sequences):
        return "text"
    if any(isinstance(item, sequences) and len(item) and isinstance(item[0], Mapping) for item in items):
        return "chat"
    if expected in ("pair", "word"):
        return expected
    if not all(isinstance(item, sequences) and len(item) == 2 for item in items):
        return "word"
    # Words come in lists and hold no spaces.
    spaced = any(len(str(text).split()) > 1 for item in items for text in item)
    return "pair" if spaced or isinstance(items[0], tuple) else "word"


def _require_no_text_options(source: LoadedModel, selection: Selection, what: str) -> None:
    if source.options.prefix is not None or source.options.max_length is not None:
        raise InputError(f"A prefix or a length limit was given with {what}; expected texts. Leave it out.")
    selection.require_whole(what)
