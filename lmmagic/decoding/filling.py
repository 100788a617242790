"""The way in: from a `Blank` to a `Filled`."""

from __future__ import annotations

import numpy as np

from lmmagic.decoding.blank import Blank
from lmmagic.decoding.cursor import Cursor
from lmmagic.decoding.local import LocalWriter
from lmmagic.decoding.recovery import backtracking, required_phrases
from lmmagic.decoding.recovery.excerpts import excerpt
from lmmagic.decoding.replay import replayed_or_found
from lmmagic.decoding.sampling import paired
from lmmagic.decoding.scheduler import Task, together
from lmmagic.decoding.served import values as served
from lmmagic.decoding.served.chatted import ChatWriter
from lmmagic.decoding.served.continued import CompletingWriter
from lmmagic.decoding.served.writer import ServedWriter
from lmmagic.decoding.session import Session
from lmmagic.decoding.writer import Filled, Watch
from lmmagic.errors import ConstraintError
from lmmagic.models.servers.chatting import ChatServer
from lmmagic.models.servers.completing import CompletingServer

_BATCH = 3  # candidates decoded together
_CHEAP_TOKENS = 48  # while candidates have cost fewer, another batch is tried
_MAX_BATCHES = 12


def fill(
    session: Session, blank: Blank, random: np.random.Generator, watch: Watch | None = None
) -> Task[Filled]:
    """Decode a valid value, or raise a ConstraintError."""
    try:
        hole = _writer(session, blank, watch)
        if isinstance(hole, ServedWriter):
            cursor = yield from served.find_value(hole, random)
        else:
            cursor = yield from replayed_or_found(hole, random, find_value)
    except ConstraintError as error:
        return (yield from fill(session, blank.after(error), random, watch))
    return hole.filled(cursor)


def _writer(session: Session, blank: Blank, watch: Watch | None) -> LocalWriter | ServedWriter:
    match session.model:
        case CompletingServer() as server:
            return CompletingWriter(session, blank, watch, server)
        case ChatServer() as server:
            return ChatWriter(session, blank, watch, server)
    return LocalWriter(session, blank, watch)


def token_writer(session: Session, blank: Blank, watch: Watch | None = None) -> LocalWriter:
    """For beam search and exploration, which choose each token themselves."""
    if server := session.server:
        raise server.cannot(f"search among tokens, as {session.decoding.decoder} does")
    try:
        return LocalWriter(session, blank, watch)
    except ConstraintError as error:
        return token_writer(session, blank.after(error), watch)


def find_value(hole: LocalWriter, random: np.random.Generator) -> Task[Cursor]:
    first = yield from required_phrases.steered(hole, hole.start, random)
    first = (yield from excerpt(hole, first)) or first
    if first.verdict != "valid":
        first = yield from backtracking.recover(hole, first, random)
    if not (hole.blank.avoid or hole.blank.tests):
        return first
    return (yield from _best_candidate(hole, first, random))


def _best_candidate(hole: LocalWriter, first: Cursor, random: np.random.Generator) -> Task[Cursor]:
    """A value that has not failed before, and that passes as many of the tests as any tried."""
    tests, seen = hole.blank.tests, {text.strip() for text in hole.blank.avoid}
    candidates, batch = backtracking.Candidates(hole, random, first), [first]
    tested: list[tuple[int, Cursor]] = []
    started = hole.generated
    for _ in range(_MAX_BATCHES):
        for value in batch:
            if value.verdict == "valid" and value.text.strip() not in seen:
                seen.add(value.text.strip())
                tested.append((sum(not test(value.text) for test in tests), value))
                if not tested[-1][0]:
                    return backtracking.best_tested(tested)
        spent = hole.generated - started
        if len(tested) >= backtracking.MAX_TESTED or (tested and spent > _CHEAP_TOKENS):
            break
        starts: list[Cursor] = []
        for _ in range(_BATCH if tests else 1):
            starts += filter(None, [(yield from candidates.deviation())])
        values = yield from together(
            required_phrases.steered(hole, s, r, False) for s, r in paired(starts, random)
        )
        batch = yield from required_phrases.ranked(hole, values)
    return backtracking.best_tested(tested) if tested else first
