"""What all holes of one run share: the model, the settings and the counts."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from lmmagic.decoding.scheduler import Needs, Resume, Task, relayed
from lmmagic.decoding.settings import Decoding
from lmmagic.errors import ModelError
from lmmagic.models import registry
from lmmagic.models.protocol import Logits, Model, ModelOutput, Request, Tokens
from lmmagic.models.servers.server import Server
from lmmagic.trace import Segment, Usage

T = TypeVar("T")


@dataclass(eq=False)
class Session:
    model_choice: Any
    decoding: Decoding
    _: KW_ONLY
    usage: Usage = field(default_factory=Usage)
    cut_unasked: set[str] = field(default_factory=set)  # holes cut by no limit of the program's
    has_read_prompt: bool = False  # for drafts, which then need only what each later hole adds
    _deferred: list[tuple[Tokens, Callable[[Logits], object]]] = field(default_factory=list)

    @cached_property
    def model(self) -> Model:
        """Loaded at the first hole, so that mistakes before it cost no wait."""
        started = time.perf_counter()
        self.model_choice = loaded = registry.model(self.model_choice)
        self.usage.seconds -= time.perf_counter() - started
        return loaded

    @property
    def has_model(self) -> bool:
        return "model" in vars(self)

    @property
    def server(self) -> Server | None:
        """The model, if it is one that writes text on request and gives no logits."""
        return self.model if isinstance(self.model, Server) else None

    @property
    def is_chat_api(self) -> bool:
        return bool(self.server and self.server.is_chat_api)

    @property
    def max_len(self) -> int:
        return min(self.decoding.max_len or self.model.context_window, self.model.context_window)

    def text(self, segments: Sequence[Segment]) -> str:
        if all(segment.kind != "role" for segment in segments):
            return "".join(segment.text for segment in segments)
        return self.model.encoder.text(segments)

    def last_character(self, segments: Sequence[Segment]) -> str:
        last = next((segment for segment in reversed(segments) if segment.text), None)
        return (
            "" if last is None else (self.text(segments) if last.kind == "role" else last.text)[-1:]
        )

    def encode(
        self, segments: Sequence[Segment], needed: int = 1, without_space: bool = False
    ) -> Tokens:
        """The prompt's tokens, if they leave room for `needed` more."""
        tokens = self.model.encoder.encode(segments, without_space)
        if len(tokens) + needed > self.max_len:
            is_window = self.max_len == self.model.context_window
            limit = f"{self.model.name} takes" if is_window else "max_len allows"
            raise ModelError(
                f"The prompt has {len(tokens)} tokens and needs {needed} more, "
                f"but {limit} {self.max_len} in all."
            )
        return tokens

    def defer(self, tokens: Tokens, use: Callable[[Logits], object]) -> None:
        """Ask for logits that decoding does not wait for. They ride with the next pass."""
        self._deferred.append((tokens, use))

    def predict(self, requests: Sequence[Request], prompt: Tokens = ()) -> Task[list[list[Logits]]]:
        """`prompt` is given for a hole's first prediction, to count what the cache held of it."""
        deferred, self._deferred = self._deferred, []
        asked = [*(Request(tokens) for tokens, _ in deferred), *requests]
        known = [self.model.recall(request) for request in asked]
        needs = [request for request, answer in zip(asked, known, strict=True) if not answer]
        computed = yield from self._answered(needs)
        self.usage.cached_steps += sum(map(bool, known[len(deferred) :]))
        if not needs or any(answer.forward_passes for answer in computed):
            fresh = sum(answer.computed_tokens for answer in computed)
            self.usage.cached_tokens += max(len(prompt) - fresh, 0)
        answers = iter(computed)
        rows = [(prediction or next(answers)).rows for prediction in known]
        if any(np.isnan(some[-1].max()) for some in rows):
            raise ModelError(f"{self.model.name} gives NaN in {self.model.details}. Try float32.")
        for (_, use), (logits,) in zip(deferred, rows, strict=False):
            use(logits)
        return rows[len(deferred) :]

    def _answered(self, requests: list[Request]) -> Task[list[ModelOutput]]:
        answers: dict[int, ModelOutput] = {}
        waiting = {i: replace(request, can_wait=True) for i, request in enumerate(requests)}
        while waiting:
            given = yield [(self.model, request) for request in waiting.values()]
            answers |= {i: answer for i, answer in zip(waiting, given, strict=True) if answer.rows}
            waiting = {i: request for i, request in waiting.items() if i not in answers}
        return [answers[index] for index in range(len(requests))]

    def metered(self, task: Task[T]) -> Task[T]:
        """The task with its work counted, and with nothing left deferred at its end."""
        started = time.perf_counter()
        try:
            result = yield from self.counted(task)
            if self._deferred:
                yield from self.counted(self.predict([]))
            return result
        finally:
            self.usage.seconds += time.perf_counter() - started

    def counted(self, task: Task[T]) -> Task[T]:
        def count(resume: Resume, answers: Any) -> Needs:
            if isinstance(answers, list):
                self.usage.computed_tokens += sum(answer.computed_tokens for answer in answers)
                self.usage.forward_passes += max(answer.forward_passes for answer in answers)
            return resume(answers)

        return relayed(task, count)
