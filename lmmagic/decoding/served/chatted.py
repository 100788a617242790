"""A hole on a chat API, which can neither continue a text nor take a grammar.

So it is asked to continue, in words. A shape goes as a JSON Schema, the rest is checked as the
answer comes in, and an answer that fails goes back with the reason.
"""

from __future__ import annotations

import json
from dataclasses import replace

from lmmagic.constraints.atoms import Count, Viewed
from lmmagic.constraints.conditions import required
from lmmagic.constraints.descriptions import described
from lmmagic.decoding.blank import Blank
from lmmagic.decoding.cursor import Cursor
from lmmagic.decoding.scheduler import Task
from lmmagic.decoding.served.schemas import format_of
from lmmagic.decoding.served.writer import WORDS, Response, ServedWriter
from lmmagic.decoding.session import Session
from lmmagic.decoding.writer import Watch
from lmmagic.errors import ModelError
from lmmagic.models.servers.chatting import THINKING_TOKENS, ChatServer
from lmmagic.models.servers.server import Sampling

_CONTINUE_TEXT = "Continue the user's text from exactly where it stops. Write only what comes next."
_CONTINUE_TURN = "Continue your message from exactly where it stops. Write only what comes next."


class ChatWriter(ServedWriter):
    tries = 5
    can_continue = False

    def __init__(
        self, session: Session, blank: Blank, watch: Watch | None, server: ChatServer
    ) -> None:
        if session.decoding.max_len:
            raise server.cannot("count a prompt's tokens, as max_len needs")
        super().__init__(session, blank, watch, server)
        self._server, self._format = server, format_of(self.constraint)
        *earlier, last = server.encoder.messages(blank.segments)
        is_reply = last["role"] == "assistant" and not last["content"].strip()
        self._begun = "" if is_reply else last["content"]  # the text that the value continues
        if is_reply and earlier:
            self._messages = earlier
        elif last["role"] == "assistant":
            self._messages = [*earlier, last, {"role": "user", "content": _CONTINUE_TURN}]
        elif last["role"] == "user":
            self._messages = [{"role": "system", "content": _CONTINUE_TEXT}, *earlier, last]
        else:
            raise server.cannot(f"write a hole in a {last['role']} turn")

    def _ask(self, cursor: Cursor, strays: list[str], sampling: Sampling) -> Cursor | None:
        if cursor.data:
            return self.finish(cursor, "constraint")
        messages, as_data = list(self._messages), self._server.encoder.as_data
        for failed in self.rejected[-2:]:
            messages.append({"role": "assistant", "content": as_data(failed.text) or "…"})
            messages.append({"role": "user", "content": as_data(self._complaint(failed))})
        schema = self._format.schema if self._format else None
        if schema:
            asked = f"\n\nAnswer with JSON of this schema: {json.dumps(schema, ensure_ascii=False)}"
            messages[-1] = {**messages[-1], "content": messages[-1]["content"] + as_data(asked)}
        is_bounded = self.at_budget == "constraint" and not schema
        self._max_tokens = self.budget + (0 if is_bounded else THINKING_TOKENS)
        work = self._server.chat(messages, schema, replace(sampling, max_tokens=self._max_tokens))
        self._response = Response(self._server.start(work), self.session.usage, cursor)
        self._reply: tuple[str, int] = "", 0  # the value's text and tokens, as far as they are read
        self._is_read = False
        return None

    def _read(self, cursor: Cursor, response: Response) -> Task[Cursor | None]:
        is_cut, form = response.last.ending in ("length", None), self._format
        if self._is_read:
            return self.finish(cursor, self.at_budget if is_cut else "model")
        piece = yield from response.next()
        if piece and (piece.restarts or piece.note):
            return replace(response.start, notes=(*cursor.notes, *filter(None, [piece.note])))
        pieces = response.texts
        self._is_read = not piece or len(pieces) > 2 * self.budget + 32  # more than any wrapping
        if self._is_read and is_cut and not pieces:
            raise ModelError(
                f"{self._server.name} spent its {self._max_tokens} tokens before it wrote any "
                'text. For a model that thinks first, try extra_body={"reasoning_effort": "none"}.'
            )
        if not form:
            self._reply = self._continuation("".join(pieces), self._is_read), len(pieces)
        elif self._is_read:
            units = form.text("".join(pieces)).encode("utf-16", "surrogatepass")
            self._reply = self._joined(units.decode("utf-16", "replace")), form.tokens(pieces)
        text, count = self._reply
        response.words += ((word, count) for word in WORDS.findall(text[len(cursor.text) :]))
        return None

    def _strayed(self, cursor: Cursor, word: str) -> Cursor:
        ended = None if self._format else super()._strayed(cursor, word)
        stray = replace(cursor, parent=cursor, text=self._reply[0], count=self._reply[1])
        return ended or self.judged(stray, "constraint")

    def may_shorten(self, failed: Cursor) -> bool:
        broken = (p for p in self.constraint.required if not p.check(failed.text, failed.count))
        return all(isinstance(p.atom if isinstance(p, Viewed) else p, Count) for p in broken)

    def _continuation(self, reply: str, is_whole: bool) -> str:
        """The reply without its echo of the text before it. Empty while that is undecided."""
        bare = reply.lstrip()
        for echo in (self._begun.strip(), self._begun.rpartition("\n")[2].strip()):
            if len(echo) > 1 and echo.startswith(bare) and not is_whole:
                return ""
            rest = bare.removeprefix(echo)
            if len(echo) > 1 and rest != bare and not (echo[-1] + rest[:1]).isalnum():
                return self._joined(rest)
        return self._joined(reply)

    def _joined(self, text: str) -> str:
        """Chat models leave out the space before their first word, so it is judged here."""
        before, bare = self._begun[-1:], text.lstrip(" ")
        if not bare:
            return ""
        follows_word = before.isalnum() or (before and before in ".,:;!?")
        if not before.strip():
            spacings = [bare, f" {bare}"]
        elif follows_word and bare[0].isascii() and (bare[0].isalnum() or bare[0] in '[{("'):
            spacings = [f" {bare}", bare]
        else:
            spacings = [text, bare, f" {bare}"]
        matcher, extra = self.start.matcher, None if self._format else 1
        heads = ((one, one[: extra and len(one) - len(bare) + extra]) for one in spacings)
        fitting = (one for one, head in heads if matcher.allows(tuple(head.encode()), 0))
        return next(fitting, spacings[0])

    def _complaint(self, failed: Cursor) -> str:
        rules = [
            described(part) or f"satisfy {clause.source}, where {self.constraint.hole} is the text"
            for clause in self.constraint.clauses
            for part in required(clause.condition)
            if described(part) or not part.check(failed.text, failed.count)
        ]
        wishes = " and ".join(dict.fromkeys(["be different", *rules]))
        return f"That cannot be used. It must {wishes}. Write it again, and nothing else."
