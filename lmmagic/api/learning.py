"""`bootstrap(gold=...)`: the user's own labels become examples, and calibrate the options."""

from __future__ import annotations

import copy
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lmmagic.api.examples import Example
from lmmagic.api.queries import Query
from lmmagic.api.trials import FAILURES, Trial, quietly, run_quietly, runnable
from lmmagic.assertions.handlers import bypass
from lmmagic.constraints.shapes import shape_of
from lmmagic.decoding.scheduler import Task, drive, together
from lmmagic.decoding.shaping import calibration, labels, turns
from lmmagic.decoding.shaping.examples import Calibration, LabelledExamples, LabelledRun
from lmmagic.decoding.shaping.instructions import MOST_OPTIONS
from lmmagic.errors import ModelError, OptionError, summary, warn_user
from lmmagic.models.embedding import mean_pooled
from lmmagic.progress import text_progress
from lmmagic.reports import Compilation, ConsideredExample
from lmmagic.runtime.branch import Progress
from lmmagic.tables.empty_cells import EmptyCell
from lmmagic.tables.gold import Gold, expected_values, matches
from lmmagic.trace import Hole, Text

_AT_ONCE = 8
_MOST_CALIBRATED_ON = 48  # rows, each of which costs a run of the model
_MOST_COMPARED_ON = 12
_LEAST_EMBEDDED = 20  # rows: among fewer, there is too little to choose for a second model to pay
_NO_LABEL = "It has no label."


@dataclass
class _Labelled:
    example: Example
    answers: dict[str, Any]
    run: LabelledRun | None = None
    objection: str = _NO_LABEL
    options: dict[str, tuple[str, ...]] = field(default_factory=dict)  # that can be calibrated
    drafted: set[str] = field(default_factory=set)  # numbers, which the model would work out


def learn(
    program: Any, rows: Any, gold: Gold, shots: int, embedder: str | None, teacher: Any, seed: int
) -> Any:
    runner = runnable(program)
    examples = runner.examples(
        rows, hidden=list(gold.values()) if isinstance(gold, Mapping) else ()
    )
    holes = program.program.holes if isinstance(program, Query) else runner.outputs
    expected = expected_values(gold, holes, [example.record for example in examples])
    labelled = [_Labelled(e, _by_hole(some)) for e, some in zip(examples, expected, strict=True)]
    has_many_rows = len(labelled) >= _LEAST_EMBEDDED
    if not isinstance(program, Query):
        embedder = _loaded(embedder) if has_many_rows else None
        rows = [{**one.example.inputs, **one.answers} for one in labelled if one.answers]
        student = runner.labelled(rows, shots, embedder)  # type: ignore[attr-defined]
        return _reported(student, labelled, [bool(one.answers) for one in labelled], "")
    student = copy.copy(program)
    student.examples, student.demos = None, ()
    with quietly():
        drive(together((_run(student, one, teacher) for one in labelled if one.answers), _AT_ONCE))
    usable = [one for one in labelled if one.run]
    if not usable:
        reason = next((one.objection for one in labelled if one.answers), _NO_LABEL)
        raise OptionError(f"No row can be an example. The first: {reason}")
    has_many_options = any(map(labels.are_many_phrases, usable[0].options.values()))
    embedder = _loaded(embedder) if has_many_rows or has_many_options else None
    taught = LabelledExamples(tuple(one.run for one in usable if one.run), shots, embedder=embedder)
    random.Random(seed).shuffle(usable)
    remark = ""
    if _drafts_are_better(student, taught, usable[:_MOST_COMPARED_ON]):
        taught = replace(taught, shots=0)
        remark = "It is not shown: on these rows, the model did better working its answers out."
    fitted = _calibrations(student, taught, usable)
    student.examples = replace(taught, calibrations=fitted)
    return _reported(student, labelled, [bool(one.run) for one in labelled], remark)


def _loaded(embedder: str | None) -> str | None:
    """At once, so that it does not fail in every row."""
    try:
        return embedder if embedder and mean_pooled(embedder) else None
    except ModelError as error:
        raise ModelError(f"{error}\nWith embedder=None, rows are compared without it.") from None


def _by_hole(expected: Mapping[str, Any]) -> dict[str, Any]:
    """Paths such as "BILL.total" are gathered into records."""
    answers: dict[str, Any] = {}
    for path, value in expected.items():
        *parents, name = path.split(".")
        record = answers
        for parent in parents:
            record = record.setdefault(parent, {})
        record[name] = value
    return answers


def _run(query: Query, row: _Labelled, teacher: Any) -> Task[None]:
    """Run the program with the labels in their holes. The model writes only the other holes."""

    def observe(progress: Progress) -> None:
        if progress.found and (opened := progress.found[0]).spec.name in row.answers:
            shape = shape_of(opened.constraint, with_predicates=False)
            if shape and labels.can_rank(progress.branch.run, shape.options):
                row.options[opened.spec.name] = shape.options
            elif shape and opened.reply and shape.is_number:
                row.drafted.add(opened.spec.name)

    execution = query.start((), row.example.inputs)
    execution.options |= {"literal": True, "thinking": 0, "n": 1, "retries": 0}
    execution.options |= {"model": teacher} if teacher is not None else {}
    execution.answers = row.answers
    execution.observers.append(observe)
    try:
        yield from execution.task()
    except (*FAILURES, EmptyCell) as error:
        row.objection = summary(error)
        return
    segments = turns.split_system(execution.branches[0].segments)[1]
    holes = {index: segment for index, segment in enumerate(segments) if isinstance(segment, Hole)}
    known = [hole for hole in holes.values() if hole.name in row.answers]
    row.options |= {
        h.name: tuple(text for text, _ in h.distribution) for h in known if h.distribution
    }
    row.objection = "The program never reached the hole that it labels."
    if known:
        texts = tuple(Text("inserted", s.text) if isinstance(s, Hole) else s for s in segments)
        row.run = LabelledRun(texts, min(holes), {hole.name: hole.text.strip() for hole in known})


def _held_out(query: Query, examples: LabelledExamples, rows: Sequence[_Labelled]) -> list[Trial]:
    """Leave-one-out: each row runs with all the others as its examples."""
    student = copy.copy(query)
    student.examples = replace(examples, is_cross_validating=True)
    given, trials = [row.example for row in rows], list[Trial]()
    with text_progress(len(given), "row", "Trying the examples") as bar:
        for start in range(0, len(given), _AT_ONCE):
            some = given[start : start + _AT_ONCE]
            trials += run_quietly(runnable(student), some, retries=0, handlers=[bypass], n=1)
            bar.update(len(some))
    return trials


def _drafts_are_better(query: Query, examples: LabelledExamples, rows: Sequence[_Labelled]) -> bool:
    """Examples of bare numbers teach a model to skip the sums that lead to them."""

    def right(shots: int) -> int:
        trials = _held_out(query, replace(examples, shots=shots), rows)
        return sum(
            matches(trial.result.variables.get(hole), row.answers[hole])
            for row, trial in zip(rows, trials, strict=True)
            for hole in row.drafted
        )

    return any(row.drafted for row in rows) and right(0) > right(examples.shots)


def _calibrations(
    query: Query, examples: LabelledExamples, rows: Sequence[_Labelled]
) -> dict[str, Calibration]:
    """Only options that are the same in every row can have a bias."""
    fixed = {
        hole: options
        for hole, options in rows[0].options.items()
        if 1 < len(options) <= MOST_OPTIONS
        and all(row.options.get(hole, options) == options for row in rows)
    }
    rows = rows[:_MOST_CALIBRATED_ON] if fixed else ()
    neutral = replace(examples, calibrations=dict.fromkeys(fixed, Calibration()))
    trials = _held_out(query, neutral, rows) if rows else []
    others = replace(examples, is_cross_validating=True)
    fitted = {}
    for name, options in fixed.items():
        observed = [
            calibration.Observation(
                dict(hole.distribution),
                labels.likeness(row.run.segments[: row.run.first_hole], name, options, others),
                row.run.labels[name],
            )
            for row, trial in zip(rows, trials, strict=True)
            for hole in trial.result.holes
            if hole.name == name and hole.distribution and row.run and name in row.run.labels
        ]
        if observed:
            fitted[name] = calibration.fit(options, observed)
    return fitted


def _reported(student: Any, rows: Sequence[_Labelled], kept: Sequence[bool], remark: str) -> Any:
    used = remark or "It is shown to the model for the inputs that are most like it."
    reports = [
        ConsideredExample(
            row.example.inputs, row.answers, is_kept, used if is_kept else row.objection
        )
        for row, is_kept in zip(rows, kept, strict=True)
    ]
    student.compilation = Compilation(reports, [])
    if left := [report for report in reports if not report.kept and report.reason != _NO_LABEL]:
        message = f"{len(left)} of {len(rows)} rows cannot be examples. The first: {left[0].reason}"
        warn_user(f"{message}\n`.compilation` has every reason.")
    return student
