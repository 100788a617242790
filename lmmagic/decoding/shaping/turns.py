"""Finds the parts of a chat prompt that shaping reads and adds to."""

from __future__ import annotations

from collections.abc import Sequence

from lmmagic.trace import Segment


def reply_start(segments: Sequence[Segment]) -> int | None:
    """The index of the assistant's role tag, if the program has written nothing after it."""
    for index in reversed(range(len(segments))):
        segment = segments[index]
        if segment.kind == "role":
            return index if segment.text == "assistant" else None
        if segment.kind == "hole" or (segment.text.strip() and not segment.is_added):
            break
    return None


def has_open_reply(segments: Sequence[Segment]) -> bool:
    """Whether one of the holes opens an assistant's turn."""
    return any(s.kind == "hole" and reply_start(segments[:i]) for i, s in enumerate(segments))


def request(segments: Sequence[Segment], reply: int) -> slice:
    """The message that the reply answers. Roles that lmmagic added do not divide it."""
    roles = (
        i for i in reversed(range(reply)) if (s := segments[i]).kind == "role" and not s.source
    )
    return slice(next(roles, -1) + 1, reply)


def written(segments: Sequence[Segment]) -> str:
    """The text that the program wrote or inserted."""
    return "".join("\n" if s.kind == "role" else s.text for s in segments if not s.is_added)


def inputs(segments: Sequence[Segment]) -> list[Segment]:
    """What `{...}` put there."""
    return [segment for segment in segments if segment.kind == "inserted" and segment.text.strip()]


def split_system(segments: tuple[Segment, ...]) -> tuple[tuple[Segment, ...], tuple[Segment, ...]]:
    roles = [index for index, segment in enumerate(segments) if segment.kind == "role"]
    has_system = len(roles) > 1 and segments[roles[0]].text == "system"
    end = roles[1] if has_system else 0
    return segments[:end], segments[end:]
