"""On OpenAI's route Ollama drops the start of a long prompt, and says nothing. Its counts tell."""

from __future__ import annotations

import json
from collections.abc import Callable

from lmmagic.models.chat_template import Message

FINGERPRINT = "fp_ollama"
_SURELY_FITS = 2048  # bytes, of which a token has at least one: the least of its default contexts
_PADDING = " a b c d"


def may_be_cut(messages: list[Message]) -> bool:
    return len(json.dumps(messages, ensure_ascii=False).encode()) > _SURELY_FITS


def is_cut(messages: list[Message], count: Callable[[list[Message]], int]) -> bool:
    """A prompt that is read whole gains tokens if the message that would go first grows."""
    first = next((index for index, one in enumerate(messages) if one["role"] != "system"), 0)
    padded = list(messages)
    padded[first] = messages[first] | {"content": messages[first]["content"] + _PADDING}
    return 0 < count(padded) <= count(messages)
