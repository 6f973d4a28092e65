"""A vector for each text, pair of texts or chat, over all its tokens or over chosen ones."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from linlens.errors import InputError
from linlens.models.batches import Batch
from linlens.models.inputs import chats
from linlens.models.inputs.selection import Selection
from linlens.models.inputs.tokens import MOST_CHARACTERS, TokenFeed, Tokens, require_size, require_text
from linlens.models.loaded import LoadedModel
from linlens.records.extraction import Kind
from linlens.records.text import first_few

Range = tuple[int, int]
# Twice what prose has. A text that is to be cut is first shortened by this guess, which is then checked.
_CHARACTERS_PER_TOKEN = 8
_OR_CUT = "Pass --max-length N (max_length=) to cut it to N tokens."


@dataclass(frozen=True)
class _Shown:
    """What the tokenizer is shown of one row. With `ranges`, only those characters' tokens are pooled."""

    text: str
    second: str | None = None
    ranges: Sequence[Range] | None = None


class TextFeed(TokenFeed):
    def __init__(
        self, items: Sequence[Any], source: LoadedModel, selection: Selection, kind: Kind, skip_first: bool
    ) -> None:
        super().__init__(source, skip_first)
        self.kind, self._selection, self._sentence = kind, selection, source.sentence
        self._numbers: Sequence[int] = getattr(items, "numbers", range(len(items)))  # for messages
        self._items = [_checked(item, kind, row) for row, item in zip(self._numbers, items, strict=True)]
        selection.require_rows(len(items))
        if selection.role is not None and kind != "chat":
            raise InputError(f"A role was given with {kind}s; expected one only with chats. Leave it out.")
        if selection.spans is not None and kind == "pair":
            raise InputError("Spans were given with pairs, so they could lie in either text. Give positions.")
        if kind == "chat":
            if source.options.prefix is not None:
                raise InputError("A prefix was given with chats; expected none. Make it a system message.")
            self._prefix, self._template = "", chats.Template(self._tokenizer, source.options)
        self._by_characters = selection.spans is not None or selection.role is not None
        if self._by_characters:
            self._require_offsets("a span or a role")
        if selection.chooses and self.skips_first and self._limit and self._ends[0] is None:
            self._limit -= 1  # room for the start token that is skipped in place of a chosen one
        self.pools_chosen, self._is_one_pass = selection.chooses, source.with_head
        self._cuts = source.options.long_texts == "cut" or bool(source.options.max_length or source.sentence)
        sizes = [_size(item) for item in self._items]
        if not (self._cuts and self._limit):
            require_size(max(sizes), f"Input {self._numbers[np.argmax(sizes)]}", _OR_CUT)
        cut, empty = ([self._numbers[row] for row in rows] for rows in self._survey(sizes))
        self.cut = len(cut)
        self.applied |= self._template.applied if kind == "chat" else set()
        remarks = {
            f"were cut to {self._limit} tokens (rows {first_few(cut)}).": cut,
            f"are empty (rows {first_few(empty)}), so their vectors say nothing about them.": empty,
        }
        count = len(items)
        self.notes = [f"{len(rows):,} of {count:,} {kind}s {what}" for what, rows in remarks.items() if rows]
        added = self._tokenizer.num_special_tokens_to_add
        if kind == "pair" and added(pair=True) == added():
            self.notes.append(
                "This tokenizer puts nothing between the two texts of a pair, so the model cannot tell where "
                "the second begins. To mark that, join them into one text yourself."
            )

    def pools_first_token(self, pool: str | int) -> bool:
        return self._pools_position_zero and (self._selection.chooses or pool in ("mean", "max"))

    def batch(self, indices: Sequence[int]) -> Batch:
        encoded = [tokens.parts[0] if tokens.parts else tokens for tokens in self._tokens(indices)]
        keywords = self._keywords(encoded)
        mask = np.zeros(keywords["input_ids"].shape, bool)
        for row, tokens in enumerate(encoded):
            mask[row, tokens.pooled[0]] = True
        return Batch(keywords=keywords, mask=torch.from_numpy(mask))

    def parts(self, indices: Sequence[int]) -> tuple[TextFeed, list[int]]:
        each, feed = [tokens.parts or (tokens,) for tokens in self._tokens(indices)], copy.copy(self)
        feed._kept, feed.in_parts = [part for parts in each for part in parts], frozenset()
        feed.lengths = np.array([len(part.ids) for part in feed._kept])
        feed.positions = np.array([len(part.pooled[0]) for part in feed._kept])
        return feed, list(map(len, each))

    def texts(self) -> list[str]:
        return [self._plain(row) for row in range(len(self))]

    def pooled_tokens(self, index: int) -> tuple[str, np.ndarray, np.ndarray]:
        """The input as one text, and the (start, end) in it and the position of each token that is pooled.

        Special tokens and those of the prefix have (0, 0). A chat's text is what its template makes of it.
        """
        self._require_offsets("a score for each token")
        shown, (tokens,) = self._shown(index), self._encode([index], offsets=True)
        pooled = [(part, at) for part in tokens.parts or [tokens] for at in part.pooled[0]]
        offsets = np.array([part.offsets[at] if part.offsets else (0, 0) for part, at in pooled]) - len(
            self._prefix
        )
        text = shown.text if shown.second is None else f"{shown.text}\n{shown.second}"
        return text[len(self._prefix) :], offsets.clip(0), np.array([at for _, at in pooled])

    def prefix_tokens(self) -> int:
        """As sentence-transformers counts a prompt: with the tokens before it, but not the one after."""
        ids = self._tokenize([self._prefix])["input_ids"][0] if self._prefix else []
        return len(ids) - bool(ids and ids[-1] in self._tokenizer.all_special_ids)

    def token_steps(self) -> dict[str, Any]:
        """How a single text becomes ids, for a bundle, which repeats it with the tokenizers library alone."""
        before, after = self._repeated(Tokens([], [], []), _Shown(""), 0)
        added = self._tokenizer.num_special_tokens_to_add()
        has_start = self._tokenizer.all_special_ids
        return {
            "prefix": self._prefix,
            "lower_case": self._lower_case,
            "once": (None, None) if self._sentence else self._ends,
            "start": self._start_token() if has_start else None,
            "skip_first": self.skips_first,
            "limit": self._limit,
            "cut": self._tokenizer.truncation_side if self._cuts else None,
            "before": added + after if self._cuts else before,
            "after": -after,
            "most_characters": MOST_CHARACTERS,
        }

    def library_vectors(self, indices: Sequence[int]) -> np.ndarray:
        assert self._sentence is not None
        return self._sentence.encode([self._items[index] for index in indices], self._prefix, self._limit)

    def _unhashed(self, index: int) -> bytes:
        """The library makes tokens of its own, perhaps through a template."""
        by_library = self._sentence is not None and self._sentence.library is not None
        return repr(self._items[index]).encode() if by_library else b""

    def _plain(self, row: int) -> str:
        item, selection = self._items[row], self._selection
        if self.kind == "chat":
            item = [item[turn]["content"] for turn in chats.turns_of(item, selection.role, row)]
        parts = [item] if self.kind == "text" else item
        return (
            " ".join(parts)
            if selection.spans is None
            else parts[-1][slice(*selection.span_in(parts[-1], row))]
        )

    def _shown(self, row: int) -> _Shown:
        item, selection = self._items[row], self._selection
        if self.kind == "pair":
            return _Shown(self._prefix + item[0], item[1])
        if self.kind == "text":
            shown = _Shown(self._prefix + item)
            return shown if selection.spans is None else self._spanned(shown, item, len(self._prefix), row)
        shown = _Shown(self._template.rendered(item))
        if not self._by_characters:
            return shown
        turns = chats.turns_of(item, selection.role, row)
        if selection.spans is None:
            return replace(shown, ranges=[self._template.located(item, k, shown.text, row) for k in turns])
        content = item[turns[-1]]["content"]
        start, end = self._template.located(item, turns[-1], shown.text, row)
        found = shown.text.find(content.strip(), start, end)  # a template may trim it
        if found < 0:
            raise InputError(
                f"The chat template rewrites the message of chat {row}, so a span cannot be found in it. "
                "Apply the template yourself, and pass the texts."
            )
        return self._spanned(shown, content, found - (len(content) - len(content.lstrip())), row)

    def _spanned(self, shown: _Shown, own: str, offset: int, row: int) -> _Shown:
        start, end = self._selection.span_in(own, row)
        return replace(shown, ranges=[(offset + start, offset + end)])

    def _encode(self, indices: Sequence[int], offsets: bool = False) -> list[Tokens]:
        rows = [self._shortened(index, offsets or self._by_characters) for index in indices]
        encoded = []
        for index, shown, tokens in zip(indices, rows, self._tokenized(rows, offsets), strict=True):
            if is_long := self._too_long(tokens.ids):
                self.applied |= {"long_texts"}
                tokens = replace(self._cut(tokens, shown, index, offsets), cut=True) if self._cuts else tokens
            if not tokens.ids:
                tokens = replace(tokens, ids=[self._start_token()])
            blank = not (self._items[index] if self.kind == "text" else self._plain(index)).strip()
            tokens = replace(tokens, pooled=[self._chosen(tokens, shown, index)], empty=blank)
            encoded.append(
                self._split(tokens, shown, index) if is_long and not self._cuts else self._skipping(tokens)
            )
        return encoded

    def _shortened(self, row: int, offsets: bool) -> _Shown:
        """Of a text that will be cut, a part that has at least twice the tokens that are read."""
        shown = self._shown(row)
        texts = [shown.text] if shown.second is None else [shown.text, shown.second]
        text, from_left = max(texts, key=len), self._tokenizer.truncation_side == "left"
        # The longer of a pair must stay the longer, and offsets must stay true.
        needed = 2 * (self._limit or 0) + sum(map(len, texts)) - len(text)
        size, is_safe = _CHARACTERS_PER_TOKEN * needed, not (offsets and (from_left or self.kind != "text"))
        while self._cuts and self._limit and is_safe and size < min(len(text), MOST_CHARACTERS):
            kept = text[-size:] if from_left else text[:size]
            if len(self._tokenize([kept])["input_ids"][0]) > needed:
                kept += (
                    self._template.ending(self._items[row]) if self.kind == "chat" and not from_left else ""
                )
                return replace(shown, text=kept) if text is shown.text else replace(shown, second=kept)
            size *= 4
        require_size(sum(map(len, texts)), f"Input {self._numbers[row]}", "Shorten it.")
        return shown

    def _cut(self, tokens: Tokens, shown: _Shown, row: int, offsets: bool) -> Tokens:
        limit = int(self._limit or 0)
        if self.kind == "chat" and self._tokenizer.truncation_side != "left" and (kept := self._ending(row)):
            return tokens.part(0, limit - kept, after=len(tokens.ids) - kept)
        (shorter,) = self._tokenized([shown], offsets, cut_to=limit)
        if len(shorter.ids) < limit:  # it lost a doubled start token
            (shorter,) = self._tokenized([shown], offsets, cut_to=2 * limit - len(shorter.ids))
        return shorter

    def _split(self, tokens: Tokens, shown: _Shown, row: int) -> Tokens:
        """Into parts that fill the limit. Chosen tokens that fit in one get one, and lie late in it."""
        limit, count = int(self._limit or 0), len(tokens.ids)
        before, after = self._repeated(tokens, shown, row)
        room = limit - before - (count - after)
        if self._is_one_pass or room < limit / 4:
            cause = "its own output needs one pass" if self._is_one_pass else "too little of it can be split"
            raise InputError(
                f"Input {self._numbers[row]} has {count:,} tokens and the model reads {limit:,}, and "
                f"{cause}. {_OR_CUT}"
            )
        chosen = np.array(tokens.pooled[0])
        inside = chosen.clip(before, after - 1)
        starts, slack = list(range(before, after, room)), room - (inside[-1] - inside[0] + 1)
        if self.pools_chosen and slack >= 0:
            starts = [before if inside[-1] < before + room else min(inside[0] - 3 * slack // 4, after - room)]
        parts = []
        for start in starts:
            end = min(start + room, after)
            part = tokens.part(start, end, before=before, after=after)
            own = chosen[slice(*np.searchsorted(inside, [start, end]))]
            places = np.where(
                own < before, own, own - np.where(own < after, start, after - end + start) + before
            )
            pooled = places.tolist() if self.pools_chosen else list(range(self.skips_first, len(part.ids)))
            parts += [self._skipping(replace(part, pooled=[pooled]))] if pooled else []
        return replace(tokens, parts=tuple(parts))

    def _repeated(self, tokens: Tokens, shown: _Shown, row: int) -> tuple[int, int]:
        """Every part has the tokens before the first position, and those from the second on.

        They are the special tokens, the prefix, the shorter text of a pair, and what opens a chat's answer.
        """
        count = len(tokens.ids)
        if self.kind == "chat":
            return int(tokens.ids[0] == self._tokenizer.bos_token_id), count - self._ending(row)
        seconds = None if shown.second is None else ["a"]
        added = self._tokenize(["a"], seconds, return_special_tokens_mask=True)["special_tokens_mask"][0]
        leading, trailing = added.index(0), added[::-1].index(0)
        texts = [self._prefix.rstrip(), *([] if shown.second is None else [shown.text, shown.second])]
        prefix, *sides = map(len, self._tokenize(texts, add_special_tokens=False)["input_ids"])
        if sides and sides[1] > sides[0]:
            return count - trailing - sides[1], count - trailing
        return leading + prefix, leading + sides[0] if sides else count - trailing

    def _ending(self, row: int) -> int:
        """How many tokens open the answer. They take at most half of a chat that is cut."""
        ending = self._tokenize([self._template.ending(self._items[row])], add_special_tokens=False)
        return min(len(ending["input_ids"][0]), int(self._limit or 0) // 2)

    def _tokenized(self, rows: Sequence[_Shown], offsets: bool, cut_to: int | None = None) -> list[Tokens]:
        options: dict[str, Any] = {"truncation": True, "max_length": cut_to} if cut_to else {}
        if offsets or self._by_characters:
            options["return_offsets_mapping"] = True
        if self.kind == "chat":
            options["add_special_tokens"] = False  # the template has them
        seconds = [str(shown.second) for shown in rows] if self.kind == "pair" else None
        encoding = self._tokenize([shown.text for shown in rows], seconds, **options)
        return [
            self._started_once(self._tokens_at(encoding, place, shown.text, shown.second))
            for place, shown in enumerate(rows)
        ]

    def _started_once(self, tokens: Tokens) -> Tokens:
        """A text that went through a chat template has its start token, and the tokenizer adds another."""
        ids = tokens.ids
        if len(ids) < 2 or ids[0] != ids[1] or self._sentence is not None or self.kind == "chat":
            return tokens
        start, end = self._ends
        # Where one token both starts and ends a text, an empty text is that token twice.
        if ids[0] != start or (start == end and len(ids) == 2):
            return tokens
        kept = slice(1, -1 if ids[-2:] == [end, end] else None)
        return Tokens(ids[kept], tokens.types[kept], [], offsets=tokens.offsets[kept])

    @cached_property
    def _ends(self) -> tuple[int | None, int | None]:
        """The tokens that the tokenizer puts before and after a text."""
        plain, whole = (
            self._tokenize(["a"], add_special_tokens=add)["input_ids"][0] for add in (False, True)
        )
        return (None if whole[:1] == plain[:1] else whole[0], None if whole[-1:] == plain[-1:] else whole[-1])

    def _chosen(self, tokens: Tokens, shown: _Shown, row: int) -> list[int]:
        count, positions = len(tokens.ids), self._selection.positions
        limit = (
            f" Raise the length limit, which cut it to {self._limit}, or shorten it." if tokens.cut else ""
        )
        if positions is not None:
            if not -count <= positions[row] < count:
                raise InputError(
                    f"Position {positions[row]} is not in input {self._numbers[row]}, which has {count} "
                    f"tokens, special ones included; expected {-count} to {count - 1}.{limit}"
                )
            return [int(positions[row]) % count]
        if shown.ranges is None:
            return list(range(int(self.skips_first and count > 1), count))
        chosen = [
            position
            for position, (start, end) in enumerate(tokens.offsets)
            if any(max(start, first) < min(end, last) for first, last in shown.ranges)
        ]
        read = [offsets for offsets in tokens.offsets if offsets[0] < offsets[1]]
        first, last = shown.ranges[0]
        is_cut = (
            tokens.cut
            and self._selection.spans is not None
            and read
            and not read[0][0] <= first < last <= read[-1][1]
        )
        if not chosen or is_cut:
            what = "The span" if self._selection.spans is not None else f"What {self._selection.role!r} says"
            raise InputError(
                f"{what} in input {self._numbers[row]} is not among the tokens that the model reads; "
                f"expected at least one token, and all of a span.{limit or ' Drop the row.'}"
            )
        return chosen


def _size(item: Any) -> int:
    """In characters."""
    if isinstance(item, str):
        return len(item)
    return sum(len(each if isinstance(each, str) else each["content"]) for each in item)


def _checked(item: Any, kind: Kind, row: int) -> Any:
    if kind == "chat":
        return chats.checked_chat(item, row)
    if kind == "text":
        return require_text(item, f"Text {row}")
    if not isinstance(item, list | tuple | np.ndarray) or len(item) != 2:
        raise InputError(f"Pair {row} is {item!r:.60}; expected two texts.")
    return tuple(require_text(text, f"Text {place} of pair {row}") for place, text in enumerate(item))
