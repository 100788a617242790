"""Runs a branch's program up to the next hole that needs the model."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from functools import partial

from lmmagic import limits
from lmmagic.awaiting import settle
from lmmagic.constraints.constraint import Clause, Constraint
from lmmagic.constraints.hole_types import Typed
from lmmagic.constraints.setting import Setting
from lmmagic.constraints.subject import Finished
from lmmagic.errors import LMMagicError
from lmmagic.language.program import Checks, HoleSpec, Native, Prompt
from lmmagic.models import registry
from lmmagic.runtime import decorators, nested, opening
from lmmagic.runtime.activation import Activation, NestedCall
from lmmagic.runtime.branch import Branch, Progress, RetryHooks, Run
from lmmagic.runtime.interpreter import NO_VALUE, Interpreter
from lmmagic.runtime.opening import OpenHole
from lmmagic.runtime.replies import instructed
from lmmagic.runtime.scope import Scope
from lmmagic.trace import Hole

_TIMES_CAUGHT = 100  # after which a program that catches everything is left as it is


def start(run: Run, retries: RetryHooks, header: Interpreter) -> Branch:
    """The first branch of a run. `header` has run the prologue and the decoder's arguments."""
    _provide(run, header.scope)
    return Branch(run, retries, Interpreter(header.scope, retries.judging, header.variables))


def _provide(run: Run, scope: Scope) -> None:
    scope.provided.update(context=run.context, TOKENS=run.tokens)
    if writer := run.output_writer:
        scope.provided["input"] = lambda *arguments: settle(writer.input(*arguments))


def advance(branch: Branch) -> OpenHole | None:
    """None means that the program has ended."""
    branch.run.progress = Progress(branch)
    branch.activate()
    outer = registry.active.set(branch.run.model_choice)
    try:
        while not branch.has_ended:
            try:
                if opened := _step(branch, branch.stack[-1]):
                    return opened
            except (Exception, KeyboardInterrupt) as error:
                branch.throw(error)
        return None
    finally:
        registry.active.reset(outer)


def abandon(branches: Iterable[Branch], error: BaseException) -> None:
    """The run ends with this error. The branches that have not met it still leave their blocks."""
    signal = error if isinstance(error, KeyboardInterrupt) else GeneratorExit()
    for branch in branches:
        shown = branch.run.progress
        for _ in range(_TIMES_CAUGHT):
            if not branch.stack[0].interpreter.has_ended:
                with contextlib.suppress(BaseException):
                    branch.throw(signal)
                    advance(branch)
        branch.run.progress = shown


def _step(branch: Branch, activation: Activation) -> OpenHole | None:
    if activation.pending:
        part = activation.pending[0]
        if isinstance(part, HoleSpec):
            branch.reach(part)
            return _open_hole(branch, part)
        branch.segments += tuple(activation.texts(part))
        activation.pending = activation.pending[1:]
        return None
    activation.prompt = None
    event = activation.statement or activation.interpreter.advance()
    if isinstance(event, Native):
        activation.statement = event
        try:
            branch.retries.execute(branch, event)
        except BaseException as error:  # SystemExit too goes through the program's `finally`
            branch.throw(error)
    elif isinstance(event, Prompt):
        activation.begin(event)
        if event.where and not event.holes:
            opening.judge_earlier_holes(event.where, activation)
    elif isinstance(event, Checks):
        branch.retries.review(branch, event)
    elif activation.call:
        _leave_query(branch, activation.call)
    return None


def _open_hole(branch: Branch, spec: HoleSpec) -> OpenHole | None:
    """None if the hole needs no model: a decorator has filled it, or a nested query will."""
    activation, amend = branch.stack[-1], branch.retries.amend
    interpreter = activation.interpreter
    wrappers = tuple(decorators.as_decorator(interpreter.evaluate(d)) for d in spec.decorators)
    if given := decorators.given_value(wrappers, spec.name, branch.run.context):
        hole = Hole(spec.name, given[1], given[0], "given")
        branch.fill(wrappers, hole, Finished(hole.text, 0))
        return None
    opened = partial(
        OpenHole, branch.segments, spec=spec, decorators=wrappers, own_segments=branch.segments
    )
    if values := opening.distribution_values(spec, activation):
        return amend(
            branch, instructed(branch, opened(Constraint(spec.name, ()), distribution=values))
        )
    annotation = spec.annotation and nested.evaluate_annotation(spec.annotation, interpreter)
    wheres = opening.wheres_for(spec.name, activation)
    callee, node = nested.query_in(wheres, spec.name, interpreter)
    if callee := callee or (annotation if isinstance(annotation, Scope) else None):
        _enter_query(branch, callee, NestedCall(spec, len(branch.segments), node, wrappers))
        return None
    after_space = not branch.run.last_character(branch.segments).strip()

    def inherited(typed: Typed | None) -> list[Clause]:
        if not (call := activation.call):
            return []
        caller, written = nested.CallerWhere(call, branch.stack[-2]), branch.segments[call.start :]
        return caller.inherited(interpreter.program, spec.name, written, typed, after_space)

    may_restate, upcoming = not branch.run.decoding.literal, activation.pending[:2]
    setting = Setting(branch.segments, interpreter.lookup, may_restate, upcoming)
    constraint = opening.build_constraint(spec, annotation, wheres, after_space, setting, inherited)
    branch.note(where=tuple(constraint.clauses))
    return amend(branch, instructed(branch, opened(constraint, billed=branch.billed)))


def _enter_query(branch: Branch, scope: Scope, call: NestedCall) -> None:
    if len(branch.stack) > limits.NESTED_QUERIES:
        raise LMMagicError(f"Queries are nested more than {limits.NESTED_QUERIES} deep.")
    _provide(branch.run, scope)
    branch.stack.append(Activation(Interpreter.started(scope, branch.retries.judging), call))


def _leave_query(branch: Branch, call: NestedCall) -> None:
    """Give the caller's hole what the query returned, or else all the text that it wrote."""
    returned = branch.stack.pop().interpreter.returned
    if branch.distribution_variable not in branch.stack[-1].values:
        branch.distribution_variable = None
    before, written = branch.segments[: call.start], branch.segments[call.start :]
    whole = branch.run.text(branch.segments)[len(branch.run.text(before)) :]
    is_whole_text = returned is NO_VALUE
    given = whole if is_whole_text else returned
    text = given if isinstance(given, str) else None
    holes = (segment for segment in written if isinstance(segment, Hole))
    sources = [hole for hole in holes if hole.value is given or hole.text.strip() == text]
    tokens = nested.generated(written if is_whole_text else sources[-1:] or written)
    value, text = nested.CallerWhere(call, branch.stack[-1]).accept(given, tokens)
    judged = Finished(text, tokens)
    if is_whole_text and text == whole and not call.decorators:
        branch.assign(call.spec.name, value, judged)
    else:
        branch.segments = before
        hole = Hole(call.spec.name, text, value, "given", tokens=tokens, inner=written)
        branch.fill(call.decorators, hole, judged)
