"""Runs a query or a DSPy module over examples, for evaluation and compilation alike."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Protocol

from lmmagic import frameworks
from lmmagic.api.batches import Demos, Finished, Outcome, run_examples
from lmmagic.api.checkpoints import Checkpoint, model_of
from lmmagic.api.examples import Example, examples_for
from lmmagic.api.queries import Query
from lmmagic.assertions import retrier
from lmmagic.assertions.handlers import DEFAULT_RETRIES
from lmmagic.errors import AssertionFailed, ConstraintError, OptionError
from lmmagic.tables.empty_cells import EmptyCell
from lmmagic.tables.rows import Row
from lmmagic.trace import Attempt, Result

FAILURES = (AssertionFailed, ConstraintError)
Metric = Callable[[Any, Any], Any]


@dataclass
class Trial:
    example: Example
    value: Any  # what the program gave
    outputs: dict[str, Any]
    result: Result
    error: Exception | None
    demos: Callable[[bool], Demos]  # with counterexamples, or without

    def score(self, metric: Metric) -> float:
        return 0.0 if self.error else score_of(metric, self.example.original, self.value)


def score_of(metric: Metric, example: Any, value: Any) -> float:
    given = metric(example, value)
    if not isinstance(given, Real) and not hasattr(given, "__float__"):
        raise OptionError(f"A metric returns a number or a bool, not {given!r:.80}.")
    return float(given)


class Runnable(Protocol):
    # The errors that count against the model. Any other is a bug, an outage or a faulty row.
    failures: tuple[type[Exception], ...]
    outputs: Sequence[str] | None  # None if they are known only once it has run

    def examples(
        self, rows: Any, hidden: Collection[Any] = (), options: Mapping[str, Any] | None = None
    ) -> list[Example]:
        """`hidden` columns hold gold, and `options` are those that the runs will get."""

    def load(self, options: Mapping[str, Any]) -> None:
        """Load its model."""

    def run(
        self,
        examples: Sequence[Example],
        options: Mapping[str, Any],
        finished: Finished,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        """Call `finished` for each example as it ends, in this thread."""

    def taught(self, demos: Sequence[Demos]) -> Any:
        """A copy of the program that has these demonstrations."""


def runnable(program: Any) -> Runnable:
    if isinstance(program, Query):
        return _QueryProgram(program)
    dspy = frameworks.if_imported("dspy")
    if not dspy or isinstance(program, type) or not hasattr(program, "named_predictors"):
        raise OptionError(f"The program is a query or a DSPy module, not {program!r:.80}.")
    module: Runnable = dspy.runnable(program)
    return module


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """An unmet suggestion is in the report, and so is no warning."""
    outer = retrier.is_quiet.set(True)
    try:
        yield
    finally:
        retrier.is_quiet.reset(outer)


def run_quietly(program: Runnable, examples: Sequence[Example], **options: Any) -> list[Trial]:
    """Failures and empty cells are in the trials. Any other error is raised."""
    trials: dict[int, Trial] = {}

    def finished(position: int, outcome: Outcome) -> None:
        example, error = examples[position], outcome.error
        if error and not isinstance(error, (*program.failures, EmptyCell)):
            raise error
        row, results = Row({}), outcome.results or [Result("", {}, [Attempt((), {})])]
        row.finish(outcome.value, results, repr(error) if error else None)
        trials[position] = Trial(
            example, outcome.value, row.outputs, results[0], error, outcome.demos
        )

    with quietly():
        program.run(examples, {k: v for k, v in options.items() if v is not None}, finished)
    return [trials[position] for position in range(len(examples))]


class _QueryProgram:
    failures: tuple[type[Exception], ...] = FAILURES

    def __init__(self, query: Query) -> None:
        self._query = query
        self.outputs: Sequence[str] | None = None if query.program.returns else query.program.holes

    def examples(
        self, rows: Any, hidden: Collection[Any] = (), options: Mapping[str, Any] | None = None
    ) -> list[Example]:
        return examples_for(self._query, rows, options or {}, hidden)

    def load(self, options: Mapping[str, Any]) -> None:
        model_of(self._query, options)

    def run(
        self,
        examples: Sequence[Example],
        options: Mapping[str, Any],
        finished: Finished,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        query = self._query
        if "retries" not in {*query.options, *query.program.decoder_arguments}:
            options = {"retries": DEFAULT_RETRIES, **options}
        run_examples(query, examples, options, finished, checkpoint)

    def taught(self, demos: Sequence[Demos]) -> Query:
        if not self._query.program.holes:
            raise OptionError("This query has no holes. Compile the module or query that it calls.")
        student = copy.copy(self._query)
        student.demos = [example["query"] for example in demos]
        return student
