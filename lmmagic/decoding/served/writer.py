"""Follows a server's answer piece by piece, and holds each piece against the hole's clauses."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from lmmagic.constraints.leaving import ending_tokens
from lmmagic.constraints.matcher import Matcher
from lmmagic.constraints.vocabulary import END_BYTE, Mask, byte_vocabulary
from lmmagic.decoding.blank import Blank
from lmmagic.decoding.cursor import Cursor
from lmmagic.decoding.recovery.stops import PAST_STOPS
from lmmagic.decoding.scheduler import Task, next_of
from lmmagic.decoding.session import Session
from lmmagic.decoding.writer import Filled, Watch, Writer
from lmmagic.models.servers.calls import Call, Work
from lmmagic.models.servers.server import Piece, Sampling, Server
from lmmagic.trace import Usage

WORDS = re.compile(r" ?\w+| ?[^\w\s]|\s")


class Answer:
    """One request. What the server reports of its work goes into the run's counts."""

    def __init__(self, call: Call[Piece], usage: Usage) -> None:
        self.last = Piece()
        self._call, self._usage = call, usage
        usage.requests += 1
        usage.decoder_calls += 1

    def next(self) -> Task[Piece | None]:
        piece = yield from next_of(self._call)
        if piece and piece.restarts:
            self.last = Piece()
        elif piece:
            self._count(self.last, -1)
            self._count(piece, 1)
            self.last = piece
        return piece

    def _count(self, piece: Piece, sign: int) -> None:
        usage, whole = self._usage, piece.prompt_tokens + piece.tokens
        usage.generated_tokens += sign * piece.tokens
        usage.model_queries += sign * piece.tokens
        usage.billable_tokens += sign * whole
        usage.computed_tokens += sign * (whole - piece.cached_tokens)
        usage.cached_tokens += sign * piece.cached_tokens


class ServedWriter(Writer):
    """Its cursors hold bytes in the place of tokens, and have no steps: a server shows no masks."""

    tries: int  # whole values to ask for, at most

    def __init__(self, session: Session, blank: Blank, watch: Watch | None, server: Server) -> None:
        super().__init__(session, blank, watch)
        self.begin(Matcher(self.constraint, byte_vocabulary()))
        self.limit(self.session.max_len)
        # A text has no more tokens than bytes, so most prompts need no counting.
        if len(ascii(server.encoder.sent(blank.segments))) + self.budget >= self.session.max_len:
            self.limit(self.session.max_len - len(self.session.encode(blank.segments)))
        self._last_stop: int | None = None  # the count up to which stops may be passed
        self.report(self.start)

    def attempt(self, sampling: Sampling, rejected: Sequence[Cursor]) -> Task[Cursor]:
        """An ended cursor, valid or not. Those `rejected` came of the attempts before."""
        raise NotImplementedError

    def may_shorten(self, failed: Cursor) -> bool:
        """Whether a valid beginning of this text is as good as another attempt."""
        return True

    @contextlib.contextmanager
    def asking(self, server: Server, work: Work[Piece]) -> Iterator[Answer]:
        call = server.start(work)
        try:
            yield Answer(call, self.session.usage)
        finally:
            call.cancel()

    def filled(self, cursor: Cursor) -> Filled:
        self.report(cursor)
        return super().filled(cursor)

    def mask(self, cursor: Cursor) -> Mask:
        return cursor.matcher.mask(cursor.tokens, cursor.count)

    def extended(self, cursor: Cursor, text: str, count: int) -> Cursor | None:
        """The cursor after this text, unless no valid value begins so."""
        data = cursor.data + text.encode()
        if count > self.budget or not cursor.matcher.allows(tuple(data), count):
            return None
        longer = replace(cursor, tokens=tuple(data), data=data, text=data.decode(), count=count)
        following = self.settled(cursor, replace(longer, parent=cursor))
        return self._past_stop(following) if following and following.verdict else following

    def _past_stop(self, stopped: Cursor) -> Cursor:
        """Write on for a while, since what is false at this stop may be true at a later one."""
        if stopped.verdict == "valid":
            return stopped
        self._last_stop = self._last_stop or stopped.count + PAST_STOPS
        text = stopped.data.decode()
        matcher = stopped.matcher.after_unarmed_stop(text)
        if stopped.count >= self._last_stop or not matcher.allows(stopped.tokens, stopped.count):
            return stopped
        passed = replace(stopped, text=text, matcher=matcher, ended="open", verdict=None)
        because = self.constraint.failing(stopped.text, stopped.count)[0]
        note = f"Passed over a stop: {because} was still false."
        return passed if note in passed.notes else passed.noted(note)

    def left(self, cursor: Cursor, upcoming: str) -> Cursor | None:
        """The ended value, if the text that does not fit shows that the model has moved on."""
        constraint = cursor.matcher.constraint
        is_number = any(typed.family == "number" for typed in constraint.types)
        if is_number and cursor.parent and cursor.text[-1:] == "." and not upcoming[:1].isdigit():
            cursor, upcoming = cursor.parent, "."  # the point ended a sentence
            return self.finish(cursor, "constraint") if self.mask(cursor)[END_BYTE] else None
        if not (upcoming and (mask := self.mask(cursor))[END_BYTE]):
            return None
        vocabulary = byte_vocabulary(upcoming)
        leaves = ending_tokens(constraint, cursor.text, np.append(mask, False), vocabulary)[-1]
        return self.finish(cursor, "constraint") if leaves else None

    def closed(self, cursor: Cursor) -> Cursor:
        """The cursor, ended if nothing more can follow it."""
        if not cursor.verdict and cursor.count >= self.budget:
            return self.finish(cursor, self.at_budget)
        if not cursor.verdict and not self.mask(cursor)[:END_BYTE].any():
            return self.finish(cursor, "constraint")
        return cursor
