"""The in-kernel model as a DSPy LM."""

from __future__ import annotations

import asyncio
import os
import zlib
from collections.abc import AsyncIterator, Collection, Mapping
from typing import Any

import dspy
from dspy import lm15

from lmmagic.api.execution import Execution
from lmmagic.api.queries import Query
from lmmagic.assertions import retrier
from lmmagic.dspy.pooling import pooled
from lmmagic.dspy.streaming import OutputStream
from lmmagic.errors import LMMagicError, ModelError
from lmmagic.models import registry
from lmmagic.runtime.nested import generated

_SAMPLING = ("temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty")
_REPLY = """
"{messages}{:assistant}[REPLY: shape]" where (not limit or len(TOKENS(REPLY)) <= limit) and all(
    STOPS_BEFORE(REPLY, stop) for stop in stops
)
"""


class LM(dspy.BaseLM):
    """With no `model`, it follows `%lm model` and a cell's `--model`.

    DSPy's response cache is off, since it would make sampled calls repeat.
    """

    def __init__(self, model: Any = None, **options: Any) -> None:
        is_name = isinstance(model, str | os.PathLike)
        name = os.fspath(model) if is_name else getattr(model, "name", "default")
        engine = _Engine(model)
        engines = {"engine": engine, "async_engine": _AsyncEngine(engine)}
        super().__init__(f"lmmagic/{name}", **{"cache": False, **options}, **engines)

    def __repr__(self) -> str:
        return f"LM({self.model.removeprefix('lmmagic/')!r})"

    def dump_state(self) -> dict[str, Any]:
        """Nothing, so that a saved program loads without importing a class that it names."""
        return {}

    def fill(
        self,
        execution: Execution,
        messages: list[dict[str, str]],
        options: Mapping[str, Any],
        live: Collection[str],
    ) -> None:
        """Run a query as one call of this LM, so that DSPy's history and usage count it."""
        execution.options |= _decoding(options) | {
            k: options.get(k) for k in ("literal", "thinking")
        }
        execution.options |= {"n": options.get("n") or 1}
        turns = [getattr(lm15.Message, m["role"])(m["content"] or " ") for m in messages[1:]]
        request = lm15.Request(self.model, tuple(turns), system=messages[0]["content"] or None)
        twin = self.copy(engine=_Engine(self.engine.model, execution))
        twin.history = self.history
        stream = OutputStream(self.model, live) if dspy.settings.send_stream else None
        execution.observers += [stream.observe] if stream else []
        try:
            with dspy.context(send_stream=None):
                twin(request, cache=False)
        except dspy.LMError as error:
            if isinstance(error.__cause__, LMMagicError):
                raise error.__cause__ from None
            raise
        if stream:
            stream.finish(execution.results[0].holes)


def _decoding(options: Mapping[str, Any]) -> dict[str, Any]:
    chosen = {key: options[key] for key in _SAMPLING if options.get(key) is not None}
    if "seed" in chosen and (rollout := options.get("rollout_id")):
        chosen["seed"] += zlib.crc32(repr(rollout).encode())
    return chosen


class _Engine:
    """DSPy's requests are plain JSON, so a query that answers one comes as `planned`."""

    supports_response_schema = True
    supported_params = frozenset({"response_format", "max_tokens", "stop", *_SAMPLING})

    def __init__(self, model: Any, planned: Execution | None = None) -> None:
        self.model, self._planned = model, planned

    def __deepcopy__(self, memo: dict[int, Any]) -> _Engine:
        return self  # optimizers copy programs, and must not copy the weights

    def complete(self, request: lm15.Request) -> lm15.Response:
        if self._planned:
            return self.respond(request, self._planned)
        config, wanted = request.config, request.config.response_format or {}
        system = [{"role": "system", "content": _text(request.system)}] if request.system else []
        inputs = {
            "messages": system
            + [{"role": m.role, "content": _text(m.parts)} for m in request.messages],
            "shape": wanted.get("schema", {"type": "object"}) if wanted else str,
            "limit": config.max_tokens,
            "stops": config.stop or (),
        }
        options = _decoding({key: getattr(config, key, None) for key in _SAMPLING})
        return self.respond(request, Query.of(_REPLY, **options, literal=True).start((), inputs))

    def stream(self, request: lm15.Request) -> Any:
        """One chunk, since DSPy builds its response from them and decoding may take text back."""
        return lm15.response_to_events(self.complete(request))

    def respond(self, request: lm15.Request, execution: Execution) -> lm15.Response:
        execution.options["model"] = model = registry.model(self.model)
        try:
            with pooled(model) as predict:
                execution.answer(retrier.active.get(), predict)
        except LMMagicError as error:
            error.location = None  # in a template that the user never wrote
            raise
        result = execution.results[0]
        segments, usage = result.attempts[-1].segments, result.usage
        start = max(index for index, segment in enumerate(segments) if segment.kind == "role") + 1
        limit = request.config.max_tokens
        is_cut = result.truncated or (limit and generated(segments) >= limit)
        return lm15.Response(
            id=None,
            model=request.model,
            message=lm15.Message.assistant(
                "".join(s.text for s in segments[start:] if not s.is_added)
            ),
            finish_reason="length" if is_cut else "stop",
            usage=lm15.Usage(
                input_tokens=usage.billable_tokens - usage.generated_tokens,
                output_tokens=usage.generated_tokens,
            ),
        )


class _AsyncEngine:
    def __init__(self, engine: _Engine) -> None:
        self._engine = engine

    async def complete(self, request: lm15.Request) -> lm15.Response:
        return await asyncio.to_thread(self._engine.complete, request)

    async def stream(self, request: lm15.Request) -> AsyncIterator[Any]:
        for event in lm15.response_to_events(await self.complete(request)):
            yield event


def _text(parts: Any) -> str:
    if isinstance(parts, str):
        return parts
    if others := [part.type for part in parts if not isinstance(part, lm15.TextPart)]:
        raise ModelError(f"The in-kernel model reads only text, and was given {others[0]}.")
    return "".join(part.text for part in parts)
