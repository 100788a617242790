"""DSPy modules whose assertions retry, and queries as DSPy modules."""

from __future__ import annotations

import asyncio
import contextlib
import copy
import functools
import inspect
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self, TypeVar

import dspy

from lmmagic.api import saving
from lmmagic.api.execution import POLICY_OPTIONS
from lmmagic.api.queries import Query
from lmmagic.assertions import engine
from lmmagic.assertions.calls import CallResult
from lmmagic.assertions.handlers import DEFAULT_RETRIES, Handler, Policy
from lmmagic.assertions.retrier import Retrier, active, current_flow, warn
from lmmagic.assertions.transcripts import transcript_data
from lmmagic.dspy.lm import LM
from lmmagic.errors import LMMagicError, OptionError, did_you_mean
from lmmagic.reports import Compilation
from lmmagic.trace import Text

T = TypeVar("T")
_MARK = "lmmagic"
_LEARNT = ("traces", "train", "demos", "signature", "fields", "lm")


class Module(dspy.Module):
    """A `dspy.Module` in whose `forward` a false `Assert` or `Suggest` retries a predictor.

    A setting that is None comes from the calling cell or module, or else is the default.
    """

    retries: int | None = None
    repair: str | None = None
    handlers: Sequence[Handler] | None = None
    compilation: Compilation | None = None  # set by `lmmagic.bootstrap`

    def policy(self, outer: Policy | None = None) -> Policy:
        own = {key: getattr(self, key) for key in POLICY_OPTIONS if getattr(self, key) is not None}
        return replace(outer or Policy(DEFAULT_RETRIES), **own)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        given: list[Any] = []
        for one_round in self._rounds(given):
            with one_round:
                given.append(super().__call__(*arguments, **keywords))
        return given[-1]

    async def acall(self, *arguments: Any, **keywords: Any) -> Any:
        given: list[Any] = []
        for one_round in self._rounds(given):
            with one_round:
                given.append(await super().acall(*arguments, **keywords))
        return given[-1]

    def _rounds(self, given: list[Any]) -> Iterator[contextlib.AbstractContextManager[None]]:
        """A nested module joins its caller, whose assertions can then reach its predictors."""
        outer = active.get()
        if outer and outer.can_retry and outer.flow == current_flow():
            yield outer.under(self.policy(outer.policy))
            return
        inherited, shared = (outer.policy, outer.shared) if outer else (None, None)
        retrier = Retrier(self.policy(inherited), shared)
        yield from retrier.rounds()
        warn(engine.unmet(retrier.record, retrier.history))
        if isinstance(given[-1], dspy.Prediction) and "attempts" not in given[-1]:
            vars(given[-1])["attempts"] = retrier.result().attempts

    def dump_state(self, json_mode: bool = True) -> dict[str, Any]:
        return {**super().dump_state(json_mode), _MARK: saving.mark("module")}

    def load(self, path: Any, *arguments: Any, **options: Any) -> None:
        try:
            super().load(path, *arguments, **options)
        except (KeyError, TypeError, AttributeError, json.JSONDecodeError) as error:
            raise LMMagicError(f"{path} is not a saved module: {error!r}") from None
        except ValueError as error:  # as for a pickle, which DSPy opens only if it is asked to
            raise LMMagicError(f"{path} was not loaded: {error}") from None

    def load_state(self, state: dict[str, Any], **options: Any) -> None:
        """A file of plain DSPy loads too. A predictor keeps its own in-kernel LM."""
        if _MARK in state:
            saving.require_mark(state[_MARK], "module", "The file")
        predictors = dict(self.named_predictors())
        if missing := [name for name in predictors if name not in state]:
            saved = ", ".join(name for name in state if name not in (_MARK, "metadata"))
            raise LMMagicError(f"The file has no predictor {missing[0]}. It has: {saved}.")
        own = {name: predictor.lm for name, predictor in predictors.items()}
        # DSPy would set any key as an attribute, such as the `config` with which the LM is called.
        learnt = {n: {k: v for k, v in state[n].items() if k in _LEARNT} for n in predictors}
        super().load_state(state | learnt, **options)
        for name, predictor in predictors.items():
            predictor.lm = predictor.lm or own[name]


class Asserted(Module):
    """Any DSPy module, with its assertions retried. Its predictors keep their names."""

    def __init__(
        self,
        module: Any,
        retries: int | None = None,
        repair: str | None = None,
        handlers: Sequence[Handler] | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(module, dspy.Module):
            raise OptionError(f"Asserted takes an instance of a DSPy module, not {module!r:.80}.")
        self.module, self.retries, self.repair, self.handlers = module, retries, repair, handlers
        self.policy()  # a bad setting is reported here

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        return self.module(*arguments, **keywords)

    async def aforward(self, *arguments: Any, **keywords: Any) -> Any:
        return await self.module.acall(*arguments, **keywords)

    def named_parameters(self) -> Any:
        return self.module.named_parameters()

    def map_named_predictors(self, function: Callable[[Any], Any]) -> Self:
        self.module.map_named_predictors(function)
        return self


def with_settings(module: Any, **settings: Any) -> Module:
    """The module under assertions, with these settings, and with the same predictors."""
    twin: Module = copy.copy(module) if isinstance(module, Module) else Asserted(module)
    for key, value in settings.items():
        if key not in POLICY_OPTIONS:
            raise OptionError(f"A module has no option {key}.{did_you_mean(key, POLICY_OPTIONS)}")
        setattr(twin, key, value)
    return twin


def once(function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> T:
    """Call a tool from `forward`. A retry that gives it the same arguments gets the same answer."""
    retrier = active.get()
    if retrier is None:
        return function(*arguments, **keywords)
    name = getattr(function, "__qualname__", type(function).__name__)
    request = retrier.request(name, {"call": (_captured(function), arguments, keywords)})
    answer = request.known or CallResult(function(*arguments, **keywords))
    retrier.answered(request, answer, name, function, keywords)
    value: T = answer.value
    return copy.copy(value) if isinstance(value, list | dict) else value


def _captured(function: Any) -> tuple[Any, ...]:
    """What tells tools of one name apart. A lambda is made anew in each attempt."""
    if isinstance(function, functools.partial):
        return _captured(function.func), function.args, function.keywords
    if inspect.isfunction(function):
        closure = inspect.getclosurevars(function).nonlocals
        return function.__code__, function.__defaults__, closure
    return (id(getattr(function, "__self__", function)),)


class QueryModule(dspy.Predict):
    """A query as a predictor, whose outputs are its holes. Optimizers tune it as any other."""

    def __init__(self, query: Query) -> None:
        if not isinstance(query, Query) or not query.output_variables:
            raise OptionError(f"QueryModule takes a query that has holes, not {query!r:.80}.")
        inputs = [name for name in query.input_variables if not callable(query.names.get(name))]
        fields = {name: (Any, dspy.InputField(default=None)) for name in inputs}
        fields |= {name: (Any, dspy.OutputField()) for name in query.output_variables}
        super().__init__(dspy.make_signature(fields))
        self.query, self._unwritten = query, self.signature.instructions

    def forward(self, **inputs: Any) -> Any:
        execution = self.query.start((), inputs)
        # A labelled example has no transcript, since only a run can tell what a query writes.
        runs = (demo["transcript"] for demo in self.demos if "transcript" in demo)
        execution.demos = [*execution.demos, *(tuple(Text(*s) for s in run) for run in runs)]
        if self.signature.instructions != self._unwritten:
            execution.instructions = self.signature.instructions
        lm = self.lm or dspy.settings.lm
        if isinstance(lm, LM) and not self.query.program.model:
            execution.options = {"model": lm.engine.model, **execution.options}
        answer = self.query.answer(execution, self)
        assert answer.branch is not None
        traced = {**inputs, "transcript": transcript_data(answer.branch, counterexamples=True)}
        outputs = {name: answer.outputs.get(name) for name in self.signature.output_fields}
        return self._forward_postprocess([outputs], self.signature, traced)

    async def aforward(self, **inputs: Any) -> Any:
        return await asyncio.to_thread(self, **inputs)
