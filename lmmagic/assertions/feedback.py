"""Shows a model its failed values and what was wrong with them."""

from __future__ import annotations

from collections.abc import Sequence

from lmmagic.assertions.repair import Mistake
from lmmagic.trace import Segment, Text


def request(mistake: Mistake) -> str:
    """What the user says in a chat, after the reply that failed."""
    return f"{' '.join(mistake.messages)} Write it again."


def describe(mistakes: Sequence[Mistake]) -> str:
    lines = []
    for mistake in mistakes:
        lines += [f"Rejected {name}: {mistake.texts[name].strip()}\n" for name in mistake.blamed]
        lines.append(f"Instruction: {' '.join(mistake.messages)}\n")
    return "".join(lines)


def with_feedback(
    segments: tuple[Segment, ...], hole: str, mistakes: Sequence[Mistake]
) -> tuple[tuple[Segment, ...], str]:
    """The prompt for a retry, and the text that was added to it."""
    roles = [index for index, segment in enumerate(segments) if segment.kind == "role"]
    if roles and segments[roles[-1]].text == "assistant":
        turns: list[Segment] = []
        added = []
        for mistake in mistakes:
            value, asked = mistake.texts[hole], request(mistake)
            turns += [Text("inserted", value), Text("role", "user"), Text("inserted", asked)]
            turns += segments[roles[-1] :]
            added.append(f"assistant: {value.strip()}\nuser: {asked}\n")
        return (*segments, *turns), "".join(added)
    return with_counterexample(segments, mistakes), describe(mistakes)


def with_counterexample(
    segments: tuple[Segment, ...], mistakes: Sequence[Mistake]
) -> tuple[Segment, ...]:
    """The failed values before the cue. In a reply of a demonstration, they would be imitated."""
    starts = [0, *(index + 1 for index, segment in enumerate(segments) if segment.kind == "role")]
    if starts[1:] and segments[starts[-1] - 1].text == "assistant":
        before, after = segments[: starts[-2]], segments[starts[-2] :]
    else:
        before, after = _split_at_last_line(segments, starts[-1])
    return (*before, Text("inserted", describe(mistakes)), *after)


def _split_at_last_line(
    segments: tuple[Segment, ...], floor: int
) -> tuple[tuple[Segment, ...], tuple[Segment, ...]]:
    """Split before the last line that has text, which is the cue for the hole."""
    text = "".join(segment.text for segment in segments[floor:])
    offset = text.rstrip().rfind("\n") + 1
    for index, segment in enumerate(segments[floor:], floor):
        if offset < len(segment.text):
            head, tail = (
                Text("template" if segment.kind == "template" else "inserted", part)
                for part in (segment.text[:offset], segment.text[offset:])
            )
            return (*segments[:index], head), (tail, *segments[index + 1 :])
        offset -= len(segment.text)
    return segments, ()
