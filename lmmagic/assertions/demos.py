"""Demonstrations for a query: whole earlier runs, shown before its own prompt."""

from __future__ import annotations

from collections.abc import Sequence

from lmmagic.assertions.feedback import with_counterexample
from lmmagic.assertions.repair import Repair
from lmmagic.runtime.branch import Branch
from lmmagic.trace import Hole, Segment, Text

Demo = tuple[Text, ...]
_USER = Text("role", "user")


def transcript(branch: Branch, counterexamples: bool) -> Demo:
    """A finished run. As a counterexample it has each failed value and message before the fix."""
    segments: tuple[Segment, ...] = ()
    repairs = branch.history.repairs if branch.history else {}
    own = {len(c.branch.segments): repairs.get(c.site) for c in branch.checkpoints if c.spec}
    callers: Repair | None = getattr(branch.run.referee, "repair", None)
    for index, segment in enumerate(branch.segments):
        if counterexamples and isinstance(segment, Hole):
            told = filter(None, (callers, own.get(index)))
            if mistakes := [m for repair in told for m in repair.mistakes_in(segment.name)]:
                segments = with_counterexample(segments, mistakes)
        segments += (segment,)
    _, rest = _split_system(segments)
    return tuple(Text("inserted", s.text) if isinstance(s, Hole) else s for s in rest)


def transcript_data(branch: Branch, counterexamples: bool) -> list[list[str]]:
    """The transcript in a form that DSPy can save."""
    return [[segment.kind, segment.text] for segment in transcript(branch, counterexamples)]


def with_demos(
    segments: tuple[Segment, ...], demos: Sequence[Demo], instructions: str
) -> tuple[Segment, ...]:
    """In a chat, each demonstration is turns of its own, after the system message."""
    system, rest = _split_system(segments)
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


def _split_system(segments: tuple[Segment, ...]) -> tuple[tuple[Segment, ...], tuple[Segment, ...]]:
    roles = [index for index, segment in enumerate(segments) if segment.kind == "role"]
    has_system = len(roles) > 1 and segments[roles[0]].text == "system"
    end = roles[1] if has_system else 0
    return segments[:end], segments[end:]
