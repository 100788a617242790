"""Servers that answer chat messages, at most under a JSON Schema: hosted APIs, for example."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import asdict, fields, replace
from functools import cached_property, partial
from typing import Any

from lmmagic.errors import ModelError
from lmmagic.models.chat_template import Message
from lmmagic.models.servers import truncation
from lmmagic.models.servers.calls import Work
from lmmagic.models.servers.refusals import Refusal
from lmmagic.models.servers.server import Event, Piece, Sampling, Server

# With no tokenizer to ask: the forms that the chat templates of open models use.
_SPECIAL = re.compile(
    r"<.*[|｜].*>"
    r"|</?(s|bos|eos|pad|unk|SYS|think|tools?(_\w+)?|(start|end)_of_\w+|(SPECIAL|extra_id)_\d+)>"
    r"|\[/?(INST|SYSTEM_PROMPT|THINK|ARGS|\w*TOOL\w*)\]"
)
_THOUGHT_TAGS = {
    "<think>": "</think>",
    "<thought>": "</thought>",
    "[THINK]": "[/THINK]",
    "<|channel>": "<channel|>",
}
THINKING_TOKENS = 4096  # beyond a hole's budget, since an API counts those that a model thinks in
_NOT_IN_THE_API = ("top_k", "repetition_penalty")
_NEEDED = ("messages", "max_completion_tokens")
_UNNOTED = ("max_tokens", "stream_options")  # the answer is the same without them


class ChatServer(Server):
    kind = "a chat API"
    is_chat_api = True
    _thinks_first = False
    _is_ollama = False

    def chat(
        self, messages: list[Message], schema: dict[str, Any] | None, sampling: Sampling
    ) -> Work[Piece]:
        """The answer without its thought. One that was all thought is asked for with more room."""
        is_tight = sampling.max_tokens < THINKING_TOKENS
        if is_tight and not self._thinks_first:
            has_text, last = False, Piece()
            with closing(_without_thought(self._answer(messages, schema, sampling))) as pieces:
                for last in pieces:
                    has_text |= bool(last.text)
                    yield last
            if has_text or last.ending != "length":
                return
            self._thinks_first = True
            yield Piece(restarts=True)
        roomy = replace(sampling, max_tokens=sampling.max_tokens + THINKING_TOKENS * is_tight)
        yield from _without_thought(self._answer(messages, schema, roomy))

    @cached_property
    def _refused(self) -> set[tuple[str, str]]:
        """Fields that this model does not take: with the value, where others may be taken."""
        return set()

    def _answer(
        self, messages: list[Message], schema: dict[str, Any] | None, sampling: Sampling
    ) -> Work[Piece]:
        """Models differ in the fields that they take, so one that is refused is left out."""
        body = self._body(sampling) | {"messages": messages}
        if schema:
            described = {"name": "value", "schema": schema, "strict": _is_strict(schema)}
            body["response_format"] = {"type": "json_schema", "json_schema": described}
        for name in sorted(body.keys() - _NEEDED):
            if not self._refused.isdisjoint([(name, ""), (name, repr(body[name]))]):
                yield _leave_out(name, body)
        suspects: set[tuple[str, str]] = set()
        while True:
            try:
                with closing(self._write("/chat/completions", body)) as pieces:
                    for piece in pieces:
                        self._refused.update(suspects)  # only an answer shows what the fault was
                        yield piece
                return
            except Refusal as refusal:
                if not (field := refusal.blamed(body.keys() - _NEEDED)):
                    raise
                suspects.add((field, repr(body[field]) if _is_of_value(field, refusal) else ""))
            yield replace(_leave_out(field, body), restarts=True)

    def _events(self, route: str, body: Mapping[str, Any]) -> Work[Event | None]:
        """Behind a proxy, Ollama is known by the model's name or by its first answer."""
        is_long = truncation.may_be_cut(body["messages"])
        if not (is_long and (self._is_ollama or "ollama" in self.name.lower())):
            with closing(super()._events(route, body)) as events:
                first = next(events)
                self._is_ollama = bool(first and first.system_fingerprint == truncation.FINGERPRINT)
                if not (is_long and self._is_ollama):
                    yield from itertools.chain([first], events)
                    return
        if truncation.is_cut(body["messages"], partial(self._prompt_count, route)):
            raise self._too_long()
        yield from super()._events(route, body)

    def _prompt_count(self, route: str, messages: list[Message]) -> int:
        body = {**self._extra_body, "model": self._model, "messages": messages, "max_tokens": 1}
        answer = self._connection.ask(self._connection.address.path + route, body, Event)
        return answer.after(Piece()).prompt_tokens

    def _too_long(self, own_way: str = "") -> ModelError:
        return self._connection.error(
            f"has too short a context for this prompt. Give {self.name} a longer one: {own_way}"
            "start Ollama with OLLAMA_CONTEXT_LENGTH=16384."
        )

    def _body(self, sampling: Sampling) -> dict[str, Any]:
        body = changed_fields(sampling) | {"stream_options": {"include_usage": True}}
        for name in body.keys() & _NOT_IN_THE_API:
            raise self.cannot(f"sample with {name}")
        if self._connection.address.is_openai:
            body["max_completion_tokens"] = body.pop("max_tokens")
        return body

    def _is_special(self, spelling: str) -> bool:
        return bool(_SPECIAL.fullmatch(spelling))


def changed_fields(sampling: Sampling) -> dict[str, Any]:
    defaults = {field.name: field.default for field in fields(Sampling)}
    return {name: value for name, value in asdict(sampling).items() if value != defaults[name]}


def _is_of_value(field: str, refusal: Refusal) -> bool:
    """Whether the server may take the field with another value."""
    if field == "response_format":
        return bool(re.search(r"\bschema\b", refusal.message))
    return field not in ("seed", *_UNNOTED)


def _leave_out(field: str, body: dict[str, Any]) -> Piece:
    value = body.pop(field)
    if field == "max_tokens":
        body["max_completion_tokens"] = value
    return Piece(
        note="" if field in _UNNOTED else f"The server refused {field}, so it was left out."
    )


def _without_thought(pieces: Work[Piece]) -> Work[Piece]:
    """A server with no reasoning parser leaves the thought at the start of the content."""
    held: str | None = ""  # None once the answer has begun
    with closing(pieces):
        for piece in pieces:
            held = "" if piece.restarts else held
            if held is None:
                yield piece
                continue
            held += piece.text
            answer = _after_thought(held, piece.ending is not None)
            held = None if answer else held
            yield replace(piece, text=answer)


def _after_thought(content: str, is_whole: bool) -> str:
    """Empty while the content is, or may yet be, only a thought."""
    bare = content.lstrip()
    for opening, closing_tag in _THOUGHT_TAGS.items():
        if bare.startswith(opening):
            return bare.partition(closing_tag)[2].lstrip()
        if opening.startswith(bare) and not is_whole:
            return ""
    return content


def objects_in(schema: Any) -> Iterator[dict[str, Any]]:
    """The schemas of objects, at any depth."""
    if isinstance(schema, dict):
        if schema.get("type") == "object":
            yield schema
        schema = list(schema.values())
    for inner in schema if isinstance(schema, list) else ():
        yield from objects_in(inner)


def _is_strict(schema: dict[str, Any]) -> bool:
    """OpenAI enforces a schema only if its objects have all their keys and no others."""
    return all(
        one.get("additionalProperties") is False
        and set(one.get("required", ())) == set(one.get("properties", ()))
        for one in objects_in(schema)
    )
