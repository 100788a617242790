"""The way in: from a `Blank` to a `Filled`."""

from __future__ import annotations

from contextlib import closing

import numpy as np

from lmmagic.decoding.blank import Blank
from lmmagic.decoding.cursor import Cursor
from lmmagic.decoding.local import LocalWriter
from lmmagic.decoding.recovery.candidates import best_candidate, first_valid
from lmmagic.decoding.recovery.closing import close_within_budget, is_unfinished
from lmmagic.decoding.recovery.evasions import without_evasion
from lmmagic.decoding.recovery.excerpts import excerpt
from lmmagic.decoding.recovery.loops import LOOPED
from lmmagic.decoding.recovery.required_phrases import with_phrases
from lmmagic.decoding.recovery.stops import past_stops
from lmmagic.decoding.recovery.thoughts import ThoughtOpened, watching_for_thought
from lmmagic.decoding.recovery.wrappers import past_preamble, unwrapped
from lmmagic.decoding.replay import replayed_or_found
from lmmagic.decoding.scheduler import Task
from lmmagic.decoding.served.chatted import ChatWriter
from lmmagic.decoding.served.continued import CompletingWriter
from lmmagic.decoding.session import Session
from lmmagic.decoding.writer import Filled, Watch, Writer
from lmmagic.errors import ConstraintError
from lmmagic.models.servers.chatting import ChatServer
from lmmagic.models.servers.completing import CompletingServer


def fill(
    session: Session, blank: Blank, random: np.random.Generator, watch: Watch | None = None
) -> Task[Filled]:
    """Decode a valid value, or raise a ConstraintError."""
    try:
        watching = watching_for_thought(session.model.encoder, blank, watch)
        writer = writer_for(session, blank, watching)
        with closing(writer):
            cursor = yield from replayed_or_found(writer, random, find_value)
    except ThoughtOpened:
        return (yield from fill(session, blank, random, watch))
    except ConstraintError as error:
        return (yield from fill(session, blank.after(error), random, watch))
    if later := past_preamble(writer, cursor):
        return (yield from fill(session, later, random, watch))
    return writer.filled(cursor)


def writer_for(session: Session, blank: Blank, watch: Watch | None) -> Writer:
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


def find_value(writer: Writer, random: np.random.Generator) -> Task[Cursor]:
    if inner := unwrapped(writer, writer.blank.avoid):
        return inner
    first = yield from with_phrases(writer, writer.start, random)
    first = yield from without_evasion(writer, first, random)
    first = unwrapped(writer, (first.text,)) or (yield from excerpt(writer, first)) or first
    if first.verdict != "valid":
        first = yield from recover(writer, first, random)
    if not (writer.blank.avoid or writer.blank.tests):
        return first
    return (yield from best_candidate(writer, first, random))


def recover(writer: Writer, failed: Cursor, random: np.random.Generator) -> Task[Cursor]:
    """A valid value, given a decoding that ended without one. The cheapest recovery comes first."""
    if is_unfinished(writer, failed):
        if closed := (yield from close_within_budget(writer, failed, random)):
            return closed
        if failed.ended == "cut":
            when = (
                "when it began to repeat itself"
                if LOOPED in failed.notes
                else f"after its {writer.budget} tokens"
            )
            raise writer.failure(failed, f"was unfinished {when}")
    if writer.blank.fallback and writer.can_continue and not writer.fails_predicates_only(failed):
        raise writer.failure(failed, "got no valid value")  # a retry's masks are not worth a search
    later = yield from past_stops(writer, failed, random)
    return later or (yield from first_valid(writer, failed, random))
