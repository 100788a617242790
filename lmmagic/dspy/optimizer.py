"""DSPy modules under `lmmagic.evaluate` and `lmmagic.bootstrap`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Any

import dspy
from dspy.adapters.utils import serialize_for_json

from lmmagic.api.compiling import bootstrap
from lmmagic.api.trials import FAILURES, Demos, Trial
from lmmagic.arguments import as_rows
from lmmagic.assertions.calls import RecordedCall
from lmmagic.assertions.retrier import Retrier
from lmmagic.assertions.transcripts import transcript_data
from lmmagic.awaiting import ending_workers
from lmmagic.dspy.lm import LM
from lmmagic.dspy.modules import Asserted, Module, with_settings
from lmmagic.dspy.template import REJECTED
from lmmagic.errors import OptionError


class BootstrapWithAssertions(dspy.teleprompt.Teleprompter):
    """`lmmagic.bootstrap` in the shape of a DSPy optimizer. The options are the same."""

    def __init__(self, metric: Callable[..., Any] | None = None, **options: Any) -> None:
        inspect.signature(bootstrap).bind(None, (), metric, **options)
        self.metric, self.options = metric, options

    def compile(self, student: Any, *, trainset: Any, **options: Any) -> Any:
        return bootstrap(student, trainset, self.metric, **{**self.options, **options})


class ModuleProgram:
    def __init__(self, module: Any) -> None:
        self._module = module

    def examples(self, rows: Any) -> list[Any]:
        """The inputs of a dict are those of its keys that `forward` takes."""
        if isinstance(rows, list | tuple) and all(isinstance(r, dspy.Example) for r in rows):
            return list(rows)
        module = self._module
        while isinstance(module, Asserted):
            module = module.module
        parameters = inspect.signature(type(module).forward).parameters
        names = set(parameters)
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            names |= {name for p in module.predictors() for name in p.signature.input_fields}
        return [dspy.Example(**row).with_inputs(*names & set(row)) for row in as_rows(rows)]

    def inputs(self, example: Any) -> dict[str, Any]:
        try:
            return dict(example.inputs())
        except ValueError as error:
            raise OptionError(str(error)) from None

    def run(self, examples: Sequence[Any], options: Mapping[str, Any]) -> list[Trial]:
        settings = dict(options)
        model = settings.pop("model", None)
        lm = model if isinstance(model, dspy.BaseLM) else model and LM(model)
        one = partial(self._trial, with_settings(self._module, **settings))
        pool = ThreadPoolExecutor(dspy.settings.num_threads)
        try:
            with dspy.context(lm=lm or dspy.settings.lm, trace=[]), ending_workers():
                futures = [pool.submit(copy_context().run, one, example) for example in examples]
                return [future.result() for future in futures]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _trial(self, module: Module, example: Any) -> Trial:
        inputs, retrier = self.inputs(example), Retrier(module.policy())
        value = error = None
        with dspy.track_usage() as tracker:
            try:
                value = retrier.run(lambda: module(**inputs))
            except (*FAILURES, dspy.AdapterParseError, dspy.ContextWindowExceededError) as caught:
                error = caught
        by_lm = tracker.get_total_tokens().items()
        # The retrier has counted the in-kernel model's tokens, a named query's among them.
        foreign = (
            u.get("completion_tokens") or 0 for n, u in by_lm if not n.startswith("lmmagic/")
        )
        result = retrier.result()
        result.usage.generated_tokens += sum(foreign)
        outputs = dict(value) if isinstance(value, dspy.Example) else result.variables
        demos = partial(_demos, module, retrier.calls)
        return Trial(example, inputs, value, outputs, result, error, demos)

    def taught(self, demos: Sequence[Demos]) -> Module:
        student = with_settings(self._module.deepcopy())
        for name, predictor in student.named_predictors():
            if given := [example[name] for example in demos if name in example]:
                predictor.demos = given
        return student


def _demos(module: Module, calls: Sequence[RecordedCall], counterexamples: bool) -> Demos:
    """For each predictor its last call, or its last call that needed mending."""
    names = {id(predictor): name for name, predictor in module.named_predictors()}
    demos = {}
    for call in sorted(calls, key=lambda call: counterexamples and bool(call.request.repair)):
        if id(call.callee) in names:
            values = {k: serialize_for_json(v) for k, v in {**call.inputs, **call.outputs}.items()}
            if counterexamples and call.request.repair:
                values[REJECTED] = [
                    {"outputs": dict(mistake.texts), "messages": list(mistake.messages)}
                    for mistake in call.request.repair.mistakes
                ]
            if call.branch:
                values["transcript"] = transcript_data(call.branch, counterexamples)
            demos[names[id(call.callee)]] = dspy.Example(augmented=True, **values)
    return demos
