"""The decode loop. Each writer supplies the step: a token from logits, or a word from a server.

The memo (replay.py) and the recoveries (recovery/) wrap this loop, and filling.py orders them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from lmmagic.decoding.cursor import Cursor
from lmmagic.decoding.scheduler import Task
from lmmagic.decoding.writer import Writer

# Picks among the steps that can follow a cursor, which come best first. None ends the value.
Choose = Callable[[Cursor, Iterator[Cursor]], Cursor | None]


def decode(
    writer: Writer,
    cursor: Cursor,
    random: np.random.Generator,
    choose: Choose | None = None,
    tokens: float = math.inf,
) -> Task[Cursor]:
    """Take one step after another until the hole ends, validly or not, or has grown by `tokens`."""
    limit = cursor.count + tokens
    while not cursor.verdict and cursor.count < limit:
        successors = yield from writer.successors(cursor, random)
        chosen = choose(cursor, successors) if choose else next(successors, None)
        cursor = chosen or writer.finish(cursor, "constraint")
        writer.take(cursor)
    return cursor
