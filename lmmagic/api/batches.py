"""Runs a query over many rows at once."""

from __future__ import annotations

import contextlib
import contextvars
import os
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from lmmagic.api import files_read
from lmmagic.api.checkpoints import Checkpoint
from lmmagic.api.examples import Example, Mappable, examples_for, frame_of, start
from lmmagic.api.execution import Execution
from lmmagic.decoding.scheduler import Task, drive, relayed, together
from lmmagic.errors import (
    AssertionFailed,
    ConstraintError,
    ModelError,
    OptionError,
    summary,
    warn_user,
)
from lmmagic.interrupts import uninterrupted
from lmmagic.runtime.decoders import WIDTH
from lmmagic.tables import empty_cells
from lmmagic.tables.codec import Unrestorable
from lmmagic.tables.progress import TableProgress, Viewer
from lmmagic.tables.rows import Row
from lmmagic.tables.table import Batch, Heading, Table
from lmmagic.tables.values import is_missing
from lmmagic.trace import Result

Demos = Mapping[str, Any]  # what one example teaches, by predictor


@dataclass
class Outcome:
    """How one row's run ended."""

    value: Any
    results: list[Result]
    error: Exception | None = None
    demos: Callable[[bool], Demos] = lambda counterexamples: {}
    variables: Mapping[str, Any] | None = None  # all of a query's own, unless the row was reused
    reused: bool = False


Finished = Callable[[int, Outcome], None]


def map_rows(
    query: Mappable,
    rows: Any,
    keywords: Mapping[str, Any],
    viewer: Viewer,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Batch:
    examples = examples_for(query, rows, keywords)
    heading = Heading(query.__name__, list(query.program.holes), columns_read(examples))
    batch = Batch([Row(example.record) for example in examples], frame_of(rows), heading)
    first_passed = len(batch)

    def keep(position: int, outcome: Outcome) -> None:
        nonlocal first_passed
        batch[position] = outcome.error or outcome.value
        if not outcome.error and position < first_passed:
            first_passed = position
            batch.variables = dict(outcome.variables or outcome.results[0].variables)

    fill(batch, partial(run_examples, query, examples, keywords), keep, viewer, checkpoint)
    return batch


def columns_read(examples: Sequence[Example]) -> list[Any]:
    return list(examples[0].columns.values()) if examples else []


def fill(
    table: Table,
    run: Callable[[Finished, Checkpoint | None], None],
    judge: Finished,
    viewer: Viewer,
    path: str | os.PathLike[str] | None,
) -> None:
    """Whatever stops the run, the table keeps the rows that have finished."""
    progress, checkpoint = TableProgress(table), None if path is None else Checkpoint(path)

    def record(position: int, outcome: Outcome) -> None:
        row, error = table.rows[position], outcome.error
        cause = _cause(error, row, table.heading.read) if error else None
        try:
            row.finish(outcome.value, outcome.results, cause)
            row.reused = outcome.reused
            judge(position, outcome)
        except KeyboardInterrupt:  # half judged, it would pass for a row that has no gold
            table.rows[position] = Row(row.inputs)
            raise

    def finished(position: int, outcome: Outcome) -> None:
        record(position, outcome)
        progress.count(position)
        watch()

    with viewer(progress) as watch:
        try:
            run(finished, checkpoint)
        except KeyboardInterrupt:
            table.heading.was_interrupted = True
        except Exception as error:  # such as a MemoryError in a pass that many rows shared
            if all(row.error or not row.samples for row in table.rows):
                raise
            for position in [p for p, row in enumerate(table.rows) if not row.is_finished]:
                record(position, Outcome(None, [], error))
    table.heading.seconds = progress.seconds
    table.heading.notes += checkpoint.notes if checkpoint else []


def _cause(error: Exception, row: Row, read: Sequence[Any]) -> str:
    """Python's own message, such as "'float' has no attribute 'strip'", names no column."""
    empty = [str(name) for name in read if is_missing(row.inputs.get(name, ""))]
    if not empty or isinstance(error, empty_cells.EmptyCell):
        return summary(error)
    return f"{summary(error)} (empty in this row: {', '.join(empty)})"


def warn_of_errors(table: Table, errors: Mapping[int, object]) -> None:
    if errors:
        position, error = min(errors.items(), key=lambda item: item[0])
        count = f"{len(errors):,} of {len(table.rows):,} rows have no result."
        warn_user(f"{count} Row {table.labels[position]}: {error}")


def run_examples(
    query: Mappable,
    examples: Sequence[Example],
    keywords: Mapping[str, Any],
    finished: Finished,
    checkpoint: Checkpoint | None = None,
) -> None:
    """Calls `finished` for each row as it ends. A mistake that concerns every row is raised."""
    has_passed = False

    def outcome_of(position: int, read: files_read.Stamps | None = None) -> Task[Outcome]:
        execution = None
        try:
            execution = start(query, keywords, examples[position])
            cells = empty_cells.Cells(examples[position].inputs, query.program.source.text)
            # Rows take turns in one thread, and must not see each other's context variables.
            context = contextvars.copy_context()
            context.run(empty_cells.running.set, cells)
            context.run(files_read.stamps.set, read)
            value = yield from relayed(execution.task(), context.run)
        except Exception as error:
            if not has_passed and _concerns_every_row(error, execution):
                raise
            trace = execution and execution.trace_so_far(error)
            if isinstance(error, AssertionFailed | ConstraintError):
                traceback.clear_frames(error.__traceback__)  # or it keeps its decoder alive
            return Outcome(None, [trace] if trace else [], error)
        return Outcome(value, execution.results, None, execution.demos_taught, execution.variables)

    def one(position: int) -> Task[None]:
        nonlocal has_passed
        read: files_read.Stamps = {}
        outcome = yield from outcome_of(position, read if checkpoint else files_read.stamps.get())
        has_passed |= not outcome.error
        if checkpoint and not outcome.error:
            with uninterrupted():
                checkpoint.keep(position, outcome.value, outcome.results, read)
        finished(position, outcome)

    with checkpoint.opened(query, keywords, examples) if checkpoint else contextlib.nullcontext():
        left: Iterable[int] = range(len(examples))
        if checkpoint:
            left = _not_restored(checkpoint, left, lambda p: drive(outcome_of(p)), finished)
        drive(together(map(one, left), WIDTH))


def _not_restored(
    checkpoint: Checkpoint,
    positions: Iterable[int],
    run: Callable[[int], Outcome],
    finished: Finished,
) -> list[int]:
    """A class that the program itself defines exists only once a row has run, so one is run."""
    left, unknown = [], set()
    for position in positions:
        row = None
        for _ in range(2):
            try:
                row = checkpoint.restored(position)
                break
            except Unrestorable as error:
                if str(error) not in unknown:
                    unknown.add(str(error))
                    outcome = run(position)
                    checkpoint.encoded(outcome.value, outcome.results)
        if row:
            finished(position, Outcome(row.value, row.results, reused=True))
        else:
            left.append(position)
    return left


def _concerns_every_row(error: Exception, execution: Execution | None) -> bool:
    """A model or an option at fault, unless the program may have taken it from the row."""
    if execution is None or execution.has_model:
        return execution is None and isinstance(error, OptionError)
    program = execution.scope.program
    written = [program.model, *program.decoder_arguments.values()]
    return isinstance(error, ModelError | OptionError) and not any(e and e.names for e in written)
