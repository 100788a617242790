"""Runs a query or a DSPy module over examples, for evaluation and compilation alike."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, Protocol

from lmmagic import frameworks
from lmmagic.api.batches import run_rows
from lmmagic.api.execution import Execution
from lmmagic.api.queries import Query
from lmmagic.arguments import as_rows
from lmmagic.assertions.handlers import DEFAULT_RETRIES
from lmmagic.assertions.transcripts import transcript
from lmmagic.errors import AssertionFailed, ConstraintError, OptionError, SuggestionWarning
from lmmagic.trace import Result

# What counts against an example. Any other exception is a bug or an outage, and is raised.
FAILURES = (AssertionFailed, ConstraintError)
Demos = Mapping[str, Any]  # what one example teaches, by predictor
Metric = Callable[[Any, Any], Any]


@dataclass
class Trial:
    example: Any
    inputs: dict[str, Any]
    value: Any  # what the program gave
    outputs: dict[str, Any]
    result: Result
    error: Exception | None
    demos: Callable[[bool], Demos]  # with counterexamples, or without

    def score(self, metric: Metric) -> float:
        if self.error:
            return 0.0
        given = metric(self.example, self.value)
        if not isinstance(given, Real) and not hasattr(given, "__float__"):
            raise OptionError(f"A metric returns a number or a bool, not {given!r:.80}.")
        return float(given)


class Runnable(Protocol):
    def examples(self, rows: Any) -> list[Any]: ...

    def inputs(self, example: Any) -> dict[str, Any]: ...

    def run(self, examples: Sequence[Any], options: Mapping[str, Any]) -> list[Trial]: ...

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


def run_quietly(program: Runnable, examples: Sequence[Any], **options: Any) -> list[Trial]:
    """Failures are in the trials, and so are no warnings."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SuggestionWarning)
        warnings.filterwarnings("ignore", r"\d+ of \d+ rows", RuntimeWarning)
        return program.run(examples, {k: v for k, v in options.items() if v is not None})


class _QueryProgram:
    def __init__(self, query: Query) -> None:
        self._query = query

    def examples(self, rows: Any) -> list[Any]:
        is_dspy = isinstance(rows, list) and all(hasattr(row, "toDict") for row in rows)
        return list(rows if is_dspy else as_rows(rows))

    def inputs(self, example: Any) -> dict[str, Any]:
        return dict(example)

    def run(self, examples: Sequence[Any], options: Mapping[str, Any]) -> list[Trial]:
        query, executions = self._query, dict[int, Execution]()
        if "retries" not in {*query.options, *query.program.decoder_arguments}:
            options = {"retries": DEFAULT_RETRIES, **options}

        def start(row: Mapping[str, Any]) -> Execution:
            executions[id(row)] = query.start_row(options, row)
            return executions[id(row)]

        batch = run_rows(list(map(self.inputs, examples)), start, False)
        if batch.was_interrupted:
            raise KeyboardInterrupt
        trials, errors = [], batch.errors
        for index, (example, row) in enumerate(zip(examples, batch.rows, strict=True)):
            error = errors.get(index)
            if error and not isinstance(error, FAILURES):
                raise error
            result, demos = row.results[0], partial(_demos, executions[id(row.inputs)])
            value = None if error else batch[index]
            trials.append(Trial(example, row.inputs, value, result.variables, result, error, demos))
        return trials

    def taught(self, demos: Sequence[Demos]) -> Query:
        if not self._query.program.holes:
            raise OptionError("This query has no holes. Compile the module or query that it calls.")
        student = copy.copy(self._query)
        student.demos = [example["query"] for example in demos]
        return student


def _demos(execution: Execution, counterexamples: bool) -> Demos:
    return {"query": transcript(execution.branches[0], counterexamples)}
