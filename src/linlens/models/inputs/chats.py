"""A chat as the text that its tokenizer's template makes of it, and where in that text each message lies."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np

from linlens.errors import InputError
from linlens.models.forward import explaining
from linlens.models.run_options import Options

Chat = list[dict[str, Any]]
_ASKING = ("user", "tool")  # the roles that the assistant answers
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
        with explaining(tokenizer, "Give it a default chat template."):
            source = tokenizer.get_chat_template()
        self._tokenizer, self._opens_answer = tokenizer, options.generation_prompt
        self.applied = {"date"} if "strftime_now" in source else set()
        self._source = _on_date(source, options.date) if self.applied and options.date else source

    def rendered(self, chat: Chat) -> str:
        awaits_answer = chat[-1]["role"] in _ASKING
        self.applied |= {"generation_prompt"} if awaits_answer else set()
        with explaining(self._tokenizer, "Check that its chat template takes these roles, in this order."):
            return self._tokenizer.apply_chat_template(
                chat,
                tokenize=False,
                add_generation_prompt=awaits_answer and self._opens_answer,
                chat_template=self._source,
            )

    def ending(self, chat: Chat) -> str:
        """What follows the last message and opens the answer. A cut must keep it."""
        if not (self._opens_answer and chat[-1]["role"] in _ASKING):
            return ""
        return self.rendered([*chat[:-1], chat[-1] | {"content": _STAND_IN}]).partition(_STAND_IN)[2]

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


def _on_date(template: str, date: str) -> str:
    """The template with a macro in place of the clock. transformers lets no function be passed in."""
    codes = sorted(set(re.findall(r"(?<!\{)%-?[A-Za-z]", template)))
    filters = "".join(
        f" | replace({code!r}, {datetime.fromisoformat(date).strftime(code)!r})" for code in codes
    )
    return "{% macro strftime_now(format) %}{{ format" + filters + " }}{% endmacro %}\n" + template


def turns_of(chat: Chat, role: str | None, row: int) -> Sequence[int]:
    turns = [turn for turn, message in enumerate(chat) if role in (None, message["role"])]
    if not turns:
        roles = ", ".join(dict.fromkeys(message["role"] for message in chat))
        raise InputError(
            f"Chat {row} has no message from {role!r}, only from {roles}. Drop it, or choose one of those."
        )
    return turns
