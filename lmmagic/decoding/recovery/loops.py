"""Ends a value that has run out of room, or that has fallen into a repetition loop.

A value is left alone within its usual room, however it repeats itself. Beyond that it may go on to
its budget while it does not loop. One that does goes back to the end of the loop's first turn.
"""

from __future__ import annotations

import bisect
import re
from dataclasses import replace

from lmmagic.decoding.cursor import Cursor
from lmmagic.decoding.writer import Writer
from lmmagic.models.prefixes import shared_length

LOOPED = "Closed early, where it began to repeat itself."
_TOKENS_BETWEEN_LOOKS = 32
_LOOP_TOKENS = 256  # so long must a repetition be, to end a value that has budget left
_LOOP_TOKENS_AT_BUDGET = 32
_LIST_NUMBER = re.compile(r"^( *)\d+(?=[.)] )", re.MULTILINE)
_BREAKS = (r"[.!?]\s|.\n", r"\w\W", r"(?s).")  # after whose first character to end, the best first


def out_of_room(writer: Writer, cursor: Cursor) -> Cursor | None:
    """The ended value, if it may not grow any further."""
    is_spent = cursor.count >= writer.budget
    before = cursor.parent.count if cursor.parent else 0
    is_due = is_spent or before // _TOKENS_BETWEEN_LOOKS != cursor.count // _TOKENS_BETWEEN_LOOKS
    if is_due and cursor.count >= writer.constraint.room and writer.at_budget == "cut":
        least = _LOOP_TOKENS_AT_BUDGET if is_spent else _LOOP_TOKENS
        if turn := _second_turn(writer, cursor, least):
            return _ended_in(writer, turn, cursor.text).noted(LOOPED)
    return writer.finish(cursor, writer.at_budget) if is_spent else None


def _second_turn(writer: Writer, cursor: Cursor, least: int) -> list[Cursor]:
    """The cursors in the second turn of a loop that fills at least the last `least` tokens."""
    path = list(cursor.lineage())[::-1]
    earlier = path[bisect.bisect(path, cursor.count - least, key=lambda one: one.count) - 1]
    text = _unnumbered(cursor.text)
    third, backwards = max((len(text) - len(_unnumbered(earlier.text))) // 3, 1), text[::-1]
    if not (found := re.match(rf"(?s)(.{{{third},}}?)\1\1", backwards)):
        return []
    period = (found[1] * 2).find(found[1], 1)
    start = len(text) - period - shared_length(backwards, backwards[period:])
    if (copied := _letters(text[start + period :])) and copied in _letters(writer.blank.own_text):
        return []
    low, high = (
        bisect.bisect_left(path, start + turns * period, key=lambda c: len(_unnumbered(c.text)))
        for turns in (1, 2)
    )
    return path[low : high + 1]


def _ended_in(writer: Writer, turn: list[Cursor], text: str) -> Cursor:
    """A structured value is whole nowhere in the turn, and is left for closing.py."""
    breaks = (c for one in _BREAKS for c in turn if re.match(one, text[len(c.text) - 1 :]))
    ended = writer.finish(next(filter(writer.fails_predicates_only, breaks), turn[0]), "cut")
    return ended if ended.verdict == "valid" else replace(ended, verdict="exhausted")


def _unnumbered(text: str) -> str:
    return _LIST_NUMBER.sub(r"\g<1>1", text)


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", text)
