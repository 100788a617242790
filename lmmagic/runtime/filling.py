"""Takes a branch from one hole to the next."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from lmmagic.awaiting import settle
from lmmagic.constraints.atoms import Shape
from lmmagic.constraints.conditions import Stop
from lmmagic.constraints.hole_types import Typed
from lmmagic.constraints.subject import Finished
from lmmagic.decoding.cursor import Cursor
from lmmagic.decoding.filling import token_writer
from lmmagic.decoding.local import LocalWriter
from lmmagic.decoding.option_scoring import score_options
from lmmagic.decoding.scheduler import Needs, Resume, Task, drive, relayed
from lmmagic.decoding.scoring import score_values
from lmmagic.decoding.shaping.additions import closing
from lmmagic.decoding.shaping.answers import answered, option_for
from lmmagic.decoding.shaping.labels import Ranked, is_calibrated, normalised, rank
from lmmagic.decoding.shaping.values import fill_shaped
from lmmagic.decoding.writer import Filled, Writer
from lmmagic.errors import ConstraintError
from lmmagic.language.code import Expression
from lmmagic.runtime.branch import Branch, Progress, Run
from lmmagic.runtime.decorators import LMQLDecorator, as_decorator, post
from lmmagic.runtime.opening import OpenHole
from lmmagic.runtime.replies import begun, with_draft
from lmmagic.runtime.stepping import advance
from lmmagic.trace import Hole, Text

T = TypeVar("T")


def next_hole(branch: Branch) -> Task[OpenHole | None]:
    """Run the program to a hole that a model must write, or to its end."""
    if reopened := branch.reopened:
        branch.reopened = None
        return reopened
    while (opened := advance(branch)) and (opened.distribution or _is_answered(branch, opened)):
        try:
            if opened.distribution:
                yield from as_branch(branch, _distribute(branch, opened))
            else:
                answer = branch.run.answers[opened.spec.name]
                commit(branch, opened, answered(branch.run, opened, answer))
        except (Exception, KeyboardInterrupt) as error:
            branch.throw(error)
    return opened


def _is_answered(branch: Branch, opened: OpenHole) -> bool:
    return opened.spec.name in branch.run.answers and len(branch.stack) == 1


def open_writer(branch: Branch, opened: OpenHole) -> LocalWriter:
    return token_writer(branch.run, opened, partial(_report, branch, opened))


def run_to_end(
    branch: Branch, opened: OpenHole | None, random: np.random.Generator
) -> Task[Branch]:
    while opened:
        try:
            for lock in branch.locks:
                lock.retake()
            yield from _fill(branch, opened, random)
        except (Exception, KeyboardInterrupt) as error:
            branch.throw(error)
        opened = yield from next_hole(branch)
    return branch


def _fill(branch: Branch, opened: OpenHole, random: np.random.Generator) -> Task[None]:
    run, watch = branch.run, partial(_report, branch, opened)
    opened = yield from as_branch(branch, begun(branch, opened, random))
    task = fill_shaped(run, opened, opened.reply, random, watch)
    commit(branch, opened, (yield from as_branch(branch, task)))


def as_branch(branch: Branch, task: Task[T]) -> Task[T]:
    """The task, during which validators and decorators read this branch's variables."""
    if branch.locks:
        branch.activate()  # alone, since another row or sample that wants the lock would hang
        return drive(branch.run.counted(task))

    def activated(resume: Resume, given: Any) -> Needs:
        branch.activate()
        return resume(given)

    return (yield from relayed(task, activated))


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
            reply=opened.reply and replace(opened.reply, answer=None),
        )
        return
    # A method, as in `[@log.append X]`, is bound to the list of the branch that opened the hole.
    evaluate = branch.stack[-1].interpreter.evaluate
    decorators = tuple(
        as_decorator(evaluate(written)) if _is_method(written, decorator) else decorator
        for written, decorator in zip(opened.spec.decorators, opened.decorators, strict=False)
    )
    hole = replace(filled.hole, notes=(*filled.hole.notes, *_ran_on(branch, opened, filled.hole)))
    branch.fill(decorators, with_draft(hole, opened.reply), filled.judged)
    branch.segments += closing(branch.run, opened.reply) if opened.reply else ()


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
    texts = [str(value) for value in values]
    if _is_answered(branch, opened):
        if (text := option_for(texts, branch.run.answers[name])) not in texts:
            raise ConstraintError(f"Its label, {text!r:.200}, is not in the distribution.")
        ranked = Ranked(np.array([0 if one == text else -np.inf for one in texts]))
    else:
        opened = yield from begun(branch, opened, np.random.default_rng(branch.run.decoding.seed))
        ranked = yield from _ranked(branch.run, opened, texts)
    best, logprobs = values[ranked.logprobs.argmax()], ranked.logprobs.tolist()
    shares = np.exp(logprobs).tolist()
    shown = tuple(zip(texts, shares, strict=True))
    hole = Hole(name, str(best), best, "distribution", notes=ranked.notes, distribution=shown)
    branch.fill(opened.decorators, with_draft(hole, opened.reply), Finished(hole.text, 0))
    branch.distribution_variable = name
    variables = branch.stack[-1].values
    variables[f"P({name})"] = list(zip(values, shares, strict=True))
    variables[f"log P({name})"] = list(zip(values, logprobs, strict=True))


def _ranked(run: Run, opened: OpenHole, texts: list[str]) -> Task[Ranked]:
    reply = opened.reply
    if agg := run.decoding.agg:
        scores = (yield from score_values(run, opened.segments, texts)).scores(agg)
    elif (reply and reply.shape) or is_calibrated(run, opened):
        return (yield from rank(run, opened, texts, True, bool(reply and reply.draft)))
    else:
        scores = yield from score_options(run, opened.segments, [[text] for text in texts])
    return Ranked(normalised(scores))
