"""Takes a branch from one hole to the next."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from lmmagic.awaiting import settle
from lmmagic.constraints.atoms import Shape
from lmmagic.constraints.conditions import Stop
from lmmagic.constraints.hole_types import Typed
from lmmagic.constraints.subject import Finished
from lmmagic.decoding.cursor import Cursor
from lmmagic.decoding.filling import fill, token_writer
from lmmagic.decoding.local import LocalWriter
from lmmagic.decoding.option_scoring import score_options
from lmmagic.decoding.scheduler import Needs, Task, drive
from lmmagic.decoding.scoring import score_values
from lmmagic.decoding.writer import Filled, Writer
from lmmagic.language.code import Expression
from lmmagic.runtime.branch import Branch, Progress
from lmmagic.runtime.decorators import LMQLDecorator, as_decorator, post
from lmmagic.runtime.opening import OpenHole
from lmmagic.runtime.stepping import advance
from lmmagic.trace import Hole, Text

T = TypeVar("T")


def next_hole(branch: Branch) -> Task[OpenHole | None]:
    """Run the program to a hole that a model must write, or to its end."""
    if reopened := branch.reopened:
        branch.reopened = None
        return reopened
    while (opened := advance(branch)) and opened.distribution:
        try:
            yield from as_branch(branch, _distribute(branch, opened))
        except (Exception, KeyboardInterrupt) as error:
            branch.throw(error)
    return opened


def open_writer(branch: Branch, opened: OpenHole) -> LocalWriter:
    return token_writer(branch.run, opened, partial(_report, branch, opened))


def run_to_end(
    branch: Branch, opened: OpenHole | None, random: np.random.Generator
) -> Task[Branch]:
    while opened:
        try:
            yield from _fill(branch, opened, random)
        except (Exception, KeyboardInterrupt) as error:
            branch.throw(error)
        opened = yield from next_hole(branch)
    return branch


def _fill(branch: Branch, opened: OpenHole, random: np.random.Generator) -> Task[None]:
    watch = partial(_report, branch, opened)
    filled = yield from as_branch(branch, fill(branch.run, opened, random, watch))
    commit(branch, opened, filled)


def as_branch(branch: Branch, task: Task[T]) -> Task[T]:
    """The task, during which validators and decorators read this branch's variables."""
    if any(activation.interpreter.holds_lock for activation in branch.stack):
        branch.activate()  # alone, since another row or sample that wants the lock would hang
        return drive(branch.run.counted(task))
    resume: Callable[[], Needs] = task.__next__
    while True:
        branch.activate()
        try:
            needs = resume()
        except StopIteration as finished:
            result: T = finished.value
            return result
        try:
            resume = partial(task.send, (yield needs))
        except BaseException as error:
            resume = partial(task.throw, error)


def commit(branch: Branch, opened: OpenHole, filled: Filled) -> None:
    """Give the value to `branch`: the one that opened the hole, or a fork of it."""
    branch.billed = filled.billed
    if not filled.restatement:  # before the score, since exploring forks here to choose again
        branch.run.report(Progress(branch, found=(opened, filled)))
    branch.score = branch.score.with_hole(filled.cursor.logprob, len(filled.hole.steps))
    if again := filled.restatement:
        added = Text("added", filled.hole.text + again.request, again.note)
        branch.segments += (added,)
        branch.reopened = replace(
            opened,
            segments=(*opened.segments, added),
            constraint=again.constraint,
            billed=filled.billed,
            fallback=None,
            notes=(*filled.hole.notes, again.note),
        )
        return
    # A method, as in `[@log.append X]`, is bound to the list of the branch that opened the hole.
    evaluate = branch.stack[-1].interpreter.evaluate
    decorators = tuple(
        as_decorator(evaluate(written)) if _is_method(written, decorator) else decorator
        for written, decorator in zip(opened.spec.decorators, opened.decorators, strict=False)
    )
    hole = replace(filled.hole, notes=(*filled.hole.notes, *_ran_on(branch, opened, filled.hole)))
    branch.fill(decorators, hole, filled.judged)


def _ran_on(branch: Branch, opened: OpenHole, hole: Hole) -> Iterator[str]:
    """A note, if free text went past what its string has after it, such as a closing fence."""
    following = next(iter(branch.stack[-1].pending), None)
    is_free = not any(isinstance(atom, Stop | Shape | Typed) for atom in opened.constraint.atoms)
    if is_free and isinstance(following, Text) and following.kind == "template":
        phrase = following.text.strip().partition("\n")[0] or following.text[:1]
        if phrase != " " and phrase in hole.text.strip()[1:]:
            yield (
                f"The model wrote on past {phrase!r}, since the text after a hole does not end it. "
                f"To end it there, add: where STOPS_BEFORE({hole.name}, {phrase!r})"
            )


def _is_method(written: Expression, decorator: LMQLDecorator) -> bool:
    return isinstance(written.node, ast.Attribute) and isinstance(decorator, post)


def _report(branch: Branch, opened: OpenHole, writer: Writer, cursor: Cursor) -> None:
    text, hole = writer.certain(cursor), partial(writer.traced, cursor)
    branch.run.report(Progress(branch, opened.spec.name, text, hole))
    for decorator in opened.decorators:
        settle(decorator.stream(cursor.text, branch.run.context))


def _distribute(branch: Branch, opened: OpenHole) -> Task[None]:
    name, values = opened.spec.name, opened.distribution
    if agg := branch.run.decoding.agg:
        scores = (yield from score_values(branch.run, opened.segments, values)).scores(agg)
    else:
        scores = yield from score_options(branch.run, opened.segments, [[str(v)] for v in values])
    best, logprobs = values[scores.argmax()], (scores - np.logaddexp.reduce(scores)).tolist()
    shares = np.exp(logprobs).tolist()
    shown = tuple(zip(map(str, values), shares, strict=True))
    hole = Hole(name, str(best), best, "distribution", distribution=shown)
    branch.fill(opened.decorators, hole, Finished(hole.text, 0))
    branch.distribution_variable = name
    variables = branch.stack[-1].values
    variables[f"P({name})"] = list(zip(values, shares, strict=True))
    variables[f"log P({name})"] = list(zip(values, logprobs, strict=True))
