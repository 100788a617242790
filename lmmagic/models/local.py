"""What the models that run in this process have in common."""

from __future__ import annotations

import bisect
import threading
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, Protocol, Self

from lmmagic.errors import ModelError
from lmmagic.models.prefixes import shared_length
from lmmagic.models.prompting import PromptEncoder
from lmmagic.models.protocol import Logits, ModelOutput, Request, Tokens

PASS_TOKENS = 512  # chunks a prefill, which bounds the activations and the wait for an interrupt
_GROWTH = 24  # tokens of room that a sequence is given to go on
_DEFAULT_CACHE_BYTES, _LEAST_DEFAULT_TOKENS = 100 * 2**20, 2048
_REMEMBERED_BYTES = 24 * 2**20


class Engine(Protocol):
    pass_cost: float  # on a CPU, reading the weights takes as long as computing this many tokens
    most_branches: int  # that can be decoded together, and not push each other out

    @property
    def capacity(self) -> int:
        """How many tokens the KV cache holds."""

    def predict(self, requests: Sequence[Request]) -> list[ModelOutput]: ...

    def recall(self, request: Request) -> ModelOutput | None: ...


class LocalModel:
    def __init__(
        self,
        name: str,
        details: str,
        context_window: int,
        encoder: PromptEncoder,
        engine: Engine,
        commit: str = "",
    ) -> None:
        self.name, self.details, self.commit = name, details, commit  # the hub's, if any
        self.context_window, self.encoder = context_window, encoder
        self._lock = threading.RLock()
        self._served: list[Request] = []
        self._use(engine)

    def __repr__(self) -> str:
        return f"<model {self.name}, {self.details}>"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def predict(self, requests: Sequence[Request]) -> list[ModelOutput]:
        with self._lock:
            engine = self._current_engine()
            admitted = self._admitted(requests, engine.capacity, engine.most_branches)
            self._served = [requests[index] for index in admitted]
            answers = engine.predict(_with_paying_drafts(self._served, engine.pass_cost))
        by_index = dict(zip(admitted, answers, strict=True))
        return [by_index.get(index) or ModelOutput([]) for index in range(len(requests))]

    def _admitted(self, requests: Sequence[Request], room: int, most: int) -> list[int]:
        """Rows that do not fit in the cache together would push each other out at every step."""
        if (
            sum(len(request.tokens) + _GROWTH for request in requests) <= room
            and len(requests) <= most
        ):
            return list(range(len(requests)))
        begun = sorted(request.tokens for request in self._served)
        admitted: list[int] = []
        held: list[Tokens] = []
        for index, request in sorted(enumerate(requests), key=lambda p: _new(p[1].tokens, begun)):
            needed = _new(request.tokens, held)
            fits = len(held) < most and (needed + _GROWTH <= room or needed <= _GROWTH)
            if fits or not (held and request.can_wait):
                bisect.insort(held, request.tokens)
                admitted.append(index)
                room -= needed + _GROWTH
        return sorted(admitted)

    def recall(self, request: Request) -> ModelOutput | None:
        with self._lock:
            found = self._engine.recall(request) if self._engine else None
            return found and self._current_engine().recall(request)  # which is slow to check

    def memory(self) -> dict[Any, Any]:
        with self._lock:
            self._current_engine()
            return self._memory

    def close(self) -> None:
        with self._lock:
            self._use(None)

    def _use(self, engine: Engine | None) -> None:
        self._engine = engine
        self._memory: dict[Any, Any] = {}

    def _current_engine(self) -> Engine:
        if self._engine is None:
            raise ModelError(f"{self.name} was unloaded. Load it again with lmmagic.model.")
        return self._engine


def cache_capacity(cache_mb: float | None, token_bytes: int) -> int:
    if cache_mb is None:
        return max(_DEFAULT_CACHE_BYTES // token_bytes, _LEAST_DEFAULT_TOKENS)
    return int(cache_mb * 2**20) // token_bytes


def _new(tokens: Tokens, known: list[Tokens]) -> int:
    """How many of the tokens lie beyond all the known sequences, which are sorted."""
    place = bisect.bisect_left(known, tokens)
    nearest = known[max(place - 1, 0) : place + 1]
    return len(tokens) - max((shared_length(tokens, other) for other in nearest), default=0)


def _with_paying_drafts(requests: Sequence[Request], pass_cost: float) -> list[Request]:
    """An accepted draft token saves a request's share of a pass, so less in a larger batch."""
    least = 1 / (1 + pass_cost / len(requests))
    return [
        replace(request, draft=request.draft[: sum(chance > least for chance in request.chances)])
        if request.chances
        else request
        for request in requests
    ]


class RememberedRows(OrderedDict[Hashable, Logits]):
    """The logits that were used last, within a bound."""

    def keep(self, key: Hashable, row: Logits) -> None:
        self[key] = row
        self.move_to_end(key)
        if len(self) > min(_REMEMBERED_BYTES // row.nbytes, 4096):
            self.popitem(last=False)
