"""A run as text, for terminals and for readers that show no HTML."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lmmagic.trace import Hole, Result, Segment
from lmmagic.views import wording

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
    yield "".join(_segment(segment, colour) for segment in result.attempts[-1].segments).strip("\n")
    for hole in result.holes:
        shares = [f"{value!r} {share:.0%}" for value, share in hole.distribution]
        cut = [wording.ENDINGS["cut"]] if hole.truncated else []
        if facts := list(filter(None, [*cut, *shares, *hole.notes, wording.flag(hole)])):
            yield _painted(f"  {hole.name}: {' · '.join(facts)}", _YELLOW, colour)
    if any(attempt.failures for attempt in result.attempts):
        for number, attempt in zip(wording.numbers(result.attempts), result.attempts, strict=True):
            yield _painted(f"  attempt {number}: {attempt.variables}")
            for failure in attempt.failures:
                yield _painted(f"    ✗ {failure.text}", _RED, colour)
                for name, value in failure.values:
                    yield _painted(f"      where {name} = {value}", _DIM, colour)
    for conflict in dict.fromkeys(c for attempt in result.attempts for c in attempt.conflicts):
        yield _painted(f"  Conflict. {conflict}", _RED, colour)
    if result.error:
        yield _painted(f"Stopped. {result.error}", _RED, colour)


def _segment(segment: Segment, colour: bool) -> str:
    if isinstance(segment, Hole):
        return _painted(f"[{segment.name}:{segment.text}]", _GREEN, colour)
    if segment.kind == "role":
        return f"\n{_painted(f'({segment.text})', _DIM, colour)} "
    shown, remark = wording.folded(segment)
    trailing = segment.text[len(segment.text.rstrip()) :][-2:]
    return _painted(f"{shown} ({remark}){trailing}" if remark else shown)
