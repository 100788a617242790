"""Ends a number before a mark that belongs to the sentence."""

from __future__ import annotations

from lmmagic.decoding.cursor import Cursor
from lmmagic.decoding.writer import Writer


def number_before_full_stop(writer: Writer, cursor: Cursor) -> Cursor | None:
    """After "3." the model wants no digit: the point ended its sentence, not the number."""
    is_number = any(typed.family == "number" for typed in writer.constraint.types)
    if not (is_number and cursor.parent and cursor.text[-1:] == "."):
        return None
    ended = writer.finish(cursor.parent, "constraint")
    return ended if ended.verdict == "valid" else None
