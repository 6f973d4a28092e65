"""A chat as the text that its tokenizer's template makes of it, and where in that text each message lies."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np

from linlens.errors import InputError
from linlens.models.forward import explaining
from linlens.models.run_options import Options

Chat = list[dict[str, Any]]
_ASKING = ("user", "tool")  # the roles that the assistant answers
_PARTS, _TOOLS = "<parts>", "<tools>"
# From a private use area, so that no template holds it.
_STAND_IN = "\U000f1e25"


def as_messages(item: Any) -> Any:
    """Of a chat given as {"messages": ..., "tools": ...}. Its first message carries the tools."""
    if not (isinstance(item, Mapping) and "messages" in item):
        return item
    messages, tools = item["messages"], item.get("tools")
    if tools is None or not (_is_records(messages) and len(messages)):
        return messages
    if not _is_records(tools):
        raise InputError(f"A chat's tools are {tools!r:.60}; expected a list of JSON schemas, as dicts.")
    return [{**messages[0], _TOOLS: list(tools)}, *messages[1:]]


def _is_records(value: Any) -> bool:
    return isinstance(value, list | tuple | np.ndarray) and all(isinstance(each, Mapping) for each in value)


def checked_chat(messages: Any, row: int) -> Chat:
    """Each message's content becomes one string. Typed parts are kept beside it."""
    is_chat = isinstance(messages, list | tuple | np.ndarray) and len(messages) > 0
    chat = [_checked_message(message) for message in messages] if is_chat else [{}]
    if not all(chat):
        raise InputError(
            f"Chat {row} is {messages!r:.80}; expected a list of messages, each with a 'role' and a "
            "'content': a string, parts of the type 'text', or none beside 'tool_calls'."
        )
    return chat


def _checked_message(message: Any) -> dict[str, Any]:
    if not (isinstance(message, Mapping) and isinstance(message.get("role"), str)):
        return {}
    content = message.get("content")
    if isinstance(content, list | tuple | np.ndarray):
        texts = [
            part.get("text") if isinstance(part, Mapping) and part.get("type") == "text" else None
            for part in content
        ]
        is_text = all(isinstance(text, str) for text in texts)
        return {**message, "content": "\n".join(map(str, texts)), _PARTS: texts} if is_text else {}
    content = "" if content is None and message.get("tool_calls") is not None else content
    return {**message, "content": content} if isinstance(content, str) else {}


def _as_parts(texts: Sequence[str]) -> list[dict[str, str]]:
    return [{"type": "text", "text": text} for text in texts]


def _marked(chat: Chat, turn: int) -> Chat:
    """With a stand-in for one message's content."""
    parts = {_PARTS: [_STAND_IN]} if _PARTS in chat[turn] else {}
    return [*chat[:turn], chat[turn] | {"content": _STAND_IN} | parts, *chat[turn + 1 :]]


class Template:
    """A tokenizer's chat template. `applied` gathers the recipe's steps that made a difference."""

    def __init__(self, tokenizer: Any, options: Options) -> None:
        if not getattr(tokenizer, "chat_template", None):
            raise InputError(
                "The inputs are chats, and the tokenizer has no chat template. Choose an instruction-tuned "
                "model, or join each chat's messages into a text."
            )
        with explaining(tokenizer, "Give it a default chat template."):
            sources = [
                tokenizer.get_chat_template(),
                tokenizer.get_chat_template(tools=[{}]),
            ]  # some have two
        self._tokenizer, self._opens_answer = tokenizer, options.generation_prompt
        self.applied = {"date"} if any("strftime_now" in source for source in sources) else set()
        self._source, self._for_tools = (
            _on_date(source, options.date) if self.applied and options.date else source for source in sources
        )
        self._takes_strings, self._takes_parts = map(self._shows, (_STAND_IN, _as_parts([_STAND_IN])))

    def rendered(self, chat: Chat) -> str:
        awaits_answer = chat[-1]["role"] in _ASKING
        self.applied |= {"generation_prompt"} if awaits_answer else set()
        messages, opens_answer = list(map(self._in_own_form, chat)), awaits_answer and self._opens_answer
        text = self._applied_to(messages, opens_answer, tools := chat[0].get(_TOOLS) or None)
        if tools and text == self._applied_to(messages, opens_answer):
            raise InputError(
                "The chat template leaves out the tools' definitions; expected a model that knows tools. "
                "Choose one, or write them into the system message."
            )
        for call in (
            call
            for message in chat
            if message.get("tool_calls") is not None
            for call in message["tool_calls"]
        ):
            if isinstance(call, Mapping) and (name := call.get("function", call).get("name", "")) not in text:
                raise InputError(
                    f"The chat template leaves out the call of {name!r}; expected a model that knows "
                    "tool calls. Choose one, or write the calls into the messages' content."
                )
        return text

    def _in_own_form(self, message: dict[str, Any]) -> dict[str, Any]:
        """A template reads strings, typed parts or both, and may show nothing of the other form."""
        given = {name: value for name, value in message.items() if name not in (_PARTS, _TOOLS)}
        if self._takes_parts and (_PARTS in message or not self._takes_strings):
            given["content"] = _as_parts(message.get(_PARTS, [message["content"]]))
        return given

    def _shows(self, content: Any) -> bool:
        with suppress(InputError):
            text = self._applied_to([{"role": "user", "content": content}], False)
            return _STAND_IN in text and f'"{_STAND_IN}"}}' not in text  # and not as JSON
        return False

    def _applied_to(self, chat: Chat, opens_answer: bool, tools: Any = None) -> str:
        with explaining(self._tokenizer, "Check that its chat template takes these roles, in this order."):
            return self._tokenizer.apply_chat_template(
                chat,
                tools=tools,
                tokenize=False,
                add_generation_prompt=opens_answer,
                chat_template=self._source if tools is None else self._for_tools,
            )

    def ending(self, chat: Chat) -> str:
        """What follows the last message and opens the answer. A cut must keep it."""
        if not (self._opens_answer and chat[-1]["role"] in _ASKING):
            return ""
        return self.rendered(_marked(chat, len(chat) - 1)).partition(_STAND_IN)[2]

    def located(self, chat: Chat, turn: int, text: str, row: int) -> tuple[int, int]:
        """The message's [start, end) in `text`. A search could find the same words in another turn."""
        before, found, after = self.rendered(_marked(chat, turn)).partition(_STAND_IN)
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
