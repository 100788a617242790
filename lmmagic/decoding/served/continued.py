"""A hole on a server that continues any text under a grammar.

The grammar admits more than the clauses do. Where the answer strays, it is cut off, and the server
goes on from the last good token under a grammar that rules the stray one out. So the value is the
one that masks would have led to, at the cost of a request for each stray.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from lmmagic.constraints import lookahead
from lmmagic.constraints.atoms import Options, Shape, Viewed
from lmmagic.constraints.conditions import Condition, Not
from lmmagic.constraints.constraint import Clause
from lmmagic.constraints.hole_types import Typed
from lmmagic.constraints.vocabulary import END_BYTE, byte_vocabulary
from lmmagic.decoding.blank import Blank
from lmmagic.decoding.cursor import Cursor
from lmmagic.decoding.recovery.required_phrases import (
    JSON_VALUE_START,
    spellings_of,
    without,
)
from lmmagic.decoding.recovery.sentence_endings import SENTENCE_END
from lmmagic.decoding.scheduler import Task
from lmmagic.decoding.served.writer import WORDS, ServedWriter
from lmmagic.decoding.session import Session
from lmmagic.decoding.writer import Watch
from lmmagic.models.servers.completing import CompletingServer
from lmmagic.models.servers.server import Sampling
from lmmagic.trace import Text

_STRAYS = 24  # at one point of the text
_REQUESTS = 256  # for one value
_SHORT = 32  # characters: a shaped value up to this long is ruled out once it has failed
_RUNNERS_UP = 3
_OPENING = re.compile(r"\W*\w+")
_LANDINGS = ((8, 40), (64, 40), (256, 40), (32, 0), (None, 0))  # tokens to go back, and patience


class CompletingWriter(ServedWriter):
    tries = 32

    def __init__(
        self, session: Session, blank: Blank, watch: Watch | None, server: CompletingServer
    ) -> None:
        super().__init__(session, blank, watch, server)
        self._server = server
        self._openings: list[str] = []  # with which the value should not begin

    def attempt(self, sampling: Sampling, rejected: Sequence[Cursor]) -> Task[Cursor]:
        start, self._last_stop = self.start, None
        is_shaped = any(isinstance(atom, Shape | Typed) for atom in self.constraint.required)
        if is_shaped and (texts := tuple(c.text for c in rejected if len(c.text) <= _SHORT)):
            others = [*self.constraint.clauses, Clause("", Not(Options(texts)))]
            start = start.under(self.constraint.keeping(others))
            if start.matcher.is_empty():
                return rejected[-1]
            if len(texts) == len(rejected) <= _RUNNERS_UP:  # the next best, with no need of chance
                sampling = replace(sampling, temperature=self.session.decoding.temperature)
        # Chance alone seldom moves a small model off its short answer, but a ban on its start does.
        short = (c.text for c in rejected if len(c.text) <= _SHORT and not is_shaped)
        self._openings = [found[0] for text in short if (found := _OPENING.match(text))]
        value = yield from self._with_phrases(start, sampling)
        if value.verdict == "exhausted" and not self.fails_predicates_only(value):
            value = (yield from self._land(value, sampling)) or value
        return self.judged(value.under(self.constraint), value.ended)

    def _with_phrases(self, cursor: Cursor, sampling: Sampling) -> Task[Cursor]:
        """The model writes freely, and a phrase that it leaves out is made to begin a sentence."""
        constraint = cursor.matcher.constraint
        while wanted := [pair for pair in constraint.phrases if not pair[0].check(cursor.text, 0)]:
            loose = without(constraint, [condition for condition, _ in wanted])
            free = yield from self._descend(cursor.under(loose), sampling)
            if not (missing := [pair for pair in wanted if not pair[0].check(free.text, 0)]):
                return self.judged(free.under(constraint), free.ended)
            if not (written := self._insert(cursor, free.under(constraint), *missing[0])):
                break
            cursor = written
            if cursor.verdict:
                break
        return (yield from self._descend(cursor, sampling))

    def _insert(
        self, start: Cursor, free: Cursor, condition: Condition, phrase: str
    ) -> Cursor | None:
        def merit(cursor: Cursor) -> tuple[bool, bool, int]:
            opens = SENTENCE_END.search(cursor.text) or JSON_VALUE_START.search(cursor.text)
            leaves_room = len(cursor.text) <= len(free.text) * 2 / 3
            return leaves_room, bool(opens or not cursor.text), len(cursor.text)

        spellings = [one for one in spellings_of(self, phrase) if condition.check(one, 0)]
        points = (c for c in free.lineage() if not c.verdict and len(c.text) >= len(start.text))
        for point in sorted(points, key=merit, reverse=True):
            before = (self.last_character + point.text)[-1:]
            is_opening = not before.strip() or JSON_VALUE_START.search(point.text)
            if point.text and not is_opening and free.text[len(point.text) :][:1].isalnum():
                continue
            text = " " * (not is_opening and not phrase[0].isspace()) + [*spellings, phrase][0]
            if written := self._write(replace(point, matcher=start.matcher), text):
                return written.noted(f"{text.strip()!r} was left out, so it was put in.")
        return None

    def _land(self, failed: Cursor, sampling: Sampling) -> Task[Cursor | None]:
        """Go back a little, then further, and close whatever is open so as to end within budget."""
        points = [cursor for cursor in failed.lineage() if not cursor.verdict]
        for distance, patience in _LANDINGS:
            start = points[-1] if distance is None else points[min(distance, len(points) - 1)]
            value = yield from self._descend(start, sampling, patience)
            if value.verdict == "valid":
                note = f"Closed early, to end within {self.budget} tokens."
                return replace(value, ended=self.at_budget).noted(note)
        return None

    def _write(self, cursor: Cursor, text: str) -> Cursor | None:
        if not cursor.matcher.allows(cursor.tokens + tuple(text.encode()), cursor.count):
            return None
        return self.extended(cursor, text, cursor.count + self._server.encoder.count(text))

    def _closer(self, cursor: Cursor, upcoming: str, patience: int | None) -> Cursor | None:
        """While landing, which `patience` marks: the end, or a text that brings it nearer."""
        if patience is None:
            return None
        if self.constraint.check(cursor.text, cursor.count):
            return self.finish(cursor, self.at_budget)
        atoms = self.constraint.atoms
        closers = (text for atom in atoms for text in atom.closers(cursor.text, upcoming, patience))
        return next(filter(None, (self._write(cursor, closer) for closer in closers)), None)

    def _descend(
        self, cursor: Cursor, sampling: Sampling, patience: int | None = None
    ) -> Task[Cursor]:
        strays: list[str] = []  # at this cursor; an empty one is an end that came too early
        for number in range(_REQUESTS):
            while not (cursor := self.closed(cursor)).verdict and (
                nearer := self._closer(cursor, "", patience)
            ):
                cursor, strays = nearer, []
            if cursor.verdict:
                return cursor
            if len(strays) > _STRAYS or len(set(strays)) < len(strays) - 1:
                break  # a stray that comes again shows a server that ignores the grammar
            # Each request restarts the server's random numbers, which must not repeat.
            own = replace(sampling, seed=sampling.seed + number)
            reached, stray = yield from self._ask(cursor, strays, own, patience)
            strays = strays * (reached is cursor) + ([] if stray is None else [stray])
            cursor = reached
        return cursor if cursor.verdict else self.finish(cursor, "cut")

    def _ask(
        self, start: Cursor, strays: list[str], sampling: Sampling, patience: int | None
    ) -> Task[tuple[Cursor, str | None]]:
        """How far one answer could be followed, and the text with which it strayed, if it did."""
        encoder, segments = self._server.encoder, self.blank.segments
        prompt = encoder.sent((*segments, Text("inserted", start.text))) or "\n"  # none takes ""
        # Tokens begin with their space, so the prompt gives up its last one.
        lead = " " if prompt.endswith(" ") and len(prompt) > 1 else ""
        refused = strays + ([] if start.text else self._openings)
        grammar = lookahead.grammar(start.matcher, start.text, start.count, refused, lead)
        sampling = replace(sampling, max_tokens=self.budget - start.count + len(lead))
        is_chat = encoder.is_chat(segments)
        work = self._server.complete(prompt.removesuffix(lead), is_chat, grammar, sampling)
        with self.asking(self._server, work) as answer:
            cursor, owed, spent, unpaid = start, lead, 0, 0
            while piece := (yield from answer.next()):
                if piece.restarts:
                    cursor, owed, spent, unpaid = start, lead, 0, 0
                if not piece.text:
                    continue
                text, owed = piece.text.removeprefix(owed), ""
                unpaid += not text  # the prompt's own space is no token of the value
                words = WORDS.findall(text) if piece.tokens - spent > 1 else filter(None, [text])
                spent = piece.tokens
                for word in words:
                    if nearer := self._closer(cursor, word, patience):
                        return nearer, None
                    following = self.extended(cursor, word, start.count + spent - unpaid)
                    if not following or self._stalls(following):
                        return self.left(cursor, word) or cursor, word
                    if (cursor := following).verdict:
                        return cursor, None
                    self.report(cursor)
                if (cursor := self.closed(cursor)).verdict:
                    return cursor, None
        if answer.last.ending == "length":
            return self.finish(cursor, "cut"), None
        if self.mask(cursor)[END_BYTE]:
            return self.finish(cursor, "model"), None
        return self.left(cursor, "") or cursor, ""

    def _stalls(self, cursor: Cursor) -> bool:
        """A model that likes none of the values would else put off choosing for ever."""
        before = cursor.parent.text if cursor.parent else ""
        views = (part for part in self.constraint.required if isinstance(part, Viewed))
        bans = (view.banned(before, byte_vocabulary()) for view in views)
        return cursor.text.isspace() and any(ban is not None for ban in bans)
