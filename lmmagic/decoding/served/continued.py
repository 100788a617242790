"""A hole on a server that continues any text under a grammar.

The grammar admits more than the clauses do. Where the answer strays, it is cut off, and the server
goes on from the last good token under a grammar that rules the stray one out. So the value is the
one that masks would have led to, at the cost of a request for each stray.
"""

from __future__ import annotations

import re
from dataclasses import replace

from lmmagic.constraints import gbnf
from lmmagic.constraints.atoms import Shape
from lmmagic.constraints.hole_types import Typed
from lmmagic.constraints.vocabulary import END_BYTE
from lmmagic.decoding.blank import Blank
from lmmagic.decoding.cursor import Cursor
from lmmagic.decoding.scheduler import Task
from lmmagic.decoding.served.writer import WORDS, Response, ServedWriter
from lmmagic.decoding.session import Session
from lmmagic.decoding.writer import Watch
from lmmagic.errors import ConstraintError
from lmmagic.models.servers.completing import CompletingServer
from lmmagic.models.servers.server import Sampling
from lmmagic.trace import Text

_STRAYS = 24  # at one point of the text
_SHORT = 32  # characters: a shaped value up to this long is ruled out once it has failed
_RUNNERS_UP = 3
_OPENING = re.compile(r"\W*\w+")


class CompletingWriter(ServedWriter):
    tries = 32

    def __init__(
        self, session: Session, blank: Blank, watch: Watch | None, server: CompletingServer
    ) -> None:
        super().__init__(session, blank, watch, server)
        self._server = server
        self._openings: list[str] = []  # with which the value should not begin
        self._takes_runner_up = False  # the next best value, with no need of chance
        self._lead = ""  # the prompt's last space, which the answer writes again
        self._unpaid = 0  # tokens of the answer that are no part of the value
        self._ignores_grammar = False

    def failure(self, failed: Cursor, problem: str) -> ConstraintError:
        error = super().failure(failed, problem)
        if self._ignores_grammar and self._server.grammar_advice:
            error.advice = self._server.grammar_advice
        return error

    def restart(self, rejected: Cursor) -> Cursor | None:
        """Chance alone seldom moves a small model off a short answer, so that is ruled out."""
        start = super().restart(rejected)
        short = tuple(cursor.text for cursor in self.rejected if len(cursor.text) <= _SHORT)
        if not any(isinstance(atom, Shape | Typed) for atom in self.constraint.required):
            self._openings = [found[0] for text in short if (found := _OPENING.match(text))]
        elif start and short:
            self._takes_runner_up = len(short) == len(self.rejected) <= _RUNNERS_UP
            start = start.under(self.constraint.excluding(short))
            return None if start.matcher.is_empty() else start
        return start

    def _ask(self, cursor: Cursor, strays: list[str], sampling: Sampling) -> Cursor | None:
        # A stray that comes again shows a server that ignores the grammar.
        self._ignores_grammar = len(set(strays)) < len(strays) - 1
        if len(strays) > _STRAYS or self._ignores_grammar:
            return self.finish(cursor, "cut")
        encoder, segments = self._server.encoder, self.blank.segments
        prompt = encoder.sent((*segments, Text("inserted", cursor.text))) or "\n"  # none takes ""
        # Tokens begin with their space, so the prompt gives up its last one.
        self._lead = lead = " " if prompt.endswith(" ") and len(prompt) > 1 else ""
        refused = strays + ([] if cursor.text else self._openings)
        grammar = gbnf.grammar(cursor.matcher, cursor.text, cursor.count, refused, lead)
        sampling = replace(sampling, max_tokens=self.budget - cursor.count + len(lead))
        if self._takes_runner_up:
            sampling = replace(sampling, temperature=self.session.decoding.temperature)
        is_chat = encoder.is_chat(segments)
        work = self._server.complete(prompt.removesuffix(lead), is_chat, grammar, sampling)
        self._response = Response(self._server.start(work), self.session.usage, cursor)
        return None

    def _read(self, cursor: Cursor, response: Response) -> Task[Cursor | None]:
        if (piece := (yield from response.next())) is None:
            is_cut = response.last.ending == "length"
            if is_cut or self.mask(cursor)[END_BYTE]:
                self.close()
                return self.finish(cursor, "cut" if is_cut else "model")
            response.words.append(("", 0))
        elif piece.restarts:
            return next(c for c in cursor.lineage() if len(c.data) <= len(response.followed))
        elif text := piece.text:
            if not response.texts[1:]:
                text = text.removeprefix(self._lead)
                self._unpaid = int(not text)
            count = response.start.count + piece.tokens - self._unpaid
            words = WORDS.findall(text) if count - cursor.count > 1 else filter(None, [text])
            response.words += ((word, count) for word in words)
        return None
