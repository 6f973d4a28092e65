"""A vector for each word of each sentence."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from linlens.errors import InputError
from linlens.models.batches import Batch
from linlens.models.inputs.tokens import TokenFeed, Tokens, padded, require_size, require_text
from linlens.models.loaded import LoadedModel
from linlens.records.dataset import Sentence


class WordFeed(TokenFeed):
    """A vector per word, pooled over the word's pieces. The model reads the sentence as it was written."""

    kind = "word"

    def __init__(self, sentences: Sequence[Sequence[str]], source: LoadedModel, skip_first: bool) -> None:
        super().__init__(source, skip_first)
        self._spacing = source.options.spacing
        sentences = [_words(words, row) for row, words in enumerate(sentences)]
        self.applied |= {"spacing"} if any(_unspaced(words) for words in sentences) else set()
        self._require_offsets("a vector per word")
        parts = [self._fitting(words) for words in sentences if len(words)]
        self._windows = [window for windows in parts for window in windows]
        split = sum(len(windows) > 1 for windows in parts)
        cut, unknown = map(len, self._survey([sum(map(len, words)) for words in self._windows]))
        self.positions = None
        remarks = {
            f"Sentences of more than {self._limit} tokens were read in parts": split,
            f"Words of more than {self._limit} tokens were cut": cut,
            "Sentences with a word that gives no token were read with the unknown token for it": unknown,
        }
        self.notes = [f"{remark} ({count:,} in all)." for remark, count in remarks.items() if count]

    def pools_first_token(self, pool: str | int) -> bool:
        return self._pools_position_zero

    def texts(self) -> list[str]:
        return [word for window in self._windows for word in window]

    def batch(self, indices: Sequence[int]) -> Batch:
        encoded = self._tokens(indices)
        keywords = self._keywords(encoded)
        width = keywords["input_ids"].shape[1]
        places = [
            [row * width + at for at in span] for row, each in enumerate(encoded) for span in each.pooled
        ]
        pieces, mask = padded(places, 0)
        return Batch(keywords=keywords, mask=mask, pieces=pieces)

    def _encode(self, indices: Sequence[int]) -> list[Tokens]:
        return [self._sentence(self._windows[index]) for index in indices]

    def _fitting(self, words: Sequence[str]) -> list[Sequence[str]]:
        """Halve a sentence until each part fits: cutting it would leave words without a vector."""
        if len(words) == 1 or not self._too_long(self._sentence(words).ids):
            return [words]
        half = len(words) // 2
        return self._fitting(_spaced_as(words, words[:half])) + self._fitting(
            _spaced_as(words, words[half:], half)
        )

    def _sentence(self, words: Sequence[str]) -> Tokens:
        tokens = self._aligned(words)
        if not all(tokens.pooled):
            stand_in = self._tokenizer.unk_token or "?"
            known = [word if span else stand_in for word, span in zip(words, tokens.pooled, strict=True)]
            words = _spaced_as(words, known)
            tokens = replace(self._aligned(words), empty=True)
        if self._limit and len(words) == 1 and self._too_long(tokens.ids, self.skips_first):
            limit = self._limit - self.skips_first
            tokens = replace(self._aligned(words, truncation=True, max_length=limit), cut=True)
        if not all(tokens.pooled):
            raise InputError(
                f"The word {words[tokens.pooled.index([])]!r} gets no token of its own; expected at least "
                "one. Drop its sentence, or raise the length limit."
            )
        return self._skipping(tokens)

    def _aligned(self, words: Sequence[str], **options: Any) -> Tokens:
        words = _spaced_as(words, [word.lower() for word in words]) if self._lower_case else words
        text, starts = joined(words, self._spacing)
        encoding = self._tokenize([self._prefix + text], return_offsets_mapping=True, **options)
        pooled: list[list[int]] = [[] for _ in words]
        # A token belongs to the word that holds its last character; it may begin with the space before.
        for position, offsets in enumerate(encoding["offset_mapping"][0]):
            start, end = (at - len(self._prefix) for at in offsets)
            word = bisect_right(starts, end - 1) - 1
            if end > start and word >= 0 and end <= starts[word] + len(words[word]):
                pooled[word].append(position)
                # Words with no space between them may share a token, as "can" and "not" do.
                while word and start < starts[word] == starts[word - 1] + len(words[word - 1]):
                    word -= 1
                    pooled[word].append(position)
        return replace(self._tokens_at(encoding, 0), pooled=pooled)


def joined(words: Sequence[str], spacing: bool) -> tuple[str, list[int]]:
    """The sentence as a text, and where each word starts in it."""
    unspaced = {len(words) - 1, *(_unspaced(words) if spacing else ())}
    parts = [word if place in unspaced else f"{word} " for place, word in enumerate(words)]
    return "".join(parts), list(accumulate(map(len, parts[:-1]), initial=0))


def _unspaced(words: Sequence[str]) -> frozenset[int]:
    return getattr(words, "unspaced", frozenset())


def _spaced_as(original: Any, words: Sequence[str], start: int = 0) -> Sentence:
    """`words` stand for those of `original` from `start` on."""
    sentence = Sentence(words)
    sentence.unspaced = frozenset(place - start for place in _unspaced(original))
    return sentence


def _words(words: Any, row: int) -> list[str]:
    if not isinstance(words, list | tuple | np.ndarray):
        raise InputError(
            f"Sentence {row} is a {type(words).__name__}; expected a list of words, like the first."
        )
    for place, word in enumerate(words):
        require_text(word, f"Word {place} of sentence {row}")
    require_size(sum(map(len, words)), f"Sentence {row}", "Split it.")
    return _spaced_as(words, list(words))
