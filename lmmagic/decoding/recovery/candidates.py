"""Tries other values: for one that is valid, or for the one that best meets a retry's tests."""

from __future__ import annotations

import numpy as np

from lmmagic.decoding.cursor import Cursor
from lmmagic.decoding.recovery.backtracking import MAX_EXTRA_TOKENS, Backtracking, shortened
from lmmagic.decoding.recovery.closing import close_within_budget, is_unfinished
from lmmagic.decoding.recovery.listed import listed_value
from lmmagic.decoding.recovery.required_phrases import with_phrases
from lmmagic.decoding.recovery.sentence_endings import last_sentence
from lmmagic.decoding.recovery.stops import past_stops
from lmmagic.decoding.scheduler import Task
from lmmagic.decoding.writer import Writer

MAX_TESTED = 10  # since a test may call a judge
_TRIES_UNFINISHED = 3
_BATCH = 3  # candidates decoded together
_CHEAP_TOKENS = 48  # while candidates have cost fewer, another batch is tried
_MAX_BATCHES = 12


class Resampling:
    """Other complete values, each asked for anew: without logits there is no next best token."""

    def __init__(self, writer: Writer, random: np.random.Generator, first: Cursor) -> None:
        self.count = 1
        self._writer, self._random, self._last = writer, random, first

    def next(self) -> Task[Cursor | None]:
        writer, random = self._writer, self._random
        start, rejected = writer.restart(self._last), writer.rejected
        is_spent = sum(cursor.count for cursor in rejected[1:]) >= MAX_EXTRA_TOKENS
        unfinished = sum(c.verdict != "valid" and c.ended == "cut" for c in rejected)
        if not start or is_spent or unfinished >= _TRIES_UNFINISHED:
            return None
        self.count += 1
        value = yield from with_phrases(writer, start, random)
        if is_unfinished(writer, value):
            value = (yield from close_within_budget(writer, value, random)) or value
        elif value.verdict != "valid":
            value = (yield from past_stops(writer, value, random)) or value
        self._last = writer.judged(value.under(writer.constraint), value.ended)
        return self._last

    def batch(self, size: int) -> Task[list[Cursor]]:
        """One value, since requests that are made together cost no less."""
        value = yield from self.next()
        if value and value.verdict != "valid":
            value = yield from shortened(self._writer, value, self._random)
        return [value] if value else []


def _candidates(
    writer: Writer, random: np.random.Generator, first: Cursor
) -> Backtracking | Resampling:
    return (Backtracking if writer.has_logits else Resampling)(writer, random, first)


def first_valid(writer: Writer, failed: Cursor, random: np.random.Generator) -> Task[Cursor]:
    candidates = _candidates(writer, random, failed)
    cursor: Cursor | None = failed
    while cursor:
        if cursor.verdict != "valid":
            cursor = (yield from shortened(writer, cursor, random)) or cursor
        if cursor.verdict == "valid":
            found = "Found by backtracking" if writer.has_logits else "Found in another try"
            is_beginning = not (writer.has_logits or writer.rejected)  # which has its own note
            return (
                cursor if is_beginning else cursor.noted(f"{found}, after {failed.brief} failed.")
            )
        cursor = yield from candidates.next()
    if writer.can_continue and (listed := (yield from listed_value(writer))):
        return listed.noted(f"Found by checking each possible value, after {failed.brief} failed.")
    for value in writer.rejected:
        if beginning := last_sentence(writer, value):
            return beginning
    source = "" if writer.has_logits else f" from {writer.session.model.details}"
    raise writer.failure(failed, f"got no valid value{source} in {candidates.count} tries")


def best_candidate(writer: Writer, first: Cursor, random: np.random.Generator) -> Task[Cursor]:
    """A value that has not failed before, and that passes as many of the tests as any tried."""
    tests, seen = writer.blank.tests, {text.strip() for text in writer.blank.avoid}
    candidates, batch = _candidates(writer, random, first), [first]
    tested: list[tuple[int, Cursor]] = []  # with how many tests each failed
    started = writer.generated
    for number in range(_MAX_BATCHES + 1):
        for value in batch:
            if value.verdict == "valid" and value.text.strip() not in seen:
                seen.add(value.text.strip())
                tested.append((sum(not test(value.text) for test in tests), value))
                if not tested[-1][0]:
                    return _best_tested(writer, tested, first)
        is_costly = writer.generated - started > _CHEAP_TOKENS and candidates.count > _BATCH
        if number == _MAX_BATCHES or len(tested) >= MAX_TESTED or (tested and is_costly):
            break
        batch = yield from candidates.batch(_BATCH if tests else 1)
    return _best_tested(writer, tested, first) if tested else first


def _best_tested(writer: Writer, tested: list[tuple[int, Cursor]], first: Cursor) -> Cursor:
    _, best = min(tested, key=lambda pair: pair[0])
    if first.text.strip() in map(str.strip, writer.blank.avoid):
        best = best.noted(f"Avoided {first.brief}, which had already failed.")
    return best.noted(f"The best of {len(tested)} candidates.") if tested[1:] else best
