"""What every input that is made of tokens shares: counting, hashing and padding.

Padding always goes on the right, whatever the tokenizer prefers. Every text then starts at position 0, as
it does alone, and any id can stand in for a missing pad token, because the mask hides it.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from linlens.errors import InputError
from linlens.models.batches import Feed, short_hash
from linlens.models.forward import explaining
from linlens.models.loaded import LoadedModel
from linlens.models.shared_prefix import LEAST_SHARED
from linlens.records.progress import report_progress

# Tokens are counted and hashed a chunk at a time and made again for each batch, so they never pile up.
CHUNK = 512
_CHUNK_CHARACTERS, _TOKENS_AHEAD = 1_000_000, 2**13
# More than a context of a million tokens holds. Tokenising takes some 150 bytes a character.
MOST_CHARACTERS = 5_000_000
OPENINGS = [int(LEAST_SHARED * 1.5**step) for step in range(16)]  # the lengths at which prefixes are compared


@dataclass(frozen=True)
class Tokens:
    ids: list[int]
    types: list[int]
    pooled: list[list[int]]  # for each vector, the positions that are pooled into it
    cut: bool = False
    empty: bool = False  # a blank text, or a sentence with a word that gives no token
    offsets: Sequence[tuple[int, int]] = ()  # each token's characters, where they were asked for
    parts: tuple[Tokens, ...] = ()  # what the model reads in its place, if it is too long

    def part(self, start: int, end: int, *, before: int = 0, after: int | None = None) -> Tokens:
        """The tokens from `start` to `end`, between the first `before` and those from `after` on."""
        places = [
            *range(before),
            *range(start, end),
            *range(len(self.ids) if after is None else after, len(self.ids)),
        ]
        ids, types, offsets = (
            [each[at] for at in places] if each else [] for each in (self.ids, self.types, self.offsets)
        )
        return Tokens(ids, types, [], offsets=offsets)


class TokenFeed(Feed):
    batch_size = 64
    settings = ""
    _pools_position_zero = False

    def __init__(self, source: LoadedModel, skip_first: bool) -> None:
        options, sentence = source.options, source.sentence
        self._tokenizer = source.processor()
        if not hasattr(self._tokenizer, "num_special_tokens_to_add"):
            raise InputError(
                f"The processor is a {type(self._tokenizer).__name__}, and the inputs are texts; expected "
                "the model's tokenizer."
            )
        self._fixed_length = source.fixed_length()
        self._kept: list[Tokens] = []
        self._ahead: dict[int, Tokens] = {}
        self._limit = source.token_limit(self._tokenizer, options.max_length)
        self._prefix = options.prefix if options.prefix is not None else sentence.prompt if sentence else ""
        self._lower_case = sentence is not None and sentence.lower_case
        self.skips_first = skip_first

    @abstractmethod
    def _encode(self, indices: Sequence[int]) -> list[Tokens]: ...

    def _survey(self, sizes: Sequence[int]) -> tuple[list[int], list[int]]:
        """Tokenise inputs of these sizes, for the lengths and the digest. Returns the cut and the empty."""
        count, start = len(sizes), 0
        self.lengths, self.rows, positions = (np.empty(count, np.int64) for _ in range(3))
        cut, empty, in_parts = [], [], []
        row_digests = bytearray()
        while start < count:
            fitting = np.searchsorted(np.cumsum(sizes[start : start + CHUNK]), _CHUNK_CHARACTERS)
            chunk = self._encode(range(start, start + max(int(fitting), 1)))
            self._kept = chunk if len(chunk) == count else []
            for index, tokens in enumerate(chunk, start):
                self.lengths[index], self.rows[index] = len(tokens.ids), len(tokens.pooled)
                positions[index] = sum(len(part.pooled[0]) for part in tokens.parts or [tokens])
                self._pools_position_zero |= 0 in tokens.pooled[0]
                shown = short_hash(repr((tokens.ids, tokens.types)).encode())
                row_digests += b"".join(short_hash(shown + repr(span).encode()) for span in tokens.pooled)
                if tokens.cut:
                    cut.append(index)
                if tokens.empty:
                    empty.append(index)
                if tokens.parts:
                    in_parts.append(index)
            start += len(chunk)
            report_progress("Tokenising", start, count)
        self.in_parts = frozenset(in_parts)
        self._row_digests, self.positions = np.frombuffer(row_digests, "S12"), positions
        return cut, empty

    def openings(self) -> np.ndarray:
        """[OPENINGS, inputs]: hashes of each input's first tokens, for as long as any input is longer."""
        lengths = [length for length in OPENINGS if length < self.lengths.max()]
        found = np.empty((len(lengths), len(self)), np.int64)
        for indices in self.batches(self.order(), None):
            for index, tokens in zip(indices, self._tokens(indices), strict=True):
                found[:, index] = [hash(tuple(tokens.ids[:length])) for length in lengths]
        return found

    def _tokens(self, indices: Sequence[int]) -> list[Tokens]:
        """The next batches are tokenised too: after a pass, the tokenizer's threads wait for torch's."""
        if not self._kept and not self._ahead.keys() >= set(indices):
            later = self.coming[np.argmax(np.append(self.coming == indices[-1], True)) + 1 :][:CHUNK]
            wanted = [*indices, *later[self.lengths[later].cumsum() <= _TOKENS_AHEAD].tolist()]
            self._ahead = dict(zip(wanted, self._encode(wanted), strict=True))
        return [(self._kept or self._ahead)[index] for index in indices]

    def _tokenize(self, texts: list[str], seconds: list[str] | None = None, **options: Any) -> Any:
        given = [texts] if seconds is None else [texts, seconds]
        if self._lower_case:
            given = [[text.lower() for text in each] for each in given]
        with explaining(self._tokenizer, "Check that it is this model's tokenizer."):
            return self._tokenizer(*given, return_attention_mask=False, verbose=False, **options)

    def _tokens_at(self, encoding: Any, place: int, text: str = "", second: str | None = None) -> Tokens:
        """A pair's offsets count through both texts, with one character between them."""
        types = encoding["token_type_ids"][place] if "token_type_ids" in encoding else []
        offsets = encoding["offset_mapping"][place] if "offset_mapping" in encoding else []
        if offsets and second is not None:
            shift, sides = len(text.lower() if self._lower_case else text) + 1, encoding.sequence_ids(place)
            offsets = [
                (start + shift, end + shift) if side else (start, end)
                for (start, end), side in zip(offsets, sides, strict=True)
            ]
            text = f"{text}\n{second}"
        if offsets and self._lower_case and text and len(text.lower()) != len(text):
            # A few capitals are two characters in lower case.
            origins = [at for at, character in enumerate(text) for _ in character.lower()]
            offsets = [
                (origins[start], origins[end - 1] + 1) if end > start else (0, 0) for start, end in offsets
            ]
        return Tokens(encoding["input_ids"][place], types, [], offsets=offsets)

    def _require_offsets(self, purpose: str) -> None:
        if not getattr(self._tokenizer, "is_fast", False):
            raise InputError(
                f"{type(self._tokenizer).__name__} cannot say which characters each token covers, as "
                f"{purpose} needs; expected a fast tokenizer. Use a model that has a tokenizer.json, or "
                "take a vector per text."
            )

    def _too_long(self, ids: Sequence[int], room: int = 0) -> bool:
        return self._limit is not None and len(ids) + room > self._limit

    def _skipping(self, tokens: Tokens) -> Tokens:
        """Where position 0 is pooled but must be skipped, the model's start token is put there instead."""
        if not self.skips_first or 0 not in tokens.pooled[0]:
            return tokens
        ids = [self._start_token(), *tokens.ids]
        pooled = [[position + 1 for position in span] for span in tokens.pooled]
        types, offsets = [0, *tokens.types] if tokens.types else [], [(0, 0), *tokens.offsets]
        return replace(tokens, ids=ids, types=types, pooled=pooled, offsets=offsets)

    def _start_token(self) -> int:
        for name in ("bos", "cls", "eos", "pad", "unk"):
            if (token := getattr(self._tokenizer, f"{name}_token_id", None)) is not None:
                return token
        raise InputError(
            "An input has no token to pool, and the tokenizer has no special token to stand in. Drop the "
            "empty texts, and keep the first token."
        )

    def _keywords(self, encoded: list[Tokens]) -> dict[str, torch.Tensor]:
        filler, width = self._tokenizer.pad_token_id or 0, self._fixed_length
        ids, attention = padded([tokens.ids for tokens in encoded], filler, width)
        keywords = {"input_ids": ids}
        # A model of one length may have been trained to attend to its padding; its tokenizer says so.
        if width is None or "attention_mask" in self._tokenizer.model_input_names:
            keywords["attention_mask"] = attention.long()
        if any(any(tokens.types) for tokens in encoded):
            types = [tokens.types or [0] * len(tokens.ids) for tokens in encoded]
            keywords["token_type_ids"] = padded(types, 0, width)[0]
        return keywords


def require_text(text: Any, what: str) -> str:
    if not isinstance(text, str):
        raise InputError(f"{what} is {text!r:.40}; expected a string. Drop missing values, or make them ''.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"{what} is not valid Unicode ({error}). Decode it with its own encoding."
        ) from error
    return text


def require_size(characters: int, what: str, advice: str) -> None:
    if characters > MOST_CHARACTERS:
        raise InputError(
            f"{what} has {characters:,} characters; expected at most {MOST_CHARACTERS:,}. {advice}"
        )


def padded(
    sequences: list[list[int]], filler: int, width: int | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    lengths = np.array([len(sequence) for sequence in sequences])
    mask = np.arange(width or lengths.max()) < lengths[:, None]
    values = np.full(mask.shape, filler, np.int64)
    values[mask] = np.concatenate(sequences)
    return torch.from_numpy(values), torch.from_numpy(mask)
