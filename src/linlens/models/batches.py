"""Inputs as a model's batches: what every kind of input provides, and inputs that are tensors already."""

from __future__ import annotations

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from linlens.errors import InputError
from linlens.records.extraction import Kind

# Bounds the activations of a batch of long texts; short ones reach `batch_size` first.
TOKENS_PER_BATCH = 4096
_TOKENS_PER_THREAD, _IMAGES_PER_THREAD = 512, 2  # their activations stay in the processor's cache
_PASS_IN_TOKENS = 24  # what starting a pass costs, for each thread
# From lengths in samples or in spectrogram columns, to the frames that an audio model makes of them.
Frames = Callable[[torch.Tensor], torch.Tensor]


class UnevenBatchError(InputError):
    """These inputs differ in shape and cannot be padded, so each must run alone."""


@dataclass(frozen=True)
class Batch:
    arguments: tuple[Any, ...] = ()
    keywords: Mapping[str, Any] = field(default_factory=dict)
    mask: torch.Tensor | None = None  # [B, T]: the positions to pool
    # With a vector per word, the mask is [words, pieces], and this holds each piece's place in B * T.
    pieces: torch.Tensor | None = None
    skip_first: int = 0  # the leading tokens to leave out, where there is no mask to say so
    reduced: frozenset[torch.Tensor] = frozenset()  # the weights whose products may be made in bfloat16


class Feed(ABC):
    """A sequence of inputs, each of which the model can run alone."""

    kind: Kind
    lengths: np.ndarray  # each input's cost; batches hold inputs of like length
    rows: np.ndarray  # the vectors that each input gives
    positions: np.ndarray | None = None  # the positions that each input's mask keeps, where they differ
    notes: Sequence[str] = ()  # what had to be done to the inputs
    applied: frozenset[str] = frozenset()  # the recipe's conditional steps that changed an input
    cut = 0  # texts that lost their end
    # What decides a vector besides the recipe and the row's digest. Without it, no features are kept.
    settings: str | None = None
    batch_size = 32
    batch_length = TOKENS_PER_BATCH  # the most that a batch's lengths add up to
    unpadded = False  # only inputs of one length share a batch
    skips_first = False
    in_parts: frozenset[int] = (
        frozenset()
    )  # the inputs that are too long for one pass; `batch` gives their first part
    pools_chosen = False  # only chosen tokens are pooled
    room = math.inf  # the most that a batch's lengths may add up to, once a larger one did not fit in memory
    coming = np.empty(0, int)  # the inputs that are being run, in their order
    _row_digests: Any = ()

    def __len__(self) -> int:
        return len(self.lengths)

    @abstractmethod
    def batch(self, indices: Sequence[int]) -> Batch: ...

    def parts(self, indices: Sequence[int]) -> tuple[Feed, list[int]]:
        """A feed of these inputs' parts, and how many each input has."""
        raise NotImplementedError

    def order(self) -> np.ndarray:
        """Longest first, so that a lack of memory shows at once."""
        return np.argsort(-self.lengths, kind="stable")

    def batches(self, indices: np.ndarray, size: int | None, threads: int = 0) -> Iterator[list[int]]:
        """Cut a run of `order()` into batches of `size`, or else of a size that suits their length.

        On a CPU of so many `threads`, small batches are as fast, so texts are spared most of their padding.
        """
        start = 0
        while start < len(indices):
            length = self.lengths[indices[start]]
            count = size or min(max(int(self.batch_length // length), 1), self.batch_size)
            count = max(int(min(count, self.room / length)), 1)
            if threads and not size and self.kind == "image":
                count = min(count, _IMAGES_PER_THREAD * threads)
            elif threads and not size and self.kind not in ("audio", "input"):
                padding = (length - self.lengths[indices[start : start + count]]).cumsum()
                count = int((padding <= _PASS_IN_TOKENS * threads).sum())
                count = max(min(count, _TOKENS_PER_THREAD * threads // length), 1)
            if self.unpadded:
                count = int((self.lengths[indices[start : start + count]] == length).cumprod().sum())
            yield indices[start : start + count].tolist()
            start += count

    def pools_first_token(self, pool: str | int) -> bool:
        """Whether some vector blends a text's first token in with other tokens, or stands beside them."""
        return False

    def texts(self) -> list[str] | None:
        """What each row's vector is of, as plain text."""
        return None

    def row_digests(self) -> np.ndarray:
        """A hash for each row. Rows share one if the model is shown the same, and pools the same of it."""
        if not len(self._row_digests):
            batches = (self.batch([index]) for index in range(len(self)))
            parts = ((*each.arguments, *each.keywords.values(), each.mask) for each in batches)
            self._row_digests = [short_hash(b"".join(map(_bytes, filter(_has_rows, one)))) for one in parts]
        return np.asarray(self._row_digests)

    def keys(self, recipe: bytes) -> np.ndarray:
        """A hash for each input, which two share if this recipe gives them the same vectors."""
        rows, ends = self.row_digests(), self.rows.cumsum()
        shown = (
            rows[ends[i] - self.rows[i] : ends[i]].tobytes() + self._unhashed(i) for i in range(len(self))
        )
        return np.fromiter((short_hash(recipe + each) for each in shown), "V12", len(self))

    def _unhashed(self, index: int) -> bytes:
        return b""


def short_hash(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:12]


class TensorFeed(Feed):
    """A tensor, or a dict of the model's keyword arguments, with the inputs along axis 0."""

    kind = "input"

    def __init__(
        self,
        inputs: Any,
        mask: Any = None,
        *,
        skip_first: int = 0,
        frames: Frames | None = None,
        keep_padding: bool = False,
    ) -> None:
        self._skip_first = int(skip_first)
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
        attention = attention.bool().cpu() if _has_rows(attention) and attention.ndim == 2 else None
        self._mask = attention if mask is None else mask.bool().cpu()
        # Padding may be moved and trimmed only if the model gets an attention mask, along an input's axis 1.
        others = [
            value for name, value in self._values.items() if _has_rows(value) and name != "attention_mask"
        ]
        trims = attention is not None and any(value.shape[:2] == attention.shape for value in others)
        self._attention = attention if trims and not keep_padding else None
        self.lengths = self.rows if self._attention is None else self._attention.sum(1).numpy()
        self._frames = frames if attention is not None and mask is None else None
        if self._frames is not None:
            counts = self._frames(attention.sum(1))
            width = self._frames(torch.tensor(attention.shape[1]))
            self._mask = torch.arange(int(width)) < counts[:, None]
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
            if self._frames is None:
                mask = _right_padded(mask, attention)
            else:
                mask = mask[:, : int(self._frames(torch.tensor(values["attention_mask"].shape[1])))]
        arguments, keywords = ((), values) if self._by_keyword else ((values["inputs"],), {})
        return Batch(arguments, keywords, mask, skip_first=self._skip_first if mask is None else 0)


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


def _bytes(tensor: Any) -> bytes:
    return tensor.detach().cpu().flatten().view(torch.uint8).numpy().tobytes()


def _has_rows(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.ndim > 0
