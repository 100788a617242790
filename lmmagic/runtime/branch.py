"""A suspended program with its prompt so far. Samples, beams and retries are all branches."""

from __future__ import annotations

import contextlib
import copy
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from lmmagic.constraints.constraint import Clause
from lmmagic.constraints.subject import Finished
from lmmagic.decoding.shaping.session import ShapingSession
from lmmagic.decoding.writer import Filled
from lmmagic.errors import LMMagicError
from lmmagic.language.program import Checks, HoleSpec, Native
from lmmagic.models.protocol import Tokens
from lmmagic.runtime import decorators
from lmmagic.runtime.activation import Activation
from lmmagic.runtime.context import ProgramContext
from lmmagic.runtime.interpreter import NO_VALUE, Entered, Interpreter
from lmmagic.runtime.opening import OpenHole
from lmmagic.trace import Attempt, Hole, Pruned, Result, Segment


class RetryHooks(Protocol):
    """A branch's assertions so far, and what a false one leads to. Forks can share one."""

    @property
    def can_retry(self) -> bool: ...

    def review(self, branch: Branch, checks: Checks) -> None:
        """Let the branch go on, send it back to a retry point, or raise."""

    def amend(self, branch: Branch, opened: OpenHole) -> OpenHole:
        """The hole as a retry should see it."""

    def execute(self, branch: Branch, statement: Native) -> None:
        """Run a statement that may call a predictor or a query."""

    def judging(self, code: Callable[[], Any]) -> Any:
        """Run an expression. What it calls has retries of its own, and is no target."""

    def attempts(self, branch: Branch, current: Attempt) -> list[Attempt]:
        """All attempts so far, ending in `current` with its verdicts."""


@dataclass(frozen=True)
class Progress:
    """The branch that moved last, and its hole so far. The hole is built only if it is read."""

    branch: Branch
    name: str = ""
    text: str = ""
    hole: Callable[[], Hole] | None = None
    found: tuple[OpenHole, Filled] | None = None  # a value that the branch is about to get


@dataclass(eq=False)
class Run(ShapingSession):
    """What all branches of one run share."""

    observers: Sequence[Callable[[Progress], None]] = ()
    output_writer: Any = None
    answers: Mapping[str, Any] = field(default_factory=dict)  # a labelled row's values, by hole
    progress: Progress | None = None
    pruned: list[Pruned] = field(default_factory=list)

    def report(self, progress: Progress) -> None:
        self.progress = progress
        for observer in self.observers:
            observer(progress)

    @property
    def context(self) -> ProgramContext:
        return ProgramContext(self, self.output_writer, self._running)

    def _running(self) -> tuple[Sequence[Segment], dict[str, Any]]:
        assert self.progress is not None
        return self.progress.branch.segments, self.progress.branch.stack[-1].values

    def tokens(self, text: str) -> range:
        """`TOKENS` outside a `where`: as many as the hole took, or else as the tokenizer makes."""
        holes = self.progress.branch.stack[-1].finished.values() if self.progress else ()
        counts = [done.tokens for done in holes if done.text == text]
        return range(counts[-1] if counts else self.model.encoder.count(text))


@dataclass(frozen=True)
class RetryPoint:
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
        count = self.chosen_tokens + tokens
        return replace(self, chosen=self.chosen + logprob, chosen_tokens=count)


class Branch:
    def __init__(self, run: Run, retries: RetryHooks, interpreter: Interpreter) -> None:
        self.run, self.retries = run, retries
        self.stack = [Activation(interpreter)]
        self.segments: tuple[Segment, ...] = ()
        self.score = Score()
        self.scored: int | None = None  # how many segments the score covers, once a hole has ended
        self.billed: Tokens = ()
        self.reopened: OpenHole | None = None  # a hole whose ambiguous value is to be restated
        self.holes_reached = 0
        self.visits: Counter[object] = Counter()  # of each hole
        self.retry_points: tuple[RetryPoint, ...] = ()
        self.distribution_variable: str | None = None
        self.weight: float | None = None  # these two are set once it has ended
        self.votes: list[tuple[Any, float]] = []

    @property
    def has_ended(self) -> bool:
        outermost = self.stack[0]
        return len(self.stack) == 1 and not outermost.pending and outermost.interpreter.has_ended

    @property
    def returned(self) -> Any:
        return self.stack[0].interpreter.returned

    @property
    def locks(self) -> list[Entered]:
        """Its open `with` blocks that hold one. Branches share a thread, so none can wait."""
        return [lock for activation in self.stack for lock in activation.interpreter.locks]

    def fork(self) -> Branch:
        twin = copy.copy(self)
        twin.stack = [activation.fork() for activation in self.stack]
        twin.visits = self.visits.copy()
        return twin

    def split(self, count: int) -> list[Branch]:
        """Forks that all run to their end. The clauses of the open hole read this branch's
        variables, so it stays where it is."""
        for activation in self.stack:
            activation.interpreter.hand_over(count)
        return [self.fork() for _ in range(count)]

    def activate(self) -> None:
        """Let the functions that the programs define see this branch's variables."""
        for activation in self.stack:
            activation.interpreter.activate()

    def go_back(self, earlier: Branch) -> None:
        """Become the branch as it was then. That starts a new decoder call."""
        for lock in reversed(self.locks):
            if lock not in earlier.locks:
                lock.leave()
        vars(self).update(vars(earlier.fork()), billed=())

    def attempt(self, *open_hole: Hole) -> Attempt:
        variables = {k: v for activation in self.stack for k, v in activation.values.items()}
        return Attempt((*self.segments, *open_hole), variables)

    def result(self, *open_hole: Hole, may_load: bool = True) -> Result:
        """A chat's prompt needs the model's template, which a mistake should not wait for."""
        final, run = self.attempt(*open_hole), self.run
        prompt = "".join(segment.text for segment in final.segments)
        if may_load or run.has_model:
            with contextlib.suppress(LMMagicError):  # the run may have failed for this very reason
                prompt = run.text(final.segments)
        attempts = self.retries.attempts(self, final)
        return Result(
            prompt=prompt,
            variables=dict(attempts[-1].variables),
            attempts=attempts,
            usage=run.usage,
            model=run.model.name if run.has_model else "",
            score=self.score.total,
            distribution_variable=self.distribution_variable,
            pruned=run.pruned,
            weight=self.weight,
            votes=self.votes,
            decoding=run.decoding.kind,
        )

    def throw(self, error: BaseException) -> None:
        """Raise the error inside the program, which may have a `try` for it."""
        if isinstance(error, LMMagicError) and (prompt := self.stack[-1].prompt):
            error.location = error.location or prompt.location
        if isinstance(error, NameError) and error.name in self.stack[-1].interpreter.program.holes:
            error.add_note(f"[{error.name}] is a hole, and has no value before its string has run.")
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

    def reach(self, spec: HoleSpec) -> None:
        """Count the hole, and keep the branch as it is for a retry that may come back to it."""
        if self.retries.can_retry and any(a.interpreter.program.checks for a in self.stack):
            self.retry_points += (RetryPoint(self.holes_reached + 1, spec, self.fork()),)
        self.holes_reached += 1
        self.visits[spec] += 1
        self.stack[-1].pending = self.stack[-1].pending[1:]

    def fill(
        self, wrappers: tuple[decorators.LMQLDecorator, ...], hole: Hole, judged: Finished
    ) -> None:
        """Put a hole's text into the prompt and its value into the variable."""
        self.run.progress = Progress(self)
        self.activate()
        value, text = decorators.decorated(wrappers, hole.value, hole.text, self.run.context)
        self.segments += (replace(hole, value=value, text=text),)
        self.assign(hole.name, value, judged)

    def assign(self, name: str, value: Any, judged: Finished) -> None:
        activation = self.stack[-1]
        activation.finished.pop(name, None)  # so that the last hole is last, in a loop too
        activation.finished[name] = judged
        activation.values[name] = activation.interpreter.activate()[name] = value
        activation.interpreter.origins[name] = self.holes_reached
        self.scored = len(self.segments)
        if self.retry_points and self.retry_points[-1].value is NO_VALUE:
            self.note(value=value, done=judged if judged.stands_for(value) else None)

    def note(self, **facts: Any) -> None:
        """Add to the retry point of the hole that is being filled."""
        if self.retry_points and (last := self.retry_points[-1]).number == self.holes_reached:
            self.retry_points = (*self.retry_points[:-1], replace(last, **facts))
