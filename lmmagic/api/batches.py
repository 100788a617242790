"""Runs a query over many rows at once."""

from __future__ import annotations

import importlib
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from lmmagic.api.execution import Execution
from lmmagic.arguments import as_rows
from lmmagic.decoding.scheduler import Task, drive, together
from lmmagic.errors import LMMagicError, ModelError, OptionError, UnknownNameError, summary
from lmmagic.runtime.decoders import WIDTH
from lmmagic.trace import Result, Row


class Interrupted(LMMagicError):
    """Stands in the place of a row that an interrupt kept from finishing."""


class Batch(list[Any]):
    """For each row, in order: what the query gave for it, or the exception that it raised."""

    def __init__(self, inputs: list[Mapping[str, Any]]) -> None:
        super().__init__(Interrupted("The batch was interrupted before this row.") for _ in inputs)
        self.rows = [Row(dict(row)) for row in inputs]
        self.variables: dict[str, Any] = {}  # the program's own, from the first row that passed
        self.was_interrupted = False

    @property
    def errors(self) -> dict[int, Exception]:
        return {i: self[i] for i, row in enumerate(self.rows) if row.error or not row.results}

    def _repr_html_(self) -> str:
        # Looked up by name, so that this module stays below the views.
        return str(importlib.import_module("lmmagic.views.reports").render_rows(self.rows))

    def to_pandas(self) -> Any:
        """One row of inputs, holes and `error` for each row."""
        import pandas

        errors = self.errors
        records = []
        for index, (row, value) in enumerate(zip(self.rows, self, strict=True)):
            first = value[0] if isinstance(value, list) and row.results[:1] == value[:1] else value
            outputs = first.variables if isinstance(first, Result) else {"value": value}
            records.append({**row.inputs, **({} if index in errors else outputs)})
        frame = pandas.DataFrame(records, index=range(len(records)))
        column = "run error" if "error" in frame else "error"
        frame[column] = [str(errors[i]) if i in errors else None for i in range(len(frame))]
        return frame


class _Empty(float):
    """What pandas makes of an empty cell. A model would answer the text "nan" without a word."""

    column = ""

    def __str__(self) -> str:
        raise LMMagicError(f"{self.column} is empty in this row. Fill it, or test for it.")


def marked(column: str, value: Any) -> Any:
    if not (isinstance(value, float) and math.isnan(value)):
        return value
    empty = _Empty(value)
    empty.column = column
    return empty


def run_rows(
    rows: Any,
    start: Callable[[Mapping[str, Any]], Execution],
    progress: bool,
    on_row: Callable[[Batch], None] | None = None,
) -> Batch:
    from tqdm import tqdm  # its text form: a widget bar would be saved with the notebook

    batch = Batch(as_rows(rows))
    _require_inputs(batch, start)
    first_passed = len(batch)

    def one(index: int, row: Row) -> Task[None]:
        nonlocal first_passed
        execution = None
        try:
            execution = start(row.inputs)
            batch[index] = yield from execution.task()
        except Exception as error:
            if _concerns_every_row(error, execution):
                raise
            trace = execution and execution.trace_so_far(error)
            batch[index], row.results = error, [trace] if trace else []
            row.error = summary(error)
        else:
            row.results = execution.results
            if index < first_passed:
                first_passed, batch.variables = index, execution.variables
        bar.update()
        if on_row:
            on_row(batch)

    with tqdm(total=len(batch), unit="row", disable=not progress, delay=0.5, leave=False) as bar:
        try:
            drive(together((one(index, row) for index, row in enumerate(batch.rows)), WIDTH))
        except KeyboardInterrupt:
            batch.was_interrupted = True
    if errors := batch.errors:
        index, error = next(iter(errors.items()))
        message = f"{len(errors)} of {len(batch)} rows have no result. Row {index}: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return batch


def _concerns_every_row(error: Exception, execution: Execution | None) -> bool:
    """A model or an option at fault, unless the program may have taken it from the row."""
    if execution is None or execution.has_model:
        return execution is None and isinstance(error, OptionError)
    program = execution.scope.program
    written = [program.model, *program.decoder_arguments.values()]
    return isinstance(error, ModelError | OptionError) and not any(e and e.names for e in written)


def _require_inputs(batch: Batch, start: Callable[[Mapping[str, Any]], Execution]) -> None:
    """A name that no row has is the caller's mistake, not a row's."""
    every_column = {name: value for row in batch.rows for name, value in row.inputs.items()}
    if batch.rows:
        try:
            start(every_column).scope.require_inputs()
        except UnknownNameError as error:
            error.message += f" The rows have: {', '.join(map(str, every_column))}."
            raise
