"""A suspended program with its prompt so far. Samples, beams and retries are all branches."""

from __future__ import annotations

import copy
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from lmmagic.awaiting import settle
from lmmagic.constraints.constraint import Clause
from lmmagic.constraints.subject import Finished
from lmmagic.errors import LMMagicError, QuerySyntaxError
from lmmagic.language.names import distribution_not_last
from lmmagic.language.program import Checks, HoleSpec, Native, Prompt
from lmmagic.models import registry
from lmmagic.models.protocol import Tokens
from lmmagic.runtime import decorators, nested, opening, reaching
from lmmagic.runtime.activation import Activation
from lmmagic.runtime.context import Context
from lmmagic.runtime.interpreter import NO_VALUE, Interpreter
from lmmagic.runtime.opening import OpenHole
from lmmagic.runtime.run import Progress, Run
from lmmagic.runtime.scope import Scope
from lmmagic.trace import Attempt, Hole, Result, Segment


@dataclass(frozen=True)
class Checkpoint:
    """The branch as it stood just before a hole, or before a statement that called a model."""

    number: int  # holes and calls are numbered from 1, in the order in which they are reached
    spec: HoleSpec | None
    branch: Branch
    where: tuple[Clause, ...] = ()
    value: Any = NO_VALUE  # what the hole then came to
    done: Finished | None = None  # and its text, unless a decorator changed the value

    @property
    def site(self) -> tuple[HoleSpec | None, int]:
        """Names the same hole in the same turn of a loop, across attempts."""
        return self.spec, self.branch.visits[self.spec] + 1


@dataclass(frozen=True)
class Score:
    """Log-probabilities and token counts, of the holes and of the text between them."""

    chosen: float = 0.0
    chosen_tokens: int = 0
    template: float = 0.0
    template_tokens: int = 0

    @property
    def total(self) -> float:
        return self.chosen + self.template

    def with_hole(self, logprob: float, tokens: int) -> Score:
        return replace(
            self, chosen=self.chosen + logprob, chosen_tokens=self.chosen_tokens + tokens
        )


def _tokens(run: Run, text: str) -> range:
    """`TOKENS` outside a `where`: as many as the hole took, or else as the tokenizer makes."""
    holes = run.progress.branch.stack[-1].finished.values() if run.progress else ()
    counts = [done.tokens for done in holes if done.text == text]
    return range(counts[-1] if counts else run.model.encoder.count(text))


class Branch:
    def __init__(self, run: Run, interpreter: Interpreter) -> None:
        self.run = run
        self.stack = [Activation(interpreter)]
        self.segments: tuple[Segment, ...] = ()
        self.score = Score()
        self.scored: int | None = None  # how many segments the score covers, once a hole has ended
        self.billed: Tokens = ()
        self.holes_reached = 0
        self.visits: Counter[object] = Counter()  # of each hole
        self.checkpoints: tuple[Checkpoint, ...] = ()
        self.record: Any = None  # the referee's, of this attempt
        self.history: Any = None  # the referee's, which survives going back
        self.distribution_variable: str | None = None
        self.provide(interpreter.scope)

    def provide(self, scope: Scope) -> None:
        scope.provided["context"] = Context(self.run)
        scope.provided["TOKENS"] = partial(_tokens, self.run)
        if writer := self.run.output_writer:
            scope.provided["input"] = lambda *arguments: settle(writer.input(*arguments))

    @property
    def returned(self) -> Any:
        return self.stack[0].interpreter.returned

    def fork(self) -> Branch:
        twin = copy.copy(self)
        twin.stack = [activation.fork() for activation in self.stack]
        twin.visits = self.visits.copy()
        return twin

    def go_back(self, earlier: Branch) -> None:
        """Become the branch as it was then. That starts a new decoder call."""
        vars(self).update(vars(earlier.fork()), history=self.history, billed=())

    def attempt(self, *open_hole: Hole) -> Attempt:
        variables = {k: v for activation in self.stack for k, v in activation.values.items()}
        return Attempt((*self.segments, *open_hole), variables)

    def result(self, *open_hole: Hole) -> Result:
        final, run = self.attempt(*open_hole), self.run
        try:
            prompt = run.text(final.segments)
        except LMMagicError:  # the trace of a run that failed for this very reason
            prompt = "".join(segment.text for segment in final.segments)
        attempts = run.referee.attempts(self, final)
        return Result(
            prompt=prompt,
            variables=dict(attempts[-1].variables),
            attempts=attempts,
            usage=run.usage,
            model=run.model.name if run.has_model else "",
            score=self.score.total,
            distribution_variable=self.distribution_variable,
            pruned=run.pruned,
        )

    def advance(self) -> OpenHole | None:
        """Run to the next hole that needs the model. None means that the program has ended."""
        self.run.progress = Progress(self)
        outer = registry.active.set(self.run.model_choice)
        try:
            while (
                len(self.stack) > 1
                or self.stack[0].pending
                or not self.stack[0].interpreter.has_ended
            ):
                try:
                    if opened := self._step(self.stack[-1]):
                        return opened
                except (Exception, KeyboardInterrupt) as error:
                    self.throw(error)
            return None
        finally:
            registry.active.reset(outer)

    def throw(self, error: BaseException) -> None:
        """Raise the error inside the program, which may have a `try` for it."""
        if isinstance(error, LMMagicError) and (prompt := self.stack[-1].prompt):
            error.location = error.location or prompt.location
        for depth in reversed(range(len(self.stack))):
            self.stack[depth].pending, self.stack[depth].statement = (), None
            try:
                self.stack[depth].interpreter.unwind(error)
            except BaseException as uncaught:
                error = uncaught
            else:
                del self.stack[depth + 1 :]
                return
        raise error

    def _step(self, activation: Activation) -> OpenHole | None:
        if activation.pending:
            part = activation.pending[0]
            if self.distribution_variable and len(self.stack) == 1:
                raise QuerySyntaxError(distribution_not_last(self.distribution_variable))
            if isinstance(part, HoleSpec):
                self._reach(part, activation)
                return reaching.open_hole(self, part)
            self.segments, activation.pending = (*self.segments, part), activation.pending[1:]
            return None
        activation.prompt = None
        event = activation.statement or activation.interpreter.advance()
        if isinstance(event, Native):
            activation.statement = event
            try:
                self.run.referee.execute(self, event)
            except BaseException as error:  # SystemExit too goes through the program's `finally`
                self.throw(error)
        elif isinstance(event, Prompt):
            activation.begin(event)
            if event.where and not event.holes:
                opening.judge_earlier_holes(event.where, activation)
        elif isinstance(event, Checks):
            self.run.referee.review(self, event)
        elif activation.call:
            nested.leave(self, activation.call)
        return None

    def _reach(self, spec: HoleSpec, activation: Activation) -> None:
        """Count the hole, and keep the branch as it is for a retry that may come back to it."""
        if self.run.referee.retries and any(a.interpreter.program.checks for a in self.stack):
            self.checkpoints += (Checkpoint(self.holes_reached + 1, spec, self.fork()),)
        self.holes_reached += 1
        self.visits[spec] += 1
        activation.pending = activation.pending[1:]

    def last_character(self) -> str:
        return self.run.last_character(self.segments)

    def fill(
        self, wrappers: tuple[decorators.LMQLDecorator, ...], hole: Hole, judged: Finished
    ) -> None:
        """Put a hole's text into the prompt and its value into the variable."""
        self.run.progress = Progress(self)
        value, text = decorators.decorated(wrappers, hole.value, hole.text, Context(self.run))
        self.segments += (replace(hole, value=value, text=text),)
        self.assign(hole.name, value, judged)

    def assign(self, name: str, value: Any, judged: Finished) -> None:
        activation = self.stack[-1]
        activation.finished[name] = judged
        activation.values[name] = activation.interpreter.namespace[name] = value
        activation.interpreter.origins[name] = self.holes_reached
        self.scored = len(self.segments)
        if self.checkpoints and self.checkpoints[-1].value is NO_VALUE:
            self.note(value=value, done=judged if judged.stands_for(value) else None)

    def note(self, **facts: Any) -> None:
        """Add to the checkpoint of the hole that is being filled."""
        if self.checkpoints and (last := self.checkpoints[-1]).number == self.holes_reached:
            self.checkpoints = (*self.checkpoints[:-1], replace(last, **facts))
