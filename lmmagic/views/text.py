"""A run as text, for terminals and for readers that show no HTML."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from lmmagic.trace import Attempt, Hole, Result, Segment
from lmmagic.views import remarks, wording

_GREEN, _RED, _YELLOW, _DIM = "32", "31", "33", "2"


def render(results: Sequence[Result], colour: bool = False) -> str:
    shown = "\n---\n".join("\n".join(_result(result, colour)) for result in results)
    usage = " · ".join(wording.usage_parts(results[0]))
    return f"{shown}\n{_painted(usage, _DIM, colour)}"


def _painted(text: str, code: str = "", colour: bool = False) -> str:
    """All text passes through here, since a terminal must not obey escape codes in it."""
    inert = text.translate(wording.VISIBLE_CONTROLS)
    return f"\x1b[{code}m{inert}\x1b[0m" if colour else inert


def _result(result: Result, colour: bool) -> Iterator[str]:
    final = result.attempts[-1]
    yield "".join(_segment(final, segment, colour) for segment in final.segments).strip("\n")
    if additions := remarks.additions(final):
        yield _painted(f"  [+…]: {additions}", _DIM, colour)
    for hole in result.holes:
        if facts := list(filter(None, _facts(hole))):
            yield _painted(f"  {hole.name}: {' · '.join(facts)}", _YELLOW, colour)
    if result.votes:
        yield _painted(f"  votes: {' · '.join(_shares(result.votes))}", _YELLOW, colour)
    if weight := wording.weight(result):
        yield _painted(f"  {weight}", _YELLOW, colour)
    if any(attempt.failures for attempt in result.attempts):
        for number, attempt in wording.in_order(result.attempts):
            stands = " (it stands)" * (attempt is final and number < len(result.attempts))
            yield _painted(f"  attempt {number}{stands}: {attempt.variables}")
            for failure in attempt.failures:
                yield _painted(f"    ✗ {failure.text}", _RED, colour)
                for name, value in failure.values:
                    yield _painted(f"      where {name} = {value}", _DIM, colour)
    for conflict in dict.fromkeys(c for attempt in result.attempts for c in attempt.conflicts):
        yield _painted(f"  Conflict. {conflict}", _RED, colour)
    if result.error:
        yield _painted(f"Stopped. {result.error}", _RED, colour)


def _shares(pairs: Iterable[tuple[Any, float]]) -> list[str]:
    return [f"{value!r} {share:.0%}" for value, share in pairs]


def _facts(hole: Hole) -> Iterator[str]:
    yield wording.ENDINGS["cut"] * hole.truncated
    yield from _shares(hole.distribution)
    yield remarks.SCORED * remarks.is_scored(hole)
    yield from (f"{s.path or 'copied'} from {s.start}:{s.end} of its source" for s in hole.spans)
    yield from (*hole.notes, remarks.flag(hole))


def _segment(attempt: Attempt, segment: Segment, colour: bool) -> str:
    if isinstance(segment, Hole):
        thought = wording.thought(attempt, segment)
        before = _painted(f"(thought: {thought}) ", _DIM, colour) if thought else ""
        return before + _painted(f"[{segment.name}:{segment.text}]", _GREEN, colour)
    if segment.kind == "role":
        role = f"[+{segment.text}]" if segment.is_added else segment.text
        return f"\n{_painted(f'({role})', _DIM, colour)} "
    part = wording.PARTS.get(segment.kind)
    text = f"({part}{': ' * bool(segment.text)}{segment.text}) " if part else segment.text
    if part or segment.is_added:
        return _painted(f"[+{text}]" if segment.is_added else text, _DIM, colour)
    shown, remark = wording.folded(segment)
    trailing = segment.text[len(segment.text.rstrip()) :][-2:]
    return _painted(f"{shown} ({remark}){trailing}" if remark else shown)
