"""A chat as the text that its tokenizer's template makes of it, and where in that text each message lies."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np

from linlens.errors import InputError
from linlens.models.forward import explaining
from linlens.models.run_options import Options

Chat = list[dict[str, Any]]
# From a private use area, so that no template holds it.
_STAND_IN = "\U000f1e25"


def checked_chat(messages: Any, row: int) -> Chat:
    is_chat = isinstance(messages, list | tuple | np.ndarray) and len(messages) > 0
    if not is_chat or not all(
        isinstance(message, Mapping) and all(isinstance(message.get(key), str) for key in ("role", "content"))
        for message in messages
    ):
        raise InputError(
            f"Chat {row} is {messages!r:.80}; expected a list of messages, each with a 'role' and a "
            "'content' that are strings."
        )
    return [dict(message) for message in messages]


class Template:
    """A tokenizer's chat template. `applied` gathers the recipe's steps that made a difference."""

    def __init__(self, tokenizer: Any, options: Options) -> None:
        if not getattr(tokenizer, "chat_template", None):
            raise InputError(
                "The inputs are chats, and the tokenizer has no chat template. Choose an instruction-tuned "
                "model, or join each chat's messages into a text."
            )
        self._tokenizer, self._options = tokenizer, options
        self.applied: set[str] = set()

    def rendered(self, chat: Chat) -> str:
        awaits_answer = chat[-1]["role"] in ("user", "tool")
        self.applied |= {"generation_prompt"} if awaits_answer else set()
        with explaining(self._tokenizer, "Check that its chat template takes these roles, in this order."):
            return self._tokenizer.apply_chat_template(
                chat,
                tokenize=False,
                add_generation_prompt=awaits_answer and self._options.generation_prompt,
                strftime_now=self._today,
            )

    def located(self, chat: Chat, turn: int, text: str, row: int) -> tuple[int, int]:
        """The message's [start, end) in `text`. A search could find the same words in another turn."""
        marked = [*chat[:turn], chat[turn] | {"content": _STAND_IN}, *chat[turn + 1 :]]
        before, found, after = self.rendered(marked).partition(_STAND_IN)
        if not (found and text.startswith(before) and text.endswith(after)):
            raise InputError(
                f"The chat template drops or rewrites message {turn} of chat {row}, so its tokens cannot be "
                "told. Apply the template yourself, and pass the texts with spans."
            )
        return len(before), len(text) - len(after)

    def _today(self, pattern: str) -> str:
        self.applied.add("date")
        date = self._options.date
        return (datetime.fromisoformat(date) if date else datetime.now()).strftime(pattern)


def turns_of(chat: Chat, role: str | None, row: int) -> Sequence[int]:
    turns = [turn for turn, message in enumerate(chat) if role in (None, message["role"])]
    if not turns:
        roles = ", ".join(dict.fromkeys(message["role"] for message in chat))
        raise InputError(
            f"Chat {row} has no message from {role!r}, only from {roles}. Drop it, or choose one of those."
        )
    return turns
