"""Renders and tokenises only the end of a prompt that has grown, with the result of doing it all.

Both redo a window at the end, of the old prompt and of the new. If the old window agrees with the
old whole, then what came before the window does not matter there, and the new one is spliced in.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from lmmagic.models.chat_template import ChatTemplate, Message
from lmmagic.models.prefixes import shared_length

_WINDOW_CHARACTERS = 128
_AGREEING_TOKENS = 8
_WINDOW_MESSAGES = 4
_SHORT_CHAT = 12  # messages, which cost less to render whole than two windows do


@dataclass(frozen=True)
class Chat:
    """All that a chat template is given."""

    messages: list[Message]
    reply: bool = False
    thinks: bool = False
    tools: str = ""

    def render(self, template: ChatTemplate, start: int = 0) -> str:
        """From that message on, after the system message."""
        system = self.messages[: bool(start) and self.messages[0]["role"] == "system"]
        return template.render(system + self.messages[start:], self.reply, self.thinks, self.tools)


def rerender(template: ChatTemplate, old: Chat, old_text: str, new: Chat) -> str:
    if new == old:
        return old_text
    start = shared_length(old.messages, new.messages) - _WINDOW_MESSAGES
    while start > 0 and new.messages[start]["role"] != "user":
        start -= 1
    if start + _WINDOW_MESSAGES > _SHORT_CHAT:
        before, after = old.render(template, start), new.render(template, start)
        kept = shared_length(before, after)
        head = min(kept, shared_length(before, old_text))  # the template's, and the system message
        first = replace(old, messages=old.messages[: start + 1], reply=False)
        if kept > len(first.render(template, start)) and old_text.endswith(before[head:]):
            return old_text[: len(old_text) - len(before) + kept] + after[kept:]
    return new.render(template)


def retokenize(
    tokenize: Callable[[str], Sequence[int]], old: str, old_tokens: tuple[int, ...], new: str
) -> tuple[int, ...]:
    if new == old:
        return old_tokens
    shared, window = shared_length(old, new), _WINDOW_CHARACTERS
    while 4 * window + len(old) - shared < shared:
        # No pre-tokenizer carries a state over a space, as it does over digits grouped in threes.
        start = old.rfind(" ", shared - 2 * window, shared - window)
        start = start if start > 0 else shared - window
        before, after = tuple(tokenize(old[start:])), tuple(tokenize(new[start:]))
        kept = shared_length(before, after)
        if kept > _AGREEING_TOKENS:
            checked = before[kept - _AGREEING_TOKENS :]
            if old_tokens[-len(checked) :] == checked:
                return old_tokens[: len(old_tokens) - len(before) + kept] + after[kept:]
        window *= 4
    return tuple(tokenize(new))
