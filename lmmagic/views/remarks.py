"""Explanations that the HTML and the text view both give, worked out from a trace."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

from lmmagic.trace import Attempt, Hole, Result, Text
from lmmagic.views import characters, wording

LITERAL = "--literal (literal=True)"
SCORED = f"Each option was scored whole. {LITERAL} shows the masks token by token."
_JSON_STRING = re.compile(r'"(?:\\.|[^"\\])*"(:)?')
_DECODINGS = {
    "sample": "It was sampled.",
    "search": "The search kept it for the score of the whole text.",
}


def flag(hole: Hole) -> str:
    """The keys of a JSON value are the type's words, and say nothing of the model's."""
    text = "".join(step.text for step in hole.steps)
    keys = [m.span() for m in _JSON_STRING.finditer(text) if m[1]] if hole.type else []
    ends = itertools.accumulate(len(step.text) for step in hole.steps)
    flagged = [
        index
        for index, (step, end) in enumerate(zip(hole.steps, ends, strict=True))
        if wording.is_flagged(step) and not any(low < end <= high for low, high in keys)
    ]
    if not flagged:
        return ""
    first = hole.steps[flagged[0]]
    character = characters.begun(hole.steps, flagged[0])
    token = f"a part of {character!r}" if character else repr(first.text)
    more = wording.counted(len(flagged) - 1, "more unlikely token")
    share = wording.percent(first.probability or 0) + f", and to {more}" * (len(flagged) > 1)
    return f"The mask led to {token}, to which the model gave {share}."


def is_scored(hole: Hole) -> bool:
    """Whether lmmagic, and no `distribution` clause, had its options scored in place of masks."""
    return bool(hole.distribution and hole.clause and not hole.steps)


def additions(attempt: Attempt) -> str:
    """Says why lmmagic added to the prompt, if it did."""
    added = (s for s in attempt.segments if isinstance(s, Text) and s.is_added)
    reasons = dict.fromkeys(segment.source.rstrip(".") for segment in added)
    if not reasons:
        return ""
    why = "; ".join(filter(None, reasons))
    return f"lmmagic added to the prompt{': ' * bool(why)}{why}. {LITERAL} turns that off."


def passed_over(result: Result, hole: Hole, index: int) -> str:
    """Why the decoder did not take the likeliest of the tokens that the mask allowed."""
    step = hole.steps[index]
    kept = (o for o in (*step.alternatives, *step.best_allowed) if not o.removed_by)
    best = next(kept, None)
    if not best or best.token == step.token or step.picked or step.forced or step.ends:
        return ""
    if result.decoding in _DECODINGS:
        return _DECODINGS[result.decoding]
    taken = [earlier.token for earlier in hole.steps[:index]]
    for number, failed in _failed_values(result, hole):
        tokens = [earlier.token for earlier in failed.steps[: index + 1]]
        began = "".join(earlier.text for earlier in hole.steps[:index]) + best.text
        if tokens == [*taken, best.token] or failed.text.strip().startswith(began.strip()):
            value = wording.brief(repr(failed.value), 60)
            return (
                f"A retry does not repeat a failed value, and {value} failed in attempt {number}."
            )
    if next(_failed_values(result, hole), None):
        return "A retry tries several values, and this one did best on the checks."
    if result.decoding == "argmax":
        return "The likelier token led to no valid value, or a penalty lowered it."
    return ""


def _failed_values(result: Result, hole: Hole) -> Iterator[tuple[int, Hole]]:
    """What this hole came to in the attempts before the one that wrote it."""
    for number, attempt in wording.in_order(result.attempts):
        if any(other is hole for other in attempt.holes):
            return
        yield from ((number, other) for other in attempt.holes if other.name == hole.name)
