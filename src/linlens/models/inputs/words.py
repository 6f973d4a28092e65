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
from linlens.models.inputs.tokens import TokenFeed, Tokens, padded, require_text
from linlens.models.loaded import LoadedModel


class WordFeed(TokenFeed):
    """A vector per word, pooled over the word's pieces. The model reads the words with spaces between."""

    kind = "word"

    def __init__(self, sentences: Sequence[Sequence[str]], source: LoadedModel) -> None:
        super().__init__(source)
        sentences = [_words(words, row) for row, words in enumerate(sentences)]
        self._require_offsets("a vector per word")
        parts = [self._fitting(words) for words in sentences if len(words)]
        self._windows = [window for windows in parts for window in windows]
        split = sum(len(windows) > 1 for windows in parts)
        cut, unknown = map(len, self._survey(len(self._windows)))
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
            [row * width + at for at in span] for row, each in enumerate(encoded) for span in each.spans
        ]
        pieces, mask = padded(places, 0)
        return Batch(keywords=keywords, mask=mask, pieces=pieces)

    def _encode(self, indices: Sequence[int]) -> list[Tokens]:
        return [self._sentence(self._windows[index]) for index in indices]

    def _fitting(self, words: Sequence[str]) -> list[Sequence[str]]:
        """Halve a sentence until each part fits: cutting it would leave words without a vector."""
        if len(words) == 1 or not self._too_long(self._sentence(words).ids):
            return [words]
        return self._fitting(words[: len(words) // 2]) + self._fitting(words[len(words) // 2 :])

    def _sentence(self, words: Sequence[str]) -> Tokens:
        tokens = self._aligned(words)
        if not all(tokens.spans):
            stand_in = self._tokenizer.unk_token or "?"
            words = [word if span else stand_in for word, span in zip(words, tokens.spans, strict=True)]
            tokens = replace(self._aligned(words), empty=True)
        if self._limit and len(words) == 1 and self._too_long(tokens.ids, self._skip_first):
            limit = self._limit - self._skip_first
            tokens = replace(self._aligned(words, truncation=True, max_length=limit), cut=True)
        if not all(tokens.spans):
            raise InputError(
                f"The word {words[tokens.spans.index([])]!r} gets no token of its own; expected at least "
                "one. Drop its sentence, or raise the length limit."
            )
        return self._skipping(tokens)

    def _aligned(self, words: Sequence[str], **options: Any) -> Tokens:
        prefix = self._prefix
        words = [word.lower() for word in words] if self._lower_case else words
        encoding = self._tokenize([prefix + " ".join(words)], return_offsets_mapping=True, **options)
        starts = list(accumulate((len(word) + 1 for word in words[:-1]), initial=len(prefix)))
        spans: list[list[int]] = [[] for _ in words]
        # A token belongs to the word that holds its last character; it may begin with the space before.
        for position, (start, end) in enumerate(encoding["offset_mapping"][0]):
            word = bisect_right(starts, end - 1) - 1
            if end > start and word >= 0 and end <= starts[word] + len(words[word]):
                spans[word].append(position)
        return replace(self._tokens_at(encoding, 0), spans=spans)


def _words(words: Any, row: int) -> list[str]:
    if not isinstance(words, list | tuple | np.ndarray):
        raise InputError(
            f"Sentence {row} is a {type(words).__name__}; expected a list of words, like the first."
        )
    for place, word in enumerate(words):
        require_text(word, f"Word {place} of sentence {row}")
    return list(words)
