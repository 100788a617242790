"""Converts between a prompt's segments and the messages of a chat."""

from __future__ import annotations

import bisect
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lmmagic.errors import ModelError
from lmmagic.models.chat_template import Message
from lmmagic.trace import Segment, Text


def is_chat(value: Any) -> bool:
    """Whether a placeholder's value is a list of messages."""
    return (
        isinstance(value, list)
        and bool(value)
        and all(
            isinstance(item, Mapping) and "role" in item and {"content", "tool_calls"} & item.keys()
            for item in value
        )
    )


def segments_of(messages: Sequence[Mapping[str, Any]], source: str) -> Iterator[Text]:
    """Messages as OpenAI's API and transformers write them."""
    for message in messages:
        yield Text("role", str(message["role"]), call_id=str(message.get("tool_call_id") or ""))
        if message.get("content") is not None:
            yield Text("inserted", _text_of(message["content"]), source)
        for call in message.get("tool_calls") or ():
            yield _call(call, source)


def _text_of(content: Any) -> str:
    parts = content if isinstance(content, list) else []
    if not parts or not all(isinstance(part, Mapping) and "type" in part for part in parts):
        return str(content)
    if all(part["type"] == "text" for part in parts):
        return "\n".join(str(part.get("text", "")) for part in parts)
    if any(str(part["type"]).startswith(("image", "input_", "audio", "video")) for part in parts):
        raise ModelError("A message holds an image or a sound, and lmmagic reads only text.")
    return str(content)


def _call(call: Any, source: str) -> Text:
    try:
        function = call.get("function", call)
        name, arguments = function["name"], function.get("arguments") or {}
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    except (AttributeError, KeyError, ValueError):
        raise ModelError(
            f"A tool call is a dict with a name and JSON arguments, not {call!r:.80}."
        ) from None
    text = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False, default=str)
    return Text("call", text, source, str(call.get("id") or ""))


@dataclass(frozen=True)
class Turn:
    """One message, and what the segments say besides its content. All text is escaped."""

    message: Message
    thought: str | None = None
    is_thinking: bool = False  # its thought is open, and the content goes on with it
    tools: str = ""  # the last that were given, in this turn or an earlier one
    unanswered: tuple[Message, ...] = ()  # tool calls


@dataclass
class Transcript:
    """Segments sorted into turns. The first turn is the text before any role tag."""

    segments: Sequence[Segment] = ()
    texts: list[str] = field(default_factory=list)  # what each segment adds to its turn's content
    structure: list[int] = field(default_factory=list)  # the segments that are not plain content
    starts: list[int] = field(default_factory=lambda: [-1])  # each turn's role tag
    turns: list[Turn] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)

    def continued(
        self,
        segments: Sequence[Segment],
        shared: int,
        read: Callable[[Segment, bool], str | None],
        escape: Callable[[str], str],
    ) -> Transcript:
        """The transcript of other segments, of which the first `shared` are these.

        `read` is told whether a segment begins a turn. It gives None for one that is no content.
        """
        structure = self.structure[: bisect.bisect_left(self.structure, shared)]
        starts = self.starts[: bisect.bisect_left(self.starts, shared)]
        kept = len(starts) - 1
        new = Transcript(
            segments,
            self.texts[:shared],
            structure,
            starts,
            self.turns[:kept],
            self.messages[:kept],
        )
        for index in range(shared, len(segments)):
            text = read(segments[index], index > 0 and index - 1 == starts[-1])
            new.texts.append(text or "")
            if segments[index].kind == "role":
                starts.append(index)
            elif text is None:
                structure.append(index)
        for start, end in zip(starts[kept:], [*starts[kept + 1 :], len(segments)], strict=True):
            new.turns.append(new._turn(start, end, escape))
            new.messages.append(new.turns[-1].message)
        return new

    def _turn(self, start: int, end: int, escape: Callable[[str], str]) -> Turn:
        tag = self.segments[start] if start >= 0 else Text("role", "user")
        assert isinstance(tag, Text)
        message: Message = {
            "role": escape(tag.text),
            "content": "".join(self.texts[start + 1 : end]),
        }
        before = self.turns[-1] if self.turns else Turn({})
        thought, is_thinking, tools = None, False, before.tools
        unanswered = list(before.unanswered if tag.text == "tool" else ())
        low, high = (bisect.bisect_left(self.structure, index) for index in (start, end))
        for index in self.structure[low:high]:
            segment = self.segments[index]
            assert isinstance(segment, Text)
            if segment.kind == "tools":
                tools = _escaped_json(segment.text, escape)
            elif segment.kind == "call":
                function = json.loads(_escaped_json(segment.text, escape))
                name = escape(segment.call_id) or f"call{index:05}"  # Mistral wants nine characters
                unanswered.append({"id": name, "type": "function", "function": function})
                message["tool_calls"] = unanswered.copy()
            else:
                thought, is_thinking = escape(segment.text), segment.kind == "thinking"
        if tag.text == "tool" and unanswered:
            call = next((c for c in unanswered if c["id"] == tag.call_id), unanswered[0])
            unanswered.remove(call)
            message |= {"tool_call_id": call["id"], "name": call["function"]["name"]}
        return Turn(message, thought, is_thinking, tools, tuple(unanswered))

    def chat(self) -> list[Message]:
        """Text before the first role tag is the user's."""
        untagged, tagged = self.messages[0], self.messages[1:]
        if tagged and not untagged["content"].strip():
            return tagged
        if tagged and tagged[0]["role"] == "user":
            return [
                tagged[0] | {"content": untagged["content"] + tagged[0]["content"]},
                *tagged[1:],
            ]
        return [untagged, *tagged]


def _escaped_json(text: str, escape: Callable[[str], str]) -> str:
    return json.dumps(map_strings(json.loads(text), escape), ensure_ascii=False)


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """A JSON value with each of its strings changed, keys included."""
    if isinstance(value, dict):
        return {change(key): map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
