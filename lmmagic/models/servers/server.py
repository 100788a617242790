"""What all servers have in common. A server writes text on request, and gives no logits."""

from __future__ import annotations

import codecs
import copy
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, TypeVar

import pydantic

from lmmagic.errors import ModelError
from lmmagic.models.chat_template import ChatTemplate
from lmmagic.models.protocol import ModelOutput, Request
from lmmagic.models.servers.calls import Call, Work
from lmmagic.models.servers.prompts import ServerEncoder
from lmmagic.trace import Segment

if TYPE_CHECKING:
    from lmmagic.models.servers.connection import Connection

T = TypeVar("T")
CONCURRENCY = 16  # requests of one process to one model
UNKNOWN_WINDOW = 2**31


@dataclass(frozen=True)
class Sampling:
    """Under the names that the API gives them."""

    max_tokens: int
    temperature: float
    seed: int
    top_p: float = 1.0
    top_k: int = 0
    repetition_penalty: float = 1.0
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0


@dataclass(frozen=True)
class Piece:
    """New text of an answer, with the answer's counts so far."""

    text: str = ""
    tokens: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    ending: str | None = None  # the API's finish_reason
    restarts: bool = False  # another request begins, and all before this is void
    note: str = ""


class _Cached(pydantic.BaseModel):
    cached_tokens: int | None = None


class _Usage(pydantic.BaseModel):
    prompt_tokens: int = 0
    completion_tokens: int | None = None
    prompt_tokens_details: _Cached | None = None


class _Timings(pydantic.BaseModel):
    """llama-server's counts, which unlike its usage come with every token."""

    cache_n: int = 0
    prompt_n: int = 0
    predicted_n: int = 0


class _Delta(pydantic.BaseModel):
    content: str | None = None
    refusal: str | None = None


class _Choice(pydantic.BaseModel):
    text: str | None = None
    delta: _Delta | None = None
    finish_reason: str | None = None


class Event(pydantic.BaseModel):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    timings: _Timings | None = None
    system_fingerprint: str | None = None

    def after(self, last: Piece) -> Piece:
        choice = self.choices[0] if self.choices else _Choice()
        delta = choice.delta or _Delta()
        text, ending = choice.text or delta.content or "", choice.finish_reason
        ending = "refusal" if delta.refusal else ending or last.ending
        piece = replace(last, text=text, tokens=last.tokens + bool(text), ending=ending)
        if usage := self.usage:
            cached = (usage.prompt_tokens_details or _Cached()).cached_tokens or 0
            counts = usage.completion_tokens or piece.tokens, usage.prompt_tokens, cached
        elif times := self.timings:
            counts = times.predicted_n, times.cache_n + times.prompt_n, times.cache_n
        else:
            return piece
        return Piece(text, *counts, ending)


class Server:
    """`extra_body` goes into each request for text, over our own fields."""

    kind = "a server"
    is_chat_api = False  # which cannot go on with a reply that has been begun for it
    grammar_advice = ""  # for when it writes what its grammar excludes

    def __init__(
        self, connection: Connection, model: str, window: int | None, extra_body: Mapping[str, Any]
    ) -> None:
        address = connection.address
        self.name = f"openai/{model}" if address.is_openai else model
        self.details = f"{self.kind} at {address}"
        self.context_window = window or UNKNOWN_WINDOW
        self._connection, self._model, self._extra_body = connection, model, dict(extra_body)
        self.encoder = ServerEncoder(
            self._template(), self.tokenize, self.prompt_tokens, self._is_special
        )
        self._slots = threading.Semaphore(CONCURRENCY)

    def __repr__(self) -> str:
        return f"<{self.name} on {self.details}>"

    def __deepcopy__(self, memo: dict[int, Any]) -> Server:
        return self

    def with_template(self, arguments: Mapping[str, Any]) -> Self:
        """The same model, with these variables for its chat template."""
        twin = copy.copy(self)
        if self.encoder.has_chat_template:
            twin.encoder = self.encoder.with_arguments(arguments)
        else:
            merged = {**self._extra_body.get("chat_template_kwargs", {}), **arguments}
            twin._extra_body = self._extra_body | {"chat_template_kwargs": merged}
        return twin

    def start(self, work: Work[T]) -> Call[T]:
        return Call(work, self._slots)

    def cannot(self, what: str) -> ModelError:
        return ModelError(
            f"{self.name} runs on {self.details}, which cannot {what}. "
            "Use a model in the kernel for this."
        )

    def scores(
        self, segments: Sequence[Segment], continuation: str, without_space: bool = False
    ) -> Work[list[float]]:
        """The log-probability of each token of the continuation, in a list for each request."""
        raise self.cannot("score given text, as distribution and score need")

    def after(
        self, segments: Sequence[Segment], continuation: str, without_space: bool = False
    ) -> Work[dict[str, float]]:
        """The likeliest tokens to follow the continuation, with their log-probabilities."""
        raise self.cannot("name the likeliest next tokens")

    def tokenize(self, text: str, has_start: bool) -> list[int] | None:
        """None if the server keeps its tokenizer to itself."""
        return None

    def prompt_tokens(self, text: str, is_chat: bool) -> list[int] | None:
        """A chat has its template's start token already."""
        return self.tokenize(text, not is_chat)

    def predict(self, requests: Sequence[Request]) -> list[ModelOutput]:
        raise self.cannot("give the probability of every token")

    def recall(self, request: Request) -> ModelOutput | None:
        return None

    def memory(self) -> dict[Any, Any]:
        return {}

    def close(self) -> None:
        self._connection.close()

    def _template(self) -> ChatTemplate | None:
        return None

    def _is_special(self, spelling: str) -> bool:
        raise NotImplementedError

    def _events(self, route: str, body: Mapping[str, Any]) -> Work[Event | None]:
        path = self._connection.address.path + route
        return self._connection.stream(path, {**body, **self._extra_body}, Event)

    def _write(self, route: str, fields: Mapping[str, Any]) -> Work[Piece]:
        last = Piece()
        # JSON may split a character beyond 16 bits between two events.
        joiner = codecs.getincrementaldecoder("utf-16-le")("replace")
        for event in self._events(route, {"model": self._model, **fields}):
            last = event.after(last) if event else Piece()
            if last.ending in ("refusal", "content_filter", "abort", "error"):
                raise self._connection.error(f"gave no answer ({last.ending}).")
            if not event:
                joiner.reset()
            text = joiner.decode(last.text.encode("utf-16-le", "surrogatepass"))
            yield replace(last, text=text, restarts=not event)
