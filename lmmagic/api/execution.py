"""One call of a query, from its options to its results."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from lmmagic.api import certificates, writers
from lmmagic.assertions import engine, retrier
from lmmagic.assertions.calls import CallResult
from lmmagic.assertions.demos import Demo
from lmmagic.assertions.handlers import Policy
from lmmagic.assertions.query_retries import QueryRetries
from lmmagic.assertions.repair import Repair
from lmmagic.assertions.transcripts import transcript
from lmmagic.constraints.subject import Finished
from lmmagic.decoding import settings
from lmmagic.decoding.scheduler import Predict, Task, drive
from lmmagic.decoding.shaping import turns
from lmmagic.decoding.shaping.examples import LabelledExamples
from lmmagic.errors import LMMagicError, OptionError, summary, warn_user
from lmmagic.models import registry
from lmmagic.runtime import stepping
from lmmagic.runtime.branch import Branch, Progress, Run
from lmmagic.runtime.decoders import decode
from lmmagic.runtime.interpreter import NO_VALUE, Interpreter
from lmmagic.runtime.scope import Scope
from lmmagic.trace import Result, cut_holes

POLICY_OPTIONS = ("retries", "repair", "handlers")
RUN_OPTIONS = ("model", *POLICY_OPTIONS, "output_writer", "certificate")
OPTIONS = (*RUN_OPTIONS, *settings.ARGUMENTS)


class Execution:
    """`options` win over the arguments and the model that the program names."""

    def __init__(self, name: str, scope: Scope, options: Mapping[str, Any]) -> None:
        self.name, self.scope = name, scope
        self.options = {key: value for key, value in options.items() if value is not None}
        self.observers: list[Callable[[Progress], None]] = []
        self.demos: Sequence[Demo] = ()
        self.examples: LabelledExamples | None = None
        self.answers: Mapping[str, Any] = {}  # to put in holes, in place of the model's
        self.instructions = ""  # an optimizer's
        self.repair: Repair | None = None  # from the assertions of the caller
        self.branches: list[Branch] = []
        self.run: Run | None = None
        self.results: list[Result] = []
        self.variables: dict[str, Any] = {}  # the program's own, from its first result

    @property
    def has_model(self) -> bool:
        return self.run is not None and self.run.has_model

    def task(self) -> Task[Any]:
        """Gives a result, a list of them, or what the program returns."""
        interpreter = Interpreter.started(self.scope)
        arguments = self.scope.program.decoder_arguments
        options = {key: interpreter.evaluate(value) for key, value in arguments.items()}
        options |= self.options
        root = self.prepare(interpreter, options)
        self.run = run = root.run
        try:
            branches = yield from run.metered(decode(root))
        except LMMagicError as error:
            error.result = self.trace_so_far(error)
            raise
        self.branches = branches
        self.results = [branch.result() for branch in branches]
        if run.has_model and run.server:
            self.results = [replace(result, score=None) for result in self.results]
        self.variables = branches[0].stack[0].interpreter.variables
        judged = map(QueryRetries.of, branches)
        retrier.warn([one for each in judged for one in engine.unmet(each.record, each.history)])
        self._warn_of_cuts(run)
        if run.decoding.thinking and not turns.has_open_reply(branches[0].segments):
            warn_user(
                "thinking did nothing, since no hole opens the assistant's turn. "
                'Write it as "{:user}...{:assistant}[ANSWER]".'
            )
        if isinstance(run.output_writer, writers.PrintingOutputWriter):
            run.output_writer.finish(self.results[0].prompt)
        values = [
            result if branch.returned is NO_VALUE else branch.returned
            for branch, result in zip(branches, self.results, strict=True)
        ]
        is_list = run.decoding.gives_list and bool(self.scope.program.holes)
        value = values if is_list else values[0]
        return certificates.issue(self.name, self.results, value, options.get("certificate"))

    def _warn_of_cuts(self, run: Run) -> None:
        cut = (hole.name for result in self.results for hole in cut_holes(result.holes))
        for name in () if retrier.is_quiet.get() else sorted(run.cut_unasked.intersection(cut)):
            warn_user(
                f"[{name}] was cut, since it ran out of tokens or kept repeating itself. To set "
                f"the limit yourself, add a stop or a bound such as len(TOKENS({name})) < 500."
            )

    def answer(self, caller: retrier.Retrier | None, predict: Predict | None = None) -> CallResult:
        """Run to the end, out of sight of the caller's assertions but at its expense."""
        outer = retrier.active.set(None)
        try:
            value = drive(self.task(), predict)
        finally:
            retrier.active.reset(outer)
            if caller and self.run:
                caller.shared.count(self.run.usage)
        last, branch = self.results[0].attempts[-1], self.branches[0]
        return CallResult(value, self.results[0].variables, self.finished, last.segments, branch)

    def prepare(self, interpreter: Interpreter, options: dict[str, Any]) -> Branch:
        program = self.scope.program
        policy = Policy(**{key: options[key] for key in POLICY_OPTIONS if key in options})
        retries = QueryRetries(policy, self.demos, self.repair, self.instructions)
        try:
            arguments = {k: v for k, v in options.items() if k not in RUN_OPTIONS}
            decoding = settings.decoding(program.decoder, arguments)
        except OptionError as error:
            for key, value in program.decoder_arguments.items():
                if key not in self.options and key in error.message.replace(".", " ").split():
                    error.location = value.location
            raise
        model = options.get("model")
        if model is None:
            model = interpreter.evaluate(program.model) if program.model else registry.active.get()
        writer = options.get("output_writer")
        observers = [*self.observers, *([writers.observer(writer)] if writer else [])]
        run = Run(
            model,
            decoding,
            observers,
            writer,
            self.answers,
            usage=retries.shared.usage,
            examples=self.examples,
        )
        return stepping.start(run, retries, interpreter)

    @property
    def finished(self) -> dict[str, Finished]:
        """The holes of the first result whose values are just as the model wrote them."""
        activation = self.branches[0].stack[0]
        holes = activation.finished.items()
        return {name: done for name, done in holes if done.stands_for(activation.values[name])}

    def demos_taught(self, counterexamples: bool) -> dict[str, Demo]:
        return {"query": transcript(self.branches[0], counterexamples)}

    def trace_so_far(self, error: BaseException | None = None) -> Result | None:
        """The run as it stands, with the hole that is being decoded."""
        result = error.result if isinstance(error, LMMagicError) else None
        if result is None and self.run and (progress := self.run.progress):
            open_hole = [progress.hole()] if progress.hole else []
            result = progress.branch.result(*open_hole, may_load=False)
        if result and error:
            result.error = summary(error)
        return result
