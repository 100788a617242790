"""What the HTML and the text view both say."""

from __future__ import annotations

import itertools
import re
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
# Terminals obey control codes, direction marks reorder a line, and surrogates cannot be encoded.
VISIBLE_CONTROLS = {
    code: ascii(chr(code))[1:-1]
    for first, last in [(0, 8), (11, 31), (127, 159), (0x202A, 0x202E), (0x2066, 0x2069)]
    + [(0xD800, 0xDFFF)]
    for code in range(first, last + 1)
}
_JSON_STRING = re.compile(r'"(?:\\.|[^"\\])*"(:)?')
_WHITE_SPACE = str.maketrans({" ": "·", "\n": "↵", "\t": "⇥"})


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


def spelt(text: str) -> str:
    """A token with its white space made visible."""
    return text.translate(_WHITE_SPACE)


def step_label(step: Step) -> str:
    return "(end)" if step.ends else spelt(step.text) or "(part of a character)"


def is_flagged(step: Step) -> bool:
    return step.unlikely and not step.ends and not step.picked


def flag(hole: Hole) -> str:
    """The keys of a JSON value are the type's words, and say nothing of the model's."""
    text = "".join(step.text for step in hole.steps)
    keys = [m.span() for m in _JSON_STRING.finditer(text) if m[1]] if hole.type else []
    ends = itertools.accumulate(len(step.text) for step in hole.steps)
    flagged = [
        step
        for step, end in zip(hole.steps, ends, strict=True)
        if is_flagged(step) and not any(low < end <= high for low, high in keys)
    ]
    if not flagged:
        return ""
    text, share = flagged[0].text, percent(flagged[0].probability or 0)
    more = f", and to {counted(len(flagged) - 1, 'more unlikely token')}" * (len(flagged) > 1)
    return f"The mask led to {text!r}, to which the model gave {share}{more}."


def numbers(made: Sequence[Attempt]) -> list[int]:
    """The attempt that stands is last, even where it was not made last."""
    numbers = [attempt.number for attempt in made]
    return numbers if len(set(numbers)) == len(made) else list(range(1, len(made) + 1))


def score(result: Result) -> str:
    return "" if result.score is None else f"log p {result.score:.2f}"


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
