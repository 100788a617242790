"""Tries other values: for one that is valid, or for the one that best meets a retry's tests."""

from __future__ import annotations

import numpy as np

from lmmagic.decoding.cursor import Cursor
from lmmagic.decoding.recovery.backtracking import Backtracking, shortened
from lmmagic.decoding.scheduler import Task
from lmmagic.decoding.writer import Writer

MAX_TESTED = 10  # since a test may call a judge
_BATCH = 3  # candidates decoded together
_CHEAP_TOKENS = 48  # while candidates have cost fewer, another batch is tried
_MAX_BATCHES = 12


def first_valid(writer: Writer, failed: Cursor, random: np.random.Generator) -> Task[Cursor]:
    candidates = Backtracking(writer, random, failed)
    cursor: Cursor | None = failed
    while cursor:
        if cursor.verdict != "valid":
            cursor = (yield from shortened(writer, cursor, random)) or cursor
        if cursor.verdict == "valid":
            return cursor.noted(f"Found by backtracking, after {failed.brief} failed.")
        cursor = yield from candidates.next()
    raise writer.failure(failed, f"got no valid value in {candidates.count} tries")


def best_candidate(writer: Writer, first: Cursor, random: np.random.Generator) -> Task[Cursor]:
    """A value that has not failed before, and that passes as many of the tests as any tried."""
    tests, seen = writer.blank.tests, {text.strip() for text in writer.blank.avoid}
    candidates, batch = Backtracking(writer, random, first), [first]
    tested: list[tuple[int, Cursor]] = []  # with how many tests each failed
    started = writer.generated
    for _ in range(_MAX_BATCHES):
        for value in batch:
            if value.verdict == "valid" and value.text.strip() not in seen:
                seen.add(value.text.strip())
                tested.append((sum(not test(value.text) for test in tests), value))
                if not tested[-1][0]:
                    return best_tested(tested)
        is_costly = writer.generated - started > _CHEAP_TOKENS and candidates.count > _BATCH
        if len(tested) >= MAX_TESTED or (tested and is_costly):
            break
        batch = yield from candidates.batch(_BATCH if tests else 1)
    return best_tested(tested) if tested else first


def best_tested(tested: list[tuple[int, Cursor]]) -> Cursor:
    _, best = min(tested, key=lambda pair: pair[0])
    return best.noted(f"The best of {len(tested)} candidates.") if tested[1:] else best
