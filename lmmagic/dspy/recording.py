"""Shows predictor calls to the retrier, through an adapter that `dspy.context` puts in place."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import dspy

from lmmagic.assertions.calls import CallResult
from lmmagic.assertions.engine import Retry
from lmmagic.assertions.retrier import active
from lmmagic.constraints.subject import Finished
from lmmagic.dspy.adapter import EXCHANGE, Adapter, Completions, Exchange, with_feedback_fields
from lmmagic.dspy.labelled import nearest
from lmmagic.dspy.lm import LM
from lmmagic.dspy.template import Template, Values
from lmmagic.dspy.where import broken_clauses


@contextlib.contextmanager
def recording(is_traced: bool) -> Iterator[None]:
    """One attempt. If it is sent back, its steps stay out of the trace that optimizers read."""
    settings, steps = dspy.settings, list[Any]()
    adapter = settings.adapter if isinstance(settings.adapter, Recorder) else Recorder()
    try:
        with dspy.context(adapter=adapter, lm=settings.lm or LM(), trace=steps):
            yield
    except Retry:
        steps.clear()
        raise
    finally:
        if is_traced and settings.trace is not None:
            settings.trace.extend(steps)
            del settings.trace[: -settings.max_trace_size or None]


@dataclass
class _Turn:
    arguments: tuple[Any, Any, list[Any], Values]  # the options, signature, demos and inputs
    completions: Completions | None = None


class Recorder:
    """Stands in front of the adapter that was in use."""

    def __init__(self) -> None:
        self._inner = dspy.settings.adapter or Adapter()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_inner"), name)

    def __call__(
        self, lm: Any, lm_kwargs: dict[str, Any], signature: Any, demos: list[Any], inputs: Values
    ) -> Completions | None:
        with self._recorded(lm, lm_kwargs, signature, demos, inputs) as turn:
            turn.completions = turn.completions or self._inner(lm, *turn.arguments)
        return turn.completions

    async def acall(
        self, lm: Any, lm_kwargs: dict[str, Any], signature: Any, demos: list[Any], inputs: Values
    ) -> Completions | None:
        with self._recorded(lm, lm_kwargs, signature, demos, inputs) as turn:
            turn.completions = turn.completions or await self._inner.acall(lm, *turn.arguments)
        return turn.completions

    @contextlib.contextmanager
    def _recorded(
        self, lm: Any, lm_kwargs: Values, signature: Any, demos: list[Any], inputs: Values
    ) -> Iterator[_Turn]:
        demos = nearest(signature, demos, inputs)
        turn, retrier = _Turn((lm_kwargs, signature, demos, inputs)), active.get()
        if retrier is None:  # a worker thread, which inherits DSPy's context and not ours
            yield turn
            return
        asked = {"inputs": inputs, "demos": demos, "options": {**lm.kwargs, **lm_kwargs}}
        request = retrier.request((signature.signature, signature.instructions, lm.model), asked)
        answer, current = request.known, Exchange(request.repair)
        if isinstance(self._inner, Adapter):
            turn.arguments = {**lm_kwargs, EXCHANGE: current}, signature, demos, inputs
        else:
            mistakes = request.repair.mistakes if request.repair else ()
            turn.arguments = lm_kwargs, *with_feedback_fields(signature, demos, inputs, mistakes)
        turn.completions = answer.value if answer else None
        yield turn
        answer = answer or _answer(turn.completions or [{}], signature, inputs, current)
        turn.completions = copy.deepcopy(answer.value)  # the module may change what it is given
        outputs = {name: turn.completions[0].get(name) for name in signature.output_fields}
        callers = dspy.settings.caller_modules or [None]
        name, given = _name(callers, signature), replace(answer, outputs=outputs)
        retrier.answered(request, given, name, callers[-1], _copied(inputs))
        if not (isinstance(lm, LM) and isinstance(self._inner, Adapter)):
            retrier.require(list(broken_clauses(signature, {**inputs, **outputs})))


def _copied(inputs: Values) -> Values:
    """A list of passages, say, may grow after the call."""
    return {k: copy.copy(v) if isinstance(v, list | dict) else v for k, v in inputs.items()}


def _answer(completions: Completions, signature: Any, inputs: Values, made: Exchange) -> CallResult:
    outputs = completions[0]
    finished = {name: Finished(v, 0) for name, v in outputs.items() if isinstance(v, str)}
    holes = made.execution.results[0].holes if made.execution else ()
    segments = tuple(Template(signature).segments(inputs, outputs, holes))
    finished = made.execution.finished if made.execution else finished
    return CallResult(completions, outputs, finished, segments)


def _name(callers: list[Any], signature: Any) -> str:
    """The predictor's attribute in the nearest module that has one for it."""
    for module in reversed(callers[:-1]):
        for name, predictor in module.named_predictors():
            if predictor is callers[-1] and name not in ("self", "predict"):
                return str(name.removesuffix(".predict"))
    return str(signature.signature)
