"""One step with a server: the next word of its streamed answer, if the hole's clauses allow it."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from lmmagic.constraints.matcher import Matcher
from lmmagic.constraints.terminators import ending_tokens
from lmmagic.constraints.vocabulary import END_BYTE, Mask, byte_vocabulary
from lmmagic.decoding.blank import Blank
from lmmagic.decoding.cursor import Cursor
from lmmagic.decoding.recovery.loops import out_of_room
from lmmagic.decoding.recovery.tails import without_tail
from lmmagic.decoding.scheduler import Task, next_of
from lmmagic.decoding.session import Session
from lmmagic.decoding.writer import Watch, Writer
from lmmagic.models.protocol import Tokens
from lmmagic.models.servers.calls import Call
from lmmagic.models.servers.server import Piece, Sampling, Server
from lmmagic.trace import Usage

WORDS = re.compile(r" ?\w+| ?[^\w\s]|\s")
_TEMPERATURES = (0.0, 0.6, 0.8, 1.0)  # the least for each try, and the last for all that follow
_TRIES_BEFORE_FALLBACK = 3


class Response:
    """One request. What the server reports of its work goes into the run's counts."""

    def __init__(self, call: Call[Piece], usage: Usage, start: Cursor) -> None:
        self.call, self.start, self.last, self._usage = call, start, Piece(), usage
        self.texts: list[str] = []  # of its pieces
        self.followed = start.data  # the value, as far as its words have been taken
        self.words: deque[tuple[str, int]] = deque()  # the others, with the value's tokens by then
        usage.requests += 1
        usage.decoder_calls += 1

    def next(self) -> Task[Piece | None]:
        piece = yield from next_of(self.call)
        if piece and piece.restarts:
            self.last, self.texts, self.followed = Piece(), [], self.start.data
            self._usage.requests += 1
        elif piece:
            self._count(self.last, -1)
            self._count(piece, 1)
            self.last = piece
            self.texts += filter(None, [piece.text])
        return piece

    def _count(self, piece: Piece, sign: int) -> None:
        usage, whole = self._usage, piece.prompt_tokens + piece.tokens
        usage.generated_tokens += sign * piece.tokens
        usage.model_queries += sign * piece.tokens
        usage.billable_tokens += sign * whole
        usage.computed_tokens += sign * (whole - piece.cached_tokens)
        usage.cached_tokens += sign * piece.cached_tokens


class ServedWriter(Writer):
    """Its cursors hold bytes in the place of tokens, and have no steps: a server shows no masks.

    A subclass supplies `_ask`, `_read` and `_strayed`. Each may give the next cursor, or else None.
    """

    has_logits = False
    tries: int  # whole values to ask for, at most

    def __init__(self, session: Session, blank: Blank, watch: Watch | None, server: Server) -> None:
        super().__init__(session, blank, watch)
        self.vocabulary = byte_vocabulary()
        self.begin(Matcher(self.constraint, self.vocabulary))
        self.limit(session.max_len)
        # A text has no more tokens than bytes, so most prompts need no counting.
        if len(ascii(server.encoder.sent(blank.segments))) + self.budget >= session.max_len:
            self.limit(session.max_len - len(session.encode(blank.segments)))
        self._response: Response | None = None
        self._seeds = np.random.default_rng(0)  # argmax repeats itself, retries included
        self.report(self.start)

    def _ask(self, cursor: Cursor, strays: list[str], sampling: Sampling) -> Cursor | None:
        """Open `_response`. `strays` did not fit at this cursor; an empty one is an early end."""
        raise NotImplementedError

    def _read(self, cursor: Cursor, response: Response) -> Task[Cursor | None]:
        """Add to the response's words."""
        raise NotImplementedError

    def _strayed(self, cursor: Cursor, word: str) -> Cursor | None:
        """The ended value, if the word that does not fit shows that the model has moved on."""
        if shorter := without_tail(self, cursor, word):
            return shorter
        if not (word and (mask := self.mask(cursor))[END_BYTE]):
            return None
        constraint, vocabulary = cursor.matcher.constraint, byte_vocabulary(word)
        leaves = ending_tokens(constraint, cursor.text, np.append(mask, False), vocabulary)[-1]
        return self.finish(cursor, "constraint") if leaves else None

    def successors(
        self, cursor: Cursor, random: np.random.Generator, tried: Collection[int | None] = ()
    ) -> Task[Iterator[Cursor]]:
        following: Cursor | None = None
        strays: list[str] = []
        while following is None:
            response = (
                self._response
                if self._response and self._response.followed == cursor.data
                else None
            )
            if response and response.words:
                word, count = response.words.popleft()
                if word and (following := self._extended(cursor, word, count)):
                    response.followed = following.data
                else:
                    following, strays = self._strayed(cursor, word), [*strays, word]
                    self.close()
            elif ended := out_of_room(self, cursor):
                following = ended
            elif not self.mask(cursor)[:END_BYTE].any():
                following = self.finish(cursor, "constraint")
            elif response:
                following = yield from self._read(cursor, response)
            else:
                self.close()
                following = self._ask(cursor, strays, self._sampling(random))
        return iter([following])

    def _sampling(self, random: np.random.Generator) -> Sampling:
        """With a new seed, since each request restarts the server's random numbers."""
        how = self.session.decoding
        seed = int((random if how.samples or how.seed is not None else self._seeds).integers(2**30))
        least = _TEMPERATURES[min(len(self.rejected), len(_TEMPERATURES) - 1)]
        temperature = max(how.temperature if how.samples else 0.0, least)
        penalties = how.repetition_penalty, how.frequency_penalty, how.presence_penalty
        return Sampling(self.budget, temperature, seed, how.top_p, how.top_k, *penalties)

    def restart(self, rejected: Cursor) -> Cursor | None:
        self.close()
        self.rejected.append(rejected)
        tries = _TRIES_BEFORE_FALLBACK if self.blank.fallback else self.tries
        return self.start if len(self.rejected) < tries else None

    def close(self) -> None:
        if self._response:
            self._response.call.cancel()
        self._response = None

    def take(self, cursor: Cursor) -> None:
        self.generated += max(cursor.count - cursor.parent.count, 0) if cursor.parent else 0
        self.report(cursor)

    def mask(self, cursor: Cursor) -> Mask:
        return cursor.matcher.mask(cursor.tokens, cursor.count)

    def spelling(self, cursor: Cursor, text: str) -> Tokens | None:
        tokens = tuple(text.encode())
        return tokens if cursor.matcher.allows(cursor.tokens + tokens, cursor.count) else None

    def write(self, cursor: Cursor, text: str) -> Cursor | None:
        if not self.spelling(cursor, text):
            return None
        count = self.session.model.encoder.count(text) if self.can_continue else len(text)
        return self._extended(cursor, text, cursor.count + count)

    def _extended(self, cursor: Cursor, text: str, count: int) -> Cursor | None:
        """The cursor after this text, unless no valid value begins so."""
        data = cursor.data + text.encode()
        if count > self.budget or not cursor.matcher.allows(tuple(data), count):
            return None
        longer = replace(cursor, tokens=tuple(data), data=data, text=data.decode(), count=count)
        return self.settled(cursor, replace(longer, parent=cursor))
