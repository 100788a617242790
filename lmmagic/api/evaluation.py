"""`lmmagic.evaluate`: runs programs over rows, and judges each row by its gold or a metric."""

from __future__ import annotations

import contextvars
import math
import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from lmmagic.api.batches import Outcome, columns_read, fill, warn_of_errors
from lmmagic.api.examples import Example, frame_of
from lmmagic.api.trials import Metric, Runnable, quietly, runnable, score_of
from lmmagic.errors import OptionError, did_you_mean, summary, warn_user
from lmmagic.tables import progress as shown
from lmmagic.tables.comparisons import Comparison, by_name
from lmmagic.tables.evaluations import Evaluation
from lmmagic.tables.gold import AmbiguousGold, Gold, expected_values, marks, value_at
from lmmagic.tables.rows import Row
from lmmagic.tables.table import Heading

_PATIENCE = 20  # rows that may fail to be judged before any has been


def evaluate(
    program: Any,
    rows: Any,
    metric: Metric | None = None,
    *,
    gold: Gold | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = True,
    **options: Any,
) -> Any:
    """Run a query or a DSPy module on dicts, a DataFrame or `dspy.Example`s, and score each row.

    `gold={"HOLE": "column"}` names the right values, or `metric(example, output)` gives a score.
    A dict or a list of programs gives a comparison. Other options go to the runs.
    """
    if metric is not None and not callable(metric):
        raise OptionError(f"A metric is a function, not {metric!r:.60}. Did you mean gold=?")
    is_comparison = isinstance(program, Mapping | list | tuple)
    programs = by_name(program if is_comparison else [program])
    if not programs:
        raise OptionError("There are no programs to compare.")
    rows = rows if hasattr(rows, "__len__") or not hasattr(rows, "__iter__") else list(rows)
    given = {name: value for name, value in options.items() if value is not None}
    # Every program is checked against the rows before the first one runs.
    judges = [_Judge(n, runnable(p), rows, metric, gold, given) for n, p in programs.items()]
    evaluations = {}
    for judge in judges:
        if len(judges) > 1:  # or the first one's time would include the loading
            judge.runner.load(given)
        evaluation = judge.run(shown.viewers[-1] if progress else shown.unseen, checkpoint)
        evaluations[evaluation.name] = evaluation
        if evaluation.was_interrupted:
            break
    return Comparison(evaluations) if is_comparison else evaluation


class _Judge:
    def __init__(
        self,
        name: str,
        runner: Runnable,
        rows: Any,
        metric: Metric | None,
        gold: Gold | None,
        options: Mapping[str, Any],
    ) -> None:
        self.runner, self._metric, self._options = runner, metric, options
        hidden = list(gold.values()) if isinstance(gold, Mapping) else []
        self._examples: list[Example] = runner.examples(rows, hidden, options)
        if not self._examples:
            raise OptionError("There are no rows to evaluate.")
        records = [example.record for example in self._examples]
        expected = [] if gold is None else expected_values(gold, runner.outputs, records)
        table = [Row(record) for record in records]
        for row, values in zip(table, expected, strict=False):
            row.expected = values
        heading = Heading(name, list(runner.outputs or ()), columns_read(self._examples))
        heading.gold = dict(gold or {})
        heading.metric = getattr(metric, "__name__", type(metric).__name__) if metric else ""
        self._evaluation = Evaluation(table, frame_of(rows), heading)
        self._context = contextvars.copy_context()  # a metric's own model calls are not the run's
        self._surprises: dict[int, Exception] = {}  # errors that are no verdict on the model
        self._misjudged = self._judged = 0

    def run(self, viewer: shown.Viewer, checkpoint: str | os.PathLike[str] | None) -> Evaluation:
        evaluation, run = self._evaluation, partial(self.runner.run, self._examples, self._options)
        with quietly():
            fill(evaluation, run, self._judge, viewer, checkpoint)
        evaluation.settle()
        rows = evaluation.rows
        if len(self._surprises) == len(rows) or (self._misjudged and not self._judged):
            raise self._surprises[max(self._surprises)]
        unfinished = {p: "Interrupted." for p, row in enumerate(rows) if not row.is_finished}
        warn_of_errors(evaluation, unfinished | {p: rows[p].error for p in self._surprises})
        if remarks := [row.remark for row in rows if row.remark]:
            warn_user(f"{len(remarks):,} of {len(rows):,} rows have no score. {remarks[0]}")
        return evaluation

    def _judge(self, position: int, outcome: Outcome) -> None:
        row = self._evaluation.rows[position]
        if outcome.error and not isinstance(outcome.error, self.runner.failures):
            self._surprises[position] = outcome.error
        if not row.error:
            try:
                self._mark(row, self._examples[position])
                self._judged += 1
            except AmbiguousGold as error:
                row.marks, row.remark = {}, error.message
                self._judged += 1
            except Exception as error:
                self._surprises[position], self._misjudged = error, self._misjudged + 1
                row.error = f"Scoring raised {summary(error)}"
                if self._misjudged >= _PATIENCE and not self._judged:
                    raise
        if row.error and (row.expected or self._metric):
            row.marks, row.score, row.right = dict.fromkeys(row.expected, False), 0.0, False

    def _mark(self, row: Row, example: Example) -> None:
        for path, expected in row.expected.items():
            hole = path.partition(".")[0]
            if self.runner.outputs is None and hole not in row.outputs:
                hint = did_you_mean(hole, row.outputs) or f" It gave: {', '.join(row.outputs)}."
                raise OptionError(f"gold names {hole}, and the program gave no such output.{hint}")
            row.marks |= marks(path, value_at(row.outputs, path), expected)
        if self._metric:
            score = self._context.run(score_of, self._metric, example.original, row.value)
            if not math.isfinite(score):
                raise OptionError(f"A metric returns a finite number, not {score}.")
            row.score, row.right = score, score == 1
        elif row.marks:
            row.right = all(row.marks.values())
            row.score = float(row.right)
