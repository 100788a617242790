"""Turns a prompt's segments into what a server is sent: text, or the messages of a chat."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Sequence
from functools import lru_cache

from lmmagic.constraints.vocabulary import byte_vocabulary
from lmmagic.errors import ModelError
from lmmagic.models.chat_template import ChatTemplate, Message
from lmmagic.models.control_tokens import TAG, ControlTokens
from lmmagic.models.messages import map_strings
from lmmagic.models.prompting import PromptEncoder, trimmed
from lmmagic.trace import Segment

_BREAK = "\u200b"  # a space of no width
# No token spans this and what follows it, and a tokenizer that adds a space adds it before this.
ANCHOR = "\a"


class ServerEncoder(PromptEncoder):
    """The tokens are the server's. Its vocabulary is unknown, so constraints run over bytes."""

    def __init__(
        self,
        template: ChatTemplate | None,
        tokenize: Callable[[str, bool], list[int] | None],
        prompt_tokens: Callable[[str, bool], list[int] | None],
        is_special: Callable[[str], bool],
    ) -> None:
        super().__init__(byte_vocabulary(), lambda text: [], (), template, 0)
        self._server_tokens, self._prompt_tokens = tokenize, prompt_tokens
        is_special = lru_cache(2**16)(is_special)

        def control_at(text: str, start: int) -> str:
            return tag[0] if (tag := TAG.match(text, start)) and is_special(tag[0]) else ""

        self._controls = ControlTokens(r"[<\[]", control_at)

    def encode(self, segments: Sequence[Segment], without_space: bool = False) -> tuple[int, ...]:
        """Empty if the server does not tokenise."""
        escaped = self._escaped(segments)
        text = self._defused(trimmed(escaped) if without_space else escaped)
        return tuple(self._prompt_tokens(text, self.is_chat(segments)) or ())

    def count(self, text: str) -> int:
        return len(self.continuation(text))

    def continuation(self, text: str) -> list[int]:
        """Tokens for text in mid-prompt."""
        anchor = self._server_tokens(ANCHOR, False)
        whole = self._server_tokens(ANCHOR + self.as_data(text), False)
        if anchor is None or whole is None:
            raise ModelError("A chat API cannot count the tokens of a text that it did not write.")
        return whole[len(anchor) :]

    def as_data(self, text: str) -> str:
        """Text for a message, in which the server will find no control token."""
        return self._defused(self._controls.as_data(text))

    def is_chat(self, segments: Sequence[Segment]) -> bool:
        return any(segment.kind == "role" for segment in segments)

    def sent(self, segments: Sequence[Segment]) -> str:
        return self._defused(self._escaped(segments))

    def _escaped(self, segments: Sequence[Segment]) -> str:
        prompt = self._prompt(segments)
        return self._plain_start(prompt) + prompt.escaped

    def messages(self, segments: Sequence[Segment]) -> list[Message]:
        chat = self._prompt(segments).transcript.chat()
        return [for_the_api(map_strings(message, self._defused)) for message in chat]

    @property
    def _takes_calls(self) -> bool:
        return not self.has_chat_template or super()._takes_calls

    def _defused(self, escaped: str) -> str:
        """Servers read control tokens anywhere in text, so those in data are broken."""
        return _BREAK.join(self._controls.split(escaped))


def for_the_api(message: Message) -> Message:
    """An API takes a call's arguments as a string, and a tool's result only after its call."""
    if calls := copy.deepcopy(message.get("tool_calls")):
        for function in (call["function"] for call in calls):
            function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
        return message | {"tool_calls": calls}
    is_unasked = message["role"] == "tool" and "tool_call_id" not in message
    return message | {"role": "user"} if is_unasked else message
