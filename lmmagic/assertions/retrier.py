"""Watches plain Python for predictor calls and for `Assert` and `Suggest`.

Python cannot be resumed in the middle, so a retry runs the code again. Calls that would get the
same inputs and no new feedback are answered from memory.
"""

from __future__ import annotations

import ast
import asyncio
import contextlib
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, Literal, TypeVar

from lmmagic import frameworks
from lmmagic.assertions import engine, feedback
from lmmagic.assertions.call_sites import CallSite, Span
from lmmagic.assertions.calls import CallResult, PendingCall, RecordedCall
from lmmagic.assertions.condition_reading import ConditionReading
from lmmagic.assertions.engine import Judgement, Record, Retry, RetryHistory
from lmmagic.assertions.expressions import Variables, peeked_values
from lmmagic.assertions.handlers import Kind, Policy
from lmmagic.assertions.outcomes import CheckOutcome
from lmmagic.assertions.repair import Repair, Target
from lmmagic.errors import (
    LMMagicError,
    Location,
    OptionError,
    SuggestionWarning,
    did_you_mean,
    summary,
)
from lmmagic.trace import Attempt, Result, Segment, Usage, Verdict

T = TypeVar("T")
Role = Literal["main", "judge", "screen"]
# A context variable, since it is the user's code that calls `Assert` and the predictors.
active: ContextVar[Retrier | None] = ContextVar("lmmagic_retrier", default=None)
# Set where a report shows what stayed unmet. Warning filters would be shared by all threads.
is_quiet: ContextVar[bool] = ContextVar("lmmagic_is_quiet", default=False)


@dataclass
class Shared:
    """What one run has in common with the judges that it calls."""

    usage: Usage = field(default_factory=Usage)
    # A judge's answers on candidates. The assertion gets the same answer, and at no cost.
    judged: dict[Hashable, CallResult] = field(default_factory=dict)
    outcomes: dict[Hashable, CheckOutcome] = field(default_factory=dict)  # of `succeeds`
    # Calls may come from several threads, as those of `asyncio.to_thread` keep their retrier.
    lock: threading.Lock = field(default_factory=threading.Lock)

    def count(self, usage: Usage) -> None:
        with self.lock:
            for name in (f.name for f in fields(Usage) if f.name != "seconds"):
                setattr(self.usage, name, getattr(self.usage, name) + getattr(usage, name))


class Retrier:
    """For a module's `forward`. A subclass does the same for one statement of a query."""

    can_retry = True
    flow: Hashable = None  # the thread and the asyncio task that it watches

    def __init__(
        self,
        policy: Policy,
        shared: Shared | None = None,
        role: Role = "main",
        stage: Hashable = None,
    ) -> None:
        self.policy, self.shared, self._role, self._stage = policy, shared or Shared(), role, stage
        self.record, self.history = Record(), RetryHistory()
        self._pending: list[Judgement] = []

    def attempt(self) -> Attempt:
        return with_calls(Attempt((), {}), self.calls)

    def snapshot(self) -> Any:
        return None

    def feedback(self, target: Target, repair: Repair) -> str:
        return feedback.describe(repair.mistakes)

    @property
    def calls(self) -> list[RecordedCall]:
        return [call for call in self.record.calls if call.number not in self.record.judges]

    @property
    def targets(self) -> Sequence[Target]:
        return [call for call in self.calls if call.outputs]

    @property
    def stage(self) -> Hashable:
        """How far the program has come: the same in a retry, and not in a later turn of a loop."""
        return self._stage or (self, len(self.targets))

    def _place(self) -> tuple[int, int]:
        """The number of the next call, and its position among the program's own segments."""
        return len(self.record.calls) + 1, 0

    def result(self) -> Result:
        made = engine.attempts(self.record, self.history, self.attempt())
        return Result("", dict(made[-1].variables), made, self.shared.usage)

    def rounds(self) -> Iterator[contextlib.AbstractContextManager[None]]:
        """Run the code once in each context that this gives, until it gives no more."""
        is_done = False

        @contextlib.contextmanager
        def one_round() -> Iterator[None]:
            nonlocal is_done
            self.record = Record()
            try:
                with contextlib.suppress(Retry), self.watching():
                    yield
                    is_done = True
            except LMMagicError as error:
                if self._role == "main":
                    error.result = self.result()
                    error.result.error = summary(error)
                raise

        while not is_done:
            yield one_round()

    def run(self, code: Callable[[], T]) -> T:
        for one_round in self.rounds():
            with one_round:
                value = code()
        return value

    def judging(self, code: Callable[[], T]) -> T:
        """Run a condition. What it calls is no target, and retries under its own assertions."""
        judge = Retrier(self.policy, self.shared, "judge", self.stage)
        value = judge.run(code)
        warn(engine.unmet(judge.record, judge.history))
        return value

    def _screening(self, context: Context, stage: Hashable, code: Callable[[], T]) -> T:
        """Judge a candidate, with the models that were in force at the assertion."""
        return context.copy().run(Retrier(self.policy, self.shared, "screen", stage).run, code)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        outer, self.flow = active.set(self), current_flow()
        try:
            dspy = frameworks.if_imported("dspy")
            recording = dspy.recording(self._role == "main") if dspy else contextlib.nullcontext()
            with recording, self.under(self.policy):
                yield
        finally:
            active.reset(outer)

    @contextlib.contextmanager
    def under(self, policy: Policy) -> Iterator[None]:
        """A stretch of code with a policy of its own. Its assertions are reviewed by its end."""
        outer = self.policy, self._pending
        self.policy, self._pending = policy, []
        try:
            yield
        except Exception:
            # A failed Assert guards the conditions after it, as in Python.
            if any(f.verdict.kind == "assert" and not f.holds for f in self._pending):
                self._review()
            raise
        else:
            self._review()
        finally:
            self.policy, self._pending = outer

    def request(self, callee: Hashable, inputs: Mapping[str, Any]) -> PendingCall:
        """Begin a call. `callee` is equal in every attempt, even if the object is made anew."""
        with self.shared.lock:
            self.record, site = self.record.visiting(callee)
        question, repair = (callee, repr(inputs)), self.history.repairs.get(site)
        earlier, known = self.history.answers.get(site, (None, None))
        if not earlier or earlier.question != question or earlier.repair is not repair:
            known = None if repair else self.shared.judged.pop(question, None)
        callers = {frame: frame.f_lasti for frame, _ in traceback.walk_stack(sys._getframe())}
        return PendingCall(site, question, repair, known, callers)

    def answered(
        self, request: PendingCall, answer: CallResult, name: str, callee: Any, inputs: Any
    ) -> None:
        with self.shared.lock:
            number, position = self._place()
            call = RecordedCall(
                site=request.site,
                number=number,
                name=name,
                outputs=answer.outputs,
                finished=answer.finished,
                callee=callee,
                request=request,
                inputs=inputs,
                segments=answer.segments,
                position=position,
                branch=answer.branch,
            )
            self.record = replace(self.record, calls=(*self.record.calls, call))
            answers = {**self.history.answers, request.site: (request, answer)}
            self.history = replace(self.history, answers=answers)
        if self._role == "screen" and not request.repair:
            self.shared.judged[request.question] = answer

    def check(
        self, kind: Kind, holds: bool, message: str, target: Any, site: CallSite, is_last: bool
    ) -> None:
        """Take note of an `Assert` or `Suggest`. The last of consecutive ones reviews them all."""

        def made_in(span: Span, calls: Sequence[RecordedCall]) -> set[int]:
            return {call.number for call in calls if site.contains(span, call.request.callers)}

        def origin(names: frozenset[str]) -> int:
            return max((n for span in site.feeding(names) for n in made_in(span, calls)), default=0)

        judges = made_in(site.span, self.record.calls)
        self.record = replace(self.record, judges=self.record.judges | judges)
        calls, node = self.calls, site.condition
        values = () if holds or node is None else peeked_values(node, site.names)
        text = ast.unparse(node) if node else f"{kind.title()}(...)"
        verdict = Verdict(kind, text, message, site.location.line, values)
        reading = ConditionReading(node or ast.Constant(holds), site.names, origin, self.targets)
        place = site.location, site.filename
        self._pending.append(self.judgement(site.key, verdict, holds, reading, target, *place))
        if is_last:
            self._review()

    def require(self, broken: Sequence[str]) -> None:
        """Treat as false assertions the clauses that the latest call broke."""
        reading = ConditionReading(ast.Constant(False), Variables({}), lambda _: 0, self.targets)
        for condition in broken:
            verdict = Verdict("assert", condition, "", 0)
            place = self.calls[-1].site, condition
            self._pending.append(self.judgement(place, verdict, False, reading, None, None, ""))
        if broken:
            self._review()

    def _review(self) -> None:
        group, self._pending = self._pending, []
        if group:
            engine.review(self, group, self.policy)

    def judgement(
        self,
        place: Hashable,
        verdict: Verdict,
        holds: bool,
        reading: ConditionReading,
        named: Any,
        location: Location | None,
        filename: str,
    ) -> Judgement:
        self.record, key = self.record.visiting(place)
        target = None
        if self.policy.retries and self.can_retry:
            target = reading.latest if named is None else _named(named, reading.targets, location)
        screening = partial(self._screening, copy_context(), self.stage)
        rules = partial(reading.rules, verdict.kind, target, screening) if target else tuple
        outputs = reading.outputs(target) if target and not holds else ()
        return Judgement(key, verdict, holds, target, outputs, rules, location, filename)


def _named(named: Any, targets: Sequence[Target], location: Location | None) -> Target:
    """The latest target of that name, or the latest call of that predictor, module or query."""
    callees = [named, *(named.predictors() if hasattr(named, "predictors") else ())]
    for target in reversed(targets):
        if target.name == named if isinstance(named, str) else _is_among(target.callee, callees):
            return target
    names = list(dict.fromkeys(target.name for target in targets))
    raise OptionError(
        f"target={named!r:.80} is not a hole or predictor that has run."
        f"{did_you_mean(str(named), names)} Valid targets: {', '.join(names) or 'none'}.",
        location,
    )


def _is_among(callee: Any, callees: list[Any]) -> bool:
    """A query's fork holds copies of its predictors, which keep their `stage`."""
    return any(getattr(callee, "stage", callee) == getattr(c, "stage", c) for c in callees)


def current_flow() -> Hashable:
    task = None
    with contextlib.suppress(RuntimeError):
        task = asyncio.current_task()
    return threading.get_ident(), task


def with_calls(attempt: Attempt, calls: Sequence[RecordedCall]) -> Attempt:
    """The attempt with each call's text at the place where the call was made."""
    segments: list[Segment] = list(attempt.segments)
    for call in reversed(calls):
        segments[call.position : call.position] = call.segments
    outputs = {name: value for call in calls for name, value in call.outputs.items()}
    return replace(attempt, segments=tuple(segments), variables=outputs | attempt.variables)


def warn(unmet: Sequence[Judgement]) -> None:
    if is_quiet.get():
        return
    places = {(f.filename, f.verdict.line, f.verdict.message or f.verdict.condition) for f in unmet}
    for filename, line, text in sorted(places):
        warnings.warn_explicit(f"Unmet: {text}", SuggestionWarning, filename, line)
