"""Closes a structured value within its budget: open strings, lists and brackets."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from lmmagic.constraints.atoms import Regex
from lmmagic.decoding.cursor import Cursor
from lmmagic.decoding.recovery.loops import LOOPED
from lmmagic.decoding.scheduler import Task
from lmmagic.decoding.writer import Writer

_PATIENCE = 40  # the characters that a JSON string may still have once the budget is short


def is_unfinished(writer: Writer, cursor: Cursor) -> bool:
    return (
        writer.can_continue
        and cursor.verdict == "exhausted"
        and not writer.fails_predicates_only(cursor)
    )


def close_within_budget(
    writer: Writer, failed: Cursor, random: np.random.Generator
) -> Task[Cursor | None]:
    """Go back a little, then further, and close whatever is open so as to end within budget."""
    unmatched = (a for a in writer.constraint.required if isinstance(a, Regex))
    if failed.ended == "cut" and any(not a.check(failed.text, 0) for a in unmatched):
        return None
    open_cursors = [cursor for cursor in failed.lineage() if not cursor.verdict]
    distances = [2**power for power in range(len(open_cursors).bit_length() + 1)]
    for patience, distance in [*((_PATIENCE, d) for d in distances), (0, distances[-1])]:
        cursor = open_cursors[min(distance, len(open_cursors) - 1)]
        while not cursor.verdict:
            ended = writer.finish(cursor, writer.at_budget)
            if ended.verdict != "valid":
                ended = next((yield from writer.successors(cursor, random)), ended)
                upcoming = ended.text[len(cursor.text) :]
                ended = _closed(writer, cursor, upcoming, patience) or ended
            cursor = ended
            writer.take(cursor)
        if cursor.verdict == "valid":
            note = f"Closed early, to end within {writer.budget} tokens."
            closed = replace(cursor, ended=writer.at_budget, notes=failed.notes)
            return closed if LOOPED in failed.notes else closed.noted(note)
    return None


def _closed(writer: Writer, cursor: Cursor, upcoming: str, patience: int) -> Cursor | None:
    closers = (
        c for a in writer.constraint.atoms for c in a.closers(cursor.text, upcoming, patience)
    )
    return next(filter(None, (writer.write(cursor, closer) for closer in closers)), None)
