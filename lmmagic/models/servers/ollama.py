"""Ollama, through its own chat route. Its OpenAI route cuts a long prompt in silence."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from lmmagic.models.chat_template import Message
from lmmagic.models.servers.calls import Work
from lmmagic.models.servers.chatting import ChatServer, changed_fields
from lmmagic.models.servers.refusals import Refusal
from lmmagic.models.servers.server import Event, Piece, Sampling

_OPTIONS = {"max_tokens": "num_predict", "repetition_penalty": "repeat_penalty"} | {
    name: name
    for name in (
        "temperature",
        "seed",
        "top_p",
        "top_k",
        "frequency_penalty",
        "presence_penalty",
        "stop",
    )
}
# Ollama's own defaults are 40, 0.9 and 1.1, under which not even argmax is the model's.
_NEUTRAL = {"top_k": 0, "top_p": 1.0, "repeat_penalty": 1.0}


class Ollama(ChatServer):
    kind = "Ollama"

    def _answer(
        self, messages: list[Message], schema: dict[str, Any] | None, sampling: Sampling
    ) -> Work[Piece]:
        body = changed_fields(sampling) | {"messages": list(map(_native, messages))}
        try:
            yield from self._write("/api/chat", body | ({"format": schema} if schema else {}))
        except Refusal as refusal:
            if "context length" not in refusal.message:
                raise
            own_way = 'load it with extra_body={"options": {"num_ctx": 16384}}, or '
            raise self._too_long(own_way) from None

    def _events(self, route: str, body: Mapping[str, Any]) -> Work[Event | None]:
        """`extra_body` may have OpenAI's fields, and Ollama's own."""
        given = {**body, **self._extra_body}
        options = {_OPTIONS[name]: given.pop(name) for name in given.keys() & _OPTIONS.keys()}
        effort = given.pop("reasoning_effort", "none")
        thinks = given.pop("chat_template_kwargs", {}).get("enable_thinking", False)
        own = {"think": thinks if effort == "none" else effort, "truncate": False, "shift": False}
        sent = own | given | {"options": _NEUTRAL | options | given.get("options", {})}
        path = self._connection.address.root + route
        return self._connection.stream(path, sent, Event, _event)


def _native(message: Message) -> Message:
    calls = [
        call
        | {"function": {**call["function"], "arguments": json.loads(call["function"]["arguments"])}}
        for call in message.get("tool_calls", ())
    ]
    named = {"tool_name": message["name"]} if "name" in message else {}
    return message | named | ({"tool_calls": calls} if calls else {})


def _event(line: dict[str, Any]) -> dict[str, Any]:
    """A line of Ollama's stream, as an event of OpenAI's."""
    if "error" in line:
        raise ValueError(line["error"])
    delta = {"content": line["message"].get("content")}
    event: dict[str, Any] = {
        "choices": [{"delta": delta, "finish_reason": line.get("done_reason")}]
    }
    if line.get("done"):
        counts = line.get("prompt_eval_count", 0), line.get("eval_count")
        event["usage"] = dict(zip(("prompt_tokens", "completion_tokens"), counts, strict=True))
    return event
