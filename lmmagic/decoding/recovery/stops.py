"""Passes over a stop phrase at which the user's own Python was still false."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from lmmagic.decoding.cursor import Cursor
from lmmagic.decoding.decode_loop import decode
from lmmagic.decoding.scheduler import Task
from lmmagic.decoding.writer import Writer

PAST_STOPS = 48  # tokens


def past_stops(writer: Writer, stopped: Cursor, random: np.random.Generator) -> Task[Cursor | None]:
    """Write on for a while, since what is false at this stop may be true at a later one."""
    cursor, limit = stopped, stopped.count + PAST_STOPS
    while cursor.ended == "stop" and cursor.parent and cursor.count < limit:
        text = cursor.data[len(writer.healed) :].decode(errors="ignore")
        count = cursor.parent.count + 1
        matcher = cursor.matcher.after_unarmed_stop(text)
        if not matcher.allows(cursor.tokens, count):
            break
        cursor = replace(
            cursor, text=text, count=count, matcher=matcher, ended="open", verdict=None
        )
        cursor = yield from decode(writer, cursor, random, tokens=limit - count)
        if cursor.verdict and writer.constraint.check(cursor.text, cursor.count):
            because = writer.constraint.failing(stopped.text, stopped.count)[0]
            return cursor.noted(f"Passed over a stop: {because} was still false.")
    return None
