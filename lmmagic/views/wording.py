"""What the HTML and the text view both say."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lmmagic.trace import Attempt, Hole, Result, Segment, Step

FOLD_AT = 400
ROWS_SHOWN = 50
ENDINGS = {
    "open": "unfinished",
    "model": "the model ended it",
    "stop": "stop phrase",
    "constraint": "its constraint ended it",
    "cut": "cut: out of tokens",
    "distribution": "best of its distribution",
    "given": "given",
    "edited": "you ended it",
}
# The segments that a chat template presents in the model's own format.
PARTS = {
    "thinking": "thinking",
    "thought": "thought",
    "tools": "tools offered",
    "call": "tool call",
}
# Terminals obey control codes, direction marks reorder a line, and surrogates cannot be encoded.
VISIBLE_CONTROLS = {
    code: ascii(chr(code))[1:-1]
    for first, last in [(0, 8), (11, 31), (127, 159), (0x202A, 0x202E), (0x2066, 0x2069)]
    + [(0xD800, 0xDFFF)]
    for code in range(first, last + 1)
}


def folded(segment: Segment) -> tuple[str, str]:
    """The part of an inserted value that is shown, and a note on the rest."""
    if segment.kind != "inserted" or len(segment.text) <= FOLD_AT:
        return segment.text, ""
    return segment.text[:120], f"… {counted(len(segment.text.split()), 'word')} in all"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def percent(share: float) -> str:
    """Only 0 and 1 read as 0% and 100%, give or take the rounding of float32."""
    if 0 < share < 0.0001:
        return "<0.01%"
    if 0.999 < share < 0.999999:
        return ">99.9%"
    digits = 2 if 0 < share < 0.01 else 1 if 0 < share < 0.1 or 0.99 < share <= 0.999 else 0
    return f"{share:.{digits}%}"


def brief(value: Any, limit: int = 120) -> str:
    text = value if isinstance(value, str) else repr(value)
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def is_flagged(step: Step) -> bool:
    return step.unlikely and not step.ends and not step.picked


def in_order(made: Sequence[Attempt]) -> list[tuple[int, Attempt]]:
    """Numbered, as they were made. In `made` the one that stands is last, whenever it was made."""
    if len({attempt.number for attempt in made}) < len(made):  # a format with no numbers
        return list(enumerate(made, 1))
    return [(a.number, a) for a in sorted(made, key=lambda attempt: attempt.number)]


def thought(attempt: Attempt, hole: Hole) -> str:
    """Nothing if the prompt shows it already."""
    text = hole.thought.strip()
    return (
        ""
        if any(s.kind in ("added", "thought") and text in s.text for s in attempt.segments)
        else text
    )


def variables(result: Result) -> dict[str, Any]:
    """Without a distribution's shares, which come as the variables P(X) and log P(X)."""
    return {name: value for name, value in result.variables.items() if name.isidentifier()}


def score(result: Result) -> str:
    return "" if result.score is None else f"log p {result.score:.2f}"


def weight(result: Result) -> str:
    return "" if result.weight is None else f"weight {percent(result.weight)}"


def usage_parts(result: Result) -> list[str]:
    usage = result.usage
    passes = counted(usage.forward_passes, "pass", "passes")
    if usage.requests:
        requests = f"{counted(usage.requests, 'request')} to a server"
        passes = f"{passes} and {requests}" if usage.forward_passes else requests
    saved = [
        counted(count, noun)
        for count, noun in [(usage.cached_tokens, "prompt token"), (usage.cached_steps, "step")]
        if count
    ]
    parts = [
        result.model.rpartition("/")[2],
        f"{counted(usage.generated_tokens, 'token')} written in {usage.seconds:.2f} s",
        f"{usage.computed_tokens:,} computed in {passes}",
        f"the cache saved {' and '.join(saved)}" if saved else "",
        f"{counted(usage.model_queries, 'model query', 'model queries')}, "
        f"{counted(usage.decoder_calls, 'decoder call')}, "
        f"{counted(usage.billable_tokens, 'billable token')}",
    ]
    return list(filter(None, parts))
