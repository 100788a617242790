"""Ends a typed value before text that only looked like more of it."""

from __future__ import annotations

import itertools

from lmmagic.decoding.cursor import Cursor
from lmmagic.decoding.writer import Writer

_LONGEST = 12  # steps


def without_tail(writer: Writer, cursor: Cursor, wanted: str) -> Cursor | None:
    """For a model that wants none of the allowed tokens."""
    shorter = before_tail(writer, cursor) or _before_comma(writer, cursor)
    return shorter or _before_unit(writer, cursor, wanted)


def before_tail(writer: Writer, cursor: Cursor) -> Cursor | None:
    """The value before an unfinished tail: the "3" of "3.", or the "5" of "5 m"."""
    constraint = cursor.matcher.constraint
    if not constraint.may_have_tail(cursor.text) or constraint.check(cursor.text, cursor.count):
        return None
    for earlier in itertools.islice(cursor.lineage(), 1, _LONGEST):
        is_edge = constraint.is_tail(cursor.text[len(earlier.text) :])
        if is_edge and (ended := writer.finish(earlier, "constraint")).verdict == "valid":
            return ended
    return None


def _before_unit(writer: Writer, cursor: Cursor, wanted: str) -> Cursor | None:
    """The "3" of "3k", where the model wants to go on with "W"."""
    parent = cursor.parent
    if parent and wanted[:1].isalpha() and writer.constraint.ends_in_suffix(cursor.text):
        ended = writer.finish(parent, "constraint")
        return ended if parent.text == cursor.text[:-1] and ended.verdict == "valid" else None
    return None


def _before_comma(writer: Writer, cursor: Cursor) -> Cursor | None:
    """Closes an object after its last number, whose comma was meant for a key that it lacks."""
    parent = cursor.parent
    is_comma = parent and parent.text == cursor.text[:-1]
    if parent and is_comma and writer.constraint.ends_in_separator(cursor.text):
        return None if writer.spelling(cursor, ' "') else writer.write(parent, "}")
    return None
