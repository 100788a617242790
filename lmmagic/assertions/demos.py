"""Demonstrations for a query: whole earlier runs, shown before its own prompt."""

from __future__ import annotations

from collections.abc import Sequence

from lmmagic.decoding.shaping.turns import split_system
from lmmagic.trace import Segment, Text

Demo = tuple[Text, ...]
_USER = Text("role", "user")


def with_demos(
    segments: tuple[Segment, ...], demos: Sequence[Demo], instructions: str
) -> tuple[Segment, ...]:
    """In a chat, each demonstration is turns of its own, after the system message."""
    system, rest = split_system(segments)
    is_chat = any(segment.kind == "role" for run in (*demos, rest) for segment in run)
    if instructions and is_chat:
        opening = (*system, Text("template", "\n")) if system else (Text("role", "system"),)
        system = (*opening, Text("inserted", instructions))
    elif instructions:
        system = (Text("inserted", f"{instructions}\n\n"),)
    if is_chat:
        runs = [run if run and run[0].kind == "role" else (_USER, *run) for run in (*demos, rest)]
    else:
        runs = [*((*demo, Text("template", "\n\n")) for demo in demos), rest]
    return (*system, *(segment for run in runs for segment in run))
