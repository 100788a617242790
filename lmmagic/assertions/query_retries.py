"""Puts a query's branches under the retry engine."""

from __future__ import annotations

import ast
import contextlib
import re
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from lmmagic.assertions import engine
from lmmagic.assertions.condition_reading import ConditionReading
from lmmagic.assertions.demos import Demo, with_demos
from lmmagic.assertions.engine import Judgement, Record, Retry, RetryHistory
from lmmagic.assertions.expressions import Variables, Watched
from lmmagic.assertions.feedback import with_feedback
from lmmagic.assertions.handlers import Policy
from lmmagic.assertions.outcomes import with_error
from lmmagic.assertions.repair import Repair, Target
from lmmagic.assertions.retrier import Retrier, Shared, with_calls
from lmmagic.errors import AssertionFailed, LMMagicError
from lmmagic.language.code import Expression
from lmmagic.language.program import Check, Checks, Native
from lmmagic.runtime.branch import Branch, RetryPoint
from lmmagic.runtime.interpreter import latest
from lmmagic.runtime.opening import OpenHole
from lmmagic.trace import Attempt, Verdict

# After this many runs with no call of a model, a statement is no longer copied for a retry.
_IDLE_RUNS = 32
_NOT_RETRIED = (
    "An exception in a condition is not retried. To show it to the model and retry, write "
    "assert lmmagic.succeeds(function, X). A hole is text unless it has a type, as in [X: int]."
)
_watched: weakref.WeakKeyDictionary[Check, Watched] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class QueryRetries:
    """`repair` comes from the assertions of whatever called this query."""

    policy: Policy
    demos: Sequence[Demo] = ()
    repair: Repair | None = None
    instructions: str = ""
    shared: Shared = field(default_factory=Shared)
    record: Record = field(default_factory=Record)
    history: RetryHistory = field(default_factory=RetryHistory)
    _idle: Counter[Native] = field(default_factory=Counter)

    @property
    def can_retry(self) -> bool:
        return bool(self.policy.retries)

    @staticmethod
    def of(branch: Branch) -> QueryRetries:
        assert isinstance(branch.retries, QueryRetries)
        return branch.retries

    def judging(self, code: Callable[[], Any]) -> Any:
        return Retrier(self.policy, self.shared).judging(code)

    def review(self, branch: Branch, checks: Checks) -> None:
        with _retrying(branch, self) as retrier:
            engine.review(retrier, list(retrier.judge(checks)), self.policy)

    def execute(self, branch: Branch, statement: Native) -> None:
        interpreter, reached = branch.stack[-1].interpreter, branch.holes_reached
        is_worth_a_copy = self.can_retry and self._idle[statement] < _IDLE_RUNS
        before = RetryPoint(reached + 1, None, branch.fork()) if is_worth_a_copy else None
        self._idle[statement] += 1
        branch.stack[-1].statement = None
        with _retrying(branch, self, before) as retrier:
            with retrier.watching():
                interpreter.execute(statement)
            if branch.holes_reached > reached:
                del self._idle[statement]
                interpreter.origins.update(dict.fromkeys(statement.writes, branch.holes_reached))

    def attempts(self, branch: Branch, current: Attempt) -> list[Attempt]:
        retrier = _BranchRetrier(branch, self)
        return engine.attempts(retrier.record, retrier.history, retrier.attempt(current))

    def amend(self, branch: Branch, opened: OpenHole) -> OpenHole:
        own = self.history.repairs.get((opened.spec, branch.visits[opened.spec]))
        if self.demos or self.instructions:
            segments = with_demos(opened.segments, self.demos, self.instructions)
            opened = replace(opened, segments=segments)
        repairs = [repair for repair in (self.repair, own) if repair]
        name = opened.spec.name
        if mistakes := [m for one in repairs if not one.is_shown for m in one.mistakes_in(name)]:
            segments, _ = with_feedback(opened.segments, name, mistakes)
            if len(branch.run.model.encoder.encode(segments)) < branch.run.max_len:
                opened = replace(opened, segments=segments)
            else:
                opened = replace(opened, notes=("The feedback did not fit in the context window.",))
        for repair in repairs:
            opened = repair.guide(opened)
        return opened


@contextlib.contextmanager
def _retrying(
    branch: Branch, retries: QueryRetries, before: RetryPoint | None = None
) -> Iterator[_BranchRetrier]:
    """Carries out on the branch what the engine decides."""
    retrier = _BranchRetrier(branch, retries, before)
    try:
        try:
            yield retrier
        finally:
            branch.retries = replace(retries, record=retrier.record, history=retrier.history)
            if before and branch.holes_reached >= before.number:
                branch.retry_points += (before,)
    except Retry as retry:
        branch.go_back(retrier.before(retry.target) if retry.target else retry.snapshot)
        branch.retries = replace(QueryRetries.of(branch), history=retrier.history)
    except AssertionFailed as error:
        error.result = branch.result()
        raise


class _BranchRetrier(Retrier):
    """`start` is the branch before the statement that is running, if one is."""

    def __init__(self, branch: Branch, retries: QueryRetries, start: RetryPoint | None = None):
        super().__init__(retries.policy, retries.shared)
        self.record, self.history = retries.record, retries.history
        self.can_retry = retries.can_retry
        self._branch, self._start = branch, start

    def attempt(self, own: Attempt | None = None) -> Attempt:
        """A query that has holes of its own does not show those of the queries that it calls."""
        program = self._branch.stack[0].interpreter.program
        calls = [c for c in self.calls if (program.checks and not program.holes) or not c.branch]
        return with_calls(own or self._branch.attempt(), calls)

    def snapshot(self) -> Branch:
        if self._start:
            return self._start.branch
        twin = self._branch.fork()
        twin.retries = replace(QueryRetries.of(twin), record=self.record)
        return twin

    def feedback(self, target: Target, repair: Repair) -> str:
        if target.callee is not None:
            return super().feedback(target, repair)
        return with_feedback(self.before(target).segments, target.name, repair.mistakes)[1]

    def before(self, target: Target) -> Branch:
        if self._start and self._start.number <= target.number:
            return self._start.branch
        return next(c.branch for c in self._branch.retry_points[::-1] if c.number <= target.number)

    @property
    def targets(self) -> Sequence[Target]:
        holes = [
            Target(
                site=point.site,
                number=point.number,
                name=point.spec.name,
                outputs={point.spec.name: point.value},
                finished={point.spec.name: point.done} if point.done else {},
                where=point.where,
            )
            for point in self._branch.retry_points
            if point.spec
        ]
        starts = [*self._branch.retry_points[:1], *filter(None, [self._start])]
        calls = [call for call in super().targets if starts and starts[0].number <= call.number]
        return sorted([*holes, *calls], key=lambda target: target.number)

    @property
    def stage(self) -> Hashable:
        return (self._branch.holes_reached,)

    def _place(self) -> tuple[int, int]:
        self._branch.holes_reached += 1
        return self._branch.holes_reached, len(self._branch.segments)

    def judge(self, checks: Checks) -> Iterator[Judgement]:
        has_failed = False
        for check in checks.checks:
            try:
                judgement = self._judged(check)
            except Exception as error:
                if has_failed:
                    return  # a failed assert guards the lines after it, as in Python
                if not isinstance(error, LMMagicError | NameError):
                    error.add_note(_NOT_RETRIED)
                raise
            has_failed |= check.kind == "assert" and not judgement.holds
            yield judgement

    def _judged(self, check: Check) -> Judgement:
        interpreter, condition = self._branch.stack[-1].interpreter, check.condition
        if check not in _watched:
            _watched[check] = Watched(condition)
        outcome, values = self.judging(lambda: _watched[check].judge(interpreter.activate()))
        holds, message, names = bool(outcome), "", Variables(interpreter.activate())
        # As in Python, a true assertion does not compute its message.
        if check.message and (not holds or isinstance(check.message.node, ast.Constant)):
            message = str(interpreter.evaluate(check.message))
            if isinstance(check.message.node, ast.Constant):
                message = _filled_in(message, condition, names)
        message = with_error(message, outcome)
        verdict = Verdict(check.kind, condition.text, message, condition.location.line, values)
        origin = partial(latest, {**interpreter.origins})
        reading = ConditionReading(condition.node, names, origin, self.targets)
        named, place = None, (condition.location, condition.source.filename)
        if check.target:
            is_hole = check.target.text in interpreter.program.holes
            named = check.target.text if is_hole else interpreter.evaluate(check.target)
        return self.judgement(check, verdict, holds, reading, named, *place)


def _filled_in(message: str, condition: Expression, variables: Variables) -> str:
    """Prompt strings need no f before them, so people write "Use {word}." in a message too."""
    known = {f"{{{n}}}": str(variables.lookup(n)) for n in condition.names if f"{{{n}}}" in message}
    return re.sub(r"\{\w+\}", lambda found: known.get(found[0], found[0]), message)
