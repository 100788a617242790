"""DSPy modules under `lmmagic.evaluate` and `lmmagic.bootstrap`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextvars import copy_context
from functools import partial
from typing import Any

import dspy
from dspy.adapters.utils import serialize_for_json

from lmmagic.api.batches import Demos, Finished, Outcome
from lmmagic.api.checkpoints import Checkpoint
from lmmagic.api.compiling import bootstrap
from lmmagic.api.examples import Example, as_name, originals_of
from lmmagic.api.trials import FAILURES
from lmmagic.assertions.calls import RecordedCall
from lmmagic.assertions.retrier import Retrier
from lmmagic.assertions.transcripts import transcript_data
from lmmagic.awaiting import ending_workers
from lmmagic.dspy.labelled import as_demos
from lmmagic.dspy.lm import LM
from lmmagic.dspy.modules import Asserted, Module, QueryModule, with_settings
from lmmagic.dspy.template import REJECTED
from lmmagic.errors import OptionError, warn_user
from lmmagic.tables.empty_cells import EmptyCell
from lmmagic.tables.values import is_missing


class BootstrapWithAssertions(dspy.teleprompt.Teleprompter):
    """`lmmagic.bootstrap` in the shape of a DSPy optimizer. The options are the same."""

    def __init__(self, metric: Callable[..., Any] | None = None, **options: Any) -> None:
        inspect.signature(bootstrap).bind(None, (), metric, **options)
        self.metric, self.options = metric, options

    def compile(self, student: Any, *, trainset: Any, **options: Any) -> Any:
        return bootstrap(student, trainset, self.metric, **{**self.options, **options})


class ModuleProgram:
    failures: tuple[type[Exception], ...] = (
        *FAILURES,
        dspy.AdapterParseError,
        dspy.ContextWindowExceededError,
    )
    outputs: Sequence[str] | None = None

    def __init__(self, module: Any) -> None:
        self._module = inner = module
        while isinstance(inner, Asserted):
            inner = inner.module
        self._parameters = inspect.signature(type(inner).forward).parameters

    def examples(
        self, rows: Any, hidden: Collection[Any] = (), options: Mapping[str, Any] | None = None
    ) -> list[Example]:
        """The inputs of a dict are those of its keys that `forward` takes."""
        names = set(self._parameters)
        if any(one.kind is one.VAR_KEYWORD for one in self._parameters.values()):
            predictors = self._module.predictors()
            names |= {name for p in predictors for name in p.signature.input_fields} - set(hidden)
        examples = []
        for row in originals_of(rows):
            if not isinstance(row, dspy.Example):
                columns = {as_name(column): column for column in row if as_name(column) in names}
                inputs = {name: row[column] for name, column in columns.items()}
                original = dspy.Example({**row, **inputs}).with_inputs(*inputs)
            else:
                try:
                    original, given = row, dict(row.inputs())
                except ValueError as error:
                    raise OptionError(str(error)) from None
                inputs = {k: v for k, v in given.items() if k not in hidden or k in names}
                columns = {name: name for name in inputs}
            examples.append(Example(original, dict(row), inputs, columns))
        if any(e.record for e in examples) and not any(e.inputs for e in examples):
            have = ", ".join(map(as_name, examples[0].record))
            raise OptionError(f"The module takes no column of the rows. The rows have: {have}.")
        for column in (c for e in examples[:1] for c in e.columns.values() if c in hidden):
            warn_user(f"The module takes the gold column {column!r}, so it can see the answer.")
        return examples

    def load(self, options: Mapping[str, Any]) -> None:
        """A DSPy LM loads its model by itself."""

    def run(
        self,
        examples: Sequence[Example],
        options: Mapping[str, Any],
        finished: Finished,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        if checkpoint:
            raise OptionError("checkpoint is for queries, and this is a DSPy module.")
        settings = dict(options)
        model = settings.pop("model", None)
        lm = model if isinstance(model, dspy.BaseLM) else model and LM(model)
        one = partial(self._outcome, with_settings(self._module, **settings))
        pool = ThreadPoolExecutor(dspy.settings.num_threads)
        try:
            with dspy.context(lm=lm or dspy.settings.lm, trace=[]), ending_workers():
                positions = {
                    pool.submit(copy_context().run, one, example.inputs): position
                    for position, example in enumerate(examples)
                }
                for future in as_completed(positions):
                    finished(positions.pop(future), future.result())
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _outcome(self, module: Module, inputs: Mapping[str, Any]) -> Outcome:
        retrier = Retrier(module.policy())
        value = error = None
        with dspy.track_usage() as tracker:
            try:
                given = self._filled(inputs)
                value = retrier.run(lambda: module(**given))
            except Exception as caught:
                error = caught
        by_lm = tracker.get_total_tokens().items()
        # The retrier has counted the in-kernel model's tokens, a named query's among them.
        foreign = (
            u.get("completion_tokens") or 0 for n, u in by_lm if not n.startswith("lmmagic/")
        )
        result = retrier.result()
        result.usage.generated_tokens += sum(foreign)
        return Outcome(value, [result], error, partial(_demos, module, retrier.calls))

    def _filled(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """An empty cell leaves its parameter to its default. Without one, the row fails."""
        for name in (name for name, cell in inputs.items() if is_missing(cell)):
            parameter = self._parameters.get(name)
            if parameter is None or parameter.default is parameter.empty:
                raise EmptyCell(f"{name} is empty in this row. Fill it, or give it a default.")
        return {name: cell for name, cell in inputs.items() if not is_missing(cell)}

    def taught(self, demos: Sequence[Demos]) -> Module:
        student = with_settings(self._module.deepcopy())
        for name, predictor in student.named_predictors():
            if given := [example[name] for example in demos if name in example]:
                predictor.demos = given
        return student

    def labelled(
        self, rows: Sequence[Mapping[str, Any]], shots: int, embedder: str | None
    ) -> Module:
        """A copy in which each predictor has the rows that fit its fields."""
        student = with_settings(self._module.deepcopy())
        predictors = [p for p in student.predictors() if not isinstance(p, QueryModule)]
        each = ((p, as_demos(p.signature, rows, shots, embedder)) for p in predictors)
        fitting = [(predictor, demos) for predictor, demos in each if demos]
        if not fitting:
            raise OptionError(
                "No predictor of this module reads an input of the rows and writes an output that "
                "gold names. For a QueryModule, give gold to its query."
            )
        for predictor, demos in fitting:
            predictor.demos = demos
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
